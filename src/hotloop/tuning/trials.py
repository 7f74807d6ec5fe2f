"""Compiling one call under several schedules, and timing those on copies of its arguments."""

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np

from hotloop.backends.llvm.target import host_machine
from hotloop.errors import DeviceError
from hotloop.ir import serialize
from hotloop.ir.aliases import Aliases
from hotloop.ir.interface import ArrayInput, Source
from hotloop.ir.program import Call, Program, Store, memory_of, walk
from hotloop.runtime import advice, codes, compiler
from hotloop.runtime.contest import Contest
from hotloop.runtime.locks import compiling
from hotloop.runtime.records import Record
from hotloop.runtime.traced import trace_call
from hotloop.runtime.variants import Variants
from hotloop.schedule.choices import Choices, Decision, wanting
from hotloop.tuning.transfer import Subject

Answer = Callable[[Decision], int]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Noting(Choices):
    """It keeps the program. With a device, `of_device` are the decisions made before the host's part began."""

    program: Program | None = None
    of_device: list[Decision] | None = None

    def begin(self, program: Program) -> None:
        if self.program:
            self.of_device = list(self.made.values())
        self.program = self.program or program


class Candidate:
    """`decisions` are those that can be tuned. `seconds` has the times of its calls."""

    def __init__(self, choices: _Noting, runner: Variants, identity: object) -> None:
        pinned = dict(runner._options.schedule or ())
        own = choices.made.values() if choices.of_device is None else choices.of_device
        self.decisions = [each for each in own if each.name not in pinned]
        self.changes = {each.name: each.value for each in self.decisions if each.value != each.greedy}
        assert choices.program
        self.schedule, self.runner, self.identity = (
            choices.program.assumptions.stamp | choices.schedule,
            runner,
            identity,
        )
        self.seconds: list[float] = []
        self.distances: Sequence[float | None] | None = None


class Trial:
    """On a device, `kernel` is the host's part. If the call cannot be timed, `obstacle` says why."""

    def __init__(self, kernel: Variants, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.kernel, self.call, self.options = kernel, (arguments, keywords), kernel._options
        self.turns = 0
        with self.session(), compiling():
            self.traced = trace_call(kernel.__wrapped__, arguments, keywords, self.options)
            self.written, self.obstacle = self._effects()
            self.greedy, program = self._build(wanting({}))
            pinned = None if self.options.schedule is None else sorted(self.options.schedule)
            self.subject = Subject.of(program, advice.hardware_of(self.options.target), pinned)
        if self.written and not self._has_like_copies():
            self.obstacle = "it writes to arguments that cannot be copied as they are"

    def session(self) -> AbstractContextManager[Any]:
        if not self.options.target:
            return nullcontext()
        from hotloop.runtime.gpu.contexts import open_contexts
        from hotloop.runtime.gpu.sessions import Session

        return Session(open_contexts(self.options.device))

    def _effects(self) -> tuple[list[Source], str]:
        """Return where the caller's arrays are that the call writes, and why it cannot be repeated unseen."""
        program, interface = serialize.load(self.traced.text, self.traced.table)
        aliases, statements = Aliases(program.body), list(walk(program.body))
        if any(isinstance(each, Call) for each in statements):
            return [], "it calls Python or a library, or draws random numbers"
        stored = (memory_of(each.buffer) for each in statements if isinstance(each, Store))
        written = {root for memory in stored for root in aliases.roots(memory) if aliases.visible(root)}
        inputs = [each for each in interface.steps if isinstance(each, ArrayInput) and each.memory in written]
        if written - {each.memory for each in inputs} or not all(each.source.is_given for each in inputs):
            return [], "it writes to an array that is not among its arguments"
        return [each.source for each in inputs], ""

    def _has_like_copies(self) -> bool:
        """A deep copy may fail, and shares what belongs to a class or a function."""
        with suppress(Exception), self.session():
            copies = self._arguments()
            shares = (np.may_share_memory(_reached(x, copies), _reached(x, self.call)) for x in self.written)
            return (
                not any(shares) and trace_call(self.kernel.__wrapped__, *copies, self.options).text == self.traced.text
            )
        return False

    def _arguments(self) -> Arguments:
        if not self.written:
            return self.call
        made: dict[int, Any] = {}
        # A deep copy would close the gaps in a view, which other code then serves.
        for view in (*self.call[0], *self.call[1].values()):
            if type(view) is np.ndarray and type(base := view.base) is np.ndarray and not view.flags.forc:
                if base.flags.forc:
                    memory, offset = copy.deepcopy(base, made).ravel("K"), view.ctypes.data - base.ctypes.data
                    made[id(view)] = np.ndarray(view.shape, view.dtype, memory, offset, view.strides)
        return copy.deepcopy(self.call, made)

    def candidate(self, answer: Answer) -> Candidate:
        with compiling():
            return self._build(answer)[0]

    def _build(self, answer: Answer) -> tuple[Candidate, Program]:
        pinned = dict(self.options.schedule or ())
        choices = _Noting(otherwise=lambda each: (wanting(pinned) if each.name in pinned else answer)(each))
        code = compiler.build(self.traced, 0, host_machine(), choices)
        runner = Variants(self.kernel.__wrapped__, self.options, Record("candidate"))
        runner._add(codes.link(code.image, serialize.load(code.constants, self.traced.table)), "", {})
        assert choices.program
        # A device's kernels are among the constants.
        return Candidate(choices, runner, (code.image, code.constants)), choices.program

    def seconds_of(self, candidate: Candidate) -> float:
        """On a device only the launches count, since the copies are the same for any schedule."""
        arguments, keywords = self._arguments()
        if not self.options.target:
            start = time.perf_counter()
            result = candidate.runner(*arguments, **keywords)
            seconds = time.perf_counter() - start
            del result
            return seconds
        from hotloop.runtime.gpu.contexts import timing_launches

        with timing_launches() as launches, self.session():
            candidate.runner(*arguments, **keywords)
        return sum(launches)

    def race(self, entrants: Sequence[Candidate], contest: Contest, goes_on: Callable[[], bool]) -> bool:
        """Run a contest while it `goes_on`. Return whether it came to a verdict."""
        times: list[list[float]] = [[] for _ in entrants]
        while contest.winner is None and goes_on():
            number = contest.current
            try:
                seconds = max(self.seconds_of(entrants[number]), 1e-9)
            except DeviceError:
                # A group may need more registers than the device has, which only the launch tells.
                if entrants[number] is self.greedy:
                    raise
                seconds = 1e6
            times[number].append(seconds)
            contest.record(seconds)
        self.turns += contest.turns
        for entrant, own in zip(entrants, times, strict=True):
            entrant.seconds = own or entrant.seconds
        return contest.winner is not None


def _reached(source: Source, call: Arguments) -> Any:
    return source.follow({source.root: (*call[0], *call[1].values())[source.root.key]})
