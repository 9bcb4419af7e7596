"""The op table: each elementwise function's NumPy meaning, type rule and cost class."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from eggtile.ir.dtypes import BOOL, DType, NDArray, kind


class Cost(Enum):
    """How much work one vector takes. A machine file gives each class its cycles."""

    SIMPLE = "simple"  # an instruction
    COMPOUND = "compound"  # a few
    DIVIDE = "divide"  # the divider
    POLYNOMIAL = "polynomial"  # a range reduction and one polynomial
    HEAVY = "heavy"  # several of those, or a loop


@dataclass(frozen=True)
class ElementwiseOp:
    """A row of the table. Operands share one dtype, of one of `kinds`, and so does the result,
    unless the function is a `predicate`. `where` also takes a bool first."""

    name: str
    numpy: Callable[..., Any]
    arity: int
    kinds: str
    cost: Cost
    predicate: bool = False

    def result(self, dtypes: list[DType]) -> DType | None:
        """The result's dtype, or None if the function does not take these."""
        if len(dtypes) != self.arity:
            return None
        if self.name == "where":
            condition, *dtypes = dtypes
            if condition != BOOL:
                return None
        if len(set(dtypes)) > 1 or kind(dtypes[0]) not in self.kinds:
            return None
        return BOOL if self.predicate else dtypes[0]


def _erf(x: NDArray) -> NDArray:
    return np.asarray(np.vectorize(math.erf, otypes=[float])(np.asarray(x, float)), x.dtype)


def _power(x: NDArray, y: NDArray) -> NDArray:
    """As C's. NumPy takes a root for a lone exponent of 0.5, which differs at -0.0 and -inf."""
    x = np.asarray(x)
    if kind(x.dtype) == "f":
        x = np.where((y == 0.5) & ((x == 0) | np.isinf(x)), abs(x), x)
    return np.asarray(np.power(x, y))


def _ufuncs(names: str, kinds: str, cost: Cost, predicate: bool = False) -> list[ElementwiseOp]:
    ufuncs = {name: getattr(np, name) for name in names.split()}
    return [ElementwiseOp(name, f, f.nin, kinds, cost, predicate) for name, f in ufuncs.items()]


FUNCTIONS: dict[str, ElementwiseOp] = {
    f.name: f
    for f in (
        *_ufuncs("add multiply absolute", "biuf", Cost.SIMPLE),
        *_ufuncs("subtract negative", "iuf", Cost.SIMPLE),
        *_ufuncs("maximum minimum", "biuf", Cost.COMPOUND),
        *_ufuncs("sign", "iuf", Cost.COMPOUND),
        *_ufuncs("fmax fmin copysign", "f", Cost.COMPOUND),
        *_ufuncs("floor ceil trunc rint", "f", Cost.SIMPLE),
        *_ufuncs("bitwise_and bitwise_or bitwise_xor invert", "biu", Cost.SIMPLE),
        *_ufuncs("left_shift right_shift", "iu", Cost.COMPOUND),
        *_ufuncs("equal not_equal less less_equal", "biuf", Cost.SIMPLE, predicate=True),
        *_ufuncs("greater greater_equal", "biuf", Cost.SIMPLE, predicate=True),
        *_ufuncs("isnan isinf isfinite signbit", "f", Cost.SIMPLE, predicate=True),
        *_ufuncs("divide sqrt", "f", Cost.DIVIDE),
        *_ufuncs("floor_divide remainder fmod", "iuf", Cost.HEAVY),
        ElementwiseOp("power", _power, 2, "iuf", Cost.HEAVY),
        *_ufuncs("exp exp2 expm1 log log2 log10 log1p tanh", "f", Cost.POLYNOMIAL),
        *_ufuncs("sin cos tan sinh cosh arcsin arccos arctan arctan2", "f", Cost.POLYNOMIAL),
        *_ufuncs("arcsinh arccosh arctanh", "f", Cost.HEAVY),
        *_ufuncs("cbrt hypot logaddexp logaddexp2", "f", Cost.HEAVY),
        ElementwiseOp("erf", _erf, 1, "f", Cost.POLYNOMIAL),
        ElementwiseOp(
            "fma", lambda a, b, c: a * b + c, 3, "biuf", Cost.SIMPLE
        ),  # may round only once
        ElementwiseOp("where", np.where, 3, "biuf", Cost.SIMPLE),
    )
}

# The rows that never round: any float type that holds the operands holds the result.
EXACT = {
    *("absolute", "negative", "sign", "copysign", "where", "maximum", "minimum", "fmax", "fmin"),
    *("floor", "ceil", "trunc", "rint", "fmod"),
}

# Shorter code for a row, which is as good for some operands. A rule says for which. Each is
# shorter than those before it.
IMPLEMENTATIONS = {"exp_nonpositive": "exp", "exp_rough": "exp"}

# The functions that reduce and scan, and the names that NumPy gives their reductions.
# On bools, "maximum" is `any` and "minimum" is `all`.
REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}

# How a scatter may combine an element with a value.
SCATTERS = (*REDUCTIONS, "replace")


def identity(function: str, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if function in ("add", "multiply"):
        return dtype.type(function == "multiply")
    least = function == "maximum"
    if kind(dtype) == "f":
        return dtype.type(-math.inf if least else math.inf)
    if dtype == BOOL:
        return np.bool_(not least)
    return dtype.type(np.iinfo(dtype).min if least else np.iinfo(dtype).max)
