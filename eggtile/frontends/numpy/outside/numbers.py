"""Stand-ins for numbers. Arithmetic among them is a step of the script, so it is Python's own.

One becomes an input where it meets an array. Where its value is needed, as by `if self.t > 1`, the
script requires only that value: the comparison's, and not that of `self.t`.

An int has a stand-in once it keeps changing (`changing.py`), and so has a size that does.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.proxies import IN_PLACE, Proxy, operands
from eggtile.frontends.numpy.arrays.runtime_int import RuntimeInt
from eggtile.frontends.numpy.arrays.state import count_operation
from eggtile.frontends.numpy.outside.script import Variable
from eggtile.frontends.numpy.outside.world import World
from eggtile.ir.dims import Dim, Polynomial
from eggtile.ir.dtypes import INT64, WITH_COMPLEX, DType, kind

NUMBERS = (float, int, bool, complex, *(dtype.type for dtype in WITH_COMPLEX.values()))

_POLYNOMIAL = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos)
_DEEPEST = 32  # steps of arithmetic, past which a size gets a name of its own


class Number(Proxy):
    """`roots` are the changing ints and sizes that it is computed from.

    An int's `_formula` says how, if by + - *, so that `x[i : i + 32]` is known to be 32 long.
    """

    __slots__ = ("_array", "_depth", "_formula", "_roots", "_variable", "_world")

    def __init__(self, world: World, variable: Variable, roots: tuple[Variable, ...]) -> None:
        world.script.require_type(variable)
        world.stands_for(variable, self)
        if roots or type(variable.value) is int:
            world.inputs.changing.derived.add(variable.path)
        self._world, self._variable, self._roots = world, variable, roots
        self._array: Array | None = None
        self._formula: Dim | tuple[Any, ...] | None = None  # a size, or a function and operands
        self._depth = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._variable.value)

    def _operand(self) -> Any:
        inputs, variable = self._world.inputs, self._variable
        if self.__class__ is int and not inputs.changing.is_operand(variable):
            return self._value()
        if self._array is None:
            if self.__class__ is int:
                self._array = RuntimeInt(self, inputs.converted(variable, INT64))
            else:
                self._array = inputs.traced(variable, pinnable=True)
            self._world.stands_for(variable, self._array)
        return self._array

    _destination = _operand

    def _value(self) -> Any:
        changing = self._world.inputs.changing
        changing.need(self._variable, self._variable.value, self._roots)
        changing.require(self._terms())
        return self._world.script.require_value(self._variable)

    def _fix(self) -> NoReturn:
        self._world.inputs.changing.fix(self._variable)

    def _as(self, dtype: DType) -> Array:
        """An int in this dtype. What NumPy does with one that does not fit depends on its value."""
        if kind(dtype) in "fc":
            high = int(np.finfo(dtype if dtype.kind in "fc" else np.float32).max)
            low = -high
        else:
            limits = np.iinfo(INT64 if kind(dtype) == "b" else dtype)
            low, high = int(limits.min), int(limits.max)
        if not self._world.script.holds("{} <= {} <= {}", low, self._variable, high):
            self._fix()
        return self._world.inputs.converted(self._variable, dtype)

    def _is_index(self, extent: Polynomial) -> bool:
        """Whether the script can see to it that it is in range on such an axis. It then does."""
        length = as_number(self._world, extent)
        if isinstance(length, Dim):
            return False
        bound = length._variable if type(length) is Number else length
        if not self._world.script.holds("-{1} <= {0} < {1}", self._variable, bound):
            self._fix()
        return True

    def _size(self) -> Polynomial:
        """An int as a size, in named dimensions."""
        inputs = self._world.inputs
        if isinstance(self._formula, Dim):
            return self._formula
        if self._formula:
            function, *args = self._formula
            size: Polynomial = function(*(x._size() if type(x) is Number else x for x in args))
            return size
        # On a GPU, there is no array of no elements to bind a name by.
        named = None if inputs.on_device else inputs.changing.size(self._variable, self._roots)
        if named is None:
            return int(self._value())
        inputs.bind(named)
        return named

    def _terms(self) -> list[Variable]:
        """Those that it is a polynomial in."""
        if isinstance(self._formula, Dim):
            return list(self._roots)
        if not self._formula:
            return [self._variable]
        return [term for x in self._formula if type(x) is Number for term in x._terms()]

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
        answer = self._world.script.holds("{}", self._variable)
        self._world.inputs.changing.need(self._variable, answer, self._roots)
        return answer

    def __getitem__(self, index: Any) -> Any:
        return self._operand()[index] if isinstance(self, np.generic) else self._value()[index]

    def __copy__(self) -> "Number":
        return self

    def __deepcopy__(self, memo: object) -> "Number":
        return self

    __iter__ = None


def as_number(world: World, size: Any) -> Any:
    """A size, or a shape, in the script's numbers wherever its names are not those of `dims`."""
    if type(size) is tuple:
        return tuple(as_number(world, n) for n in size)
    dim = size._dim if type(size) is Dimension and size._weak else size
    changing = world.inputs.changing
    if type(dim) is not Dim or (sources := changing.sources(dim)) is None:
        return size
    number = Number(world, changing.computed(dim, sources), tuple(sources))
    number._formula = dim
    return number


def _is_scalar(x: Any) -> bool:
    return type(x) is Number or type(x) in NUMBERS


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
    numbers = [x for x in args if type(x) is Number]
    roots = tuple(dict.fromkeys(root for x in numbers for root in x._roots))
    if type(result.value) not in NUMBERS:
        return world.read(result)
    number = Number(world, result, roots)
    if type(result.value) is not int:
        return number._value() if world.inputs.is_pinned(result) else number
    depth = 1 + sum(x._depth for x in numbers)
    if function in _POLYNOMIAL and all(x.__class__ is int for x in args) and depth <= _DEEPEST:
        number._formula, number._depth = (function, *args), depth
    return number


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
