"""Fit the CPU cost model's prices (`Fitted`, in eggtile/extract/cpu/constants.py) to timings.

    python -m bench.fit.costs                                  # every workload and price
    python -m bench.fit.costs softmax matmul --prices jump write --hold-out matmul

It times many schedules of each workload, unless the file of timings has them already. Then it looks
for the prices under which the model explains those timings best. Each trial prices the same
schedules again, with none of their choices made anew. It prints the old and new prices, and changes
no source.
"""

import argparse
import math
import pickle
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from scipy.optimize import least_squares
from tqdm import tqdm

from bench import model
from bench.model import SUITE, Timings, median_error, rank_correlation
from bench.suite import SIZES
from eggtile.extract.cpu.constants import FITTED, Fitted
from eggtile.extract.cpu.cost import CpuModel
from eggtile.extract.forcing import Menus

UNITS = {field.name: get_args(field.type)[1] for field in fields(Fitted)}
RANKING = 3  # the weight of an error among one workload's schedules, over that of a plain error
INERTIA = 0.2  # the weight of a price's change, so that one which the timings hardly show stays put
OUTLIER = 0.3  # a weighted error, past which it counts by its size and not its square
FURTHEST = 4  # the factor by which a price may change
HELD_OUT = 4  # by default, one workload in so many is left out of the fit, to test it
LEAST_RANKED = 3  # schedules that a workload needs for a rank correlation


class Accuracy(NamedTuple):
    error: float  # the median factor between a prediction and its timing
    error_within: float  # the same, once each workload's common factor is taken out
    rank: float  # the mean, over workloads, of the rank correlation among their schedules


def predict(timings: Timings, fitted: Fitted) -> np.ndarray:
    """Each plan's seconds under these prices."""
    space, options = timings.space, timings.options
    priced = CpuModel(space, options, Menus(space, force=()), noise=None, fitted=fitted)
    kernels = {launch.kernel for plan in timings.plans for launch in plan.launches}
    seconds = {kernel: priced.seconds(kernel) for kernel in kernels}  # plans share most of them
    return np.array([sum(seconds[each.kernel] for each in p.launches) for p in timings.plans])


def log_errors(timings: Timings, fitted: Fitted) -> np.ndarray:
    return np.log(predict(timings, fitted) / timings.seconds)


def fit(
    workloads: Sequence[Timings], names: Sequence[str], steps: int, inertia: float = INERTIA
) -> Fitted:
    """Least squares over the logarithms of the named prices, from today's values.

    The compiler only compares schedules of one program, so their order matters most. Order has no
    gradient. What stands for it is each log error less the mean of its workload's, which is zero
    when every ratio between that workload's schedules is right.
    """

    def changed(logs: np.ndarray) -> Fitted:
        pairs = zip(names, logs, strict=True)
        return replace(FITTED, **{name: getattr(FITTED, name) * math.exp(x) for name, x in pairs})

    def residuals(logs: np.ndarray) -> np.ndarray:
        progress.update()
        fitted = changed(logs)
        errors = [log_errors(timings, fitted) for timings in workloads]
        within = [RANKING * (e - e.mean()) for e in errors]
        return np.concatenate([*errors, *within, inertia * logs])

    bounds = -math.log(FURTHEST), [math.log(_most_growth(name)) for name in names]
    trials = steps * (len(names) + 1)  # at most: each step takes a difference for each price
    with tqdm(desc="fitting", total=trials, disable=None, leave=False) as progress:
        start = np.zeros(len(names))
        found = least_squares(
            residuals, start, bounds=bounds, loss="soft_l1", f_scale=OUTLIER, max_nfev=steps
        )
    return changed(found.x)


def _most_growth(name: str) -> float:
    return min(FURTHEST, 1 / getattr(FITTED, name)) if UNITS[name] == "fraction" else FURTHEST


def accuracy(workloads: Sequence[Timings], fitted: Fitted) -> Accuracy:
    errors, ranks = [], []
    for timings in workloads:
        predicted = predict(timings, fitted)
        errors.append(np.log(predicted / timings.seconds))
        if len(predicted) >= LEAST_RANKED:
            ranks.append(rank_correlation(predicted, timings.seconds))
    return Accuracy(
        error=median_error(np.concatenate(errors)),
        error_within=median_error(np.concatenate([e - e.mean() for e in errors])),
        rank=float(np.mean(ranks)) if ranks else math.nan,
    )


# ---- The file of timings


class _WithoutWeights(pickle.Pickler):
    """No price depends on a constant's values, so arrays become zeros, which take no room."""

    def reducer_override(self, obj: object) -> object:
        if isinstance(obj, np.ndarray) and obj.ndim:
            return np.broadcast_to, (np.zeros((), obj.dtype), obj.shape)
        return NotImplemented


def save(timed: dict[str, Timings], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")  # so that Ctrl-C loses no earlier timings
    with partial.open("wb") as file:
        _WithoutWeights(file).dump(timed)
    partial.replace(path)


def load(path: Path) -> dict[str, Timings]:
    return pickle.loads(path.read_bytes()) if path.exists() else {}


# ---- The command


def report(new: Fitted, names: Sequence[str], sets: dict[str, list[Timings]]) -> None:
    print(f"{'price':24}{'old':>8}{'new':>8}  unit")
    for name in names:
        print(f"{name:24}{getattr(FITTED, name):8.3g}{getattr(new, name):8.3g}  {UNITS[name]}")
    print(f"\n{'workloads':24}{'prices':>8}{'error':>8}{'within':>8}{'rank':>8}")
    for title, workloads in sets.items():
        if not workloads:
            continue
        for age, fitted in (("old", FITTED), ("new", new)):
            figures = "".join(f"{figure:8.2f}" for figure in accuracy(workloads, fitted))
            print(f"{f'{len(workloads)} {title}':24}{age:>8}{figures}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="name", help="workloads; all by default")
    add("--hold-out", nargs="*", metavar="NAME", help="of those; by default every fourth")
    add("--prices", nargs="+", choices=UNITS, default=[*UNITS], metavar="NAME", help="to fit")
    add("--steps", type=int, default=10, help="of the fit, at most")
    add("--timings", type=Path, help="by default bench/results/costs-SIZE.pickle")
    add("--size", choices=SIZES, default="normal", help="of the workloads that are timed")
    add("--schedules", type=int, default=16, help="to time, of each")
    add("--seconds", type=float, default=model.SECONDS, help="of timing, for each")
    args = parser.parse_args(argv)
    names = list(dict.fromkeys(args.names or SUITE))
    held_out = names[HELD_OUT - 1 :: HELD_OUT] if args.hold_out is None else args.hold_out
    if unknown := set(names) - SUITE.keys():
        parser.error(f"no workload is named {min(unknown)}")
    if not set(held_out) < set(names):
        parser.error("--hold-out must name some of the workloads, and leave one to fit to")
    if min(args.steps, args.schedules, args.seconds) <= 0:
        parser.error("--steps, --schedules and --seconds must be positive")

    path = args.timings or model.RESULTS / f"costs-{args.size}.pickle"
    timed = load(path)
    for name in tqdm([n for n in names if n not in timed], "timing", disable=None, leave=False):
        timed[name], _ = model.measure(SUITE[name].at(args.size), args.schedules, args.seconds)
        save(timed, path)

    training = [timed[name] for name in names if name not in held_out]
    testing = [timed[name] for name in names if name in held_out]
    prices = list(dict.fromkeys(args.prices))
    report(fit(training, prices, args.steps), prices, {"fitted to": training, "held out": testing})


if __name__ == "__main__":
    main()
