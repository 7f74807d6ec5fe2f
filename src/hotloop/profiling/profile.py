"""`hotloop.profile`."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import NamedTuple

from hotloop.lower.provenance import Line, Regions
from hotloop.profiling.accounts import Account, Books
from hotloop.profiling.recorder import recorder
from hotloop.profiling.regions import Region, gather, parts_of

PLANS = ("source", "outermost", "none")
FORMATS = (".json", ".html")


class KernelTime(NamedTuple):
    name: str
    calls: int
    seconds: float


class Transfer(NamedTuple):
    """`direction` is "to" or "from" the device."""

    direction: str
    device: str
    copies: int
    seconds: float
    bytes: int


class Profile:
    """While it is open, it measures the kernels that any thread calls."""

    def __init__(self, regions: Regions, budget: float) -> None:
        self._plan, self._budget, self._books = (regions, budget > 0), budget, Books()
        # What the repeats of each region have taken.
        self._spent = defaultdict[Line | None, float](float)
        self._start = time.perf_counter()
        self._gathered: tuple[object, list[Region]] = None, []

    def __enter__(self) -> "Profile":
        def add(profiles: tuple[Profile, ...]) -> tuple[Profile, ...]:
            if self in profiles:
                raise RuntimeError("this profile is open already; use another `hotloop.profile()` inside it")
            return (*profiles, self)

        recorder.set_profiles(add)
        return self

    def __exit__(self, *_: object) -> None:
        recorder.close(self)

    def _accounts(self) -> list[Account]:
        recorder.resolve()
        with recorder.lock:
            return list(self._books.accounts.values())

    @property
    def regions(self) -> list[Region]:
        """Longest first."""
        accounts = self._accounts()
        state = [(each.calls, sum(each.launched.values())) for each in accounts]
        if self._gathered[0] != state:
            self._gathered = state, gather(accounts)
        return list(self._gathered[1])

    @property
    def kernels(self) -> list[KernelTime]:
        """Longest first. The host does not wait for a device, so there the time is that of the regions."""
        found: dict[str, KernelTime] = {}
        for each in self._accounts():
            name, calls, seconds = found.get(each.layout.kernel, (each.layout.kernel, 0, 0.0))
            seconds += sum(part.seconds for part in parts_of(each)) if each.layout.is_on_device else each.seconds
            found[name] = KernelTime(name, calls + each.new_calls, float(seconds))
        return sorted(found.values(), key=lambda each: -each.seconds)

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.kernels)

    def _apart(self, *kinds: str) -> list[tuple[str, str, int, float, int]]:
        recorder.resolve()
        with recorder.lock:
            return [(*key, *totals) for key, totals in self._books.totals.items() if key[0] in kinds]

    @property
    def compile_seconds(self) -> float:
        """What calls waited for their code to be compiled or loaded."""
        return sum(each[3] for each in self._apart("compile"))

    @property
    def instrument_seconds(self) -> float:
        """What calls waited for that code to be compiled again with timers."""
        return sum(each[3] for each in self._apart("instrument"))

    @property
    def transfers(self) -> list[Transfer]:
        return [Transfer(*each) for each in self._apart("to", "from")]

    def __str__(self) -> str:
        from hotloop.profiling.table import as_text

        return as_text(self)

    def __repr__(self) -> str:
        return f"<hotloop.Profile of {sum(each.calls for each in self.kernels)} calls>"

    def _repr_html_(self) -> str:
        from hotloop.profiling.page import as_fragment

        return as_fragment(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace for Perfetto if `path` ends in .json, or one whole page if it ends in .html."""
        from hotloop.profiling.page import as_page
        from hotloop.profiling.timeline import as_trace

        text = as_trace(self) if format_of(path) == ".json" else as_page(self)
        # A file's name need not be valid text.
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")


def format_of(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise ValueError(f"a profile is saved as {' or '.join(FORMATS)}, not as {os.fspath(path)!r}")
    return suffix


def _line(name: object) -> Line:
    is_number = isinstance(name, Integral) and not isinstance(name, bool)
    file, _, number = str(name).rpartition(":")
    if not ((is_number or isinstance(name, str)) and number.isdecimal() and int(number)):
        raise (ValueError if is_number or isinstance(name, str) else TypeError)(
            f'a loop is named by its line, as 12 or "model.py:12", not as {name!r}'
        )
    return Line(file, int(number))


def profile(regions: str | Iterable[int | str] = "source", *, repeat: float = 0.0) -> Profile:
    """Return a context manager that measures every kernel which is called inside it.

    `regions` is "source" for each loop in the source, "outermost", "none", or the lines of loops: 12 or "model.py:12".
    With `repeat`, each short region may take so many seconds to run again on copies, until its time is known well.
    """
    if not isinstance(regions, Iterable) or (isinstance(regions, str) and regions not in PLANS):
        choices = ", ".join(map(repr, PLANS))
        raise (ValueError if isinstance(regions, str) else TypeError)(
            f"regions must be {choices} or a list of lines, not {regions!r}"
        )
    if isinstance(repeat, bool) or not isinstance(repeat, Real) or not float(repeat) >= 0:
        raise ValueError(f"repeat must be a number of seconds that is not negative, not {repeat!r}")
    return Profile(regions if isinstance(regions, str) else tuple(sorted(set(map(_line, regions)))), float(repeat))
