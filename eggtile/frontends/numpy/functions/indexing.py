"""Indexing and assignment: slices give views, and integer arrays give gathers and scatters."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eggtile.errors import InvalidIndex, located
from eggtile.frontends.conforming import spread, together, with_shape
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.crossing import as_assigned
from eggtile.frontends.numpy.arrays.detours import detour_if
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.extents import span
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, Lookup
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    destination,
    fitted,
    implements,
    in_c_order,
    is_traced,
    new_array,
    outline,
    read,
    result,
)
from eggtile.frontends.numpy.arrays.runtime_int import RuntimeInt
from eggtile.frontends.numpy.arrays.selection import NeedsPacking, beside, selected
from eggtile.frontends.numpy.arrays.subscripts import agreed, is_inside, may_lack_memory
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.picking import (
    coordinates,
    gather,
    in_range,
    position,
    scatter,
)
from eggtile.frontends.sizes import Bounds, bounds
from eggtile.frontends.statements import in_loop, is_of_data
from eggtile.ir import build
from eggtile.ir.dims import INT64_RANGE, Dim
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64, DType, NDArray, kind
from eggtile.ir.forwarding import forwarded
from eggtile.ir.indexmap import IndexMap, Shape, index_map, transpose_map
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor

_ADVANCED = int | Dim | Array | np.ndarray


@dataclass(frozen=True)
class _IndexArray:
    """An array in an index. It starts at `axis` of the operand, which is `at` in the slice."""

    array: Array | NDArray
    axis: int
    at: int


@dataclass(frozen=True)
class _ParsedIndex:
    """An index taken apart: a slice that keeps the axes that arrays pick from, and the arrays."""

    map: IndexMap
    picks: tuple[_IndexArray, ...]
    adjacent: bool  # the integers and arrays are side by side, so their axes stay in place
    scalar: bool  # a result with no axes is a scalar


def shape_of(array: Array | NDArray) -> Shape:
    return array._shape if isinstance(array, Array) else array.shape


def _item(item: Any) -> Any:
    """None, an ellipsis, a slice, an int, a `Dim`, or an array of integers or bools."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        if abs(int(item)) > INT64_RANGE[1]:
            outline(0)[item]  # NumPy's error depends on how large it is
        return int(item)
    if type(item) is Dimension:
        return item._dim
    array = as_array(item) if is_traced(item) else np.asarray(item)
    if isinstance(item, list | tuple) and 0 in shape_of(array):
        array = array.astype(INT64)
    if array.dtype.kind not in "biu":
        raise InvalidIndex(located(f"an index must be of integers or bools, not {array.dtype}"))
    return array


def _is_position(item: Any) -> bool:
    """In a loop a traced integer gives a view as an int does, so a write costs one element."""
    return type(item) is Array and item._scalar and item.dtype != BOOL and in_loop()


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, Array | np.ndarray) and item.dtype == BOOL else 1


def _parse(index: Any, shape: Shape) -> _ParsedIndex:
    items = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(_axes_taken, items))
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise InvalidIndex(located("an index can have only one ellipsis"))
    if spare < 0:
        raise InvalidIndex(located(f"too many indices for an array of shape {shape}"))
    offsets: list[Extent] = []
    axes: list[tuple[Extent, int | None, int]] = []  # the slice's: extent, operand's axis, step
    picks = []

    def walk(by: slice) -> None:
        start, count, step = span(by, shape[len(offsets)])
        axes.append((count, len(offsets), step))
        offsets.append(start)

    complete = items if ellipses else [*items, ...]
    for item in complete:
        axis = len(offsets)
        if isinstance(item, RuntimeInt) and not item._number._is_index(shape[axis]):
            item = item._dim
        is_number = isinstance(item, int | Dim) or _is_position(item)
        if is_number and may_lack_memory(shape[axis]) and not is_inside(item, shape[axis]):
            item = result(build.size(item)) if isinstance(item, int | Dim) else item
            is_number = False  # it is looked up, as an array's indices are
        if item is None:
            axes.append((1, None, 0))
        elif isinstance(item, slice):
            walk(item)
        elif is_number:
            offsets.append(position(item, axis, shape[axis]))
        elif item is not ... and item.dtype == BOOL and not item.ndim:  # a mask of a new axis
            picks.append(_IndexArray(np.reshape(item, 1), axis, len(axes)))
            axes.append((1, None, 0))
        else:
            if item is not ...:
                item = _fitted_mask(item, shape, axis) if item.dtype == BOOL else item
                picks.append(_IndexArray(item, axis, len(axes)))
            for _ in range(spare if item is ... else _axes_taken(item)):
                walk(slice(None))
    steps = [[step if source == a else 0 for _, source, step in axes] for a in range(len(shape))]
    advanced = [i for i, item in enumerate(items) if isinstance(item, _ADVANCED)]
    adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    sliced = index_map([extent for extent, _, _ in axes], offsets, steps)
    return _ParsedIndex(sliced, tuple(picks), adjacent, scalar=not ellipses)


def _fitted_mask(mask: Array | NDArray, shape: Shape, axis: int) -> Array | NDArray:
    if shape_of(mask) == (wanted := shape[axis : axis + mask.ndim]):
        return mask
    if (fitting := with_shape(read(mask), wanted)).shape != wanted:
        raise InvalidIndex(
            located(f"a mask of shape {shape_of(mask)} does not fit {shape} at axis {axis}")
        )
    return new_array(fitting)


def _integer_picks(picks: Sequence[_IndexArray]) -> list[_IndexArray]:
    """The picks, with each mask replaced by the positions where it is true."""
    integers = []
    for pick in picks:
        if pick.array.dtype != BOOL:
            integers.append(pick)
            continue
        mask = pick.array
        found = map(new_array, coordinates(read(mask))) if is_traced(mask) else mask.nonzero()
        integers += [_IndexArray(p, pick.axis + i, pick.at + i) for i, p in enumerate(found)]
    return integers


def _checked(
    index: _ParsedIndex, shape: Shape
) -> tuple[list[_IndexArray], Shape, list[Tensor | NDArray]]:
    """The picks from a slice of this shape, the shape that they broadcast to, and their indices."""
    picks = _integer_picks(index.picks)
    if len(picks) > 1 and is_of_data(*(n for pick in picks for n in shape_of(pick.array))):
        arrays = map(new_array, together([read(pick.array) for pick in picks]))
        picks = [replace(pick, array=x) for pick, x in zip(picks, arrays, strict=True)]
    shapes = [shape_of(pick.array) for pick in picks]
    try:
        picked = build.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        message = f"indices of shapes {listed} do not broadcast{build.hint(*shapes)}"
        raise InvalidIndex(located(message)) from None
    indices = [
        build.blank(picked, INT64)
        if 0 in picked
        else in_range(p.array, p.axis, shape[p.at], picked)
        for p in picks
    ]
    return picks, picked, indices


def _masked(index: _ParsedIndex, place: ArrayPlace) -> tuple[Array, Array, int] | None:
    """If its one array is a mask: the slice with NumPy's order of axes, the mask as it is now, and
    how many axes follow the mask's."""
    pick, *others = index.picks
    if others or pick.array.dtype != BOOL:
        return None
    rank, own = len(place.shape), range(pick.at, pick.at + pick.array.ndim)
    if not index.adjacent:
        order = [*own, *(axis for axis in range(rank) if axis not in own)]
        place = place.view(transpose_map(place.shape, order))
    trailing = rank - (own.stop if index.adjacent else len(own))
    return Array(place), new_array(read(pick.array)), trailing


@implements(operator.getitem)
def getitem(a: Array, index: Any) -> Array:
    parsed, place = _viewed(a, index)
    x = place.last = forwarded(place.read())
    if not parsed.picks:
        if parsed.scalar and not x.shape:
            return result(x)
        return new_array(x) if a._scalar else Array(place)
    if isinstance(parsed.picks[0].array, Array) and (masked := _masked(parsed, place)):
        return selected(new_array(read(masked[0]), dense=False), *masked[1:])
    picks, _, indices = _checked(parsed, x.shape)
    chosen = [pick.at for pick in picks]
    others = [axis for axis in range(x.rank) if axis not in chosen]
    at = chosen[0] if parsed.adjacent else 0
    x = gather(build.transpose(x, [*others[:at], *chosen, *others[at:]]), indices, at)
    if parsed.scalar and not x.shape:
        return result(x)
    dense = at == 0 and in_c_order(Array(place), *(pick.array for pick in picks))
    return Array(ArrayPlace.new(x, dense))


def _viewed(a: Array, index: Any) -> tuple[_ParsedIndex, ArrayPlace]:
    """As much of an index as gives a view, and the arrays that are left to pick from that."""
    parsed = _parse(index, a._shape)
    place = a._place.view(parsed.map)
    arrays = [pick.array for pick in parsed.picks]
    if not arrays or not all(
        isinstance(x, Array) and x._scalar and x.dtype != BOOL for x in arrays
    ):
        return parsed, place
    _, _, indices = _checked(parsed, place.shape)
    chosen = [pick.at for pick in parsed.picks]
    at, others = chosen[0], [axis for axis in range(len(place.shape)) if axis not in chosen]
    order = [*others[:at], *chosen, *others[at:]]
    place = place.view(transpose_map(place.shape, order))
    lookup = Lookup(
        (at, *map(read, arrays)),
        place.shape[:at] + place.shape[at + len(chosen) :],
        lambda x: gather(x, indices, at),
        lambda x, values: scatter("replace", x, indices, values, at),
    )
    return replace(parsed, picks=()), place.look_up(lookup, range(at, at + len(chosen)))


@implements(operator.setitem)
def setitem(a: Array, index: Any, value: Any) -> None:
    parsed, place = _viewed(destination(a), index)
    if isinstance(value, list | tuple | np.generic) and not is_traced(value):
        value = np.array(value, a.dtype)
    masked = _masked(parsed, place) if parsed.picks else None
    # Under a constant mask, each selected place may get values of its own.
    if masked and (isinstance(parsed.picks[0].array, Array) or np.ndim(value) <= masked[2]):
        with suppress(NeedsPacking):
            return _assign_under_mask(*masked, value)
    if not parsed.picks and (fitting := agreed([Array(place), value])):
        place, value = fitting[0]._place, fitting[1]
    new = read(value, a.dtype)
    if type(value) is Array and value._scalar and not parsed.picks:
        _check_fits(value, a.dtype)
    if parsed.picks:
        new = _scattered("replace", parsed, place.read(), new)
    elif isinstance(value, Array) and _same_view(value._place, place):
        return  # the end of `a[i] += x`, which has been written through the view
    else:
        new = as_assigned(place, value, fitted(new, place.shape))
    place.write(fitted(new, place.shape))


def _check_fits(x: Array, dtype: DType) -> None:
    """NumPy wraps an array around to store it as integers, but a scalar only as unsigned ones."""
    if kind(dtype) not in ("iu" if x._weak else "i") or np.can_cast(x.dtype, dtype):
        return
    limits, known = np.iinfo(dtype), bounds(read(x)) if x.dtype == INT64 else Bounds([], [])
    if not (known.at_least(limits.min) and known.at_most(limits.max)):
        value = read(x, FLOAT64)
        below = apply("less", value, limits.max + 1.0)
        fits = apply(
            "bitwise_and", apply("greater_equal", apply("trunc", value), limits.min), below
        )
        detour_if(apply("invert", fits), f"this stores a number that {dtype} cannot hold", "value")


def combine_at(function: str, a: Array, index: Any, values: Tensor) -> None:
    """Combine `a[index]` with `values` in their dtype, once for each time that it is named."""
    parsed = _parse(index, destination(a)._shape)
    place = a._place.view(parsed.map)
    old = place.read()
    if parsed.picks:
        place.write(_scattered(function, parsed, old, values))
    else:
        new = apply(function, build.cast(old, values.dtype), spread(values, old.shape))
        place.write(build.cast(new, old.dtype))


def _scattered(function: str, index: _ParsedIndex, old: Tensor, values: Tensor) -> Tensor:
    picks, picked, indices = _checked(index, old.shape)
    chosen = [pick.at for pick in picks]
    others = [axis for axis in range(old.rank) if axis not in chosen]
    at, rest, count = chosen[0], [old.shape[axis] for axis in others], len(picked)
    if index.adjacent:
        values = fitted(values, (*rest[:at], *picked, *rest[at:]))
    else:  # NumPy puts the picked axes first
        values = fitted(values, (*picked, *rest))
        moved = [*range(count, count + at), *range(count), *range(count + at, values.rank)]
        values = build.transpose(values, moved)
    order = [*others[:at], *chosen, *others[at:]]
    new = scatter(function, build.transpose(old, order), indices, values, at)
    return build.transpose(new, [order.index(axis) for axis in range(old.rank)])


def _same_view(a: ArrayPlace, b: ArrayPlace) -> bool:
    return a.buffer is b.buffer and a.path == b.path and not b.refusal


def _assign_under_mask(view: Array, mask: Array, trailing: int, value: Any) -> None:
    new = read(beside(value, mask, trailing), view.dtype)
    where = build.reshape(read(mask), mask._shape + (1,) * trailing)
    new = fitted(new, view._shape) if new.rank > view.ndim else new
    view._place.write(fitted(apply("where", where, new, read(view)), view._shape))
