"""What a `for` loop can run over, and running a body over it: as a run-time loop where that works, else unrolled."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import GeneratorType
from typing import Any

import numpy as np

from hotloop.frontend import control
from hotloop.frontend.builder import NeedsUnrolling, Region, current, refuse
from hotloop.frontend.lessons import Level
from hotloop.frontend.numpy.indexing import trip_count
from hotloop.frontend.numpy.selecting import Flat
from hotloop.frontend.values import (
    Array,
    Composite,
    Mixed,
    Mutable,
    Object,
    Staged,
    Value,
    as_index,
    is_number,
    number,
    python_type,
    type_name,
    usable,
)
from hotloop.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, constant, maximum, minimum

MOST_UNROLLED = 1024
SHORT = 32
_MOST_SPREAD = 12
# Takes an item and the state; gives the next state, and whether to go on.
Step = Callable[[Value, Value], tuple[Value, Expr]]


@dataclass(slots=True, eq=False)
class Series(Staged):
    """`count` items, where a count below zero means none. Any of them can be made from its position."""

    count: Expr
    item: Callable[[Expr], Value]
    stands_for: type
    # Whether `item` needs a constant position, so that a loop over the series must be unrolled.
    static_only: bool = False
    # An iterator can be run through once, by the region that made it. None once it has been.
    region: Region | None = None
    # The containers that it runs over, each with a test that its size is still the same.
    watches: tuple[tuple[Mutable, Callable[[], bool]], ...] = ()

    def require_unchanged(self) -> None:
        for owner, is_unchanged in self.watches:
            if not is_unchanged():
                current().lessons.require(owner.sites, Level.LIVE)
                refuse(f"a {type_name(owner)} changes size while a loop runs over it", "loop over a copy")


@dataclass(slots=True, eq=False)
class Stream(Staged):
    """Items that come one after the other. `drive` runs a step over them, and returns the last state."""

    drive: Callable[[Value, Step], Value]
    stands_for: type
    region: Region | None
    # Whether it may never end, or may act on the program, so that its items cannot be collected ahead of their use.
    lazy: bool = False
    by_position: Callable[[], Series] | None = None


@dataclass(slots=True, eq=False)
class Range(Object, Composite):
    start: Expr
    stop: Expr
    step: Expr
    stands_for = range
    layout = None

    @property
    def parts(self) -> tuple[Value, ...]:
        return tuple(number(int, each) for each in (self.start, self.stop, self.step))

    def merged(self, parts: tuple[Value, ...], originals: Any) -> Value:
        return Range(*map(as_index, parts))

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return range, self.parts

    def series(self) -> Series:
        return Series(
            trip_count(self.start, self.stop, self.step), lambda k: number(int, self.start + k * self.step), range
        )


Iterable = Series | Stream


def iterator(count: Expr, item: Callable[[Expr], Value], stands_for: type, *sources: Series) -> Series:
    watches = tuple(watch for each in sources for watch in each.watches)
    return Series(count, item, stands_for, any(each.static_only for each in sources), current().region, watches)


def stream(drive: Callable[[Value, Step], Value], stands_for: type, *sources: Iterable, lazy: bool = False) -> Stream:
    return Stream(drive, stands_for, current().region, lazy or any(getattr(each, "lazy", False) for each in sources))


def iterable_of(value: Value) -> Iterable:
    if isinstance(usable(value), Series | Stream):
        if value.region is None or value.region.home is not current().region:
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
        value = Range(*map(constant, (value.start, value.stop, value.step)))
    if isinstance(value, Range):
        return value.series()
    if isinstance(value, Mixed):
        return stream(
            lambda state, step: control.distribute(lambda x: run_over(iterable_of(x), state, step), value), list
        )
    if isinstance(value, Object | str | bytes):
        return current().caller.iterate(value)
    if (
        is_number(value)
        or isinstance(value, Staged)
        or (not hasattr(value, "__iter__") and not isinstance(value, type))
    ):
        current().fail(TypeError(f"'{type_name(value)}' object is not iterable"))
    return unrolled(value)


def unrolled(value: Value, item: Callable[[int], Value] | None = None) -> Series:
    items = list(value)
    read = item or (value if isinstance(value, list) else items).__getitem__
    watches = ((value, lambda: len(value.parts) == len(items)),) if isinstance(value, Mutable) else ()
    return Series(constant(len(items)), lambda k: read(k.value), type(value), True, watches=watches)


def series_of(value: Value) -> Series:
    return by_position(iterable_of(value))


def by_position(found: Iterable) -> Series:
    """Return an iterable's items by position, collecting them first if need be."""
    if isinstance(found, Series):
        return found
    if found.lazy:
        refuse(f"the items of this {type_name(found)} are needed all at once", "wrap it in `list(...)`")
    found.region = current().region
    return found.by_position() if found.by_position else series_of(current().caller.collect(found))


def _row(array: Array, position: Expr) -> Value:
    row = array.view(array.axes[1:], array.position([position, *[ZERO] * (array.ndim - 1)]))
    return row if row.ndim else row[()]


def positions(series: Series) -> list[Expr]:
    """Return every position of a series that is to be unrolled."""
    count = current().known(series.count)
    if count is not None and count > MOST_UNROLLED:
        problem = f"this would be unrolled {count:,} times, and the limit is {MOST_UNROLLED:,}"
        raise NeedsUnrolling(problem, "use an array and a `for` loop", current().at)
    return [constant(k) for k in range(current().fix(series.count, "the number of items here"))]


def items_of(value: Value) -> list[Value]:
    series = series_of(value)
    if current().known(series.count) is None:
        current().lessons.require(getattr(value, "sites", ()), Level.PINNED)
    return [series.item(position) for position in positions(series)]


def spread(groups: list[Series], use: Callable[[list[Value]], Value]) -> Value:
    """Call `use` with the items of all the groups. Where their number is computed, each small one gets its code."""
    items: list[Value] = []
    for place, group in enumerate(groups):
        if current().known(group.count) is None:
            for owner, _ in group.watches:
                current().lessons.require(owner.sites if owner.source else (), Level.PINNED)
            problem = f"`*` gives more than {_MOST_SPREAD} arguments here, and their number is computed on the way"
            current().refuse_unless(group.count <= _MOST_SPREAD, problem, "pass them as one list or array")
            counts = [(maximum(group.count, 0).equals(n), n) for n in range(_MOST_SPREAD + 1)]
            return control.choose(
                counts,
                lambda n: spread([unrolled(items), replace(group, count=constant(n)), *groups[place + 1 :]], use),  # noqa: B023
            )
        items += map(group.item, positions(group))
    return use(items)


def run_over(series: Iterable, state: Value, step: Step, name: str = "i") -> Value:
    builder = current()
    if isinstance(series, Stream):
        return series.drive(state, step)

    def advance(position: Expr, state: Value) -> tuple[Value, Expr]:
        outcome = step(series.item(position), state)
        series.require_unchanged()
        return outcome

    if not series.static_only and not (series.count.is_constant and series.count.value <= 1):
        known, before = builder.known(series.count), builder.may_unroll
        builder.may_unroll = series.count.is_constant and series.count.value <= SHORT
        try:
            return control.loop(series.count, state, advance, name)
        except NeedsUnrolling:
            if known is None or known > MOST_UNROLLED:
                raise
        finally:
            builder.may_unroll = before
    going = TRUE
    for position in positions(series):
        if going is FALSE:
            break
        state, going = step_if(going, functools.partial(advance, position, state), state, FALSE)
    return state


def step_if(
    condition: Expr, advance: Callable[[], tuple[Value, Expr]], state: Value, going: Expr
) -> tuple[Value, Expr]:
    """Take a step where `condition` holds. Elsewhere the state stays, and `going` says whether to go on."""
    following, proceed = control.branch(condition, advance, lambda: (state, going))
    return following, proceed


def run_nested(series: Iterable, state: Value, step: Step) -> tuple[Value, Expr]:
    """Run over `series` as one step of an outer loop, which stops if this one does."""

    def inner(item: Value, pair: tuple[Value, Expr]) -> tuple[Value, Expr]:
        following, proceed = step(item, pair[0])
        return (following, proceed), proceed

    following, proceed = run_over(series, (state, TRUE), inner)
    return following, proceed


def make_range(*arguments: Value) -> Range:
    if not 1 <= len(arguments) <= 3:
        current().fail(TypeError(f"range expected 1 to 3 arguments, got {len(arguments)}"))
    bounds = [as_index(each) for each in arguments]
    start, stop, step = (ZERO, *bounds, ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
    current().check(step.differs(0), ValueError, "range() arg 3 must not be zero")
    return Range(start, stop, step)


def numbered(
    source: Iterable, step_with: Callable[[Expr, Value, Value, Step], tuple[Value, Expr]], kind: type
) -> Stream:
    """Return a stream that runs `step_with(position, item, state, step)` for each item of `source`."""

    def drive(state: Value, step: Step) -> Value:
        def counted(item: Value, pair: tuple[Value, Value]) -> tuple[Value, Expr]:
            following, proceed = step_with(position := as_index(pair[1]), item, pair[0], step)
            return (following, number(int, position + 1)), proceed

        return run_over(source, (state, 0), counted)[0]

    return stream(drive, kind, source)


def make_enumerate(iterable: Value, start: Value = 0) -> Iterable:
    source, first = iterable_of(iterable), as_index(start)
    if isinstance(source, Stream):
        return numbered(source, lambda k, item, state, step: step((number(int, first + k), item), state), enumerate)
    return iterator(source.count, lambda k: (number(int, first + k), source.item(k)), enumerate, source)


def _place_of(item: Value, items: tuple[Value, ...]) -> int:
    return next(k for k, each in enumerate(items) if each is item)


def make_zip(*iterables: Value, strict: Value = False) -> Iterable:
    # The others are collected first, which would not see what the loop's body changes.
    streams = [each for each in iterables if isinstance(each, Stream) and not each.by_position]
    lazy = max(streams, key=lambda each: each.lazy, default=None)
    parts = [series_of(each) for each in iterables if each is not lazy]
    if lazy is not None and (strict or not parts or any(part.static_only for part in parts)):
        if lazy.lazy:
            refuse("a generator can be zipped only with arrays, ranges and long lists", "wrap it in `list(...)`")
        parts.insert(_place_of(lazy, iterables), series_of(lazy))
        lazy = None
    count, same = parts[0].count if parts else ZERO, TRUE
    for part in parts[1:]:
        same &= maximum(parts[0].count, 0).equals(maximum(part.count, 0))
        if not current().assumes(count <= part.count):
            count = part.count if current().assumes(part.count <= count) else minimum(count, part.count)
    if lazy is None:
        pairs = iterator(count, lambda k: tuple(part.item(k) for part in parts), zip, *parts)

        def drive(state: Value, step: Step) -> Value:
            following, ended = run_nested(pairs, state, step)
            current().check(same | ~ended, ValueError, "zip() got items of different lengths")
            return following

        return stream(drive, zip) if strict and current().settle(same) is not TRUE else pairs
    place = _place_of(lazy, iterables)

    def step_with(k: Expr, item: Value, state: Value, step: Step) -> tuple[Value, Expr]:
        def advance() -> tuple[Value, Expr]:
            items = [part.item(k) for part in parts]
            following, proceed = step((*items[:place], item, *items[place:]), state)
            # An iterable that comes first and has ended keeps the generator from being resumed.
            return following, proceed & (k + 1 < parts[0].count if place else TRUE)

        return step_if(k < count, advance, state, FALSE)

    source = iterable_of(lazy)
    assert isinstance(source, Stream)
    return numbered(source, step_with, zip)


def make_reversed(sequence: Value) -> Series:
    if isinstance(sequence, Series | Stream) or python_type(sequence) in (set, frozenset):
        current().fail(TypeError(f"'{type_name(sequence)}' object is not reversible"))
    series = series_of(sequence)
    return iterator(series.count, lambda k: series.item(series.count - 1 - k), reversed, series)


def lazily(function: Callable[[Value], Value], source: Iterable, stands_for: type = GeneratorType) -> Iterable:
    if isinstance(source, Stream):
        return stream(lambda state, step: source.drive(state, lambda x, s: step(function(x), s)), stands_for, source)
    return iterator(source.count, lambda k: function(source.item(k)), stands_for, source)
