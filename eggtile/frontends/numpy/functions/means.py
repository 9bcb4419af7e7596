"""Means and variances."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends import pairs
from eggtile.frontends.conforming import with_shape
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    axes_of,
    cast,
    implements,
    new_array,
    read,
    result,
    supported,
)
from eggtile.frontends.numpy.functions.elementwise import inexact
from eggtile.frontends.numpy.functions.formulas import apply, squared_size, widen
from eggtile.frontends.numpy.functions.reductions import kept, masked
from eggtile.frontends.numpy.functions.totals import reduced
from eggtile.ir import build
from eggtile.ir.dtypes import FLOAT64, INT64, carrier, kind, part_of
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Tensor


def _average(x: Tensor, axes: tuple[int, ...], where: Any, ddof: Any = 0) -> Tensor:
    """The sum of `x` over the count less `ddof`, in a float type."""
    total = reduced("add", masked(x, where, 0), axes)
    total = cast(total, inexact(x.dtype))
    n = math.prod(x.shape[a] for a in axes)
    if where is True and not isinstance(ddof, Array) and not (varies(n) and ddof):
        return apply("divide", total, max(n - ddof, 0) if isinstance(n, int) else n)
    if where is True:
        count = build.size(n)
    else:
        count = build.reduce("add", masked(build.full(x.shape, 1, INT64), where, 0), axes)
    freedom = apply("maximum", apply("subtract", cast(count, FLOAT64), read(ddof, FLOAT64)), 0)
    return apply("divide", total, cast(freedom, total.dtype))


@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    x = read(a)
    axes = axes_of(axis, x.rank)
    wanted = inexact(x.dtype) if dtype is None else supported(dtype)
    value = _average(widen(cast(x, wanted)), axes, where)
    return result(kept(cast(value, wanted), axes, keepdims), [a, where], out)


@implements(np.nanmean)
def nanmean(
    a: Array, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Array:
    return mean(a, axis, dtype, out, keepdims, where=~np.isnan(a))


def _spread(root: bool) -> Callable[..., Array]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Array:
        x = read(a)
        axes = axes_of(axis, x.rank)
        wanted = inexact(x.dtype) if dtype is None else supported(dtype)
        if kind(wanted) not in "fc" or (pairs.is_complex(x) and kind(wanted) != "c"):
            raise Unsupported(located(f"a variance in {wanted} is not supported. Use a float."))
        x = cast(x, carrier(wanted))
        centre = _average(x, axes, where) if mean is None else read(mean, x.dtype)
        deviation = apply("subtract", x, centre)
        squares = squared_size(deviation)
        value = _average(squares, axes, where, ddof if correction is None else correction)
        value = cast(
            apply("sqrt", value) if root else value, part_of(wanted) if dtype is None else wanted
        )
        return result(kept(value, axes, keepdims), [a, where, mean], out)

    return function


implements(np.var)(_spread(root=False))
implements(np.std)(_spread(root=True))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = as_array(a), as_array(weights)
    if a.ndim == weights.ndim and a._shape != weights._shape:
        weights = new_array(with_shape(read(weights), a._shape))
    if a._shape != weights._shape:
        if axis is None:
            raise InvalidType(located("weights of another shape than the array need an `axis`"))
        axes = axes_of(axis, a.ndim)
        wanted = tuple(a._shape[i] for i in axes)
        if (weights := new_array(with_shape(read(weights), wanted)))._shape != wanted:
            raise InvalidValue(located(f"weights of shape {weights.shape} do not fit axis {axis}"))
        weights = weights.transpose(np.argsort(axes).tolist())
        weights = weights.reshape([n if i in axes else 1 for i, n in enumerate(a.shape)])
    weights = weights.astype(np.result_type(inexact(a.dtype), weights.dtype))
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)
