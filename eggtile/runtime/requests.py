"""Serving a running program's requests: calls of libraries, memory, and results to hand over.

Native code passes a table, which `Executable` describes. A library sees the program's own memory,
and a large array that it makes becomes the program's buffer, so neither is copied.
"""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eggtile.backends.executable import FILLS, MOVES
from eggtile.ir.calling import Caller, Callers, as_complex, new_visit
from eggtile.ir.dtypes import DType, NDArray, part_of
from eggtile.runtime import memory, native
from eggtile.runtime.compiled import Spec
from eggtile.runtime.entry import Entry

# All memory as one buffer, from its second page on: an array at an address is then a view.
_ORIGIN = 4096
_WRITABLE = memoryview((ctypes.c_char * 2**62).from_address(_ORIGIN)).cast("B")
_READABLE, _WORDS = _WRITABLE.toreadonly(), _WRITABLE.cast("q")
_DATA = object.__basicsize__ - _ORIGIN  # an ndarray's first field is its address
_HEADER = 3
_KEPT = 256  # decoded requests. Most trips of a loop repeat those of the last one or two.
_BYTE = np.dtype("uint8")


class _Serving(threading.local):
    server: "_Server"


_NOW = _Serving()


def serving(
    entry: Entry, callers: Callers, results: Sequence[Spec], handed: Sequence[int]
) -> Entry:
    """The entry, for code that makes requests."""
    ctypes.c_void_p.from_address(native.library()["eggtile_server"]).value = id(_serve)
    decoded = functools.lru_cache(_KEPT)(functools.partial(_decoded, callers))

    def run(function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        outer = _NOW.__dict__.get("server")  # a step may call another program
        server = _NOW.server = _Server(decoded, results)
        try:
            made = function(*arrays)
        finally:
            _NOW.__dict__["server"] = outer
        if not handed or made is NotImplemented:
            return made
        return tuple([server.handed.get(n, x) for n, x in enumerate(made)])

    def call_into(*arrays: Any) -> Any:
        if handed:
            return NotImplemented
        return run(entry.call_into, arrays)

    return Entry(lambda *arrays: run(entry.call, arrays), call_into)


def _serve(table: int, count: int) -> None:
    start = (table - _ORIGIN) >> 3
    words = _WORDS[start : start + count]
    _KINDS[words[0]](_NOW.server, words, start)


class _Call(NamedTuple):
    """A request for a library step."""

    caller: Caller
    operands: list[NDArray]
    shapes: list[tuple[int, ...]]
    # For each result from the last: memory to fill, the word for its own address, or None.
    places: list[NDArray | int | None]


def _decoded(callers: Callers, request: bytes) -> _Call:
    words = memoryview(request).cast("q").tolist()
    caller, at = callers[words[1]], _HEADER
    call = _Call(caller, [], [], [])
    for rank, dtype in caller.operand_types:
        call.operands.append(_shown(words, at, rank, dtype))
        at += 1 + 2 * rank
    for rank, dtype in caller.result_types:
        way, shape = words[at + 1], tuple(words[at + 2 : at + 2 + rank])
        call.shapes.append(shape)
        if way == FILLS and 0 not in shape:
            call.places.append(np.ndarray(shape, dtype, _WRITABLE, words[at] - _ORIGIN))
        else:
            call.places.append(at if way == MOVES else None)
        at += 2 + rank
    del call.shapes[caller.arrays :]
    call.places.reverse()
    return call


class _Server:
    """For one call of a program. Each method takes a request, and the place of its first word."""

    def __init__(self, decoded: Callable[[bytes], _Call], results: Sequence[Spec]) -> None:
        self.decoded, self.results, self.visit = decoded, results, new_visit()
        self.lent: dict[int, NDArray] = {}  # the arrays that serve as buffers, by address
        self.handed: dict[int, NDArray] = {}

    def call(self, words: memoryview, start: int) -> None:
        caller, operands, shapes, places = self.decoded(words.tobytes())
        results = caller(operands, shapes, self.visit) if words[2] else caller.skipped(shapes)
        for place in places:
            x = results.pop()
            if type(place) is np.ndarray:
                place[...] = x
            elif isinstance(place, int):
                self.lend(x if _is_ours(x) else x.copy(), words[place], start + place)

    def reserve(self, words: memoryview, start: int) -> None:
        for at in range(_HEADER, len(words), 3):
            self.lent.pop(words[at], None)
            nbytes = memory.rounded(max(1, words[at + 2]))
            self.lend(memory.allocator((nbytes,), _BYTE)(), 0, start + at)

    def hand(self, words: memoryview, start: int) -> None:
        spec = self.results[words[1]]
        is_complex = spec.dtype.kind == "c"
        x = _shown(words.tolist(), _HEADER, len(spec.shape) + is_complex, part_of(spec.dtype))
        x = as_complex(x) if is_complex else x
        if (owner := self.lent.get(words[_HEADER])) is None or not x.flags.c_contiguous:
            x = x.copy()
        elif (owner.shape, owner.dtype) == (x.shape, x.dtype):
            x = owner
        else:
            x = np.ndarray(x.shape, x.dtype, owner.reshape(-1).view(_BYTE))
        self.handed[words[1]] = x

    def lend(self, x: NDArray, old: int, word: int) -> None:
        self.lent.pop(old, None)
        _WORDS[word] = address = _WORDS[(id(x) + _DATA) >> 3]
        self.lent[address] = x


_KINDS = _Server.call, _Server.reserve, _Server.hand


def _shown(words: list[int], at: int, rank: int, dtype: DType) -> NDArray:
    shape, strides = words[at + 1 : at + 1 + rank], words[at + 1 + rank : at + 1 + 2 * rank]
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _READABLE, words[at] - _ORIGIN, strides)


def _count_of(x: object) -> int:
    return sys.getrefcount(x)


def _is_ours(x: NDArray) -> bool:
    """Whether the program may write to it: it is dense, and only the caller's variable reaches its
    memory. A library may keep an array that it returns."""
    if not x.flags.carray or sys.getrefcount(x) > _ALONE:
        return False
    return x.flags.owndata if x.base is None else _owns_alone(x)


def _owns_alone(view: NDArray) -> bool:
    is_owner = type(view.base) is np.ndarray and view.base.flags.owndata
    return is_owner and sys.getrefcount(view.base) == 2  # the view's, and this call's


def _alone() -> int:
    """What the count of an array that one variable holds is, in a function that it is passed to."""
    x = np.empty(0)
    return _count_of(x)


_ALONE = _alone()
