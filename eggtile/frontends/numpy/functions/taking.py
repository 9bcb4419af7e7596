"""Indexing along one axis: `np.take` and `np.take_along_axis`."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidIndex, InvalidType, InvalidValue, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    implements,
    is_traced,
    new_array,
    read,
    result,
)
from eggtile.frontends.numpy.arrays.subscripts import out_of_bounds
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.indexing import getitem, shape_of
from eggtile.frontends.numpy.functions.picking import (
    gather,
    in_range,
)
from eggtile.frontends.requirements import require
from eggtile.ir import build
from eggtile.ir.dtypes import INT64, kind
from eggtile.ir.sized import varies


@implements(np.take)
def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Array:
    x = read(a)
    if axis is None or not x.shape:
        x = build.reshape(x, (x.size,))
    axis = normalize_axis_index(0 if axis is None else operator.index(axis), x.rank)
    extent = x.shape[axis]
    if not is_traced(indices) and not isinstance(indices, np.ndarray):
        indices = np.asarray(indices, INT64)
    indices = as_array(indices) if is_traced(indices) else indices
    if kind(indices.dtype) == "f":
        raise InvalidType(located(f"np.take's indices must be integers, not {indices.dtype}"))
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidValue(located(f"np.take's mode is 'raise', 'wrap' or 'clip', not {mode!r}"))
    if mode == "raise" or extent == 0:
        safe = in_range(indices, axis, extent, shape_of(indices))
        return result(gather(x, [safe], axis), (), out)
    if varies(extent):
        at = read(indices, INT64)
        require(at.size, extent * at.size, "index", f"every index{out_of_bounds(axis, extent)}")
        if mode == "wrap":
            at = apply("remainder", at, extent)
        else:
            at = apply("maximum", apply("minimum", at, extent - 1), 0)
        return result(gather(x, [at], axis), (), out)
    indices = indices.astype(INT64)
    indices = indices % extent if mode == "wrap" else indices.clip(0, extent - 1)
    safe = read(indices) if is_traced(indices) else np.asarray(indices)
    return result(gather(x, [safe], axis), (), out)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    a = as_array(arr)
    if axis is None:
        a, axis = a.flatten(), 0
    return getitem(a, along_axis(a, indices, axis))


def along_axis(a: Array, indices: Any, axis: int) -> tuple[Any, ...]:
    """The index that has `indices` along one axis, and walks the others."""
    axis = normalize_axis_index(axis, a.ndim)
    if kind(indices.dtype) not in "iu":
        raise InvalidIndex(located(f"an index must be of integers, not {indices.dtype}"))
    if indices.ndim != a.ndim:
        raise InvalidValue(located(f"indices of shape {indices.shape} do not fit {a.shape}"))
    index: list[Any] = []
    for i, n in enumerate(a._shape):
        every = np.arange(n) if isinstance(n, int) else new_array(build.iota(n))
        index.append(every.reshape([n if j == i else 1 for j in range(a.ndim)]))
    index[axis] = indices
    return tuple(index)
