"""Running a few rows of a table side by side, each a little behind the one above.

Where each element waits for the one on its left, as in a dynamic program or a Gauss-Seidel sweep, a
processor's arithmetic stands mostly idle. Rows that lag give it several such chains at once:

    for i in range(n):                     for i in range(0, n, 2):
        for j in range(m):         ->          cell(i, 0)
            cell(i, j)                         for j in range(m - 1):
                                                   cell(i, j + 1); cell(i + 1, j)
                                               cell(i + 1, m - 1)

It takes a `Module` with steps, and gives one with the same results to the bit: the *lag* is the
least at which no two accesses to an element, of which one is a write, change their order. A table
of named sizes is tested as the program runs, and keeps its loops if it is small.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.ir import dims
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import BOOL, INT64
from eggtile.ir.sized import Assumptions
from eggtile.tiles.accesses import accesses_in, private_to, slope, uses_in
from eggtile.tiles.program import (
    Branch,
    Buffer,
    Function,
    Module,
    Nest,
    Repeat,
    Run,
    Step,
    Steps,
    Store,
    Swap,
    all_steps,
    with_runs,
)
from eggtile.tiles.substitution import with_buffers, with_names

_ROWS = 4
_LAGS = (1, 2, 3, 4)
_SHORTEST = 32  # cells of a row
_MOST_WORK = 64  # of a cell; more would keep the processor busy by itself, and fill its registers
_NEAR = (1, 2)  # cells back, at which a read waits for a write

_BEFORE, _WITHIN, _AFTER = range(3)  # the inner loop


class _Table(NamedTuple):
    """A loop over rows, which has one over cells and otherwise only scalar work."""

    outer: Repeat
    inner: Repeat
    parts: tuple[Steps, Steps, Steps]
    rows: Polynomial
    length: Polynomial
    private: Sequence[Buffer]  # to each row


class _Touch(NamedTuple):
    """Of the element at `row * i + column * j + rest`."""

    part: int
    row: Polynomial
    column: Polynomial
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


# ---- Whether it may be done


def _table(outer: Repeat, module: Module) -> _Table | None:
    at = next((n for n, step in enumerate(outer.body) if isinstance(step, Repeat)), 0)
    if not (outer.body and isinstance(inner := outer.body[at], Repeat)):
        return None
    if outer.proceed or inner.proceed or inner.sharing or None in (outer.trips, inner.trips):
        return None
    rows, length = outer.trips or 0, inner.trips or 0
    parts = outer.body[:at], inner.body, outer.body[at + 1 :]
    if outer.counter in dims.names(length) or dims.most(inner.work, {}) > _MOST_WORK:
        return None
    if not all(_is_scalar(step, module) for part in parts for step in all_steps(part)):
        return None
    private = private_to(module, outer.body, uses_in(module, module.steps or ()))
    swaps = (step for step in all_steps(outer.body) if isinstance(step, Swap))
    swapped = {buffer for swap in swaps for buffer in module.touched(swap)}
    if any(buffer.size != 1 for buffer in private) or not swapped.issubset(private):
        return None
    return _Table(outer, inner, parts, rows, length, private)


def _is_scalar(step: Step, module: Module) -> bool:
    if not isinstance(step, Run):
        return isinstance(step, Branch | Swap)
    function = module.functions[step.function]
    return step.brief and not (function.grid or any(nest.all_axes for nest in function.nests))


def _touches(table: _Table, module: Module) -> list[list[_Touch]] | None:
    """Those of each buffer that is written. None unless they all move together."""
    i, j = table.outer.counter, table.inner.counter
    found = [list(accesses_in(module, part)) for part in table.parts]
    written = {a.buffer for some in found for a in some if a.writes}.difference(table.private)
    if any(isinstance(s, Branch) and s.condition in written for s in all_steps(table.outer.body)):
        return None
    touches: dict[Buffer, list[_Touch]] = defaultdict(list)
    for part, some in enumerate(found):
        for buffer, offset, writes in (access for access in some if access.buffer in written):
            if offset is None:
                return None
            row, column = slope(offset, i), slope(offset, j)
            rest = offset - row * dims.named(i) - column * dims.named(j)
            if (dims.names(row) | dims.names(rest)) & {i, j}:
                return None
            touches[buffer].append(_Touch(part, row, column, rest, writes))
    for each in touches.values():
        columns = {touch.column for touch in each if touch.part == _WITHIN}
        if len({touch.row for touch in each}) > 1 or columns not in ({1}, {-1}, set()):
            return None
    return list(touches.values())


def _lag(table: _Table, module: Module) -> int | None:
    """None too if no cell needs one just before it, as vectors would then serve better."""
    if (touches := _touches(table, module)) is None:
        return None
    pairs = [(a, b) for some in touches for a, b in itertools.product(some, some)]
    near = (
        (a.rest - b.rest) * a.column in _NEAR
        for a, b in pairs
        if a.writes and not b.writes and a.part == b.part == _WITHIN
    )
    if not any(near) and set(table.inner.carried).isdisjoint(table.private):
        return None
    meeting = [(a, b, below) for a, b in pairs if a.writes or b.writes for below in range(1, _ROWS)]
    safe = (n for n in _LAGS if all(_keeps_order(*each, n, table.length) for each in meeting))
    return next(safe, None)


def _keeps_order(a: _Touch, b: _Touch, below: int, lag: int, length: Polynomial) -> bool:
    """Where `b` is made so many rows below `a`."""

    def at_most(low: Polynomial, high: Polynomial) -> bool:
        return any(dims.least(high - low - n * (length - _SHORTEST), {}) >= 0 for n in (0, 1))

    gap = b.row * below + b.rest - a.rest  # from the first element of a to that of b
    if a.part == b.part == _WITHIN:
        return at_most(gap * a.column, below * lag) or at_most(length, gap * a.column)
    if b.part >= a.part:
        return True
    ends = 0, (a.column - b.column) * (length - 1)
    return all(at_most(gap + 1, end) for end in ends) or all(at_most(end, gap - 1) for end in ends)


# ---- Doing it


class _Skewer:
    def __init__(self, module: Module, typical: Mapping[str, int]) -> None:
        self.module, self.functions, self.typical = module, list(module.functions), dict(typical)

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

    def skewed(self, loop: Repeat) -> Steps | None:
        if not (table := _table(loop, self.module)):
            return None
        margins = table.rows - _ROWS, table.length - _SHORTEST
        if any(dims.evaluate(margin, self.typical) < 0 for margin in margins):
            return None
        if not (lag := _lag(table, self.module)):
            return None
        steps = (self.bands(table, lag), *self.last_rows(table))
        if not (doubts := [margin for margin in margins if dims.least(margin, {}) < 0]):
            return steps
        assumed = Assumptions(dict(self.typical), {})
        first, last = (ex.Position(INT64, Affine(assumed.of(doubts[n]))) for n in (0, -1))
        holds = ex.apply("greater_equal", ex.apply("minimum", first, last), ex.Const(INT64, 0))
        is_large = Buffer("is_large", "intermediate", BOOL, 1)
        nest = Nest("scalars", (), None, (Store(is_large, ZERO, holds),))
        return self.run(Function("measure", (), (nest,))), Branch(is_large, steps, (loop,))

    def bands(self, table: _Table, lag: int) -> Repeat:
        outer, inner, (before, _, after), rows, length, private = table
        own = [{b: replace(b, name=f"{b.name}_{r}") for b in private} for r in range(_ROWS)]
        band = self.counter("band", rows // _ROWS)

        def row(r: int, steps: Steps, column: Polynomial = 0) -> Steps:
            number = _ROWS * dims.named(band) + r
            return self.copied(steps, {outer.counter: number, inner.counter: column}, own[r])

        def cells(starts: Mapping[int, Polynomial], trips: Polynomial) -> Repeat:
            """So many of each of these rows."""
            j = self.counter("column", trips)
            body = (s for r, at in starts.items() for s in row(r, inner.body, dims.named(j) + at))
            carried = tuple(own[r].get(b, b) for r in starts for b in inner.carried)
            return Repeat(j, trips, None, tuple(body), carried, inner.work * len(starts))

        leads = {r: (_ROWS - 1 - r) * lag for r in range(_ROWS)}
        body: list[Step] = [step for r in leads for step in row(r, before)]
        body += (cells({r: 0}, lead) for r, lead in leads.items() if lead)
        body.append(cells(leads, length - leads[0]))
        body += (cells({r: length - r * lag}, r * lag) for r in leads if r)
        body += (step for r in leads for step in row(r, after))
        return replace(outer, counter=band, trips=rows // _ROWS, body=tuple(body), rows=_ROWS)

    def last_rows(self, table: _Table) -> Steps:
        if (left := table.rows % _ROWS) == 0:
            return ()
        outer, row = table.outer, self.counter("row", _ROWS - 1)
        body = self.copied(outer.body, {outer.counter: table.rows - left + dims.named(row)}, {})
        return (replace(outer, counter=row, trips=left, body=body),)

    def counter(self, hint: str, trips: Polynomial) -> Local:
        name = Local(f"skewed_{hint}#{len(self.typical)}", trips - 1)
        self.typical[name] = 0
        return name

    def run(self, function: Function) -> Run:
        self.functions.append(replace(function, name=f"{function.name}_{len(self.functions)}"))
        return Run(len(self.functions) - 1, brief=True)

    def copied(
        self, steps: Steps, values: Mapping[str, Polynomial], buffers: Mapping[Buffer, Buffer]
    ) -> Steps:
        def copy(step: Step) -> Step:
            match step:
                case Run(number):
                    function = with_names(self.module.functions[number], values, assumed)
                    return self.run(with_buffers(function, buffers))
                case Branch(condition, then, otherwise):
                    sides = tuple(map(copy, then)), tuple(map(copy, otherwise))
                    return Branch(buffers.get(condition, condition), *sides)
                case Swap(first, second):
                    return Swap(buffers.get(first, first), buffers.get(second, second))
            assert isinstance(step, Repeat) and not buffers
            return replace(step, body=tuple(map(copy, step.body)))

        assumed = Assumptions(dict(self.typical), {})
        return tuple(map(copy, steps))
