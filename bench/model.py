"""Check the cost model: predicted against measured time, over many schedules of each workload.

    python -m bench.model [names ...] [--schedules 16] [--out bench/results]

The schedules are those that tuning would try if the model erred twice as much as it supposes.
"""

import argparse
import itertools
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

import eggtile as et
from bench.suite import Workload
from bench.variety import VARIETY
from bench.workloads import WORKLOADS
from eggtile.compilation import compiler_for
from eggtile.extract.schedule import Plan
from eggtile.extract.tune import Explorer
from eggtile.frontends import trace_expression
from eggtile.ir.offers import Space
from eggtile.ir.signature import Traced
from eggtile.options import Options
from eggtile.runtime.launchers import Launcher
from eggtile.runtime.loader import load

SUITE = {**WORKLOADS, **VARIETY}
RESULTS = Path(__file__).parent / "results"
SPREAD = 0.3  # of the noise in the model's costs, as a logarithm
SECONDS = 3  # of timing, in each race
NEAR = 1.1  # the target: the default schedule takes at most this share of the best one's time


class Timings(NamedTuple):
    """Some schedules of one workload, with all that it takes to price them again."""

    space: Space
    options: Options
    plans: list[Plan]  # the default first
    seconds: list[float]  # measured, of each


class Result(TypedDict):
    """One workload's entry in model.json."""

    predicted: list[float]
    measured: list[float]
    rank: float  # their rank correlation
    loss: float  # the default's time over the best schedule's


def trace(workload: Workload) -> Traced:
    tensors = [et.tensor(name, shape, workload.dtype) for name, shape in workload.inputs.items()]
    return trace_expression(workload.fn(np, *tensors, *workload.data()[1]))


def draw(traced: Traced, options: Options, count: int) -> tuple[Space, list[Plan]]:
    """All that is on offer, and up to so many plans from it, the default first."""
    compiler = compiler_for(options)
    space, _ = compiler.offer(compiler.rewrite(traced.graph))
    explorer = Explorer(compiler.planner(space))
    others = (plan for _, plan in explorer.plans(SPREAD))
    return space, [explorer.best, *itertools.islice(others, count - 1)]


def measure(workload: Workload, count: int, seconds: float = SECONDS) -> tuple[Timings, float]:
    """The timings of up to so many plans, and the default's time over the best one's."""
    traced, options = trace(workload), Options().unguarded()
    space, plans = draw(traced, options, count)
    compiler, (inputs, _) = compiler_for(options), workload.data()
    programs = [load(compiler.emit(plan, traced.graph), traced) for plan in plans]
    times = race(programs, inputs, seconds)
    # The least of many noisy times is too low, so the winner meets the default again.
    winner = int(np.argmin(times))
    default, best = race([programs[0], programs[winner]], inputs, seconds) if winner else (1, 1)
    return Timings(space, options, plans, times), max(1, default / best)


def race(programs: list[Launcher], inputs: list[np.ndarray], seconds: float) -> list[float]:
    """The programs take turns. Each figure is the 15th percentile of a program's calls."""
    times: list[list[float]] = [[] for _ in programs]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for program, taken in zip(programs, times, strict=True):
            for _ in range(3):
                start = time.perf_counter()
                program.run(*inputs)
                taken.append(time.perf_counter() - start)
    return [float(np.quantile(taken, 0.15)) for taken in times]


def rank_correlation(a: Sequence[float], b: Sequence[float]) -> float:
    ranks = [np.argsort(np.argsort(x)) for x in (a, b)]
    return float(np.corrcoef(*ranks)[0, 1])


def median_error(log_errors: np.ndarray) -> float:
    """As a factor, in either direction."""
    return float(np.exp(np.median(abs(log_errors))))


def plot(results: dict[str, Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 6), layout="constrained")
    axes = figure.subplots()
    for result in results.values():
        predicted, measured = (np.array(result[key]) * 1e3 for key in ("predicted", "measured"))
        (points,) = axes.loglog(predicted, measured, ".", markersize=4, alpha=0.6)
        axes.loglog(predicted[0], measured[0], "o", color=points.get_color(), mec="black", ms=5)
    axes.axline((1, 1), (10, 10), color="grey", linewidth=0.8)
    title = "A colour for each workload; a ring for its default schedule"
    axes.set(xlabel="predicted, ms", ylabel="measured, ms", title=title)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="name", help="workloads; all by default")
    parser.add_argument("--schedules", type=int, default=16)
    parser.add_argument("--out", type=Path, default=RESULTS)
    args = parser.parse_args()
    if unknown := set(args.names) - SUITE.keys():
        parser.error(f"no workload is named {min(unknown)}")

    results: dict[str, Result] = {}
    for name in args.names or SUITE:
        timings, loss = measure(SUITE[name], args.schedules)
        predicted, measured = [plan.seconds for plan in timings.plans], timings.seconds
        rank = rank_correlation(predicted, measured)
        results[name] = Result(predicted=predicted, measured=measured, rank=rank, loss=loss)
        print(f"{name:22} rank correlation {rank:5.2f}   default over best {loss:.2f}", flush=True)

    predicted, measured, ranks, losses = (
        np.hstack([result[key] for result in results.values()])
        for key in ("predicted", "measured", "rank", "loss")
    )
    far = [name for name, result in results.items() if result["loss"] > NEAR]
    print(f"\n{len(measured)} schedules of {len(results)} workloads")
    print(f"rank correlation: {rank_correlation(predicted, measured):.2f} over all,", end=" ")
    print(f"{np.median(ranks):.2f} within the median workload")
    print(f"median error: a factor of {median_error(np.log(measured / predicted)):.2f}")
    print(f"default over best: {np.exp(np.log(losses).mean()):.3f} (geometric mean)")
    print(f"over {NEAR}: {', '.join(far) or 'none'}")
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "model.json").write_text(json.dumps(results, indent=1))
    plot(results, args.out / "model.png")


if __name__ == "__main__":
    main()
