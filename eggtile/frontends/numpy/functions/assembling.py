"""Arrays put together from blocks, grids, diagonals and the results of a Python function."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.conforming import with_shape
from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS, Array
from eggtile.frontends.numpy.arrays.extents import is_named, new_shape
from eggtile.frontends.numpy.arrays.operands import (
    common_dtype,
    destination,
    implements,
    is_traced,
    new_array,
    outline,
    read,
    result,
    static,
    traced,
)
from eggtile.frontends.numpy.functions.views import along
from eggtile.ir import build
from eggtile.ir.sized import varies


@implements(np.block)
def block(arrays: Any) -> Any:
    def depths(x: Any, level: int) -> list[tuple[int, int]]:
        if type(x) is not list:
            return [(level, np.ndim(x))]
        return [pair for item in x for pair in depths(item, level + 1)]

    levels, ranks = zip(*depths(arrays, 0), strict=True)
    if len(set(levels)) > 1:
        raise InvalidValue(located("np.block's lists must all be equally deep"))
    rank = max(levels[0], *ranks)

    def joined(x: Any, axis: int) -> Any:
        if type(x) is list:
            return np.concatenate([joined(item, axis + 1) for item in x], axis)
        return traced(x)[(*[None] * (rank - np.ndim(x)), ...)].copy()

    return joined(arrays, -levels[0])


def _along(a: Any, axis: int | None) -> tuple[Any, int]:
    a = traced(a)
    return (a.flatten(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def _picked(a: Any, order: Any, axis: int) -> Any:
    """np.take, as a few slices where that is what it comes to."""
    runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
    if len(runs) > 8:
        runs = [order]
    pieces = [np.take(a, run, axis) for run in runs]
    return new_array(read(np.concatenate(pieces, axis)), dense=False)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    a, axis = _along(arr, axis)
    if not is_traced(obj) and not varies(a._shape[axis]):
        return _picked(a, np.delete(np.arange(a.shape[axis]), obj), axis)
    if not isinstance(obj, slice) and traced(obj).dtype == bool:
        if (gone := with_shape(read(obj), (a._shape[axis],))).shape != (a._shape[axis],):
            raise InvalidValue(located(f"np.delete needs a mask of {a._shape[axis]} elements"))
        return a[along(axis, ~new_array(gone))]
    kept = np.ones_like(a, bool, shape=a.shape[axis])
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return a[along(axis, kept)]


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    x, ends = traced(filt), trim.lower()
    if x.ndim != 1 or ends not in ("fb", "bf", "f", "b"):
        raise Unsupported(located("np.trim_zeros takes a vector, and 'f', 'b' or 'fb'"))
    at = _counted(x.size)
    start = at.min(where=x != 0, initial=x.size) if "f" in ends else None
    return x[start : at.max(where=x != 0, initial=-1) + 1 if "b" in ends else None]


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    a, axis = _along(arr, axis)
    if is_traced(obj):
        raise Unsupported(located("np.insert takes constant positions. Use np.where."))
    n, at = a.shape[axis], obj
    new: Any = new_array(read(values, a.dtype))
    count = len(np.insert(np.arange(n), at, 0)) - n
    if count == 1:  # all the values go in at that one place
        new = new[(*[None] * (a.ndim - new.ndim), ...)]
        new = new if isinstance(at, slice) or np.ndim(at) else np.moveaxis(new, 0, axis)
        count = new.shape[axis]
    new = np.broadcast_to(new, (*a.shape[:axis], count, *a.shape[axis + 1 :]))
    order = np.insert(np.arange(n), at, np.arange(n, n + count))
    return _picked(np.concatenate([a, new], axis), order, axis)


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Any:
    if is_named([a._shape, new_shape]):
        values, zeros = np.pad(a.flatten(), (0, 1)), traced(np.zeros_like(a, shape=new_shape))
        at = _counted(zeros.size) % np.maximum(a.size, 1)
        return new_array(build.reshape(build.gather(read(values), read(at), 0), zeros._shape))
    shape = outline(static(new_shape)).shape
    if (size := operator.index(a.size)) == 0:
        return np.zeros_like(a, shape=shape)
    return np.tile(a.flatten(), -(-math.prod(shape) // size))[: math.prod(shape)].reshape(shape)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    target: Any = destination(a)
    if target.ndim < 2 or (target.ndim > 2 and len(set(target._shape)) > 1):
        raise InvalidValue(located(f"an array of shape {target.shape} has no diagonal to fill"))
    if wrap:
        raise Unsupported(located("np.fill_diagonal's `wrap` is not supported. Assign to slices."))
    first, *others = indices(target.shape, sparse=True)
    values: Any = new_array(read(val, target.dtype)).flatten()
    if values._shape not in ((1,), target._shape[:1]):
        values = np.resize(values, target.shape[0])
    on_it = math.prod((first == other for other in others), start=True)
    target[...] = np.where(on_it, values[(..., *[None] * len(others))], target)


implements(np.diagflat)(lambda v, k=0: np.diag(v.flatten(), k))


def _from_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arr, *args, **kwargs: function(outline(static(arr.shape)), *args, **kwargs)


for _function in np.diag_indices_from, np.tril_indices_from, np.triu_indices_from:
    implements(_function)(_from_shape(_function))


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    vectors = [x if is_traced(x) else np.ix_(x)[0] for x in args]
    if any(traced(x).ndim != 1 or traced(x).dtype == bool for x in vectors):
        raise Unsupported(located("np.ix_ takes vectors of integers, and constant masks"))
    return _gridded(vectors, sparse=True)


def _counted(*bounds: Any, dtype: Any = None) -> Any:
    return IMPLEMENTATIONS[np.arange](*bounds, dtype=dtype)


def _gridded(axes: list[Any], sparse: bool) -> Any:
    grids = np.meshgrid(*axes, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    return _gridded([_counted(n, dtype=dtype) for n in new_shape(dimensions)], sparse)


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*indices(shape, dtype), **kwargs)


def _range(by: slice) -> Any:
    """A slice as np.mgrid and np.r_ read it."""
    start = 0 if by.start is None else by.start
    if isinstance(by.step, complex):
        return IMPLEMENTATIONS[np.linspace](start, by.stop, int(abs(by.step)))
    bounds = start, by.stop, 1 if by.step is None else by.step
    return _counted(*(bounds if is_named(bounds) else static(bounds)))


@implements(type(np.mgrid).__getitem__)
def grid(kind: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return _range(key)
    axes = [_range(by) for by in key]
    return _gridded([axis.astype(common_dtype(*axes)) for axis in axes], kind.sparse)


@implements(type(np.r_).__getitem__)
def joined(kind: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str) for item in items):
        raise Unsupported(located("np.r_'s directives are not supported. Use np.concatenate."))
    parts = [_range(item) if isinstance(item, slice) else item for item in items]
    parts = [result(read(part, common_dtype(*parts)), [part]) for part in parts]
    if kind is np.c_:
        return np.concatenate([x if np.ndim(x) > 1 else np.reshape(x, (-1, 1)) for x in parts], -1)
    return np.concatenate([*map(np.atleast_1d, parts)])


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    axis = normalize_axis_index(axis, np.ndim(arr))
    rows = np.moveaxis(traced(arr), axis, -1)
    outer = rows.shape[:-1]
    results = [traced(func1d(rows[index], *args, **kwargs)).copy() for index in np.ndindex(outer)]
    if not results:
        raise InvalidValue(located("np.apply_along_axis has no rows to call the function on"))
    first = results[0]
    stacked = np.stack(results, dtype=first.dtype, casting="unsafe").reshape(outer + first.shape)
    return np.moveaxis(stacked, range(len(outer), stacked.ndim), range(axis, axis + first.ndim))


implements(np.ascontiguousarray)(
    lambda a, dtype=None: np.atleast_1d(IMPLEMENTATIONS[np.asarray](a, dtype, "C"))
)
implements(np.asfortranarray)(
    lambda a, dtype=None: np.atleast_1d(IMPLEMENTATIONS[np.asarray](a, dtype, "F"))
)
