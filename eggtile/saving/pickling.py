"""Pickles of programs, as Dask and multiprocessing send them: the bytes of their files.

The same one may arrive with every task, so a process keeps the last few that it has made.
"""

import hashlib
import io
import os
import pickle
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import cloudpickle

from eggtile.operation import Operation
from eggtile.program import Program
from eggtile.saving import description, loading, writing
from eggtile.targets.host import memory_bytes
from eggtile.targets.target import runs_here

T = TypeVar("T")

_KEPT = 16


class _Arrivals:
    """What has been unpickled, by key. Beyond those in use it keeps the latest, and so many before
    that as fit in an eighth of the memory."""

    def __init__(self) -> None:
        self._alive: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._recent: dict[str, tuple[object, int]] = {}
        self.reset()

    def reset(self) -> None:
        """For a fork's child: a thread that it lacks may have held the lock."""
        self._lock = threading.RLock()

    def get(self, key: str, size: int, make: Callable[[], T]) -> T:
        with self._lock:
            found: T | None = self._alive.get(key)
            if found is None:
                self._alive[key] = found = make()
            recent = self._recent
            recent.pop(key, None)
            recent[key] = found, size
            while len(recent) > 1 and (
                len(recent) > _KEPT or sum(n for _, n in recent.values()) > memory_bytes() // 8
            ):
                del recent[next(iter(recent))]
            return found


arrivals = _Arrivals()
os.register_at_fork(after_in_child=arrivals.reset)


def reduce(sent: Program) -> tuple[Any, ...]:
    compilation = sent._compilation
    writing.write(compilation, file := io.BytesIO())
    data, operations = file.getvalue(), b""
    if compilation.options.operations:
        with suppress(Exception):  # whatever a user's object raises; the code runs without them
            operations = cloudpickle.dumps(compilation.options.operations)
    return program, (hashlib.sha256(data).hexdigest(), data, operations)


def program(digest: str, data: bytes, operations: bytes) -> Program:
    """Pickles name this function, so its name and arguments stay."""

    def make() -> Program:
        saved = loading.read(io.BytesIO(data), "the pickled program")
        # A named target stays, even if it cannot run here: a scheduler only passes a program on.
        target, asked = saved.target, saved.asked["target"]
        if target and asked.partition(",")[0] in ("host", "cuda") and not runs_here(target):
            target = description.target_from_data(asked) or target
        custom: tuple[Operation, ...] = ()
        with suppress(Exception):  # there are none, or their module is not here
            custom = pickle.loads(operations)
        return loading.restore(saved, target or loading.nearest(saved), custom)

    return arrivals.get(digest, len(data), make)
