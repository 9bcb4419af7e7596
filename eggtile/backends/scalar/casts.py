"""Conversions between dtypes. A 16-bit float is only ever handled as its bits."""

import numpy as np

from eggtile.backends.scalar.arithmetic import Num, isnan, where
from eggtile.backends.scalar.floats import format_of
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


def cast(x: Num, dtype: DType) -> Num:
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return (x.unsigned & 0x7FFF if x.dtype in HALVES else x).differs(0)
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
        return (x.unsigned.to(_UINT32) << 16).view(FLOAT32)
    if x.arithmetic.converts_float16:
        return x.to(FLOAT32)
    bits = x.signed.to(INT32)
    magnitude = bits & 0x7FFF
    rebias = where(magnitude >= 0x7C00, bits.like((255 - 31) << 23), (127 - 15) << 23)
    subnormal = (magnitude.to(FLOAT32) * 2.0**-24).signed
    wide = where(magnitude < 0x400, subnormal, (magnitude << 13) + rebias)
    return (wide | (bits & -(1 << 31))).view(FLOAT32)


def _drop_bits(bits: Num, count: int) -> Num:
    """bits / 2^count, rounded to the nearest and to even in a tie."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _rounded_to_odd(x: Num) -> Num:
    """x as a float32 whose last bit is set if anything was lost, so it can be rounded again."""
    if x.dtype == FLOAT32 or x.width < 32:
        return x.to(FLOAT32)
    if x.width == 64 and x.dtype != FLOAT64:  # the same on the way to float64
        x = where(abs(x).unsigned < 2**53, x, (x | ((x & 0x7FF) + 0x7FF)) & -0x800)
    x = x.to(FLOAT64)
    nearest = x.to(FLOAT32)
    back = nearest.to(FLOAT64)
    truncated = nearest.unsigned - (abs(back) > abs(x)).to(_UINT32)
    return (truncated | back.differs(x).to(_UINT32)).view(FLOAT32)


def tidy_to_bfloat16(x: Num) -> Num:
    """Of a float32 whose lower half is 0 if it is a NaN, so that rounding leaves it one."""
    return _drop_bits(x.unsigned, 16).to(_UINT16).view(BFLOAT16)


def exactly_to_bfloat16(x: Num) -> Num:
    """Of a float32 whose lower half is 0."""
    return (x.unsigned >> 16).to(_UINT16).view(BFLOAT16)


def _to_bfloat16(x: Num) -> Num:
    bits = x.unsigned
    return where(isnan(x), (bits >> 16) | 0x40, _drop_bits(bits, 16)).to(_UINT16).view(BFLOAT16)


def _to_float16(x: Num) -> Num:
    if x.dtype == FLOAT32 and x.arithmetic.converts_float16:
        return x.to(FLOAT16)
    form = format_of(x)
    a = abs(x).at_most(2.0**16)  # which rounds to the bits of infinity
    normal = _drop_bits(a.unsigned - ((form.bias - 15) << form.fraction), form.fraction - 10)
    subnormal = (a + 2.0 ** (form.fraction - 24)).unsigned  # the sum counts in units of 2^-24
    bits = where(isnan(x), 0x7E00, where(a < 2.0**-14, subnormal, normal))
    sign = (x.unsigned >> (x.width - 16)) & 0x8000
    return (bits | sign).to(_UINT16).view(FLOAT16)
