"""Loads and stores, on one lane or many. A lane that is not running touches no array."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from hotloop.backends.llvm import transposes
from hotloop.backends.llvm.grouping import LONGEST_ROW
from hotloop.backends.llvm.operations import Speller, concatenate
from hotloop.backends.llvm.text import LIKELY, suffix, type_text
from hotloop.backends.llvm.values import Slot, Value, Values, Vectors
from hotloop.ir import ops
from hotloop.ir.aliases import role
from hotloop.ir.expr import TRUE, ZERO, Expr, from_terms, postorder, select, substitute, terms_of
from hotloop.ir.lanes import DENSE_STRIDE, is_streamed, split_address
from hotloop.ir.program import Load, Loop, Prefetch, Store, address_of, bytes_of, memory_of
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import slope
from hotloop.ir.types import BOOL, INT64, UNSIGNED, Type
from hotloop.ir.windows import row_of


def _stored(type: Type) -> Type:
    return UNSIGNED[8] if type is BOOL else type


class Access(Values):
    aligned: set[Expr]
    around: list[Loop]
    walkers: dict[Load, tuple[str, float]]

    def pointer(self, memory: Expr, address: Expr) -> str:
        """Return a pointer, adding first the terms that change least often, so that those leave the loops."""
        terms, offset = terms_of(address)
        levels: dict[int, dict[Expr, int]] = {}
        for atom, factor in terms.items():
            self.get(atom)
            levels.setdefault(sum(each <= self.known[atom][1].depth for each in self.loop_depths), {})[atom] = factor
        pointer, key = self.data(memory), (memory, "data")
        for level in sorted(levels):
            part = from_terms(levels[level], 0)
            distance, depth = self.scalar(part), self.known[key][1].depth
            key = (key, part)  # type: ignore[assignment]
            if not self.find(key):
                with self.hoisted(max(depth, self.known[part][1].depth)):
                    self.bind(key, self.code.at(pointer, distance))
            pointer = self.known[key][0]
        return self.code.at(pointer, INT64.normalize(offset))

    def load(self, loads: Sequence[Load]) -> None:
        """Emit loads that lie in one row."""
        type, memory = loads[0].buffer.type, memory_of(loads[0].buffer)
        offsets = [split_address(load)[1] for load in loads]
        address = split_address(loads[0])[0] + min(offsets)
        columns = [(offset - min(offsets)) // type.size for offset in offsets]
        found: dict[int, Value]
        if not self.varies(address):
            found = {0: self.code.load(type_text(_stored(type)), self.pointer(memory, address))}
        else:
            self._prefetch(loads[0], address)
            found = dict(self._load_lanes(memory, address, _stored(type), columns))
        for load, column in zip(loads, columns, strict=True):
            self.bind(
                load.result,
                self._map(
                    found[column], lambda speller, x: speller.convert(x, _stored(type), type) if type is BOOL else x
                ),
            )

    def _map(self, value: Value, function: Callable[[Speller, str], str]) -> Value:
        return (
            function(self.scalars, value) if isinstance(value, str) else tuple(function(self.vectors, x) for x in value)
        )

    def _stride(self, address: Expr) -> Expr | None:
        assert self.lanes
        return slope(address, self.lanes.counter, self.lanes.varying)

    def _starts(self, memory: Expr, address: Expr, stride: int) -> list[str]:
        """Return where each vector's first lane points."""
        assert self.lanes
        start = self.pointer(memory, substitute(address, {self.lanes.counter: self.lanes.first}))
        return [self.code.at(start, vector * self.width * stride) for vector in range(self.lanes.vectors)]

    def _masks(self) -> Sequence[str | None]:
        assert self.lanes
        return self.mask or [None] * self.lanes.vectors

    def _usually_contiguous(self, address: Expr, size: int) -> tuple[Expr, Expr] | None:
        """Return a condition that all lanes share, and an address that is the same, and contiguous, where it holds."""
        assert self.lanes
        lanes, condition, replacements = self.lanes, TRUE, {}
        for node in postorder((address,)):
            if node.op is ops.WRAP and not lanes.varying.isdisjoint(node.variables):
                position, extent = node.operands
                if self._stride(position) is None or not lanes.varying.isdisjoint(extent.variables):
                    return None
                ends = (lanes.first, lanes.first + (lanes.width * lanes.vectors - 1))
                first, last = (substitute(position, {lanes.counter: end}) < 0 for end in ends)
                condition &= first.equals(last)
                replacements[node] = position + select(first, extent, 0)
        address = substitute(address, replacements)
        stride = self._stride(address)
        if stride is None or (stride.is_constant and stride.value != size):
            return None
        return condition & stride.equals(size), address

    def _reversed(self, type: Type, vector: str) -> str:
        return self.code.shuffle(type_text(type, self.width), vector, "poison", list(range(self.width))[::-1])

    def _prefetch(self, load: Load, address: Expr) -> None:
        """The hardware follows one long loop well, but falls behind short runs and mispredicted exits."""
        assert self.lanes
        lanes, (memory, row), stride = self.lanes, row_of(load, self.lanes.counter), self._stride(address)
        if stride is None or not stride.is_constant or abs(stride.value) > DENSE_STRIDE * load.buffer.type.size:
            return
        if not lanes.prefetches or role(memory) == "none" or self.find(key := (memory, row, "prefetched")):
            return
        self.bind(key, True)
        if load in self.walkers:
            self._walk(*self.walkers[load], self.width * lanes.vectors * stride.value)
            return
        if self._is_read_again(row):
            return
        start, span = self._starts(memory, address, stride.value)[0], self.width * lanes.vectors * stride.value
        down = None if lanes.rows is None else slope(row, lanes.rows.counter, {lanes.rows.counter})
        if (ahead := self._next_strip(row)) is not None and role(memory) != "fresh":
            # From the last cache the rows arrive in time, and the hints would slow them by a third.
            with self.scope(), self.code.when(self.scalar(bytes_of(load.buffer) > self.machine.last_cache_bytes)):
                self.prefetch_lines(self.code.at(start, self.scalar(ahead)), span)
        elif lanes.rows is None or down is None or self.varies(down):
            if role(memory) != "fresh" and lanes.distance:
                self.prefetch_lines(self.code.at(start, lanes.distance * (1 if span > 0 else -1)), span, near=True)
        elif down is not ZERO and memory not in self.aligned and (memory, row + down) not in lanes.loaded:
            # What follows a tile's row in memory is another tile's. Its own next rows go to the second cache.
            self.prefetch_lines(self.code.at(start, self.scalar(down * (1 if lanes.rows.jam > 1 else 2))), span)

    def _walk(self, cursor: str, share: float, span: int) -> None:
        if length := math.ceil(share * span):
            place = self.code.load("ptr", cursor)
            self.prefetch_lines(place, length)
            self.code.store("ptr", self.code.at(place, length), cursor)

    def _is_read_again(self, row: Expr) -> bool:
        """Whether each iteration of the loop around reads the same run, which is then in the cache."""
        outer = next((k for k in reversed(range(len(self.around))) if self.around[k].role != "blocks"), None)
        if outer is None:
            return False
        assert self.lanes
        own = {self.lanes.counter, *(each.counter for each in self.around[outer + 1 :])}
        return summarize(self.around[outer]).inner.isdisjoint(row.variables - own)

    def _next_strip(self, row: Expr) -> Expr | None:
        """Inside the lanes, a loop over one strip of rows reads them again. Return the bytes to the next strip."""
        assert self.lanes
        loop = self.around[-1] if self.around else None
        if loop is None or loop.count.op is not ops.MINIMUM or not loop.count.operands[1].is_constant:
            return None
        down = slope(row, loop.counter, {loop.counter})
        is_inside = loop.counter.serial > self.lanes.counter.serial and loop.independent
        return (
            down * loop.count.operands[1]
            if is_inside and down is not None and down is not ZERO and not self.varies(down)
            else None
        )

    def follow(self, hints: Sequence[Prefetch]) -> None:
        """Fetch into the second cache the runs that the lanes point at, unless it holds their array anyway."""
        assert self.lanes
        with self.scope(), self.code.when(self.scalar(bytes_of(hints[0].buffer) > self.machine.cache_bytes)):
            for hint in hints:
                stride = self._stride(address := address_of(hint.buffer, hint.index))
                if (
                    stride is not None
                    and stride.is_constant
                    and 0 < stride.value <= DENSE_STRIDE * hint.buffer.type.size
                ):
                    start = self._starts(memory_of(hint.buffer), address, stride.value)[0]
                    self.prefetch_lines(start, self.width * self.lanes.vectors * stride.value)

    def prefetch_lines(self, start: str, span: int, *, near: bool = False) -> None:
        """Fetch `span` bytes from `start`, backwards if negative. `near` is for the first cache, not the second."""
        sign, locality = 1 if span > 0 else -1, f"i32 {2 + near}"
        for line in range(0, abs(span), 64):
            pointer = f"ptr {self.code.at(start, line * sign)}"
            self.code.call("void", "llvm.prefetch.p0", pointer, "i32 0", locality, "i32 1")

    def _maybe_streamed(
        self, store: Store, start: str, type: Type, pieces: Sequence[str], masks: Sequence[str | None]
    ) -> None:
        """Write vectors from `start`. Past the caches if the array is too large for them, which saves a read."""
        assert self.lanes
        code, size, vector = self.code, self.width * type.size, type_text(type, self.width)

        def cached() -> None:
            for number, (value, mask) in enumerate(zip(pieces, masks, strict=True)):
                self._write(type, value, code.at(start, number * size), mask)

        def streamed() -> None:
            for number, value in enumerate(pieces):
                pointer = code.at(start, number * size)
                code.do(f"store {vector} {value}, ptr {pointer}, align {size}, !nontemporal !{{i32 1}}")

        if (
            memory_of(store.buffer) not in self.lanes.streams
            or size < 32
            or (masks[0] and not self.lanes.always_masked)
        ):
            cached()
            return
        offset = code.value(f"and i64 {code.value(f'ptrtoint ptr {start} to i64')}, {size - 1}")
        wanted = code.value(
            f"and i1 {self.scalar(is_streamed(store.buffer))}, {code.value(f'icmp eq i64 {offset}, 0')}"
        )
        if self.mask:
            running = self.vectors.apply(ops.AND, BOOL, *self.mask)
            bits = code.value(f"bitcast {type_text(BOOL, self.width)} {running} to i{self.width}")
            wanted = code.value(f"and i1 {wanted}, {code.value(f'icmp eq i{self.width} {bits}, -1')}")
        code.either(wanted, streamed, cached)

    def _read(self, type: Type, pointer: str, mask: str | None) -> str:
        vector = type_text(type, self.width)
        if not mask:
            return self.code.load(vector, pointer)
        arguments = f"ptr {pointer}", f"{type_text(BOOL, self.width)} {mask}", f"{vector} zeroinitializer"
        return self.code.call(vector, f"llvm.masked.load.{suffix(type, self.width)}.p0", *arguments)

    def _write(self, type: Type, value: str, pointer: str, mask: str | None) -> None:
        vector = type_text(type, self.width)
        if not mask:
            self.code.store(vector, value, pointer)
            return
        arguments = f"{vector} {value}", f"ptr {pointer}", f"{type_text(BOOL, self.width)} {mask}"
        self.code.call("void", f"llvm.masked.store.{suffix(type, self.width)}.p0", *arguments)

    def _row_mask(self, mask: str | None, first: int, step: int, columns: Sequence[int]) -> str:
        """Return which of a vector's elements from `first` on are in `columns` of a running lane's row."""
        width, places = self.width, range(first, first + self.width)
        picks = [place // step if place % step in columns and place // step < width else width for place in places]
        return self.code.shuffle(type_text(BOOL, width), mask or "splat (i1 1)", "zeroinitializer", picks)

    def _load_run(self, memory: Expr, address: Expr, type: Type, stride: int) -> Vectors:
        loaded, starts = [], self._starts(memory, address, stride)
        for start, mask in zip(starts, self._masks(), strict=True):
            if stride < 0:
                start, mask = self.code.at(start, (self.width - 1) * stride), mask and self._reversed(BOOL, mask)
            value = self._read(type, start, mask)
            loaded.append(self._reversed(type, value) if stride < 0 else value)
        return tuple(loaded)

    def _store_run(self, memory: Expr, address: Expr, type: Type, stride: int, values: Vectors) -> None:
        for start, mask, value in zip(self._starts(memory, address, stride), self._masks(), values, strict=True):
            if stride < 0:
                start, mask = self.code.at(start, (self.width - 1) * stride), mask and self._reversed(BOOL, mask)
                value = self._reversed(type, value)
            self._write(type, value, start, mask)

    def _load_lanes(self, memory: Expr, address: Expr, type: Type, columns: list[int]) -> dict[int, Vectors]:
        stride, size = self._stride(address), type.size
        step = stride.value if stride is not None and stride.is_constant else None
        if step in (size, -size):
            return {0: self._load_run(memory, address, type, step)}
        if step and self._is_dense(type, step, masked=bool(self.mask)):
            found: dict[int, Vectors] = {}
            # Columns past the stride belong to the row of a later lane.
            for row in dict.fromkeys(column - column % (step // size) for column in columns):
                own = [column - row for column in columns if 0 <= column - row < step // size]
                loaded = self._load_interleaved(memory, address + row * size, type, own, step // size)
                found.update((column + row, vectors) for column, vectors in loaded.items())
            return found
        usual = self._usually_contiguous(address, size) if columns == [0] else None
        if usual is None:
            return self._gather(memory, address, type, columns)
        result = Slot(self, type, True)
        self._fork(
            usual[0],
            lambda: result.put(self._load_run(memory, usual[1], type, size)),
            lambda: result.put(self._gather(memory, address, type, columns)[0]),
        )
        return {0: tuple(result.get())}

    def _is_dense(self, type: Type, step: int, *, masked: bool) -> bool:
        """Whether rows this many bytes apart are best read and written as whole vectors."""
        has_masks = self.machine.has_masks or (self.machine.family == "avx2" and type.size >= 4)
        return step % type.size == 0 and 0 < step // type.size <= DENSE_STRIDE and (has_masks or not masked)

    def _fork(self, condition: Expr, usual: Callable[[], None], otherwise: Callable[[], None]) -> None:
        def side(emit: Callable[[], None]) -> None:
            with self.scope():
                emit()

        self.code.either(
            self.scalar(condition), lambda: side(usual), lambda: side(otherwise), LIKELY * (condition.op is ops.AND)
        )

    def _load_interleaved(
        self, memory: Expr, address: Expr, type: Type, columns: list[int], step: int
    ) -> dict[int, Vectors]:
        code, width, vector = self.code, self.width, type_text(type, self.width)
        span = (width - 1) * step + max(columns) + 1
        # The last vector is moved back, so that nothing past the last element is read.
        firsts = [first if self.mask else min(first, span - width) for first in range(0, span, width)]
        found: dict[int, list[str]] = {column: [] for column in columns}
        starts = self._starts(memory, address, step * type.size)
        for start, mask in zip(starts, self._masks(), strict=True):
            pieces = [
                self._read(type, code.at(start, first * type.size), mask and self._row_mask(mask, first, step, columns))
                for first in firsts
            ]
            for column in found:
                result = pieces[0]
                places = [lane * step + column for lane in range(width)]
                for number in range(1, len(pieces)):
                    earlier = places if number == 1 else range(width)
                    picks = [
                        width + place - firsts[number]
                        if place // width == number
                        else kept
                        if place // width < number
                        else -1
                        for place, kept in zip(places, earlier, strict=True)
                    ]
                    result = code.shuffle(vector, result, pieces[number], picks)
                found[column].append(result)
        return {column: tuple(vectors) for column, vectors in found.items()}

    def _safe_offsets(self, memory: Expr, address: Expr, spare: str) -> Vectors:
        """Return each lane's offset from the memory's data. Lanes that are not running point at `spare`."""
        offsets = self.spread(address)
        if not self.mask:
            return offsets
        ends = [self.code.value(f"ptrtoint ptr {each} to i64") for each in (spare, self.data(memory))]
        away = self.code.splat("i64", self.scalars.apply(ops.SUBTRACT, INT64, *ends), self.width)
        return tuple(
            self.vectors.choose(INT64, mask, offset, away) for mask, offset in zip(self.mask, offsets, strict=True)
        )

    def _gather_one(self, memory: Expr, type: Type, offsets: str, mask: str | None) -> str:
        width, vector = self.width, type_text(type, self.width)
        pointers = self.code.value(f"getelementptr i8, ptr {self.data(memory)}, <{width} x i64> {offsets}")
        arguments = (
            f"<{width} x ptr> {pointers}",
            f"<{width} x i1> {mask or 'splat (i1 1)'}",
            f"{vector} zeroinitializer",
        )
        return self.code.call(vector, f"llvm.masked.gather.{suffix(type, width)}.v{width}p0", *arguments)

    def _lane_by_lane(self, start: str, stride: str) -> Iterator[str]:
        """Yield each lane's pointer as it is needed, since together they would not fit the registers.

        A mask must be that of the first so many lanes, whose count is bound to it. The others read the first's element.
        """
        # LLVM would otherwise step a pointer for each lane through the loop, and keep them all in memory.
        start = self.code.value(f"freeze ptr {start}")
        for lane, pointer in enumerate(itertools.accumulate(itertools.repeat(stride), self.code.at, initial=start)):
            if self.mask and lane:
                runs = self.code.value(f"icmp sgt i64 {self.known[self.mask][0]}, {lane}")
                pointer = self.code.value(f"select i1 {runs}, ptr {pointer}, ptr {start}, !unpredictable !{{}}")
            yield pointer

    def _gather(self, memory: Expr, address: Expr, type: Type, columns: list[int]) -> dict[int, Vectors]:
        assert self.lanes
        code, stride = self.code, self._stride(address)
        if stride is not None and (not self.mask or self.find(self.mask)):
            start = self.pointer(memory, substitute(address, {self.lanes.counter: self.lanes.first}))
            pointers = self._lane_by_lane(start, self.scalar(stride))
            rows = [itertools.islice(pointers, self.width) for _ in range(self.lanes.vectors)]
            loaded = [
                {0: transposes.load_each(code, type, each, self.width)}
                if columns == [0]
                else transposes.load_columns(code, type, list(each), columns)
                for each in rows
            ]
        elif self.machine.family == "avx512" and columns == [0] and type.size >= 4:
            loaded = [
                {0: self._gather_one(memory, type, *each)}
                for each in zip(self.spread(address), self._masks(), strict=True)
            ]
        else:
            spare = code.module.once(
                "zeros", lambda: f"@zeros = internal constant [{LONGEST_ROW} x i8] zeroinitializer, align 64"
            )
            loaded = [
                transposes.load_columns(
                    code, type, transposes.lane_pointers(code, self.data(memory), each, self.width), columns
                )
                for each in self._safe_offsets(memory, address, spare)
            ]
        return {column: tuple(each[column] for each in loaded) for column in columns}

    def store(self, stores: Sequence[Store]) -> None:
        """Emit stores that lie in one row, or that all update one memory by the same op."""
        first, type = stores[0], _stored(stores[0].buffer.type)
        memory, address = memory_of(first.buffer), address_of(first.buffer, first.index)
        if not self.lanes:
            value, *others = (self.scalars.convert(self.scalar(x.value), x.value.type, type) for x in stores[:2])
            speller = Speller(self.code, self.machine, len(stores))
            if others:
                even, odd = (self.code.splat(type_text(type), each, speller.width) for each in (value, *others))
                value = self.code.shuffle(speller.text(type), even, odd, [0, speller.width] * (speller.width // 2))
            self._store_one(speller, type, first.combine, value, self.pointer(memory, address))
            return
        values = [
            tuple(self.vectors.convert(x, each.value.type, type) for x in self.spread(each.value)) for each in stores
        ]
        stride, size = self._stride(address), type.size
        step = stride.value if stride is not None and stride.is_constant else None

        def contiguous(start: Expr, step: int) -> None:
            new = values[0]
            if first.combine:
                old = self._load_run(memory, start, type, step)
                new = tuple(self.vectors.apply(first.combine, type, *pair) for pair in zip(old, new, strict=True))
            self._store_run(memory, start, type, step, new)

        offsets = [split_address(each)[1] for each in stores]
        columns = {(offset - min(offsets)) // size: each for offset, each in zip(offsets, values, strict=True)}
        whole = step == size * len(columns) and not self.mask
        if len(stores) == 1 and step == size and not first.combine:
            self._maybe_streamed(first, self._starts(memory, address, size)[0], type, values[0], self._masks())
        elif len(stores) == 1 and step in (size, -size):
            contiguous(address, step)
        elif (
            step and not first.combine and self._is_dense(type, step, masked=not whole) and max(columns) < step // size
        ):
            starts, count = self._starts(memory, split_address(first)[0] + min(offsets), step), step // size
            pieces = self._interleaved(type, [columns.get(column, values[0]) for column in range(count)])
            if whole:
                self._maybe_streamed(first, starts[0], type, pieces, [None] * len(pieces))
            for number, piece in enumerate(() if whole else pieces):
                mask = self._row_mask(self._masks()[number // count], number % count * self.width, count, list(columns))
                self._write(type, piece, self.code.at(starts[0], number * self.width * size), mask)
        elif not first.combine and stride is not None and max(columns) + 1 == len(columns) > 1:
            start, spare = split_address(first)[0] + min(offsets), self.code.slot(f"[{LONGEST_ROW} x i8]", 64)
            for number, each in enumerate(self._safe_offsets(memory, start, spare)):
                pointers = transposes.lane_pointers(self.code, self.data(memory), each, self.width)
                transposes.store_columns(self.code, type, pointers, [columns[k][number] for k in range(len(columns))])
        elif len(stores) == 1 and (usual := self._usually_contiguous(address, size)):
            self._fork(usual[0], lambda: contiguous(usual[1], size), lambda: self._scatter(stores, values))
        else:
            self._scatter(stores, values)

    def _store_one(self, speller: Speller, type: Type, combine: ops.Op | None, value: str, pointer: str) -> None:
        text = speller.text(type)
        self.code.store(
            text, speller.apply(combine, type, self.code.load(text, pointer), value) if combine else value, pointer
        )

    def _interleaved(self, type: Type, columns: Sequence[Vectors]) -> list[str]:
        """Return vectors that hold each lane's values side by side."""
        code, width, count, pieces = self.code, self.width, len(columns), list[str]()
        if count == 1:
            return list(columns[0])
        for vectors in zip(*columns, strict=True):
            padded = [*vectors, *["poison"] * (count == 3)]
            joined = concatenate(code, type_text(type), padded, width)
            for first in range(0, count * width, width):
                picks = [place % count * width + place // count for place in range(first, first + width)]
                pieces.append(code.shuffle(type_text(type, len(padded) * width), joined, "poison", picks))
        return pieces

    def _scatter(self, stores: Sequence[Store], values: list[Vectors]) -> None:
        """Do all the stores of one lane before those of the next, which is the order of the plain loop."""
        assert self.lanes
        code, type, memory = self.code, _stored(stores[0].buffer.type), memory_of(stores[0].buffer)
        count, spare = self.width * self.lanes.vectors, code.slot("[64 x i8]", 64)

        def spilled(kind: Type, columns: Sequence[Vectors]) -> str:
            slot = code.slot(f"[{count * len(columns)} x {type_text(kind)}]", 64)
            for number, piece in enumerate(self._interleaved(kind, columns)):
                code.store(type_text(kind, self.width), piece, slot, number * self.width * kind.size)
            return slot

        # Two neighbouring elements are updated by one instruction.
        runs: list[tuple[Expr, list[Vectors]]] = []
        for store, vectors in zip(stores, values, strict=True):
            address = address_of(store.buffer, store.index)
            if runs and len(runs[-1][1]) == 1 and address is runs[-1][0] + type.size:
                runs[-1][1].append(vectors)
            else:
                runs.append((address, [vectors]))
        offsets: dict[Expr, str] = {}
        places = []
        for address, columns in runs:
            near = (
                each for each in offsets if not self.mask and self.lanes.varying.isdisjoint((address - each).variables)
            )
            anchor = next(near, address)
            if anchor not in offsets:
                offsets[anchor] = spilled(INT64, [self._safe_offsets(memory, anchor, spare)])
            places.append(
                (
                    anchor,
                    self.pointer(memory, address - anchor),
                    Speller(code, self.machine, len(columns)),
                    spilled(type, columns),
                )
            )
        unrolled = 1 if self.mask else 2
        with code.repeat(0, count, unrolled) as group:
            for lane in (code.value(f"add i64 {group}, {k}") for k in range(unrolled)):

                def element(text: str, slot: str, lane: str = lane) -> str:
                    return code.load(text, code.value(f"getelementptr {text}, ptr {slot}, i64 {lane}"))

                distances = {anchor: element("i64", slot) for anchor, slot in offsets.items()}
                for anchor, start, speller, slot in places:
                    self._store_one(
                        speller,
                        type,
                        stores[0].combine,
                        element(speller.text(type), slot),
                        code.at(start, distances[anchor]),
                    )
