"""What is measured inside one peer's process."""

import gc
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.loops import everyday, kernels, libraries, samples  # noqa: F401
from bench.loops.suite import PROGRAMS, arrays
from bench.results import OURS
from bench.runner import memory, reset_peak_memory

LABELS = {"numpy": "NumPy", "numba": "Numba", "jax": "JAX", OURS: "eggtile"}


class FirstCall(NamedTuple):
    results: list[np.ndarray]  # and then the arguments that it changed
    seconds: float


def _warm_up(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def _compiler(peer: str) -> Callable[[Callable], Callable]:
    if peer == "numba":
        import numba

        warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
        return numba.njit
    if peer == OURS:
        from eggtile import jit

        return jit
    return lambda fn: fn


def _ported(name: str, arguments: tuple) -> Callable[..., Any]:
    """It ignores what it is called with, as the arrays are on the device already."""
    import jax

    from bench.loops import ports

    if name in everyday.LINES:
        port = everyday.function_of(everyday.LINES[name], jax.numpy)
    elif not (port := getattr(ports, name, None)):
        raise NotImplementedError("it has no port")
    jax.config.update("jax_enable_x64", True)
    static = [i for i, x in enumerate(arguments) if isinstance(x, int)]
    given = [x if isinstance(x, int) else jax.device_put(x) for x in arguments]
    jitted = jax.jit(port, static_argnums=static)
    return lambda *_: jax.block_until_ready(jitted(*given))


class Runner:
    """Runs one program at a time on one peer."""

    def __init__(self, peer: str) -> None:
        self.peer, self.warm = peer, False
        self.unload()

    def unload(self) -> None:
        self.fn: Any = None
        self.arguments: tuple = ()
        self.written: list[tuple[np.ndarray, np.ndarray]] = []  # each with what it first held
        gc.collect()

    def load(self, name: str, scale: int = 1) -> FirstCall:
        compiler, program = _compiler(self.peer), PROGRAMS[name]
        if not self.warm:  # Pays for lazy imports and one-off set-up.
            compiler(_warm_up)(np.ones(100))
            self.warm = True
        self.arguments = program.arguments(scale)
        given = [x for x in self.arguments if isinstance(x, np.ndarray)]
        before = [x.copy() for x in given]
        self.fn = _ported(name, self.arguments) if self.peer == "jax" else compiler(program.fn)
        start = time.perf_counter()
        result = self.fn(*self.arguments)
        seconds = time.perf_counter() - start
        pairs = zip(given, before, strict=True)
        self.written = [(now, old) for now, old in pairs if now.tobytes() != old.tobytes()]
        return FirstCall([*arrays(result), *(now.copy() for now, _ in self.written)], seconds)

    def round(self, seconds: float) -> float:
        """The median time of the calls made in about `seconds`, each from the same data."""
        times, end = [], time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            for now, old in self.written:
                now[...] = old
            start = time.perf_counter()
            self.fn(*self.arguments)
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def working_memory(self, name: str, scale: int) -> int:
        """The most that a first call adds to the process, beyond its results.

        The process must be new, so that no buffer is left to reuse, and the code in the cache.
        """
        program = PROGRAMS[name]
        fn, arguments = _compiler(self.peer)(program.fn), program.arguments(scale)
        before = reset_peak_memory()
        result = fn(*arguments)
        grown = memory("VmHWM") - before
        return max(0, grown - sum(x.nbytes for x in arrays(result)))
