"""Arithmetic, comparisons and casts, with PyTorch's promotion."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from eggtile.frontends.checks import checked
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.numpy.functions.elementwise import erf
from eggtile.frontends.numpy.functions.special import erfc
from eggtile.frontends.requirements import assume
from eggtile.frontends.torch.table import defines, filled, is_number, to, wide
from eggtile.frontends.torch.tensors import DTYPES
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, FLOAT16, INT64, DType, carrier, kind
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Scalar, Size


def operand(x: Any, dtype: DType) -> Any:
    """Ready for arithmetic whose result has this dtype. A number is not rounded to 16 bits."""
    if x is None:
        return None
    return to(x, carrier(dtype)) if is_number(x) or not x.ndim else wide(to(x, dtype))


def pointwise(names: str, count: int = 1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The first `count` arguments are operands, and come in the type to compute in."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @defines(names)
        def definition(*args: Any, like: Any, **kwargs: Any) -> Any:
            operands = [operand(x, like.dtype) for x in args[:count]]
            return function(*operands, *args[count:], **kwargs)

        return function

    return register


for _name in "abs ceil floor trunc sqrt exp exp2 expm1 log log2 log10 log1p reciprocal".split():  # noqa: SIM905
    pointwise(_name)(getattr(np, _name))
for _name in "sin", "cos", "tan", "sinh", "cosh", "tanh":
    pointwise(_name)(getattr(np, _name))
    pointwise(f"a{_name}")(getattr(np, f"arc{_name}"))
for _name in "maximum", "minimum", "fmax", "fmin", "copysign", "hypot":
    pointwise(_name, 2)(getattr(np, _name))
for _name in "and", "or", "xor":
    pointwise(f"bitwise_{_name} __{_name}__", 2)(getattr(np, f"bitwise_{_name}"))
    defines(f"logical_{_name}")(getattr(np, f"logical_{_name}"))
pointwise("neg")(np.negative)
pointwise("erf")(erf)
pointwise("erfc")(erfc)
pointwise("bitwise_not")(np.invert)
pointwise("mul", 2)(np.multiply)
pointwise("atan2", 2)(np.arctan2)
pointwise("logaddexp", 2)(np.logaddexp)
pointwise("logaddexp2", 2)(np.logaddexp2)
pointwise("bitwise_left_shift __lshift__", 2)(np.left_shift)
pointwise("bitwise_right_shift __rshift__", 2)(np.right_shift)
pointwise("clamp_min", 2)(np.maximum)
pointwise("clamp_max", 2)(np.minimum)
pointwise("rsqrt")(lambda x: 1 / np.sqrt(x))
pointwise("prims::fma", 3)(lambda a, b, c: a * b + c)
pointwise("addcmul", 3)(lambda x, a, b, value=1: x + _times(a, value) * b)
pointwise("addcdiv", 3)(lambda x, a, b, value=1: x + _times(a, value) / b)
defines("logical_not")(np.logical_not)
defines("isnan")(np.isnan)
defines("isinf")(np.isinf)
defines("signbit")(lambda x: np.signbit(x) if kind(x.dtype) == "f" else x < 0)


def _times(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else x * to(factor, x.dtype)


@pointwise("add", 2)
def add(a: Any, b: Any, alpha: Any = 1) -> Any:
    return a + _times(b, alpha)


@pointwise("sub", 2)
def subtract(a: Any, b: Any, alpha: Any = 1) -> Any:
    return a - _times(b, alpha)


@pointwise("rsub", 2)
def subtract_from(a: Any, b: Any, alpha: Any = 1) -> Any:
    return b - _times(a, alpha)


def _divisor(b: Any, a: Any) -> Any:
    """`b`, with a check that no integer of `a` is divided by 0."""
    value = read(b)
    if kind(b.dtype) == "f" or 0 in a._shape or (isinstance(value.op, Scalar) and value.op.bits):
        return b
    if isinstance(value.op, Size) and provably(0, value.op.extent):
        assume(1, value.op.extent, "an integer division")
        return b
    zeros = read((b == 0).any(), INT64)
    none = checked(zeros, 0, 0, "value", "ZeroDivisionError: ", " or more integer divisors are 0")
    return b + to(new_array(none), b.dtype)


@pointwise("div true_divide", 2)
def divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    b = _divisor(b, a)
    if rounding_mode == "floor":
        return a // b
    return np.trunc(a / b) if kind(a.dtype) == "f" else (a - np.fmod(a, b)) // b


pointwise("floor_divide", 2)(lambda a, b: divide(a, b, "floor"))


def _modulo(function: np.ufunc) -> Callable[..., Any]:
    """Here a number is rounded to 16 bits."""

    def modulo(a: Any, b: Any, *, like: Any) -> Any:
        a, b = wide(to(a, like.dtype)), wide(to(b, like.dtype))
        return function(a, _divisor(b, a))

    return modulo


defines("fmod")(_modulo(np.fmod))
defines("remainder")(_modulo(np.remainder))


@defines("pow")
def power(x: Any, exponent: Any, *, like: Any) -> Any:
    base = operand(x, like.dtype)
    if kind(like.dtype) == "f":
        # A root differs from a power at -0.0 and -inf. Eager takes one only for a literal
        # exponent, and not in float16.
        literal = isinstance(exponent, int | float)
        if not literal or (abs(exponent) == 0.5 and like.dtype == FLOAT16):
            return new_array(build.map_("power", read(base), read(operand(exponent, like.dtype))))
        if exponent in (-0.5, -2):
            return 1 / base**-exponent
        return base ** operand(exponent, like.dtype)
    if isinstance(exponent, int):
        return base ** to(exponent, like.dtype)
    n = to(exponent, like.dtype)  # below 0, all but the powers of 1 and -1 round to 0
    return np.where((n >= 0) | (abs(base) == 1), base ** np.where(n < 0, n & 1, n), 0)


@pointwise("sign sgn")
def sign(x: Any) -> Any:
    """NaN has the sign 0."""
    return x if x.dtype == BOOL else to(x > 0, x.dtype) - to(x < 0, x.dtype)


@pointwise("round")
def round_(x: Any, decimals: int = 0) -> Any:
    return np.round(x, decimals) if kind(x.dtype) == "f" else x


@pointwise("clamp", 3)
def clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@pointwise("lerp", 3)
def lerp(start: Any, end: Any, weight: Any) -> Any:
    gap = end - start
    return np.where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


def _comparison(function: Any) -> Callable[..., Any]:
    def compare(a: Any, b: Any, *, examples: Any) -> Any:
        dtype = DTYPES[torch.result_type(*map(_specimen, examples))]
        return function(to(a, dtype), to(b, dtype))

    return compare


def _specimen(x: Any) -> Any:
    """Something that promotes as `x` does."""
    if isinstance(x, torch.Tensor):
        return torch.empty([1] * min(x.ndim, 1), dtype=x.dtype, device="meta")
    return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(x), x)


for _name, _function in {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    defines(_name)(_comparison(_function))


@defines("where.self")
def where(condition: Any, a: Any, b: Any, *, like: Any) -> Any:
    return np.where(condition, to(a, like.dtype), to(b, like.dtype))


@defines("masked_fill")
def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    return np.where(mask, to(value, x.dtype), x)


@defines(
    "clone alias detach lift_fresh lift_fresh_copy alias_copy _to_copy prims::convert_element_type"
)
def same(x: Any, dtype: Any = None) -> Any:
    return x


@defines("copy fill")
def overwritten(x: Any, source: Any, non_blocking: bool = False) -> Any:
    return filled(x.shape, source, x.dtype)
