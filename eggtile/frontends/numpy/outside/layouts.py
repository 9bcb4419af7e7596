"""What a trace knows of an array, and how the array then reaches the program."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from eggtile.frontends.numpy.arrays.operands import native
from eggtile.ir.dtypes import DType, NDArray
from eggtile.ir.indexmap import Shape
from eggtile.ir.strides import strides_of

# For an array on a GPU, its `DeviceView` (`runtime/cuda/views.py`). Otherwise None.
OnDevice = Callable[[Any], Any]

ARRAYS = (np.ndarray, np.memmap)  # any other subclass has arithmetic of its own
SMALLEST_STRIDED = 4096  # elements; fewer are copied in microseconds, and so share their code


class ArrayLayout(NamedTuple):
    dtype: DType
    shape: Shape
    order: tuple[int, ...] | None  # the transposition that makes it dense, if there is one
    # Of an array with gaps that is used where it lies. They are for its axes in that order.
    strides: tuple[int, ...] | None = None

    @property
    def is_permuted(self) -> bool:
        return self.order is not None and self.order != tuple(range(len(self.order)))

    def in_memory(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.order) if self.order else shape

    def as_it_lies(self, value: Any) -> "ArrayLayout":
        """With the value's strides, if it is not dense and is worth code of its own."""
        if self.order is not None or type(value) not in ARRAYS or value.size < SMALLEST_STRIDED:
            return self
        strides = strides_of(value)
        if strides is None or not (value.dtype.isnative and value.flags.aligned):
            return self
        moving = [axis for axis, stride in enumerate(strides) if stride]
        widest_first = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
        order = tuple(next(widest_first) if s else axis for axis, s in enumerate(strides))
        return self._replace(order=order, strides=tuple(strides[axis] for axis in order))

    def of(self, value: Any, on_device: OnDevice | None) -> Any:
        """An array that has this layout, as the program takes it."""
        if type(value) in ARRAYS:
            return value.transpose(self.order) if self.is_permuted else value
        assert on_device
        return on_device(value).transposed(self.order) if self.is_permuted else on_device(value)

    def admits(self, other: "ArrayLayout | None") -> bool:
        """A named extent admits any."""
        if other is None or other == self:
            return other is not None
        alike = (other.dtype, other.order, other.strides, len(other.shape)) == (
            self.dtype,
            self.order,
            self.strides,
            len(self.shape),
        )
        return alike and all(
            type(n) is not int or n == size for n, size in zip(self.shape, other.shape, strict=True)
        )


def layout_of(value: Any, on_device: OnDevice | None = None) -> ArrayLayout | None:
    """None unless it is an array."""
    if type(value) in ARRAYS:
        return ArrayLayout(native(value), value.shape, memory_order(value))
    view = on_device and on_device(value)
    return ArrayLayout(view.dtype, view.shape, memory_order(view.layout_only())) if view else None


def memory_order(array: NDArray) -> tuple[int, ...] | None:
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    if array.flags.f_contiguous:
        return tuple(range(array.ndim)[::-1])
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if array.transpose(order).flags.c_contiguous else None
