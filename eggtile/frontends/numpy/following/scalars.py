"""Python's own functions of numbers, on traced scalars: `float`, `int`, `min`, `max` and `math`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension, as_int, extent
from eggtile.frontends.numpy.arrays.memory import OrPython
from eggtile.frontends.numpy.arrays.operands import python_scalar, read
from eggtile.frontends.numpy.control.kinds import joined, value_of
from eggtile.frontends.numpy.control.truth import truth
from eggtile.frontends.numpy.functions.elementwise import erf
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.integers import python_int
from eggtile.frontends.numpy.functions.mixed import is_python
from eggtile.frontends.numpy.functions.ufuncs import check_domain
from eggtile.ir.dtypes import FLOAT64, INT64, kind

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs hypot
    log log10 log1p log2 pow radians sin sinh sqrt tan tanh
"""
_TESTS = ("isnan", "isinf", "isfinite")
# Those that raise for some floats.
_PARTIAL = (
    "acos acosh asin atanh cos cosh exp exp2 expm1 log log10 log1p log2 pow sin sinh sqrt tan"
)


def are_traced_numbers(values: tuple[Any, ...]) -> bool:
    """All are numbers, and some are traced."""
    return any(isinstance(x, Array) for x in values) and all(
        x.ndim == 0 if isinstance(x, Array) else isinstance(x, int | float | complex | np.number)
        for x in values
    )


def _as_float(x: Any) -> Array:
    return python_scalar(read(x, FLOAT64))


def _of_floats(function: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not are_traced_numbers(args):
            return function(*args, **kwargs)
        if function is math.log and len(args) == 2:
            return call(_as_float(args[0])) / call(_as_float(args[1]))
        if len(args) != getattr(ours, "nin", 1):
            return function(*args)
        value = _as_float(ours(*map(_as_float, args)))
        if function.__name__ in _PARTIAL.split():
            check_domain(f"math.{function.__name__}", read(value), args)
        return value

    return call


def _extreme(function: Any, beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The first wins a tie, or a comparison with NaN. Which one wins must not decide the dtype."""

    def call(*args: Any, **kwargs: Any) -> Any:
        values = args[0] if len(args) == 1 and type(args[0]) in (list, tuple) else args
        if kwargs or len(values) < 2 or not are_traced_numbers(tuple(values)):
            return function(*args, **kwargs)
        best, *others = values
        for x in others:
            if type(wins := truth(beats(x, best))) is bool:
                best = x if wins else best
            elif not (of := joined([x, best])):
                return function(*args)
            else:
                options = read(x, of.dtype), read(best, of.dtype)
                flag = apply("where", read(wins), is_python(x), is_python(best))
                if kind(of.dtype) == "f":
                    best = value_of(apply("where", read(wins), *options), of)
                else:
                    best = value_of(
                        apply("minimum" if function is min else "maximum", *options), of
                    )
                best._place.or_python = None if of.python is None else OrPython(of.python, flag)
        return best

    return call


def _to_int(function: Any, rounding: str) -> Callable[..., Any]:
    """A named dimension stays a size."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 1 or not are_traced_numbers(args):
            return function(*args, **kwargs)
        (x,) = args
        if isinstance(x, Dimension):
            return as_int(extent(x))
        value = read(x)
        if kind(value.dtype) == "f":
            value = apply(rounding, read(x, FLOAT64))
            fail_if(apply("isnan", value), "value", "cannot convert float NaN to integer")
        return x if x._weak and x.dtype == INT64 else python_int(value)

    return call


def _of_one(function: Any, ours: Callable[[Any], Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        is_traced = len(args) == 1 and not kwargs and are_traced_numbers(args)
        return truth(ours(*args)) if is_traced else function(*args, **kwargs)

    return call


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    float: _of_floats(float, lambda x: x),
    bool: lambda value=False, /: truth(value),
    int: _to_int(int, "trunc"),
    round: _to_int(round, "rint"),
    **{getattr(math, f): _to_int(getattr(math, f), f) for f in ("floor", "ceil", "trunc")},
    **{getattr(math, f): _of_one(getattr(math, f), getattr(np, f)) for f in _TESTS},
    min: _extreme(min, operator.lt),
    max: _extreme(max, operator.gt),
    math.erf: _of_floats(math.erf, erf),
    **{
        getattr(math, name): _of_floats(getattr(math, name), getattr(np, name))
        for name in _MATH.split()
    },
}
