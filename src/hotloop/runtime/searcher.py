"""The searched schedules of one general code: asking for finalists, timing them, and finding the winners again."""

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
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.races import Race
from hotloop.runtime.watcher import Sample, Sampler, Values

if TYPE_CHECKING:
    from hotloop.runtime.contest import Contest
    from hotloop.runtime.variants import Variants

MOST_SEARCHES = 4
# A low priority on a busy machine stretches the few seconds of a search.
_LONGEST_SEARCH = 900.0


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

        def conclude(contest: Contest, variant: Variant, timed_on: str) -> None:
            winner = (finalists[contest.winner - 1],) if contest.winner else ()
            if winner:
                self.install(variant, meter)
            verdict = f"one is {contest.gain:.2f} times as fast, and serves" if winner else "none is clearly faster"
            note(f"{self.name}: of {len(finalists)} searched schedules timed on {timed_on}, {verdict}")
            background.submit(functools.partial(self.remember, values, magnitudes, winner, key))

        with background.unless_exiting():
            Race(self, (base, *finalists), values, meter, like, conclude).advance()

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
