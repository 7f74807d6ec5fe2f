"""Finding places in sorted vectors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hotloop.frontend import arithmetic
from hotloop.frontend.arithmetic import is_nan, rarely
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, loop
from hotloop.frontend.numpy import reductions, stages
from hotloop.frontend.numpy.folds import fold
from hotloop.frontend.numpy.stages import Index, as_array, convert, require_same_shape
from hotloop.frontend.numpy.ufuncs import apply
from hotloop.frontend.values import Array, DType, Element, Value, as_index, as_scalar, number, static
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, UNBOUNDED, ZERO, Expr, all_of, cast, maximum, minimum, select
from hotloop.ir.types import FLOAT64, INDEX, INT64

_INTP, _FLOAT = np.dtype(np.intp), np.dtype(float)
# Searching a table of fewer points costs no more than checking a guess.
_SHORT_TABLE = 16
# From this many points on, a search costs more than a walk of the second number of steps.
_LONG_TABLE, _LONGEST_WALK = 256, 4
_BLOCK = 1024


class Search(NamedTuple):
    """Finds, for a key, the last of `size` positions that `passes`, or 0. `place` gives an entry of the table."""

    size: Expr
    place: Callable[[Expr], Expr]
    passes: Callable[[Expr, Expr], Expr]
    # Many tables are evenly spaced, and need no search.
    seems_even: Expr = FALSE

    def guessing(self, *, in_older_schedules: Expr = FALSE) -> "Search":
        # A table that is stretched at both ends has its middle where an even one has.
        builder, quarter = current(), self.size >> 2
        if builder.differentiating or not builder.assumes(self.size > _SHORT_TABLE):
            return self
        if not builder.assumptions.adopts(3):
            return self._replace(seems_even=in_older_schedules)
        return self._replace(seems_even=abs(self.share(self.place(quarter)) - cast(quarter, FLOAT64)) < 1)

    def share(self, key: Expr) -> Expr:
        """Return how many even steps lead from the first entry to `key`."""
        low, high = (cast(self.place(position), FLOAT64) for position in (ZERO, self.size - 1))
        return (cast(key, FLOAT64) - low) * (cast(self.size - 1, FLOAT64) / (high - low))

    def guess(self, key: Expr) -> tuple[Expr, Expr]:
        """Return the position if the table is evenly spaced, and whether that is right."""
        share, steps = self.share(key), cast(self.size - 1, FLOAT64)
        # The nearest point is one end of the interval, whichever way the table was rounded.
        nearest = clamped(cast(select(share > 0, minimum(share, steps) + 0.5, 0), INDEX), self.size)
        is_below = self.passes(nearest, key)
        other = clamped(nearest + select(is_below, 1, -1), self.size)
        return select(is_below, nearest, other), other.equals(nearest) | (self.passes(other, key) ^ is_below)

    def bisect(self, key: Expr) -> Value:
        """The number of steps does not depend on the data, so searches can run side by side."""

        def step(_: Expr, state: Value) -> tuple[Value, Expr]:
            base, length = map(as_index, state)
            half = length >> 1
            base = select(self.passes(base + half, key), base + half, base)
            return (number(int, base), number(int, length - half)), length - half > 1

        return loop(UNBOUNDED, (0, number(int, self.size)), step)[0]

    def find(self, key: Expr) -> Expr:
        def by_guess() -> Value:
            position, fits = self.guess(key)
            return branch(fits, lambda: number(int, position), lambda: self.bisect(key))

        # A search of all lanes needs no masks, and takes two thirds of the time.
        return as_index(branch(self.seems_even, by_guess, lambda: self.bisect(key)))

    def walk(self, start: Expr, key: Expr) -> Expr:
        """Counting the steps, rather than adding up the tests, keeps each load from waiting for the last."""

        def step(ahead: Expr, _: Value) -> tuple[Value, Expr]:
            position, last = start + ahead, self.size - 1
            return number(int, position), (position < last) & self.passes(minimum(position + 1, last), key)

        return as_index(loop(UNBOUNDED, number(int, start), step))


def clamped(position: Expr, count: Expr) -> Expr:
    return minimum(maximum(position, 0), count - 1)


def real_array(value: Value, what: str, ndim: int | None = None) -> Array:
    array = as_array(value)
    if array.dtype.kind == "c" or ndim not in (None, array.ndim):
        refuse(f"this kind of {what} is not compiled", "use a vector of real numbers")
    return array


def getter(vector: Array, dtype: DType) -> Callable[[Expr], Expr]:
    return lambda position: convert(vector.read([position]), dtype)[0]


def _map(function: Callable[[Expr], Expr], array: Array, dtype: DType, result: DType) -> Value:
    """Apply `function` to each element as `dtype`. The result is in C's order, or a number."""

    def element(index: Index) -> Element:
        return (function(convert(array.read(index), dtype)[0]),)

    return stages.tabulate(result, array.shape, element) if array.ndim else number(result.type, *element(()))


def sorts_before(a: Expr, b: Expr) -> Expr:
    return ~(a >= b) & ~is_nan(a) if a.type.is_float else a < b


def _look_up(finish: Callable[[Expr, Expr], Expr], search: Search, keys: Array, dtype: DType, kind: DType) -> Value:
    """Give `finish` each key's position and the key.

    Many keys in a long table are taken in blocks. Where a block rises, as in resampling, each key walks on from the
    position of the one before.
    """
    builder, key_at = current(), getter(keys, dtype)
    is_plain = builder.is_plain and not builder.loop_depth and keys.ndim == 1
    if not (is_plain and builder.assumes((search.size >= _LONG_TABLE) & (keys.size >= 4 * _BLOCK))):
        return _map(lambda key: finish(search.find(key), key), keys, dtype, kind)
    result = stages.allocate(kind, keys.shape)
    with stages.each((keys.size + _BLOCK - 1) // _BLOCK) as block:
        start = block * _BLOCK
        length = minimum(keys.size - start, _BLOCK)

        def walk(k: Expr, before: Value) -> tuple[Value, Expr]:
            position = search.walk(as_index(before), key := key_at(start + k))
            result.write([start + k], (finish(position, key),))
            return number(int, position), TRUE

        def walk_if_quicker() -> Value:
            ends = key_at(start), key_at(start + length - 1)
            low, high = (as_index(search.bisect(key)) for key in ends)
            walks = high - low <= _LONGEST_WALK * length
            walks &= ~(search.seems_even & all_of(search.guess(key)[1] for key in ends))
            loop(select(walks, length, 0), number(int, low), walk)
            return number(bool, walks)

        def search_each() -> None:
            with stages.each(length) as k:
                result.write([start + k], (finish(search.find(key := key_at(start + k)), key),))

        (rises,) = fold(
            ops.AND, (TRUE,), [0], [length - 1], [ZERO], lambda k: (key_at(start + k[0]) <= key_at(start + k[0] + 1),)
        )
        branch(as_scalar(branch(rises, walk_if_quicker, lambda: False)).expr, lambda: None, search_each)
    return result


def searchsorted(a: Value, v: Value, side: Value = "left") -> Value:
    table, keys = real_array(a, "sorted array", 1), real_array(v, "key")
    stages.rehearse(np.searchsorted, table, keys, side)
    kind = stages.native(np.result_type(table.dtype, keys.dtype, np.uint8 if table.dtype.kind == "b" else bool))
    get = getter(table, kind)

    def passes(position: Expr, key: Expr) -> Expr:
        return ~sorts_before(key, get(position)) if side == "right" else sorts_before(get(position), key)

    def after(last: Expr, key: Expr) -> Expr:
        return cast(last + cast(passes(last, key), INDEX), INT64)

    search = Search(table.size, get, passes).guessing()
    if current().assumes(table.size > 0):
        return _look_up(after, search, keys, kind, _INTP)

    def insertion_point(key: Expr) -> Expr:
        found = branch(table.size > 0, lambda: number(np.intp, after(search.find(key), key)), lambda: np.intp(0))
        return as_scalar(found).expr

    return _map(insertion_point, keys, kind, _INTP)


def digitize(x: Value, bins: Value, right: Value = False) -> Value:
    edges, side = real_array(bins, "bins", 1), "left" if static(right, "`right`") else "right"
    values = as_array(edges, _FLOAT)
    has_nan = as_scalar(reductions.any(apply(np.isnan, values))).expr
    current().refuse_unless(~has_nan, "`digitize` is not supported with NaN among the bins", "leave those bins out")
    rising, falling = (
        ~as_scalar(reductions.any(test(values[1:], values[:-1]))).expr for test in (Array.__lt__, Array.__gt__)
    )
    current().check(rising | falling, ValueError, "bins must be monotonically increasing or decreasing")
    return branch(
        rising,
        lambda: searchsorted(edges, x, side),
        lambda: apply(np.subtract, number(int, edges.size), searchsorted(edges[::-1], x, side)),
    )


def interp(x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None) -> Value:
    points, values = real_array(xp, "table", 1), real_array(fp, "table", 1)
    require_same_shape(points.shape, values.shape, "fp and xp are not of the same length.")
    keys, last = real_array(x, "point"), points.size - 1
    current().check(current().settle(last >= 0), ValueError, "array of sample points is empty")
    place, height = getter(points, _FLOAT), getter(values, _FLOAT)
    below, above = (
        None if each is None else convert(as_scalar(stages.as_number(each)).parts, _FLOAT)[0] for each in (left, right)
    )

    def value_at(j: Expr, key: Expr) -> Expr:
        (x0, x1), (y0, y1) = ([get(position) for position in (j, minimum(j + 1, last))] for get in (place, height))
        slope = (y1 - y0) / (x1 - x0)
        forward, backward = slope * (key - x0) + y0, slope * (key - x1) + y1
        between = rarely(is_nan(forward) & (x0 < key), select(is_nan(backward) & y0.equals(y1), y0, backward), forward)
        result = select(j.equals(last) | x0.equals(key), y0, between)
        result = arithmetic.sloped_as(result, select(j.equals(last), y0, forward))
        result = select(key < place(ZERO), height(ZERO) if below is None else below, result)
        result = select(key > place(last), height(last) if above is None else above, result)
        return select(is_nan(key) & (last > 0), key, result)

    search = Search(points.size, place, lambda position, key: place(position) <= key).guessing(in_older_schedules=TRUE)
    return _look_up(value_at, search, keys, _FLOAT, _FLOAT)
