"""Functions that join, split, repeat and rotate arrays."""

from collections.abc import Sequence

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, loop
from hotloop.frontend.numpy import reductions, scans, shapes, stages
from hotloop.frontend.numpy.shapes import at_least, expand_dims, items_of, ravel, section
from hotloop.frontend.numpy.stages import Index, allocate, as_array, as_axis, as_dtype, assign, box, rehearse
from hotloop.frontend.values import (
    Array,
    Element,
    Scalar,
    Value,
    as_index,
    as_scalar,
    is_integer,
    is_number,
    memory_order,
    new_container,
    number,
)
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, cast, maximum, minimum, select
from hotloop.ir.types import INDEX, INT64

_MOST_PARTS, _SHORT_RUN = 64, 8


def _joint_order(parts: list[Array]) -> list[int]:
    """NumPy sorts the axes as for a ufunc, but starting from the other end."""
    mirrored = [part.view([axis._replace(rank=-axis.rank) for axis in part.axes[::-1]]) for part in parts]
    return [parts[0].ndim - 1 - axis for axis in memory_order(mirrored, parts[0].ndim)[::-1]]


def concatenate(arrays: Value, /, axis: Value = 0, *, dtype: Value = None) -> Array:
    items = items_of(arrays)
    if axis is None and any(map(is_number, items)):
        refuse("joining bare numbers is not compiled", "put each in a list")
    parts = [ravel(each) if axis is None else as_array(each) for each in items]
    kind = rehearse(np.concatenate, parts, 0, dtype=None if dtype is None else as_dtype(dtype)).dtype
    along = as_axis(0 if axis is None else axis, parts[0].ndim, stages.as_count)
    for part in parts:
        message = "all the input array dimensions except for the concatenation axis must match exactly"
        first, other = ([ONE if k == along else n for k, n in enumerate(x.shape)] for x in (parts[0], part))
        stages.require_same_shape(first, other, message)
    shape = [current().canonical(extent) for extent in parts[0].shape]
    shape[along] = sum((part.shape[along] for part in parts), ZERO)
    result = allocate(kind, shape, _joint_order(parts))
    start = ZERO
    for part in parts:
        assign(section(result, along, start, part.shape[along]), part)
        start += part.shape[along]
    return result


concat = concatenate


def _is_counted_later(arrays: Value) -> bool:
    """NumPy could stack these too, but that would have no derivative."""
    return bool(current().differentiating) and isinstance(arrays, Array) and arrays.ndim > 0


def stack(arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Array:
    if _is_counted_later(arrays):
        moved = shapes.moveaxis(arrays, 0, axis)
        return stages.copy(moved, as_dtype(dtype, moved.dtype), range(moved.ndim))
    parts = [as_array(each) for each in items_of(arrays)]
    for part in parts:
        stages.require_same_shape(parts[0].shape, part.shape, "all input arrays must have the same shape")
    return concatenate([expand_dims(each, axis) for each in parts], number(int, as_index(axis)), dtype=dtype)


def vstack(tup: Value, *, dtype: Value = None) -> Array:
    if _is_counted_later(tup) and tup.ndim == 2:
        return stack(tup, dtype=dtype)
    return concatenate([at_least(each, 2) for each in items_of(tup)], dtype=dtype)


def hstack(tup: Value, *, dtype: Value = None) -> Array:
    parts = [at_least(each, 1) for each in items_of(tup)]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1), dtype=dtype)


def dstack(tup: Value) -> Array:
    return concatenate([shapes.atleast_3d(each) for each in items_of(tup)], 2)


def column_stack(tup: Value) -> Array:
    parts = [at_least(each, 1) for each in items_of(tup)]
    return concatenate([expand_dims(each, 1) if each.ndim == 1 else each for each in parts], 1)


def append(arr: Value, values: Value, axis: Value = None) -> Array:
    return concatenate((as_array(arr), as_array(values)), axis)


def array_split(ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    array, cuts = as_array(ary), indices_or_sections
    along = as_axis(axis, array.ndim)
    if not is_number(cuts):
        edges = [None, *items_of(cuts), None]
        return new_container([array[(*[slice(None)] * along, slice(*edges[k : k + 2]))] for k in range(len(edges) - 1)])
    if not is_integer(cuts) or (count := current().fix(as_index(cuts), "the number of parts")) > _MOST_PARTS:
        refuse(f"splitting is compiled for a whole number of parts, up to {_MOST_PARTS}", "use slices")
    if count <= 0:
        current().fail(ValueError("number sections must be larger than 0."))
    size, extra = array.shape[along] // count, array.shape[along] % count
    extra = ZERO if current().settle(extra.equals(0)) is TRUE else extra
    parts = [section(array, along, size * k + minimum(extra, k), size + cast(extra > k, INDEX)) for k in range(count)]
    return new_container(parts)


def split(ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    array = as_array(ary)
    if is_integer(indices_or_sections):
        count, extent = as_index(indices_or_sections), array.shape[as_axis(axis, array.ndim)]
        current().check(count.differs(0), ZeroDivisionError, "integer modulo by zero")
        even = current().settle((extent % count).equals(0))
        current().check(even, ValueError, "array split does not result in an equal division")
    return array_split(array, indices_or_sections, axis)


def hsplit(ary: Value, indices_or_sections: Value) -> Value:
    return split(ary, indices_or_sections, int(shapes.with_dimensions(ary, 1).ndim > 1))


def vsplit(ary: Value, indices_or_sections: Value) -> Value:
    return split(shapes.with_dimensions(ary, 2), indices_or_sections)


def unstack(x: Value, /, *, axis: Value = 0) -> tuple[Value, ...]:
    return tuple(items_of(shapes.moveaxis(shapes.with_dimensions(x, 1), axis, 0)))


def _repeated(array: Array, counts: Sequence[Expr], *, whole: bool) -> Array:
    """Repeat along each axis: the `whole` axis, or each element."""
    stages.require_countable([*array.shape, *counts], array.dtype.itemsize)
    result = allocate(array.dtype, [extent * count for extent, count in zip(array.shape, counts, strict=True)])
    pairs = [(count, extent) if whole else (extent, count) for extent, count in zip(array.shape, counts, strict=True)]
    with box([extent for pair in pairs for extent in pair]) as index:
        place = [index[2 * k] * inner + index[2 * k + 1] for k, (_, inner) in enumerate(pairs)]
        result.write(place, array.read(index[whole::2]))
    return result


def tile(A: Value, reps: Value) -> Array:
    counts = shapes.as_shape(reps, stages.as_amount)
    array = at_least(A, len(counts))
    if all(current().settle(count.equals(1)) is TRUE for count in counts):
        return stages.copy(array)
    return _repeated(array, [ONE] * (array.ndim - len(counts)) + counts, whole=True)


def repeat(a: Value, repeats: Value, axis: Value = None) -> Array:
    array = ravel(a) if axis is None else at_least(a, 1)
    along = as_axis(0 if axis is None else axis, array.ndim, stages.as_count)
    if is_integer(repeats):
        (count,) = shapes.as_shape(number(int, as_index(repeats)))
        return _repeated(array, [count if k == along else ONE for k in range(array.ndim)], whole=False)
    counts = as_array(repeats)
    if counts.ndim != 1 or not np.can_cast(counts.dtype, np.intp):
        refuse("`repeat` is compiled for one integer, or a vector of them", "convert the counts")
    counts = as_array(stages.broadcast_to(counts, array.shape[along : along + 1]), np.dtype(np.intp))
    current().check(as_index(reductions.min(counts, initial=0)) >= 0, ValueError, "negative dimensions are not allowed")
    (total,) = shapes.as_shape(reductions.sum(counts))
    is_plain = array.ndim == 1 and current().is_plain
    if is_plain and current().assumptions.adopts(2):
        return _runs(array, counts, total)
    # Each element marks where its run starts, and a running maximum fills the runs in. That needs no branch.
    starts = stages.tabulate(counts.dtype, [total + 1], lambda _: (cast(ZERO, INT64),))

    def mark(position: Expr, filled: Value) -> tuple[Value, Expr]:
        starts.write([as_index(filled)], (cast(position, INT64),))
        # A sum that wrapped must not lead past the end.
        count = minimum(cast(counts.read([position])[0], INDEX), total - as_index(filled))
        return number(int, as_index(filled) + count), TRUE

    loop(array.shape[along], 0, mark)
    if is_plain:
        # These are the loops that a schedule of version 1 names.
        result = allocate(array.dtype, [total])

        def fill(position: Expr, before: Value) -> tuple[Value, Expr]:
            source = maximum(as_index(before), cast(starts.read([position])[0], INDEX))
            result.write([position], array.read([source]))
            return number(int, source), TRUE

        loop(total, 0, fill)
        return result
    sources = scans.accumulate(np.maximum, starts)
    return stages.tabulate(
        array.dtype,
        [total if k == along else extent for k, extent in enumerate(array.shape)],
        lambda index: array.read([cast(sources.read([i])[0], INDEX) if k == along else i for k, i in enumerate(index)]),
    )


def _runs(vector: Array, counts: Array, total: Expr) -> Array:
    """Write a short run as a whole vector, which needs no branch on its length. The next run covers the excess."""
    result = allocate(vector.dtype, [total])

    def step(position: Expr, filled: Value) -> tuple[Value, Expr]:
        start, value, count = as_index(filled), vector.read([position]), cast(counts.read([position])[0], INDEX)

        def write(length: Expr, kept: Expr) -> Value:
            with stages.each(length) as k:
                result.write([start + k], value)
            return number(int, start + kept)

        # A sum that wrapped must not lead past the end.
        fits, clipped = (count <= _SHORT_RUN) & (start + _SHORT_RUN <= total), minimum(count, total - start)
        return branch(fits, lambda: write(ONE * _SHORT_RUN, count), lambda: write(clipped, clipped)), TRUE

    loop(vector.size, 0, step)
    return result


def roll(a: Value, shift: Value, axis: Value = None) -> Value:
    array = as_array(a)
    if axis is None:
        return shapes.reshape(roll(ravel(array), shift, 0), shapes.as_numbers(array.shape))
    given = items_of(shift) if isinstance(shift, tuple | list) else [shift]
    if not all(map(is_integer, given)):
        refuse("`roll` is compiled for integer shifts", "convert the shift with `int`")
    shifts, axes = list(map(as_index, given)), shapes.axis_list(axis, array.ndim, repeats=True)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        current().fail(ValueError("shape mismatch: `shift` and `axis` cannot be broadcast together"))
    totals: dict[int, Expr] = {}
    for k in range(max(len(shifts), len(axes)) * bool(shifts and axes)):
        totals[axes[k % len(axes)]] = totals.get(axes[k % len(axes)], ZERO) + shifts[k % len(shifts)]
    cuts = {along: _wrapped(distance, array.shape[along]) for along, distance in totals.items()}

    def element(index: Index) -> Element:
        def read(*, wrapped: bool) -> Scalar:
            place = list(index)
            for along, cut in cuts.items():
                wraps = (TRUE if wrapped else ~TRUE) if along == innermost else index[along] < cut
                place[along] += select(wraps, array.shape[along], 0) - cut
            return Scalar(array.dtype.type, array.read(place))

        # Along the innermost axis, two loads under masks cost less than one from scattered places.
        wraps = index[innermost] < cuts[innermost] if innermost in cuts else TRUE
        return as_scalar(branch(wraps, lambda: read(wrapped=True), lambda: read(wrapped=False))).parts

    innermost = array.order[-1] if array.ndim else 0
    return stages.tabulate(array.dtype, array.shape, element, array.order)


def _wrapped(distance: Expr, extent: Expr) -> Expr:
    for candidate in (distance, distance + extent):
        if current().assumes((candidate >= 0) & (candidate <= extent)):
            return candidate
    return select(extent > 0, maximum(distance % extent, 0), ZERO)
