"""Arrays on the mock's GPUs, as other libraries present them."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from eggtile.ir.dtypes import WITH_COMPLEX


class Foreign:
    """Its `host` is the device's memory as it is now, with no regard for queued work."""

    def __init__(self, machine, host, stream=None, ordinal=0):
        self.machine, self.host, self.stream, self.ordinal = machine, host, stream, ordinal
        self.shape, self.dtype = host.shape, host.dtype

    @classmethod
    def of(cls, machine, values, stream=None, ordinal=0, offset=0, context=None):
        address = machine.allocate(values.nbytes + offset, context or machine.primary(ordinal))
        host = np.ndarray(values.shape, values.dtype, machine.allocations[address].data, offset)
        array = cls(machine, host, stream, ordinal)
        if stream is None:
            host[...] = values
        else:
            array.later(lambda: np.copyto(host, values))
        return array

    @property
    def queue(self):
        return self.machine.primary(self.ordinal), self.stream or 0

    def later(self, work):
        self.machine.submit(self.queue, work)

    def read(self):
        """What its library would see, which waits for its own stream alone."""
        self.machine.reach(*self.machine.mark(self.queue))
        return self.host.copy()

    def sliced(self, view):
        return type(self)(self.machine, view(self.host), self.stream, self.ordinal)


class Interfaced(Foreign):
    @property
    def __cuda_array_interface__(self):
        interface = self.host.__array_interface__
        return {**interface, "stream": 1 if self.stream == 0 else self.stream}


_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_and_code(capsule, versioned):
    """The DLDevice of a capsule, and the code of its DLDataType."""
    name, offset = (b"dltensor_versioned", 32) if versioned else (b"dltensor", 0)
    tensor = _pointer(capsule, name) + offset
    return (ctypes.c_int * 2).from_address(tensor + 8), ctypes.c_uint8.from_address(tensor + 20)


class Packed(Foreign):
    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream, max_version=None):
        assert stream == 1
        made = self.machine.mark(self.queue)
        if self.stream:
            self.machine.submit((self.queue[0], 0), lambda: self.machine.reach(*made))
        brain = self.dtype.name == "bfloat16"
        capsule = (self.host.view("u2") if brain else self.host).__dlpack__(max_version=max_version)
        device, code = device_and_code(capsule, max_version)
        device[:], code.value = self.__dlpack_device__(), 4 if brain else code.value
        return capsule


class Managed(Packed):
    def __dlpack_device__(self):
        return 13, 0


class OldPacked(Packed):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


def torch_module(machine, stream):
    """As much of PyTorch as is used, with `stream` current."""

    class Tensor(Foreign):
        is_cuda, requires_grad, layout = True, False, "strided"
        device = property(lambda self: ("cuda", self.ordinal))

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.dtype = WITH_COMPLEX[self.dtype.name]

        def get_device(self):
            return self.ordinal

        def is_neg(self):
            return False

        def is_conj(self):
            return False

        def is_contiguous(self):
            return self.host.flags.c_contiguous

        def data_ptr(self):
            return self.host.ctypes.data

        def stride(self):
            return [stride // self.host.itemsize for stride in self.host.strides]

    def empty(shape, strides=None, *, dtype, device):
        return Tensor.of(machine, np.full(shape, -1, dtype), stream, device[1])

    return SimpleNamespace(
        **WITH_COMPLEX,
        Tensor=Tensor,
        strided="strided",
        device=lambda *place: place,
        empty=empty,
        empty_strided=empty,
        cuda=SimpleNamespace(OutOfMemoryError=MemoryError, empty_cache=lambda: None),
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: stream),
    )


def cupy_module(machine, stream):
    class Device(nullcontext):
        def __init__(self, ordinal):
            super().__init__()
            self.id = ordinal

    class ndarray(Foreign):
        device = property(lambda self: Device(self.ordinal))
        data = property(lambda self: SimpleNamespace(ptr=self.host.ctypes.data))
        strides = property(lambda self: self.host.strides)

    return SimpleNamespace(
        ndarray=ndarray,
        empty=lambda shape, dtype: ndarray.of(machine, np.full(shape, -1, dtype), stream),
        cuda=SimpleNamespace(Device=Device, get_current_stream=lambda: SimpleNamespace(ptr=stream)),
    )
