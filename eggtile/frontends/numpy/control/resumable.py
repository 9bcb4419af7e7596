"""Copies of a function's code that can stop at a station, and start from one.

The *entry* copy is called as the function is. If it has to stop, it gives its frame to
`Handlers.take_over`, and returns what that does. The *resumed* copy starts at any station, with any
variables and stack, and runs to the next station that needs attention. It shares the entry's cells.
"""

import dis
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bytecode import BinaryOp, Bytecode
from bytecode.instr import CellVar, FreeVar, Instr, Label

from eggtile.frontends.numpy.arrays.heap import UNBOUND
from eggtile.frontends.numpy.arrays.state import mark_followed
from eggtile.frontends.numpy.control.stations import Station, find_stations

SPARE_STACK = 8  # for the instructions that hooks add

_FORWARD = "_FORWARD" if sys.version_info < (3, 12) else ""
_LOAD = "LOAD_FAST" if sys.version_info < (3, 12) else "LOAD_FAST_CHECK"
_LOAD_CELL = "LOAD_CLOSURE" if sys.version_info < (3, 13) else "LOAD_FAST"
_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEEING_FRAMES = {"locals", "_getframe", "currentframe"}


class Hook:
    """Applied by `@`, which unlike a call is the same instruction in every version of Python."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __matmul__(self, value: Any) -> Any:
        return self.function(value)


def applied(hook: Callable[[Any], Any], depth: int = 1) -> list[Any]:
    """Instructions that replace the value `depth` from the top of the stack, which is 1."""
    swap = [("SWAP", depth)] if depth > 1 else []
    call = [("LOAD_CONST", Hook(hook)), ("SWAP", 2), ("BINARY_OP", BinaryOp.MATRIX_MULTIPLY)]
    return [*swap, *call, *swap]


def decoded(code: types.CodeType, **options: Any) -> Bytecode:
    """Less any columns from 128 on. `bytecode` would encode those in a table of lines that Python
    misreads, and then writes past the end of a buffer."""
    program = Bytecode.from_code(code, **options)
    for item in program:
        at = getattr(item, "location", None)
        if at and at.lineno == at.end_lineno and (at.end_col_offset or 0) >= 128:
            item.location = type(at)(at.lineno, at.lineno, None, None)  # type: ignore[union-attr]
    return program


def jump_if(truth: bool, label: Label) -> tuple[str, Label]:
    return f"POP_JUMP{_FORWARD}_IF_{str(truth).upper()}", label


def stack_name(slot: int) -> str:
    return f".stack{slot}"


class Stop(NamedTuple):
    station: Station
    values: dict[str, Any]  # of the variables that are bound, and of the stack


@dataclass(frozen=True)
class Handlers:
    is_unknown: Callable[[Any], bool]  # of a truth
    may_roll: Callable[[Any], bool]  # of an iterator
    take_over: Callable[["Frame", Stop], Any]


def is_resumable(code: types.CodeType) -> bool:
    """Otherwise its loops are unrolled, and its branches need known values."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    remakes_cells = names.count("MAKE_CELL") > len(code.co_cellvars)
    if code.co_flags & _SUSPENDING or not code.co_flags & inspect.CO_OPTIMIZED or remakes_cells:
        return False
    jumps = any("JUMP" in name or name == "FOR_ITER" for name in names)
    return jumps and _SEEING_FRAMES.isdisjoint(code.co_names)


class Resumable:
    """`program` has the code's instructions with their hooks, and must not be changed again."""

    def __init__(self, program: Bytecode, code: types.CodeType, handlers: Handlers) -> None:
        self._program, self._handlers = program, handlers
        self._items: list[Any] = list(program)
        self._stack_size = code.co_stacksize + SPARE_STACK
        self.stations = find_stations(self._items, code)
        self.cells = (*code.co_cellvars, *code.co_freevars)
        self.own_cells = code.co_cellvars
        self.variables = tuple(name for name in code.co_varnames if name not in self.cells)
        self.first = code.co_varnames[0] if code.co_argcount else ""  # which `super()` looks at
        self.heads = {s.position: s for s in self.stations if s.kind in ("for", "while")}

    def entry(self) -> types.CodeType:
        def take_over(parts: tuple[Any, ...]) -> Any:
            number, *cells = parts
            caller = sys._getframe(2)
            stop, first = self._stop(number, caller), caller.f_locals.get(self.first)
            return self._handlers.take_over(Frame(self, caller.f_globals, cells, first), stop)

        own = [(_LOAD_CELL, CellVar(name)) for name in self.own_cells]
        free = [(_LOAD_CELL, FreeVar(name)) for name in self.cells[len(own) :]]
        ending = [*own, *free, ("BUILD_TUPLE", 1 + len(self.cells)), *applied(take_over)]
        program = self._program.copy()
        program[:] = self._instrumented(ending, None)
        return program.to_code(stacksize=self._needed_stack, compute_exception_stack_depths=False)

    @functools.cached_property
    def resumed(self) -> types.CodeType:
        starts = {station.position: Label() for station in self.stations}
        stop: Any = weakref.WeakMethod(self._stop)  # no cycle through code is ever collected
        ending = applied(lambda number: stop()(number, sys._getframe(2)))
        body = self._instrumented(ending, starts)
        prologue = next(n for n, x in enumerate(body) if getattr(x, "name", "") == "RESUME")
        program = self._program.copy()
        program[:] = [
            *made([("COPY_FREE_VARS", len(self.cells))] if self.cells else [], body[prologue]),
            body[prologue],
            *made(self._dispatch(starts), body[prologue]),
            *map(_with_free_cells, body[prologue + 1 :]),
        ]
        program.argnames, program.argcount = [".first", ".station", ".eager", ".values"], 4
        program.posonlyargcount = program.kwonlyargcount = 0
        program.cellvars, program.freevars = [], list(self.cells)
        program.flags &= ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        code = program.to_code(stacksize=self._needed_stack, compute_exception_stack_depths=False)
        return mark_followed(code)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """Of all that a frame holds, but for its cells."""
        return (*self.variables, *map(stack_name, range(max(s.depth for s in self.stations))))

    @property
    def _needed_stack(self) -> int:
        return self._stack_size + len(self.names) + len(self.cells)

    def _stop(self, number: int, frame: types.FrameType) -> Stop:
        station, found = self.stations[number], frame.f_locals
        kept = self.names[: len(self.variables) + station.depth]
        return Stop(station, {name: found[name] for name in kept if name in found})

    def _instrumented(self, ending: list[Any], starts: Mapping[int, Label] | None) -> list[Any]:
        """`ending` turns the number of a station to what the frame returns."""
        body, exits, end = [], [], Label()
        numbers = {station.position: n for n, station in enumerate(self.stations)}
        for at, item in enumerate(self._items):
            if at in numbers:
                station, leave = self.stations[numbers[at]], Label()
                body += made(self._test(station, leave, is_resumed=starts is not None), item)
                body += [starts[at]] if starts else []
                spills = (("STORE_FAST", stack_name(n)) for n in reversed(range(station.depth)))
                way = [leave, *spills, ("LOAD_CONST", numbers[at]), ("JUMP_FORWARD", end)]
                exits += made(way, item)
                last = item
            body.append(item)
        return [*body, *exits, *made([end, *ending, ("RETURN_VALUE",)], last)] if exits else body

    def _test(self, station: Station, leave: Label, is_resumed: bool) -> list[Any]:
        """While a frame is *eager* it stops wherever ways may meet."""
        eager = [(_LOAD, ".eager"), jump_if(True, leave)] if is_resumed else []
        match station.kind:
            case "branch":
                return [("COPY", 1), *applied(self._handlers.is_unknown), jump_if(True, leave)]
            case "for":
                asked = [("COPY", 1), *applied(self._handlers.may_roll), jump_if(True, leave)]
                return [*eager, *asked]
            case "while":
                return [("JUMP_FORWARD", leave)]
        return eager

    def _dispatch(self, starts: Mapping[int, Label]) -> Iterator[Any]:
        yield from [(_LOAD, ".values"), ("UNPACK_SEQUENCE", len(self.names))]
        yield from (("STORE_FAST", name) for name in self.names)
        for name in self.variables:
            yield from _if_is([(_LOAD, name)], UNBOUND, [("DELETE_FAST", name)])
        for station in self.stations[:-1]:
            pushes: list[Any] = []
            for name in map(stack_name, range(station.depth)):
                null = [("POP_TOP",), ("PUSH_NULL",)]
                pushes += _if_is([(_LOAD, name), ("COPY", 1)], UNBOUND, null)
            start = ("JUMP_FORWARD", starts[station.position])
            yield from _if_is([(_LOAD, ".station")], station, [*pushes, start])


def _if_is(load: list[Any], value: Any, then: list[Any]) -> list[Any]:
    skip = Label()
    return [*load, ("LOAD_CONST", value), ("IS_OP", 0), jump_if(False, skip), *then, skip]


def made(parts: Any, beside: Instr) -> list[Any]:
    return [p if isinstance(p, Label) else Instr(*p, location=beside.location) for p in parts]


def _with_free_cells(item: Any) -> Any:
    if isinstance(item, Instr) and isinstance(item.arg, CellVar):
        return Instr(item.name, FreeVar(item.arg.name), location=item.location)
    return item


class Frame:
    """One call of a function that has been handed over."""

    def __init__(
        self, code: Resumable, names: dict[str, Any], cells: Sequence[types.CellType], first: Any
    ) -> None:
        self.code, self.cells = code, dict(zip(code.cells, cells, strict=True))
        function = types.FunctionType(code.resumed, names, closure=tuple(cells))
        self._resume = functools.partial(function, first)

    def resume(self, stop: Stop, eager: bool) -> Stop:
        values = [stop.values.get(name, UNBOUND) for name in self.code.names]
        found = self._resume(stop.station, eager, values)
        if type(found) is Stop:
            return found
        return Stop(self.code.stations[-1], {stack_name(0): found})
