"""Counting in bins."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from hotloop.frontend.arithmetic import is_finite
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch
from hotloop.frontend.numpy import calculus, creation, reductions, shapes, stages, ufuncs
from hotloop.frontend.numpy.searching import Search, clamped, getter, real_array
from hotloop.frontend.numpy.stages import Index, as_array, box, convert, require_same_shape
from hotloop.frontend.values import Array, DType, Element, Scalar, Value, as_index, as_scalar, is_number, number, static
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, all_of, cast, maximum, minimum, select
from hotloop.ir.types import INDEX, INT64, UNSIGNED

_INTP, _FLOAT = np.dtype(np.intp), np.dtype(float)
_LEAST_WITH_REPEATS, _MOST_COORDINATES = 4096, 8


def _tally(shape: Index, values: Array, weights: Array | None, bin_of: Callable[[Index], tuple[Index, Expr]]) -> Array:
    """Add the weight of each of `values` to its bin. `bin_of` gives a valid bin, and whether the element counts."""
    totals: Array = creation.zeros(shapes.as_numbers(shape), _INTP if weights is None else _FLOAT)
    reductions.require_free_order(totals.dtype)
    with box(values.shape, values.order) as index:
        place, counts = bin_of(index)
        weight = cast(counts, INT64) if weights is None else select(counts, convert(weights.read(index), _FLOAT)[0], 0)
        totals.write(place, (weight,), ops.ADD)
    return totals


def _count_labels(labels: Array, low: Expr, count: Expr, weights: Array | None = None) -> Array:
    def bin_of(index: Index) -> tuple[Index, Expr]:
        # Another thread may have changed the label. Without a sign, one bound keeps it in range.
        offset, last = (cast(each, UNSIGNED[64]) for each in (cast(labels.read(index)[0], INDEX) - low, count - 1))
        return [cast(minimum(offset, last), INDEX)], TRUE

    return _tally([count], labels, weights, bin_of)


def bincount(x: Value, /, weights: Value = None, minlength: Value = 0) -> Array:
    labels, scales = as_array(x), None if weights is None else real_array(weights, "weights", 1)
    if labels.ndim != 1 or labels.dtype.kind not in "iub":
        refuse("`bincount` is compiled for a vector of integers", "convert it with `astype`")
    least = stages.as_count(minlength)
    current().check(least >= 0, ValueError, "'minlength' must not be negative")
    # As unsigned numbers, the negative ones are the largest.
    highest = cast(as_scalar(reductions.max(as_array(labels, np.dtype(np.uintp)), initial=0)).expr, INDEX)
    current().check(highest >= 0, ValueError, "'list' argument must have no negative elements")
    if scales is not None:
        require_same_shape(labels.shape, scales.shape, "The weights and list don't have the same length.")
        # NumPy gives integers for no labels, whatever the weights.
        if current().settle(labels.size > 0) is FALSE:
            scales = None
    count = maximum(select(labels.size > 0, minimum(highest, 2**62) + 1, 0), least)
    return _count_labels(labels, ZERO, count, scales)


def _ends(values: Array, limits: Value) -> list[Scalar]:
    if limits is not None:
        if len(ends := shapes.items_of(limits)) != 2:
            current().fail(ValueError("`range` must have two items"))
        return [as_scalar(stages.as_number(each)) for each in ends]
    if not current().relies_on(values.size > 0):
        refuse("a histogram of values that may be none is compiled only with a `range`", "give the `range`")
    return [as_scalar(extreme(values)) for extreme in (reductions.min, reductions.max)]


def _even_edges(ends: list[Scalar], bins: Value, dtype: DType | None = None) -> Array:
    builder, count = current(), as_index(bins)
    builder.check(count > 0, ValueError, "`bins` must be positive, when an integer")
    # The edges are computed in the type of the ends.
    precise = np.result_type(ufuncs.promoted(*ends), 1.0)
    first, last = (convert(each.parts, precise)[0] for each in ends)
    message = "the range must be finite and rising"
    builder.check(is_finite(first) & is_finite(last) & (first <= last), ValueError, message)
    low = number(precise.type, select(first.equals(last), first - 0.5, first))
    high = number(precise.type, select(first.equals(last), last + 0.5, last))
    return as_array(creation.linspace(low, high, number(int, count + 1), dtype=dtype))


def _equal_bins(values: Array, bins: Value, limits: Value) -> Array:
    ends = _ends(values, limits)
    kind = ufuncs.promoted(*ends, values)
    edges = _even_edges(ends, bins, stages.native(kind if kind.kind == "f" else _FLOAT))
    message = "Too many bins for data range. Cannot create finite-sized bins."
    current().check(~as_scalar(reductions.any(edges[:-1] >= edges[1:])).expr, ValueError, message)
    return edges


def _given_edges(bins: Value) -> Array:
    edges, message = real_array(bins, "bins", 1), "`bins` must increase monotonically, when an array"
    # NumPy lets a NaN pass, and may then give negative counts.
    current().check(~as_scalar(reductions.any(~(edges[:-1] <= edges[1:]))).expr, ValueError, message)
    return edges


def _finder(edges: Array, dtype: DType, *, is_even: bool = False) -> Callable[[Element], tuple[Expr, Expr]]:
    """Return what gives the bin of an element of `dtype`, and whether it is inside the edges."""
    kind, count = stages.native(np.result_type(dtype, edges.dtype)), maximum(edges.size - 1, 0)
    edge = getter(edges, kind)
    search = None if is_even else Search(count, edge, lambda position, value: edge(position) <= value).guessing()

    def find(element: Element) -> tuple[Expr, Expr]:
        (value,), first, last = convert(element, kind), edge(ZERO), edge(count)
        inside = (value >= first) & (value <= last)
        if search:
            return search.find(value), inside
        # The guess is at most one bin off.
        share = select(inside, (value - first) / (last - first) * cast(count, value.type), 0)
        guess = clamped(cast(share, INDEX), count)
        return clamped(guess - cast(value < edge(guess), INDEX) + cast(value >= edge(guess + 1), INDEX), count), inside

    return find


def _may_weigh(weights: Array, bins: Value) -> bool:
    """In equal bins NumPy sums each block in float64, and rounds that. Between given edges it takes their own dtype."""
    is_single = weights.dtype == np.float32
    return weights.dtype == _FLOAT or (is_single and is_number(bins) and current().assumptions.adopts(3))


def _has_repeats(values: Array) -> bool:
    """Whether there are more integers than their type has values, as in an image."""
    builder, least = current(), max(256**values.dtype.itemsize, _LEAST_WITH_REPEATS)
    is_narrow = values.dtype.kind in "iu" and values.dtype.itemsize <= 2
    return is_narrow and builder.is_plain and builder.assumes(values.size >= least) and builder.assumptions.adopts(3)


def _distinct(values: Array) -> tuple[Array, Array]:
    """Return each integer from the least to the greatest, and how often it occurs."""
    low, high = (as_index(extreme(values)) for extreme in (reductions.min, reductions.max))
    span = maximum(high - low, 0) + 1
    counts = _count_labels(values, low, span)
    return stages.tabulate(_INTP, [span], lambda index: (cast(low + index[0], INT64),)), counts


def histogram(
    a: Value, bins: Value = 10, range: Value = None, density: Value = None, weights: Value = None
) -> tuple[Value, Array]:
    values, scales = real_array(a, "data"), None if weights is None else as_array(weights)
    if isinstance(bins, str) or values.dtype.kind == "b" or (scales is not None and not _may_weigh(scales, bins)):
        refuse("`histogram` is compiled for numbers, given bins and float64 weights", "convert with `astype`")
    if scales is not None:
        require_same_shape(values.shape, scales.shape, "weights should have the same shape as a.")
    edges = _equal_bins(values, bins, range) if is_number(bins) else _given_edges(bins)
    count, find = maximum(edges.size - 1, 0), _finder(edges, values.dtype, is_even=is_number(bins))

    def tally() -> Array:
        has_repeats = scales is None and _has_repeats(values)
        data, factors = _distinct(values) if has_repeats else (values, scales)

        def bin_of(index: Index) -> tuple[Index, Expr]:
            place, inside = find(data.read(index))
            return [place], inside

        totals = _tally([count], data, factors, bin_of)
        return as_array(totals, _INTP) if has_repeats else totals

    totals = branch(count > 0, tally, lambda: creation.zeros(0, _INTP if scales is None else _FLOAT))
    totals = totals if scales is None else as_array(totals, scales.dtype)
    if static(density, "`density`"):
        totals = totals / as_array(calculus.diff(edges), _FLOAT) / reductions.sum(totals)
    return totals, edges


def _of_columns(
    columns: list[Array], bins: Value, limits: Value, density: Value, weights: Value
) -> tuple[Value, list[Array]]:
    kind = stages.native(np.result_type(*(each.dtype for each in columns)))
    bins = [bins] * len(columns) if is_number(bins) else shapes.items_of(bins)
    limits = [None] * len(columns) if limits is None else shapes.items_of(limits)
    if kind.kind == "b" or not len(bins) == len(limits) == len(columns):
        refuse("this is compiled for numbers, with bins and a range for each coordinate", "give one of each")
    scales = None if weights is None else real_array(weights, "weights", 1)
    for each in columns[1:] if scales is None else [*columns[1:], scales]:
        require_same_shape(columns[0].shape, each.shape, "the coordinates and weights must have the same length")
    columns = [as_array(each, kind) for each in columns]
    edges = [
        _even_edges(_ends(column, ends), given) if is_number(given) else _given_edges(given)
        for column, given, ends in zip(columns, bins, limits, strict=True)
    ]
    if not all(is_number(given) or current().relies_on(each.size > 1) for given, each in zip(bins, edges, strict=True)):
        refuse("this is compiled for two edges or more", "give at least one bin")
    finders = [_finder(each, kind) for each in edges]

    def bin_of(index: Index) -> tuple[Index, Expr]:
        found = [find(column.read(index)) for find, column in zip(finders, columns, strict=True)]
        return [place + 1 for place, _ in found], all_of(inside for _, inside in found)

    # NumPy's result is a view, with a bin to spare at each end.
    padded = as_array(_tally([each.size + 1 for each in edges], columns[0], scales, bin_of), _FLOAT)
    totals = padded[(slice(1, -1),) * len(edges)]
    if not static(density, "`density`"):
        return totals, edges
    widths = (as_array(calculus.diff(x))[(..., *[None] * (len(edges) - 1 - k))] for k, x in enumerate(edges))
    return functools.reduce(operator.truediv, widths, totals) / reductions.sum(totals), edges


def histogramdd(
    sample: Value, bins: Value = 10, range: Value = None, density: Value = None, weights: Value = None
) -> tuple[Value, list[Array]]:
    items = shapes.items_of(shapes.transpose(real_array(sample, "sample", 2)) if isinstance(sample, Array) else sample)
    if not 0 < len(items) <= _MOST_COORDINATES:
        refuse(f"`histogramdd` is compiled for up to {_MOST_COORDINATES} coordinates", "give fewer")
    return _of_columns([real_array(each, "coordinate", 1) for each in items], bins, range, density, weights)


def histogram2d(
    x: Value, y: Value, bins: Value = 10, range: Value = None, density: Value = None, weights: Value = None
) -> tuple[Value, ...]:
    # More than two items are the edges for both.
    is_shared = isinstance(bins, Array) and bins.ndim == 1 and current().relies_on(bins.size > 2)
    is_shared |= isinstance(bins, list | tuple) and len(bins) > 2
    if is_shared:
        # Only some versions of NumPy make one array of a list for both.
        is_one = operator.is_(*np.histogram2d([0], [0], [0, 1, 2])[1:])
        bins = [as_array(bins) if is_one else bins] * 2
    totals, edges = histogramdd([x, y], bins, range, density, weights)
    return totals, *edges
