"""Sine, cosine and tangent: x = n pi + r, or n pi / 2 + r, and one polynomial in r."""

import math
from fractions import Fraction

from eggtile.backends.scalar import coefficients
from eggtile.backends.scalar.arithmetic import Num, fma, primitive, signbit, where
from eggtile.backends.scalar.coefficients import evaluate
from eggtile.backends.scalar.exact import isfinite
from eggtile.backends.scalar.floats import (
    PI,
    flip_sign,
    format_of,
    nearest_integer,
    pieces,
    upper_half,
)
from eggtile.ir.dtypes import FLOAT32, FLOAT64

_LIMIT = 2.0**17  # above this, a few pieces of pi are too few

# The bits of 1 / pi in words of 64, from the one worth 2^127 down.
_INVERSE_PI = [int(2 ** (64 * k) / PI) % 2**64 for k in range(-1, 20)]


def _less_multiple(x: Num, n: Num, step: Fraction) -> Num:
    """x - n * step, with its relative accuracy even where nearly all of x cancels."""
    dtype = x.dtype
    if x.arithmetic.fused:
        widths = [format_of(x).fraction + 1] * 3
    else:  # short pieces make the products exact
        widths = [35, 53] if dtype == FLOAT32 else [35, 35, 53]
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
    significand = (bits & (2**52 - 1)) | 2**52
    first = primitive("maximum", bits >> 52, 948) - 948  # the place in the table of 2^-e
    index, shift = first >> 6, first & 63
    words = [x.arithmetic.lookup("inverse_pi", _INVERSE_PI, index + k) for k in range(4)]
    window = [(words[k] << shift) | (words[k + 1] >> 1 >> (63 - shift)) for k in range(3)]
    middle = significand * window[1]
    low = middle + primitive("multiply_high", significand, window[2])
    carry = (low < middle).to(low.dtype)
    return significand * window[0] + primitive("multiply_high", significand, window[1]) + carry, low


def _radians(high: Num, low: Num) -> Num:
    """pi times a signed number of half turns in the same two words, rounded about once."""
    whole = (high + (low >> 63)).signed  # so that the lower word can count as signed too
    head = upper_half(whole.to(FLOAT64))
    tail = fma(low.signed.to(FLOAT64), 2.0**-64, (whole - head.to(whole.dtype)).to(FLOAT64))
    pi1, pi2 = pieces(PI / 2**63, 26, 53)
    return fma(head, pi1, fma(head, pi2, tail * (pi1 + pi2)))


def _far_sine_argument(x: Num, quarter_turns: Num) -> Num:
    """The r within pi / 2 of zero that has the sine of |x| + quarter_turns * pi / 2."""
    high, low = _half_turns(x)
    high += quarter_turns << 62
    odd = (high + 2**62) >> 63
    return where(isfinite(x), flip_sign(_radians(high - (odd << 63), low), odd), math.nan)


def _sine(x: Num, n: Num, odd: Num, quarter_turns: int) -> Num:
    """sin(x + quarter_turns * pi / 2), which is sin(x - n pi), or its negative where `odd`."""

    def far() -> list[Num]:
        wide = x.to(FLOAT64)
        # sin(-x) = sin(x + pi), and cos(-x) = cos(x)
        turns = wide.unsigned.like(1) if quarter_turns else (wide.unsigned >> 63) << 1
        return [x.arithmetic.outlined(_far_sine_argument, wide, turns).to(x.dtype)]

    [r] = x.arithmetic.rarely(abs(x) > _LIMIT, far, [flip_sign(_less_multiple(x, n, PI), odd)])
    z = r * r
    # Rounding can pass 1, which would make NaN of sqrt(1 - sin(x)^2).
    return (r * fma(evaluate(coefficients.SIN, z), z, 1)).clamp(-1, 1)


def sin(x: Num) -> Num:
    return _sine(x, *nearest_integer(x, 1 / math.pi), 0)


def cos(x: Num) -> Num:
    n, word = nearest_integer(fma(x, 1 / math.pi, 0.5), 1)
    return _sine(x, n - 0.5, word, 1)


def _tangent(r: Num, odd: Num) -> Num:
    """tan(r), or tan(r + pi / 2) where `odd`."""
    z = r * r
    t = fma(r * z, evaluate(coefficients.TAN, z), r)
    return where(odd, -1 / t, t)


def _far_tangent(x: Num) -> Num:
    high, low = _half_turns(x)
    quarters = (high + 2**61) >> 62
    result = _tangent(_radians(high - (quarters << 62), low), (quarters & 1).differs(0))
    return where(isfinite(x), where(signbit(x), -result, result), math.nan)


def tan(x: Num) -> Num:
    n, word = nearest_integer(x, 2 / math.pi)
    near = _tangent(_less_multiple(x, n, PI / 2), signbit(word << (x.width - 1)))
    return x.arithmetic.rarely(
        abs(x) > _LIMIT,
        lambda: [x.arithmetic.outlined(_far_tangent, x.to(FLOAT64)).to(x.dtype)],
        [near],
    )[0]
