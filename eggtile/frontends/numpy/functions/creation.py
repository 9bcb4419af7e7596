"""Copies, casts and new arrays.

NumPy's constructors come here by `like=x`, or under `jit` when one of their arguments is traced.
"""

import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends.checks import fail_if
from eggtile.frontends.conforming import spread
from eggtile.frontends.constants import frozen, is_constant
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.crossing import as_assigned
from eggtile.frontends.numpy.arrays.dimension import extent
from eggtile.frontends.numpy.arrays.extents import is_from_data, is_named, new_shape, positions
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    check_cast,
    common_dtype,
    destination,
    fitted,
    implements,
    in_c_order,
    is_traced,
    new_array,
    outline,
    plain,
    read,
    result,
    static,
    supported,
    traced,
)
from eggtile.frontends.numpy.arrays.refusals import reported
from eggtile.frontends.numpy.arrays.subscripts import is_local
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.ufuncs import read_mask
from eggtile.frontends.numpy.functions.views import transposed
from eggtile.frontends.requirements import assume
from eggtile.frontends.sizes import as_size, natural
from eggtile.ir import build
from eggtile.ir.dtypes import INT64
from eggtile.ir.indexmap import Shape
from eggtile.ir.limits import MAX_SIZE
from eggtile.ir.sized import Extent, provably, varies
from eggtile.ir.tensor import Tensor


def _ordered(value: Tensor, order: str | None, model: Any) -> Array:
    """A new array in memory order `order`, where "K" and "A" follow `model`."""
    if order == "F":
        return transposed(new_array(build.transpose(value, range(value.rank)[::-1])))
    if order not in ("C", "K", "A", None):
        raise InvalidValue(located(f"order must be 'C', 'F', 'A' or 'K', not {order!r}"))
    return new_array(value, order == "C" or in_c_order(model))


@implements(np.array)
def array(
    x: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Array:
    if isinstance(copy, enum.Enum):  # NumPy's `_CopyMode`, which array-api-compat passes
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    if ndmin:
        whole = array(x, dtype, copy=copy, order=order)
        return Array(whole._place.reshape((1,) * (ndmin - whole.ndim) + whole._shape))
    if not is_traced(x):
        made = np.asarray(x, dtype, order, copy=None if copy else copy)
        if not copy and isinstance(x, np.ndarray) and np.may_share_memory(made, x):
            return as_array(made)
        return _ordered(read(made), order, made)
    value = read(x, None if dtype is None else supported(dtype))
    if copy or not isinstance(x, Array) or x._scalar or value.dtype != x.dtype:
        return _copied(value, order, x, copy)
    if order not in ("C", "F") or (x.T if order == "F" else x)._place.is_dense:
        return x
    if x._place.strides is None or x._place.layout_varies:
        return Array(x._place.view_or_copy(value, f"NumPy's order={order!r}"))
    return _copied(value, order, x, copy)


def _copied(value: Tensor, order: str | None, model: Any, copy: bool | None) -> Array:
    if copy is not None and not copy:
        raise InvalidValue(located("copy=False cannot be met, as this needs a copy"))
    return _ordered(value, order, model)


@implements(np.ndarray.astype)
def astype(
    a: Array, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Array:
    dtype = supported(dtype)
    check_cast(a.dtype, dtype, casting)
    if a._scalar:
        return result(read(a, dtype))
    return array(a, dtype, copy=copy or None, order=order)


implements(np.astype)(lambda x, dtype, *, copy=True: astype(x, dtype, copy=copy))
implements(np.copy)(lambda a, order="K": array(a, order=order))
implements(np.ndarray.copy)(lambda a, order="C": astype(a, a.dtype, order))


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    value = read(fill_value, None if dtype is None else supported(dtype))
    return _ordered(fitted(value, new_shape(shape)), order, None)


@implements(np.full_like)
def full_like(
    a: Array, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Array:
    filled = full(
        a._shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )
    return _ordered(read(filled), order, a)


def _filled(value: int) -> Callable[..., Array]:
    return lambda shape, dtype=None, order="C": full(shape, value, np.dtype(dtype), order)


def _filled_like(value: int) -> Callable[..., Array]:
    return lambda a, dtype=None, order="K", *, shape=None: full_like(
        a, value, dtype, order, shape=shape
    )


def _generated(function: Callable[..., Any], named: Callable[..., Array]) -> None:
    """NumPy's own result as a constant, or with named dimensions that of `named`."""

    @implements(function)
    def generate(*args: Any, **kwargs: Any) -> Array:
        if is_named(given := [*args, *kwargs.values()]) or is_from_data(given):
            return named(*args, **kwargs)
        return array(function(*static(args), **kwargs))


def _arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    is_float = any(isinstance(x, float | np.floating) for x in (start, stop, step))
    if is_from_data([start, stop, step]) or (is_float and any(map(is_local, (start, stop)))):
        return _measured_range(start, stop, 1 if step is None else step, dtype)
    if is_float:
        raise Unsupported(located("with a named dimension np.arange takes ints. Scale its result."))
    start, stop, step = extent(start), extent(stop), 1 if step is None else operator.index(step)
    if step == 0:
        raise InvalidValue(located("np.arange's step cannot be 0"))
    count = -((start - stop) // step)
    count = 0 if provably(count, 0) else natural(count)
    assume(0, count, f"np.arange from {start} to {stop}", empties=True)
    value = build.iota(count)
    value = value if step == 1 else apply("multiply", value, step)
    value = value if start == 0 else apply("add", value, start)
    return new_array(build.cast(value, supported(int if dtype is None else dtype)))


def _measured_range(start: Any, stop: Any, step: Any, dtype: Any) -> Array:
    """As NumPy does it: the count is worked out in the arguments' types, and the elements follow
    from the first two."""
    own = np.result_type(*(read(x).dtype for x in (start, stop, step)), INT64)
    dtype = supported(own if dtype is None else dtype)
    if is_traced(step) or step == 0:
        fail_if(read(traced(step) == 0), "zero", "np.arange's step cannot be 0")
    if own.kind == "f":
        count = apply("ceil", read(np.divide(stop - start, step), own))
        is_sound = apply("less", count, MAX_SIZE)
        fail_if(apply("invert", is_sound), "value", "np.arange cannot compute its length")
        count = build.cast(apply("where", is_sound, apply("maximum", count, 0), 0), INT64)
    elif type(start) is type(step) is int and (start, step) == (0, 1):
        count = read(stop, INT64)
    else:
        gap = apply("subtract", read(start, INT64), read(stop, INT64))
        count = apply("negative", apply("floor_divide", gap, read(step, INT64)))
    first = read(start, dtype)
    delta = apply("subtract", read(start + step, dtype), first)
    steps = build.cast(build.iota(as_size(count, hint="count")), dtype)
    return new_array(apply("add", first, apply("multiply", steps, delta)))


def _banded(comparison: str) -> Callable[..., Array]:
    def banded(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Array:
        band = _band(new_shape((N, N if M is None else M)), comparison, k)
        return _ordered(build.cast(band, supported(dtype)), order, None)

    return banded


implements(np.zeros, np.empty)(_filled(0))
implements(np.ones)(_filled(1))
implements(np.zeros_like, np.empty_like)(_filled_like(0))
implements(np.ones_like)(_filled_like(1))
_generated(np.arange, _arange)
_generated(np.eye, _banded("equal"))
_generated(np.identity, lambda n, dtype=None: _banded("equal")(n, dtype=dtype))
_generated(np.tri, _banded("less_equal"))


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = destination(dst)
    weak = type(src) in (int, float, complex) or getattr(src, "_weak", False)
    check_cast(common_dtype(target, src) if weak else read(src).dtype, target.dtype, casting)
    value = fitted(read(src, target.dtype), target._shape)
    mask = None if where is True else spread(read_mask(where), target._shape)
    value = as_assigned(target._place, src, value, mask)
    result(value if mask is None else apply("where", mask, value, read(target)), (), target)


@implements(np.ndarray.fill)
def fill(a: Array, value: Any) -> None:
    result(build.broadcast(fitted(read(value, a.dtype), ()), a._shape), (), a)


def _band(shape: Shape, comparison: str, k: Extent) -> Tensor:
    """Where column - row compares so with `k`."""
    rows, columns = shape
    row = build.reshape(positions(rows, "a triangle"), (rows, 1))
    k = extent(k) if is_named(k) else static(k)
    if provably(k, -rows):
        k = -rows
    elif provably(columns, k):
        k = columns
    if k:
        row = apply("add", row, k)
        if varies(rows, k):
            assume(rows + k, 2**31 - 1, "a triangle")
            assume(-k, 2**31, "a triangle")
    return apply(comparison, positions(columns, "a triangle"), row)


def _triangle(comparison: str) -> Callable[..., Array]:
    def triangle(m: Array, k: int = 0) -> Array:
        band = _band(m._shape * 2 if m.ndim == 1 else m._shape[-2:], comparison, k)
        return result(apply("where", band, read(m), 0), [m])

    return triangle


implements(np.tril)(_triangle("less_equal"))
implements(np.triu)(_triangle("greater_equal"))


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Any:
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        raise InvalidValue(located(f"np.diag takes one axis or two, not {v.ndim}"))
    n = v._shape[0] + abs(operator.index(k))
    by_column = build.update(build.full((n,), 0, v.dtype), read(v), [max(k, 0)])
    return result(apply("where", _band((n, n), "equal", k), by_column, 0))


@implements(np.meshgrid)
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    values = [read(x) for x in xi]
    outlines = [outline(2) for _ in values]
    grids = np.meshgrid(*outlines, copy=False, sparse=True, indexing=indexing)  # type: ignore[call-overload]
    values = [
        build.reshape(value, tuple(1 if n == 1 else value.size for n in grid.shape))
        for value, grid in zip(values, grids, strict=True)
    ]
    if not sparse:
        shape = build.broadcast_shapes(*(value.shape for value in values))
        values = [build.broadcast(value, shape) for value in values]
    return tuple(new_array(value) for value in values)


def constant(array: Any) -> Any:
    """A read-only copy of an array. A jitted function folds it and packs it when it compiles."""
    if is_traced(array):  # the function takes its snapshot anew at each call
        return np.broadcast_to(np.copy(array), np.shape(array))
    if isinstance(array, int | float | complex) and not isinstance(array, np.generic):
        raise InvalidType(
            located("constant takes an array. Write a number in the function itself.")
        )
    value = reported("constant", plain, array)
    return value if is_constant(value) else frozen(value)
