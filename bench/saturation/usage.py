"""The processor time and the memory of a process with all its descendants, from Linux's /proc."""

import contextlib
import os
import re
import threading
import time
from collections import defaultdict
from pathlib import Path

INTERVAL = 0.05  # seconds between samples


class Usage:
    """Watches from outside, so it also has the figures of a process that is ended meanwhile."""

    def __init__(self, pid: int) -> None:
        self._pid, self._done = pid, threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.seconds, self.cpu_seconds, self.peak_bytes = 0.0, 0.0, 0

    def __enter__(self) -> "Usage":
        self._cpu_before, self._start = _tree(self._pid)[0], time.perf_counter()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start
        self._done.set()
        self._thread.join()
        self._sample()

    def _watch(self) -> None:
        while not self._done.wait(INTERVAL):
            self._sample()

    def _sample(self) -> None:
        cpu, resident = _tree(self._pid)
        self.cpu_seconds = max(self.cpu_seconds, cpu - self._cpu_before)
        self.peak_bytes = max(self.peak_bytes, resident, _high_water(self._pid))


def _tree(root: int) -> tuple[float, int]:
    """CPU seconds, those of children that have ended included, and resident bytes."""
    children, figures = defaultdict(list), {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            figures[int(pid)] = sum(map(int, stat[11:15])), int(stat[21])
            children[int(stat[1])].append(int(pid))
    family = [root] if root in figures else []
    for pid in family:
        family += children[pid]
    ticks, pages = (sum(figures[pid][i] for pid in family) for i in (0, 1))
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE")


def _high_water(pid: int) -> int:
    """The process's own peak, which may fall between two samples."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return 1024 * int(found[1])
    return 0
