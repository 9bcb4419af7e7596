"""Check the cost model: predicted against measured time, over many schedules of each workload.

    python -m bench.model [names ...] [--schedules 16] [--out bench/results]

The schedules are those that tuning would try if the model erred twice as much as it supposes.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import numpy as np

import eggtile as et
from bench.suite import Workload
from bench.variety import VARIETY
from bench.workloads import WORKLOADS
from eggtile.compilation import compiler_for
from eggtile.extract.schedule import Plan
from eggtile.extract.tune import Explorer
from eggtile.frontends import trace_expression
from eggtile.options import Options
from eggtile.runtime.launchers import Launcher
from eggtile.runtime.loader import load

SPREAD = 0.3
SECONDS = 3  # of timing, in each of two heats
NEAR = 1.1  # the target: the default schedule takes at most this share of the best one's time


def measure(workload: Workload, count: int) -> tuple[list[Plan], list[float], float]:
    """Plans, the default first; each one's seconds; and the default's over the best one's."""
    inputs, weights = workload.data()
    values = dict(zip(workload.inputs, inputs, strict=True))
    tensors = [et.tensor(name, x.shape, x.dtype) for name, x in values.items()]
    traced, options = trace_expression(workload.fn(np, *tensors, *weights)), Options()
    compiler = compiler_for(options.unguarded())
    explorer = Explorer(compiler.planner(compiler.offer(compiler.rewrite(traced.graph))[0]))
    others = (plan for _, plan in explorer.plans(SPREAD))
    plans = [explorer.best, *itertools.islice(others, count - 1)]
    programs = [load(compiler.emit(plan, traced.graph), traced) for plan in plans]
    times = race(programs, inputs)
    # The least of many noisy times is too low, so the winner meets the default again.
    winner = int(np.argmin(times))
    default, best = race([programs[0], programs[winner]], inputs) if winner else (1, 1)
    return plans, times, max(1, default / best)


def race(programs: list[Launcher], inputs: list[np.ndarray]) -> list[float]:
    """The programs take turns. Each figure is the 15th percentile of a program's calls."""
    times: list[list[float]] = [[] for _ in programs]
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        for program, taken in zip(programs, times, strict=True):
            for _ in range(3):
                start = time.perf_counter()
                program.run(*inputs)
                taken.append(time.perf_counter() - start)
    return [float(np.quantile(taken, 0.15)) for taken in times]


def rank_correlation(a: list[float], b: list[float]) -> float:
    ranks = [np.argsort(np.argsort(x)) for x in (a, b)]
    return float(np.corrcoef(*ranks)[0, 1])


def plot(results: dict[str, dict], path: Path) -> None:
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
    suite = {**WORKLOADS, **VARIETY}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="name", help="workloads; all by default")
    parser.add_argument("--schedules", type=int, default=16)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    if unknown := set(args.names) - suite.keys():
        parser.error(f"no workload is named {min(unknown)}")

    results = {}
    for name in args.names or suite:
        plans, measured, loss = measure(suite[name], args.schedules)
        predicted = [plan.seconds for plan in plans]
        rank = rank_correlation(predicted, measured)
        results[name] = {"predicted": predicted, "measured": measured, "rank": rank, "loss": loss}
        print(f"{name:22} rank correlation {rank:5.2f}   default over best {loss:.2f}", flush=True)

    predicted, measured, ranks, losses = (
        np.hstack([result[key] for result in results.values()])
        for key in ("predicted", "measured", "rank", "loss")
    )
    far = [name for name, result in results.items() if result["loss"] > NEAR]
    print(f"\n{len(measured)} schedules of {len(results)} workloads")
    print(f"rank correlation: {rank_correlation(predicted, measured):.2f} over all,", end=" ")
    print(f"{np.median(ranks):.2f} within the median workload")
    print(f"median error: a factor of {np.exp(np.median(abs(np.log(measured / predicted)))):.2f}")
    print(f"default over best: {np.exp(np.log(losses).mean()):.3f} (geometric mean)")
    print(f"over {NEAR}: {', '.join(far) or 'none'}")
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "model.json").write_text(json.dumps(results, indent=1))
    plot(results, args.out / "model.png")


if __name__ == "__main__":
    main()
