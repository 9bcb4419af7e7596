"""A GPU in use: its driver, its pool, and what lives there for as long as some object does."""

import copy
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from eggtile.backends.executable import DeviceExecutable
from eggtile.errors import DeviceError, Error, OutOfMemory, located
from eggtile.ir.dtypes import NDArray
from eggtile.runtime.cuda.control import Stepper
from eggtile.runtime.cuda.driver import DEFAULT_STREAM, Driver, LoadedModule
from eggtile.runtime.cuda.pool import Pool
from eggtile.targets import device as system


class Device:
    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.facts, self.package = ordinal, system.facts(ordinal), system.package()
        self.driver = _open(self.package, ordinal)
        self.pool = Pool(self.driver, limit=self.facts.memory_bytes // 8)
        self.uploads = weakref.WeakValueDictionary[int, _Upload]()  # by the array's id

    @contextmanager
    def entered(self) -> Iterator[None]:
        system.refuse_if_forked()
        pushed = self.driver.enter()
        try:
            yield
        finally:
            if pushed:
                self.driver.leave()

    def load(self, executable: DeviceExecutable) -> LoadedModule:
        try:
            return self.driver.load(executable)
        except OutOfMemory:
            self.pool.release()
            return self.driver.load(executable)
        except DeviceError as error:
            major, minor = system.version()
            raise DeviceError(
                f"{error}. The driver is for CUDA {major}.{minor}. If CUDA {major + 1} or later "
                f"compiled the code, upgrade the driver, or use CUDA {major} with an empty cache."
            ) from None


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
        self.device = on
        self.arena_bytes: Any = executable.arena_bytes  # a number, by the time that it runs
        self._code = on.load(executable)
        self.module = self._stepping(executable) or self._code
        unload = _finally(self, on, self.module.unload)
        self._uploads: list[_Upload] = []
        try:
            for array in data:
                self._uploads.append(on.uploads.get(id(array)) or _Upload(on, array))
            if data:
                on.driver.wait(DEFAULT_STREAM)  # any stream may read them
        except BaseException:
            self._uploads.clear()
            unload()
            raise
        self.addresses = tuple(upload.address for upload in self._uploads)

    def at(self, executable: DeviceExecutable) -> "Resident":
        """The same code and buffers, for the executable at one binding of its named dimensions."""
        other = copy.copy(self)
        other.arena_bytes = executable.arena_bytes
        other.module = self._stepping(executable) or self._code.at(executable.launches)
        # The finalizer keeps this one, and so the code, until it has run.
        _finally(other, self.device, partial(self._forget, other.module), wait=False)
        return other

    def _stepping(self, executable: DeviceExecutable) -> Stepper | None:
        has_steps = executable.steps is not None
        return Stepper(self.device.driver, self._code, executable) if has_steps else None

    def _forget(self, module: LoadedModule | Stepper) -> None:
        module.forget()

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


class _Upload:
    """An array's copy on a device, which the variants of a program share."""

    def __init__(self, on: Device, array: NDArray) -> None:
        self._array = array  # so that no other takes its id
        self.address = on.pool.allocate(max(array.nbytes, 1))
        _finally(self, on, partial(on.driver.free, self.address))
        if array.size:
            on.driver.upload(self.address, as_bytes(array), DEFAULT_STREAM)
        on.uploads[id(array)] = self


def _finally(
    owner: object, on: Device, release: Callable[[], None], wait: bool = True
) -> Callable[[], object]:
    """Release something when its owner dies, or when the result is called."""
    finalizer = weakref.finalize(owner, _evict, on, release, wait)
    finalizer.atexit = False
    return finalizer


def _evict(on: Device, release: Callable[[], None], wait: bool) -> None:
    # After a fork or a fault of the device, there is nothing to give back and nobody to tell.
    with suppress(Error), on.entered():
        if wait:
            on.driver.wait()
        release()
