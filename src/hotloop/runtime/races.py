"""A contest of codes on the user's own calls, each of which runs once as it would anyway.

All the entrants give the same bits, so only the time tells which one served.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hotloop.diagnostics import note
from hotloop.runtime import codes
from hotloop.runtime.codes import Codes
from hotloop.runtime.dispatcher import Meter, Variant
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.watcher import Sample, Sampler, Values

if TYPE_CHECKING:
    from hotloop.runtime.contest import Contest
    from hotloop.runtime.searcher import Searcher

# After so many calls in a row that are unlike those being timed, the contest ends undecided.
_MOST_UNLIKE_CALLS = 64
# Takes the finished contest, the winner's variant, and what they were timed on.
Verdict = Callable[["Contest", Variant, str], None]


class Race:
    """The entrant whose turn it is stands before the variant that has `meter`. The first entrant is that one's code.

    Call its methods with the compiler's lock held.
    """

    def __init__(
        self,
        searcher: Searcher,
        entrants: Codes,
        values: Values,
        meter: Any,
        samples: list[Sample],
        conclude: Verdict,
    ) -> None:
        from hotloop.runtime import background
        from hotloop.runtime.contest import Contest

        self.searcher, self.entrants, self.values, self.meter, self.samples = searcher, entrants, values, meter, samples
        self.conclude, self.sizes = conclude, codes.sizes_in(searcher.general, samples[-1].parameters)
        self.contest, self.unlike_calls, self.is_over = Contest(len(entrants) - 1), 0, False
        self.variants = [searcher.link(code, values, _Timer(self, k)) for k, code in enumerate(entrants)]
        self.serving: Variant | None = None
        background.when_settling(self.rehearse)

    def advance(self) -> None:
        if self.is_over or self.contest.winner is not None:
            self.finish(self.contest, "calls")
        elif self.unlike_calls > _MOST_UNLIKE_CALLS or not self.serve(self.variants[self.contest.current]):
            self.finish(None, "")

    def serve(self, variant: Variant | None) -> bool:
        owner = self.searcher.owner()
        if owner is None or variant is self.serving:
            return owner is not None
        if self.serving:
            owner._remove(self.serving.meter)
        self.serving = variant
        return variant is not None and owner._put_before(self.meter, variant)

    def finish(self, contest: Contest | None, timed_on: str) -> None:
        if self.is_over:
            return
        self.serve(None)
        self.is_over = True
        if contest:
            self.conclude(contest, self.variants[contest.winner or 0], timed_on)
        self.variants.clear()

    def rehearse(self) -> None:
        """The user is waiting, and so makes no calls. If this fails, the calls after it decide."""
        from hotloop.runtime import background
        from hotloop.runtime.rehearsal import rehearse

        layout, images = self.searcher.general.layout, [each.image for each in self.entrants]
        if not layout or self.is_over or self.searcher.owner() is None:
            return
        try:
            contest = rehearse(images, layout, self.samples[-1].parameters, min(x.seconds for x in self.samples))
        except background.Failed as reason:
            note(f"{self.searcher.name}: its rival codes wait for calls to be timed on, as {reason}")
            return
        with background.unless_exiting():
            self.finish(contest, "arrays of their own")


class _Timer(Sampler):
    """The observer of one contestant. It sees every call, and counts it as one of the base's."""

    def __init__(self, race: Race, number: int) -> None:
        super().__init__(race.searcher.general.watched)
        self.race, self.number, self.counted = race, number, 0

    def consider(self, sample: Sample) -> int:
        race, launches = self.race, int(self.meter[Meter.LAUNCHES])
        race.meter[Meter.LAUNCHES] += launches - self.counted
        self.counted = launches
        # A call never waits for the compiler, whose work would spoil its time anyway.
        if compiler_lock.acquire(blocking=False):
            try:
                if race.contest.winner is None and race.contest.current == self.number:
                    is_like = codes.sizes_in(race.searcher.general, sample.parameters) == race.sizes
                    is_like &= all(x is None or x == y for x, y in zip(race.values, sample.values, strict=True))
                    race.unlike_calls = 0 if is_like else race.unlike_calls + 1
                    if is_like:
                        race.contest.record(sample.seconds)
                race.advance()
            finally:
                compiler_lock.release()
        return 1
