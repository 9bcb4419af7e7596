"""Every error is an `Error`, and also the built-in kind that NumPy would raise."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

import numpy as np

_LIBRARIES = (
    "eggtile", "numpy", "scipy", "pandas", "xarray", "sklearn", "joblib", "narwhals",
    "array_api_compat", "array_api_extra", "dask", "torch",
)  # fmt: skip
_STANDARD = (os.path.dirname(contextlib.__file__) + os.sep, "<frozen")
_PLACE: ContextVar[str] = ContextVar("place", default="")
_REFUSALS: ContextVar[list["Unsupported"] | None] = ContextVar("refusals", default=None)


class Error(Exception):
    """The base of all that eggtile raises."""

    _check: object = None  # that failed as a program ran, if that is its cause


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


class LinAlgError(Error, np.linalg.LinAlgError):
    pass


class InvalidAttribute(Error, AttributeError):
    pass


class DivisionByZero(InvalidValue, ZeroDivisionError):
    pass


class Overflow(Error, OverflowError):
    pass


class Unsupported(Error, TypeError):
    """Valid NumPy that eggtile cannot compile."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if (made := _REFUSALS.get()) is not None:
            made.append(self)


class UnsupportedAttribute(Unsupported, AttributeError):
    pass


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


@contextlib.contextmanager
def refusals() -> Iterator[list[Unsupported]]:
    """Each one that is made inside, though an `except` may have caught it."""
    made: list[Unsupported] = []
    token = _REFUSALS.set(made)
    try:
        yield made
    finally:
        _REFUSALS.reset(token)


def refused() -> list[Unsupported]:
    """So far, in the innermost `refusals`."""
    return [*(_REFUSALS.get() or ())]


def forget(refusal: Exception) -> None:
    """For one that has been answered in a way which leaves the trace true."""
    if made := _REFUSALS.get():
        made[:] = [each for each in made if each is not refusal]


def is_standard(file: str) -> bool:
    """Whether it is a file of Python's standard library."""
    return file.startswith(_STANDARD) and "-packages" not in file


@functools.lru_cache(1024)
def _is_users(module: object, file: str) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES and not is_standard(file)


def is_users_frame(frame: FrameType) -> bool:
    """Whether its code is neither a library's nor Python's own."""
    return _is_users(frame.f_globals.get("__name__"), frame.f_code.co_filename)


def user_line() -> str:
    """`file.py:line` of the innermost caller that is the user's."""
    if place := _PLACE.get():
        return place
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users_frame(frame):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return "<unknown>"


def called_library() -> str:
    """The package of what the user's innermost line has called."""
    frame, package = sys._getframe(), ""
    while frame.f_back and not is_users_frame(frame):
        name = str(frame.f_globals.get("__name__")).partition(".")[0]
        package = name if name in _LIBRARIES[1:] else package
        frame = frame.f_back
    return package


def located(message: str) -> str:
    """The message, after the line of the user's code that caused it."""
    return f"{user_line()}: {message}"


def warn_caller(message: str) -> None:
    """At the innermost caller that is not ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("eggtile."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, level)


def printable(text: str) -> str:
    """A user's words on one line: what cannot be seen is spelled out, as in Python."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
