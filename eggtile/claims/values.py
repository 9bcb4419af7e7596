"""Values for a program's arrays: ordinary ones, ties, extremes and special values."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT16, DType, NDArray, finfo, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import FixedShape
from eggtile.ir.sized import all_fixed, fixed
from eggtile.ir.tensor import Tensor

Data: TypeAlias = dict[Tensor, NDArray]  # the value of each input and constant

# The styles of data that `Sampler.array` draws. The special ones hold infinities and NaNs.
FINITE = ("small", "normal", "positive", "wide", "edges", "zeros")
SPECIAL = ("sprinkled", "special")
SIMPLE = (1, 0, 2, -1, -2, 3, -3, 0.5, -0.5, 0.1, 10, 100, -100)  # the simplest first


def leaves(roots: Sequence[Tensor]) -> list[Tensor]:
    """The inputs and constants that they read."""
    order = postorder(roots, lambda t: t.args)
    return [t for t in order if isinstance(t.op, ir.Input | ir.Constant)]


@functools.lru_cache(256)
def _edges(dtype: DType, numbers: tuple[float, ...], special: bool) -> NDArray:
    """Edge cases: values at the limits of the dtype, and around these numbers."""
    if kind(dtype) != "f":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        bits = 8 * dtype.itemsize
        near = [int(n) + d for n in numbers if math.isfinite(n) for d in (-1, 0, 1)]
        whole = [low, low + 1, high, high - 1, high // 2 + 1, 0, 1, -1, 2, -2, 3, bits, bits - 1]
        return np.array([n for n in (*whole, *near) if low <= n <= high], dtype)
    info = finfo(dtype)
    eps, tiny = float(info.eps), float(info.smallest_normal)
    pool = [0, 1, 2, 0.5, 1.5, 2.5, 1 + eps, 1 - eps / 2, 1 / eps, 1 / eps + 1, 1e-9, 1e5, 1e20]
    pool += [n * scale for n in numbers for scale in (1, 1 + eps, 1 - eps, 2, 0.5)]
    if special:
        pool += [0, math.inf, math.nan, float(info.max), float(info.max) / 2, 1e3, 90, 1e-30]
        pool += [tiny, tiny * (1 + eps), tiny * eps, tiny * eps * 3]
    values = np.array([*pool, *(-float(n) for n in pool)]).astype(dtype)
    return values if special else values[np.isfinite(values)]


class Sampler:
    """`numbers` are those that the rule spells out."""

    def __init__(self, rng: np.random.Generator, numbers: Sequence[float] = ()) -> None:
        self.rng, self.numbers = rng, tuple(numbers)

    def data(self, roots: Sequence[Tensor], style: str, shape: FixedShape | None = None) -> Data:
        """With `shape`, every array has that in place of its own."""
        limits: dict[Tensor, int] = {}  # of each array of indices, the shortest axis it indexes
        for t in postorder(roots, lambda t: t.args):
            if isinstance(t.op, ir.Gather | ir.Scatter):
                extent = fixed(t.args[0].shape[t.op.axis])
                limits |= {i: min(limits.get(i, extent), extent) for i in leaves(t.args[1:2])}
        data = {}
        for t in leaves(roots):
            if t in limits:
                data[t] = np.asarray(self.rng.integers(0, limits[t], all_fixed(t.shape))).astype(
                    t.dtype
                )
            else:
                data[t] = self.array(shape or all_fixed(t.shape), t.dtype, style)
        return data

    def awkward(self, roots: Sequence[Tensor], shape: FixedShape | None = None) -> Data:
        """Finite floats that are hard on rounding, or on range: with large offsets, with columns
        that are nearly equal or that sum to nothing, and of any scale that their dtype holds."""
        rng, data = self.rng, self.data(roots, "normal", shape)
        scaled = rng.random() < 0.5
        for t, given in data.items():
            if kind(t.dtype) != "f":
                continue
            x, info = np.asarray(rng.standard_normal(given.shape)), finfo(t.dtype)
            axis = int(rng.integers(-min(2, x.ndim), 0)) if x.ndim else None
            match rng.choice(["plain", "offset", "alike", "alike", "centred", "centred", "gaps"]):
                case "offset":
                    x = self.near(np.full(x.shape, rng.choice([-1.0, 1.0])), t.dtype)
                case "alike":
                    x = self.near(x * 0 + x.mean(axis, keepdims=True), t.dtype)
                case "centred":
                    x = x - x.mean(axis, keepdims=True)
                case "gaps":
                    x = x * (rng.random(x.shape) < 0.7)
            if scaled:
                exponent = rng.integers(info.minexp, info.maxexp) * rng.choice([0.5, 0.8, 1])
                if t.dtype == FLOAT16 and rng.random() < 0.3:  # it has no allowance at the ends
                    exponent = rng.choice([info.minexp, info.maxexp - 0.1])
                x = x / max(1, np.abs(x).max()) * 2.0**exponent
            data[t] = np.asarray(x).astype(t.dtype)
        return data

    def differences(self, shape: FixedShape, axis: int, dtype: DType) -> NDArray:
        """Weights that take the difference of two neighbours along an axis."""
        picks = self.rng.random(shape)
        ones = (picks == picks.max(axis, keepdims=True)).astype(float)
        return np.asarray(ones - np.roll(ones, 1, axis)).astype(dtype)

    def field(self, shape: FixedShape, dtype: DType) -> NDArray:
        """Values that differ only in their last few bits, so that their differences are exact."""
        return np.asarray(1 / float(finfo(dtype).eps) + self.rng.integers(0, 8, shape), dtype)

    def near(self, x: NDArray, dtype: DType) -> NDArray:
        """Values that share most of the bits that `dtype` has with these, or all."""
        apart = float(finfo(dtype).eps) ** self.rng.choice([0.5, 0.7, 0.9, 2])
        return np.asarray(x * (1 + apart * self.rng.standard_normal(x.shape)))

    def array(self, shape: FixedShape, dtype: DType, style: str) -> NDArray:
        rng, floating = self.rng, kind(dtype) == "f"
        if kind(dtype) == "b":
            return np.asarray(rng.random(shape) < {"positive": 0.9, "zeros": 0.1}.get(style, 0.5))
        values: object
        match style:
            case "small":
                values = rng.integers(0 if kind(dtype) == "u" else -3, 4, shape)
            case "zeros":
                values = rng.choice([0.0, -0.0, -0.0, 1, -1] if floating else [0, 0, 1], shape)
            case "normal":
                values = rng.standard_normal(shape) if floating else rng.integers(-99, 99, shape)
            case "positive":
                values = rng.uniform(0.1, 2, shape) if floating else rng.integers(1, 9, shape)
            case "wide" if floating:
                values = rng.standard_normal(shape) * 10 ** rng.uniform(-3, 2.5, shape)
            case "wide":
                values = rng.integers(-(2**63), 2**63, shape) >> rng.integers(0, 48, shape)
            case _:
                edges = _edges(dtype, self.numbers, style in SPECIAL)
                share = min(0.5, 1.5 / math.prod(shape)) if style == "sprinkled" else 0.7
                others = self.array(shape, dtype, "wide" if style == "special" else "small")
                values = np.where(rng.random(shape) < share, rng.choice(edges, shape), others)
        return np.asarray(values).astype(dtype)
