"""Sorts by radix where that gives NumPy's very result, and otherwise NumPy's own with the rows on threads."""

import functools
import math
from typing import Any

import numpy as np

from hotloop.backends.llvm.target import host_machine
from hotloop.runtime.kernel import jit
from hotloop.substitutes.slices import along_rows

_SHORTEST, _LEAST_SIZE, _LEAST_SLICE = 128, 4096, 16_384
# A key has this many bits more than its row's length, so that few values share one, however they are spread.
_SPARE_BITS, _WIDEST_DIGIT, _KEY_BITS = 6, 11, 31
_INDEX = 2**32 - 1
# Values that share a key are put in order by insertion. It gives up after this many moves for each element.
_MOST_MOVES = 4


def _by_keys(row: Any, low: float, scale: float, bits: int, passes: int) -> Any:
    """Return each index below its key, in the order of the keys. A key is a value's place between the extremes."""
    source, target = np.empty(len(row), np.int64), np.empty(len(row), np.int64)
    for k in range(len(row)):
        source[k] = np.int64((np.float64(row[k]) - low) * scale) << 32 | k
    mask = (1 << bits) - 1
    starts = np.empty(mask + 2, np.int32)
    for shift in range(32, 32 + bits * passes, bits):
        starts[:] = 0
        for entry in source:
            starts[(entry >> shift & mask) + 1] += 1
        for digit in range(mask):
            starts[digit + 1] += starts[digit]
        for entry in source:
            place = starts[entry >> shift & mask]
            starts[entry >> shift & mask] = place + 1
            target[place] = entry
        source, target = target, source
    return source


@jit(device="cpu", math="strict")
def _order(rows: Any, bits: int, passes: int, minds_ties: bool) -> tuple[Any, bool]:
    """Return the indices of a stable sort of each row, and whether they are that."""
    order, doubts = np.empty(rows.shape, np.int64), 0
    for i in range(len(rows)):
        row = rows[i]
        low, high = np.float64(row.min()), np.float64(row.max())
        scale = (2.0 ** min(bits * passes, _KEY_BITS) - 1) / (high - low)
        if not 0 < scale < math.inf:
            doubts += 1
            continue
        entries, budget = _by_keys(row, low, scale, bits, passes), _MOST_MOVES * len(row)
        for k in range(1, len(row)):
            entry, j = entries[k], k
            while j > 0 and budget >= 0 and entries[j - 1] >> 32 == entry >> 32:
                before, value = row[entries[j - 1] & _INDEX], row[entry & _INDEX]
                if before <= value:
                    budget = -1 if minds_ties and before == value else budget
                    break
                entries[j], entries[j - 1] = entries[j - 1], entry
                j, budget = j - 1, budget - 1
        order[i] = entries & _INDEX
        doubts += int(budget < 0)
    return order, doubts == 0


def _by_radix(a: Any, axis: Any, *, minds_ties: bool) -> Any:
    """Return `np.argsort`, or None if NumPy is to do it. Only a stable sort says how ties are ordered."""
    if type(a) is not np.ndarray or a.dtype.char not in "fdiIlLqQ" or not a.dtype.isnative or a.size < _LEAST_SIZE:
        return None
    if type(axis) is not int or not -a.ndim <= axis < a.ndim or not _SHORTEST <= a.shape[axis] < 2**_KEY_BITS:
        return None
    turned = np.moveaxis(a, axis, -1)
    needed = min(a.shape[axis].bit_length() + _SPARE_BITS, _KEY_BITS)
    passes = -(-needed // _WIDEST_DIGIT)
    order, is_done = _order(
        np.ascontiguousarray(turned).reshape(-1, a.shape[axis]), -(-needed // passes), passes, minds_ties
    )
    return np.ascontiguousarray(np.moveaxis(order.reshape(turned.shape), -1, axis)) if is_done else None


def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    is_stable = (kind, stable) in (("stable", None), ("mergesort", None), (None, True))
    # Integers nearly always have ties.
    is_worth = is_stable or ((kind, stable) == (None, None) and a.dtype.kind == "f")
    found = _by_radix(a, axis, minds_ties=not is_stable) if is_worth else None
    own = functools.partial(np.argsort, axis=axis, kind=kind, stable=stable)
    return along_rows(own, a, axis, _LEAST_SLICE) if found is None else found


def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    # NumPy's vector sort is the quicker, but on Zen 4 its compressing stores are microcode.
    is_slow = host_machine().cpu == "znver4" and kind is stable is None and a.flags.c_contiguous
    order = _by_radix(a, axis, minds_ties=False) if is_slow else None
    if order is not None:
        return a[order] if a.ndim == 1 else np.take_along_axis(a, order, axis)
    return along_rows(functools.partial(np.sort, axis=axis, kind=kind, stable=stable), a, axis, _LEAST_SLICE)


def _partition(function: Any, a: Any, kth: Any, axis: Any = -1) -> Any:
    return along_rows(functools.partial(function, kth=kth, axis=axis), a, axis, _LEAST_SLICE)


def _unique(
    a: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False, axis: Any = None
) -> Any:
    """NumPy compares whole rows as records. Rows of small integers are packed into one number each."""
    wishes = return_index, return_inverse, return_counts
    if (
        type(axis) is not int
        or axis != 0
        or a.ndim != 2
        or a.dtype.char not in "bBhHiIlq"
        or not a.size
        or return_inverse
    ):
        return np.unique(a, *wishes, axis)
    low = int(a.min())
    span = int(a.max()) - low + 1
    if a.shape[1] * span.bit_length() > 63:
        return np.unique(a, *wishes, axis)
    keys = (a.astype(np.int64) - low) @ span ** np.arange(a.shape[1], dtype=np.int64)[::-1]
    _, first, *counts = np.unique(keys, True, False, return_counts)
    return (a[first], *[first] * bool(return_index), *counts) if any(wishes) else a[first]


_FUNCTIONS: dict[str, Any] = {
    "sort": _sort,
    "argsort": _argsort,
    "partition": functools.partial(_partition, np.partition),
    "argpartition": functools.partial(_partition, np.argpartition),
    "unique": _unique,
}


def call(name: str, *arguments: Any, **keywords: Any) -> Any:
    try:
        if type(arguments[0]) is np.ndarray:
            return _FUNCTIONS[name](*arguments, **keywords)
    except TypeError:
        # NumPy takes more arguments, and has its own words for wrong ones.
        pass
    return getattr(np, name)(*arguments, **keywords)
