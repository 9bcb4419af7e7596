"""Functions of ours that are traced as if the user had written them, where they are called.

So one of Python's own functions can be given as a loop or a branch, in plain Python. Each line that
calls it has a copy, which errors and explanations name, and which is rolled or unrolled by itself.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

from bytecode.instr import Instr, InstrLocation

from eggtile.errors import user_line
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.resumable import decoded


def as_if_written(function: Any) -> Callable[..., Any]:
    """It must have no closure and no defaults."""

    def call(*args: Any) -> Any:
        copy = types.FunctionType(at_line(function.__code__, user_line()), function.__globals__)
        return current().world.rewrite(copy)(*args)

    return call


@functools.lru_cache(1024)
def at_line(code: types.CodeType, place: str) -> types.CodeType:
    file, _, number = place.rpartition(":")
    if not number.isdigit():
        return code
    program, line = decoded(code), int(number)
    program.filename, program.first_lineno = file, line
    for item in program:
        if isinstance(item, Instr):
            item.location = InstrLocation(line, line, None, None)
    return program.to_code()
