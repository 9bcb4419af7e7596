"""NumPy's functions of selections. Each works on the whole array, and keeps what the mask leaves
out from raising an error or reaching a result. All others are given the selection packed."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidIndex, InvalidValue, located
from eggtile.frontends.checks import checked, fail_if
from eggtile.frontends.compaction import count_of, positions_of
from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS, ON_SELECTIONS, Array, dispatch
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    axes_of,
    destination,
    implements,
    is_traced,
    new_array,
    read,
    result,
    traced,
)
from eggtile.frontends.numpy.arrays.proxies import leaves
from eggtile.frontends.numpy.arrays.selection import (
    NeedsPacking,
    Selection,
    beside,
    is_to_pack,
    selected,
)
from eggtile.frontends.numpy.arrays.subscripts import is_local
from eggtile.frontends.numpy.functions.elementwise import inexact
from eggtile.frontends.numpy.functions.formulas import apply, squared_size, truth
from eggtile.frontends.numpy.functions.picking import coordinates, in_range
from eggtile.frontends.numpy.functions.views import along
from eggtile.ir import build
from eggtile.ir.dtypes import INT64, kind
from eggtile.ir.ops import identity
from eggtile.ir.tensor import Tensor

_ELEMENTWISE = {
    np.where, np.clip, np.round, np.around, np.fix, np.isposinf, np.isneginf, np.nan_to_num,
    np.isclose, np.sinc, np.real, np.imag, np.copy, np.astype, np.zeros_like, np.ones_like,
    np.empty_like, np.full_like, np.ndarray.astype, np.ndarray.copy, np.ndarray.conjugate,
    np.angle, np.isreal, np.iscomplex,
}  # fmt: skip
_EXTREMES: dict[Any, str] = {
    **dict.fromkeys([np.max, np.amax], "maximum"),
    **dict.fromkeys([np.min, np.amin], "minimum"),
}
_SKIP_NAN: dict[Any, Any] = {np.nanmean: np.mean, np.nanmax: np.max, np.nanmin: np.min}
_REDUCTIONS = {
    *_EXTREMES, *_SKIP_NAN, np.sum, np.prod, np.nansum, np.nanprod, np.any, np.all, np.mean, np.var,
    np.std, np.ptp, np.count_nonzero, np.linalg.norm,
}  # fmt: skip


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    mask = truth(read(a))
    if not mask.shape:
        raise InvalidValue(located("np.nonzero needs an array of one axis or more"))
    if is_to_pack():
        return tuple(map(new_array, coordinates(mask)))
    positions = (
        build.reshape(build.iota(n), (n, *[1] * (mask.rank - 1 - axis)))
        for axis, n in enumerate(mask.shape)
    )
    return tuple(
        selected(new_array(build.broadcast(p, mask.shape)), new_array(mask), 0, axis)
        for axis, p in enumerate(positions)
    )


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    return nonzero(as_array(a).ravel())[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    mask = truth(read(a))
    if not mask.shape:
        return new_array(build.blank((count_of(mask), 0), INT64))
    return np.transpose(np.stack([*map(new_array, coordinates(mask))]))


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise InvalidValue(located("np.compress takes a condition of one axis"))
    if not is_traced(condition):
        return np.take(a, np.flatnonzero(condition), axis, out)
    x, mask = traced(a), traced(condition).astype(bool)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    if out is None and mask._shape[0] == x._shape[axis]:
        return x[along(axis, mask)]
    return np.take(x, new_array(positions_of(read(mask))), axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    flags = traced(condition) if is_traced(condition) else np.asarray(condition)
    return compress(flags.ravel(), traced(arr))


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    target, flags = destination(arr), truth(read(mask))
    flags = build.reshape(flags, target._shape)
    values: Any = new_array(read(vals, target.dtype)).flatten()
    fail_if(
        apply("greater", read(new_array(flags).any() * 1), read(values.size, INT64)),
        "value",
        "np.place has no values to insert",
    )
    if values._shape != (0,):
        before = new_array(flags).cumsum().reshape(target.shape) - 1
        taken = np.take(np.pad(values, (0, 1)), before % np.maximum(values.size, 1), mode="clip")
        target[...] = np.where(new_array(flags), taken, target)


@implements(ON_SELECTIONS)
def on_selections(key: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return _on_wholes(key, *args, **kwargs)
    except NeedsPacking:
        pass
    name, originals = getattr(key, "__name__", "this"), [*leaves((args, kwargs))]
    made = dispatch(key, name, *_packed(args), **_packed(kwargs))
    return next((x for x in originals if isinstance(x, Selection) and x._packed is made), made)


def _packed(value: Any) -> Any:
    if isinstance(value, Selection):
        return value._packed
    if not _has_selection(value):
        return value
    if type(value) is dict:
        return {name: _packed(item) for name, item in value.items()}
    if type(value) is slice:
        return slice(*_packed((value.start, value.stop, value.step)))
    return (list if isinstance(value, list) else tuple)(map(_packed, value))


def _on_wholes(key: Any, /, *args: Any, **kwargs: Any) -> Any:
    function = IMPLEMENTATIONS[key]
    first = next(x for x in leaves((args, kwargs)) if isinstance(x, Selection))
    if key in (np.shape, np.size, np.ndim, np.result_type):
        return function(*args, **kwargs)
    if key is operator.getitem:
        return _getitem(*args)
    if key is operator.setitem:
        return _setitem(*args)
    if key is np.ufunc.at:
        ufunc, a, index, *values = args
        return _write(lambda *rest: function(ufunc, *rest), a, index, *values)
    if key is operator.call:
        ufunc, operands, out = args
        return _ufunc(lambda *x, out: function(ufunc, x, out), first, ufunc, *operands, out=out)
    if key is np.ufunc.__call__:
        return _ufunc(lambda *x, **named: function(args[0], *x, **named), first, *args, **kwargs)
    if key is np.where and len(args) == 1:
        raise NeedsPacking
    if key in _ELEMENTWISE and "shape" not in kwargs:
        return _elementwise(function, first, *args, **kwargs)
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    if key in _REDUCTIONS and next(iter(given.values())) is first:
        return _reduce(key, first, dict(list(given.items())[1:]))
    if key in (np.bincount, np.histogram) and next(iter(given.values())) is first:
        return _count(key, first, dict(list(given.items())[1:]))
    raise NeedsPacking


# ---- Elementwise functions


def _ufunc(
    function: Callable[..., Any], first: Selection, ufunc: np.ufunc, *operands: Any, **named: Any
) -> Any:
    if ufunc.signature:
        raise NeedsPacking
    if (
        ufunc is np.power
        and isinstance(power := operands[1], Selection)
        and power.dtype.kind == "i"
    ):
        operands = (operands[0], power._with(power._or(0)))  # a negative one is an error
    return _elementwise(function, first, *operands, **named)


def _elementwise(function: Callable[..., Any], first: Selection, *args: Any, **named: Any) -> Any:
    selections = {id(x._values): x for x in leaves((args, named)) if isinstance(x, Selection)}

    def whole(x: Any) -> Any:
        return beside(x, first._mask, first._trailing)

    def masked(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(masked, x))
        return selections[id(x)] if id(x) in selections else first._with(x)

    out = named.get("out")
    targets = out if isinstance(out, tuple) else [out]
    for target in targets:
        if not isinstance(target, Selection | None):
            raise NeedsPacking
    for name, x in named.items():
        named[name] = tuple(map(whole, x)) if name == "out" and type(x) is tuple else whole(x)
    return masked(function(*map(whole, args), **named))


# ---- Reductions


def _reduce(key: Any, x: Selection, named: dict[str, Any]) -> Any:
    lead, rank, function = x._leading, x._mask.ndim, IMPLEMENTATIONS[key]
    for name, value in named.items():
        if isinstance(value, Selection) or (name in ("where", "out", "mean") and np.ndim(value)):
            raise NeedsPacking
    asked = axes_of(named.get("axis"), x.ndim)
    others = tuple(a if a < lead else a + rank - 1 for a in asked if a != lead)
    if lead not in asked:
        dropped = 0 if named.get("keepdims") else sum(a > lead for a in asked)
        trailing = x._trailing - dropped
        values = function(x._values, **named | {"axis": others})
        return Selection(values, x._mask, trailing, x._line)
    if key is np.ptp:
        return _reduce(np.max, x, named) - _reduce(np.min, x, named)
    if key is np.linalg.norm:
        if named.pop("ord", None) not in (None, 2 if len(asked) == 1 else "fro"):
            raise NeedsPacking
        squares = squared_size(read(x._values, inexact(x.dtype)))
        return np.sqrt(_reduce(np.sum, x._with(new_array(squares, dense=False)), named))
    if key is np.count_nonzero:
        return _reduce(np.sum, x._with(x._values != 0), named)
    if key in _SKIP_NAN and kind(x.dtype) in "biu":
        return _reduce(_SKIP_NAN[key], x, named)

    extreme = _EXTREMES.get(_SKIP_NAN.get(key, key)) if named.get("initial") is None else None
    whole = named | {"axis": (*range(lead, lead + rank), *others)}
    if key in _SKIP_NAN:
        total = function(x._or(np.nan), **whole)
    else:
        whole |= {"initial": identity(extreme, x.dtype)} if extreme else {}
        total = function(x._values, **whole | {"where": x._where & named.get("where", True)})
    if named.get("keepdims"):
        total = total[(*[slice(None)] * lead, *[0] * (rank - 1), ...)]
    return _if_any(total, x._mask, key.__name__) if extreme else total


def _if_any(total: Array, mask: Array, name: str) -> Array:
    """`total`, with a check that the mask selects something."""
    x, some = read(total), read(np.any(mask), INT64)
    some = checked(some, 1, 1, "value", f"{name} needs an element, and the mask selects ", "")
    return result(apply("where", truth(some), x, 0))


def _count(key: Any, x: Selection, named: dict[str, Any]) -> Any:
    """As weights that are 0 where nothing is selected."""
    weights = named.get("weights")
    if not (_has_edges(named) if key is np.histogram else _has_length(named.get("minlength", 0))):
        raise NeedsPacking  # or else what is left out would have a say in the bins
    if weights is not None and not isinstance(weights, Selection):
        raise NeedsPacking
    if key is np.bincount and x.ndim != 1:
        raise InvalidValue(located("np.bincount takes one axis"))
    if weights is None:
        whole = np.broadcast_to(x._where, x._values.shape).astype(INT64)
    else:
        whole = x._with(weights._under(x._mask, x._trailing))._or(0)
    counts = key(x._or(0).ravel(), **named | {"weights": whole.ravel()})
    return counts.astype(INT64) if key is np.bincount and weights is None else counts


def _has_edges(named: dict[str, Any]) -> bool:
    bins = named.get("bins", 10)
    if _has_selection([bins, named.get("range")]) or isinstance(bins, str):
        return False
    return named.get("range") is not None or isinstance(bins, list | tuple) or bool(np.ndim(bins))


def _has_length(minlength: Any) -> bool:
    return not is_local(minlength) and (is_traced(minlength) or bool(minlength))


# ---- Indexing


def _items(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _as_mask(a: Array, index: Any) -> Any:
    """The index, with a mask for all the arrays of its `np.nonzero`, if it starts with those."""
    items = _items(index)
    if isinstance(first := items[0] if items else None, Selection) and not isinstance(a, Selection):
        rank, shape = first._mask.ndim, first._mask._shape
        axes = [x._axis if isinstance(x, Selection) else None for x in items[:rank]]
        if axes == [*range(rank)] and a._shape[:rank] == shape:
            for x in items[:rank]:
                x._under(first._mask, 0)
            return (first._mask, *items[rank:])
    return index


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _has_selection(index: Any) -> bool:
    return any(isinstance(x, Selection) for x in leaves(index))


def _getitem(a: Any, index: Any) -> Any:
    if isinstance(a, Selection):
        items = _items(index)
        return a._with(a._values[..., items[-1]]) if _picks_columns(a, items) else _view(a, items)
    if not _has_selection(index := _as_mask(as_array(a), index)):
        return a[index]
    first, whole = _whole_index(index)
    picked = a[whole]
    return Selection(picked, first._mask, picked.ndim - first._mask.ndim, first._line)


def _picks_columns(a: Selection, items: tuple[Any, ...]) -> bool:
    """Whether the index is a vector for the last axis, which is not the mask's."""
    *others, last = items or (...,)
    if not all(x is ... or _is_whole(x) for x in others):
        return False
    is_last = a._trailing > 0 and (any(x is ... for x in others) or len(others) == a.ndim - 1)
    return is_last and not isinstance(last, Selection | slice) and np.ndim(last) == 1


def _view(a: Selection, items: tuple[Any, ...]) -> Selection:
    """Slices, integers and new axes, with `:` for the selected elements."""
    is_basic = (x is None or x is ... or isinstance(x, slice | int | np.integer) for x in items)
    if not all(is_basic) or _has_selection(items):
        raise NeedsPacking
    spare = a.ndim - sum(x is not None and x is not ... for x in items)
    if spare < 0 or sum(x is ... for x in items) > 1:
        raise InvalidIndex(located(f"too many indices for an array of {a.ndim} axes"))
    at = next((n for n, x in enumerate(items) if x is ...), len(items))
    items = (*items[:at], *[slice(None)] * spare, *items[at + 1 :])
    at = [n for n, x in enumerate(items) if x is not None][a._leading]
    if not _is_whole(items[at]):
        raise NeedsPacking
    whole = (*items[:at], *[slice(None)] * a._mask.ndim, *items[at + 1 :])
    trailing = sum(x is None or isinstance(x, slice) for x in items[at + 1 :])
    return Selection(a._values[whole], a._mask, trailing, a._line)


def _whole_index(index: Any) -> tuple[Selection, tuple[Any, ...]]:
    """An index that starts with selections, as one that has 0 where nothing is selected."""
    items = _items(index)
    count = next(
        (n for n, x in enumerate(items) if x is None or x is ... or type(x) is slice), None
    )
    arrays, rest = items[:count], items[count:] if count is not None else ()
    first = arrays[0] if arrays else None
    if not isinstance(first, Selection) or not all(
        x is None or x is ... or type(x) is slice for x in rest
    ):
        raise NeedsPacking
    whole = []
    for x in arrays:
        if isinstance(x, Selection):
            if kind(x.dtype) == "b" or x._leading:
                raise NeedsPacking
            x = x._with(x._or(0))
        elif np.ndim(x) > first.ndim:
            raise NeedsPacking
        whole.append(beside(x, first._mask, first._trailing))
    return first, (*whole, *rest)


def _setitem(a: Any, index: Any, value: Any) -> None:
    if isinstance(a, Selection):
        view = _view(a, _items(index))
        view._values[...] = beside(value, view._mask, view._trailing)
    elif _has_selection(index := _as_mask(destination(a), index)):
        _write(IMPLEMENTATIONS[operator.setitem], a, index, value)
    else:
        IMPLEMENTATIONS[operator.setitem](a, index, value)


def _write(write: Callable[..., None], a: Any, index: Any, *values: Any) -> None:
    """Through selected indices. The others are sent to a spare row, which is then dropped."""
    if isinstance(a, Selection) or not _has_selection(index):
        raise NeedsPacking
    first, (rows, *rest) = _whole_index(index)
    trailing = destination(a)[(rows, *rest)].ndim - first._mask.ndim
    x, extent = read(a), a._shape[0]
    inside = in_range(rows, 0, extent, rows._shape)
    assert isinstance(inside, Tensor)
    rows = new_array(apply("where", read(first._where), inside, extent))
    padded = new_array(build.concatenate([x, build.full((1, *x.shape[1:]), 0, x.dtype)], 0))
    write(padded, (rows, *rest), *(beside(value, first._mask, trailing) for value in values))
    a._place.write(read(padded[:-1]))
