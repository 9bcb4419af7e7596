"""Runs CUDA C on the host, with a fiber for each thread, and faults on what a GPU may get wrong.

It checks the bounds and alignment of every access, races in shared and global memory, the rules of
asynchronous copies and products, divergence, deadlock, and C's undefined arithmetic. It does not
run the wrappers' PTX.
"""

import ctypes
import re
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eggtile.backends.cuda.prelude import WGMMA
from eggtile.runtime.cuda.control import Stepper
from tests.backends.cuda.emulator import build

_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((\d+)[^)]*\)\s*)?(\w+)\(([^)]*)\)")
_FILE = "kernels.cu"
_MOST_SHARED_BYTES = 227 << 10
_MARGIN = 4096
_LOCK = threading.Lock()


class Fault(Exception):
    """A kernel, or its launch, broke a rule."""


class Kernel(NamedTuple):
    most_threads: int
    maps: int
    pointers: int
    sizes: int


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("blocks", "threads", "shared_bytes")),
        *((name, ctypes.c_void_p) for name in ("maps", "pointers", "buffers")),
        ("buffer_count", ctypes.c_int64),
    )


class _Report(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("block", "thread", "line", "code_offset")),
        ("cause", ctypes.c_char * 512),
    )


def _kernels(source):
    kernels = {}
    for threads, name, parameters in _KERNEL.findall(source):
        maps = len(re.findall(r"\bTensorMap\b", parameters))
        sizes = len(re.findall(r"\bi64 \w", parameters))
        kernels[name] = Kernel(int(threads or 1024), maps, parameters.count("*"), sizes)
    return kernels


def _host_source(source, kernels):
    lines = ['#include "device.h"']
    for element, columns in sorted(set(WGMMA.findall(source))):
        lines.append(f"DEFINE_WGMMA(wgmma_{element}_n{columns}, {element.upper()}, {columns})")
    lines += [f'#line 1 "{_FILE}"', source, '#line 1 "entries"']
    for name, kernel in kernels.items():
        arguments = [f"maps[{i}]" for i in range(kernel.maps)]
        arguments += [f"emulator::Address{{pointers[{i}]}}" for i in range(kernel.pointers)]
        arguments += [f"(long long)pointers[{kernel.pointers + i}]" for i in range(kernel.sizes)]
        lines.append(f"ENTRY(enter_{name}) {{ {name}({', '.join(arguments)}); }}")
    return "\n".join(lines) + "\n"


class Emulated:
    """The kernels of one source file. `runtime_flags` are for g++, when it builds the runtime."""

    def __init__(self, source, runtime_flags=()):
        self.source = source
        self.kernels = _kernels(source)
        self._runtime = build.runtime(*runtime_flags)
        folder = tempfile.mkdtemp(prefix="eggtile-kernels-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._path = Path(folder, "kernels.so")
        build.compile_kernels(_host_source(source, self.kernels), self._path, self._runtime)
        self._library = ctypes.CDLL(str(self._path))
        # A long run would otherwise reach the system's limit on mappings.
        unload = weakref.finalize(
            self, ctypes.CDLL(None).dlclose, ctypes.c_void_p(self._library._handle)
        )
        unload.atexit = False

    def launch(self, launch, buffers):
        """Each buffer is (address, bytes). The kernel may touch those that it has pointers into."""
        for problem in _problems(launch, self.kernels.get(launch.kernel), buffers):
            raise Fault(f"{launch.kernel}: {problem}")
        maps = np.array(
            [(buffers[m.buffer][0] + m.offset, m.rows, m.columns, m.box_rows) for m in launch.maps],
            "int64",
        )
        pointers = [buffers[p.buffer][0] + p.offset for p in launch.pointers]
        pointers = np.array([*pointers, *launch.sizes], "int64")
        used = np.array([(*buffers[i], i) for i in {p.buffer for p in launch.pointers}], "int64")
        entry = ctypes.cast(getattr(self._library, f"enter_{launch.kernel}"), ctypes.c_void_p)
        sizes = (launch.blocks, launch.threads, launch.shared_bytes)
        given = _Launch(entry, *sizes, None, pointers.ctypes.data, used.ctypes.data, len(used))
        report = _Report()
        with _LOCK:
            failed = self._runtime.emulator_launch(
                ctypes.byref(given), maps.ctypes, len(maps), ctypes.byref(report)
            )
        if failed:
            raise Fault(self._describe(launch.kernel, report))

    def _describe(self, kernel, report):
        text = f"{kernel}, block {report.block}, thread {report.thread}: {report.cause.decode()}"
        line = report.line
        if report.code_offset:
            line = build.source_line(self._path, report.code_offset, _FILE)
        lines = self.source.split("\n")
        return text + (f"\n  line {line}: {lines[line - 1].strip()}" if line else "")


def _problems(launch, kernel, buffers):
    """What the driver would refuse, or the hardware would not survive."""
    if kernel is None:
        yield "there is no such kernel"
        return
    if (len(launch.maps), len(launch.pointers)) != (kernel.maps, kernel.pointers):
        yield f"it takes {kernel.maps} tensor maps and {kernel.pointers} pointers"
    if len(launch.sizes) != kernel.sizes:
        yield f"it takes {kernel.sizes} sizes"
    if not 1 <= launch.threads <= min(kernel.most_threads, 1024):
        yield f"it cannot have {launch.threads} threads"
    if not 1 <= launch.blocks < 2**31:
        yield f"it cannot have {launch.blocks} blocks"
    if not 0 <= launch.shared_bytes <= _MOST_SHARED_BYTES:
        yield f"it cannot have {launch.shared_bytes} bytes of shared memory"
    for m in (m for m in launch.maps if m.rows):  # an empty one faults if it is used
        address, size = buffers[m.buffer]
        if (address + m.offset) % 16 or m.columns % 8:
            yield f"{m} is misaligned: its address and its pitch need 16 bytes"
        if not (1 <= m.box_rows <= 256 and 1 <= m.rows <= 2**32 and 1 <= m.columns <= 2**32):
            yield f"{m} has a size that the hardware lacks"
        if not 0 <= m.offset <= size - 2 * m.rows * m.columns:
            yield f"{m} is out of bounds: its buffer has {size} bytes"


def _device_bytes(size):
    """Poisoned, aligned to 16 bytes and no more, and far from any other buffer."""
    memory = np.full(size + 2 * _MARGIN + 32, 0xFF, "uint8")
    start = _MARGIN + (16 - memory.ctypes.data) % 32
    return memory[start:][:size], memory.ctypes.data + start


class _Stepped:
    """All that a `Stepper` asks of a driver and of a loaded module, done at once."""

    def __init__(self, emulated, buffers, launches=()):
        self.emulated, self.buffers, self.launches = emulated, buffers, launches

    def at(self, launches):
        return _Stepped(self.emulated, self.buffers, launches)

    def run(self, addresses, stream):
        end = sum(self.buffers[-1])  # of the arena, in which the traded buffers lie
        traded = [(address, end - address) for address in addresses[len(self.buffers) :]]
        for launch in self.launches:
            self.emulated.launch(launch, [*self.buffers, *traded])

    def upload(self, address, data, stream):
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def download(self, data, address, stream):
        ctypes.memmove(data.ctypes.data, address, data.nbytes)

    def wait(self, stream):
        pass


def run(executable, arrays, emulated=None):
    """Run the launches on the inputs, outputs and weights, and a poisoned arena."""
    emulated = emulated or Emulated(executable.source)
    before = [np.ascontiguousarray(a).reshape(-1).view("uint8") for a in arrays]
    memory = [_device_bytes(size) for size in (*map(len, before), executable.arena_bytes)]
    for (copy, _), data in zip(memory, before, strict=False):
        copy[:] = data
    device = _Stepped(emulated, [(address, len(copy)) for copy, address in memory])
    if executable.steps is None:
        module = device.at(executable.launches)
    else:
        module = Stepper(device, device, executable)
    module.run(tuple(address for _, address in memory), 0)
    for array, data, (copy, _) in zip(arrays, before, memory, strict=False):
        if not np.array_equal(copy, data):
            array[...] = copy.view(array.dtype).reshape(array.shape)
