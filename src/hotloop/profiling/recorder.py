"""Taking the calls of all kernels while a profile is open, and running their twins."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hotloop.ir.probes import Reading
from hotloop.lower.provenance import Regions
from hotloop.lower.regions import NO_ROW
from hotloop.profiling.accounts import Account, Apart, Entry, Launch, seconds_in
from hotloop.profiling.running import FAILED, MISSED, Running, local, readings_in, seconds_per_tick
from hotloop.profiling.twins import Layout, Twin, make_twin
from hotloop.runtime.codes import Lineage
from hotloop.runtime.dispatcher import Meter, Variant
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.variants import Variants

if TYPE_CHECKING:
    from hotloop.profiling.profile import Profile
    from hotloop.runtime.gpu.contexts import Context

_MOST_TWINS = 128
_NO_PLAN = "none", False
# The host is never this far ahead of a device, so the oldest events have ended and reading them is no wait.
_MOST_PENDING = 4096
# Calls are entered in the books in batches, which find the caches warm.
_MOST_WAITING = 256
# Looking up a member of an enumeration runs Python code, which a long kernel has pushed out of the caches.
_LAUNCHES, _NEXT_SAMPLE = int(Meter.LAUNCHES), int(Meter.NEXT_SAMPLE)


class Recorder:
    """The newest of the open profiles chooses the plan, and all of them get what is measured."""

    def __init__(self) -> None:
        self.profiles: tuple[Profile, ...] = ()
        self.lock = threading.RLock()
        self.contexts: weakref.WeakSet[Context] = weakref.WeakSet()
        self.waiting: deque[tuple[tuple[Profile, ...], tuple[Any, ...]]] = deque()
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
        profiles = () if local.is_paused else self.profiles
        plan = profiles[-1]._plan if profiles else _NO_PLAN
        for variant in kernel._variants:
            twin = kernel._twins.get((id(variant.lineage), plan))
            result = self._run(kernel, variant, twin, profiles, arguments, keywords) if twin else MISSED
            if result is MISSED and plan[0] != "none" and variant.lineage:
                if not variant.accepts(arguments, keywords):
                    continue
                twin = self._new_twin(kernel, variant.lineage, plan, twin, arguments, keywords)
                result = self._run(kernel, variant, twin, profiles, arguments, keywords)
            if result is MISSED:
                result = self._run(kernel, variant, _own_twin(kernel, variant), profiles, arguments, keywords)
            if result is FAILED:
                return (kernel._careful or kernel._compile)(*arguments, **keywords)
            if result is not MISSED:
                return result
        return kernel._compile(*arguments, **keywords)

    def _new_twin(
        self,
        kernel: Variants,
        lineage: Lineage,
        plan: tuple[Regions, bool],
        missed: Twin | None,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Twin:
        with compiler_lock:
            start, twin = time.perf_counter(), kernel._twins.get(key := (id(lineage), plan))
            # Another thread may have made it meanwhile.
            if twin is None or twin is missed:
                twin = _kept(kernel, key, make_twin(kernel, lineage, arguments, keywords, *plan))
                twin.idle.append(Running(twin.variant, twin.layout, is_instrumented=True))
                self.note_apart("instrument", kernel._record.name, start)
            return twin

    def _run(
        self,
        kernel: Variants,
        variant: Variant,
        twin: Twin,
        profiles: tuple[Profile, ...],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        is_instrumented = twin.variant is not variant
        try:
            call = twin.idle.pop()
        except IndexError:
            call = Running(twin.variant, twin.layout, is_instrumented=is_instrumented)
        call.profile, outer, result = profiles[-1] if profiles else None, local.call, None
        local.call, start = call, time.perf_counter()
        try:
            result = call(*arguments, **keywords)
        finally:
            local.call, seconds = outer, time.perf_counter() - start
            sample = call.samples.pop() if call.samples else b""
            if result is not MISSED:
                if outer:
                    outer.nested += seconds
                if sample and call.repeats:
                    nanoseconds = max(round((seconds_in(sample) + _apply_repeats(call)) * 1e9), 0)
                    sample = nanoseconds.to_bytes(8, sys.byteorder) + sample[8:]
                elif call.repeats:
                    seconds += _apply_repeats(call)
                self._record(call, profiles, start, seconds, sample, not kernel._caution)
                if is_instrumented:
                    if call.stands_for is not variant:
                        call.stands_for, call.meter = variant, memoryview(variant.meter)
                    call.meter[_LAUNCHES] += 1
            is_due = sample and call.meter[_LAUNCHES] > call.meter[_NEXT_SAMPLE]
            call.words[:], call.nested, call.profile = call.blank, 0.0, None
            twin.idle.append(call)
        # The variant is still watched, so it is specialized and searched as it would be otherwise.
        if is_due:
            variant.constants[1](sample)
        return result

    def _record(
        self, call: Running, profiles: tuple[Profile, ...], start: float, seconds: float, sample: bytes, is_new: bool
    ) -> None:
        threads = call.threads[0]
        entry = call.layout, start, seconds, call.nested, local.thread, threads, bytes(call.words), sample, is_new
        if not (call.repeats or call.launches):
            self.waiting.append((profiles, entry))
            if len(self.waiting) > _MOST_WAITING:
                self.resolve(_MOST_PENDING)
            return
        with self.lock:
            accounts = [each._books.add(Entry(*entry)) for each in profiles]
            for each in accounts:
                each.add_repeats(call.repeats)
            for (row, device), (moment, total) in call.ended.items():
                self._launched(accounts, row, device, moment, total)
        for row, device, moment, measure in call.launches:
            self._expect(measure, functools.partial(self._launched, accounts, row, device, moment))
        call.repeats, call.launches, call.ended = {}, deque(), {}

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
        """Enter the calls that wait, and read the oldest events, each once, until `keep` are left."""
        with self.lock:
            for _ in range(len(self.waiting)):
                profiles, entry = self.waiting.popleft()
                for each in profiles:
                    each._books.add(Entry(*entry))
            while len(self.pending) > keep:
                measure, take = self.pending.popleft()
                take(measure())

    def close(self, profile: Profile) -> None:
        self.set_profiles(lambda profiles: tuple(each for each in profiles if each is not profile))
        if self.pending:
            self.resolve()
        for context in () if self.profiles else list(self.contexts):
            with context.lock:
                context.driver.stop_timing()
                self.contexts.discard(context)

    def after_fork(self) -> None:
        """A child has nobody to report to."""
        self.lock, self.pending, self.contexts = threading.RLock(), deque(), weakref.WeakSet()
        local.thread = threading.get_native_id()
        self.set_profiles(lambda _: ())


def _kept(kernel: Variants, key: object, twin: Twin) -> Twin:
    kernel._twins = dict([*kernel._twins.items(), (key, twin)][-_MOST_TWINS:])
    return twin


def _own_twin(kernel: Variants, variant: Variant) -> Twin:
    """Without regions, a variant runs as it is."""
    known = kernel._twins.get(id(variant))
    return known or _kept(kernel, id(variant), Twin(variant, Layout(kernel._record.name, [], [], [], b""), None, []))


def _apply_repeats(call: Running) -> float:
    """Put the median of a loop's repeats in place of its one run. Return what that changes in the call's seconds."""
    readings, layout = readings_in(call.words), call.layout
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
