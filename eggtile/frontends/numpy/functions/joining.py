"""New arrays made of pieces of old ones: concatenation, rolling and repeating."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eggtile.errors import InvalidValue, located
from eggtile.frontends.checks import checked
from eggtile.frontends.compaction import repeated_positions
from eggtile.frontends.conforming import alike, spread
from eggtile.frontends.constants import snapshot
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import as_int, extent
from eggtile.frontends.numpy.arrays.extents import extents, is_from_data, is_named, with_sizes
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    cast,
    check_cast,
    common_dtype,
    destination,
    implements,
    in_c_order,
    is_traced,
    new_array,
    read,
    result,
    static,
    supported,
)
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.views import along
from eggtile.frontends.requirements import assume, require
from eggtile.frontends.sizes import as_size, natural
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, INT64, NDArray
from eggtile.ir.indexmap import Shape, slice_map
from eggtile.ir.limits import MAX_SIZE
from eggtile.ir.sized import Extent, dim_of, fixed, provably, varies
from eggtile.ir.tensor import Tensor

_NEGATIVE = "the number of repeats cannot be negative"


def resized(shape: Shape, axis: int, *extents: Extent) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def run(x: Tensor, axis: int, start: Extent, count: Extent, step: int = 1) -> Tensor:
    starts, steps = resized((0,) * x.rank, axis, start), resized((1,) * x.rank, axis, step)
    return build.view(x, slice_map(resized(x.shape, axis, count), starts, steps))


def select(x: Tensor, indices: NDArray, axis: int) -> Tensor:
    """np.take of indices that are known and in range: a view if they are evenly spaced."""
    if indices.ndim == 1 and indices.size:
        steps = np.diff(indices)
        step = int(steps[0]) if steps.size else 1
        if (steps == step).all():
            return run(x, axis, int(indices[0]), indices.size, step)
    return build.gather(x, snapshot(indices.astype(INT64)), axis)


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Any],
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    arrays = list(arrays)
    parts = [read(x) for x in arrays]
    if axis is None:
        parts, axis = [build.reshape(part, (part.size,)) for part in parts], 0
    if not parts[0].shape:
        raise InvalidValue(located("arrays of no axes cannot be concatenated. Use np.stack."))
    axis = normalize_axis_index(operator.index(axis), parts[0].rank)
    parts = [*alike(parts, but=axis)]
    for part in parts:
        if part.rank != parts[0].rank or resized(part.shape, axis) != resized(parts[0].shape, axis):
            raise InvalidValue(
                located(
                    f"shapes {parts[0].shape} and {part.shape} do not join along axis {axis}"
                    + build.hint(parts[0].shape, part.shape)
                )
            )
    if out is not None:
        dtype = destination(out).dtype
    dtype = common_dtype(*arrays) if dtype is None else supported(dtype)
    for part in parts:
        check_cast(part.dtype, dtype, casting)
    return result(build.concatenate([cast(part, dtype) for part in parts], axis), arrays, out)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, out: Any = None, **options: Any) -> Array:
    parts: list[Any] = [as_array(x) for x in arrays]
    for part in (values := alike([*map(read, parts)])):
        if (shape := part.shape) != (first := values[0].shape):
            hint = build.hint(first, shape)
            raise InvalidValue(located(f"shapes {first} and {shape} do not stack{hint}"))
    parts = [x if x._shape == t.shape else new_array(t) for x, t in zip(parts, values, strict=True)]
    return concatenate([np.expand_dims(part, axis) for part in parts], axis, out, **options)


def _each(function: Any, arrays: Sequence[Any]) -> list[Array]:
    return [function(as_array(x)) for x in arrays]


@implements(np.hstack)
def hstack(tup: Sequence[Any], **options: Any) -> Array:
    parts = _each(np.atleast_1d, tup)
    return concatenate(parts, int(parts[0].ndim > 1), **options)


@implements(np.vstack)
def vstack(tup: Sequence[Any], **options: Any) -> Array:
    return concatenate(_each(np.atleast_2d, tup), 0, **options)


@implements(np.dstack)
def dstack(tup: Sequence[Any]) -> Array:
    return concatenate(_each(np.atleast_3d, tup), 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Array:
    return concatenate(_each(lambda a: a.reshape(a.size, 1) if a.ndim < 2 else a, tup), 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate([as_array(arr), as_array(values)], axis)


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    x = read(a)
    if axis is None:
        x, axis = build.reshape(x, (x.size,)), 0
    axes = normalize_axis_tuple(static(axis), x.rank, allow_duplicate=True)
    if is_from_data(shift):  # each extent divides the size
        each = [read(by, INT64) for by in (shift if isinstance(shift, list | tuple) else [shift])]
        size = dim_of(x.size)
        shift = [as_int(as_size(apply("remainder", by, size), size, "shift")) for by in each]
    shifts = np.array(extents(shift), object) if is_named(shift) else static(shift)
    for by, along_axis in np.broadcast(shifts, axes):
        n, at = x.shape[along_axis], int(along_axis)
        if n and (moved := _rolled(by if varies(by) else int(by), n)):
            x = build.concatenate([run(x, at, n - moved, moved), run(x, at, 0, n - moved)], at)
    return new_array(build.reshape(x, a._shape), in_c_order(a))


def _rolled(by: Extent, n: Extent) -> Extent:
    """by % n, in a form that leaves both pieces a plain length."""
    if not varies(by, n):
        return by % n
    if is_of_data(by, n):
        return as_size(apply("remainder", build.size(by), n), dim_of(n), "shift")
    what = f"rolling {n} elements by {by}"
    backward = provably(by, 0) and by != 0
    assume(0, -by if backward else by, what)
    assume(-by if backward else by, n, what)
    return n + by if backward else by


def _copies(x: Tensor, axis: int, outer: Extent, inner: Extent) -> Tensor:
    """`outer` copies of an axis, with `inner` copies of each element."""
    for count in outer, inner:
        require(0, count, "value", _NEGATIVE)
    outer, inner = natural(outer), natural(inner)
    if outer == inner == 1:
        return x
    n = x.shape[axis]
    copies = build.reshape(x, resized(x.shape, axis, 1, n, 1))
    copies = build.broadcast(copies, resized(x.shape, axis, outer, n, inner))
    return build.reshape(copies, resized(x.shape, axis, outer * n * inner))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    x, counts = read(A), extents(with_sizes(reps))
    x = build.reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    for axis, count in enumerate(counts, x.rank - len(counts)):
        x = _copies(x, axis, count, 1)
    return new_array(x, in_c_order(A))


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    x = read(a)
    if axis is None or not x.shape:
        x = build.reshape(x, (x.size,))
    axis = normalize_axis_index(0 if axis is None else operator.index(axis), x.rank)
    if isinstance(repeats := with_sizes(repeats, _NEGATIVE), Array) and not repeats.ndim:
        return new_array(_copies(x, axis, 1, extent(repeats)))
    if is_traced(repeats) or (is_of_data(x.shape[axis]) and np.size(repeats) != 1):
        return new_array(build.gather(x, _repeated(read(repeats), x.shape[axis]), axis))
    counts = np.asarray(static(repeats))
    if counts.size == 1:
        return new_array(_copies(x, axis, 1, operator.index(counts.item())))
    every = np.arange(fixed(x.shape[axis]))
    return new_array(select(x, np.repeat(every, counts), axis))


def _repeated(counts: Tensor, n: Extent) -> Tensor:
    """Each of `n` positions, so many times."""
    check_cast(counts.dtype, INT64, "safe")
    if counts.rank > 1:
        raise InvalidValue(located(f"np.repeat takes a vector of counts, not {counts.type}"))
    counts = spread(cast(counts, INT64), (n,))
    return repeated_positions(checked(counts, 0, MAX_SIZE, "value", "np.repeat got the count ", ""))


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if operator.index(n) == 0:
        return a
    if n < 0:
        raise InvalidValue(located(f"np.diff's order cannot be negative, and is {n}"))
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    parts: list[Any] = [as_array(x) for x in (prepend, a, append) if x is not None]
    if len(parts) > 1:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = concatenate([x if x.shape else np.broadcast_to(x, edge) for x in parts], axis)
    difference = np.not_equal if a.dtype == BOOL else np.subtract
    for _ in range(n):
        a = difference(a[along(axis, slice(1, None))], a[along(axis, slice(-1))])
    return a
