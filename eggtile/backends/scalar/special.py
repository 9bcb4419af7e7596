"""Functions that NumPy lacks."""

from eggtile.backends.scalar import coefficients
from eggtile.backends.scalar.arithmetic import Num, fma
from eggtile.backends.scalar.coefficients import evaluate
from eggtile.ir.dtypes import FLOAT32, FLOAT64

_SATURATED = {FLOAT32: 4, FLOAT64: 6}  # erf rounds to 1 from a little below these


def erf(x: Num) -> Num:
    """A cubic of a fitted v(x). The cubic peaks at (3/2, 1), where it squares the errors in v,
    so that one short fit covers both the slope near 0 and the long approach to 1."""
    x = x.clamp(-_SATURATED[x.dtype], _SATURATED[x.dtype])
    v = fma(evaluate(coefficients.ERF, x * x), x, x)
    result = v * fma(v * v, -4 / 27, 1)
    return result if x.dtype == FLOAT32 else result.clamp(-1, 1)  # no float32 rounds past 1
