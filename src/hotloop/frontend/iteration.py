"""What a `for` loop can run over."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hotloop.frontend.builder import NeedsUnrolling, current, refuse
from hotloop.frontend.numpy.indexing import trip_count
from hotloop.frontend.numpy.selecting import Flat
from hotloop.frontend.values import (
    Array,
    Mixed,
    Outside,
    Scalar,
    Staged,
    Value,
    as_index,
    is_number,
    number,
    type_name,
    usable,
)
from hotloop.ir.expr import ONE, ZERO, Expr, constant, maximum, minimum

MOST_UNROLLED = 1024


@dataclass(slots=True, eq=False)
class Series(Staged):
    """`count` items, where a count below zero means none. Any of them can be made from its position."""

    count: Expr
    item: Callable[[Expr], Value]
    stands_for: type
    # Whether `item` needs a constant position, so that a loop over the series must be unrolled.
    static_only: bool = False
    # An iterator can be run through once, by the region that made it. None once it has been.
    region: object = None


def _iterator(count: Expr, item: Callable[[Expr], Value], stands_for: type, *sources: Series) -> Series:
    return Series(count, item, stands_for, any(each.static_only for each in sources), current().region)


def series_of(value: Value) -> Series:
    if isinstance(usable(value), Series):
        if value.stands_for is not range:
            if value.region is not current().region:
                refuse("an iterator that is run through more than once is not supported", "make it again for each use")
            value.region = None
        return value  # type: ignore[no-any-return]
    if isinstance(value, Array):
        if not value.ndim:
            current().fail(TypeError("iteration over a 0-d array"))
        return Series(value.shape[0], lambda k: _row(value, k), type(value))
    if isinstance(value, Flat):
        return Series(value.array.size, value.item, np.flatiter, region=current().region)
    if isinstance(value, range):
        return make_range(value.start, value.stop, value.step)
    if isinstance(value, Outside) and isinstance(value.example, range):
        refuse("a range cannot be passed in", "pass its start and stop, and make the range inside")
    if isinstance(value, Outside | Mixed):
        refuse(f"looping over this {type_name(value)} is not supported", "use a NumPy array, a tuple or a list")
    if is_number(value) or isinstance(value, Staged) or not hasattr(value, "__iter__"):
        current().fail(TypeError(f"'{type_name(value)}' object is not iterable"))
    items = list(value)

    def item(position: Expr) -> Value:
        if len(value) != len(items):
            refuse("a list or dict changes size while a loop runs over it", "loop over a copy")
        return value[position.value] if isinstance(value, list) else items[position.value]

    return Series(constant(len(items)), item, type(value), static_only=True)


def _row(array: Array, position: Expr) -> Value:
    row = array.view(array.axes[1:], array.position([position, *[ZERO] * (array.ndim - 1)]))
    return row if row.ndim else Scalar(array.dtype.type, row.read(()))


def positions(series: Series) -> list[Expr]:
    """Return every position of a series that is to be unrolled."""
    count = current().known(series.count)
    if count is not None and count > MOST_UNROLLED:
        problem = f"this would be unrolled {count:,} times, and the limit is {MOST_UNROLLED:,}"
        raise NeedsUnrolling(problem, "use an array and a `for` loop", current().at)
    return [constant(k) for k in range(current().fix(series.count, "the number of items here"))]


def items_of(value: Value) -> list[Value]:
    series = series_of(value)
    return [series.item(position) for position in positions(series)]


def make_range(*arguments: Value) -> Series:
    if not 1 <= len(arguments) <= 3:
        current().fail(TypeError(f"range expected 1 to 3 arguments, got {len(arguments)}"))
    bounds = [as_index(each) for each in arguments]
    start, stop, step = (ZERO, *bounds, ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
    current().check(step.differs(0), ValueError, "range() arg 3 must not be zero")
    return Series(trip_count(start, stop, step), lambda k: number(int, start + k * step), range)


def make_enumerate(iterable: Value, start: Value = 0) -> Series:
    series, first = series_of(iterable), as_index(start)
    return _iterator(series.count, lambda k: (number(int, first + k), series.item(k)), enumerate, series)


def make_zip(*iterables: Value, strict: Value = False) -> Series:
    parts = [series_of(each) for each in iterables]
    count = parts[0].count if parts else ZERO
    for part in parts[1:]:
        if strict:
            same = maximum(count, 0).equals(maximum(part.count, 0))
            current().refuse_unless(
                current().settle(same), "zip(strict=True) got items of different lengths", "check the lengths first"
            )
        if not current().assumes(count <= part.count):
            count = part.count if current().assumes(part.count <= count) else minimum(count, part.count)
    return _iterator(count, lambda k: tuple(part.item(k) for part in parts), zip, *parts)


def make_reversed(sequence: Value) -> Series:
    series = series_of(sequence)
    return _iterator(series.count, lambda k: series.item(series.count - 1 - k), reversed, series)


def lazily(function: Callable[[Value], Value], series: Series, stands_for: type) -> Series:
    return _iterator(series.count, lambda k: function(series.item(k)), stands_for, series)
