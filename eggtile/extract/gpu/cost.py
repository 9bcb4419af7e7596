"""The predicted time of a kernel on a GPU, for every schedule on offer at once."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eggtile.extract.forcing import Menus
from eggtile.extract.gpu.frames import Frames
from eggtile.extract.gpu.spreads import Schedules, Spreads, settled, whole, widest
from eggtile.extract.gpu.staging import Staged, hold_loads, inline_loads, stage_factors
from eggtile.extract.gpu.timing import may_fit, timing
from eggtile.extract.model import Derive, Noise
from eggtile.extract.schedule import Body, GpuKernel, Placement, Stage
from eggtile.ir.custom import Language
from eggtile.ir.offers import (
    Coalesce,
    Copy,
    Grid,
    Lanes,
    Offer,
    Registers,
    Space,
    SplitStream,
    Step,
    ThreadBlock,
    Warps,
)
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.tensor import Map, Matmul, Tensor
from eggtile.ir.threads import MMA_DEPTH, WARP, Instruction
from eggtile.options import Options

_LARGEST_TILE = 1 << 17  # elements
_LARGEST_SIDE = 256  # of a product's tile
_LARGE_SIDE = 32


class Strategy(NamedTuple):
    instruction: Instruction = ""  # for the products; with none, they are folds like any other
    holds: bool = False  # whether a load that several stages make is kept


@dataclass(frozen=True)
class GpuCandidate:
    cycles: float
    body: Body
    strategy: Strategy
    frames: Frames | None = None
    schedule: Schedules | None = None


class GpuModel:
    language: Language = "cuda"

    def __init__(self, space: Space, options: Options, menus: Menus, noise: Noise | None) -> None:
        self.menus = menus
        assert options.target.gpu
        self.space, self.target, self.gpu = space, options.target, options.target.gpu
        self.noise = noise or (lambda shape: 1.0)
        self.warps = space.on_offer(Warps, "product")
        self.scan = next(iter(space.on_offer(Registers, "scan")), None)
        self.vectors = next(iter(space.on_offer(Lanes, 4)), None)

    def memory_penalty(self, t: Tensor) -> float:
        return 0

    def floor(self, members: Iterable[Tensor], moved: Iterable[Tensor]) -> float:
        rates, cycles = self.target.rates, 0.0
        for t in members:
            if isinstance(t.op, Matmul):
                cycles += t.size * t.args[0].shape[-1] / self.gpu.wgmma
            elif isinstance(t.op, Map):
                cycles += t.size / WARP * getattr(rates, FUNCTIONS[t.op.function].cost.value) / 2
        traffic = sum(t.nbytes for t in moved) / rates.l3
        return rates.launch + max(cycles, traffic) / self.target.cores

    def prices(self, derive: Derive) -> Iterator[GpuCandidate]:
        """The ways to multiply come quickest first. One that takes every product, each large enough
        to fill its tiles, leaves the rest no chance."""
        body = inline_loads(derive(None))
        products = [stage.product for stage in body.stages if stage.product]
        large = all(min(t.shape[-2:]) >= _LARGE_SIDE for t in products)
        for instructions in (("wgmma", "mma"), ("fma",)) if products else ():
            found = [self._price(body, Strategy(instruction)) for instruction in instructions]
            yield from found
            staged = (p.frames.staged for p in found if p.frames and p.cycles < math.inf)
            if (
                large
                and not self.menus.force
                and any(len(s.products) == len(products) for s in staged)
            ):
                return
        yield from (self._price(body, Strategy(holds=holds)) for holds in (False, True))

    def price(self, derive: Derive, strategy: Strategy) -> GpuCandidate:
        return self._price(inline_loads(derive(None)), strategy)

    def _staged(self, body: Body, strategy: Strategy) -> Staged | None:
        if strategy.instruction:
            if all(offer.instruction != strategy.instruction for offer in self.warps):
                return None
            return stage_factors(body, self.space, strategy.instruction)
        if not strategy.holds:
            return Staged(body)
        holding = self._copy_offer(body) and hold_loads(body)
        return (
            Staged(holding, offers=[*filter(None, [self._copy_offer(body)])]) if holding else None
        )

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
        frames = Frames(staged, self.scan is not None, self.vectors is not None)
        schedules = self._schedules(frames, strategy.instruction)
        if not schedules.count:
            return GpuCandidate(math.inf, body, strategy)
        spreads = Spreads(frames, schedules, strategy.instruction)
        if not may_fit(self.target, spreads):
            return GpuCandidate(math.inf, body, strategy)
        cycles = timing(self.target, spreads).cycles
        cycles = np.broadcast_to(cycles * self.noise((schedules.count,)), schedules.count)
        best = int(cycles.argmin())
        return GpuCandidate(float(cycles[best]), staged.body, strategy, frames, schedules.row(best))

    def _schedules(self, frames: Frames, instruction: Instruction) -> Schedules:
        """Every combination of the offers, less those that could never win."""
        body, staged = frames.body, frames.staged
        table = self._steps(frames)
        if instruction:
            grids = [(o.down, o.across) for o in self.warps if o.instruction == instruction]
            if any(staged.fragments.values()):  # a warp must hold whole rows of the first product
                grids = [(down, across) for down, across in grids if across == 1]
            if instruction == "wgmma":
                grids = [(down, across) for down, across in grids if across == 1 and not down % 4]
            rows = [(down, across, WARP * down * across, WARP) for down, across in grids]
            if not rows:
                return Schedules({}, 0)
            table = table.times(["down", "across", "threads", "along"], rows)
        else:
            sizes = [offer.threads for offer in self.space.on_offer(ThreadBlock, body.region)]
            table = table.times(["threads"], _column(sizes))
            alongs = _column([o.threads for o in self.space.on_offer(Coalesce, body.region)])
            several = any(len(frame.dimensions) > 1 for frame in frames.frames)
            table = table.times(["along"], alongs if several else alongs[:1])
            volume = np.maximum.reduce([_volume(table, stage) for stage in body.stages])
            table = table.preferring(table["threads"] <= np.maximum(WARP, 2 * volume))
        table = table.times(["slots"], [(o.slots,) for o in staged.rings] or [(1,)])

        splits = self.space.on_offer(SplitStream, body.region)
        parts = {1, *(offer.parts for offer in splits)} if _can_split(body) else {1}
        table = table.times(["parts"], [(count,) for count in sorted(parts)])
        blocks = table.trips(body.loops, False) * table["parts"]
        sensible = (blocks <= 8 * self.target.cores) & (
            table["parts"] <= table.trips(body.loops, True)
        )
        if self.menus.forces(splits):
            return table.preferring(table["parts"] > 1)
        return table.where((table["parts"] == 1) | sensible)

    def _steps(self, frames: Frames) -> Schedules:
        body = frames.body
        sides = {
            dimension.span.loop
            for stage in frames.staged.products
            for dimension in frames.on[stage].values()
            if dimension.role != "stack"
        }
        table = Schedules({})
        for loop, extent in body.loops.items():
            menu = self.menus.steps(loop, body.loops)
            if loop in sides and not self.menus.is_fixed(loop, extent):
                least = min(MMA_DEPTH, menu[-1])
                menu = [step for step in menu if least <= step <= _LARGEST_SIDE] or menu[:1]
            table = table.times([loop], [(step,) for step in menu])
        if not frames.staged.products and body.loops:
            volume = np.maximum.reduce([_volume(table, stage) for stage in body.stages])
            table = table.preferring(volume <= max(_LARGEST_TILE, 4 * volume.min()))
            volume = np.maximum.reduce([_volume(table, stage) for stage in body.stages])
            table = table.preferring(volume >= min(128, volume.max()))
        return table

    def kernel(self, candidate: GpuCandidate) -> GpuKernel:
        frames, schedule, instruction = (
            candidate.frames,
            candidate.schedule,
            candidate.strategy.instruction,
        )
        assert frames and schedule
        body, staged = frames.body, frames.staged
        spreads = Spreads(frames, schedule, instruction)
        time = timing(self.target, spreads)
        chosen = {name: whole(column) for name, column in schedule.columns.items()}
        steps = {loop: chosen[loop] for loop in body.loops}
        offers = [*staged.offers, *self._chosen(frames, chosen, instruction)]
        bound: Any = max(time.bounds, key=lambda name: np.asarray(time.bounds[name]).item())
        return GpuKernel(
            body,
            steps,
            chosen["threads"],
            chosen["parts"],
            (*body.rules, *(offer.rule for offer in offers)),
            np.asarray(time.cycles).item() / self.target.rates.ghz * 1e-9,
            bound,
            tuple(_placement(stage, spreads, steps) for stage in body.stages),
            chosen["slots"],
            whole(time.resident),
        )

    def _chosen(
        self, frames: Frames, chosen: dict[int | str, int], instruction: Instruction
    ) -> Iterator[Offer]:
        """The offers that a schedule took."""
        region, on_offer = frames.body.region, self.space.on_offer
        if instruction:
            grid = (instruction, chosen["down"], chosen["across"])
            yield next(o for o in self.warps if (o.instruction, o.down, o.across) == grid)
        fitting: list[Sequence[Offer]] = [
            [o for o in on_offer(Step, extent) if o.step == chosen[loop]]
            for loop, extent in frames.body.loops.items()
        ]
        fitting.append([o for o in frames.staged.rings if o.slots == chosen["slots"]])
        fitting.append([o for o in on_offer(SplitStream, region) if o.parts == chosen["parts"]])
        if not instruction:
            threads, along = chosen["threads"], chosen["along"]
            fitting.append([o for o in on_offer(ThreadBlock, region) if o.threads == threads])
            fitting.append([o for o in on_offer(Coalesce, region) if o.threads == along])
        yield from (offers[0] for offers in fitting if offers)
        dimensions = [d for frame in frames.frames for d in frame.dimensions]
        if self.vectors and any(d.width > 1 for d in dimensions):
            yield self.vectors
        if self.scan and any(d.role == "scan" for d in dimensions):
            yield self.scan


def _column(numbers: Sequence[int]) -> list[tuple[int]]:
    """Rows for a table of schedules, the greatest first. With nothing on offer, there is 1."""
    return [(number,) for number in reversed(numbers)] or [(1,)]


def _volume(table: Schedules, stage: Stage) -> Any:
    spans = (span for name, span in stage.spans.items() if name not in stage.ordered)
    volume = math.prod([table.length(span) for span in spans])
    return np.broadcast_to(np.asarray(volume, float), table.count)


def _is_bounded(body: Body) -> bool:
    """Whether all its scratch has a greatest size."""
    spans = (span for stage in body.stages[:-1] for span in stage.kept.values())
    return all(widest(span.hi - span.lo) < math.inf for span in spans)


def _can_split(body: Body) -> bool:
    """Parts have one pass, whose blocks may come in any order."""
    passes = {stage.sweep for stage in body.stages if stage.streaming}
    ordered = any(stage.kind == "peak" for stage in body.stages)
    return len(passes) == 1 and not ordered and not body.stages[-1].streaming


def _placement(stage: Stage, spreads: Spreads, steps: Mapping[int, int]) -> Placement:
    frames = spreads.frames
    on = frames.on[stage]
    each = tuple((n, settled(spread, on[n], steps)) for n, spread in spreads.stage(stage).items())
    product = frames.staged.products.get(stage)
    instruction = product.instruction if product else ""
    if stage is frames.body.stages[-1]:
        return Placement(each, "global", (), None, instruction)
    return Placement(
        each,
        "registers" if stage in frames.in_registers else "shared",
        tuple((name, whole(size)) for name, size in spreads.shape(stage)),
        frames.staged.factors.get(stage),
        instruction,
    )
