"""The driver through PyCUDA, which takes no stream but its own and has no graphs or tensor maps."""

import copy
import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pycuda import driver as cu

from eggtile.backends.executable import DeviceExecutable, DeviceLaunch
from eggtile.ir.dtypes import NDArray
from eggtile.runtime.cuda.driver import failure, opt_ins


@contextmanager
def _checked(action: str) -> Iterator[None]:
    try:
        yield
    except cu.Error as error:
        raise failure(action, str(error), isinstance(error, cu.MemoryError)) from None


class PyCuda:
    takes_streams = False

    def __init__(self, ordinal: int) -> None:
        with _checked("open the GPU"):
            cu.init()
            self._context = cu.Device(ordinal).retain_primary_context()
        self.context = int(self._context.handle)
        self._allocations: dict[int, Any] = {}
        self._modules: set[_LoadedModule] = set()
        # PyCUDA's destructors call the driver, which at exit may be gone, or be a fork's parent's,
        # and they complain in any thread but the first. So what is left is left to the system.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def enter(self) -> bool:
        # Always: PyCUDA knows only the contexts that it pushed itself.
        with _checked("enter its context"):
            self._context.push()
        return True

    def leave(self) -> None:
        with _checked("leave its context"):
            cu.Context.pop()

    def allocate(self, size: int) -> int:
        with _checked("allocate"):
            allocation = cu.mem_alloc(size)
        self._allocations[int(allocation)] = allocation
        return int(allocation)

    def free(self, address: int) -> None:
        with _checked("free memory"):
            self._allocations.pop(address).free()

    def upload(self, address: int, data: NDArray, stream: int) -> None:
        with _checked("copy in"):
            cu.memcpy_htod_async(address, data)

    def download(self, data: NDArray, address: int, stream: int) -> None:
        with _checked("copy out"):
            cu.memcpy_dtoh(data, address)

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        with _checked("copy"):
            cu.memcpy_dtod_async(to, source, size)

    def order(self, first: int, then: int) -> None:
        self.wait()

    def wait(self, stream: int | None = None) -> None:
        with _checked("finish its work"):
            cu.Context.synchronize()

    def load(self, executable: DeviceExecutable) -> "_LoadedModule":
        return _LoadedModule(executable, self._modules)


class _LoadedModule:
    def __init__(self, executable: DeviceExecutable, loaded: set["_LoadedModule"]) -> None:
        launches = [launch for launch in executable.launches if launch.blocks]
        with _checked("load the program"):
            module = cu.module_from_buffer(executable.code)
            # Each function keeps the module loaded.
            functions = {name: module.get_function(name) for name in {k.kernel for k in launches}}
            limit = cu.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            for name, size in opt_ins(launches).items():
                functions[name].set_attribute(limit, size)
        self._functions, self._loaded = functions, loaded
        self._prepare(launches)
        loaded.add(self)

    def _prepare(self, launches: Sequence[DeviceLaunch]) -> None:
        layouts = (struct.Struct(f"{len(k.pointers)}Q{len(k.sizes)}q") for k in launches)
        self._launches = [(k, layout.pack) for k, layout in zip(launches, layouts, strict=True)]

    def run(self, addresses: tuple[int, ...], stream: int) -> None:
        with _checked("launch a kernel"):
            for k, pack in self._launches:
                parameters = pack(*[addresses[n] + at for n, at in k.pointers], *k.sizes)
                function = self._functions[k.kernel]
                function._launch_kernel((k.blocks,), (k.threads,), parameters, k.shared_bytes, None)

    def at(self, launches: Sequence[DeviceLaunch]) -> "_LoadedModule":
        other = copy.copy(self)
        other._prepare(launches)
        return other

    def forget(self) -> None:
        self._launches.clear()

    def unload(self) -> None:
        self._functions.clear()
        self._loaded.discard(self)
