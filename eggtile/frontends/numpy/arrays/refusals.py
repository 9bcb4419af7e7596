"""The errors of tracing: NumPy's as ours, and what to write instead of what cannot be traced."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile import errors
from eggtile.errors import Error, Unsupported, located

_OUTSIDE = "Call it outside the compiled code, and pass its result in."
_ADVICE = {
    r"(arg|lex)?sort.*|(arg)?partition|(nan)?(median|percentile|quantile)": (
        f"Nothing that sorts can be compiled. {_OUTSIDE}"
    ),
    r".*fft.*": f"FFTs cannot be compiled. {_OUTSIDE}",
    r".*solve.*|p?inv|lstsq|(slog)?det|cho(lesky|_factor)|qr|lu|svd.*|eig.*|polyfit|roots": (
        "Solvers and factorisations cannot be compiled, but for np.linalg's solve, inv, det, "
        f"slogdet and cholesky of up to 4 rows. {_OUTSIDE}"
    ),
    r"argwhere|unique.*|(union|intersect|setdiff|setxor)1d|extract|trim_zeros": (
        "The size of its result depends on the data. Use np.where(mask, a, b), or a reduction's "
        "`where=mask`."
    ),
}
_KINDS: dict[type[Exception], type[Error]] = {
    np.exceptions.AxisError: errors.InvalidAxis,
    IndexError: errors.InvalidIndex,
    OverflowError: errors.Overflow,
    MemoryError: errors.OutOfMemory,
    ValueError: errors.InvalidValue,
    TypeError: errors.InvalidType,
}
_signature = functools.cache(inspect.signature)


def advice(name: str) -> str:
    for pattern, text in _ADVICE.items():
        if re.fullmatch(pattern, name.rpartition(".")[2]):
            return text
    return (
        "Write it with the functions in docs/reference/numpy.md, "
        "or call it outside the compiled code."
    )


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
        kind = next(ours for theirs, ours in _KINDS.items() if isinstance(error, theirs))
        raise kind(located(f"{name}: {error}")) from error


def unsupported(name: str) -> Unsupported:
    return Unsupported(located(f"{name} is not supported. {advice(name)}"))
