"""The lists, dicts and cells that a frame could change, as slots of the heap.

Arrays and the stand-ins for what lies outside report their own changes. Python's containers do not,
so before a function splits, or rolls a loop, all that its variables lead to is watched. An iterator
or a library's object could change unseen, and is refused.
"""

import enum
import functools
import types
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.allocations.array import is_generator
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.heap import UNBOUND, Contents, cell_slot, container_slot, now
from eggtile.frontends.numpy.arrays.proxies import Choice, Proxy, Spread, is_shell, model_of
from eggtile.frontends.numpy.arrays.state import current, is_followed
from eggtile.frontends.numpy.control.sequences import Range, Steps
from eggtile.frontends.numpy.outside.classes import is_plain_class
from eggtile.frontends.numpy.outside.containers import CONTAINERS
from eggtile.frontends.numpy.outside.reading import VALUES, is_fixed
from eggtile.frontends.numpy.outside.script import Variable

_UNCHANGING = (
    VALUES | Array | Proxy | Spread | Range | Variable | type | enum.Enum | BaseException
    | np.finfo | np.iinfo | super
)  # fmt: skip
_ATOMS = frozenset((int, float, str, bool, types.NoneType, Array))


def watch_reachable(roots: Mapping[str, Any]) -> set[int]:
    """`roots` are by name. It gives the ids of all that they lead to.

    A name that starts with a dot is of the stack, whose iterators no other code can reach.
    """
    trace, seen = current(), set[int]()
    heap, born = trace.heap, now()
    kept = [(slot.label, slot.get()) for key, slot in heap.slots.items() if key in heap.outside]
    kept += [(".", effect.args) for effect in trace.world.effects]
    pending = [*kept, *roots.items()]
    while pending:
        name, value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        kept.append((name, value))  # so that no id is used again
        label = f"`{name}`" if not name.startswith(".") else "a list"
        if issubclass(type(value), CONTAINERS):
            heap.watch(id(value), functools.partial(container_slot, label, born, value))
        elif type(value) is types.CellType:
            heap.watch(id(value), functools.partial(cell_slot, label, born, value))
        if (inner := _inner(value)) is not None:
            pending += [(name, x) for x in inner if type(x) not in _ATOMS]
        elif not name.startswith("."):
            raise Unsupported(
                located(
                    f"{label} holds a {type(value).__name__}, which could change unseen in a loop "
                    "or a branch that is traced. Make a list of it first, or use it only before."
                )
            )
    return seen


def _inner(value: Any) -> Iterable[Any] | None:
    """What it holds, or None if that cannot be known."""
    cls = type(value)
    if is_shell(value):
        model = model_of(value)
        own = [model.fields] if model.variable is None else model.fields.values()
        return [model.dict, *own]
    if issubclass(cls, Choice):
        return [*value._options]
    if value is UNBOUND or issubclass(cls, _UNCHANGING) or is_generator(value):
        return ()
    if issubclass(cls, dict):
        return dict.values(value)
    if issubclass(cls, tuple | list | set | frozenset | deque):
        return [*value]
    if cls is slice or cls is Contents:
        return getattr(value, "items", ())
    if cls is types.CellType:
        return [cell_slot("", 0, value).first]
    if cls is types.FunctionType and is_followed(value.__code__):
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if cls is functools.partial:
        return [value.func, value.args, *value.keywords.values()]
    if cls in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        return [getattr(value, "__func__", None), value.__self__]
    if cls is Steps:
        return None
    if cls is np.ndarray:
        return None if value.flags.writeable else ()
    if cls is types.SimpleNamespace or is_plain_class(cls):
        return None if hasattr(cls, "__slots__") else [vars(value)]
    return () if is_fixed(value) else None
