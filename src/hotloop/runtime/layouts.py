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
HAS_GIL = int(_HEADER == 16)
LENGTH = FLOAT_VALUE = CELL_CONTENTS = SCALAR_VALUE = _HEADER
TUPLE_ITEMS, LIST_ITEMS = tuple.__basicsize__, _HEADER + 8
BYTES_DATA = bytes.__basicsize__ - 1
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_BASE, ARRAY_DTYPE, ARRAY_FLAGS = range(
    _HEADER, _HEADER + 56, 8
)
ARRAY_HANDLER = _HEADER + 72
# The kind, the type code and the byte order, a byte each.
DTYPE_CODES = _HEADER + 8
FUNCTION_PARTS = {"Globals": _HEADER, "Code": _HEADER + 32}
DICT_KEYS = _HEADER + 16
STRING_HASH = _HEADER + 8
# Within a dict's keys: the logarithms of its hash table's slots and bytes, its kind, and that table.
KEYS_SIZE, KEYS_TABLE_SIZE, KEYS_KIND, KEYS_TABLE = 8, 9, 10, 32
# In a dict of this kind all keys are strings. The entries follow the table, and each is a key and its value.
OF_STRINGS = 1
TYPE_FLAGS = _HEADER + 8 + 18 * 8
HAS_VECTORCALL, BINDS_AS_A_FUNCTION = 1 << 11, 1 << 17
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
    namespace = {"first": number, "second": owner}
    keys = word_at(id(namespace) + DICT_KEYS)
    entries = keys + KEYS_TABLE + (1 << ctypes.string_at(keys + KEYS_TABLE_SIZE, 1)[0])
    # Integers are their own hashes, so these meet, and show the order in which a dict tries its slots.
    crowded = dict.fromkeys((0, 8, 64))
    table = ctypes.string_at(word_at(id(crowded) + DICT_KEYS) + KEYS_TABLE, 8)
    expected = [
        ((table, word_at(id("first") + STRING_HASH)), (b"\0\1\xff\2\xff\xff\xff\xff", hash("first"))),
        (ctypes.string_at(keys + KEYS_SIZE, 3), bytes([3, 3, OF_STRINGS])),
        ([word_at(entries + 8 * k) for k in range(4)], [id(each) for pair in namespace.items() for each in pair]),
        ([word_at(id(verify) + each) for each in FUNCTION_PARTS.values()], [id(globals()), id(verify.__code__)]),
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
        ([each.__flags__ & BINDS_AS_A_FUNCTION for each in (type(verify), property)], [BINDS_AS_A_FUNCTION, 0]),
        (word_at(id(tuple) + TYPE_FLAGS) & 0xFFFFFFFF, tuple.__flags__),
    ]
    if any(found != wanted for found, wanted in expected):
        raise ImportError(
            f"hotloop does not know the object layouts of Python {sys.version} with NumPy {np.__version__}"
        )
