"""A watch for code that runs during a trace by some way that no hook sees.

The user's code would read real globals, which no later call would read again. The system's entropy
would make the same random numbers for every call. Either is refused before it runs.
"""

import os
import random
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from eggtile import errors
from eggtile.errors import Unsupported, is_standard, located
from eggtile.frontends.numpy.arrays.state import ACTIVE, Trace, is_followed
from eggtile.frontends.numpy.library.draws import go_live

_OURS = os.path.dirname(errors.__file__) + os.sep
_ENTROPY = {random.SystemRandom.getrandbits.__code__, random.SystemRandom.random.__code__}
HARMLESS_FILES: set[str] = set()  # those that need no second look


@contextmanager
def watching(trace: Trace) -> Iterator[None]:
    debugger = trace.debugger

    def entered(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename not in HARMLESS_FILES and ACTIVE.get() is trace:
            _inspect(frame)
        theirs = debugger and debugger(frame, event, argument)
        if not is_followed(frame.f_code):
            return theirs
        frame.f_trace_lines = bool(theirs)
        return _noting_errors(trace, theirs)

    sys.settrace(entered)
    try:
        yield
    finally:
        sys.settrace(debugger)


def _noting_errors(trace: Trace, debugger: Any) -> Any:
    """For one frame of the function's, which may catch an error that only tracing has caused."""

    def local(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal debugger
        if event == "exception" and not issubclass(argument[0], StopIteration | GeneratorExit):
            place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
            trace.raised.append((place, argument[0]))
        debugger = debugger and debugger(frame, event, argument)
        return local

    return local


def _inspect(frame: FrameType) -> None:
    code = frame.f_code
    file = code.co_filename
    if code in _ENTROPY and not _is_incidental(frame):
        go_live()
    if file.startswith(_OURS) or is_standard(file) or "-packages" in file:
        if file != random.__file__:
            HARMLESS_FILES.add(file)
    elif not (is_followed(code) or _is_generated(frame) or _is_incidental(frame)):
        place = f"{os.path.basename(file)}:{code.co_firstlineno}"
        raise Unsupported(
            located(
                f"tracing cannot follow this call of {code.co_qualname} ({place}), so it would "
                "miss changes to what that reads. Call it by name, or outside the jitted function."
            )
        )


def _is_generated(frame: FrameType) -> bool:
    """By a library, as the methods of a dataclass are."""
    code = frame.f_code
    by_text = code.co_filename == "<string>" and frame.f_globals.get("__name__") != "__main__"
    return by_text or code.co_qualname.startswith("__create_fn__")


def _is_incidental(frame: FrameType | None) -> bool:
    """Whether it is part of an import, a finaliser or a signal's handler."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes: list[CodeType | None] = [getattr(handler, "__code__", None) for handler in handlers]
    while frame is not None and not is_followed(code := frame.f_code):
        if code in codes or code.co_name == "__del__" or "importlib" in code.co_filename:
            return True
        frame = frame.f_back
    return False
