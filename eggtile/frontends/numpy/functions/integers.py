"""Python's arithmetic on ints and bools whose values only the running program has.

Each is an int64. Python's own never overflow, so a result that might is checked to be below 2**62.
Adding a small number is not checked, as no program lives to do that 2**54 times.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.detours import detour_if
from eggtile.frontends.numpy.arrays.operands import implements, python_scalar, read, specimen
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.frontends.numpy.functions.formulas import COMPARISONS, FORMULAS, apply
from eggtile.frontends.requirements import require
from eggtile.frontends.sizes import bounds, exactly
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build, dims
from eggtile.ir.dtypes import FLOAT64, INT64, kind
from eggtile.ir.tensor import Tensor

LIMIT = 2**62
_SMALL = 2**8
_GROWING = ("add", "subtract", "multiply", "power", "left_shift")
_DIVIDING = ("floor_divide", "remainder", "divmod")


def is_integer_operation(ufunc: np.ufunc, operands: Sequence[Any]) -> bool:
    types, name = {type(specimen(x)) for x in operands}, ufunc.__name__
    keeps_bools = types == {bool} and name.startswith("bitwise_")
    return float not in types and name not in ("divide", *COMPARISONS) and not keeps_bools


def integer_operation(ufunc: np.ufunc, operands: Sequence[Any]) -> tuple[Tensor, ...]:
    name = ufunc.__name__
    if name == "matmul":
        raise InvalidType(located("unsupported operand types for @: two numbers"))
    args = [as_int64(x) for x in operands]
    last = bounds(args[-1])
    if name in _DIVIDING and not (last.at_least(1) or last.at_most(-1)):
        fail_if(apply("equal", args[-1], 0), "zero", "integer division or modulo by zero")
    if name in ("left_shift", "right_shift") and not last.at_least(0):
        fail_if(apply("less", args[-1], 0), "value", "negative shift count")
    if name == "power" and not last.at_least(0):
        raise Unsupported(located("an int to a power that may be negative could be a float"))
    values = FORMULAS[name](*args) if name in FORMULAS else apply(name, *args)
    if name in _GROWING and isinstance(values, Tensor):
        _check_growth(name, args, values)
    return values if isinstance(values, tuple) else (values,)


@implements(np.ndarray.item)
def item(a: Array, *index: Any) -> Array:
    """Python's own number."""
    if index:
        at = index[0] if len(index) == 1 else index
        a = a[at] if type(at) is tuple else a.flat[at]
    complaint = "can only convert an array of size 1 to a Python scalar"
    if is_of_data(size := read(a).size):
        for low, high in (1, size), (size, 1):
            require(low, high, "value", complaint)
        a = a.flatten()[0]
    if a.size != 1:
        raise InvalidValue(located(complaint))
    value = build.reshape(read(a), ())
    if kind(value.dtype) in "iu":
        return python_int(value)
    return python_scalar(build.cast(value, np.dtype(type(value.dtype.type().item()))))


def python_int(value: Tensor) -> Array:
    """Of a whole number."""
    if value.dtype.itemsize == 8:
        require_in_reach(apply("absolute", build.cast(value, FLOAT64)))
    return python_scalar(build.cast(value, INT64))


def as_int64(x: Any) -> Tensor:
    if type(x) is int and abs(x) >= LIMIT:
        raise Unsupported(located(f"{x} meets an int that is traced, and so has only 63 bits"))
    return read(x, INT64)


def reach(x: Tensor) -> float:
    """A bound on its magnitude."""
    ends = (min(map(dims.reach, side), default=math.inf) for side in bounds(x))
    return float(max(ends))


def may_overflow(name: str, a: float, b: float) -> bool:
    """Given the `reach` of the operands."""
    with np.errstate(all="ignore"):
        if name == "left_shift":
            name, b = "multiply", np.exp2(b)
        return not getattr(np, "add" if name == "subtract" else name)(a, b) < LIMIT


def _check_growth(name: str, args: Sequence[Tensor], value: Tensor) -> None:
    if not may_overflow(name, *map(reach, args)):
        return
    if name in ("add", "subtract"):
        if min(map(reach, args)) <= _SMALL:
            return
        require_in_reach(apply("absolute", value))
    elif name == "multiply" and (factor := max(map(_magnitude, args))):
        other = min(args, key=_magnitude)
        require_in_reach(apply("absolute", other), LIMIT // factor)
    else:
        a, b = (build.cast(x, FLOAT64) for x in args)
        if name == "left_shift":
            b = apply("exp2", b)
        rough = apply("power" if name == "power" else "multiply", a, b)
        require_in_reach(apply("absolute", rough))
    if trace := ACTIVE.get():
        trace.loops.growing.append((name, args))


def require_in_reach(magnitude: Tensor, limit: int = LIMIT) -> None:
    too_large = apply("greater_equal", magnitude, limit)
    detour_if(too_large, "a Python int has passed 2**62, and compiled code has 64 bits", "overflow")


def _magnitude(x: Tensor) -> int:
    """Of a constant, or else 0."""
    return abs(known) if isinstance(known := exactly(x), int) else 0
