"""Python's arithmetic on its own complex numbers, where only the running program has their values.

Where Python may raise or has special values of its own, a call takes a detour.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, located
from eggtile.frontends import pairs
from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.arrays.array import Array, is_complex
from eggtile.frontends.numpy.arrays.detours import detour_if
from eggtile.frontends.numpy.arrays.operands import is_weak, python_scalar, read
from eggtile.frontends.numpy.complexes.arithmetic import Complex, quotient
from eggtile.frontends.numpy.complexes.table import computed
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.ir.dtypes import FLOAT64, complex_of
from eggtile.ir.tensor import Tensor

COMPLEX = complex_of(FLOAT64)

_OPERATORS = (
    np.add, np.subtract, np.multiply, np.divide, np.power, np.negative, np.positive, np.absolute,
    np.equal, np.not_equal,
)  # fmt: skip


def is_pythons(operands: Sequence[Any]) -> bool:
    """Whether an operator is that of `complex`, which takes a np.float64 as a float."""
    first, last = operands[0], operands[-1]
    if not is_weak(first) or not any(map(is_complex, operands)):
        return False
    is_float = last._scalar and last.dtype == FLOAT64 if type(last) is Array else False
    return is_weak(last) or is_float or type(last) is np.float64


def operated(ufunc: np.ufunc, operands: Sequence[Any]) -> Array:
    if ufunc not in _OPERATORS:
        raise InvalidType(located(f"unsupported operand type for {ufunc.__name__}: 'complex'"))
    args = [read(x, COMPLEX) for x in operands]
    if ufunc is np.divide:
        if not pairs.known(pairs.part(args[1], 0)) and not pairs.known(pairs.part(args[1], 1)):
            fail_if(apply("equal", args[1], 0), "zero", "complex division by zero")
        return python_scalar(computed(_divide, *args))
    value = apply(ufunc.__name__, *args)
    if ufunc in (np.power, np.absolute):
        require_finite("**" if ufunc is np.power else "abs()", value)
    return python_scalar(value)


def _divide(a: Complex, b: Complex) -> Complex:
    numerator, denominator = quotient(a, b)
    return Complex(numerator.real / denominator, numerator.imag / denominator)


def require_finite(name: str, value: Tensor) -> None:
    reason = f"{name} has no finite result, in an operation on Python's complex numbers"
    detour_if(apply("invert", apply("isfinite", value)), reason, "value")
