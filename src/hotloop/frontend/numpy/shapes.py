"""Functions that rearrange an array's axes."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hotloop.frontend.builder import NeedsUnrolling, current, refuse
from hotloop.frontend.control import branch
from hotloop.frontend.numpy import stages
from hotloop.frontend.numpy.stages import (
    allocate,
    as_array,
    as_axis,
    as_dtype,
    assign,
    copy,
    rehearse,
    require_same_shape,
)
from hotloop.frontend.values import (
    Array,
    Axis,
    Scalar,
    Staged,
    Value,
    as_index,
    as_scalar,
    is_integer,
    is_number,
    number,
    static,
)
from hotloop.ir.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expr,
    all_of,
    any_of,
    constant,
    maximum,
    minimum,
    product,
    select,
)
from hotloop.ir.program import dense_strides
from hotloop.ir.types import INT32


def items_of(value: Value) -> list[Value]:
    """Return the items of a tuple or list, or the rows of an array."""
    if isinstance(value, Array):
        if not value.ndim:
            current().fail(TypeError("iteration over a 0-d array"))
        return [value[k] for k in range(current().fix(value.shape[0], "the length of this array"))]
    if not isinstance(value, tuple | list | range):
        refuse("this needs a tuple or a list", "wrap the items in `list(...)`")
    return list(value)


def as_extents(shape: Value, convert: Callable[[Value], Expr] = stages.as_count) -> list[Expr]:
    several = isinstance(shape, tuple | list | Array) and not is_integer(shape)
    return [convert(each) for each in (items_of(shape) if several else [shape])]


def as_numbers(extents: Sequence[Expr]) -> tuple[Value, ...]:
    return tuple(number(int, extent) for extent in extents)


def as_shape(shape: Value, convert: Callable[[Value], Expr] = stages.as_count) -> list[Expr]:
    extents = as_extents(shape, convert)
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
        # A broadcast axis has the smallest stride of all.
        return sorted(like.order, key=lambda k: like.axes[k].along is None and like.shape[k] is not ONE)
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


def transpose(a: Value, axes: Value = None) -> Value:
    if isinstance(a, np.generic) or (isinstance(a, Scalar) and not a.is_python):
        return a
    array = as_array(a)
    if axes is not None and len(as_extents(axes)) != array.ndim:
        current().fail(ValueError("axes don't match array"))
    order = range(array.ndim)[::-1] if axes is None else axis_list(as_numbers(as_extents(axes)), array.ndim)
    return array.view([array.axes[k] for k in order])


def matrix_transpose(x: Value, /) -> Value:
    if as_array(x).ndim < 2:
        current().fail(ValueError("matrix transpose with ndim < 2 is undefined"))
    return swapaxes(x, -1, -2)


def swapaxes(a: Value, axis1: Value, axis2: Value) -> Value:
    order = list(range(as_array(a).ndim))
    i, j = (as_axis(each, len(order)) for each in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


def axis_list(
    value: Value, ndim: int, convert: Callable[[Value], Expr] = as_index, *, repeats: bool = False
) -> list[int]:
    axes = [as_axis(each, ndim, convert) for each in (value if isinstance(value, tuple | list | range) else (value,))]
    if len(set(axes)) < len(axes) and not repeats:
        current().fail(ValueError("repeated axis"))
    return axes


def plain_axes(axis: Value, ndim: int) -> tuple[int, ...] | None:
    """Return axes as NumPy's Python functions hand them on to a reduction."""
    return None if axis is None else tuple(axis_list(axis, ndim))


def moveaxis(a: Value, source: Value, destination: Value) -> Value:
    ndim = as_array(a).ndim
    sources, places = axis_list(source, ndim), axis_list(destination, ndim)
    if len(sources) != len(places):
        current().fail(ValueError("`source` and `destination` arguments must have the same number of elements"))
    order = [k for k in range(ndim) if k not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


def expand_dims(a: Value, axis: Value) -> Array:
    array = as_array(a)
    axes = list(array.axes)
    for place in sorted(axis_list(axis, array.ndim + (len(axis) if isinstance(axis, tuple | list) else 1))):
        axes.insert(place, Axis(ONE))
    return array.view(axes)


def squeeze(a: Value, axis: Value = None) -> Value:
    array = as_array(a)
    if not array.ndim and axis is None:
        return array if is_number(a) and as_scalar(a).is_python else a
    if axis is None:
        dropped = [k for k, n in enumerate(array.shape) if current().fix(n.equals(1), "which axes have one element")]
    else:
        dropped = axis_list(axis, array.ndim, stages.as_count)
        message = "cannot select an axis to squeeze out which has size not equal to one"
        current().check(all_of(array.shape[k].equals(1) for k in dropped), ValueError, message)
    return array.view([each for k, each in enumerate(array.axes) if k not in dropped]) if dropped else array


def flip(m: Value, axis: Value = None) -> Value:
    array = as_array(m)
    axes = range(array.ndim) if axis is None else axis_list(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in axes else 1) for k in range(array.ndim))]


def with_dimensions(a: Value, least: int) -> Array:
    array = as_array(a)
    if array.ndim < least:
        current().fail(ValueError(f"the array must have at least {least} dimensions"))
    return array


def fliplr(m: Value) -> Value:
    return flip(with_dimensions(m, 2), 1)


def flipud(m: Value) -> Value:
    return flip(with_dimensions(m, 1), 0)


def rot90(m: Value, k: Value = 1, axes: Value = (0, 1)) -> Value:
    array, axes = as_array(m), static(axes, "`axes`")
    rehearse(np.rot90, array, 1, axes)
    turns = current().fix(stages.as_amount(k) % 4, "the number of turns")
    flipped = flip(array, ((), axes[1], axes, axes[0])[turns])
    return swapaxes(flipped, *axes) if turns % 2 else flipped


def broadcast_to(array: Value, shape: Value) -> Array:
    source, extents = as_array(array), as_shape(shape)
    if source.ndim > len(extents):
        current().fail(ValueError("input operand has more dimensions than allowed by the axis remapping"))
    stages.require_countable(extents, source.dtype.itemsize)
    view = stages.broadcast_to(source, extents)
    view.writeable = FALSE
    return view


def broadcast_shapes(*shapes: Value) -> tuple[Value, ...]:
    return as_numbers(stages.broadcast_shapes(*map(as_shape, shapes)))


def broadcast_arrays(*args: Value) -> tuple[Array, ...]:
    arrays = [as_array(each) for each in args]
    shape = stages.broadcast_shapes(*(each.shape for each in arrays))
    ready = [each.ndim == len(shape) and all(map(current().unify, each.shape, shape)) for each in arrays]
    return tuple(each if same else stages.broadcast_to(each, shape) for each, same in zip(arrays, ready, strict=True))


def is_contiguous(array: Array, order: Sequence[int]) -> Expr:
    dense = dense_strides(array.dtype.itemsize, array.shape, order)
    steps = all_of(n.equals(1) | s.equals(d) for n, s, d in zip(array.shape, array.strides, dense, strict=True))
    return TRUE if steps is TRUE else current().settle(steps | array.size.equals(0))


@dataclass(slots=True, eq=False)
class Flags(Staged):
    """An array's `flags`."""

    array: Array
    stands_for = type(np.empty(0).flags)

    def recipe(self) -> tuple[Callable[..., Value], tuple[Value, ...]]:
        return getattr, (self.array, "flags")

    def get(self, name: Value) -> Value:
        axes = range(self.array.ndim)
        if name in ("c_contiguous", "contiguous", "C_CONTIGUOUS", "CONTIGUOUS", "C"):
            return number(bool, is_contiguous(self.array, axes))
        if name in ("f_contiguous", "fortran", "F_CONTIGUOUS", "FORTRAN", "F"):
            return number(bool, is_contiguous(self.array, axes[::-1]))
        if name not in ("writeable", "WRITEABLE", "W"):
            refuse("this flag of an array is not supported", "ask only whether it is contiguous or writeable")
        return number(bool, self.array.writeable)


def _reads_by_columns(array: Array, order: Value) -> bool:
    return is_fortran(array) if order in ("A", "a") else bool(order_of(order, 2)[0])


def reshape(a: Value, /, shape: Value, order: Value = "C") -> Value:
    array, extents = as_array(a), as_extents(shape)
    if _reads_by_columns(array, order):
        return transpose(reshape(transpose(array), as_numbers(extents[::-1])))
    if not extents and is_number(a) and not as_scalar(a).is_python:
        return a
    extents = _filled_in(extents, array.shape)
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
    try:
        split = _strides_without_copy(array.view(old), extents)
    except NeedsUnrolling:
        if current().may_unroll:
            raise
        is_view, strides = _strides_at_run_time(array.view(old), extents)
        return branch(
            is_view,
            lambda: array.restrided(extents, strides, axes),
            lambda: dense(copy(array, order=range(array.ndim))),
        )
    if split is not None:
        return array.restrided(extents, [stride for stride, _ in split], sorted(axes, key=lambda k: -split[k][1]))
    return branch(contiguous, lambda: dense(array), lambda: dense(copy(array, order=range(array.ndim))))


def _filled_in(extents: list[Expr], old: Sequence[Expr]) -> list[Expr]:
    """Replace a negative extent by the one that gives the size of the `old` shape."""
    builder = current()
    unknown = [FALSE if builder.assumes(n >= 0) else builder.settle(n < 0) for n in extents]
    twice = any_of(a & b for a, b in itertools.combinations(unknown, 2))
    builder.check(~twice, ValueError, "can only specify one unknown dimension")
    filled = []
    for k, negative in enumerate(unknown):
        others = extents[:k] + extents[k + 1 :]
        if TRUE in unknown and negative is not TRUE:
            negative = FALSE
        solvable = builder.settle(~negative | (product(others) > 0))
        builder.check(solvable, ValueError, "cannot reshape an array of size 0 with an unknown dimension")
        filled.append(select(negative, _quotient(old, others), extents[k]))
    # A product of huge extents could wrap around to the right size.
    if len(extents) > 1 and any(n not in old and not n.is_constant for n in extents):
        stages.require_countable(extents)
    return filled


def _quotient(shape: Sequence[Expr], divisors: Sequence[Expr]) -> Expr:
    factors, rest = list(shape), ONE
    for divisor in divisors:
        if divisor in factors:
            factors.remove(divisor)
        else:
            rest *= divisor
    return product(factors) // rest


def _strides_without_copy(array: Array, extents: Sequence[Expr]) -> list[tuple[Expr, float]] | None:
    """Return the stride and rank of each new axis, if the shape only splits axes or merges ones that lie end to end."""
    builder = current()

    def holds(condition: Expr) -> bool:
        return builder.proves(condition) or bool(builder.fix(condition, "whether this reshape gives a view or a copy"))

    old = [
        (x.extent, s, x.rank) for x, s in zip(array.axes, array.strides, strict=True) if not holds(x.extent.equals(1))
    ]
    strides: list[tuple[Expr, float]] = []
    run, step, rank, covered = ONE, ZERO, 0.0, ONE
    for extent in reversed(extents):
        if holds(run.equals(covered)) and old:
            (run, step, rank), covered = old.pop(), ONE
        while not holds(run >= covered * extent):
            size, stride, _ = old.pop()
            if not holds(stride.equals(step * run)):
                return None
            run *= size
        strides.append((step * covered, rank))
        covered *= extent
    return strides[::-1]


def _strides_at_run_time(array: Array, extents: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """Return whether the new shape gives a view, and its strides if so. Gaps in memory must fall between new axes."""
    steps = dense_strides(1, extents, range(len(extents)))
    strides = dense_strides(array.dtype.itemsize, extents, range(len(extents)))
    # The elements inside the old axis at hand, and the stride with which it would follow on from them.
    is_view, inside, following = TRUE, ONE, constant(array.dtype.itemsize)
    for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        has_gap = (extent > 1) & stride.differs(following) & (array.size > 0)
        is_view &= ~has_gap | any_of(step.equals(inside) for step in steps)
        strides = [
            select(has_gap & (x >= inside), x // inside * stride, s) for x, s in zip(steps, strides, strict=True)
        ]
        inside, following = inside * extent, select(extent > 1, stride * extent, following)
    return is_view, strides


def _in_reading_order(a: Value, order: Value) -> Value:
    array = as_array(a)
    if order in ("K", "k"):
        return array.view([array.axes[k] for k in array.order])
    return transpose(array) if _reads_by_columns(array, order) else array


def ravel(a: Value, order: Value = "C") -> Value:
    array = at_least(_in_reading_order(a, order), 1)
    ready = is_contiguous(array, range(array.ndim))
    if ready is TRUE:
        return reshape(array, -1)
    return branch(
        ready, lambda: array.restrided([array.size], [constant(array.dtype.itemsize)], [0]), lambda: flatten(array)
    )


def flatten(a: Value, order: Value = "C") -> Array:
    array = _in_reading_order(a, order)
    result = allocate(array.dtype, [array.size])
    assign(reshape(result, as_numbers(array.shape)), array)
    return result


def ascontiguousarray(a: Value, dtype: Value = None) -> Value:
    return _contiguous(at_least(a, 1), dtype, "C")


def asfortranarray(a: Value, dtype: Value = None) -> Value:
    return _contiguous(at_least(a, 1), dtype, "F")


def _contiguous(array: Array, dtype: Value, letter: str) -> Value:
    kind, order = as_dtype(dtype, array.dtype), order_of(letter, array.ndim)
    ready = is_contiguous(array, order) if kind == array.dtype else FALSE
    return branch(ready, lambda: array, lambda: copy(array, kind, order))


def at_least(a: Value, ndim: int) -> Array:
    array = as_array(a)
    return array if array.ndim >= ndim else array.view([Axis(ONE)] * (ndim - array.ndim) + list(array.axes))


def _each_or_all(function: Callable[[Array], Value]) -> Callable[..., Value]:
    def definition(*arys: Value) -> Value:
        results = tuple(function(as_array(each)) for each in arys)
        return results[0] if len(results) == 1 else results

    return definition


atleast_1d, atleast_2d = _each_or_all(lambda a: at_least(a, 1)), _each_or_all(lambda a: at_least(a, 2))
atleast_3d = _each_or_all(lambda a: a if a.ndim > 2 else at_least(a, 2)[..., None])
permute_dims = transpose


def section(array: Array, along: int, start: Expr, length: Expr) -> Array:
    """Return part of one axis, which the caller knows to lie inside the array."""
    axes = [each._replace(extent=length) if k == along else each for k, each in enumerate(array.axes)]
    return array.view(axes, array.position([start if k == along else ZERO for k in range(array.ndim)]))


def sliding_window_view(x: Value, window_shape: Value, axis: Value = None, *, writeable: Value = False) -> Array:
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
    stages.require_countable([each.extent for each in axes], array.dtype.itemsize)
    if static(writeable, "`writeable`"):
        refuse("writeable windows are not compiled", "write through slices")
    view = array.view(axes)
    view.writeable = FALSE
    return view


def diagonal(a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Array:
    array, shift = moveaxis(with_dimensions(a, 2), (axis1, axis2), (-2, -1)), as_index(offset)
    if not current().assumes(fits := (shift >= INT32.low) & (shift <= INT32.high)):
        current().check(fits, OverflowError, "the offset of a diagonal must fit 32 bits")
    corner = array[..., number(int, maximum(-shift, 0)) :, number(int, maximum(shift, 0)) :]
    (*others, rows, columns), strides = corner.shape, corner.strides
    length = rows if current().assumes(rows <= columns) else minimum(rows, columns)
    order = list(dict.fromkeys(min(axis, len(others)) for axis in corner.order))
    view: Array = corner.restrided([*others, length], [*strides[:-2], strides[-2] + strides[-1]], order)
    view.writeable = FALSE
    return view
