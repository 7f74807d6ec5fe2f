"""Taking the calls of all kernels while a profile is open, and running their twins."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hotloop.backends.llvm.abi import Service
from hotloop.ir.probes import Reading
from hotloop.lower.regions import NO_ROW
from hotloop.profiling.accounts import Account, Apart, Launch
from hotloop.profiling.running import Running, local, seconds_per_tick
from hotloop.profiling.twins import Layout, Twin, make_twin
from hotloop.runtime import layouts
from hotloop.runtime.dispatcher import MISS, RERUN, Meter, Variant
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.native import runtime
from hotloop.runtime.variants import Variants

if TYPE_CHECKING:
    from hotloop.profiling.profile import Profile
    from hotloop.runtime.gpu.contexts import Context

_MOST_TWINS = 128
# The host is never this far ahead of a device, so the oldest events have ended and reading them is no wait.
_MOST_PENDING = 4096
_drop_reference = layouts.python_function("Py_DecRef", None, ctypes.c_void_p)


def _taken(address: int) -> Any:
    result = ctypes.cast(address, ctypes.py_object).value
    _drop_reference(address)
    return result


class Recorder:
    """The newest of the open profiles chooses the plan, and all of them get what is measured."""

    def __init__(self) -> None:
        self.profiles: tuple[Profile, ...] = ()
        self.lock = threading.RLock()
        self.contexts: weakref.WeakSet[Context] = weakref.WeakSet()
        # For each command of a device: the function that gives its seconds, and the one that takes them.
        self.pending: deque[tuple[Callable[[], float], Callable[[float], None]]] = deque()

    def set_profiles(self, change: Callable[[tuple[Profile, ...]], tuple[Profile, ...]]) -> None:
        with compiler_lock:
            before, self.profiles = self.profiles, change(self.profiles)
            if bool(before) != bool(self.profiles):
                Variants._recorder = self if self.profiles else None
                for kernel in list(Variants._compiled):
                    kernel._keep(kernel._variants)

    def call(self, kernel: Variants, /, *arguments: Any, **keywords: Any) -> Any:
        for variant in kernel._variants:
            outcome = self._try(kernel, variant, arguments, keywords)
            if outcome == RERUN:
                return (kernel._careful or kernel._compile)(*arguments, **keywords)
            if outcome != MISS:
                return _taken(outcome)
        return kernel._compile(*arguments, **keywords)

    def _try(self, kernel: Variants, variant: Variant, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> int:
        profiles, lineage = self.profiles, variant.lineage
        if not profiles or lineage is None or local.is_paused:
            return variant.enter(variant.constants, arguments, keywords)
        twins, plan = vars(kernel).setdefault("_twins", {}), profiles[-1]._plan
        # Without regions, the variant is its own twin.
        plain = twins.get(None) or twins.setdefault(None, Layout(kernel._record.name, [], [], [], b""))
        key = id(lineage), plan
        if plan[0] != "none":
            if (
                key in twins
                and (outcome := self._run(kernel, variant, twins[key], profiles, arguments, keywords)) != MISS
            ):
                return outcome
            if not variant.accepts(arguments, keywords):
                return MISS
            known = twins.get(key)
            with compiler_lock:
                start = time.perf_counter()
                # Another thread may have made it meanwhile.
                if (twin := twins.get(key)) is known:
                    twin = twins[key] = make_twin(kernel, lineage, arguments, keywords, *plan)
                    seconds_per_tick()
                    self.note_apart("instrument", kernel._record.name, start)
                    for old in list(twins)[:-_MOST_TWINS]:
                        del twins[old]
            if (outcome := self._run(kernel, variant, twin, profiles, arguments, keywords)) != MISS:
                return outcome
        return self._run(kernel, variant, Twin(variant, plain, lineage), profiles, arguments, keywords)

    def _run(
        self,
        kernel: Variants,
        variant: Variant,
        twin: Twin,
        profiles: tuple[Profile, ...],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> int:
        call, outer, samples, outcome = Running(twin.layout, profiles[-1]), local.call, list[bytes](), 0
        is_own = twin.variant is variant
        constants = variant.constants if is_own else (call.meter, samples.append, *twin.variant.constants[2:])
        local.call, start = call, time.perf_counter()
        try:
            outcome = twin.variant.enter(constants, arguments, keywords)
        finally:
            local.call, seconds = outer, time.perf_counter() - start
            if outcome != MISS:
                if outer:
                    outer.nested += seconds
                # The entry's own clock leaves out the way through Python.
                seconds = int.from_bytes(samples[0][:8], sys.byteorder, signed=True) / 1e9 if samples else seconds
                seconds += _apply_repeats(call)
                words = samples[0][len(samples[0]) - len(twin.layout.words) :] if samples else None
                self._record(call, profiles, start, max(seconds - call.nested, 0), words, not kernel._caution)
                if not is_own:
                    variant.meter[Meter.LAUNCHES] += 1
        # The variant is still watched, so it is specialized and searched as it would be otherwise.
        if samples and variant.meter[Meter.LAUNCHES] > variant.meter[Meter.NEXT_SAMPLE]:
            variant.constants[1](round(seconds * 1e9).to_bytes(8, sys.byteorder, signed=True) + samples[0][8:])
        return outcome

    def _record(
        self,
        call: Running,
        profiles: tuple[Profile, ...],
        start: float,
        seconds: float,
        words: bytes | None,
        is_new: bool,
    ) -> None:
        threads = runtime().services[Service.THREADS]
        with self.lock:
            accounts = [each._books.add(call, start, seconds, words, threads, is_new) for each in profiles]
            for (row, device), (moment, total) in call.ended.items():
                self._launched(accounts, row, device, moment, total)
        for row, device, moment, measure in call.launches:
            self._expect(measure, functools.partial(self._launched, accounts, row, device, moment))

    def _launched(self, accounts: list[Account], row: int, device: str, moment: float, seconds: float) -> None:
        for each in accounts:
            each.add_launch(Launch(each, row, device, moment, seconds))

    def note_apart(self, kind: str, name: str, start: float) -> None:
        seconds = time.perf_counter() - start
        if local.is_paused:
            return
        if local.call and local.call.row == NO_ROW:
            local.call.nested += seconds
        self._add_apart(self.profiles, Apart(kind, name, start, seconds, threading.get_native_id()))

    def _add_apart(self, profiles: tuple[Profile, ...], apart: Apart) -> None:
        with self.lock:
            for each in profiles:
                each._books.add_apart(apart)

    def command(self, context: Context, kind: str, size: int, command: Callable[[], None]) -> None:
        """Run a "launch" of a device, or a copy "to" or "from" it. The context's lock is held."""
        call, profiles, moment = local.call, self.profiles, time.perf_counter()
        if local.is_paused or (kind == "launch" and not (call and call.row != NO_ROW)):
            command()
            return
        self.contexts.add(context)
        measure, name = context.driver.timed(command), context.name
        if call and kind == "launch":
            call.launches.append((call.row, name, moment, measure))
            # A long call must not pile up events, so its oldest become one for each row.
            if len(call.launches) > _MOST_PENDING:
                row, device, start, oldest = call.launches.popleft()
                first, seconds = call.ended.get((row, device), (start, 0.0))
                call.ended[row, device] = first, seconds + oldest()
        else:
            self._expect(
                measure, lambda seconds: self._add_apart(profiles, Apart(kind, name, moment, seconds, 0, size))
            )

    def _expect(self, measure: Callable[[], float], take: Callable[[float], None]) -> None:
        self.pending.append((measure, take))
        self.resolve(_MOST_PENDING)

    def resolve(self, keep: int = 0) -> None:
        """Read the oldest events, each once, until `keep` are left."""
        with self.lock:
            while len(self.pending) > keep:
                measure, take = self.pending.popleft()
                take(measure())

    def close(self, profile: Profile) -> None:
        self.set_profiles(lambda profiles: tuple(each for each in profiles if each is not profile))
        self.resolve()
        for context in () if self.profiles else list(self.contexts):
            with context.lock:
                context.driver.stop_timing()
                self.contexts.discard(context)

    def after_fork(self) -> None:
        """A child has nobody to report to."""
        self.lock, self.pending, self.contexts = threading.RLock(), deque(), weakref.WeakSet()
        self.set_profiles(lambda _: ())


def _apply_repeats(call: Running) -> float:
    """Put the median of a loop's repeats in place of its one run. Return what that changes in the call's seconds."""
    if not call.repeats:
        return 0.0
    readings, layout = call.readings, call.layout
    change = -sum(readings[k, Reading.TICKS] for k, row in enumerate(layout.rows) if row.kind == "apart")
    for timer, repeats in call.repeats.items():
        if repeats.are_enough and (ticks := readings[timer, Reading.TICKS]):
            median, rows = repeats.interval()[0], layout.below(timer)
            for column in (Reading.TICKS, Reading.TASK_TICKS):
                readings[rows, column] = readings[rows, column] * (median / ticks)
            change += median - ticks
    return float(change * seconds_per_tick())


recorder = Recorder()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=recorder.after_fork)
