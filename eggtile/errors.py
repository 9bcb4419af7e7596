"""Every error is an `Error`, and also the built-in kind that NumPy would raise."""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

import numpy as np

_PACKAGES = (os.path.dirname(file) + os.sep for file in (__file__, np.__file__))
_LIBRARIES = (*_PACKAGES, contextlib.__file__)
_PLACE: ContextVar[str] = ContextVar("place", default="")


class Error(Exception):
    """The base of all that eggtile raises."""


class InvalidValue(Error, ValueError):
    pass


class NotForced(InvalidValue):
    """A rule or a schedule that was asked for, and that the program cannot use."""


class UnmetRequirement(InvalidValue):
    """Sizes that NumPy has an answer for, and that a program with named dimensions does not."""


class InvalidType(Error, TypeError):
    pass


class InvalidIndex(Error, IndexError):
    pass


class InvalidAxis(Error, np.exceptions.AxisError):
    pass


class InvalidAttribute(Error, AttributeError):
    pass


class Overflow(Error, OverflowError):
    pass


class Unsupported(Error, TypeError):
    """Valid NumPy that eggtile cannot compile."""


class OutOfMemory(Error, MemoryError):
    pass


class DeviceError(Error, RuntimeError):
    """There is no GPU to use, or its driver reports a failure."""


class RuleError(Error, ValueError):
    """A rule file that cannot be read, or a rule that is ill-typed."""


@contextlib.contextmanager
def written_at(place: str) -> Iterator[None]:
    """For a program that is not on the stack, such as a model's graph: `place` is its line."""
    token = _PLACE.set(place)
    try:
        yield
    finally:
        _PLACE.reset(token)


def user_line() -> str:
    """`file.py:line` of the innermost caller that is neither eggtile nor NumPy."""
    if place := _PLACE.get():
        return place
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and not file.startswith("<frozen"):
            return f"{os.path.basename(file)}:{frame.f_lineno}"
        frame = frame.f_back
    return "<unknown>"


def located(message: str) -> str:
    """The message, after the line of the user's code that caused it."""
    return f"{user_line()}: {message}"


def printable(text: str) -> str:
    """A user's words on one line: what cannot be seen is spelled out, as in Python."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
