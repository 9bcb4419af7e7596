"""All that the runtime asks of a CUDA driver. `bindings.py` and `pycuda.py` provide it.

Addresses and streams are the driver's own handles, as integers.
"""

from collections.abc import Sequence
from typing import Protocol

from eggtile.backends.executable import DeviceExecutable, DeviceLaunch
from eggtile.errors import DeviceError, Error, OutOfMemory, located
from eggtile.ir.dtypes import NDArray

DEFAULT_STREAM = 0  # the legacy one, which array protocols call 1
THREAD_STREAM = 2  # each thread's own


class LoadedModule(Protocol):
    """A loaded executable. Any number of threads may run it at once."""

    def run(self, addresses: tuple[int, ...], stream: int) -> None:
        """Queue its launches, on the buffers at these addresses."""

    def at(self, launches: Sequence[DeviceLaunch]) -> "LoadedModule":
        """The same code for other launches. It must be forgotten before this one is unloaded."""

    def forget(self) -> None:
        """Free what it keeps for replaying its launches."""

    def unload(self) -> None:
        """Its work must have finished."""


class Driver(Protocol):
    """One device's primary context. All other calls go between `enter` and `leave`."""

    context: int
    takes_streams: bool  # if not, work goes on the default stream alone

    def enter(self) -> bool:
        """Make the context this thread's. If it returns True, `leave` must undo that."""

    def leave(self) -> None: ...

    def allocate(self, size: int) -> int: ...

    def free(self, address: int) -> None:
        """Work on it must have finished."""

    def upload(self, address: int, data: NDArray, stream: int) -> None:
        """Queue a copy of dense bytes. Unless they are pinned, they are read before it returns."""

    def download(self, data: NDArray, address: int, stream: int) -> None:
        """Copy into dense bytes, and wait for them."""

    def copy(self, to: int, source: int, size: int, stream: int) -> None: ...

    def order(self, first: int, then: int) -> None:
        """Make later work on `then` wait for what `first` has now. Either may be any stream."""

    def wait(self, stream: int | None = None) -> None:
        """Wait for a stream, or for them all."""

    def load(self, executable: DeviceExecutable) -> LoadedModule: ...


def opt_ins(launches: Sequence[DeviceLaunch]) -> dict[str, int]:
    """The dynamic shared memory to ask for, for each kernel that has any.

    Even a little needs asking for, if with the kernel's static memory it passes 48 KiB.
    """
    most: dict[str, int] = {}
    for launch in launches:
        if launch.shared_bytes > most.get(launch.kernel, 0):
            most[launch.kernel] = launch.shared_bytes
    return most


def failure(action: str, reason: str, out_of_memory: bool) -> Error:
    if out_of_memory:
        return OutOfMemory(located(f"the GPU has too little free memory to {action}"))
    return DeviceError(located(f"the NVIDIA driver could not {action}: {reason}"))
