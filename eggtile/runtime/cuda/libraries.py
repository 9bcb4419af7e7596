"""The device arrays of other libraries: reading where they lie, and making more of their kind.

No library is imported here. Whoever passes one of its arrays has done that.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from eggtile.errors import Error, InvalidType, InvalidValue, located
from eggtile.ir.dtypes import BFLOAT16, WITH_COMPLEX, DType
from eggtile.runtime.compiled import Spec, nbytes
from eggtile.runtime.cuda import array, devices, dlpack
from eggtile.runtime.cuda.devices import Device
from eggtile.runtime.cuda.driver import DEFAULT_STREAM
from eggtile.runtime.cuda.pool import shortage
from eggtile.runtime.cuda.views import DeviceView, dense_strides, stream_of
from eggtile.targets import device as system

_REFUSALS = (AttributeError, BufferError, KeyError, RuntimeError, TypeError, ValueError)


def device_view(value: Any, who: str) -> DeviceView | None:
    """None unless the value is an array on a GPU."""
    if isinstance(value, DeviceView):
        return value
    if isinstance(value, np.ndarray | np.generic | int | float | type):
        return None
    if isinstance(value, array.DeviceArray):
        return value._view()
    try:
        view = _from_library(value)
        if view and not view.address and 0 not in view.shape:
            raise BufferError("it has no memory of its own. Pass a plain copy of it.")
        return view
    except Error:
        raise
    except _REFUSALS as error:
        raise InvalidType(located(f"{who} cannot be read on its GPU: {error}")) from error


def _from_library(value: Any) -> DeviceView | None:
    if _is(value, "torch", "Tensor"):
        return _from_torch(value) if value.is_cuda else None
    if _is(value, "cupy", "ndarray"):
        return _from_cupy(value)
    if _is(value, "pycuda.gpuarray", "GPUArray"):
        return _from_pycuda(value)
    return _from_protocols(value)


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _dtype(name: str) -> DType:
    if name not in WITH_COMPLEX:
        raise TypeError(f"the dtype {name} is not supported")
    return WITH_COMPLEX[name]


def _allocated(allocate: Callable[[], Any], full: type[Exception], spec: Spec, on: Device) -> Any:
    """Another library's allocation, for which our idle memory may have to make room."""
    with suppress(full):
        return allocate()
    with on.entered():
        on.pool.release()
    try:
        return allocate()
    except full as error:
        raise shortage(nbytes(spec)) from error


def torch_streams(torch: Any) -> Callable[[int], int]:
    """A function that gives a device's current stream. The private one is far quicker."""
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream)


def _from_torch(x: Any) -> DeviceView:
    torch = sys.modules["torch"]
    if x.requires_grad:
        raise BufferError("it requires a gradient. Pass its .detach().")
    if x.layout != torch.strided or x.is_neg():
        raise BufferError("it is sparse or lazily negated. Pass its .to_dense().resolve_neg().")
    if x.is_conj():
        raise BufferError("it is lazily conjugated. Pass its .resolve_conj().")
    dtype, ordinal = _dtype(str(x.dtype).removeprefix("torch.")), x.get_device()
    strides = tuple([stride * dtype.itemsize for stride in x.stride()])
    stream = stream_of(torch_streams(torch)(ordinal))
    return DeviceView(x.data_ptr(), tuple(x.shape), strides, dtype, ordinal, stream, _make_torch, x)


def _make_torch(spec: Spec, on: Device) -> DeviceView:
    torch = sys.modules["torch"]
    dtype, place = getattr(torch, spec.dtype.name), torch.device("cuda", on.ordinal)
    full = torch.cuda.OutOfMemoryError
    return _from_torch(
        _allocated(lambda: torch.empty(spec.shape, dtype=dtype, device=place), full, spec, on)
    )


def _from_cupy(x: Any) -> DeviceView:
    with x.device:
        stream = stream_of(sys.modules["cupy"].cuda.get_current_stream().ptr)
    return DeviceView(x.data.ptr, x.shape, x.strides, x.dtype, x.device.id, stream, _make_cupy, x)


def _make_cupy(spec: Spec, on: Device) -> DeviceView:
    cupy = sys.modules["cupy"]
    try:
        with cupy.cuda.Device(on.ordinal):
            made = _allocated(lambda: cupy.empty(spec.shape, spec.dtype), MemoryError, spec, on)
    except (TypeError, ValueError):  # this CuPy has no bfloat16
        return array.make(spec, on)
    return _from_cupy(made)


def _from_pycuda(x: Any) -> DeviceView:
    # Its arrays work on the default stream, or on streams that wait for that one.
    address = int(x.gpudata or 0)
    ordinal = _ordinal(address) if x.size else None
    return DeviceView(
        address, x.shape, x.strides, x.dtype, ordinal, DEFAULT_STREAM, _make_pycuda, x
    )


def _make_pycuda(spec: Spec, on: Device) -> DeviceView:
    view = array.make(spec, on)
    holder = _pycuda_holder()(view)
    with on.entered():
        x = sys.modules["pycuda.gpuarray"].GPUArray(spec.shape, spec.dtype, gpudata=holder)
    x.item = view.owner.item  # which it lacks, and `jit` needs for a result that is a Python float
    return replace(view, owner=x)


@cache
def _pycuda_holder() -> Any:
    """PyCUDA's own allocations are slow, and belong to one thread."""
    base: Any = sys.modules["pycuda.driver"].PointerHolderBase

    class Holder(base):  # type: ignore[misc]
        def __init__(self, view: DeviceView) -> None:
            super().__init__()
            self._view = view

        def get_pointer(self) -> int:
            return self._view.address

    return Holder


def _from_protocols(x: Any) -> DeviceView | None:
    """The array interface can name the caller's stream. Where it does not, DLPack says more."""
    place = x.__dlpack_device__()[0] if hasattr(x, "__dlpack_device__") else None
    if place is None:
        interface = getattr(x, "__cuda_array_interface__", None)
        return None if interface is None else _from_interface(x, interface)
    if place not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        return None
    with suppress(*_REFUSALS):
        if (interface := x.__cuda_array_interface__).get("stream") is not None:
            return _from_interface(x, interface)
    return _from_dlpack(x)


def _from_interface(x: Any, interface: dict[str, Any]) -> DeviceView:
    if interface.get("mask") is not None:
        raise BufferError("it is masked")
    dtype = np.dtype(interface["typestr"])
    if not dtype.isnative:
        raise BufferError("its bytes are swapped")
    # The interface has no name for bfloat16.
    brain = dtype.str[1:] == "V2" and "bfloat16" in str(getattr(x, "dtype", ""))
    dtype = BFLOAT16 if brain else _dtype(dtype.name)
    shape, (address, read_only) = tuple(map(int, interface["shape"])), interface["data"]
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    ordinal = None if 0 in shape else _ordinal(address)
    stream = interface.get("stream")
    stream = None if stream is None else stream_of(stream)
    return DeviceView(
        address or 0, shape, strides, dtype, ordinal, stream, array.make, x, not read_only
    )


def _from_dlpack(x: Any) -> DeviceView:
    try:
        capsule = x.__dlpack__(stream=1, max_version=(1, 0))
    except TypeError:  # it is older than versions are
        capsule = x.__dlpack__(stream=1)
    tensor, writable = dlpack.contents(capsule)
    dtype = dlpack.DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise TypeError("its dtype is not supported")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    strides = dense_strides(shape, dtype.itemsize)
    if tensor.strides:
        strides = tuple(tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim))
    # Any GPU can use managed memory, and DLPack gives it the number 0.
    ordinal = None if tensor.device_type == dlpack.CUDA_MANAGED else tensor.device_id
    address = tensor.data + tensor.byte_offset
    return DeviceView(address, shape, strides, dtype, ordinal, None, array.make, capsule, writable)


def _ordinal(address: int) -> int:
    found = system.owner(address)
    if found is None:
        raise BufferError(f"the driver knows of no memory at {address:#x}")
    ordinal, context = found
    if context not in (0, devices.device(ordinal).driver.context):
        raise InvalidValue(
            located(
                "an array belongs to a CUDA context other than its GPU's primary one. "
                "With PyCUDA, import pycuda.autoprimaryctx in place of pycuda.autoinit."
            )
        )
    return ordinal
