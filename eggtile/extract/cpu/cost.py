"""The predicted time of a kernel on a CPU, at every tiling on offer at once.

It takes a `Body`, and gives a `CpuCandidate` for each vector axis: the steps and the use of threads
that take the fewest cycles. Arithmetic (`arithmetic.py`) and traffic (`traffic.py`) overlap in
part, so 1,000 cycles of one and 500 of the other take 1,300. Threads then share that work, and the
*makespan* is the time until the last of them is done.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eggtile.extract.cpu import constants
from eggtile.extract.cpu.arithmetic import filling_cost, kernel_arithmetic
from eggtile.extract.cpu.constants import FITTED, Fitted
from eggtile.extract.cpu.stages import StageModel, lanes_of
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.cpu.traffic import Traffic, TrafficModel
from eggtile.extract.cuts import less_vain_cuts
from eggtile.extract.forcing import Menus
from eggtile.extract.model import Amount, Derive, Noise
from eggtile.extract.schedule import Body, CpuKernel, Cuts, Layout
from eggtile.ir.control import local_names
from eggtile.ir.custom import Language
from eggtile.ir.dtypes import carrier
from eggtile.ir.graph import Graph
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
from eggtile.ir.sized import Extent, most, typical, varies
from eggtile.ir.tensor import Input, Map, Matmul, Tensor, Update, View, Weight
from eggtile.options import Options


@dataclass(frozen=True)
class CpuCandidate:
    """A body, at its best steps and threads for one vector axis."""

    cycles: float
    body: Body
    strategy: Order | None  # the vector axis
    steps: tuple[int, ...]
    threads: Threads | None


class _KernelCycles(NamedTuple):
    """Over all tiles, on one thread."""

    total: Amount
    outside: Amount  # of that, the arithmetic outside the stream
    memory_bound: Amount


class CpuModel:
    language: Language = "llvm"

    def __init__(
        self,
        space: Space,
        options: Options,
        menus: Menus,
        noise: Noise | None,
        fitted: Fitted = FITTED,
    ) -> None:
        self.space, self.menus, self.fitted = space, menus, fitted
        self.target, self.threads = options.target, options.threads
        self.cores = min(self.threads, self.target.cores)
        self.noise = noise or (lambda shape: 1.0)
        resident_bytes = _resident_bytes(space.graph)
        self.stages = StageModel(space, self.target, fitted)
        self.traffic = TrafficModel(space, self.target, fitted, self.threads, resident_bytes)
        self._tilings: dict[tuple[tuple[int, Extent], ...], Tiling] = {}  # by a body's loops
        self._last_body: Body | None = None
        self._last_traffic = Traffic(0, 0)

    def floor(self, members: Iterable[Tensor], moved: Iterable[Tensor]) -> float:
        rates, cycles = self.target.rates, 0.0
        for t in members:
            vectors = typical(t.size) * carrier(t.dtype).itemsize / self.target.vector_bytes
            if isinstance(t.op, Matmul):
                dots = self.stages.dots.values() if t.args[0].dtype != t.dtype else ()
                rate = rates.fma * max([dot.speedup for dot in dots], default=1)
                cycles += vectors * typical(t.args[0].shape[-1]) * (constants.FLOOR_OF_FMA / rate)
            elif isinstance(t.op, Map):
                cycles += vectors * getattr(rates, FUNCTIONS[t.op.function].cost.value)
        size = sum(typical(t.nbytes) for t in moved)
        traffic = size * float(self.traffic.per_byte(max(size, self.traffic.resident)))
        return float(_overlapped(cycles, traffic, self.fitted.exposed_in_products)) / self.cores

    def memory_penalty(self, t: Tensor) -> float:
        size = typical(t.nbytes)
        is_large = size > self.target.l3 // constants.LARGE_INTERMEDIATES_IN_L3
        return constants.MEMORY_PENALTY * size if is_large else 0.0

    def prices(self, derive: Derive) -> Iterator[CpuCandidate]:
        plain = derive(0)
        for order in self._orders(plain):
            copies = vector_loop(order) in plain.copyable
            yield self._price(derive(vector_loop(order)) if copies else plain, order)

    def long_shots(self, body: Body) -> list[Order | None]:
        """No vectors at all; and every other vector axis, if there is a fold for it to help."""
        likely, folds = self._orders(body), any(stage.term for stage in body.stages)
        offers = self.space.on_offer(Order, body.region) if folds else ()
        others = (o for o in offers if isinstance(o, AlongLoop) and o.loop in body.loops)
        return [order for order in (*others, None) if order not in likely]

    def price(self, derive: Derive, strategy: Order | None) -> CpuCandidate:
        return self._price(derive(vector_loop(strategy)), strategy)

    def kernel(self, candidate: CpuCandidate) -> CpuKernel:
        order, threads = candidate.strategy, candidate.threads
        steps = dict(zip(candidate.body.loops, candidate.steps, strict=True))
        body = less_vain_cuts(candidate.body, steps)
        tiling = Tiling(body.loops, [[step] for step in candidate.steps])
        layouts, stages = [], []
        for cost in self.stages.costs(body, vector_loop(order) if order else None, tiling):
            best = min(cost.layouts, key=lambda each: each.cycles * self.noise(()))
            layouts.append(best.layout)
            stages.append(best.cycles + cost.epilogue)
        bypasses = self.traffic.bypasses(body)
        bypassed = frozenset(offer.tensor for offer in bypasses)
        work = self._total(body, tiling, stages, self.traffic.cycles(body, tiling, bypassed))

        filling = None
        if body.cuts.filling:
            filling = min(
                filling_cost(self.stages, body, tiling).layouts, key=lambda each: each.cycles
            ).layout
        offers = [order, threads, *bypasses, *self._lanes_and_steps(body, layouts, steps)]
        rules = [*body.rules, *(offer.rule for offer in offers if offer)]
        rules += [rule for layout in layouts for rule in layout.rules]
        return CpuKernel(
            body=body,
            steps=_with_room_to_grow(body, steps),
            threads=self.threads if threads else 1,
            parts=_parts(threads),
            rules=tuple(rules),
            seconds=self._seconds(self._makespan(body, tiling, work, threads)),
            bound="memory" if work.memory_bound else "arithmetic",
            layouts=tuple(layouts),
            vector_loop=vector_loop(order),
            bypass=bypassed,
            filling=filling,
        )

    def seconds(self, kernel: CpuKernel) -> float:
        """The time of a kernel of fixed sizes, with every choice left as it is. It may be the
        choice of a model with other `Fitted` prices, over the same space."""
        body = kernel.body
        tiling = Tiling(body.loops, [[kernel.steps[loop]] for loop in body.loops])
        in_lanes = any(layout.vector for layout in kernel.layouts)
        costs = self.stages.costs(body, kernel.vector_loop if in_lanes else None, tiling)
        stages = [
            dict(cost.layouts)[layout] + cost.epilogue
            for cost, layout in zip(costs, kernel.layouts, strict=True)
        ]
        work = self._total(body, tiling, stages, self.traffic.cycles(body, tiling, kernel.bypass))
        taken = (o for o in self._threads(body) if o.rule in kernel.rules)
        threads = next((o for o in taken if _parts(o) == kernel.parts), None)
        return self._seconds(self._makespan(body, tiling, work, threads))

    # ---- What there is to choose from

    def _orders(self, body: Body) -> list[Order | None]:
        """The vector axes worth a price. Another than the last can only help a reduction, or
        where the last is short."""
        last = self.space.on_offer(AlongLast, body.region)
        others = [
            offer
            for offer in self.space.on_offer(AlongLoop, body.region)
            if offer.loop in list(body.loops)[-constants.VECTOR_LOOPS :]
            and typical(body.loops[offer.loop]) >= constants.LEAST_VECTOR_LOOP
            and (not last or _may_gain(body, offer.loop))
        ]
        return [*last, *others] or [None]

    def _threads(self, body: Body) -> list[Threads]:
        """Threads share the grid, or else split the stream."""
        offers = self.space.on_offer(Threads, body.region)
        if any(loop != STREAM for loop in body.loops):
            return [offer for offer in offers if isinstance(offer, ShareGrid)]
        return [
            offer for offer in offers if isinstance(offer, SplitStream) and STREAM in body.loops
        ]

    def _tiling(self, body: Body) -> Tiling:
        key = tuple(body.loops.items())
        if key not in self._tilings:
            menus = [self.menus.steps(loop, body.loops) for loop in body.loops]
            self._tilings[key] = Tiling(body.loops, menus)
        return self._tilings[key]

    def _lanes_and_steps(
        self, body: Body, layouts: Sequence[Layout], steps: Mapping[int, int]
    ) -> list[Offer | None]:
        """The offers that a kernel took for those."""
        lanes = [
            lanes_of(stage, body)
            for stage, layout in zip(body.stages, layouts, strict=True)
            if layout.vector
        ]
        taken: list[Offer | None] = [*dict.fromkeys(lanes)]
        for loop, extent in body.loops.items():
            menu = self.space.on_offer(Step, extent)
            taken.append(next((o for o in menu if o.step == steps[loop]), None))
        return taken

    # ---- Pricing

    def _price(self, body: Body, order: Order | None) -> CpuCandidate:
        tiling = self._tiling(body)
        if body is not self._last_body:  # its traffic is the same for each vector axis
            bypassed = {offer.tensor for offer in self.traffic.bypasses(body)}
            self._last_body, self._last_traffic = body, self.traffic.cycles(body, tiling, bypassed)
        costs = self.stages.costs(body, vector_loop(order) if order else None, tiling)
        stages = [cost.least + cost.epilogue for cost in costs]
        work = self._total(body, tiling, stages, self._last_traffic)

        offers = self._threads(body)
        forced: list[Threads | None] = [o for o in offers if self.menus.forces([o])]
        best = CpuCandidate(math.inf, body, order, (), None)
        for threads in forced or [None, *offers]:
            makespan = self._makespan(body, tiling, work, threads)
            cycles = np.asarray(makespan * self.noise(tiling.shape))
            at = int(cycles.argmin())
            if (least := float(cycles.flat[at])) < best.cycles:
                best = CpuCandidate(least, body, order, tiling.steps_at(at), threads)
        return best

    def _total(
        self, body: Body, tiling: Tiling, stages: Sequence[Amount], traffic: Traffic
    ) -> _KernelCycles:
        """`stages` has the cycles for one run of each."""
        fitted = self.fitted
        outside, arithmetic, kept = kernel_arithmetic(self.stages, body, tiling, stages)
        if body.cuts != Cuts():
            once = np.minimum(traffic.once, traffic.memory)
            traffic = Traffic(once + (traffic.memory - once) * kept, traffic.scratch * kept)
        multiplies = any(stage.product for stage in body.stages)
        exposed = fitted.exposed_in_products if multiplies else fitted.exposed
        total = _overlapped(arithmetic, traffic.memory, exposed) + traffic.scratch
        return _KernelCycles(total, outside, traffic.memory + traffic.scratch > arithmetic)

    def _makespan(
        self, body: Body, tiling: Tiling, work: _KernelCycles, threads: Threads | None
    ) -> Amount:
        """`share` is one task's fraction of the work, and `longest` the busiest thread's."""
        fitted, cores, launch = self.fitted, self.cores, self.target.rates.launch
        match threads:
            case ShareGrid():
                grid = [loop for loop in body.loops if loop != STREAM]
                share = math.prod(tiling.step[loop] / tiling.loops[loop] for loop in grid)
                even = 1 / cores + share * (1 - 1 / cores)
                longest = np.minimum(np.ceil(tiling.tiles / cores) * share, even)
                return fitted.kernel_call + launch + work.total * (longest + fitted.jitter * share)
            case SplitStream():
                passes = len({stage.sweep for stage in body.stages if stage.streaming})
                blocks = np.ceil(tiling.blocks / threads.parts)
                parts = np.ceil(tiling.blocks / blocks)
                share = blocks * tiling.step[STREAM] / tiling.loops[STREAM]
                accumulators = (s for s in body.stages if s.kind in ("stream", "running"))
                sums = sum(tiling.volume(stage.kept.values()) for stage in accumulators)
                again = parts / cores if any(stage.history for stage in body.stages) else 1
                serial = work.outside * again + parts * (
                    sums * fitted.merge_element + fitted.merge_part
                )
                longest = np.minimum(np.ceil(parts / cores) * share, 1) + fitted.jitter * share
                parallel = (work.total - work.outside) * longest
                return fitted.kernel_call + launch * passes + serial + parallel
        return fitted.kernel_call + work.total

    def _seconds(self, cycles: Amount) -> float:
        return float(cycles) / self.target.rates.ghz * 1e-9


def _resident_bytes(graph: Graph) -> int:
    """Of its inputs, weights and results. A loop's body may touch only a moving part of some."""
    whole = {*graph.outputs, *(t for t in graph.tensors if isinstance(t.op, Input | Weight))}
    moving = {t for t in graph.tensors if isinstance(t.op, View | Update) and local_names(t)}
    if not moving:
        return sum(typical(t.nbytes) for t in whole)
    parts: dict[Tensor, int] = defaultdict(int)
    for t in graph.tensors:
        for n, operand in enumerate(t.args):
            part = t.args[1] if isinstance(t.op, Update) else t
            parts[operand] += typical((part if t in moving and n == 0 else operand).nbytes)
    updated = {t for t in moving if isinstance(t.op, Update)}
    return sum(min(typical(t.nbytes), parts.get(t, typical(t.nbytes))) for t in whole - updated)


def _overlapped(arithmetic: Amount, traffic: Amount, exposed: float) -> Amount:
    return np.maximum(arithmetic, traffic) + exposed * np.minimum(arithmetic, traffic)


def vector_loop(order: Order | None) -> int:
    return order.loop if isinstance(order, AlongLoop) else 0


def _parts(threads: Threads | None) -> int:
    return threads.parts if isinstance(threads, SplitStream) else 1


def _with_room_to_grow(body: Body, chosen: Mapping[int, int]) -> dict[int, int]:
    """To take all of a named loop's typical extent is to take all of one somewhat longer."""
    steps = dict(chosen)
    for loop, extent in body.loops.items():
        if loop != STREAM and varies(extent) and steps[loop] >= typical(extent):
            steps[loop] = min(most(extent), max(constants.LEAST_NAMED_STEP, 2 * steps[loop]))
            if most(extent) <= constants.LONGEST_UNCUT and _repeats_product(body, loop):
                steps[loop] = most(extent)
    return steps


def _may_gain(body: Body, loop: int) -> bool:
    """Whether some stage may be quicker with its lanes along this loop than along its last axis."""
    for stage in body.stages:
        spans = [span for span in stage.spans.values() if not span.single]
        if stage.product and min(map(typical, stage.product.shape[-2:])) <= constants.THIN_PRODUCT:
            if any(span.loop == loop for span in spans):
                return True
        elif stage.product:  # its last axis is its columns, not the contracted one
            spans = [*spans[-1:], *spans[:-1]]
        if any(span.loop == loop for span in spans[:-1]):
            lo, hi = spans[-1].bounds(body.loops)
            short = constants.SHORT_FOLDED_ROW if stage.reduced else constants.SHORT_ROW
            if typical(hi - lo) < short or (stage.reduced and stage.product):
                return True
    return False


def _repeats_product(body: Body, loop: int) -> bool:
    """Whether a second tile of the loop would compute some product again."""
    return any(
        s.product and all(span.loop != loop for span in s.kept.values()) for s in body.stages
    )
