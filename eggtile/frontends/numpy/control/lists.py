"""Lists that hold a `Run`, and lists of numbers that are indexed by a counter or by data.

Such a list can be appended to, measured, indexed, looped over, returned, and given to NumPy or to
`sum`, `min` and `max`. Anything else is refused, after which the loop that filled it is unrolled.
"""

import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array, dispatch, suspect_among
from eggtile.frontends.numpy.arrays.detours import detour_if
from eggtile.frontends.numpy.arrays.dimension import Dimension, as_int
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.numpy.control.kinds import (
    PYTHON_INT,
    Unlike,
    kind_of,
    tensor_of,
    value_of,
)
from eggtile.frontends.numpy.control.parts import (
    Held,
    folded,
    parts,
    pattern_of,
    rebuilt,
    sample_of,
)
from eggtile.frontends.numpy.control.patterns import (
    Length,
    Nested,
    Numeric,
    Pattern,
    Stacked,
    kinds,
)
from eggtile.frontends.numpy.control.runs import Run, length_of
from eggtile.frontends.numpy.functions.joining import run as rows
from eggtile.frontends.numpy.functions.mixed import are_alike, detour_if_python
from eggtile.frontends.numpy.outside.packages import NUMERIC, package_of
from eggtile.frontends.sizes import as_size
from eggtile.frontends.statements import in_loop
from eggtile.ir import build
from eggtile.ir.dims import Polynomial, greatest
from eggtile.ir.dtypes import FLOAT64
from eggtile.ir.sized import provably

_KEEPING_ORDER = ("append", "extend", "copy", "clear")
_KNOWING = (
    isinstance,
    type,
    id,
    enumerate,
    zip,
    reversed,
    list,
    sum,
    math.prod,
    min,
    max,
    any,
    all,
)
_LISTED = "this array is an item of a list that a rolled loop has filled. Write to a .copy()."


def is_stacked(value: Any) -> bool:
    return type(value) is list and Run in map(type, value)


def is_position(index: Any) -> bool:
    """Whether it is an int that only the running program has."""
    return type(index) in (Array, Dimension) and index._scalar and index.dtype.kind in "iu"


def _whole(items: Sequence[Any], *more: Any) -> Run:
    """Its items' pattern covers `more` too."""
    samples = [sample_of(x.item) if type(x) is Run else x for x in (*items, *more)]
    try:
        return folded(
            items, pattern_of([Held(None, x) for x in samples], is_split=True, is_listed=True)
        )
    except Unlike as unlike:
        raise Unsupported(located(f"this list's items must be alike, and not {unlike}")) from None


def size(items: list[Any]) -> Polynomial:
    known = length_of(items).exact
    return _whole(items).size if known is None else known


def _columns(run: Run) -> list[Array]:
    arrays = [new_array(rows(t, 0, 0, run.size)) for t in run.columns]
    for array in arrays:
        array._place.refusal = Unsupported, _LISTED
    return arrays


def item(items: Sequence[Any], index: Any) -> Any:
    if type(index) is int and index < 0 and Run not in map(type, items[index:]):
        return items[index]
    if not (is_stacked(items) or _is_to_grow(items, index)):
        _require_numbers(items, index)
    run = _whole(items)
    if type(index) is slice:
        return [_sliced(run, index)]
    picked = (column[index] for column in _columns(run))
    pairs = zip(picked, kinds(run.item), strict=True)
    return rebuilt(run.item, (value_of(read(x), k) if k.scalar else x for x, k in pairs))


def unpacked(items: Any) -> Any:
    if not is_stacked(items):
        return items
    if not isinstance(count := length_of(items).exact, int):
        _refuse("unpacking")
    return [item(items, n) for n in range(count)]


def _is_to_grow(items: Sequence[Any], index: Any) -> bool:
    """Whether a counter will pass its end, as in a loop that appends to it."""
    last = greatest(index._dim) if type(index) is Dimension and in_loop() else None
    return type(items) is list and last is not None and not provably(last + 1, len(items))


def _sliced(run: Run, by: slice) -> Run:
    count = new_array(build.iota(run.size))[by]._shape[0]
    columns = (read(column[by]) for column in _columns(run))
    return Run(run.item, tuple(columns), build.size(count), as_size(build.size(count)))


def assign(items: list[Any], index: Any, value: Any) -> None:
    if not is_stacked(items):
        _require_numbers(items, index)
    run = _whole(items, value)
    if type(index) is slice or not isinstance(run.item, Numeric) or not run.item.kind.scalar:
        _refuse("assigning to an item", index)
    columns = [*map(new_array, run.columns)]
    for whole, part, kind in zip(columns, parts(run.item, value), kinds(run.item), strict=True):
        whole[: as_int(run.size)][index] = new_array(tensor_of(part, kind))
    items[:] = [Run(run.item, tuple(map(read, columns)), run.length, run.room)]


def _require_numbers(items: Sequence[Any], index: Any) -> None:
    found = {kind and kind._replace(python=None) for kind in map(kind_of, items)}
    if len(found) != 1 or not all(kind and kind.scalar for kind in found):
        operator.index(index)  # which refuses it


def _refuse(what: str, *suspects: Any) -> NoReturn:
    suspect_among(suspects)
    raise Unsupported(located(f"{what} needs each item of a list that a rolled loop has filled"))


def as_array(items: list[Any]) -> Any:
    run = _whole(items)
    whole = _array(run.item, iter(_columns(run)), 1)
    if (whole.ndim, whole.dtype) != (1, FLOAT64) and not provably(1, run.size):
        is_empty = build.map_("equal", run.length, build.size(0))
        detour_if(is_empty, "this list has no item to give an array its shape and dtype")
    return whole


def _array(pattern: Pattern, columns: Any, axis: int) -> Any:
    match pattern:
        case Numeric(kind):
            column = next(columns)
            if kind.python is not None:
                flags = next(columns)
                if not are_alike(kind.python, kind.dtype):
                    detour_if_python(read(flags.any()), kind.dtype)
            return column
        case Nested(keys=None) if pattern.parts:
            return np.stack([_array(part, columns, axis) for part in pattern.parts], axis)
        case Stacked(inner, _, Length(count)) if count is not None:
            *own, _ = (next(columns) for _ in kinds(pattern))
            kept = (*[slice(None)] * axis, slice(as_int(count)))
            return _array(inner, (column[kept] for column in own), axis + 1)
    _refuse("making an array")


def calling(function: Any, followed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call of a function that is not followed, and so cannot be shown a run."""
    owner = function.__self__ if type(function) is types.BuiltinMethodType else None
    name = getattr(function, "__name__", "")
    if type(owner) is list and name in _KEEPING_ORDER:
        return followed(*args, **kwargs)
    if is_stacked(owner):
        _refuse(f".{name}()")
    given = (*args, *kwargs.values())
    if not any(map(_holds_run, given)) or any(function is f for f in _KNOWING):
        return followed(*args, **kwargs)
    if (own := _OWN.get(id(function))) and any(map(is_stacked, given)):
        return own(*args, **kwargs)
    if package_of(function) not in NUMERIC:
        return _refuse(f"{name}()") if any(map(is_stacked, given)) else followed(*args, **kwargs)
    arrays = [*map(_with_arrays, given)]
    return followed(*arrays[: len(args)], **dict(zip(kwargs, arrays[len(args) :], strict=True)))


def _holds_run(x: Any) -> bool:
    """Whether it is such a list, or has one as an item."""
    return is_stacked(x) or (type(x) in (list, tuple) and any(map(is_stacked, x)))


def _with_arrays(x: Any) -> Any:
    if is_stacked(x):
        return as_array(x).copy()
    return type(x)(map(_with_arrays, x)) if _holds_run(x) else x


def length(items: list[Any]) -> Any:
    known = length_of(items).exact
    return value_of(_whole(items).length, PYTHON_INT) if known is None else as_int(known)


def _stack(arrays: list[Any], axis: int = 0) -> Any:
    return np.moveaxis(as_array(arrays), 0, axis).copy()


def _concatenate(arrays: Any, axis: int | None = 0) -> Any:
    whole = as_array(arrays) if is_stacked(arrays) else arrays
    if axis is None:
        return whole.flatten()
    if whole.ndim < 2:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = np.lib.array_utils.normalize_axis_index(axis, whole.ndim - 1)
    shape = list(whole.shape[1:])
    shape[axis] *= whole.shape[0]
    return dispatch(np.reshape, "concatenate", np.moveaxis(whole, 0, axis).copy(), tuple(shape))


def _vstack(tup: list[Any]) -> Any:
    whole = as_array(tup)
    return _concatenate(whole[(slice(None), *[None] * max(0, 3 - whole.ndim))])


def _hstack(tup: list[Any]) -> Any:
    whole = as_array(tup)
    return _concatenate(whole, None if whole.ndim < 3 else 1)


def _column_stack(tup: list[Any]) -> Any:
    whole = as_array(tup)
    return _concatenate(whole[(..., *[None] * max(0, 3 - whole.ndim))], 1)


_OWN: dict[int, Callable[..., Any]] = {
    id(len): length,
    id(np.stack): _stack,
    id(np.concatenate): _concatenate,
    id(np.vstack): _vstack,
    id(np.hstack): _hstack,
    id(np.column_stack): _column_stack,
}
