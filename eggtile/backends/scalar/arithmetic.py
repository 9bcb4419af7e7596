"""The arithmetic that a back end supplies, and values that spell it with Python's operators.

An algorithm here is the program of one lane. Running it in Python writes its code.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from eggtile.ir.dtypes import DType

Operand: TypeAlias = "Num | float"

# What `Arithmetic.primitive` computes. These are rows of the op table, but only the bitwise
# functions, the comparisons and `where` take bools:
NATIVE = frozenset(
    {"add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "copysign"}
    | {"floor", "ceil", "trunc", "rint", "bitwise_and", "bitwise_or", "bitwise_xor", "invert"}
    | {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "where"}
    | {"maximum", "minimum", "isnan", "fma"}
)
# It also computes these, which NumPy does not have:
#   shift_left, shift_right   for counts below the width
#   quotient                  of integers, truncated, for divisors other than 0 and -1
#   multiply_high             the upper half of a product of uint64, only in `outlined` functions
#   at_least, at_most         the first float, clamped by the second. A NaN in the first is kept;
#                             one in the second gives either operand.


class Arithmetic(Protocol):
    """A back end's side of the interface. Nothing it writes may trap, whatever a lane holds."""

    fused: bool  # whether "fma" rounds once
    converts_float16: bool  # whether `convert` goes between float16 and float32

    def constant(self, value: float, dtype: DType) -> "Num": ...

    def primitive(self, name: str, *args: "Num") -> "Num": ...

    def convert(self, x: "Num", dtype: DType) -> "Num":
        """As C converts. Not to bool, and from a float only to a float, int32 or int64."""

    def view(self, x: "Num", dtype: DType) -> "Num":
        """The same bits, as a type of the same width."""

    def rarely(
        self, condition: "Num", compute: Callable[[], Sequence["Num"]], usual: Sequence["Num"]
    ) -> list["Num"]:
        """What `compute` gives where `condition` holds, and `usual` elsewhere, behind a branch."""

    def repeat(
        self, step: Callable[..., tuple["Num", Sequence["Num"]]], state: Sequence["Num"]
    ) -> list["Num"]:
        """`again, state = step(*state)` until `again` is false. A lane that is done may be
        stepped further, so that must leave its result alone."""

    def outlined(self, function: Callable[..., "Num"], *args: "Num") -> "Num":
        """`function(*args)`, as a call to scalar code that is written once. The result has the
        first argument's dtype."""

    def lookup(self, name: str, table: Sequence[int], index: "Num") -> "Num":
        """`table[index]` as a uint64, only in `outlined` functions."""


def _operator(name: str, reflected: bool = False) -> Callable[["Num", Operand], "Num"]:
    def method(x: "Num", y: Operand) -> "Num":
        return primitive(name, y, x) if reflected else primitive(name, x, y)

    return method


class Num:
    """A value in the code being written. A Python number beside one takes its dtype."""

    __slots__ = ("arithmetic", "dtype", "handle")

    def __init__(self, arithmetic: Arithmetic, dtype: DType, handle: Any) -> None:
        self.arithmetic = arithmetic
        self.dtype = dtype
        self.handle = handle  # the back end's own name for it

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    equals, differs = _operator("equal"), _operator("not_equal")
    at_least, at_most = _operator("at_least"), _operator("at_most")

    def __neg__(self) -> "Num":
        return primitive("negative", self)

    def __abs__(self) -> "Num":
        return primitive("absolute", self)

    def __invert__(self) -> "Num":
        return primitive("invert", self)

    def __bool__(self) -> bool:
        raise TypeError("a Num has no value while code is being written; use `where`")

    def like(self, value: Operand) -> "Num":
        return value if isinstance(value, Num) else self.arithmetic.constant(value, self.dtype)

    def clamp(self, low: float, high: float) -> "Num":
        return self.at_least(low).at_most(high)

    def to(self, dtype: DType) -> "Num":
        return self if dtype == self.dtype else self.arithmetic.convert(self, dtype)

    def view(self, dtype: DType) -> "Num":
        return self if dtype == self.dtype else self.arithmetic.view(self, dtype)

    @property
    def width(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def signed(self) -> "Num":
        """The bits, as a signed integer."""
        return self.view(np.dtype(f"i{self.dtype.itemsize}"))

    @property
    def unsigned(self) -> "Num":
        """The bits, as an unsigned integer."""
        return self.view(np.dtype(f"u{self.dtype.itemsize}"))


def primitive(name: str, *args: Operand) -> Num:
    first = next(a for a in args if isinstance(a, Num))
    return first.arithmetic.primitive(name, *map(first.like, args))


def where(condition: Num, a: Operand, b: Operand) -> Num:
    """One of `a` and `b` must be a Num, to give the dtype."""
    typed = next(x for x in (a, b) if isinstance(x, Num))
    return primitive("where", condition, typed.like(a), typed.like(b))


def fma(a: Operand, b: Operand, c: Operand) -> Num:
    return primitive("fma", a, b, c)


def sqrt(x: Num) -> Num:
    return primitive("sqrt", x)


def copysign(x: Operand, sign: Num) -> Num:
    return primitive("copysign", x, sign)


def isnan(x: Num) -> Num:
    return primitive("isnan", x)


def signbit(x: Num) -> Num:
    return x.signed < 0
