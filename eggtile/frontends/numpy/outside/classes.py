"""The attributes of classes, as a traced function sees them."""

import types
from typing import Any

from eggtile.frontends.numpy.outside.packages import is_python, is_users
from eggtile.frontends.numpy.outside.world import World

ABSENT: Any = object()

FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
BUILT_IN_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)


def raw_lookup(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


def lookup(world: World, cls: type, name: str, after: type | None = None) -> Any:
    """The entry of a class or its bases, as the function sees it. `after` is as for `super`."""
    bases = cls.__mro__
    if after:
        bases = bases[bases.index(after) + 1 :]
    for base in bases:
        if (base, name) in world.assigned_in_classes:
            if (entry := world.assigned_in_classes[base, name]) is not ABSENT:
                return entry
        elif base not in world.classes:
            if name in vars(base):
                return vars(base)[name]
        else:
            entries = world.script.step("vars({})", base, label=base.__name__)
            if name not in vars(base):
                world.script.require("{} not in {}", name, entries)
            elif isinstance(entry := vars(base)[name], FIELDS) or name.startswith("__dataclass_"):
                return entry
            else:
                return world.read(world.script.item(entries, name))
    return ABSENT


def names_in(world: World, owner: Any) -> list[str]:
    """`dir` of a class or a module."""
    return list(world.script.require_value(world.script.step("dir({})", owner)))


def note_class(world: World, cls: type) -> None:
    """It comes from outside, so its attributes may change between calls."""
    for kind in (cls, type(cls)):
        world.classes.update(base for base in kind.__mro__ if is_users(base))


def bound(entry: Any, instance: Any, cls: type) -> Any:
    get = getattr(type(entry), "__get__", None)
    return entry if get is None else get(entry, instance, cls)


def is_data_descriptor(entry: Any) -> bool:
    return hasattr(type(entry), "__set__") or hasattr(type(entry), "__delete__")


def is_plain_class(cls: type, *built_in: type) -> bool:
    """Whether its objects have no state but their attributes, and that of these bases."""
    allowed = (object, types.SimpleNamespace, *built_in)
    return (is_users(cls) or cls in allowed or cls.__module__ == "collections") and all(
        is_python(base) or base in allowed for base in cls.__mro__
    )
