"""Medians and quantiles with NumPy's bits, by a selection that has no branch to mispredict. The rows go to threads."""

import functools
import math
from typing import Any

import numpy as np

from hotloop.runtime.kernel import jit

# A selection gives up after this many passes over its row, which only an input built against its pivots needs.
_MOST_PASSES = 24
_HALF = np.array([0.5])


def _move_to_front(work: Any, start: int, stop: int, pivot: Any, ties: bool) -> int:
    front = start
    for k in range(start, stop):
        value = work[k]
        work[k] = work[front]
        work[front] = value
        front += int(value <= pivot if ties else value < pivot)
    return front


def _select(work: Any, start: int, stop: int, rank: int) -> int:
    """Put the element of `rank` in its place. Return a place before which the next one lies, or -1 to give up."""
    budget, end = _MOST_PASSES * (stop - start), stop
    while stop - start > 1:
        budget -= stop - start
        if budget < 0:
            return -1
        quarter = (stop - start) >> 2
        a, b, c = work[start + quarter], work[(start + stop) >> 1], work[stop - 1 - quarter]
        pivot = max(min(a, b), min(max(a, b), c))
        middle = _move_to_front(work, start, stop, pivot, False)
        are_equal = middle == start
        if are_equal:
            middle = _move_to_front(work, start, stop, pivot, True)
        end = middle if rank + 1 < middle else end
        start, stop = (middle, stop) if rank >= middle else (start, start if are_equal else middle)
    return end


@jit(device="cpu", math="strict")
def _quantiles(rows: Any, fractions: Any, is_median: bool, skips_nans: bool, kind: Any) -> tuple[Any, bool]:
    """Return a result for each fraction and row, and whether all of them are ordinary."""
    found, doubts = np.empty((len(fractions), len(rows)), kind), 0
    for i in range(len(rows)):
        work, count, rank = np.empty(rows.shape[1], rows.dtype), 0, 0
        for value in rows[i]:
            work[count] = value
            count += int(value == value)
        for k, fraction in enumerate(fractions):
            if count == 0 or (count < len(work) and not skips_nans) or not 0 <= fraction <= 1:
                doubts += 1
                break
            place, before = (count - 1) * float(fraction), rank
            rank = int(place)
            end = _select(work, before if before <= rank else 0, count, rank)
            low, share = work[rank], place - rank
            high = work[min(rank + 1, count - 1)]
            for j in range(rank + 2, end):
                high = min(high, work[j])
            if is_median:
                answer = (kind(low) + kind(high if share else low)) / 2 + 0
            else:
                gap = kind(high - low)
                answer = low + gap * kind(share) if share < 0.5 else high - gap * kind(1 - share)
            found[k, i] = answer
            doubts += int(end < 0 or not abs(answer) < math.inf)
    return found, doubts == 0


def _ours(name: str, a: Any, q: Any, axis: int | None, kind: type) -> Any:
    """Return None where NumPy is to do it. For NaNs and infinities it has warnings, and ways of its own."""
    fractions = _HALF if q is None else np.array(q, float, ndmin=1) / (100 if "percent" in name else 1)
    turned = a.reshape(-1) if axis is None else a if a.ndim == 1 else np.moveaxis(a, axis, -1)
    found, is_ordinary = _quantiles(turned.reshape(-1, turned.shape[-1]), fractions, q is None, name[0] == "n", kind)
    if not is_ordinary:
        return None
    is_many = isinstance(q, np.ndarray)
    return found.reshape(*found.shape[:is_many], *turned.shape[:-1]) if is_many or turned.ndim > 1 else found[0, 0]


@functools.cache
def _kind_of_result(name: str, dtype: Any, form: Any) -> type | None:
    """Return None unless NumPy rounds as we do. Its releases differ in that for float32, and so by the form of `q`."""
    sample, function = ((np.sin(np.arange(999.0) ** 2) + 1) * 63).astype(dtype), getattr(np, name)
    values = np.linspace(0.013, 0.97, 16) * (100 if "percent" in name else 1)
    trials = [None] if form is None else [values.astype(form)] if isinstance(form, np.dtype) else [*map(form, values)]
    wanted = [function(sample) if q is None else function(sample, q) for q in trials]
    kind: type = wanted[0].dtype.type
    if not issubclass(kind, np.floating):
        return None
    is_same = all(np.array_equal(_ours(name, sample, q, None, kind), x) for q, x in zip(trials, wanted, strict=True))
    return kind if is_same else None


def _read_median(a: Any, axis: Any = None, *, keepdims: Any = False) -> tuple[Any, ...]:
    return a, None, None, axis, keepdims


def _read_quantile(a: Any, q: Any, axis: Any = None, *, keepdims: Any = False) -> tuple[Any, ...]:
    q = np.array(q) if type(q) in (list, tuple) and {*map(type, q)} <= {int, float} else q
    is_vector = type(q) is np.ndarray and q.ndim == 1 and q.dtype.char in "dlq"
    if not is_vector and type(q) not in (int, float, np.float64):
        raise TypeError
    return a, q, q.dtype if is_vector else type(q), axis, keepdims


def call(name: str, *arguments: Any, **keywords: Any) -> Any:
    try:
        a, q, form, axis, keepdims = (_read_median if name[-1] == "n" else _read_quantile)(*arguments, **keywords)
    except TypeError:
        # NumPy takes more arguments, and has its own words for wrong ones.
        a = None
    if type(a) is np.ndarray and a.size and a.dtype.char in "fdbBhHiIlLqQ" and a.dtype.isnative:
        has_axis = type(axis) is int and -a.ndim <= axis < a.ndim
        # Otherwise the layout of NumPy's result follows that of the array.
        is_simple = axis is None or (
            has_axis and (a.ndim == 1 or (a.ndim == 2 and np.ndim(q) == 0) or a.flags.c_contiguous)
        )
        kind = _kind_of_result(name, a.dtype, form) if is_simple and type(keepdims) is bool else None
        if kind and (result := _ours(name, a, q, axis, kind)) is not None:
            reduced = range(a.ndim) if axis is None else [axis % a.ndim]
            return np.expand_dims(result, tuple(k - a.ndim for k in reduced)) if keepdims else result
    return getattr(np, name)(*arguments, **keywords)
