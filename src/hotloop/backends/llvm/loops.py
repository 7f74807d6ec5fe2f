"""Emitting loops: in order, with their iterations on lanes, and inside lanes that leave at different times."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from hotloop.backends.llvm.abi import Context, Service
from hotloop.backends.llvm.access import Access
from hotloop.backends.llvm.guesses import usual_sides
from hotloop.backends.llvm.leading import Lead, lead_of
from hotloop.backends.llvm.operations import Speller
from hotloop.backends.llvm.pipes import for_multipliers
from hotloop.backends.llvm.shifting import Shifter
from hotloop.backends.llvm.text import LIKELY, LOOPING, SEARCHES, UNLIKELY, Code, type_text, vector_literal
from hotloop.backends.llvm.values import Lanes, Slot, Vectors
from hotloop.backends.llvm.walks import walks_of
from hotloop.ir import ops
from hotloop.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Expr,
    Var,
    all_of,
    conjuncts,
    constant,
    maximum,
    select,
    substitute,
)
from hotloop.ir.lanes import lane_stride, split_address, varying_variables
from hotloop.ir.program import (
    Block,
    Call,
    HostFunction,
    Load,
    Loop,
    Prefetch,
    Store,
    bytes_of,
    memory_of,
    start_of,
    surely_apart,
    walk,
)
from hotloop.ir.schedule import Machine
from hotloop.ir.summary import USUAL_COUNT, WORLD, iteration_cost, level, summarize
from hotloop.ir.symbolic import slope
from hotloop.ir.types import BOOL, INDEX, INT64, Type
from hotloop.ir.windows import row_of, windows_of

# A loop with a constant count up to this needs no poll of its own.
_SHORT = 256
# The iterations that an innermost loop runs between two looks at its fuel.
_STRETCH = 1024
# A row of fewer vectors than this gains less from whole stores than its ragged start costs.
_LEAST_ALIGNED = 24
# The bytes by which a run is fetched ahead.
_FAR, _NEAR = 4096, 512
# In instructions for each load.
_LIGHT = 6


class Loops(Access):
    def __init__(self, code: Code, machine: Machine, used: set[Var]) -> None:
        super().__init__(code, machine)
        # Every variable that the program reads.
        self.used = used
        self.fuel, self.status = code.slot("i64"), code.slot("i64")
        # The loops around this point, but for that on lanes.
        self.around: list[Loop] = []
        # The memories that are allocated inside a loop. They are scratch, and their rows mostly start at a line.
        self.aligned: set[Expr] = set()
        # For each load that helps to fetch the next row: the slot of the address that is due, and the load's share.
        self.walkers: dict[Load, tuple[str, float]] = {}
        # The slot with the passes of the loop in order that ended last.
        self.passes = ""
        self.take_fuel()

    def block(
        self, block: Block, results: Sequence[Slot], owned: Sequence[Var] = (), then: Callable[[], None] | None = None
    ) -> None:
        raise NotImplementedError

    def hand_over(self, memories: Sequence[Expr]) -> None:
        raise NotImplementedError

    def take_fuel(self) -> None:
        self.code.store("i64", self.code.load("i64", "%context", 8 * Context.FUEL), self.fuel)

    def give_fuel(self) -> None:
        self.code.store("i64", self.code.load("i64", self.fuel), "%context", 8 * Context.FUEL)

    def exit_on(self, status: str) -> None:
        self.code.store("i64", status, self.status)
        self.code.branch(self.code.value(f"icmp ne i64 {status}, 0"), "exit", UNLIKELY)

    def burn_fuel(self, loop: Loop) -> None:
        """Charge the body that was just emitted, and poll when the fuel is gone: that is where Ctrl-C is seen."""
        code, size = self.code, len(self.code.lines)
        if WORLD in summarize(loop).written:
            # A call takes far longer than its few lines.
            targets = [each.target for each in level(loop.body) if isinstance(each, Call)]
            self.spend(size + 2000 * any(isinstance(x, HostFunction) or getattr(x, "is_users", False) for x in targets))
            return
        if self.is_prepaid(loop):
            # It is paid for in advance, and the loop around it polls.
            with self.hoisted(self.loop_depths[-1] - 1):
                count = maximum(loop.count, 0) if loop.lanes > 1 else loop.count
                cost = self.scalar(count * (1 << (size // (loop.lanes * loop.vectors) // 2).bit_length()))
                code.store("i64", code.value(f"sub i64 {code.load('i64', self.fuel)}, {cost}"), self.fuel)
            return
        self.spend(size)

    def is_prepaid(self, loop: Loop) -> bool:
        return len(self.loop_depths) > 1 and not self.varies(loop.count) and _is_brief(loop, len(self.code.lines))

    def spend(self, size: int | str) -> None:
        code = self.code
        left = code.value(f"sub i64 {code.load('i64', self.fuel)}, {size}")
        code.store("i64", left, self.fuel)
        with code.when(code.value(f"icmp slt i64 {left}, 0"), UNLIKELY):
            self.scalars.call_rarely(Service.POLL, "ptr %context")
            self.exit_on(code.load("i64", "%context", 8 * Context.VALUES))
            self.take_fuel()

    def slot_for(self, value: Expr) -> Slot:
        return Slot(self, value.type, self.varies(value))

    def ordered_loop(self, loop: Loop) -> None:
        code = self.code
        ragged, diverges = self.varies(loop.count), self.varies(loop.count) or self.varies(loop.proceed)
        plain_exit = not ragged and all(map(self.varies, conjuncts(loop.proceed)))
        carried = [self.slot_for(carry.variable) for carry in loop.carries]
        # Lanes that have left run on with values that nobody reads. Their results are set aside as they go.
        read = [k for k, carry in enumerate(loop.carries) if diverges and carry.result in self.used]
        # A flag that says only that the loop was left early can be read off the last mask.
        flags = [
            k for k in read if loop.body.yields[k] is ~loop.proceed and loop.carries[k].initial is FALSE and plain_exit
        ]
        kept = {k: self.slot_for(loop.carries[k].result) for k in read if k not in flags}
        for position, carry in enumerate(loop.carries):
            for slot in filter(None, (carried[position], kept.get(position))):
                slot.set(carry.initial)
        from_data = (self.known[each][1].depth for each in loop.count.variables if each.high is None)
        if not self.lanes and self.loop_depths and max(from_data, default=-1) >= self.loop_depths[-1]:
            self._prefetch_runs(loop)
        self.hand_over([carry.initial for carry in loop.carries])
        running, counter, top = Slot(self, BOOL, diverges), code.slot("i64"), code.new_label()
        code.store("i64", 0, counter)
        if diverges:
            running.put(self.active(loop.enters))
        if not self.lanes:
            self.guessed |= usual_sides(loop)
        if not self.lanes and not loop.proceed.is_constant:
            code.do(SEARCHES)
        going = code.slot("i1")
        # The reasons to stop that all lanes share stay out of the masks.
        in_stretches = not diverges and _suits_stretches(loop)
        reasons = conjuncts(loop.proceed if in_stretches else loop.goes_on)
        own = all_of(each for each in reasons if self.varies(each))
        shared = all_of(each for each in reasons if not self.varies(each))

        def finish_iteration() -> None:
            if self.lanes:
                self.prepare(loop.body.yields)
            for position, slot in kept.items():
                slot.blend(self.mask or (), loop.body.yields[position])
            if diverges:
                running.put(self.active(own))
            code.store("i1", self.scalar(shared), going)

        with self.mask_set_aside(diverges), self.scope_if(self.holds_anywhere(loop.enters)), self.scope(loop=True):
            if in_stretches:
                code.start(again := code.new_label())
                end = code.value(f"add nuw i64 {code.load('i64', counter)}, {_STRETCH}")
                end = self.scalars.apply(ops.MINIMUM, INT64, end, self.scalar(loop.count))
            code.start(top)
            self.bind(loop.counter, code.load("i64", counter))
            for carry, slot in zip(loop.carries, carried, strict=True):
                self.bind(carry.variable, slot.get())
            for memory, (start, shares) in ({} if self.lanes else walks_of(loop, self.machine)).items():
                code.store("ptr", self.pointer(memory, start), cursor := code.slot("ptr"))
                self.walkers.update((load, (cursor, share)) for load, share in shares.items())
            self.around.append(loop)
            with self.under(tuple(running.get()) if diverges else self.mask):
                self.block(loop.body, carried, [carry.variable for carry in loop.carries], finish_iteration)
            self.around.pop()
            code.store("i64", code.value(f"add nuw nsw i64 {self.scalar(loop.counter)}, 1"), counter)
            if in_stretches:
                self._end_stretch(loop, code.load("i1", going), end, top, again)
            else:
                with code.when(code.load("i1", going), LIKELY):
                    self.burn_fuel(loop)
                    code.branch(self.any_lane(running.get()) if diverges else "true", top, LOOPING)
        self.passes = counter
        for position, carry in enumerate(loop.carries):
            self.bind(carry.result, kept.get(position, carried[position]).get())
        for position in flags:
            pairs = zip(running.get(), self.spread(loop.enters), strict=True)
            left = (self.vectors.choose(BOOL, still, "zeroinitializer", entered) for still, entered in pairs)
            self.bind(loop.carries[position].result, tuple(left))

    def _end_stretch(self, loop: Loop, proceeds: str, end: str, top: str, again: str) -> None:
        """A second test in each iteration would slow a small body by a third, so fuel is burnt after many."""
        code, size, is_prepaid = self.code, len(self.code.lines), self.is_prepaid(loop)

        def before(stop: str) -> str:
            is_below = code.value(f"icmp slt i64 {self.scalar(loop.counter + 1)}, {stop}")
            return is_below if loop.proceed is TRUE else self.scalars.apply(ops.AND, BOOL, proceeds, is_below)

        if is_prepaid:
            self.burn_fuel(loop)
        else:
            code.branch(before(end), top, LOOPING)
            self.spend(self.scalar((loop.counter % _STRETCH + 1) * size))
        code.branch(before(self.scalar(loop.count)), *((top, LOOPING) if is_prepaid else (again, UNLIKELY)))

    def _prefetch_runs(self, loop: Loop) -> None:
        """Short runs of uneven length usually follow each other, but their mispredicted ends stall the hardware."""
        inner, loads = summarize(loop).inner, (each for each in loop.body.statements if isinstance(each, Load))
        rows = {
            (each.buffer, address): None
            for each in loads
            if inner.isdisjoint(each.buffer.variables)
            and slope(address := split_address(each)[0], loop.counter, inner)
            in (constant(each.buffer.type.size), constant(2 * each.buffer.type.size))
        }
        if not rows:
            return
        size = sum((bytes_of(buffer) for buffer, _ in rows), ZERO)
        with self.scope_if(self.scalar(size > self.machine.cache_bytes)):
            for buffer, address in rows:
                start = self.pointer(memory_of(buffer), substitute(address, {loop.counter: ZERO}))
                self.prefetch_lines(self.code.at(start, _FAR), USUAL_COUNT * buffer.type.size + 64, near=True)

    @contextmanager
    def mask_set_aside(self, wanted: bool) -> Iterator[None]:
        """There are only seven mask registers, and LLVM may spill an inner loop's to keep an outer one's."""
        code, vector, bits = self.code, type_text(BOOL, self.width), f"i{self.width}"
        slots = [code.slot(bits) for _ in self.mask or () if wanted and self.machine.has_masks]
        for slot, mask in zip(slots, self.mask or (), strict=False):
            code.do(f"store volatile {bits} {code.value(f'bitcast {vector} {mask} to {bits}')}, ptr {slot}")
        yield
        loaded = [code.value(f"load volatile {bits}, ptr {slot}") for slot in slots]
        self.mask = tuple(code.value(f"bitcast {bits} {each} to {vector}") for each in loaded) or self.mask

    @contextmanager
    def scope_if(self, condition: str, weights: str = "") -> Iterator[None]:
        with self.scope(), self.code.when(condition, weights):
            yield

    def lane_loop(self, loop: Loop) -> None:
        code, width = self.code, loop.lanes
        first = Var("first", INDEX, loop.counter.low, loop.counter.high)
        nested, around = bool(self.loop_depths), summarize(self.around[0] if self.around else loop)
        read = [memory for memory, group in around.accesses.items() if any(not x.writes or x.combine for x in group)]
        streams = {each for each in around.written if all(surely_apart(each, other) for other in read)}
        streams |= set() if nested else around.written.difference(read)
        # Several rows cannot all be aligned, and scratch is soon read again.
        streams = {x for x in streams - self.aligned if len(_rows_written(loop, x)) == 1}
        varying, stores = varying_variables(loop), (each for each in level(loop.body) if isinstance(each, Store))
        loaded = {row_of(each, loop.counter) for each in loop.body.statements if isinstance(each, Load)}
        rows = self.around[-1] if self.around and loop.usual else None
        scattered = sum(lane_stride(each, loop.counter, varying) is None for each in stores)
        bursts, distance = nested or loop.masked or scattered > 0, _distance_ahead(loop, scattered)
        self.lanes = Lanes(
            width, loop.vectors, loop.counter, first, varying, bursts, distance, streams, loop.masked, rows, loaded
        )
        self.vectors = Speller(code, self.machine, width)
        totals = [self.slot_for(carry.variable) for carry in loop.carries]
        for carry, total in zip(loop.carries, totals, strict=True):
            assert carry.combine
            total.set(start_of(carry))
        count = self.scalar(loop.count)
        if loop.masked:
            plain = Shifter(self, windows_of(replace(loop, shifts=0), width), count)
            self._lane_pass(loop, "0", count, totals, plain, masked=True)
        else:
            self._whole_and_ragged(loop, totals)
        for carry, total in zip(loop.carries, totals, strict=True):
            assert carry.combine
            type = carry.variable.type
            self.bind(
                carry.result,
                self.scalars.apply(
                    carry.combine,
                    type,
                    self.scalar(carry.initial),
                    self._across(carry.combine, type, tuple(total.get())),
                ),
            )
        self.lanes, self.vectors, self.multiplied = None, self.scalars, set()

    def _misaligned(self, loop: Loop) -> str | None:
        """Return the iterations before the loop's stores start at a whole vector, if it stores one row."""
        assert self.lanes
        stores = [each for each in loop.body.statements if isinstance(each, Store)]
        rows = {(memory_of(each.buffer), split_address(each)[0]) for each in stores}
        if (
            loop.carries
            or len(rows) != 1
            or (loop.count.is_constant and loop.count.value < _LEAST_ALIGNED * loop.lanes)
            or any(each.combine for each in stores)
        ):
            return None
        (memory, address), inner = rows.pop(), summarize(loop).inner
        stride, size = slope(address, loop.counter, inner), stores[0].buffer.type.size
        if stride is not constant(size * len(stores)) or memory in inner or memory in self.aligned:
            return None
        address = substitute(address, {loop.counter: ZERO}) + min(split_address(each)[1] for each in stores)
        start, common = Var("address", INDEX), math.gcd(stride.value, loop.lanes * size)
        self.bind(start, self.code.value(f"ptrtoint ptr {self.pointer(memory, address)} to i64"))
        period = loop.lanes * size // common
        head = -start // common * pow(stride.value // common, -1, period) % period
        return self.scalar(select(loop.count >= _LEAST_ALIGNED * loop.lanes, head, 0))

    def _whole_and_ragged(self, loop: Loop, totals: list[Slot]) -> None:
        """Where the first iterations would misalign the rest, the same code runs twice: for those, and for the rest."""
        assert self.lanes
        code, lanes, step, count = self.code, self.lanes, loop.lanes * loop.vectors, self.scalar(loop.count)
        head, found = self._misaligned(loop), windows_of(loop, loop.lanes)
        shifter = Shifter(self, found, count)
        if self.machine.has_adders and not loop.carries:
            self.multiplied = for_multipliers(found.values, lanes.varying)

        def passes(start: str, stop: str) -> None:
            length = code.value(f"sub i64 {code.value(f'sub i64 {stop}, {start}')}, {found.overshoot}")
            length = self.scalars.apply(ops.MAXIMUM, INT64, length, "0")
            rounds = code.value(f"udiv i64 {length}, {step}")
            whole = code.value(f"add i64 {start}, {code.value(f'mul i64 {rounds}, {step}')}")
            shifter.prime(start)
            self._lane_pass(loop, start, whole, totals, shifter, masked=False)
            self.lanes = lanes._replace(vectors=1)
            if head or found.windows or not (loop.count.is_constant and loop.count.value % step == 0):
                self._lane_pass(loop, whole, stop, totals, shifter, masked=True)

        if head is None:
            with self.scope_if(self.scalar(loop.count > 0) if found.windows else "true"):
                passes("0", count)
            return
        start, stop, top = code.slot("i64"), code.slot("i64"), code.new_label()
        code.store("i64", 0, start)
        code.store("i64", self.scalars.choose(INT64, code.value(f"icmp eq i64 {head}, 0"), count, head), stop)
        with self.scope_if(self.scalar(loop.count > 0)):
            code.start(top)
            first, last = code.load("i64", start), code.load("i64", stop)
            passes(first, last)
            code.store("i64", last, start)
            code.store("i64", count, stop)
            code.branch(code.value(f"icmp slt i64 {last}, {count}"), top)

    def _lane_pass(
        self, loop: Loop, start: str, stop: str, totals: list[Slot], shifter: Shifter, *, masked: bool
    ) -> None:
        assert self.lanes
        code, lanes, speller = self.code, self.lanes, self.vectors
        ranges = [list(range(vector * lanes.width, (vector + 1) * lanes.width)) for vector in range(lanes.vectors)]

        def add_to_totals() -> None:
            self.prepare(loop.body.yields)
            # The first totals take this pass's terms and go to the back, so iteration k always meets total k % n.
            for total, following in zip(totals, loop.body.yields, strict=True):
                old, new = total.get(), self.spread(following)
                if self.mask:
                    new = tuple(speller.choose(total.type, *each) for each in zip(self.mask, new, old, strict=False))
                total.put((*old[lanes.vectors :], *new))

        # The ragged end of a loop with one vector is no loop, and LLVM then sets up no pointers for it.
        once = masked and not loop.masked and loop.vectors == 1 and not shifter.found.overshoot
        step = lanes.width * lanes.vectors
        once |= loop.count.is_constant and loop.count.value <= step and not shifter.found.windows
        lead = None if masked or shifter.found.windows else lead_of(loop, lanes.varying, self.machine)
        handed = [self.slot_for(each) for each in lead.values] if lead else []
        if lead:
            with self.scope(loop=True), code.when(code.value(f"icmp slt i64 {start}, {stop}")):
                self._lead(lead, start, handed)
        with self.scope(loop=True), code.repeat(start, stop, step, once=once) as first:
            if lead:
                current = [slot.get() for slot in handed]
                # The last pass does its own again, and so reads nothing past the end.
                following, last = code.value(f"add i64 {first}, {step}"), code.value(f"sub i64 {stop}, {step}")
                self._lead(lead, self.scalars.apply(ops.MINIMUM, INT64, following, last), handed)
                for value, vectors in zip(lead.values, current, strict=True):
                    self.bind(value, vectors)
            self.bind(lanes.first, first)
            everywhere = self.spread(lanes.first)[0]
            self.bind(
                loop.counter,
                tuple(speller.binary("add", INT64, everywhere, vector_literal(each, INT64)) for each in ranges),
            )
            for carry, total in zip(loop.carries, totals, strict=True):
                self.bind(carry.variable, total.get()[: lanes.vectors])
            mask = None
            if masked:
                mask = self._first_lanes(left := code.value(f"sub i64 {stop}, {first}"), ranges)
                self.bind(mask, left)
            if not masked and (hints := [each for each in loop.body.statements if isinstance(each, Prefetch)]):
                self.follow(hints)
            shifter.advance(masked=masked)
            with self.under(mask):
                self.block(Block(shifter.found.body.statements), (), (), add_to_totals)
            if loop.masked or not masked:
                self.burn_fuel(loop)

    def _lead(self, lead: Lead, first: str, handed: list[Slot]) -> None:
        """Compute the early values of the pass from `first`."""
        lanes = self.lanes
        assert lanes
        self.lanes = lanes._replace(prefetches=False)
        with self.scope():
            self.bind(lanes.first, first)
            for each in lead.loads:
                self.load([each])
            self.prepare(lead.values)
            for slot, value in zip(handed, lead.values, strict=True):
                slot.set(value)
        self.lanes = lanes

    def _first_lanes(self, count: str, ranges: list[list[int]]) -> Vectors:
        """Return the masks of the first `count` lanes, which is above zero."""
        code, scalars, total = self.code, self.scalars, ranges[-1][-1] + 1
        count = scalars.apply(ops.MINIMUM, INT64, count, str(total))
        if self.machine.has_masks and total <= 64:
            # Made by the integer units, which have time to spare.
            bits = code.value(f"lshr i64 -1, {code.value(f'sub i64 64, {count}')}")
            parts = (code.value(f"trunc i64 {code.value(f'lshr i64 {bits}, {x[0]}')} to i{self.width}") for x in ranges)
            return tuple(code.value(f"bitcast i{self.width} {each} to {type_text(BOOL, self.width)}") for each in parts)
        type = self.lane_integer()
        left = code.splat(type_text(type), scalars.convert(count, INT64, type), self.width)
        return tuple(self.vectors.binary("icmp slt", type, vector_literal(each, type), left) for each in ranges)

    def _across(self, op: ops.Op, type: Type, vectors: Vectors) -> str:
        """Combine all lanes by halves. That tree is the same for any split into vectors, and any rotation of them."""
        code, width, parts = self.code, self.width, list(vectors)
        while len(parts) > 1:
            half = len(parts) // 2
            parts = [
                self.vectors.apply(op, type, a, b) for a, b in zip(parts[:half], parts[half:], strict=False)
            ] + parts[2 * half :]
        value = parts[0]
        while width > 2:
            halves = (
                code.shuffle(type_text(type, width), value, "poison", list(range(k, k + width // 2)))
                for k in (0, width // 2)
            )
            value = Speller(code, self.machine, width // 2).apply(op, type, *halves)
            width //= 2
        return self.scalars.apply(
            op, type, *(code.value(f"extractelement {type_text(type, 2)} {value}, i32 {k}") for k in (0, 1))
        )


def _distance_ahead(loop: Loop, scattered: int) -> int:
    statements = loop.body.statements
    if all(isinstance(each, Load) for each in statements) and iteration_cost(loop) <= _LIGHT * len(statements):
        # Such a sum has as many lines on their way as a core can have, and a hint would only take the place of one.
        return 0
    # Many scattered lines would push those that are fetched early out of the first cache.
    return _NEAR if scattered > 1 else _FAR


def _suits_stretches(loop: Loop) -> bool:
    return not loop.is_unbounded and not any(isinstance(each, Loop | Call) for each in walk(loop.body))


def _is_brief(loop: Loop, size: int) -> bool:
    """Whether the loop has a small count, or does little for each element of one pass along an array."""
    if loop.count.is_constant and loop.count.value <= _SHORT:
        return True
    accesses = (each for each in loop.body.statements if isinstance(each, Load | Store))
    steps = (slope(i, loop.counter, summarize(loop).inner) for access in accesses for i in access.index)
    return size <= _SHORT * loop.vectors and any(step is not None and step.is_constant and step.value for step in steps)


def _rows_written(loop: Loop, memory: Expr) -> set[Expr]:
    stores = (each for each in walk(loop.body) if isinstance(each, Store))
    return {split_address(each)[0] for each in stores if memory_of(each.buffer) is memory}
