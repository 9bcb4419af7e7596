"""Keeping Python's garbage collector out of a compile, which makes many objects and few cycles.

Each of its full passes walks all that the process holds, such as the whole of PyTorch.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pausing = False


@contextmanager
def paused() -> Iterator[None]:
    global _pausing
    if not gc.isenabled():  # by the user, or by another compile
        yield
        return
    _pausing = True
    try:
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _pausing
    if _pausing:
        _pausing = False
        gc.enable()


os.register_at_fork(after_in_child=_resume)
