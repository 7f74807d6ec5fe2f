"""Where generated code finds the fields of CPython's and NumPy's objects."""

import ctypes
import struct
import sys
from typing import Any

import numpy as np

# Offsets in bytes.
_HEADER = object.__basicsize__
# The low half of the count of references. Without a GIL it is another field, which is never 1.
REFERENCES, TYPE = 0, _HEADER - 8
LENGTH = FLOAT_VALUE = CELL_CONTENTS = SCALAR_VALUE = _HEADER
TUPLE_ITEMS, LIST_ITEMS = tuple.__basicsize__, _HEADER + 8
BYTES_DATA = bytes.__basicsize__ - 1
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_BASE, ARRAY_DTYPE, ARRAY_FLAGS = range(
    _HEADER, _HEADER + 56, 8
)
ARRAY_HANDLER = _HEADER + 72
# The kind, the type code and the byte order, a byte each.
DTYPE_CODES = _HEADER + 8
TYPE_FLAGS = _HEADER + 8 + 18 * 8
HAS_VECTORCALL = 1 << 11
OWNS_DATA, WRITEABLE = 0x4, 0x400
CONTIGUOUS = {"C": 0x1, "F": 0x2}
# Positions in NumPy's table of C functions.
NUMPY_FUNCTIONS = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def dtype_codes(dtype: object) -> int:
    return word_at(id(dtype) + DTYPE_CODES) & 0xFFFFFF


def python_function(name: str, result: type | None, *parameters: type) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def verify() -> None:
    """Refuse to run on an interpreter or a NumPy whose objects are laid out otherwise."""
    owner = np.zeros((2, 3), np.int32)
    view, number, items, scalar = owner[1:], 1.5, [owner], np.int64(7)
    pair, cell = (owner, view), (lambda: owner).__closure__[0]  # type: ignore[index]
    expected = [
        (word_at(id(view) + TYPE), id(np.ndarray)),
        (word_at(id(view) + ARRAY_DATA), view.ctypes.data),
        (word_at(id(view) + ARRAY_NDIM) & 0xFFFFFFFF, 2),
        (word_at(word_at(id(view) + ARRAY_SHAPE) + 8), 3),
        (word_at(word_at(id(view) + ARRAY_STRIDES)), 12),
        (word_at(id(view) + ARRAY_BASE), id(owner)),
        (word_at(id(view) + ARRAY_DTYPE), id(view.dtype)),
        (word_at(id(view) + ARRAY_FLAGS) & 0xFFFF, view.flags.num & 0xFFFF),
        ((word_at(id(view) + ARRAY_HANDLER), word_at(id(owner) + ARRAY_HANDLER) != 0), (0, True)),
        (dtype_codes(view.dtype).to_bytes(3, "little"), f"i{view.dtype.char}=".encode()),
        (word_at(id(scalar) + SCALAR_VALUE), 7),
        (word_at(id(number) + FLOAT_VALUE), struct.unpack("q", struct.pack("d", number))[0]),
        ((word_at(id(pair) + LENGTH), word_at(id(pair) + TUPLE_ITEMS + 8)), (2, id(view))),
        (word_at(word_at(id(items) + LIST_ITEMS)), id(owner)),
        (word_at(id(cell) + CELL_CONTENTS), id(owner)),
        (word_at(id(tuple) + TYPE_FLAGS) & 0xFFFFFFFF, tuple.__flags__),
    ]
    if any(found != wanted for found, wanted in expected):
        raise ImportError(
            f"hotloop does not know the object layouts of Python {sys.version} with NumPy {np.__version__}"
        )
