"""The inverse trigonometric functions, and the length that goes with an angle."""

import math

from eggtile.backends.scalar import coefficients
from eggtile.backends.scalar.arithmetic import Num, fma, signbit, sqrt, where
from eggtile.backends.scalar.coefficients import evaluate
from eggtile.backends.scalar.exact import isinf
from eggtile.backends.scalar.floats import format_of, with_sign


def _arctan_to_one(t: Num, steep: Num) -> Num:
    """arctan(t) for t in [0, 1], or arctan(1 / t) where `steep`."""
    z = t * t
    angle = fma(t * z, evaluate(coefficients.ARCTAN, z), t)
    return where(steep, math.pi / 2 - angle, angle)


def arctan(x: Num) -> Num:
    a = abs(x)
    return with_sign(_arctan_to_one(a.at_most(1) / a.at_least(1), a > 1), x)


def arctan2(y: Num, x: Num) -> Num:
    across, up = abs(x), abs(y)
    less = up.at_most(across)
    more = across.at_least(up).at_least(format_of(x).least)  # 0 / 0 is to be 0
    angle = _arctan_to_one(where(less.equals(more), 1, less / more), up > across)
    return with_sign(where(signbit(x), math.pi - angle, angle), y)


def _arcsin_parts(x: Num) -> tuple[Num, Num]:
    """Whether |x| > 1/2; and if so half of arccos|x|, or else arcsin|x|.

    The first is arcsin(sqrt((1 - |x|) / 2)), so one polynomial serves both.
    """
    a = abs(x)
    outer = a > 0.5
    z = where(outer, fma(a, -0.5, 0.5), a * a)
    t = where(outer, sqrt(z), a)
    return outer, fma(t * z, evaluate(coefficients.ARCSIN, z), t)


def arcsin(x: Num) -> Num:
    outer, angle = _arcsin_parts(x)
    return with_sign(where(outer, fma(angle, -2, math.pi / 2), angle), x)


def arccos(x: Num) -> Num:
    outer, angle = _arcsin_parts(x)
    angle = with_sign(angle, x)
    return where(outer, fma(angle, 2, where(x < 0, x.like(math.pi), 0)), math.pi / 2 - angle)


def hypot(x: Num, y: Num) -> Num:
    """Scaled by a power of two near the larger operand, so that the squares stay in range."""
    form = format_of(x)
    size = abs(x).at_least(abs(y)).clamp(form.least_normal, 2.0 ** (form.bias - 1))
    up = size.unsigned & form.exponent_mask  # the bits of 2^e
    down = ((2 * form.bias << form.fraction) - up).view(x.dtype)  # 2^-e
    a, b = x * down, y * down
    return where(isinf(x) | isinf(y), math.inf, sqrt(fma(a, a, b * b)) * up.view(x.dtype))
