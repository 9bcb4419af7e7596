"""Functions that give views, which share their operand's memory as they do in NumPy."""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.conforming import cut_or_padded, together, towards
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import shown
from eggtile.frontends.numpy.arrays.extents import new_shape, reshaped, smaller
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, Lookup, Refusal
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    axes_of,
    implements,
    new_array,
    outline,
    read,
    specimen,
    static,
)
from eggtile.frontends.requirements import assume, require
from eggtile.frontends.sizes import natural
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build
from eggtile.ir.indexmap import Shape, broadcast_map, index_map, slice_map, transpose_map
from eggtile.ir.sized import Extent, provably, varies


def _read_only(what: str) -> Refusal:
    return InvalidValue, f"the result of {what} is read-only. Write to a .copy() of it."


def _derived(a: Array, place: ArrayPlace) -> Array:
    """A view of `a`. A scalar has no memory to share, and stays a scalar if it can."""
    if a._scalar:
        return Array(ArrayPlace.new(place.read(), dense=True), scalar=not place.shape)
    return Array(place)


def _permuted(a: Array, order: Sequence[int]) -> Array:
    return _derived(a, a._place.view(transpose_map(a._shape, order)))


def transposed(a: Array) -> Array:
    return _permuted(a, range(a.ndim)[::-1])


def _reshaped(a: Array, shape: Shape) -> Array:
    return _derived(a, a._place.reshape(shape))


def _permutation(function: Callable[..., Any]) -> Callable[..., Array]:
    """NumPy moves the axes of an array whose extents are 0, 1, 2, ..., which shows the order."""

    def permute(a: Array, *args: Any, **kwargs: Any) -> Array:
        return _permuted(a, function(outline(range(a.ndim)), *args, **kwargs).shape)

    return permute


def _model(shape: Shape) -> Any:
    """An outline with 2 for each named extent."""
    return outline([2 if varies(n) else n for n in shape])


def _change_of_rank(function: Callable[..., Any]) -> Callable[..., Array]:
    def change(a: Array, *args: Any, **kwargs: Any) -> Array:
        kept = (n for n in a._shape if n != 1)
        changed = function(_model(a._shape), *args, **kwargs).shape
        return _reshaped(a, tuple(1 if n == 1 else next(kept) for n in changed))

    return change


def _at_least(function: Callable[..., Any]) -> Callable[..., Any]:
    def change(*arrays: Any) -> Any:
        results = tuple(_change_of_rank(function)(as_array(a)) for a in arrays)
        return results[0] if len(results) == 1 else results

    return change


for _function in (
    np.transpose,
    np.ndarray.transpose,
    np.swapaxes,
    np.moveaxis,
    np.rollaxis,
    np.matrix_transpose,
    np.linalg.matrix_transpose,
):
    implements(_function)(_permutation(_function))
implements(np.expand_dims)(_change_of_rank(np.expand_dims))
implements(np.atleast_1d)(_at_least(np.atleast_1d))
implements(np.atleast_2d)(_at_least(np.atleast_2d))
implements(np.atleast_3d)(_at_least(np.atleast_3d))
implements(np.shape)(lambda a: tuple(shown(n, a) for n in a._shape))
implements(np.ndim)(lambda a: a.ndim)


@implements(np.size)
def size(a: Array, axis: Any = None) -> Any:
    return shown(math.prod(a._shape[i] for i in axes_of(axis, a.ndim)), a)


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    extents = [a._shape[i] for i in axes_of(axis, a.ndim)] if a.ndim else []
    for n in extents:
        if varies(n):
            raise Unsupported(
                located(
                    f"squeeze needs to know whether {n} is 1, which only a call shows. "
                    "Give the `axis` of a fixed extent, or index with 0."
                )
            )
    return _change_of_rank(np.squeeze)(a, axis)


@implements(np.result_type)
def result_type(*operands: Any) -> Any:
    return np.result_type(*(specimen(x) if isinstance(x, Array) else x for x in operands))


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    shape = reshaped(a._shape, shape)
    if order == "F":
        return transposed(reshape(transposed(a), shape[::-1], copy=copy))
    if order != "C":
        raise Unsupported(located(f"order={order!r} depends on the layout. Use 'C' or 'F'."))
    if (count := math.prod(shape)) != math.prod(a._shape):  # equal at the sizes that are allowed
        a = _reshaped(a, (math.prod(a._shape),))
        if is_of_data(count, *a._shape) and not provably(count, a._shape[0]):
            a = _stretched(a, count)
        a = Array(a._place.view(slice_map([count], [0], [1])))
    if copy:
        return new_array(build.reshape(read(a), shape))
    made = _reshaped(a, shape)
    if copy is False and made._place.buffer.clock is not a._place.buffer.clock and not a._scalar:
        raise InvalidValue(located("copy=False cannot be met, as this needs a copy"))
    return made


def _stretched(a: Array, count: Extent) -> Array:
    """A view of a vector with so many elements, which it has unless a check fails."""
    lookup = Lookup(
        (count,),
        (count,),
        lambda x: cut_or_padded(x, 0, count),
        lambda x, values: cut_or_padded(values, 0, x.size),
    )
    return Array(a._place.look_up(lookup, ()))


@implements(np.ndarray.reshape)
def reshape_method(a: Array, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    if order == "F":
        a, order = a.T, "C"
    if a._place.is_dense:
        return reshape(a, math.prod(a._shape))
    flat = flatten(a, order)
    if a._place.strides is None or a._place.layout_varies:
        return Array(a._place.view_or_copy(read(flat), "NumPy's ravel"))
    return flat


@implements(np.ndarray.flatten)
def flatten(a: Array, order: str = "C") -> Array:
    return new_array(read(reshape(a, math.prod(a._shape), order, copy=True)))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Array:
    a = as_array(array)
    if (fitting := towards(read(a), shape := new_shape(shape))).shape != a._shape:
        a = new_array(fitting)
    shape = build.broadcast(read(a), shape).shape
    return Array(a._place.view(broadcast_map(a._shape, shape), _read_only("broadcasting")))


@implements(np.broadcast_arrays)
def broadcast_arrays(*operands: Any) -> tuple[Any, ...]:
    arrays = [as_array(x) for x in operands]
    shape = build.broadcast_shapes(*(t.shape for t in together([*map(read, arrays)])))
    # A named extent comes from an operand's own shape, so that the program takes that operand.
    extents = {n: extent for a in arrays for n, extent in zip(a._shape, a.shape, strict=True)}
    given = tuple(extents[n] for n in shape)
    return tuple(
        a if a._shape == shape and not a._scalar else np.broadcast_to(a, given) for a in arrays
    )


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Any:
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    first, second = axes_of(axes, m.ndim)
    for _ in range(operator.index(k) % 4):
        m = flip(m, second).swapaxes(first, second)
    return m


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    _model(a._shape).diagonal(offset, axis1, axis2)
    row, column = normalize_axis_tuple((axis1, axis2), a.ndim)
    offsets = [0] * a.ndim
    offsets[column if offset > 0 else row] = abs(operator.index(offset))
    count = smaller(a._shape[row] - offsets[row], a._shape[column] - offsets[column], "a diagonal")
    count = 0 if provably(count, 0) else count
    assume(0, count, f"diagonal {offset}", empties=True)
    shape = (*(n for i, n in enumerate(a._shape) if i not in (row, column)), count)
    groups = [*([i] for i in range(a.ndim) if i not in (row, column)), [row, column]]
    steps = [[int(i in group) for group in groups] for i in range(a.ndim)]
    return Array(a._place.view(index_map(shape, offsets, steps), _read_only("diagonal")))


@implements(sliding_window_view)
def windows(x: Array, window_shape: Any, axis: Any = None, *, writeable: bool = False) -> Array:
    if writeable:
        raise Unsupported(located("writeable windows are not supported. Assign to slices."))
    widths, shape = new_shape(window_shape), list(x._shape)
    along = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(widths) != len(along):
        raise InvalidValue(located(f"a window of shape {widths} does not span {len(along)} axes"))
    for i, width in zip(along, widths, strict=True):
        require(width, shape[i], "value", f"a window of {width} must fit in {shape[i]} elements")
        shape[i] = natural(shape[i] - width + 1)
    steps = [[int(i == j) for j in (*range(x.ndim), *along)] for i in range(x.ndim)]
    map = index_map([*shape, *widths], [0] * x.ndim, steps)
    return Array(x._place.view(map, _read_only("sliding_window_view")))


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


@implements(np.array_split)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = normalize_axis_index(axis, ary.ndim)
    if _are_cuts(indices_or_sections):
        ends = pairwise([None, *indices_or_sections, None])
        return [ary[along(axis, slice(*pair))] for pair in ends]
    n, count = ary._shape[axis], _sections(indices_or_sections)
    return _pieces(ary, axis, [(n + count - 1 - i) // count for i in range(count)])


def _are_cuts(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(np.ndim(static(value)))


def _sections(value: Any) -> int:
    if (count := int(value)) < 1:
        raise InvalidValue(located(f"an array cannot be split into {count} parts"))
    return count


def _pieces(a: Array, axis: int, lengths: Sequence[Extent]) -> list[Array]:
    shape, pieces = list(a._shape), []
    starts: list[Extent] = [0] * a.ndim
    for shape[axis] in lengths:
        pieces.append(Array(a._place.view(slice_map(shape, starts, [1] * a.ndim))))
        starts[axis] += shape[axis]
    return pieces


@implements(np.split)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if _are_cuts(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    axis = normalize_axis_index(axis, ary.ndim)
    n, count = ary._shape[axis], _sections(indices_or_sections)
    require(n % count, 0, "value", f"{n} does not split into {count}. Use np.array_split.")
    return _pieces(ary, axis, [n // count] * count)


implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(np.hsplit)(
    lambda ary, indices_or_sections: split(ary, indices_or_sections, int(ary.ndim > 1))
)


@implements(np.unstack)
def unstack(x: Any, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(np.moveaxis(x, axis, 0))
