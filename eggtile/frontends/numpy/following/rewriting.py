"""Copies of code whose calls, subscripts, operators, attributes and tests go by way of hooks.

NumPy offers no protocol for `np.zeros(n)`, `np.float32(x)` or `table[i]`, and Python none for
reading an attribute of a module or a class.
"""

import functools
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bytecode import Compare, Instr

from eggtile.frontends.numpy.arrays.state import COPIES, mark_followed, unwatched
from eggtile.frontends.numpy.control.folds import note_copy
from eggtile.frontends.numpy.control.resumable import (
    SPARE_STACK,
    Handlers,
    Resumable,
    applied,
    decoded,
    is_resumable,
    jump_if,
    made,
)
from eggtile.frontends.numpy.control.stations import tests_truth

# A call's stack is NULL, the callable, the arguments; from Python 3.13 the first two change places.
_NULL_IS_ABOVE = sys.version_info >= (3, 13)
_CONTAINER_DEPTH = {"BINARY_SUBSCR": 2, "STORE_SUBSCR": 2, "BINARY_SLICE": 3, "STORE_SLICE": 3}
_OPERATORS = {
    "ADD": "add", "SUBTRACT": "sub", "MULTIPLY": "mul", "MATRIX_MULTIPLY": "matmul",
    "TRUE_DIVIDE": "truediv", "FLOOR_DIVIDE": "floordiv", "REMAINDER": "mod", "POWER": "pow",
    "AND": "and", "OR": "or", "XOR": "xor", "LSHIFT": "lshift", "RSHIFT": "rshift",
}  # fmt: skip


@dataclass(frozen=True)
class Hooks:
    # Each of these is given a value on the stack, and gives the one to use in its place.
    callee: Callable[[Any], Any]
    container: Callable[[Any], Any]  # what is subscripted
    iterated: Callable[[bool, Any], Any]  # it is first told whether the code can roll a loop
    unpacked: Callable[[Any], Any]  # as by `a, b = items`
    truth: Callable[[Any], Any]  # a bool, which may be traced
    negation: Callable[[Any], Any]
    subject: Callable[[Any], Any]  # of a pattern
    matched: Callable[[Any], Any]  # what that takes from it, or None
    # These do the work of an instruction.
    binary: Callable[[str, Any, Any], Any]  # with a name in `operator`, such as "iadd"
    negative: Callable[[Any], Any]
    contains: Callable[[Any, Any], Any]
    identical: Callable[[Any, Any], Any]
    load: Callable[[Any, str], Any]
    store: Callable[[Any, str, Any], None]
    delete: Callable[[Any, str], None]
    handlers: Handlers | None  # for a function that can be handed over. With none, none is.


def rewrite(function: types.FunctionType, hooks: Hooks) -> types.FunctionType:
    """Give a function of our own the hooks."""
    with unwatched():
        function.__code__ = _code(function.__code__, hooks)
    return function


def _code(code: types.CodeType, hooks: Hooks) -> types.CodeType:
    if id(code) not in COPIES:
        program = decoded(code, conserve_exception_block_stackdepth=True)
        may_split = bool(hooks.handlers) and is_resumable(code)
        program[:] = list(_instructions(list(_simplified(program)), hooks, may_split))
        if hooks.handlers and may_split:
            copy = Resumable(program, code, hooks.handlers).entry()
        else:
            size = code.co_stacksize + SPARE_STACK
            copy = program.to_code(stacksize=size, compute_exception_stack_depths=False)
        note_copy(copy, code)
        COPIES[id(code)] = mark_followed(copy)
        weakref.finalize(code, COPIES.pop, id(code), None)
    return COPIES[id(code)] or code


def _simplified(program: Iterable[Any]) -> Iterator[Any]:
    """With plainer instructions for those that do two things."""
    for item in program:
        name, arg = getattr(item, "name", ""), getattr(item, "arg", item)
        if name.endswith("_OR_POP"):
            yield from made([("COPY", 1), jump_if("TRUE" in name, arg), ("POP_TOP",)], item)
        elif name.startswith("POP_JUMP") and name.endswith("_NONE"):
            jump = name.partition("_IF_")[0] + ("_IF_FALSE" if "NOT" in name else "_IF_TRUE")
            yield from made([("LOAD_CONST", None), ("IS_OP", 0), (jump, arg)], item)
        elif name == "COMPARE_OP" and arg.name.endswith("_CAST"):
            yield from made([(name, Compare[arg.name.removesuffix("_CAST")]), ("TO_BOOL",)], item)
        elif halves := re.fullmatch(r"(\w+_FAST)(?:_BORROW)?_(\w+_FAST)(?:_BORROW)?", name):
            yield from made(zip(halves.groups(), arg, strict=True), item)
        else:
            yield from made([("LOAD_FAST", arg)], item) if name == "LOAD_FAST_BORROW" else [item]


def _instructions(old: list[Any], hooks: Hooks, may_split: bool) -> Iterator[Any]:
    for i, item in enumerate(old):
        if not isinstance(item, Instr):
            yield item
            continue
        name = item.name
        arg: Any = item.arg
        before, instead = [], None
        if name == "LOAD_CONST" and isinstance(arg, types.CodeType):
            item.arg = _code(arg, hooks)
        elif depth := _callee_depth(old, i):
            before = applied(hooks.callee, depth)
        elif name in _CONTAINER_DEPTH or (name == "BINARY_OP" and arg.name == "SUBSCR"):
            before = applied(hooks.container, _CONTAINER_DEPTH.get(name, 2))
        elif name == "GET_ITER":
            is_handed_on = "CALL" in getattr(old[i + 1], "name", "")  # to a comprehension
            before = applied(functools.partial(hooks.iterated, may_split or is_handed_on))
        elif name in ("UNPACK_SEQUENCE", "UNPACK_EX"):
            before = applied(hooks.unpacked)
        elif name in ("MATCH_SEQUENCE", "MATCH_MAPPING"):
            before = [("COPY", 1), *applied(hooks.subject), ("POP_TOP",)]
        elif tests_truth(item):
            before = applied(hooks.truth if may_split else lambda x: bool(hooks.truth(x)))
        else:
            instead = _replacement(name, arg, hooks)
        yield from (Instr(*parts, location=item.location) for parts in instead or before)
        if instead is None:
            yield item


def _replacement(name: str, arg: Any, hooks: Hooks) -> list[Any] | None:
    attribute = arg[-1] if name.endswith("_ATTR") and isinstance(arg, tuple) else arg
    # A method is loaded bound, so that every call has its callable in the same place.
    null: list[Any] = []
    if name == "LOAD_METHOD" or (name.endswith("_ATTR") and _is_method(arg)):
        null = [("PUSH_NULL",)] if _NULL_IS_ABOVE else [("PUSH_NULL",), ("SWAP", 2)]
    match name:
        case "LOAD_ATTR" | "LOAD_METHOD":
            return [*_called(lambda owner: hooks.load(owner, attribute), 1), *null]
        case "LOAD_SUPER_ATTR":
            return [*_called(lambda make, *of: hooks.load(make(*of), attribute), 3), *null]
        case "IMPORT_FROM":
            return [("COPY", 1), *_called(lambda module: _imported(module, attribute, hooks), 1)]
        case "STORE_ATTR":
            return [*_called(lambda x, owner: hooks.store(owner, attribute, x), 2), ("POP_TOP",)]
        case "DELETE_ATTR":
            return [*_called(lambda owner: hooks.delete(owner, attribute), 1), ("POP_TOP",)]
        case "BINARY_OP":
            plain = arg.name.removeprefix("INPLACE_")
            operator = _OPERATORS[plain] if plain == arg.name else f"i{_OPERATORS[plain]}"
            return _called(lambda a, b: hooks.binary(operator, a, b), 2)
        case "MATCH_CLASS":
            return [*applied(hooks.subject, 3), (name, arg), *applied(hooks.matched, 1)]
        case "TO_BOOL":
            return applied(hooks.truth)
        case "UNARY_NOT":
            return applied(hooks.negation)
        case "CONTAINS_OP":
            return [*_called(hooks.contains, 2), *(applied(hooks.negation) if arg else ())]
        case "UNARY_NEGATIVE":
            return _called(hooks.negative, 1)
        case "IS_OP":
            return [*_called(hooks.identical, 2), *(applied(hooks.negation) if arg else ())]
    return None


def _imported(module: Any, name: str, hooks: Hooks) -> Any:
    try:
        return hooks.load(module, name)
    except AttributeError:
        raise ImportError(f"cannot import name {name!r} from {module.__name__!r}") from None


def _is_method(arg: Any) -> bool:
    return isinstance(arg, tuple) and arg[0]


def _called(function: Callable[..., Any], count: int) -> list[Any]:
    """Instructions that replace so many values on the stack with the function of them."""
    return [("BUILD_TUPLE", count), *applied(lambda values: function(*values), 1)]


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
    call = old[i + 1] if name == "KW_NAMES" else old[i]
    count: int = call.arg
    if count == 0 and not _NULL_IS_ABOVE and previous in ("CALL", "MAKE_FUNCTION", "GET_ITER"):
        return 0  # a decorator or a comprehension, whose operand lies where callables do
    return count + 1 + _NULL_IS_ABOVE + int(name == "CALL_KW")
