"""A program of the suite: a plain function, and what makes its arguments."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_PARTS = {"complex128": 1e-7, "float64": 1e-7, "float32": 1e-4, "float16": 2e-3}


@dataclass(frozen=True)
class Program:
    """`make` takes a generator. If it also takes `scale`, that multiplies the loop's count."""

    suite: str
    fn: Callable[..., Any]
    make: Callable[..., tuple]

    @property
    def scales(self) -> bool:
        return "scale" in inspect.signature(self.make).parameters

    def arguments(self, scale: int = 1) -> tuple:
        rng = np.random.default_rng(0)
        return self.make(rng, scale) if self.scales else self.make(rng)


PROGRAMS: dict[str, Program] = {}
# The modules that each suite's programs are in.
SUITES = {"loops": ("kernels", "samples"), "libraries": ("libraries",), "everyday": ("everyday",)}


def program(make: Callable[..., tuple]) -> Callable[[Callable], Callable]:
    def register(fn: Callable) -> Callable:
        PROGRAMS[fn.__name__] = Program(fn.__module__.rpartition(".")[2], fn, make)
        return fn

    return register


def arrays(result: Any) -> list[np.ndarray]:
    results = () if result is None else result if isinstance(result, tuple) else (result,)
    return [np.array(x) for x in results]


def mismatch(results: list[np.ndarray], expected: list[np.ndarray]) -> str | None:
    """Floats may differ by a part of the largest: sums are reordered, and solvers stop early."""
    if len(results) != len(expected):
        return f"{len(results)} arrays, not {len(expected)}"
    for got, wanted in zip(results, expected, strict=True):
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
        part = _PARTS.get(wanted.dtype.name, 0)
        error = np.abs(got.astype(np.result_type(got, float)) - wanted).max()
        if not error <= part * np.abs(wanted).max():
            return f"off by {error:.3g}, where the largest is {np.abs(wanted).max():.3g}"
    return None
