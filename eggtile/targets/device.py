"""What NVIDIA's driver says about this machine's GPUs.

It is asked through its C interface, so the answers are the same whichever package runs the code.
"""

import ctypes
import os
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from eggtile.errors import DeviceError, located

BINDINGS, PYCUDA = "cuda.bindings", "pycuda"

packages: tuple[str, ...] = (BINDINGS, PYCUDA)  # that can run code, the preferred one first
forked = False  # from a process that had started the driver, which does not survive that

_NOT_INITIALIZED, _NO_DEVICE = 3, 100
_FORK_ADVICE = 'Start processes with multiprocessing\'s "spawn" or "forkserver" method.'


@dataclass(frozen=True)
class Facts:
    name: str
    capability: tuple[int, int]
    memory_bytes: int
    multiprocessors: int
    threads: int  # resident on a multiprocessor
    registers: int  # of a multiprocessor
    shared_bytes: int  # of a multiprocessor
    block_bytes: int  # of shared memory, for a block that opts in
    l2_bytes: int
    bandwidth: int  # bytes a second, at the memory's pins; 0 if the driver does not say
    single_to_double: int


def package() -> str:
    """The Python package through which code runs."""
    for name in packages:
        with suppress(ImportError):  # it has no parent package
            if find_spec(name):
                return name
    raise DeviceError(
        located('running on a GPU needs cuda-bindings or PyCUDA: pip install "eggtile[cuda]"')
    )


def refuse_if_forked() -> None:
    if forked:
        raise DeviceError(
            located(f"CUDA does not work in a fork of a process that used it. {_FORK_ADVICE}")
        )


def current() -> int:
    """The device of this thread's context, which PyTorch and CuPy set, or else the first."""
    refuse_if_forked()
    ordinal = c_int()
    return 0 if library().cuCtxGetDevice(byref(ordinal)) else ordinal.value


def owner(address: int) -> tuple[int, int] | None:
    """The device and the context of some memory, if the driver knows it. Pools have context 0."""
    refuse_if_forked()
    context, kind, ordinal = values = c_uint64(), c_int(), c_int()
    attributes = (c_int * 3)(1, 2, 9)  # CUpointer_attribute
    places = (c_void_p * 3)(*map(ctypes.addressof, values))
    failed = library().cuPointerGetAttributes(3, attributes, places, c_uint64(address))
    return None if failed or not kind.value else (ordinal.value, context.value)


def version() -> tuple[int, int]:
    """The latest version of CUDA that the driver supports."""
    number = c_int()
    _check(library(), library().cuDriverGetVersion(byref(number)), "give its version")
    return number.value // 1000, number.value % 1000 // 10


@cache
def facts(ordinal: int) -> Facts:
    refuse_if_forked()
    cuda, device = library(), c_int()
    _check(cuda, cuda.cuDeviceGet(byref(device), ordinal), f"find GPU {ordinal}")
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    _check(cuda, cuda.cuDeviceGetName(name, len(name), device), "name the GPU")
    _check(cuda, cuda.cuDeviceTotalMem_v2(byref(memory), device), "size the GPU")

    def ask(attribute: int, optional: bool = False) -> int:
        """By its number in CUdevice_attribute."""
        value = c_int()
        status = cuda.cuDeviceGetAttribute(byref(value), attribute, device)
        _check(cuda, 0 if optional else status, "describe the GPU")
        return value.value

    kilohertz, bus_bits = ask(36, optional=True), ask(37, optional=True)
    return Facts(
        name=name.value.decode(errors="replace"),
        capability=(ask(75), ask(76)),
        memory_bytes=memory.value,
        multiprocessors=ask(16),
        threads=ask(39),
        registers=ask(82),
        shared_bytes=ask(81),
        block_bytes=ask(97),
        l2_bytes=ask(38),
        bandwidth=2 * 1000 * kilohertz * bus_bits // 8,
        single_to_double=ask(87),
    )


@cache
def library() -> ctypes.CDLL:
    """The driver, started."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DeviceError(
            located(
                f"no NVIDIA driver was found ({error}). Install one to run on a GPU. "
                'Compiling for "cuda-sm80" or "cuda-sm90" needs none.'
            )
        ) from None
    status, count = cuda.cuInit(0), c_int()
    if status == _NO_DEVICE or not (status or cuda.cuDeviceGetCount(byref(count)) or count.value):
        raise DeviceError(
            located("the NVIDIA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
        )
    if status == _NOT_INITIALIZED:
        raise DeviceError(
            located(f"CUDA cannot start, as in a fork of a process that used it. {_FORK_ADVICE}")
        )
    _check(cuda, status, "start")
    os.register_at_fork(after_in_child=_note_fork)
    return cuda


def _note_fork() -> None:
    global forked
    forked = True


def _check(cuda: ctypes.CDLL, status: int, action: str) -> None:
    if status:
        text = c_char_p()
        cuda.cuGetErrorString(status, byref(text))
        reason = text.value.decode(errors="replace") if text.value else f"error {status}"
        raise DeviceError(
            located(f"the NVIDIA driver could not {action}: {reason}. Check nvidia-smi.")
        )
