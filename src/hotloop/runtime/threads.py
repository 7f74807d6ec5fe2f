"""The native thread pool, and the poll through which a kernel learns that it is to stop.

Each thread starts on its own range of a job's tasks, which keeps data in its caches from call to
call, and then takes from the far ends of the others'. So the caller never waits for a worker
that has not woken.
"""

from enum import IntEnum

from hotloop.backends.llvm.abi import CONTEXT_WORDS, FUEL, Context, Service
from hotloop.backends.llvm.text import Module
from hotloop.runtime import placement, probation
from hotloop.runtime.placement import PLACE_WORDS, Place
from hotloop.runtime.words import Routine, Variable, Word, state

MOST_THREADS = 256
_GREEDY_NANOSECONDS, _SPIN_NANOSECONDS = 20_000, 300_000
_LINE, _HALF = 16, 2**32
_FOR_READING = ("i32 0", "i32 3", "i32 1")


class Team(IntEnum):
    """Only callers touch these words."""

    BUSY = 0
    JOBS = 1
    WORKERS = 2
    # Those that are inside a parallel loop, with the pool or without.
    CALLERS = 3
    SEATS = _LINE


class Seat(IntEnum):
    """A line takes over 100 ns to reach a distant core, so a worker finds all of its job in one, and answers in one."""

    # The number of the job on offer, until the worker takes it or the caller takes it back.
    JOB = 0
    FUNCTION = 1
    FRAME = 2
    CALLER = 3
    SIZE = 4
    FIRST = 5
    COUNT = 6
    # The owner counts its tasks from the front in the low half, and the others count theirs from the back.
    TAKEN = 7
    # Of the caller, in the first seat. It has a line that is seldom written.
    CORE = 8
    DONE = _LINE
    ASLEEP = _LINE + 1
    BELL = _LINE + 2


TEAM_WORDS = Team.SEATS + MOST_THREADS * 2 * _LINE


def define(module: Module, x86: bool) -> None:
    """The host defines `attend(context)`, which a long call runs now and then, and `start_thread(function, word)`.

    It also has semaphores: `new_bell()` gives one or 0, `ring(bell)` raises it, and `wait_for(bell)` lowers it.
    """
    placement.define(module)
    probation.define(module)
    _check_in(module)
    _work(module)
    _worker(module, x86)
    _parallel(module, x86)


def _team(code: Routine) -> Word:
    return code.address(state(code.module, "team", TEAM_WORDS))


def _seat(team: Word, number: Word) -> Word:
    return team + (number * (2 * _LINE) + Team.SEATS) * 8


def _check_in(module: Module) -> None:
    code = Routine(module, "check_in", 1)
    (context,) = code.parameters
    context[Context.FUEL] = FUEL
    with code.given(context[Context.PARENT]):
        code.give(context[Context.PARENT].watch(Context.STOP))
    code.run("@attend", context)
    code.end(context.watch(Context.STOP))


def _work(module: Module) -> None:
    """work(context, seat number) runs tasks of the seat's job until none is left, or one has failed."""
    code = Routine(module, "work", 2)
    (context, number), team = code.parameters, _team(code)
    own = _seat(team, number)
    # A worker with one task ends last, and a look at the other seats would only delay its answer.
    helps = number.equals(0) | (own[Seat.COUNT] > 1)
    with code.each(0, (own[Seat.SIZE] - 1) * helps + 1) as distance:
        seat, is_other = _seat(team, (number + distance) % own[Seat.SIZE]), distance.differs(0)
        with code.forever() as done:
            taken = seat.atomic(Seat.TAKEN, "add", is_other * (_HALF - 1) + 1)
            left = seat[Seat.COUNT] - taken % _HALF - taken // _HALF
            code.branch((left < 1).truth, done)
            task = seat[Seat.FIRST] + taken % _HALF + is_other * (left - 1)
            status = code.run(own[Seat.FUNCTION], context, own[Seat.FRAME], task)
            with code.given(status):
                # An interrupt has set a Python error, so nothing may replace it.
                stop = own[Seat.CALLER].pointer(8 * Context.STOP)
                code.do(f"cmpxchg ptr {stop}, i64 0, i64 {status} seq_cst seq_cst")
                code.give(0)
            code.branch(left.equals(1).truth, done)
    code.end()


def _worker(module: Module, x86: bool) -> None:
    code = Routine(module, "worker", 1)
    (number,) = code.parameters
    seat, context = _seat(_team(code), number), code.words(CONTEXT_WORDS)
    context[Context.SERVICES] = code.address(state(module, "services", len(Service)))
    place, callers = code.words(PLACE_WORDS), _team(code) + 8 * Team.SEATS
    code.run("memset", place, 0, 8 * PLACE_WORDS)

    def keep_off_callers_core() -> None:
        with code.given((core := callers.watch(Seat.CORE)).differs(place[Place.SEEN])):
            code.run("@keep_off", place, core)

    with code.forever():
        start = code.now()
        with code.forever() as ready:
            keep_off_callers_core()
            with code.each(0, 64):
                code.branch(seat.watch(Seat.JOB).truth, ready)
                code.pause(x86)
            waited = code.now() - start
            with code.given(waited > _GREEDY_NANOSECONDS):
                # The system may have woken this thread on the caller's core.
                code.yield_processor()
            with code.given((waited > _SPIN_NANOSECONDS) | (waited < 0)):
                seat.atomic(Seat.ASLEEP, "xchg", 1)
                # Whoever clears the flag decides: a caller that did so has also rung the bell.
                with code.given(seat.watch(Seat.JOB)):
                    code.branch(seat.atomic(Seat.ASLEEP, "xchg", 0).truth, ready)
                code.run("@wait_for", seat[Seat.BELL])
                keep_off_callers_core()
                code.leave(f"br label %{ready}")
        for line in range(3):
            code.call("void", "llvm.prefetch.p0", f"ptr {seat[Seat.FRAME].pointer(64 * line)}", *_FOR_READING)
        job = seat.atomic(Seat.JOB, "xchg", 0)
        with code.given(job):
            context[Context.PARENT], context[Context.FUEL] = seat[Seat.CALLER], FUEL
            code.run("@work", context, number)
            seat.publish(Seat.DONE, job)
    code.end()


def _parallel(module: Module, x86: bool) -> None:
    code = Routine(module, "parallel", 5)
    (context, function, frame, count, trials), team = code.parameters, _team(code)
    # Each other caller keeps a core busy, as the threads of a Dask worker do.
    free = context[Context.SERVICES][Service.THREADS] - team.atomic(Team.CALLERS, "add", 1)
    is_alone = Variable(code, team.atomic(Team.BUSY, "xchg", 1))
    with code.given(is_alone.get().equals(0) & trials.differs(0)), code.given(code.run("@goes_alone", trials)):
        team.publish(Team.BUSY, 0)
        is_alone.set(1)
    with code.given(is_alone.get()):
        # Another call has the pool, or it does not pay. The tasks are the same, so the result is too.
        with code.each(0, count) as task:
            status = code.run(function, context, frame, task)
            with code.given(status):
                team.atomic(Team.CALLERS, "sub", 1)
                code.give(status)
        team.atomic(Team.CALLERS, "sub", 1)
        code.give(0)
    with code.given((callers := team + 8 * Team.SEATS)[Seat.CORE].differs(core := placement.current_core(code))):
        callers.publish(Seat.CORE, core)
    size = count.at_most((free - 1) * (free > 0) + 1)
    with code.each(team[Team.WORKERS] + 1, size) as number:
        bell = _seat(team, number)[Seat.BELL] = code.run("@new_bell")
        with code.given(bell):
            # If no thread can be started, the others take its tasks.
            code.run("@start_thread", code.address("@worker"), number)
        team[Team.WORKERS] = number
    job = team[Team.JOBS] = team[Team.JOBS] + 1
    with code.each(0, size) as number:
        seat, first = _seat(team, number), count * number // size
        words: list[Word | int] = [function, frame, context, size, first, count * (number + 1) // size - first, 0]
        for position, word in enumerate(words, Seat.FUNCTION):
            seat[position] = word
    # Every range must be there before any worker looks at another's.
    with code.each(1, size) as number:
        _seat(team, number).publish(Seat.JOB, job)
    code.do("fence seq_cst")
    with code.each(1, size) as number:
        seat = _seat(team, number)
        with code.given(seat.watch(Seat.ASLEEP)), code.given(seat.atomic(Seat.ASLEEP, "xchg", 0)):
            code.run("@ring", seat[Seat.BELL])
    with code.given(size):
        code.run("@work", context, 0)
    with code.each(1, size) as number:
        seat = _seat(team, number)
        with code.forever() as done:
            with code.given(seat.watch(Seat.JOB)):
                code.branch(seat.atomic(Seat.JOB, "xchg", 0).truth, done)
            with code.each(0, 1024):
                code.branch(seat.watch(Seat.DONE).equals(job).truth, done)
                code.pause(x86)
            code.run("@check_in", context)
            code.yield_processor()
    team.publish(Team.BUSY, 0)
    team.atomic(Team.CALLERS, "sub", 1)
    status = context.watch(Context.STOP)
    context[Context.STOP] = 0
    code.end(status)
