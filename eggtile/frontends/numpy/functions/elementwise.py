"""Elementwise functions that are not ufuncs."""

import math
import operator
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, located
from eggtile.frontends import pairs
from eggtile.frontends.numpy.arrays.array import Array, dispatch, is_complex
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    cast,
    common_dtype,
    implements,
    in_c_order,
    is_traced,
    new_array,
    plain,
    read,
    result,
    specimen,
    supported,
)
from eggtile.frontends.numpy.arrays.refusals import reported
from eggtile.frontends.numpy.arrays.selection import Selection
from eggtile.frontends.numpy.arrays.subscripts import agreed
from eggtile.frontends.numpy.functions.formulas import apply, truth, widen
from eggtile.ir.dtypes import FLOAT64, DType, kind
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.tensor import Tensor


def erf(x: Any) -> Any:
    """The error function, of a traced or a plain array. Integers give float64."""
    if isinstance(x, Selection):
        return x._with(erf(x._values))
    return dispatch(erf, "erf", x) if is_traced(x) else reported("erf", _plain_erf, x)


@implements(erf)
def _erf(x: Any) -> Any:
    value = read(x)
    return result(apply("erf", cast(value, inexact(value.dtype))), [x])


def _plain_erf(x: Any) -> Any:
    array = plain(x)
    if array.dtype.kind == "c":
        raise InvalidType(located("erf takes real numbers. Use scipy.special.erf."))
    return FUNCTIONS["erf"].numpy(array.astype(inexact(array.dtype)))[()]


def inexact(dtype: DType) -> DType:
    return dtype if kind(dtype) in "fc" else FLOAT64


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise InvalidValue(located("np.where takes a condition and two values"))
    if fitting := agreed([condition, *choices]):
        return where(*fitting)
    dtype = common_dtype(*choices)

    def choice(x: Any) -> Tensor:  # NumPy decides what becomes of an int that does not fit
        return read(np.where(True, x, np.zeros((), dtype)) if type(x) is int else x, dtype)

    value = apply("where", truth(read(condition)), *map(choice, choices))
    return new_array(value, in_c_order(condition, *choices))


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Array:
    x = read(a)
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    dtype = supported(np.clip(np.ones(1, x.dtype), specimen(low), specimen(high)).dtype)
    if kind(x.dtype) in "iu":
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    x = cast(x, dtype)
    for function, bound in ("maximum", low), ("minimum", high):
        if bound is not None:
            x = apply(function, x, read(bound, dtype))
    return result(x, [a, low, high], out, "same_kind")


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0, out: Any = None) -> Array:
    x, decimals = read(a), operator.index(decimals)
    dtype = supported(np.round(np.ones(1, x.dtype), decimals).dtype)
    if pairs.is_complex(x):
        x = pairs.linear(lambda part: read(round_(new_array(part), decimals)), x)
    elif kind(dtype) == "f" or decimals < 0:
        x = cast(x, inexact(dtype))
        if decimals:
            there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
            scale = np.float64(10) ** abs(decimals)
            x = apply(back, apply("rint", apply(there, x, scale)), scale)
        else:
            x = apply("rint", x)
    return result(cast(x, dtype), [a], out)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return np.equal(x, math.inf, out=out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return np.equal(x, -math.inf, out=out)


@implements(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    value = read(x)
    if pairs.is_complex(value):
        options = True, nan, posinf, neginf
        value = pairs.linear(lambda part: read(nan_to_num(new_array(part), *options)), value)
    elif value.dtype.kind == "f":
        top = np.finfo(value.dtype).max
        for found, replacement in (
            (apply("isnan", value), nan),
            (apply("equal", value, math.inf), top if posinf is None else posinf),
            (apply("equal", value, -math.inf), -top if neginf is None else neginf),
        ):
            value = apply("where", found, read(replacement, value.dtype), value)
    return result(value, [x], None if copy or x._scalar else x)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = (x if type(x) in (int, float, complex) else as_array(x) for x in (a, b))
    b = b if is_complex(b) else b * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.sinc)
def sinc(x: Array) -> Array:
    dtype = inexact(x.dtype)
    angle = apply("multiply", widen(read(x, dtype)), math.pi)
    ratio = apply("divide", apply("sin", angle), angle)
    return result(cast(apply("where", apply("equal", angle, 0), 1, ratio), dtype), [x])
