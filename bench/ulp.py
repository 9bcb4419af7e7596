"""The worst error of each approximated function, as the table in docs/reference/functions.md.

python -m bench.ulp [--samples N] [function ...]
"""

# mypy: allow-untyped-calls

import argparse
from collections.abc import Iterator

import numpy as np

from eggtile.ir.dtypes import FLOAT32, FLOAT64, DType, NDArray
from eggtile.ir.ops import FUNCTIONS
from tests.backends.scalar.elementwise_accuracy import APPROXIMATE, arguments, reference, ulp_errors
from tests.backends.scalar.elementwise_harness import HOST, PLAIN, function_kernel, load

CHUNK = 2**16


def sampled(name: str, dtype: DType, count: int) -> Iterator[list[NDArray]]:
    if name == "erf" and dtype == FLOAT64:
        count //= 32  # its reference is mpmath
    for seed in range(-(-count // CHUNK)):
        yield arguments(name, dtype, CHUNK, seed)


def worst(name: str, dtype: DType, count: int) -> list[float]:
    """The greatest error with FMA and without."""
    kernel = function_kernel(name, [dtype] * FUNCTIONS[name].arity, 8)
    runs = [load([kernel], machine)[0] for machine in (HOST, PLAIN)]
    errors = np.zeros(len(runs))
    for args in sampled(name, dtype, count):
        exact = reference(name, args)
        errors = np.maximum(errors, [ulp_errors(name, args, f(*args), exact).max() for f in runs])
    return [float(error) for error in errors]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the error of the float functions.")
    parser.add_argument("functions", nargs="*", default=APPROXIMATE)
    parser.add_argument("--samples", type=int, default=2**21, help="for each function and dtype")
    options = parser.parse_args()
    print("| Function | float32 | without FMA | float64 | without FMA |")
    print("| --- | --- | --- | --- | --- |")
    for name in options.functions:
        errors = [e for dtype in (FLOAT32, FLOAT64) for e in worst(name, dtype, options.samples)]
        print(f"| `{name}` | {' | '.join(f'{error:.2f}' for error in errors)} |", flush=True)


if __name__ == "__main__":
    main()
