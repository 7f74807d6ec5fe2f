"""Functions that pick or replace elements, written as subscripts and choices."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.complexes import pick
from hotloop.frontend.control import branch
from hotloop.frontend.numpy import creation, indexing, reductions, shapes, stages, ufuncs
from hotloop.frontend.numpy.stages import Index, as_array, as_axis, as_operand, rehearse, tabulate
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import NOTHING
from hotloop.frontend.values import (
    Array,
    Element,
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
from hotloop.ir.expr import TRUE, ZERO, Expr, all_of, cast, constant, maximum, minimum, product
from hotloop.ir.symbolic import LARGEST_EXTENT
from hotloop.ir.types import INDEX, INT64

_INTP = np.dtype(np.intp)
# Every choice is read, and one kept.
_MOST_CHOICES = 16
# NumPy's table or sort is the quicker for more.
_MOST_COMPARED = 32


def where(condition: Value, *sides: Value) -> Value:
    if len(sides) not in (0, 2):
        current().fail(ValueError("either both or neither of x and y should be given"))
    return as_array(ufuncs.choose(condition, *sides)) if sides else indexing.nonzero(condition)


def select(condlist: Value, choicelist: Value, default: Value = 0) -> Array:
    conditions, choices = (list(map(as_operand, shapes.items_of(each))) for each in (condlist, choicelist))
    kind = rehearse(np.select, conditions, choices, default).dtype
    choices = [as_operand(ufuncs.converted(each, kind)) for each in (*choices, default)]
    shape = stages.broadcast_shapes(*map(stages.shape_of, (*conditions, *choices)))
    tests = [stages.reader(each, shape, np.dtype(bool)) for each in conditions]
    *readers, otherwise = (stages.reader(each, shape, kind) for each in choices)

    def element(index: Index) -> Element:
        cases = zip(tests[::-1], readers[::-1], strict=True)
        return functools.reduce(
            lambda rest, case: pick(case[0](index)[0], case[1](index), rest), cases, otherwise(index)
        )

    return tabulate(kind, shape, element)


def choose(a: Value, choices: Value) -> Value:
    picks = as_array(a)
    if not np.can_cast(picks.dtype, _INTP) or not isinstance(choices, list | tuple) or len(choices) > _MOST_CHOICES:
        refuse(f"`choose` is compiled for integers, and a list of up to {_MOST_CHOICES} choices", "index an array")
    operands = [as_operand(each) for each in choices]
    kind = stages.native(rehearse(np.choose, 0, operands).dtype)
    if kind.kind in "iu" and kind != _INTP and any(isinstance(x, Scalar) and x.is_python for x in operands):
        # One that does not fit wraps or raises, as NumPy's version has it.
        refuse("`choose` is not compiled for a Python int among narrow integers", "give it their dtype")
    shape = stages.broadcast_shapes(*map(stages.shape_of, (picks, *operands)))
    readers = [stages.reader(as_operand(ufuncs.converted(each, kind)), shape, kind) for each in operands]
    read_pick = stages.reader(picks, shape, _INTP)

    def element(index: Index) -> Element:
        (chosen,), (result, *others) = read_pick(index), (read(index) for read in readers)
        current().check((chosen >= 0) & (chosen < len(readers)), ValueError, "invalid entry in choice array")
        for k, other in enumerate(others, 1):
            result = pick(chosen.equals(k), other, result)
        return result

    return tabulate(kind, shape, element) if shape else number(kind.type, *element(()))


def isin(element: Value, test_elements: Value, assume_unique: Value = False, invert: Value = False) -> Value:
    keys, options = as_array(element), shapes.ravel(test_elements)
    kind = np.result_type(keys.dtype, options.dtype)
    # Past 53 bits, NumPy's methods do not all compare alike.
    is_exact = kind.kind != "f" or "f" in (keys.dtype.kind, options.dtype.kind)
    if not (keys.ndim and is_exact and current().relies_on(options.size <= _MOST_COMPARED)):
        refuse(f"`isin` is compiled for an array and up to {_MOST_COMPARED} values", "use `searchsorted`")
    found = as_array(reductions.any(ufuncs.apply(np.equal, keys[..., None], options), -1))
    found = stages.copy(found, order=range(keys.ndim))
    return ~found if static(invert, "`invert`") else found


def ravel_multi_index(multi_index: Value, dims: Value) -> Value:
    indices, extents = [as_operand(each) for each in shapes.items_of(multi_index)], shapes.as_shape(dims)
    if not 0 < len(indices) == len(extents) or any(each.dtype.kind not in "iub" for each in indices):
        refuse("`ravel_multi_index` is compiled for integers, with one for each extent", "convert the indices")
    stages.require_countable(extents)

    def position(*elements: Element) -> Element:
        total = ZERO
        for (given,), extent in zip(elements, extents, strict=True):
            index = cast(given, INDEX)
            current().check((index >= 0) & (index < extent), ValueError, "invalid entry in coordinates array")
            total = total * extent + index
        return (cast(total, INT64),)

    return stages.elementwise(position, indices, [_INTP] * len(indices), _INTP)


def unravelled(position: Expr, shape: Index) -> list[Expr]:
    """Return the index at a position in C's order."""
    inner = [product(shape[k + 1 :]) for k in range(len(shape))]
    return [position // step % shape[k] if k else position // step for k, step in enumerate(inner)]


def _flattened(array: Array) -> tuple[Array, Callable[[Expr], Index]]:
    """Return a view, and the index in it of each position in the array. Nothing is copied."""
    if shapes.is_contiguous(array, range(array.ndim)) is TRUE:
        return shapes.reshape(array, -1), lambda position: [position]
    return array, lambda position: unravelled(position, array.shape)


def _positions(indices: Value, extent: Expr, axis: int, mode: Value) -> Array:
    """Return the indices as positions along an axis."""
    array = indexing.as_indices(indices)
    if array.dtype.kind not in "iub" or mode not in ("raise", "wrap", "clip"):
        refuse("this is compiled for integer indices, and the modes raise, wrap and clip", "convert the indices")

    def position(index: Index) -> Element:
        given = cast(array.read(index)[0], INDEX)
        if mode != "raise":
            current().check(extent > 0, IndexError, "cannot do a non-empty take from an empty axes.")
            return (cast(given % extent if mode == "wrap" else minimum(maximum(given, 0), extent - 1), INT64),)
        return (cast(indexing.checked(given, extent, axis), INT64),)

    return tabulate(_INTP, array.shape, position)


def take(a: Value, indices: Value, axis: Value = None, *, mode: Value = "raise") -> Value:
    array = shapes.at_least(a, 1)
    along = 0 if axis is None else as_axis(axis, array.ndim, stages.as_count)
    before, after = ((), ()) if axis is None else (array.shape[:along], array.shape[along + 1 :])
    extent, has_rows = array.size if axis is None else array.shape[along], all_of(each > 0 for each in before)
    # NumPy checks the indices as it takes from each row.
    extent = extent if current().assumes(has_rows) else pick(has_rows, (extent,), (constant(LARGEST_EXTENT),))[0]
    positions = _positions(indices, extent, along, mode)
    source, locate = _flattened(array) if axis is None else (array, lambda position: [position])

    def element(index: Index) -> Element:
        position = cast(positions.read(index[along : along + positions.ndim])[0], INDEX)
        return source.read([*index[:along], *locate(position), *index[along + positions.ndim :]])

    shape = (*before, *positions.shape, *after)
    return tabulate(array.dtype, shape, element) if shape else number(array.dtype.type, *element(()))


def _put_in_turn(array: Array, positions: Array, values: Value) -> None:
    """Store the values at positions in C's order, and start over when they run out."""
    target, locate = _flattened(array)
    places = shapes.ravel(positions)
    source = as_array(stages.apart_from(array, as_array(stages.stored_form(values, array.dtype), array.dtype)))
    source = shapes.ravel(source)
    enough = current().assumes(source.size >= places.size)

    def write() -> None:
        with stages.each(places.size, independent=False) as k:
            turn = k if enough else k % source.size
            target.write(locate(cast(places.read([k])[0], INDEX)), source.read([turn]))

    branch(source.size > 0, write, lambda: None)


def _changed(array: Value) -> Array:
    if not isinstance(array, Array):
        current().fail(TypeError("the first argument must be a numpy.ndarray"))
    stages.require_writeable(array)
    return array


def put(a: Value, ind: Value, v: Value, mode: Value = "raise") -> None:
    array, builder = _changed(a), current()

    def write() -> None:
        _put_in_turn(array, _positions(ind, array.size, 0, mode), v)

    if mode != "raise" or is_number(ind):
        write()
        return
    indices, size = indexing.as_indices(ind), number(np.intp, cast(array.size, INT64))
    if (
        indices.dtype.kind != "i"
        or builder.assumptions.exported
        or not (builder.is_plain and builder.assumptions.adopts(4))
    ):
        refuse("this `put` of several indices is compiled for the modes wrap and clip", "assign to `a.flat[...]`")
    # What NumPy has stored when it meets a bad index depends on the layouts, so it takes those calls itself.
    are_inside = as_scalar(reductions.all((indices >= -size) & (indices < size))).expr
    branch(are_inside, write, lambda: hosts.call("put", np.put, [array, indices, v], NOTHING))


@dataclass(slots=True, eq=False)
class Flat(Staged):
    """An array's `flat`."""

    array: Array
    stands_for = np.flatiter

    def recipe(self) -> tuple[Callable[..., Value], tuple[Value, ...]]:
        return getattr, (self.array, "flat")

    def truth(self) -> Expr:
        return self.array.size > 0

    def positions(self, key: Value) -> Array:
        key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
        if isinstance(key, slice) or key is Ellipsis:
            start, step, length = indexing.slice_of(slice(None) if key is Ellipsis else key, self.array.size)
            return tabulate(_INTP, [length], lambda index: (cast(start + index[0] * step, INT64),))
        key = None if isinstance(key, tuple) or key is None else indexing.as_indices(key)
        if key is None or key.dtype.kind not in "iub" or (key.dtype.kind == "b" and not key.ndim):
            refuse("this index of a flat iterator is not compiled", "use an integer, a slice or an array")
        if key.dtype.kind == "b":
            message = "boolean index did not match indexed flat iterator"
            stages.require_same_shape(key.shape, [self.array.size], message, IndexError)
            return indexing.nonzero(key)[0]
        return _positions(key, self.array.size, 0, "raise")

    def item(self, position: Expr) -> Value:
        source, locate = _flattened(self.array)
        return number(source.dtype.type, *source.read(locate(position)))

    def get(self, key: Value) -> Value:
        positions = self.positions(key)
        if not positions.ndim:
            return self.item(cast(positions.read(())[0], INDEX))
        return tabulate(
            self.array.dtype, positions.shape, lambda i: as_scalar(self.item(cast(positions.read(i)[0], INDEX))).parts
        )

    def set(self, key: Value, value: Value) -> None:
        array, positions = _changed(self.array), self.positions(key)
        if not positions.ndim and stages.shape_of(as_operand(value)):
            current().fail(ValueError("Error setting single item of array."))
        _put_in_turn(array, positions, value)


def fill_diagonal(a: Value, val: Value) -> None:
    if not isinstance(a, Array) or a.ndim != 2:
        refuse("`fill_diagonal` is compiled for matrices", "assign through index arrays")
    view = shapes.diagonal(_changed(a))
    view.writeable = TRUE
    if is_number(val):
        stages.assign(view, val)
    else:
        _put_in_turn(view, creation.arange(number(int, view.size)), val)


def _along_axis(arr: Value, indices: Value, axis: Value) -> tuple[Array, tuple[Array, ...]]:
    array, picks = shapes.ravel(arr) if axis is None else as_array(arr), as_array(indices)
    along = as_axis(0 if axis is None else axis, array.ndim)
    if picks.dtype.kind not in "iu":
        current().fail(IndexError("`indices` must be an integer array"))
    if picks.ndim != array.ndim:
        current().fail(ValueError("`indices` and `arr` must have the same number of dimensions"))
    grid = creation.indices(shapes.as_numbers(array.shape), sparse=True)
    return array, (*grid[:along], picks, *grid[along + 1 :])


def take_along_axis(arr: Value, indices: Value, axis: Value = -1) -> Value:
    return indexing.get(*_along_axis(arr, indices, axis))


def put_along_axis(arr: Value, indices: Value, values: Value, axis: Value) -> None:
    if axis is None:
        refuse("`put_along_axis` is compiled with an axis", "assign to `arr.flat[...]`")
    indexing.put(*_along_axis(arr, indices, axis), values)


def copyto(dst: Value, src: Value, casting: Value = "same_kind", where: Value = True) -> None:
    target, mask = _changed(dst), stages.as_mask(where)
    rehearse(np.copyto, target[(slice(1),) * target.ndim + (...,)], src if is_number(src) else as_array(src), casting)
    source = stages.stored_form(src, target.dtype) if is_number(src) and as_scalar(src).kind is int else src
    source = ufuncs.converted(source, target.dtype)
    if where is not True:
        masks, values = (stages.broadcast_to(as_array(each), target.shape) for each in (mask, source))
        source = ufuncs.choose(masks, values, target, target.dtype)
    stages.assign(target, source)


def putmask(a: Value, /, mask: Value, values: Value) -> None:
    array, chosen = _changed(a), as_array(mask)
    if not is_number(values) or chosen.ndim != array.ndim or not all(map(current().unify, array.shape, chosen.shape)):
        refuse("`putmask` is compiled for one value, and a mask of the array's shape", "use `np.copyto` with `where`")
    indexing.put(array, as_array(chosen, np.dtype(bool)), values)


def compress(condition: Value, a: Value, axis: Value = None) -> Value:
    chosen = as_array(condition)
    if chosen.ndim != 1:
        current().fail(ValueError("condition must be a 1-d array"))
    if isinstance(a, Array) and a.ndim == 1 and axis is None and current().unify(a.size, chosen.size):
        return indexing.get(a, as_array(chosen, np.dtype(bool)))
    return take(a, indexing.nonzero(chosen)[0], axis)


def extract(condition: Value, arr: Value) -> Value:
    return compress(shapes.ravel(condition), shapes.ravel(arr))


def unravel_index(indices: Value, shape: Value) -> tuple[Value, ...]:
    extents = shapes.as_shape(shape)
    if not is_number(indices) or not is_integer(indices):
        refuse("`unravel_index` is compiled for one integer", "use `divmod`")
    position, size = as_index(indices), product(extents)
    message = "index {} is out of bounds for array with size {}"
    current().check((position >= 0) & (position < size), ValueError, message, position, size)
    return tuple(number(np.intp, cast(each, INT64)) for each in unravelled(position, extents))


def _triangle(*, lower: bool) -> Callable[..., Value]:
    def function(m: Value, k: Value = 0) -> Value:
        array = as_array(m)
        if not array.ndim:
            current().fail(TypeError("a triangle needs an array with dimensions"))
        rows, columns = shapes.as_numbers((array.shape * 2)[-2:])
        last = as_index(k) if lower else stages.as_amount(k) - 1
        mask, zero = creation.tri(rows, columns, number(int, last), bool), array.dtype.type(0)
        return ufuncs.choose(mask, array, zero) if lower else ufuncs.choose(mask, zero, array)

    return function


tril, triu = _triangle(lower=True), _triangle(lower=False)


def tril_indices(n: Value, k: Value = 0, m: Value = None) -> tuple[Array, ...]:
    return tuple(map(stages.copy, indexing.nonzero(creation.tri(n, m, k, bool))))


def triu_indices(n: Value, k: Value = 0, m: Value = None) -> tuple[Array, ...]:
    return tuple(map(stages.copy, indexing.nonzero(~creation.tri(n, m, number(int, stages.as_amount(k) - 1), bool))))


def diag_indices(n: Value, ndim: Value = 2) -> tuple[Array, ...]:
    return (creation.arange(n),) * static(ndim, "`ndim`")  # type: ignore[no-any-return]


def _matrix_shape(arr: Value) -> tuple[Value, ...]:
    if as_array(arr).ndim != 2:
        current().fail(ValueError("input array must be 2-d"))
    return shapes.as_numbers(as_array(arr).shape)


def tril_indices_from(arr: Value, k: Value = 0) -> tuple[Array, ...]:
    rows, columns = _matrix_shape(arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: Value, k: Value = 0) -> tuple[Array, ...]:
    rows, columns = _matrix_shape(arr)
    return triu_indices(rows, k, columns)


def diag_indices_from(arr: Value) -> tuple[Array, ...]:
    shape = as_array(arr).shape
    if len(shape) < 2:
        current().fail(ValueError("input array must be at least 2-d"))
    stages.require_same_shape(shape, shape[:1] * len(shape), "All dimensions of input must be of equal length")
    return diag_indices(number(int, shape[0]), len(shape))


def diag(v: Value, k: Value = 0) -> Array:
    array, shift = as_array(v), as_index(k)
    if array.ndim not in (1, 2):
        current().fail(ValueError("Input must be 1- or 2-d."))
    if array.ndim == 2:
        return shapes.diagonal(array, k)
    side = number(int, array.size + abs(shift))
    result: Array = creation.zeros((side, side), array.dtype)
    with stages.each(array.size) as i:
        result.write([i + maximum(-shift, 0), i + maximum(shift, 0)], array.read([i]))
    return result
