"""The integer functions that are not one primitive, with NumPy's answers where C has none."""

from eggtile.backends.scalar.arithmetic import Num, primitive, where


def sign(x: Num) -> Num:
    above = primitive("minimum", x, 1)
    return above if x.dtype.kind == "u" else primitive("maximum", above, -1)


def left_shift(x: Num, count: Num) -> Num:
    return where(count.unsigned < x.width, x << count, 0)


def right_shift(x: Num, count: Num) -> Num:
    if x.dtype.kind == "u":
        return where(count < x.width, x >> count, 0)
    return x >> primitive("minimum", count.unsigned, x.width - 1).signed


def _truncated(x: Num, y: Num) -> tuple[Num, Num]:
    """C's quotient and remainder. Dividing by 0 or -1, which can trap, is multiplying by it."""
    # As unsigned, y + 1 is below 2 only for -1 and 0. For those two, x * y is -x & y.
    traps = y.equals(0) if x.dtype.kind == "u" else (y + 1).unsigned < 2
    divisor = where(traps, 1, y)
    q = primitive("quotient", x, divisor)
    return where(traps, -x & y, q), x - q * divisor


def _above_floor(rest: Num, y: Num) -> Num:
    """Whether the quotient that leaves `rest` is above its floor."""
    return rest.differs(0) & ((rest ^ y) < 0)


def fmod(x: Num, y: Num) -> Num:
    return _truncated(x, y)[1]


def remainder(x: Num, y: Num) -> Num:
    rest = fmod(x, y)
    return rest if x.dtype.kind == "u" else rest + where(_above_floor(rest, y), y, 0)


def floor_divide(x: Num, y: Num) -> Num:
    q, rest = _truncated(x, y)
    return q if x.dtype.kind == "u" else q - _above_floor(rest, y).to(x.dtype)


def power(x: Num, y: Num) -> Num:
    """By repeated squaring. A negative exponent counts as unsigned."""

    def step(result: Num, square: Num, exponent: Num) -> tuple[Num, list[Num]]:
        result = where((exponent & 1).differs(0), result * square, result)
        return exponent > 1, [result, square * square, exponent >> 1]

    result, _, _ = x.arithmetic.repeat(step, [x.like(1), x, y.unsigned])
    return result
