"""What the tuning database says of a program.

Code holds the advice that it was compiled under, and is used only while the database still gives the same. So nothing
is stale, and a record of another program costs no compile.
"""

from __future__ import annotations

import json
import os
import warnings
from typing import TYPE_CHECKING

from hotloop.cache.database import Database, Unavailable
from hotloop.diagnostics import note
from hotloop.errors import DatabaseError

if TYPE_CHECKING:
    from hotloop.cache.tunings import Hardware, Tuning
    from hotloop.ir.device import Device
    from hotloop.runtime.codes import Code

# A commit locks readers out for a few milliseconds.
_PATIENCE = 0.1
_MOST_SIZES = 16
_AMD = ("znver", "bdver", "btver", "amdfam", "k8")
# What `tune` found in this process and could not store, newest first.
unsaved: list[Tuning] = []


def hardware_of(device: Device | None, threads: int | None = None) -> Hardware:
    from hotloop.backends.llvm.target import host_machine
    from hotloop.cache.tunings import Hardware, label
    from hotloop.runtime.native import thread_count

    if device:
        names = map(label, (device.vendor, device.architecture, device.name))
        return Hardware(f"{device.dialect} {device.style}", *names, device.units)  # type: ignore[call-arg,arg-type]
    machine = host_machine()
    if machine.family == "neon":
        vendor = "Apple" if machine.cpu.startswith("apple") else "Arm"
    else:
        vendor = "AMD" if machine.cpu.startswith(_AMD) else "Intel"
    architecture = f"{machine.cpu} {machine.family}"
    return Hardware("cpu", vendor, architecture, f"{architecture}, {os.cpu_count()} CPUs", threads or thread_count())


def carried_over(decisions: dict[str, int], source: Hardware, target: Hardware) -> dict[str, int]:
    """Where to split a loop was a question for another number of threads."""
    differs = source.backend == "cpu" and source.threads != target.threads
    return {name: value for name, value in decisions.items() if not (differs and name.split(".")[-1] == "threads")}


def _advice(program: str, device: Device | None) -> str | None:
    """Return None if the database cannot be read just now."""
    if os.environ.get("HOTLOOP_SERVER"):
        from hotloop.runtime.client import exchange_soon

        exchange_soon()
    database = Database(patience=_PATIENCE)
    if not (database.stamp() or unsaved):
        return ""
    from hotloop.cache.tunings import LEVELS, THOROUGH

    hardware, tunings = hardware_of(device), [each for each in unsaved if each.program == program]
    try:
        tunings += database.tunings_of(program, hardware)
    except Unavailable as error:
        note(f"going on without the tuning database: {error}")
        if not tunings:
            return None
    except DatabaseError as error:
        warnings.warn(f"hotloop goes on without its tuning database: {error}", RuntimeWarning, stacklevel=1)
    entries: dict[tuple[int, ...], tuple[object, ...]] = {}
    for level, match in enumerate(LEVELS):
        for each in (x for x in tunings if x.hardware.level_of(hardware) == level):
            schedule, distances = carried_over(each.schedule, each.hardware, hardware), [x.distance for x in each.nests]
            entries.setdefault(tuple(each.sizes), (each.sizes, schedule, match, distances, each.timed >= THOROUGH))
    kept = list(entries.values())[:_MOST_SIZES]
    # A record in which the greedy schedule won matters only where it overrules another.
    while kept and not kept[-1][1]:
        kept.pop()
    return json.dumps(kept) if kept else ""


def advice_for(device: Device | None, program: str) -> str:
    """Return each record's sizes, schedule, match of hardware, distances and thoroughness, in the order to try."""
    return _advice(program, device) or ""


def is_current(code: Code, device: Device | None) -> bool:
    return not code.program or _advice(code.program, device) in (code.advice, None)
