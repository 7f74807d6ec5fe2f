"""The options of `jit`, and `callback`."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from hotloop.launchers import local_rank

T = TypeVar("T")
SCHEDULE_VERSION = 6
MATH_MODES = ("default", "strict", "fast")


class Options(NamedTuple):
    math: str = "default"
    nan_to_zero: bool = False
    specialize: tuple[str, ...] = ()
    # The pinned decisions, if there is a pinned schedule.
    schedule: tuple[tuple[str, int], ...] | None = None
    # The format of that schedule. See `ir.symbolic.Assumptions.adopts`.
    version: int = SCHEDULE_VERSION
    device: str = "cpu"
    # Whether `jit` was given the device, so that the kernel keeps it when one on another device calls it.
    keeps_device: bool = False
    # Its `ir.device.Device`, once it is open.
    target: Any = None
    # Only `export` sets these. See `ir.symbolic.Assumptions`.
    exported: str = ""
    general: bool = False
    # Only `low_level_callable` sets this. See `ir.interface.Interface`.
    callback: tuple[str, int] | None = None


DEFAULTS = Options()


def parse_device(device: object) -> tuple[str, str]:
    """Return the kind of a device, and its number or "all"."""
    kind, colon, which = device.partition(":") if isinstance(device, str) else ("", "", "")
    is_number = which.isascii() and which.isdigit() and len(which) < 10
    if device != "cpu" and (kind not in ("cuda", "opencl") or (colon and not is_number and which != "all")):
        choices = '"cpu", "cuda" or "opencl", the last two with an optional ":0", ":1" and so on, or ":all"'
        raise (ValueError if isinstance(device, str) else TypeError)(f"a device must be {choices}, not {device!r}")
    return kind, which or "0"


def chosen_device(device: str | None) -> str:
    device = (os.environ.get("HOTLOOP_DEVICE") or "cpu") if device is None else device
    kind, which = parse_device(device)
    if device == kind and local_rank() is not None:
        # Which one is this rank's is known once the devices have been counted.
        return kind
    return kind if kind == "cpu" else f"{kind}:{which if which == 'all' else int(which)}"


def callback(function: Callable[..., Any], result_like: T, /, *arguments: Any) -> T:
    """Run `function(*arguments)` as ordinary Python, also from inside a kernel.

    `result_like` is an example of the result: None, a number, an array, or a tuple of those.
    """
    return function(*arguments)  # type: ignore[no-any-return]
