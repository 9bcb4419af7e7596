"""What a library step costs beyond the library's own time, in a loop and as a whole call.

python -m bench.steps
"""

import time
from collections.abc import Callable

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


def least(fn: Callable, x: np.ndarray, calls: int) -> float:
    fn(x)
    times = []
    for _ in range(30):
        start = time.perf_counter()
        for _ in range(calls):
            fn(x)
        times.append((time.perf_counter() - start) / calls)
    return min(times)


def main() -> None:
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
        rows.append([name, *(figure(seconds, 1e6) for seconds in figures)])
    print(markdown(["Step", "Its own time, us", "Added in a loop", "Added as a whole call"], rows))


if __name__ == "__main__":
    main()
