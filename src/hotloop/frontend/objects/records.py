"""Structured dtypes. A field is a view with the array's own strides, so it is as fast as any other array."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.numpy import indexing
from hotloop.frontend.values import Array, Axis, Composite, Object, Value, array_buffer, is_integer
from hotloop.ir.expr import FALSE, ZERO, constant
from hotloop.ir.program import dense_strides, memory_of, shape_of, strides_of


@dataclass(slots=True, eq=False)
class Records(Object, Composite):
    """One record of an array (`np.void` or `np.record`), or a whole `np.recarray`."""

    array: Array
    stands_for: type

    @property
    def layout(self) -> Any:
        return self.stands_for, self.array.dtype, self.array.ndim

    @property
    def parts(self) -> tuple[Value, ...]:
        return (self.array,)

    def merged(self, parts: tuple[Value, ...], originals: Any) -> Value:
        return Records(parts[0], self.stands_for)

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return _as_recarray if self.stands_for is np.recarray else _as_record, self.parts

    def item(self, key: Value) -> Value:
        """Return a field, a record or a slice, or NotImplemented for any other key."""
        names = self.array.dtype.names or ()
        if self.stands_for is not np.recarray and type(key) is int and -len(names) <= key < len(names):
            key = names[key]
        if not (key in names if isinstance(key, str) else self.stands_for is np.recarray and _is_basic(key)):
            return NotImplemented
        found = get(self.array, key)
        if isinstance(found, Array) and self.stands_for is np.recarray and found.dtype.names:
            return Records(found, np.recarray)
        return get(found, ()) if isinstance(found, Array) and not found.ndim else found


def _as_recarray(array: np.ndarray[Any, Any]) -> Any:
    return array if type(array) is np.recarray else array.view(np.recarray)


def _as_record(array: np.ndarray[Any, Any]) -> Any:
    return array[()]


def _is_basic(key: Value) -> bool:
    return all(is_integer(each) or isinstance(each, slice) for each in (key if isinstance(key, tuple) else (key,)))


def field(array: Array, name: str) -> Array:
    fields: Any = array.dtype.fields
    if name not in fields:
        current().fail(ValueError(f"no field of name {name}"))
    dtype, offset = fields[name][:2]
    inner = [constant(extent) for extent in dtype.shape]
    old, steps = array.buffer, dense_strides(dtype.base.itemsize, inner, range(len(inner)))
    shape, strides = (*shape_of(old), *inner), (*strides_of(old), *steps)
    buffer = array_buffer(dtype.base, memory_of(old), old.operands[1] + offset, shape, strides)
    lowest = min((axis.rank for axis in array.axes), default=0)
    axes = [Axis(extent, len(array.origin) + k, rank=lowest - 1 - k) for k, extent in enumerate(inner)]
    return Array(
        dtype.base, buffer, (*array.origin, *[ZERO] * len(inner)), (*array.axes, *axes), FALSE, array.writeable
    )


def get(array: Array, key: Value) -> Value:
    """Index an array of any dtype."""
    if not array.dtype.names:
        return indexing.get(array, key)
    if isinstance(key, str):
        return field(array, key)
    if _is_basic(key) and (selection := indexing.select_from(array, key)).scalar:
        return Records(selection.view, array.dtype.type)
    return indexing.get(array, key)


def view(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return the same bytes as elements of another dtype of the same size."""
    buffer = array_buffer(dtype, memory_of(array.buffer), array.offset, array.shape, array.strides)
    return Array.of(dtype, buffer, array.order, FALSE, array.writeable)
