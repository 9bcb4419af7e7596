"""Errors on a way that only some calls take, as in `if x < 0: raise ValueError(...)`.

Each becomes a check. A call that fails it raises a copy of the function's own exception, and has
changed nothing.
"""

import dis
import functools
import itertools
import os
import sys
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from eggtile.errors import Error, Unsupported, located, written_at
from eggtile.frontends.numpy.arrays.loops import Loops
from eggtile.frontends.numpy.arrays.state import current, is_followed
from eggtile.frontends.numpy.outside.containers import PLAIN, are_plain
from eggtile.frontends.numpy.outside.script import MISS
from eggtile.frontends.statements import needs, state_check
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import postorder
from eggtile.ir.signature import Check, Fault
from eggtile.ir.tensor import Tensor

_MORE_ROOM = 32  # times as many trips
_FAULTS: dict[type, Fault] = {IndexError: "index", OverflowError: "overflow"}


def is_the_functions(error: Exception) -> bool:
    """Whether the plain function would raise it too, and it is not tracing that has failed."""
    if isinstance(error, Unsupported) or is_caught():
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_explicit = is_followed(frame.f_code) and _instruction(frame).startswith(("RAISE", "RERAISE"))
    is_plain = are_plain((*error.args, *vars(error).values()), (*PLAIN, float))
    is_unassigned = type(error) is UnboundLocalError and not current().loops.open  # by any trip
    is_known = is_explicit or is_unassigned or isinstance(error, IndexError | ZeroDivisionError)
    return is_plain and is_known


def keep_from_catching(error: Exception) -> None:
    """The function would go on as if every call had raised it. A refusal is not forgotten."""
    if not isinstance(error, Unsupported | NameError) and is_caught():
        raise Unsupported(
            located(f"only some calls or trips raise {error!r}, and an `except` may catch that")
        ) from error


def _instruction(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def state_failure(error: Exception) -> None:
    frames = traceback.walk_tb(error.__traceback__)
    *_, (frame, line) = (pair for pair in frames if is_followed(pair[0].f_code))
    kind: Fault = next((fault for cls, fault in _FAULTS.items() if isinstance(error, cls)), "value")
    with written_at(f"{os.path.basename(frame.f_code.co_filename)}:{line}"):
        text = str(error) if isinstance(error, Error) else located(repr(error))
        state_check(check := Check(kind, text, None), build.scalar(0, INT64))
    if not isinstance(error, Error):
        current().loops.raises[check] = error.with_traceback(None)


def answering_failures(script: Callable[..., Any], loops: Loops) -> Callable[..., Any]:
    """The script, which then raises the function's own errors. If a list runs out of room, it no
    longer holds, and the next trace has more."""
    raises, outgrown, most_trips = loops.raises, loops.outgrown, loops.lessons.most_trips
    room = {site: most_trips[site] for site in outgrown.values()}

    def call(*args: Any) -> Any:
        if room and any(most_trips[site] > trips for site, trips in room.items()):
            return MISS
        try:
            return script(*args)
        except Error as error:
            if site := outgrown.get(error._check):
                most_trips[site] = room[site] * _MORE_ROOM
                return MISS
            if (own := raises.get(error._check)) is None:
                raise
            copy = type(own).__new__(type(own), *own.args)
            vars(copy).update(vars(own))
            raise copy from error

    return call if raises or outgrown else script


def refuse_if_caught(witness: Tensor) -> None:
    """Before a check in a rolled loop. Unrolled, one on counters alone raises as it is traced."""
    if is_caught() and not any(isinstance(t.op, ir.Input) for t in postorder([witness], needs)):
        raise Unsupported(located("this may raise, and an `except` would catch that"))


def is_caught() -> bool:
    """Whether a frame of the function's is inside a `try` that may have an `except`."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(
        start <= frame.f_lasti < end
        for frame in frames
        if is_followed(frame.f_code)
        for start, end in _guarded_ranges(frame.f_code)
    )


@functools.lru_cache(256)
def _guarded_ranges(code: CodeType) -> list[tuple[int, int]]:
    listing: Any = dis.Bytecode(code)
    pairs = itertools.pairwise(instruction.opname for instruction in listing)
    handles = any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in pairs)
    entries = listing.exception_entries if handles or "suppress" in code.co_names else ()
    return [(entry.start, entry.end) for entry in entries]
