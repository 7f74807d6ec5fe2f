"""The arguments of a case. A name says what it gets, and each array of data has about `size` elements.

x, y: vectors. a, b: matrices. p, q: positive matrices. e: a matrix near 1. u, w: as long as a row and a column.
c, d: square matrices, small enough to multiply. t: three axes. v: rows of three. h: a stack of 3 by 3 matrices.
m, M, r: masks of a vector, a matrix and its rows. k, i, j, K: indices into a vector, rows, columns, and either axis.
g: labels under 256. o, s: sorted vectors, the second as long as the root of the size. n: the size.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

DTYPES = "float64 float32 int64 int32 complex128 uint8 bool int16 complex64 float16 int8 uint16 uint32 uint64".split()
# The elements from each one to the next, along the axis where they lie closest.
_STEPS = {"C": 1, "Fortran": 1, "strided": 2, "sparse": 5}
LAYOUTS = tuple(_STEPS)
SHAPES = ("square", "tall", "wide", "narrow")
# Drawing is slower than most cases, so long arrays repeat after this prime.
_PERIOD = 1_000_003


@functools.lru_cache(maxsize=64)
def _drawn(flavour, dtype, seed, count):
    generator, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind == "b":
        return generator.random(count) < (0.5 if flavour == "any" else 1)
    if kind in "iu":
        low, high = {"any": (-99 * (kind == "i"), 100), "positive": (1, 8), "near 1": (1, 2)}[flavour]
        return generator.integers(low, high, count, dtype)
    parts = generator.uniform(-1, 1, count * (1 + (kind == "c")))
    parts = {"any": parts * 2.1, "positive": 0.5 + parts * 0.45, "near 1": parts * 1e-4}[flavour]
    return ((parts.view(complex) if kind == "c" else parts) + (flavour == "near 1")).astype(dtype)


@functools.lru_cache(maxsize=6)
def _repeated(flavour, dtype, seed, count):
    return np.resize(_drawn(flavour, dtype, seed, _PERIOD), count)


@functools.lru_cache(maxsize=4)
def _indices(count, limit):
    return np.random.default_rng(9).integers(0, limit, count)


def forget():
    """Let go of the large arrays."""
    _repeated.cache_clear()
    _indices.cache_clear()


class Data(NamedTuple):
    size: int
    dtype: str = "float64"
    layout: str = "C"
    shape: str = "square"

    @property
    def matrix(self):
        side, length = math.isqrt(self.size), max(self.size // 3, 3)
        narrow = max(self.size // 10, 3), 10
        return {"square": (side, side), "tall": (length, 3), "wide": (3, length), "narrow": narrow}[self.shape]

    @property
    def square(self):
        return (min(math.isqrt(self.size), round((100 * self.size) ** (1 / 3))),) * 2

    def array(self, seed, *shape, flavour="any", dtype=None):
        count = math.prod(shape) * _STEPS[self.layout]
        key = flavour, dtype or self.dtype, seed
        if count > _PERIOD:
            flat = _repeated(*key, -(-count // 10**6) * 10**6)[:count]
        else:
            flat = _drawn(*key, _PERIOD if count > 1000 else 1000)[:count]
        return flat[:: _STEPS[self.layout]].reshape(shape, order="F" if self.layout == "Fortran" else "C")

    def rising(self, count):
        low, high = (-2, 2) if np.dtype(self.dtype).kind in "fc" else (0, 99)
        return np.linspace(low, high, count).astype(self.dtype)


MAKERS = {
    "x": lambda data: data.array(0, data.size),
    "y": lambda data: data.array(1, data.size),
    "a": lambda data: data.array(0, *data.matrix),
    "b": lambda data: data.array(1, *data.matrix),
    "p": lambda data: data.array(0, *data.matrix, flavour="positive"),
    "q": lambda data: data.array(1, *data.matrix, flavour="positive"),
    "e": lambda data: data.array(0, *data.matrix, flavour="near 1"),
    "u": lambda data: data.array(2, data.matrix[1]),
    "w": lambda data: data.array(3, data.matrix[0]),
    "c": lambda data: data.array(0, *data.square),
    "d": lambda data: data.array(1, *data.square),
    "t": lambda data: data.array(0, *[round(data.size ** (1 / 3))] * 3),
    "v": lambda data: data.array(0, data.size // 3, 3),
    "h": lambda data: data.array(0, data.size // 9, 3, 3),
    "m": lambda data: data.array(4, data.size, dtype="bool"),
    "M": lambda data: data.array(4, *data.matrix, dtype="bool"),
    "r": lambda data: data.array(5, data.matrix[0], dtype="bool"),
    "k": lambda data: _indices(data.size, data.size),
    "i": lambda data: _indices(data.matrix[0], data.matrix[0]),
    "j": lambda data: _indices(data.matrix[1], data.matrix[1]),
    "K": lambda data: _indices(math.prod(data.matrix), min(data.matrix)).reshape(data.matrix),
    "g": lambda data: _indices(data.size, 256),
    "o": lambda data: data.rising(data.size),
    "s": lambda data: data.rising(math.isqrt(data.size)),
    "n": lambda data: data.size,
}
# The names that each choice makes a difference to.
TYPED, LAID_OUT, SHAPED = set("xyabpqeuwcdtvhos"), set("xyabpqeuwcdtvhmMr"), set("abpqeuwMrijK")


def private(value):
    """Return a copy with the same strides, for a case that writes to its arguments."""
    if not isinstance(value, np.ndarray):
        return value
    reach = sum((n - 1) * step for n, step in zip(value.shape, value.strides, strict=True)) + value.itemsize
    copy = np.ndarray(value.shape, value.dtype, np.empty(reach, np.uint8), strides=value.strides)
    copy[...] = value
    return copy
