"""Reductions and scans."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.frontends.onnx.known import filled, number, numbers, of_size
from eggtile.frontends.onnx.operators.arithmetic import divide
from eggtile.frontends.onnx.operators.shapes import along
from eggtile.frontends.onnx.table import OPERATORS, cast, rounded_once
from eggtile.ir.dtypes import INT64, kind
from eggtile.ir.ops import identity
from eggtile.ir.sized import provably

Axes = tuple[int, ...]


def total(x: Any, axes: Axes) -> Any:
    return x.sum(axes, dtype=x.dtype, keepdims=True) if axes else x


def _start(function: str, x: Any) -> dict[str, Any]:
    """What NumPy needs to reduce no elements, if there could be none."""
    return {} if provably(1, math.prod(x._shape)) else {"initial": identity(function, x.dtype)}


def largest_of(x: Any, axes: Axes) -> Any:
    return x.max(axes, keepdims=True, **_start("maximum", x))


def _mean(x: Any, axes: Axes) -> Any:
    if kind(x.dtype) == "f":
        return x.mean(axes, keepdims=True)
    wide = cast(x, INT64) if x.itemsize < 8 else x
    return divide(total(wide, axes), total(filled(x._shape, 1, wide.dtype), axes))


def _log_sum_exp(x: Any, axes: Axes) -> Any:
    x = x if kind(x.dtype) == "f" else x.astype(float)
    top = largest_of(x, axes)
    top = np.where(np.isfinite(top), top, 0)
    return np.log(total(np.exp(x - top), axes)) + top


_REDUCTIONS: dict[str, Callable[[Any, Axes], Any]] = {
    "L1": lambda x, axes: total(np.abs(x), axes),
    "L2": lambda x, axes: np.sqrt(total(x * x, axes)),
    "LogSum": lambda x, axes: np.log(total(x, axes)),
    "LogSumExp": _log_sum_exp,
    "Max": largest_of,
    "Mean": _mean,
    "Min": lambda x, axes: x.min(axes, keepdims=True, **_start("minimum", x)),
    "Prod": lambda x, axes: x.prod(axes, dtype=x.dtype, keepdims=True),
    "Sum": total,
    "SumSquare": lambda x, axes: total(x * x, axes),
}


def _reduction(formula: Callable[[Any, Axes], Any]) -> Callable[..., Any]:
    @rounded_once
    def reduce(
        x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        given = [] if axes is None else numbers(axes, "the axes")
        listed = given if given or noop_with_empty_axes else range(x.ndim)
        chosen = tuple(sorted({normalize_axis_index(axis, x.ndim) for axis in listed}))
        y = formula(x, chosen)
        return y if keepdims else np.squeeze(y, chosen)

    return reduce


def _position(find: Callable[..., Any]) -> Callable[..., Any]:
    def position(x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if not select_last_index:
            return find(x, axis, keepdims=bool(keepdims))
        return of_size(x._shape[axis] - 1) - find(np.flip(x, axis), axis, keepdims=bool(keepdims))

    return position


def _scan(accumulate: Callable[..., Any], start: int) -> Callable[..., Any]:
    @rounded_once
    def scan(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
        at = normalize_axis_index(number(axis, "the axis"), x.ndim)
        x = np.flip(x, at) if reverse else x
        if exclusive:
            widths = [(int(a == at), 0) for a in range(x.ndim)]
            x = along(np.pad(x, widths, constant_values=start), at, slice(-1))
        y = accumulate(x, at, x.dtype)
        return np.flip(y, at) if reverse else y

    return scan


OPERATORS.update({f"Reduce{name}": _reduction(f) for name, f in _REDUCTIONS.items()})
OPERATORS.update(ArgMax=_position(np.argmax), ArgMin=_position(np.argmin))
OPERATORS.update(CumSum=_scan(np.cumsum, 0), CumProd=_scan(np.cumprod, 1))
