"""Elementwise arithmetic, comparisons, logic and casts."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, Unsupported, located
from eggtile.frontends.numpy.functions.elementwise import erf
from eggtile.frontends.onnx.agreement import aligned
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.known import at_hand
from eggtile.frontends.onnx.table import OPERATORS, cast, operator, wide
from eggtile.ir.dtypes import FLOAT64, kind

_LARGEST = float(np.finfo(np.float32).max)
_UNARY = {
    **{name: name.lower() for name in ("Ceil", "Floor", "Sign", "IsNaN", "Reciprocal", "Sqrt")},
    **{name: name.lower() for name in ("Exp", "Expm1", "Log1p", "Cos", "Sin", "Tan")},
    **{name: name.lower() for name in ("Cosh", "Sinh", "Tanh")},
    **{name: f"arc{name[1:]}" for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")},
    "Abs": "absolute",
    "BitwiseNot": "invert",
    "Neg": "negative",
    "Not": "logical_not",
    "Round": "rint",
}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Equal", "Greater", "Less")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Sub": "subtract",
}


def alike(*arrays: Any) -> list[Any]:
    """Operands of one dtype, since ONNX does not promote, that are ready to broadcast."""
    if len({x.dtype for x in arrays}) > 1:
        listed = " and ".join(x.dtype.name for x in arrays)
        raise InvalidType(located(f"the inputs must have one element type, not {listed}"))
    return aligned(*arrays)


def _unary(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _binary(function: Callable[[Any, Any], Any], mixed: bool = False) -> Callable[..., Any]:
    def binary(a: Any, b: Any, *, broadcast: int = 0, axis: int | None = None) -> Any:
        if broadcast and axis is not None:  # before opset 7, `b` could start at any axis
            b = b.reshape(b._shape + (1,) * (a.ndim - axis % a.ndim - b.ndim))
        return function(*(aligned if mixed else alike)(a, b))

    return binary


def divide(a: Any, b: Any) -> Any:
    """Integers round towards 0."""
    if kind(a.dtype) == "f":
        return a / b
    return (a - np.fmod(a, b)) // b if kind(a.dtype) == "i" else a // b


def _power(x: Any, y: Any) -> Any:
    known = at_hand(y) if y.ndim <= x.ndim and set(y._shape) <= {1} else None
    if known is not None and known.dtype != object and float(known.item()) in (2, 3):
        return x ** int(known.item())
    if kind(x.dtype) == "f":
        return cast(np.power(wide(x), cast(y, wide(x).dtype)), x.dtype)
    if kind(y.dtype) == "f":
        return cast(np.power(x.astype(FLOAT64), y.astype(FLOAT64)), x.dtype)
    # To a negative power, only 1 and -1 do not round to 0.
    whole = np.power(x, cast(np.where(y < 0, y & 1, y), x.dtype))
    return np.where((y < 0) & (np.abs(x) != 1), 0, whole)


OPERATORS.update({name: _unary(getattr(np, ufunc)) for name, ufunc in _UNARY.items()})
OPERATORS.update({name: _binary(getattr(np, ufunc)) for name, ufunc in _BINARY.items()})
OPERATORS.update(Div=_binary(divide), Pow=_binary(_power, mixed=True))
OPERATORS.update(
    Erf=lambda x: cast(erf(x), x.dtype),
    Identity=lambda x: x,
    Max=lambda *xs: reduce(np.maximum, alike(*xs)),
    Min=lambda *xs: reduce(np.minimum, alike(*xs)),
    Sum=lambda *xs: cast(reduce(np.add, map(wide, alike(*xs))), xs[0].dtype),
    Mean=lambda *xs: cast(reduce(np.add, map(wide, alike(*xs))) / len(xs), xs[0].dtype),
    Mod=lambda a, b, *, fmod=0: (np.fmod if fmod else np.remainder)(*alike(a, b)),
    Where=lambda condition, a, b: np.where(*aligned(condition, *alike(a, b))),
)


@operator("BitShift")
def bit_shift(x: Any, y: Any, *, direction: str) -> Any:
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction](*alike(x, y))


@operator("IsInf")
def is_inf(x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


@operator("Clip")
def clip(x: Any, min: Any = None, max: Any = None, *, opset: int) -> Any:
    if 6 <= opset < 11:  # where the limits are attributes with finite defaults
        min, max = -_LARGEST if min is None else min, _LARGEST if max is None else max
    for function, limit in (np.maximum, min), (np.minimum, max):
        if limit is not None:
            limit = np.array(limit).astype(x.dtype) if isinstance(limit, float) else limit
            x = function(x, limit.reshape(()))
    return x


@operator("Cast")
def cast_to(x: Any, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Any:
    """The last two attributes are about 8-bit floats alone."""
    return cast(x, dtype_of(to, "the result"))


@operator("CastLike")
def cast_like(x: Any, other: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast(x, other.dtype)


@operator("BitCast")
def bit_cast(x: Any, *, to: int) -> Any:
    dtype = dtype_of(to, "the result")
    if dtype != x.dtype and ("f" in (kind(dtype), kind(x.dtype)) or dtype.itemsize != x.itemsize):
        raise Unsupported(located(f"the bits of {x.dtype} cannot be read as {dtype}"))
    return cast(x, dtype)
