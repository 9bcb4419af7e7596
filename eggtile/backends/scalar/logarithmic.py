"""Logarithms and what is built on them: x = 2^e (1 + f), with 1 + f within sqrt(2) of 1."""

import math
from fractions import Fraction

from eggtile.backends.scalar import coefficients
from eggtile.backends.scalar.arithmetic import (
    Num,
    fma,
    isnan,
    primitive,
    signbit,
    sqrt,
    where,
)
from eggtile.backends.scalar.coefficients import evaluate
from eggtile.backends.scalar.exact import isfinite
from eggtile.backends.scalar.exponential import exp, exp2, exp_of_sum
from eggtile.backends.scalar.floats import (
    BINARY64,
    EXPONENT_WIDTHS,
    LN2,
    LN10,
    format_of,
    pieces,
    product_error,
    sum_error,
    with_sign,
)
from eggtile.ir.dtypes import FLOAT32, FLOAT64, to_bits

_LN2 = math.log(2)
_HUGE_EXPONENT = 2.0**70  # even, and x to this power is far out of range unless |x| is 1
_TWO_FLOAT64 = (BINARY64.precision, BINARY64.precision)  # widths for `pieces`


def _split_normal(x: Num) -> tuple[Num, Num]:
    """f and e. f is in range whatever x is.

    Less the bits of sqrt(1/2), those of x have e in the exponent field.
    """
    form, start = format_of(x), to_bits(math.sqrt(0.5), x.dtype)
    above = x.signed - start
    f = ((above & form.fraction_mask) + start).view(x.dtype) - 1
    if x.dtype == FLOAT32:
        return f, (above >> form.fraction).to(FLOAT32)
    # AVX2 can neither shift nor convert signed 64-bit lanes. So e goes into the low bits of a
    # float whose last bit is worth 1. The xor flips e's sign bit, which adds the offset.
    offset = 1 << (x.width - form.fraction - 1)
    shifter = 2.0**form.fraction + offset
    shifted = (above.unsigned >> form.fraction) ^ to_bits(shifter, FLOAT64)
    return f, shifted.view(FLOAT64) - shifter


def _split(x: Num) -> list[Num]:
    """f and e. Where the logarithm is infinite or NaN, so is e."""
    form = format_of(x)

    def unusual() -> list[Num]:
        f, e = _split_normal(x * 2.0**form.fraction)
        e = where(x < math.inf, e - form.fraction, x)
        positive, negative = x > 0, x < 0
        if_zero_or_nan = where(isnan(x), x, -math.inf)
        return [f, where(positive, e, where(negative, math.nan, if_zero_or_nan))]

    # One test for all that is not a positive normal number: the smaller bits wrap around.
    least = form.implicit_bit
    outside = x.unsigned - least >= form.exponent_mask - least
    return x.arithmetic.rarely(outside, unusual, _split_normal(x))


def _log_near_one(f: Num) -> Num:
    """log(1 + f) = 2 arctanh(s) with s = f / (2 + f). As 2s = f - sf, the first term is exact."""
    s = f / (2 + f)
    z = s * s
    return fma(s, fma(z, evaluate(coefficients.LOG, z), -f), f)


def log(x: Num) -> Num:
    f, e = _split(x)
    return fma(e, _LN2, _log_near_one(f))


def log2(x: Num) -> Num:
    f, e = _split(x)
    return fma(_log_near_one(f), 1 / _LN2, e)


def log10(x: Num) -> Num:
    """Powers of ten come out as whole numbers only if the larger term is not rounded."""
    f, e = _split(x)
    high, low = pieces(LN2 / LN10, *EXPONENT_WIDTHS[x.dtype])
    return fma(e, high, fma(_log_near_one(f), float(1 / LN10), e * low))


def log1p(x: Num) -> Num:
    """log(u) + d / u, where u is 1 + x rounded and d what that loses."""
    u = 1 + x
    f, e = _split(u)
    correction = (x - (u - 1)) / u
    result = fma(e, _LN2, _log_near_one(f) + where(isnan(correction), 0, correction))
    return with_sign(result, x)


def _is_huge(x: Num) -> Num:
    """Whether 1 is lost beside x."""
    return x > 2.0 ** (format_of(x).fraction + 2)


def arcsinh(x: Num) -> Num:
    """log(a + sqrt(a^2 + 1)) with a = |x|, as log(1 + u); or log(a) + log(2) for a huge one."""
    a = abs(x)
    huge = _is_huge(a)
    u = where(huge, a, a + a * a / (1 + sqrt(fma(a, a, 1))))
    return with_sign(log1p(u) + where(huge, a.like(_LN2), 0), x)


def arccosh(x: Num) -> Num:
    """log(x + sqrt(x^2 - 1)), as log(1 + u); or log(x) + log(2) for a huge x."""
    t, huge = x - 1, _is_huge(x)
    u = where(huge, x, t + sqrt(fma(t, t, t + t)))
    return where(x < 1, math.nan, log1p(u) + where(huge, x.like(_LN2), 0))


def arctanh(x: Num) -> Num:
    a = abs(x)
    return with_sign(0.5 * log1p((a + a) / (1 - a)), x)


def _log_in_two_parts(x: Num) -> tuple[Num, Num]:
    """A float64 logarithm to 65 bits, as its rounded value and the rest.

    It is e ln(2) + 2s + 2s^3 / 3 + s^5 LOG_TAIL(s^2), with s as in `_log_near_one`. The first three
    terms are summed in `head`, and the last and every rounding error in `rest`.
    """
    f, e = _split(x)

    # s and s^3, each with what its rounding leaves out
    d = 2 + f
    s = f / d
    sd = s * d
    s_rest = (f - sd - product_error(s, d, sd) - s * sum_error(2, f, d)) / d
    z = s * s
    cube = s * z
    cube_rest = fma(s, product_error(s, s, z), product_error(s, z, cube))

    # log(1 + f), where s_rest counts by the slope of 2 arctanh(s), which is 2 + 2z + 2z^2 + ...
    high, low = pieces(Fraction(2, 3), *_TWO_FLOAT64)
    second = cube * high
    rest = fma(cube, fma(z, evaluate(coefficients.LOG_TAIL, z), low), cube_rest * high)
    rest += fma(s_rest, fma(z, fma(z, 2, 2), 2), product_error(cube, x.like(high), second))
    near = fma(s, 2, second)
    rest += sum_error(s + s, second, near)

    # plus e ln(2)
    high, low = pieces(LN2, *EXPONENT_WIDTHS[FLOAT64])
    head = fma(e, high, near)
    rest += fma(e, low, sum_error(e * high, near, head))
    total = head + rest
    return where(isfinite(e), total, e), sum_error(head, rest, total)


def power(x: Num, y: Num) -> Num:
    """e^(y log|x|), where the product needs more bits than the result has."""
    y = y.clamp(-_HUGE_EXPONENT, _HUGE_EXPONENT)
    if x.dtype == FLOAT32:
        result = exp2(y.to(FLOAT64) * log2(abs(x).to(FLOAT64))).to(FLOAT32)
    else:
        high, low = _log_in_two_parts(abs(x))
        product = y * high
        result = exp_of_sum(product, fma(y, low, product_error(y, high, product)))
    whole = primitive("trunc", y).equals(y)
    odd = whole & (2 * primitive("trunc", 0.5 * y)).differs(y)
    result = where(odd & signbit(x), -result, result)
    result = where(~whole & (x < 0) & (x > -math.inf), math.nan, result)
    return where(y.equals(0) | x.equals(1), 1, result)


def cbrt(x: Num) -> Num:
    """One Newton step from an estimate. Zeros and infinities come out of it as NaN."""
    a = abs(x)
    y = exp2(log2(a) * (1 / 3))
    y = fma(a / (y * y) - y, 1 / 3, y)
    return where(isnan(y), x, with_sign(y, x))


def _log_of_sum(x: Num, y: Num, unit: Fraction) -> Num:
    """log(b^x + b^y) in the base b = e^unit, as max(x, y) + log(1 + b^-|x - y|).

    The two terms can cancel, so float32 is computed in float64.
    """
    dtype, x, y = x.dtype, x.to(FLOAT64), y.to(FLOAT64)
    ordered = x > y
    larger, smaller = where(ordered, x, y), where(ordered, y, x)
    gap = smaller - larger
    high, low = pieces(unit, *_TWO_FLOAT64)
    scaled = gap * high
    if dtype == FLOAT32:
        ratio = exp(scaled)
    else:
        # The gap's rounding shows only where `larger` is the nearer to 0.
        tail = where(abs(smaller) > abs(larger), sum_error(smaller, -larger, gap), 0)
        if unit != 1:
            tail = fma(tail, high, fma(gap, low, product_error(gap, x.like(high), scaled)))
        ratio = exp_of_sum(scaled, tail)
    result = fma(log1p(ratio), float(1 / unit), larger)
    return where(x.equals(y), x + float(LN2 / unit), result).to(dtype)


def logaddexp(x: Num, y: Num) -> Num:
    return _log_of_sum(x, y, Fraction(1))


def logaddexp2(x: Num, y: Num) -> Num:
    return _log_of_sum(x, y, LN2)
