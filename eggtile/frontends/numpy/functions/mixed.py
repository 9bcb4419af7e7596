"""Scalars that are NumPy's at some calls or trips and Python's at others, as `max(x[i], 0)` is.

Such a *mixed* scalar has NumPy's dtype, and a flag that says when it is Python's number instead.
It is computed with as NumPy's. Mostly that gives the same value, and nothing reads the flag. Where
it would not, a call at which the flag is set takes a detour:

    min(x[i], 100) * 3      of uint8: if 100 wins, Python's product does not wrap around
    total / count           Python raises if `count` is 0
    np.array([low, high])   of float32: a Python float makes it float64
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from eggtile.frontends.numpy.arrays.array import ON_MIXED_SCALARS, Array
from eggtile.frontends.numpy.arrays.detours import detour_if
from eggtile.frontends.numpy.arrays.memory import OrPython
from eggtile.frontends.numpy.arrays.operands import (
    apparent_type,
    implements,
    is_weak,
    read,
    result,
    specimen,
)
from eggtile.frontends.numpy.arrays.proxies import leaves
from eggtile.frontends.numpy.functions.formulas import COMPARISONS, apply
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64, DType, kind
from eggtile.ir.tensor import Tensor

DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.divmod)

T = TypeVar("T")


def or_python(x: Any) -> OrPython | None:
    return x._or_python if type(x) is Array else None


def is_python(x: Any) -> Tensor:
    """A bool, of any number."""
    if mixed := or_python(x):
        return mixed.flag
    return build.scalar(is_weak(x), BOOL)


def is_numpys(x: Any) -> bool:
    return not (is_weak(x) or or_python(x))


def _as_python(x: Any) -> Any:
    """Its `specimen` when the flag is set."""
    return mixed.dtype.type(1).item() if (mixed := or_python(x)) else specimen(x)


def detour_if_python(flag: Tensor, dtype: DType) -> None:
    detour_if(
        flag,
        f"a number here is Python's or a NumPy {dtype}, as the data decides, and that changes the "
        f"result. Make it one or the other on every way, as with np.{dtype}(0) for 0",
    )


def are_alike(python: DType, numpy: DType) -> bool:
    """Whether results of these dtypes have the same values, and go on to."""
    return python == numpy or (python, numpy) == (INT64, FLOAT64)


@implements(ON_MIXED_SCALARS)
def check_call(function: object, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Of a function that is no operator and no subscript."""
    given = [*args, *kwargs.values()]
    if any(isinstance(x, type | np.dtype) for x in given):  # it is told its dtype
        return
    for x in leaves([x for x in given if type(x) in (list, tuple)]):
        if (mixed := or_python(x)) and not are_alike(mixed.dtype, x.dtype):
            detour_if_python(mixed.flag, x.dtype)
    operands = [x for x in given if isinstance(x, Array | np.ndarray | np.generic)]
    check_promotion(operands, may_round=function is np.ufunc.__call__)


def check_promotion(operands: Sequence[Any], may_round: bool) -> None:
    """If it `may_round`, a scalar result may have either width of float."""
    numpy = np.result_type(*map(specimen, operands), False)
    only_rounds = (
        may_round and kind(numpy) in "fc" and not any(getattr(x, "ndim", 0) for x in operands)
    )
    for x in operands:
        if mixed := or_python(x):
            alone = (_as_python(y) if y is x else specimen(y) for y in operands)
            pythons = np.result_type(*alone), np.result_type(*map(_as_python, operands))
            if not (only_rounds or all(are_alike(python, numpy) for python in pythons)):
                detour_if_python(mixed.flag, x.dtype)


def tested_type(x: Any, test: Callable[[type], T]) -> T:
    answer = test(apparent_type(x))
    if (mixed := or_python(x)) and test(type(_as_python(x))) != answer:
        detour_if_python(mixed.flag, x.dtype)
    return answer


def operated(ufunc: np.ufunc, operands: Sequence[Any], call: Callable[..., Any]) -> Any:
    """An operator's result. `call` applies a ufunc as NumPy does."""
    made = call(ufunc, *operands)
    if any(map(is_numpys, operands)):
        check_promotion(operands, may_round=True)
        return made
    flag = functools.reduce(functools.partial(apply, "bitwise_and"), map(is_python, operands))
    found = made if type(made) is tuple else (made,)
    dtype, faults = found[0].dtype, []
    if ufunc in DIVISIONS and (isinstance(operands[1], Array) or operands[1] == 0):
        faults.append(apply("invert", read(operands[1], BOOL)))
    if ufunc is np.power:
        faults.append(
            apply("invert", apply("isfinite", read(made, np.result_type(dtype, FLOAT64))))
        )
    pythons = {type(_as_python(x)) for x in operands}
    keeps_bools = pythons == {bool} and ufunc.__name__.startswith("bitwise_")
    if ufunc.__name__ in COMPARISONS or keeps_bools:
        python = BOOL
    elif complex in pythons and ufunc is not np.absolute:
        python = np.dtype(complex)
    else:
        python = FLOAT64 if pythons & {float, complex} or ufunc is np.divide else INT64
    if python == INT64 and kind(dtype) in "biu" and dtype != INT64 and len(found) == 1:
        whole = call(ufunc, *(result(read(x, INT64)) for x in operands))
        faults.append(apply("not_equal", read(made, INT64), read(whole)))
    for fault in faults:
        detour_if_python(apply("bitwise_and", flag, fault), dtype)
    for x in found:
        x._place.or_python = OrPython(python, flag)
    return made
