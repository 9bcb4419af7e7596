"""The layout of float32 and float64, and exact steps that the algorithms are built from."""

import math
from fractions import Fraction
from typing import NamedTuple

from eggtile.backends.scalar.arithmetic import Num, Operand, fma
from eggtile.ir.dtypes import FLOAT32, FLOAT64


class Format(NamedTuple):
    """An IEEE 754 binary format: a sign bit, a biased exponent and a fraction, from the top."""

    fraction: int  # the stored bits of the significand
    bias: int  # also the greatest exponent

    @property
    def precision(self) -> int:
        """The bits of the significand, with its implicit leading one."""
        return self.fraction + 1

    @property
    def implicit_bit(self) -> int:
        """The lowest bit of the exponent, and so also the bits of the least normal number."""
        return 1 << self.fraction

    @property
    def fraction_mask(self) -> int:
        return self.implicit_bit - 1

    @property
    def least_normal(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def least(self) -> float:
        return math.ldexp(self.least_normal, -self.fraction)

    @property
    def greatest(self) -> float:
        return math.ldexp(2 - 2.0**-self.fraction, self.bias)

    @property
    def exponent_mask(self) -> int:
        """Also the bits of infinity."""
        return (2 * self.bias + 1) << self.fraction


BINARY16 = Format(fraction=10, bias=15)
BINARY32 = Format(fraction=23, bias=127)
BINARY64 = Format(fraction=52, bias=1023)
_FORMATS = {FLOAT32: BINARY32, FLOAT64: BINARY64}

_CONSTANT_BITS = 1400  # reducing the largest float64 angle reads 1 / pi to over 1,100 bits


def format_of(x: Num) -> Format:
    return _FORMATS[x.dtype]


def _series(n: int, sign: int) -> Fraction:
    """arctan(1/n) if `sign` is -1 and arctanh(1/n) if it is 1, to nearly `_CONSTANT_BITS`."""
    one = 1 << _CONSTANT_BITS
    total, power, k = 0, one // n, 0
    while power:
        total += sign**k * (power // (2 * k + 1))
        power, k = power // (n * n), k + 1
    return Fraction(total, one)


PI = 16 * _series(5, -1) - 4 * _series(239, -1)  # Machin's formula
LN2 = 2 * _series(3, 1)  # log((n + 1) / (n - 1)) = 2 arctanh(1/n)
LN10 = 3 * LN2 + 2 * _series(9, 1)  # 10 = 2^3 * 10/8

# Widths for `pieces`. The first is short, so that its product with any exponent is exact.
EXPONENT_WIDTHS = {FLOAT32: (15, 24), FLOAT64: (41, 53)}


def pieces(value: Fraction, *widths: int) -> list[float]:
    """Positive floats that sum to nearly `value`, each with so many significant bits.

    Subtracting a multiple of `value` a piece at a time loses little where the result cancels
    (Cody and Waite's range reduction).
    """
    result = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(value)[1] - width)
        piece = value // unit * unit
        result.append(float(piece))
        value -= piece
    return result


def nearest_integer(x: Num, factor: float, offset: int = 0) -> tuple[Num, Num]:
    """n = rint(x * factor), as a float and as an unsigned word whose low bits are n + offset.

    Adding 1.5 * 2^fraction rounds away all that is below the units, given |n| < 2^(fraction - 1).
    """
    shifter = 1.5 * 2.0 ** format_of(x).fraction + offset
    shifted = x + shifter if factor == 1 else fma(x, factor, shifter)
    return shifted - shifter, shifted.unsigned


def from_exponent(biased: Num, like: Num) -> Num:
    """The power of two whose exponent field is the low bits of `biased`."""
    return (biased << format_of(like).fraction).view(like.dtype)


def flip_sign(x: Num, word: Num) -> Num:
    """-x where `word` is odd, and x elsewhere."""
    return (x.unsigned ^ (word << (x.width - 1))).view(x.dtype)


def with_sign(magnitude: Num, x: Num) -> Num:
    """`copysign` for a magnitude whose sign bit is clear, in one instruction less."""
    return (magnitude.unsigned | (x.unsigned & (1 << (x.width - 1)))).view(x.dtype)


def upper_half(x: Num) -> Num:
    """x cut to the upper half of its significand, so that a product of two is exact."""
    dropped = format_of(x).fraction // 2 + 1
    return (x.signed & -(1 << dropped)).view(x.dtype)


def sum_error(a: Operand, b: Num, total: Num) -> Num:
    """What `total`, which is a + b rounded, leaves out. `a` must be 0 or the larger (Fast2Sum)."""
    return (a - total) + b


def product_error(a: Num, b: Num, product: Num) -> Num:
    """What `product`, which is a * b rounded, leaves out. Without FMA, by Dekker's method."""
    if a.arithmetic.fused:
        return fma(a, b, -product)
    a1, b1 = upper_half(a), upper_half(b)
    a2, b2 = a - a1, b - b1
    return a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2
