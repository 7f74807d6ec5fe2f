"""Functions that make new arrays."""

from collections.abc import Callable

import numpy as np

from hotloop.frontend import numbers
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch
from hotloop.frontend.numpy import stages, ufuncs
from hotloop.frontend.numpy.indexing import trip_count
from hotloop.frontend.numpy.shapes import as_shape, at_least, is_contiguous, order_of, ravel
from hotloop.frontend.numpy.stages import Index, allocate, as_array, as_dtype, as_operand, assign, convert, tabulate
from hotloop.frontend.values import Array, Axis, Element, Scalar, Value, as_index, as_scalar, is_number, number, static
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, ONE, TRUE, cast, make, maximum, select
from hotloop.ir.types import FLOAT64


def empty(shape: Value, dtype: Value = None, order: Value = "C") -> Array:
    extents = as_shape(shape)
    return allocate(as_dtype(dtype, float), extents, order_of(order, len(extents)))


def empty_like(prototype: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None) -> Array:
    model = as_array(prototype)
    extents = model.shape if shape is None else as_shape(shape)
    return allocate(as_dtype(dtype, model.dtype), extents, order_of(order, len(extents), model))


def _filled(array: Array, value: Value) -> Array:
    # Filling casts as `astype` does, but that a Python int must fit.
    checked = is_number(value) and as_scalar(value).kind is int
    assign(
        array,
        value
        if checked
        else Scalar(array.dtype.type, convert(as_scalar(value).parts, array.dtype))
        if is_number(value)
        else as_array(value),
    )
    return array


def full(shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C") -> Array:
    return _filled(empty(shape, as_operand(fill_value).dtype if dtype is None else dtype, order), fill_value)


def full_like(a: Value, fill_value: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None) -> Array:
    return _filled(empty_like(a, dtype, order, shape=shape), fill_value)


def _constant(value: int) -> Callable[..., Array]:
    return lambda shape, dtype=None, order="C": _filled(empty(shape, dtype, order), value)


def _constant_like(value: int) -> Callable[..., Array]:
    return lambda a, dtype=None, order="K", *, shape=None: full_like(a, value, dtype, order, shape=shape)


zeros, ones, zeros_like, ones_like = _constant(0), _constant(1), _constant_like(0), _constant_like(1)


def array(object: Value, dtype: Value = None, *, copy: Value = True, order: Value = "K", ndmin: Value = 0) -> Value:
    source = object if isinstance(object, Array) else as_array(object, None if dtype is None else as_dtype(dtype))
    kind, layout = as_dtype(dtype, source.dtype), order_of(order or "K", source.ndim, source)
    copy = static(copy, "`copy`")
    if kind != source.dtype or (copy and source is object):
        reuse = FALSE
    else:
        reuse = TRUE if order in ("K", None) else is_contiguous(source, layout)
    if copy is False:
        current().check(
            reuse if source is object else FALSE, ValueError, "Unable to avoid copy while creating an array"
        )
    return at_least(branch(reuse, lambda: source, lambda: stages.copy(source, kind, layout)), static(ndmin, "`ndmin`"))


def asarray(a: Value, dtype: Value = None, order: Value = None) -> Value:
    return array(a, dtype, copy=None, order=order)


def astype(x: Value, dtype: Value, order: Value = "K", *, copy: Value = True) -> Value:
    if is_number(x):
        return number(as_dtype(dtype).type, *convert(as_scalar(x).parts, as_dtype(dtype)))
    return array(x, as_dtype(dtype), copy=static(copy, "`copy`") or None, order=order)


def copy(a: Value, order: Value = "K") -> Value:
    return array(a, order=order)


def arange(start: Value, stop: Value = None, step: Value = None, dtype: Value = None) -> Array:
    given = [
        as_scalar(each) for each in ((0, start) if stop is None else (start, stop)) + (1 if step is None else step,)
    ]
    natural = np.result_type(np.intp, *(each.dtype for each in given))
    kind = as_dtype(dtype, natural)
    if natural.kind not in "if" or kind.kind not in "iuf":
        refuse(f"`arange` is not supported for {kind}", "convert the result with `astype`")
    current().check(given[2].expr.differs(0), ZeroDivisionError, "division by zero")
    if natural.kind == "i":
        count = trip_count(*map(as_index, given))
    else:
        count = numbers.float_to_int(make(ops.CEIL, numbers.as_float((given[1] - given[0]) / given[2])))
    # NumPy stores the first two values, and continues by their difference.
    first, second = (convert(as_scalar(each).parts, kind)[0] for each in (given[0], given[0] + given[2]))

    def element(index: Index) -> Element:
        value = first + make(ops.ROUNDED, cast(index[0], first.type) * (second - first))
        return (select(index[0].equals(1), second, value) if kind.kind == "f" else value,)

    return tabulate(kind, [count if current().assumes(count >= 0) else maximum(count, 0)], element)


def linspace(
    start: Value, stop: Value, num: Value = 50, endpoint: Value = True, retstep: Value = False, dtype: Value = None
) -> Value:
    if not (is_number(start) and is_number(stop)) or ufuncs.promoted(as_scalar(start), as_scalar(stop)).kind == "c":
        refuse("`linspace` is supported for real numbers only", "scale `np.linspace(0, 1, num)` instead")
    kind = ufuncs.promoted(as_scalar(start), as_scalar(stop), as_scalar(1.0))
    (count,), closed = as_shape(num), static(endpoint, "`endpoint`")
    (low,), (high,) = (convert(as_scalar(each).parts, kind) for each in (start, stop))
    parts = cast(count - int(closed), low.type)
    step = (high - low) / parts

    def element(index: Index) -> Element:
        position = cast(index[0], low.type)
        scaled = select(step.equals(0), position / parts * (high - low), position * step)
        value = select(parts > 0, scaled, position * (high - low)) + low
        return (select(index[0].equals(count - 1) & (count > 1), high, value) if closed else value,)

    values = tabulate(kind, [count], element)
    if dtype is not None:
        values = astype(ufuncs.apply(np.floor, values) if as_dtype(dtype).kind in "iu" else values, dtype)
    return (values, number(kind.type, select(parts > 0, step, np.nan))) if static(retstep, "`retstep`") else values


def eye(N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Array:
    kind, shift = as_dtype(dtype, float), as_index(k)
    shape = as_shape((N, N if M is None else M))
    return tabulate(kind, shape, lambda index: convert((cast((index[0] + shift).equals(index[1]), FLOAT64),), kind))


def identity(n: Value, dtype: Value = None) -> Array:
    return eye(n, dtype=dtype)


def meshgrid(*xi: Value, indexing: Value = "xy", sparse: Value = False) -> tuple[Array, ...]:
    lines, places = [ravel(each) for each in xi], list(range(len(xi)))
    if indexing not in ("xy", "ij"):
        current().fail(ValueError("Valid values for `indexing` are 'xy' and 'ij'."))
    if indexing == "xy":
        places[:2] = places[1::-1]
    views = [
        line.view([line.axes[0] if k == place else Axis(ONE) for k in range(len(xi))])
        for line, place in zip(lines, places, strict=True)
    ]
    if not static(sparse, "`sparse`"):
        views = [stages.broadcast_to(view, stages.broadcast_shapes(*(each.shape for each in views))) for view in views]
    return tuple(stages.copy(view, order=range(len(xi))) for view in views)
