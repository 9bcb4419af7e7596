"""Snapshots of NumPy arrays, as small as they can be and shared between uses."""

import zlib
from weakref import WeakValueDictionary

import numpy as np

from eggtile.frontends import pairs
from eggtile.ir import build
from eggtile.ir.dtypes import DType, NDArray
from eggtile.ir.indexmap import Shape
from eggtile.ir.tensor import Constant, Tensor

_SAMPLE = 16384  # elements that are hashed; arrays that agree on those are compared in full
_LIVE: WeakValueDictionary[tuple[Shape, DType, int], Tensor] = WeakValueDictionary()


class _ReadOnlyOwner:
    """Owns an array's memory and lends it read-only, so that no view can be made writable."""

    def __init__(self, array: NDArray) -> None:
        self._array = array
        self.__array_interface__ = _bits(array).__array_interface__ | {
            "data": (array.ctypes.data, True)
        }


def frozen(array: NDArray) -> NDArray:
    """A copy that nothing can change."""
    return np.asarray(_ReadOnlyOwner(np.array(array, order="K"))).view(array.dtype)


def is_constant(array: NDArray) -> bool:
    """Whether it is a result of `frozen`, or a view of one."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return type(owner) is _ReadOnlyOwner


def snapshot(array: NDArray) -> Tensor:
    """The values that `array` has now. Equal arrays give one `Constant`."""
    if array.size == 0:
        return build.blank(array.shape, array.dtype)
    if array.dtype.kind == "c":
        return pairs.pair(snapshot(array.real), snapshot(array.imag))
    once = tuple(slice(None) if stride else slice(1) for stride in array.strides)
    bits = _bits(array[(*once, ...)])
    first = bits.flat[0]
    if first == bits.flat[-1] and (bits == first).all():
        return build.full(array.shape, first.view(array.dtype), array.dtype)
    return build.broadcast(_shared(bits, array.dtype), array.shape)


def _shared(bits: NDArray, dtype: DType) -> Tensor:
    own = np.array(bits, order="C", copy=None if is_constant(bits) else True)
    sample = own.ravel()[:: own.size // _SAMPLE | 1]
    key = (own.shape, dtype, zlib.crc32(sample.tobytes()))
    known = _LIVE.get(key)
    if known and isinstance(known.op, Constant) and np.array_equal(_bits(known.op.value), own):
        return known
    made = _LIVE[key] = build.constant(own.view(dtype))
    return made


def _bits(array: NDArray) -> NDArray:
    return array if array.dtype.kind == "c" else array.view(f"u{array.itemsize}")
