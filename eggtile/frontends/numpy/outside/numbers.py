"""Stand-ins for numbers. Arithmetic among them is a step of the script, so it is Python's own.

One becomes an input where it meets an array. Where its value is needed, as by `if self.t > 1`, the
script requires only that value: the comparison's, and not that of `self.t`.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.proxies import IN_PLACE, Proxy, operands
from eggtile.frontends.numpy.arrays.state import count_operation
from eggtile.frontends.numpy.outside.script import Variable
from eggtile.frontends.numpy.outside.world import World
from eggtile.ir.dtypes import BY_NAME

NUMBERS = (float, int, bool, *(dtype.type for dtype in BY_NAME.values()))


class Number(Proxy):
    __slots__ = ("_array", "_variable", "_world")

    def __init__(self, world: World, variable: Variable) -> None:
        world.script.require_type(variable)
        self._world, self._variable = world, variable
        self._array: Array | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._variable.value)

    def _operand(self) -> Any:
        """An int keeps its value, since NumPy looks at that to choose a dtype or a shape."""
        if self.__class__ is int:
            return self._value()
        if self._array is None:
            self._array = self._world.inputs.traced(self._variable, pinnable=True)
            self._world.stands_for(self._variable, self._array)
        return self._array

    _destination = _operand

    def _value(self) -> Any:
        return self._world.script.require_value(self._variable)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._variable.value, name)
        if callable(found):
            method = getattr(self.__class__, name)
            return lambda *args, **kwargs: compute(method, self, *args, **kwargs)
        return self._world.read(self._world.script.attribute(self._variable, name))

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(self._value(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if is_arithmetic(inputs, kwargs):
            return compute(function, *inputs)
        return function(*operands(inputs), **operands(kwargs))

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return function(*operands(args), **operands(kwargs))

    def __bool__(self) -> bool:
        return self._world.script.holds("{}", self._variable)

    def __getitem__(self, index: Any) -> Any:
        return self._operand()[index] if isinstance(self, np.generic) else self._value()[index]

    def __copy__(self) -> "Number":
        return self

    def __deepcopy__(self, memo: object) -> "Number":
        return self

    __iter__ = None


def _is_scalar(x: Any) -> bool:
    return type(x) is Number or type(x) in NUMBERS or type(x) is complex


def is_arithmetic(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """Whether a call's arguments are numbers, of which some are stand-ins."""
    return not kwargs and Number in map(type, args) and all(map(_is_scalar, args))


def compute(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    world = next(x._world for x in args if type(x) is Number)
    count_operation()
    if kwargs or not all(_is_scalar(x) or isinstance(x, type | np.dtype | str) for x in args):
        return getattr(args[0]._operand(), function.__name__)(*args[1:], **kwargs)
    given = [x._variable if type(x) is Number else x for x in args]
    label = next(x.label for x in given if type(x) is Variable)
    template = "{}(" + ", ".join(["{}"] * len(args)) + ")"
    result = world.script.step(template, function, *given, label=label)
    if type(result.value) in NUMBERS and not world.inputs.is_pinned(result):
        return world.stands_for(result, Number(world, result))
    return world.read(result)


def _binary(name: str, function: Callable[[Any, Any], Any], reflected: bool = False) -> None:
    def method(self: Number, other: Any) -> Any:
        pair = (other, self) if reflected else (self, other)
        if _is_scalar(other):
            return compute(function, *pair)
        if isinstance(other, Array | np.ndarray):
            return function(*operands(pair))
        if type(other).__module__ in ("fractions", "decimal", "datetime"):
            return function(*(self._value() if x is self else x for x in pair))
        return NotImplemented

    setattr(Number, f"__{name}__", method)


def _unary(function: Any) -> None:
    setattr(Number, f"__{function.__name__}__", lambda *args: compute(function, *args))


def _needing_value(function: Any) -> None:
    def method(self: Number, *args: Any) -> Any:
        return function(self._value(), *args)

    setattr(Number, f"__{function.__name__}__", method)


for _name in IN_PLACE:
    _binary(_name, getattr(operator, f"__{_name}__"))
    _binary(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _binary(_name, getattr(operator, _name))
_binary("divmod", divmod)
_binary("rdivmod", divmod, reflected=True)
_function: Any
for _function in (operator.neg, operator.pos, operator.invert, abs, round):
    _unary(_function)
for _function in (math.floor, math.ceil, math.trunc):
    _unary(_function)
for _function in (operator.index, int, float, complex, hash, repr, str, format):
    _needing_value(_function)
