"""From a plan to a tile program. It chooses nothing: all follows from the steps and layouts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from eggtile.extract.access import scratch_order
from eggtile.extract.schedule import Launch, Layout, Plan, Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, address, combine, digit, variable
from eggtile.ir.dtypes import INT64, carrier
from eggtile.ir.expr import Expr
from eggtile.ir.indexmap import row_major
from eggtile.ir.offers import STREAM
from eggtile.targets import Target
from eggtile.tiles import accumulate
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.program import (
    Axis,
    Block,
    Buffer,
    Fold,
    Function,
    Loop,
    Module,
    Nest,
    Panels,
    Range,
    Store,
)

_GRAIN = 4e-6  # seconds of work that are worth a thread's claim
_UNROLL = 4  # steps of a product's contracted axis


def lower(plan: Plan, target: Target) -> Module:
    buffers = Buffers(plan)
    functions = [
        function
        for number, launch in enumerate(plan.launches, 1)
        for function in _Kernel(launch, buffers, target).functions(f"kernel{number}")
    ]
    return Module(target, buffers.inputs, buffers.outputs, tuple(functions))


@dataclass(frozen=True)
class _Tile:
    """Where a stage's values lie."""

    buffer: Buffer
    strides: tuple[int, ...]
    starts: tuple[Affine, ...]

    def offset(self, index: Sequence[Affine]) -> Affine:
        return address([*index, *self.starts], [*self.strides, *(-s for s in self.strides)])


class _Kernel:
    def __init__(self, launch: Launch, buffers: Buffers, target: Target) -> None:
        self.launch, self.kernel, self.body = launch, launch.kernel, launch.kernel.body
        self.buffers, self.target = buffers, target
        self.layouts = dict(zip(self.body.stages, self.kernel.layouts, strict=True))
        self.tiles: dict[Stage, _Tile] = {}
        self.corrections: dict[Stage, Buffer] = {}
        self.parted: dict[Stage, Buffer] = {}
        self.origin: dict[int, Affine] = {}
        self.size: dict[int, Affine] = {}
        self.grid: list[Range] = []
        self.parts: Range | None = None
        self.blocks = 1  # that one accumulator takes
        for loop, extent in self.body.loops.items():
            step = self.kernel.steps[loop]
            tiles, outer = Range(f"tile{loop}", Affine(extent), step), ZERO
            if loop == STREAM:
                self.blocks = math.ceil(math.ceil(extent / step) / self.kernel.parts)
                if self.kernel.parts > 1:
                    self.parts = Range("part", Affine(extent), self.blocks * step)
                    outer = self.parts.origin
                tiles = Range("block", self.parts.size if self.parts else tiles.extent, step)
                self.stream = tiles
            elif step >= extent:
                self.origin[loop], self.size[loop] = ZERO, tiles.extent
                continue
            else:
                self.grid.append(tiles)
            self.origin[loop], self.size[loop] = (
                combine([(outer, 1), (tiles.origin, 1)]),
                tiles.size,
            )

    def functions(self, name: str) -> Iterator[Function]:
        """One function; or, where threads split the stream, one for each pass and each gap."""
        pending: Block = ()
        threads, count = self.kernel.threads, 0
        for (_, streaming), group in groupby(self.body.stages, lambda s: (s.sweep, s.streaming)):
            stages = list(group)
            block: Block = tuple(map(self.nest, stages))
            if not streaming:
                pending += block
            elif not self.parts:
                pending += (Loop(self.stream, block),)
            else:
                if pending:
                    yield Function(f"{name}.before{count + 1}", (), pending)
                count += 1
                body = (Loop(self.stream, block),)
                yield Function(f"{name}.pass{count}", (self.parts,), body, threads)
                pending = tuple(self.combine(s) for s in stages if s.kind == "stream")
        if pending:
            tiles = math.prod(math.ceil(r.extent.const / r.step) for r in self.grid)
            grain = math.ceil(_GRAIN * tiles / (self.kernel.seconds * threads))
            yield Function(name, tuple(self.grid), pending, threads if tiles > 1 else 1, grain)

    # ---- Boxes

    def start(self, span: Span) -> Affine:
        if not span.loop:
            return Affine(span.lo)
        if span.scale > 0:
            return combine([(self.origin[span.loop], span.scale)], span.lo)
        ends = [(self.origin[span.loop], span.scale), (self.size[span.loop], span.scale)]
        return combine(ends, span.lo - span.scale)

    def extent(self, span: Span) -> Affine:
        size = self.size[span.loop] if span.loop else ZERO
        return combine([(size, abs(span.scale))], span.hi - span.lo + 1 - abs(span.scale))

    def tile(self, stage: Stage) -> _Tile:
        dtype, line = carrier(stage.tensor.dtype), self.target.line
        strides, size = {}, 1
        for name in reversed(scratch_order(stage, self.layouts[stage].vector)):
            longest = stage.kept[name].length(self.kernel.steps)
            if longest > 1 and size * dtype.itemsize >= 4 * line:
                # Rows start on lines; an odd number of those spreads them over the cache's sets.
                size = (math.ceil(size * dtype.itemsize / line) | 1) * line // dtype.itemsize
            strides[name], size = size, size * longest
        shared = self.parts and (stage.kind == "stream" or not stage.streaming)
        name = f"{_label(stage)}{len(self.tiles)}"
        buffer = Buffer(name, "shared" if shared else "scratch", dtype, size)
        starts = tuple(map(self.start, stage.kept.values()))
        return _Tile(buffer, tuple(strides[name] for name in stage.kept), starts)

    def axes(self, spans: dict[str, Span], layout: Layout, unroll: int = 1) -> tuple[Axis, ...]:
        blocks = {layout.row: layout.rows, layout.vector: layout.lanes * layout.vectors}
        names = [name for name, span in spans.items() if not span.single]
        names.sort(key=lambda name: (name == layout.vector, name == layout.row))
        return tuple(Axis(n, self.extent(spans[n]), blocks.get(n, unroll)) for n in names)

    # ---- Stages

    def nest(self, stage: Stage) -> Nest:
        layout = self.layouts[stage]
        at = {
            name: combine([(self.start(span), 1), (variable(name), not span.single)])
            for name, span in stage.spans.items()
        }
        factor = stage.term.args[layout.side] if stage.term and layout.operand else None

        def flatten(e: Expr) -> Expr:
            if layout.operand == "Prepack" and e is factor:
                assert isinstance(e, ex.Read)
                return self.prepacked(e, stage, at)
            e = ex.substitute(e, at)
            return self.flat_read(e) if isinstance(e, ex.Read) else e

        flat = ex.rewrite(stage.roots, flatten)
        fold = None
        if stage.term:
            unroll = _UNROLL if layout.operand else 1
            fold = Fold(
                stage.function,
                flat[stage.term],
                self.axes(stage.reduced, layout, unroll),
                stage.product is not None,
                stage.kind == "scan",
                stage.rounding,
            )
        index = [at[name] for name in stage.kept]
        values = [flat[value] for value in stage.values]
        if stage is self.body.stages[-1]:
            stores = self.results(index, values)
        else:
            tile = self.tiles[stage] = self.tile(stage)
            stores = self.keep(stage, Store(tile.buffer, tile.offset(index), values[0]), flat)
        kept = {name: span for name, span in stage.kept.items() if name not in stage.reduced}
        panels = Panels(layout.side, layout.operand, layout.resident) if layout.operand else None
        axes = self.axes(kept, layout)
        return Nest(_label(stage), axes, fold, tuple(stores), layout.vector, layout.lanes, panels)

    def flat_read(self, read: ex.Read) -> ex.Read:
        if isinstance(read.source, Stage):
            tile = self.tiles[read.source]
            return replace(read, source=tile.buffer, index=(tile.offset(read.index),))
        strides = row_major(read.source.shape)
        flat = replace(
            read, source=self.buffers.of(read.source), index=(address(read.index, strides),)
        )
        if read.lookup is None:
            return flat
        jump = ex.apply("multiply", read.args[-1], ex.Const(INT64, strides[read.lookup]))
        return replace(flat, args=(*read.args[:-1], jump), lookup=0)

    def prepacked(self, read: ex.Read, stage: Stage, at: dict[str, Affine]) -> ex.Read:
        layout = self.layouts[stage]
        assert layout.vector
        ((k, depth),) = stage.reduced.items()
        width, lane = layout.lanes * layout.vectors, variable(layout.vector)
        turned = read.index[-1] != lane
        rows = depth.length(self.kernel.steps)
        buffer, shape = self.buffers.panels(read.source, turned, rows, width)
        block = ZERO
        if depth.loop:
            block = Affine(
                0, tuple((n, c // self.stream.step) for n, c in self.origin[STREAM].terms)
            )
        start = self.start(stage.kept[layout.vector])
        first = Affine(0, tuple((n, c // width) for n, c in start.terms))
        index = [
            *(i.substitute(at) for i in read.index[:-2]),
            block,
            combine([(first, 1), (digit(lane, width, 0), 1)]),
            variable(k),
            digit(lane, 1, width),
        ]
        return replace(
            read, source=buffer, index=(combine(zip(index, row_major(shape), strict=True)),)
        )

    def results(self, index: list[Affine], values: list[Expr]) -> list[Store]:
        stores = []
        for t, (home, where), value in zip(
            self.body.results, self.launch.into, values, strict=True
        ):
            place, shape = index, t.shape
            if where:
                moved = zip(index, where.starts, where.steps, strict=True)
                place = [combine([(i, step)], start) for i, start, step in moved]
                shape = self.buffers.shape(home)
            offset = address(place, row_major(shape))
            stores.append(Store(self.buffers.of(home), offset, value, t in self.kernel.bypass))
        return stores

    def keep(self, stage: Stage, store: Store, flat: dict[Expr, Expr]) -> list[Store]:
        """The stores of a stage into scratch, which in a stream take in the blocks before."""
        if stage.kind not in ("stream", "peak"):
            return [store]
        block = variable(self.stream.name)
        if stage.kind == "peak":
            stores, self.corrections[stage] = accumulate.peak(store, block, self.blocks)
            return stores
        if stage.peak:
            peak = flat[stage.peak]
            assert isinstance(peak, ex.Read)
            correction = replace(peak, source=self.corrections[stage.peak.source])
            return accumulate.rescaled(store, block, correction)
        if self.parts:
            buffer, stride = self.partials(stage)
            offset = combine([(store.offset, 1), (variable(self.parts.name), stride)])
            whole, store = store, Store(buffer, offset, store.value)
        else:
            whole = store
        return accumulate.folded(
            store, whole, stage.function, block, self.blocks, bool(stage.product)
        )

    def partials(self, stage: Stage) -> tuple[Buffer, int]:
        """A buffer with an accumulator for each part, each on lines of its own, and its stride."""
        total = self.tiles[stage].buffer
        lines = math.ceil(total.nbytes / self.target.line) | 1
        stride = lines * self.target.line // total.dtype.itemsize
        if stage not in self.parted:
            size = stride * self.kernel.parts
            self.parted[stage] = Buffer(f"{total.name}.parts", "shared", total.dtype, size)
        return self.parted[stage], stride

    def combine(self, stage: Stage) -> Nest:
        """Fold the parts' accumulators, in order."""
        assert self.parts
        tile, (partials, stride) = self.tiles[stage], self.partials(stage)
        spans = {name: span for name, span in stage.kept.items() if not span.single}
        names = [name for name in scratch_order(stage, self.layouts[stage].vector) if name in spans]
        offset = combine(
            (variable(n), s * (n in spans)) for n, s in zip(stage.kept, tile.strides, strict=True)
        )
        dtype, lanes = partials.dtype, self.layouts[stage].lanes if names else 1
        term = ex.Read(dtype, partials, (combine([(offset, 1), (variable("each"), stride)]),))
        count = Affine(math.ceil(self.parts.extent.const / self.parts.step))
        return Nest(
            f"{_label(stage)}.parts",
            tuple(Axis(n, self.extent(spans[n]), lanes if n == names[-1] else 1) for n in names),
            Fold(stage.function, term, (Axis("each", count),)),
            (Store(tile.buffer, offset, ex.Folded(dtype)),),
            names[-1] if names else None,
            lanes,
        )


def _label(stage: Stage) -> str:
    return "peak" if stage.kind == "peak" else stage.tensor.name
