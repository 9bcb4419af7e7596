"""Reductions and scans."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends.torch.sizes import larger
from eggtile.frontends.torch.table import along, axes_of, count_to, defines, to, wide
from eggtile.ir.dtypes import BOOL


def _total(function: Any) -> Callable[..., Any]:
    def total(
        x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None, like: Any
    ) -> Any:
        x = wide(to(x, like.dtype))
        return function(x, axes_of(dim, x.ndim), x.dtype, keepdims=keepdim)

    return total


def _extreme(function: Any) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: function(x, axes_of(dim, x.ndim), keepdims=keepdim)


def _quantifier(function: Any) -> Callable[..., Any]:
    """Here alone, an empty list of axes means none."""

    def quantify(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        return function(to(x, BOOL), () if dim == [] else axes_of(dim, x.ndim), keepdims=keepdim)

    return quantify


def _position(function: Any) -> Callable[..., Any]:
    def position(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        return function(x, dim if x.ndim else None, keepdims=keepdim)

    return position


def _with_position(value: Any, position: Any) -> Callable[..., Any]:
    return lambda *args: (value(*args), lambda: position(*args))


def _scan(ufunc: np.ufunc) -> Callable[..., Any]:
    def scan(x: Any, dim: int, *, dtype: Any = None, like: Any) -> Any:
        x = wide(to(x, like.dtype))
        return ufunc.accumulate(x, dim, x.dtype) if x.ndim else x

    return scan


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    """The position is the latest that holds the extreme."""

    def running(x: Any, dim: int, *, like: Any) -> Any:
        if not x.ndim:
            return x, like[1]
        best = ufunc.accumulate(x, dim)
        places = along(count_to(x.shape[dim]), dim, x.ndim)
        return best, np.maximum.accumulate(np.where((x == best) | np.isnan(x), places, 0), dim)

    return running


defines("sum prims::sum")(_total(np.sum))
defines("prod")(_total(np.prod))
defines("mean")(_total(np.mean))
defines("any")(_quantifier(np.any))
defines("all")(_quantifier(np.all))
defines("cumsum")(_scan(np.add))
defines("cumprod")(_scan(np.multiply))
defines("cummax")(_running(np.maximum))
defines("cummin")(_running(np.minimum))
for _name in "max", "min":
    _value, _place = _extreme(getattr(np, _name)), _position(getattr(np, f"arg{_name}"))
    defines(f"a{_name} {_name}.default")(_value)
    defines(f"arg{_name}")(_place)
    defines(f"{_name}.dim")(_with_position(_value, _place))


@defines("var_mean.correction")
def variance_and_mean(
    x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Any, Any]:
    x, axes = wide(x), axes_of(dim, x.ndim)
    mean, count = x.mean(axes, keepdims=True), math.prod(x.shape[a] for a in axes)
    correction = 1 if correction is None else correction
    if correction == int(correction):
        freedom = larger(count - int(correction), 0)
    else:
        freedom = np.maximum(to(count, x.dtype) - correction, 0)
    centred = x - mean
    variance = (centred * centred).sum(axes, keepdims=keepdim) / freedom
    return variance, mean.reshape(variance.shape)


@defines("var.correction")
def variance(x: Any, dim: Any = None, **how: Any) -> Any:
    return variance_and_mean(x, dim, **how)[0]


@defines("linalg_vector_norm")
def norm(
    x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None, like: Any
) -> Any:
    x, axes = wide(to(x, like.dtype)), axes_of(dim, x.ndim)
    if order == 2:
        return np.sqrt((x * x).sum(axes, keepdims=keepdim))
    if abs(order) == math.inf:
        if order > 0:
            return abs(x).max(axes, keepdims=keepdim, initial=0)
        return abs(x).min(axes, keepdims=keepdim)
    if order == 0:
        return (x != 0).sum(axes, keepdims=keepdim)
    return (abs(x) ** order).sum(axes, keepdims=keepdim) ** (1 / order)
