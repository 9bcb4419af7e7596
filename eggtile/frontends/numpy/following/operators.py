"""Operators and subscripts, where Python's and NumPy's protocols would not bring them to us."""

import functools
import operator
from typing import Any

import numpy as np

from eggtile.frontends.numpy import library
from eggtile.frontends.numpy.allocations.array import adopted, invoke
from eggtile.frontends.numpy.allocations.routing import holds_traced
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import apparent_type, python_scalar
from eggtile.frontends.numpy.arrays.proxies import IN_PLACE, is_shell, require_decided
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import aliases, lists
from eggtile.frontends.numpy.control.choices import OneOf
from eggtile.frontends.numpy.control.kinds import tag_of
from eggtile.frontends.numpy.following.attributes import is_bare
from eggtile.frontends.numpy.library.arguments import needs_step
from eggtile.frontends.numpy.outside.classes import bound, lookup
from eggtile.frontends.numpy.outside.containers import open_container
from eggtile.frontends.numpy.outside.numbers import Number
from eggtile.ir import build

_GRIDS = {type(x) for x in (np.mgrid, np.ogrid, np.r_, np.c_)}


def special(value: Any, name: str) -> Any:
    """The method that Python would call, followed. None unless a class of the user's has it."""
    world, kind = current().world, type(value)
    if is_bare(world, value) and is_shell(entry := lookup(world, kind, name)):
        return bound(entry, value, kind)
    return None


def binary(name: str, a: Any, b: Any) -> Any:
    plain = name.removeprefix("i")
    candidates = [(a, method, b) for method in dict.fromkeys([name, plain])]
    if not isinstance(a, Array | np.ndarray | np.generic):  # which take any operand
        candidates.append((b, f"r{plain}", a))
    for owner, method, other in candidates:
        found = special(owner, f"__{method}__")
        if found and (value := found(other)) is not NotImplemented:
            return value
    if name in IN_PLACE and needs_step([a, b], holds_traced):
        return library.call(getattr(operator, f"__{name}__"), (a, b), {})
    if type(a) in (list, str):
        b = open_container(b)
    if type(a) is str and plain == "mod":
        return _formatted(a, b)
    value = getattr(operator, f"__{name}__")(a, b)
    return value if value is a else adopted(value)


def _formatted(text: str, values: Any) -> str:
    fields = values if type(values) is tuple else [values]
    for value in fields:
        if isinstance(value, Array):
            value._refuse_text()
    return str(text % values)


def negative(value: Any) -> Any:
    found = special(value, "__neg__")
    return found() if found else adopted(-value)


def identical(a: Any, b: Any) -> Any:
    """Two paths may lead to one object at one call, and to two at another."""
    world = current().world
    for one, other in (a, b), (b, a):
        if type(one) is OneOf:
            return one._map(functools.partial(identical, other))
    if a is b or a is None or b is None:
        return a is b
    aliases.require_known_identity(a, b)
    first, second = world.origin(a), world.origin(b)
    if first and second:
        return bool(world.script.holds("{} is {}", first, second))
    if any(type(x) is Array and x._place.tag for x in (a, b)) and Array is type(a) is type(b):
        return python_scalar(build.map_("equal", tag_of(a._place), tag_of(b._place)))
    for one, other in (a, b), (b, a):
        if type(other) is bool and type(one) is Array and one._weak and one.dtype.kind == "b":
            return one == other
    if Number in (type(a), type(b)) and not any(isinstance(x, Array) for x in (a, b)):
        return bool(world.script.holds("{} is {}", first or a, second or b))
    return False


class _Subject:
    """A traced array in a class pattern, which asks for the class of the real one."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return apparent_type(self.array)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.array, name)


def subject(value: Any) -> Any:
    require_decided(value)
    return _Subject(value) if issubclass(type(value), Array) else value


def matched(parts: tuple[Any, ...] | None) -> Any:
    return parts and tuple(x.array if type(x) is _Subject else x for x in parts)


class _PlainSubscripts:
    """A plain array, or np.mgrid or its kin, whose subscript may be traced."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, index: Any) -> Any:
        if type(self.value) in _GRIDS:
            return invoke(type(self.value).__getitem__, self.value, index)
        return invoke(operator.getitem, self.value, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        invoke(operator.setitem, self.value, index, value)


class _BareSubscripts:
    """An object with no shell, whose class may have subscripts of its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def _method(self, name: str) -> Any:
        return special(self.value, name) or getattr(self.value, name)

    def __getitem__(self, index: Any) -> Any:
        return self._method("__getitem__")(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._method("__setitem__")(index, value)


class _ListSubscripts:
    """A list or a tuple, whose subscript may be traced, or which may hold a run."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def _is_plain(self, index: Any) -> bool:
        has_run = current().loops.has_runs and lists.is_stacked(self.value)
        return not (has_run or lists.is_position(index))

    def __getitem__(self, index: Any) -> Any:
        if self._is_plain(index):
            return self.value[index]
        return lists.item(open_container(self.value), index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_plain(index) or type(self.value) is not list:
            self.value[index] = value
        else:
            lists.assign(self.value, index, value)


def container(value: Any) -> Any:
    kind = type(value)
    if kind is list or kind is tuple or (is_shell(value) and value.__class__ is list):
        return _ListSubscripts(value)
    if kind is np.ndarray or kind is np.memmap or kind in _GRIDS:
        return _PlainSubscripts(value)
    return _BareSubscripts(value) if is_bare(current().world, value) and kind is not type else value
