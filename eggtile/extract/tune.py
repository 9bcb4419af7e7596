"""Measuring the model's best few schedules, to keep the one that is really fastest.

It takes a `Planner` and some seconds, and gives a `Plan`. Rivals come from pricing again with noise
in the costs, so they are the schedules that the model cannot tell from its best. A rival with
64 x 256 tiles replaces one with 128 x 128 if it gives the same results and wins two races running.
"""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from numpy.random import default_rng
from tqdm import tqdm

from eggtile.extract.model import lognormal
from eggtile.extract.plan import Planner
from eggtile.extract.schedule import GpuKernel, Kernel, Plan
from eggtile.ir.dtypes import NDArray, kind
from eggtile.ir.sized import typical
from eggtile.ir.strides import Strided
from eggtile.ir.tensor import Tensor
from eggtile.process import forks
from eggtile.process.interrupts import interruptible

Timer = Callable[[], float]  # runs a program, and gives the seconds that it took


class Runnable(Protocol):
    def run(self, *inputs: NDArray) -> Sequence[NDArray]: ...
    def timer(self, *inputs: NDArray) -> Timer: ...


_SPREAD = 0.15  # about how far the model errs, as a logarithm
_DRAWS = 4  # of alternatives for each kernel, in a round
_MARGIN = 0.98  # a challenger must take less than this share, twice running
_NOTABLE = 0.03  # of the program's time, below which a kind of kernel is left alone
_BARREN = 3  # rounds with no new schedule, after which there are taken to be none
_LONG = 0.05  # seconds: a longer run goes where Ctrl-C need not wait for it


class _Bar(tqdm):  # type: ignore[type-arg]
    """Unlike a plain one, it leaves no thread behind, and does not touch `multiprocessing`."""

    monitor_interval = 0


_Bar.set_lock(forks.lock())


@dataclass(frozen=True)
class Tuning:
    budget: float = 0  # seconds
    measured: int = 0  # schedules
    rejected: int = 0  # of those, for results that differ
    default_seconds: float = 0
    best_seconds: float = 0


def tune(planner: Planner, load: Callable[[Plan], Runnable], budget: float) -> tuple[Plan, Tuning]:
    """`load` compiles a plan."""
    start = time.perf_counter()
    inputs = interruptible(sample_inputs, planner.space.graph.inputs)
    explorer = Explorer(planner)
    program = load(explorer.best)

    def fresh() -> list[NDArray]:
        """As the code takes them, and with those that it overwrites its own."""
        own = list(inputs)
        for _, i in planner.donated:
            own[i] = own[i].copy()
        for i, strides in planner.strides:
            lying = Strided(own[i].shape, strides)
            own[i] = lying.within(lying.spread(own[i], np.empty(lying.footprint, own[i].dtype)))
        return own

    expected, default = interruptible(program.run, *fresh()), _timer(program, fresh())
    best = default
    measured, rejected = 1, 0
    bar = "{desc}: {bar} {n:.0f}/{total:.0f} s{postfix}"
    with _Bar(desc="tuning", total=budget, bar_format=bar, disable=None, leave=False) as progress:
        for owner, plan in explorer.plans(_SPREAD):
            if time.perf_counter() - start > budget:
                break
            program = load(plan)
            measured += 1
            if not interruptible(_gives, program, fresh(), expected):
                rejected += 1
            elif _beats(challenger := _timer(program, fresh()), best):
                best = challenger
                explorer.adopt(owner, plan)
            progress.set_postfix_str(f"{measured} schedules", refresh=False)
            progress.update(min(budget, time.perf_counter() - start) - progress.n)
    before, after = race([default, best])
    return explorer.best, Tuning(
        budget, measured, rejected, before, before if best is default else after
    )


class Explorer:
    """Plans near the best so far: with one kind of kernel changed, or with another fusion."""

    def __init__(self, planner: Planner) -> None:
        self.planner, self.best = planner, planner.plan()
        self._seen = {_identity(self.best)}
        self._seeds = itertools.count()

    def adopt(self, planner: Planner, plan: Plan) -> None:
        self.planner, self.best = planner, plan

    def plans(self, spread: float) -> Iterator[tuple[Planner, Plan]]:
        """Each new plan, and the planner that has its kernel boundaries."""
        barren = 0
        while barren < _BARREN:
            barren += 1
            for planner, plan in self._round(spread):
                if _identity(plan) not in self._seen:
                    self._seen.add(_identity(plan))
                    barren = 0
                    yield planner, plan

    def _round(self, spread: float) -> Iterator[tuple[Planner, Plan]]:
        planner, launches = self.planner, self.best.launches
        alike = defaultdict(list)  # equal layers change together
        for at, placed in enumerate(planner.groups):
            if not placed.group.is_custom and at + 1 not in planner.options.schedule:
                alike[placed.group.key].append(at)

        def draw(at: int, seed: int) -> list[Kernel]:
            return planner.alternatives(planner.groups[at].group, lognormal(seed, spread), 3)

        changes = []
        for places in alike.values():
            now = launches[places[0]].kernel.seconds
            if now * len(places) > _NOTABLE * self.best.seconds:
                for seed in itertools.islice(self._seeds, _DRAWS):
                    drawn = enumerate(draw(places[0], seed))
                    changes += [(kernel.seconds / now, places, seed, n) for n, kernel in drawn]
        for _, places, seed, n in sorted(changes)[: len(changes) * 2 // 3 + 1]:
            changed = list(self.best.launches)
            for at in places:
                changed[at] = replace(changed[at], kernel=draw(at, seed)[n], runner_up=None)
            yield planner, replace(self.best, launches=tuple(changed))
        if not planner.options.schedule:  # which names kernels by number
            noise = lognormal(next(self._seeds), spread)
            memory = planner.donated, planner.strides
            other = Planner(
                planner.space, planner.options, planner.make_model, noise, None, *memory
            )
            yield other, other.plan()


def _identity(plan: Plan) -> tuple[object, ...]:
    kernels = (launch.kernel for launch in plan.launches)
    return tuple(
        (
            k.body.results,
            k.body.region,
            *k.steps.items(),
            k.layouts,
            k.threads,
            k.parts,
            k.slots if isinstance(k, GpuKernel) else 1,
        )
        for k in kernels
    )


def sample_inputs(inputs: Sequence[Tensor]) -> list[NDArray]:
    """Positive and near 1, so that most functions are defined and sums do not cancel."""
    random = default_rng(0)
    samples = (random.random([*map(typical, t.shape)], "float32") + 0.5 for t in inputs)
    return [np.asarray(x).astype(t.dtype) for x, t in zip(samples, inputs, strict=True)]


def race(timers: Sequence[Timer], rounds: int = 5) -> list[float]:
    """Each one's median seconds a run. They take turns, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(rounds):
        for timer, taken in zip(timers, times, strict=True):
            timer()
            start, runs = time.perf_counter(), [timer()]
            while time.perf_counter() - start < 2e-3:
                runs.append(timer())
            taken.append(statistics.fmean(runs))
    return [statistics.median(taken) for taken in times]


def _timer(program: Runnable, inputs: Sequence[NDArray]) -> Timer:
    timer = program.timer(*inputs)
    return partial(interruptible, timer) if interruptible(timer) > _LONG else timer


def _gives(program: Runnable, inputs: Sequence[NDArray], expected: Sequence[NDArray]) -> bool:
    return all(map(_agree, program.run(*inputs), expected))


def _beats(challenger: Timer, holder: Timer) -> bool:
    races = (race([challenger, holder], 3) for _ in range(2))
    return all(new < _MARGIN * old for new, old in races)


def _agree(got: NDArray, want: NDArray) -> bool:
    if kind(want.dtype) != "f":
        return bool(np.array_equal(got, want))
    tolerance = {2: 2e-2, 4: 1e-3, 8: 1e-9}[want.itemsize]
    got, want = got.astype(float), want.astype(float)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return bool(np.allclose(got, want, tolerance, tolerance * scale, equal_nan=True))
