"""What lowering a kernel takes on any target: its loops, and where each element lies.

It takes one `Launch` of a plan. A schedule indexes whole tensors by axis, and this gives the ranges
and the flat offsets of the tile program. For x[i, j] of shape (100, 30), 8 rows at a time:

    the grid                       Range("tile2", extent 100, step 8)
    the span of i                  starts at 8*tile2, and has the extent tile2.size
    x[8*tile2 + i, j]              input0[240*tile2 + 30*i + j]
    the same, of a stage's tile    scratch[30*i + j], if its rows are not padded

Where threads share a stream, each takes one *part* of it: a run of its blocks.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from eggtile.extract.schedule import Launch, Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, address, combine, variable
from eggtile.ir.dtypes import INT64, carrier
from eggtile.ir.expr import Expr
from eggtile.ir.indexmap import is_backward, magnitude, row_major
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import Extent, provably, varies
from eggtile.ir.tensor import Scatter, Tensor
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.program import Buffer, Range, Store


@dataclass(frozen=True)
class Tile:
    """Where a stage's values lie, for the tile at hand."""

    buffer: Buffer
    strides: tuple[Extent, ...]
    starts: tuple[Affine, ...]  # the tensor's index of the buffer's first element

    def offset(self, index: Sequence[Affine]) -> Affine:
        return address([*index, *self.starts], [*self.strides, *(-s for s in self.strides)])


class KernelLowering:
    def __init__(self, launch: Launch, buffers: Buffers) -> None:
        self.launch, self.body, self.buffers = launch, launch.kernel.body, buffers
        self.steps, parts = launch.kernel.steps, launch.kernel.parts
        self.tiles: dict[Stage, Tile] = {}
        self.corrections: dict[Stage, Buffer] = {}  # of each running maximum
        self.origin: dict[int, Affine] = {}  # of each loop's current tile
        self.size: dict[int, Affine] = {}  # of the same
        self.grid: list[Range] = []
        self.parts: Range | None = None
        self.blocks: Extent = 1  # that one accumulator takes
        self.work = self.body.results[0].size
        if (scatter := self.body.scatter) and not provably(1, scatter.size):
            self.work *= 1 - 1 // (scatter.size + 1)  # no index is in range of an empty base
        for loop, extent in self.body.loops.items():
            step, outer = self.steps[loop], ZERO
            if loop == STREAM:
                # An accumulator gets its first value from the first block, however empty.
                tiles = Range("block", Affine(extent), step, nonempty=not provably(1, extent))
                self.blocks = -(-tiles.trips // parts)
                if parts > 1:
                    self.parts = replace(tiles, name="part", step=self.blocks * step)
                    tiles, outer = replace(tiles, extent=self.parts.size), self.parts.origin
                self.stream = tiles
            elif provably(extent, step):
                self.origin[loop], self.size[loop] = ZERO, Affine(extent)
                continue
            else:
                self.grid.append(tiles := self.grid_loop(loop))
            self.origin[loop] = combine([(outer, 1), (tiles.origin, 1)])
            self.size[loop] = tiles.size

    def grid_loop(self, loop: int) -> Range:
        return Range(f"tile{loop}", Affine(self.body.loops[loop]), self.steps[loop])

    def index(self, span: Span, name: str, walked: bool) -> Affine:
        """The index that a nest's variable stands for. One that no axis walks is 0."""
        return combine([(self.start(span), 1), (variable(name), 1)]) if walked else self.start(span)

    def start(self, span: Span) -> Affine:
        """The least index of the span, in the tile at hand."""
        if not span.loop:
            return Affine(span.lo)
        if not is_backward(span.scale):
            return combine([(self.origin[span.loop], span.scale)], span.lo)
        ends = [(self.origin[span.loop], span.scale), (self.size[span.loop], span.scale)]
        return combine(ends, span.lo - span.scale)

    def extent(self, span: Span) -> Affine:
        size = self.size[span.loop] if span.loop else ZERO
        scale = magnitude(span.scale)
        return combine([(size, scale)], span.hi - span.lo + 1 - scale)

    def flat_read(self, read: ex.Read) -> ex.Read:
        """The read of a tensor or a stage, as that of a buffer."""
        if isinstance(read.source, Stage):
            tile = self.tiles[read.source]
            return replace(read, source=tile.buffer, index=(tile.offset(read.index),))
        strides = row_major(read.source.shape)
        flat = replace(
            read, source=self.buffers.of(read.source), index=(address(read.index, strides),)
        )
        if read.lookup is None:
            return flat
        jump = _scaled(read.args[-1], strides[read.lookup])
        return replace(flat, args=(*read.args[:-1], jump), lookup=0)

    def results(
        self, index: list[Affine], values: list[Expr], bypass: Container[Tensor] = ()
    ) -> list[Store]:
        """The stores of the kernel's results, at this index of theirs."""
        if scatter := self.body.scatter:
            return [self.deposit(scatter, index, *values)]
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
            stores.append(Store(self.buffers.of(home), offset, value, bypass=t in bypass))
        return stores

    def deposit(self, t: Tensor, index: list[Affine], value: Expr, lookup: Expr) -> Store:
        assert isinstance(t.op, Scatter)
        axes, strides = t.index_axes, row_major(t.shape)
        offset = address([*index[: axes.start], ZERO, *index[axes.stop :]], strides)
        jump = _scaled(lookup, strides[t.op.axis])
        return Store(self.buffers.of(t), offset, value, lookup=jump, function=t.op.function)

    def correction(self, stage: Stage, flat: dict[Expr, Expr]) -> Expr | None:
        """What an accumulator is scaled by as its running maximum moves, if it has one."""
        if not stage.peak:
            return None
        peak = flat[stage.peak]
        assert isinstance(peak, ex.Read)
        factor = replace(peak, source=self.corrections[stage.peak.source])
        return ex.cast(factor, carrier(stage.tensor.dtype))


def _scaled(index: Expr, step: Extent) -> Expr:
    if varies(step):
        return ex.apply("multiply", index, ex.Position(INT64, Affine(step)))
    return index if step == 1 else ex.apply("multiply", index, ex.Const(INT64, step))


def label(stage: Stage) -> str:
    if stage.scatter:
        return stage.scatter.name
    if stage.kind == "peak":
        return "peak"
    return "results" if len(stage.values) > 1 else stage.tensor.name
