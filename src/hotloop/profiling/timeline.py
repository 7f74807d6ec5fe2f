"""A profile in Chrome's trace format, which Perfetto opens."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from hotloop.errors import short_name
from hotloop.profiling.accounts import Part
from hotloop.profiling.profile import Profile

# The tracks of devices get numbers that no thread has.
_FIRST_DEVICE = 1 << 30


class _Timeline:
    def __init__(self, origin: float) -> None:
        self.origin, self.events = origin, list[dict[str, Any]]()
        # For each device, its track and when its last command ended.
        self.devices: dict[str, tuple[int, float]] = {}

    def nanoseconds(self, moment: float) -> int:
        """Ends are rounded rather than lengths, so that events which touch never overlap."""
        return round((moment - self.origin) * 1e9)

    def add(self, name: str, kind: str, thread: int, start: float, end: float, **details: Any) -> None:
        first, last = self.nanoseconds(start), self.nanoseconds(end)
        span = {"ts": first / 1e3, "dur": (last - first) / 1e3}
        self.events.append(
            {"name": name, "cat": kind, "ph": "X", "pid": os.getpid(), "tid": thread, **span, "args": details}
        )

    def add_parts(self, parts: Iterable[Part], thread: int, start: float, end: float) -> None:
        """A region may run many times in a call, so each is one event with its sum, after the one before."""
        seconds = Counter[Any]()
        for each in parts:
            seconds[each.region] += each.seconds  # type: ignore[assignment]
        for region, length in seconds.items():
            if region:
                stop = min(start + length, end)
                self.add(f"{short_name(region.file)}:{region.line}", "region", thread, start, stop, **region._asdict())
                start = stop

    def on_device(self, device: str, moment: float, seconds: float) -> tuple[int, float, float]:
        """A command starts when it is given, or when the one before has ended."""
        track, free = self.devices.get(device, (_FIRST_DEVICE + len(self.devices), moment))
        start = max(moment, free)
        self.devices[device] = track, start + seconds
        return track, start, start + seconds


def as_trace(profile: Profile) -> str:
    regions, books, timeline = profile.regions, profile._books, _Timeline(profile._start)
    for account, start, seconds, thread, readings, nested in list(books.calls):
        timeline.add(account.layout.kernel, "kernel", thread, start, start + seconds + nested)
        # The kernels that it calls in turn have the places below it.
        if not nested:
            timeline.add_parts(account.parts(readings, nested), thread, start, start + seconds)
    commands: list[Any] = [*books.launches, *(each for each in books.apart if not each.thread)]
    for each in sorted(commands, key=lambda each: each.start):
        if hasattr(each, "account"):
            timeline.add_parts(
                each.account.split(each.row, each.seconds, []),
                *timeline.on_device(each.device, each.start, each.seconds),
            )
        else:
            span = timeline.on_device(each.name, each.start, each.seconds)
            timeline.add(f"copy {each.kind} {each.name}", "transfer", *span, bytes=each.size)
    for kind, name, start, seconds, thread, _ in list(books.apart):
        if thread:
            timeline.add(f"{kind} {name}", "compile", thread, start, start + seconds)
    names = [
        {"name": "thread_name", "ph": "M", "pid": os.getpid(), "tid": track, "args": {"name": device}}
        for device, (track, _) in timeline.devices.items()
    ]
    events = sorted(timeline.events, key=lambda each: (each["ts"], -each["dur"]))
    fields = "file", "line", "kernel", "device", "calls", "seconds", "operations", "bytes", "expected", "distance"
    other = {"regions": [{name: getattr(x, name) for name in fields} for x in regions], "dropped_events": books.dropped}
    return json.dumps({"traceEvents": names + events, "displayTimeUnit": "ns", "otherData": other})
