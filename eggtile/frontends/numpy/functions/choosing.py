"""Choices among values, and look-ups in tables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends.checks import checked
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import (
    common_dtype,
    destination,
    implements,
    is_traced,
    new_array,
    read,
    result,
    traced,
)
from eggtile.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, kind
from eggtile.ir.graph import postorder
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Scan, Tensor

_COMPARED = 32  # a table up to this long is compared whole, and a longer one is bisected
_WOBBLE = 8  # ULP that a running sum of positive terms may fall by, when a GPU reorders it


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


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    if is_traced(condition):
        raise Unsupported(located("the size of np.compress depends on the data. Use np.where."))
    return np.take(a, np.flatnonzero(condition), axis, out)


def _before(a: Any, b: Any) -> Any:
    """a < b in the order of a sort, which puts NaN last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a))


def _disorder(table: Any, complaint: str) -> Any:
    """0, with a check that the vector is in order. In any other, what NumPy's search finds depends
    on the keys that it looked for before."""
    if not is_traced(table):
        table = np.asarray(table)
        if (falls := _before(table[1:], table[:-1])).any():
            at = falls.argmax() + 1
            raise InvalidValue(located(f"{complaint}, and entry {at} is out of order"))
        return 0
    table = traced(table)
    before = np.take(table, np.arange(-1, table.size - 1, like=table), mode="clip")
    falls = _before(table, before)
    if table.dtype in (FLOAT32, FLOAT64) and any(map(_is_running_sum, _sources(table))):
        falls = falls & ~(before - table <= _WOBBLE * np.finfo(table.dtype).eps * abs(before))
    at = np.where(falls, np.arange(table.size, like=table), 0).max(initial=0)
    return result(checked(read(at), 0, 0, "value", f"{complaint}, and entry ", " is out of order"))


def _sources(x: Any) -> list[Tensor]:
    return postorder([read(x)], lambda t: t.args)


def _is_running_sum(t: Tensor) -> bool:
    return isinstance(t.op, Scan) and t.op.function == "add" and kind(t.dtype) == "f"


def _vector(table: Any, function: str) -> Any:
    table = traced(table)
    if table.ndim != 1:
        raise InvalidValue(located(f"{function} takes a vector, not the shape {table.shape}"))
    return table


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right"):
        raise InvalidValue(located(f"side is 'left' or 'right', not {side!r}"))
    table = _vector(a, "np.searchsorted")
    return _search(table, traced(v), side) + _disorder(a, "np.searchsorted needs a sorted table")


def _search(table: Any, v: Any, side: str) -> Any:
    def passed(entries: Any, x: Any) -> Any:
        return _before(entries, x) if side == "left" else ~_before(x, entries)

    (n,) = table._shape
    if varies(n) or n <= _COMPARED:
        return passed(table, v[..., None]).sum(-1)
    count = np.zeros_like(v, INT64)
    for step in (1 << bit for bit in reversed(range(n.bit_length()))):
        entries = np.take(table, count + (step - 1), mode="clip")
        count = count + np.where((count + step <= n) & passed(entries, v), step, 0)
    return count


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    side = "left" if right else "right"
    if not is_traced(bins):
        bins = np.asarray(bins)
        np.digitize(0, bins)  # which checks that they are in order
        if bins.size and bins[0] > bins[-1]:
            return bins.size - _search(traced(bins[::-1]), traced(x), side)
        return _search(traced(bins), traced(x), side)
    bins = _vector(bins, "np.digitize")
    falling = _before(bins[-1], bins[0]) if bins._shape != (0,) else False
    rising = np.where(falling, bins[::-1], bins)
    complaint = "np.digitize needs bins that are monotonically increasing or decreasing"
    at = _search(rising, traced(x), side) + _disorder(rising, complaint)
    return np.where(falling, bins.size - at, at)[()]


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    given, (x, xp, fp) = xp, (traced(a).astype(float) for a in (x, xp, fp))
    if xp.ndim != 1 or xp._shape != fp._shape or xp._shape == (0,):
        raise InvalidValue(located(f"xp and fp of shapes {xp.shape} and {fp.shape} are no table"))
    at = _search(xp, x, "right") + (_disorder(given, "np.interp needs an increasing xp") - 1)
    x0, x1, y0, y1 = (np.take(t, at + k, mode="clip") for t in (xp, fp) for k in (0, 1))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = np.where(np.isnan(y), slope * (x - x1) + y1, y)  # as NumPy does for infinite entries
    y = np.where((x == x0) | (np.isnan(y) & (y0 == y1) & ~np.isnan(x)), y0, y)
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return np.where(x > xp[-1], fp[-1] if right is None else right, y)[()]


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    found = (traced(element)[..., None] == traced(test_elements).flatten()).any(-1)
    return (found != invert)[...]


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
    if a.shape != b.shape:
        return False
    return _truth(((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b).all())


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
