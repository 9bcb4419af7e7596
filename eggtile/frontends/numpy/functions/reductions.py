"""Reductions and scans."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.conforming import spread
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.extents import positions
from eggtile.frontends.numpy.arrays.operands import (
    axes_of,
    cast,
    destination,
    implements,
    new_array,
    read,
    result,
    supported,
)
from eggtile.frontends.numpy.functions.formulas import apply, is_nan, truth
from eggtile.frontends.numpy.functions.totals import reduced, scanned
from eggtile.frontends.numpy.functions.ufuncs import read_mask
from eggtile.frontends.requirements import require
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, INT64, DType, kind
from eggtile.ir.ops import REDUCTIONS, identity
from eggtile.ir.tensor import Tensor

_ON_BOOLS = {
    **dict.fromkeys(["add", "logical_or", "bitwise_or", "fmax"], "maximum"),
    **dict.fromkeys(["multiply", "logical_and", "bitwise_and", "fmin"], "minimum"),
}
_SKIP_NAN = {"fmax": "maximum", "fmin": "minimum"}


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    x = _accumuland(ufunc, array, dtype, out)
    axes, name = _axes(axis, x.rank), ufunc.__name__
    lacks_start = ufunc.identity is None and initial is None
    if lacks_start and (where is not True or any(x.shape[a] == 0 for a in axes)):
        raise InvalidValue(located(f"{name} may have nothing to reduce. Pass `initial`."))
    if lacks_start:
        _require_elements(x, axes, name)
    start = None if initial is None else build.reshape(read(initial, x.dtype), ())
    if name in _SKIP_NAN and kind(x.dtype) == "f":
        value = _reduce_numbers(_SKIP_NAN[name], masked(x, where, math.nan), axes)
    else:
        name = _reducer(ufunc, x.dtype, "reduce")
        value = reduced(name, masked(x, where, identity(name, x.dtype)), axes)
    idle = name in ("maximum", "minimum") and np.isscalar(initial)
    if start is not None and not (idle and initial == identity(name, x.dtype)):
        value = apply(name, start, value)
    return result(kept(value, axes, keepdims), [array, where], out)


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Array:
    x = _accumuland(ufunc, array, dtype, out)
    axis = normalize_axis_index(operator.index(axis), x.rank)
    return result(scanned(_reducer(ufunc, x.dtype, "accumulate"), x, axis), [array], out)


def _accumuland(ufunc: np.ufunc, array: Any, dtype: Any, out: Any) -> Tensor:
    """The operand, in the dtype that NumPy accumulates in."""
    x = read(array)
    given = (None if out is None else destination(out).dtype, x.dtype, None)
    signature = (None if dtype is None else supported(dtype), None, None)
    loop = ufunc.resolve_dtypes(given, signature=signature, casting="unsafe", reduction=True)
    return cast(x, supported(loop[0]))


def _reducer(ufunc: np.ufunc, dtype: DType, method: str) -> str:
    name = ufunc.__name__
    if kind(dtype) in "biu":
        name = (_ON_BOOLS if dtype == BOOL else _SKIP_NAN).get(name, name)
    if name not in (("add", "multiply") if dtype.kind == "c" else REDUCTIONS):
        raise Unsupported(
            located(
                f"{name}.{method} is not supported for {dtype}. "
                "Use add, multiply, maximum, minimum, logical_and or logical_or."
            )
        )
    return name


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return () if rank == 0 and type(axis) is int and axis in (0, -1) else axes_of(axis, rank)


def _require_elements(x: Tensor, axes: tuple[int, ...], function: str) -> None:
    for n in (x.shape[a] for a in axes):
        require(1, n, "value", f"the {function} of {n} elements needs {n} >= 1")


def masked(x: Tensor, where: Any, otherwise: Any) -> Tensor:
    if where is True:
        return x
    return apply("where", spread(read_mask(where), x.shape), x, otherwise)


def kept(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if keepdims:
        return x
    return build.reshape(x, tuple(n for a, n in enumerate(x.shape) if a not in axes))


def _reduce_numbers(function: str, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The extreme of what is not NaN, or NaN where there is nothing else."""
    missing = is_nan(x)
    extreme = build.reduce(function, apply("where", missing, identity(function, x.dtype), x), axes)
    return apply("where", build.reduce("minimum", missing, axes), math.nan, extreme)


def _without_nan(a: Any, ufunc: np.ufunc) -> Array:
    x = read(a)
    return result(apply("where", is_nan(x), ufunc.identity, x), [a])


def _total(ufunc: np.ufunc, skip_nan: bool) -> Callable[..., Array]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        a = _without_nan(a, ufunc) if skip_nan else a
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return function


def _extreme(ufunc: np.ufunc) -> Callable[..., Array]:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return function


def _quantifier(ufunc: np.ufunc) -> Callable[..., Array]:
    def function(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Array:
        return reduce(ufunc, a, axis, BOOL, out, keepdims, None, where)

    return function


def _cumulative(ufunc: np.ufunc) -> Callable[..., Array]:
    def function(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
        x = read(a)
        if axis is None or not x.shape:
            a = new_array(build.reshape(x, (x.size,)))
        return accumulate(ufunc, a, 0 if axis is None else axis, dtype, out)

    return function


def _position(function: str) -> Callable[..., Array]:
    """The first position that holds the extreme, which is a NaN if there is one."""

    def position(
        a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> Array:
        x = read(a)
        axes = _axes(axis if axis is None else operator.index(axis), x.rank)
        shape = tuple(n if i in axes else 1 for i, n in enumerate(x.shape))
        count = math.prod(shape)
        if count == 0:
            raise InvalidValue(located(f"an empty sequence has no {function}"))
        _require_elements(x, axes, function)
        found = apply("equal", x, build.reduce(function, x, axes))
        if kind(x.dtype) == "f":
            found = apply("bitwise_or", found, is_nan(x))
        narrow = not isinstance(count, int) or count < 2**31
        index = positions(count, f"finding the {function}") if narrow else build.iota(count)
        index = build.reshape(index, shape)
        first = build.reduce("minimum", apply("where", found, index, count), axes)
        return result(kept(cast(first, INT64), axes, keepdims), (), out)

    return position


implements(np.sum)(_total(np.add, skip_nan=False))
implements(np.prod)(_total(np.multiply, skip_nan=False))
implements(np.nansum)(_total(np.add, skip_nan=True))
implements(np.nanprod)(_total(np.multiply, skip_nan=True))
implements(np.max, np.amax)(_extreme(np.maximum))
implements(np.min, np.amin)(_extreme(np.minimum))
implements(np.nanmax)(_extreme(np.fmax))
implements(np.nanmin)(_extreme(np.fmin))
implements(np.any)(_quantifier(np.logical_or))
implements(np.all)(_quantifier(np.logical_and))
implements(np.cumsum)(_cumulative(np.add))
implements(np.cumprod)(_cumulative(np.multiply))
implements(np.argmax)(_position("maximum"))
implements(np.argmin)(_position("minimum"))


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims), out=out)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return reduce(np.add, result(truth(read(a)), [a]), axis, INT64, keepdims=keepdims)


@implements(np.trace)
def trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Array:
    return reduce(np.add, a.diagonal(offset, axis1, axis2), -1, dtype, out)
