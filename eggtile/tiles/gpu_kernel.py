"""A GPU's kernel as functions of the tile program.

It takes a `GpuKernel`, and makes a nest of each stage, with the threads and the scratch that its
`Placement` says. A stream accumulates in registers. A product on the tensor cores comes to:

    for each tile, on a block of threads:
        clear      totals = 0
        for each block of the stream:
            factor     copy that block of a to shared memory
            factor     and that of b
            matmul     totals += their product
        matmul     store the totals

Where thread blocks share a stream, a first function *spills* each part's totals to global memory,
and a second folds them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from eggtile.extract.gpu.schedules import widest
from eggtile.extract.schedule import GpuKernel, Launch, Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, combine, variable
from eggtile.ir.conditions import NEVER, negation
from eggtile.ir.dtypes import HALVES, carrier
from eggtile.ir.expr import Expr
from eggtile.ir.indexmap import row_major
from eggtile.ir.sized import fixed, typical
from eggtile.ir.threads import Spread
from eggtile.tiles import accumulate
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.kernel import KernelLowering, Tile, label
from eggtile.tiles.program import (
    Axis,
    Block,
    Buffer,
    Chip,
    Fold,
    Function,
    Nest,
    Range,
    Store,
    ThreadBlock,
    nests,
)

_RESIDENT = 512  # threads on a core, past which the compiler is not asked to save registers
_GROUP = 8  # rows of a product's tiles that run together


class GpuLowering(KernelLowering):
    """A total that other threads read is *published*: copied to shared memory after its loop."""

    def __init__(self, launch: Launch, kernel: GpuKernel, buffers: Buffers) -> None:
        super().__init__(launch, buffers)
        self.kernel = kernel
        self.placements = dict(zip(self.body.stages, kernel.layouts, strict=True))
        self.accumulators: dict[Stage, Tile] = {}
        self.carried: dict[Stage, list[Buffer]] = {}  # from block to block, laid out as those are
        self.spilled: dict[Stage, list[Buffer]] = {}  # the same of each part, in global memory

    def functions(self, name: str) -> Iterator[Function]:
        """One function; or, where blocks split the stream, a second to combine the parts."""
        block: Block = ()
        for (sweep, streaming), group in groupby(
            self.body.stages, lambda s: (s.sweep, s.streaming)
        ):
            stages = list(group)
            inner = tuple(nest for stage in stages for nest in self.nests(stage))
            if not streaming:
                block += inner
                continue
            sums = [stage for stage in stages if stage.kind == "stream"]
            clear = tuple(self.clear(s) for s in sums if self.placements[s].instruction)
            loop: Block = (*clear, self.sweep(sweep, inner))
            if self.parts:
                spills, folds = zip(*map(self.split, filter(self.carried.get, stages)), strict=True)
                grid = (self.parts, *self.grid)
                yield self.function(f"{name}_parts", grid, block + loop + spills)
                loop = folds
            block += (*loop, *(self.publish(s) for s in sums if self.is_shared(s)))
        yield self.function(name, self.grid, block)
        if (idle := self.idle(self.body.cuts.tiles)) != NEVER:
            last = self.body.stages[-1]
            stores = self.filled([self.points(last)[name] for name in last.kept])
            fill = self.function(f"{name}_fill", self.grid, (self.map(last, "fill", *stores),))
            yield replace(fill, idle=negation(idle))

    def function(self, name: str, grid: Sequence[Range], body: Block) -> Function:
        body = _live(body)
        group = _GROUP if self.shares_factors() and typical(grid[-1].trips) > _GROUP else 1
        resident = 0
        # Only a product's registers are counted well enough to hold the compiler to them.
        if any(nest.fold and nest.fold.instruction for nest in nests(body)):
            resident = max(1, min(self.kernel.resident, _RESIDENT // self.kernel.threads))
        block = ThreadBlock(self.kernel.threads, resident, group)
        idle = self.idle(self.body.cuts.tiles)
        return Function(name, tuple(grid), body, block=block, work=self.work, idle=idle)

    def shares_factors(self) -> bool:
        """Whether the grid's last two loops walk the rows and the columns of a product."""
        inner = {loop.origin for loop in self.grid[-2:]}
        for stage, placement in self.placements.items():
            if placement.instruction:
                sides = (stage.kept[axis.name] for axis in self.axes(stage, stage.kept))
                if len(inner) == 2 and {self.origin.get(span.loop) for span in sides} == inner:
                    return True
        return False

    # ---- Boxes

    def is_shared(self, stage: Stage) -> bool:
        return self.placements[stage].home == "shared"

    def axes(self, stage: Stage, spans: dict[str, Span]) -> tuple[Axis, ...]:
        """From the outside in, less those of one element."""
        axes = (
            Axis(name, self.extent(spans[name]), spread=spread)
            for name, spread in reversed(self.placements[stage].spreads)
            if name in spans
        )
        return tuple(a for a in axes if a.spread.covered != 1 or a.extent != Affine(1))

    def points(self, stage: Stage) -> dict[str, Affine]:
        walked = {axis.name for axis in self.axes(stage, stage.spans)}
        return {name: self.index(span, name, name in walked) for name, span in stage.spans.items()}

    def tile(self, stage: Stage, shape: Sequence[tuple[str, int]], chip: Chip) -> Tile:
        factor, names = self.placements[stage].factor, [name for name, _ in shape]
        dtype = factor.dtype if factor and chip.place == "shared" else carrier(stage.tensor.dtype)
        strides = dict(zip(names[::-1], row_major([n for _, n in shape][::-1]), strict=True))
        size = math.prod(n for _, n in shape)
        name = f"{'factor' if factor else label(stage)}{len(self.tiles)}"
        starts = tuple(map(self.start, stage.kept.values()))
        buffer = Buffer(name, "scratch", dtype, size, chip=chip)
        return Tile(buffer, tuple(strides.get(name, 0) for name in stage.kept), starts)

    def home(self, stage: Stage) -> Tile:
        """Where a stage's readers find its values."""
        placement = self.placements[stage]
        chip, factor = Chip("shared" if self.is_shared(stage) else "registers"), placement.factor
        if factor and self.is_shared(stage):
            pitch = placement.shape[0][1] if factor.dtype in HALVES else 0
            slots = self.kernel.slots if factor.copy else 1
            chip = Chip("shared", factor=True, pitch=pitch, slots=slots)
        elif factor:
            chip = Chip("registers", thirds=factor.dtype not in HALVES)
        return self.tile(stage, placement.shape, chip)

    def store(self, stage: Stage, tile: Tile, value: Expr) -> Store:
        at = self.points(stage)
        return Store(tile.buffer, tile.offset([at[name] for name in stage.kept]), value)

    def held(self, stage: Stage) -> Expr:
        """The read of a stage's accumulator."""
        tile = self.accumulators[stage]
        store = self.store(stage, tile, ex.Folded(tile.buffer.dtype))
        return ex.Read(tile.buffer.dtype, tile.buffer, (store.offset,))

    # ---- Stages

    def nests(self, stage: Stage) -> Iterator[Nest]:
        placement, at = self.placements[stage], self.points(stage)

        def flatten(e: Expr) -> Expr:
            e = ex.substitute(e, at)
            return self.flat_read(e) if isinstance(e, ex.Read) else e

        flat = ex.rewrite(stage.roots, flatten)
        values = [flat[value] for value in stage.values]
        axes = self.axes(stage, {n: s for n, s in stage.kept.items() if n not in stage.reduced})
        fold = None
        if stage.term:
            fold = Fold(
                stage.function,
                flat[stage.term],
                self.axes(stage, stage.reduced),
                product=stage.product is not None,
                running=stage.kind == "scan",
                rounding=stage.rounding,
                instruction=placement.instruction,
            )
        if stage is self.body.stages[-1]:
            stores = self.results([at[name] for name in stage.kept], values)
            yield Nest(label(stage), axes, fold, tuple(stores))
            return
        self.tiles[stage] = self.home(stage)
        if stage.kind in ("stream", "running"):
            assert fold
            yield from self.accumulate(stage, Nest(label(stage), axes, fold, ()), flat)
            return
        stores = [self.store(stage, self.tiles[stage], values[0])]
        if factor := placement.factor:
            depth = widest(stage.kept[factor.contracted].length(self.steps))
            padded = -(-depth // factor.quantum) * factor.quantum
            axes = tuple(
                replace(a, padded=padded) if a.name == factor.contracted else a for a in axes
            )
            yield Nest("factor", axes, None, tuple(stores), copy=factor.copy)
        else:
            yield Nest(label(stage), axes, fold, tuple(stores))

    def accumulate(self, stage: Stage, nest: Nest, flat: dict[Expr, Expr]) -> Iterator[Nest]:
        assert nest.fold
        home = tile = self.tiles[stage]
        if self.is_shared(stage):
            shape = [(axis.name, fixed(axis.spread.covered)) for axis in reversed(nest.axes)]
            tile = self.tile(stage, shape, Chip("registers"))
        self.accumulators[stage] = tile
        store, block = self.store(stage, tile, flat[stage.values[0]]), self.blocks_before(stage)
        self.carried[stage] = [tile.buffer]
        move, product = self.move(stage, flat), stage.product is not None
        if stage.stand_in:
            so_far, last = accumulate.beside(store, "running"), accumulate.beside(store, "last")
            self.carried[stage] = [so_far.buffer, last.buffer]
            stores = accumulate.folded(so_far, so_far, stage.function, block, self.blocks, product)
            stores = self.lead(stage, self.store(stage, home, store.value), stores, last)
        elif stage.is_tally:
            so_far = accumulate.beside(store, "running")
            self.carried[stage] = [so_far.buffer]
            stores = accumulate.folded(
                so_far, so_far, stage.function, block, self.blocks, product, move
            )
            stores = self.tally(stage, self.store(stage, home, store.value), stores)
        elif nest.fold.instruction:
            if move:
                yield Nest("move", nest.axes, None, (replace(store, value=move(self.held(stage))),))
            nest = replace(nest, fold=replace(nest.fold, accumulates=True))
            stores = [replace(store, value=ex.apply("add", self.held(stage), store.value))]
        else:
            stores = accumulate.folded(
                store, store, stage.function, block, self.blocks, product, move
            )
        yield replace(nest, stores=tuple(stores))

    def map(self, stage: Stage, name: str, *stores: Store) -> Nest:
        return Nest(name, self.axes(stage, stage.kept), None, stores)

    def clear(self, stage: Stage) -> Nest:
        dtype = self.accumulators[stage].buffer.dtype
        zero = self.store(stage, self.accumulators[stage], ex.Const(dtype, dtype.type(0)))
        return self.map(stage, "clear", zero)

    def publish(self, stage: Stage) -> Nest:
        return self.map(stage, "publish", self.store(stage, self.tiles[stage], self.held(stage)))

    def split(self, stage: Stage) -> tuple[Nest, Nest]:
        """A nest that writes one part's accumulators to memory, and one that folds them all, with
        the threads that shared the stream's blocks."""
        assert self.parts
        tile, count = self.accumulators[stage], self.parts.trips
        greatest = count if isinstance(count, int) else self.kernel.parts
        trips = [*(loop.trips for loop in self.grid), greatest]
        at = self.points(stage)
        own = tile.offset([at[name] for name in stage.kept])

        def offset(of: Stage, part: str, within: Affine) -> Affine:
            index = [*(variable(loop.name) for loop in self.grid), variable(part), within]
            strides = row_major([*trips, self.accumulators[of].buffer.size])
            return combine(zip(index, strides, strict=True))

        def each_part(of: Stage, within: Affine) -> list[Expr]:
            return [ex.Read(b.dtype, b, (offset(of, "each", within),)) for b in self.spilled[of]]

        spills, place = [], offset(stage, self.parts.name, own)
        for held in self.carried[stage]:
            size = math.prod([*trips, held.size])
            partials = Buffer(f"{held.name}.parts", "intermediate", held.dtype, size)
            spills.append(Store(partials, place, ex.Read(held.dtype, held, (own,))))
        self.spilled[stage] = [spill.buffer for spill in spills]

        def left_by_part(of: Stage, n: int) -> list[Expr]:
            index = [i.substitute(at) for i in ex.indices(stage.against[n])]
            return each_part(of, self.accumulators[of].offset(index))

        term = each_part(stage, own)[0]
        if stage.leader:
            term = self.merged(stage, term, self.against[stage][0], left_by_part)
        into = self.tiles[stage] if stage.stand_in else tile
        total = self.store(stage, into, ex.Folded(tile.buffer.dtype))

        digits, threads = [], 1
        for axis in reversed(self.axes(stage, stage.reduced)):
            for div, n, _ in axis.spread.digits:
                digits.append((div, n, threads))
                threads *= n
        spread = Spread(digits=tuple(digits), repeats=-(-greatest // threads), stride=threads)
        each = Axis("each", Affine(count), spread=spread)
        merging = replace(self.map(stage, "parts", total), fold=Fold(stage.function, term, (each,)))
        return self.map(stage, "part", *spills), merging


def _live(block: Block) -> Block:
    """Less the nests whose scratch nothing reads, as a split stream's two functions have."""
    read: set[Buffer] = set()
    kept = []
    for statement in reversed(block):
        stores = [store.buffer for nest in nests((statement,)) for store in nest.stores]
        if any(buffer.role != "scratch" or buffer in read for buffer in stores):
            kept.append(statement)
            read |= {r.source for nest in nests((statement,)) for r in nest.reads}
    return tuple(reversed(kept))
