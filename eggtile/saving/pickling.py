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

from eggtile import saving
from eggtile.operation import Operation
from eggtile.runtime.compiled import Compiled
from eggtile.runtime.program import Program
from eggtile.runtime.weights import Weights
from eggtile.saving import description
from eggtile.targets.host import memory_bytes
from eggtile.tools.explain import Origin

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


def reduce_program(origin: Origin, compiled: Compiled, weights: Weights) -> tuple[Any, ...]:
    saving.write(file := io.BytesIO(), origin, compiled, weights)
    data, operations = file.getvalue(), b""
    if origin.options.operations:
        with suppress(Exception):  # whatever a user's object raises; the code runs without them
            operations = cloudpickle.dumps(origin.options.operations)
    return program, (hashlib.sha256(data).hexdigest(), data, operations)


def program(digest: str, data: bytes, operations: bytes) -> Program:
    """Pickles name this function, so its name and arguments stay."""

    def make() -> Program:
        saved = saving.read(io.BytesIO(data), "the pickled program")
        # A named target stays, even if it cannot run here: a scheduler only passes a program on.
        target, asked = saved.target, saved.asked["target"]
        if target and asked.partition(",")[0] in ("host", "cuda") and not saving.runs_here(target):
            target = description.target_from_data(asked) or target
        own: tuple[Operation, ...] = ()
        with suppress(Exception):  # there are none, or their module is not here
            own = pickle.loads(operations)
        return saving.restore(saved, target or saving.nearest(saved), own)

    return arrivals.get(digest, len(data), make)
