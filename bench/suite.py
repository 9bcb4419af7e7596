"""What a workload is: a program, its shapes at three sizes, its data and its right answer."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Shapes = dict[str, tuple[int, ...]]

SIZES = ("small", "normal", "large")
"""Odd shapes for tests, the size that speed is judged at, and ten times its work."""

TOLERANCE = {"float32": 1e-3, "float64": 1e-9}
"""The error allowed, as a share of an element's size plus the result's root mean square."""

TIES = 1e-4
"""The share of the indices chosen among floats that may differ, as rounding decides near ties."""


@dataclass(frozen=True)
class Workload:
    """A program `fn(xp, *inputs, *weights)` at one size, where `xp` is NumPy or mirrors it."""

    fn: Callable[..., Any]
    kind: str  # "memory", "compute", "fusion", "algebra" or "block"
    input_spec: str
    weight_spec: str
    multiply_adds: str
    dims: dict[str, tuple[int, int, int]]
    dtype: str
    size: str = "normal"

    def at(self, size: str) -> "Workload":
        """The same program at another of `SIZES`."""
        return replace(self, size=size)

    @property
    def name(self) -> str:
        return self.fn.__name__

    @property
    def inputs(self) -> Shapes:
        return self._shapes(self.input_spec)

    @property
    def weights(self) -> Shapes:
        return self._shapes(self.weight_spec)

    @property
    def flops(self) -> int:
        """The arithmetic in products, for the cheapest order of them that is known."""
        return 2 * self._evaluate(self.multiply_adds)

    @property
    def argument_bytes(self) -> int:
        shapes = (self.inputs | self.weights).values()
        return sum(map(math.prod, shapes)) * np.dtype(self.dtype).itemsize

    def least_bytes(self, results: Sequence[np.ndarray]) -> int:
        """What any implementation must move: the inputs, the weights and the results."""
        return self.argument_bytes + sum(result.nbytes for result in results)

    def data(self, seed: int = 0) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Random inputs and weights; the weights are scaled to keep activations near 1."""
        rng = np.random.default_rng(seed)

        def draw(shape: tuple[int, ...], scale: float) -> np.ndarray:
            if self.dtype not in TOLERANCE:
                limits = np.iinfo(self.dtype)
                return rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)
            return (rng.standard_normal(shape) * scale).astype(self.dtype)

        return (
            [draw(s, 1.0) for s in self.inputs.values()],
            [draw(s, np.prod(s[:-1]) ** -0.5) for s in self.weights.values()],
        )

    def expected(self, seed: int = 0) -> list[np.ndarray]:
        """NumPy's results on `data(seed)`, with floats computed in float64 and rounded once."""
        inputs, weights = self.data(seed)
        results = self.fn(np, *(_with_floats(a, "float64") for a in inputs + weights))
        return [_with_floats(result, self.dtype) for result in as_arrays(results)]

    def mismatch(self, results: Any, expected: Sequence[np.ndarray]) -> str | None:
        """How `results` differ from `expected` by more than rounding, or None if they do not."""
        results = as_arrays(results)
        got, want = ([f"{a.dtype}{list(a.shape)}" for a in side] for side in (results, expected))
        if got != want:
            return f"gave {', '.join(got)} in place of {', '.join(want)}"
        for index, (result, right) in enumerate(zip(results, expected, strict=True)):
            if right.dtype.kind == "f":
                scale = np.abs(right) + np.sqrt(np.mean(np.square(right, dtype="float64")))
                close, allowed = np.abs(result - right) <= TOLERANCE[self.dtype] * scale, 0.0
            else:
                close, allowed = result == right, TIES if self.dtype in TOLERANCE else 0.0
            wrong = right.size - np.count_nonzero(close)
            if wrong > allowed * right.size:
                return f"{wrong} of the {right.size} elements of result {index} are wrong"
        return None

    def _shapes(self, spec: str) -> Shapes:
        return {
            name: tuple(map(self._evaluate, extents.split(",")))
            for name, extents in re.findall(r"(\w+)\[(.*?)\]", spec)
        }

    def _evaluate(self, polynomial: str) -> int:
        """The value of a sum of products of integers and dimensions, such as `2*m*n + n`."""
        extents = {name: sizes[SIZES.index(self.size)] for name, sizes in self.dims.items()}
        return sum(
            math.prod(int(f) if f.isdigit() else extents[f] for f in term.split("*"))
            for term in polynomial.replace(" ", "").split("+")
        )


class Suite(dict[str, Workload]):
    """Workloads by name."""

    def add(
        self,
        kind: str,
        inputs: str,
        weights: str = "",
        *,
        multiply_adds: str = "0",
        dtype: str = "float32",
        **dims: tuple[int, int, int],
    ) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """A decorator that registers a program.

        `inputs` and `weights` read like "x[m,n] b[n]". Each further keyword gives a dimension's
        small, normal and large extent.
        """

        def register(fn: Callable[..., Any]) -> Callable[..., Any]:
            self[fn.__name__] = Workload(fn, kind, inputs, weights, multiply_adds, dims, dtype)
            return fn

        return register


def as_arrays(results: Any) -> list[np.ndarray]:
    """One result or several, from any library, as a list of NumPy arrays."""
    return [np.asarray(r) for r in (results if isinstance(results, tuple | list) else [results])]


def _with_floats(array: np.ndarray, dtype: str) -> np.ndarray:
    return array.astype(dtype, copy=False) if array.dtype.kind == "f" else array
