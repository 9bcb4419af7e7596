"""The values of a nest's expressions, at the points of one block of registers."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from eggtile.backends.llvm import elementwise
from eggtile.backends.llvm.access import Memory, Run, shifted
from eggtile.backends.llvm.builder import Value, constant
from eggtile.backends.llvm.indices import Point
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from eggtile.ir.expr import Expr
from eggtile.targets.instructions import multiplies_by_lane
from eggtile.tiles.program import Nest


class Piece(NamedTuple):
    """The steps of an axis that are in registers together."""

    ref: str  # the first is this register, if any, plus `start`
    start: int
    length: int
    there: Value | None = None  # of a vector axis, if only a call shows where its last vector ends


Pieces = Mapping[str, Piece]


class Place(NamedTuple):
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
        self.together = 1 if nest.fold else math.gcd(4, max(1, block // nest.lanes))
        self.varies: dict[Expr, tuple[str, ...]] = {}  # with which axes
        for e in ex.walk(nest.roots):
            names = {name for index in ex.indices(e) for name in index.variables()} & axes
            if isinstance(e, ex.Folded):
                running = nest.fold is not None and nest.fold.running
                names = {"folded", *(a.name for a in (nest.all_axes if running else nest.axes))}
            self.varies[e] = tuple(sorted(names.union(*(self.varies[a] for a in e.args))))

    def places(self, pieces: Pieces) -> Iterator[Place]:
        """A fold keeps each register apart. Elsewhere vectors side by side are one wide vector,
        whose instructions LLVM interleaves."""
        vector, lanes = self.nest.vector, self.nest.lanes
        choices: list[list[tuple[str, str, int, Run | None]]] = []
        for name, (ref, start, count, actual) in pieces.items():
            if name != vector:
                choices.append([(name, ref, start + n, None) for n in range(count)])
                continue
            width = lanes * math.gcd(self.together, -(-count // lanes))
            runs = [(n, Run(name, min(width, count - n), width)) for n in range(0, count, width)]
            if actual is not None:
                n, run = runs[-1]
                runs[-1] = n, run._replace(there=self.indices.op("sub", actual, n))
            choices.append([(name, ref, start + n, run) for n, run in runs])
        for choice in itertools.product(*choices):
            at = {**self.outer, **{name: (ref, n) for name, ref, n, _ in choice}}
            yield Place(at, next((run for *_, run in choice if run), None))

    def hoist(self, order: Sequence[Expr], pieces: Pieces) -> None:
        """Compute, before a loop, all that does not vary within it."""
        ready = [e for e in order if all(name in pieces for name in self.varies[e])]
        bound = {*self.outer, *pieces}
        # LLVM does not move a division, since that may trap.
        digits = (d for e in order for index in ex.indices(e) for d in index.digits)
        known = [d for d in dict.fromkeys(digits) if d.of.variables() <= bound]
        for place in self.places(pieces) if ready or known else ():
            self.compute(ready, place, pieces)
            for d in known:
                self.indices.split(Affine(0, ((d, 1),)), place.at)

    def compute(
        self, order: Iterable[Expr], place: Place, pieces: Pieces, folded: Value | None = None
    ) -> dict[Expr, Value]:
        """`order` has operands first."""
        values: dict[Expr, Value] = {}
        for e in order:
            varies = self.varies[e]
            run = place.run if self.nest.vector in varies else None
            key = (e, run, *[place.at.get(name) for name in varies])
            value = self.indices.recall(key)
            if value is None:
                value = self._compute(e, [values[a] for a in e.args], place.at, run, pieces, folded)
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
        pieces: Pieces,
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
            case ex.Inside() if run:
                dtype = self.indices.narrowest(e.index, e.extent)
                index = self.indices.lanes(e.index, at, run.name, run.width, dtype)
                return self.indices.op("icmp ult", index, e.extent)
            case ex.Inside():
                return self.indices.op("icmp ult", self.indices.scalar(e.index, at), e.extent)
            case ex.Read():
                return self.memory.from_memory(
                    self._load(e, args, at, run, pieces), e.source, e.dtype
                )
            case ex.Apply(function="cast"):
                return elementwise.cast(self.b, args[0], e.dtype, e.args[0])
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
        down, along = (abs(offset.coefficient(axis.name)) for axis in (row, step))
        return 0 < down < along * max(step.block, 4) and along < down * row.block

    def _by_lane(self, read: ex.Read, at: Point, pieces: Pieces) -> Value | None:
        """A product's broadcast factor as one lane of a vector, which holds the next steps or else
        the next rows too. The FMA then picks the lane, and one load serves them all."""
        fold, buffer, (offset,) = self.nest.fold, read.source, read.index
        if not (fold and fold.product and self.nest.vector and read in fold.term.args):
            return None
        if not (multiplies_by_lane(self.b.unit.target) and buffer.dtype in (FLOAT32, FLOAT64)):
            return None
        for name, piece in reversed([*pieces.items()]):
            if piece.length > 1 and offset.pace(name, 2**62) == 1:
                step, count = at[name][1] - piece.start, 16 // buffer.dtype.itemsize
                while step - step % count + count > piece.length:
                    count //= 2
                first = shifted(at, name, -(step % count))
                vector = self.indices.once(
                    ("together", read, count, *[first[n] for n in self.varies[read]]),
                    partial(self.memory.load_together, buffer, offset, first, count),
                )
                return self.b.shuffle(vector, None, [step % count]) if count > 1 else vector
        return None

    def _load(
        self, read: ex.Read, args: list[Value], at: Point, run: Run | None, pieces: Pieces
    ) -> Value:
        buffer, (offset,), memory = read.source, read.index, self.memory
        if run and not args and abs(offset.pace(run.name, run.width) or 0) > 1:
            side = memory.group(buffer, run)
            for name, piece in pieces.items():
                if piece.length > 1 and side > 1 and offset.pace(name, 2**62) == 1:
                    row = at[name][1] - piece.start
                    first, rows = shifted(at, name, -(row % side)), piece.length - row + row % side
                    key = ("turned", read, run, *[first[n] for n in self.varies[read]])
                    return self.indices.once(
                        key,
                        lambda: memory.load_turned(buffer, offset, first, run, min(rows, side)),  # noqa: B023
                    )[row % side]
        if not run and not args and (lane := self._by_lane(read, at, pieces)):
            return lane
        if not run and not args and self._slides(offset):
            return memory.load_afresh(buffer, offset, at)
        guard = args[0] if read.guarded else None
        return memory.load(
            buffer, offset, at, run, guard, None if read.lookup is None else args[-1]
        )
