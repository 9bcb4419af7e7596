"""A nest as one thread runs it: a map, a fold with shuffles across threads, or a scan."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from eggtile.backends.cuda import elementwise, matrix
from eggtile.backends.cuda.access import Local, Memory, in_registers
from eggtile.backends.cuda.indices import Cursor, Point, digit_text, thread_bits
from eggtile.backends.cuda.points import QUAD, Batch, guarded, in_quads, selected
from eggtile.backends.cuda.writer import Value, c_type
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, combine
from eggtile.ir.dtypes import kind
from eggtile.ir.expr import Expr
from eggtile.ir.ops import identity
from eggtile.ir.threads import ACCUMULATORS, IN_FLIGHT, WARP
from eggtile.tiles.program import Axis, Fold, Nest

_LOADED = 64  # values that a batch may load before it computes
_UNROLLED = 1024  # operations in the body of a loop that need not be unrolled


class _Batching(NamedTuple):
    """A *batch* is the points whose loads a thread has in flight together."""

    outer: list[Axis]  # that loop around one
    whole: list[Axis]  # that lie whole in it
    unroll: dict[str, int]  # how far, for each of the first


def emit_nest(nest: Nest, memory: Memory, overlap: bool = False) -> None:
    """With `overlap`, warpgroup products are left running."""
    emitter, fold = _Nest(nest, memory), nest.fold
    origin = {axis.name: Cursor(axis) for axis in nest.all_axes}
    if any(store.lookup for store in nest.stores):
        emitter.deposit(origin)
    elif fold is None:
        emitter.finish(origin, nest.axes, None)
    elif fold.running:
        emitter.scan(origin, fold)
    else:
        emitter.fold(origin, fold, overlap)


class _Nest:
    def __init__(self, nest: Nest, memory: Memory) -> None:
        self.nest, self.memory, self.indices, self.w = nest, memory, memory.indices, memory.w
        self.values = nest.stored
        offsets = [read.index[0] for read in nest.reads if in_registers(read.source)]
        offsets += [store.offset for store in nest.stores if in_registers(store.buffer)]
        # Registers cannot be indexed, so the loops along these axes are unrolled wholly.
        self.pinned = {name for offset in offsets for name in offset.variables()}

    def batching(self, axes: Sequence[Axis], roots: Sequence[Expr], within: int) -> _Batching:
        """Of these axes, for a batch that has `within` points besides."""
        exprs = ex.walk(roots)
        loads = sum(isinstance(e, ex.Read) and e.source.chip is None for e in exprs)
        size, runs = within * math.prod(axis.spread.run for axis in axes), 1
        outer, whole, unroll = list(axes), list[Axis](), {}
        while outer and loads and isinstance(repeats := outer[-1].spread.repeats, int):
            if repeats > 1 and (runs * repeats > IN_FLIGHT or size * repeats * loads > _LOADED):
                break
            whole.insert(0, outer.pop())
            size, runs = size * repeats, runs * repeats
        room = min(max(1, _UNROLLED // (size * max(1, len(exprs) - 2))), 2 * IN_FLIGHT // runs)
        for axis in reversed(outer):
            if axis.name not in self.pinned:
                unroll[axis.name] = room
            repeats = axis.spread.repeats
            room = max(1, room // repeats) if isinstance(repeats, int) else 1
        return _Batching(outer, whole, unroll)

    def finish(self, point: Point, axes: Sequence[Axis], folded: Local | None) -> None:
        """The stores, at each run of these axes."""
        if axes and any(in_quads(store, axes[-1], self.indices) for store in self.nest.stores):
            self.finish_quads(point, axes, folded)
            return
        others = math.prod(a.spread.run for a in self.nest.axes if a not in axes)
        outer, whole, unroll = self.batching(axes, self.values, others)
        with self.indices.repeats(point, outer, None if folded else unroll) as point:
            Batch(self.memory, point, self.nest.axes, whole).store(self.nest.stores, folded)

    def deposit(self, point: Point) -> None:
        """A scatter. Each element has one thread, which meets the indices in order."""
        (store,), axes = self.nest.stores, self.nest.axes
        outer, whole, unroll = self.batching(axes, self.values, 1)
        with self.indices.repeats(point, outer, unroll) as point:
            batch = Batch(self.memory, point, axes, whole)
            batch.each(store.roots, lambda at, values: batch.deposit(store, at, *values))

    def finish_quads(self, point: Point, axes: Sequence[Axis], folded: Local | None) -> None:
        """The same, in batches of as many runs as make a 16-byte store for each lane."""
        *outer, last = axes
        quad = replace(last, spread=last.spread._replace(repeats=QUAD))
        with (
            self.indices.repeats(point, outer) as point,
            self.indices.loop("quad", last.spread.repeats // QUAD) as number,
        ):
            point = {**point, last.name: Cursor(last, earlier=combine([(number, QUAD)]))}
            batch_axes = [quad if axis is last else axis for axis in self.nest.axes]
            Batch(self.memory, point, batch_axes, [quad]).store(self.nest.stores, folded)

    def combine(self, fold: Fold, total: str, value: Value) -> None:
        joined = elementwise.apply(self.w, fold.function, [Value(total, value.dtype), value])
        self.w.line(f"{total} = {self.w.take(joined)};")

    # ---- Folds

    def fold(self, point: Point, fold: Fold, overlap: bool) -> None:
        outer, inner = list(self.nest.axes), list[Axis]()
        count = math.prod(axis.spread.run for axis in outer)
        while outer and isinstance(repeats := outer[-1].spread.repeats, int):
            count *= repeats
            if count > ACCUMULATORS and not fold.instruction:
                break
            inner.insert(0, outer.pop())
        unroll = {axis.name: 1 for axis in outer if axis.name not in self.pinned}
        with self.indices.repeats(point, outer, unroll) as point:
            totals = self.totals(point, fold, inner)
            if fold.instruction in ("mma", "wgmma"):
                matrix.multiply(self.nest, totals, self.memory, overlap)
            else:
                self.fold_share(point, fold, inner, totals)
                self.across_lanes(point, fold, inner, totals)
                again = any(axis.spread.repeats != 1 for axis in outer) or self.memory.looping
                self.across_warps(point, fold, inner, totals, again)
            if not fold.accumulates:
                self.finish(point, inner, totals)

    def totals(self, point: Point, fold: Fold, inner: Sequence[Axis]) -> Local:
        axes, dtype = self.nest.axes, fold.term.dtype
        if fold.accumulates:
            (store,) = self.nest.stores
            return self.memory.registers(store.buffer, store.offset, axes)
        start = identity(fold.function, dtype)
        totals = self.memory.local("total", dtype, axes, inner, zero=not start)
        if start:
            with Batch(self.memory, point, axes, inner).walk(axes) as point:
                value = elementwise.constant(start, dtype)
                self.w.line(f"{totals.element(point, self.indices)} = {value.text};")
        return totals

    def fold_share(self, point: Point, fold: Fold, inner: Sequence[Axis], totals: Local) -> None:
        """Each thread folds its own share of the terms."""
        dtype, w = fold.term.dtype, self.w
        roots = list(fold.term.args) if fold.product else [fold.term]

        def add(point: Point, values: list[Value]) -> None:
            total = Value(totals.element(point, self.indices), dtype)
            cursors = [] if fold.instruction else [point[axis.name] for axis in fold.axes]
            if fold.product:
                new = elementwise.apply(w, "fma", [*values, total])
            else:
                new = elementwise.apply(w, fold.function, [total, *values])
            w.line(guarded(self.indices.tests(cursors), f"{total.text} = {w.take(new)};"))

        outer, whole, unroll = self.batching(fold.axes, [fold.term], math.prod(totals.lengths()))
        with self.indices.repeats(point, outer, unroll) as point:
            axes = (*fold.axes, *self.nest.axes)
            Batch(self.memory, point, axes, (*whole, *inner)).each(roots, add)

    def across_lanes(self, point: Point, fold: Fold, inner: Sequence[Axis], totals: Local) -> None:
        """A butterfly, which leaves the same bits in every lane."""
        bits, axes = thread_bits([axis.spread for axis in fold.axes]), self.nest.axes
        if not bits % WARP:
            return
        with Batch(self.memory, point, axes, inner).walk(axes) as point:
            total = totals.element(point, self.indices)
            for lanes in (distance for distance in _powers_below(WARP) if bits & distance):
                other = self.w.let(fold.term.dtype, f"shuffle_xor({total}, {lanes})", "other")
                self.combine(fold, total, other)

    def across_warps(
        self, point: Point, fold: Fold, inner: Sequence[Axis], totals: Local, again: bool
    ) -> None:
        """Each warp leaves its total in shared memory, and all fold those in one order."""
        memory, indices, w, axes = self.memory, self.indices, self.w, self.nest.axes
        bits = thread_bits([axis.spread for axis in fold.axes]) // WARP * WARP
        if not bits:
            return
        kept = thread_bits([axis.spread for axis in axes])
        dtype, warps, threads = fold.term.dtype, 1 << bits.bit_count(), 1 << kept.bit_count()
        nbytes = math.prod(totals.lengths()) * warps * threads * dtype.itemsize
        board = memory.shared("board", c_type(dtype), nbytes)
        spare = (indices.threads - 1) & ~bits & ~kept
        place, batch = _packed(kept, indices.threads), Batch(memory, point, axes, inner)

        def entry(point: Point, warp: str) -> str:
            number, stride = [], warps * threads
            for axis, length in reversed(list(zip(axes, totals.lengths(), strict=True))):
                cursor = point[axis.name]
                if (held := cursor.held if axis in inner else cursor.element) != ZERO:
                    number.append(f"{stride} * ({indices.text(held)})")
                stride *= length
            terms = [*number, f"{threads} * ({warp})" if threads > 1 else warp, place]
            return f"{board}[{' + '.join(term for term in terms if term != '0') or 0}]"

        if again:
            memory.barrier()
        with (
            w.block(f"if ((thread & {spare}) == 0)") if spare else nullcontext(),
            batch.walk(axes) as at,
        ):
            w.line(f"{entry(at, _packed(bits, indices.threads))} = {totals.element(at, indices)};")
        memory.barrier()
        with batch.walk(axes) as at:
            total = totals.element(at, indices)
            w.line(f"{total} = {entry(at, '0')};")
            with indices.loop("warp", warps - 1) as warp:
                self.combine(fold, total, w.let(dtype, entry(at, indices.text(warp.plus(1)))))

    # ---- Scans

    def scan(self, point: Point, fold: Fold) -> None:
        nest, memory, indices, w = self.nest, self.memory, self.indices, self.w
        dtype, axes = fold.term.dtype, nest.all_axes
        start = identity(fold.function, dtype)
        if fold.function == "add" and kind(dtype) == "f":
            start = -start  # which leaves a first element of -0.0 as it is
        nothing = elementwise.constant(start, dtype).text
        rolled = {axis.name: 1 for axis in nest.axes if axis.name not in self.pinned}
        ahead = {axis.name: IN_FLIGHT for axis in fold.axes if axis.name not in self.pinned}
        with indices.repeats(point, nest.axes, rolled) as point:
            carry = memory.local("carry", dtype, nest.axes, (), zero=False)
            with indices.elements(point, nest.axes) as at:
                w.line(f"{carry.element(at, indices)} = {nothing};")
            with indices.repeats(point, fold.axes, ahead) as point:
                sums = memory.local("running", dtype, axes, (), zero=False)

                def keep(at: Point, values: list[Value]) -> None:
                    tests = indices.tests([at[axis.name] for axis in fold.axes])
                    term = selected(tests, values[0].text, nothing)
                    w.line(f"{sums.element(at, indices)} = {term};")

                Batch(memory, point, axes, ()).each([fold.term], keep)
                with indices.elements(point, nest.axes) as at:
                    self.advance(at, fold, carry.element(at, indices), sums, nothing)
                Batch(memory, point, axes, ()).store(nest.stores, sums)

    def advance(self, point: Point, fold: Fold, carry: str, sums: Local, nothing: str) -> None:
        """From terms to running totals, for one run of each of the lanes that share the axis."""
        indices, w, dtype = self.indices, self.w, fold.term.dtype
        lanes = fold.axes[0].spread.threads
        if lanes > 1:
            own, lane = w.let(dtype, nothing, "own").text, digit_text(1, lanes, indices.threads)
            with indices.elements(point, fold.axes) as at:
                self.combine(fold, own, Value(sums.element(at, indices), dtype))
            for distance in _powers_below(lanes):
                other = w.let(dtype, f"shuffle_up({own}, {distance})", "other")
                with w.block(f"if ({lane} >= {distance})"):
                    self.combine(fold, own, other)
            before = w.let(dtype, f"shuffle_up({own}, 1)", "before")
            with w.block(f"if ({lane} > 0)"):
                self.combine(fold, carry, before)
        with indices.elements(point, fold.axes) as at:
            self.combine(fold, carry, Value(sums.element(at, indices), dtype))
            if fold.rounding:
                narrow = elementwise.cast(w, Value(carry, dtype), fold.rounding)
                w.line(f"{carry} = {elementwise.cast(w, narrow, dtype).text};")
            w.line(f"{sums.element(at, indices)} = {carry};")
        if lanes > 1:
            w.line(f"{carry} = shuffle({carry}, thread % {WARP} | {lanes - 1});")


def _powers_below(limit: int) -> list[int]:
    """1, 2, 4 and so on, below a power of two."""
    return [1 << n for n in range(limit.bit_length() - 1)]


def _packed(bits: int, threads: int) -> str:
    """These bits of a thread's number, side by side."""
    terms, weight = [], 1
    while bits:
        low = _lowest_bit(bits)
        count = _lowest_bit(bits // low + 1)  # the values of the lowest run of set bits
        terms.append(digit_text(low, count, threads, weight))
        bits, weight = bits - low * (count - 1), weight * count
    return " + ".join(terms) or "0"


def _lowest_bit(n: int) -> int:
    return n & -n
