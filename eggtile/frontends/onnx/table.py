"""The table of operators.

An operator is a function of traced arrays. It takes the node's inputs in order, with None for one
that is left out, and its attributes by name. So an attribute that later became an input is one
parameter. If it has a parameter `opset` or `outputs`, it is told the version, or how many results
are wanted. A sequence is a list, and several results are a tuple. `NotImplemented` leaves the node
to the function that the standard defines it by, as with an operator that is not in the table.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.ir.dtypes import FLOAT32, HALVES, DType

F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def up_to(count: int, inputs: Sequence[Any]) -> list[Any]:
    """So many inputs, with None for those that the node leaves off."""
    return [*inputs, *[None] * count][:count]


def cast(x: Any, dtype: DType) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def wide(x: Any) -> Any:
    """16-bit floats as float32, and anything else as it is."""
    return x.astype(FLOAT32) if isinstance(x, Array) and x.dtype in HALVES else x


def rounded_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a formula whose results have its first input's dtype: it works on `wide` inputs."""

    @functools.wraps(function)
    def widened(*inputs: Any, **attributes: Any) -> Any:
        made, dtype = function(*map(wide, inputs), **attributes), inputs[0].dtype
        return tuple(cast(y, dtype) for y in made) if isinstance(made, tuple) else cast(made, dtype)

    return widened
