"""Resizing, an axis at a time. Where sizes are fixed, the places and weights are constants."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.onnx.decided import clamped, extents
from eggtile.frontends.onnx.known import fixed, numbers, of_size, positions
from eggtile.frontends.onnx.symbolic import Undecided, ratio
from eggtile.frontends.onnx.table import cast, operator, wide
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import FLOAT32, FLOAT64, INT64, kind

_OLD = "before opset 11"  # which rounds up on an axis that shrinks
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
    _OLD: np.floor,
}


@dataclass(frozen=True)
class _ResizedAxis:
    """One axis, with its extents before and after."""

    axis: int
    old: Any
    new: Any
    scale: float | None  # if it is not just new / old
    roi: tuple[float, float]

    def places(self, mode: str) -> Any:
        """Where each new element lies among the old ones."""
        named = isinstance(self.old, Dim) or isinstance(self.new, Dim)
        at = positions(self.new, dtype=FLOAT64) if named else np.arange(self.new, dtype=FLOAT64)
        old, new = (of_size(n, FLOAT64) if named else np.float64(n) for n in (self.old, self.new))
        of, by = (new, old) if self.scale is None else _meant(self.scale)
        centred = (at + 0.5) * by / of - 0.5
        low, high = self.roi
        match mode:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + (old - new * by / of) / 2
            case "pytorch_half_pixel":
                return np.where(new > 1, centred, 0)
            case "tf_half_pixel_for_nn":
                return centred + 0.5
            case "asymmetric":
                return at * by / of
            case "align_corners":
                return np.where(new > 1, at * (old - 1) / (new - 1), 0)
            case "tf_crop_and_resize":
                return np.where(new > 1, low + at * (high - low) / (new - 1), (low + high) / 2) * (
                    old - 1
                )
        raise InvalidValue(located(f"coordinate_transformation_mode cannot be {mode!r}"))

    @property
    def last(self) -> Any:
        return of_size(self.old - 1) if isinstance(self.old, Dim) else self.old - 1


def _meant(scale: float) -> tuple[float, float]:
    """A scale as a quotient. By the float32 nearest 0.6, 3 / 0.6 would round down to 4."""
    near = Fraction(scale).limit_denominator(1000)
    return near.as_integer_ratio() if np.float32(float(near)) == np.float32(scale) else (scale, 1)


def cubic(distance: Any, a: float) -> Any:
    d = np.abs(distance)
    far = np.where(d < 2, ((d - 5) * d + 8) * d * a - 4 * a, 0)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def _scaled(n: Any, scale: float) -> Any:
    if not isinstance(n, Dim):
        return int(np.float32(n) * np.float32(scale))
    try:
        of, by = ratio(scale)
    except Undecided:
        return clamped((of_size(n, FLOAT32) * np.float32(scale)).astype(INT64))
    return n * of // by


def _axes(x: Any, roi: Any, scales: Any, sizes: Any, axes: Any, policy: str) -> list[_ResizedAxis]:
    chosen = [axis % x.ndim for axis in axes or range(x.ndim)]
    old, count = [x._shape[axis] for axis in chosen], len(chosen)
    factors: list[Any] = [None] * count
    if sizes is None or sizes._shape == (0,):
        factors = numbers(scales, "the scale")
        if min(factors) <= 0:
            raise InvalidValue(located(f"the scales must be positive, not {factors}"))
        new = [n if f == 1 else _scaled(n, f) for n, f in zip(old, factors, strict=True)]
    else:
        new = (extents if policy == "stretch" else numbers)(sizes, "the size")
        if policy != "stretch":
            fixed(old, "the aspect ratio")
            pick = {"not_larger": min, "not_smaller": max}[policy]
            factors = [pick(a / b for a, b in zip(new, old, strict=True))] * count
            new = [int(factors[0] * n + 0.5) for n in old]
    ends = [0] * count + [1] * count if roi is None else numbers(roi, "the region")
    regions = zip(ends[:count], ends[count:], strict=True)
    found = (_ResizedAxis(*row) for row in zip(chosen, old, new, factors, regions, strict=True))
    return [a for a in found if a.old != a.new or a.scale not in (None, 1) or a.roi != (0, 1)]


def _times(a: _ResizedAxis, mode: str, rounding: str) -> int | None:
    """How often each element is repeated, if that is all that taking the nearest does."""
    times = a.new // a.old if a.old != 0 else None
    if not isinstance(times, int) or times * a.old != a.new or a.scale not in (None, times):
        return None
    halves = mode in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    return times if halves or (mode == "asymmetric" and rounding in ("floor", _OLD)) else None


@operator("Resize")
def resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    opset: int,
) -> Any:
    if opset < 11:
        return upsample(x, roi, mode=mode)
    transform = coordinate_transformation_mode
    crops = transform == "tf_crop_and_resize"
    y, outside = x, []
    if mode != "nearest":
        y = wide(x) if kind(x.dtype) == "f" else x.astype(FLOAT32)
    for a in _axes(x, roi if crops else None, scales, sizes, axes, keep_aspect_ratio_policy):
        at, column = a.places(transform), (a.new, *[1] * (x.ndim - 1 - a.axis))
        if crops:
            outside.append(((at < 0) | (at > a.last)).reshape(column))
        if mode == "nearest" and (times := _times(a, transform, nearest_mode)):
            y = np.repeat(y, times, a.axis)
        elif mode == "nearest":
            rounding = "ceil" if nearest_mode == _OLD and (a.scale or 1) < 1 else nearest_mode
            y = _taken(y, _ROUNDINGS[rounding](at), a)
        else:
            sharpness = 1.0
            if antialias:
                old, new = fixed([a.old, a.new], "the filter")
                sharpness = min(a.scale or new / old, 1)
            reach = math.ceil({"linear": 1, "cubic": 2}[mode] / sharpness)
            taps = [np.floor(at) + n for n in range(1 - reach, reach + 1)]
            gaps = [np.abs(tap - at) * sharpness for tap in taps]
            weights = [
                cubic(d, cubic_coeff_a) if mode == "cubic" else np.maximum(1 - d, 0) for d in gaps
            ]
            if exclude_outside:
                weights = [
                    w * ((t >= 0) & (t <= a.last)) for w, t in zip(weights, taps, strict=True)
                ]
            whole = sum(weights) if antialias or exclude_outside else 1
            first, *rest = (
                _taken(y, tap, a) * (w / whole).astype(y.dtype).reshape(column)
                for w, tap in zip(weights, taps, strict=True)
            )
            y = sum(rest, first)
    for mask in outside:
        y = np.where(mask, np.array(extrapolation_value).astype(y.dtype), y)
    if y.dtype != x.dtype and kind(x.dtype) in "iu":
        y = np.clip(np.rint(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return cast(y, x.dtype)


def _taken(x: Any, at: Any, a: _ResizedAxis) -> Any:
    return np.take(x, at.astype(INT64), a.axis, mode="clip")


@operator("Upsample")
def upsample(
    x: Any,
    scales: Any = None,
    *,
    mode: str = "nearest",
    height_scale: float = 1,
    width_scale: float = 1,
) -> Any:
    return resize(
        x,
        scales=[1, 1, height_scale, width_scale] if scales is None else scales,
        mode=mode.removeprefix("bi"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode=_OLD,
        opset=11,
    )
