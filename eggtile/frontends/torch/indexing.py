"""Gathers and scatters. Only `x[indices]` counts from the end; elsewhere -1 is out of range."""

import math
from typing import Any

import numpy as np

from eggtile.frontends.checks import checked
from eggtile.frontends.numpy.arrays.dimension import extent
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.requirements import require
from eggtile.frontends.torch.table import along, count_to, decline, defines, filled, fresh, to, wide
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, INT64, kind
from eggtile.ir.ops import identity

_REDUCERS = {
    **dict.fromkeys(["add", "sum", "mean"], "add"),
    **dict.fromkeys(["multiply", "prod"], "multiply"),
    "amax": "maximum",
    "amin": "minimum",
}


def within(index: Any, size: Any) -> Any:
    """The indices as int64. A call in which one is not from 0 to size - 1 raises."""
    n, after = extent(size), f" is out of range for a size of {size}"
    if 0 not in index._shape:
        require(1, n, "index", f"every index{after}")
    return new_array(checked(read(index, INT64), 0, n - 1, "index", "index ", after))


def _picked(x: Any, index: Any, axis: int) -> Any:
    """The indices are in range."""
    return new_array(build.gather(read(x), read(index), axis))


@defines("embedding")
def embedding(table: Any, index: Any, *for_gradient: Any) -> Any:
    return _picked(table, within(index, table.shape[0]), 0)


@defines("embedding_dense_backward")
def embedding_backward(dy: Any, index: Any, rows: Any, padding: int, by_frequency: bool) -> Any:
    dy, index = wide(dy), within(index, rows)
    if by_frequency:
        counts = fresh(filled([rows], 0, dy.dtype))
        np.add.at(counts, index, 1)
        dy = dy / counts[index][..., None]
    if padding >= 0:
        dy = np.where((index == padding)[..., None], 0, dy)
    table = fresh(filled([rows, dy.shape[-1]], 0, dy.dtype))
    np.add.at(table, index, dy)
    return table


@defines("index_select")
def index_select(x: Any, dim: int, index: Any, *, like: Any) -> Any:
    x = np.atleast_1d(x)
    return _picked(x, within(index.ravel(), x.shape[dim]), dim % x.ndim).reshape(like.shape)


def _grid(x: Any, dim: int, index: Any) -> list[Any]:
    """An index for each axis of `x`: `index` for `dim`, and elsewhere its own positions."""
    grid = [along(count_to(n), a, x.ndim) for a, n in enumerate(index.shape)]
    grid[dim] = within(index, x.shape[dim])
    return grid


@defines("gather")
def gather(x: Any, dim: int, index: Any, *, sparse_grad: bool = False, like: Any) -> Any:
    if 0 in index._shape:
        return like
    x = np.atleast_1d(x)
    grid = _grid(x, dim, np.atleast_1d(index))
    flat = sum(at * math.prod(x.shape[a + 1 :]) for a, at in enumerate(grid))
    return _picked(x.reshape(x.size), flat, 0).reshape(like.shape)


def _subscript(indices: list[Any]) -> tuple[Any, ...]:
    masks = (to(i, BOOL) if i is not None and kind(i.dtype) == "u" else i for i in indices)
    return tuple(slice(None) if i is None else i for i in masks)


@defines("index.Tensor _unsafe_index.Tensor")
def index(x: Any, indices: list[Any]) -> Any:
    return x[_subscript(indices)]


@defines("index_put _unsafe_index_put")
def index_put(x: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Any:
    y = fresh(wide(x))
    if accumulate:
        np.add.at(y, _subscript(indices), to(values, y.dtype))
    else:
        y[_subscript(indices)] = to(values, y.dtype)
    return y


def _combined(x: Any, at: Any, values: Any, reduce: str | None, include_self: bool = True) -> Any:
    y = fresh(wide(x))
    values = to(to(values, x.dtype), y.dtype)
    if reduce is None:
        y[at] = values
        return y
    if reduce not in _REDUCERS:
        decline(f"the reduction {reduce!r}")
    if not include_self:
        y[at] = to(identity(_REDUCERS[reduce], y.dtype), y.dtype)
    getattr(np, _REDUCERS[reduce]).at(y, at, values)
    if reduce != "mean":
        return y
    counts = fresh(filled(x.shape, int(include_self), INT64))
    np.add.at(counts, at, 1)
    counts = to(np.maximum(counts, 1), y.dtype)
    return y / counts if kind(y.dtype) == "f" else y // counts


@defines("scatter scatter_reduce")
def scatter(
    x: Any, dim: int, index: Any, values: Any, reduce: str | None = None, include_self: bool = True
) -> Any:
    if 0 in index._shape:
        return x
    target, index = np.atleast_1d(x), np.atleast_1d(index)
    if getattr(values, "ndim", 0):
        values = values[tuple(slice(None, n) for n in index.shape)]
    at = tuple(_grid(target, dim, index))
    return _combined(target, at, values, reduce, include_self).reshape(x.shape)


defines("scatter_add")(lambda x, dim, index, values: scatter(x, dim, index, values, "add"))


@defines("index_reduce index_copy")
def index_reduce(
    x: Any, dim: int, index: Any, values: Any, reduce: str | None = None, include_self: bool = True
) -> Any:
    target = np.atleast_1d(x)
    at = (*[slice(None)] * (dim % target.ndim), within(index.ravel(), target.shape[dim]))
    return _combined(target, at, values, reduce, include_self).reshape(x.shape)


@defines("index_add")
def index_add(x: Any, dim: int, index: Any, values: Any, *, alpha: Any = 1) -> Any:
    return index_reduce(x, dim, index, values if alpha == 1 else values * to(alpha, x.dtype), "add")
