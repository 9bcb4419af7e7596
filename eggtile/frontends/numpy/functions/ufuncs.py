"""Calls of ufuncs and operators: NumPy's promotion, weak scalars, `out` and `where`."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, Unsupported, located
from eggtile.frontends.checks import fail_if
from eggtile.frontends.conforming import together, towards
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.operands import (
    apparent_type,
    cast,
    destination,
    implements,
    is_weak,
    python_scalar,
    read,
    result,
    specimen,
    supported,
    traced,
)
from eggtile.frontends.numpy.arrays.runtime_int import RuntimeInt
from eggtile.frontends.numpy.arrays.subscripts import agreed, contracted
from eggtile.frontends.numpy.functions import mixed, python_complex
from eggtile.frontends.numpy.functions.formulas import (
    COMPARISONS,
    FORMULAS,
    MOST_FLOAT_FACTORS,
    apply,
)
from eggtile.frontends.numpy.functions.integers import integer_operation, is_integer_operation
from eggtile.frontends.numpy.functions.products import PRODUCTS
from eggtile.frontends.numpy.functions.special import UFUNCS
from eggtile.ir import build
from eggtile.ir.dims import is_modest
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64, DType, kind
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.signature import Fault
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Tensor


@implements(np.ufunc.__call__)
def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Sequence[Any] | None = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    axis: int | None = None,
) -> Any:
    if axis is not None:
        if ufunc is not np.vecdot:
            raise InvalidType(located(f"{ufunc.__name__} takes no axis"))
        inputs = tuple(np.moveaxis(traced(x), axis, -1) for x in inputs)
    outs = [o if o is None else destination(o) for o in out or [None] * ufunc.nout]
    if ufunc is np.matmul:
        inputs = contracted(*inputs)
    elif ufunc.signature is None and (fitting := agreed([*inputs, *outs])):
        made = call(
            ufunc,
            *fitting[: ufunc.nin],
            out=fitting[ufunc.nin :],
            where=where,
            dtype=dtype,
            casting=casting,
        )
        return made if out is None else outs[0] if ufunc.nout == 1 else tuple(outs)
    values = _compute(ufunc, inputs, dtype, casting)
    mask = None if where is True else read_mask(where)
    results = []
    for value, target in zip(values, outs, strict=True):
        if target is not None and ufunc.signature is None:
            value = towards(value, target._shape)
            value = build.broadcast(value, build.broadcast_shapes(value.shape, target._shape))
        if mask is None:
            results.append(result(value, inputs, target, casting))
        elif target is None:  # NumPy leaves the other elements uninitialised
            results.append(result(apply("where", mask, value, 0), [*inputs, where]))
        else:
            before = read(target)
            result(value, (), target, casting)
            results.append(result(apply("where", mask, read(target), before), (), target))
    return results[0] if ufunc.nout == 1 else tuple(results)


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    left, right = read(a), read(b)
    left = build.reshape(left, left.shape + (1,) * right.rank)
    return call(ufunc, result(left, [a]), result(right, [b]), **options)


@implements(operator.call)
def call_operator(ufunc: np.ufunc, operands: Sequence[Any], out: Array | None) -> Any:
    """An operator: its ufunc, but for `**`, and for Python's own arithmetic on its scalars."""
    if any(x is None for x in operands) and ufunc not in (np.equal, np.not_equal):
        raise InvalidType(located(f"unsupported operand type for {ufunc.__name__}: 'NoneType'"))
    if python_complex.is_pythons(operands):
        return python_complex.operated(ufunc, operands)
    if all(map(is_weak, operands)):
        return _python_operator(ufunc, operands)
    if out is None and any(map(mixed.or_python, operands)):
        return mixed.operated(ufunc, operands, call)
    if ufunc is np.power and isinstance(base := operands[0], Array) and not base._scalar:
        exponent, is_complex = operands[1], base.dtype.kind == "c"
        if type(exponent) is int and exponent == 2:
            ufunc, operands = np.square, [base]
        elif type(exponent) is float and exponent == 0.5 and base.dtype.kind in "fc":
            ufunc, operands = np.sqrt, [base]
        elif type(exponent) is int and exponent == -1 and is_complex:
            ufunc, operands = np.reciprocal, [base]
        elif is_complex and type(exponent) is Array and apparent_type(exponent) is float:
            value = np.where(exponent == 0.5, np.sqrt(base), np.power(base, exponent))
            return result(read(value), [base], out)
    return call(ufunc, *operands, out=None if out is None else [out])


def _python_operator(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    if is_integer_operation(ufunc, operands):
        values = integer_operation(ufunc, operands)
    else:
        values = _compute(ufunc, operands, None, "same_kind")
        if ufunc is np.power:
            check_domain("**", values[0], operands)
        elif ufunc in mixed.DIVISIONS and _may_be_zero(operands[1]):
            _fail_if(apply("equal", read(operands[1], FLOAT64), 0), "division by zero", "zero")
    results = tuple(map(python_scalar, values))
    return results[0] if ufunc.nout == 1 else results


def _may_be_zero(x: Any) -> bool:
    if type(x) is Dimension:
        return not provably(1, x._dim)
    return isinstance(x, Array) or bool(x == 0)


def check_domain(name: str, value: Tensor, operands: Sequence[Any]) -> None:
    """Where IEEE 754 makes a NaN or an infinity, Python raises or gives a complex number."""
    invalid, infinite = apply("isnan", value), apply("isinf", value)
    for x in (read(operand, FLOAT64) for operand in operands):
        invalid = apply("bitwise_and", invalid, apply("equal", x, x))
        infinite = apply("bitwise_and", infinite, apply("isfinite", x))
    _fail_if(apply("bitwise_or", invalid, infinite), f"{name} has no finite real result")


def _fail_if(fault: Tensor, what: str, kind: Fault = "value") -> None:
    fail_if(fault, kind, f"{what}, in an operation on Python floats")


def read_mask(where: Any) -> Tensor:
    mask = read(where)
    if mask.dtype != BOOL and isinstance(where, Array | np.ndarray):
        raise InvalidType(located(f"`where` must be boolean, not {mask.dtype}"))
    return cast(mask, BOOL)


def _compute(
    ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any, casting: Any
) -> tuple[Tensor, ...]:
    name = ufunc.__name__
    formula = FORMULAS.get(name) or PRODUCTS.get(name) or UFUNCS.get(name)
    if formula is None and name not in FUNCTIONS:
        raise Unsupported(
            located(
                f"{name} is not supported. Write it with the functions in docs/reference/numpy.md."
            )
        )
    loop = _loop(ufunc, inputs, dtype, casting)
    if name.startswith("logical_"):  # NumPy raises for an int that is no int64
        inputs = [np.int64(x) if type(x) is int else x for x in inputs]
    if ufunc is np.power and isinstance(exponent := inputs[1], RuntimeInt):
        # A small power has a formula of its own, and a negative one of integers is an error.
        is_float = kind(loop[0]) == "f"
        if exponent <= MOST_FLOAT_FACTORS and (not is_float or exponent >= -1):
            exponent._refuse()
    if name in COMPARISONS and _has_bools(inputs):  # NumPy converts an int, or raises
        inputs = [np.int64(x) if type(x) is int else x for x in inputs]
    if name in COMPARISONS and (foregone := _foregone(name, inputs, loop)):
        return (foregone,)
    if name in COMPARISONS and any(isinstance(x, Dimension) for x in inputs):
        loop = [INT64 if kind(d) in "iu" and d != np.uint64 else d for d in loop]
        if set(loop) == {INT64}:
            return (_compared_with_size(name, inputs),)
    args = [read(x, wanted) for x, wanted in zip(inputs, loop, strict=True)]
    if loop[0].kind == "c" and name not in PRODUCTS and not name.startswith("logical_"):
        formula = None
    if len({dtype.kind == "c" for dtype in loop}) > 1:
        raise Unsupported(located(f"{name} of complex numbers is not supported"))
    args = args if ufunc.signature else [*together(args)]
    values = formula(*args) if formula else apply(name, *args)
    return values if isinstance(values, tuple) else (values,)


def _has_bools(inputs: Sequence[Any]) -> bool:
    return any(isinstance(x, np.ndarray) and x.dtype == BOOL for x in map(specimen, inputs))


def _compared_with_size(name: str, inputs: Sequence[Any]) -> Tensor:
    """Of integers. A size is taken as so many times 2**64, plus an int64."""

    def parts(x: Any) -> tuple[Tensor | None, Tensor]:
        if type(x) is not Dimension or is_modest(x._dim):
            return None, read(x, INT64)
        turns = (x._dim + 2**63) // 2**64
        return build.number(turns, FLOAT64), build.size(x._dim - turns * 2**64)

    turns, rests = zip(*map(parts, inputs), strict=True)
    if not any(turns):
        return apply(name, *rests)
    a, b = (t or 0 for t in turns)
    return apply("where", apply("equal", a, b), apply(name, *rests), apply(name, a, b))


def _loop(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any, casting: Any) -> list[DType]:
    """The dtypes that NumPy casts the operands to."""
    given = [
        type(x) if type(x) in (int, float, complex) else np.asarray(x).dtype
        for x in map(specimen, inputs)
    ]
    if ufunc.__name__ in COMPARISONS and all(x is int for x in given):  # not as objects
        given = [INT64, INT64]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (supported(dtype),) * ufunc.nout
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), **options)
    return [supported(d) for d in loop[: ufunc.nin]]


def _foregone(name: str, inputs: Sequence[Any], loop: Sequence[DType]) -> Tensor | None:
    """A comparison with a Python int that the other operand's dtype cannot hold, or an infinity."""
    for side, (x, dtype) in enumerate(zip(inputs, loop, strict=True)):
        other = inputs[1 - side]
        is_whole = isinstance(other, Array) and kind(other.dtype) in "biu"
        if is_whole and type(x) is float and math.isinf(x):  # as where a search starts
            answer = COMPARISONS[name](*((0, x) if side else (x, 0)))
            return build.full(other._shape, answer, BOOL)
        if type(x) is int and kind(dtype) in "iu":
            limits = np.iinfo(dtype)
            if not limits.min <= x <= limits.max:
                answer = COMPARISONS[name](*((0, x) if side else (x, 0)))
                return build.full(read(inputs[1 - side]).shape, answer, BOOL)
    return None
