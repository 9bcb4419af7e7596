"""Sine, cosine and tangent: x = n pi + r, or n pi / 2 + r, and one polynomial in r."""

import math
from fractions import Fraction

from eggtile.backends.scalar import coefficients
from eggtile.backends.scalar.arithmetic import Num, fma, primitive, signbit, where
from eggtile.backends.scalar.coefficients import evaluate
from eggtile.backends.scalar.exact import isfinite
from eggtile.backends.scalar.floats import (
    BINARY64,
    PI,
    flip_sign,
    format_of,
    nearest_integer,
    pieces,
    upper_half,
)
from eggtile.ir.dtypes import FLOAT32, FLOAT64

_NEAR_BITS = 17
_FAR = 2.0**_NEAR_BITS  # above this, a few pieces of pi are too few
# The product of a piece this wide and the n of a near angle, which may end in 1/2, is exact.
_SHORT_PIECE = BINARY64.precision - (_NEAR_BITS + 1)

# The bits of 1 / pi in words of 64, from the one worth 2^_TABLE_TOP down.
_TABLE_TOP = 127
_INVERSE_PI = [int(2 ** (64 * k) / PI) % 2**64 for k in range(-1, 20)]

# A far angle is held in fixed point, in two words of 64 bits that wrap around at a whole turn.
# These bits of the upper word are worth pi, pi / 2 and pi / 4.
_HALF_TURN, _QUARTER_TURN, _EIGHTH_TURN = 63, 62, 61


def _subtract_multiple(x: Num, n: Num, step: Fraction) -> Num:
    """x - n * step, with its relative accuracy even where nearly all of x cancels."""
    dtype = x.dtype
    if x.arithmetic.fused:
        widths = [format_of(x).precision] * 3
    else:
        short = [_SHORT_PIECE] if dtype == FLOAT32 else [_SHORT_PIECE, _SHORT_PIECE]
        widths = [*short, BINARY64.precision]
        x, n = x.to(FLOAT64), n.to(FLOAT64)
    for piece in pieces(step, *widths):  # they are all positive, so -0 stays -0
        x = fma(n, -piece, x)
    return x.to(dtype)


def _half_turns(x: Num) -> tuple[Num, Num]:
    """|x| / pi modulo 2, in two words with 127 bits after the point (Payne and Hanek).

    x is a 53-bit integer times 2^e. The bits of 1 / pi that are worth 2^(1 - e) or more add only
    even numbers, so the next 192 are all that is needed.
    """
    bits = abs(x).unsigned
    significand = (bits & BINARY64.fraction_mask) | BINARY64.implicit_bit
    at_top = BINARY64.bias + BINARY64.fraction - _TABLE_TOP  # the exponent field at e = -127
    first = primitive("maximum", bits >> BINARY64.fraction, at_top) - at_top  # the place of 2^-e
    index, shift = first >> 6, first & 63  # divmod(first, 64)
    words = [x.arithmetic.lookup("inverse_pi", _INVERSE_PI, index + k) for k in range(4)]
    # The shift right is in two steps, since one of 64 is undefined.
    window = [(words[k] << shift) | (words[k + 1] >> 1 >> (63 - shift)) for k in range(3)]
    middle = significand * window[1]
    low = middle + primitive("multiply_high", significand, window[2])
    carry = (low < middle).to(low.dtype)
    high = significand * window[0] + primitive("multiply_high", significand, window[1]) + carry
    return high, low


def _radians(high: Num, low: Num) -> Num:
    """pi times a signed number of half turns in the same two words, rounded about once."""
    whole = (high + (low >> 63)).signed  # so that the lower word can count as signed too
    head = upper_half(whole.to(FLOAT64))
    tail = fma(low.signed.to(FLOAT64), 2.0**-64, (whole - head.to(whole.dtype)).to(FLOAT64))
    pi1, pi2 = pieces(PI / 2**_HALF_TURN, BINARY64.precision // 2, BINARY64.precision)
    return fma(head, pi1, fma(head, pi2, tail * (pi1 + pi2)))


def _far_sine_argument(x: Num, quarter_turns: Num) -> Num:
    """The r within pi / 2 of zero that has the sine of |x| + quarter_turns * pi / 2."""
    high, low = _half_turns(x)
    high += quarter_turns << _QUARTER_TURN
    odd = (high + (1 << _QUARTER_TURN)) >> _HALF_TURN  # the nearest number of half turns, 0 or 1
    return where(isfinite(x), flip_sign(_radians(high - (odd << _HALF_TURN), low), odd), math.nan)


def _sine(x: Num, n: Num, odd: Num, quarter_turns: int) -> Num:
    """sin(x + quarter_turns * pi / 2), which is sin(x - n pi), or its negative where `odd`."""

    def far() -> list[Num]:
        wide = x.to(FLOAT64)
        if quarter_turns:  # cos(-x) = cos(x)
            turns = wide.unsigned.like(quarter_turns)
        else:  # sin(-x) = sin(x + pi)
            negative = wide.unsigned >> (wide.width - 1)
            turns = negative << 1
        return [x.arithmetic.outlined(_far_sine_argument, wide, turns).to(x.dtype)]

    is_far = abs(x) > _FAR
    near = flip_sign(_subtract_multiple(x, n, PI), odd)
    [r] = x.arithmetic.rarely(is_far, far, [near])
    z = r * r
    # Rounding can pass 1, which would make NaN of sqrt(1 - sin(x)^2).
    return (r * fma(evaluate(coefficients.SIN, z), z, 1)).clamp(-1, 1)


def sin(x: Num) -> Num:
    n, word = nearest_integer(x, 1 / math.pi)
    return _sine(x, n, word, quarter_turns=0)


def cos(x: Num) -> Num:
    n, word = nearest_integer(fma(x, 1 / math.pi, 0.5), 1)
    return _sine(x, n - 0.5, word, quarter_turns=1)


def _tangent(r: Num, odd: Num) -> Num:
    """tan(r), or tan(r + pi / 2) where `odd`."""
    z = r * r
    t = fma(r * z, evaluate(coefficients.TAN, z), r)
    return where(odd, -1 / t, t)


def _far_tangent(x: Num) -> Num:
    high, low = _half_turns(x)
    quarters = (high + (1 << _EIGHTH_TURN)) >> _QUARTER_TURN  # the nearest number of them
    r = _radians(high - (quarters << _QUARTER_TURN), low)
    result = _tangent(r, odd=(quarters & 1).differs(0))
    return where(isfinite(x), where(signbit(x), -result, result), math.nan)


def tan(x: Num) -> Num:
    def far() -> list[Num]:
        return [x.arithmetic.outlined(_far_tangent, x.to(FLOAT64)).to(x.dtype)]

    n, word = nearest_integer(x, 2 / math.pi)
    near = _tangent(_subtract_multiple(x, n, PI / 2), odd=signbit(word << (x.width - 1)))
    [result] = x.arithmetic.rarely(abs(x) > _FAR, far, [near])
    return result
