"""Calling the functions of `routines.py` from an operator, as library steps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import as_int
from eggtile.frontends.numpy.arrays.operands import as_array
from eggtile.frontends.numpy.library import Step, call
from eggtile.frontends.numpy.library.arguments import Arguments, HasTerm
from eggtile.frontends.numpy.library.probing import ResultType, Signature
from eggtile.frontends.onnx import routines
from eggtile.frontends.onnx.known import is_constant, values
from eggtile.ir.dtypes import DType
from eggtile.ir.library import Kept, Term

COUNT = "count"  # in a result's shape, the extent that the function decides

Type = tuple[DType, Sequence[Any]]


def stepped(function: Callable[..., Any], args: Sequence[Any], *types: Type) -> Any:
    """The function's result, or its tuple of them. Of constants, it is called at import."""
    if not all(is_constant(x) for x in args if isinstance(x, Array)):
        return _step(function, args, types)
    made = function(*(values(x, "an operand")[()] if isinstance(x, Array) else x for x in args))
    return tuple(map(as_array, made)) if isinstance(made, tuple) else as_array(made)


def drawn(method: str, shape: Sequence[Any], dtype: DType, seed: float | None) -> Any:
    """By that method of NumPy's `Generator`, anew at each call."""
    source = None if seed is None else _Seeded(int(seed) % 2**32)
    args = source, method, tuple(map(as_int, shape)), dtype.name
    return _step(routines.drawn, args, [(dtype, shape)])


def _step(function: Callable[..., Any], args: Sequence[Any], types: Sequence[Type]) -> Any:
    results = [ResultType(dtype.name, (*shape,), (*range(len(shape)),)) for dtype, shape in types]
    example = (np.empty(0),) * len(types) if len(types) > 1 else np.empty(0)
    return call(Step(function, None), args, {}, Signature(example, results, {COUNT: 0}))


class _Seeded(HasTerm):
    """A generator that each program has to itself, and that goes on from call to call."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def _as_term(self, arguments: Arguments) -> Term:
        maker = arguments.term(Step(routines.generator, None))
        return Kept(arguments.applied(maker, [self.seed], {}))
