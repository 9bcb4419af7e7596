"""The method of a comparison: separate processes, checked results and interleaved rounds."""

import contextlib
import datetime
import os
import platform
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from unittest import mock

from bench.peers import PEERS
from bench.results import OURS, Row
from bench.roofline import Roofline
from bench.runner import Runner
from bench.suite import Workload
from bench.worker import Worker, WorkerError

ROUND_SECONDS = 0.08
THREAD_VARIABLES = (
    "EGGTILE_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


class Comparison(contextlib.ExitStack):
    """A process for each peer, all on the same CPUs, with compile caches that start empty."""

    def __init__(self, peers: Sequence[str], threads: int, rounds: int) -> None:
        super().__init__()
        self.threads, self.rounds = threads, rounds
        self.enter_context(environment(threads))
        self.workers = {peer: self.enter_context(Worker(Runner(peer, threads))) for peer in peers}
        self.roofline = self.enter_context(Worker(Roofline(threads)))

    def measure(self, suite: str, workload: Workload) -> Row:
        expected = workload.expected()
        moved = workload.least_bytes(expected)
        floor = self.roofline.call(Roofline.floor, moved, workload.flops, workload.dtype)
        row = Row(workload.name, suite, workload.kind, moved, floor)

        rounds: dict[str, list[float]] = {}
        for peer, worker in self.workers.items():
            with noting_failure(row, peer):
                results, seconds = worker.call(Runner.load, workload)
                if problem := workload.mismatch(results, expected):
                    raise WorkerError(f"wrong result: {problem}")
                rounds[peer] = []
                row.compile_times[peer] = seconds

        for _ in range(self.rounds):
            for peer in [peer for peer in rounds if peer not in row.failures]:
                with noting_failure(row, peer):
                    rounds[peer].append(self.workers[peer].call(Runner.round, ROUND_SECONDS))
        # Noise only ever adds time, and comes in bursts that can spoil a whole round.
        row.times = {peer: min(times) for peer, times in rounds.items() if peer not in row.failures}
        for peer in row.times:
            self.workers[peer].call(Runner.unload)

        if OURS in row.times:
            with noting_failure(row, OURS), Worker(Runner(OURS, self.threads)) as fresh:
                figures = fresh.call(Runner.reload, workload)
                row.cache_hit, row.hit_imports_egglog, row.peak_bytes = figures
        return row

    def tiny_call(self) -> float | None:
        """Seconds for one call of a jitted function on arrays of eight elements."""
        if OURS not in self.workers:
            return None
        worker = self.workers[OURS]
        try:
            worker.call(Runner.load_tiny_call)
            return min(worker.call(Runner.round, ROUND_SECONDS, 100) for _ in range(self.rounds))
        except WorkerError:
            return None

    def setting(self) -> dict[str, str]:
        """The machine, the versions and the method, in words."""
        packages = dict.fromkeys(name for peer in self.workers for name in PEERS[peer].packages)
        peak = self.roofline.call(Roofline.peak, "float32")
        bandwidth = self.roofline.call(Roofline.bandwidth, 2**29)
        return {
            **machine_and_versions(self.threads, packages),
            "Time": (
                f"results are first checked against NumPy in float64; then the peers take turns, "
                f"each in its own process with the others stopped, for {self.rounds} rounds of "
                f"{ROUND_SECONDS * 1e3:.0f} ms; the figure is the lowest of the rounds' medians"
            ),
            "Floor": (
                f"the longer of a copy that touches as many bytes as the inputs, weights and "
                f"results ({bandwidth / 1e9:.0f} GB/s beyond the caches), and the products at the "
                f"rate of NumPy's BLAS ({peak / 1e9:.0f} GFLOP/s in float32)"
            ),
            "Compile time": (
                "tracing included, with empty caches, after one unrelated small program; "
                "a cache hit is timed in a fresh process, after `import eggtile`"
            ),
            "Peak memory": "the inputs and weights, plus the process's growth over its first calls",
        }


def machine_and_versions(threads: int, packages: Iterable[str]) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "Date": datetime.datetime.now().strftime("%Y-%m-%d %H:%M"),
        "Machine": f"{model[1] if model else platform.machine()}, {threads} threads",
        "Versions": ", ".join([f"Python {platform.python_version()}", *map(_version, packages)]),
    }


@contextlib.contextmanager
def environment(threads: int) -> Iterator[None]:
    """What the workers inherit. XLA has no setting for threads, and counts the CPUs it may use."""
    cpus = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory(prefix="eggtile-bench-") as caches:
        variables = {
            **dict.fromkeys(THREAD_VARIABLES, str(threads)),
            "EGGTILE_CACHE_DIR": f"{caches}/eggtile",
            "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "JAX_PLATFORMS": "cpu",
        }
        os.sched_setaffinity(0, sorted(cpus)[:threads])
        try:
            with mock.patch.dict(os.environ, variables):
                yield
        finally:
            os.sched_setaffinity(0, cpus)


@contextlib.contextmanager
def noting_failure(row: Row, peer: str) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        row.failures[peer] = str(error)


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} not installed"
