"""The automatic variants of one general code: asking the background compiler for them, and finding them again."""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING, Any

from hotloop.diagnostics import dump_folder, note, switch
from hotloop.ir import serialize
from hotloop.ir.serialize import Table
from hotloop.runtime import codes
from hotloop.runtime.codes import Code, Codes
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.races import Race
from hotloop.runtime.records import describe_folded
from hotloop.runtime.searcher import Searcher
from hotloop.runtime.watcher import Sample, Sampler, Trial, Values, Watcher

if TYPE_CHECKING:
    from hotloop.runtime.contest import Contest
    from hotloop.runtime.variants import Variants

MOST_AUTOMATIC = 4


class Specializer:
    """It does not keep its kernel alive. `key` is the general code's in `codes.kernels`."""

    def __init__(self, owner: Variants, key: tuple[str, ...], general: Code, table: Table, signature: str) -> None:
        self.owner, self.key, self.general, self.signature = weakref.ref(owner), key, general, signature
        self.table = Table(table.objects, table.descriptions)
        self.enabled = switch("HOTLOOP_AUTO_SPECIALIZE", default=True)
        searches = general.layout and switch("HOTLOOP_AUTO_SCHEDULE", default=self.enabled)
        self.host = Searcher(owner, key, general, self.table, owner._record.name + signature)
        self.searcher = self.host if searches else None
        self.unfolded: Values = (None,) * len(general.watched)

    def watcher(self, code: Code, values: Values) -> Watcher | None:
        """Return the observer of the general code, or of a variant that folds `values`."""
        request = self.request if self.general.watched and self.enabled and code is self.general else None
        search = functools.partial(self.searcher.request, code, values) if self.searcher else None
        return Watcher(self.general, request, search) if request or search else None

    def load_best(self, base: Variant, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Add the variant and the schedule that an earlier process found for a call like this one."""
        folded = self.unfolded
        for values in map(tuple, self.general.best if self.enabled else ()):
            found = codes.specializations.get(self.key_of(values))
            variant = self.link(found[0], self.watcher(found[0], values), values) if found else None
            if variant and variant.accepts(arguments, keywords):
                self.add(variant, values)
                base, folded = variant, values
                break
        if self.searcher:
            self.searcher.load_best(base, folded, arguments, keywords)

    def key_of(self, values: Values) -> tuple[str, ...]:
        return (*self.key, self.general.tag, repr(tuple(values)))

    def folded(self, values: Values) -> dict[str, Any]:
        return {
            name: value for (name, _, _), value in zip(self.general.watched, values, strict=True) if value is not None
        }

    def link(self, code: Code, observer: Sampler | None, values: Values = ()) -> Variant:
        variant = codes.link(code.image, serialize.load(code.constants, self.table), observer, code.schedule)
        return variant._replace(lineage=codes.Lineage(self.key, self.general, code, values))

    def add(self, variant: Variant, values: Values) -> None:
        if owner := self.owner():
            owner._add(variant, self.signature, self.folded(values))

    def request(self, values: Values, meter: Any, samples: list[Sample]) -> bool:
        """`meter` is the general code's. Return whether the request is granted."""
        owner = self.owner()
        if owner is None or owner._record.automatic >= MOST_AUTOMATIC:
            return False
        owner._record.automatic += 1
        codes.background().submit(functools.partial(self.make, values, meter, samples))
        return True

    def search_general(self, meter: Any, samples: list[Sample]) -> None:
        if self.searcher:
            self.searcher.request(self.general, self.unfolded, meter, samples)

    def make(self, values: Values, meter: Any, samples: list[Sample]) -> None:
        from hotloop.backends.llvm.target import host_machine
        from hotloop.runtime import background

        def build(_: Codes | None) -> Codes:
            words = samples[-1].parameters.hex()
            arguments = self.general.frozen, self.table.descriptions, words, values, host_machine()
            packed = background.run("hotloop.runtime.compiler:build_variant", self.general.tuned, *arguments)
            # A variant that has a schedule has taken over that of tuned code.
            origin: dict[str, Any] = {"match": self.general.match, "lent": self.general.lent}
            return tuple(each._replace(**origin) if each.schedule else each for each in codes.unpack(packed))

        record = getattr(self.owner(), "_record", None)
        if record is None:
            return
        found, origin = (
            (build(None), "built") if dump_folder() else codes.specializations.obtain(self.key_of(values), build)
        )
        what = f"{record.name}{self.signature}{describe_folded(self.folded(values))}"
        if not found:
            note(f"{what}: not specialized, as that would change the order of a sum or make too much code")
            self.search_general(meter, samples)
            return

        def conclude(own: Any, contest: Contest, *_: object) -> None:
            if contest.winner:
                background.submit(lambda: self.reject(own, values, what))
                self.search_general(meter, samples)

        def retry(own: Any) -> None:
            """The machine may only have slowed down since the general code was timed, so the two now take turns."""
            with background.unless_exiting():
                if self.owner():
                    verdict = functools.partial(conclude, own)
                    Race(self.host, (found[0], self.general), values, own, samples, verdict).advance()

        def doubt(own: Any) -> None:
            background.submit(lambda: retry(own))

        with background.unless_exiting():
            # `tune` may have replaced the general code meanwhile.
            if not ((owner := self.owner()) and owner._with_meter(meter)):
                return
            record.count(origin)
            watcher = self.watcher(found[0], values)
            variant = self.link(found[0], Trial(self.general.watched, samples, doubt, watcher), values)
            self.add(variant, values)
            if watcher:
                watcher.meter = variant.meter
                watcher.search_like(samples)
        how = "compiled in the background" if origin == "built" else f"loaded from {origin}"
        note(f"{what}: {how}, as the kernel is hot and these stay the same")
        self.remember(values, is_good=True)

    def reject(self, meter: Any, values: Values, what: str) -> None:
        from hotloop.runtime import background

        with background.unless_exiting():
            if owner := self.owner():
                owner._remove(meter)
        note(f"{what}: dropped, as it is slower than the general code")
        self.remember(values, is_good=False)

    def remember(self, values: Values, *, is_good: bool) -> None:
        def change(code: Code) -> Code:
            best = [values] * is_good + [each for each in code.best if tuple(each) != values]
            return code._replace(best=best[:MOST_AUTOMATIC]) if code.tag == self.general.tag and code.frozen else code

        codes.kernels.update(self.key, lambda known: tuple(map(change, known)))
