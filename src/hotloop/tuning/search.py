"""Searching schedules by timing them: coarse to fine, one decision at a time, keeping whatever is clearly faster."""

import copy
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
from hotloop.runtime.records import Record
from hotloop.runtime.traced import Traced, trace_call
from hotloop.runtime.variants import Variants
from hotloop.schedule.choices import Choices, Decision

# A candidate must take less than this share of the best time. Smaller gains are mostly noise.
_CLEARLY = 0.95
_TIMED_SECONDS = 0.02


def tune(kernel: Variants, arguments: tuple[Any, ...], keywords: dict[str, Any], seconds: float) -> dict[str, int]:
    """The kernel has compiled for this call already."""
    deadline = time.monotonic() + seconds
    traced = trace_call(kernel.__wrapped__, arguments, keywords, kernel._options)
    trial = _Trial(kernel, traced, arguments, keywords)
    first = best = trial.candidate({})
    tried = {best.values}
    while trial.is_harmless and time.monotonic() < deadline:
        change = next((each for each in _neighbours(best.decisions) if _key(each) not in tried), None)
        if change is None:
            break
        tried.add(_key(change))
        candidate = trial.candidate(change)
        tried.add(candidate.values)
        if candidate.code.image != best.code.image and trial.ratio(candidate, best) < _CLEARLY:
            best = candidate
    if best is not first:
        key, code = kernel._key_of(traced), best.code
        with compiling():
            codes.kernels.update(key, lambda known: (code, *(x for x in known if not traced.satisfies(x.guards))))
            kernel._prepare(arguments, keywords)
    return dict(best.values)


def _key(schedule: dict[str, int]) -> tuple[tuple[str, int], ...]:
    return tuple(schedule.items())


def _neighbours(decisions: list[Decision]) -> Iterator[dict[str, int]]:
    """Yield schedules that move all decisions of one kind to the next choice, and then those that move only one."""
    current, kinds = {each.name: each.value for each in decisions}, dict[str, list[Decision]]()
    for each in decisions:
        kinds.setdefault(each.name.partition(".")[2], []).append(each)
    for group in (*kinds.values(), *([each] for each in decisions)):
        for step in (1, -1):
            places = {each: each.legal.index(each.value) + step for each in group}
            yield current | {each.name: each.legal[k] for each, k in places.items() if 0 <= k < len(each.legal)}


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
        def answer(decision: Decision) -> int:
            value = pinned.get(decision.name, wanted.get(decision.name))
            return value if value in decision.legal else decision.greedy

        kernel, choices, pinned = self.kernel, Choices(otherwise=answer), dict(self.kernel._options.schedule or ())
        runner = Variants(kernel.__wrapped__, kernel._options, Record("candidate"))
        with compiling():
            code = compiler.build(self.traced, 0, host_machine(), choices)
            variant: Variant = codes.link(code.image, serialize.load(code.constants, self.traced.table))
            runner._add(variant, "", {})
        return _Candidate(code, choices, runner)

    def ratio(self, candidate: _Candidate, best: _Candidate) -> float:
        """They take turns, so that a slow spell hits both."""
        least = [float("inf")] * 2
        for side in (0, 1) * 3:
            end = time.perf_counter() + _TIMED_SECONDS
            while time.perf_counter() < end:
                arguments, keywords = self.inputs()
                start = time.perf_counter()
                (candidate, best)[side].runner(*arguments, **keywords)
                least[side] = min(least[side], time.perf_counter() - start)
        return least[0] / least[1]


def _is_argument(source: Source) -> bool:
    """Whether a deep copy of the arguments has its own copy of the object. It shares their functions."""
    return source.step == "argument" or (
        source.step == "element" and bool(source.parent and _is_argument(source.parent))
    )
