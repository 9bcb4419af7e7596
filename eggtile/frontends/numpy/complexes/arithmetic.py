"""Arithmetic and comparisons of complex numbers, step by step as NumPy does them."""

import math
from typing import Any, NamedTuple

import numpy as np

from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.ir import build


class Complex(NamedTuple):
    """Two traced arrays of one dtype, which broadcast."""

    real: Any
    imag: Any


def chosen(condition: Any, a: tuple[Any, Any], b: tuple[Any, Any]) -> Complex:
    return Complex(np.where(condition, a[0], b[0]), np.where(condition, a[1], b[1]))


def product(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def multiply(a: Complex, b: Complex) -> Complex:
    """NumPy's loop over arrays fuses one product of each part into its sum."""
    if not (a.real.ndim or b.real.ndim):
        return product(a, b)
    return Complex(_fma(a.real, b.real, -(a.imag * b.imag)), _fma(a.real, b.imag, a.imag * b.real))


def _fma(*operands: Any) -> Any:
    return new_array(build.map_("fma", *map(read, operands)))


def _slope(z: Complex) -> tuple[Any, Any, Any]:
    """Smith's way to divide with no overflow: whether the real part is the larger, the ratio of the
    smaller to that, and |z|² over the larger."""
    is_wide = abs(z.real) >= abs(z.imag)
    larger, smaller = chosen(is_wide, z, (z.imag, z.real))
    ratio = smaller / larger
    return is_wide, ratio, larger + smaller * ratio


def quotient(a: Complex, b: Complex) -> tuple[Complex, Any]:
    """a / b, as a numerator and a real denominator."""
    is_wide, ratio, denominator = _slope(b)
    wide = a.real + a.imag * ratio, a.imag - a.real * ratio
    return chosen(is_wide, wide, (a.real * ratio + a.imag, a.imag * ratio - a.real)), denominator


def divide(a: Complex, b: Complex) -> Complex:
    numerator, denominator = quotient(a, b)
    numerator = chosen(is_zero(b), a, numerator)
    scale = np.where(is_zero(b), math.inf, 1 / denominator)
    return Complex(numerator.real * scale, numerator.imag * scale)


def reciprocal(z: Complex) -> Complex:
    is_wide, ratio, denominator = _slope(z)
    numerator = chosen(is_wide, (1, -ratio), (ratio, -1))
    return Complex(numerator.real / denominator, numerator.imag / denominator)


def absolute(z: Complex) -> Any:
    return np.hypot(z.real, z.imag)


def sign(z: Complex) -> Complex:
    size, (wide, tall) = absolute(z), map(np.isinf, z)
    unit = chosen(size == 0, (0, 0), (z.real / size, z.imag / size))
    unit = chosen(wide, (np.sign(z.real), 0), chosen(np.isinf(size), (0, np.sign(z.imag)), unit))
    return chosen(wide & tall, (math.nan, math.nan), unit)


def is_zero(z: Complex) -> Any:
    return (z.real == 0) & (z.imag == 0)


def is_nan(z: Complex) -> Any:
    return np.isnan(z.real) | np.isnan(z.imag)


def is_inf(z: Complex) -> Any:
    return np.isinf(z.real) | np.isinf(z.imag)


def equal(a: Complex, b: Complex) -> Any:
    return (a.real == b.real) & (a.imag == b.imag)


def less(a: Complex, b: Complex, or_equal: bool = False) -> Any:
    """By the real parts, and then by the others."""
    is_below = (a.real < b.real) & ~(np.isnan(a.imag) | np.isnan(b.imag))
    return is_below | ((a.real == b.real) & (a.imag <= b.imag if or_equal else a.imag < b.imag))
