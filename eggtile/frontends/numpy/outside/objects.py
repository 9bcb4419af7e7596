"""Stand-ins for objects, and Python's rules for attributes on them.

The function holds a `Shell`, an empty proxy which claims the object's class and passes all that is
done with it to an `ObjectModel`. So the object's methods, properties and operators are followed
wherever they are called from. An object that the function makes is a shell too, until a call's
script builds the real one.
"""

import functools
import inspect
import types
from collections.abc import Mapping
from typing import Any, NoReturn

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import OUTSIDE, UNBOUND, Slot
from eggtile.frontends.numpy.arrays.operands import refusal_of_array_like
from eggtile.frontends.numpy.arrays.proxies import is_shell, model_of
from eggtile.frontends.numpy.arrays.state import current, require_one_way
from eggtile.frontends.numpy.outside.classes import (
    ABSENT,
    BUILT_IN_METHODS,
    FIELDS,
    bound,
    is_data_descriptor,
    is_plain_class,
    lookup,
    names_in,
    raw_lookup,
)
from eggtile.frontends.numpy.outside.packages import is_python, unknown
from eggtile.frontends.numpy.outside.script import Variable
from eggtile.frontends.numpy.outside.shells import shell_type
from eggtile.frontends.numpy.outside.trees import is_record
from eggtile.frontends.numpy.outside.world import World


def _refuse(name: str) -> NoReturn:
    raise unknown(name)


class ObjectModel:
    """An object's attributes. It has no `variable` if the function made it."""

    def __init__(self, world: World, cls: type, variable: Variable | None) -> None:
        self.world, self.cls, self.variable = world, cls, variable
        self.fields: dict[str, Any] = {}  # that were assigned to, or deleted if ABSENT
        self._found: dict[str, Variable] = {}
        # The instance's `__dict__`, which holds its attributes once the function has it.
        self.dict: Any = {} if variable is None and cls.__dictoffset__ else None
        self.shell: Any = object.__new__(shell_type(cls))
        object.__setattr__(self.shell, "_model", self)

    # ---- What the shell is asked

    def special(self, name: str) -> Any:
        return self.bound(lookup(self.world, self.cls, name))

    def getattr(self, name: str) -> Any:
        if name == "__class__":
            return self.cls
        try:
            return self._overridden("__getattribute__")(name)
        except AttributeError:
            if (fallback := lookup(self.world, self.cls, "__getattr__")) is ABSENT:
                raise
        return self.bound(fallback)(name)

    def setattr(self, name: str, value: Any) -> None:
        self._overridden("__setattr__")(name, value)

    def delattr(self, name: str) -> None:
        self._overridden("__delattr__")(name)

    def contents(self) -> Any:
        """What to give NumPy in its place."""
        is_data = raw_lookup(self.cls, "__array__") is not ABSENT and not refusal_of_array_like(
            self.shell
        )
        return self.special("__array__")() if is_data else self.shell

    def ask(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """The result of a library's call on the object, or NotImplemented if it is to be made."""
        return NotImplemented

    def built_in(self, method: Any) -> Any:
        """A method of a base that is written in C, bound to the object."""
        name = method.__name__
        ours = {"__getattribute__": self._get, "__setattr__": self._set, "__delattr__": self._set}
        if name in ours:
            return ours[name]
        if name in ("__reduce__", "__reduce_ex__", "__getstate__"):
            return self._reduce if "reduce" in name else self._state
        if name == "__dir__":
            stored = self.instance_dict() if self.cls.__dictoffset__ else ()
            return lambda: list({*names_in(self.world, self.cls), *stored})
        if name not in vars(object) and method.__objclass__ is not types.SimpleNamespace:
            return lambda *args, **kwargs: _refuse(name)
        if method.__objclass__ is types.SimpleNamespace:
            return self._namespace_method(name)
        self.world.compares_identities |= name in ("__eq__", "__ne__", "__hash__")
        return getattr(object, name).__get__(self.shell)

    # ---- What `object` does

    def _overridden(self, name: str) -> Any:
        entry = raw_lookup(self.cls, name)
        return self.built_in(entry) if isinstance(entry, BUILT_IN_METHODS) else self.special(name)

    def bound(self, entry: Any) -> Any:
        if isinstance(entry, BUILT_IN_METHODS):
            return self.built_in(entry)
        return bound(entry, self.shell, self.cls)

    def _get(self, name: str) -> Any:
        if name == "__dict__" and self.cls.__dictoffset__:
            return self.instance_dict()
        raw = raw_lookup(self.cls, name)
        is_field = isinstance(raw, FIELDS)
        may_be_stored = is_field or not is_data_descriptor(raw)
        if may_be_stored and (value := self._stored(name, is_field)) is not ABSENT:
            return value
        entry = ABSENT if is_field else lookup(self.world, self.cls, name)
        if entry is ABSENT:
            raise AttributeError(f"{self.cls.__name__!r} object has no attribute {name!r}")
        return self.bound(entry)

    def _stored(self, name: str, is_field: bool) -> Any:
        if self.dict is not None and not is_field:
            get = model_of(self.dict).built_in(dict.get) if is_shell(self.dict) else self.dict.get
            return get(name, ABSENT)
        if name in self.fields or self.variable is None:
            return self.fields.get(name, ABSENT)
        if not is_field:
            if not self.cls.__dictoffset__:
                return ABSENT
            if name not in object.__getattribute__(self.variable.value, "__dict__"):
                self.world.script.require("{} not in {}", name, self._attribute("__dict__"))
                return ABSENT
            if any(name == assigned for _, assigned in self.world.assigned_in_classes):
                self.world.script.require("{} in {}", name, self._attribute("__dict__"))
        try:
            found = self._found[name] = self._attribute(name)
        except AttributeError:  # a slot that is empty
            return ABSENT
        return self.world.read(found)

    def _attribute(self, name: str) -> Variable:
        """As it is stored. Finding it runs no code of the user's."""
        script, owner = self.world.script, self.variable
        assert owner
        hooks = (raw_lookup(self.cls, hook) for hook in ("__getattribute__", "__getattr__"))
        if all(hook is ABSENT or isinstance(hook, BUILT_IN_METHODS) for hook in hooks):
            found = script.attribute(owner, name)
        else:
            found = script.step("object.__getattribute__({}, {})", owner, name)
        found.label = owner.label if name == "__dict__" else f"{owner.label}.{name}"
        found.argument = owner.argument and is_record(owner.value)
        return found

    def _set(self, name: str, value: Any = ABSENT) -> None:
        """With no value, it deletes."""
        raw = raw_lookup(self.cls, name)
        is_field = isinstance(raw, FIELDS)
        if is_data_descriptor(raw) and not is_field:
            entry = lookup(self.world, self.cls, name)
            if value is ABSENT:
                type(entry).__delete__(entry, self.shell)
            else:
                type(entry).__set__(entry, self.shell, value)
        elif name == "__dict__" and self.variable is None:
            self.dict = value
        elif name in ("__dict__", "__class__"):
            raise Unsupported(located(f"assigning to {name} is not supported. Do that outside."))
        elif not (is_field or self.cls.__dictoffset__) or (
            value is ABSENT and self._stored(name, is_field) is ABSENT
        ):
            raise AttributeError(f"{self.cls.__name__!r} object has no attribute {name!r}")
        elif self.dict is not None and not is_field:
            if value is ABSENT:
                del self.dict[name]
            else:
                self.dict[name] = value
        else:
            self._assign(name, value)

    def _assign(self, name: str, value: Any) -> None:
        heap = current().heap
        if self.variable:
            heap.watch((id(self), name), functools.partial(self._slot, name))
        self.fields[name] = value
        if self.variable and not heap.users:
            self._assign_later(name)

    def _assign_later(self, name: str) -> None:
        self.world.replacing(self._found.get(name), value := self.fields[name])
        base = next(base for base in self.cls.__mro__ if not is_python(base))
        if value is ABSENT:
            self.world.later(base.__delattr__, self.shell, name)
        else:
            self.world.later(base.__setattr__, self.shell, name, value)

    def _slot(self, name: str) -> Slot:
        is_field = isinstance(raw_lookup(self.cls, name), FIELDS)
        stored = self._stored(name, is_field)
        return Slot(
            f"`.{name}`",
            OUTSIDE,
            lambda: UNBOUND if (value := self.fields.get(name, stored)) is ABSENT else value,
            lambda value: self.fields.update({name: ABSENT if value is UNBOUND else value}),
            lambda: self._assign_later(name),
        )

    def instance_dict(self) -> Any:
        if self.dict is None:
            require_one_way("the function first takes a __dict__", "Take it beforehand.")
            self.dict = self.world.read(self._attribute("__dict__"))
            for name in [n for n in self.fields if not isinstance(raw_lookup(self.cls, n), FIELDS)]:
                if (value := self.fields.pop(name)) is ABSENT:
                    self.dict.pop(name, None)
                else:
                    self.dict[name] = value
        return self.dict

    # ---- For `copy`

    def _state(self) -> Any:
        slots = {
            name: value
            for base in self.cls.__mro__
            for name, entry in vars(base).items()
            if type(entry) is types.MemberDescriptorType and not name.startswith("__")
            if (value := self._stored(name, True)) is not ABSENT
        }
        entries = dict(self.instance_dict()) if self.cls.__dictoffset__ else None
        return (entries, slots) if slots else entries

    def _reduce(self, protocol: int = 2) -> Any:
        if not isinstance(raw_lookup(self.cls, "__reduce__"), BUILT_IN_METHODS):
            return self.special("__reduce__")()
        return (
            functools.partial(new_object, self.world),
            (self.cls,),
            self.special("__getstate__")(),
        )

    def _namespace_method(self, name: str) -> Any:
        if name == "__init__":
            return self.instance_dict().update
        return getattr(types.SimpleNamespace(**self.instance_dict()), name)


def new_object(world: World, cls: type) -> Any:
    """`object.__new__`."""
    follows = is_plain_class(cls) and any(base in world.classes for base in cls.__mro__)
    if not follows or inspect.isabstract(cls):
        return cls.__new__(cls) if issubclass(cls, types.SimpleNamespace) else object.__new__(cls)
    return ObjectModel(world, cls, None).shell
