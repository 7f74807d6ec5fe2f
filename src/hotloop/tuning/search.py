"""`Kernel.tune`: timing the beam search's finalists on a real call, and then the neighbours of the fastest."""

import copy
import itertools
import time
from collections.abc import Iterator
from typing import Any

from hotloop.backends.llvm.target import host_machine
from hotloop.ir import serialize
from hotloop.ir.aliases import Aliases
from hotloop.ir.interface import ArrayInput, Source
from hotloop.ir.program import Call, Store, memory_of, walk
from hotloop.runtime import codes, compiler
from hotloop.runtime.codes import Code
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.locks import compiling
from hotloop.runtime.native import thread_count
from hotloop.runtime.records import Record
from hotloop.runtime.traced import Traced, trace_call
from hotloop.runtime.variants import Variants
from hotloop.schedule.beam import Search, choices_for
from hotloop.schedule.choices import Choices, Decision
from hotloop.schedule.portfolio import finalists
from hotloop.tuning.contest import Contest

_FINALISTS = 8
# A change is not timed if the model finds every schedule that has it this much slower than the greedy one.
_HOPELESS = 1.5


def tune(kernel: Variants, arguments: tuple[Any, ...], keywords: dict[str, Any], seconds: float) -> dict[str, int]:
    """The kernel has compiled for this call already."""
    start = time.monotonic()
    traced = trace_call(kernel.__wrapped__, arguments, keywords, kernel._options)
    trial = _Trial(kernel, traced, arguments, keywords)
    first = best = trial.candidate({})
    if not trial.is_harmless:
        return dict(best.values)
    tried, (promising, hopeless) = {best.values}, _searched(kernel, traced, start + seconds / 3)
    while time.monotonic() < start + seconds:
        changes = itertools.chain(promising, _neighbours(best.decisions, hopeless))
        change = next((each for each in changes if _key(each) not in tried), None)
        if change is None:
            break
        tried.add(_key(change))
        candidate = trial.candidate(change)
        tried.add(candidate.values)
        if candidate.code.image != best.code.image and trial.beats(candidate, best, start + seconds):
            best = candidate
    if best is not first:
        key, code = kernel._key_of(traced), best.code._replace(schedule=dict(best.values))
        with compiling():
            codes.kernels.update(key, lambda known: (code, *(x for x in known if not traced.satisfies(x.guards))))
            kernel._prepare(arguments, keywords)
    return dict(best.values)


def _searched(kernel: Variants, traced: Traced, deadline: float) -> tuple[list[dict[str, int]], set[tuple[str, int]]]:
    """Return the finalists, and the changes that are hopeless."""
    with compiler.frozen_program(traced, host_machine()) as program:
        search = Search(program, host_machine(), thread_count(), dict(kernel._options.schedule or ()))
        search.run(deadline=deadline)
    slow, fast = set[tuple[str, int]](), set[tuple[str, int]]()
    for each in search.states.values():
        (slow if each.seconds > _HOPELESS * search.greedy.seconds else fast).update(each.changes)
    return [each.schedule for each in finalists(search.greedy, search.states.values(), _FINALISTS)], slow - fast


def _key(schedule: dict[str, int]) -> tuple[tuple[str, int], ...]:
    return tuple(schedule.items())


def _neighbours(decisions: list[Decision], hopeless: set[tuple[str, int]]) -> Iterator[dict[str, int]]:
    """Yield schedules that move all decisions of one kind to the next choice, and then those that move only one."""
    current, kinds = {each.name: each.value for each in decisions}, dict[str, list[Decision]]()
    for each in decisions:
        kinds.setdefault(each.kind, []).append(each)
    for group in (*kinds.values(), *([each] for each in decisions)):
        for step in (1, -1):
            places = {each: each.legal.index(each.value) + step for each in group}
            moved = {each: each.legal[k] for each, k in places.items() if 0 <= k < len(each.legal)}
            yield current | {each.name: value for each, value in moved.items() if (each.kind, value) not in hopeless}


class _Candidate:
    def __init__(self, code: Code, choices: Choices, runner: Variants) -> None:
        self.code, self.runner, self.decisions = code, runner, list(choices.made.values())
        self.values = _key({each.name: each.value for each in self.decisions})


class _Trial:
    def __init__(self, kernel: Variants, traced: Traced, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.kernel, self.traced, self.call = kernel, traced, (arguments, keywords)
        with compiling():
            program, interface = serialize.load(traced.text, traced.table)
            aliases, statements = Aliases(program.body), list(walk(program.body))
            stored = (memory_of(each.buffer) for each in statements if isinstance(each, Store))
            written = {root for memory in stored for root in aliases.roots(memory) if aliases.visible(root)}
            given = {x.memory for x in interface.steps if isinstance(x, ArrayInput) and _is_argument(x.source)}
        self.copies = bool(written)
        # A call that prints, draws random numbers or writes to a global array cannot be repeated unseen.
        self.is_harmless = written <= given and not any(isinstance(each, Call) for each in statements)
        if self.is_harmless and self.copies:
            self.is_harmless = trace_call(kernel.__wrapped__, *self.inputs(), kernel._options).text == traced.text

    def inputs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return copy.deepcopy(self.call) if self.copies else self.call

    def candidate(self, wanted: dict[str, int]) -> _Candidate:
        kernel, choices = self.kernel, choices_for(wanted | dict(self.kernel._options.schedule or ()))
        runner = Variants(kernel.__wrapped__, kernel._options, Record("candidate"))
        with compiling():
            code = compiler.build(self.traced, 0, host_machine(), choices)
            variant: Variant = codes.link(code.image, serialize.load(code.constants, self.traced.table))
            runner._add(variant, "", {})
        return _Candidate(code, choices, runner)

    def beats(self, candidate: _Candidate, best: _Candidate, deadline: float) -> bool:
        contest = Contest(1)
        while contest.winner is None and time.monotonic() < deadline:
            runner, (arguments, keywords) = (best, candidate)[contest.current].runner, self.inputs()
            start = time.perf_counter()
            runner(*arguments, **keywords)
            contest.record(time.perf_counter() - start)
        return bool(contest.winner)


def _is_argument(source: Source) -> bool:
    """Whether a deep copy of the arguments has its own copy of the object. It shares their functions."""
    return source.step == "argument" or (
        source.step == "element" and bool(source.parent and _is_argument(source.parent))
    )
