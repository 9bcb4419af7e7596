"""Errors on a way that only some calls take, as in `if x < 0: raise ValueError(...)`.

Each becomes a check. A call that fails it raises a copy of the function's own exception, and has
changed nothing. If tracing cannot make that exception, the call takes a detour. So it does if a
library raises it, as scikit-learn does for a NaN, and an `except` may catch that.
"""

import dis
import os
import traceback
from collections.abc import Callable
from typing import Any

from eggtile.errors import (
    Error,
    Unsupported,
    forget,
    is_users_frame,
    located,
    user_line,
    warn_caller,
    written_at,
)
from eggtile.frontends.numpy.arrays.catching import is_caught
from eggtile.frontends.numpy.arrays.detours import note_detour
from eggtile.frontends.numpy.arrays.loops import Loops
from eggtile.frontends.numpy.arrays.state import current, is_followed
from eggtile.frontends.numpy.library.journal import made_again
from eggtile.frontends.numpy.outside.containers import PLAIN, are_plain
from eggtile.frontends.numpy.outside.script import MISS
from eggtile.frontends.statements import guard, in_loop, needs, state_check
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.calling import is_from_step
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import postorder
from eggtile.ir.signature import Check, Fault
from eggtile.ir.tensor import Tensor

_MORE_ROOM = 32  # times as many trips
_RAISES = ("RAISE", "RERAISE")
_ENDS = (*_RAISES, "RETURN", "STORE", "POP_TOP", "YIELD")
_FAULTS: dict[type, Fault] = {IndexError: "index", OverflowError: "overflow"}


def is_the_functions(error: Exception) -> bool:
    """Whether the plain function may raise here too, and another attempt would not help."""
    if is_caught() and not _is_librarys(error):
        return False
    if _is_real(error) or is_from_step(error) or _next_end(error).startswith(_RAISES):
        return True
    loops, text = current().loops, str(error)
    uses_none = "NoneType" in text or (loops.lessons.choosing and "dtype object" in text)
    if uses_none and isinstance(error, TypeError | AttributeError):
        return True
    return not (isinstance(error, Error) or loops.open or loops.rolled)


def _is_librarys(error: Exception) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    followed = [frame for frame in frames if is_followed(frame.f_code)]
    return bool(followed) and not is_users_frame(followed[-1])


def _is_real(error: Exception) -> bool:
    """Whether it is the very exception that the plain function would raise."""
    if isinstance(error, Unsupported):
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    is_explicit = is_followed(frame.f_code) and last.startswith(_RAISES)
    is_unassigned = isinstance(error, NameError) and not _may_be_assigned_by_a_trip()
    is_known = is_explicit or is_unassigned or isinstance(error, LookupError | ZeroDivisionError)
    return is_known and are_plain((*error.args, *vars(error).values()), (*PLAIN, float))


def _next_end(error: Exception) -> str:
    """The instruction that would have ended the statement, or the first jump before that."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    for frame in filter(lambda frame: is_followed(frame.f_code), frames):
        for x in dis.get_instructions(frame.f_code):
            is_end = x.opname.startswith(_ENDS) or x.opcode in dis.hasjrel
            if x.offset >= frame.f_lasti and is_end:
                return x.opname
    return ""


def _may_be_assigned_by_a_trip() -> bool:
    """Of a variable that is not. A loop that is choosing would have carried it."""
    return not current().loops.lessons.choosing.issuperset(current().loops.open)


def keep_from_catching(error: Exception) -> None:
    """The function would go on as if every call had raised it. A refusal is not forgotten."""
    is_tried_again = isinstance(error, NameError) and _may_be_assigned_by_a_trip()
    if not (isinstance(error, Unsupported) or is_tried_again) and is_caught():
        raise Unsupported(
            located(f"only some calls or trips raise {error!r}, and an `except` may catch that")
        ) from error


def state_failure(error: Exception) -> None:
    frames = traceback.walk_tb(error.__traceback__)
    own = [(frame, n) for frame, n in frames if is_followed(frame.f_code) and is_users_frame(frame)]
    places = [f"{os.path.basename(frame.f_code.co_filename)}:{n}" for frame, n in own]
    kind: Fault = next((fault for cls, fault in _FAULTS.items() if isinstance(error, cls)), "value")
    is_real = _is_real(error)
    with written_at(places[-1] if places else user_line()):
        text = str(error) if isinstance(error, Error) else located(repr(error))
        text = text if is_real else located("the function raises an exception")
        state_check(check := Check(kind, text, None), build.scalar(0, INT64))
    if not is_real:
        forget(error)
        note_detour(check)
    elif not isinstance(error, Error):
        current().loops.raises[check] = error.with_traceback(None)


def answering_failures(script: Callable[..., Any], loops: Loops) -> Callable[..., Any]:
    """The script, which then raises the function's own errors, and takes its detours. If a list
    runs out of room, it no longer holds, and the next trace has more."""
    raises, outgrown, most_trips = loops.raises, loops.outgrown, loops.lessons.most_trips
    room = {site: most_trips[site] for site in outgrown.values()}
    detours, taken = loops.detours, set[object]()

    def call(fn: Any, args: Any, kwargs: Any, attempt: Any, run: Any) -> Any:
        if room and any(most_trips[site] > trips for site, trips in room.items()):
            return MISS
        try:
            return script(fn, args, kwargs, attempt, run)
        except Error as error:
            if site := outgrown.get(check := error._check):
                most_trips[site] = room[site] * _MORE_ROOM
                return MISS
            if check not in detours:
                if (own := raises.get(check)) is None:
                    raise
                copy = type(own).__new__(type(own), *own.args)
                vars(copy).update(vars(own))
                raise copy from error
            reason = str(error)
        with made_again(kwargs):
            returned = fn(*args, **kwargs)
        if check not in taken:
            taken.add(check)
            warn_caller(f"{reason}. Such calls run as plain Python.")
        return returned

    return call if raises or outgrown or detours else script


def before_check(check: Check, witness: Tensor) -> None:
    """The program cannot go on in an `except`. Unrolled, a check on counters alone is made as it
    is traced, and needs no detour."""
    if not is_caught():
        return
    sources = postorder([t for t in (witness, guard()) if t], needs)
    if in_loop() and not any(isinstance(t.op, ir.Input | ir.Library) for t in sources):
        raise Unsupported(located("this may raise, and an `except` would catch that"))
    note_detour(check)
