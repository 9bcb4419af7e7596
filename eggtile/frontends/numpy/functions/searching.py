"""Look-ups in tables: `searchsorted`, `digitize` and `interp`."""

import math
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.checks import checked
from eggtile.frontends.conforming import alike
from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS, ON_LIBRARY
from eggtile.frontends.numpy.arrays.operands import (
    implements,
    is_traced,
    new_array,
    read,
    result,
    traced,
)
from eggtile.frontends.numpy.arrays.state import current, device
from eggtile.frontends.numpy.functions.bisection import before, search
from eggtile.frontends.requirements import require
from eggtile.frontends.statements import in_loop
from eggtile.ir import build
from eggtile.ir.dtypes import FLOAT32, FLOAT64, kind
from eggtile.ir.graph import postorder
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Input, Scan, Tensor

_CHECKED, _CHECKED_BY_KEY = 2**15, 128  # entries, whose check costs what a step and a key do
_WOBBLE = 8  # ULP that a running sum of positive terms may fall by, when a GPU reorders it


def _disorder(table: Any, complaint: str) -> Any:
    """0, with a check that the vector is in order. In any other, what NumPy's search finds depends
    on the keys that it looked for before."""
    if not is_traced(table):
        table = np.asarray(table)
        if (falls := before(table[1:], table[:-1])).any():
            at = falls.argmax() + 1
            raise InvalidValue(located(f"{complaint}, and entry {at} is out of order"))
        return 0
    table = traced(table)
    previous = np.take(table, np.arange(-1, table.size - 1, like=table), mode="clip")
    falls = before(table, previous)
    if table.dtype in (FLOAT32, FLOAT64) and any(map(_is_running_sum, _sources(table))):
        falls = falls & ~(previous - table <= _WOBBLE * np.finfo(table.dtype).eps * abs(previous))
    at = np.where(falls, np.arange(table.size, like=table), 0).max(initial=0)
    return result(checked(read(at), 0, 0, "value", f"{complaint}, and entry ", " is out of order"))


def _is_too_long_to_check(table: Any, keys: Any) -> bool:
    """NumPy reads only a few entries for each key, and is then left to do so. The check costs
    little beside a table's making, or if a loop's trips share it. A `Program` keeps the search, so
    that it can be exported."""
    if device() != "cpu" or current().world.mode != "call" or in_loop() or not is_traced(table):
        return False
    t, count = read(table), math.prod(traced(keys)._shape)
    is_long = provably(_CHECKED + _CHECKED_BY_KEY * count, t.size)
    return is_long and isinstance(build.viewed(t).op, Input)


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
    if _is_too_long_to_check(a, v):
        return IMPLEMENTATIONS[ON_LIBRARY](np.searchsorted, (a, v, side), {})
    return search(table, traced(v), side) + _disorder(a, "np.searchsorted needs a sorted table")


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    side = "left" if right else "right"
    if not is_traced(bins):
        bins = np.asarray(bins)
        np.digitize(0, bins)  # which checks that they are in order
        if bins.size and bins[0] > bins[-1]:
            return bins.size - search(traced(bins[::-1]), traced(x), side)
        return search(traced(bins), traced(x), side)
    bins = _vector(bins, "np.digitize")
    falling = before(bins[-1], bins[0]) if bins._shape != (0,) else False
    rising = np.where(falling, bins[::-1], bins)
    complaint = "np.digitize needs bins that are monotonically increasing or decreasing"
    at = search(rising, traced(x), side) + _disorder(rising, complaint)
    return np.where(falling, bins.size - at, at)[()]


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    given, (x, xp, fp) = xp, (traced(a).astype(float) for a in (x, xp, fp))
    xp, fp = map(new_array, alike([read(xp), read(fp)]))
    if xp.ndim != 1 or xp._shape != fp._shape or xp._shape == (0,):
        raise InvalidValue(located(f"xp and fp of shapes {xp.shape} and {fp.shape} are no table"))
    require(1, xp._shape[0], "value", "np.interp needs a sample point")
    at = search(xp, x, "right") + (_disorder(given, "np.interp needs an increasing xp") - 1)
    x0, x1, y0, y1 = (np.take(t, at + k, mode="clip") for t in (xp, fp) for k in (0, 1))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = np.where(np.isnan(y), slope * (x - x1) + y1, y)  # as NumPy does for infinite entries
    y = np.where((x == x0) | (np.isnan(y) & (y0 == y1) & ~np.isnan(x)), y0, y)
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return np.where(x > xp[-1], fp[-1] if right is None else right, y)[()]
