"""Functions that make new arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from hotloop.frontend import numbers
from hotloop.frontend.arithmetic import rarely, sign_is_set
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, tentatively
from hotloop.frontend.numpy import stages, ufuncs
from hotloop.frontend.numpy.indexing import trip_count
from hotloop.frontend.numpy.shapes import as_shape, at_least, is_contiguous, items_of, order_of
from hotloop.frontend.numpy.stages import Index, allocate, as_array, as_dtype, as_operand, assign, convert, tabulate
from hotloop.frontend.values import (
    Array,
    Axis,
    DType,
    Element,
    Value,
    as_index,
    as_scalar,
    is_number,
    number,
    static,
)
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, ONE, TRUE, Expr, cast, make, maximum, select
from hotloop.ir.symbolic import LARGEST_EXTENT, interval
from hotloop.ir.types import FLOAT64, INDEX


def empty(shape: Value, dtype: Value = None, order: Value = "C") -> Array:
    extents, kind = as_shape(shape), as_dtype(dtype, float)
    # The extents of other arrays only ever run out of memory.
    if any(interval(extent)[1] > 2 * LARGEST_EXTENT for extent in extents):
        stages.require_countable(extents, kind.itemsize)
    return allocate(kind, extents, order_of(order, len(extents)))


def empty_like(prototype: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None) -> Array:
    model = as_array(prototype)
    extents = model.shape if shape is None else as_shape(shape)
    return allocate(as_dtype(dtype, model.dtype), extents, order_of(order, len(extents), model))


def _filled(array: Array, value: Value) -> Array:
    # Filling casts as `astype` does, but that a Python int must fit.
    checked = is_number(value) and as_scalar(value).kind is int
    assign(array, value if checked else ufuncs.converted(value, array.dtype) if is_number(value) else as_array(value))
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
        reuse = TRUE if order in ("K", "A", None) else is_contiguous(source, layout)
    if copy is False:
        current().check(
            reuse if source is object else FALSE, ValueError, "Unable to avoid copy while creating an array"
        )
    return at_least(branch(reuse, lambda: source, lambda: stages.copy(source, kind, layout)), static(ndmin, "`ndmin`"))


def asarray(a: Value, dtype: Value = None, order: Value = None, *, copy: Value = None) -> Value:
    return array(a, dtype, copy=copy, order=order)


asanyarray = asarray


def astype(x: Value, dtype: Value, order: Value = "K", *, copy: Value = True) -> Value:
    if is_number(x):
        return number(as_dtype(dtype).type, *convert(as_scalar(x).parts, as_dtype(dtype)))
    return array(x, as_dtype(dtype), copy=static(copy, "`copy`") or None, order=order)


def copy(a: Value, order: Value = "K") -> Value:
    return array(a, order=order)


def arange(start: Value, stop: Value = None, step: Value = None, dtype: Value = None) -> Array:
    ends = (0, start) if stop is None else (start, stop)
    given = [as_scalar(stages.as_number(each)) for each in (*ends, 1 if step is None else step)]
    natural = np.result_type(np.intp, *(each.dtype for each in given))
    kind = as_dtype(dtype, natural)
    if natural.kind not in "if" or kind.kind not in "iuf":
        refuse(f"`arange` is not supported for {kind}", "convert the result with `astype`")
    # NumPy divides the span by the step, which only Python's numbers refuse.
    error = ZeroDivisionError if all(each.is_python for each in given) else ValueError
    current().check(cast(given[2].expr, FLOAT64).differs(0), error, "division by zero")
    # NumPy subtracts the ends in their own type, where a small or unsigned one may wrap.
    if all(x.kind is int or (x.dtype.kind == "i" and x.dtype.itemsize >= 4) for x in given):
        count = trip_count(*map(as_index, given))
    else:
        span = as_scalar(given[1] - given[0])
        steps = numbers.as_float(span / given[2])
        current().check(abs(steps) < 2.0**63, ValueError, "arange: cannot compute the length, or it is too large")
        # A quotient that underflows still counts the first value.
        underflows = steps.equals(0) & numbers.as_float(span).differs(0) & ~sign_is_set(steps)
        count = cast(make(ops.CEIL, steps), INDEX) + cast(underflows, INDEX)
    # NumPy stores the first two values, and continues by their difference.
    first, second = (_stored(each, kind, count > k) for k, each in enumerate((given[0], given[0] + given[2])))

    def element(index: Index) -> Element:
        value = first + make(ops.ROUNDED, cast(index[0], first.type) * (second - first))
        return (select(index[0] > 1, value, select(index[0].equals(1), second, first)) if kind.kind == "f" else value,)

    return tabulate(kind, [count if current().assumes(count >= 0) else maximum(count, 0)], element)


def _stored(value: Value, dtype: DType, needed: Expr) -> Expr:
    scalar = as_scalar(value)
    if dtype.kind == "f" or (dtype == np.intp and scalar.dtype.kind != "f"):
        return convert(scalar.parts, dtype)[0]
    return as_scalar(branch(needed, lambda: stages.stored_form(scalar, dtype), lambda: dtype.type(0))).expr


def linspace(
    start: Value, stop: Value, num: Value = 50, endpoint: Value = True, retstep: Value = False, dtype: Value = None
) -> Value:
    start, stop = stages.as_number(start), stages.as_number(stop)
    if ufuncs.promoted(as_scalar(start), as_scalar(stop)).kind == "c":
        refuse("`linspace` is supported for real numbers only", "scale `np.linspace(0, 1, num)` instead")
    kind = ufuncs.promoted(as_scalar(start), as_scalar(stop), as_scalar(1.0))
    (count,), closed = as_shape(number(int, as_index(num))), static(endpoint, "`endpoint`")
    (low,), (high,) = (convert(as_scalar(each).parts, kind) for each in (start, stop))
    parts = cast(count - int(closed), low.type)
    step = (high - low) / parts

    def element(index: Index) -> Element:
        position = cast(index[0], low.type)
        scaled = rarely(step.equals(0), position / parts * (high - low), position * step)
        # Grids are compared with data, as the edges of bins are, so they keep NumPy's every bit.
        value = make(ops.ROUNDED, select(parts > 0, scaled, position * (high - low))) + low
        return (select(index[0].equals(count - 1) & (count > 1), high, value) if closed else value,)

    values = tabulate(kind, [count], element)
    if dtype is not None:
        values = astype(ufuncs.apply(np.floor, values) if as_dtype(dtype).kind in "iu" else values, dtype)
    if not static(retstep, "`retstep`"):
        return values
    return values, branch(current().settle(count > int(closed)), lambda: number(kind.type, step), lambda: np.nan)


def logspace(start: Value, stop: Value, num: Value = 50, endpoint: Value = True, base: Value = 10.0) -> Value:
    return ufuncs.apply(np.power, stages.as_number(base), linspace(start, stop, num, endpoint))


def _by_diagonal(test: Callable[[Expr, Expr], Expr], shape: Index, k: Value, dtype: Value, order: Value) -> Array:
    kind, shift = as_dtype(dtype, float), as_index(k)
    return tabulate(kind, shape, lambda index: convert((test(index[1], index[0] + shift),), kind), order_of(order, 2))


def tri(N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Array:
    shape = [
        n if current().assumes(n >= 0) else maximum(n, 0) for n in map(stages.as_amount, (N, N if M is None else M))
    ]
    return _by_diagonal(Expr.__le__, shape, k, dtype, "C")


def eye(N: Value, M: Value = None, k: Value = 0, dtype: Value = None, order: Value = "C") -> Array:
    return _by_diagonal(Expr.equals, as_shape((N, N if M is None else M)), k, dtype, order)


def identity(n: Value, dtype: Value = None) -> Array:
    return eye(n, dtype=dtype)


def indices(dimensions: Value, dtype: Value = int, sparse: Value = False) -> Value:
    extents, kind = as_shape(tuple(items_of(dimensions))), as_dtype(dtype, float)
    lines = [tabulate(kind, [extent], lambda index: convert((index[0],), kind)) for extent in extents]
    return grid_of(lines, range(len(lines))) if static(sparse, "`sparse`") else dense_grid(lines, kind)


def grid_of(lines: Sequence[Array], places: Sequence[int]) -> tuple[Array, ...]:
    """Return views of vectors, each along its own one of as many axes."""
    return tuple(
        line.view([line.axes[0] if k == place else Axis(ONE) for k in range(len(lines))])
        for line, place in zip(lines, places, strict=True)
    )


def dense_grid(lines: Sequence[Array], dtype: DType) -> Array:
    result = allocate(dtype, [ONE * len(lines), *(line.size for line in lines)])
    for k, view in enumerate(grid_of(lines, range(len(lines)))):
        assign(result[k], view)
    return result


def fromfunction(function: Value, shape: Value, *, dtype: Value = float, **keywords: Value) -> Value:
    return tentatively(lambda: current().caller.call(function, items_of(indices(shape, dtype)), keywords))
