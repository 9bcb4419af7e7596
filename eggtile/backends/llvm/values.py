"""The values of a nest's expressions, at the points of one block of registers."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from eggtile.backends.llvm import elementwise
from eggtile.backends.llvm.access import REGISTER_BYTES, Memory, Run, shifted
from eggtile.backends.llvm.builder import Value, constant
from eggtile.backends.llvm.indices import UNBOUNDED, Coordinate, Point
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from eggtile.ir.expr import Expr
from eggtile.ir.sized import typical
from eggtile.targets.instructions import multiplies_by_lane
from eggtile.tiles.program import Nest
from eggtile.tiles.wrapping import USUALLY

_SIDE_BY_SIDE = 4  # the most registers that are written as one wide vector
_MANY_LANES = range(32, 256)  # whose indices would fill several registers, and which a byte counts
_SHORTEST_WINDOW = 4  # steps of a fold, within which two rows count as meeting an element again


class Strip(NamedTuple):
    """The steps of an axis that are in registers together."""

    ref: str  # the first is this register, if any, plus `start`
    start: int
    length: int
    there: Value | None = None  # its length, if only a call shows where a last vector or group ends

    def at(self, step: int = 0) -> Coordinate:
        return Coordinate(self.ref, self.start + step)


Strips = Mapping[str, Strip]  # one for each axis, which make a block of registers


class Cell(NamedTuple):
    """One row of a block, and one vector of that."""

    at: Point
    run: Run | None


class Values:
    """An expression that does not vary along the lanes is a scalar."""

    def __init__(self, nest: Nest, memory: Memory, outer: Point) -> None:
        self.nest, self.memory, self.outer = nest, memory, outer
        self.indices, self.b = memory.indices, memory.b
        axes = {axis.name for axis in nest.all_axes}
        # Index arithmetic relies on each vector starting at a multiple of its width.
        block = next((axis.block for axis in nest.axes if axis.name == nest.vector), nest.lanes)
        # LLVM takes a mask of over 64 lanes apart byte by byte.
        self._masks_many = nest.lanes in _MANY_LANES and ex.Inside in map(type, ex.walk(nest.roots))
        side_by_side = 1 if nest.fold or self._masks_many else _SIDE_BY_SIDE
        self.together = math.gcd(side_by_side, max(1, block // nest.lanes))
        self.varies: dict[Expr, tuple[str, ...]] = {}  # with which axes
        for e in ex.walk(nest.roots):
            names = {name for index in ex.indices(e) for name in index.variables()} & axes
            if isinstance(e, ex.Folded):
                running = nest.fold is not None and nest.fold.running
                names = {"folded", *(a.name for a in (nest.all_axes if running else nest.axes))}
            self.varies[e] = tuple(sorted(names.union(*(self.varies[a] for a in e.args))))

    def cells(self, strips: Strips) -> Iterator[Cell]:
        """All those of a block, with its last axis varying fastest."""
        along = [self._cells_along(name, strip) for name, strip in strips.items()]
        for choice in itertools.product(*along):
            at, run = dict(self.outer), None
            for cell in choice:
                at |= cell.at
                run = run or cell.run
            yield Cell(at, run)

    def _cells_along(self, name: str, strip: Strip) -> list[Cell]:
        """A fold keeps each register apart. Elsewhere vectors side by side are one wide vector,
        whose instructions LLVM interleaves."""
        if name != self.nest.vector:
            return [Cell({name: strip.at(n)}, None) for n in range(strip.length)]
        lanes, cells = self.nest.lanes, []
        width = lanes * math.gcd(self.together, -(-strip.length // lanes))
        for n in range(0, strip.length, width):
            run = Run(name, min(width, strip.length - n), width)
            if strip.there is not None and n + width >= strip.length:
                run = run._replace(there=self.indices.op("sub", strip.there, n))
            cells.append(Cell({name: strip.at(n)}, run))
        return cells

    def hoist(self, order: Sequence[Expr], strips: Strips) -> None:
        """Compute, before a loop, all that does not vary within it."""
        ready = [e for e in order if all(name in strips for name in self.varies[e])]
        bound = {*self.outer, *strips}
        # LLVM does not move a division, since that may trap.
        digits = (d for e in order for index in ex.indices(e) for d in index.digits)
        known = [d for d in dict.fromkeys(digits) if d.of.variables() <= bound]
        if not (ready or known):
            return
        for cell in self.cells(strips):
            self.compute(ready, cell, strips)
            for d in known:
                self.indices.split(Affine(0, ((d, 1),)), cell.at)

    def compute(
        self, order: Iterable[Expr], cell: Cell, strips: Strips, folded: Value | None = None
    ) -> dict[Expr, Value]:
        """`order` has operands first."""
        values: dict[Expr, Value] = {}
        for e in order:
            varies = self.varies[e]
            run = cell.run if self.nest.vector in varies else None
            key = (e, run, *[cell.at.get(name) for name in varies])
            value = self.indices.recall(key)
            if value is None:
                value = self._compute(e, [values[a] for a in e.args], cell.at, run, strips, folded)
                self.indices.once(key, lambda: value)  # noqa: B023
            values[e] = value
        return values

    def widen(self, x: Value, width: int) -> Value:
        return (
            x if x.lanes == width else self.indices.once((x, width), lambda: self.b.splat(x, width))
        )

    def _compute(
        self,
        e: Expr,
        args: list[Value],
        at: Point,
        run: Run | None,
        strips: Strips,
        folded: Value | None,
    ) -> Value:
        match e:
            case ex.Const():
                return constant(e.value, e.dtype)
            case ex.Position() if e.dtype == FLOAT64:
                return self.b.value(
                    f"bitcast {self.indices.scalar(e.index, at)} to double", FLOAT64
                )
            case ex.Position() if run:
                return self.indices.lanes(e.index, at, run.name, run.width, e.dtype)
            case ex.Position():
                return self.indices.narrow(self.indices.scalar(e.index, at), e.dtype)
            case ex.Inside() if run and self._masks_many and e.index.pace(run.name, run.width) == 1:
                return self.indices.inside(self.indices.scalar(e.index, at), e.extent, run.width)
            case ex.Inside() if run:
                dtype = self.indices.narrowest(e.index, e.extent)
                index = self.indices.lanes(e.index, at, run.name, run.width, dtype)
                return self.indices.op("icmp ult", index, e.extent)
            case ex.Inside():
                return self.indices.op("icmp ult", self.indices.scalar(e.index, at), e.extent)
            case ex.Read():
                return self.memory.from_memory(
                    self._load(e, args, at, run, strips), e.source, e.dtype
                )
            case ex.Apply(function="cast"):
                return elementwise.cast(self.b, args[0], e.dtype, e.args[0])
            case ex.Apply() if e.implementation == USUALLY:
                seldom = self.indices.op("xor", args[0], 1)
                return self.b.when(seldom, lambda: args[2:], args[1:2], rare=True)[0]
            case ex.Apply():
                width = max(arg.lanes for arg in args)
                return elementwise.apply(
                    self.b, e.implementation or e.function, [self.widen(a, width) for a in args]
                )
            case ex.Folded():
                assert folded is not None
                return folded

    def _slides(self, offset: Affine) -> bool:
        """Whether a block's rows read a window that its fold slides along. They then meet the same
        elements again, and to keep those in registers would push the accumulators out."""
        fold = self.nest.fold
        if not (fold and fold.product and fold.axes and len(self.nest.axes) > 1):
            return False
        row, step = self.nest.axes[-2], fold.axes[-1]
        down, along = (abs(typical(offset.coefficient(axis.name))) for axis in (row, step))
        return 0 < down < along * max(step.block, _SHORTEST_WINDOW) and along < down * row.block

    def _by_lane(self, read: ex.Read, at: Point, strips: Strips) -> Value | None:
        """A product's broadcast factor as one lane of a vector, which holds the next steps or else
        the next rows too. The FMA then picks the lane, and one load serves them all."""
        fold, buffer, (offset,) = self.nest.fold, read.source, read.index
        if not (fold and fold.product and self.nest.vector and read in fold.term.args):
            return None
        if not (multiplies_by_lane(self.b.unit.target) and buffer.dtype in (FLOAT32, FLOAT64)):
            return None
        for name, strip in reversed([*strips.items()]):
            if strip.length > 1 and offset.pace(name, UNBOUNDED) == 1:
                step, count = at[name].offset - strip.start, REGISTER_BYTES // buffer.dtype.itemsize
                while step - step % count + count > strip.length:
                    count //= 2
                first = shifted(at, name, -(step % count))
                vector = self.indices.once(
                    ("together", read, count, *[first[n] for n in self.varies[read]]),
                    partial(self.memory.load_together, buffer, offset, first, count),
                )
                return self.b.shuffle(vector, None, [step % count]) if count > 1 else vector
        return None

    def _load(
        self, read: ex.Read, args: list[Value], at: Point, run: Run | None, strips: Strips
    ) -> Value:
        buffer, (offset,), memory = read.source, read.index, self.memory
        if run and not args and abs(typical(offset.pace(run.name, run.width) or 0)) > 1:
            side = memory.group(buffer, run)
            for name, strip in strips.items():
                if strip.length > 1 and side > 1 and offset.pace(name, UNBOUNDED) == 1:
                    row = at[name].offset - strip.start
                    first, rows = shifted(at, name, -(row % side)), strip.length - row + row % side
                    key = ("turned", read, run, *[first[n] for n in self.varies[read]])
                    return self.indices.once(
                        key,
                        lambda: memory.load_turned(buffer, offset, first, run, min(rows, side)),  # noqa: B023
                    )[row % side]
        if not run and not args and (lane := self._by_lane(read, at, strips)):
            return lane
        if not run and not args and self._slides(offset):
            return memory.load_afresh(buffer, offset, at)
        guard = args[0] if read.guarded else None
        return memory.load(
            buffer, offset, at, run, guard, None if read.lookup is None else args[-1]
        )
