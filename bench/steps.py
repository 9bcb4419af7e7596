"""What a library step costs beyond the library's own time, in a loop and as a whole call.

python -m bench.steps
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import eggtile as et
from bench.table import figure, markdown

_TRIPS = 2000


def in_a_loop(step: Callable) -> Callable:
    def loop(x):
        for _ in range(_TRIPS):
            x = step(x)
        return x

    return loop


def least(fn: Callable, x: np.ndarray, calls: int, rounds: int = 30) -> float:
    fn(x)
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(calls):
            fn(x)
        times.append((time.perf_counter() - start) / calls)
    return min(times)


def taking_turns() -> list[list[str]]:
    """A kernel and a library's call, each on all threads: by themselves, and then in one loop."""
    rng, rows = np.random.default_rng(0), []
    for n in 200, 500, 1200:
        a, x = rng.random((n, n)) + n * np.eye(n), rng.random((n, n))

        def kernel(x):
            return np.sin(np.exp(np.sin(x)))

        def both(x, a=a):
            for _ in range(10):
                x = np.linalg.solve(a, kernel(x))
            return x

        parts = least(et.jit(kernel), x, 10, 5), least(partial(np.linalg.solve, a), x, 10, 5)
        seconds = *parts, least(et.jit(both), x, 1, 5) / 10
        rows.append([f"{n} x {n}", *(figure(each, 1e3) for each in seconds)])
    return rows


def main() -> None:
    argparse.ArgumentParser("python -m bench.steps", None, __doc__).parse_args()
    rng, inverse = np.random.default_rng(0), np.linalg.inv
    cases = {
        "np.sort of 16": (lambda x: np.sort(x), rng.random(16)),
        "np.sort of 4,096": (lambda x: np.sort(x), rng.random(4096)),
        "np.linalg.inv of 12 x 12": (lambda x: inverse(x), rng.random((12, 12)) + np.eye(12)),
        "a draw of 16": (lambda x: rng.normal(x), rng.random(16)),
    }
    rows = []
    for name, (step, x) in cases.items():
        loop = in_a_loop(step)
        trips = [least(fn, x, 1) / _TRIPS for fn in (loop, et.jit(loop))]
        calls = [least(fn, x, _TRIPS // 4) for fn in (step, et.jit(step))]
        figures = trips[0], trips[1] - trips[0], calls[1] - calls[0]
        rows.append([name, *(figure(max(each, 1e-8), 1e6) for each in figures)])
    print(markdown(["Step", "Its own time, us", "Added in a loop", "Added as a whole call"], rows))
    print(markdown(["Size", "Kernel, ms", "np.linalg.solve", "Both in turn"], taking_turns()))


if __name__ == "__main__":
    main()
