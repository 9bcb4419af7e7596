"""A GPU in use: its driver, its pool, and what lives there for as long as some object does."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from eggtile.backends.executable import DeviceExecutable
from eggtile.errors import DeviceError, Error, OutOfMemory, located
from eggtile.ir.dtypes import NDArray
from eggtile.runtime.cuda.driver import DEFAULT_STREAM, Driver, Module
from eggtile.runtime.cuda.pool import Pool
from eggtile.targets import device as system


class Device:
    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.facts, self.package = ordinal, system.facts(ordinal), system.package()
        self.driver = _open(self.package, ordinal)
        self.pool = Pool(self.driver, limit=self.facts.memory_bytes // 8)

    @contextmanager
    def entered(self) -> Iterator[None]:
        system.refuse_if_forked()
        pushed = self.driver.enter()
        try:
            yield
        finally:
            if pushed:
                self.driver.leave()


_devices: dict[int, Device] = {}
_lock = threading.Lock()


def device(ordinal: int) -> Device:
    system.refuse_if_forked()
    if ordinal not in _devices:
        with _lock:
            if ordinal not in _devices:
                _devices[ordinal] = Device(ordinal)
    return _devices[ordinal]


def _open(package: str, ordinal: int) -> Driver:
    try:
        if package == system.BINDINGS:
            from eggtile.runtime.cuda.bindings import Bindings

            return Bindings(ordinal)
        from eggtile.runtime.cuda.pycuda import PyCuda

        return PyCuda(ordinal)
    except Error:
        raise
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            located(f"{package} cannot use this NVIDIA driver: {error}. Install one that matches.")
        ) from error


def as_bytes(array: NDArray) -> NDArray:
    """Of a dense array. Not every dtype has a buffer."""
    return array.reshape(-1).view("uint8")


class Resident:
    """An executable on a device, with buffers that stay there. Make it in the device's context."""

    def __init__(self, on: Device, executable: DeviceExecutable, data: Sequence[NDArray]) -> None:
        self.device, self.arena_bytes = on, executable.arena_bytes
        try:
            self.module = on.driver.load(executable)
        except OutOfMemory:
            on.pool.release()
            self.module = on.driver.load(executable)
        addresses: list[int] = []
        evict = weakref.finalize(self, _evict, on, self.module, addresses)
        evict.atexit = False
        try:
            for array in data:
                addresses.append(on.pool.allocate(max(array.nbytes, 1)))
                if array.size:
                    on.driver.upload(addresses[-1], as_bytes(array), DEFAULT_STREAM)
            if data:
                on.driver.wait(DEFAULT_STREAM)  # any stream may read them
        except BaseException:
            evict()
            raise
        self.addresses = tuple(addresses)

    def run(self, addresses: Sequence[int], stream: int) -> None:
        """Queue a run whose buffers are these, then those that stay, and then an arena."""
        if not self.arena_bytes:
            self.module.run((*addresses, *self.addresses, 0), stream)
            return
        pool = self.device.pool
        arena = pool.take(self.arena_bytes, stream)
        try:
            self.module.run((*addresses, *self.addresses, arena.address), stream)
        finally:
            pool.give(arena)


def _evict(on: Device, module: Module, addresses: Sequence[int]) -> None:
    # After a fork or a fault of the device, there is nothing to give back and nobody to tell.
    with suppress(Error), on.entered():
        on.driver.wait()
        module.unload()
        for address in addresses:
            on.driver.free(address)
