"""Which algorithm computes each row of the op table."""

from collections.abc import Callable

from eggtile.backends.scalar import angles, exact, exponential, integers, logarithmic, trigonometric
from eggtile.backends.scalar.arithmetic import NATIVE, Num, primitive, signbit
from eggtile.backends.scalar.special import erf
from eggtile.ir.dtypes import kind

Algorithms = dict[str, Callable[..., Num]]


def _named(*functions: Callable[..., Num]) -> Algorithms:
    return {function.__name__: function for function in functions}


_BOOL: Algorithms = {
    "add": lambda x, y: x | y,
    "maximum": lambda x, y: x | y,
    "multiply": lambda x, y: x & y,
    "minimum": lambda x, y: x & y,
    "absolute": lambda x: x,
    "fma": lambda x, y, z: (x & y) | z,
}
# fmt: off
_INTEGER = _named(
    integers.sign, integers.left_shift, integers.right_shift, integers.power,
    integers.floor_divide, integers.remainder, integers.fmod,
)
_FLOAT = _named(
    signbit, exact.isinf, exact.isfinite, exact.sign, exact.fmax, exact.fmin,
    exact.floor_divide, exact.remainder, exact.fmod,
    exponential.exp, exponential.exp_nonpositive, exponential.exp2, exponential.expm1,
    exponential.sinh, exponential.cosh, exponential.tanh,
    logarithmic.log, logarithmic.log2, logarithmic.log10, logarithmic.log1p,
    logarithmic.arcsinh, logarithmic.arccosh, logarithmic.arctanh,
    logarithmic.power, logarithmic.cbrt, logarithmic.logaddexp, logarithmic.logaddexp2,
    trigonometric.sin, trigonometric.cos, trigonometric.tan,
    angles.arcsin, angles.arccos, angles.arctan, angles.arctan2, angles.hypot,
    erf,
)
# fmt: on
_FLOAT["exp_rough"] = exponential.exp  # unless the back end has shorter code
_BY_KIND = {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT}


def compute(function: str, *args: Num) -> Num:
    """A row of the op table or "exp_nonpositive", on any dtype but the 16-bit floats."""
    algorithms = _BY_KIND[kind(args[-1].dtype)]
    if function in NATIVE and function not in algorithms:
        return primitive(function, *args)
    return algorithms[function](*args)
