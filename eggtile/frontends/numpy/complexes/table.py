"""Each elementwise function of complex tensors, by its ufunc's name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends import pairs
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.numpy.complexes import arithmetic, elementary
from eggtile.frontends.numpy.complexes.arithmetic import Complex, chosen, equal, is_nan, less
from eggtile.ir import build
from eggtile.ir.tensor import Tensor

_ELEMENTARY = """
    sqrt exp exp2 expm1 log log1p power sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh
    arccosh arctanh
"""


def _by_parts(ufunc: np.ufunc) -> Callable[..., Complex]:
    return lambda *operands: Complex(*map(ufunc, *operands))


_FORMULAS: dict[str, Callable[..., Any]] = {
    **{f.__name__: _by_parts(f) for f in (np.add, np.subtract, np.negative, np.positive, np.rint)},
    **{name: getattr(elementary, name) for name in _ELEMENTARY.split()},
    "multiply": arithmetic.multiply,
    "square": lambda z: arithmetic.multiply(z, z),
    "divide": arithmetic.divide,
    "reciprocal": arithmetic.reciprocal,
    "absolute": arithmetic.absolute,
    "sign": arithmetic.sign,
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "float_power": elementary.power,
    "log2": elementary.log_to(2),
    "log10": elementary.log_to(10),
    "isnan": is_nan,
    "isinf": arithmetic.is_inf,
    "isfinite": lambda z: np.isfinite(z.real) & np.isfinite(z.imag),
    "equal": equal,
    "not_equal": lambda a, b: ~equal(a, b),
    "less": less,
    "less_equal": lambda a, b: less(a, b, or_equal=True),
    "greater": lambda a, b: less(b, a),
    "greater_equal": lambda a, b: less(b, a, or_equal=True),
    "maximum": lambda a, b: chosen(is_nan(a) | less(b, a, or_equal=True), a, b),
    "minimum": lambda a, b: chosen(is_nan(a) | less(a, b, or_equal=True), a, b),
    "fmax": lambda a, b: chosen(is_nan(b) | less(b, a, or_equal=True), a, b),
    "fmin": lambda a, b: chosen(is_nan(b) | less(a, b, or_equal=True), a, b),
    "where": chosen,
}


def apply_complex(function: str, *args: Tensor) -> Tensor:
    if function not in _FORMULAS:
        raise Unsupported(located(f"{function} of complex numbers is not supported"))
    return computed(_FORMULAS[function], *args)


def computed(formula: Callable[..., Any], *args: Tensor) -> Tensor:
    """It is given a `Complex` for each complex tensor, and may give one."""
    value = formula(
        *(Complex(*map(new_array, pairs.parts(t))) if pairs.is_complex(t) else new_array(t)
          for t in args)
    )  # fmt: skip
    made = pairs.pair(*map(read, value)) if isinstance(value, Complex) else read(value)
    return build.broadcast(made, build.broadcast_shapes(*(t.shape for t in args)))
