"""State that outlives a call. The function runs only when it is traced, so no later call would
update it.

Each variable, attribute and item that followed code assigns to is noted, with what it held. Most
belong to objects of the function's own, which is told by their being gone when it has returned.
"""

import dis
import gc
import inspect
import numbers
import os
import sys
import types
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, user_line
from eggtile.frontends.numpy.arrays.state import ACTIVE, Trace

_ONCE = "updated only when the function is traced, and not at each call"
_INSTEAD = "Pass state as an argument, and return its new value or write it with `a[...] = new`."


@dataclass
class Slot:
    """A variable, an attribute or an item."""

    old: Any  # the number or the array that it held, if it held one
    holder: Any
    read: Callable[[Any], Any]  # from the holder
    name: str
    line: str
    uses: Callable[[], int]  # the reads, but for one with each assignment

    @property
    def fault(self) -> str:
        return f"{self.line}: {self.name} is {_ONCE}"

    @property
    def changed(self) -> bool:
        """A counter that nothing else reads may count traces."""
        new = self.read(self.holder)
        if new is self.old or self.old is None or (type(new) is int and self.uses() <= 0):
            return False
        return not _is_plain(new) or not np.array_equal(self.old, new)


def _is_plain(value: object) -> bool:
    return issubclass(type(value), numbers.Number | np.generic | np.ndarray)


def _note(trace: Trace, key: object, holder: Any, read: Callable[[Any], Any], *rest: Any) -> None:
    slot = trace.slots.get((id(holder), key))
    if slot is None or slot.old is None:  # state may be made by the call that first updates it
        old = read(holder)
        trace.slots[id(holder), key] = Slot(old if _is_plain(old) else None, holder, read, *rest)


def note_attribute(name: str, owner: Any) -> Any:
    def read(owner: Any) -> Any:
        found = inspect.getattr_static(owner, name, None)
        return getattr(owner, name, None) if type(found) is types.MemberDescriptorType else found

    if trace := ACTIVE.get():
        _note(trace, f".{name}", owner, read, f"the attribute `{name}`", user_line(), lambda: 1)
    return owner


class Items:
    """A list or a dict that is about to be assigned to."""

    def __init__(self, items: Any, trace: Trace) -> None:
        self.items, self.trace = items, trace

    def __setitem__(self, key: Any, value: Any) -> None:
        def read(items: Any) -> Any:
            if isinstance(items, dict):
                return items.get(key)
            return items[key] if -len(items) <= key < len(items) else None

        reads, which = self.trace.reads, id(self.items)
        if isinstance(self.items, dict) or isinstance(key, int | np.integer):
            name = f"the item [{key!r}]"
            _note(self.trace, (key,), self.items, read, name, user_line(), lambda: reads[which])
        reads[which] -= 1
        self.items[key] = value


def note_variables(function: types.FunctionType, trace: Trace) -> None:
    """Its globals and nonlocals, before it runs."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))

    def note(kind: str, name: str, line: int, uses: int) -> None:
        rest = f"`{name}`", f"{os.path.basename(code.co_filename)}:{line}", lambda: uses
        if kind == "GLOBAL":
            _note(trace, name, function.__globals__, lambda names: names.get(name), *rest)
        elif name in cells:
            _note(trace, name, cells[name], _contents, *rest)

    for assigned in _assigned(code):
        note(*assigned)


def _contents(cell: types.CellType) -> Any:
    return None if cell == types.CellType() else cell.cell_contents


@lru_cache(1024)
def _assigned(code: types.CodeType) -> list[tuple[str, str, int, int]]:
    """The kind, name and line of each variable that is not local, and its `Slot.uses`."""
    lines, uses = {}, Counter[tuple[str, str]]()
    for instruction in _instructions(code):
        action, _, kind = instruction.opname.partition("_")
        if kind in ("GLOBAL", "DEREF") and instruction.positions:
            uses[kind, instruction.argval] += -1 if action == "STORE" else 1
            if action == "STORE":
                lines[kind, instruction.argval] = instruction.positions.lineno or 0
    return [(*key, line, uses[key]) for key, line in lines.items()]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def note_write(array: Any) -> Any:
    """Before plain values are written to what may be a plain array."""
    if issubclass(type(array), np.ndarray | np.flatiter) and (trace := ACTIVE.get()):
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        fault = f"{user_line()}: this array is not an argument, so it is {_ONCE}"
        trace.watched.append((weakref.ref(owner), fault))
    return array


def refuse_lasting(trace: Trace) -> None:
    """To be called once the function's arguments and results have been let go of."""
    counted = _watch(trace)

    def faults() -> list[str]:
        _drop_unheld(counted)
        watched = [fault for holder, fault in trace.watched if holder() is not None]
        return [*(slot.fault for slot in counted), *watched]

    if faults():
        gc.collect()
    for fault in faults():
        raise Unsupported(f"{fault}. {_INSTEAD}")


def _watch(trace: Trace) -> list[Slot]:
    """Watch all that must not last. The slots whose holders take no weak references are left."""
    slots, trace.slots = [*trace.slots.values()], {}
    changed = [slot for slot in slots if slot.changed]
    weak = [slot for slot in changed if type(slot.holder).__weakrefoffset__]
    trace.watched += [(weakref.ref(slot.holder), slot.fault) for slot in weak]
    lines = {id(slot.read(slot.holder)): slot.line for slot in slots}
    for array in trace.arrays.values():
        line = lines.get(id(array)) or array._parts[0]._place.last.line
        fault = f"{line}: a traced array is kept after the function returns, and no call updates it"
        trace.watched.append((weakref.ref(array), fault))
    return [slot for slot in changed if not type(slot.holder).__weakrefoffset__]


def _drop_unheld(slots: list[Slot]) -> None:
    """Take out those whose holders nothing else refers to."""

    def unheld() -> set[int]:
        ours = Counter(id(slot.holder) for slot in slots)
        return {id(s.holder) for s in slots if sys.getrefcount(s.holder) <= ours[id(s.holder)] + 1}

    while gone := unheld():  # they may have been all that held others
        slots[:] = [slot for slot in slots if id(slot.holder) not in gone]
