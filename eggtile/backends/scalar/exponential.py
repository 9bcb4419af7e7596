"""Exponentials and hyperbolic functions: e^x = 2^n e^r, with n an integer and |r| <= ln(2) / 2."""

import math

from eggtile.backends.scalar import coefficients
from eggtile.backends.scalar.arithmetic import Num, fma, signbit, where
from eggtile.backends.scalar.coefficients import evaluate
from eggtile.backends.scalar.floats import (
    EXPONENT_WIDTHS,
    LN2,
    format_of,
    from_exponent,
    nearest_integer,
    pieces,
    sum_error,
    with_sign,
)

_LN2 = math.log(2)

# Past these the result rounds to -1 or 1, even in float64.
_EXPM1_SATURATED = -40
_TANH_SATURATED = 20


def _reduce(x: Num, offset: int) -> tuple[Num, Num]:
    """r, and a word whose low bits are n + offset."""
    n, word = nearest_integer(x, 1 / _LN2, offset)
    high, low = pieces(LN2, *EXPONENT_WIDTHS[x.dtype])
    return fma(n, -low, fma(n, -high, x)), word


def _underflow(x: Num) -> int:
    """A count of halvings that takes any e^r to zero."""
    form = format_of(x)
    return form.bias + form.fraction + 2


def _scale(p: Num, word: Num, x: Num) -> Num:
    """p * 2^n, where `word` holds n + 2 * bias and n has the sign of x.

    2^n is out of range at both ends, so it is applied as two factors. The first is exactly zero
    at the least n, which keeps -inf and its like clear of slow subnormal arithmetic.
    """
    form = format_of(x)
    step = _underflow(x) - form.bias
    second = where(signbit(x), x.like(2.0**-step), 2.0**step)
    first = ((word << form.fraction) - second.unsigned).view(x.dtype)
    return p * first * second


def _clamp(x: Num, unit: float) -> Num:
    """x, held to where 2^(x / unit) has just gone to zero or to infinity."""
    return x.clamp(-_underflow(x) * unit, (format_of(x).bias + 2) * unit)


def exp(x: Num) -> Num:
    r, word = _reduce(_clamp(x, _LN2), 2 * format_of(x).bias)
    return _scale(fma(evaluate(coefficients.EXP, r), r, 1), word, x)


def exp_nonpositive(x: Num) -> Num:
    """`exp`, bit for bit, where x is NaN or at most 0. It needs one clamp and one factor."""
    r, word = _reduce(x.at_least(-_underflow(x) * _LN2), _underflow(x))
    second = 2.0 ** (format_of(x).bias - _underflow(x))
    return fma(evaluate(coefficients.EXP, r, second), r, second) * from_exponent(word, x)


def exp2(x: Num) -> Num:
    clamped = _clamp(x, 1)
    n, word = nearest_integer(clamped, 1, 2 * format_of(x).bias)
    r = clamped - n
    return _scale(fma(evaluate(coefficients.EXP2, r), r, 1), word, x)


def exp_of_sum(x: Num, tail: Num) -> Num:
    """e^(x + tail) to well within 1 ULP, for a tail of a few ULP of x at most."""
    clamped = _clamp(x, _LN2)
    n, word = nearest_integer(clamped, 1 / _LN2, 2 * format_of(x).bias)
    high, low = pieces(LN2, *EXPONENT_WIDTHS[x.dtype])
    head, tail = fma(n, -high, clamped), fma(n, -low, where(clamped.equals(x), tail, 0))
    r, lead = head + tail, 1 + head
    rest = fma(r * r, evaluate(coefficients.EXPM1, r), sum_error(1, head, lead) + tail)
    return _scale(lead + rest, word, x)


def _expm1_parts(x: Num, halvings: int) -> tuple[Num, Num]:
    """e^r - 1 and 2^(n - halvings)."""
    r, word = _reduce(x, format_of(x).bias - halvings)
    return fma(r * r, evaluate(coefficients.EXPM1, r), r), from_exponent(word, x)


def _past_overflow(x: Num, halvings: int) -> float:
    """An argument at which 2^(n - halvings) is the greatest power of two, and r is above 0.

    So the parts are finite, and twice their product overflows.
    """
    margin = 0.2  # under 1/2, or n would round up
    return (format_of(x).bias + halvings + margin) * _LN2


def _negligible(x: Num) -> Num:
    """Whether x^2 is lost beside x."""
    return abs(x) < 2.0 ** -(format_of(x).fraction + 2)


def expm1(x: Num) -> Num:
    """2 (h p + h - 1/2), with p = e^r - 1 and h = 2^n / 2, which is finite where 2^n is not."""
    p, half = _expm1_parts(x.clamp(_EXPM1_SATURATED, _past_overflow(x, halvings=1)), halvings=1)
    return where(_negligible(x), x, 2 * fma(half, p, half - 0.5))


def _quarter_parts(x: Num) -> tuple[Num, Num]:
    """The parts of e^|x| / 4, which is finite until after cosh(x) overflows."""
    return _expm1_parts(abs(x).at_most(_past_overflow(x, halvings=2)), halvings=2)


def sinh(x: Num) -> Num:
    """(m + m / (m + 1)) / 2 with m = e^|x| - 1, which does not cancel."""
    p, scale = _quarter_parts(x)
    q = fma(scale, p, scale - 0.25)  # m / 4
    return where(_negligible(x), x, with_sign(2 * fma(q / (q + 0.25), 0.25, q), x))


def cosh(x: Num) -> Num:
    """2q + 1 / 8q, with q = e^|x| / 4."""
    p, scale = _quarter_parts(x)
    quarter = fma(scale, p, scale)
    return fma(quarter, 2, 0.125 / quarter).at_least(1)


def tanh(x: Num) -> Num:
    """The addition formula at x = n ln(2) / 2 + r, where tanh(x - r) = (2^n - 1) / (2^n + 1).

    An error in r is damped as n grows, so one piece of ln(2) is enough.
    """
    x = x.clamp(-_TANH_SATURATED, _TANH_SATURATED)
    n, word = nearest_integer(x, 2 / _LN2, format_of(x).bias)
    r = fma(n, -_LN2 / 2, x)
    z = r * r
    t = r * fma(evaluate(coefficients.TANH, z), z, 1)
    power = from_exponent(word, x)
    below, above = -(1 - power), power + 1  # `below` is -0 at n = 0, which keeps a zero's sign
    return fma(above, t, below) / fma(below, t, above)
