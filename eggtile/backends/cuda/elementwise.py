"""The elementwise functions and casts, as CUDA C that calls no library."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from eggtile.backends.cuda.arithmetic import (
    ThreadArithmetic,
    constant,
    definition,
    short_name,
    trace,
    unwrap,
)
from eggtile.backends.cuda.writer import Value, Writer
from eggtile.backends.scalar import casts
from eggtile.backends.scalar.arithmetic import NATIVE, Num, fma, primitive, where
from eggtile.backends.scalar.coefficients import TANH_WIDE, evaluate
from eggtile.backends.scalar.floats import BINARY32, LN2, from_exponent, pieces, with_sign
from eggtile.backends.scalar.functions import compute
from eggtile.ir.dtypes import BOOL, FLOAT32, HALVES, DType
from eggtile.ir.ops import FUNCTIONS

__all__ = ["apply", "cast", "constant", "view"]

_LOG2_E = 1 / math.log(2)
_LEAST_EXPONENT = 1 - BINARY32.bias  # of a normal number
_EXPONENTS = BINARY32.bias - _LEAST_EXPONENT  # from that to the greatest
_TANH_NEAR = 0.625  # below which its polynomial serves


def apply(w: Writer, function: str, args: Sequence[Value]) -> Value:
    """A row of the op table, on operands that are not 16-bit floats.

    `function` may also be "exp_nonpositive", which has the bits of "exp" for arguments that are at
    most 0 or NaN; or on float32 "exp_rough", for a result that will be rounded to 16 bits.
    """
    dtype = args[-1].dtype
    if function in NATIVE:
        return _inline(w, partial(compute, function), args)
    algorithm: Callable[..., Num] = partial(compute, function)
    if dtype == FLOAT32 and function in _FLOAT32:
        algorithm = _FLOAT32[function]
        function = algorithm.__name__.strip("_")
    result = BOOL if function in FUNCTIONS and FUNCTIONS[function].predicate else dtype
    return _call(w, f"{function}_{short_name(dtype)}", algorithm, args, result, function)


def cast(w: Writer, x: Value, dtype: DType) -> Value:
    """`x.astype(dtype)`. A float that an integer type cannot hold becomes some value of it."""
    name = f"{short_name(x.dtype)}_to_{short_name(dtype)}"
    return _call(w, name, lambda value: _cast(value, dtype), [x], dtype, "cast")


def view(w: Writer, x: Value, dtype: DType) -> Value:
    return _inline(w, lambda value: value.view(dtype), [x])


def _inline(w: Writer, algorithm: Callable[..., Num], args: Sequence[Value]) -> Value:
    return unwrap(algorithm(*map(ThreadArithmetic(w).wrap, args)))


def _call(
    w: Writer,
    name: str,
    algorithm: Callable[..., Num],
    args: Sequence[Value],
    dtype: DType,
    hint: str,
) -> Value:
    """One statement: the algorithm's only one, or a call to a function that is defined once."""
    if name not in w.unit.definitions:
        parameters, body, result = trace(w.unit, algorithm, [a.dtype for a in args])
        if "\n" not in body:
            return _inline(w, algorithm, args)
        w.unit.definitions[name] = definition("DEVICE", name, parameters, body, result)
    return w.let(dtype, f"{name}({', '.join(a.text for a in args)})", hint)


def _cast(x: Num, dtype: DType) -> Num:
    """The hardware goes between float32 and both 16-bit floats."""
    if x.dtype in HALVES and dtype not in (x.dtype, BOOL):
        x = x.to(FLOAT32)
    if dtype in HALVES and x.dtype != dtype and (x.dtype == FLOAT32 or x.width < 32):
        return x.to(FLOAT32).to(dtype)  # which rounds only once
    return casts.cast(x, dtype)


def _exp(x: Num) -> Num:
    """2^n 2^r in 8 instructions. Only n is clamped, to the normal exponents, and r takes the rest.

    The hardware's 2^r is within 2.5 ULP, and rounding r twice adds at most 0.7 while |r| < 1. A
    finite result with a larger r is subnormal, where the ULP grows faster than the error.
    Where the ULP halves, just below 1, this counts on 2^r being at most 1 for a negative r.
    """
    position = primitive("saturate", fma(x, _LOG2_E / _EXPONENTS, -_LEAST_EXPONENT / _EXPONENTS))
    # Adding this leaves the biased exponent in the low bits.
    shifter = 1.5 * 2**BINARY32.fraction + BINARY32.bias
    shifted = fma(position, _EXPONENTS, shifter + _LEAST_EXPONENT)
    high, low = pieces(1 / LN2, BINARY32.precision, BINARY32.precision)
    r = fma(x, low, fma(x, high, shifter - shifted))
    return primitive("exp2_approx", r) * from_exponent(shifted.unsigned, x)


def _exp_rough(x: Num) -> Num:
    """Within about 6 + 1.5 |x| ULP. Squaring gives the subnormals that the hardware flushes."""
    root = primitive("exp2_approx", x * (_LOG2_E / 2))
    return root * root


def _tanh(x: Num) -> Num:
    """1 - 2 / (e^2|x| + 1) where that damps the hardware's errors, and a polynomial nearer 0."""
    a, z = abs(x), x * x
    power = primitive("exp2_approx", a * (2 * _LOG2_E))
    far = fma(primitive("reciprocal_approx", power + 1), -2, 1)
    return where(a < _TANH_NEAR, x * fma(evaluate(TANH_WIDE, z), z, 1), with_sign(far, x))


_FLOAT32 = {"exp": _exp, "exp_nonpositive": _exp, "exp_rough": _exp_rough, "tanh": _tanh}
