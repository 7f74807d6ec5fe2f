"""Compiled code as plain data, the caches that hold it, and linking it into a variant."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hotloop.cache import Cache, keys
from hotloop.runtime.dispatcher import Meter, Variant
from hotloop.runtime.locks import compiler_lock

if TYPE_CHECKING:
    from hotloop.backends.llvm.target import Library
    from hotloop.runtime.watcher import Sampler

NEVER = 2**63 - 1
# Little is needed, as a kernel keeps its own code, and reading more from disk takes far less than tracing.
_BYTES_IN_MEMORY = 2 << 20

# Among a call's parameters: for each integer its position, its bytes and whether a loop's count depends on it, and for
# each array its position, its dtype, and the positions of its extents and of its strides.
Layout = tuple[Sequence[tuple[int, int, bool]], Sequence[tuple[int, str, list[int], list[int]]]]


class Code(NamedTuple):
    """The texts are those of `ir.serialize`, and refer to the table of the traced program."""

    image: bytes
    constants: str
    # What the optimizer assumed, with all that tracing did.
    guards: str
    # For each value that the entry samples: its name, its use and its code for `struct`.
    watched: Sequence[tuple[str, str, str]] = ()
    # The program with its numerics frozen, from which variants are made. Only if the entry samples its calls.
    frozen: str = ""
    # The folded values of its specializations that have served well, newest first.
    best: Sequence[tuple[Any, ...]] = ()
    # Only if its schedules are searched. Then the folded values and the magnitudes of the sizes that have a winner.
    layout: Layout | None = None
    searched: Sequence[tuple[tuple[Any, ...], tuple[int, ...]]] = ()
    # The decisions, if a search made them.
    schedule: dict[str, int] | None = None
    # The digest by which the tuning database knows the program, and all that it said of that.
    program: str = ""
    advice: str = ""
    # If a record was followed: its decisions that are not greedy, and how well its hardware matched.
    tuned: dict[str, int] | None = None
    match: str = ""
    # If the schedule was borrowed: places in the source, each with the distance to the nest that lent it.
    lent: str = ""

    @property
    def tag(self) -> str:
        return keys.checksum((self.guards + self.advice).encode())[:32]


class Lineage(NamedTuple):
    """`code` is the `general` code under `key`, or was made from that with some `values` folded or another schedule."""

    key: tuple[str, ...]
    general: Code
    code: Code
    values: tuple[Any, ...]


def sizes_in(code: Code, parameters: bytes, *, all_integers: bool = False) -> tuple[int, ...]:
    """Return the integers on which the counts of a call's loops depend."""
    integers = code.layout[0] if code.layout else ()
    words = (parameters[8 * position :][:size] for position, size, counts in integers if counts or all_integers)
    return tuple(int.from_bytes(each, "little", signed=True) for each in words)


def magnitude(size: int) -> int:
    """Sizes between the same two powers of two share a schedule."""
    return max(size, 0).bit_length()


def background() -> ModuleType:
    """Return the module. A child that was forked in the middle of an import could never finish it."""
    with nullcontext() if "hotloop.runtime.rehearsal" in sys.modules else compiler_lock:
        # So what its jobs need is imported here too, rather than by its thread.
        importlib.import_module("hotloop.runtime.rehearsal")
        return importlib.import_module("hotloop.runtime.background")


# The codes for one traced program, which differ in their guards.
Codes = tuple[Code, ...]


def pack(codes: Codes) -> bytes:
    import json

    return b"".join([json.dumps([(len(x.image), *x[1:]) for x in codes]).encode(), b"\n", *(x.image for x in codes)])


def unpack(data: bytes) -> Codes:
    import json

    heading, _, images = data.partition(b"\n")
    codes = []
    for size, *rest in json.loads(heading):
        codes.append(Code(images[:size], *rest))
        images = images[size:]
    return tuple(codes)


def _weight(codes: Codes) -> int:
    return sum(len(each.image) + len(each.constants) + len(each.guards) + len(each.frozen) for each in codes)


# By the function's name, and a digest of the program and the machine.
kernels = Cache[Codes]("kernels", _BYTES_IN_MEMORY, weigh=_weight, codec=(pack, unpack))
# By those, the general code's tag, and the values that were folded.
specializations = Cache[Codes]("specializations", _BYTES_IN_MEMORY, weigh=_weight, codec=(pack, unpack))
# By those, and then the magnitudes of the sizes for a "winner" or "no winner", or all the integers for the finalists.
# All but a winner's end with the stamp of the tuning database.
schedules = Cache[Codes]("schedules", _BYTES_IN_MEMORY, weigh=lambda x: _weight(x) + 1000, codec=(pack, unpack))
# An image holds no address and no captured value, so kernels that are alike share one copy.
libraries: Cache[Library] = Cache("libraries", 64)


def link(
    image: bytes, constants: Sequence[Any], observer: Sampler | None = None, schedule: dict[str, int] | None = None
) -> Variant:
    """Call this with the compiler's lock held."""
    from hotloop.backends.llvm.target import Library
    from hotloop.runtime.native import runtime

    imports = runtime().imports
    library, _ = libraries.obtain((keys.checksum(image),), lambda _: Library(image, ["entry"], imports))
    meter = np.zeros(len(Meter), np.int64)
    meter[Meter.NEXT_SAMPLE] = 0 if observer else NEVER
    if observer:
        observer.meter = meter
    return Variant(library["entry"], (meter, observer, *constants), library, schedule)
