"""`Kernel.tune` and `Kernel.borrow`: which schedules are timed on a real call, and keeping the fastest."""

import itertools
import math
import statistics
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from hotloop.backends.llvm.target import host_machine
from hotloop.cache.database import Database, Row, Unavailable
from hotloop.cache.tunings import LAST_TIME, MOST_ITEMS, THOROUGH, Tuning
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
_LOAN_ROUNDS = 5
# A change is not timed if the model finds every schedule that has it this much slower than the greedy one.
_HOPELESS = 1.5
# The shares of the budget that are kept to confirm the winner, and for the last step of that.
_CONFIRMING, _MEASURING = 0.2, 0.05
# A change must be worth this factor to stay.
_SLIGHT = 1.015


class Outcome(NamedTuple):
    """`timed` counts the rivals of the schedule that served, and `turns` all timings. `remark` says why none was."""

    schedule: dict[str, int]
    timed: int = 0
    turns: int = 0
    gain: float = 1.0
    distance: float | None = None
    remark: str = ""
    is_greedy: bool = True
    can_be_timed: bool = True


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
            return Outcome(tuner.best.schedule, remark=f"not tuned: {tuner.trial.obstacle}", can_be_timed=False)
        if not any(len(each.legal) > 1 for each in tuner.trial.greedy.decisions):
            # A call with the wrong arguments compiles to little more than its error, which this raises.
            tuner.trial.seconds_of(tuner.trial.greedy)
            return Outcome(tuner.best.schedule, remark="not tuned: it has no decisions to tune")
        try:
            tuner.borrow() if borrows else tuner.search()
        except KeyboardInterrupt as interrupt:
            # The compiler's own frames would bury the user's line.
            raise interrupt.with_traceback(None) from None
        finally:
            # After Ctrl-C too. That a few rivals were no better says little, and as a record it would bar loans.
            if tuner.best is not tuner.first or tuner.timed >= (1 if tuner.has_tried_all else THOROUGH):
                tuner.keep()
    return tuner.outcome()


class _Tuner:
    def __init__(self, trial: Trial, budget: Budget) -> None:
        self.trial, self.budget, self.kernel, self.subject = trial, budget, trial.kernel, trial.subject
        with trial.session(), compiling():
            serving = self._follow_database()
        self.first = self.best = trial.candidate(wanting(serving)) if serving else trial.greedy
        self.seen, self.timed, self.has_tried_all = {self.best.identity}, 0, False
        # How many times as fast as the greedy schedule the best is, as far as that has been measured.
        self.gain = self._stored_gain() if serving else 1.0

    def _stored_gain(self) -> float:
        known = list(advice.unsaved)
        with compiler_lock, suppress(Unavailable):
            known += Database().tunings_of(self.subject.program, self.subject.hardware)
        return next((each.gain for each in known if each.schedule == self.first.changes), 1.0)

    def _follow_database(self) -> dict[str, int] | None:
        """Return the changes that the database has for this call, and have the kernel follow it."""
        kernel, (arguments, keywords) = self.kernel, self.trial.call
        lineages = [(each, each.lineage) for each in kernel._variants if each.lineage]
        stale = [x for x, lineage in lineages if not advice.is_current(lineage.general, kernel._options.target)]
        kernel._keep(tuple(x for x in kernel._variants if not any(x is each for each in stale)))
        if not kernel._serving(arguments, keywords):
            kernel._prepare(arguments, keywords)
        variant = kernel._serving(arguments, keywords)
        return variant.lineage.general.tuned if variant and variant.lineage else None

    def challenge(self, rivals: list[Candidate], rounds: int | None = None) -> None:
        rivals = list({each.identity: each for each in rivals if each.identity not in self.seen}.values())
        self.seen.update(each.identity for each in rivals)
        contest, entrants = Contest(len(rivals), rounds), [self.best, *rivals]
        if rivals and self.trial.race(entrants, contest, self.budget.goes_on):
            self.best, self.timed = entrants[contest.winner or 0], self.timed + len(rivals)
            self.gain = self.gain * contest.gain if self.best.changes else 1.0
            self.budget.status = f"{self.timed} timed, about {self.gain:.2f}x the greedy schedule"

    def lead_over(self, other: Candidate) -> float | None:
        """Return how many times as fast the best is. A contest that picks a winner overstates that."""
        contest = Contest(1, keeps_all=True)
        has_ended = self.trial.race([self.best, other], contest, self.budget.goes_on)
        return statistics.median(contest.ratios[1]) if has_ended else None

    def confirm(self) -> None:
        """Take back each kind of change that gains nothing, as it would mislead a borrower. Then measure the rest."""
        for kind in dict.fromkeys(each.kind for each in self.best.decisions if each.value != each.greedy):
            kept = {x.name: x.value for x in self.best.decisions if x.value != x.greedy and x.kind != kind}
            if kept and self.budget.has_left(_MEASURING):
                simpler = self.trial.candidate(wanting(kept))
                if (self.lead_over(simpler) or math.inf) < _SLIGHT:
                    self.best = simpler
        if self.best.changes and (gain := self.lead_over(self.trial.greedy)):
            self.best, self.gain = (self.best, gain) if gain >= _SLIGHT else (self.trial.greedy, 1.0)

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
        while self.budget.has_left(_CONFIRMING if self.best.changes else 0):
            options = itertools.chain(promising, _neighbours(self.best.decisions, hopeless))
            wanted = next((each for each in options if frozenset(each.items()) not in tried), None)
            if wanted is None:
                self.has_tried_all = True
                break
            candidate = self.trial.candidate(wanting(wanted))
            tried.update(frozenset(each.items()) for each in (wanted, candidate.changes))
            self.challenge([candidate])
        self.confirm()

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
                warnings.warn(f"this tuning serves only this process: {error}", RuntimeWarning, stacklevel=6)
            self._follow_database()
        client.exchange_soon(at_once=True)

    def outcome(self) -> Outcome:
        distance = max((each for each in self.best.distances or () if each is not None), default=None)
        reason = "there was nothing to try" if self.budget.left() else "the time was too short"
        remark = "" if self.timed else f"not tuned: {reason}"
        return Outcome(
            self.best.schedule, self.timed, self.trial.turns, self.gain, distance, remark, not self.best.changes
        )


def _neighbours(decisions: list[Decision], hopeless: set[tuple[str, int]]) -> Iterator[dict[str, int]]:
    """Yield changes that move all decisions of one kind, then only one, and then two kinds: the least moves first."""
    kinds = dict[str, list[Decision]]()
    for each in decisions:
        kinds.setdefault(each.kind, []).append(each)

    def moves(groups: Iterable[list[Decision]]) -> Iterator[tuple[int, dict[Decision, int]]]:
        for group in groups:
            longest = max(len(each.legal) for each in group)
            for step in (sign * far for far in range(1, longest) for sign in (1, -1)):
                places = {each: each.legal.index(each.value) + step for each in group}
                moved = {x: x.legal[k] for x, k in places.items() if 0 <= k < len(x.legal)}
                if moved := {x: value for x, value in moved.items() if (x.kind, value) not in hopeless}:
                    yield abs(step), moved

    whole = list(moves(kinds.values()))
    # Some changes pay only together, such as another order of two loops and tiles over them.
    pairs = ((a + b, x | y) for (a, x), (b, y) in itertools.combinations(whole, 2) if x.keys().isdisjoint(y))
    for options in (whole, moves([each] for each in decisions), pairs):
        for _, moved in sorted(options, key=lambda each: each[0]):
            values = {each: each.value for each in decisions} | moved
            yield {each.name: value for each, value in values.items() if value != each.greedy}
