"""Programs as people write them, each raced against what an expert would write.

python -m bench.algebra [name ...]
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows

import eggtile as et
from eggtile.extract.tune import race

TARGET = 1.5  # times the expert's time


class Pair(NamedTuple):
    math: str
    written: Callable[..., Any]
    by_hand: Callable[..., Any]
    shapes: list[tuple[int, ...]]


_M, _V = (1024, 1024), (1024,)

PAIRS = {
    "diagonal_factor": Pair(
        "reorder", lambda d, a: np.diag(d) @ a, lambda d, a: d[:, None] * a, [_V, _M]
    ),
    "kronecker": Pair(
        "reorder",
        lambda a, b, v: np.kron(a, b) @ v,
        lambda a, b, v: (a @ v.reshape(48, 48) @ b.T).ravel(),
        [(48, 48), (48, 48), (48 * 48,)],
    ),
    "sum_of_outer": Pair(
        "reorder", lambda x, y: np.outer(x, y).sum(), lambda x, y: x.sum() * y.sum(), [_V, _V]
    ),
    "outer_times_vector": Pair(
        "reorder", lambda x, y, z: np.outer(x, y) @ z, lambda x, y, z: x * (y @ z), [_V, _V, _V]
    ),
    "two_vectors": Pair(
        "reorder", lambda a, x, y: a @ x + a @ y, lambda a, x, y: a @ (x + y), [_M, _V, _V]
    ),
    "box_filter": Pair(
        "reorder",
        lambda a: windows(a, (15, 15)).sum((-1, -2)),
        lambda a: windows(windows(a, 15, axis=0).sum(-1), 15, axis=1).sum(-1),
        [_M],
    ),
    "polynomial": Pair(
        "fast",
        lambda x: 1 + 2 * x + 3 * x**2 + 4 * x**3 + 5 * x**4 + 6 * x**5,
        lambda x: 1 + x * (2 + x * (3 + x * (4 + x * (5 + x * 6)))),
        [_M],
    ),
    "trace": Pair("fast", lambda a, b: np.trace(a @ b), lambda a, b: (a * b.T).sum(), [_M, _M]),
}


def programs(pair: Pair, **options: Any) -> list[et.Program]:
    """The written one and the expert's."""
    inputs = [et.tensor(f"x{n}", shape, "float32") for n, shape in enumerate(pair.shapes)]
    return [et.optimize(f(*inputs), math=pair.math, **options) for f in pair[1:3]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(PAIRS))
    random = np.random.default_rng(0)
    print(f"| Program | By hand, µs | As written, µs | Ratio | Within {TARGET} |")
    print("| --- | --- | --- | --- | --- |")
    for name in parser.parse_args().names or PAIRS:
        pair = PAIRS[name]
        data = [random.standard_normal(shape, "float32") for shape in pair.shapes]
        launchers = [program._launcher for program in programs(pair)]
        got, wanted = (launcher.run(*data)[0] for launcher in launchers)
        np.testing.assert_allclose(got, wanted, atol=1e-4 * abs(wanted).max())
        ours, theirs = race([launcher.timer(*data) for launcher in launchers], 21)
        verdict = "yes" if ours <= TARGET * theirs else "no"
        print(
            f"| {name} | {theirs * 1e6:.1f} | {ours * 1e6:.1f} | {ours / theirs:.2f} | {verdict} |"
        )


if __name__ == "__main__":
    main()
