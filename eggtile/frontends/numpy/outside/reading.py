"""Which stand-in a value gets, and what the script then requires of it."""

import datetime
import enum
import functools
import inspect
import numbers
import operator
import pathlib
import re
import sys
import types
import weakref
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.constants import is_constant
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import native, refusal_of_array_like
from eggtile.frontends.numpy.arrays.proxies import Proxy, Shell
from eggtile.frontends.numpy.library import Step
from eggtile.frontends.numpy.library.draws import is_generator
from eggtile.frontends.numpy.outside import functions, opaque, questions
from eggtile.frontends.numpy.outside.classes import is_plain_class, note_class
from eggtile.frontends.numpy.outside.containers import CONTAINERS, LONG, PLAIN, Container, are_plain
from eggtile.frontends.numpy.outside.functions import Callee, Transparent
from eggtile.frontends.numpy.outside.layouts import ARRAYS
from eggtile.frontends.numpy.outside.numbers import NUMBERS, Number
from eggtile.frontends.numpy.outside.objects import ObjectModel
from eggtile.frontends.numpy.outside.packages import OPAQUE, is_python, is_trusted, package_of
from eggtile.frontends.numpy.outside.script import Variable
from eggtile.frontends.numpy.outside.world import World
from eggtile.ir.dtypes import WITH_COMPLEX
from eggtile.ir.limits import MAX_NESTING, too_deep

# Immutable, and so fit to be constants of a trace and of its script.
VALUES: Any = (
    types.NoneType | bool | int | float | str | bytes | range | numbers.Number | np.generic
    | np.dtype | pathlib.PurePath | datetime.date | datetime.time | datetime.timedelta | re.Pattern
    | types.EllipsisType | types.NotImplementedType
)  # fmt: skip
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_IDENTITIES = (types.ModuleType, types.CodeType, np.ufunc, type(np.sum), *_GETTERS)
_ARRAY_PROTOCOLS = ("__cuda_array_interface__", "__dlpack__")
_CACHE = type(functools.cache(abs))


class AlreadyTraced(BaseException):
    """An argument is a traced array. No `except` of the user's is to catch this."""


def stand_in(world: World, variable: Variable) -> Any:
    value, script = variable.value, world.script
    kind = type(value)
    if issubclass(kind, Array | Proxy | Shell):
        if variable.argument and world.mode != "inline":
            raise AlreadyTraced
        return script.require_identity(variable)
    if kind in NUMBERS:
        return _number(world, variable)
    if issubclass(kind, BaseException):  # `raise` takes no shell
        return world.stands_for(variable, script.require_identity(variable))
    if issubclass(kind, type | enum.Enum):
        note_class(world, value if issubclass(kind, type) else kind)
        return script.require_identity(variable)
    if issubclass(kind, VALUES) and not issubclass(kind, np.void) and not is_plain_class(kind):
        note_class(world, kind)
        return script.require_value(variable)
    is_foreign = any(inspect.getattr_static(value, name, None) for name in _ARRAY_PROTOCOLS)
    if kind in ARRAYS or (is_foreign and world.inputs.on_device and world.inputs.on_device(value)):
        return _array(world, variable)
    is_sparse = kind.__module__.startswith("scipy.sparse")
    if variable.argument and not is_sparse and (refusal := refusal_of_array_like(value)):
        raise refusal
    if variable.argument and is_foreign:
        raise Unsupported(
            located(
                f"an argument of type {kind.__name__} is not supported. Pass a NumPy array, or an "
                "array on a GPU to a function that is jitted for one."
            )
        )
    if is_fixed(value):
        return script.require_identity(variable)
    script.require_type(variable)
    note_class(world, kind)
    if issubclass(kind, tuple | frozenset):
        return world.stands_for(variable, _immutable(world, variable))
    if (rebuilt := _rebuilt(world, variable)) is not None:
        return world.stands_for(variable, rebuilt)
    return world.once(variable, lambda: _shell(world, variable))


def is_fixed(value: Any) -> bool:
    """Whether it is a part of a library, such as a function or `np.mgrid`, and so never changes."""
    kind = type(value)
    if issubclass(kind, (*_IDENTITIES, Step)):
        return True
    if kind is types.FunctionType:
        wrapped = getattr(value, "__wrapped__", None)
        return package_of(value) in OPAQUE and (wrapped is None or is_trusted(wrapped))
    if not is_trusted(value) or is_generator(value) or issubclass(kind, Transparent):
        return False
    if hasattr(kind, "__self__"):
        return isinstance(value.__self__, types.ModuleType | types.NoneType)
    if kind in (property, staticmethod, classmethod) or package_of(kind) == "functools":
        return kind is _CACHE
    if hasattr(kind, "__get__") or package_of(kind) in ("typing", "eggtile", "types"):
        return kind is not types.SimpleNamespace
    home = sys.modules.get(kind.__module__) if kind.__module__ != "builtins" else None
    return kind in (types.GenericAlias, types.UnionType) or (
        home is not None and any(value is member for member in list(vars(home).values()))
    )


def _number(world: World, variable: Variable) -> Any:
    value, kind, inputs = variable.value, type(variable.value), world.inputs
    if variable.argument and _is_input(world, value):
        world.script.require_type(variable)
        return world.stands_for(variable, inputs.traced(variable, pinnable=False))
    if world.mode != "call" or kind is bool:
        varies = False
    elif kind is int:
        varies = inputs.changing.is_changing(variable, variable in world.parameters)
    else:
        varies = not inputs.is_pinned(variable)
    if not varies:
        return world.script.require_value(variable)
    return Number(world, variable, roots=(variable,) if kind is int else ())


def _is_input(world: World, number: Any) -> bool:
    """Of an argument: whether it is traced from the start."""
    if world.mode == "snapshot":
        return isinstance(number, float | complex | np.generic)
    return world.mode == "call" and isinstance(number, np.generic)


def _array(world: World, variable: Variable) -> Any:
    value, inputs, script = variable.value, world.inputs, world.script
    on_host = type(value) in ARRAYS
    if on_host and is_constant(value) and not (variable.argument and world.mode == "snapshot"):
        reference = weakref.ref(value)
        script.references.append(reference)
        script.require("{} is {}() is not None", variable, reference)
        return world.stands_for(variable, value)
    is_input = world.mode != "inline" and (variable.argument or world.mode == "call")
    if on_host and not (is_input and variable.argument):
        if value.dtype.hasobject:
            return world.once(variable, lambda: opaque.Opaque(world, type(value), variable).shell)
        if not is_input or inputs.is_pinned(variable) or native(value) not in WITH_COMPLEX.values():
            return world.stands_for(variable, inputs.pin(variable, guarded=world.mode == "call"))
    if not is_input:
        raise Unsupported(
            located(f"`{variable.label}` is on a GPU, so a program must take it as an argument")
        )
    return world.stands_for(variable, inputs.traced(variable, on_host and not variable.argument))


def _immutable(world: World, variable: Variable) -> Any:
    value, script = variable.value, world.script
    kind = type(value)
    is_table = len(value) > LONG and not variable.argument
    is_struct = not is_python(kind) and kind is not tuple  # as `sys.float_info` is
    if (is_table or is_struct) and are_plain(value, (*PLAIN, float)):
        return script.require_identity(variable) if is_struct else script.require_value(variable)
    if variable.label.count(".") > 2 * MAX_NESTING:
        raise too_deep()
    items = (
        script.step("tuple({})", variable, label=variable.label) if kind is not tuple else variable
    )
    items.argument = variable.argument
    script.require("len({}) == {}", items, len(value))
    base = tuple if issubclass(kind, tuple) else frozenset
    return base.__new__(kind, [world.read(script.item(items, i)) for i in range(len(value))])


def _rebuilt(world: World, variable: Variable) -> Any:
    """What only holds others, again with their stand-ins. None if it is no such thing."""

    def part(name: str) -> Any:
        found = world.script.attribute(variable, name)
        if name == "__self__":
            found.label = "self"
        return world.read(found)

    value, kind = variable.value, type(variable.value)
    if kind is slice:
        return slice(part("start"), part("stop"), part("step"))
    if kind is functools.partial or kind is functools.partialmethod:
        return kind(part("func"), *part("args"), **part("keywords"))
    if kind is property:
        return kind(part("fget"), part("fset"), part("fdel"))
    if kind is staticmethod or kind is classmethod:
        return kind(part("__func__"))
    if kind is functools.cached_property:
        made = kind(part("func"))
        made.attrname = part("attrname")
        return made
    if kind is types.MethodType and package_of(value.__func__) not in OPAQUE:
        return kind(part("__func__"), part("__self__"))
    is_bound = kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
    if is_bound and not isinstance(value.__self__, types.ModuleType | types.NoneType):
        return getattr(part("__self__"), part("__name__"))
    return None


def _shell(world: World, variable: Variable) -> Any:
    value, kind = variable.value, type(variable.value)
    if kind is types.FunctionType:
        make = functions.decorated if package_of(value) in OPAQUE else functions.copied
        return Callee(world, variable, lambda: make(world, variable)).shell
    if issubclass(kind, Transparent):
        inner = functools.partial(world.script.attribute, variable, "_fn")
        return Callee(world, variable, lambda: world.follow(world.read(inner()))).shell
    if kind is _CACHE:
        call = functools.partial(questions.cached, world, variable)
        return Callee(world, variable, lambda: call).shell
    if issubclass(kind, CONTAINERS) and is_plain_class(kind, *CONTAINERS):
        return Container(world, variable).shell
    if is_plain_class(kind):
        return ObjectModel(world, kind, variable).shell
    if world.inputs.is_pinned(variable) and (copy := questions.pinned(world, variable)) is not None:
        return copy
    return opaque.Opaque(world, kind, variable).shell
