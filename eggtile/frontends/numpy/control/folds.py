"""`sum`, `min`, `max`, `any`, `all` and `list`, as loops that can be rolled.

A generator cannot be stopped and started at will. So where one of these is given a generator
expression that has not begun, a function with the same loops is run in its place:

    sum(x[i] * y[i] for i in range(n))       total = 0
                                             for i in range(n):
                                                 total = total + x[i] * y[i]
"""

import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bytecode import Bytecode
from bytecode.instr import Instr, Label, TryBegin, TryEnd

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import lists
from eggtile.frontends.numpy.control.resumable import applied, decoded, jump_if, made
from eggtile.frontends.numpy.control.sequences import FEW, Steps, steps_of

_NOTHING: Any = "no item yet"


@dataclass(frozen=True)
class Fold:
    step: Callable[[Any, Any], Any] | None  # of the total and an item
    ends_at: bool | None = None  # without a step: the truth of the item that ends it


def _appended(total: list[Any], item: Any) -> list[Any]:
    total.append(item)
    return total


def _extreme(function: Any) -> Fold:
    def step(best: Any, item: Any) -> Any:
        return item if best is _NOTHING else current().world.follow(function)(best, item)

    return Fold(step)


_FOLDS: dict[Any, Fold] = {
    sum: Fold(operator.add),
    list: Fold(_appended),
    min: _extreme(min),
    max: _extreme(max),
    any: Fold(None, ends_at=True),
    all: Fold(None, ends_at=False),
}

_ITEMS = (item for item in ()).gi_code  # type: ignore[attr-defined, var-annotated]
_SOURCES: dict[int, types.CodeType] = {}  # of the copies of generator expressions, by id


def _folding(function: Any, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        found = None if kwargs or not args else _loop_of(args[0])
        if not found or len(args) > 1 + (function is sum):
            return otherwise(*args, **kwargs)
        code, names, variables = found
        cells = tuple(types.CellType(variables[name]) for name in code.co_freevars)
        loop = types.FunctionType(_as_function(code, _FOLDS[function]), names, closure=cells)
        firsts: dict[Any, Any] = {sum: args[1] if args[1:] else 0, list: [], any: False, all: True}
        total = current().world.rewrite(loop)(variables[".0"], firsts.get(function, _NOTHING))
        return function(()) if total is _NOTHING else total

    return call


def _loop_of(items: Any) -> tuple[types.CodeType, dict[str, Any], dict[str, Any]] | None:
    """The code of a generator expression that yields them, its globals, and its variables."""
    if type(items) is not types.GeneratorType:
        is_traced = type(items) is Array or lists.is_stacked(items)
        steps = steps_of(items) if is_traced else None
        return (_ITEMS, globals(), {".0": steps}) if steps and _is_long(steps) else None
    code, frame = _SOURCES.get(id(items.gi_code)), items.gi_frame
    if not (code and frame and inspect.getgeneratorstate(items) == inspect.GEN_CREATED):
        return None
    variables = dict(frame.f_locals)
    if not variables.keys() >= {".0", *code.co_freevars}:
        return None
    found = code, frame.f_globals, variables
    items.close()
    return found


def _is_long(steps: Steps) -> bool:
    count = steps.count()
    return not isinstance(count, int) or count > FEW


def note_copy(copy: types.CodeType, code: types.CodeType) -> None:
    """A generator expression that assigns by `:=` needs its very cells, and is left as it is."""
    if code.co_name != "<genexpr>" or not code.co_flags & inspect.CO_GENERATOR:
        return
    stores = (x for x in Bytecode.from_code(code) if getattr(x, "name", "") == "STORE_DEREF")
    if not any(x.arg.name in code.co_freevars for x in stores):  # type: ignore[union-attr]
        _SOURCES[id(copy)] = code.replace()  # as the code itself keeps its copy alive
        weakref.finalize(copy, _SOURCES.pop, id(copy), None)


@functools.lru_cache(256)
def _as_function(code: types.CodeType, fold: Fold) -> types.CodeType:
    program = decoded(code)
    items: list[Any] = list(program)
    if handlers := [x.target for x in items if isinstance(x, TryBegin)]:
        last: Any = max(handlers, key=items.index)  # it turns a StopIteration into another error
        items = [x for x in items[: items.index(last)] if not _is_for(x, last)]
    program[:] = list(_folded(items, fold))
    program.argnames, program.argcount = [".0", ".total"], 2
    program.flags &= ~inspect.CO_GENERATOR
    return program.to_code()


def _is_for(item: Any, handler: Label) -> bool:
    begin = item.entry if isinstance(item, TryEnd) else item
    return isinstance(begin, TryBegin) and begin.target is handler


def _folded(items: list[Any], fold: Fold) -> Iterator[Any]:
    skipped = 0
    for item in items:
        name = item.name if isinstance(item, Instr) else ""
        if skipped and name:
            skipped -= 1
        elif name == "RETURN_GENERATOR":
            skipped = 1  # the value that starts it
        elif name == "YIELD_VALUE":
            skipped = 2  # its resumption, and the value that is sent
            yield from made(_step(fold), item)
        elif name in ("RETURN_VALUE", "RETURN_CONST"):
            popped = [("POP_TOP",)] if name == "RETURN_VALUE" else []
            yield from made([*popped, ("LOAD_FAST", ".total"), ("RETURN_VALUE",)], item)
        else:
            yield item


def _step(fold: Fold) -> list[Any]:
    if step := fold.step:
        pair = [("LOAD_FAST", ".total"), ("SWAP", 2), ("BUILD_TUPLE", 2)]
        return [*pair, *applied(lambda both: step(*both)), ("STORE_FAST", ".total")]
    assert fold.ends_at is not None
    on = Label()
    return [jump_if(not fold.ends_at, on), ("LOAD_CONST", fold.ends_at), ("RETURN_VALUE",), on]


def substitutes(others: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """`others` has what is otherwise called for some of them."""
    return {function: _folding(function, others.get(function, function)) for function in _FOLDS}
