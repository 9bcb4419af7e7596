"""Integer indices: checking their range, and gathering and scattering with them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidIndex, located
from eggtile.frontends.checks import checked
from eggtile.frontends.compaction import positions_of
from eggtile.frontends.constants import snapshot
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.extents import is_backward
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.operands import as_array, read
from eggtile.frontends.numpy.arrays.subscripts import (
    is_local,
    local_position,
    may_lack_memory,
    out_of_bounds,
)
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.joining import resized, run, select
from eggtile.frontends.requirements import require
from eggtile.frontends.sizes import shortest
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build
from eggtile.ir.dtypes import INT64, NDArray
from eggtile.ir.indexmap import Shape, row_major, slice_map
from eggtile.ir.sized import Extent, all_fixed, dim_of, fixed, varies
from eggtile.ir.tensor import Iota, Tensor

_MASKED_PART = 0.25


def position(index: Any, axis: int, extent: Extent, uses: Extent = 1) -> Extent:
    """The index from 0 on. It must be in range unless `uses` is 0."""
    if (is_local(index) or is_local(extent)) and uses == 1:
        return local_position(index, axis, extent)
    reason = f"index {index}{out_of_bounds(axis, extent)}"
    if varies(index) and index == extent - 1:  # the last, or else there is none
        index = -1
    at: Extent = index + extent if is_backward(index, f"the index {index}") else index
    require(0, at * uses, "index", reason)
    require(0, (extent - 1 - at) * uses, "index", reason)
    return at


def in_range(
    indices: Array | NDArray, axis: int, extent: Extent, picked: Shape
) -> Tensor | NDArray:
    """The indices as int64 from 0 on, with a check now if they are known and else at the call."""
    uses = math.prod(n for n in picked if varies(n) or n == 0)
    if isinstance(indices, np.ndarray) and is_of_data(extent):
        indices = as_array(indices)
    if isinstance(indices, np.ndarray) and varies(extent):
        known = indices.astype(INT64)
        if known.size:
            for index in (known.min(), known.max()):
                position(int(index), axis, extent, uses)
        return _from_start(snapshot(known), extent) if (known < 0).any() else known
    if isinstance(indices, np.ndarray):
        known, extent = indices.astype(INT64), fixed(extent)
        outside = known[(known < -extent) | (known >= extent)]
        if outside.size:
            raise InvalidIndex(located(f"index {outside[0]}{out_of_bounds(axis, extent)}"))
        return np.where(known < 0, known + extent, known)
    x = read(indices, INT64)
    if isinstance(build.before_reshapes(x).op, Iota) and x.size == extent:
        return x
    if not is_of_data(extent):
        require(uses, extent * uses, "index", f"every index{out_of_bounds(axis, extent)}")
    x = checked(x, -extent, extent - 1, "index", "index ", out_of_bounds(axis, extent))
    return _from_start(x, extent)


def coordinates(mask: Tensor) -> list[Tensor]:
    """Of its true elements, along each axis."""
    rest, found = positions_of(mask), []
    for n in mask.shape[:0:-1]:
        found.append(apply("remainder", rest, n))
        rest = apply("floor_divide", rest, n)
    return [rest, *found[::-1]]


def _from_start(x: Tensor, extent: Extent) -> Tensor:
    return apply("where", apply("less", x, 0), apply("add", x, extent), x)


def gather(x: Tensor, indices: Sequence[Tensor | NDArray], axis: int) -> Tensor:
    """Pick from the axes from `axis` on, one for each of `indices`, which are in range."""
    x, flat = _merged(x, indices, axis)
    if not isinstance(flat, Tensor):
        return select(x, flat, axis)
    if not may_lack_memory(x.shape[axis]):
        return build.gather(x, flat, axis)
    whole = (*x.shape[:axis], *flat.shape, *x.shape[axis + 1 :])
    flat = flat if flat.shape else build.reshape(flat, (1,))
    picked = build.gather(x, _if_any(flat, 0, x.shape[axis]), axis)
    ground = build.full(resized(picked.shape, axis, flat.shape[0]), 0, x.dtype)
    return build.reshape(build.update(ground, picked, [0] * picked.rank), whole)


def _if_any(x: Tensor, axis: int, extent: Extent) -> Tensor:
    """All of `x`, or none if the extent is 0. No index is then in range, which a check may have yet
    to find."""
    return run(x, axis, 0, x.shape[axis] * shortest(dim_of(extent), 1))


def scatter(
    function: str, x: Tensor, indices: Sequence[Tensor | NDArray], values: Tensor, axis: int
) -> Tensor:
    """`x`, with what `gather` would pick combined with `values`, which have that shape."""
    if values.size == 0 or x.size == 0:
        return x
    base, flat = _merged(x, indices, axis)
    if not isinstance(flat, Tensor):
        if (sliced := _as_slice(function, base, flat, values, axis)) is not None:
            return build.reshape(sliced, x.shape)
        extents = x.shape[axis : axis + len(indices)]
        if function == "replace" and (mask := _as_mask(flat, values, extents)):
            mask = build.reshape(mask, (*extents, *[1] * (x.rank - axis - len(indices))))
            value = build.cast(build.reshape(build.viewed(values), ()), x.dtype)
            return apply("where", mask, value, x)
        flat = snapshot(flat)
    if may_lack_memory(n := base.shape[axis]):
        values = build.broadcast(values, resized(base.shape, axis, *flat.shape))
        if not flat.shape:
            flat = build.reshape(flat, (1,))
            values = build.reshape(values, resized(base.shape, axis, 1))
        flat, values = _if_any(flat, 0, n), _if_any(values, axis, n)
    return build.reshape(build.scatter(function, base, flat, values, axis), x.shape)


def _as_slice(
    function: str, x: Tensor, indices: NDArray, values: Tensor, axis: int
) -> Tensor | None:
    """The scatter as an update, if the indices are evenly spaced."""
    at = indices.ravel()
    step = int(at[1] - at[0]) if at.size > 1 else 1
    if not step or (np.diff(at) != step).any():
        return None
    shape = (*x.shape[:axis], at.size, *x.shape[axis + 1 :])
    starts = [int(at[0]) if a == axis else 0 for a in range(x.rank)]
    steps = [step if a == axis else 1 for a in range(x.rank)]
    whole = ArrayPlace.new(x, dense=True)
    part, values = whole.view(slice_map(shape, starts, steps)), build.reshape(values, shape)
    if function != "replace":
        values = apply(function, build.cast(part.read(), values.dtype), values)
    part.write(build.cast(values, x.dtype))
    return whole.read()


def _as_mask(indices: NDArray, values: Tensor, extents: Shape) -> Tensor | None:
    """Where one value goes, if that is a good part of the axes, as with `np.triu_indices`."""
    if build.viewed(values).size != 1 or varies(*extents):
        return None
    if indices.size < _MASKED_PART * (size := fixed(math.prod(extents))):
        return None
    mask = np.zeros(size, bool)
    mask[indices] = True
    return snapshot(mask.reshape(all_fixed(extents)))


def _merged(
    x: Tensor, indices: Sequence[Tensor | NDArray], axis: int
) -> tuple[Tensor, Tensor | NDArray]:
    """`x` with the indexed axes as one, and the index into that."""
    extents = x.shape[axis : axis + len(indices)]
    x = build.reshape(x, (*x.shape[:axis], math.prod(extents), *x.shape[axis + len(indices) :]))
    scaled = list(zip(indices, row_major(extents), strict=True))
    if not any(isinstance(index, Tensor) or varies(stride) for index, stride in scaled):
        return x, np.asarray(sum(np.asarray(i) * stride for i, stride in scaled))
    flat = None
    for index, stride in scaled:
        term = index if isinstance(index, Tensor) else snapshot(index)
        term = term if stride == 1 else apply("multiply", term, stride)
        flat = term if flat is None else apply("add", flat, term)
    assert flat is not None
    return x, flat
