"""Measure this machine's rates, as the [rates] table of a machine file.

    python -m bench.calibrate

Each is the quickest of many calls of a small program that is bound by that one rate.
"""

import time
from collections.abc import Callable

import numpy as np

import eggtile as et

HOST = et.Target("host")
LANES = HOST.vector_bytes // 4
STEPS = 24  # of a function, applied to one vector before the next is loaded

# For each cost class: a step, and how many functions of that class it applies.
CLASSES: dict[str, tuple[Callable, int]] = {
    "simple": (lambda x, y: x * y - y, 2),
    "compound": (lambda x, y: np.maximum(np.minimum(x, y), x), 2),
    "divide": (lambda x, y: y / x, 1),
    "polynomial": (lambda x, y: np.exp(-x), 1),
    "heavy": (lambda x, y: np.arcsinh(x), 1),
}


def seconds(fn: Callable, *shapes: tuple[int, ...], threads: int = 1, **options: object) -> float:
    args = [np.full(shape, 0.5, "float32") for shape in shapes]
    compiled = et.jit(fn, threads=threads, math="exact", **options)
    compiled(*args)
    best, end = float("inf"), time.perf_counter() + 0.5
    while (start := time.perf_counter()) < end:
        compiled(*args)
        best = min(best, time.perf_counter() - start)
    return best


def read_rate(size: int, threads: int = 1) -> float:
    """Bytes a second, over an array of about this size."""
    whole, empty = (seconds(np.sum, (n // 4,), threads=threads) for n in (size, 64))
    return size / (whole - empty)


def rates() -> dict[str, float]:
    m, k, n = 96, 256, 96
    products = m * k * n / LANES / seconds(lambda a, b: a @ b, (m, k), (k, n))
    hertz = products / HOST.rates.fma / 0.95  # a tuned inner loop reaches about that share
    found = {"ghz": hertz / 1e9}
    for name, (step, count) in CLASSES.items():

        def chain(x: np.ndarray, y: np.ndarray, step: Callable = step) -> np.ndarray:
            results = [x, x + 1, x + 2]  # side by side, so that latency hides
            for _ in range(STEPS // 3):
                results = [step(r, y) for r in results]
            return results[0] + results[1] + results[2]

        found[name] = seconds(chain, (16384,), (16384,)) * hertz / (16384 / LANES * STEPS * count)
    found["l2"] = read_rate(HOST.l2 // 2) / hertz
    found["l3"] = read_rate(min(HOST.l3 // 4, 8 << 20)) / hertz
    found["memory"] = read_rate(8 * HOST.l3) / hertz
    found["memory_shared"] = read_rate(8 * HOST.l3, HOST.cores) / hertz
    eager = HOST.replace(rates={"launch": 1, "ghz": 1e-3})  # it shares out the least work
    alone, shared = (seconds(np.exp, (2048,), threads=n, target=eager) for n in (1, HOST.cores))
    found["launch"] = max(1, (shared - alone / HOST.cores) * hertz)
    return found


if __name__ == "__main__":
    print(f"[rates]  # {HOST.cpu}, {HOST.cores} cores")
    for rate, value in rates().items():
        print(f"{rate} = {float(f'{value:.2g}'):g}  # now {getattr(HOST.rates, rate):g}")
