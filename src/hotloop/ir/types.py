"""Machine types of scalar expressions."""

from typing import Any

import numpy as np


class Type:
    """`kind` is NumPy's letter (b, i, u or f), or m for a handle to a block of memory."""

    __slots__ = ("bits", "dtype", "high", "is_float", "is_integer", "kind", "low", "name", "size")

    def __init__(self, name: str, kind: str, bits: int) -> None:
        self.name, self.kind, self.bits, self.size = name, kind, bits, max(bits // 8, 1)
        self.is_float, self.is_integer = kind == "f", kind in "iu"
        self.dtype: np.dtype[Any] = np.dtype(object if kind == "m" or bits > 64 else f"{kind}{self.size}")
        self.low = -(1 << (bits - 1)) if kind == "i" else 0
        self.high = self.low + (1 << bits) - 1

    def __repr__(self) -> str:
        return self.name

    def normalize(self, value: Any) -> Any:
        """Return the Python number that a value of this type would hold."""
        if self.is_float:
            if self.bits == 64:
                return float(value)
            with np.errstate(all="ignore"):
                return float(np.float32(value))
        if self.kind == "b":
            return bool(value)
        return (int(value) - self.low) % (1 << self.bits) + self.low

    def holds(self, other: "Type") -> bool:
        """Whether every value of `other` converts to this type without loss."""
        if self.is_float:
            return other.bits <= (self.bits if other.is_float else self.bits // 2)
        return not other.is_float and self.low <= other.low and other.high <= self.high


BOOL = Type("bool", "b", 1)
SIGNED = {bits: Type(f"int{bits}", "i", bits) for bits in (8, 16, 32, 64, 128, 256)}
UNSIGNED = {bits: Type(f"uint{bits}", "u", bits) for bits in (8, 16, 32, 64)}
INT32, INT64, INT128, INT256 = (SIGNED[bits] for bits in (32, 64, 128, 256))
FLOAT32, FLOAT64 = Type("float32", "f", 32), Type("float64", "f", 64)
# Extents, positions and Python ints. Unlike int64 they never wrap, so algebra holds for them.
INDEX = Type("index", "i", 64)
MEMORY = Type("memory", "m", 64)

_BY_DTYPE = {(each.kind, each.size): each for each in (BOOL, *SIGNED.values(), *UNSIGNED.values(), FLOAT32, FLOAT64)}


def type_of(dtype: np.dtype[Any]) -> Type | None:
    """Return the type of a dtype's elements, or of each half of a complex one."""
    key = ("f", dtype.itemsize // 2) if dtype.kind == "c" else (dtype.kind, dtype.itemsize)
    return _BY_DTYPE.get(key)
