"""Adding up a profile's readings, and sharing out the time of each timer among regions."""

from __future__ import annotations

import functools
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.ir.probes import Reading
from hotloop.lower.provenance import Line
from hotloop.lower.regions import NO_ROW
from hotloop.profiling.ledger import Estimate, Estimates
from hotloop.profiling.running import Repeats, readings_in, seconds_per_tick
from hotloop.profiling.twins import Layout
from hotloop.runtime.codes import magnitude

# The timeline has so many events of each kind. The sums go on after that.
MOST_EVENTS = 50_000
# After so many sets of sizes for one twin, those between the same powers of two are modelled as one.
MOST_SIZES = 32
# The timer's own cost would spoil runs that are shorter than this.
_SHORTEST_RUN = 100e-9


class Apart(NamedTuple):
    """`kind` is "compile" or "instrument" for the kernel `name`, or a copy "to" or "from" the device `name`."""

    kind: str
    name: str
    start: float
    seconds: float
    thread: int
    size: int = 0


class Entry(NamedTuple):
    """A call as it ended. `sample` ends with its parameters, and is empty if it raised or is rerun."""

    layout: Layout
    start: float
    seconds: float
    nested: float
    thread: int
    threads: int
    counted: bytes
    sample: bytes
    # A call that is rerun in more cautious code is not new there.
    is_new: bool


def seconds_in(sample: bytes) -> float:
    """The entry's own clock leaves out the way through Python."""
    return int.from_bytes(sample[:8], sys.byteorder, signed=True) / 1e9


class Called(NamedTuple):
    account: Account
    start: float
    seconds: float
    thread: int
    readings: NDArray[Any]
    nested: float


class Launch(NamedTuple):
    account: Account
    row: int
    device: str
    start: float
    seconds: float


class Part(NamedTuple):
    """The time that a region has under one timer. It `is_modelled` if the cost model has split that time."""

    region: Line | None
    row: int
    seconds: float
    is_modelled: bool


class Account:
    """The calls of one twin that have the same sizes. Those that raised or were rerun have no `words`."""

    def __init__(self, books: Books, layout: Layout, words: bytes | None, threads: int) -> None:
        self.books, self.layout, self.words, self.threads = books, layout, words, threads
        self.calls = self.new_calls = 0
        self.seconds = self.nested = 0.0
        self.readings = np.zeros((len(layout.rows), len(Reading)), np.int64)
        # For each row, the calls in which it ran.
        self.ran = np.zeros(len(layout.rows), np.int64)
        self.launched = defaultdict[int, float](float)
        self.device = ""
        # For each timer: its repeats, their medians, and the squares of the reaches of their intervals.
        self.repeated = defaultdict[int, NDArray[Any]](functools.partial(np.zeros, 3))
        self._estimates: tuple[int, Estimates] | None = None

    def add_launch(self, launch: Launch) -> None:
        self.launched[launch.row] += launch.seconds
        self.device = self.device or launch.device
        self.books.keep(self.books.launches, launch)

    def add_repeats(self, timers: dict[int, Repeats]) -> None:
        for timer, repeats in timers.items():
            if repeats.are_enough:
                median, reach = repeats.interval()
                for row in self.layout.below(timer):
                    self.repeated[row] += len(repeats.ticks), median, reach**2

    def estimates(self) -> Estimates:
        """Return those of the mean call. Do not hold the recorder's lock, since this takes the compiler's."""
        if self._estimates is None or self._estimates[0] != self.calls:
            calls, found = (
                self.calls,
                defaultdict[int, defaultdict[Line | None, Estimate]](lambda: defaultdict(Estimate)),
            )
            for ledger in self.layout.ledgers:
                words = self.layout.words if self.words is None else self.words
                ledger.estimate(words, self.threads, self.readings[:, Reading.COUNT] / calls, found)
            self._estimates = calls, found
        return self._estimates[1]

    def split(self, row: int, seconds: float, others: list[int]) -> Iterator[Part]:
        """Share out a timer's time, which is also that of the `others` inside it."""
        estimates, weights = self.estimates(), Counter[Any]()
        for each in (row, *others):
            weights.update({(region, each): x.seconds for region, x in estimates[each].items()})
        if not (total := weights.total()):
            yield Part(self.layout.rows[row].region, row, seconds, False)
            return
        by_region = Counter[Any]()
        for (region, _), weight in weights.items():
            by_region[region] += weight
        for (region, each), weight in weights.items():
            yield Part(region, each, seconds * weight / total, by_region[region] < 0.98 * total)

    def parts(self, readings: NDArray[Any], nested: float) -> Iterator[Part]:
        """Yield the time on the host. Each timer's excludes that of the timers inside it."""
        layout, ticks, runs = self.layout, readings[:, Reading.TICKS] * seconds_per_tick(), readings[:, Reading.COUNT]
        in_calls = sum(ticks[k] for k, row in enumerate(layout.rows) if row.kind == "call")

        def visit(row: int, seconds: float) -> Iterator[Part]:
            ran = [each for each in layout.children[row] if runs[each]]
            brief = [k for k in ran if layout.rows[k].kind == "loop" and ticks[k] < _SHORTEST_RUN * runs[k]]
            timed = {each: ticks[each] for each in ran if each not in brief}
            # Inside tasks the timers add up the time of all threads, and the loop's time is shared in that ratio.
            whole = max(readings[row, Reading.TASK_TICKS] * seconds_per_tick() or ticks[row], sum(timed.values())) or 1
            own, kind = max(seconds * (1 - sum(timed.values()) / whole), 0), layout.rows[row].kind
            if kind == "call":
                yield Part(layout.rows[row].region, row, own * max(1 - nested / (in_calls or 1), 0), False)
            elif kind == "loop":
                yield from self.split(row, own, [x for each in brief for x in layout.below(each)])
            for each, inner in timed.items():
                yield from visit(each, seconds * inner / whole)

        for row in layout.children[NO_ROW]:
            if runs[row]:
                yield from visit(row, ticks[row])


class Books:
    """All that one profile has been given. Change it with the recorder's lock held."""

    def __init__(self) -> None:
        self.accounts: dict[tuple[Any, ...], Account] = {}
        self.sizes = Counter[Layout]()
        # By kind and name: the count, the seconds and the bytes.
        self.totals: dict[tuple[str, str], tuple[int, float, int]] = {}
        self.calls, self.launches, self.apart = list[Called](), list[Launch](), list[Apart]()
        self.dropped = 0

    def keep(self, events: list[Any], event: object) -> None:
        if len(events) < MOST_EVENTS:
            events.append(event)
        else:
            self.dropped += 1

    def add(self, entry: Entry) -> Account:
        layout, start, seconds, nested, thread, threads, counted, sample, is_new = entry
        words = sample[len(sample) - len(layout.words) :] if sample else None
        seconds, readings = max((seconds_in(sample) if sample else seconds) - nested, 0), readings_in(counted)
        sizes = None if words is None else tuple([words[8 * k : 8 * k + 8] for k in layout.sizes])
        key: tuple[Any, ...] = layout, threads, sizes
        if sizes and key not in self.accounts and self.sizes[layout] >= MOST_SIZES:
            key = layout, threads, tuple(magnitude(int.from_bytes(each, "little", signed=True)) for each in sizes)
        if (account := self.accounts.get(key)) is None:
            account = self.accounts[key] = Account(self, layout, words, threads)
            self.sizes[layout] += 1
        account.calls, account.new_calls = account.calls + 1, account.new_calls + is_new
        account.seconds, account.nested = account.seconds + seconds, account.nested + nested
        account.readings += readings
        account.ran += readings[:, Reading.COUNT] > 0
        self.keep(self.calls, Called(account, start, seconds, thread, readings, nested))
        return account

    def add_apart(self, apart: Apart) -> None:
        count, seconds, size = self.totals.get(apart[:2], (0, 0.0, 0))
        self.totals[apart[:2]] = count + 1, seconds + apart.seconds, size + apart.size
        self.keep(self.apart, apart)
