"""Where an array of any library lies on a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from eggtile.ir.dtypes import DType, NDArray
from eggtile.ir.indexmap import FixedShape
from eggtile.runtime.compiled import Spec
from eggtile.runtime.cuda.devices import Device
from eggtile.runtime.cuda.driver import DEFAULT_STREAM

ALIGNMENT = 16  # of the buffers that kernels take

# Makes a dense array of some library: the `owner` of the view.
Maker = Callable[[Spec, Device], "DeviceView"]


@dataclass(slots=True)
class DeviceView:
    """Any library's array on a GPU, as an address with a shape and strides."""

    address: int
    shape: FixedShape
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    ordinal: int | None  # of its device; an empty or a managed array may not say
    # Where its library queues work. If None, it is ready for the default stream, but whatever
    # happens to it next waits for no stream that we know of.
    stream: int | None
    make: Maker
    owner: Any = field(repr=False)
    writable: bool = True

    @property
    def dense(self) -> bool:
        wanted = dense_strides(self.shape, self.dtype.itemsize)
        if self.strides == wanted or 0 in self.shape:
            return True
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )

    @property
    def usable(self) -> bool:
        """By a kernel, as it is."""
        return self.address % ALIGNMENT == 0 and self.dense

    def bounds(self) -> tuple[int, int]:
        """The address of its first byte, and of the one after its last."""
        low = high = self.address
        if 0 in self.shape:
            return low, high
        for n, stride in zip(self.shape, self.strides, strict=True):
            low += min(0, stride) * (n - 1)
            high += max(0, stride) * (n - 1)
        return low, high + self.dtype.itemsize

    def transposed(self, order: Sequence[int]) -> "DeviceView":
        shape, strides = (tuple(of[axis] for axis in order) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def layout_only(self) -> NDArray:
        """A NumPy array at the same address, which answers questions of layout and overlap.

        To read an element would end the process.
        """
        return np.asarray(_ArrayInterface(self)).view(_LayoutOnlyArray)


class _ArrayInterface:
    def __init__(self, view: DeviceView) -> None:
        self.owner = view.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address or ALIGNMENT, not view.writable),
            "shape": view.shape,
            "strides": view.strides,
            "typestr": "<u2" if view.dtype.kind == "V" else view.dtype.str,
        }


class _LayoutOnlyArray(np.ndarray[Any, Any]):
    """It prints no elements, since debuggers and test runners print a traceback's variables."""

    def __repr__(self) -> str:
        return f"<the layout of a device array of shape {self.shape}>"

    __str__ = __repr__


def dense_strides(shape: FixedShape, itemsize: int) -> tuple[int, ...]:
    strides = []
    for n in reversed(shape):
        strides.append(itemsize)
        itemsize *= n
    return tuple(reversed(strides))


def stream_of(handle: int) -> int:
    """The default stream has two names."""
    return DEFAULT_STREAM if handle == 1 else handle
