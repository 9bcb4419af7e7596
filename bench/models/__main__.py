"""Times pretrained models beside their peers, on Linux. The weights come from Hugging Face.

    python -m bench.models                     all of them
    python -m bench.models minilm --rounds 9

Each peer has a process of its own and empty caches. The exit status is 1 if a result is wrong.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bench.measure import environment
from bench.models.runner import ModelRunner
from bench.models.zoo import MODELS, Model
from bench.peers import PEERS
from bench.results import OURS
from bench.runner import Runner
from bench.table import figure, markdown
from bench.worker import Worker

ROUND_SECONDS = 0.25


def measure(model: Model, options: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    """A row for each case, then those for compile time and memory."""
    peers = [p for p in model.peers if p in (model.peers[0], OURS) or p not in options.skip]

    def worker(peer: str) -> Worker:
        return Worker(ModelRunner(model.name, peer, options.threads, folder), timeout=1800)

    def row(what: str, values: dict[str, float], rivals: list[str]) -> list[str]:
        others = ", ".join(f"{PEERS[p].label} {figure(values[p])}" for p in peers if p != OURS)
        ratio = min(values[p] for p in rivals if p != OURS) / values[OURS]
        return [model.name, what, others, figure(values[OURS]), f"{ratio:.2f}"]

    with environment(options.threads), ExitStack() as stack:
        with worker(OURS) as fetcher:
            fetcher.call(ModelRunner.prepare)
        workers = {peer: stack.enter_context(worker(peer)) for peer in peers}
        for one in workers.values():
            one.call(ModelRunner.start)
        for case in model.cases:
            expected, *results = (w.call(ModelRunner.select, case) for w in workers.values())
            allowed = model.tolerance * np.abs(expected).max()
            np.testing.assert_allclose(results[-1], expected, rtol=0, atol=allowed)
            rounds = [
                [w.call(Runner.round, ROUND_SECONDS) for w in workers.values()]
                for _ in range(options.rounds)
            ]
            yield row(f"{case}, ms", dict(zip(peers, np.min(rounds, 0) * 1e3, strict=True)), peers)
        costs = {peer: one.call(ModelRunner.costs) for peer, one in workers.items()}
        yield row("cold compile, s", {p: cost[0] for p, cost in costs.items()}, peers[-2:])
        peaks = {p: cost[1] / 1e6 for p, cost in costs.items()}
        yield row("peak MB, all cases", peaks, peers[-2:])
        with worker(OURS) as fresh:
            fresh.call(ModelRunner.start)
            fresh.call(ModelRunner.select, model.cases[0])
            _, peak, weights = fresh.call(ModelRunner.costs)
        twice = f"twice the weights, {figure(2 * weights, 1e-6)}"
        cached = "peak MB, first case, from the cache"
        yield [model.name, cached, twice, figure(peak, 1e-6), f"{2 * weights / peak:.2f}"]


def main(argv: list[str] | None = None) -> int:
    cpus = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        "python -m bench.models", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, default=cpus, help=f"default: {cpus}")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each peer (default: 5)")
    parser.add_argument("--skip", nargs="+", default=[], choices=["inductor"], help="a slow peer")
    options = parser.parse_args(argv)
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"no model named {min(unknown)}; there are {', '.join(MODELS)}")
    rows = []
    with tempfile.TemporaryDirectory(prefix="eggtile-models-") as folder:
        for name in options.names or MODELS:
            for row in measure(MODELS[name], options, Path(folder)):
                print(" | ".join(row), file=sys.stderr)
                rows.append(row)
    print(markdown(["Model", "Measure", "Peers", "eggtile", "Times better"], rows, left=3))
    return 0


if __name__ == "__main__":
    sys.exit(main())
