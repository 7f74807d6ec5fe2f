"""Sorting a few numbers in registers, as a median filter does for each pixel. Longer sorts are left to NumPy."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from hotloop.frontend.arithmetic import is_nan
from hotloop.frontend.builder import refuse
from hotloop.frontend.numpy import shapes, stages
from hotloop.frontend.numpy.reductions import collapse, reduced_axes
from hotloop.frontend.numpy.searching import sorts_before
from hotloop.frontend.numpy.stages import Index, as_array
from hotloop.frontend.values import Array, Element, Value, static
from hotloop.ir.expr import Expr, constant, product, select

LONGEST_SORT = 32


def network(count: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of places that Batcher's odd-even merge sort puts in order."""
    powers = [1 << k for k in range((count - 1).bit_length())]
    for run in powers:
        for gap in (each for each in reversed(powers) if each <= run):
            for start in range(gap % run, count - gap, 2 * gap):
                places = range(start, min(start + gap, count - gap))
                yield from ((k, k + gap) for k in places if k // (2 * run) == (k + gap) // (2 * run))


def _sorter(array: Array, axes: list[int]) -> Callable[[Index], list[Expr]]:
    """Return a function that gives, in order, the elements along `axes` through an index."""
    extents = [array.shape[axis] for axis in axes]
    short = all(extent.is_constant for extent in extents) and 0 < product(extents).value <= LONGEST_SORT
    if array.dtype.kind not in "iuf" or not array.ndim or not short:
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
    in_order = _sorter(array, [along])
    result = stages.allocate(array.dtype, array.shape, shapes.order_of("K", array.ndim, array))
    with stages.box(array.shape, [each for each in array.order if each != along]) as index:
        for place, value in enumerate(in_order(index)):
            result.write([constant(place) if k == along else i for k, i in enumerate(index)], (value,))
    return result


def median(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(a)
    axes = reduced_axes(array, axis)
    in_order, kind = _sorter(array, axes), stages.native(array.dtype) if array.dtype.kind == "f" else np.dtype(float)

    def middle(index: Index) -> Element:
        values = [stages.convert((value,), kind)[0] for value in in_order(index)]
        low, high = values[(len(values) - 1) // 2], values[len(values) // 2]
        # It is a mean, whose sum starts from +0.
        return (select(is_nan(values[-1]), values[-1], (low if len(values) % 2 else (low + high) / 2) + 0.0),)

    order = array.order if len(axes) == 1 else range(array.ndim)
    return collapse(kind, array.shape, order, axes, bool(static(keepdims, "`keepdims`")), middle)
