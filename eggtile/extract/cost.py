"""The predicted time of a kernel on a CPU, at every tiling on offer at once."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from eggtile.extract.access import scratch_strides, vector_variable
from eggtile.extract.nests import NestModel
from eggtile.extract.schedule import Body, Kernel, Layout, Stage
from eggtile.extract.tiling import Amount, Tiling
from eggtile.extract.traffic import TrafficModel
from eggtile.ir import expr as ex
from eggtile.ir.offers import STREAM, Offer, Space
from eggtile.ir.tensor import Input, Weight
from eggtile.options import Options

_TILE = 20  # cycles to set one up
_CALL = 30  # and a kernel
_EXPOSED = 0.6  # of the shorter of arithmetic and traffic, the share that the longer cannot hide
_JITTER = 0.2  # of a task, by which threads finish apart: cores are seldom equally fast

Noise = Callable[[tuple[int, ...]], Amount]  # factors of this shape, to scale costs by
Choices = tuple[Stage, list[tuple[Layout, Amount]]]  # a stage's layouts, each with its cycles


def lognormal(seed: int, spread: float) -> Noise:
    random = np.random.default_rng(seed)
    return lambda shape: random.lognormal(0, spread) * random.lognormal(0, spread, shape)


@dataclass(frozen=True)
class Priced:
    """A body, at its best steps and threads for one vector axis."""

    cycles: float
    body: Body
    order: Offer | None
    steps: tuple[int, ...]
    threads: Offer | None


class CostModel:
    def __init__(self, space: Space, options: Options, noise: Noise | None = None) -> None:
        self.space, self.target, self.threads = space, options.target, options.threads
        self.noise = noise or (lambda shape: 1.0)
        graph = space.graph
        resident = {*graph.outputs, *(t for t in graph.tensors if isinstance(t.op, Input | Weight))}
        self.nests = NestModel(space, self.target)
        self.traffic = TrafficModel(space, self.target, self.threads, sum(t.nbytes for t in resident))
        self._tilings: dict[tuple[tuple[int, int], ...], tuple[Tiling, list[list[int]]]] = {}

    def tiling(self, body: Body) -> tuple[Tiling, list[list[int]]]:
        """The steps on offer. Loops outside the grid's inner two take only their least and most."""
        key = tuple(body.loops.items())
        if key not in self._tilings:
            inner = [loop for loop in body.loops if loop != STREAM][-2:]
            menus = []
            for loop, extent in key:
                menu = sorted({o.fields[1] for o in self.space.meet("Loop", extent)} | {extent})
                menu = [step for step in menu if 0 < step <= extent]
                if loop == STREAM:
                    menu = menu[:-1] or menu
                menus.append(menu if loop in (*inner, STREAM) else menu[:1])
            self._tilings[key] = Tiling(body.loops, menus), menus
        return self._tilings[key]

    def price(self, body: Body, order: Offer | None) -> Priced:
        tiling, menus = self.tiling(body)
        best = (math.inf, 0, None)
        work = self._work(body, self._stages(body, order, tiling), tiling)
        for threads, cycles in self._makespans(body, tiling, work):
            cycles = np.broadcast_to(cycles * self.noise(tiling.shape), tiling.shape)
            at = int(cycles.argmin())
            if cycles.flat[at] < best[0]:
                best = (float(cycles.flat[at]), at, threads)  # type: ignore[assignment]
        place = np.unravel_index(best[1], tiling.shape) if menus else ()
        steps = tuple(menu[i] for menu, i in zip(menus, place, strict=True))
        return Priced(best[0], body, order, steps, best[2])

    def kernel(self, priced: Priced) -> Kernel:
        """The whole of the choice, with a layout for each stage."""
        body, threads = priced.body, priced.threads
        tiling = Tiling(body.loops, [[step] for step in priced.steps])
        chosen = [
            (stage, [min(options, key=lambda option: option[1] * self.noise(()))])
            for stage, options in self._stages(body, priced.order, tiling)
        ]
        layouts = tuple(options[0][0] for _, options in chosen)
        work = self._work(body, chosen, tiling)
        cycles = next(c for t, c in self._makespans(body, tiling, work) if t == threads)
        steps = dict(zip(body.loops, priced.steps, strict=True))
        bypass = [o for t in body.results if (o := self.traffic.bypass(t, body))]
        offers = [priced.order, threads, *bypass]
        for loop, extent in body.loops.items():
            menu = self.space.meet("Loop", extent)
            offers.append(next((o for o in menu if o.fields[1] == steps[loop]), None))
        rules = (*(o.rule for o in offers if o), *(r for layout in layouts for r in layout.rules))
        return Kernel(
            body,
            steps,
            layouts,
            vector_loop(priced.order),
            self.threads if threads else 1,
            threads.fields[1] if threads and threads.kind == "SplitStream" else 1,
            frozenset(offer.tensor for offer in bypass),
            (*body.rules, *rules),
            float(cycles) / self.target.rates.ghz * 1e-9,
            "memory" if work.traffic > work.inside + work.outside else "arithmetic",
        )

    def _stages(self, body: Body, order: Offer | None, tiling: Tiling) -> Iterator[Choices]:
        strides: dict[Stage, list[int]] = {}
        for stage in body.stages:
            exprs = (ex.walk([stage.term] if stage.term else []), ex.walk(stage.values))
            width = self.nests.lanes(exprs[0] or exprs[1]) if order else None
            lanes = width.fields[1] if width else 1
            vector = vector_variable(stage, body, vector_loop(order), lanes) if width else None
            if stage is not body.stages[-1]:
                strides[stage] = scratch_strides(stage, vector)
            yield stage, list(self.nests.options(stage, vector, lanes, strides, exprs, tiling))

    def _work(self, body: Body, stages: Iterable[Choices], tiling: Tiling) -> "_Work":
        cycles: list[Amount] = [_TILE, 0]  # outside the stream, and inside
        for stage, options in stages:
            least = options[0][1]
            for _, other in options[1:]:
                least = np.minimum(least, other)
            cycles[stage.streaming] = cycles[stage.streaming] + least
        held, moved = self.traffic.scratch(body, tiling)
        traffic = self.traffic.memory(body, tiling, held)
        traffic = traffic + moved * tiling.tiles * self.traffic.per_byte(held)
        return _Work(cycles[0] * tiling.tiles, cycles[1] * tiling.tiles * tiling.blocks, traffic)

    def _makespans(
        self, body: Body, tiling: Tiling, work: "_Work"
    ) -> Iterator[tuple[Offer | None, Amount]]:
        """The kernel's cycles from start to end, for each way to use the threads."""
        arithmetic = work.inside + work.outside
        total = np.maximum(arithmetic, work.traffic) + _EXPOSED * np.minimum(
            arithmetic, work.traffic
        )
        yield None, _CALL + total
        cores, launch = min(self.threads, self.target.cores), self.target.rates.launch
        grid = [loop for loop in body.loops if loop != STREAM]
        for offer in self.space.meet("Threads", body.region):
            if offer.kind == "ShareGrid" and grid:
                share = math.prod(tiling.step[loop] / body.loops[loop] for loop in grid)
                even = 1 / cores + share * (1 - 1 / cores)
                longest = np.minimum(np.ceil(tiling.tiles / cores) * share, even)
                yield offer, _CALL + launch + total * (longest + _JITTER * share)
            elif offer.kind == "SplitStream" and not grid and _can_split(body):
                passes = len({stage.sweep for stage in body.stages if stage.streaming})
                blocks = np.ceil(tiling.blocks / offer.fields[1])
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

    outside: Amount  # the stream
    inside: Amount
    traffic: Amount


def vector_loop(order: Offer | None) -> int:
    return order.fields[1] if order and order.kind == "AlongLoop" else 0


def _can_split(body: Body) -> bool:
    """A running maximum needs its blocks in order."""
    return STREAM in body.loops and all(stage.kind != "peak" for stage in body.stages)
