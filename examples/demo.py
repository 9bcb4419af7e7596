"""Compiles two functions written in plain NumPy, then checks, explains and times the results."""

import time
import timeit
from collections.abc import Callable

import numpy as np

import eggtile as et


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v


def milliseconds(call: Callable[[], object]) -> float:
    return 1e3 * min(timeit.repeat(call, number=1, repeat=10))


def demonstrate(fn: Callable, **shapes: tuple[int, ...]) -> None:
    print(f"=== {fn.__name__}({', '.join(f'{n}: {list(s)}' for n, s in shapes.items())})\n")

    # The function runs once on placeholders, and NumPy's own calls build the expression.
    start = time.perf_counter()
    expression = fn(**{name: et.tensor(name, shape, "float32") for name, shape in shapes.items()})
    program = et.optimize(expression, "host")
    compile_seconds = time.perf_counter() - start
    print(program.explain(), end="\n\n")

    rng = np.random.default_rng(0)
    data = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    result = program(**data)
    ours = milliseconds(lambda: program(**data))
    numpy = milliseconds(lambda: fn(**data))

    expected = fn(**{name: array.astype(np.float64) for name, array in data.items()})
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)

    print(f"compiled  in {compile_seconds:.2f} s")
    print(f"checked   within {np.abs(result - expected).max():.1e} of NumPy in float64")
    print(f"speed     {ours:.1f} ms against NumPy's {numpy:.1f} ms: {numpy / ours:.1f}x\n")


if __name__ == "__main__":
    demonstrate(softmax, x=(4096, 1024))
    demonstrate(attention, q=(12, 1024, 64), k=(12, 1024, 64), v=(12, 1024, 64))
