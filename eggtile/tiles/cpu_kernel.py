"""A CPU's kernel as functions of the tile program.

It takes a `CpuKernel`, and makes a nest of each stage, with the lanes and the blocks of registers
that its `Layout` says. Most kernels give one function. Threads that share a stream must meet after
each sweep over it, so there the sum of a long vector gives two:

    kernel1.pass1    for part in parallel:
                         for block in the part: partials[part] += the block's sum
    kernel1          total = the sum of partials, in order; and the stages that remain
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from eggtile.extract.cpu.access import scratch_order
from eggtile.extract.schedule import CpuKernel, Launch, Layout, Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, combine, digit, variable
from eggtile.ir.conditions import NEVER, negation
from eggtile.ir.dtypes import carrier
from eggtile.ir.expr import Expr
from eggtile.ir.indexmap import row_major
from eggtile.ir.offers import Prepack
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import Extent, fixed, most, typical, varies
from eggtile.targets import Target
from eggtile.tiles import accumulate
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.kernel import KernelLowering, Tile, label
from eggtile.tiles.panels import in_panel
from eggtile.tiles.program import (
    Axis,
    Block,
    Buffer,
    Fold,
    Function,
    Nest,
    Panels,
    Range,
    Store,
)
from eggtile.tiles.substitution import substitute

_GRAIN = 4e-6  # seconds of work that are worth a thread's claim
_UNROLL = 4  # steps of a product's contracted axis, or groups of them
_PLENTY = 8  # tiles for each thread, from which it hardly matters that some get one more
_LONG_ROW = 4  # cache lines, from which the rows of scratch are padded


class CpuLowering(KernelLowering):
    def __init__(self, launch: Launch, kernel: CpuKernel, buffers: Buffers, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.layouts = dict(zip(kernel.body.stages, kernel.layouts, strict=True))
        super().__init__(launch, buffers)
        self.parted: dict[Stage, list[tuple[Buffer, int]]] = defaultdict(list)  # see `own_part`

    def grid_loop(self, loop: int) -> Range:
        """A named extent is cut evenly at the call, into tiles no longer than the step: as many for
        each thread, unless other loops see to that, and each of whole blocks of registers."""
        tiles, threads = super().grid_loop(loop), self.kernel.threads
        extent, step = tiles.extent.const, self.steps[loop]
        if not varies(extent) or step == 1:
            return tiles
        unit = math.gcd(step, math.lcm(*self.blocks_along(loop)))
        others = ((n, self.steps[k]) for k, n in self.body.loops.items() if k != STREAM)
        known = math.prod(-(-n // each) for n, each in others if isinstance(n, int))
        shares = 1 if known % threads == 0 or known >= _PLENTY * threads else threads
        count = -(-extent // (step * shares)) * shares
        return replace(tiles, step=-(-extent // (count * unit)) * unit, cap=step)

    def blocks_along(self, loop: int) -> Iterator[int]:
        """The lengths of the vectors, and of the products' blocks, that a loop's tiles hold."""
        for stage, layout in self.layouts.items():
            for name, size in _blocks(layout).items():
                along = name in stage.kept and stage.kept[name].loop == loop
                if along and (stage.product or name == layout.vector):
                    yield size

    def functions(self, name: str) -> Iterator[Function]:
        """One function; or, where threads split the stream, one for each sweep and each gap."""
        pending: Block = ()
        threads, count = self.kernel.threads, 0
        for (sweep, streaming), group in groupby(
            self.body.stages, lambda s: (s.sweep, s.streaming)
        ):
            stages = list(group)
            block = tuple(map(self.nest, stages))
            if not streaming:
                pending += block
            elif not self.parts:
                pending += self.sliding(sweep, stages, block)
            else:
                if pending:
                    yield Function(f"{name}.before{count + 1}", (), pending, work=self.work)
                count += 1
                body = self.sliding(sweep, stages, block)
                yield Function(f"{name}.pass{count}", (self.parts,), body, threads, work=self.work)
                totals = (s for s in stages if s in self.parted and not s.is_tally)
                pending = tuple(map(self.combine, totals))
        if pending:
            tiles = math.prod(r.trips for r in self.grid)
            threads = 1 if isinstance(tiles, int) and tiles <= 1 else threads
            grid, idle = tuple(self.grid), self.idle(self.body.cuts.tiles)
            main = Function(name, grid, pending, threads, self.grain(tiles), work=self.work)
            yield replace(main, idle=idle)
            if idle != NEVER:
                yield replace(main, name=f"{name}.fill", body=(self.fill(),), idle=negation(idle))

    def sliding(self, sweep: int, stages: Sequence[Stage], nests: Sequence[Nest]) -> Block:
        """A sweep's loop. Each history is computed before it, and shifted at the end of a trip."""
        firsts, shifts = [], []
        for stage, nest in zip(stages, nests, strict=True):
            if not stage.history:
                continue
            (along, rows), (store,) = stage.history, nest.stores
            axes = tuple(
                replace(a, extent=Affine(rows)) if a.name == along else a for a in nest.axes
            )
            back = {along: variable(along).plus(-rows)}
            firsts.append(substitute(replace(nest, axes=axes), back | {self.stream.name: ZERO}))
            home = store.offset.substitute(back)
            block = combine([(self.extent(stage.kept[along]), store.offset.coefficient(along))])
            last = ex.Read(store.buffer.dtype, store.buffer, (combine([(home, 1), (block, 1)]),))
            vector = nest.vector if nest.vector in stage.kept else None
            lanes = nest.lanes if vector else 1
            plain = tuple(Axis(a.name, a.extent, lanes if a.name == vector else 1) for a in axes)
            shifts.append(
                Nest("shift", plain, None, (Store(store.buffer, home, last),), vector, lanes)
            )
        return (*firsts, self.sweep(sweep, (*nests, *shifts)))

    def fill(self) -> Nest:
        stage, layout = self.body.cuts.filling, self.kernel.filling
        assert stage and layout
        index = [self.index(span, name, not span.single) for name, span in stage.kept.items()]
        axes = self.axes(stage.kept, layout)
        return Nest("fill", axes, None, tuple(self.filled(index)), layout.vector, layout.lanes)

    def grain(self, tiles: Extent) -> Extent:
        """How many tiles make enough work for a thread's claim, at the sizes of the call."""
        boxes = (
            [span.bounds(self.body.loops) for span in s.spans.values()] for s in self.body.stages
        )
        points = max((math.prod(hi - lo + 1 for lo, hi in box) for box in boxes), key=typical)
        enough = round(_GRAIN * typical(points) / (self.kernel.seconds * self.kernel.threads))
        return tiles * enough // points + 1

    def tile(self, stage: Stage) -> Tile:
        dtype, line = carrier(stage.tensor.dtype), self.target.line
        strides, size = {}, 1
        for name in reversed(scratch_order(stage, self.layouts[stage].vector)):
            longest = most(stage.held[name].length(self.kernel.steps))
            if longest > 1 and size * dtype.itemsize >= _LONG_ROW * line:
                # Rows start on lines; an odd number of those spreads them over the cache's sets.
                size = (math.ceil(size * dtype.itemsize / line) | 1) * line // dtype.itemsize
            strides[name], size = size, size * longest
        outlives_function = self.parts and (stage.kind == "stream" or not stage.streaming)
        name = f"{label(stage)}{len(self.tiles)}"
        buffer = Buffer(name, "intermediate" if outlives_function else "scratch", dtype, size)
        starts = tuple(map(self.start, stage.held.values()))
        return Tile(buffer, tuple(strides[name] for name in stage.kept), starts)

    def axes(self, spans: dict[str, Span], layout: Layout, unroll: int = 1) -> tuple[Axis, ...]:
        """The unrolled rows and then the lanes go innermost."""
        blocks = _blocks(layout)
        names = [name for name, span in spans.items() if not span.single]
        names.sort(key=lambda name: (name == layout.vector, name == layout.row))
        return tuple(Axis(n, self.extent(spans[n]), blocks.get(n, unroll)) for n in names)

    def nest(self, stage: Stage) -> Nest:
        layout = self.layouts[stage]
        at = {name: self.index(span, name, not span.single) for name, span in stage.spans.items()}
        factor = stage.term.args[layout.side] if stage.term and layout.operand else None

        def flatten(e: Expr) -> Expr:
            if layout.operand is Prepack and e is factor:
                assert isinstance(e, ex.Read)
                return self.prepacked(e, stage, at)
            e = ex.substitute(e, at)
            return self.flat_read(e) if isinstance(e, ex.Read) else e

        flat = ex.rewrite(stage.roots, flatten)
        fold = None
        if stage.term:
            fold = Fold(
                stage.function,
                flat[stage.term],
                self.axes(stage.reduced, layout, _unrolled(layout)),
                product=stage.product is not None,
                running=stage.kind == "scan",
                rounding=stage.rounding,
                dot=layout.dot,
                swapped=bool(layout.dot and layout.dot.swaps(*stage.factor_dtypes)),
            )
        index = [at[name] for name in stage.kept]
        values = [flat[value] for value in stage.values]
        if stage is self.body.stages[-1]:
            stores = self.results(index, values, self.kernel.bypass)
        else:
            tile = self.tiles[stage] = self.tile(stage)
            stores = self.keep(stage, Store(tile.buffer, tile.offset(index), values[0]), flat)
        kept = {name: span for name, span in stage.kept.items() if name not in stage.reduced}
        panels = Panels(layout.side, layout.operand, layout.resident) if layout.operand else None
        axes = self.axes(kept, layout)
        return Nest(label(stage), axes, fold, tuple(stores), layout.vector, layout.lanes, panels)

    def prepacked(self, read: ex.Read, stage: Stage, at: dict[str, Affine]) -> ex.Read:
        """The read of a weight, as that of its copy in panels."""
        layout = self.layouts[stage]
        assert layout.vector
        (k,), width, lane = stage.reduced, layout.panel, variable(layout.vector)
        turned, group = read.index[-1] != lane, layout.group
        buffer, shape = self.buffers.panels(read.source, turned, width, group)
        start = self.start(stage.kept[layout.vector])
        first = Affine(start.const // width, tuple((n, c // width) for n, c in start.terms))
        index = [
            *(i.substitute(at) for i in read.index[:-2]),
            combine([(first, 1), (digit(lane, width, 0), 1)]),
            self.start(stage.reduced[k]),
            in_panel(variable(k), digit(lane, 1, width), width, group),
        ]
        return replace(
            read, source=buffer, index=(combine(zip(index, row_major(shape), strict=True)),)
        )

    def keep(self, stage: Stage, store: Store, flat: dict[Expr, Expr]) -> list[Store]:
        """The stores of a stage into scratch, which in a stream take in the blocks before."""
        if stage.kind not in ("stream", "running"):
            return [store]
        whole = accumulate.beside(store, "running") if stage.kind == "running" else store
        stores = accumulate.folded(
            self.own_part(stage, whole),
            whole,
            stage.function,
            self.blocks_before(stage),
            self.blocks,
            stage.product is not None,
            self.move(stage, flat),
        )
        if not stage.stand_in:
            return self.tally(stage, store, stores) if stage.is_tally else stores
        last = self.own_part(stage, accumulate.beside(store, "last"))
        return self.lead(stage, store, stores, last)

    def own_part(self, stage: Stage, store: Store) -> Store:
        """Where the stream is split, the store into a buffer with an accumulator for each part,
        each on lines of its own. That buffer and its stride join the stage's `parted`."""
        if not self.parts:
            return store
        total = store.buffer
        lines = math.ceil(fixed(total.nbytes) / self.target.line) | 1
        stride = lines * self.target.line // total.dtype.itemsize
        size = stride * self.kernel.parts
        buffer = Buffer(f"{total.name}.parts", "intermediate", total.dtype, size)
        self.parted[stage].append((buffer, stride))
        offset = combine([(store.offset, 1), (variable(self.parts.name), stride)])
        return Store(buffer, offset, store.value)

    def each_part(self, stage: Stage, offset: Affine) -> list[Expr]:
        """The reads of what the part `each` left at this offset of the stage."""
        return [
            ex.Read(buffer.dtype, buffer, (combine([(offset, 1), (variable("each"), stride)]),))
            for buffer, stride in self.parted[stage]
        ]

    def combine(self, stage: Stage) -> Nest:
        """Fold the parts' accumulators, in order."""
        assert self.parts
        tile = self.tiles[stage]
        spans = {name: span for name, span in stage.kept.items() if not span.single}
        names = [name for name in scratch_order(stage, self.layouts[stage].vector) if name in spans]
        strides = dict(zip(stage.kept, tile.strides, strict=True))
        offset = combine((variable(name), strides[name]) for name in spans)
        dtype = tile.buffer.dtype
        vector, lanes = (names[-1], self.layouts[stage].lanes) if names else (None, 1)
        if stage.stand_in:  # scratch belongs to one function
            whole = replace(tile.buffer, name=f"{tile.buffer.name}.whole", role="intermediate")
            tile = self.tiles[stage] = replace(tile, buffer=whole)
        term = self.each_part(stage, offset)[0]
        if stage.leader:
            reads = self.against[stage]
            new = ex.Read(reads[0].dtype, self.tiles[stage.leader].buffer, ex.indices(reads[0]))
            term = self.merged(
                stage, term, new, lambda of, n: self.each_part(of, *ex.indices(reads[n]))
            )
        count = Affine(self.parts.trips)
        return Nest(
            f"{label(stage)}.parts",
            tuple(Axis(n, self.extent(spans[n]), lanes if n == vector else 1) for n in names),
            Fold(stage.function, term, (Axis("each", count),)),
            (Store(tile.buffer, offset, ex.Folded(dtype)),),
            vector,
            lanes,
        )


def _unrolled(layout: Layout) -> int:
    """Steps of a fold. LLVM regroups a longer run of separate additions, and then spills."""
    if not layout.operand:
        return 1
    adds_apart = layout.dot and not layout.dot.accumulates
    return layout.group * (_UNROLL // 2 if adds_apart else _UNROLL)


def _blocks(layout: Layout) -> dict[str | None, int]:
    """How many steps of each variable are in registers together."""
    return {layout.row: layout.rows, layout.vector: layout.lanes * layout.vectors}
