"""Running short of memory. LLVM and egglog end the process when they do, so we look first."""

import mmap

from eggtile.errors import OutOfMemory, located

_AMPLE = 1 << 30  # for a new thread, or for egglog with the built-in rules


def spare(size: int = _AMPLE) -> bool:
    """Whether the system would grant so many more bytes now."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    return True


def require(size: int, purpose: str) -> None:
    if not spare(size):
        raise lack(purpose)


def lack(purpose: str, cause: BaseException | None = None) -> OutOfMemory:
    """The error to raise. If its `cause` is one of ours, that says more."""
    if isinstance(cause, OutOfMemory):
        return OutOfMemory(*cause.args)
    return OutOfMemory(
        located(f"out of memory {purpose}. Free some, or raise the process's limit.")
    )
