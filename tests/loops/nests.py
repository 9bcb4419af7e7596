"""Random nests of loops over a few arrays, and the phase for loops by itself."""

import random

import numpy as np

from eggtile.compilation import compiler_for
from eggtile.frontends.checks import checked
from eggtile.frontends.control import branched, looped
from eggtile.frontends.statements import bound, closed, recording
from eggtile.ir import build
from eggtile.ir.control_validity import check_control
from eggtile.ir.dtypes import FLOAT64, INT64
from eggtile.ir.indexmap import index_map
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import provably
from eggtile.options import Options
from eggtile.saturate.rulebook import catalogue

WRITTEN = {"a": (14,), "b": (14,), "c": (7, 7), "s": (), "t": ()}
READ = {"x": (14,), "m": (7, 7), "w": (7, 7)}
LIFTS = [
    rule.name
    for rule in catalogue([])
    if rule.where.startswith("loops/")
    and rule.ruleset in ("exact", "reorder")
    and rule.name not in ("tile-in-time", "precompute")
]
PLAIN = [name for name in LIFTS if name not in ("lift-scatter", "lift-histogram")]


def rewritten(graph, **options):
    return compiler_for(Options(**{"threads": 2, **options})).rewrite_loops(graph)


def assert_equal_programs(before, after, inputs, checks=0, tolerance=0):
    check_control(after, checks)
    want, got = (evaluate(graph.outputs, inputs) for graph in (before, after))

    def failure(outputs):
        verdicts = enumerate(outputs[len(outputs) - checks :])
        return next(((n, int(x)) for n, x in verdicts if x != PASSED), None)

    assert failure(got) == failure(want)
    if not failure(want):
        for a, b in zip(got, want, strict=True):
            np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)


class Nest:
    """The values are small whole numbers, NaN and infinity, so any order of a sum is exact."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.dtype = rng.choice([FLOAT64, INT64])
        self.given = {n: build.input_(n, s, self.dtype) for n, s in (WRITTEN | READ).items()}
        self.at = build.input_("at", (14,), INT64)
        self.feedback = rng.choice([0, 0, 0.15, 0.4])
        with recording() as program:
            state = self.loop({n: self.given[n] for n in WRITTEN}, [], rng.choice([1, 1, 2, 2, 3]))
        found = closed([*state.values()], program.statements)
        self.graph, self.checks = found.graph([*self.given.values(), self.at]), len(found.checks)

    def inputs(self, seed):
        rng = np.random.default_rng(seed)
        arrays = {n: rng.integers(-3, 4, t.shape).astype(self.dtype) for n, t in self.given.items()}
        if self.dtype == FLOAT64 and seed % 2:
            for name in READ:
                arrays[name].flat[rng.integers(14)] = rng.choice([np.nan, np.inf])
        return arrays | {"at": rng.integers(0, 7 + 3 * (seed % 3 == 2), 14)}

    def loop(self, state, counters, depth):
        rng = self.rng
        trips = rng.choice([5, 6, 7, *(n for i in counters for n in (i, i + 1, 6 - i, i - 1))])
        if rng.random() < 0.1:
            count = build.view(self.at, index_map((), [rng.randrange(14)], [[]]))
            trips = bound(build.map_("minimum", count, build.scalar(7, INT64)), 7) - rng.randrange(
                2
            )
        start = self.condition(state, counters) if rng.random() < 0.05 else None

        def body(i, values):
            inside = dict(zip(state, values, strict=True))
            return None, [*self.block(inside, [*counters, i], depth - 1).values()]

        return dict(zip(state, looped(trips, [*state.values()], body, start), strict=True))

    def block(self, state, counters, depth):
        rng, count = self.rng, self.rng.choice([1, 1, 1, 2, 2, 3])
        nested = rng.randrange(count) if depth else None
        for n in range(count):
            if n == nested:
                state = self.loop(state, counters, depth)
            elif rng.random() < 0.15:
                state = self.branch(state, counters)
            else:
                state = self.assign(state, counters)
        return state

    def branch(self, state, counters):
        def side(is_empty):
            return lambda: [*(state if is_empty else self.block(state, counters, 0)).values()]

        condition = self.condition(state, counters)
        values = branched(condition, side(False), side(self.rng.random() < 0.6))
        return dict(zip(state, values, strict=True))

    def condition(self, state, counters):
        sides = (self.read(state, counters, 1) for _ in range(2))
        return build.map_(self.rng.choice(["greater", "less_equal"]), *sides)

    def width(self, counters):
        return self.rng.choice([2, 3, *(n for i in counters for n in (i, i + 1, 7 - i))])

    def assign(self, state, counters):
        rng = self.rng
        name = rng.choice([*WRITTEN])
        base = state[name]
        width = self.width(counters) if base.rank and rng.random() < 0.3 else 1
        place = self.place(base, counters, width, [1, 1, 1, 2])
        old, new = build.view(base, place), self.value(state, counters, width, 2)
        match rng.choice(["set", "set", "add", "add", "subtract", "maximum", "if greater"]):
            case "set":
                pass
            case "if greater":
                new = build.map_("where", build.map_("greater", new, old), new, old)
            case function:
                new = build.map_(function, old, new)
        steps = [row[0] if row else 0 for row in place.steps]
        shape = tuple(width if step else 1 for step in steps)
        new = build.reshape(build.broadcast(new, place.shape), shape)
        return state | {name: build.update(base, new, place.offsets, [s or 1 for s in steps])}

    def place(self, x, counters, width, steps):
        """An element, or so many along one axis."""
        rng, shape = self.rng, () if width == 1 else (width,)
        while True:
            along = rng.randrange(x.rank) if shape else None
            rows = [[rng.choice(steps) * (a == along)] * len(shape) for a in range(x.rank)]
            place = index_map(shape, [self.index(counters) for _ in x.shape], rows)
            if place.fits(x.shape):
                break
        if x.rank and not shape and counters and rng.random() < 0.08:
            index = build.view(self.at, self.place(self.at, counters, 1, steps))
            name = bound(checked(index, 0, 6, "index", str(rng.random()), ""), 6)
            offsets = [*place.offsets]
            offsets[rng.randrange(x.rank)] = name
            return index_map((), offsets, place.steps)
        return place

    def index(self, counters):
        rng = self.rng
        i, j = (rng.choice(counters[-2:] + counters) if counters else 0 for _ in range(2))
        k = rng.randrange(7)
        return rng.choice([i, i, i, i, i, i + 1, i + 1, 6 - i, 2 * i, i + j, i - j, i // 2, 0, k])

    def read(self, state, counters, width):
        rng = self.rng
        arrays = state if rng.random() < self.feedback else {n: self.given[n] for n in READ}
        x = rng.choice([*arrays.values()])
        return build.view(x, self.place(x, counters, width, [1, 1, 1, -1, 2])) if x.rank else x

    def value(self, state, counters, width, depth):
        rng = self.rng
        kinds = ["read", "read", "add", "multiply", "sum", "dot", "index", "scan", "take", "patch"]
        match rng.choice(kinds) if depth else "read":
            case "add" | "multiply" as function:
                operands = (self.value(state, counters, n, depth - 1) for n in (width, 1))
                return build.map_(function, *operands)
            case "sum" if (n := self.width(counters)) != 1:
                terms = build.broadcast(self.value(state, counters, n, depth - 1), (n,))
                return build.reshape(build.reduce(rng.choice(["add", "minimum"]), terms, [0]), ())
            case "dot" if (n := self.width(counters)) != 1:
                a, b = (build.broadcast(self.read(state, counters, n), (n,)) for _ in range(2))
                product = build.matmul(build.reshape(a, (1, n)), build.reshape(b, (n, 1)))
                return build.reshape(product, ())
            case "index":
                index = build.size(self.index(counters)) if width == 1 else build.iota(width)
                return build.cast(index, self.dtype)
            case "scan" if width != 1:
                return build.scan(
                    "add", build.broadcast(self.read(state, counters, width), (width,)), 0
                )
            case "take" if width != 1:
                at = build.view(self.at, self.place(self.at, counters, width, [1]))
                return build.gather(
                    rng.choice([self.given["x"], self.given["x"], state["a"]]), at, 0
                )
            case "patch" if width != 1 and provably(1, width):
                whole = build.broadcast(self.read(state, counters, width), (width,))
                one = build.reshape(self.read(state, counters, 1), (1,))
                return build.update(whole, one, [rng.choice([0, width - 1])])
        return self.read(state, counters, width)
