"""`sum`, `min`, `any`, `next`, `list` and their kin, as loops that can be rolled.

A generator cannot be stopped and started at will. So where one of these is given a generator
expression that has not begun, a function with the same loops is run in its place:

    sum(x[i] * y[i] for i in range(n))       total = 0
                                             for i in range(n):
                                                 total = total + x[i] * y[i]
"""

import dis
import functools
import inspect
import math
import operator
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bytecode import Bytecode
from bytecode.instr import Instr, Label, TryBegin, TryEnd

from eggtile.errors import user_line
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.selection import Selection
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import lists
from eggtile.frontends.numpy.control.extremes import NOTHING, extreme, has_traced_items
from eggtile.frontends.numpy.control.reach import holder_of
from eggtile.frontends.numpy.control.resumable import applied, decoded, jump_if, made
from eggtile.frontends.numpy.control.sequences import FEW, Steps, steps_of
from eggtile.frontends.numpy.control.written import at_line
from eggtile.ir.sized import provably


@dataclass(frozen=True)
class Fold:
    """What is done with each item. With neither, the first is returned."""

    step: Callable[[Any, Any], Any] | None = None  # of the total and an item
    ends_at: bool | None = None  # the truth of the item that ends it
    raises: type[Exception] | None = None  # if the items run out


class _Loop(NamedTuple):
    """A generator expression that has not begun, or what stands for one."""

    code: types.CodeType
    names: dict[str, Any]
    variables: dict[str, Any]
    generator: Any = None

    def run(self, fold: Fold, first: Any) -> Any:
        if self.generator:
            self.generator.close()
        cells = tuple(types.CellType(self.variables[name]) for name in self.code.co_freevars)
        code = _as_function(self.code, self.code.co_filename, fold)
        loop = types.FunctionType(code, self.names, closure=cells)
        return current().world.rewrite(loop)(self.variables[".0"], first)

    def as_list(self) -> Any:
        return self.run(_APPENDING, [])

    @property
    def is_held(self) -> bool:
        """Whether the items that a fold leaves could be asked for later."""
        return bool(self.generator and holder_of(self.generator, deeply=False))

    @property
    def is_counted(self) -> bool:
        """Whether tracing knows if it has any item."""
        steps = self.variables[".0"]
        count = steps.count() if type(steps) is Steps and steps.is_fresh else 0
        return not _branches(self.code) and (isinstance(count, int) or provably(1, count))


def _appended(total: list[Any], item: Any) -> list[Any]:
    total.append(item)
    return total


def _keeping(function: Any) -> Fold:
    def step(best: Any, item: Any) -> Any:
        return item if best is NOTHING else current().world.follow(function)(best, item)

    return Fold(step)


_APPENDING, _KEEPING = Fold(_appended), {function: _keeping(function) for function in (min, max)}
_ITEMS = (item for item in ()).gi_code  # type: ignore[attr-defined, var-annotated]
_SOURCES: dict[int, types.CodeType] = {}  # of the copies of generator expressions, by id


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    loop = _loop_of(iterable)
    return loop.run(Fold(operator.add), start) if loop else sum(iterable, start)


def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    loop = _loop_of(iterable)
    return loop.run(Fold(operator.mul), start) if loop else math.prod(iterable, start=start)


def _list(iterable: Any = (), /) -> Any:
    return loop.as_list() if (loop := _loop_of(iterable)) else list(iterable)


def _tuple(iterable: Any = (), /) -> Any:
    """It needs each item, so its loop is unrolled. But it may branch."""
    loop = _loop_of(iterable)
    if not (loop and _branches(loop.code)):
        return tuple(iterable)
    if type(steps := loop.variables[".0"]) is Steps:
        loop.variables[".0"] = steps.plain()
    return lists.calling(tuple, tuple, loop.as_list())


def _searching(function: Any, ends_at: bool) -> Callable[..., Any]:
    def call(iterable: Any, /) -> Any:
        if not (loop := _loop_of(iterable)) or loop.is_held:
            return function(iterable)
        return loop.run(Fold(ends_at=ends_at), not ends_at)

    return call


def _next(iterator: Any, /, *default: Any) -> Any:
    loop = _loop_of(iterator) if type(iterator) is types.GeneratorType else None
    if not loop or default[1:] or not _branches(loop.code) or loop.is_held:
        return next(iterator, *default)
    return loop.run(Fold(), *default) if default else loop.run(Fold(raises=StopIteration), None)


def _extreme(function: Any, of_numbers: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        if not args or options.keys() - ({"key"} if args[1:] else {"key", "default"}):
            return function(*args, **options)
        items = args if args[1:] else args[0]
        loop = _loop_of(items)
        if loop and loop.is_counted and options.get("key") is None:
            best = loop.run(_KEEPING[function], NOTHING)
            return function((), **options) if best is NOTHING else best
        if loop and loop.generator:
            items = loop.as_list()
        is_traced = type(items) in (Array, Selection) or lists.is_stacked(items)
        if not is_traced and options.get("key") is None:
            if type(items) is range or not (items := tuple(items)):
                return function(items, **options)
            if not any(map(has_traced_items, items)):
                return of_numbers(items)
        return extreme(function, items, **options)

    return call


def _loop_of(items: Any) -> _Loop | None:
    if type(items) is not types.GeneratorType:
        is_traced = type(items) in (Array, Selection) or lists.is_stacked(items)
        if not (is_traced and (steps := steps_of(items)) and _is_long(steps)):
            return None
        return _Loop(at_line(_ITEMS, user_line()), globals(), {".0": steps})
    code, frame = _SOURCES.get(id(items.gi_code)), items.gi_frame
    if not (code and frame and inspect.getgeneratorstate(items) == inspect.GEN_CREATED):
        return None
    variables = dict(frame.f_locals)
    is_bound = variables.keys() >= {".0", *code.co_freevars}
    return _Loop(code, frame.f_globals, variables, items) if is_bound else None


@functools.lru_cache(256)
def _branches(code: types.CodeType) -> bool:
    """Whether it tests something, or has an inner loop."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    return names.count("FOR_ITER") > 1 or any("_IF_" in name for name in names)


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
def _as_function(code: types.CodeType, file: str, fold: Fold) -> types.CodeType:
    """Code from two files can be equal."""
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
            ending: list[Any] = [("LOAD_FAST", ".total"), ("RETURN_VALUE",)]
            if fold.raises:
                ending = [("LOAD_CONST", fold.raises), ("RAISE_VARARGS", 1)]
            yield from made([*popped, *ending], item)
        else:
            yield item


def _step(fold: Fold) -> list[Any]:
    if step := fold.step:
        pair = [("LOAD_FAST", ".total"), ("SWAP", 2), ("BUILD_TUPLE", 2)]
        return [*pair, *applied(lambda both: step(*both)), ("STORE_FAST", ".total")]
    if fold.ends_at is None:
        return [("RETURN_VALUE",)]
    on = Label()
    return [jump_if(not fold.ends_at, on), ("LOAD_CONST", fold.ends_at), ("RETURN_VALUE",), on]


def substitutes(on_numbers: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """`on_numbers` has `min` and `max` for a few of those."""
    return {
        sum: _sum,
        math.prod: _product,
        list: _list,
        tuple: _tuple,
        any: _searching(any, ends_at=True),
        all: _searching(all, ends_at=False),
        next: _next,
        **{function: _extreme(function, on_numbers[function]) for function in (min, max)},
    }
