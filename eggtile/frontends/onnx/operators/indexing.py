"""Reading and writing by index."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.memory import Origin
from eggtile.frontends.onnx.agreement import conformed
from eggtile.frontends.onnx.decided import extents
from eggtile.frontends.onnx.grids import as_slices, coordinates
from eggtile.frontends.onnx.known import (
    at_hand,
    of_size,
    plain,
    positions,
)
from eggtile.frontends.onnx.operators.shapes import along
from eggtile.frontends.onnx.table import cast, operator
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import INT64
from eggtile.ir.sized import provably

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@operator("Gather")
def gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    axis, at = normalize_axis_index(axis, x.ndim), at_hand(indices)
    if at is not None and at.size == 1:
        n = at.item()
        if not isinstance(n, Dim) or (provably(0, n) and provably(n + 1, x._shape[axis])):
            row = along(x, axis, Dimension(n, Origin()) if isinstance(n, Dim) else n)
            return np.expand_dims(row, tuple(range(axis, axis + at.ndim)))
    return np.take(x, plain(indices), axis)


def _elements(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """An index that takes `indices` on one axis, and each element's own place on the others."""
    if x.ndim != indices.ndim:
        raise InvalidValue(located(f"indices of shape {indices._shape} do not fit {x._shape}"))
    index = [positions(n, a, x.ndim) for a, n in enumerate(indices._shape)]
    index[axis] = plain(indices)
    return tuple(index)


@operator("GatherElements")
def gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return x[_elements(x, indices, axis)]


@operator("GatherND")
def gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    batch = [positions(n, a, indices.ndim - 1) for a, n in enumerate(indices._shape[:batch_dims])]
    return x[(*batch, *map(plain, coordinates(indices)))]


def _scattered(x: Any, index: tuple[Any, ...], updates: Any, reduction: str) -> Any:
    y = x.copy()
    if reduction == "none":
        y[index] = updates
    elif reduction in _COMBINE:
        _COMBINE[reduction].at(y, index, updates)
    else:
        listed = ", ".join(("none", *_COMBINE))
        raise Unsupported(located(f"the reduction {reduction!r} is not one of {listed}"))
    return y


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none"
) -> Any:
    for a, n in enumerate(indices._shape):
        updates = conformed(updates, a, n)
    return _scattered(x, _elements(x, indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    index = coordinates(indices)
    for a, n in enumerate((*indices._shape[:-1], *x._shape[len(index) :])):
        updates = conformed(updates, a, n)
    if slices := as_slices(index, x._shape):
        return _scattered(x, slices, updates.reshape(x[slices]._shape), reduction)
    return _scattered(x, tuple(map(plain, index)), updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Any, update: Any, starts: Any = None, *, axis: int = -2, mode: str = "linear"
) -> Any:
    at = positions(update._shape[axis], axis, cache.ndim)
    if starts is not None:
        at = at + conformed(starts, 0, update._shape[0]).reshape(-1, *[1] * (cache.ndim - 1))
    at = at % of_size(cache._shape[axis]) if mode == "circular" else at
    return scatter_elements(cache, np.broadcast_to(at, update._shape), update, axis=axis)


@operator("OneHot")
def one_hot(indices: Any, depth: Any, pair: Any, *, axis: int = -1, opset: int) -> Any:
    n, at = extents(cast(depth, INT64), "the depth")[0], np.expand_dims(cast(indices, INT64), axis)
    at = np.where(at < 0, at + of_size(n), at) if opset >= 11 else at
    return np.where(at == positions(n, axis, at.ndim), pair[1], pair[0])


@operator("ReverseSequence")
def reverse_sequence(x: Any, lengths: Any, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    time = positions(x._shape[time_axis], time_axis, x.ndim)
    ends = conformed(lengths, 0, x._shape[batch_axis])
    ends = np.expand_dims(ends, tuple(a for a in range(x.ndim) if a != batch_axis))
    return np.take_along_axis(x, np.where(time < ends, ends - 1 - time, time), time_axis)
