"""Random graphs with control, on integers so that every result is exact."""

import random
from dataclasses import replace

import numpy as np

from eggtile.errors import Error
from eggtile.frontends.checks import checked
from eggtile.frontends.control import branched, looped
from eggtile.frontends.statements import bound, closed, recording
from eggtile.ir import build, control, dims
from eggtile.ir.dtypes import INT64
from eggtile.ir.indexmap import index_map, slice_map
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED, Traced
from eggtile.ir.sized import provably
from eggtile.ir.strides import strides_of


def number(n):
    return build.number(n, INT64)


def element(x, *at):
    return build.view(x, index_map((), at, [[] for _ in at]))


def part(x, starts, shape):
    return build.view(x, slice_map(shape, starts, [1] * x.rank))


def total(x, function="add"):
    return build.reshape(build.reduce(function, x, range(x.rank)), ())


def traced(function, inputs, donated=(), strides=()):
    """`donated` has the inputs that the last results replace."""
    with recording() as recorder:
        results = function(*inputs)
    program = closed(results, recorder.statements)
    pairs = tuple(enumerate(donated, len(results) - len(donated)))
    names = tuple(map(str, range(len(results))))
    graph = program.graph(inputs)
    return Traced(graph, "tuple", names, program.checks, donated=pairs, strides=strides)


class Generator:
    """Its variables are three matrices and then three scalars, and each statement assigns some."""

    def __init__(self, seed, shape):
        self.random, self.shape, self.names = random.Random(seed), shape, []

    def program(self, a, b, s):
        constant = build.constant(np.arange(np.prod(self.shape)).reshape(self.shape) % 7)
        third = self.random.choice([constant, build.full(self.shape, 2, INT64), a])
        a, b, c, s, t, u = self.block([a, b, third, s, number(1), element(a, 0, 0)], 0, 5)
        return [build.map_("add", s, t), u, c, b, a]

    def block(self, state, depth, count):
        state, outer = list(state), list(self.names)
        for _ in range(self.random.randint(1, count)):
            nests = [self.loop, self.loop, self.branch] * (3 - depth)
            plain = [
                self.scalar,
                self.poke,
                self.slice,
                self.whole,
                self.swap,
                self.scatter,
                self.turned,
            ] * 2
            self.random.choice(nests + plain)(state, depth)
        self.names = outer
        return state

    def index(self, state, extent):
        """From 0 to extent - 1."""
        r = self.random
        fitting = [n for n in self.names if provably(n, extent - 1)]
        if fitting and r.random() < 0.7:
            n = r.choice(fitting)
            return r.choice([n, n, extent - 1 - n, n // 2])
        if r.random() < 0.5:
            return r.randrange(extent)
        wide = extent + (r.random() < 0.1)
        value = build.map_("remainder", self.value(state, 1), number(wide))
        if r.random() < 0.3:
            value = checked(value, 0, extent - 1, "index", f"check {r.random()}: ", "")
        self.names.append(bound(build.map_("minimum", value, number(extent - 1)), extent - 1))
        return self.names[-1]

    def value(self, state, depth=2):
        r = self.random
        match r.randrange(6 if depth else 3):
            case 0:
                return r.choice(state[3:])
            case 1:
                return number(r.choice([*self.names, r.randint(-3, 9)]))
            case 2 | 3:
                at = [self.index(state, n) if depth else r.randrange(n) for n in self.shape]
                return element(r.choice(state[:3]), *at)
            case 4 if r.random() < 0.3:
                starts, shape = self.box(state)
                return total(part(r.choice(state[:3]), starts, shape), r.choice(["add", "maximum"]))
        return self.combined(self.value(state, depth - 1), self.value(state, depth - 1))

    def combined(self, x, y):
        return build.map_(self.random.choice(["add", "subtract", "bitwise_xor", "maximum"]), x, y)

    def box(self, state):
        spans = []
        for n in self.shape:
            k = self.index(state, n)
            choices = [(0, n), (k, 1), (k, 1), (k, n - k), (0, k), (k + 1, n - k - 1), (1, n - 1)]
            spans.append(self.random.choice([span for span in choices if span[1] != 0]))
        return zip(*spans, strict=True)

    def scalar(self, state, _):
        state[self.random.randrange(3, 6)] = self.value(state)

    def poke(self, state, _):
        n, at = self.random.randrange(3), [self.index(state, n) for n in self.shape]
        state[n] = build.update(state[n], build.reshape(self.value(state), (1, 1)), at)

    def slice(self, state, _):
        r, (starts, shape) = self.random, self.box(state)
        n = r.randrange(3)
        x, y = (part(r.choice(state[:3]), r.choice([starts, (0, 0)]), shape) for _ in range(2))
        value = r.choice([x, self.combined(x, y), self.combined(x, self.value(state, 1))])
        state[n] = build.update(state[n], value, starts)

    def whole(self, state, _):
        r = self.random
        x, y = r.choice(state[:3]), r.choice(state[:3])
        others = [
            y,
            self.value(state, 1),
            build.reduce("add", y, [r.randrange(2)]),
            build.scan("add", y, r.randrange(2)),
            build.matmul(build.matmul(x, build.transpose(y, [1, 0])), y),
            build.reshape(build.transpose(y, [1, 0]), self.shape),
        ]
        state[r.randrange(3)] = self.combined(x, r.choice(others))

    def swap(self, state, _):
        r = self.random
        i, j = r.sample(r.choice([range(3), range(3, 6)]), 2)
        state[i], state[j] = state[j], state[r.choice([i, i, j])]

    def scatter(self, state, _):
        r, (rows, columns) = self.random, self.shape
        n = r.randrange(3)
        row = part(r.choice(state[:3]), (self.index(state, rows), 0), (1, 3))
        at = build.map_("remainder", build.reshape(row, (3,)), number(rows * columns))
        flat, source = (
            build.reshape(x, (rows * columns,)) for x in (state[n], r.choice(state[:3]))
        )
        values = build.gather(source, at, 0)
        done = build.scatter(r.choice(["add", "replace"]), flat, at, values, 0)
        state[n] = build.reshape(done, self.shape)

    def turned(self, state, _):
        """A write to a transpose, or to some rows as one."""
        r, (rows, columns) = self.random, self.shape
        n, value = r.randrange(3), self.value(state)
        if r.random() < 0.5:
            at = build.reshape(number(self.index(state, columns)), (1,))
            done = build.scatter("add", build.transpose(state[n], [1, 0]), at, value, 0)
            state[n] = build.transpose(done, [1, 0])
        else:
            size = (rows - 1) * columns
            flat = build.reshape(part(state[n], (1, 0), (rows - 1, columns)), (size,))
            done = build.update(
                flat, build.broadcast(value, (r.randint(1, 2),)), [self.index(state, size - 1)]
            )
            state[n] = build.update(state[n], build.reshape(done, (rows - 1, columns)), (1, 0))

    def condition(self, state):
        return build.map_("less", build.map_("remainder", self.value(state), number(3)), number(2))

    def loop(self, state, depth):
        r, outer = self.random, list(self.names)
        numbers = [n for n in range(6) if r.random() < 0.7]
        trips = r.choice([2, 3, 4, min(self.shape), *(n for n in outer if provably(n, 6))])
        start = self.condition(state) if r.random() < 0.2 else None

        def body(counter, carried):
            inner = list(state)
            for n, value in zip(numbers, carried, strict=True):
                inner[n] = value
            self.names.append(counter)
            inner = self.block(inner, depth + 1, 4)
            proceed = self.condition(inner) if r.random() < 0.2 else None
            return proceed, [inner[n] for n in numbers]

        ends = looped(trips, [state[n] for n in numbers], body, start)
        self.names = outer
        for n, value in zip(numbers, ends, strict=True):
            state[n] = value

    def branch(self, state, depth):
        def side():
            return self.block(state, depth + 1, 2) if self.random.random() < 0.8 else state

        state[:] = branched(self.condition(state), side, side)


def case(seed, shape):
    """A program that may write to its two matrices, and its arguments."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    arrays = [rng.integers(-9, 9, shape), rng.integers(-9, 9, shape), np.array(seed % 5)]
    strides = ()
    if r.random() < 0.2:
        arrays[0] = rng.integers(-9, 9, (2 * shape[0], shape[1] + 3))[::2, 3:]
        strides = ((0, strides_of(arrays[0])),)
    inputs = [build.input_(name, x.shape, INT64) for name, x in zip("abs", arrays, strict=True)]
    donated = r.choice([(), (0,), (1, 0)])
    return traced(Generator(seed, shape).program, inputs, donated, strides), arrays


def expected(program, arrays):
    """The results, or else the text of the error."""
    graph = program.graph
    inputs = {t.op.name: x for t, x in zip(graph.inputs, arrays, strict=True)}
    sizes = {
        name: n
        for t, x in zip(graph.inputs, arrays, strict=True)
        for extent, n in zip(t.shape, x.shape, strict=True)
        for name in dims.names(extent)
    }
    new = {}
    for t in graph.tensors:
        new[t] = replace(control.substituted(t, sizes), args=tuple(new[a] for a in t.args))
    values = [np.array(x) for x in evaluate([new[t] for t in graph.outputs], inputs)]
    for check, verdict in zip(program.checks, values[len(program.names) :], strict=True):
        if verdict != PASSED:
            return f"{check.before}{verdict}"
    return values[: len(program.names)]


def assert_agrees(compiled, program, arrays):
    """Only a call that succeeds changes any input, and then only the donated ones."""
    wanted, before = expected(program, arrays), [x.copy() for x in arrays]
    try:
        found = compiled(dict(zip(compiled.inputs, arrays, strict=True)))
    except Error as error:
        assert isinstance(wanted, str) and wanted in str(error)
    else:
        assert not isinstance(wanted, str)
        for x, y in zip(found, wanted, strict=True):
            np.testing.assert_array_equal(x, y)
        for n, i in program.donated:
            before[i] = wanted[n]
    for x, y in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(x, y)
