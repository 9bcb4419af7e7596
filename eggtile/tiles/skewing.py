"""Running a few rows of a table side by side, each a little behind the one above.

Where each element waits for the one on its left, as in a dynamic program or a Gauss-Seidel sweep, a
processor's arithmetic stands mostly idle. Rows that lag give it several such chains at once:

    for i in range(n):                     for i in range(0, n, 2):
        for j in range(m):         ->          cell(i, 0)
            cell(i, j)                         for j in range(m - 1):
                                                   cell(i, j + 1); cell(i + 1, j)
                                               cell(i + 1, m - 1)

It takes a `Module` with steps, and gives one with the same results to the bit: the *lag* is the
least at which no two accesses to an element, of which one is a write, change their order.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.ir import dims
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.sized import Assumptions
from eggtile.tiles.accesses import accesses_in, private_to, slope, uses_in
from eggtile.tiles.program import (
    Branch,
    Buffer,
    Module,
    Repeat,
    Run,
    Step,
    Steps,
    Swap,
    all_steps,
    with_runs,
)
from eggtile.tiles.substitution import with_buffers, with_names

_ROWS = 4
_LAGS = (1, 2, 3, 4)
_SHORTEST = 32  # trips of a row
_MOST_WORK = 64  # of a cell; more would keep the processor busy by itself, and fill its registers
_NEAR = 2  # cells, within which a read waits for a write

_BEFORE, _WITHIN, _AFTER = range(3)  # the inner loop


class _Touch(NamedTuple):
    """Of the element at `row * i + column * j + rest`."""

    part: int
    row: int
    column: int
    rest: Polynomial
    writes: bool


def skew_rows(module: Module, typical: Mapping[str, int]) -> Module:
    """`typical` has a value for each name."""
    skewer = _Skewer(module, typical)
    steps = skewer.steps(module.steps or ())
    used = [step for step in all_steps(steps) if isinstance(step, Run)]
    runs = {run.function: [replace(run, function=n)] for n, run in enumerate(used)}
    functions = tuple(skewer.functions[run.function] for run in used)
    return replace(module, functions=functions, steps=with_runs(steps, runs))


class _Skewer:
    def __init__(self, module: Module, typical: Mapping[str, int]) -> None:
        self.module, self.functions = module, list(module.functions)
        self.uses, self.typical = uses_in(module, module.steps or ()), dict(typical)

    def steps(self, steps: Steps) -> Steps:
        found: list[Step] = []
        for step in steps:
            if isinstance(step, Branch):
                then, otherwise = self.steps(step.then), self.steps(step.otherwise)
                found.append(replace(step, then=then, otherwise=otherwise))
            elif isinstance(step, Repeat) and not step.sharing:
                found += self.skewed(step) or [replace(step, body=self.steps(step.body))]
            else:
                found.append(step)
        return tuple(found)

    def is_scalar(self, steps: Steps) -> bool:
        for step in all_steps(steps):
            if isinstance(step, Run):
                function = self.module.functions[step.function]
                if not step.brief or function.grid or any(n.all_axes for n in function.nests):
                    return False
            elif not isinstance(step, Branch | Swap):
                return False
        return True

    def skewed(self, outer: Repeat) -> Steps | None:
        at = next((n for n, step in enumerate(outer.body) if isinstance(step, Repeat)), None)
        if at is None or outer.proceed or not isinstance(outer.trips, int) or outer.trips < _ROWS:
            return None
        before, inner, after = outer.body[:at], outer.body[at], outer.body[at + 1 :]
        assert isinstance(inner, Repeat)
        length, work, parts = inner.trips, inner.work, (before, inner.body, after)
        if (
            inner.proceed
            or inner.sharing
            or not (isinstance(length, int) and isinstance(work, int))
        ):
            return None
        if length < _SHORTEST or work > _MOST_WORK or not all(map(self.is_scalar, parts)):
            return None
        private = private_to(self.module, outer.body, self.uses)
        swaps = (step for step in all_steps(outer.body) if isinstance(step, Swap))
        if not {b for swap in swaps for b in self.module.touched(swap)}.issubset(private):
            return None
        touches = self.touches(parts, outer.counter, inner.counter, private)
        if touches is None or not _waits(touches, any(b in private for b in inner.carried)):
            return None
        lag = next((n for n in _LAGS if all(_keeps_order(t, n, length) for t in touches)), None)
        if not lag or any(b.size != 1 for b in private):
            return None
        return self.side_by_side(outer, outer.trips, at, length, lag, private)

    def touches(
        self, parts: Sequence[Steps], i: Local, j: Local, private: Sequence[Buffer]
    ) -> list[list[_Touch]] | None:
        """Those of each buffer that is written. None unless they all move together."""
        found = [list(accesses_in(self.module, part)) for part in parts]
        written = {a.buffer for some in found for a in some if a.writes}.difference(private)
        branches = (step for part in parts for step in all_steps(part) if isinstance(step, Branch))
        if any(branch.condition in written for branch in branches):
            return None
        touches: dict[Buffer, list[_Touch]] = defaultdict(list)
        for part, some in enumerate(found):
            for buffer, offset, writes in (access for access in some if access.buffer in written):
                if offset is None:
                    return None
                row, column = slope(offset, i), slope(offset, j)
                rest = offset - row * dims.named(i) - column * dims.named(j)
                if not (isinstance(row, int) and isinstance(column, int)) or dims.names(rest) & {
                    i,
                    j,
                }:
                    return None
                touches[buffer].append(_Touch(part, row, column, rest, writes))
        for first, *others in touches.values():
            if any(t.row != first.row or not isinstance(t.rest - first.rest, int) for t in others):
                return None
        columns = ({t.column for t in some if t.part == _WITHIN} for some in touches.values())
        return list(touches.values()) if all(c in ({1}, {-1}, set()) for c in columns) else None

    def side_by_side(
        self, outer: Repeat, rows: int, at: int, length: int, lag: int, private: list[Buffer]
    ) -> Steps:
        inner = outer.body[at]
        assert isinstance(inner, Repeat)
        i, j = outer.counter, inner.counter
        own = [{b: replace(b, name=f"{b.name}_{r}") for b in private} for r in range(_ROWS)]
        bands = rows // _ROWS
        band = self.counter("band", bands)

        def row(r: int, steps: Steps, column: Polynomial = 0) -> Steps:
            return self.copied(steps, {i: _ROWS * dims.named(band) + r, j: column}, own[r])

        def cells(starts: Mapping[int, int], trips: int) -> Repeat:
            """So many of each of these rows."""
            k = self.counter("column", trips)
            body = (
                s for r, start in starts.items() for s in row(r, inner.body, dims.named(k) + start)
            )
            carried = tuple(own[r].get(b, b) for r in starts for b in inner.carried)
            return Repeat(k, trips, None, tuple(body), carried, inner.work * len(starts))

        leads = {r: (_ROWS - 1 - r) * lag for r in range(_ROWS)}
        body: list[Step] = [step for r in leads for step in row(r, outer.body[:at])]
        body += (cells({r: 0}, lead) for r, lead in leads.items() if lead)
        body.append(cells(leads, length - leads[0]))
        body += (cells({r: length - r * lag}, r * lag) for r in leads if r)
        body += (step for r in leads for step in row(r, outer.body[at + 1 :]))
        together = Repeat(
            band, bands, None, tuple(body), outer.carried, outer.work * _ROWS, rows=_ROWS
        )
        if not (left := rows % _ROWS):
            return (together,)
        last = self.counter("row", left)
        alone = self.copied(outer.body, {i: _ROWS * bands + dims.named(last)}, {})
        return together, replace(outer, counter=last, trips=left, body=alone)

    def counter(self, hint: str, trips: int) -> Local:
        name = Local(f"skewed_{hint}#{len(self.typical)}", trips - 1)
        self.typical[name] = 0
        return name

    def copied(
        self, steps: Steps, values: Mapping[str, Polynomial], buffers: Mapping[Buffer, Buffer]
    ) -> Steps:
        def copy(step: Step) -> Step:
            match step:
                case Run(number):
                    function = with_names(self.module.functions[number], values, assumed)
                    name = f"{function.name}_{len(self.functions)}"
                    self.functions.append(replace(with_buffers(function, buffers), name=name))
                    return replace(step, function=len(self.functions) - 1)
                case Branch(condition, then, otherwise):
                    sides = tuple(map(copy, then)), tuple(map(copy, otherwise))
                    return Branch(buffers.get(condition, condition), *sides)
                case Swap(first, second):
                    return Swap(buffers.get(first, first), buffers.get(second, second))
            assert isinstance(step, Repeat) and not buffers
            return replace(step, body=tuple(map(copy, step.body)))

        assumed = Assumptions(dict(self.typical), {})
        return tuple(map(copy, steps))


def _waits(touches: Sequence[Sequence[_Touch]], carries_scalars: bool) -> bool:
    """Whether a cell needs one just before it. Otherwise vectors would serve better."""
    pairs = (pair for some in touches for pair in itertools.product(some, some))
    return carries_scalars or any(
        a.writes
        and not b.writes
        and a.part == b.part == _WITHIN
        and 0 < (a.rest - b.rest) * a.column <= _NEAR
        for a, b in pairs
    )


def _keeps_order(touches: Sequence[_Touch], lag: int, length: int) -> bool:
    """Of each pair, `a` is made in some row, and `b` so many rows `below`."""
    for a, b, below in itertools.product(touches, touches, range(1, _ROWS)):
        gap = b.row * below + b.rest - a.rest  # from the first element of a to that of b
        if not (a.writes or b.writes):
            continue
        if a.part == b.part == _WITHIN:
            if below * lag < gap * a.column < length:
                return False
        elif b.part < a.part:
            sweep = (a.column - b.column) * (length - 1)
            if min(0, sweep) <= gap <= max(0, sweep):
                return False
    return True
