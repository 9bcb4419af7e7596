"""The table of operators, and what their definitions share.

A definition takes its operator's arguments, with traced arrays for tensors. If it has a parameter
`like`, that is given an array of the result's shape and dtype, or a list of them. If it has
`examples`, that is given the arguments as the graph has them, with strides. Results are cast to
the dtypes that PyTorch worked out. One of several may be a function, to be called if it is used.
No definition writes to an argument.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

from eggtile.errors import Unsupported
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.operands import cast, new_array, read
from eggtile.ir import build
from eggtile.ir.dtypes import DType, carrier

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Definition:
    function: Callable[..., Any]
    parameters: frozenset[str]


# By "name.overload", or by "name" for all its overloads. Outside `aten`, by "namespace::name".
DEFINITIONS: dict[str, Definition] = {}


def defines(names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        parameters = (
            () if isinstance(function, np.ufunc) else inspect.signature(function).parameters
        )
        definition = Definition(function, frozenset(parameters))
        DEFINITIONS.update(dict.fromkeys(names.split(), definition))
        return function

    return register


def name_of(target: Any) -> str:
    """Of an ATen operator, without its overload. Nothing else has one."""
    schema = getattr(target, "_schema", None)
    return "" if schema is None else str(schema.name).removeprefix("aten::")


def definition_of(target: Any) -> Definition | None:
    name = name_of(target)
    if not name or target._schema.is_mutable:
        return None
    return DEFINITIONS.get(f"{name}.{target._overloadname}") or DEFINITIONS.get(name)


def decline(what: str) -> NoReturn:
    """Leave this use of the operator to PyTorch."""
    raise Unsupported(f"{what} is not supported")


def to(x: Any, dtype: DType) -> Any:
    """An array or a number as an array of this dtype. An integer that does not fit wraps around."""
    if not isinstance(x, Array):
        with np.errstate(all="ignore"):
            return new_array(build.scalar(x, dtype))
    if x.dtype == dtype and not x._scalar:
        return x
    return new_array(cast(x._place.read(), dtype))


def wide(x: Any) -> Any:
    """In the type that PyTorch computes in. None stays None."""
    return None if x is None else to(x, carrier(x.dtype))


def is_number(x: Any) -> bool:
    """Whether it is, or stands for, a Python number."""
    return not isinstance(x, Array) or x._weak or isinstance(x, Dimension)


def filled(shape: Sequence[Any], value: Any, dtype: DType) -> Any:
    return np.broadcast_to(to(value, dtype), tuple(shape))


def count_to(n: Any) -> Any:
    """0 to n - 1, in int64."""
    return new_array(build.iota(getattr(n, "_dim", n)))


def along(x: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis of an array of this rank."""
    return x.reshape([x.size if a == axis % rank else 1 for a in range(rank)])


def fresh(x: Any) -> Any:
    """A copy that may be written to."""
    return new_array(read(x))


def axes_of(dims: Any, rank: int) -> tuple[int, ...]:
    """PyTorch's `dim`: none means all, and a tensor of no axes takes 0 and -1."""
    dims = [dims] if isinstance(dims, int) else dims or range(rank)
    return tuple(sorted(d % rank for d in dims)) if rank else ()


def each(values: Any, count: int) -> tuple[Any, ...]:
    """A value for each spatial axis, where one may stand for all."""
    given = tuple(values) if isinstance(values, list | tuple) else (values,)
    return given * count if len(given) == 1 else given
