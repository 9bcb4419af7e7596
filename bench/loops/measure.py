"""The method: that of `bench/measure.py`, but a slow peer is timed once."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.loops.runner import Runner
from bench.loops.suite import PROGRAMS, mismatch
from bench.measure import ROUND_SECONDS, environment, machine_and_versions, noting_failure
from bench.results import OURS, Row
from bench.worker import Worker, WorkerError

SCALES = (1, 10)
_SLOW = 0.5  # seconds a call, from which a peer that is far behind gets no more turns
_PATIENCE = 120  # seconds
_PACKAGES = {OURS: ("egglog", "llvmlite")}


class Race(contextlib.ExitStack):
    """NumPy always runs once, as its results are the reference."""

    def __init__(self, peers: Sequence[str], threads: int, rounds: int) -> None:
        super().__init__()
        self.threads, self.rounds = threads, rounds
        self.enter_context(environment(threads))
        self.workers = {
            peer: self.enter_context(Worker(Runner(peer), _PATIENCE))
            for peer in dict.fromkeys(["numpy", *peers])
        }

    def measure(self, name: str) -> Row:
        row = Row(name, PROGRAMS[name].suite, "loops", data_bytes=0, floor=0)
        expected, row.times["numpy"] = self.workers["numpy"].call(Runner.load, name)
        for peer in [peer for peer in self.workers if peer != "numpy"]:
            with noting_failure(row, peer):
                results, seconds = self.workers[peer].call(Runner.load, name)
                if problem := mismatch(results, expected):
                    raise WorkerError(f"wrong result: {problem}")
                row.times[peer] = self.workers[peer].call(Runner.round, ROUND_SECONDS)
                row.compile_times[peer] = seconds
        for _ in range(self.rounds):
            best = min(time for peer, time in row.times.items() if peer != OURS)
            for peer, time in list(row.times.items()):
                if peer == OURS or time < max(_SLOW, 2 * best):
                    with noting_failure(row, peer):
                        del row.times[peer]
                        row.times[peer] = min(
                            time, self.workers[peer].call(Runner.round, ROUND_SECONDS)
                        )
        for peer in row.times:
            self.workers[peer].call(Runner.unload)
        return row

    def setting(self) -> dict[str, str]:
        packages = [name for peer in self.workers for name in _PACKAGES.get(peer, [peer])]
        return machine_and_versions(self.threads, packages)


@dataclass
class Growth:
    """eggtile's figures for one program, at each of `SCALES`."""

    name: str
    times: list[float] = field(default_factory=list)
    compile_times: list[float] = field(default_factory=list)
    working_bytes: list[int] = field(default_factory=list)
    failure: str = ""


def growth(name: str, threads: int) -> Growth:
    found = Growth(name)
    try:
        for scale in SCALES:
            with environment(threads):  # and so an empty cache
                with Worker(Runner(OURS), _PATIENCE) as worker:
                    _, first = worker.call(Runner.load, name, scale)
                    time = min(worker.call(Runner.round, ROUND_SECONDS) for _ in range(3))
                with Worker(Runner(OURS), _PATIENCE) as fresh:
                    found.working_bytes.append(fresh.call(Runner.working_memory, name, scale))
            found.times.append(time)
            found.compile_times.append(max(0, first - time))
    except WorkerError as error:
        found.failure = str(error)
    return found
