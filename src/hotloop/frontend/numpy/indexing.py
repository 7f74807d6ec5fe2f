"""Subscripts: views for integers and slices, gathers and scatters for arrays and masks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.control import branch
from hotloop.frontend.halves import is_half
from hotloop.frontend.layouts import LARGEST_FIXED_EXTENT
from hotloop.frontend.numpy import ufuncs
from hotloop.frontend.numpy.joining import stack
from hotloop.frontend.numpy.masks import Chosen, chosen_by
from hotloop.frontend.numpy.reductions import is_lasting
from hotloop.frontend.numpy.shapes import is_contiguous, ravel, transpose
from hotloop.frontend.numpy.stages import (
    Index,
    allocate,
    apart_from,
    as_array,
    as_operand,
    assign,
    box,
    broadcast_shapes,
    broadcast_to,
    convert,
    copy,
    may_overlap_itself,
    reader,
    require_writeable,
    shape_of,
    stored_form,
    tabulate,
)
from hotloop.frontend.values import (
    Array,
    Axis,
    Element,
    Scalar,
    Value,
    as_index,
    is_integer,
    is_number,
    memory_order,
    number,
)
from hotloop.ir import ops
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, all_of, cast, constant, make, maximum, minimum, select
from hotloop.ir.program import memory_of, surely_apart
from hotloop.ir.types import INDEX, INT64

_INTP = np.dtype(np.intp)
_BAD_INDEX = "only integers, slices, `...`, `None` and integer or boolean arrays are valid indices"
COMBINING: dict[np.ufunc, ops.Op] = {
    np.add: ops.ADD, np.multiply: ops.MULTIPLY, np.minimum: ops.MINIMUM, np.maximum: ops.MAXIMUM,
    np.bitwise_or: ops.OR, np.bitwise_and: ops.AND, np.bitwise_xor: ops.XOR,
}  # fmt: skip


def checked(position: Expr, extent: Expr, axis: int) -> Expr:
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    current().check(make(ops.WITHIN, position, extent), IndexError, message, position, extent)
    return position if current().proves(position >= 0) else make(ops.WRAP, position, extent)


def trip_count(start: Expr, stop: Expr, step: Expr) -> Expr:
    """Return the length of range(start, stop, step), or something below zero where that is empty."""
    forward, backward = (stop - start - 1) // step + 1, (start - stop - 1) // -step + 1
    if current().assumes(step > 0):
        return forward
    return backward if current().assumes(step < 0) else select(step > 0, forward, backward)


def slice_of(key: slice, extent: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the start, step and length of a slice. Clamping is left out wherever guards can replace it."""
    builder = current()
    step = ONE if key.step is None else as_index(key.step)
    builder.check(step.differs(0), ValueError, "slice step cannot be zero")
    low = ZERO if builder.assumes(step > 0) else -ONE if builder.assumes(step < 0) else select(step > 0, 0, -1)
    high = extent + low

    def bound(value: Value, default: Expr) -> Expr:
        if value is None:
            return default
        position = as_index(value)
        if builder.assumes(position >= 0):
            return position if builder.assumes(position <= high) else minimum(position, high)
        from_end = position + extent if builder.assumes(position + extent >= low) else maximum(position + extent, low)
        return from_end if builder.assumes(position < 0) else select(position < 0, from_end, minimum(position, high))

    forward = low.equals(0)
    start, stop = bound(key.start, select(forward, low, high)), bound(key.stop, select(forward, high, low))
    length = trip_count(start, stop, step)
    if start.op is ops.MINIMUM and length is extent - start and extent in start.operands:
        # In this form `a[1:]` is seen to be as long as `a[:-1]`, whatever the length of `a`.
        first = sum(start.operands, -extent)
        length = extent - first if first.is_constant and builder.assumptions.adopts(3) else length
    return start, step, length if builder.assumes(length >= 0) else maximum(length, 0)


class Selection(NamedTuple):
    """A view, and the index arrays that pick along some of its axes. A mask is kept under its first axis."""

    view: Array
    pickers: dict[int, Value]
    # The axes of the original array that the pickers index, for messages.
    numbers: dict[int, int]
    adjacent: bool
    scalar: bool


def as_indices(value: Value) -> Array:
    """A list with no items holds integers here, rather than floats."""
    array = as_array(value)
    return array if isinstance(value, Array) or array.size is not ZERO else as_array(array, _INTP)


def _as_key(item: Value) -> Value:
    if isinstance(item, list | tuple | range):
        item = as_indices(item)
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, Array) and item.dtype.kind in "iu" and item.ndim:
        return item
    if (isinstance(item, Array) or is_number(item)) and as_operand(item).dtype.kind == "b":
        return as_array(item)
    if not is_integer(item):
        current().fail(IndexError(_BAD_INDEX))
    return as_index(item)


def _is_mask(item: Value) -> bool:
    return isinstance(item, Array) and item.dtype.kind == "b"


def select_from(array: Array, key: Value) -> Selection:
    builder = current()
    items = [_as_key(item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in items)
    if used > array.ndim:
        builder.fail(
            IndexError(f"too many indices for array: array is {array.ndim}-dimensional, but {used} were indexed")
        )
    ellipses = sum(item is Ellipsis for item in items)
    if ellipses > 1:
        builder.fail(IndexError("an index can only have a single ellipsis ('...')"))
    advanced = any(isinstance(item, Array) for item in items)
    places = [k for k, item in enumerate(items) if isinstance(item, Array | Expr)]
    axes: list[Axis] = []
    pickers: dict[int, Value] = {}
    numbers: dict[int, int] = {}
    start = [ZERO] * array.ndim
    axis = 0
    items += [Ellipsis] * (not ellipses)
    for item in items:
        taken = array.ndim - used if item is Ellipsis else item.ndim if _is_mask(item) else int(item is not None)
        old = array.axes[axis : axis + taken]
        if item is None:
            axes.append(Axis(ONE))
        elif _is_mask(item) and not item.ndim:
            # One Boolean is a mask along a new axis.
            pickers[len(axes)], numbers[len(axes)] = item.view([Axis(ONE)]), axis
            axes.append(Axis(ONE))
        elif isinstance(item, slice):
            start[axis], step, length = slice_of(item, old[0].extent)
            axes.append(old[0]._replace(extent=length, step=old[0].step * step))
        elif isinstance(item, Expr) and not advanced:
            start[axis] = checked(item, old[0].extent, axis)
        else:
            if _is_mask(item):
                same = all_of(
                    a.extent.equals(n) for a, n in zip(old, item.shape, strict=True) if not builder.unify(a.extent, n)
                )
                builder.check(same, IndexError, "boolean index did not match indexed array")
            if item is not Ellipsis:
                pickers[len(axes)], numbers[len(axes)] = item, axis
            axes += old
        axis += taken
    adjacent = not places or places[-1] - places[0] < len(places)
    return Selection(array.view(axes, array.position(start)), pickers, numbers, adjacent, not axes and not ellipses)


class Picked(NamedTuple):
    """What index arrays pick: its shape, its order in memory as a new array, and where each element comes from."""

    shape: tuple[Expr, ...]
    order: Sequence[int]
    locate: Callable[[Index], Index]


def _picked(selection: Selection, *, may_recheck: bool = False) -> Picked:
    """Check the index arrays. With `may_recheck`, the caller's own are checked again where read, and not copied."""
    if not selection.pickers:
        return Picked(selection.view.shape, selection.view.order, lambda index: index)
    view, arrays, unchecked = selection.view, dict[int, Array](), set[int]()
    for axis, picker in selection.pickers.items():
        if _is_mask(picker):
            arrays.update(enumerate(nonzero(picker), axis))
        elif isinstance(picker, Expr):
            arrays[axis] = as_array(
                Scalar(np.intp, (cast(checked(picker, view.shape[axis], selection.numbers[axis]), INT64),))
            )
        else:
            # The checked positions go through an array, so no pass can use one before its check.
            def position(index: Index, picker: Array = picker, axis: int = axis) -> Element:
                return (
                    cast(checked(cast(picker.read(index)[0], INDEX), view.shape[axis], selection.numbers[axis]), INT64),
                )

            arrays[axis] = tabulate(_INTP, picker.shape, position, picker.order)
            is_steady = is_lasting(picker) and surely_apart(memory_of(picker.buffer), memory_of(view.buffer))
            if may_recheck and is_steady and current().assumptions.adopts(2):
                arrays[axis] = picker
                unchecked.add(axis)
    inner = broadcast_shapes(*(each.shape for each in arrays.values()), failure=IndexError)
    arrays = {axis: broadcast_to(each, inner) for axis, each in arrays.items()}
    others = [axis for axis in range(view.ndim) if axis not in arrays]
    place = min(arrays) if selection.adjacent else 0
    shape = [view.shape[axis] for axis in others]

    def locate(index: Index) -> Index:
        picked, rest = index[place : place + len(inner)], iter([*index[:place], *index[place + len(inner) :]])
        found = [cast(arrays[k].read(picked)[0], INDEX) if k in arrays else next(rest) for k in range(view.ndim)]
        return [checked(i, view.shape[k], selection.numbers[k]) if k in unchecked else i for k, i in enumerate(found)]

    # NumPy puts the picked axes outermost, wherever they stand in the shape.
    order = [place + k for k in memory_order(list(arrays.values()), len(inner))]
    order += [k + len(inner) * (k >= place) for k in (others.index(axis) for axis in view.order if axis in others)]
    return Picked((*shape[:place], *inner, *shape[place:]), order, locate)


def get(array: Array, key: Value) -> Value:
    selection = select_from(array, key)
    if selection.scalar:
        return number(array.dtype.type, *selection.view.read(()))
    if not selection.pickers:
        view = selection.view
        # NumPy takes a 0-d array for an index array, which gives a copy.
        return copy(view) if any(isinstance(x, Array) for x in (key if isinstance(key, tuple) else (key,))) else view
    if sole_mask(array, key):
        array, key = _as_vectors(array, key)
        chosen = chosen_by(key)
        result = allocate(array.dtype, [chosen.count])
        chosen.for_each(lambda row, index: result.write([row], array.read(index)))
        return result
    shape, order, locate = _picked(selection)
    return tabulate(array.dtype, shape, lambda index: selection.view.read(locate(index)), order)


def sole_mask(array: Array, key: Value) -> bool:
    return _is_mask(key) and key.ndim == array.ndim > 0


def _as_vectors(array: Array, mask: Array) -> tuple[Array, Array]:
    """Short rows would leave most bits of each word idle."""
    if array.ndim > 1 and all(is_contiguous(each, range(each.ndim)) is TRUE for each in (array, mask)):
        return ravel(array), ravel(mask)
    return array, mask


def put(array: Array, key: Value, value: Value) -> None:
    require_writeable(array)
    selection = select_from(array, key)
    view = selection.view
    if not selection.pickers:
        assign(view, value)
        return
    source = apart_from(array, stored_form(value, array.dtype))
    if (
        isinstance(source, Scalar)
        and len(selection.pickers) == 1
        and _is_mask(mask := next(iter(selection.pickers.values())))
    ):
        first, mask = min(selection.pickers), as_array(apart_from(array, mask))
        with box(view.shape, view.order, independent=not may_overlap_itself(view)) as index:
            branch(
                mask.read(index[first : first + mask.ndim])[0], lambda: view.write(index, source.parts), lambda: None
            )
        return
    if sole_mask(array, key) and isinstance(source, Array) and source.ndim:
        _put_where(array, key, source)
        return
    shape, _, locate = _picked(_with_few_fixed(selection), may_recheck=current().is_plain and view.ndim == 1)
    read = reader(source, shape, array.dtype)
    # In order, since the last of two writes to one element wins.
    with box(shape, independent=False) as index:
        view.write(locate(index), read(index))


def _with_few_fixed(selection: Selection) -> Selection:
    """Make a constant of the number of columns that are picked, if that is too small for a loop in each row."""
    builder, view = current(), selection.view
    picker = selection.pickers.get(view.ndim - 1)
    if len(selection.pickers) > 1 or view.ndim < 2 or not isinstance(picker, Array) or _is_mask(picker):
        return selection
    if picker.ndim > 1 or picker.size.is_constant or not builder.assumptions.knows(picker.size):
        return selection
    if not (builder.assumes(picker.size <= LARGEST_FIXED_EXTENT) and builder.assumptions.adopts(3)):
        return selection
    axis = picker.axes[0]._replace(extent=constant(builder.fix(picker.size, "the number of indices")))
    return selection._replace(pickers={view.ndim - 1: picker.view([axis])})


def _put_where(array: Array, mask: Array, values: Array) -> None:
    if values.ndim > 1:
        current().fail(TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input"))
    array, mask = _as_vectors(array, mask)
    is_independent = not may_overlap_itself(array)
    chosen = chosen_by(mask) if is_independent else Chosen(mask)
    read = reader(values, [chosen.count], array.dtype)
    chosen.for_each(lambda row, index: array.write(index, read([row])), independent=is_independent)


def update_at(ufunc: np.ufunc, array: Array, key: Value, value: Value = None) -> None:
    """Do `ufunc.at`, which unlike an assignment applies every repeat of an index."""
    if not isinstance(array, Array):
        current().fail(TypeError("first operand must be array"))
    require_writeable(array)
    if ufunc.nout != 1 or ufunc.nin != 1 + (value is not None):
        current().fail(ValueError("`at` needs a ufunc with one output, and one operand for each of its inputs"))
    operands = [] if value is None else [apart_from(array, as_operand(value))]
    strong = [Scalar(each.dtype.type, ()) for each in operands]
    *dtypes, result = ufuncs.resolve(ufunc, [array, *strong])
    selection = select_from(array, key)
    view = selection.view
    shape, _, locate = _picked(selection)
    if operands and len(shape_of(operands[0])) > len(shape):
        current().fail(ValueError("array is not broadcastable to correct shape"))
    readers = [reader(each, shape, dtypes[1]) for each in operands]
    plain = result == array.dtype and (result.kind in "iuf" or (result.kind == "c" and ufunc is np.add))
    # Each partial sum of float16 is rounded, so its order shows as that of strict math does.
    plain &= result.kind in "iu" or not (current().assumptions.strict or is_half(result))
    if ufunc is np.subtract and plain and result.kind == "f":
        ufunc, readers = np.add, [lambda index, read=readers[0]: (-read(index)[0],)]  # type: ignore[misc]
    combine = COMBINING.get(ufunc) if plain else None
    with box(shape, independent=bool(combine) and not may_overlap_itself(view)) as index:
        place, others = locate(index), [read(index) for read in readers]
        if combine:
            view.write(place, others[0], combine)
        else:
            new = ufuncs.formula_of(ufunc, dtypes[0])(convert(view.read(place), dtypes[0]), *others)
            view.write(place, convert(new, array.dtype))


def argwhere(a: Value) -> Value:
    array = as_array(a)
    return transpose(stack(nonzero(array))) if array.ndim else argwhere(array[None])[:, :0]


def nonzero(a: Value) -> tuple[Array, ...]:
    array = as_array(a)
    if not array.ndim:
        current().fail(ValueError("Calling nonzero on 0d arrays is not allowed."))
    chosen = chosen_by(array)
    # A vector of its own is quicker to return than a view.
    whole = allocate(_INTP, (chosen.count, ONE * array.ndim)[: 1 + (array.ndim > 1)])
    found = whole if array.ndim > 1 else whole[:, None]

    def note(row: Expr, index: Index) -> None:
        for axis, position in enumerate(index):
            found.write((row, ONE * axis), (cast(position, INT64),))

    chosen.for_each(note)
    return tuple(found[:, axis] for axis in range(array.ndim)) if array.ndim > 1 else (whole,)


def flatnonzero(a: Value) -> Array:
    return nonzero(ravel(a))[0]
