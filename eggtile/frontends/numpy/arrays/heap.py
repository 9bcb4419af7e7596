"""The mutable state of a traced function, so that it can be run down both sides of a branch.

A `Slot` is one place that may change: an array's memory, a list, a closure's cell, an attribute.
The `Heap` knows what each held when it was first watched. So the state of one way through the
function is the few `changes` that it has made, and these can be put back at any time.
"""

import itertools
import operator
import types
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

now = itertools.count().__next__

UNBOUND: Any = type("Unbound", (), {"__repr__": lambda _: "unassigned"})()  # or a stack's NULL
OUTSIDE = -1  # when what the function did not make was born


@dataclass(eq=False)
class Slot:
    label: str  # for the user
    born: int
    get: Callable[[], Any]  # what has not changed compares as `same`
    set: Callable[[Any], None]
    commit: Callable[[], None] | None = None  # makes a change of it an effect of the call
    first: Any = field(init=False)

    def __post_init__(self) -> None:
        self.first = self.get()

    @property
    def holds_contents(self) -> bool:
        return type(self.first) is Contents


@dataclass(frozen=True, eq=False)
class Contents:
    """Of a list, a deque, a set or a dict, at one moment."""

    kind: type
    items: tuple[Any, ...]
    keys: tuple[Any, ...] = ()


Changes: TypeAlias = Mapping[Slot, Any]


def same(a: Any, b: Any) -> bool:
    """Whether no code could tell them apart."""
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind is Contents:
        return a.kind is b.kind and same(a.keys, b.keys) and same(a.items, b.items)
    if kind is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    return kind in (int, float, complex, str, bytes, range) and a == b and repr(a) == repr(b)


def container_slot(label: str, born: int, container: Any) -> Slot:
    base: Any = next(b for b in (dict, list, set, deque) if isinstance(container, b))

    def get() -> Contents:
        if base is dict:
            return Contents(dict, tuple(container.values()), tuple(container))
        return Contents(base, tuple(container))

    def put(value: Any) -> None:
        """It takes a list or a dict too."""
        if type(value) is Contents:
            value = zip(value.keys, value.items, strict=True) if base is dict else value.items
        container.clear()
        if base is dict:
            for key, item in dict(value).items():
                container[key] = item
        else:
            (base.update if base is set else base.extend)(container, value)

    return Slot(label, born, get, put)


def cell_slot(label: str, born: int, cell: types.CellType) -> Slot:
    def get() -> Any:
        try:
            return cell.cell_contents
        except ValueError:
            return UNBOUND

    def put(value: Any) -> None:
        cell.cell_contents = value
        if value is UNBOUND:
            del cell.cell_contents

    return Slot(label, born, get, put)


class Heap:
    def __init__(self) -> None:
        self.slots: dict[Hashable, Slot] = {}
        self.users = 0  # the frames that have split, or are in a rolled loop
        self.since = OUTSIDE  # when one last did
        self.outside: dict[Hashable, Callable[[], Slot]] = {}  # slots that no hook reports

    def watch(self, key: Hashable, make: Callable[[], Slot]) -> None:
        """Before a change."""
        if self.users and key not in self.slots:
            self.slots[key] = make()

    def always_watch(self, key: Hashable, make: Callable[[], Slot]) -> None:
        self.outside[key] = make
        self.watch(key, make)

    def changes(self) -> dict[Slot, Any]:
        found = ((slot, slot.get()) for slot in self.slots.values())
        return {slot: value for slot, value in found if not same(value, slot.first)}

    def install(self, changes: Changes) -> None:
        for slot in self.slots.values():
            if not same(wanted := changes.get(slot, slot.first), slot.get()):
                slot.set(wanted)

    def acquire(self) -> None:
        self.users += 1
        for key, make in self.outside.items():
            self.watch(key, make)

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            changed, self.slots, self.since = self.changes(), {}, OUTSIDE
            for slot in changed:
                if slot.commit:
                    slot.commit()
