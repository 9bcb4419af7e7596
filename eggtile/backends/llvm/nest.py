"""A nest as explicit loops over blocks of registers.

Every extent is one of a few known values, so each remainder gets code of its own, and all masks
are constants. Only a named dimension needs a mask that is worked out as the code runs. An axis of
37 elements, in blocks of two vectors of 8, becomes:

    for i in range(0, 32, 16): the body, 16 lanes wide
    the body at 32, with 5 lanes of 8 in use
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from eggtile.backends.llvm import elementwise
from eggtile.backends.llvm.access import Memory, interleaved
from eggtile.backends.llvm.builder import Value, constant
from eggtile.backends.llvm.dots import DotFold, Groups
from eggtile.backends.llvm.indices import Point, integer
from eggtile.backends.llvm.masks import first_lanes
from eggtile.backends.llvm.values import Cell, Strip, Strips, Values
from eggtile.ir import expr as ex
from eggtile.ir.dtypes import INT64
from eggtile.ir.ops import identity
from eggtile.tiles.program import Axis, Nest, TileSizes, longest, values

# A float sum adds this many terms in a row, then this many of those sums, and so on, which gives
# it about the error of pairwise summation.
_SUM_CHUNK = 32
_PRODUCT_CHUNK = 1024
_INNER_SHARE = 8  # inner axes that are longer than a chunk over this get a sum of their own
_LONGEST = 2**32
_UNROLLED = 4  # steps of a fold that need no loop
_UNROLLED_AXES = 3  # the innermost; the code is exponential in their number

Body = Callable[[Strip, list[Value]], list[Value]]


def emit_nest(nest: Nest, memory: Memory, outer: Point, sizes: TileSizes) -> None:
    memory.b.line(f"; {nest.label}")
    with memory.indices.scope():
        _Emitter(nest, memory, outer, sizes).kept(nest.axes, {})


class _Emitter:
    def __init__(self, nest: Nest, memory: Memory, outer: Point, sizes: TileSizes) -> None:
        self.nest, self.memory, self.outer, self.sizes = nest, memory, outer, sizes
        self.b, self.indices, self.values = memory.b, memory.indices, Values(nest, memory, outer)
        for axis in nest.all_axes:
            self.indices.declare(axis.name, longest(axis.extent, sizes) + axis.block)
        self.stored = ex.walk(nest.stored)
        # Whether the lanes lie along a folded axis, and so are folded together at the end.
        self.across = nest.fold is not None and any(a.name == nest.vector for a in nest.fold.axes)
        self.terms: list[ex.Expr] = []
        self.factors: tuple[ex.Expr, ...] = ()
        if fold := nest.fold:
            fused = fold.product and fold.term.dtype.kind == "f"
            self.factors = fold.term.args if fused else (fold.term,)
            self.terms = ex.walk(self.factors)
        self.dots = DotFold(self.values, fold.dot) if fold and fold.dot else None
        # An axis goes a group at a time in a dot instruction's fold, and in a copy to its panels.
        self.groups = self.dots.groups if self.dots and not self.across else None
        if nest.stores and (size := nest.stores[0].buffer.interleaved) > 1:
            self.groups = Groups(self.values, nest.axes[0].name, size)

    # ---- Loops

    def walk(
        self, axis: Axis, body: Body, carried: list[Value], chunk: int = 0, unroll: bool = False
    ) -> list[Value]:
        """Call `body` for each block of the axis. If `carried` are sums, `chunk` is the most blocks
        to add in a row."""
        extents, block, b = values(axis.extent, self.sizes), axis.block, self.b
        most = self.longest(axis) // block

        def strip(ref: str, start: int, count: int, carried: list[Value]) -> list[Value]:
            with self.indices.scope():
                return body(Strip(ref, start, count), carried)

        def full(i: Value, carried: list[Value]) -> list[Value]:
            return strip(i.ref, 0, block, carried)

        if extents and len(extents) == 1:
            extent = max(extents)
            if most * block <= (max(block, _UNROLLED) if unroll else block):
                for start in range(0, most * block, block):
                    carried = strip("", start, block, carried)
            else:
                carried = self.loop(
                    axis, integer(0), integer(most * block), most, full, carried, chunk
                )
            return strip("", most * block, extent % block, carried) if extent % block else carried

        length = self.indices.scalar(axis.extent, self.outer)
        if extents is None:
            length = b.call("llvm.smax.i64", [length, integer(0)], INT64, 1, "length")
        left = self.indices.op("urem", length, block)
        stop = self.indices.op("sub", length, left)
        if most == 1:
            some = self.indices.op("icmp ne", stop, 0)
            carried = b.when(some, lambda: strip("", 0, block, carried), carried)
        elif most:
            carried = self.loop(axis, integer(0), stop, most, full, carried, chunk)
        if extents is None:
            return self.remainder(axis, body, carried, stop, left)
        for count in sorted({extent % block for extent in extents} - {0}):
            matches = self.indices.op("icmp eq", left, count)
            carried = b.when(matches, lambda: strip(stop.ref, 0, count, carried), carried)  # noqa: B023
        return carried

    def longest(self, axis: Axis) -> int:
        """Only the depth of a sum's chunks rests on the limit."""
        return int(min(longest(axis.extent, self.sizes), _LONGEST))

    def remainder(
        self, axis: Axis, body: Body, carried: list[Value], start: Value, left: Value
    ) -> list[Value]:
        """What is left of a named extent: so many vectors, of which the last is masked; or so many
        rows of a fold; or groups, of which the last is masked; or else a step at a time."""
        b, op, vector = self.b, self.indices.op, axis.name == self.nest.vector

        def scoped(strip: Strip, carried: list[Value]) -> list[Value]:
            with self.indices.scope():
                return body(strip, carried)

        if self.groups and axis.name == self.groups.k:
            size, end = self.groups.size, op("add", start, left)
            few = op("urem", left, size)
            stop = op("sub", end, few)
            carried = b.loop(
                axis.name, start, stop, size, lambda i, c: scoped(Strip(i.ref, 0, size), c), carried
            )
            last = partial(scoped, Strip(stop.ref, 0, size - 1, few), carried)
            return b.when(op("icmp ne", few, 0), last, carried)
        if axis.block > 1 and not vector and not (self.nest.fold and axis in self.nest.axes):
            end = op("add", start, left)
            return b.loop(
                axis.name, start, end, 1, lambda i, c: scoped(Strip(i.ref, 0, 1), c), carried
            )
        unit = self.nest.lanes if vector else 1
        units = op("udiv", op("add", left, unit - 1), unit) if unit > 1 else left
        for count in range(1, -(-min(axis.block - 1, self.longest(axis)) // unit) + 1):
            strip = Strip(start.ref, 0, count * unit, left if unit > 1 else None)
            carried = b.when(op("icmp eq", units, count), partial(scoped, strip, carried), carried)
        return carried

    def loop(
        self,
        axis: Axis,
        start: Value,
        stop: Value,
        trips: int,
        body: Callable[[Value, list[Value]], list[Value]],
        carried: list[Value],
        chunk: int,
    ) -> list[Value]:
        """A loop over whole blocks; or, for a long sum, loops within loops over its chunks."""
        if not chunk or trips <= _stretched(chunk):
            return self.b.loop(axis.name, start, stop, axis.block, body, carried)
        inner = chunk
        while _stretched(inner * chunk) < trips:
            inner *= chunk

        def add_chunk(first: Value, sums: list[Value]) -> list[Value]:
            with self.indices.scope():
                end = self.indices.least(self.indices.op("add", first, inner * axis.block), stop)
                part = self.loop(axis, first, end, inner, body, _zeros(sums), chunk)
            return self.add(sums, part)

        return self.b.loop(f"{axis.name}.run", start, stop, inner * axis.block, add_chunk, carried)

    def add(self, sums: Sequence[Value], more: Sequence[Value]) -> list[Value]:
        return [elementwise.apply(self.b, "add", pair) for pair in zip(sums, more, strict=True)]

    def kept(self, axes: Sequence[Axis], strips: Strips) -> list[Value]:
        """The loops over the axes that are not folded, and all that is in them."""
        if axes:
            if not self.nest.fold:  # a fold has better uses for the registers
                self.values.hoist(self.stored, strips)
            self.walk(axes[0], lambda p, _: self.kept(axes[1:], {**strips, axes[0].name: p}), [])
        elif self.nest.fold:
            self.fold(strips)
        else:
            self.prefetch(strips)
            if self.groups:
                self.groups.pack(self.nest.stores[0], strips)
            else:
                self.store(strips, None)
        return []

    def prefetch(self, strips: Strips) -> None:
        for ahead in self.nest.prefetches:
            at = {**self.outer, **{name: strip.at() for name, strip in strips.items()}}
            self.memory.prefetch(ahead.buffer, ahead.offset, at)

    def store(self, strips: Strips, folded: Sequence[Value] | None) -> None:
        for n, cell in enumerate(self.values.cells(strips)):
            found = self.values.compute(self.stored, cell, strips, folded[n] if folded else None)
            pairs = interleaved(self.nest.stores, cell.run)
            for store in self.nest.stores:
                if cell.run and (odd := pairs.get(store)):
                    self.memory.store_pair(
                        store, cell.at, cell.run, found[store.value], found[odd.value]
                    )
                elif store not in pairs.values():
                    put = self.memory.deposit if store.lookup else self.memory.store
                    put(store, *cell, *(found[root] for root in store.roots))

    # ---- Folds

    def fold(self, strips: Strips) -> None:
        """One accumulator for each cell of the block. Where the lanes lie along a folded axis,
        each cell has one for each vector of that axis's block instead."""
        fold, lanes = self.nest.fold, self.nest.lanes
        assert fold is not None
        dtype, each = fold.term.dtype, 1
        if self.across:
            each = -(-min(fold.axes[-1].block, self.longest(fold.axes[-1])) // lanes)
        first = identity(fold.function, dtype)
        if fold.running and fold.function == "add" and dtype.kind == "f":
            first = -first  # a scan keeps the sign of a first -0.0
        count, width = len(list(self.values.cells(strips))) * each, lanes if self.nest.vector else 1
        if self.dots:
            count, width = count + self.dots.padding(strips), self.dots.dot.lanes
        totals = self.folded(fold.axes, strips, [constant(first, dtype, width)] * count, each)
        if self.dots:
            totals = self.dots.by_rows(strips, totals)
        if self.across:
            totals = [self.fold_lanes(totals[n : n + each]) for n in range(0, len(totals), each)]
        if not fold.running:
            self.store(strips, totals)

    def folded(
        self, axes: Sequence[Axis], strips: Strips, totals: list[Value], each: int
    ) -> list[Value]:
        fold = self.nest.fold
        assert fold is not None
        if not axes:
            return self.accumulate(strips, totals, each)
        self.values.hoist(self.terms, strips)
        chunk = 0
        if fold.function == "add" and fold.term.dtype.kind == "f" and not fold.running:
            chunk = _PRODUCT_CHUNK if fold.product and not self.across else _SUM_CHUNK
        axis, inner = axes[0], axes[1:]
        steps = math.prod(max(1, self.longest(a) // a.block) for a in inner)
        apart = chunk and steps > chunk // _INNER_SHARE  # whether they are summed by themselves

        def body(strip: Strip, totals: list[Value]) -> list[Value]:
            within = {**strips, axis.name: strip}
            if apart:
                return self.add(totals, self.folded(inner, within, _zeros(totals), each))
            return self.folded(inner, within, totals, each)

        return self.walk(axis, body, totals, chunk, unroll=len(axes) <= _UNROLLED_AXES)

    def accumulate(self, strips: Strips, totals: list[Value], each: int) -> list[Value]:
        fold = self.nest.fold
        assert fold is not None
        self.prefetch(strips)
        if self.dots:
            return self.dots.accumulate(strips, totals, each)
        totals = list(totals)
        kept = {axis.name: strips[axis.name] for axis in self.nest.axes}
        steps = self.values.cells({axis.name: strips[axis.name] for axis in fold.axes})
        rows = list(self.values.cells(kept))
        for vector, step in enumerate(steps):
            for n, row in enumerate(rows):
                cell = Cell({**step.at, **row.at}, step.run or row.run)
                slot = n * each + vector if self.across else n * each
                found = self.values.compute(self.terms, cell, strips)
                totals[slot] = self.step(totals[slot], [found[f] for f in self.factors], cell)
        if fold.running:
            self.store(strips, totals)
        return totals

    def step(self, total: Value, factors: list[Value], cell: Cell) -> Value:
        fold, b = self.nest.fold, self.b
        assert fold is not None
        factors = [self.values.widen(factor, total.lanes) for factor in factors]
        if len(factors) == 2:
            new = elementwise.apply(b, "fma", [*factors, total])
        else:
            new = elementwise.apply(b, fold.function, [total, *factors])
        if fold.rounding is not None:
            new = elementwise.cast(b, elementwise.cast(b, new, fold.rounding), total.dtype)
        if self.across and (run := cell.run) and (run.there or run.used < run.width):
            if run.there:
                there = self.indices.below(run.there, run.width)
            else:
                there = first_lanes(run.used, run.width)
            new = elementwise.apply(b, "where", [there, new, total])
        return new

    def fold_lanes(self, vectors: list[Value]) -> Value:
        assert self.nest.fold is not None
        function, b = self.nest.fold.function, self.b
        while len(vectors) > 1:
            vectors = [*vectors[2:], elementwise.apply(b, function, vectors[:2])]
        total = vectors[0]
        while (half := total.lanes // 2) > 0:
            halves = [b.shuffle(total, None, range(at, at + half)) for at in (0, half)]
            total = elementwise.apply(b, function, halves)
        return total


def _stretched(chunk: int) -> int:
    """A chunk may be half as long again, where that saves a level of sums."""
    return chunk * 3 // 2


def _zeros(like: Sequence[Value]) -> list[Value]:
    return [constant(0, x.dtype, x.lanes) for x in like]
