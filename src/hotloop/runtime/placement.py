"""Keeping a worker off its caller's core, on Linux.

The system may put a thread that seems to have little to do beside the one that woke it, with other cores idle. A worker
there gets no tasks, so it goes on seeming idle, and is never moved.
"""

from enum import IntEnum

from hotloop.backends.llvm.text import Module
from hotloop.runtime.words import Routine, Word

# Of the C library's `cpu_set_t`. With more cores than it holds, the calls fail and nothing changes.
_MASK_BYTES = 128
_THIS_THREAD = 0


class Place(IntEnum):
    """A worker's own words, which start as zeros. Cores are counted from 1."""

    # The caller's core when it last looked, and the one that it has taken out of its affinity.
    SEEN = 0
    GIVEN_UP = 1
    # The affinity that this left it with.
    MASK = 2


PLACE_WORDS = Place.MASK + _MASK_BYTES // 8


def current_core(code: Routine) -> Word | int:
    """Return 0 where that is not known."""
    return code.run("sched_getcpu", bits=32) + 1 if code.module.system == "linux" else 0


def define(module: Module) -> None:
    """keep_off(place, core) lets the worker run on any of its cores but that one."""
    code = Routine(module, "keep_off", 2)
    (place, core), mask = code.parameters, code.words(_MASK_BYTES // 8)
    place[Place.SEEN] = core
    if module.system != "linux":
        code.end()
        return

    def bit(core: Word) -> tuple[Word, Word]:
        return (core - 1) // 64, code.word(f"shl i64 1, {(core - 1) % 64}")

    code.give_if((core < 1) | (core > 8 * _MASK_BYTES), 0)
    code.give_if(code.run("sched_getaffinity", _THIS_THREAD, _MASK_BYTES, mask, bits=32), 0)
    left = place + 8 * Place.MASK
    # If someone else has set the affinity since, that stands.
    with code.given(place[Place.GIVEN_UP].differs(0) & code.run("memcmp", mask, left, _MASK_BYTES, bits=32).equals(0)):
        word, value = bit(place[Place.GIVEN_UP])
        mask[word] = mask[word] | value
    word, value = bit(core)
    had = mask[word] & value
    mask[word] = mask[word] - had
    # It fails if no core would be left.
    with code.given(code.run("sched_setaffinity", _THIS_THREAD, _MASK_BYTES, mask, bits=32).equals(0)):
        place[Place.GIVEN_UP] = core * had.differs(0)
        code.run("memmove", left, mask, _MASK_BYTES)
    code.end()
