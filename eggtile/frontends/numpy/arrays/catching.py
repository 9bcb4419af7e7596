"""Whether an error that is raised now could reach an `except` of the traced function's."""

import dis
import functools
import itertools
import sys
import traceback
from types import CodeType
from typing import Any

from eggtile.frontends.numpy.arrays.state import is_followed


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
