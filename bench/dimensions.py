"""A program with named dimensions beside the same one compiled for each size.

python -m bench.dimensions [name ...]
"""

import argparse
import statistics

import numpy as np

import eggtile as et
from bench import workloads
from eggtile.extract.tune import race

TARGET = 1.25  # times the fixed program's time

_random = np.random.default_rng(0)


def _weights(*shape: int) -> np.ndarray:
    return _random.standard_normal(shape, "float32") / shape[0] ** 0.5


_UP, _DOWN, _GAIN = _weights(384, 1536), _weights(1536, 384), _weights(384)
_ROWS = [{"n": n} for n in (1, 3, 16, 50, 200, 1000, 4099)]
_SQUARES = [
    {"m": m, "n": n} for m, n in ((1, 9), (30, 50), (8, 3000), (3000, 8), (700, 900), (64, 70_000))
]

# Each has a function, its arguments' shapes, and the sizes to try.
PROGRAMS = {
    "axpy": (
        lambda x, y: 2 * x + y,
        [("n",), ("n",)],
        [{"n": n} for n in (1, 100, 10_000, 300_000, 8_000_001)],
    ),
    "softmax": (lambda x: workloads.softmax(np, x), [("m", "n")], _SQUARES),
    "column_means": (lambda x: x.mean(0), [("m", "n")], _SQUARES),
    "layer_norm": (lambda x: workloads.layer_norm(np, x, _GAIN, _GAIN), [("n", 384)], _ROWS),
    "feed_forward": (lambda x: np.maximum(x @ _UP, 0) @ _DOWN, [("n", 384)], _ROWS),
    "attention": (
        lambda q, k, v: workloads.softmax(np, q @ k.swapaxes(-1, -2)) @ v,
        [("batch", 12, "seq", 32)] * 3,
        [
            {"batch": b, "seq": s}
            for b, s in ((1, 1), (1, 16), (1, 77), (8, 33), (32, 128), (1, 1000))
        ],
    ),
    "matmul": (
        np.matmul,
        [("m", "k"), ("k", "n")],
        [
            dict(zip("mkn", s, strict=True))
            for s in ((5, 7, 9), (100, 60, 90), (1, 900, 900), (700, 900, 1100))
        ],
    ),
}


def compiled(fn, shapes, target: str = "host") -> et.Program:
    inputs = (et.tensor(f"x{n}", shape) for n, shape in enumerate(shapes))
    return et.optimize(fn(*inputs), target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(PROGRAMS))
    ratios = []
    print("| Program | Sizes | Fixed, µs | Named, µs | Ratio |\n| --- | --- | --- | --- | --- |")
    for name in parser.parse_args().names or PROGRAMS:
        fn, shapes, cases = PROGRAMS[name]
        named = compiled(fn, shapes)
        for sizes in cases:
            actual = [tuple(sizes.get(n, n) for n in shape) for shape in shapes]
            data = [_random.standard_normal(shape, "float32") for shape in actual]
            fixed = compiled(fn, actual)
            np.testing.assert_allclose(
                named._launcher.run(*data)[0], fixed._launcher.run(*data)[0], 1e-3, 1e-3
            )
            base, ours = race([program._launcher.timer(*data) for program in (fixed, named)], 21)
            ratios.append(ours / base)
            listed = ", ".join(f"{n} = {size}" for n, size in sizes.items())
            print(
                f"| {name} | {listed} | {base * 1e6:.1f} | {ours * 1e6:.1f} | {ours / base:.2f} |"
            )
    within = sum(ratio <= TARGET for ratio in ratios)
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    print(f"\nGeometric mean {mean:.2f}, worst {worst:.2f}; {within} of {len(ratios)} on target.")


if __name__ == "__main__":
    main()
