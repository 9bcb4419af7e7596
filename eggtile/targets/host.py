"""What the operating system and the CPU say about this machine."""

import ctypes
import math
import os
import platform
import sys
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from eggtile.targets.facts import System

_SYSTEMS: dict[str, System] = {"darwin": "macos", "win32": "windows"}
_ARCHITECTURES = {"x86_64": "x86", "amd64": "x86", "aarch64": "arm", "arm64": "arm"}
OS = _SYSTEMS.get(sys.platform, "linux")
BITS = 64 if sys.maxsize > 2**32 else 32

_ROOT = Path("/")

# Where Linux reports each AArch64 feature: an entry of the auxiliary vector, and bits of that.
_HWCAP, _HWCAP2 = 16, 26
_CAPABILITIES = {
    "aes": (_HWCAP, 1 << 3 | 1 << 4),
    "sha2": (_HWCAP, 1 << 5 | 1 << 6),
    "crc": (_HWCAP, 1 << 7),
    "lse": (_HWCAP, 1 << 8),
    "fullfp16": (_HWCAP, 1 << 9 | 1 << 10),
    "rdm": (_HWCAP, 1 << 12),
    "rcpc": (_HWCAP, 1 << 15),
    "sha3": (_HWCAP, 1 << 17 | 1 << 21),
    "dotprod": (_HWCAP, 1 << 20),
    "fp16fml": (_HWCAP, 1 << 23),
    "i8mm": (_HWCAP2, 1 << 13),
    "bf16": (_HWCAP2, 1 << 14),
}


def architecture() -> str:
    machine = platform.machine().lower()
    return _ARCHITECTURES.get(machine, machine)


def arm_features() -> frozenset[str]:
    """LLVM would read these from /proc/cpuinfo, which under an emulator is of another CPU."""
    found = {"fp-armv8", "neon"}
    if OS == "macos":  # every Mac has those of the M1
        found |= {name for name, (entry, _) in _CAPABILITIES.items() if entry == _HWCAP}
    elif sys.platform == "linux":
        found |= {name for name, (e, bits) in _CAPABILITIES.items() if _auxiliary(e) & bits == bits}
    return frozenset(found)


def _auxiliary(entry: int) -> int:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(getauxval(entry))


def _features() -> frozenset[str]:
    if architecture() == "arm":
        return arm_features()
    try:
        return frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    except RuntimeError:  # a CPU that we have no back end for can still compile for others
        return frozenset()


# The CPU is asked on import, so that no later call enters LLVM without the back end's lock.
CPU: str = llvm.get_host_cpu_name()
FEATURES = _features()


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
