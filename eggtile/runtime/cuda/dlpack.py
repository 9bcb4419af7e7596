"""DLPack's structures, as `dlpack.h` lays them out."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any

from eggtile.ir.dtypes import WITH_COMPLEX, DType

CUDA, CUDA_MANAGED = 2, 13

_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # by NumPy's kind; bfloat16's is "V"
DTYPES = {(_CODES[dtype.kind], 8 * dtype.itemsize, 1): dtype for dtype in WITH_COMPLEX.values()}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),  # in elements; null if it is dense
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_uint64),
        ("deleter", c_uint64),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


_READ_ONLY, _COPIED = 1, 2

_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def contents(capsule: Any) -> tuple[DLTensor, bool]:
    """A capsule's tensor, and whether it may be written. It lives for as long as the capsule."""
    if not _is_valid(capsule, b"dltensor_versioned"):
        return DLTensor.from_address(_pointer(capsule, b"dltensor")), True
    managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"its DLPack is version {managed.major}")
    return managed.tensor, not managed.flags & (_READ_ONLY | _COPIED)


def relabel(capsule: Any, ordinal: int, dtype: DType) -> None:
    """Make a capsule of NumPy's speak of a GPU's memory, and of a dtype of the same size."""
    tensor, _ = contents(capsule)
    tensor.device_type, tensor.device_id, tensor.code = CUDA, ordinal, _CODES[dtype.kind]
