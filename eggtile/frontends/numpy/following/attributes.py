"""Attributes of what the function holds as it is: modules, classes, and objects with no shell."""

import enum
import functools
import types
from collections.abc import Sequence
from typing import Any

from eggtile.errors import Unsupported, UnsupportedAttribute, located
from eggtile.frontends.numpy.allocations.array import AllocatedArray
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import apparent_type
from eggtile.frontends.numpy.arrays.proxies import is_shell, model_of, require_decided
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.outside.classes import (
    ABSENT,
    BUILT_IN_METHODS,
    bound,
    is_data_descriptor,
    lookup,
    raw_lookup,
)
from eggtile.frontends.numpy.outside.functions import Namespace, namespace
from eggtile.frontends.numpy.outside.numbers import as_number
from eggtile.frontends.numpy.outside.packages import OPAQUE
from eggtile.frontends.numpy.outside.world import World


def is_bare(world: World, value: Any) -> bool:
    """Whether it has no shell, though its class is the user's: a named tuple, say."""
    return not world.classes.isdisjoint(type(value).__mro__)


def load(owner: Any, name: str) -> Any:
    require_decided(owner)
    world, kind = current().world, type(owner)
    if issubclass(kind, types.ModuleType):
        return _of_module(world, owner, name)
    if kind is super:
        return _of_super(world, owner, name)
    if issubclass(kind, type) and not world.classes.isdisjoint((*owner.__mro__, kind)):
        return _of_class(world, owner, name)
    if issubclass(kind, BaseException) and (origin := world.origin(owner)):
        return world.read(world.script.attribute(origin, name))
    if is_bare(world, owner):
        return _of_object(world, owner, name)
    if issubclass(kind, Array) and (owner._scalar or name.startswith("__")):
        if name == "__class__":
            return apparent_type(owner)
        getattr(apparent_type(owner), name)  # a scalar has no `__len__`
        if name.startswith("__") and not hasattr(kind, name):
            raise UnsupportedAttribute(located(f"a traced array has no `{name}`"))
    if kind in (Array, AllocatedArray) and name in ("shape", "size", "nbytes"):
        return as_number(world, getattr(owner, name))
    return getattr(owner, name)


def gotten(paths: Sequence[str], owner: Any) -> Any:
    """`operator.attrgetter`."""
    found = tuple(functools.reduce(load, path.split("."), owner) for path in paths)
    return found if len(found) > 1 else found[0]


def store(owner: Any, name: str, value: Any = ABSENT) -> None:
    """With no value, it deletes."""
    require_decided(owner)
    world, kind = current().world, type(owner)
    if issubclass(kind, types.ModuleType):
        names = _namespace(world, owner)
        names.watch(name)
        if value is ABSENT:
            load(owner, name)
            del names.names[name]
        else:
            names.names[name] = value
    elif issubclass(kind, type) and owner in world.classes:
        world.assigned_in_classes[owner, name] = value
        world.later(*((delattr, owner, name) if value is ABSENT else (setattr, owner, name, value)))
    elif issubclass(kind, enum.Enum) or (issubclass(kind, BaseException) and world.origin(owner)):
        raise _unsupported(f"assigning to an attribute of {owner!r}")
    elif value is ABSENT:
        delattr(owner, name)
    elif is_bare(world, owner) and not isinstance(
        setter := lookup(world, kind, "__setattr__"), BUILT_IN_METHODS
    ):
        bound(setter, owner, kind)(name, value)
    elif is_bare(world, owner) and is_data_descriptor(raw_lookup(kind, name)):
        entry = lookup(world, kind, name)
        type(entry).__set__(entry, owner, value)
    else:
        setattr(owner, name, value)


def _namespace(world: World, module: types.ModuleType) -> Namespace:
    if _is_library(module):
        raise _unsupported(f"assigning to an attribute of {module.__name__}")
    return namespace(world, world.script.step("vars({})", module, label=module.__name__))


def _is_library(module: types.ModuleType) -> bool:
    return module.__name__.partition(".")[0].lstrip("_") in OPAQUE


def _of_module(world: World, module: types.ModuleType, name: str) -> Any:
    script = world.script
    if _is_library(module):
        owner = script.constant(module)
        owner.label = module.__name__
        found = script.attribute(owner, name)
        # `np.pi` is no input.
        return script.require_value(found) if type(found.value) is float else world.read(found)
    if name == "__dict__":
        raise _unsupported(f"taking all the variables of {module.__name__}")
    names = _namespace(world, module)
    if (value := names.load(name)) is not ABSENT:
        return value
    if (fallback := names.load("__getattr__")) is not ABSENT:
        return fallback(name)
    return getattr(module, name)


def _of_super(world: World, proxy: Any, name: str) -> Any:
    owner, cls = proxy.__self__, proxy.__self_class__
    if (entry := lookup(world, cls, name, after=proxy.__thisclass__)) is ABSENT:
        return getattr(proxy, name)
    if is_shell(owner):
        return model_of(owner).bound(entry)
    return bound(entry, None if owner is cls else owner, cls)


def _of_class(world: World, cls: type, name: str) -> Any:
    meta = type(cls)
    if name == "__dict__":
        return world.read(world.script.step("dict(vars({}))", cls, label=cls.__name__))
    entry = ABSENT if is_data_descriptor(raw_lookup(meta, name)) else lookup(world, cls, name)
    return _inherited(world, cls, name) if entry is ABSENT else bound(entry, None, cls)


def _of_object(world: World, owner: Any, name: str) -> Any:
    kind = type(owner)
    entries = object.__getattribute__(owner, "__dict__") if kind.__dictoffset__ else {}
    if issubclass(kind, enum.Enum) and (name in entries or name == "value"):
        return world.read(world.script.attribute(world.script.constant(owner), name))
    if name in entries and not is_data_descriptor(raw_lookup(kind, name)):
        return entries[name]
    return _inherited(world, owner, name)


def _inherited(world: World, owner: Any, name: str) -> Any:
    kind = type(owner)
    if (entry := lookup(world, kind, name)) is not ABSENT:
        return bound(entry, owner, kind)
    if (fallback := lookup(world, kind, "__getattr__")) is not ABSENT:
        return bound(fallback, owner, kind)(name)
    raise AttributeError(f"{getattr(owner, '__name__', kind.__name__)!r} has no attribute {name!r}")


def _unsupported(what: str) -> Unsupported:
    return Unsupported(located(f"{what} is not supported. Do that outside the jitted function."))
