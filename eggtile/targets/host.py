"""What the operating system and the CPU say about this machine."""

import math
import os
import platform
import sys
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

OS = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")

_ROOT = Path("/")


def architecture() -> str:
    machine = platform.machine().lower()
    return "x86" if machine in ("x86_64", "amd64") and sys.maxsize > 2**32 else machine


# The CPU is asked on import, so that no later call enters LLVM without the back end's lock.
CPU: str = llvm.get_host_cpu_name()
FEATURES = frozenset[str](name for name, on in llvm.get_host_cpu_features().items() if on)


def cores() -> int:
    """How many CPUs this process may keep busy, by its affinity and its cgroups' quotas."""
    count = len(_allowed_cpus())
    for group in _cgroups("cpu"):
        quota = _read(group / "cpu.max").split() or [
            _read(group / "cpu.cfs_quota_us"),
            _read(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and all(word.isdecimal() and int(word) for word in quota):
            count = min(count, math.ceil(int(quota[0]) / int(quota[1])))
    return count


def caches() -> dict[str, int]:
    """Those of the facts `l1`, `l2`, `l3` and `line` that the system reports."""
    facts = {}
    folder = _ROOT / f"sys/devices/system/cpu/cpu{min(_allowed_cpus())}/cache"
    for index in folder.glob("index*"):
        level, size = _read(index / "level"), _read(index / "size").removesuffix("K")
        if level not in ("1", "2", "3") or _read(index / "type") == "Instruction":
            continue
        if size.isdecimal() and int(size):
            facts[f"l{level}"] = int(size) * 1024
        line = _read(index / "coherency_line_size")
        if level == "1" and line.isdecimal() and int(line).bit_count() == 1:
            facts["line"] = int(line)
    return facts


@cache
def memory_bytes() -> int:
    """The machine's memory, or its cgroups' limit if that is less."""
    limits = [
        _read(group / file)
        for group in _cgroups("memory")
        for file in ("memory.max", "memory.limit_in_bytes")
    ]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdecimal())])


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's groups and their ancestors, in cgroups v1 and v2."""
    folders = []
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = _ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            folders += [mount / ancestor for ancestor in (group, *group.parents)]
    return folders


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, UnicodeError):
        return ""
