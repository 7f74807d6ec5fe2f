"""Running one of NumPy's functions on threads, each with some of the rows or matrices. NumPy lets go of the GIL."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hotloop.backends.llvm.abi import Service
from hotloop.runtime import native

# Calls from several threads keep the cores busy already.
_turn = threading.Lock()


def in_slices(function: Callable[[Any], Any], array: Any, axis: int, least: int) -> Any:
    """Return `function(array)`, whose results keep `axis`. A slice has `least` elements or more."""
    threads = native.runtime().services[Service.THREADS]
    count = min(threads, array.size // least, array.shape[axis] // 2)
    if count < 2 or not _turn.acquire(blocking=False):
        return function(array)
    try:
        own, *others = np.array_split(array, count, axis)
        with ThreadPoolExecutor(count - 1) as pool:
            waiting = [pool.submit(contextvars.copy_context().run, function, each) for each in others]
            parts = [function(own), *(each.result() for each in waiting)]
    except Exception:
        # An error may name the shape that it met, and a thread may have failed to start.
        parts = []
    finally:
        _turn.release()
    if not parts:
        return function(array)
    if isinstance(parts[0], tuple):
        return tuple.__new__(type(parts[0]), [np.concatenate(each, axis) for each in zip(*parts, strict=True)])
    return np.concatenate(parts, axis)


def along_rows(function: Callable[[Any], Any], array: Any, axis: Any, least: int) -> Any:
    """Return `function(array)`, which treats each row along `axis` by itself."""
    is_long = array.size >= 2 * least and array.dtype.kind in "biufc"
    if not (is_long and type(axis) is int and -array.ndim <= axis < array.ndim):
        return function(array)
    if not (others := [k for k in range(array.ndim) if k != axis % array.ndim and array.shape[k] > 3]):
        return function(array)
    return in_slices(function, array, max(others, key=lambda k: abs(array.strides[k])), least)
