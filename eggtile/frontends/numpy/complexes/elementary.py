"""The elementary functions of complex numbers, with C's values at infinities, NaNs and zeros.

The sign of a zero says which side of a branch cut a number is on, so each formula keeps it. No step
overflows unless the result does. The inverse functions are Kahan's, from "Branch cuts for complex
elementary functions".
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends import pairs
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.complexes.arithmetic import (
    Complex,
    chosen,
    divide,
    is_inf,
    is_zero,
    product,
)

_MOST_FACTORS = 99  # of a whole power that NumPy multiplies out
_FAR = 20  # from which exp(-x) is nothing beside exp(x)


def _either(condition: Any, a: float, b: float, like: Any) -> Any:
    return np.where(condition, like.dtype.type(a), like.dtype.type(b))


def _turned(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """-i f(iz), as sin is of sinh."""

    def turned(z: Complex) -> Complex:
        w = function(Complex(-z.imag, z.real))
        return Complex(w.imag, -w.real)

    return turned


# ---- Exponentials


def _reduced(x: Any, size: Any) -> tuple[Any, Any]:
    """x, nearer to 0 if exp(size) may overflow; and the factor that makes up for that."""
    top = math.floor(math.log(np.finfo(x.dtype).max)) - 1
    is_large, shift = size > top, top - _FAR
    nearer = np.where(is_large, x - np.copysign(shift, x), x)
    return nearer, _either(is_large, math.exp(shift), 1, x)


def exp(z: Complex) -> Complex:
    x, y = z
    nearer, scale = _reduced(x, x)
    size, is_lost = np.exp(nearer), np.isinf(x) & ~np.isfinite(y)
    imag = np.where((y == 0) | (is_lost & (x < 0)), np.copysign(0, y), np.sin(y) * scale * size)
    return Complex(np.where(is_lost, size, np.cos(y) * scale * size), imag)


def exp2(z: Complex) -> Complex:
    return exp(Complex(z.real * math.log(2), z.imag * math.log(2)))


def expm1(z: Complex) -> Complex:
    x, y = z
    half = np.sin(y / 2)
    return Complex(np.expm1(x) * np.cos(y) - 2 * half * half, np.exp(x) * np.sin(y))


def sinh(z: Complex) -> Complex:
    x, y = z
    nearer, scale = _reduced(x, abs(x))
    is_lost = ((x == 0) | np.isinf(x)) & ~np.isfinite(y)
    real = np.where(is_lost, x, np.cos(y) * scale * np.sinh(nearer))
    return Complex(real, np.where(y == 0, y, np.sin(y) * scale * np.cosh(nearer)))


def cosh(z: Complex) -> Complex:
    x, y = z
    nearer, scale = _reduced(x, abs(x))
    real = np.where(np.isinf(x) & ~np.isfinite(y), math.inf, np.cos(y) * scale * np.cosh(nearer))
    imag = np.where(y == 0, y * np.copysign(1, x), np.sin(y) * scale * np.sinh(nearer))
    return Complex(real, np.where((x == 0) & ~np.isfinite(y), 0, imag))


def tanh(z: Complex) -> Complex:
    x, y = z
    cosine, rise, is_lost = np.cos(y), np.sinh(x), ~np.isfinite(y)
    turn, denominator = np.sin(y) * cosine, rise * rise + cosine * cosine
    far = np.where(is_lost, math.nan, np.copysign(1, x)), 4 * turn * np.exp(-2 * abs(x))
    w = chosen(abs(x) > _FAR, far, (rise * np.cosh(x) / denominator, turn / denominator))
    w = chosen(np.isinf(x) & is_lost, (np.copysign(1, x), np.copysign(0, y)), w)
    return Complex(np.where(x == 0, x, w.real), np.where(y == 0, y, w.imag))


sin, tan = _turned(sinh), _turned(tanh)


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.imag, z.real))


# ---- Roots, logarithms and powers


def _in_range(z: Complex, undo: Callable[[float], float]) -> tuple[Complex, Any]:
    """z times a power of 4 that keeps |z| normal, with room to double; and `undo` of that power."""
    limits, size = np.finfo(z.real.dtype), np.fmax(abs(z.real), abs(z.imag))
    is_huge, is_tiny, up = size > limits.max / 4, size < 4 * limits.tiny, 4.0**limits.nmant
    scale = np.where(is_huge, 0.25, _either(is_tiny, up, 1, size))
    undone = np.where(is_huge, undo(0.25), _either(is_tiny, undo(up), undo(1), size))
    return Complex(z.real * scale, z.imag * scale), undone


def sqrt(z: Complex) -> Complex:
    x, y = z
    scaled, factor = _in_range(z, lambda scale: scale**-0.5)
    larger = np.sqrt((abs(scaled.real) + np.hypot(*scaled)) / 2) * factor
    smaller = np.where(is_zero(z), 0, abs(y) / (2 * larger))
    w = chosen(np.isinf(y), (math.inf, y), chosen(x < 0, (smaller, larger), (larger, smaller)))
    return Complex(w.real, np.copysign(w.imag, y))


def _log_size(z: Complex) -> Any:
    scaled, shift = _in_range(z, math.log)
    return np.log(np.hypot(*scaled)) - shift


def log(z: Complex) -> Complex:
    x, y = abs(z.real), abs(z.imag)
    larger, smaller = np.maximum(x, y), np.minimum(x, y)
    near_one = np.log1p((larger - 1) * (larger + 1) + smaller * smaller) / 2
    real = np.where((larger > 0.7) & (larger < 2), near_one, _log_size(z))
    return Complex(real, np.arctan2(z.imag, z.real))


def log_to(base: float) -> Callable[[Complex], Complex]:
    return lambda z: Complex(*(part * (1 / math.log(base)) for part in log(z)))


def log1p(z: Complex) -> Complex:
    """NumPy's, which is no more accurate than log(1 + z)."""
    return Complex(np.log(np.hypot(z.real + 1, z.imag)), np.arctan2(z.imag, z.real + 1))


def power(z: Complex, exponent: Complex) -> Complex:
    n, turn = (pairs.known(read(part)) for part in exponent)
    one = Complex(np.ones_like(z.real), np.zeros_like(z.real))
    if n is None or turn is None:
        count = exponent.real
        is_whole = (exponent.imag == 0) & (count == np.rint(count)) & (abs(count) <= _MOST_FACTORS)
        w = chosen(is_whole, _any_whole_power(z, count, one), _by_logarithm(z, exponent))
    elif turn == 0 and n in range(-_MOST_FACTORS, _MOST_FACTORS + 1):
        w = _whole_power(z, int(n.item()), one)
    else:
        w = _by_logarithm(z, exponent)
    at_zero = _either(exponent.real > 0, 0, math.nan, z.real)
    return chosen(is_zero(exponent), one, chosen(is_zero(z), (at_zero, at_zero), w))


def _by_logarithm(z: Complex, exponent: Complex) -> Complex:
    """C's product is infinite if a factor is, though its other part be NaN."""
    w = log(z)
    scaled, way = product(exponent, w), product(_direction(exponent), _direction(w))
    is_lost = np.isnan(scaled.real) & np.isnan(scaled.imag) & (is_inf(w) | is_inf(exponent))
    return exp(chosen(is_lost, (way.real * math.inf, way.imag * math.inf), scaled))


def _direction(z: Complex) -> Complex:
    """An infinite part counts as 1, and outweighs the other. A NaN counts as 0."""
    sizes = (np.where(is_inf(z) | np.isnan(part), np.isinf(part), abs(part)) for part in z)
    return Complex(*map(np.copysign, sizes, z))


def _whole_power(z: Complex, n: int, one: Complex) -> Complex:
    """Past the cube NumPy starts from 1, which makes a NaN beside an infinity."""
    if n in (1, 2, 3):
        return z if n == 1 else product(z, _whole_power(z, n - 1, one))
    w = one
    for bit in reversed(f"{abs(n):b}"):
        w, z = product(w, z) if bit == "1" else w, product(z, z)
    return divide(one, w) if n < 0 else w


def _any_whole_power(z: Complex, n: Any, one: Complex) -> Complex:
    w, square, left = one, z, abs(n)
    for _ in range(_MOST_FACTORS.bit_length()):
        half = np.floor(left / 2)
        w = chosen(left != 2 * half, product(w, square), w)
        square, left = product(square, square), half
    for small in (1, 2, 3):
        w = chosen(n == small, _whole_power(z, small, one), w)
    return chosen(n < 0, divide(one, w), w)


# ---- Inverse functions


def _is_far(z: Complex) -> Any:
    """Whether 1 is nothing beside it."""
    return np.fmax(abs(z.real), abs(z.imag)) > 1 / np.finfo(z.real.dtype).eps


def arcsinh(z: Complex) -> Complex:
    x, y = z
    a, b = sqrt(Complex(1 + y, -x)), sqrt(Complex(1 - y, x))
    near = np.arcsinh(a.real * b.imag - b.real * a.imag), np.arctan2(y, product(a, b).real)
    w = chosen(_is_far(z), (_log_size(z) + math.log(2), np.arctan2(y, abs(x))), near)
    return Complex(np.copysign(w.real, x), np.where(y == 0, y, w.imag))


def arccos(z: Complex) -> Complex:
    x, y = z
    a, b = sqrt(Complex(1 - x, -y)), sqrt(Complex(1 + x, y))
    near = 2 * np.arctan2(a.real, b.real), np.arcsinh(b.real * a.imag - b.imag * a.real)
    w = chosen(_is_far(z), (np.arctan2(abs(y), x), _log_size(z) + math.log(2)), near)
    return Complex(np.where(x == 0, math.pi / 2, w.real), np.copysign(w.imag, -y))


def arccosh(z: Complex) -> Complex:
    w = arccos(z)
    return Complex(abs(w.imag), np.copysign(w.real, z.imag))


def arctanh(z: Complex) -> Complex:
    x, y = abs(z.real), abs(z.imag)
    gap, half = 1 - x, np.hypot(x / 2, y / 2)
    real = np.log1p(4 * x / (gap * gap + y * y)) / 4
    is_at_pole = (gap == 0) & (y < np.finfo(x.dtype).eps)  # where y² may underflow
    real = np.where(is_at_pole, (math.log(2) - np.log(y)) / 2, real)
    imag = np.arctan2(2 * y, gap * (1 + x) - y * y) / 2
    far = np.where(np.isinf(half), 0, x / 4 / half / half), math.pi / 2
    w = chosen(_is_far(z) & (half == half), far, (real, imag))
    w = Complex(np.where(x == 0, 0, w.real), np.where(np.isnan(y), y, w.imag))
    return Complex(np.copysign(w.real, z.real), np.copysign(w.imag, z.imag))


arcsin, arctan = _turned(arcsinh), _turned(arctanh)
