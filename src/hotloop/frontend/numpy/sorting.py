"""Sorting a few numbers in registers, and medians of a few more. Longer ones are calls of a library."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from hotloop.frontend.arithmetic import is_nan
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import shapes, stages
from hotloop.frontend.numpy.folds import collapse, fold
from hotloop.frontend.numpy.reductions import reduced_axes
from hotloop.frontend.numpy.searching import sorts_before
from hotloop.frontend.numpy.stages import Index, as_array
from hotloop.frontend.values import Array, Element, Value, element_type, static
from hotloop.ir import ops
from hotloop.ir.expr import Expr, cast, constant, product, select
from hotloop.ir.program import identity
from hotloop.ir.types import INDEX, INT64, SIGNED

LONGEST_SORT = 32
# Counting takes the square of this. In a loop it also saves a call for each pass, and leaves the loop its threads.
_MOST_COUNTED, _MOST_COUNTED_IN_A_LOOP = 64, 160


def network(count: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of places that Batcher's odd-even merge sort puts in order."""
    powers = [1 << k for k in range((count - 1).bit_length())]
    for run in powers:
        for gap in (each for each in reversed(powers) if each <= run):
            for start in range(gap % run, count - gap, 2 * gap):
                places = range(start, min(start + gap, count - gap))
                yield from ((k, k + gap) for k in places if k // (2 * run) == (k + gap) // (2 * run))


def _fits_registers(extents: Index) -> bool:
    return all(extent.is_constant for extent in extents) and 0 < product(extents).value <= LONGEST_SORT


def _sorter(array: Array, axes: list[int]) -> Callable[[Index], list[Expr]]:
    """Return a function that gives, in order, the elements along `axes` through an index."""
    extents = [array.shape[axis] for axis in axes]
    if array.dtype.kind not in "iuf" or not array.ndim or not _fits_registers(extents):
        refuse(f"only a fixed count of real numbers, up to {LONGEST_SORT}, is sorted in place", "leave it to NumPy")

    def in_order(index: Index) -> list[Expr]:
        values: list[Expr] = []
        for place in itertools.product(*(range(extent.value) for extent in extents)):
            along = dict(zip(axes, map(constant, place), strict=True))
            values += array.read([along.get(k, i) for k, i in enumerate(index)])
        for i, j in network(len(values)):
            swap = sorts_before(values[j], values[i])
            values[i], values[j] = select(swap, values[j], values[i]), select(swap, values[i], values[j])
        return values

    return in_order


def sort(a: Value, axis: Value = -1) -> Array:
    array = shapes.ravel(a) if axis is None else as_array(a)
    along = stages.as_axis(0 if axis is None else axis, array.ndim)
    builder = current()
    # Counting saves a call. One call for several rows costs less than counting them.
    is_brief = (
        builder.loop_depth and builder.is_plain and array.ndim == 1 and builder.assumes(array.size <= _MOST_COUNTED)
    )
    if is_brief and _may_count(array, [0]) and builder.assumptions.adopts(5):
        return _by_counting(array)
    in_order = _sorter(array, [along])
    result = stages.allocate(array.dtype, array.shape, shapes.order_of("K", array.ndim, array))
    with stages.box(array.shape, [each for each in array.order if each != along]) as index:
        for place, value in enumerate(in_order(index)):
            result.write([constant(place) if k == along else i for k, i in enumerate(index)], (value,))
    return result


def _by_counting(vector: Array) -> Array:
    """Put each element after as many as a stable sort puts before it."""
    result = stages.allocate(vector.dtype, vector.shape)
    with stages.each(vector.size) as position:
        (value,) = vector.read([position])

        def is_before(other: Index) -> Element:
            (rival,) = vector.read(other)
            wins = select(other[0] < position, ~sorts_before(value, rival), sorts_before(rival, value))
            return (cast(wins, INT64),)

        (place,) = fold(ops.ADD, (constant(0, INT64),), [0], vector.shape, [position], is_before)
        result.write([cast(place, INDEX)], (value,))
    return result


def _may_count(array: Array, axes: list[int]) -> bool:
    builder, extents = current(), [array.shape[axis] for axis in axes]
    if array.dtype.char not in "bBhHiIlLqQfd" or not axes or builder.differentiating or _fits_registers(extents):
        return False
    most = _MOST_COUNTED_IN_A_LOOP if builder.loop_depth else _MOST_COUNTED
    # Each extent is bounded by itself, since those of a window that an edge cuts short have no useful product.
    side = int(most ** (1 / len(axes)))
    is_short = builder.assumes(product(extents) <= most) or all(builder.assumes(each <= side) for each in extents)
    return is_short and builder.assumptions.adopts(2)


def _of_rank(array: Array, axes: list[int], origin: Index, rank: Expr) -> Expr:
    """Return the largest element along `axes` that has no more than `rank` below it. None is below a NaN."""
    least = identity(ops.MAXIMUM, element_type(array.dtype))

    def candidate(index: Index) -> Element:
        (value,) = array.read(index)

        def is_below(other: Index) -> Element:
            return (cast(array.read(other)[0] < value, count),)

        (below,) = fold(ops.ADD, (constant(0, count),), axes, array.shape, [*origin], is_below)
        return (select(below <= cast(rank, count), value, least),)

    count = SIGNED[max(least.type.bits, 16)]
    return fold(ops.MAXIMUM, (least,), axes, array.shape, [*origin], candidate)[0]


def median(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(a)
    if array.dtype.kind == "b" and current().assumptions.adopts(3):
        array = as_array(array, np.dtype(np.uint8))
    axes = reduced_axes(array, shapes.plain_axes(axis, array.ndim))
    kind = stages.native(array.dtype) if array.dtype.kind == "f" else np.dtype(float)
    count, in_order = product(array.shape[each] for each in axes), None
    if not _may_count(array, axes):
        in_order = _sorter(array, axes)

    def middle(index: Index) -> Element:
        if in_order:
            values = in_order(index)
            low, high, last = values[(len(values) - 1) // 2], values[len(values) // 2], values[-1]
        else:
            low, high = (_of_rank(array, axes, index, each // 2) for each in (count - 1, count))
            last = high
        low, high, last = (stages.convert((each,), kind)[0] for each in (low, high, last))
        # It is a mean, whose sum starts from +0.
        mean = select((count % 2).equals(1), low, (low + high) / 2) + 0.0
        return (select(count > 0, select(is_nan(last), last, mean), math.nan),)

    order = array.order if len(axes) == 1 else range(array.ndim)
    return collapse(kind, array.shape, order, axes, bool(static(keepdims, "`keepdims`")), middle)
