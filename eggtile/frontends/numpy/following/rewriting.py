"""Copies of functions whose calls, subscripts and attributes go by way of hooks.

NumPy offers no protocol for `np.zeros(n)`, `np.float32(x)` or `table[i]`. A copy has the globals
and the cells of its original and differs only in its code, so nothing that others see is changed.
"""

import sys
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bytecode import BinaryOp, Bytecode, Instr

# A call's stack is NULL, the callable, the arguments; from Python 3.13 the first two change places.
_NULL_IS_ABOVE = sys.version_info >= (3, 13)
_ARITHMETIC = {
    BinaryOp[name]
    for name in ["ADD", "SUBTRACT", "MULTIPLY", "TRUE_DIVIDE", "FLOOR_DIVIDE", "REMAINDER", "POWER"]
} | {BinaryOp.MATRIX_MULTIPLY}
_CONTAINER_DEPTH = {"BINARY_SUBSCR": 2, "STORE_SUBSCR": 2, "BINARY_SLICE": 3, "STORE_SLICE": 3}


@dataclass(frozen=True)
class Hooks:
    """Each is given a value on the stack, and gives the one to use in its place."""

    callee: Callable[[Any], Any]
    container: Callable[[bool, Any], Any]  # whether it is assigned to, and what is subscripted
    computed: Callable[[Any], Any]  # the result of arithmetic
    owner: Callable[[str, Any], Any]  # an attribute's name, and the object that it is read from
    assigned: Callable[[str, Any], Any]  # the same, for one that is assigned to
    augmented: Callable[[Any], Any]  # the left side of `+=` and its kin


class _Hook:
    """Applied by `@`, which unlike a call is the same instruction in every version of Python."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args

    def __matmul__(self, value: Any) -> Any:
        return self.function(*self.args, value)


# By identity, since code from two files can be equal. None marks code that is a copy already.
_COPIES: dict[int, types.CodeType | None] = {}


def rewritten(function: types.FunctionType, hooks: Hooks) -> types.FunctionType:
    code = _code(function.__code__, hooks)
    return function if code is function.__code__ else copy(function, code, function.__closure__)


def copy(
    function: types.FunctionType, code: types.CodeType, closure: tuple[types.CellType, ...] | None
) -> types.FunctionType:
    made = types.FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, closure
    )
    made.__kwdefaults__, made.__dict__ = function.__kwdefaults__, function.__dict__
    made.__qualname__ = function.__qualname__
    return made


def _code(code: types.CodeType, hooks: Hooks) -> types.CodeType:
    if id(code) not in _COPIES:
        program = Bytecode.from_code(code)
        program[:] = list(_instructions(list(program), hooks))
        made = program.to_code()
        for key, value in (made, None), (code, made):
            _COPIES[id(key)] = value
            weakref.finalize(key, _COPIES.pop, id(key), None)
    return _COPIES[id(code)] or code


def _instructions(old: list[Any], hooks: Hooks) -> Iterator[Any]:
    callee, computed, augmented = map(_Hook, (hooks.callee, hooks.computed, hooks.augmented))
    for i, item in enumerate(old):
        if not isinstance(item, Instr):
            yield item
            continue
        name, before, after = item.name, [], []
        arg: Any = item.arg
        if name == "LOAD_CONST" and isinstance(arg, types.CodeType):
            item.arg = _code(arg, hooks)
        elif depth := _callee_depth(old, i):
            before = _applied(callee, depth)
        elif name in _CONTAINER_DEPTH or (name == "BINARY_OP" and arg.name == "SUBSCR"):
            container = _Hook(hooks.container, name.startswith("STORE"))
            before = _applied(container, _CONTAINER_DEPTH.get(name, 2))
        elif name == "BINARY_OP" and arg.name.startswith("INPLACE"):
            before = _applied(augmented, 2)
        elif name == "STORE_ATTR":
            before = _applied(_Hook(hooks.assigned, arg), 1)
        elif name == "UNARY_NEGATIVE" or (name == "BINARY_OP" and arg in _ARITHMETIC):
            after = _applied(computed, 1)
        elif name == "LOAD_METHOD" or (name.endswith("_ATTR") and _is_method(arg)):
            # As a bound method, so that every call has its callable in the same place.
            if name == "LOAD_METHOD":
                item.set("LOAD_ATTR", arg)
            else:
                item.arg = (False, *arg[1:])
            after = [("PUSH_NULL",)] if _NULL_IS_ABOVE else [("PUSH_NULL",), ("SWAP", 2)]
        elif name == "LOAD_ATTR":
            before = _applied(_Hook(hooks.owner, arg if isinstance(arg, str) else arg[1]), 1)
        yield from (Instr(*parts, location=item.location) for parts in before)
        yield item
        yield from (Instr(*parts, location=item.location) for parts in after)


def _is_method(arg: Any) -> bool:
    return isinstance(arg, tuple) and arg[0]


def _applied(hook: _Hook, depth: int) -> list[Any]:
    """Instructions that replace the value `depth` from the top of the stack, which is 1."""
    swap = [("SWAP", depth)] * (depth > 1)
    return [
        *swap,
        ("LOAD_CONST", hook),
        ("SWAP", 2),
        ("BINARY_OP", BinaryOp.MATRIX_MULTIPLY),
        *swap,
    ]


def _callee_depth(old: list[Any], i: int) -> int:
    """If a call's own instructions start here, how deep its callable lies. Otherwise 0."""
    name, previous = old[i].name, getattr(old[i - 1], "name", "")
    if name == "CALL_FUNCTION_EX":
        keywords = 1 if sys.version_info >= (3, 14) else old[i].arg & 1
        return 2 + int(keywords) + _NULL_IS_ABOVE
    if name not in ("KW_NAMES", "PRECALL", "CALL", "CALL_KW") or previous in (
        "KW_NAMES",
        "PRECALL",
    ):
        return 0
    count: int = old[i + (name == "KW_NAMES")].arg
    if count == 0 and not _NULL_IS_ABOVE and previous in ("CALL", "MAKE_FUNCTION", "GET_ITER"):
        return 0  # a decorator or a comprehension, whose operand lies where callables do
    return count + 1 + _NULL_IS_ABOVE + int(name == "CALL_KW")
