"""Emitting windows: values that are computed one vector at a time, and kept for the next passes to cut from."""

from collections.abc import Sequence

from hotloop.backends.llvm.access import Access
from hotloop.backends.llvm.text import type_text
from hotloop.backends.llvm.values import Vectors
from hotloop.ir import ops
from hotloop.ir.types import BOOL, INT64, UNSIGNED
from hotloop.ir.windows import Fetch, Windows


class Shifter:
    """The windows of one loop on lanes, which has `count` iterations. It needs a machine with masks."""

    def __init__(self, emitter: Access, found: Windows, count: str) -> None:
        assert emitter.lanes
        self.emitter, self.found, self.count = emitter, found, count
        self.types = [type_text(UNSIGNED[each.value.type.bits], emitter.width) for each in found.windows]
        # Oldest first.
        self.histories = [
            [emitter.code.slot(type, 64) for _ in each.ages[1:]]
            for each, type in zip(found.windows, self.types, strict=True)
        ]
        for window in found.windows:
            emitter.lanes.varying.update(window.ages)
            emitter.lanes.varying.update(x.load.result for x in window.fetches if self._moves(x))

    def _moves(self, fetch: Fetch) -> bool:
        return any(map(self.emitter.varies, fetch.load.index))

    def prime(self, start: str) -> None:
        """Fill the histories for a pass from `start`."""
        emitter, lanes = self.emitter, self.emitter.lanes
        assert lanes
        for type, history in zip(self.types, self.histories, strict=True):
            for slot in history:
                emitter.code.store(type, "zeroinitializer", slot)
        emitter.lanes = lanes._replace(vectors=1, prefetches=False)
        for early in range(self.found.depth * lanes.width, 0, -lanes.width):
            with emitter.scope(loop=True):
                emitter.bind(lanes.first, emitter.code.value(f"sub i64 {start}, {early}"))
                self.advance(masked=True, early=early)
        emitter.lanes = lanes

    def advance(self, *, masked: bool, early: int | None = None) -> None:
        """Compute each window's new vectors. A masked pass has one, and `early` lanes may lie before the start."""
        emitter, code, masks = self.emitter, self.emitter.code, dict[tuple[int, int], Vectors]()
        for window, type, history in zip(self.found.windows, self.types, self.histories, strict=True):
            for fetch in window.fetches:
                ends = 0 if early is None else max(early + fetch.skips, 0), fetch.extra
                if masked and ends not in masks:
                    masks[ends] = (self._mask(*ends),)
                with emitter.under(masks.get(ends)):
                    emitter.load([fetch.load])
            emitter.prepare([window.value])
            kind, bits, recast = window.value.type, UNSIGNED[window.value.type.bits], emitter.vectors.reinterpret
            # LLVM finds the one instruction for a shift only among integers.
            new = [recast(each, kind, bits) for each in emitter.spread(window.value)]
            run: Sequence[str] = [*(code.load(type, slot) for slot in history), *new]
            for age, variable in enumerate(window.ages):
                emitter.bind(variable, tuple(recast(x, bits, kind) for x in run[len(history) - age :][: len(new)]))
            for slot, vector in zip(history, run[len(new) :], strict=True):
                code.store(type, vector, slot)

    def _mask(self, skipped: int, extra: int) -> str:
        """Return the lanes from `skipped` on that are less than `extra` past the loop's end."""
        emitter, code, width = self.emitter, self.emitter.code, self.emitter.width
        assert emitter.lanes
        left = code.value(
            f"sub i64 {code.value(f'add i64 {self.count}, {extra}')}, {emitter.scalar(emitter.lanes.first)}"
        )
        for op, limit in ((ops.MAXIMUM, "0"), (ops.MINIMUM, str(width))):
            left = emitter.scalars.apply(op, INT64, left, limit)
        bits = code.value(f"sub i64 {code.value(f'shl i64 1, {left}')}, 1")
        bits = code.value(f"trunc i64 {code.value(f'and i64 {bits}, {-1 << min(skipped, width)}')} to i{width}")
        return code.value(f"bitcast i{width} {bits} to {type_text(BOOL, width)}")
