"""Compiled code as plain data, the caches that hold it, and linking it into a variant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hotloop.cache import Cache, keys
from hotloop.runtime.dispatcher import Meter, Variant

if TYPE_CHECKING:
    from hotloop.backends.llvm.target import Library
    from hotloop.runtime.watcher import Sampler

NEVER = 2**63 - 1
# Little is needed, as a kernel keeps its own code, and reading more from disk takes far less than tracing.
_BYTES_IN_MEMORY = 2 << 20


class Code(NamedTuple):
    """The texts are those of `ir.serialize`, and refer to the table of the traced program."""

    image: bytes
    constants: str
    # What the optimizer assumed, with all that tracing did.
    guards: str
    # For each value that the entry samples: its name, its use and its code for `struct`.
    watched: Sequence[tuple[str, str, str]] = ()
    # The program with its numerics frozen, from which variants are made. Only if something is watched.
    frozen: str = ""
    # The folded values of its specializations that have served well, newest first.
    best: Sequence[tuple[Any, ...]] = ()

    @property
    def tag(self) -> str:
        return keys.checksum(self.guards.encode())[:32]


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
# An image holds no address and no captured value, so kernels that are alike share one copy.
libraries: Cache[Library] = Cache("libraries", 64)


def link(image: bytes, constants: Sequence[Any], observer: Sampler | None = None) -> Variant:
    """Call this with the compiler's lock held."""
    from hotloop.backends.llvm.target import Library
    from hotloop.runtime.native import runtime

    imports = runtime().imports
    library, _ = libraries.obtain((keys.checksum(image),), lambda _: Library(image, ["entry"], imports))
    meter = np.zeros(len(Meter), np.int64)
    meter[Meter.NEXT_SAMPLE] = 0 if observer else NEVER
    if observer:
        observer.meter = meter
    return Variant(library["entry"], (meter, observer, *constants), library)
