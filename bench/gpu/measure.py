"""The method: cases compile side by side in processes of their own, and are timed one at a time.

A kernel that faults or hangs ruins its process. That process is replaced, and the case goes on
without the peer that did it.
"""

import contextlib
import statistics
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from typing import Any

from bench.gpu.cases import FUSED_ATTENTION, LAUNCH, Case
from bench.results import OURS, Row
from bench.worker import Worker, WorkerError

PEERS = {
    OURS: "eggtile",
    "torch": "PyTorch",
    "inductor": "torch.compile",
    "flash": "FlashAttention",
    "cudnn": "cuDNN",
}
METHOD = (
    "results are first checked against PyTorch in float64; then the peers take turns in one "
    "process, warm, with TF32 off, on sets of arguments that together exceed L2; the figure is "
    "the median turn, between CUDA events, with the calls queued ahead so that it leaves out "
    "Python's time; a launch is timed by the host's clock"
)


@dataclass
class GpuRow(Row):
    """A row whose floor is the time that a copy takes to move its bytes."""

    errors: dict[str, float] = field(default_factory=dict)
    turns: dict[str, list[float]] = field(default_factory=dict)
    predicted: list[float] = field(default_factory=list)  # The model's seconds for each kernel.


class StepError(Exception):
    """A step failed, and its process is still sound."""


class Lane(contextlib.ExitStack):
    """One process, and the case that it holds."""

    def __init__(self, device: str, timeout: float) -> None:
        super().__init__()
        self.worker = self.enter_context(Worker({"device": device}, timeout))

    def call(self, step: str, *args: Any) -> Any:
        """`Runner.step(*args)`. After a WorkerError, the next call starts a new process."""
        try:
            result, problem = self.worker.call(_run, step, *args)
        except WorkerError:
            self.worker.end()
            raise
        if problem:
            raise StepError(problem)
        return result

    def load(self, case: Case, peers: Sequence[str]) -> None:
        self.case = case
        self.peers = [
            p for p in peers if p not in ("flash", "cudnn") or case.name in FUSED_ATTENTION
        ]
        self.row = GpuRow(case.name, "gpu", case.workload.kind, 0, 0.0)
        self._compile()

    def measure(self, rounds: int) -> GpuRow:
        row, step = self.row, "launch" if self.case.name == LAUNCH.name else "turn"
        while self._standing():
            try:
                with self._blaming(*self._standing()):
                    row.data_bytes = self.call("prepare")
                for peer in self._standing():
                    with self._blaming(peer):
                        row.errors[peer] = self.call("check", peer)
                        self.call(step, peer)
                row.turns = {}
                for _ in range(rounds):
                    for peer in self._standing():
                        with self._blaming(peer):
                            row.turns.setdefault(peer, []).append(self.call(step, peer))
                break
            except WorkerError:
                self._compile()
        row.times = {peer: statistics.median(row.turns[peer]) for peer in self._standing()}
        with contextlib.suppress(StepError, WorkerError):
            if OURS in row.times:
                row.predicted = self.call("predicted")
        with contextlib.suppress(StepError, WorkerError):
            self.call("unload")
        return row

    def _compile(self) -> None:
        while self._standing():
            with contextlib.suppress(WorkerError):  # Each one costs a peer, so this ends.
                with self._blaming(*self._standing()):
                    self.call("load", self.case)
                for peer in self._standing():
                    with self._blaming(peer):
                        self.row.compile_times.setdefault(peer, self.call("compile", peer))
                return

    def _standing(self) -> list[str]:
        return [peer for peer in self.peers if peer not in self.row.failures]

    @contextlib.contextmanager
    def _blaming(self, *peers: str) -> Iterator[None]:
        try:
            yield
        except (StepError, WorkerError) as error:
            self.row.failures |= dict.fromkeys(peers, str(error))
            if isinstance(error, WorkerError):
                raise


def measure(
    lanes: Sequence[Lane], cases: Sequence[Case], peers: Sequence[str], rounds: int
) -> Iterator[GpuRow]:
    """Each case's row. Nothing compiles while a case is being timed."""
    with ThreadPool(len(lanes)) as pool:
        for start in range(0, len(cases), len(lanes)):
            batch = list(zip(lanes, cases[start:], strict=False))
            pool.starmap(lambda lane, case: lane.load(case, peers), batch, chunksize=1)
            for lane, _ in batch:
                yield lane.measure(rounds)


def _run(state: dict[str, Any], step: str, *args: Any) -> tuple[Any, str | None]:
    if "runner" not in state:
        from bench.gpu.runner import Runner  # Only the workers import PyTorch.

        state["runner"] = Runner(state["device"])
    try:
        return getattr(state["runner"], step)(*args), None
    except Exception as error:
        state["runner"].wait()
        return None, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
