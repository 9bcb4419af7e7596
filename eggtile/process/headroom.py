"""Running short of memory. LLVM and egglog end the process when they do, so we look first."""

import mmap

from eggtile.errors import OutOfMemory, located

COMPILER = 32 << 20  # for the smallest compile
_AMPLE = 1 << 30  # for a new thread, or for egglog with the built-in rules


def spare(size: int = _AMPLE) -> bool:
    """Whether the system would grant so many more bytes now."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    return True


class Needed:
    """A block that starts only with `least` bytes to spare, and whose MemoryErrors become ours."""

    def __init__(self, purpose: str, least: int = 0) -> None:
        self.purpose, self.least = purpose, least

    def __enter__(self) -> None:
        if self.least and not spare(self.least):
            raise lack(self.purpose)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, MemoryError):
            raise ours(error, self.purpose) from None


def lack(purpose: str) -> OutOfMemory:
    advice = "Free some, or raise the process's limit."
    return OutOfMemory(located(f"out of memory for {purpose}. {advice}"))


def ours(error: MemoryError, purpose: str) -> OutOfMemory:
    return error if isinstance(error, OutOfMemory) else lack(purpose)
