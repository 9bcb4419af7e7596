"""The element types."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]

BOOL: DType = np.dtype("bool")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
BY_NAME: dict[str, DType] = {dtype.name: dtype for dtype in (BOOL, *INTEGERS, *FLOATS)}

# No graph has these. Front ends and callers do, and a graph has pairs of floats for them.
COMPLEXES: tuple[DType, ...] = (np.dtype("complex64"), np.dtype("complex128"))
WITH_COMPLEX: dict[str, DType] = BY_NAME | {dtype.name: dtype for dtype in COMPLEXES}

finfo: Callable[[DType], Any] = ml_dtypes.finfo  # NumPy's does not know bfloat16


def kind(dtype: DType) -> str:
    """One of "b", "i", "u", "f" and "c". NumPy itself gives bfloat16 the kind "V"."""
    return "f" if dtype.kind == "V" else dtype.kind


def carrier(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return FLOAT32 if dtype.itemsize == 2 and kind(dtype) == "f" else dtype


def part_of(dtype: DType) -> DType:
    """That of its real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_of(part: DType) -> DType:
    return np.dtype(f"c{2 * part.itemsize}")


def to_bits(value: object, dtype: DType) -> int:
    """A value's bit pattern as a signed integer, which tells 0.0 from -0.0 and equates NaNs."""
    return int.from_bytes(np.asarray(value).astype(dtype).tobytes(), sys.byteorder, signed=True)


def from_bits(bits: int, dtype: DType) -> Any:
    return np.frombuffer(bits.to_bytes(dtype.itemsize, sys.byteorder, signed=True), dtype)[0]
