"""A fork's child has only the thread that forked. What the others held, nobody there will free."""

import functools
import logging  # noqa: F401
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# A fork waits for this. It guards what a child could not start again: chiefly an import.
barrier = threading.RLock()

_locks: "weakref.WeakSet[Any]" = weakref.WeakSet()


def lock() -> "threading.RLock":
    """A lock that a child finds free. What it guards must make sense when half done."""
    _locks.add(made := threading.RLock())
    return made


def cached_property(function: Callable[[Any], T]) -> "functools.cached_property[T]":
    """Python 3.11's own holds one lock for all of a class's objects."""
    made = functools.cached_property(function)
    vars(made)["lock"] = lock()
    return made


def _free_locks() -> None:
    barrier.release()
    for each in _locks:
        if each.acquire(blocking=False):
            each.release()
        else:
            each._at_fork_reinit()


# The last hook to be registered is the first to run. This one must run before that of `logging`,
# which takes a lock that the import may need.
os.register_at_fork(
    before=barrier.acquire, after_in_parent=barrier.release, after_in_child=_free_locks
)
