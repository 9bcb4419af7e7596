"""Stand-ins for lists, dicts, sets and deques.

Reading one item, assigning to a key or appending depends on nothing else in the container, so a
history may grow from call to call. Anything else *opens* it: all its items are read into a copy,
which serves from then on, and whose changes are written back.
"""

import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import OUTSIDE, container_slot
from eggtile.frontends.numpy.arrays.proxies import is_shell, model_of
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.outside.classes import ABSENT, lookup
from eggtile.frontends.numpy.outside.objects import ObjectModel
from eggtile.frontends.numpy.outside.script import Variable
from eggtile.frontends.numpy.outside.world import World

# A subclass comes before its base.
CONTAINERS: tuple[Any, ...] = (defaultdict, OrderedDict, Counter, dict, list, deque, set)
LONG = 32  # a sequence of more plain values is not read one by one

_OF_OBJECTS = ("__getattribute__", "__setattr__", "__delattr__")
PLAIN = (int, bool, str, bytes, type(None))


def are_plain(items: Any, kinds: tuple[type, ...]) -> bool:
    """Whether all are of these types, in tuples to any depth."""
    return all(are_plain(x, kinds) if type(x) is tuple else type(x) in kinds for x in items)


def refill(container: Any, base: Any, items: list[Any]) -> None:
    base.clear(container)
    if issubclass(base, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)


class Container(ObjectModel):
    def __init__(self, world: World, variable: Variable) -> None:
        super().__init__(world, type(variable.value), variable)
        self.source = variable
        self.base: Any = next(base for base in CONTAINERS if issubclass(self.cls, base))
        self.is_dict = issubclass(self.base, dict)
        self._copy: Any = None
        self._assigned: dict[Any, Any] = {}  # in a dict that is not open
        self._appended: list[Any] = []  # to a list or a deque that is not
        self._tail: list[Any] = []  # what is appended after those, if only some calls or trips do
        self._uncounted = False
        self._items: dict[Any, Variable] = {}
        if self.cls.__dictoffset__ and vars(variable.value) is variable.value:
            self.dict = self.shell  # its attributes are its items

    def contents(self) -> Any:
        """As an operand, a long list of floats is one input, and not one for each."""
        self._require_counted()
        value = self.source.value
        if self._copy is None and not self._appended and self.cls is list and _is_table(value):
            self.world.script.require("{}({})", _is_table, self.source)
            table = self.world.script.step("array({})", self.source, label=self.source.label)
            if self.world.mode == "call" or not self.source.argument:
                return self.world.read(table)
        return self.open()

    def built_in(self, method: Any) -> Any:
        name = method.__name__
        if name in _OF_OBJECTS:
            return super().built_in(method)
        if name in ("__reduce__", "__reduce_ex__"):
            return getattr(self.open(), name)

        def call(*args: Any, **kwargs: Any) -> Any:
            lazy = self._lazy(name) if self._copy is None and not kwargs else None
            if lazy and (answer := lazy(*args)) is not ABSENT:
                return answer
            if name.startswith("__") and not name.endswith("item__"):
                args = tuple(map(open_container, args))
            answer = getattr(self.base, name)(self.open(), *args, **kwargs)
            return self.shell if answer is self._copy else answer

        return call

    def length(self) -> Any:
        self._require_counted()
        if self._copy is not None or self._assigned or (self._appended and self.base is deque):
            return len(self.open())
        count = self.world.read(self.world.script.step("{}.__len__({})", self.base, self.source))
        return count + len(self._appended) if self._appended else count

    def open(self) -> Any:
        self._require_counted()
        if self._copy is None:
            self._copy = self._empty()
            refill(self._copy, self.base, self._read_all())
            for key, value in self._assigned.items():
                self._copy[key] = value
            for value in self._appended:
                self._copy.append(value)
            self.world.stands_for(self.source, self._copy)
            label = f"`{self.source.label}`"
            slot = partial(container_slot, label, OUTSIDE, self._copy)
            current().heap.always_watch(id(self._copy), slot)
            before = self._entries()
            self.world.endings.append(lambda: self._write_back(before))
        return self._copy

    # ---- What needs no copy. Each gives ABSENT if it does after all.

    def _lazy(self, name: str) -> Callable[..., Any] | None:
        if name == "__len__":
            return lambda: operator.index(self.length())
        methods: dict[str, Callable[..., Any]] = {}
        if self.is_dict:
            methods = {
                "__getitem__": self._looked_up,
                "__setitem__": self._assign_entry,
                "__contains__": lambda key: self._entry(key) is not ABSENT,
                "get": lambda key, default=None: _or(self._entry(key), default),
                "setdefault": lambda key, default=None: self._entry(key),
            }
        elif self.base is not set:
            methods = {"__getitem__": self._element, "append": self._append}
        return methods.get(name)

    def _key(self, key: Any) -> Any:
        """For the script, or ABSENT if it has no such key."""
        if are_plain([key], (*PLAIN, float, type)):
            return key
        if isinstance(key, int) and not isinstance(key, bool):
            return operator.index(key)
        return ABSENT

    def _entry(self, key: Any) -> Any:
        if self._key(key) is ABSENT:
            return dict.get(self.open(), key, ABSENT)
        key = self._key(key)
        if key in self._assigned:
            return self._assigned[key]
        if not self.world.script.holds("dict.__contains__({}, {})", self.source, key):
            return ABSENT
        return self._item(key)

    def _looked_up(self, key: Any) -> Any:
        """A library asks `sys.modules` for what it may lack, which is no reason to read it all."""
        if (found := self._entry(key)) is ABSENT and self.cls is dict:
            raise KeyError(key)
        return found

    def _assign_entry(self, key: Any, value: Any) -> Any:
        if (key := self._key(key)) is ABSENT or current().heap.users:  # only a copy is watched
            return ABSENT
        self._assigned[key] = value
        self.world.replacing(self._items.get(key), value)
        self.world.later(self.base.__setitem__, self.shell, key, value)
        return None

    def _element(self, index: Any) -> Any:
        self._require_counted()
        if not isinstance(index, int) or (self._appended and self.base is deque):
            return ABSENT
        index, added = operator.index(index), len(self._appended)
        if -added <= index < 0:
            return self._appended[index]
        if index < 0:
            index += added
        size = self.base.__len__(self.source.value)
        return self._item(index) if -size <= index < size else ABSENT

    def _append(self, value: Any) -> None:
        heap = current().heap
        if not (heap.users or self._uncounted):
            self._appended.append(value)
            self.world.later(self.base.append, self.shell, value)
            return
        if not self._uncounted:
            tail, world = self._tail, self.world
            heap.always_watch(id(tail), partial(container_slot, "a list", OUTSIDE, tail))
            world.endings.append(lambda: world.later(self.base.extend, self.shell, tail))
        self._uncounted = True
        self._tail.append(value)

    def _require_counted(self) -> None:
        if self._uncounted:
            what = f"`{self.source.label}`, to which a rolled loop or a branch has appended"
            raise Unsupported(located(f"this reads {what}. Append to a new list, and extend it."))

    def _item(self, key: Any) -> Any:
        script, source = self.world.script, self.source
        if self.cls in (dict, list, deque, OrderedDict):
            item = script.item(source, key)
        else:  # it may have a `__getitem__` or a `__missing__` of its own
            if self.is_dict:
                script.require("dict.__contains__({}, {})", source, key)
            item = script.step("{}.__getitem__({}, {})", self.base, source, key)
            shown = key.label if type(key) is Variable else key
            item.label, item.argument = f"{source.label}.{shown}", source.argument
        self._items[key] = item
        return self.world.read(item)

    # ---- The copy

    def _empty(self) -> Any:
        script, source = self.world.script, self.source
        if self.base is defaultdict:
            factory = self.world.read(script.attribute(source, "default_factory"))
            return defaultdict(factory and self.world.follow(factory))
        if self.base is deque:
            return deque(maxlen=script.require_value(script.attribute(source, "maxlen")))
        if self.base is dict and lookup(self.world, self.cls, "__missing__") is not ABSENT:
            return _Missing(self.special("__missing__"))
        return self.base()

    def _read_all(self) -> list[Any]:
        script, source = self.world.script, self.source
        if self.is_dict or self.base is set:
            keys = script.step("tuple({}.__iter__({}))", self.base, source, label=source.label)
            if are_plain(keys.value, (*PLAIN, float)):
                pairs = [(key, key) for key in script.require_value(keys)]
            else:
                script.require("len({}) == {}", keys, len(keys.value))
                found = (script.item(keys, i) for i in range(len(keys.value)))
                pairs = [(self.world.read(key), key) for key in found]
            return [(seen, self._item(key)) if self.is_dict else seen for seen, key in pairs]
        size = self.base.__len__(source.value)
        if self.cls is list and size > LONG and are_plain(source.value, PLAIN):
            return list(script.require_value(source))
        script.require("{}.__len__({}) == {}", self.base, source, size)
        return [self._item(i) for i in range(size)]

    def _entries(self) -> list[Any]:
        return list(self._copy.items() if self.is_dict else self._copy)

    def _write_back(self, before: list[Any]) -> None:
        def ids(entries: list[Any]) -> list[int]:
            if self.is_dict:
                return [id(x) for pair in entries for x in pair]
            return [id(x) for x in entries]

        after = self._entries()
        if ids(after) != ids(before):
            kept = set(ids(after))
            for item in self._items.values():
                if id(self.world.read(item)) not in kept:
                    self.world.replacing(item)
            self.world.later(refill, self.shell, self.base, after)


class _Missing(dict[Any, Any]):
    def __init__(self, missing: Callable[[Any], Any]) -> None:
        self._missing = missing

    def __missing__(self, key: Any) -> Any:
        return self._missing(key)


def open_container(value: Any) -> Any:
    """For code in C that takes only a real list, dict or set."""
    model = model_of(value) if is_shell(value) else None
    return model.open() if isinstance(model, Container) else value


def _or(value: Any, default: Any) -> Any:
    return default if value is ABSENT else value


def _is_table(value: list[Any]) -> bool:
    """Whether it is a long list of floats, or of lists of as many floats each."""
    rows = value if value and type(value[0]) is list else [value]
    alike = all(type(row) is list and len(row) == len(rows[0]) for row in rows)
    kinds = {type(x) for row in rows for x in row} if alike else set()
    return bool(kinds) and kinds <= {float, np.float64} and len(rows) * len(rows[0]) > LONG
