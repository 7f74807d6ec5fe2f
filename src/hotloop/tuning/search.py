"""`Kernel.tune` and `Kernel.borrow`: which schedules are timed on a real call, and keeping the fastest."""

import itertools
import statistics
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from hotloop.backends.llvm.target import host_machine
from hotloop.cache.database import Database, Row, Unavailable
from hotloop.cache.tunings import LAST_TIME, MOST_ITEMS, Tuning
from hotloop.runtime import advice, client, compiler
from hotloop.runtime.contest import Contest
from hotloop.runtime.locks import compiler_lock, compiling
from hotloop.runtime.variants import Variants
from hotloop.schedule.beam import Search
from hotloop.schedule.choices import Decision, wanting
from hotloop.schedule.portfolio import finalists
from hotloop.tuning.progress import Budget
from hotloop.tuning.transfer import LOANS, loans_for
from hotloop.tuning.trials import Candidate, Trial

_FINALISTS = 8
# A borrowed schedule has won elsewhere, and so gets by with fewer rounds.
_LOAN_ROUNDS = 4
# A change is not timed if the model finds every schedule that has it this much slower than the greedy one.
_HOPELESS = 1.5


class Outcome(NamedTuple):
    """`timed` counts the rivals of the schedule that served, and `turns` all timings. `remark` says why none was."""

    schedule: dict[str, int]
    timed: int = 0
    turns: int = 0
    gain: float = 1.0
    distance: float | None = None
    remark: str = ""
    is_greedy: bool = True


def tune(
    kernel: Variants, arguments: tuple[Any, ...], keywords: dict[str, Any], seconds: float, *, borrows: bool = False
) -> Outcome:
    """On a device, `kernel` is the host's part. With `borrows`, only what the database lends is timed."""
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise ValueError(f"seconds must be a number that is not negative, not {seconds!r}")
    with Budget(kernel._record.name, seconds) as budget:
        # A damaged database is reported before any time is spent. A fork waits for the lock.
        with compiler_lock, suppress(Unavailable):
            Database().verify()
        tuner = _Tuner(Trial(kernel, arguments, keywords), budget)
        if tuner.trial.obstacle:
            return Outcome(tuner.best.schedule, remark=tuner.trial.obstacle)
        try:
            tuner.borrow() if borrows else tuner.search()
        finally:
            # After Ctrl-C too. That nothing borrowed was better says little about the greedy schedule.
            if tuner.best is not tuner.first or (tuner.timed and not borrows):
                tuner.keep()
    return tuner.outcome()


class _Tuner:
    def __init__(self, trial: Trial, budget: Budget) -> None:
        self.trial, self.budget, self.kernel, self.subject = trial, budget, trial.kernel, trial.subject
        with trial.session(), compiling():
            serving = self._serving()
        self.first = self.best = trial.candidate(wanting(serving)) if serving else trial.greedy
        self.seen, self.timed = {self.best.identity}, 0
        # How many times as fast as the greedy schedule the best is, as far as that has been measured.
        self.gain = 1.0

    def _serving(self) -> dict[str, int] | None:
        """Return the changes that the database has for this call, and have the kernel follow it."""
        kernel, (arguments, keywords) = self.kernel, self.trial.call
        lineages = [(each, each.lineage) for each in kernel._variants if each.lineage]
        stale = [x for x, lineage in lineages if not advice.is_current(lineage.general, kernel._options.target)]
        kernel._keep(tuple(x for x in kernel._variants if not any(x is each for each in stale)))
        if not any(each.accepts(arguments, keywords) for each in kernel._variants):
            kernel._prepare(arguments, keywords)
        found = (x.lineage.general.tuned for x in kernel._variants if x.lineage and x.accepts(arguments, keywords))
        return next(found, None)

    def challenge(self, rivals: list[Candidate], contest_rounds: int | None = None) -> None:
        rivals = list({each.identity: each for each in rivals if each.identity not in self.seen}.values())
        self.seen.update(each.identity for each in rivals)
        contest, entrants = Contest(len(rivals), contest_rounds), [self.best, *rivals]
        if rivals and (ratios := self.trial.race(entrants, contest, self.budget.goes_on)):
            assert contest.winner is not None
            if self.trial.greedy in rivals:
                self.gain = ratios[entrants.index(self.trial.greedy)]
            self.best, self.gain = entrants[contest.winner], self.gain / ratios[contest.winner]
            self.timed += len(rivals)
            self.budget.status = f"{self.timed} timed, {self.gain:.2f}x the greedy schedule"

    def borrowed(self) -> list[Candidate]:
        tunings, found = list(advice.unsaved), dict[object, Candidate]()
        with compiler_lock, suppress(Unavailable):
            tunings += Database().lenders(self.subject.hardware)
        for loan in loans_for(self.subject, self.trial.greedy.decisions, tunings):
            if len(found) == LOANS or not self.budget.goes_on():
                break
            candidate = self.trial.candidate(loan.answer)
            candidate.distances = loan.distances
            if candidate.changes and candidate.identity not in self.seen:
                found.setdefault(candidate.identity, candidate)
        return list(found.values())

    def borrow(self) -> None:
        rivals = self.borrowed()
        # With no lender, the cost model has the last word.
        for wanted in () if rivals or not self.budget.goes_on() else self.modelled(LOANS)[0]:
            rivals += [self.trial.candidate(wanting(wanted))] if self.budget.goes_on() else []
        self.challenge([self.trial.greedy, *rivals], _LOAN_ROUNDS)

    def search(self) -> None:
        self.challenge([self.trial.greedy])
        self.challenge(self.borrowed())
        tried, (promising, hopeless) = {frozenset(self.best.changes.items()), frozenset()}, self.modelled(_FINALISTS)
        while self.budget.goes_on():
            options = itertools.chain(promising, _neighbours(self.best.decisions, hopeless))
            wanted = next((each for each in options if frozenset(each.items()) not in tried), None)
            if wanted is None:
                break
            candidate = self.trial.candidate(wanting(wanted))
            tried.update(frozenset(each.items()) for each in (wanted, candidate.changes))
            self.challenge([candidate])

    def modelled(self, count: int) -> tuple[list[dict[str, int]], set[tuple[str, int]]]:
        """Return the beam search's finalists, and the changes that are hopeless. The model knows only the CPU."""
        options = self.kernel._options
        if options.target or not self.budget.goes_on():
            return [], set()
        with compiler.frozen_program(self.trial.traced, host_machine()) as program:
            search = Search(program, host_machine(), self.subject.hardware.threads, dict(options.schedule or ()))
            search.run(deadline=time.monotonic() + self.budget.left() / 3)
        slow, fast = set[tuple[str, int]](), set[tuple[str, int]]()
        for each in search.states.values():
            (slow if each.seconds > _HOPELESS * search.greedy.seconds else fast).update(each.changes)
        chosen = finalists(search.greedy, search.states.values(), count)
        return [{name: x.value for name, x in y.decisions.items() if x.value != x.greedy} for y in chosen], slow - fast

    def keep(self) -> None:
        best, (hardware, program, sizes, nests), database = self.best, self.subject, Database()
        described = self.subject.described(best.decisions, best.distances or [None] * len(nests))[:MOST_ITEMS]
        seconds, changes = statistics.median(best.seconds), dict(itertools.islice(best.changes.items(), MOST_ITEMS))
        figures = seconds, seconds * (self.gain if changes else 1), self.timed, round(time.time(), 3)
        tuning = Tuning(hardware, program, sizes, changes, described, *figures)
        with self.trial.session(), compiling():
            try:
                # It must count as the newest, whatever other machines' clocks said.
                times = (min(each.time + 0.001, LAST_TIME) for each in database.tunings_of(program, hardware))
                database.add([Row(tuning._replace(time=max([tuning.time, *times])), self.kernel._record.name)])
            except Unavailable as error:
                advice.unsaved.insert(0, tuning)
                warnings.warn(f"this tuning serves only this process: {error}", RuntimeWarning, stacklevel=4)
            self._serving()
        client.exchange_soon(at_once=True)

    def outcome(self) -> Outcome:
        distance = max((each for each in self.best.distances or () if each is not None), default=None)
        remark = "" if self.timed else "there was nothing to try" if self.budget.left() else "the time was too short"
        return Outcome(
            self.best.schedule, self.timed, self.trial.turns, self.gain, distance, remark, not self.best.changes
        )


def _neighbours(decisions: list[Decision], hopeless: set[tuple[str, int]]) -> Iterator[dict[str, int]]:
    """Yield changes that move all decisions of one kind, and then only one: to the next choices, then to the others."""
    kinds = dict[str, list[Decision]]()
    for each in decisions:
        kinds.setdefault(each.kind, []).append(each)
    whole, single = list(kinds.values()), [[each] for each in decisions]
    far = [sign * step for step in range(2, max((len(x.legal) for x in decisions), default=0)) for sign in (1, -1)]
    for groups, steps in ((whole, [1, -1]), (whole, far), (single, [1, -1]), (single, far)):
        for step, group in itertools.product(steps, groups):
            places = {each: each.legal.index(each.value) + step for each in group}
            moved = {each: each.legal[k] for each, k in places.items() if 0 <= k < len(each.legal)}
            values = {x: x.value for x in decisions} | {x: k for x, k in moved.items() if (x.kind, k) not in hopeless}
            yield {each.name: value for each, value in values.items() if value != each.greedy}
