"""The counts behind `Kernel.stats`, and the summary that `HOTLOOP_TRACE` prints at exit."""

import atexit
import functools
import os
from typing import Any, NamedTuple

from hotloop import cache
from hotloop.diagnostics import note, tracing
from hotloop.runtime.dispatcher import Meter

_MOST_LISTED = 1000


class Specialization(NamedTuple):
    """One variant of a kernel. `folded` has the values that an automatic one takes as constants."""

    signature: str
    folded: dict[str, Any]
    launches: int


class Stats(NamedTuple):
    """`specializations` has the variants that serve now, oldest first. The counts include those that were dropped."""

    calls: int
    compiles: int
    disk_hits: int
    specializations: tuple[Specialization, ...]


class Tally(NamedTuple):
    signature: str
    folded: dict[str, Any]
    meter: Any
    # A call that a careful variant takes was already counted when it was first attempted.
    careful: bool

    @property
    def launches(self) -> int:
        return int(self.meter[Meter.LAUNCHES])


class Record:
    """A kernel's counts. It does not keep the kernel alive."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.compiles = self.disk_hits = self.dropped_calls = self.automatic = self.searches = 0
        self.tallies: tuple[Tally, ...] = ()

    def count(self, origin: str) -> None:
        self.compiles += origin == "built"
        self.disk_hits += origin == "disk"

    def add(self, tally: Tally) -> None:
        self.tallies += (tally,)
        if tracing() and len(_used) < _MOST_LISTED:
            _report_at_exit()
            _used[self] = None

    def drop(self, meter: Any) -> None:
        self.dropped_calls += sum(each.launches for each in self.tallies if each.meter is meter and not each.careful)
        self.tallies = tuple(each for each in self.tallies if each.meter is not meter)

    def stats(self) -> Stats:
        tallies = self.tallies
        calls = self.dropped_calls + sum(each.launches for each in tallies if not each.careful)
        variants = tuple(Specialization(each.signature, dict(each.folded), each.launches) for each in tallies)
        return Stats(calls, self.compiles, self.disk_hits, variants)


# In order of first use.
_used: dict[Record, None] = {}


def _report() -> None:
    lines = [
        f"cache {name}: hits {each.hits} (from disk {each.disk_hits}), accesses {each.accesses}"
        for name, each in cache.stats().items()
    ]
    for record in list(_used):
        calls, compiles, disk_hits, variants = record.stats()
        counts = f"specializations {len(variants)}, launches {calls}, compiles {compiles}, disk hits {disk_hits}"
        lines.append(f"kernel {record.name}: {counts}")
        lines += [f"  {each.signature}{describe_folded(each.folded)}: launches {each.launches}" for each in variants]
    note(*lines)


def describe_folded(folded: dict[str, Any]) -> str:
    return " with " + ", ".join(f"{name} = {value}" for name, value in folded.items()) if folded else ""


_reported_by = 0


@functools.cache
def _report_at_exit() -> None:
    from multiprocessing import util

    def once() -> None:
        global _reported_by
        if _reported_by != os.getpid():
            _reported_by = os.getpid()
            _report()

    def in_worker(_: object = None) -> None:
        util.Finalize(None, once, exitpriority=0)

    atexit.register(once)
    # A forked worker leaves without running `atexit`.
    in_worker()
    util.register_after_fork(_report, in_worker)
