"""Differences, sums and polynomials along an axis, and evenly spaced numbers."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends.conforming import with_shape
from eggtile.frontends.control import looped
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import as_int, extent
from eggtile.frontends.numpy.arrays.extents import is_named, with_sizes
from eggtile.frontends.numpy.arrays.operands import (
    axes_of,
    common_dtype,
    implements,
    new_array,
    read,
    result,
    traced,
)
from eggtile.frontends.numpy.arrays.subscripts import is_local
from eggtile.frontends.numpy.functions.elementwise import inexact
from eggtile.frontends.numpy.functions.views import along
from eggtile.frontends.requirements import assume, require
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import carrier
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Tensor

_SPELLED_OUT = 64  # coefficients of a polynomial, past which its terms take a loop


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = traced(f)
    own = f.dtype.kind in "fc"  # NumPy does not count bfloat16 among the floats here
    f, axes = f.astype(f.dtype if own else float), axes_of(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise InvalidType(located(f"{len(spacings)} spacings do not fit {len(axes)} axes"))
    if edge_order not in (1, 2):
        raise InvalidValue(located(f"edge_order is 1 or 2, not {edge_order}"))
    slopes = tuple(_slope(f, a, h, edge_order) for a, h in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: Any, axis: int, h: Any, order: int) -> Any:
    require(order + 1, f._shape[axis], "value", f"this gradient needs {order + 1} elements")
    out = np.empty_like(f)
    y, slope = np.moveaxis(f, axis, -1), np.moveaxis(out, axis, -1)
    if even := np.ndim(h) == 0:
        slope[..., 1:-1] = (y[..., 2:] - y[..., :-2]) / (2.0 * h)
    else:
        h = traced(h)
        h = new_array(with_shape(read(h), y._shape[-1:]))
        if h._shape != y._shape[-1:]:
            raise InvalidValue(located(f"coordinates of shape {h.shape} do not fit axis {axis}"))
        h = np.diff(h.astype(inexact(h.dtype)))
        a, b = h[:-1], h[1:]
        below, above = -b / (a * (a + b)) * y[..., :-2], a / (b * (a + b)) * y[..., 2:]
        slope[..., 1:-1] = below + (b - a) / (a * b) * y[..., 1:-1] + above
    for end, step in (0, 1), (-1, -1):
        a = h if even else h[end]
        if order == 1:
            slope[..., end] = (y[..., 2 * end + 1] - y[..., 2 * end]) / a
            continue
        a, b = step * a, step * (h if even else h[end + step])
        weights = -(2.0 * a + b) / (a * (a + b)), (a + b) / (a * b), -a / (b * (a + b))
        slope[..., end] = sum(w * y[..., end + i * step] for i, w in enumerate(weights))
    return out


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = traced(y)
    axis = normalize_axis_index(axis, y.ndim)
    if x is not None and (x := traced(x)).ndim == 1:
        dx = np.diff(x)[(..., *[None] * (y.ndim - 1 - axis))]
    elif x is not None:
        dx = np.diff(x, axis=axis - y.ndim)
    return (dx * (y[along(axis, slice(1, None))] + y[along(axis, slice(-1))]) / 2.0).sum(axis)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    a = traced(ary).flatten()
    parts = [traced(x) for x in (to_begin, a[1:] - a[:-1], to_end) if x is not None]
    return np.concatenate(parts, axis=None, dtype=a.dtype)


def _cumulative(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(
        x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        x = np.atleast_1d(traced(x))
        if axis is None and x.ndim > 1:
            raise InvalidValue(located("an array of several axes needs an `axis`"))
        axis = normalize_axis_index(axis or 0, x.ndim)
        totals = ufunc.accumulate(x, axis, dtype)
        widths = [(int(include_initial and a == axis), 0) for a in range(x.ndim)]
        return np.pad(totals, widths, constant_values=ufunc.identity)

    return function


def _skipping_nan(function: Callable[..., Any], identity: int) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, out=None: function(
        np.where(np.isnan(a), a.dtype.type(identity), a), axis, dtype, out
    )


implements(np.cumulative_sum)(_cumulative(np.add))
implements(np.cumulative_prod)(_cumulative(np.multiply))
implements(np.nancumsum)(_skipping_nan(np.cumsum, 0))
implements(np.nancumprod)(_skipping_nan(np.cumprod, 1))


@implements(np.unwrap)
def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    jumps, dtype = np.diff(p, axis=axis), common_dtype(p, period)
    if dtype.kind != "f":
        raise Unsupported(located("np.unwrap of integers is not supported. Give a float period."))
    half = period / 2
    wrapped = (jumps + half) % period - half
    wrapped = np.where((wrapped == -half) & (jumps > 0), half, wrapped)
    correction = np.where(abs(jumps) < (half if discont is None else discont), 0, wrapped - jumps)
    out = p.astype(dtype)
    out[along(normalize_axis_index(axis, p.ndim), slice(1, None))] += correction.cumsum(axis)
    return out


def _vectors(a: Any, v: Any) -> tuple[Any, Any, bool]:
    """The longer, the shorter, and whether they have changed places."""
    a, v = np.atleast_1d(traced(a)), np.atleast_1d(traced(v))
    if a.ndim > 1 or v.ndim > 1:
        raise InvalidValue(located(f"expected two vectors, not shapes {a.shape} and {v.shape}"))
    (n,), (m,) = a._shape, v._shape
    swapped = not varies(n) and (varies(m) or m > n)
    a, v = (v, a) if swapped else (a, v)
    require(1, v._shape[0], "value", "an empty vector cannot be convolved")
    assume(v._shape[0], a._shape[0], "a convolution")
    return a, v, swapped


def _slid(a: Any, v: Any, mode: str) -> Any:
    (m,) = v._shape
    widths = {"valid": (0, 0), "same": (m // 2, m - 1 - m // 2), "full": (m - 1, m - 1)}
    if mode not in widths:
        raise InvalidValue(located(f"mode is 'full', 'same' or 'valid', not {mode!r}"))
    padded = np.pad(a, widths[mode])
    if mode == "valid" or (a.dtype.kind in "biu" and v.dtype.kind in "biu"):
        return np.dot(sliding_window_view(padded, m), v)
    # An infinite weight that hangs over the end takes no part, so it must not meet a zero.
    inside = sliding_window_view(np.pad(np.ones_like(a, bool), widths[mode]), m)
    windows, middle = sliding_window_view(padded, m), np.dot(sliding_window_view(a, m), v)
    ends = slice(widths[mode][0]), slice(widths[mode][0] + middle._shape[0], None)
    terms = (np.multiply(windows[end], v, dtype=carrier(middle.dtype)) for end in ends)
    first, last = (np.where(inside[e], x, 0).sum(-1) for e, x in zip(ends, terms, strict=True))
    return np.concatenate([first, middle, last], dtype=middle.dtype, casting="unsafe")


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v, _ = _vectors(a, v)
    return _slid(a, v[::-1], mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v, swapped = _vectors(a, traced(v).conj())
    return _slid(a, v, mode)[:: -1 if swapped else 1].copy()


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = traced(x)
    y = np.zeros_like(x)
    coefficients = p if isinstance(p, Array) else traced(p)
    if coefficients.ndim == 1 and isinstance(n := coefficients._shape[0], int) and n > _SPELLED_OUT:

        def trip(at: Polynomial, carried: list[Tensor]) -> tuple[None, list[Tensor]]:
            return None, [read(result(carried[0]) * x + coefficients[as_int(at + 1)])]

        return result(looped(n - 1, [read(y * x + coefficients[0])], trip)[0])
    for coefficient in coefficients:
        y = y * x + coefficient
    return y


@implements(np.polyder)
def polyder(p: Array, m: int = 1) -> Any:
    if operator.index(m) < 0:
        raise InvalidValue(located(f"the order of a derivative cannot be negative, and is {m}"))
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.vander)
def vander(x: Array, N: Any = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise InvalidValue(located(f"np.vander takes a vector, not the shape {x.shape}"))
    dtype = np.promote_types(x.dtype, int)
    factors = np.ones_like(x, dtype, shape=(x.shape[0], x.shape[0] if N is None else N))
    factors[:, 1:] = x[:, None]
    factors[:, 1:] = factors[:, 1:].cumprod(1)
    return factors[:, :: 1 if increasing else -1].copy()


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    working = common_dtype(start, stop, 1.0)
    start, stop = traced(start).astype(working), traced(stop).astype(working)
    num = with_sizes(num, negative := "the number of samples cannot be negative")
    require(0, extent(num), "value", negative)
    delta, gaps = stop - start, num - 1 if endpoint else num
    at = np.arange(num, like=delta)[(..., *[None] * delta.ndim)]
    if is_named(num) and not is_local(num):
        assume(1, extent(gaps), "np.linspace")
    divided = is_named(num) or operator.index(gaps) > 0
    step = delta / gaps if divided else math.nan
    each = step if divided else delta
    if is_local(num):
        step, each = np.where(gaps > 0, step, math.nan)[()], np.where(gaps > 0, step, delta)
    y = at.astype(working) * each + start
    if endpoint and divided:
        y = np.where((at == gaps) & (gaps > 0) if is_local(num) else at == gaps, stop, y)
    y = np.moveaxis(y, 0, axis)
    if dtype is not None:
        y = (np.floor(y) if np.dtype(dtype).kind in "iu" else y).astype(dtype)
    return (y, step) if retstep else y


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    if np.ndim(base):
        raise Unsupported(located("np.logspace takes one base. Write base ** np.linspace(...)."))
    y = np.power(base, linspace(start, stop, num, endpoint))
    return y if dtype is None else y.astype(dtype)
