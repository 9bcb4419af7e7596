"""Python's tests of truth, which give a traced bool where the value is traced."""

import functools
import operator
from typing import Any

from eggtile.errors import InvalidValue, located
from eggtile.frontends.numpy.allocations.array import AllocatedArray
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.operands import python_scalar, read
from eggtile.frontends.numpy.arrays.selection import Selection
from eggtile.frontends.numpy.arrays.subscripts import is_local
from eggtile.frontends.numpy.control import lists
from eggtile.frontends.numpy.control.choices import OneOf
from eggtile.frontends.numpy.outside.containers import open_container
from eggtile.frontends.requirements import require
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Scalar

_AMBIGUOUS = "the truth value of an array of other than one element is ambiguous"


def truth(value: Any) -> Any:
    kind = type(value)
    if kind is bool:
        return value
    if kind is OneOf:
        return value._map(truth)
    if kind is Selection:
        return truth(value._packed)
    if kind is AllocatedArray:
        return truth(value._operand())
    if kind is list and lists.is_stacked(value):
        return truth(lists.length(value))
    if kind is Dimension and is_local(value):
        return truth(tested if type(tested := value != 0) is bool else python_scalar(read(tested)))
    if kind is not Array:
        return bool(value)
    x = read(value, BOOL)
    if is_of_data(x.size):
        for low, high in (1, x.size), (x.size, 1):
            require(low, high, "value", f"{_AMBIGUOUS}. Use .any() or .all().")
        x = build.reduce("maximum", x, range(x.rank))
    if x.size != 1:
        if x.varies and typical(x.size) > 1:
            value._refuse("the truth of an array", "Use .any() or .all().")
        raise InvalidValue(located(f"{_AMBIGUOUS}. Use .any() or .all()."))
    x = build.reshape(x, ())
    return bool(x.op.bits) if isinstance(x.op, Scalar) else python_scalar(x)


def negation(value: Any) -> Any:
    found = truth(value)
    if type(found) is OneOf:
        return found._map(negation)
    return not found if type(found) is bool else python_scalar(build.map_("invert", read(found)))


def contains(item: Any, container: Any) -> Any:
    """`in`, of a traced number among a few, or of any number in a traced array."""
    if type(container) in (Array, Selection) and container.ndim:
        return truth((container == item).any())
    is_number = type(item) is Array or (type(item) is Dimension and is_local(item))
    if not (is_number and item._scalar and isinstance(container, tuple | list | set | frozenset)):
        return item in container
    tests = (truth(item == other) for other in open_container(container))
    return functools.reduce(operator.or_, tests, False)
