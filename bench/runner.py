"""What is measured inside one peer's process: compile time, run time and memory."""

import ctypes
import gc
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from bench.peers import PEERS, Call
from bench.suite import Suite, Workload, as_arrays

TINY = Suite()


@TINY.add("memory", "a[n] b[n]", n=(3, 8, 80))
def tiny_call(xp, a, b):
    return a * b + 1


@TINY.add("memory", "x[n]", n=(3, 64, 640))
def warm_up(xp, x):
    return x + x


class Runner:
    """Runs one workload at a time on one peer."""

    def __init__(self, peer: str, threads: int) -> None:
        self.peer, self.threads = peer, threads
        self.call: Call | None = None
        self.warm = False

    def load(self, workload: Workload) -> tuple[list[np.ndarray], float]:
        """Compiles `workload`, and returns its results and the seconds that compiling took."""
        if not self.warm:
            self._compile(TINY["warm_up"])  # Pays for lazy imports and one-off set-up.
            self.warm = True
        seconds = self._compile(workload)
        return as_arrays(self.call()), seconds

    def load_tiny_call(self) -> None:
        """A jitted function on eight elements, which captures two arrays and a float."""
        from eggtile import jit

        x, w, b, gain = *np.ones((3, 8), "float32"), 0.5
        layer = jit(lambda x: (x * w + b) * gain)
        self.call = lambda: layer(x)

    def unload(self) -> None:
        self.call = None
        gc.collect()

    def round(self, seconds: float, batch: int = 1) -> float:
        """The median time of the calls made in about `seconds`, timed `batch` at a time."""
        call, times = self.call, []
        call()  # Wakes the threads, and refills the caches that another peer has used.
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            for _ in range(batch):
                call()
            times.append((time.perf_counter() - start) / batch)
        return statistics.median(times)

    def reload(self, workload: Workload) -> tuple[float, bool, int]:
        """Loads a cached workload into a fresh process, and calls it a few times.

        Returns the seconds that loading took, whether egglog was imported, and the peak memory:
        the inputs and weights, plus the most that the process grew by during the calls.
        """
        seconds = self._compile(workload)
        imported = "egglog" in sys.modules
        before = reset_peak_memory()
        for _ in range(3):
            self.call()
        return seconds, imported, workload.argument_bytes + memory("VmHWM") - before

    def _compile(self, workload: Workload) -> float:
        compile_ = PEERS[self.peer].prepare(workload, self.threads)
        start = time.perf_counter()
        self.call = compile_()
        return time.perf_counter() - start


def reset_peak_memory() -> int:
    """Starts a new high-water mark of resident memory, and returns it."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Freed pages that stayed resident would hide new ones.
    Path("/proc/self/clear_refs").write_text("5")
    return memory("VmRSS")


def memory(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])
