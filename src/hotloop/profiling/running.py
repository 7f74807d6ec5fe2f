"""The profiled call that a thread is in, and the functions that its twin calls."""

from __future__ import annotations

import bisect
import ctypes
import functools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.llvm.abi import Service
from hotloop.backends.llvm.target import Library, compile_object, host_machine
from hotloop.backends.llvm.text import Code, Module
from hotloop.backends.llvm.timers import read_ticks
from hotloop.ir.probes import Reading
from hotloop.lower.regions import NO_ROW
from hotloop.runtime.dispatcher import Dispatcher, Meter, Variant, enable_native_calls
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.native import runtime

if TYPE_CHECKING:
    from hotloop.profiling.profile import Profile
    from hotloop.profiling.twins import Layout

# A timed run costs some 25 ns.
_SECONDS_BETWEEN_TIMINGS = 20e-6
# A loop is short up to so many seconds, and so many instructions and bytes to restore.
LONGEST_REPEATED, _MOST_WORK = 1e-3, 3e7
# An interval is tight if it reaches this far to each side of the median.
TIGHT, _FEWEST_REPEATS = 0.01, 8


@functools.cache
def seconds_per_tick() -> float:
    module, machine = Module(), host_machine()
    code = Code(module, "ticks", "i64", "")
    code.do(f"ret i64 {read_ticks(code)}")
    code.finish()
    with compiler_lock:
        library = Library(compile_object(module.text(), machine, level=0), ["ticks"], {})
    ticks = ctypes.PYFUNCTYPE(ctypes.c_int64)(library["ticks"])

    def moment() -> tuple[int, int]:
        """Of several tries, the quickest is one that nothing interrupted."""
        tries = [(ticks(), time.perf_counter_ns(), ticks()) for _ in range(20)]
        before, nanoseconds, after = min(tries, key=lambda each: each[2] - each[0])
        return (before + after) // 2, nanoseconds

    first = moment()
    time.sleep(0.005)
    last = moment()
    return (last[1] - first[1]) / (last[0] - first[0]) / 1e9


class Repeats:
    """The times of one loop's repeats in one call, in ticks and in order of size."""

    def __init__(self) -> None:
        self.ticks: list[int] = []
        self.runs, self.total, self.asked_at = -1, 0, time.perf_counter()

    def interval(self) -> tuple[float, float]:
        """Return the median, and how far its 95% confidence interval reaches to either side."""
        ticks, middle = self.ticks, len(self.ticks) // 2
        reach = min(math.ceil(0.98 * math.sqrt(len(ticks))), middle)
        return ticks[middle], max(
            ticks[middle] - ticks[middle - reach], ticks[min(middle + reach, len(ticks) - 1)] - ticks[middle]
        )

    @property
    def are_enough(self) -> bool:
        return len(self.ticks) >= _FEWEST_REPEATS


# What a call gives in place of a result if its guards failed, or its attempt did.
MISSED, FAILED = object(), object()


def readings_in(words: bytes | bytearray) -> NDArray[Any]:
    return np.frombuffer(words, np.int64)[len(Meter) + 1 :].reshape(-1, len(Reading))


class Running(Dispatcher):
    """It calls one twin, and holds what one call measures. It is then used again.

    A long kernel leaves the caches cold, and each step through NumPy or ctypes then takes some 10 us.
    """

    def __init__(self, variant: Variant, layout: Layout, *, is_instrumented: bool) -> None:
        self.layout, self.samples, self.row = layout, list[bytes](), NO_ROW
        self.words = bytearray(8 * (len(Meter) + 1 + len(layout.rows) * len(Reading)))
        meter = np.frombuffer(self.words, np.int64)
        meter[len(Meter)] = _SECONDS_BETWEEN_TIMINGS / seconds_per_tick()
        self.blank = bytes(self.words)
        self.threads = memoryview(runtime().services).cast("B").cast("q")[Service.THREADS :]
        if is_instrumented:
            variant = variant._replace(constants=(meter, self.samples.append, *variant.constants[2:]))
        self._install(runtime().dispatch, [variant], lambda *_, **__: MISSED, lambda *_, **__: FAILED)
        # The variant that it stands in for, and that one's meter.
        self.stands_for: Variant | None = None
        self.meter: Any = memoryview(b"")
        self.profile: Profile | None = None
        # The time of other kernels that the call reached through Python, and of compiling those.
        self.nested = 0.0
        self.repeats: dict[int, Repeats] = {}
        # The row, the device, the moment of the launch, and the function that gives its seconds.
        self.launches: deque[tuple[int, str, float, Callable[[], float]]] = deque()
        # By row and device, the first moment and the seconds of the launches that have been read already.
        self.ended: dict[tuple[int, str], tuple[float, float]] = {}


enable_native_calls(Running)


class _Local(threading.local):
    call: Running | None = None
    # While the profiler runs kernels of its own.
    is_paused = False

    def __init__(self) -> None:
        self.thread = threading.get_native_id()


local = _Local()


def goes_on(timer: int, row: int, work: int) -> int:
    """Return 1 if the loop of `timer` is to be repeated once more. Its repeats so far have been timed in `row`."""
    call, now = local.call, time.perf_counter()
    assert call and call.profile
    repeats, region = call.repeats.setdefault(timer, Repeats()), call.layout.rows[timer].region
    call.profile._spent[region] += now - repeats.asked_at
    total = int(readings_in(call.words)[row, Reading.TICKS])
    ticks, repeats.total, repeats.runs, repeats.asked_at = total - repeats.total, total, repeats.runs + 1, now
    # The first repeat warms the caches.
    if repeats.runs > 1:
        bisect.insort(repeats.ticks, ticks)
    if work > _MOST_WORK or call.profile._spent[region] >= call.profile._budget:
        return 0
    if repeats.are_enough:
        median, reach = repeats.interval()
        return int(reach > TIGHT * median)
    # One slow repeat may have been interrupted.
    return int(len(repeats.ticks) < 2 or repeats.ticks[0] * seconds_per_tick() <= LONGEST_REPEATED)


def launch(row: int, function: Callable[..., None], *values: Any) -> None:
    call = local.call
    assert call
    call.row = row
    try:
        function(*values)
    finally:
        call.row = NO_ROW
