"""Buffers that start or end at a page which may not be touched."""

import ctypes
import math
import mmap

import numpy as np

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_PAGE = mmap.PAGESIZE


def guarded(shape, dtype, at_end, alignment=1):
    """An array full of ones, which floats read as NaN."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    padded = -(-size // alignment) * alignment
    room = max(-(-padded // _PAGE), 1) * _PAGE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE, mmap.MAP_PRIVATE), "uint8")
    pages[_PAGE:-_PAGE] = 0xFF
    for start in (0, _PAGE + room):
        _protect(pages.ctypes.data + start, _PAGE, 0)
    return np.ndarray(shape, dtype, pages, _PAGE + (room - padded) * at_end)


def fenced(array, at_end, writable=False):
    """A copy, to which nothing may write unless it is `writable`."""
    copy = guarded(array.shape, array.dtype, at_end)
    copy[...] = array
    if copy.size and not writable:
        ahead = copy.ctypes.data % _PAGE
        _protect(copy.ctypes.data - ahead, ahead + copy.nbytes, mmap.PROT_READ)
    return copy


def _protect(address, size, access):
    if _mprotect(address, size, access):
        raise OSError("mprotect failed")
