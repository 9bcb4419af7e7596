"""The driver through NVIDIA's cuda-bindings, with streams, graphs and tensor maps."""

import copy
import ctypes
import os
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from cuda.bindings import driver as cu

from eggtile.backends.executable import DeviceExecutable, DeviceLaunch, Pointer, TensorMap
from eggtile.errors import Unsupported, located
from eggtile.ir.dtypes import NDArray
from eggtile.runtime.cuda.driver import DEFAULT_STREAM, failure, opt_ins
from eggtile.targets.device import library

_GRAPH_LAUNCHES = 3  # fewer are as quick one by one
_GRAPH_AFTER = 2  # calls at the same addresses: a graph costs many launches to make
_GRAPH_AFTER_MOST = 256
_REMEMBERED = 64  # sets of addresses
_MAP_BYTES = 128

# With this set, the package takes stream 0 to mean the thread's own.
_PER_THREAD = os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") not in ("", "0")


def _check(action: str, result: tuple[Any, ...]) -> Any:
    """The value that a call gives beside its status, if it gives one."""
    if status := result[0]:
        text = cu.cuGetErrorString(status)[1] or b"unknown error"
        reason = f"{text.decode(errors='replace')} ({status.name})"
        raise failure(action, reason, status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY)
    return result[-1]


@lru_cache(maxsize=256)
def _stream(handle: int) -> Any:
    return cu.CUstream(cu.CU_STREAM_LEGACY if handle == DEFAULT_STREAM and _PER_THREAD else handle)


class Bindings:
    takes_streams = True

    def __init__(self, ordinal: int) -> None:
        _check("start", cu.cuInit(0))
        device = _check("find the GPU", cu.cuDeviceGet(ordinal))
        self._context = _check("open the GPU", cu.cuDevicePrimaryCtxRetain(device))
        self.context = int(self._context)

    def enter(self) -> bool:
        status, current = cu.cuCtxGetCurrent()
        if not status and int(current) == self.context:
            return False
        _check("enter its context", cu.cuCtxPushCurrent(self._context))
        return True

    def leave(self) -> None:
        _check("leave its context", cu.cuCtxPopCurrent())

    def allocate(self, size: int) -> int:
        return int(_check("allocate", cu.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        _check("free memory", cu.cuMemFree(address))

    def upload(self, address: int, data: NDArray, stream: int) -> None:
        _check(
            "copy in", cu.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, _stream(stream))
        )

    def download(self, data: NDArray, address: int, stream: int) -> None:
        _check(
            "copy out",
            cu.cuMemcpyDtoHAsync(data.ctypes.data, address, data.nbytes, _stream(stream)),
        )
        self.wait(stream)

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        _check("copy", cu.cuMemcpyDtoDAsync(to, source, size, _stream(stream)))

    def order(self, first: int, then: int) -> None:
        action = "order two streams"
        event = _check(action, cu.cuEventCreate(int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        try:
            _check(action, cu.cuEventRecord(event, _stream(first)))
            _check(action, cu.cuStreamWaitEvent(_stream(then), event, 0))
        finally:
            cu.cuEventDestroy(event)  # the driver keeps it for as long as it is awaited

    def wait(self, stream: int | None = None) -> None:
        done = cu.cuCtxSynchronize() if stream is None else cu.cuStreamSynchronize(_stream(stream))
        _check("finish its work", done)

    def load(self, executable: DeviceExecutable) -> "_LoadedModule":
        return _LoadedModule(executable)


class _LoadedModule:
    def __init__(self, executable: DeviceExecutable) -> None:
        action = "load the program"
        self._launches = [launch for launch in executable.launches if launch.blocks]
        self._handle = _check(action, cu.cuModuleLoadData(executable.code))
        self._states: list[_LaunchState] = []
        try:
            self._functions = {
                name: _check(action, cu.cuModuleGetFunction(self._handle, name.encode()))
                for name in {launch.kernel for launch in self._launches}
            }
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            for name, size in opt_ins(self._launches).items():
                _check(action, cu.cuFuncSetAttribute(self._functions[name], limit, size))
        except BaseException:
            cu.cuModuleUnload(self._handle)
            raise

    def run(self, addresses: tuple[int, ...], stream: int) -> None:
        # A captured launch would outlive the arena and the copies, which go back to the pool.
        if stream != DEFAULT_STREAM and cu.cuStreamIsCapturing(_stream(stream))[1]:
            raise Unsupported(
                located(
                    "a program cannot be captured in a CUDA graph. Call it outside the capture."
                )
            )
        try:
            state = self._states.pop()
        except IndexError:
            state = _LaunchState(self._launches, self._functions, len(addresses))
        try:
            state.run(addresses, _stream(stream))
        finally:
            self._states.append(state)

    def at(self, launches: Sequence[DeviceLaunch]) -> "_LoadedModule":
        other = copy.copy(self)
        other._launches, other._states = list(launches), []
        return other

    def forget(self) -> None:
        for state in self._states:
            while state.seen:
                state.forget_oldest()

    def unload(self) -> None:
        self.forget()
        _check("unload the program", cu.cuModuleUnload(self._handle))


class _LaunchState:
    """Parameters and graphs, for one thread at a time.

    Each distinct parameter has one slot, at which every launch that takes it points. The driver
    copies them as it queues a launch, so a call has only to fill the slots.
    """

    def __init__(
        self, launches: Sequence[DeviceLaunch], functions: dict[str, Any], buffers: int
    ) -> None:
        self._inner = list({p for launch in launches for p in launch.pointers if p.offset})
        self._maps = list({m for launch in launches for m in launch.maps})
        pointers = [*(Pointer(n, 0) for n in range(buffers)), *self._inner]
        layout = struct.Struct(f"{_MAP_BYTES}s" * len(self._maps) + f"{len(pointers)}Q")
        self._pack = layout.pack_into
        room = bytearray(layout.size + _MAP_BYTES)
        start = ctypes.addressof(ctypes.c_char.from_buffer(room))
        self._slots = memoryview(room)[-start % _MAP_BYTES :]
        start += -start % _MAP_BYTES
        places: dict[tuple[Any, ...], int] = {}
        for parameter in (*self._maps, *pointers):
            places[parameter] = start
            start += _MAP_BYTES if isinstance(parameter, TensorMap) else 8
        self._sizes = {n: ctypes.c_int64(int(n)) for launch in launches for n in launch.sizes}
        self._tables = []
        for k in launches:
            slots = [places[parameter] for parameter in (*k.maps, *k.pointers)]
            slots += [ctypes.addressof(self._sizes[n]) for n in k.sizes]
            self._tables.append((ctypes.c_void_p * len(slots))(*slots))
        self._launches = [
            (functions[k.kernel], k.blocks, k.threads, k.shared_bytes, ctypes.addressof(table))
            for k, table in zip(launches, self._tables, strict=True)
        ]
        self._replays = len(launches) >= _GRAPH_LAUNCHES
        self._patience = _GRAPH_AFTER
        self.seen: dict[tuple[int, ...], Any] = {}  # a count of calls, and later a graph

    def run(self, addresses: tuple[int, ...], stream: Any) -> None:
        if self._replays and (graph := self._graph(addresses)) is not None:
            _check("launch the program", cu.cuGraphLaunch(graph, stream))
            return
        self._fill(addresses)
        for function, blocks, threads, shared, table in self._launches:
            done = cu.cuLaunchKernel(
                function, blocks, 1, 1, threads, 1, 1, shared, stream, table, 0
            )
            if done[0]:
                _check("launch a kernel", done)

    def forget_oldest(self) -> None:
        known = self.seen.pop(next(iter(self.seen)))
        if not isinstance(known, int):
            cu.cuGraphExecDestroy(known)  # if it is running, the driver lets it finish
            # Addresses wander in this process, so graphs must not cost more than they save.
            self._patience = min(2 * self._patience, _GRAPH_AFTER_MOST)

    def _fill(self, addresses: tuple[int, ...]) -> None:
        if self._maps or self._inner:
            maps = [_encode(addresses[n] + at, r, c, box) for n, at, r, c, box in self._maps]
            inner = [addresses[n] + at for n, at in self._inner]
            self._pack(self._slots, 0, *maps, *addresses, *inner)
        else:
            self._pack(self._slots, 0, *addresses)

    def _graph(self, addresses: tuple[int, ...]) -> Any:
        """Allocators hand out the same addresses in a loop, so graphs are kept by address."""
        known = self.seen.pop(addresses, 0)
        if isinstance(known, int):
            known = known + 1 if known < self._patience else self._instantiate(addresses)
        self.seen[addresses] = known
        if len(self.seen) > _REMEMBERED:
            self.forget_oldest()
        return None if isinstance(known, int) else known

    def _instantiate(self, addresses: tuple[int, ...]) -> Any:
        action = "make a graph"
        self._fill(addresses)
        graph = _check(action, cu.cuGraphCreate(0))
        try:
            before: list[Any] = []
            for function, blocks, threads, shared, table in self._launches:
                node = cu.CUDA_KERNEL_NODE_PARAMS()
                node.func, node.sharedMemBytes, node.kernelParams = function, shared, table
                node.gridDimX, node.gridDimY, node.gridDimZ = blocks, 1, 1
                node.blockDimX, node.blockDimY, node.blockDimZ = threads, 1, 1
                before = [_check(action, cu.cuGraphAddKernelNode(graph, before, len(before), node))]
            return _check(action, cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)


@lru_cache(maxsize=4096)
def _encode(address: int, rows: int, columns: int, box_rows: int) -> bytes:
    """A tensor map. Its axes are listed innermost first.

    The package's own wrapper does not give the driver the 64-byte alignment that it asks for.
    """
    if not rows:  # the driver would refuse, and no kernel uses it
        return bytes(_MAP_BYTES)
    room = ctypes.create_string_buffer(2 * _MAP_BYTES)
    start = ctypes.addressof(room) + -ctypes.addressof(room) % _MAP_BYTES
    status = library().cuTensorMapEncodeTiled(
        ctypes.c_void_p(start),
        int(cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16),
        2,
        ctypes.c_void_p(address),
        (ctypes.c_uint64 * 2)(columns, rows),
        (ctypes.c_uint64 * 1)(2 * columns),
        (ctypes.c_uint32 * 2)(64, box_rows),
        (ctypes.c_uint32 * 2)(1, 1),
        int(cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
        int(cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B),
        int(cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
        int(cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
    )
    _check("make a tensor map", (cu.CUresult(status),))
    return ctypes.string_at(start, _MAP_BYTES)
