"""Memory for results, arenas and weights.

Fresh pages cost more than most kernels do. So a large array borrows a block of pages, which comes
back for the next array of that size when this one and all its views have died.
"""

import itertools
import math
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from eggtile.errors import OutOfMemory, located
from eggtile.ir.dtypes import DType, NDArray
from eggtile.ir.indexmap import FixedShape
from eggtile.targets.host import memory_bytes

ALIGNMENT = 64
LARGE = 64 << 10  # below this, malloc reuses memory well enough
_PAGE = 4096
_HUGE_PAGE = 2 << 20
_BYTE = np.dtype("uint8")

# A load waits for an earlier store whose address is the same modulo 4096. So blocks start at
# different places in a page, and not near its beginning, where malloc puts NumPy's large arrays.
_staggers = itertools.cycle([512 + 256 * (5 * i % 14) for i in range(14)])


class _PageBlock(NamedTuple):
    pages: mmap.mmap
    start: int
    size: int


class Recycler:
    """Lends blocks, and keeps up to `limit` bytes of those that have come back.

    Blocks come back from the garbage collector, in any thread and at any moment, so nothing waits
    for the lock: whoever finds it taken maps or unmaps a block instead.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._lent: dict[int, tuple[weakref.ref[NDArray], _PageBlock]] = {}
        self.reset()

    def reset(self) -> None:
        """Start afresh, as a fork's child must: a thread that it lacks may have held the lock."""
        self._lock = threading.Lock()
        self._idle: dict[int, list[_PageBlock]] = {}  # by size, the size longest unused first
        self.idle_bytes = 0

    def array(self, size: int, shape: FixedShape, dtype: DType) -> NDArray:
        block = self._take(size) or _map(size)
        # Every view keeps the lease alive, whichever array NumPy makes its base.
        lease = np.ndarray(size, _BYTE, block.pages, block.start)
        watch = weakref.ref(lease, self._give_back)
        self._lent[id(watch)] = watch, block
        return np.ndarray(shape, dtype, lease)

    def release(self) -> None:
        """Give the idle blocks back to the system."""
        if self._lock.acquire(False):
            try:
                self._trim(0)
            finally:
                self._lock.release()

    def _take(self, size: int) -> _PageBlock | None:
        if not self._lock.acquire(False):
            return None
        try:
            return self._pop(size) if size in self._idle else None
        finally:
            self._lock.release()

    def _give_back(self, watch: "weakref.ref[NDArray]") -> None:
        _, block = self._lent.pop(id(watch))
        if block.size > self.limit or not self._lock.acquire(False):
            return
        try:
            self._idle[block.size] = blocks = self._idle.pop(block.size, [])
            blocks.append(block)
            self.idle_bytes += block.size
            self._trim(self.limit)
        finally:
            self._lock.release()

    def _trim(self, limit: int) -> None:
        while self.idle_bytes > limit:
            self._pop(next(iter(self._idle)))

    def _pop(self, size: int) -> _PageBlock:
        blocks = self._idle[size]
        if len(blocks) == 1:
            del self._idle[size]
        self.idle_bytes -= size
        return blocks.pop()


recycler = Recycler(limit=min(memory_bytes() // 8, 2 << 30))
os.register_at_fork(after_in_child=recycler.reset)


def allocator(shape: FixedShape, dtype: DType) -> Callable[[], NDArray]:
    """A quick way to make fresh dense arrays. Large ones are aligned and recycled."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE:
        return partial(np.empty, shape, dtype)
    return partial(recycler.array, -(-size // _PAGE) * _PAGE, shape, dtype)


def rounded(size: int) -> int:
    """Up, by at most an eighth, so that sizes near each other share their blocks."""
    unit = 1 << max(0, size.bit_length() - 4)
    return -(-size // unit) * unit


def aligned(shape: FixedShape, dtype: DType) -> NDArray:
    """An aligned dense array of any size, whose memory goes back to the system when it dies."""
    size = math.prod(shape) * dtype.itemsize
    if size >= LARGE:
        block = _map(size)
        return np.ndarray(shape, dtype, block.pages, block.start)
    room = np.empty(size + ALIGNMENT, _BYTE)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % ALIGNMENT)


def shortage(size: int) -> str | None:
    """Why `size` bytes can never be had. The system might promise them, and kill us on use."""
    if size > memory_bytes():
        return f"out of memory: {_mib(size)} is needed, and the machine has {_mib(memory_bytes())}"
    return None


def _map(size: int) -> _PageBlock:
    if reason := shortage(size):
        raise OutOfMemory(located(reason))
    boundary = _HUGE_PAGE if size >= _HUGE_PAGE else _PAGE
    pages = _pages(size + boundary + _PAGE)
    start = -np.frombuffer(pages, _BYTE).ctypes.data % boundary
    if boundary == _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # the kernel has none
            pages.madvise(mmap.MADV_HUGEPAGE, start, size)
    return _PageBlock(pages, start + next(_staggers), size)


def _pages(size: int) -> mmap.mmap:
    with suppress(OSError):
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    recycler.release()
    with suppress(OSError):
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    raise OutOfMemory(located(f"out of memory: cannot allocate {_mib(size)}"))


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
