"""The predicted time of a kernel on a CPU, at every tiling on offer at once."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from eggtile.extract.cpu.stages import StageModel
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.cpu.traffic import TrafficModel
from eggtile.extract.forcing import Menus
from eggtile.extract.model import Amount, Derive, Noise
from eggtile.extract.schedule import Body, CpuKernel, Stage
from eggtile.ir.custom import Language
from eggtile.ir.dtypes import carrier
from eggtile.ir.offers import (
    AlongLast,
    AlongLoop,
    Offer,
    Order,
    ShareGrid,
    Space,
    SplitStream,
    Step,
    Threads,
)
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import most, varies
from eggtile.ir.tensor import Input, Map, Matmul, Tensor, Weight
from eggtile.options import Options

_TILE = 15  # cycles to set one up
_CALL = 30  # and a kernel
_EXPOSED = 0.6  # of the shorter of arithmetic and traffic, the share that the longer cannot hide
_EXPOSED_BY_PRODUCTS = 0.4  # whose long loops give the prefetcher time
_JITTER = 0.3  # of a task, by which threads finish apart: cores are seldom equally fast
_AMPLE = 32  # the least step for a named loop whose typical extent is one tile
_WHOLE = 1024  # the longest that such a loop may be and never be cut
_MEMORY_PENALTY = 0.05  # cycles for each byte of a large intermediate, which needs the shared cache


@dataclass(frozen=True)
class CpuCandidate:
    """A body, at its best steps and threads for one vector axis."""

    cycles: float
    body: Body
    strategy: Order | None  # the vector axis
    steps: tuple[int, ...]
    threads: Threads | None


class CpuModel:
    language: Language = "llvm"

    def __init__(self, space: Space, options: Options, menus: Menus, noise: Noise | None) -> None:
        self.menus = menus
        self.space, self.target, self.threads = space, options.target, options.threads
        self.noise = noise or (lambda shape: 1.0)
        graph = space.graph
        resident = {*graph.outputs, *(t for t in graph.tensors if isinstance(t.op, Input | Weight))}
        self.stages = StageModel(space, self.target)
        self._traffic: tuple[Body | None, tuple[Amount, Amount]] = None, (0, 0)
        self.traffic = TrafficModel(
            space, self.target, self.threads, sum(t.nbytes for t in resident)
        )
        self._tilings: dict[tuple[tuple[int, int], ...], tuple[Tiling, list[list[int]]]] = {}

    def tiling(self, body: Body) -> tuple[Tiling, list[list[int]]]:
        key = tuple(body.loops.items())
        if key not in self._tilings:
            menus = [self.menus.steps(loop, body.loops) for loop in body.loops]
            self._tilings[key] = Tiling(body.loops, menus), menus
        return self._tilings[key]

    def floor(self, members: Iterable[Tensor], moved: Iterable[Tensor]) -> float:
        rates, cycles = self.target.rates, 0.0
        for t in members:
            vectors = t.size * carrier(t.dtype).itemsize / self.target.vector_bytes
            if isinstance(t.op, Matmul):
                cycles += vectors * t.args[0].shape[-1] * (1.06 / rates.fma)
            elif isinstance(t.op, Map):
                cycles += vectors * getattr(rates, FUNCTIONS[t.op.function].cost.value)
        size = sum(t.nbytes for t in moved)
        traffic = size * float(self.traffic.per_byte(max(size, self.traffic.resident)))
        return float(_overlapped(cycles, traffic, _EXPOSED_BY_PRODUCTS)) / min(
            self.threads, self.target.cores
        )

    def memory_penalty(self, t: Tensor) -> float:
        return _MEMORY_PENALTY * t.nbytes * (t.nbytes > self.target.l3 // 4)

    def prices(self, derive: Derive) -> Iterator[CpuCandidate]:
        plain = derive(0)
        for order in self._orders(plain):
            copies = vector_loop(order) in plain.copyable
            yield self._price(derive(vector_loop(order)) if copies else plain, order)

    def price(self, derive: Derive, strategy: Order | None) -> CpuCandidate:
        return self._price(derive(vector_loop(strategy)), strategy)

    def _orders(self, body: Body) -> list[Order | None]:
        """The vector axes worth a price. Another than the last can only help a reduction, or
        where the last is short."""
        last = self.space.on_offer(AlongLast, body.region)
        others = [
            offer
            for offer in self.space.on_offer(AlongLoop, body.region)
            if offer.loop in list(body.loops)[-3:]
            and body.loops[offer.loop] >= 4
            and (not last or _may_gain(body, offer.loop))
        ]
        return [*last, *others] or [None]

    def _price(self, body: Body, order: Order | None) -> CpuCandidate:
        tiling, menus = self.tiling(body)
        if self._traffic[0] is not body:  # it is the same for each vector axis
            self._traffic = body, self.traffic.cycles(body, tiling)
        stages = self.stages.costs(body, vector_loop(order) if order else None, tiling)
        work = _work([(s.stage, s.least + s.epilogue) for s in stages], self._traffic[1], tiling)
        best = CpuCandidate(math.inf, body, order, (), None)
        ways = list(self._makespans(body, tiling, work))
        forced = [way for way in ways if way[0] and self.menus.forces([way[0]])]
        for threads, cycles in forced or ways:
            cycles = np.asarray(cycles * self.noise(tiling.shape))
            at = int(cycles.argmin())
            if cycles.flat[at] < best.cycles:
                place = np.unravel_index(at, cycles.shape or (1,) * len(menus) or (1,))
                steps = tuple(menu[i] for menu, i in zip(menus, place, strict=False))
                best = CpuCandidate(float(cycles.flat[at]), body, order, steps, threads)
        return best

    def kernel(self, candidate: CpuCandidate) -> CpuKernel:
        body, order, threads = candidate.body, candidate.strategy, candidate.threads
        tiling = Tiling(body.loops, [[step] for step in candidate.steps])
        layouts, stages = [], []
        for cost in self.stages.costs(body, vector_loop(order) if order else None, tiling):
            layout, cycles = min(cost.options, key=lambda option: option[1] * self.noise(()))
            layouts.append(layout)
            stages.append((cost.stage, cycles + cost.epilogue))
        work = _work(stages, self.traffic.cycles(body, tiling), tiling)
        cycles = next(c for t, c in self._makespans(body, tiling, work) if t == threads)

        steps = dict(zip(body.loops, candidate.steps, strict=True))
        bypass = [o for t in body.results if (o := self.traffic.bypass(t, body))]
        offers: list[Offer | None] = [order, threads, *bypass]
        stages_in_lanes = (
            s for s, layout in zip(body.stages, layouts, strict=True) if layout.vector
        )
        offers += {self.stages.lanes(s.terms or s.expressions): None for s in stages_in_lanes}
        for loop, extent in body.loops.items():
            menu = self.space.on_offer(Step, extent)
            offers.append(next((o for o in menu if o.step == steps[loop]), None))
        for loop, extent in body.loops.items():
            if loop != STREAM and varies(extent) and steps[loop] >= extent:
                # To take all of a typical extent is to take all of one that is somewhat longer.
                steps[loop] = min(most(extent), max(_AMPLE, 2 * steps[loop]))
                if most(extent) <= _WHOLE and _repeats_product(body, loop):
                    steps[loop] = most(extent)
        rules = (*(o.rule for o in offers if o), *(r for layout in layouts for r in layout.rules))
        return CpuKernel(
            body,
            steps,
            self.threads if threads else 1,
            threads.parts if isinstance(threads, SplitStream) else 1,
            (*body.rules, *rules),
            float(cycles) / self.target.rates.ghz * 1e-9,
            "memory" if work.memory_bound else "arithmetic",
            tuple(layouts),
            vector_loop(order),
            frozenset(offer.tensor for offer in bypass),
        )

    def _makespans(
        self, body: Body, tiling: Tiling, work: "_Work"
    ) -> Iterator[tuple[Threads | None, Amount]]:
        """The kernel's cycles from start to end, for each way to use the threads."""
        total = work.total
        yield None, _CALL + total
        cores, launch = min(self.threads, self.target.cores), self.target.rates.launch
        grid = [loop for loop in body.loops if loop != STREAM]
        for offer in self.space.on_offer(Threads, body.region):
            if isinstance(offer, ShareGrid) and grid:
                share = math.prod(tiling.step[loop] / body.loops[loop] for loop in grid)
                even = 1 / cores + share * (1 - 1 / cores)
                longest = np.minimum(np.ceil(tiling.tiles / cores) * share, even)
                yield offer, _CALL + launch + total * (longest + _JITTER * share)
            elif isinstance(offer, SplitStream) and not grid and _can_split(body):
                passes = len({stage.sweep for stage in body.stages if stage.streaming})
                blocks = np.ceil(tiling.blocks / offer.parts)
                parts = np.ceil(tiling.blocks / blocks)
                share = blocks * tiling.step[STREAM] / body.loops[STREAM]
                sums = sum(
                    tiling.volume(s.kept.values()) for s in body.stages if s.kind == "stream"
                )
                serial = work.outside + parts * (sums * 0.6 + 30)
                longest = np.minimum(np.ceil(parts / cores) * share, 1) + _JITTER * share
                yield offer, _CALL + launch * passes + serial + (total - work.outside) * longest


@dataclass(frozen=True)
class _Work:
    """Cycles over all tiles."""

    total: Amount
    outside: Amount  # of that, the arithmetic outside the stream
    memory_bound: Amount


def _work(
    stages: list[tuple[Stage, Amount]], traffic: tuple[Amount, Amount], tiling: Tiling
) -> _Work:
    outside = sum((cycles for stage, cycles in stages if not stage.streaming), _TILE)
    inside = sum(cycles for stage, cycles in stages if stage.streaming)
    outside, inside = outside * tiling.tiles, inside * (tiling.tiles * tiling.blocks)
    exposed = _EXPOSED_BY_PRODUCTS if any(stage.product for stage, _ in stages) else _EXPOSED
    total = _overlapped(outside + inside, traffic[0], exposed) + traffic[1]
    return _Work(total, outside, traffic[0] + traffic[1] > outside + inside)


def _overlapped(arithmetic: Amount, traffic: Amount, exposed: float) -> Amount:
    return np.maximum(arithmetic, traffic) + exposed * np.minimum(arithmetic, traffic)


def vector_loop(order: Order | None) -> int:
    return order.loop if isinstance(order, AlongLoop) else 0


def _may_gain(body: Body, loop: int) -> bool:
    for stage in body.stages:
        spans = [span for span in stage.spans.values() if not span.single]
        if stage.product and min(stage.product.shape[-2:]) <= 4:
            if any(span.loop == loop for span in spans):
                return True
        elif stage.product:  # its last axis is its columns, not the contracted one
            spans = [*spans[-1:], *spans[:-1]]
        if any(span.loop == loop for span in spans[:-1]):
            lo, hi = spans[-1].bounds(body.loops)
            if hi - lo < 24 or (stage.reduced and (stage.product or hi - lo < 200)):
                return True
    return False


def _repeats_product(body: Body, loop: int) -> bool:
    """Whether a second tile of the loop would compute some product again."""
    return any(
        s.product and all(span.loop != loop for span in s.kept.values()) for s in body.stages
    )


def _can_split(body: Body) -> bool:
    """A running maximum needs its blocks in order."""
    return STREAM in body.loops and all(stage.kind != "peak" for stage in body.stages)
