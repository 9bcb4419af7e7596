"""A pool of device memory, since the driver's own allocation is slow and its freeing waits.

A stream runs its work in order, so a block can come back while work on it is still queued, to be
lent again for that stream alone.
"""

import gc
import sys
import threading
from collections import deque
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from eggtile.errors import OutOfMemory, located
from eggtile.runtime.cuda.driver import THREAD_STREAM, Driver

_MOST_BLOCKS = 1024  # idle ones


class DeviceBlock(NamedTuple):
    address: int
    size: int
    stream: Hashable  # None if it is not known which streams have work on it


@lru_cache(maxsize=1024)
def rounded(size: int) -> int:
    """Sizes come in eight steps to each doubling, so that programs can share blocks."""
    step = max(512, 1 << size.bit_length() >> 4)
    return max(step, -(-size // step) * step)


class Pool:
    """Keeps up to `limit` idle bytes between calls. It is used in the driver's context."""

    def __init__(self, driver: Driver, limit: int) -> None:
        self.driver, self.limit = driver, limit
        # The garbage collector gives blocks back at any moment, and must not wait for the lock.
        self.dropped: deque[DeviceBlock] = deque()
        self._lock = threading.Lock()
        self._idle: dict[tuple[int, Hashable], list[DeviceBlock]] = {}
        self._bytes = self._blocks = 0

    def take(self, size: int, stream: int) -> DeviceBlock:
        size = rounded(size)
        queue = (stream, threading.current_thread()) if stream == THREAD_STREAM else stream
        if self.dropped:
            self.give()
        with self._lock:
            if blocks := self._idle.get((size, queue)):
                self._bytes -= size
                self._blocks -= 1
                return blocks.pop()
        return DeviceBlock(self.allocate(size), size, queue)

    def give(self, *blocks: DeviceBlock) -> None:
        """Take back blocks whose work has all been queued, and those that were dropped."""
        with self._lock:
            for block in blocks:
                self._keep(block)
            while self.dropped:
                self._keep(self.dropped.popleft())
        if self._bytes > self.limit or self._blocks > _MOST_BLOCKS:
            self.release()

    def allocate(self, size: int) -> int:
        """Memory from the driver itself, which must be freed there."""
        for remedy in (self.release, self._reclaim, None):
            try:
                return self.driver.allocate(size)
            except OutOfMemory:
                if remedy:
                    remedy()
        raise shortage(size)

    def release(self) -> None:
        """Give the idle blocks back to the driver."""
        with self._lock:
            while self.dropped:
                self._keep(self.dropped.popleft())
            idle, self._idle = self._idle, {}
            self._bytes = self._blocks = 0
        if any(idle.values()):
            self.driver.wait()
        for blocks in idle.values():
            for block in blocks:
                self.driver.free(block.address)

    def _keep(self, block: DeviceBlock) -> None:
        _, size, stream = block
        self._idle.setdefault((size, stream), []).append(block)
        self._bytes += size
        self._blocks += 1

    def _reclaim(self) -> None:
        """Dead arrays and programs may hold memory, and so may the pools of other libraries."""
        gc.collect()
        self.release()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


def shortage(size: int) -> OutOfMemory:
    return OutOfMemory(
        located(
            f"out of memory on the GPU: cannot allocate {size / 2**20:,.1f} MiB. "
            "Free some arrays, or work on smaller ones."
        )
    )
