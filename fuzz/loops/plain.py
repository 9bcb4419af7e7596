"""Running the plain function, and judging whether its answer is the only right one."""

import inspect
import itertools
import math
import sys
from typing import NamedTuple

import numpy as np

KINDS = (IndexError, ValueError)
_MOST_LINES = 12_000  # that a call may run
_LARGEST = 2**16  # with `_FINEST`, it leaves a float32 room to add in any order
_FINEST = 2**-4


class Unfit(Exception):
    """The call is too long, is not exact, or is no valid Python."""


class Answer(NamedTuple):
    results: list
    arguments: list  # as the call left them
    error: type | None


def function_of(source):
    scope = {"np": np, "math": math, "itertools": itertools}
    exec(compile(source, "program.py", "exec"), scope)
    return scope["program"]


def parameters(fn):
    return list(inspect.signature(fn).parameters)


def answer(fn, call):
    """Floats must come out the same in two widths, so no rounding has steered a branch."""
    found = _run(fn, call.arguments(parameters(fn)))
    values = _values(found)
    for x in map(np.nan_to_num, values):
        if not (np.abs(x) < _LARGEST).all() or (x % _FINEST).any():
            raise Unfit
    if other := {"float32": "float64", "float64": "float32"}.get(call.dtype):
        again = _run(fn, call.arguments(parameters(fn), other))
        if again.error is not found.error or not all(map(equal, values, _values(again))):
            raise Unfit
    return found


def equal(a, b):
    return np.array_equal(a, b, equal_nan=True)


def _values(found):
    return [np.asarray(x, float) for x in (*found.results, *found.arguments)]


def _run(fn, arguments):
    lines, before = 0, sys.gettrace()

    def count(frame, event, argument):
        nonlocal lines
        if (lines := lines + 1) > _MOST_LINES:
            raise Unfit
        return count if frame.f_code.co_filename == "program.py" else None

    sys.settrace(count)
    try:
        with np.errstate(all="raise"):
            return Answer(fn(*arguments), arguments, None)
    except KINDS as error:
        return Answer([], arguments, next(kind for kind in KINDS if isinstance(error, kind)))
    except (ArithmeticError, NameError, TypeError, AttributeError) as error:
        raise Unfit from error
    finally:
        sys.settrace(before)
