"""The errors of tracing: NumPy's as ours, and what to write instead of what cannot be traced."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile import errors
from eggtile.errors import Error, Unsupported, located
from eggtile.frontends.numpy.arrays.state import ACTIVE

ADVICE = (
    "Write it with the functions in docs/reference/numpy.md, or put it in a function of arrays and "
    "declare that with eggtile.step."
)
_KINDS: dict[type[Exception], type[Error]] = {
    np.linalg.LinAlgError: errors.LinAlgError,
    np.exceptions.AxisError: errors.InvalidAxis,
    IndexError: errors.InvalidIndex,
    OverflowError: errors.Overflow,
    MemoryError: errors.OutOfMemory,
    ValueError: errors.InvalidValue,
    TypeError: errors.InvalidType,
}
_signature = functools.cache(inspect.signature)


def instead_of(package: str) -> str:
    """What to do if a library wants a plain array, where there is more to say than for NumPy."""
    if package == "pandas":
        return "Return the array, and make the Series or the DataFrame outside."
    if package == "xarray":
        return "Take the traced array out with `.data`, and make a DataArray of results outside."
    if package in ("scipy", "sklearn") and not ACTIVE.get():
        return "Call it in a jitted function, which may be given expressions."
    return ""


def reported(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`. It may let NumPy check its arguments: those errors become ours."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Error:
        raise
    except tuple(_KINDS) as error:
        try:
            _signature(function).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise Unsupported(located(f"{name} cannot be traced so: {mismatch}")) from None
        raise as_ours(name, error) from error


def as_ours(name: str, error: Exception) -> Exception:
    """A library's error, at the user's line."""
    kind = next((ours for theirs, ours in _KINDS.items() if isinstance(error, theirs)), None)
    return kind(located(f"{name}: {error}")) if kind else error


def unsupported(name: str) -> Unsupported:
    return Unsupported(located(f"{name} is not supported. {ADVICE}"))
