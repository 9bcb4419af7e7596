"""One call's way in and out: from any arrays to buffers that kernels can use, and back."""

import math
from collections.abc import Sequence

import numpy as np

from eggtile.ir.dtypes import NDArray
from eggtile.runtime.cuda.copies import StridedCopier
from eggtile.runtime.cuda.devices import Device, as_bytes
from eggtile.runtime.cuda.pool import DeviceBlock
from eggtile.runtime.cuda.views import DeviceView
from eggtile.targets import Target

_SMALL = 64 << 10  # bytes that are quicker to copy on the host than to wait for


class Transfers:
    """It is used in the device's context, and `close` must follow."""

    def __init__(self, device: Device, target: Target, stream: int) -> None:
        self._driver, self._pool, self._stream = device.driver, device.pool, stream
        self._copier = StridedCopier(device, target)
        self._blocks: list[DeviceBlock] = []
        self._pending: list[tuple[NDArray | DeviceView, int]] = []
        self.reads_host = False  # memory of the caller's, in work that is still queued

    def scratch(self, size: int) -> int:
        self._blocks.append(self._pool.take(size, self._stream))
        return self._blocks[-1].address

    def input(self, value: NDArray | DeviceView) -> int:
        """An array on the host must be dense."""
        if isinstance(value, DeviceView) and value.usable:
            return value.address
        address = self.scratch(_size(value))
        if isinstance(value, DeviceView):
            self._copier.gather(address, value, self._stream)
        elif value.size:
            # The caller's memory may be pinned, and then the device reads it later.
            self.reads_host |= value.nbytes > _SMALL
            data = value if value.nbytes > _SMALL else value.copy()
            self._driver.upload(address, as_bytes(data), self._stream)
        return address

    def output(self, value: NDArray | DeviceView, others: Sequence[DeviceView]) -> int:
        """Where a kernel should write it, if it might overlap those others."""
        if isinstance(value, DeviceView) and value.usable and not _overlaps(value, others):
            return value.address
        return self.left_at(value, self.scratch(_size(value)))

    def left_at(self, value: NDArray | DeviceView, address: int) -> int:
        """Have it delivered from where kernels leave it, unless that is its own memory."""
        if not (isinstance(value, DeviceView) and value.usable and value.address == address):
            self._pending.append((value, address))
        return address

    def deliver(self) -> None:
        """Copy out what was not written in place."""
        for value, address in self._pending:
            if isinstance(value, DeviceView):
                self._copier.scatter(value, address, self._stream)
            elif value.size:
                direct = value.flags.c_contiguous and value.dtype.isnative
                dense = value if direct else np.empty(value.shape, value.dtype.newbyteorder("="))
                self._driver.download(as_bytes(dense), address, self._stream)
                self.reads_host = False
                if not direct:
                    np.copyto(value, dense)

    def close(self) -> None:
        if self._blocks:
            self._pool.give(*self._blocks)


def _size(value: NDArray | DeviceView) -> int:
    return math.prod(value.shape) * value.dtype.itemsize


def _overlaps(view: DeviceView, others: Sequence[DeviceView]) -> bool:
    if not others:
        return False
    low, high = view.bounds()
    return any(start < high and low < end for start, end in map(DeviceView.bounds, others))
