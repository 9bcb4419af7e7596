"""Functions that write to their arguments or take strided ones, raced against NumPy.

python -m bench.in_place [--threads N] [name ...]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import eggtile as et

ROUNDS = 9
TURN = 0.02  # seconds
TABLE, GRID = (50_000, 256), (1026, 1026)


def add_to_row(table: Any, row: Any) -> None:
    table[7] += row


def add_to_rows(table: Any, rows: Any, at: Any) -> None:
    table[at] += rows


def descend(x: Any, g: Any) -> None:
    x -= 0.01 * g


def around(u: Any) -> Any:
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def relax(u: Any, v: Any) -> None:
    v[1:-1, 1:-1] = around(u)
    u[1:-1, 1:-1] = around(v)


def relax_anew(u: Any, v: Any) -> Any:
    u, v = u.copy(), v.copy()
    relax(u, v)
    return u, v


def relax_alone(u: Any) -> None:
    u[1:-1, 1:-1] = around(u)


def total(x: Any) -> Any:
    return (x.sum(),)


def floats(*shapes: tuple[int, ...]) -> list[Any]:
    return [np.random.default_rng(0).random(shape, "float32") for shape in shapes]


CASES: dict[str, tuple[Callable[..., Any], Callable[[], list[Any]]]] = {
    "table[7] += row": (add_to_row, lambda: floats(TABLE, (256,))),
    "table[at] += rows": (add_to_rows, lambda: [*floats(TABLE, (64, 256)), np.arange(64) ** 2]),
    "x -= 0.01 * g": (descend, lambda: floats(TABLE, TABLE)),
    "solver, two grids": (relax, lambda: floats(GRID, GRID)),
    "solver, new arrays": (relax_anew, lambda: floats(GRID, GRID)),
    "solver, one grid": (relax_alone, lambda: floats(GRID)),
    "a[::2, 5:].sum()": (total, lambda: [floats(TABLE)[0][::2, 5:]]),
    "a[:, 3].sum()": (total, lambda: [floats((10**6, 8))[0][:, 3]]),
    "a[::2, 5:] -= 0.01 * g": (descend, lambda: [x[::2, 5:] for x in floats(TABLE, TABLE)]),
}


def best_times(calls: list[Callable[[], Any]]) -> list[float]:
    """They take turns."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            end = time.perf_counter() + TURN
            while (start := time.perf_counter()) < end:
                call()
                taken.append(time.perf_counter() - start)
    return [*map(min, times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help="; ".join(CASES))
    parser.add_argument("--threads", type=int)
    flags = parser.parse_args()
    print("| Program | eggtile, us | NumPy, us | Speed-up |")
    print("| --- | ---: | ---: | ---: |")
    for name in flags.names or CASES:
        fn, make = CASES[name]
        ours, theirs = make(), make()
        calls = [partial(et.jit(fn, threads=flags.threads), *ours), partial(fn, *theirs)]
        got, wanted = (call() or () for call in calls)
        for a, b in zip([*got, *ours], [*wanted, *theirs], strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)
        jitted, plain = (seconds * 1e6 for seconds in best_times([*calls]))
        print(f"| {name} | {jitted:,.1f} | {plain:,.1f} | {plain / jitted:.3g} |")


if __name__ == "__main__":
    main()
