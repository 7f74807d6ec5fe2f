"""The calling convention of a kernel's body, which names nothing of CPython's.

    status body(context*, words* parameters, words* results)
    status task(context*, words* frame, number)

The host defines a function like `body` for each of its own functions that the kernel calls.
Every value takes one 8-byte word. Each enum lists the words of one structure.
"""

from enum import IntEnum

from hotloop.ir.schedule import Machine


class Context(IntEnum):
    """One for each thread that works on a call."""

    SERVICES = 0
    # Instructions left until the next poll.
    FUEL = 1
    # The caller's context, if this is a worker's.
    PARENT = 2
    STOP = 3
    # The host keeps these four.
    HOST_STATE = 4
    HOST_LOCK = 5
    NEXT_SIGNAL_CHECK = 6
    HOST_CONSTANTS = 7
    # The values of the check that failed.
    VALUES = 8


MOST_FAILURE_VALUES = 64
CONTEXT_WORDS = Context.VALUES + MOST_FAILURE_VALUES
FIRST_FUEL, FUEL = 1 << 18, 1 << 21


class Service(IntEnum):
    THREADS = 0
    # memory* allocate(bytes), or null
    ALLOCATE = 1
    # retain(memory*), release(memory*) and release_all(memory** slots, count)
    RETAIN = 2
    RELEASE = 3
    RELEASE_ALL = 4
    # status parallel(context*, task*, frame*, count, probation* or null)
    PARALLEL = 5
    # These two save every register themselves: an ordinary call, however rare, makes LLVM keep a
    # loop's vectors on the stack. poll(context*) leaves a status in VALUES.
    POLL = 6
    # each_lane(function*, bytes, double* a, double* b) sets a[k] = function(a[k], b[k]).
    EACH_LANE = 7


class Probation(IntEnum):
    """A program has one for all of its brief loops. It starts as zeros, and the pool keeps it."""

    ALONE = 0
    PHASE = 1
    # The loops so far in this phase, and those to let pass before the next trial.
    DONE = 2
    REST = 3
    # In nanoseconds: when the phase began, and how long the way to beat took.
    START = 4
    TIME = 5


class Memory(IntEnum):
    DATA = 0
    # Zero for memory that the kernel does not own.
    REFERENCES = 1
    # The host's object for this memory, and whether that is a mere owner of its bytes.
    OBJECT = 2
    OBJECT_IS_FLAT = 3
    # Below zero if the memory is the host object's own.
    CAPACITY = 4
    BLOCK = 5


class Status(IntEnum):
    DONE = 0
    # By Ctrl-C or in a host function: either way the host has an exception waiting.
    INTERRUPTED = 1
    OUT_OF_MEMORY = 2
    # From here up a check has failed. The statuses after this one number the checks that raise.
    RERUN = 3


def saving_registers(machine: Machine) -> tuple[str, str]:
    """Return the calling convention and the attribute of a function that saves every register."""
    return ("preserve_allcc", "") if machine.family == "neon" else ("", '"no_caller_saved_registers"')
