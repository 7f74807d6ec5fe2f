"""The automatic variants of one general code: asking the background compiler for them, and finding them again."""

from __future__ import annotations

import functools
import sys
import weakref
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from hotloop.diagnostics import dump_folder, note, switch
from hotloop.ir import serialize
from hotloop.ir.serialize import Table
from hotloop.runtime import codes
from hotloop.runtime.codes import Code, Codes
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.records import describe_folded
from hotloop.runtime.watcher import Sample, Sampler, Trial, Values, Watcher

if TYPE_CHECKING:
    from hotloop.runtime.variants import Variants

MOST_AUTOMATIC = 4


class Specializer:
    """It does not keep its kernel alive. `key` is the general code's in `codes.kernels`."""

    def __init__(self, owner: Variants, key: tuple[str, ...], general: Code, table: Table, signature: str) -> None:
        self.owner, self.key, self.general, self.signature = weakref.ref(owner), key, general, signature
        self.table = Table(table.objects, table.descriptions)
        self.enabled = switch("HOTLOOP_AUTO_SPECIALIZE", default=True)

    def watcher(self) -> Watcher | None:
        return Watcher(self.general.watched, self.request) if self.general.watched and self.enabled else None

    def load_best(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Add the variant that an earlier process found for a call like this one."""
        for values in self.general.best if self.enabled else ():
            found = codes.specializations.get(self.key_of(values))
            if found and (variant := self.link(found[0], None)).accepts(arguments, keywords):
                self.add(variant, values)
                return

    def key_of(self, values: Values) -> tuple[str, ...]:
        return (*self.key, self.general.tag, repr(tuple(values)))

    def folded(self, values: Values) -> dict[str, Any]:
        return {
            name: value for (name, _, _), value in zip(self.general.watched, values, strict=True) if value is not None
        }

    def link(self, code: Code, observer: Sampler | None) -> Variant:
        return codes.link(code.image, serialize.load(code.constants, self.table), observer)

    def add(self, variant: Variant, values: Values) -> None:
        if owner := self.owner():
            owner._add(variant, self.signature, self.folded(values))

    def request(self, values: Values, samples: list[Sample]) -> bool:
        # A child that was forked in the middle of an import could never finish it.
        with nullcontext() if "hotloop.runtime.background" in sys.modules else compiler_lock:
            from hotloop.runtime import background

        owner = self.owner()
        if owner is None or owner._record.automatic >= MOST_AUTOMATIC:
            return False
        owner._record.automatic += 1
        background.submit(functools.partial(self.make, values, samples))
        return owner._record.automatic < MOST_AUTOMATIC

    def make(self, values: Values, samples: list[Sample]) -> None:
        from hotloop.backends.llvm.target import host_machine
        from hotloop.runtime import background

        def build(_: Codes | None) -> Codes:
            words = samples[-1].parameters.hex()
            arguments = self.general.frozen, self.table.descriptions, words, values, host_machine()
            return codes.unpack(background.run("hotloop.runtime.compiler:build_variant", *arguments))

        record = getattr(self.owner(), "_record", None)
        if record is None:
            return
        found, origin = (
            (build(None), "built") if dump_folder() else codes.specializations.obtain(self.key_of(values), build)
        )
        what = f"{record.name}{self.signature}{describe_folded(self.folded(values))}"
        if not found:
            note(f"{what}: not specialized, as that would change the order of a sum or make too much code")
            return
        with background.unless_exiting():
            record.count(origin)
            trial = Trial(
                self.general.watched, samples, lambda x: background.submit(lambda: self.reject(x, values, what))
            )
            self.add(self.link(found[0], trial), values)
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
            return code._replace(best=best[:MOST_AUTOMATIC]) if code.guards == self.general.guards else code

        codes.kernels.update(self.key, lambda known: tuple(map(change, known)))
