"""Values for a program's arrays: ordinary ones, ties, extremes, bands and special values."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT16, DType, NDArray, finfo, from_bits, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import FixedShape
from eggtile.ir.sized import all_fixed, fixed
from eggtile.ir.tensor import Tensor

Data: TypeAlias = dict[Tensor, NDArray]  # the value of each input and constant

# The styles of data that `Sampler.array` draws. The special ones hold infinities and NaNs.
FINITE = ("small", "normal", "positive", "wide", "edges", "zeros")
SPECIAL = ("sprinkled", "special")
# Values that add up the fastest, for a long sum. Floats are near 1, as their range is no concern.
EXTREME = ("greatest", "least", "high")
SPELLED = "spelled"  # nothing but the numbers of the rule and of its terms, and their neighbours
SIMPLE = (1, 0, 2, -1, -2, 3, -3, 0.5, -0.5, 0.1, 10, 100, -100)  # the simplest first
_MOST_COMBINED = 4  # numbers, two at a time
_MOST_CUTS = 6  # numbers that bands lie between, besides 0
_FARTHEST = 1e30  # of those


class Band(NamedTuple):
    """A style of data: all of it well inside this interval, or as near as its dtype allows."""

    low: float
    high: float


Style: TypeAlias = str | Band


def bands(numbers: Sequence[float]) -> list[Band]:
    """Each interval between 0 and these numbers, and last one that reaches far beyond them all.

    A long row of mixed values is never all negative, nor all on one side of any other number.

    >>> [tuple(band) for band in bands([-50])]
    [(-100, -50), (-50, 0), (0, 4), (-500, 500)]
    """
    usable = [n for n in dict.fromkeys(numbers) if 0 < abs(n) < _FARTHEST]
    cuts = sorted([0, *usable[:_MOST_CUTS]])
    ends = [cuts[0] - max(4, -cuts[0]), *cuts, cuts[-1] + max(4, cuts[-1])]
    far = 10 * max([30, *map(abs, usable)])
    return [*itertools.starmap(Band, itertools.pairwise(ends)), Band(-far, far)]


def leaves(roots: Sequence[Tensor]) -> list[Tensor]:
    """The inputs and constants that they read."""
    order = postorder(roots, lambda t: t.args)
    return [t for t in order if isinstance(t.op, ir.Input | ir.Constant)]


def scalars(roots: Sequence[Tensor]) -> list[float]:
    order = postorder(roots, lambda t: t.args)
    return [float(from_bits(t.op.bits, t.dtype)) for t in order if isinstance(t.op, ir.Scalar)]


@functools.lru_cache(256)
def _around(dtype: DType, numbers: tuple[float, ...]) -> NDArray:
    """These numbers, those that one step of arithmetic takes to them, and the next of the dtype."""
    pairs = itertools.permutations(numbers[:_MOST_COMBINED], 2)
    solved = [n for a, b in pairs for n in (a - b, a + b, a * b, a / (b or 1))]
    # The numbers themselves are the likeliest, so that several operands meet theirs at once.
    centres = np.array([*numbers * 6, *(-n for n in numbers), *solved, 0])
    if kind(dtype) == "f":
        near = centres.astype(dtype)
        bits = near.view(f"i{dtype.itemsize}")
        near = np.concatenate([near, near, (bits + 1).view(dtype), (bits - 1).view(dtype)])
        return np.asarray(near[np.isfinite(near)])
    whole = [int(n) + d for n in centres if math.isfinite(n) for d in (0, 0, 1, -1)]
    return np.array([n for n in whole if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype)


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

    def data(self, roots: Sequence[Tensor], style: Style, shape: FixedShape | None = None) -> Data:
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
            elif style == SPELLED and kind(t.dtype) != "b":
                pool = _around(t.dtype, tuple(dict.fromkeys([*scalars(roots), *self.numbers])))
                data[t] = np.asarray(self.rng.choice(pool, shape or all_fixed(t.shape)), t.dtype)
            else:
                data[t] = self.array(shape or all_fixed(t.shape), t.dtype, style)
        return data

    def opposed(self, roots: Sequence[Tensor], low: Band, high: Band) -> list[Data]:
        """Some arrays in one band and the rest in the other, and then the other way round."""
        if len(arrays := leaves(roots)) < 2:
            return []
        lows, highs = self.data(roots, low), self.data(roots, high)
        some = [arrays[n] for n in self.rng.permutation(len(arrays))[::2]]
        return [a | {t: b[t] for t in some} for a, b in ((lows, highs), (highs, lows))]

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

    def within(self, shape: FixedShape, dtype: DType, band: Band) -> NDArray:
        x = band.low + (band.high - band.low) * self.rng.uniform(0.15, 0.85, shape)
        if kind(dtype) == "b":
            return np.asarray(x > 0)
        if kind(dtype) == "f":
            most = float(finfo(dtype).max)
            return np.asarray(np.clip(x, -most, most)).astype(dtype)
        limits = np.iinfo(dtype)  # the greatest of 64 bits is no float
        return np.asarray(np.clip(np.rint(x), limits.min, min(limits.max, 2**62))).astype(dtype)

    def array(self, shape: FixedShape, dtype: DType, style: Style) -> NDArray:
        rng, floating = self.rng, kind(dtype) == "f"
        if isinstance(style, Band):
            return self.within(shape, dtype, style)
        if kind(dtype) == "b":
            trues = {"positive": 0.9, "zeros": 0.1, "greatest": 1, "least": 0, "high": 0.99}
            return np.asarray(rng.random(shape) < trues.get(style, 0.5))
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
            case "greatest" | "least" if floating:
                values = np.full(shape, 1 if style == "greatest" else -1)
            case "greatest" | "least":
                limits = np.iinfo(dtype)
                values = np.full(shape, limits.max if style == "greatest" else limits.min, dtype)
            case "high" if floating:
                values = rng.integers(12, 16, shape) / 8
            case "high":
                values = np.iinfo(dtype).max - rng.integers(0, 4, shape).astype(dtype)
            case _:
                edges = _edges(dtype, self.numbers, style in SPECIAL)
                share = min(0.5, 1.5 / math.prod(shape)) if style == "sprinkled" else 0.7
                others = self.array(shape, dtype, "wide" if style == "special" else "small")
                values = np.where(rng.random(shape) < share, rng.choice(edges, shape), others)
        return np.asarray(values).astype(dtype)
