"""Choosing elements by their values: by a mask, by rank, as distinct ones, or as the best boxes."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.frontends.numpy.arrays.dimension import as_int
from eggtile.frontends.onnx import routines
from eggtile.frontends.onnx.agreement import conformed
from eggtile.frontends.onnx.decided import clamped, demand, entry, is_unsure, traced
from eggtile.frontends.onnx.known import filled, is_constant, is_wanted_by_value, positions, values
from eggtile.frontends.onnx.operators.reductions import largest_of
from eggtile.frontends.onnx.steps import COUNT, stepped
from eggtile.frontends.onnx.table import cast, operator, wide
from eggtile.frontends.requirements import require
from eggtile.ir.dtypes import BOOL, INT64, kind
from eggtile.ir.ops import identity
from eggtile.ir.sized import provably

_ROUNDS = 16  # TopK finds up to this many one at a time
_RANKED = 128  # and more by comparing all pairs, if the axis is no longer than this


@operator("NonZero")
def non_zero(x: Any) -> Any:
    mask = cast(x, BOOL)
    if is_constant(mask) or is_wanted_by_value(mask):
        return np.argwhere(values(mask, "the result's size")).T.astype(INT64)
    return np.argwhere(mask).T


@operator("Compress")
def compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    (at,) = non_zero(condition)
    return np.take(x, at, axis)


@operator("TopK")
def top_k(x: Any, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """Of equal elements the first wins. NaN counts as infinity."""
    asked, rows = entry(k, "k"), np.moveaxis(x, axis, -1)
    demand(traced(asked) >= 0, "k cannot be negative")
    n = rows._shape[-1]
    if is_unsure(asked):
        demand(traced(asked) <= traced(n), "k cannot be more than the axis is long")
    else:
        require(asked, n, "value", f"the top {asked} of {n} needs as many elements")
    count = clamped(asked, n)
    keys = np.where(np.isnan(rows), x.dtype.type(np.inf), rows) if kind(x.dtype) == "f" else rows
    if isinstance(count, int) and 0 < count <= _ROUNDS:
        indices = _one_by_one(keys if largest else _reversed(keys), count)
    elif provably(n, _RANKED):
        indices = _ranked(keys if largest else _reversed(keys), count)
    else:
        args = wide(_reversed(keys) if largest else keys), as_int(count)
        indices = stepped(routines.least_places, args, (INT64, (*rows._shape[:-1], count)))
    found = np.take_along_axis(rows, indices, -1)
    return np.moveaxis(found, -1, axis), np.moveaxis(indices, -1, axis)


def _reversed(keys: Any) -> Any:
    return -keys if kind(keys.dtype) == "f" else ~keys


def _one_by_one(keys: Any, count: int) -> Any:
    left, found = filled(keys._shape, True, BOOL), []
    for _ in range(count):
        top = largest_of(np.where(left, keys, identity("maximum", keys.dtype)), (-1,))
        found.append((left & (keys == top)).argmax(-1, keepdims=True))
        left = left & (positions(keys._shape[-1]) != found[-1])
    return np.concatenate(found, -1)


def _ranked(keys: Any, count: Any) -> Any:
    own, others, at = keys[..., None], keys[..., None, :], positions(keys._shape[-1])
    ranks = ((others > own) | ((others == own) & (at < at[:, None]))).sum(-1)
    return np.where(ranks[..., None, :] == positions(count, 0, 2), at, 0).sum(-1)


@operator("Unique")
def unique(x: Any, *, axis: int | None = None, sorted: int = 1, outputs: int) -> Any:
    if axis is None and sorted and outputs == 1:
        return cast(stepped(routines.distinct, [wide(x)], (wide(x).dtype, [COUNT])), x.dtype)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    args, some = (np.moveaxis(wide(x), axis, 0), bool(sorted)), (INT64, [COUNT])
    places = stepped(routines.distinct_places, args, some, (INT64, [x._shape[axis]]), some)
    return np.take(x, places[0], axis), *places


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Any,
    scores: Any,
    most: Any = None,
    overlap: Any = None,
    least: Any = None,
    *,
    center_point_box: int = 0,
) -> Any:
    boxes = wide(conformed(boxes, 2, 4)).mT
    scores = conformed(conformed(scores, 0, boxes._shape[0]), 2, boxes._shape[2])
    first, second = boxes[:, :2], boxes[:, 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    else:
        first, second = np.minimum(first, second), np.maximum(first, second)
    limits = [
        default if x is None or x._shape == (0,) else wide(x).reshape(())
        for x, default in ((most, 0), (overlap, 0.0), (least, None))
    ]
    args = np.concatenate([first, second], 1), wide(scores), *limits
    return stepped(routines.unsuppressed, args, (INT64, (COUNT, 3)))
