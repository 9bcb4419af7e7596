"""Conversions between dtypes. A 16-bit float is only ever handled as its bits."""

import numpy as np

from eggtile.backends.scalar.arithmetic import Num, isnan, where
from eggtile.backends.scalar.floats import BINARY16, BINARY32, BINARY64, Format, format_of
from eggtile.ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    HALVES,
    INT32,
    INT64,
    DType,
    kind,
)

_UINT16: DType = np.dtype("uint16")
_UINT32: DType = np.dtype("uint32")

# The fields of both 16-bit floats.
_SIGN = 0x8000
_MAGNITUDE = 0x7FFF

_BFLOAT16_SHIFT = 16  # a bfloat16 is the upper half of a float32
_BFLOAT16_QUIET = 0x40  # the top bit of the fraction, which keeps a NaN from becoming infinity
_FLOAT16_NAN = 0x7E00


def cast(x: Num, dtype: DType) -> Num:
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return (x.unsigned & _MAGNITUDE if x.dtype in HALVES else x).differs(0)
    if x.dtype in HALVES:
        return cast(_widen(x), dtype)
    if dtype == BFLOAT16:
        return _to_bfloat16(_rounded_to_odd(x))
    if dtype == FLOAT16:
        return _to_float16(x if x.dtype == FLOAT64 else x.to(FLOAT32))
    if kind(x.dtype) == "f" and kind(dtype) != "f":
        return _to_integer(x, dtype)
    return x.to(dtype)


def _to_integer(x: Num, dtype: DType) -> Num:
    """Through a signed type, so that a negative value wraps as it does in NumPy on x86."""
    signed = INT64 if dtype.itemsize == 8 else INT32
    if dtype.kind == "i" or dtype.itemsize < 4:
        return x.to(signed).to(dtype)
    top = 1 << (8 * dtype.itemsize - 1)
    large = x >= top
    low = (x - where(large, x.like(top), 0)).to(signed).to(dtype)
    return where(large, low | top, low)


def _widen(x: Num) -> Num:
    """A 16-bit float as a float32."""
    if x.dtype == BFLOAT16:
        return (x.unsigned.to(_UINT32) << _BFLOAT16_SHIFT).view(FLOAT32)
    if x.arithmetic.converts_float16:
        return x.to(FLOAT32)
    bits = x.signed.to(INT32)
    magnitude = bits & _MAGNITUDE
    shift = BINARY32.fraction - BINARY16.fraction
    not_finite = magnitude >= BINARY16.exponent_mask
    to_all_ones = BINARY32.exponent_mask - (BINARY16.exponent_mask << shift)
    rebias = where(not_finite, bits.like(to_all_ones), _rebias(BINARY32))
    subnormal = (magnitude.to(FLOAT32) * BINARY16.least).signed
    wide = where(magnitude < BINARY16.implicit_bit, subnormal, (magnitude << shift) + rebias)
    sign = bits & -(1 << 31)
    return (wide | sign).view(FLOAT32)


def _rebias(form: Format) -> int:
    """How much more a number's exponent field holds in `form` than in float16, in its place."""
    return (form.bias - BINARY16.bias) << form.fraction


def _drop_bits(bits: Num, count: int) -> Num:
    """bits / 2^count, rounded to the nearest and to even in a tie."""
    under_half = (1 << (count - 1)) - 1
    raised = bits + under_half
    odd = (bits >> count) & 1
    return (raised + odd) >> count


def _rounded_to_odd(x: Num) -> Num:
    """x as a float32 whose last bit is set if anything was lost, so it can be rounded again."""
    if x.dtype == FLOAT32 or x.width < 32:
        return x.to(FLOAT32)
    if x.width == 64 and x.dtype != FLOAT64:
        x = _integer_rounded_to_odd(x)
    x = x.to(FLOAT64)
    nearest = x.to(FLOAT32)
    back = nearest.to(FLOAT64)
    truncated = nearest.unsigned - (abs(back) > abs(x)).to(_UINT32)
    return (truncated | back.differs(x).to(_UINT32)).view(FLOAT32)


def _integer_rounded_to_odd(x: Num) -> Num:
    """A 64-bit integer as one that float64 holds, whose last bit kept is set if any was lost."""
    last_kept = 1 << (x.width - BINARY64.precision)
    lost = last_kept - 1
    fits = abs(x).unsigned < 2**BINARY64.precision
    sticky = (x & lost) + lost  # which carries into `last_kept` unless those bits are all 0
    return where(fits, x, (x | sticky) & -last_kept)


def tidy_to_bfloat16(x: Num) -> Num:
    """Of a float32 whose lower half is 0 if it is a NaN, so that rounding leaves it one."""
    return _drop_bits(x.unsigned, _BFLOAT16_SHIFT).to(_UINT16).view(BFLOAT16)


def exactly_to_bfloat16(x: Num) -> Num:
    """Of a float32 whose lower half is 0."""
    return (x.unsigned >> _BFLOAT16_SHIFT).to(_UINT16).view(BFLOAT16)


def _to_bfloat16(x: Num) -> Num:
    bits = x.unsigned
    upper = where(
        isnan(x), (bits >> _BFLOAT16_SHIFT) | _BFLOAT16_QUIET, _drop_bits(bits, _BFLOAT16_SHIFT)
    )
    return upper.to(_UINT16).view(BFLOAT16)


def _to_float16(x: Num) -> Num:
    if x.dtype == FLOAT32 and x.arithmetic.converts_float16:
        return x.to(FLOAT16)
    form = format_of(x)
    a = abs(x).at_most(2.0 ** (BINARY16.bias + 1))  # which rounds to the bits of infinity
    normal = _drop_bits(a.unsigned - _rebias(form), form.fraction - BINARY16.fraction)
    # The last bit of this sum is worth the least float16, so its low bits are the subnormal's.
    subnormal = (a + BINARY16.least * 2.0**form.fraction).unsigned
    bits = where(isnan(x), _FLOAT16_NAN, where(a < BINARY16.least_normal, subnormal, normal))
    sign = (x.unsigned >> (x.width - 16)) & _SIGN
    return (bits | sign).to(_UINT16).view(FLOAT16)
