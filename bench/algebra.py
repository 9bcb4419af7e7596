"""Programs as people write them, each raced against what an expert would write.

python -m bench.algebra [name ...] [--threads N]
"""

import argparse
import functools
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
_SMALL = (64, 128)  # it stays in the cache, so that arithmetic decides
_ORDER = np.random.default_rng(0).permutation(1024)
_EYE = np.eye(1024, dtype="float32")


def _horner(x: Any, c: Any) -> Any:
    return functools.reduce(lambda rest, k: rest * x + c[k], range(len(c) - 2, -1, -1), c[-1])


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
    "permutation": Pair("reorder", lambda a: _EYE[_ORDER] @ a, lambda a: a[_ORDER], [_M]),
    "padded_factor": Pair(
        "reorder",
        lambda a, b: np.pad(a, (0, 768)) @ b,
        lambda a, b: np.pad(a @ b[:256], ((0, 768), (0, 0))),
        [(256, 256), _M],
    ),
    "reflection": Pair(
        "fast",
        lambda v, a: (_EYE - 2 * np.outer(v, v)) @ a,
        lambda v, a: a - 2 * np.outer(v, v @ a),
        [_V, _M],
    ),
    "strided_pooling": Pair(
        "reorder",
        lambda a: windows(a, (12, 12))[::2, ::2].max((-1, -2)),
        lambda a: windows(windows(a, 12, axis=0)[::2].max(-1), 12, axis=1)[:, ::2].max(-1),
        [_M],
    ),
    "dilated_box": Pair(
        "reorder",
        lambda a: windows(a, (17, 17))[..., ::2, ::2].sum((-1, -2)),
        lambda a: windows(windows(a, 17, axis=0)[..., ::2].sum(-1), 17, axis=1)[..., ::2].sum(-1),
        [_M],
    ),
    "separable_filter": Pair(
        "reorder",
        lambda a, g: (windows(a, (15, 15)) * np.outer(g, g)).sum((-1, -2)),
        lambda a, g: windows(windows(a, 15, axis=0) @ g, 15, axis=1) @ g,
        [_M, (15,)],
    ),
    "polynomial_terms": Pair(
        "fast", lambda x, c: sum(c[k] * x**k for k in range(11)), _horner, [_SMALL, (11,)]
    ),
    "power_series": Pair(
        "fast",
        lambda x, c: (c * x[..., None] ** np.arange(11, dtype="float32")).sum(-1),
        _horner,
        [_SMALL, (11,)],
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
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    print(f"| Program | By hand, µs | As written, µs | Ratio | Within {TARGET} |")
    print("| --- | --- | --- | --- | --- |")
    for name in arguments.names or PAIRS:
        pair = PAIRS[name]
        data = [random.standard_normal(shape, "float32") for shape in pair.shapes]
        launchers = [program._launcher for program in programs(pair, threads=arguments.threads)]
        got, wanted = (launcher.run(*data)[0] for launcher in launchers)
        np.testing.assert_allclose(got, wanted, atol=1e-4 * abs(wanted).max())
        ours, theirs = race([launcher.timer(*data) for launcher in launchers], 21)
        verdict = "yes" if ours <= TARGET * theirs else "no"
        print(
            f"| {name} | {theirs * 1e6:.1f} | {ours * 1e6:.1f} | {ours / theirs:.2f} | {verdict} |"
        )


if __name__ == "__main__":
    main()
