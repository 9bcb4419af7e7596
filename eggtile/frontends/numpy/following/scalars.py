"""Python's own functions of numbers, on traced scalars: `float`, `min`, `max` and `math`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.operands import common_dtype, read
from eggtile.frontends.numpy.functions.elementwise import erf
from eggtile.frontends.numpy.functions.ufuncs import check_domain
from eggtile.ir.dtypes import BFLOAT16, FLOAT64, DType, kind

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs hypot
    log log10 log1p log2 pow radians sin sinh sqrt tan tanh
"""
# Those that raise for some floats.
_PARTIAL = (
    "acos acosh asin atanh cos cosh exp exp2 expm1 log log10 log1p log2 pow sin sinh sqrt tan"
)


def _are_traced_numbers(values: tuple[Any, ...]) -> bool:
    """All are numbers, and some are traced."""
    return any(isinstance(x, Array) for x in values) and all(
        x.ndim == 0 if isinstance(x, Array) else isinstance(x, int | float | np.number)
        for x in values
    )


def _as_float(x: Any) -> Array:
    return Array(ArrayPlace.new(read(x, FLOAT64), dense=True), scalar=True, weak=True)


def _of_floats(function: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not _are_traced_numbers(args):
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
        if kwargs or len(args) < 2 or not _are_traced_numbers(args):
            return function(*args, **kwargs)
        typed = [x for x in args if isinstance(x, Array | np.generic) and not _is_weak(x)]
        dtype = common_dtype(*args)
        if any(x.dtype != dtype for x in typed) or not (typed or dtype == FLOAT64):
            return function(*args)
        if any(isinstance(x, Dimension) for x in args):  # it may be wanted as a size
            return function(*args)
        if not all(_survives(x, dtype) for x in args if not isinstance(x, Array)):
            return function(*args)
        best, *others = args
        for x in others:
            best = np.where(beats(x, best), x, best)[()]
        return best if typed else _as_float(best)

    return call


def _survives(number: Any, dtype: DType) -> bool:
    """Whether the dtype has its magnitude, as float32 does not that of 1e-300."""
    if kind(dtype) != "f":
        return True
    limits, size = np.finfo(np.float32 if dtype == BFLOAT16 else dtype), abs(number)
    return not (0 < size < float(limits.tiny) or float(limits.max) < size < math.inf)


def _is_weak(x: Any) -> bool:
    return isinstance(x, Array) and x._weak


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    float: _of_floats(float, lambda x: x),
    min: _extreme(min, operator.lt),
    max: _extreme(max, operator.gt),
    math.erf: _of_floats(math.erf, erf),
    **{
        getattr(math, name): _of_floats(getattr(math, name), getattr(np, name))
        for name in _MATH.split()
    },
}
