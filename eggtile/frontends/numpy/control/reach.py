"""The lists, dicts and cells that a frame could change, as slots of the heap.

Arrays and the stand-ins for what lies outside report their own changes. Python's containers do not,
so before a function splits, or rolls a loop, all that its variables lead to is watched. An iterator
or a library's object could change unseen, and is refused. So is an iterator that a loop leaves as
the data decides, if a caller may go on with it.
"""

import dis
import enum
import functools
import gc
import sys
import traceback
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.heap import UNBOUND, Contents, cell_slot, container_slot, now
from eggtile.frontends.numpy.arrays.proxies import Choice, Proxy, Spread, is_shell, model_of
from eggtile.frontends.numpy.arrays.state import current, is_followed
from eggtile.frontends.numpy.control.sequences import Range, Steps
from eggtile.frontends.numpy.library.draws import is_generator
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

    A name that starts with a dot is of the stack, and may hold an iterator that has no other.
    """
    heap, born = current().heap, now()
    reached = [*_reached([*_outside(), *roots.items()])]
    for name, value, is_open in reached:
        label = f"`{name}`" if not name.startswith(".") else "a list"
        if issubclass(type(value), CONTAINERS):
            heap.watch(id(value), functools.partial(container_slot, label, born, value))
        elif type(value) is types.CellType:
            heap.watch(id(value), functools.partial(cell_slot, label, born, value))
        elif is_shell(value) and (model := model_of(value)).variable:
            for field, x in model.fields.items():
                if issubclass(type(x), Choice):  # which a way may replace with one of its options
                    heap.watch((id(model), field), functools.partial(model._slot, field))
        if not is_open and not name.startswith("."):
            what = "an iterator" if _is_iterator(value) else f"a {type(value).__name__}"
            raise Unsupported(
                located(
                    f"{label} holds {what}, which could change unseen in a loop or a branch that "
                    "is traced. Make a list of it first, or use it only before."
                )
            )
    return {id(value) for _, value, _ in reached}


def holder_of(iterator: Any, deeply: bool = True) -> str | None:
    """A variable of some caller's that may yet be read, and leads to it; or to one behind it."""
    behind = [x for _, x, _ in _reached([(".", iterator)])] if deeply else [iterator]
    wanted = {id(x) for x in behind if _is_iterator(x)}
    roots = _outside()
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_followed(frame.f_code):
            names = _read_after(frame.f_code, frame.f_lasti)
            roots += [(name, x) for name, x in frame.f_locals.items() if name in names]
    return next((name for name, x, _ in _reached(roots) if id(x) in wanted), None)


@functools.lru_cache(1024)
def _read_after(code: types.CodeType, offset: int) -> set[str]:
    """The variables that may be, by this frame or through a cell."""
    listing = [*dis.get_instructions(code)]
    loops = (x.argval for x in listing if x.offset >= offset and "BACKWARD" in x.opname)
    start = min([offset, *loops])
    loaded = (x.argval for x in listing if x.offset >= start and "LOAD_FAST" in x.opname)
    names = {name for each in loaded for name in ([each] if type(each) is str else each)}
    return {name for name in names if name[0] != "."} | {*code.co_cellvars, *code.co_freevars}


def _outside() -> list[tuple[str, Any]]:
    """What the function has stored there."""
    heap, effects = current().heap, current().world.effects
    kept = [(slot.label, slot.get()) for key, slot in heap.slots.items() if key in heap.outside]
    return kept + [(".", effect.args) for effect in effects]


def _reached(roots: list[tuple[str, Any]]) -> Iterator[tuple[str, Any, bool]]:
    """Each value once, by a variable's name if it has one, and whether its parts are known."""
    pending, seen = sorted(roots, key=lambda root: not root[0].startswith(".")), {}
    while pending:
        name, value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value  # so that no id is used again
            inner = _inner(value)
            yield name, value, inner is not None
            if inner is None:
                inner = _behind(value) if _is_iterator(value) else ()
            pending += [(name, x) for x in inner if type(x) not in _ATOMS]


def _is_iterator(value: Any) -> bool:
    return hasattr(type(value), "__next__")


def _behind(iterator: Any) -> list[Any]:
    """What taking an item from it could change."""
    if type(iterator) is Steps:
        return iterator.sources
    if type(iterator) is not types.GeneratorType:
        return [x for x in gc.get_referents(iterator) if not issubclass(type(x), CONTAINERS)]
    variables = iterator.gi_frame and iterator.gi_frame.f_locals
    return [x for x in gc.get_referents(iterator) if x is not variables]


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
    if cls is Steps or cls is types.GeneratorType:
        return None
    if cls is np.ndarray:
        return None if value.flags.writeable else ()
    if cls is types.SimpleNamespace or is_plain_class(cls):
        return None if hasattr(cls, "__slots__") else [getattr(value, "__dict__", None)]
    return () if is_fixed(value) else None
