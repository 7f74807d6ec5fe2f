"""Arrays beside pages that cannot be read or written, so that one byte too far ends the process."""

import ctypes
import mmap
import os

import numpy as np
from numpy.lib.array_utils import byte_bounds


def beside_a_guard_page(array, at_end):
    """Return a copy with the same strides, whose last byte comes just before such a page, or its first just after."""
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    size = -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, size + mmap.PAGESIZE) if os.name == "posix" else ():
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[start:].ctypes.data), mmap.PAGESIZE, 0)
    offset = mmap.PAGESIZE + (size - (high - low)) * at_end + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, pages, offset, array.strides)
    copy[...] = array
    return copy


def between_guard_pages(array):
    return [beside_a_guard_page(array, at_end) for at_end in (False, True)]
