"""What happens inside one process that holds a device: compiling, checking and timing."""

import gc
import itertools
import math
import platform
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from typing import Any

import torch

from bench.gpu import peers
from bench.gpu.cases import Case
from bench.results import OURS

TOLERANCE = {
    "bfloat16": (6e-2, 1e-2),
    "float16": (2e-2, 3e-3),
    "float32": (1e-3, 1e-4),  # TF32, at 3e-4 overall, does not pass.
    "float64": (1e-9, 1e-11),
}
"""The error allowed in an element, over its size plus the root mean square, and in the norm."""

MOST_CALLS = 16  # Their kernels must all fit in the driver's queue.
TURN_SECONDS = 0.01
CYCLES_A_SECOND = 2e9


class Runner:
    """Holds one case at a time, with every peer's form of it."""

    def __init__(self, device: str) -> None:
        self.device, self.gpu = device, device == "cuda"
        if self.gpu and not torch.cuda.is_available():
            raise RuntimeError("PyTorch finds no GPU. Try --predict or --device cpu")
        torch.set_grad_enabled(False)
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self.forms: dict[str, peers.Form] = {}
        self.sets: list[list[torch.Tensor]] = []
        self.expected: list[torch.Tensor] = []

    def describe(self) -> dict[str, str]:
        versions = [f"Python {platform.python_version()}", f"torch {torch.__version__}"]
        versions += [f"{name} {metadata.version(name)}" for name in ("numpy", "egglog")]
        machine = torch.cuda.get_device_name() if self.gpu else "a CPU: these are not GPU figures"
        return {"Machine": machine, "Versions": ", ".join(versions)}

    def copy_bandwidth(self) -> float:
        """Bytes read and written a second, by a copy far larger than the caches."""
        source = torch.randn(2**28 if self.gpu else 2**18, device=self.device)
        copy = partial(torch.empty_like(source).copy_, source)
        return 2 * source.nbytes / min(self._time([copy]) for _ in range(5))

    def load(self, case: Case) -> None:
        self.case = case
        self.sets = [self._draw(seed=0)]

    def unload(self) -> None:
        self.forms, self.sets, self.expected = {}, [], []
        self._release()

    def compile(self, peer: str) -> float:
        """The seconds that the first call takes."""
        start = time.perf_counter()
        self.forms[peer] = peers.form(self.case, peer, self.device)
        self._calls(peer)[0]()
        self.wait()
        seconds = time.perf_counter() - start
        self._release()
        return seconds

    def predicted(self) -> list[float]:
        program = self.forms[OURS].program(*self.case.placeholders())
        return [kernel.predicted_seconds for kernel in program.kernels]

    def prepare(self) -> int:
        """Draws new data and finds the right results. Returns the bytes that a call must move.

        New data shows up a result that was left in memory by the first call. There are enough
        sets of it that none is still in L2 when its turn comes again.
        """
        size = self.case.workload.argument_bytes
        cache = torch.cuda.get_device_properties(0).L2_cache_size if self.gpu else 0
        count = max(1, min(MOST_CALLS, math.ceil(3 * cache / size)))
        self.sets = [self._draw(seed) for seed in range(1, count + 1)]
        wide = peers.arguments(self.case, "torch", [t.double() for t in self.sets[0]])
        self.expected = peers.as_tensors(peers.eager(self.case)(*wide))
        self.wait()
        self._release()
        return size + sum(t.numel() for t in self.expected) * self.case.dtype.itemsize

    def check(self, peer: str) -> float:
        results = peers.as_tensors(self._calls(peer)[0]())
        return error(results, self.expected, self.case.dtype.name)

    def turn(self, peer: str) -> float:
        return self._time(self._calls(peer))

    def launch(self, peer: str) -> float:
        """Seconds a call by the host's clock, over a run of calls and the wait for the last."""
        call, count = self._calls(peer)[0], 500
        self.wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        self.wait()
        return (time.perf_counter() - start) / count

    def wait(self) -> None:
        """Waits for the device. This raises for ever once a kernel has faulted."""
        if self.gpu:
            torch.cuda.synchronize()

    def _time(self, calls: Sequence[Callable[[], Any]]) -> float:
        """The device's seconds for a call, going round `calls`."""
        start = time.perf_counter()
        for call in calls:
            call()
        queued = time.perf_counter()
        self.wait()
        host, whole = ((t - start) / len(calls) for t in (queued, time.perf_counter()))
        count = max(2, min(MOST_CALLS, int(TURN_SECONDS / whole)))

        event = partial(torch.cuda.Event, enable_timing=True) if self.gpu else _HostEvent
        first, last, cycle = event(), event(), itertools.cycle(calls)
        if self.gpu:
            # The device spins while the calls are queued, so that it never waits for Python.
            torch.cuda._sleep(int(min(2 * host * (count + 1) + 2e-4, 0.05) * CYCLES_A_SECOND))
        next(cycle)()
        first.record()
        for call in itertools.islice(cycle, count):
            call()
        last.record()
        self.wait()
        return first.elapsed_time(last) / 1e3 / count

    def _calls(self, peer: str) -> list[Callable[[], Any]]:
        return [partial(self.forms[peer], *peers.arguments(self.case, peer, s)) for s in self.sets]

    def _draw(self, seed: int) -> list[torch.Tensor]:
        generator = torch.Generator(self.device).manual_seed(seed)
        dtype = getattr(torch, self.case.dtype.name)
        return [
            torch.randn(shape, generator=generator, device=self.device, dtype=dtype) * scale
            for shape, scale in zip(self.case.shapes.values(), self.case.scales, strict=True)
        ]

    def _release(self) -> None:
        """Other processes share the device's memory, and so does eggtile's own pool."""
        if self.gpu:
            gc.collect()
            torch.cuda.empty_cache()


class _HostEvent:
    """A CUDA event's interface, on the host's clock."""

    def record(self) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, later: "_HostEvent") -> float:
        return (later.time - self.time) * 1e3


def error(results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], dtype: str) -> float:
    """The worst result's error over its norm. Raises ValueError if it is more than rounding."""
    got = [f"{t.dtype}{list(t.shape)} on {t.device}" for t in results]
    want = [f"torch.{dtype}{list(t.shape)} on {t.device}" for t in expected]
    if got != want:
        raise ValueError(f"gave {', '.join(got)} in place of {', '.join(want)}")
    each, overall = TOLERANCE[dtype]
    errors = []
    for index, (result, right) in enumerate(zip(results, expected, strict=True)):
        gap = (result.double() - right).abs()
        scale = right.abs() + right.square().mean().sqrt()
        wrong = right.numel() - int(torch.count_nonzero(gap <= each * scale))
        errors.append(float(gap.norm() / right.norm()))
        if wrong or not errors[-1] <= overall:
            raise ValueError(
                f"result {index} is wrong in {wrong} of {right.numel()} elements, "
                f"and by {errors[-1]:.2g} of its norm"
            )
    return max(errors)
