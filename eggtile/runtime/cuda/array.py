"""Results on a GPU, for callers whose own kind of array we cannot make."""

from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.ir.dtypes import DType, NDArray
from eggtile.ir.indexmap import FixedShape
from eggtile.ir.sized import all_fixed
from eggtile.runtime.compiled import Spec, nbytes
from eggtile.runtime.cuda import dlpack
from eggtile.runtime.cuda.devices import Device, as_bytes
from eggtile.runtime.cuda.driver import DEFAULT_STREAM
from eggtile.runtime.cuda.views import DeviceView, dense_strides, stream_of


class _Lease:
    """Memory from the pool for work on the default stream, which goes back when this dies."""

    def __init__(self, size: int, device: Device) -> None:
        with device.entered():
            self._block = device.pool.take(size, DEFAULT_STREAM)
        self._drop = device.pool.dropped.append
        self.address = self._block.address

    def share(self) -> None:
        """Note that other streams may get work on it."""
        self._block = self._block._replace(stream=None)

    def __del__(self) -> None:
        if hasattr(self, "_drop"):
            self._drop(self._block)


class DeviceArray:
    """A dense array on a GPU. Other libraries take it with `from_dlpack` or `asarray`, with no
    copy, and `np.asarray` copies it to the host.

    It belongs to the default stream, which outlives any other that it may have been made on.
    """

    def __init__(self, spec: Spec, device: Device) -> None:
        self._spec, self._device, self._lease = spec, device, _Lease(nbytes(spec), device)

    @property
    def shape(self) -> FixedShape:
        return all_fixed(self._spec.shape)

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    def item(self) -> Any:
        return np.asarray(self).item()

    def __getitem__(self, index: Any) -> "DeviceArray":
        if not (isinstance(index, tuple) and not index):
            raise Unsupported(located("to index this array, pass it to a library's from_dlpack"))
        return self

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> NDArray:
        if copy is False:
            raise InvalidValue(located("an array on a GPU reaches NumPy only as a copy"))
        array = np.empty(self.shape, self.dtype)
        if array.size:
            with self._device.entered():
                self._device.driver.download(as_bytes(array), self._lease.address, DEFAULT_STREAM)
        return array if dtype is None else array.astype(dtype, copy=False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._lease.share()
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (0 if 0 in self.shape else self._lease.address, False),
            "strides": None,
            "stream": 1,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise _NoExport(located("this array is exported only in place. Use np.asarray."))
        if stream is not None and stream_of(stream) != DEFAULT_STREAM:
            self._lease.share()
            if stream != -1:  # which asks for no ordering
                with self._device.entered():
                    self._device.driver.order(DEFAULT_STREAM, stream)
        # NumPy's capsule has a deleter in C, which is safe in any thread and at exit.
        capsule = self._view().layout_only().__dlpack__(max_version=max_version)
        dlpack.relabel(capsule, self._device.ordinal, self.dtype)
        return capsule

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on GPU {self._device.ordinal}>"

    def _view(self) -> DeviceView:
        strides = dense_strides(self.shape, self.dtype.itemsize)
        address, ordinal = self._lease.address, self._device.ordinal
        return DeviceView(
            address, self.shape, strides, self.dtype, ordinal, DEFAULT_STREAM, make, self
        )


class _NoExport(Unsupported, BufferError):
    """DLPack's consumers expect a BufferError."""


def make(spec: Spec, device: Device) -> DeviceView:
    return DeviceArray(spec, device)._view()
