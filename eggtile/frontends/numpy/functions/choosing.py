"""Choices among values, and comparisons of whole arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, located
from eggtile.frontends.checks import checked
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import (
    common_dtype,
    destination,
    implements,
    new_array,
    read,
    result,
    traced,
)
from eggtile.frontends.sizes import shortest
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, INT64
from eggtile.ir.indexmap import slice_map


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InvalidValue(located("np.select needs one choice for each of its conditions"))
    value: Any = new_array(read(default, common_dtype(*choicelist, default)))
    for condition, choice in reversed([*zip(map(traced, condlist), choicelist, strict=True)]):
        if condition.dtype != BOOL:
            raise InvalidType(located(f"a condition must be boolean, not {condition.dtype}"))
        value = np.where(condition, choice, value)
    return value


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """A function is given just the elements that it is for, as `x[mask]` is."""
    x = traced(x)
    several = isinstance(condlist, list | tuple) or condlist.ndim > x.ndim
    conditions = condlist if several else [condlist]
    masks = [traced(mask).astype(bool) for mask in conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(np.stack(masks), axis=0))
    if len(funclist) != len(masks):
        raise InvalidValue(located(f"{len(funclist)} functions do not fit {len(masks)} conditions"))
    y = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        y[mask] = piece(x[mask], *args, **kwargs) if callable(piece) else piece
    return y


def _within(index: Any, n: int, mode: str) -> Any:
    index = traced(index).astype(INT64, casting="same_kind")
    if mode == "raise":
        return result(checked(read(index), 0, n - 1, "value", "index ", f" is not in range({n})"))
    if mode not in ("wrap", "clip"):
        raise InvalidValue(located(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}"))
    return index % n if mode == "wrap" else index.clip(0, n - 1)


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    choices = list(choices)
    index = _within(a, len(choices), mode)
    value = select([index == i for i in range(len(choices))], choices, choices[0])
    return result(read(value), [value], out)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target: Any = destination(a)
    if not isinstance(values, Array | np.ndarray):
        values = new_array(read(values, target.dtype))
    values = traced(values).astype(target.dtype, casting="safe")
    if values._shape != target._shape and math.prod(values._shape) != 1:
        values = np.resize(values, target.shape)
    target[...] = np.where(traced(mask).reshape(target.shape), values, target)


def _truth(value: Any) -> Array:
    """Where NumPy gives a Python bool."""
    return Array(value._place, scalar=True, weak=True)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a = traced(a) if isinstance(a, list | tuple) else a
    b = traced(b) if isinstance(b, list | tuple) else b
    return _truth(np.isclose(a, b, rtol, atol, equal_nan).all())


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = traced(a1), traced(a2)
    fits: Any = True
    if a.ndim == b.ndim and a._shape != b._shape and is_of_data(*a._shape, *b._shape):
        fits = np.all(np.stack([traced(m == n) for m, n in zip(a.shape, b.shape, strict=True)]))
        both = [shortest(m, n) for m, n in zip(a._shape, b._shape, strict=True)]
        corner = slice_map(both, [0] * a.ndim, [1] * a.ndim)
        a, b = (new_array(build.view(read(x), corner)) for x in (a, b))
    elif a.shape != b.shape:
        return False
    same = ((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b).all()
    return _truth(same if fits is True else same & fits)


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    flat: Any = 0
    for index, n in zip(multi_index, map(int, dims), strict=True):
        flat = flat * n + _within(index, n, mode)
    return flat


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    shape = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    rest = _within(indices, math.prod(map(int, shape)), "raise")
    return tuple(rest // math.prod(shape[i + 1 :]) % n for i, n in enumerate(shape))
