"""Noticing that a variant is hot, and which of its inputs stay the same.

An entry shows a sample of its calls to an observer: how long the call took, and the values that
`optimize.candidates` picked. The samples are spaced so that they cost well under 1% of the time.
"""

from __future__ import annotations

import math
import struct
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from hotloop.runtime.codes import NEVER, Code, background, magnitude, sizes_in
from hotloop.runtime.dispatcher import Meter

T = TypeVar("T")
HOT_SECONDS = 0.25
# An input that has had more values than this is never folded again.
MOST_VALUES = 3
LARGEST_COUNT = 32
_SECONDS_BETWEEN_SAMPLES = 0.005
_WINDOW = 32
TRIAL_SAMPLES = 16
_GOLDEN_RATIO = 0.6180339887498949

_PAYS: dict[str, Callable[[Any], bool]] = {
    "count": lambda value: abs(value) <= LARGEST_COUNT,
    "exponent": lambda value: 0 < abs(value) < 16 and 2 * value % 1 == 0,
    # Only a division by a power of two is the same as a multiplication.
    "scale": lambda value: abs(math.frexp(value)[0]) == 0.5,
}
# For each watched input, its value, or None if it is not folded.
Values = tuple[Any, ...]


class Sample(NamedTuple):
    seconds: float
    values: Values
    # The words of all the program's parameters.
    parameters: bytes


class Sampler:
    """The observer of one entry. `watched` has a name, a use and a dtype's code for each value in a sample."""

    def __init__(self, watched: Sequence[tuple[str, str, str]]) -> None:
        self.watched = watched
        self.layout = struct.Struct("=q" + "".join(f"{c}{8 - struct.calcsize('=' + c)}x" for _, _, c in watched))
        self.meter: Any = None
        self._busy = threading.Lock()

    def __call__(self, words: bytes) -> None:
        if self._busy.acquire(blocking=False):
            try:
                nanoseconds, *values = self.layout.unpack_from(words)
                gap = self.consider(Sample(max(nanoseconds, 1) / 1e9, tuple(values), words[self.layout.size :]))
                self.meter[Meter.NEXT_SAMPLE] = min(int(self.meter[Meter.LAUNCHES]) + gap - 1, NEVER)
            finally:
                self._busy.release()

    def consider(self, sample: Sample) -> int:
        """Return the number of calls until the next sample."""
        raise NotImplementedError


class Watcher(Sampler):
    """It calls `request` with values to fold, or else `search`, each with its meter and with recent calls of one kind.

    It leaves off either once that returns False.
    """

    def __init__(
        self,
        code: Code,
        request: Callable[[Values, Any, list[Sample]], bool] | None,
        search: Callable[[Any, list[Sample]], bool] | None,
    ) -> None:
        super().__init__(watched := code.watched)
        self.code, self.request, self.search = code, request, search
        self.searched: set[tuple[int, ...]] = set()
        self.window: deque[Sample] = deque(maxlen=_WINDOW)
        self.seen: list[set[Any]] = [set() for _ in watched]
        self.requested: set[Values] = set()
        self.gap, self.phase, self.sampled_at = 1, 0.0, 0.0
        self.seconds, self.next_decision = 0.0, HOT_SECONDS

    def paying(self, sample: Sample) -> Values:
        return tuple(
            value if len(seen) <= MOST_VALUES and _PAYS.get(use, lambda value: True)(value) else None
            for (_, use, _), value, seen in zip(self.watched, sample.values, self.seen, strict=True)
        )

    def consider(self, sample: Sample) -> int:
        now = time.monotonic()
        # A sample stands for the calls since the last one. It may have been held up, though, and they were not.
        self.seconds += min(sample.seconds * self.gap, max(now - self.sampled_at, sample.seconds))
        self.sampled_at = now
        self.window.append(sample)
        for seen, value in zip(self.seen, self.paying(sample), strict=True):
            seen.update([value] * (value is not None))
        if self.seconds >= self.next_decision and len(self.window) > 1:
            if self.decide() or len(self.window) == _WINDOW:
                self.next_decision = self.seconds + HOT_SECONDS
        if all(len(seen) > MOST_VALUES for seen in self.seen):
            self.request = None
        if not (self.request or self.search):
            return NEVER
        wanted = min(max(_SECONDS_BETWEEN_SAMPLES, self.seconds / 200), HOT_SECONDS / 4) / sample.seconds
        # Uneven gaps, so that a pattern of calls is not always met at the same point.
        self.phase = (self.phase + _GOLDEN_RATIO) % 1
        self.gap = max(round(min(wanted, int(self.meter[Meter.LAUNCHES])) * (0.5 + self.phase)), 1)
        return self.gap

    def magnitudes(self, sample: Sample) -> tuple[int, ...]:
        return tuple(map(magnitude, sizes_in(self.code, sample.parameters)))

    def steady(self, kind_of: Callable[[Sample], T]) -> Iterator[tuple[T, list[Sample]]]:
        """Yield each kind of call that makes up a good part of the recent ones, with those calls."""
        kinds = list(map(kind_of, self.window))
        for kind, count in Counter(kinds).most_common():
            if count > 1 and 4 * count >= len(kinds):
                yield kind, [each for each, own in zip(self.window, kinds, strict=True) if own == kind]

    def decide(self) -> bool:
        """Return whether something was asked for."""
        for values, samples in self.steady(self.paying):
            if self.request and values not in self.requested and any(each is not None for each in values):
                self.requested.add(values)
                if self.request(values, self.meter, samples):
                    # Whichever code serves these calls in the end is searched then.
                    self.searched.update(map(self.magnitudes, samples))
                    return True
                self.request = None
        return any(self.search_like(samples) for _, samples in self.steady(self.magnitudes))

    def search_like(self, samples: list[Sample]) -> bool:
        kind = self.magnitudes(samples[-1])
        if self.search is None or kind in self.searched:
            return False
        self.searched.add(kind)
        if not self.search(self.meter, [each for each in samples if self.magnitudes(each) == kind]):
            self.search = None
        return True


class Trial(Sampler):
    """It calls `doubt` with the meter if, on like calls, a variant's best time is over the general code's median.

    The variant is observed by `successor` from then on.
    """

    def __init__(
        self,
        watched: Sequence[tuple[str, str, str]],
        general: Sequence[Sample],
        doubt: Callable[[Any], None],
        successor: Sampler | None = None,
    ) -> None:
        super().__init__(watched)
        self.general, self.doubt, self.successor = general, doubt, successor
        self.is_over = False
        self.ratios: list[float] = []
        self.calls = 0

    def consider(self, sample: Sample) -> int:
        if self.is_over:
            return self.successor.consider(sample) if self.successor else NEVER
        times = sorted(each.seconds for each in self.general if each.values == sample.values)
        ratios = [sample.seconds / times[len(times) // 2]] if times else []
        # A search takes a core from the call, which the general code's samples did not suffer.
        if min(ratios, default=0) < 1 or not background().is_busy():
            self.ratios += ratios
            self.calls += 1
        has_passed = min(self.ratios, default=1) < 1
        if len(self.ratios) == TRIAL_SAMPLES and not has_passed:
            self.doubt(self.meter)
        elif not has_passed and self.calls < 4 * TRIAL_SAMPLES:
            # Spread out, since the first calls meet cold caches and a busy background thread.
            return math.ceil(_SECONDS_BETWEEN_SAMPLES / sample.seconds)
        self.is_over = True
        return 1 if self.successor else NEVER
