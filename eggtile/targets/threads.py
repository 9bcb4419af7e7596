"""How many threads a program uses."""

import os

from eggtile.errors import InvalidValue
from eggtile.targets.target import Target

MAX_THREADS = 1024


def thread_limit() -> int | None:
    """EGGTILE_NUM_THREADS, if it is set."""
    text = os.environ.get("EGGTILE_NUM_THREADS", "").strip()
    if not text:
        return None
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS):
        raise InvalidValue(
            f"EGGTILE_NUM_THREADS is {text!r}. Set it to a whole number from 1 to {MAX_THREADS}."
        )
    return int(text)


def default_threads(target: Target) -> int:
    return thread_limit() or min(target.cores, MAX_THREADS)
