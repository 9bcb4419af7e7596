"""The x86 cost of one stage's loop nest, in cycles, for each register layout on offer.

Data is taken to be in the first cache. `traffic` adds the cost of getting it there.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from eggtile.extract.access import Access, read_access, store_access
from eggtile.extract.schedule import Layout, Stage
from eggtile.extract.tiling import Amount, Tiling
from eggtile.ir import expr as ex
from eggtile.ir.affine import variable
from eggtile.ir.dtypes import HALVES, kind
from eggtile.ir.offers import Offer, Space
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.tensor import Tensor, Weight
from eggtile.targets import Target

# Cycles that are much the same on every out-of-order core.
_ENTRY = 10  # into a nest
_ROW = 3  # into an inner loop
_DRAIN = 14  # at the end of a fold, while its last additions retire
_ACROSS = 6  # to fold the lanes of one vector
_WAYS = 8  # of a cache
_STREAMS = 12  # that a prefetcher follows at once
_LANE = 0.9  # to load or store one lane by itself


@dataclass
class Work:
    """What some expressions do for each vector."""

    cycles: float  # of arithmetic
    accesses: list[Access]


class NestModel:
    def __init__(self, space: Space, target: Target) -> None:
        self.space, self.target, self.rates = space, target, target.rates
        self.blocks = {
            name: space.meet("Registers", name) for name in ("map", "transpose", "fold", "product")
        }

    def lanes(self, exprs: Sequence[ex.Expr]) -> Offer | None:
        """As many as suit the widest float, or else the widest type."""
        dtypes = {e.dtype for e in exprs}
        floats = [d.itemsize for d in dtypes if d.kind == "f"]
        offers = self.space.meet("Vector", max(floats or [d.itemsize for d in dtypes]))
        return offers[-1] if offers else None

    def work(
        self, exprs: Sequence[ex.Expr], lanes: int, strides: Mapping[Stage, list[int]]
    ) -> Work:
        cycles, accesses = 0.0, []
        for e in exprs:
            registers = max(1, e.dtype.itemsize * lanes / self.target.vector_bytes)
            if isinstance(e, ex.Read):
                accesses.append(read_access(e, strides))
                half = isinstance(e.source, Tensor) and e.source.dtype in HALVES
                cycles += self.rates.compound * (half + e.guarded)
            elif isinstance(e, ex.Apply):
                cost = Cost.COMPOUND if e.function == "cast" else FUNCTIONS[e.function].cost
                longer = e.dtype.itemsize == 8 and cost not in (Cost.SIMPLE, Cost.COMPOUND)
                cycles += getattr(self.rates, cost.value) * registers * (1.5 if longer else 1)
            elif isinstance(e, ex.Position | ex.Inside):
                cycles += self.rates.compound
        return Work(cycles, accesses)

    def scatter(self, lines: Amount, stride: int) -> Amount:
        """Cycles to come back to each of some lines that lie `stride` bytes apart. A stride with
        many factors of 2 crowds them into a few of a cache's sets."""
        target, cost = self.target, 0.0
        if stride <= target.line:
            return cost
        for size, refill in ((target.l1, 1 / self.rates.l2), (target.l2, 2.5 / self.rates.l3)):
            taken = lines * (max(target.line, math.gcd(stride, size // _WAYS)) / size)
            cost = cost + np.minimum(np.maximum(taken - 0.45, 0), 1) * (refill * target.line)
        return cost

    def options(
        self,
        stage: Stage,
        vector: str | None,
        lanes: int,
        strides: Mapping[Stage, list[int]],
        exprs: tuple[Sequence[ex.Expr], Sequence[ex.Expr]],
        tiling: Tiling,
    ) -> Iterator[tuple[Layout, Amount]]:
        """Each layout, and its cycles for one run of the stage. `exprs` are those of its term and
        of its values."""
        outer = self.work(exprs[1], lanes, strides)
        outer.accesses += [store_access(stage, strides)] * len(stage.values)
        nest = _Nest(self, stage, vector, lanes, tiling, outer)
        if stage.term is None:
            return nest.maps()
        return nest.folds(self.work(exprs[0], lanes, strides))


class _Nest:
    def __init__(
        self,
        model: NestModel,
        stage: Stage,
        vector: str | None,
        lanes: int,
        tiling: Tiling,
        outer: Work,
    ) -> None:
        self.model, self.rates, self.stage, self.tiling = model, model.rates, stage, tiling
        self.vector, self.lanes, self.outer = vector, lanes, outer
        self.spans = {name: span for name, span in stage.spans.items() if not span.single}
        self.kept = [n for n in self.spans if n in stage.kept and n not in stage.reduced]

    def pace(self, access: Access) -> int | None:
        if self.vector is None or self.lanes == 1:
            return 0
        if access.read and access.read.lookup is not None:
            looked_up = ex.walk(access.read.args[-1:])
            if any(self.vector in i.variables() for e in looked_up for i in ex.indices(e)):
                return None
        return access.offset.pace(self.vector, self.lanes)

    def touch(self, access: Access, turned: str | None = None) -> float:
        """Cycles to load or store one vector. Loads that are contiguous along `turned` are
        transposed in blocks."""
        pace = self.pace(access)
        if pace in (0, 1):
            return 1 / (self.rates.loads if access.read else self.rates.stores)
        if access.read and pace is not None:
            if turned and access.offset.pace(turned, self.lanes) == 1:
                return 2
            if abs(pace) <= 4:
                return abs(pace)
        return self.lanes * _LANE * (2 if pace is None else 1)

    def per_vector(self, work: Work, turned: str | None = None) -> float:
        touches = sum(self.touch(access, turned) for access in work.accesses)
        return max(work.cycles, touches) + 0.3 * min(work.cycles, touches) + 0.15

    def stride(self, access: Access, name: str) -> int:
        """Bytes from one step of a variable to the next."""
        source = access.read.source if access.read else self.stage
        t = source.tensor if isinstance(source, Stage) else source
        return int(abs(access.offset.coefficient(name)) * t.dtype.itemsize)

    def revisits(self, strided: Sequence[Access]) -> Amount:
        """Cycles for each lane of these accesses, for the line that an earlier row touched too."""
        if self.vector is None:
            return 0
        lines = self.tiling.full(self.spans[self.vector])
        return sum(self.model.scatter(lines, self.stride(a, self.vector)) for a in strided)

    def columns(self, access: Access) -> Amount:
        """Cycles for each line of an access that a fold walks down, a row at a time."""
        name = next((n for n in reversed(self.stage.reduced) if n in self.spans), None)
        if name is None or name == self.vector:
            return 0
        depth, stride = self.tiling.full(self.spans[name]), self.stride(access, name)
        cycles = self.model.scatter(depth, stride)
        if access.read and isinstance(access.read.source, Tensor):
            # Rows far apart are each a stream of their own, and soon too many to prefetch.
            apart = min(1, stride / (16 * self.model.target.line))
            cycles = cycles + np.minimum(np.maximum(depth / _STREAMS - 1, 0), 1) * (6 * apart)
        return cycles

    def volume(self, *besides: str | None) -> Amount:
        return self.tiling.volume(s for name, s in self.spans.items() if name not in besides)

    # ---- Nests with no fold

    def maps(self) -> Iterator[tuple[Layout, Amount]]:
        if self.vector is None:
            yield Layout(), _ENTRY + self.volume() * self.per_vector(self.outer)
            return
        run = self.contiguous_run()
        if len(run) > 1:
            vectors = np.ceil(self.tiling.volume(self.spans[n] for n in run) / self.lanes)
        else:
            vectors = self.tiling.mean(self.spans[self.vector], self.lanes)
        rows = self.volume(*run)
        strided = [a for a in self.outer.accesses if self.pace(a) not in (0, 1)]
        each = self.per_vector(self.outer) + self.revisits(strided) * self.lanes
        cycles = _ENTRY + rows * (vectors * each + _ROW)
        plain = Layout(self.vector, self.lanes)
        wide = self.model.blocks["map"]
        for offer in wide:
            yield plain._replace(vectors=offer.fields[2], rules=(offer.rule,)), cycles
        if not wide:
            yield plain, cycles
        for row in self.kept if strided else ():
            if row != self.vector and any(a.read and a.offset.pace(row, self.lanes) == 1 for a in strided):
                span, per_vector = self.spans[row], self.per_vector(self.outer, row)
                for offer in self.model.blocks["transpose"]:
                    side = min(offer.fields[1], self.lanes)
                    blocks = self.volume(row, *run) * self.tiling.mean(span, side)
                    layout = plain._replace(row=row, rows=side, rules=(offer.rule,))
                    cost = per_vector + self.revisits(strided) * (self.lanes / side)
                    yield layout, _ENTRY + blocks * (vectors * side * cost + _ROW)

    def contiguous_run(self) -> list[str]:
        """The innermost variables that every access walks as one, which become one loop."""
        assert self.vector is not None
        run = [self.vector]
        for name in reversed([n for n in self.kept if n != self.vector]):
            inner = self.spans[run[-1]]
            extent = inner.hi - inner.lo + 1
            if inner.loop or any(
                a.offset.coefficient(name) != extent * a.offset.coefficient(run[-1])
                or (a.read and a.read.args)
                for a in self.outer.accesses
            ):
                break
            run.append(name)
        return run

    # ---- Nests with a fold

    def folds(self, inner: Work) -> Iterator[tuple[Layout, Amount]]:
        stage, vector = self.stage, self.vector
        assert stage.term is not None
        if not stage.product:
            inner.cycles += getattr(self.rates, FUNCTIONS[stage.function].cost.value)
        elif kind(stage.term.dtype) == "f":
            inner.cycles += 1 / self.rates.fma - self.rates.simple
        else:
            inner.cycles += self.rates.compound
        if stage.kind != "plain":
            self.outer.cycles += 1 if stage.kind != "peak" else self.rates.polynomial
        rows = [name for name in self.kept if name != vector]
        shared = [n for n in rows if any(n not in a.variables for a in inner.accesses)]
        row = (shared or rows or [None])[-1]
        if vector is None or stage.kind == "scan":
            yield self.fold(inner, Layout(vector, self.lanes if vector else 1))
            return
        factor = self.vector_factor(inner, rows) if vector in stage.kept else None
        if factor:
            row = factor[1]
        offers = self.model.blocks["product" if factor else "fold"]
        if not offers:
            yield self.fold(inner, Layout(vector, self.lanes))
        for offer in offers:
            _, height, vectors = offer.fields
            if height > 1 and not (factor or shared or vector in stage.kept) and len(offers) > 1:
                continue
            layout = Layout(vector, self.lanes, vectors, row, height if row else 1)
            layout = layout._replace(rules=(offer.rule,))
            if factor:
                yield from self.products(inner, layout._replace(side=factor[0]))
            else:
                yield self.fold(inner, layout)

    def fold(self, inner: Work, layout: Layout) -> tuple[Layout, Amount]:
        tiling, vector, row = self.tiling, self.vector, layout.row
        if vector:
            vectors = tiling.mean(self.spans[vector], self.lanes)
            groups = tiling.mean(self.spans[vector], self.lanes * layout.vectors)
        else:
            vectors = groups = 1
        rows = tiling.mean(self.spans[row]) if row else 1
        bands = tiling.mean(self.spans[row], layout.rows) if row else 1
        weights = [[0.0, 0.0], [0.0, 0.0]]  # of loads, by whether they vary with row and vector
        for access in inner.accesses:
            weights[row in access.variables][vector in access.variables] += self.touch(access)
        loads = bands * (groups * weights[0][0] + vectors * weights[0][1])
        loads = loads + rows * (groups * weights[1][0] + vectors * weights[1][1])
        arithmetic = rows * vectors * inner.cycles
        latency = bands * groups * self.rates.latency
        step = np.maximum(np.maximum(arithmetic, loads), latency) + 0.2 * loads
        for access in inner.accesses:
            pace, across = self.pace(access), rows if row in access.variables else bands
            if pace == 0:
                waits = groups * (across if row and self.stride(access, row) >= 64 else bands)
            else:
                waits = vectors * across * (0.5 if pace == 1 else self.lanes)
            step = step + waits * self.columns(access)
            if pace not in (0, 1):
                step = step + waits * self.revisits([access]) * (vector in self.stage.reduced)
            if not all(isinstance(atom, str) for atom, _ in access.offset.terms):
                step = step + waits * 3 * any(s.loop for s in self.stage.reduced.values())
        depth = tiling.volume(s for name, s in self.stage.reduced.items() if name != vector)
        if self.stage.kind == "scan":
            finish = depth * rows * vectors * self.per_vector(self.outer)
        elif vector in self.stage.reduced:
            finish = rows * (_ACROSS + layout.vectors + self.outer.cycles) + bands * _DRAIN
        else:
            finish = rows * vectors * self.per_vector(self.outer) + bands * groups * _DRAIN
        others = self.volume(vector, row, *self.stage.reduced)
        return layout, _ENTRY + others * (depth * step + finish)

    # ---- Products

    def vector_factor(self, inner: Work, rows: list[str]) -> tuple[int, str | None] | None:
        """If the fold is an outer product of two reads: which is the vectors, and the rows that
        share it."""
        term = self.stage.term
        if not (self.stage.product and term and len(inner.accesses) == 2):
            return None
        if tuple(access.read for access in inner.accesses) != term.args:
            return None
        varies = [self.vector in access.variables for access in inner.accesses]
        if sum(varies) != 1:
            return None
        side = varies.index(True)
        sharing = [name for name in rows if name not in inner.accesses[side].variables]
        return side, sharing[-1] if sharing else None

    def products(self, inner: Work, layout: Layout) -> Iterator[tuple[Layout, Amount]]:
        stage, tiling, rates, vector = self.stage, self.tiling, self.rates, self.vector
        assert stage.product is not None and vector is not None
        factor, other = inner.accesses[layout.side], inner.accesses[1 - layout.side]
        assert factor.read is not None
        ((k, reduced),) = stage.reduced.items()
        span, depth = self.spans[vector], tiling.mean(reduced)
        width = layout.vectors * self.lanes
        vectors = tiling.mean(span, self.lanes)
        itemsize = factor.read.dtype.itemsize
        target = self.model.target

        packed = Access(variable(vector), factor.variables, factor.read)
        ideal = self.fold(Work(inner.cycles, [packed, other]), layout)[1]
        # The vectors come from the second cache, once for each band of rows.
        once = depth * vectors * self.volume(vector, k, *(set(self.kept) - factor.variables))
        passes = math.prod(
            tiling.mean(self.spans[n], layout.rows if n == layout.row else 1)
            for n in self.kept
            if n not in factor.variables
        )
        size = depth * vectors * (self.lanes * itemsize)
        spill = 1 + np.maximum(depth * (width * itemsize / target.l2) - 0.4, 0) * 2
        band = 1 + (depth * (layout.rows * itemsize) > target.l1 / 2) * (layout.rows / width)
        feed = once * passes * (self.lanes * itemsize / rates.l2) * (size > target.l1 / 2)
        feed = feed * (np.minimum(spill, rates.l2 / rates.l3) * band)
        ideal = np.maximum(ideal, feed) + 0.1 * feed

        offers = self.model.space.meet("Operand", stage.product.args[layout.side])
        if not offers:
            yield self.fold(inner, layout)
        for offer in offers:
            # The other factor is read again for each group of panels.
            again = np.ceil(np.minimum(size / offer.fields[0], vectors / layout.vectors)) - 1
            cycles = ideal + again * self.volume(vector) * (0.5 * itemsize / rates.l3)
            if offer.kind == "InPlace":
                lines = 0.5 if self.pace(factor) == 1 else self.lanes
                slower = self.touch(factor) - 1 / rates.loads + lines * self.columns(factor)
                cycles = cycles + once * passes * slower + 0.05 * feed
            elif offer.kind == "Pack":
                copy = self.touch(factor, k if self.model.blocks["transpose"] else None)
                cycles = cycles + once * (copy + 2) + again * depth * _DRAIN + 2 * _ENTRY
            elif self.can_prepack(factor.read):
                step = tiling.full(span)
                aligned = (step % width == 0) | (step >= tiling.loops.get(span.loop, 0))
                cycles = np.where(aligned, cycles, np.inf)
            else:
                continue
            rules = (*layout.rules, offer.rule)
            yield layout._replace(operand=offer.kind, resident=offer.fields[0], rules=rules), cycles  # type: ignore[arg-type]

    def can_prepack(self, read: ex.Read) -> bool:
        """Whether the read is of a weight, whose panels line up with the tiles."""
        assert self.vector is not None
        span, (k,) = self.spans[self.vector], self.stage.reduced
        return (
            isinstance(read.source, Tensor)
            and not read.args
            and set(read.index[-2:]) == {variable(self.vector), variable(k)}
            and not any({self.vector, k} & i.variables() for i in read.index[:-2])
            and span.lo == 0
            and (not span.loop or (span.scale, span.hi) == (1, 0))
            and isinstance(read.source.op, Weight)
        )
