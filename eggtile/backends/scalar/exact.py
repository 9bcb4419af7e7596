"""The functions whose results have NumPy's bits, and that are not one primitive."""

import math

from eggtile.backends.scalar.arithmetic import (
    Num,
    copysign,
    fma,
    isnan,
    primitive,
    where,
)
from eggtile.backends.scalar.floats import BINARY64, format_of, upper_half, with_sign
from eggtile.ir.dtypes import FLOAT64


def isinf(x: Num) -> Num:
    return abs(x).equals(math.inf)


def isfinite(x: Num) -> Num:
    return abs(x) < math.inf


def sign(x: Num) -> Num:
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


def fmax(x: Num, y: Num) -> Num:
    return where(isnan(x), y, where(y > x, y, x))


def fmin(x: Num, y: Num) -> Num:
    return where(isnan(x), y, where(y < x, y, x))


def _long_remainder(a: Num, b: Num) -> Num:
    """a mod b for float64 a >= b > 0, by long division of the significands."""
    fraction = BINARY64.fraction
    spare_bits = a.width - BINARY64.precision  # how far a remainder can be shifted in its word

    def unpack(x: Num) -> tuple[Num, Num]:
        """The significand as an integer, and the biased exponent, which is 1 for a subnormal."""
        exponent = primitive("maximum", x.unsigned >> fraction, 1)
        return x.unsigned - ((exponent - 1) << fraction), exponent

    (dividend, high), (divisor, low) = unpack(a), unpack(b)
    divisor = primitive("maximum", divisor, 1)

    def step(rest: Num, left: Num) -> tuple[Num, list[Num]]:
        count = primitive("minimum", left, spare_bits)
        rest, left = rest << count, left - count
        return left > 0, [rest - primitive("quotient", rest, divisor) * divisor, left]

    rest, _ = a.arithmetic.repeat(step, [dividend, primitive("maximum", high, low) - low])
    return rest.signed.to(FLOAT64) * 2.0**-fraction * (low << fraction).view(FLOAT64)


def fmod(x: Num, y: Num) -> Num:
    """While the quotient is small it is right or one too large, and a - q * b is exact."""
    form, arithmetic = format_of(x), x.arithmetic
    a, b = abs(x), abs(y)
    q = primitive("trunc", a / b)
    finite = b.at_most(form.greatest)
    if arithmetic.fused:
        limit = 2.0**form.fraction
        r = fma(-q, finite, a)
    else:
        upper = upper_half(finite)
        limit = 2.0 ** (form.fraction // 2 - 2)  # so that q times either half of b is exact
        r = a - q * upper - q * (finite - upper)

    def by_long_division() -> list[Num]:
        return [arithmetic.outlined(_long_remainder, a.to(FLOAT64), b.to(FLOAT64)).to(x.dtype)]

    too_large = (q >= limit) & (b > 0) & (a < math.inf)
    [r] = arithmetic.rarely(too_large, by_long_division, [r + where(r < 0, b, 0)])
    return with_sign(r, x)


def _above_floor(rest: Num, y: Num) -> Num:
    """Whether the quotient that leaves `rest` is above its floor."""
    return rest.differs(0) & ((rest < 0) ^ (y < 0))


def remainder(x: Num, y: Num) -> Num:
    rest = fmod(x, y)
    return copysign(where(_above_floor(rest, y), rest + y, rest), y)


def floor_divide(x: Num, y: Num) -> Num:
    rest, plain = fmod(x, y), x / y
    q = (x - rest) / y - where(_above_floor(rest, y), x.like(1), 0)
    whole = primitive("floor", q)
    whole = where(q - whole > 0.5, whole + 1, whole)
    return where(y.equals(0), plain, copysign(whole, plain))
