"""The predicted time of a kernel on a GPU, for every schedule on offer at once.

It takes a `Body`, and gives a `GpuCandidate` for each `Strategy`: the schedule that takes the
fewest cycles. A float16 product is priced by warpgroups' matrix instructions and by warps', where
the machine has them. A softmax is priced with its input loaded again by each stage that wants it,
and with that input held.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eggtile.extract.cuts import less_vain_cuts
from eggtile.extract.forcing import Menus
from eggtile.extract.gpu import constants
from eggtile.extract.gpu.combinations import Combinations
from eggtile.extract.gpu.layouts import ThreadLayouts
from eggtile.extract.gpu.occupancy import may_fit
from eggtile.extract.gpu.schedules import Schedules, whole, widest
from eggtile.extract.gpu.spreads import Spreads, settled
from eggtile.extract.gpu.staging import StagedBody, hold_loads, inline_loads, stage_factors
from eggtile.extract.gpu.timing import timing
from eggtile.extract.model import Derive, Noise
from eggtile.extract.schedule import Body, GpuKernel, Placement, Stage
from eggtile.ir.custom import Language
from eggtile.ir.offers import Copy, Grid, Lanes, Offer, Registers, Space, Warps
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Map, Matmul, Tensor
from eggtile.ir.threads import WARP, Instruction
from eggtile.options import Options

_QUICKEST_FIRST: tuple[tuple[Instruction, ...], ...] = (("wgmma", "mma"), ("fma",))


class Strategy(NamedTuple):
    instruction: Instruction = ""  # for the products; with none, they are folds like any other
    holds: bool = False  # whether a load that several stages make is kept


@dataclass(frozen=True)
class GpuCandidate:
    cycles: float
    body: Body
    strategy: Strategy
    layouts: ThreadLayouts | None = None
    schedule: Schedules | None = None


class GpuModel:
    language: Language = "cuda"

    def __init__(self, space: Space, options: Options, menus: Menus, noise: Noise | None) -> None:
        self.menus = menus
        assert options.target.gpu
        self.space, self.target, self.gpu = space, options.target, options.target.gpu
        self.noise = noise or (lambda shape: 1.0)
        self.warps = space.on_offer(Warps, "product")
        self.combinations = Combinations(space, menus, self.target.cores)
        self.scan = next(iter(space.on_offer(Registers, "scan")), None)
        self.vectors = next(iter(space.on_offer(Lanes, 4)), None)

    def memory_penalty(self, t: Tensor) -> float:
        return 0

    def floor(self, members: Iterable[Tensor], moved: Iterable[Tensor]) -> float:
        rates, cycles = self.target.rates, 0.0
        for t in members:
            if isinstance(t.op, Matmul):
                cycles += typical(t.size * t.args[0].shape[-1]) / self.gpu.wgmma
            elif isinstance(t.op, Map):
                each = getattr(rates, FUNCTIONS[t.op.function].cost.value)
                cycles += typical(t.size) / WARP * each * constants.FLOOR_OF_MAPS
        traffic = sum(typical(t.nbytes) for t in moved) / rates.l3
        return rates.launch + max(cycles, traffic) / self.target.cores

    def prices(self, derive: Derive) -> Iterator[GpuCandidate]:
        """The ways to multiply come quickest first. One that takes every product, each large enough
        to fill its tiles, leaves the rest no chance."""
        body = inline_loads(derive(None))
        products = [stage.product for stage in body.stages if stage.product]
        large = all(min(map(typical, t.shape[-2:])) >= constants.LARGE_SIDE for t in products)
        if products:
            for instructions in _QUICKEST_FIRST:
                found = [self._price(body, Strategy(instruction)) for instruction in instructions]
                yield from found
                staged = (p.layouts.staged for p in found if p.layouts and p.cycles < math.inf)
                takes_all = any(len(s.products) == len(products) for s in staged)
                if takes_all and large and not self.menus.force:
                    return
        yield from (self._price(body, Strategy(holds=holds)) for holds in (False, True))

    def long_shots(self, body: Body) -> list[Strategy]:
        return []

    def price(self, derive: Derive, strategy: Strategy) -> GpuCandidate:
        return self._price(inline_loads(derive(None)), strategy)

    def _staged(self, body: Body, strategy: Strategy) -> StagedBody | None:
        if strategy.instruction:
            if all(offer.instruction != strategy.instruction for offer in self.warps):
                return None
            return stage_factors(body, self.space, strategy.instruction)
        if not strategy.holds:
            return StagedBody(body)
        if (offer := self._copy_offer(body)) and (holding := hold_loads(body)):
            return StagedBody(holding, offers=[offer])
        return None

    def _copy_offer(self, body: Body) -> Copy | None:
        """That a load be staged, which its rule offers for every region that a loop walks."""
        if body.scatter:
            return None
        grids = self.space.on_offer(Grid, body.results[0])
        grid = next(offer for offer in grids if offer.region == body.region)
        return next(iter(self.space.meeting(grid.use, Copy)), None)

    def _price(self, body: Body, strategy: Strategy) -> GpuCandidate:
        if not (staged := self._staged(body, strategy)) or not _is_bounded(staged.body):
            return GpuCandidate(math.inf, body, strategy)
        layouts = ThreadLayouts(staged, self.scan is not None, self.vectors is not None)
        schedules = self.combinations.schedules(layouts, strategy.instruction)
        if not schedules.count:
            return GpuCandidate(math.inf, body, strategy)
        spreads = Spreads(layouts, schedules, strategy.instruction)
        if not may_fit(self.target, spreads):
            return GpuCandidate(math.inf, body, strategy)
        cycles = timing(self.target, spreads).cycles
        cycles = np.broadcast_to(cycles * self.noise((schedules.count,)), schedules.count)
        best = int(cycles.argmin())
        return GpuCandidate(
            float(cycles[best]), staged.body, strategy, layouts, schedules.row(best)
        )

    def kernel(self, candidate: GpuCandidate) -> GpuKernel:
        layouts, schedule = candidate.layouts, candidate.schedule
        instruction = candidate.strategy.instruction
        assert layouts and schedule
        body, staged = layouts.body, layouts.staged
        spreads = Spreads(layouts, schedule, instruction)
        time = timing(self.target, spreads)
        chosen = {name: whole(column) for name, column in schedule.columns.items()}
        steps = {loop: chosen[loop] for loop in body.loops}
        body = less_vain_cuts(body, steps)
        taken = self.combinations.offers_taken(layouts, chosen, instruction)
        offers = [*staged.offers, *taken, *self._layout_offers(layouts)]
        return GpuKernel(
            body=body,
            steps=steps,
            threads=chosen["threads"],
            parts=chosen["parts"],
            rules=(*body.rules, *(offer.rule for offer in offers)),
            seconds=np.asarray(time.cycles).item() / self.target.rates.ghz * 1e-9,
            bound=max(time.bounds, key=lambda name: np.asarray(time.bounds[name]).item()),
            layouts=tuple(_placement(stage, spreads, steps) for stage in body.stages),
            slots=chosen["slots"],
            resident=whole(time.resident),
        )

    def _layout_offers(self, layouts: ThreadLayouts) -> Iterator[Offer]:
        """The offers that its thread layouts took."""
        axes = [axis for layout in layouts.distinct for axis in layout.axes]
        if self.vectors and any(axis.width > 1 for axis in axes):
            yield self.vectors
        if self.scan and any(axis.role == "scan" for axis in axes):
            yield self.scan


def _is_bounded(body: Body) -> bool:
    """Whether all its scratch has a greatest size."""
    spans = (span for stage in body.stages[:-1] for span in stage.kept.values())
    return all(widest(span.hi - span.lo) < math.inf for span in spans)


def _placement(stage: Stage, spreads: Spreads, steps: Mapping[int, int]) -> Placement:
    layouts = spreads.layouts
    on = layouts.on[stage]
    each = tuple((n, settled(spread, on[n], steps)) for n, spread in spreads.stage(stage).items())
    product = layouts.staged.products.get(stage)
    instruction = product.instruction if product else ""
    if stage is layouts.body.stages[-1]:
        return Placement(each, "global", (), None, instruction)
    return Placement(
        each,
        "registers" if stage in layouts.in_registers else "shared",
        tuple((name, whole(size)) for name, size in spreads.shape(stage)),
        layouts.staged.factors.get(stage),
        instruction,
    )
