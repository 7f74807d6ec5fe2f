"""Counter-based random numbers. Each is a pure function of three integers, so no order of evaluation changes it.

`seed` picks the experiment, `index` the element, and `draw` which of that element's numbers it is. Each may be an
array, and they broadcast.
"""

import math
from typing import Any

import numpy as np

from hotloop.runtime.kernel import jit

__all__ = ["integers", "normal", "philox", "uniform"]


def _words(name: str, value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "iu":
        raise TypeError(name + " must be an integer of at most 64 bits, or an array of them")
    return array[()].astype(np.uint64, copy=False)


def _rounds(a: Any, b: Any, c: Any, d: Any, first: Any, second: Any) -> tuple[Any, ...]:
    """Each word is the low half of a uint64, where a vector multiplier wants it. The high halves are ignored."""
    for bumps in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9):
        left, right = (a & 0xFFFFFFFF) * 0xD2511F53, (c & 0xFFFFFFFF) * 0xCD9E8D57
        a, b = (right >> 32) ^ b ^ ((first & 0xFFFFFFFF) + bumps * 0x9E3779B9), right
        c, d = (left >> 32) ^ d ^ ((second & 0xFFFFFFFF) + bumps * 0xBB67AE85), left
    return a & 0xFFFFFFFF, b & 0xFFFFFFFF, c & 0xFFFFFFFF, d & 0xFFFFFFFF


def _block(seed: Any, index: Any, draw: Any, distribution: int) -> tuple[Any, ...]:
    """The top two bits of the counter keep the distributions independent of each other."""
    key, low, high = _words("seed", seed), _words("index", index), _words("draw", draw)
    return _rounds(low, low >> 32, high, (high >> 32) ^ (distribution << 30), key, key >> 32)


def _fraction(high: Any, low: Any, dtype: Any) -> Any:
    """Return a multiple of 2**-53, or in float32 of 2**-24, that is under 1."""
    if np.dtype(dtype) == np.float32:
        return (high >> 8).astype(np.int32).astype(np.float32) * 2.0**-24
    if np.dtype(dtype) != np.float64:
        raise TypeError("dtype must be float32 or float64")
    return (high << 21 | low >> 11).astype(np.float64) * 2.0**-53


@jit
def philox(counter: Any, key: Any) -> tuple[Any, ...]:
    """Return the four uint32 words that Philox4x32-10 makes of a counter of four words and a key of two."""
    (a, b, c, d), (first, second) = counter, key
    words = [_words("a word", word) for word in (a, b, c, d, first, second)]
    return tuple([word.astype(np.uint32) for word in _rounds(*words)])


@jit
def uniform(seed: Any, index: Any, draw: Any = 0, *, dtype: Any = np.float64) -> Any:
    """Return numbers from 0 up to, but not including, 1."""
    a, b, _, _ = _block(seed, index, draw, 0)
    return _fraction(a, b, dtype)


@jit
def normal(seed: Any, index: Any, draw: Any = 0, *, dtype: Any = np.float64) -> Any:
    """Return numbers of mean 0 and variance 1, by Box and Muller's method."""
    a, b, c, d = _block(seed, index, draw, 1)
    # All 64 bits go into the radius, so that the tails reach past 9 in float32 too.
    radius = np.sqrt(-2 * np.log(((a << 32 | b | 1).astype(np.float64) * 2.0**-64).astype(dtype)))
    return radius * np.cos(2 * math.pi * _fraction(c, d, dtype))


@jit
def integers(seed: Any, index: Any, draw: Any = 0, *, low: Any = 0, high: Any) -> Any:
    """Return int64 numbers from `low` up to, but not including, `high`. Their chances are equal within 2**-128."""
    start, end = _words("low", low).astype(np.int64), _words("high", high).astype(np.int64)
    if np.any(start >= end) or np.any(start != low) or np.any(end != high):
        raise ValueError("low must be less than high, and both must fit in an int64")
    span, carry = np.subtract(end, start).astype(np.uint64), np.uint64(0)
    # The whole part of `span` times the 128 bits as a fraction, by long multiplication.
    for word in _block(seed, index, draw, 2)[::-1]:
        carry = word * (span >> 32) + (carry >> 32) + (word * (span & 0xFFFFFFFF) + (carry & 0xFFFFFFFF) >> 32)
    return np.add(start, carry.astype(np.int64))
