"""What lowering a kernel takes on any target: its loops, and where each element lies.

It takes one `Launch` of a plan. A schedule indexes whole tensors by axis, and this gives the ranges
and the flat offsets of the tile program. For x[i, j] of shape (100, 30), 8 rows at a time:

    the grid                       Range("tile2", extent 100, step 8)
    the span of i                  starts at 8*tile2, and has the extent tile2.size
    x[8*tile2 + i, j]              input0[240*tile2 + 30*i + j]
    the same, of a stage's tile    scratch[30*i + j], if its rows are not padded

Where threads share a stream, each takes one *part* of it: a run of its blocks.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

from eggtile.extract.cuts import first_index, last_index
from eggtile.extract.schedule import Cut, Launch, Span, Stage
from eggtile.ir import build, conditions, formula
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, address, combine, variable
from eggtile.ir.conditions import NEVER, Condition
from eggtile.ir.dtypes import INT64
from eggtile.ir.expr import Expr
from eggtile.ir.formula import Formula
from eggtile.ir.indexmap import is_backward, magnitude
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import Extent, provably, varies
from eggtile.ir.tensor import Scatter, Tensor
from eggtile.tiles import accumulate
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.program import Block, Buffer, Loop, Range, Store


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
        self.shared_terms: dict[Stage, dict[Formula, Buffer]] = {}  # that each leader stores
        self.against: dict[Stage, list[Expr]] = {}  # what each follower's move reads
        self.loaded: set[Buffer] = set()  # so far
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

    def idle(self, cut: Cut | None) -> Condition:
        """A cut's condition, in the variables of the ranges."""
        ends = {first_index(loop): origin for loop, origin in self.origin.items()}
        for loop, origin in self.origin.items():
            ends[last_index(loop)] = combine([(origin, 1), (self.size[loop], 1)], -1)
        return conditions.substitute(cut.where, ends) if cut else NEVER

    def sweep(self, number: int, block: Block) -> Loop:
        return Loop(self.stream, block, self.idle(self.body.cuts.blocks.get(number)))

    def blocks_before(self, stage: Stage) -> Affine:
        """0 in the first block of the stage's sweep that runs, and more in later ones."""
        block, (first, _) = variable(self.stream.name), self.stream.ends
        return combine([(block, 1), (variable(first), -1)]) if self._skips(stage) else block

    def _more_blocks(self, stage: Stage) -> Expr:
        block, (_, last) = variable(self.stream.name), self.stream.ends
        if self._skips(stage):
            return ex.Inside(combine([(variable(last), 1), (block, -1)], -1), self.blocks)
        return ex.Inside(block, self.blocks - 1)

    def _skips(self, stage: Stage) -> bool:
        return self.idle(self.body.cuts.blocks.get(stage.sweep)) != NEVER

    def filled(self, index: list[Affine]) -> list[Store]:
        """The stores of a tile that is cut. They read the results, if at all, where those lie."""
        assert self.body.cuts.filling
        values, at = list(self.body.cuts.filling.values), {f"i{a}": i for a, i in enumerate(index)}
        for n, value in enumerate(values):
            if isinstance(value, ex.Read):
                place = self.results([i.substitute(at) for i in value.index], values)[n]
                values[n] = ex.Read(value.dtype, place.buffer, (place.offset,))
        return self.results(index, values)

    def source(self, t: Tensor) -> Buffer:
        """Where this kernel loads the tensor from."""
        sources = self.launch.sources
        return self.buffers.of(sources.get(t) or sources.get(build.before_reshapes(t), t))

    def flat_read(self, read: ex.Read) -> ex.Read:
        """The read of a tensor or a stage, as that of a buffer."""
        if isinstance(read.source, Stage):
            tile = self.tiles[read.source]
            return replace(read, source=tile.buffer, index=(tile.offset(read.index),))
        buffer, shape = self.source(read.source), read.source.shape
        flat = replace(read, source=buffer, index=(buffer.offset(read.index, shape),))
        self.loaded.add(buffer)
        if read.lookup is None:
            return flat
        jump = scaled(read.args[-1], buffer.strides(shape)[read.lookup])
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
            buffer = self.buffers.of(home)
            offset = buffer.offset(place, shape)
            is_cached = buffer in self.loaded  # as the lines that are written in place are
            stores.append(Store(buffer, offset, value, bypass=t in bypass and not is_cached))
        return stores

    def deposit(self, t: Tensor, index: list[Affine], value: Expr, lookup: Expr) -> Store:
        assert isinstance(t.op, Scatter)
        axes, buffer = t.index_axes, self.buffers.of(t)
        offset = buffer.offset([*index[: axes.start], ZERO, *index[axes.stop :]], t.shape)
        jump = scaled(lookup, buffer.strides(t.shape)[t.op.axis])
        return Store(buffer, offset, value, lookup=jump, function=t.op.function)

    # ---- Reducers

    def lead(self, stage: Stage, home: Store, so_far: Sequence[Store], last: Store) -> list[Store]:
        """All the stores of a leader. `so_far` accumulate it, `home` is where its followers read
        its stand-in, and `last` keeps that for the next block."""
        assert stage.stand_in
        each = self.per_position(stage)
        progress = accumulate.Progress(
            first=ex.Inside(self.blocks_before(stage), 1),
            more=None if self.parts else self._more_blocks(stage),
            before=_count([self.stream.origin], each),
            after=_count([self.stream.origin, self.stream.size], each),
            in_all=_count([Affine(self.body.loops[STREAM])], each),
        )
        terms = self.body.shared_terms(stage)
        new, values = accumulate.stood_in(
            stage.stand_in, stage.function, so_far[0], last, progress, terms
        )
        shared = [
            accumulate.beside(replace(home, value=value), f"move{n}")
            for n, value in enumerate(values)
        ]
        self.shared_terms[stage] = {t: s.buffer for t, s in zip(terms, shared, strict=True)}
        return [*so_far, replace(last, value=new), replace(home, value=new), *shared]

    def tally(self, stage: Stage, home: Store, so_far: Sequence[Store]) -> list[Store]:
        """All the stores of a tally. `so_far` accumulate it, and moves read it at `home`."""
        first = ex.Inside(self.blocks_before(stage), 1)
        return [*so_far, replace(home, value=accumulate.earlier(so_far[0], stage.function, first))]

    def per_position(self, leader: Stage) -> Extent:
        """How many elements it reduces at each position of the stream."""
        return math.prod(s.hi - s.lo + 1 for s in leader.reduced.values() if s.loop != STREAM)

    def move(self, stage: Stage, flat: dict[Expr, Expr]) -> Callable[[Expr], Expr] | None:
        """What a follower's total becomes before a block joins it."""
        if not stage.leader:
            return None
        stand_in, *_ = self.against[stage] = [flat[read] for read in stage.against]
        assert isinstance(stand_in, ex.Read)
        shared: dict[Formula, Expr] = {
            term: replace(stand_in, dtype=buffer.dtype, source=buffer)
            for term, buffer in self.shared_terms[stage.leader].items()
        }
        return lambda total: self.moved(stage, total, shared)

    def merged(
        self, stage: Stage, total: Expr, new: Expr, left_by_part: Callable[[Stage, int], list[Expr]]
    ) -> Expr:
        """The follower of the part `each`, moved from its last stand-in to the whole leader.
        `left_by_part` reads that part's accumulators of a stage, where `stage.against[n]` does."""
        assert self.parts and stage.leader
        leader, old = left_by_part(stage.leader, 0)
        extent, step, each = self.parts.extent, self.parts.step, self.per_position(stage.leader)
        left = _count([extent, combine([(variable("each"), -step)])], each)
        seen = ex.apply("minimum", left, _count([Affine(step)], each))
        known = formula.of_leader(leader, old, seen, _count([extent], each))
        for n, read in enumerate(stage.against[1:]):
            source = read.source if isinstance(read, ex.Read) else None
            if isinstance(source, Stage) and source.is_tally:
                (known[formula.given(n)],) = left_by_part(source, n + 1)
        moved = self.moved(stage, total, known | {formula.NEW: new})
        if not self.stream.nonempty:
            return moved
        # An axis of no elements has a total, but its mean is a NaN.
        return ex.apply("where", ex.Inside(ZERO, self.body.loops[STREAM]), moved, total)

    def moved(self, stage: Stage, total: Expr, known: dict[Formula, Expr]) -> Expr:
        assert stage.move is not None
        known = {formula.given(n): e for n, e in enumerate(self.against[stage][1:])} | known
        return formula.express(stage.move, known | {formula.TOTAL: total}, total.dtype)


def _count(positions: Sequence[Affine], each: Extent) -> Expr:
    return ex.Position(INT64, combine((position, each) for position in positions))


def scaled(index: Expr, step: Extent) -> Expr:
    if varies(step):
        return ex.apply("multiply", index, ex.Position(INT64, Affine(step)))
    return index if step == 1 else ex.apply("multiply", index, ex.Const(INT64, step))


def label(stage: Stage) -> str:
    if stage.scatter:
        return stage.scatter.name
    if stage.kind == "running":
        return "tally" if stage.is_tally else "stand_in"
    return "results" if len(stage.values) > 1 else stage.tensor.name
