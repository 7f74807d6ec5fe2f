"""Functions that rearrange an array's axes, or join arrays."""

from collections.abc import Sequence

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch
from hotloop.frontend.numpy import stages
from hotloop.frontend.numpy.stages import (
    allocate,
    as_array,
    as_axis,
    as_dtype,
    assign,
    copy,
    native,
    require_same_shape,
)
from hotloop.frontend.values import Array, Axis, Value, as_index, is_integer, memory_order, number, static
from hotloop.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, all_of, maximum, product, select
from hotloop.ir.program import dense_strides


def items_of(value: Value) -> list[Value]:
    """Return the items of a tuple or list, or the rows of an array."""
    if isinstance(value, Array):
        if not value.ndim:
            current().fail(TypeError("iteration over a 0-d array"))
        return [value[k] for k in range(current().fix(value.shape[0], "the length of this array"))]
    if not isinstance(value, tuple | list | range):
        refuse("this needs a tuple or a list", "wrap the items in `list(...)`")
    return list(value)


def as_extents(shape: Value) -> list[Expr]:
    return [
        as_index(each)
        for each in ([shape] if is_integer(shape) or not isinstance(shape, tuple | list | Array) else items_of(shape))
    ]


def as_numbers(extents: Sequence[Expr]) -> tuple[Value, ...]:
    return tuple(number(int, extent) for extent in extents)


def as_shape(shape: Value) -> list[Expr]:
    extents = as_extents(shape)
    valid = all_of(n >= 0 for n in extents if not current().assumes(n >= 0))
    current().check(valid, ValueError, "negative dimensions are not allowed")
    return extents


def order_of(order: Value, ndim: int, like: Array | None = None) -> Sequence[int]:
    if order is not None and not isinstance(order, str):
        current().fail(TypeError("order must be str"))
    order = ("C" if like is None else "K") if order is None else order.upper()
    if order not in (("C", "F") if like is None else ("C", "F", "A", "K")):
        current().fail(ValueError(f"the order '{order}' is not permitted here"))
    if like is not None and like.ndim == ndim and order == "K":
        return like.order
    if order == "A" and like is not None:
        order = "F" if is_fortran(like) else "C"
    return range(ndim)[:: -1 if order == "F" else 1]


def is_fortran(array: Array) -> bool:
    """Whether the array is contiguous in Fortran's order and not in C's."""
    forward = tuple(range(array.ndim))
    if array.order == forward:
        return False
    fortran = is_contiguous(array, forward[::-1]) & ~is_contiguous(array, forward)
    # Where only the run can tell, the array is too small for the order to matter, or has gaps.
    return bool(fortran.value) if fortran.is_constant else array.order == forward[::-1]


def in_c_order(value: Value) -> Value:
    """Return a new result, copied if that is needed to lay it out in C's order."""
    ready = not isinstance(value, Array) or value.order == tuple(range(value.ndim))
    return value if ready else copy(value, order=range(value.ndim))


def transpose(a: Value, axes: Value = None) -> Array:
    array = as_array(a)
    order = range(array.ndim)[::-1] if axes is None else [as_axis(k, array.ndim) for k in static(axes, "`axes`")]
    if sorted(order) != list(range(array.ndim)):
        current().fail(ValueError("axes don't match array"))
    return array.view([array.axes[k] for k in order])


def swapaxes(a: Value, axis1: Value, axis2: Value) -> Array:
    order = list(range(as_array(a).ndim))
    i, j = (as_axis(static(each, "an axis"), len(order)) for each in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


def axis_list(value: Value, ndim: int, *, repeats: bool = False) -> list[int]:
    axes = [as_axis(each, ndim) for each in (value if isinstance(value, tuple | list | range) else (value,))]
    if len(set(axes)) < len(axes) and not repeats:
        current().fail(ValueError("repeated axis"))
    return axes


def moveaxis(a: Value, source: Value, destination: Value) -> Array:
    ndim = as_array(a).ndim
    sources = axis_list(source, ndim)
    order = [k for k in range(ndim) if k not in sources]
    for place, axis in sorted(zip(axis_list(destination, ndim), sources, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


def expand_dims(a: Value, axis: Value) -> Array:
    array = as_array(a)
    axes = list(array.axes)
    for place in sorted(axis_list(axis, array.ndim + (len(axis) if isinstance(axis, tuple | list) else 1))):
        axes.insert(place, Axis(ONE))
    return array.view(axes)


def squeeze(a: Value, axis: Value = None) -> Array:
    array = as_array(a)
    if axis is None:
        dropped = [k for k, n in enumerate(array.shape) if current().fix(n.equals(1), "which axes have one element")]
    else:
        dropped = axis_list(axis, array.ndim)
        message = "cannot select an axis to squeeze out which has size not equal to one"
        current().check(all_of(array.shape[k].equals(1) for k in dropped), ValueError, message)
    return array.view([each for k, each in enumerate(array.axes) if k not in dropped])


def flip(m: Value, axis: Value = None) -> Array:
    array = as_array(m)
    axes = range(array.ndim) if axis is None else axis_list(axis, array.ndim)
    return array[(*(slice(None, None, -1 if k in axes else 1) for k in range(array.ndim)), ...)]  # type: ignore[no-any-return]


def broadcast_to(array: Value, shape: Value) -> Array:
    source, extents = as_array(array), as_shape(shape)
    if source.ndim > len(extents):
        current().fail(ValueError("input operand has more dimensions than allowed by the axis remapping"))
    view = stages.broadcast_to(source, extents)
    view.writeable = FALSE
    return view


def is_contiguous(array: Array, order: Sequence[int]) -> Expr:
    dense = dense_strides(array.dtype.itemsize, array.shape, order)
    steps = all_of(n.equals(1) | s.equals(d) for n, s, d in zip(array.shape, array.strides, dense, strict=True))
    return TRUE if steps is TRUE else current().settle(steps | array.size.equals(0))


def reshape(a: Value, shape: Value, order: Value = "C") -> Value:
    array, builder, extents = as_array(a), current(), as_extents(shape)
    if order_of(order, 2)[0]:
        return transpose(reshape(transpose(array), tuple(items_of(shape))[::-1] if len(extents) > 1 else shape))
    unknown = [
        k for k, n in enumerate(extents) if not builder.assumes(n >= 0) and builder.fix(n < 0, "the sign of an extent")
    ]
    if len(unknown) > 1:
        builder.fail(ValueError("can only specify one unknown dimension"))
    for k in unknown:
        rest = product(extents[:k] + extents[k + 1 :])
        builder.check(
            builder.settle(rest > 0), ValueError, "cannot reshape an array of size 0 with an unknown dimension"
        )
        extents[k] = _quotient(array.shape, extents[:k] + extents[k + 1 :])
    require_same_shape([array.size], [product(extents)], "cannot reshape the array into a shape of another size")
    old = [axis for axis in array.axes if axis.extent is not ONE]
    if [axis.extent for axis in old] == [n for n in extents if n is not ONE]:
        remaining = iter(old)
        return array.view([Axis(ONE) if n is ONE else next(remaining) for n in extents])
    axes = range(len(extents))

    def dense(source: Array) -> Array:
        return source.restrided(extents, dense_strides(array.dtype.itemsize, extents, axes), axes)

    contiguous = is_contiguous(array, range(array.ndim))
    if contiguous is TRUE:
        return dense(array)
    strides = _strides_without_copy(array.view(old), extents)
    if strides is not None:
        return array.restrided(extents, strides, axes)
    return branch(contiguous, lambda: dense(array), lambda: dense(copy(array, order=range(array.ndim))))


def _quotient(shape: Sequence[Expr], divisors: Sequence[Expr]) -> Expr:
    factors, rest = list(shape), ONE
    for divisor in divisors:
        if divisor in factors:
            factors.remove(divisor)
        else:
            rest *= divisor
    return product(factors) // rest


def _strides_without_copy(array: Array, extents: Sequence[Expr]) -> list[Expr] | None:
    """Return strides that show `array` in a new shape, if it only splits axes or merges ones that lie end to end."""
    builder = current()

    def holds(condition: Expr) -> bool:
        return builder.proves(condition) or bool(builder.fix(condition, "whether this reshape gives a view or a copy"))

    old = [(n, s) for n, s in zip(array.shape, array.strides, strict=True) if not holds(n.equals(1))]
    strides: list[Expr] = []
    run, step, covered = ONE, ZERO, ONE
    for extent in reversed(extents):
        if holds(run.equals(covered)) and old:
            (run, step), covered = old.pop(), ONE
        while not holds(run >= covered * extent):
            size, stride = old.pop()
            if not holds(stride.equals(step * run)):
                return None
            run *= size
        strides.append(step * covered)
        covered *= extent
    return strides[::-1]


def ravel(a: Value, order: Value = "C") -> Value:
    return reshape(ascontiguousarray(transpose(a) if order_of(order, 2)[0] else a), -1)


def flatten(a: Value, order: Value = "C") -> Value:
    array = transpose(a) if order_of(order, 2)[0] else as_array(a)
    return reshape(copy(array, order=range(array.ndim)), -1)


def ascontiguousarray(a: Value, dtype: Value = None) -> Value:
    array = at_least(a, 1)
    kind = as_dtype(dtype, array.dtype)
    ready = is_contiguous(array, range(array.ndim)) if kind == array.dtype else FALSE
    return branch(ready, lambda: array, lambda: copy(array, kind, range(array.ndim)))


def at_least(a: Value, ndim: int) -> Array:
    array = as_array(a)
    return array if array.ndim >= ndim else array.view([Axis(ONE)] * (ndim - array.ndim) + list(array.axes))


def concatenate(arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Array:
    parts = [ravel(each) if axis is None else as_array(each) for each in items_of(arrays)]
    if not parts or not parts[0].ndim:
        current().fail(ValueError("need at least one array, with at least one dimension, to concatenate"))
    along = as_axis(0 if axis is None else static(axis, "`axis`"), parts[0].ndim)
    for part in parts:
        message = "all the input array dimensions except for the concatenation axis must match exactly"
        first, other = ([ONE if k == along else n for k, n in enumerate(x.shape)] for x in (parts[0], part))
        require_same_shape(first, other, message)
    shape = [current().canonical(extent) for extent in parts[0].shape]
    shape[along] = sum((part.shape[along] for part in parts), ZERO)
    kind = as_dtype(dtype, native(np.result_type(*(part.dtype for part in parts))))
    result = allocate(kind, shape, memory_order(parts, len(shape)))
    start = ZERO
    for part in parts:
        assign(section(result, along, start, part.shape[along]), part)
        start += part.shape[along]
    return result


def stack(arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Array:
    return concatenate([expand_dims(each, axis) for each in items_of(arrays)], axis, dtype=dtype)


def vstack(tup: Value) -> Array:
    return concatenate([at_least(each, 2) for each in items_of(tup)])


def hstack(tup: Value) -> Array:
    parts = [at_least(each, 1) for each in items_of(tup)]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1))


def column_stack(tup: Value) -> Array:
    parts = [at_least(each, 1) for each in items_of(tup)]
    return concatenate([expand_dims(each, 1) if each.ndim == 1 else each for each in parts], 1)


def roll(a: Value, shift: Value, axis: Value = None) -> Value:
    array = as_array(a)
    if axis is None:
        rolled = roll(ravel(array), shift, 0)
        return (
            rolled
            if array.ndim == 1
            else rolled.restrided(
                array.shape, dense_strides(array.dtype.itemsize, array.shape, range(array.ndim)), range(array.ndim)
            )
        )
    shifts, axes = as_extents(shift), axis_list(axis, array.ndim, repeats=True)
    for along, distance in zip(
        axes * len(shifts) if len(axes) == 1 else axes, shifts * len(axes) if len(shifts) == 1 else shifts, strict=True
    ):
        result, extent = allocate(array.dtype, array.shape, array.order), array.shape[along]
        cut = _wrapped(distance, extent)
        for source, target, length in ((ZERO, cut, extent - cut), (extent - cut, ZERO, cut)):
            assign(section(result, along, target, length), section(array, along, source, length))
        array = result
    return array


def _wrapped(distance: Expr, extent: Expr) -> Expr:
    for candidate in (distance, distance + extent):
        if current().assumes((candidate >= 0) & (candidate <= extent)):
            return candidate
    return select(extent > 0, maximum(distance % extent, 0), ZERO)


def section(array: Array, along: int, start: Expr, length: Expr) -> Array:
    """Return part of one axis, which the caller knows to lie inside the array."""
    axes = [each._replace(extent=length) if k == along else each for k, each in enumerate(array.axes)]
    return array.view(axes, array.position([start if k == along else ZERO for k in range(array.ndim)]))


def sliding_window_view(x: Value, window_shape: Value, axis: Value = None) -> Array:
    array, windows = as_array(x), as_shape(window_shape)
    places = list(range(array.ndim)) if axis is None else axis_list(axis, array.ndim, repeats=True)
    if len(places) != len(windows):
        current().fail(ValueError("must provide matching length window_shape and axis"))
    axes = list(array.axes)
    for place, window in zip(places, windows, strict=True):
        fits = current().settle(window <= axes[place].extent)
        current().check(fits, ValueError, "window shape cannot be larger than input array shape")
        axes.append(axes[place]._replace(extent=window))
        axes[place] = axes[place]._replace(extent=axes[place].extent - window + 1)
    view = array.view(axes)
    view.writeable = FALSE
    return view


def diagonal(a: Value, offset: Value = 0) -> Array:
    array, shift = as_array(a), static(offset, "`offset`")
    if array.ndim != 2:
        refuse("`diagonal` is supported for two dimensions only", "index the other axes first")
    corner = array[max(-shift, 0) :, max(shift, 0) :]
    (rows, columns), strides = corner.shape, corner.strides
    view: Array = corner.restrided([select(rows < columns, rows, columns)], [strides[0] + strides[1]], [0])
    view.writeable = FALSE
    return view
