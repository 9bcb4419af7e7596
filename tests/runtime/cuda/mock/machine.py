"""GPUs whose memory is the host's, and whose kernels run in the emulator.

Work is put off until something waits for it, and then only what that wait covers is done. So a
missing wait shows as a wrong result, and memory that is freed early as a fault.
"""

import ctypes
import itertools
import struct
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import cache

import numpy as np

from eggtile.backends.executable import DeviceLaunch, Pointer, TensorMap

H100 = {75: 9, 76: 0, 16: 132, 39: 2048, 82: 65536, 81: 233472, 97: 232448, 38: 50 << 20, 87: 2}
H100 |= {36: 2_619_000, 37: 5120}  # by their numbers in CUdevice_attribute
MAP = struct.Struct("4Q96x")  # what a tensor map holds here: address, rows, columns, box rows

_handles = itertools.count(0x1000, 0x10)


class Refusal(Exception):
    def __init__(self, status, why, misuse=True):
        super().__init__(why)
        self.status, self.misuse = status, misuse


def require(condition, why, status=1):
    if not condition:
        raise Refusal(status, why)


@dataclass
class Allocation:
    context: int
    data: np.ndarray


@dataclass
class Function:
    module: int
    source: str
    name: str
    sizes: list[int]  # of its parameters
    shared_limit: int = 48 << 10


class Machine:
    def __init__(self):
        self.attributes, self.count, self.capacity = dict(H100), 2, 8 << 30
        self.version, self.capturing = 13000, set()  # of CUDA; streams
        self.lock = threading.RLock()
        self.calls, self.faults, self.last_error = Counter(), [], ""
        self.sources = {}  # by cubin
        self.pinned = set()  # addresses on the host
        self.objects = {}  # by handle
        self.allocations = {}  # by address
        self.contexts = {self.primary(n): n for n in range(self.count)}
        self._local = threading.local()
        self._queues = defaultdict(deque)  # by context and stream
        self._done = Counter()

    @staticmethod
    def primary(ordinal):
        return 0x100 + 0x10 * ordinal

    @property
    def stack(self):
        """This thread's contexts."""
        return vars(self._local).setdefault("stack", [])

    @property
    def context(self):
        require(self.stack, "no context is current", 201)
        return self.stack[-1]

    def add(self, thing):
        self.objects[handle := next(_handles)] = (self.context, thing)
        return handle

    def get(self, handle):
        require(handle in self.objects, f"{handle:#x} is no live handle", 400)
        context, thing = self.objects[handle]
        require(context == self.context, f"{handle:#x} is of another context", 400)
        return thing

    def remove(self, handle):
        self.get(handle)
        del self.objects[handle]

    @property
    def used(self):
        return sum(allocation.data.size for allocation in self.allocations.values())

    def allocate(self, size, context):
        if self.used + size > self.capacity:
            raise Refusal(2, "out of memory", misuse=False)
        room = np.full(size + 512, 0xFF, "uint8")
        data = room[-room.ctypes.data % 256 :][:size]
        self.allocations[data.ctypes.data] = Allocation(context, data)
        return data.ctypes.data

    def find(self, address, size=0):
        for start, allocation in self.allocations.items():
            if start <= address <= start + allocation.data.size - size:
                return allocation
        return None

    def live(self, address, size, context):
        allocation = self.find(address, size)
        require(allocation, f"{size} bytes at {address:#x} are not allocated", 700)
        require(allocation.context == context, f"{address:#x} is of another context", 700)
        return allocation

    def queue(self, stream):
        """Any number names a stream, and none waits for the default one."""
        own = {0: 0, 1: 0, 2: ("thread", threading.get_ident())}
        return self.context, own.get(stream, stream)

    def submit(self, queue, work):
        self._queues[queue].append(work)

    def mark(self, queue):
        return queue, self._done[queue] + len(self._queues[queue])

    def reach(self, queue, position):
        while self._done[queue] < position:
            self._done[queue] += 1
            self._queues[queue].popleft()()

    def finish(self, context=None):
        """The newest stream goes first, as the one least likely to have been meant to."""
        for queue in reversed(list(self._queues)):
            if context in (None, queue[0]):
                self.reach(*self.mark(queue))

    def kernel(self, handle, blocks, threads, shared, parameters):
        """Work that runs a kernel on the bytes of these parameters."""
        function, context = self.get(handle), self.context
        require(blocks > 0 and 0 < threads <= 1024, "the grid or the block is of no valid size")
        require(shared <= function.shared_limit, f"{shared} bytes of shared memory need an opt-in")

        def run():
            require(function.module in self.objects, "the module was unloaded", 700)
            buffers, maps, pointers = [], [], []
            last = len(parameters) - _emulated(function.source).kernels[function.name].sizes
            sizes = tuple(struct.unpack("q", data)[0] for data in parameters[last:])
            for data in parameters[:last]:
                address, *shape = struct.unpack("Q" if len(data) == 8 else MAP.format, data)
                start, size = 0, 0
                if address:
                    memory = self.live(address, 0, context).data
                    start, size = memory.ctypes.data, memory.size
                if (start, size) not in buffers:
                    buffers.append((start, size))
                place = (buffers.index((start, size)), address - start)
                require(not (shape and pointers), "tensor maps come first")
                (maps if shape else pointers).append(
                    (TensorMap if shape else Pointer)(*place, *shape)
                )
            launch = DeviceLaunch(
                function.name, blocks, threads, shared, tuple(maps), tuple(pointers), sizes
            )
            try:
                _emulated(function.source).launch(launch, buffers)
            except Exception as error:
                raise Refusal(719, f"{function.name}: {error}") from error

        return run


@cache
def _emulated(source):
    from tests.backends.cuda.emulator import Emulated

    return Emulated(source)


def read_cubin(address):
    """An ELF file's bytes, and the contents of its sections by name."""
    magic, programs, sections = struct.unpack("4s28xQQ", ctypes.string_at(address, 48))
    require(magic == b"\x7fELF", "that is no cubin", 200)
    program_size, program_count, size, count, names = struct.unpack(
        "5H", ctypes.string_at(address + 54, 10)
    )
    end = max(sections + size * count, programs + program_size * program_count)
    image = ctypes.string_at(address, end)
    headers = [struct.unpack_from("I20xQQ", image, sections + n * size) for n in range(count)]
    strings = image[headers[names][1] :]
    return image, {
        strings[name : strings.index(0, name)].decode(): image[start : start + length]
        for name, start, length in headers
    }


def parameter_sizes(info):
    """From a kernel's `.nv.info` section, whose attribute 0x17 describes one parameter."""
    sizes, at = {}, 0
    while at < len(info):
        form, attribute, length = struct.unpack_from("BBH", info, at)
        if attribute == 0x17:
            position, flags = struct.unpack_from("4xH2xI", info, at + 4)
            sizes[position] = flags >> 18
        at += 4 + length * (form == 4)
    return [sizes[n] for n in range(len(sizes))]
