"""Sorts by radix where that gives NumPy's very result, and otherwise NumPy's own with the rows on threads."""

import functools
import itertools
import math
from typing import Any, cast

import numpy as np

from hotloop.backends.llvm.target import host_machine
from hotloop.frontend.objects.substitutes import LEAST_SLICE, LEAST_SORT, SHORTEST_SORT
from hotloop.runtime.kernel import jit
from hotloop.substitutes.slices import along_rows

_SHORTEST, _SAMPLE = 128, 64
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
def _sorted(rows: Any, bits: int, passes: int, minds_ties: bool, gives_values: bool | None) -> tuple[Any, bool]:
    """Return the indices or the values of a stable sort of each row, and whether they are that."""
    found, doubts = np.empty(rows.shape, np.int64 if gives_values is None else rows.dtype), 0
    for i in range(len(rows)):
        row = rows[i]
        low, high = np.float64(row.min()), np.float64(row.max())
        scale = (2.0 ** min(bits * passes, _KEY_BITS) - 1) / (high - low)
        if not 0 < scale < math.inf:
            doubts += 1
            continue
        # Integers of a small range, such as labels, are their own keys.
        is_exact = rows.dtype.kind != "f" and scale >= 1 and max(abs(low), abs(high)) < 2**53
        needed = int(np.log2(high - low + 1)) // bits + 1 if is_exact else passes
        entries, budget = (
            _by_keys(row, low, 1.0 if is_exact else scale, bits, min(needed, passes)),
            _MOST_MOVES * len(row),
        )
        for k in range(1, 0 if is_exact else len(row)):
            entry, j = entries[k], k
            while j > 0 and budget >= 0 and entries[j - 1] >> 32 == entry >> 32:
                before, value = row[entries[j - 1] & _INDEX], row[entry & _INDEX]
                if before <= value:
                    # Where the values are given, only the signs of zeros show how ties were ordered.
                    shows = minds_ties and (gives_values is None or np.signbit(before) != np.signbit(value))
                    budget = -1 if shows and before == value else budget
                    break
                entries[j], entries[j - 1] = entries[j - 1], entry
                j, budget = j - 1, budget - 1
        found[i] = entries & _INDEX if gives_values is None else row[entries & _INDEX]
        doubts += int(budget < 0)
    return found, doubts == 0


def _suits_radix(a: Any, axis: Any, shortest: int, *, minds_ties: bool) -> bool:
    if a.dtype.char not in "fdiIlLqQ" or not a.dtype.isnative or a.size < LEAST_SORT or type(axis) is not int:
        return False
    if not -a.ndim <= axis < a.ndim or not shortest <= a.shape[axis] < 2**_KEY_BITS:
        return False
    row = a[tuple(slice(None) if k == axis % a.ndim else 0 for k in range(a.ndim))]
    step = len(row) // _SAMPLE
    sample, following = row[:-1:step][:_SAMPLE], row[1::step][:_SAMPLE]
    # NumPy's sorts are far quicker on runs.
    is_mixed = abs(np.count_nonzero(sample <= following) - _SAMPLE / 2) < 0.4 * _SAMPLE
    return bool(is_mixed) and not (minds_ties and len(set(sample.tolist())) < len(sample))


def _by_radix(a: Any, axis: int, *, minds_ties: bool, gives_values: bool) -> Any:
    """Return a result in C's order, or None if NumPy is to do it."""
    turned, needed = a.swapaxes(axis, -1), min(a.shape[axis].bit_length() + _SPARE_BITS, _KEY_BITS)
    rows, passes = np.ascontiguousarray(turned).reshape(-1, a.shape[axis]), -(-needed // _WIDEST_DIGIT)
    found, is_done = _sorted(rows, -(-needed // passes), passes, minds_ties, gives_values or None)
    return np.ascontiguousarray(found.reshape(turned.shape).swapaxes(axis, -1)) if is_done else None


def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Only a stable sort says how ties are ordered. Long rows of any type but float64 nearly always have some."""
    minds_ties = (kind, stable) not in (("stable", None), ("mergesort", None), (None, True))
    may_serve = not minds_ties or (kind is stable is None and a.dtype.char == "d")
    if may_serve and _suits_radix(a, axis, _SHORTEST, minds_ties=minds_ties):
        if (found := _by_radix(a, axis, minds_ties=minds_ties, gives_values=False)) is not None:
            return found
    return along_rows(functools.partial(np.argsort, axis=axis, kind=kind, stable=stable), a, axis, LEAST_SLICE)


def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    # NumPy's vector sort is the quicker, but on Zen 4 its stores are microcode, unless a row fits the registers.
    may_serve = host_machine().cpu == "znver4" and kind is stable is None and a.flags.c_contiguous
    if may_serve and _suits_radix(a, axis, SHORTEST_SORT, minds_ties=False):
        if (found := _by_radix(a, axis, minds_ties=True, gives_values=True)) is not None:
            return found
    if a.size < 2 * LEAST_SLICE:
        # `along_rows` would do the same, but the way there costs a short sort a few percent.
        return np.sort(a, axis, kind, stable=stable)
    return along_rows(functools.partial(np.sort, axis=axis, kind=kind, stable=stable), a, axis, LEAST_SLICE)


def _partition(function: Any, a: Any, kth: Any, axis: Any = -1) -> Any:
    return along_rows(functools.partial(function, kth=kth, axis=axis), a, axis, LEAST_SLICE)


def _unique(
    a: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False, axis: Any = None
) -> Any:
    wishes, unique = (bool(return_index), bool(return_inverse), bool(return_counts)), cast(Any, np.unique)
    if a.dtype.char in "bBhHiIlq" and a.dtype.isnative and a.size:
        low = int(a.min())
        span = int(a.max()) - low + 1
        if axis is None and not return_index and span <= a.size:
            found = _distinct_labels(a, low, span, wants_inverse=wishes[1])
        elif (axis, type(axis), a.ndim) == (0, int, 2) and not return_inverse and a.shape[1] * span.bit_length() < 64:
            found = _distinct_rows(a, low, span)
        else:
            return unique(a, *wishes, axis)
        return tuple(itertools.compress(found, (True, *wishes))) if any(wishes) else found[0]
    return unique(a, *wishes, axis)


def _distinct_labels(a: Any, low: int, span: int, *, wants_inverse: bool) -> tuple[Any, ...]:
    """Integers of a small range are counted rather than sorted."""
    offsets = np.subtract(a, low, dtype=np.intp, order="C")
    counts = np.bincount(offsets.ravel(), minlength=span)
    present = np.flatnonzero(counts)
    inverse = (np.cumsum(counts > 0) - 1)[offsets] if wants_inverse else None
    return (present + low).astype(a.dtype), None, inverse, counts[present]


def _distinct_rows(a: Any, low: int, span: int) -> tuple[Any, ...]:
    """NumPy compares whole rows as records. Here each is packed into one number."""
    keys = (a.astype(np.int64) - low) @ span ** np.arange(a.shape[1], dtype=np.int64)[::-1]
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return a[first], first, None, counts


_FUNCTIONS: dict[str, Any] = {
    "sort": _sort,
    "argsort": _argsort,
    "partition": functools.partial(_partition, np.partition),
    "argpartition": functools.partial(_partition, np.argpartition),
    "unique": _unique,
}


def call(name: str, *arguments: Any, **keywords: Any) -> Any:
    try:
        return _FUNCTIONS[name](*arguments, **keywords)
    except TypeError:
        # NumPy takes more arguments, and has its own words for wrong ones.
        return getattr(np, name)(*arguments, **keywords)
