"""A Python int that keeps changing, as an operand of NumPy's functions.

What it becomes in the program depends on its use, so each is made only when it is asked for:

    x * n, x[n]           a scalar input, of the dtype that NumPy would convert it to
    x[:n], np.zeros(n)    a named dimension, which the int binds
    x.sum(axis=n)         neither: the function is traced again, with the int's value

Arithmetic and comparisons with other numbers are left to the script, and so are Python's own.
"""

import operator
from typing import Any, NoReturn

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.proxies import IN_PLACE, operands
from eggtile.ir.dims import Dim


class RuntimeInt(Dimension):
    __slots__ = ("_number",)

    def __init__(self, number: Any, as_int64: Array) -> None:
        """`number` is the stand-in that the function holds (`outside/numbers.py`)."""
        Array.__init__(self, as_int64._place, scalar=True, weak=True)
        self._number = number

    @property
    def _dim(self) -> Dim:  # type: ignore[override]
        size = self._number._size()
        return size if isinstance(size, Dim) else self._number._fix()

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self._number)

    def __repr__(self) -> str:
        return str(self._number._variable.label)

    def _refuse(self, what: str = "", instead: str = "") -> NoReturn:
        self._number._fix()
        raise AssertionError


def _by_script(name: str, function: Any, reflected: bool = False, test: bool = False) -> None:
    def method(self: RuntimeInt, other: Any) -> Any:
        if isinstance(other, RuntimeInt):
            other = other._number
        elif not isinstance(other, int | float):
            return getattr(Dimension, f"__{name}__")(self, other)
        value = function(other, self._number) if reflected else function(self._number, other)
        return bool(value) if test else operands(value)

    setattr(RuntimeInt, f"__{name}__", method)


for _name in IN_PLACE:
    for _prefix in ("", "r", "i"):
        _by_script(_prefix + _name, getattr(operator, f"__{_name}__"), reflected=_prefix == "r")
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _by_script(_name, getattr(operator, _name), test=True)
RuntimeInt.__abs__ = lambda self: operands(abs(self._number))  # type: ignore[method-assign]
