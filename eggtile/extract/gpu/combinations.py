"""The schedules that are worth a price: every combination of offers, less those that cannot win.

It takes a kernel's `ThreadLayouts` and gives a table of `Schedules`. With 5 steps on offer for the
one loop and 4 sizes of block, that is 20 rows, less those whose tiles are tiny or huge, or have far
more threads than elements. Once a row is chosen, it gives the offers that the row stands for.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from eggtile.extract.forcing import Menus
from eggtile.extract.gpu import constants
from eggtile.extract.gpu.layouts import ThreadLayouts
from eggtile.extract.gpu.schedules import Column, Schedules
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Body, Stage
from eggtile.ir.offers import Coalesce, Offer, Space, SplitStream, Step, ThreadBlock, Warps
from eggtile.ir.threads import MMA_DEPTH, WARP, Instruction


class Combinations:
    def __init__(self, space: Space, menus: Menus, cores: int) -> None:
        self.space, self.menus, self.cores = space, menus, cores
        self.warps = space.on_offer(Warps, "product")

    def schedules(self, layouts: ThreadLayouts, instruction: Instruction) -> Schedules:
        table = self._steps(layouts)
        if not instruction:
            table = self._with_threads(table, layouts)
        elif grids := self._warp_grids(layouts, instruction):
            rows = [(o.down, o.across, WARP * o.down * o.across, WARP) for o in grids]
            table = table.times(["down", "across", "threads", "along"], rows)
        else:
            return Schedules({}, count=0)
        table = table.times(["slots"], [(o.slots,) for o in layouts.staged.rings] or [(1,)])
        return self._with_parts(table, layouts.body)

    def offers_taken(
        self, layouts: ThreadLayouts, chosen: Mapping[Column, int], instruction: Instruction
    ) -> Iterator[Offer]:
        region, on_offer = layouts.body.region, self.space.on_offer
        if instruction:
            grid = (instruction, chosen["down"], chosen["across"])
            yield next(o for o in self.warps if (o.instruction, o.down, o.across) == grid)
        fitting: list[Sequence[Offer]] = [
            [o for o in on_offer(Step, extent) if o.step == chosen[loop]]
            for loop, extent in layouts.body.loops.items()
        ]
        fitting.append([o for o in layouts.staged.rings if o.slots == chosen["slots"]])
        fitting.append([o for o in on_offer(SplitStream, region) if o.parts == chosen["parts"]])
        if not instruction:
            threads, along = chosen["threads"], chosen["along"]
            fitting.append([o for o in on_offer(ThreadBlock, region) if o.threads == threads])
            fitting.append([o for o in on_offer(Coalesce, region) if o.threads == along])
        yield from (offers[0] for offers in fitting if offers)

    def _steps(self, layouts: ThreadLayouts) -> Schedules:
        body = layouts.body
        sides = {
            axis.span.loop
            for stage in layouts.staged.products
            for axis in layouts.on[stage].values()
            if axis.role != "stack"
        }
        table = Schedules({})
        for loop, extent in body.loops.items():
            menu = self.menus.steps(loop, body.loops)
            if loop in sides and not self.menus.is_fixed(loop, extent):
                least = min(MMA_DEPTH, menu[-1])
                menu = [n for n in menu if least <= n <= constants.LARGEST_SIDE] or menu[:1]
            table = table.times([loop], [(step,) for step in menu])
        if not layouts.staged.products and body.loops:
            volume = _largest_stage(table, body)
            largest = max(constants.LARGEST_TILE, constants.TILE_SLACK * volume.min())
            table = table.preferring(volume <= largest)
            volume = _largest_stage(table, body)
            table = table.preferring(volume >= min(constants.SMALLEST_TILE, volume.max()))
        return table

    def _warp_grids(self, layouts: ThreadLayouts, instruction: Instruction) -> list[Warps]:
        grids = [o for o in self.warps if o.instruction == instruction]
        if any(
            layouts.staged.fragments.values()
        ):  # a warp must hold the first product's rows whole
            grids = [o for o in grids if o.across == 1]
        if instruction == "wgmma":
            grids = [o for o in grids if o.across == 1 and o.down % constants.WARPGROUP == 0]
        return grids

    def _with_threads(self, table: Schedules, layouts: ThreadLayouts) -> Schedules:
        body = layouts.body
        sizes = [offer.threads for offer in self.space.on_offer(ThreadBlock, body.region)]
        table = table.times(["threads"], _column(sizes))
        alongs = _column([o.threads for o in self.space.on_offer(Coalesce, body.region)])
        several = any(len(layout.axes) > 1 for layout in layouts.distinct)
        table = table.times(["along"], alongs if several else alongs[:1])
        useful = constants.THREADS_PER_ELEMENT * _largest_stage(table, body)
        return table.preferring(table["threads"] <= np.maximum(WARP, useful))

    def _with_parts(self, table: Schedules, body: Body) -> Schedules:
        splits = self.space.on_offer(SplitStream, body.region)
        counts = {1, *(offer.parts for offer in splits)} if _can_split(body) else {1}
        table = table.times(["parts"], [(count,) for count in sorted(counts)])
        parts = table["parts"]
        if self.menus.forces(splits):
            return table.preferring(parts > 1)
        few = table.tiles(body.loops) * parts <= constants.SPLIT_BLOCKS_PER_CORE * self.cores
        return table.where((parts == 1) | (few & (parts <= table.stream_steps(body.loops))))


def _column(numbers: Sequence[int]) -> list[tuple[int]]:
    """Rows for a table of schedules, the greatest first. With nothing on offer, there is 1."""
    return [(number,) for number in reversed(numbers)] or [(1,)]


def _largest_stage(table: Schedules, body: Body) -> Amount:
    """Its points that threads can share, in each schedule."""

    def volume(stage: Stage) -> Amount:
        spans = (span for name, span in stage.spans.items() if name not in stage.ordered)
        points = math.prod([table.length(span) for span in spans])
        return np.broadcast_to(np.asarray(points, float), table.count)

    return np.maximum.reduce([volume(stage) for stage in body.stages])


def _can_split(body: Body) -> bool:
    """Parts have one pass."""
    passes = {stage.sweep for stage in body.stages if stage.streaming}
    return len(passes) == 1 and not body.stages[-1].streaming
