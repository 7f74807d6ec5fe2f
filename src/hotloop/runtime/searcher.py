"""The searched schedules of one general code: asking for finalists, timing them, and finding the winners again.

Finalists are timed on the user's own calls, each of which runs once as it would anyway. Any
schedule gives the same bits, so only the time tells which one served.
"""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hotloop.cache.database import Database
from hotloop.diagnostics import dump_folder, note
from hotloop.ir import serialize
from hotloop.ir.serialize import Table
from hotloop.runtime import codes
from hotloop.runtime.codes import Code, Codes
from hotloop.runtime.dispatcher import Meter, Variant
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.watcher import Sample, Sampler, Values

if TYPE_CHECKING:
    from hotloop.runtime.contest import Contest
    from hotloop.runtime.variants import Variants

MOST_SEARCHES = 4
# A low priority on a busy machine stretches the few seconds of a search.
_LONGEST_SEARCH = 900.0
# After so many calls in a row whose sizes are not those being timed, the contest ends undecided.
_MOST_UNLIKE_CALLS = 64


class Searcher:
    """It does not keep its kernel alive. `key` is the general code's in `codes.kernels`."""

    def __init__(self, owner: Variants, key: tuple[str, ...], general: Code, table: Table, name: str) -> None:
        self.owner, self.key, self.general, self.table, self.name = weakref.ref(owner), key, general, table, name

    def key_of(self, values: Values, integers: Sequence[int], what: str) -> tuple[str, ...]:
        return (*self.key, self.general.tag, repr((tuple(values), tuple(integers))), what)

    def link(self, code: Code, values: Values, observer: Sampler | None = None) -> Variant:
        # The loops of a specialized variant are not those that `explain` names.
        schedule = None if any(each is not None for each in values) else code.schedule
        variant = codes.link(code.image, serialize.load(code.constants, self.table), observer, schedule)
        return variant._replace(lineage=codes.Lineage(self.key, self.general, code, values))

    def load_best(self, base: Variant, values: Values, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Put before `base`, which folds `values`, the winner that an earlier process found for a call like this."""
        for folded, magnitudes in self.general.searched:
            found = codes.schedules.get(self.key_of(values, magnitudes, "winner")) if tuple(folded) == values else None
            if found and (variant := self.link(found[0], values)).accepts(arguments, keywords):
                self.install(variant, base.meter)
                return

    def install(self, winner: Variant, meter: Any) -> None:
        """It takes its base's meter and observer, since to the user the two are one variant."""
        if (owner := self.owner()) and (base := owner._with_meter(meter)):
            owner._put_before(meter, winner._replace(constants=(*base.constants[:2], *winner.constants[2:])))

    def request(self, base: Code, values: Values, meter: Any, samples: list[Sample]) -> bool:
        """Have `base` searched for calls like `samples`. Return whether another request could be granted."""
        owner = self.owner()
        if owner is None or owner._record.searches >= MOST_SEARCHES:
            return False
        owner._record.searches += 1
        codes.background().submit(functools.partial(self.search, base, values, meter, samples), last=True)
        return True

    def search(self, base: Code, values: Values, meter: Any, samples: list[Sample]) -> None:
        from hotloop.backends.llvm.target import host_machine
        from hotloop.runtime import background, native

        [(sizes, _)] = Counter(codes.sizes_in(self.general, x.parameters) for x in reversed(samples)).most_common(1)
        like = [each for each in samples if codes.sizes_in(self.general, each.parameters) == sizes]
        magnitudes = tuple(map(codes.magnitude, sizes))

        def build(_: Codes | None) -> Codes:
            threads, words = native.thread_count(), like[-1].parameters.hex()
            job = self.general.frozen, self.table.descriptions, words, values, host_machine()
            function = "hotloop.tuning.finalists:build_finalists"
            return codes.unpack(background.run(function, threads, *job, seconds=_LONGEST_SEARCH))

        if self.owner() is None:
            return
        winner = None if dump_folder() else codes.schedules.get(self.key_of(values, magnitudes, "winner"))
        # That nothing was faster holds only until the database has more to lend.
        stamp = Database().stamp()
        if winner is None and not dump_folder():
            winner = codes.schedules.get(self.key_of(values, magnitudes, f"no winner {stamp}"))
        if winner is not None:
            with background.unless_exiting():
                for code in winner:
                    self.install(self.link(code, values), meter)
            return
        # A finalist may assume anything of the integers, and a rehearsal tests no guards.
        key = self.key_of(values, codes.sizes_in(self.general, like[-1].parameters, all_integers=True), stamp)
        finalists = build(None) if dump_folder() else codes.schedules.obtain(key, build)[0]
        with background.unless_exiting():
            _Race(self, (base, *finalists), values, meter, like, key).advance()

    def remember(self, values: Values, magnitudes: tuple[int, ...], winner: Codes, finalists: tuple[str, ...]) -> None:
        def change(code: Code) -> Code:
            others = (each for each in code.searched if tuple(map(tuple, each)) != (values, magnitudes))
            searched = [(values, magnitudes), *others][: 2 * MOST_SEARCHES]
            return code._replace(searched=searched) if code.tag == self.general.tag and code.frozen else code

        codes.schedules.store(
            self.key_of(values, magnitudes, "winner" if winner else f"no winner {finalists[-1]}"), winner
        )
        codes.schedules.remove(finalists)
        if winner:
            codes.kernels.update(self.key, lambda known: tuple(map(change, known)))


class _Race:
    """A contest on real calls. The contestant whose turn it is stands before the variant that has `meter`.

    Call its methods with the compiler's lock held.
    """

    def __init__(
        self,
        searcher: Searcher,
        entrants: Codes,
        values: Values,
        meter: Any,
        samples: list[Sample],
        key: tuple[str, ...],
    ) -> None:
        from hotloop.runtime import background
        from hotloop.runtime.contest import Contest

        self.searcher, self.entrants, self.values, self.meter, self.samples = searcher, entrants, values, meter, samples
        self.key, self.sizes = key, codes.sizes_in(searcher.general, samples[-1].parameters)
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
        from hotloop.runtime import background

        if self.is_over:
            return
        self.serve(None)
        self.is_over, searcher = True, self.searcher
        if contest:
            winner = (self.entrants[contest.winner],) if contest.winner else ()
            if contest.winner:
                searcher.install(self.variants[contest.winner], self.meter)
            verdict = f"one is {contest.gain:.2f} times as fast, and serves" if winner else "none is clearly faster"
            note(f"{searcher.name}: of {len(self.entrants) - 1} searched schedules timed on {timed_on}, {verdict}")
            magnitudes = tuple(map(codes.magnitude, self.sizes))
            background.submit(functools.partial(searcher.remember, self.values, magnitudes, winner, self.key))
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
            note(f"{self.searcher.name}: its searched schedules wait for calls to be timed on, as {reason}")
            return
        with background.unless_exiting():
            self.finish(contest, "arrays of their own")


class _Timer(Sampler):
    """The observer of one contestant. It sees every call, and counts it as one of the base's."""

    def __init__(self, race: _Race, number: int) -> None:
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
                    race.unlike_calls = 0 if is_like else race.unlike_calls + 1
                    if is_like:
                        race.contest.record(sample.seconds)
                race.advance()
            finally:
                compiler_lock.release()
        return 1
