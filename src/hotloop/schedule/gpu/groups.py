"""Building a grid: what the threads of a group do together, and what the host does before and after."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import role
from hotloop.ir.expr import ONE, ZERO, Expr, Var, cast, constant, make, maximum, minimum, product, terms_of
from hotloop.ir.grids import Grid, barrier, has_checks
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Carry,
    Check,
    Load,
    Loop,
    Statement,
    Store,
    bind,
    counter,
    fresh_buffer,
    make_buffer,
    memory_of,
    shape_of,
    start_of,
    strides_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.summary import summarize
from hotloop.ir.types import FLOAT32, FLOAT64, INDEX, INT32, Type
from hotloop.schedule.gpu.nests import Target, concluded, iterations, nest_of, share_for

MOST_GROUPS = 2**31 - 1
SPARE_BYTES = 256 << 20
_LARGEST_PRIVATE = 512
# The role of a loop whose iterations are dealt out to the threads of a group.
DEALT = "threads"


def largest(extent: Expr, inner: set[Var]) -> Expr | None:
    """Return an upper bound of an index that has none of the `inner` variables."""

    def bound(expr: Expr | None, upper: bool) -> Expr | None:
        if expr is None or inner.isdisjoint(expr.variables):
            return expr
        if isinstance(expr, Var):
            return bound(expr.high if upper else expr.low, upper)
        terms, offset = terms_of(expr)
        weights = list(terms.values()) if expr.op is ops.SUM else [1] * len(expr.operands)
        if expr.op not in (ops.SUM, ops.MINIMUM, ops.MAXIMUM):
            return None
        bounds = [bound(x, upper == (k > 0)) for x, k in zip(expr.operands, weights, strict=True)]
        known = [each for each in bounds if each is not None]
        if len(known) < len(bounds) and not (known and expr.op is (ops.MINIMUM if upper else ops.MAXIMUM)):
            return None
        if expr.op is ops.SUM:
            return sum((x * k for x, k in zip(known, weights, strict=True)), constant(offset))
        return functools.reduce(lambda a, b: make(expr.op, a, b), known)

    return bound(extent, True)


def with_fixed_allocations(loop: Loop) -> Loop | None:
    """Return the loop with each array inside allocated at its largest, if that is known beforehand."""
    inner, bounds = summarize(loop).inner, dict[Statement, list[Expr]]()
    for each in walk(loop.body):
        if isinstance(each, Allocate):
            extents = [largest(extent, inner) for extent in each.operands]
            bounds[each] = [maximum(extent, 0) for extent in extents if extent is not None]
            if len(bounds[each]) < len(extents):
                return None

    def fixed(each: Statement) -> list[Statement]:
        if not isinstance(each, Allocate):
            return [each]
        buffer = make_buffer(each.buffer.type, each.memory, ZERO, bounds[each], strides_of(each.buffer))
        return [replace(each, buffer=buffer)]

    return replace(loop, body=transform(loop.body, fixed)) if bounds else loop


def scratch_bytes(allocate: Allocate) -> Expr:
    """In whole cache lines, so that no two workers share one."""
    return (product(allocate.operands) * allocate.buffer.type.size + 127) // 128 * 128


def needs_scratch(allocate: Allocate) -> bool:
    shape = allocate.operands
    size = allocate.buffer.type.size * math.prod(each.value for each in shape if each.is_constant)
    return size > _LARGEST_PRIVATE or not all(each.is_constant for each in shape)


class Group:
    """With `together`, the threads of a group work on one item at a time. Otherwise each has items of its own."""

    def __init__(self, loop: Loop, size: int, target: Target, *, together: bool) -> None:
        self.loop, self.at, self.size, self.target, self.together = loop, loop.at, size, target, together
        self.number, self.thread = Var("group", INDEX, ZERO, constant(MOST_GROUPS)), counter("thread", constant(size))
        self.worker = self.number if together or size == 1 else self.number * size + self.thread
        self.shared: list[Allocate] = []

    def array(self, name: str, type: Type, *shape: int) -> Expr:
        buffer = fresh_buffer(name, type, [constant(each) for each in shape], range(len(shape)))
        self.shared.append(Allocate(self.at, buffer, tuple(range(len(shape)))))
        return buffer

    @property
    def fits(self) -> bool:
        sizes = (each.buffer.type.size * math.prod(x.value for x in each.operands) for each in self.shared)
        return sum(sizes) <= self.target.device.shared_bytes

    def dealt(self, loop: Loop) -> Loop:
        share = share_for(loop, self.thread, constant(self.size), interleaved=True)
        share.role = DEALT
        return share

    def for_all(self, count: int, body: Callable[[Expr], Sequence[Statement]]) -> Loop:
        position = counter("cell", constant(count))
        return self.dealt(Loop(self.at, position, constant(count), Block(tuple(body(position)))))

    def alone(self, statements: Sequence[Statement]) -> Statement:
        return Branch(self.at, self.thread.equals(0), Block(tuple(statements)), Block())

    def combined(self, carries: Sequence[Carry], output: list[Statement]) -> list[Expr]:
        """Return what the threads' results amount to, in every thread. The tree is fixed, and has two barriers."""
        if not carries or self.size == 1:
            return [each.result for each in carries]
        fan = 1 << (self.size.bit_length() - 1) // 2
        rows, sums = ([self.array("partial", x.result.type, n) for x in carries] for n in (self.size, fan))

        def tree(carry: Carry, buffer: Expr, places: list[Expr], statements: list[Statement]) -> Expr:
            assert carry.combine
            loads = [Load(self.at, Var("partial", buffer.type), buffer, (each,)) for each in places]
            statements += loads
            values: list[Expr] = [each.result for each in loads]
            while half := len(values) // 2:
                values = [make(carry.combine, a, b) for a, b in zip(values[:half], values[half:], strict=True)]
            return values[0]

        output += [Store(self.at, x, (self.thread,), carry.result) for x, carry in zip(rows, carries, strict=True)]
        first, places = list[Statement](), [self.thread + k for k in range(0, self.size, fan)]
        for carry, row, total in zip(carries, rows, sums, strict=True):
            first.append(Store(self.at, total, (self.thread,), tree(carry, row, places, first)))
        output += [barrier(self.at), Branch(self.at, self.thread < fan, Block(tuple(first)), Block()), barrier(self.at)]
        return [tree(*pair, list(map(constant, range(fan))), output) for pair in zip(carries, sums, strict=True)]

    def groups_for(self, items: Loop) -> Expr:
        """Return one group for each few items, or only as many as fill the device if each has results or scratch."""
        device = self.target.device
        per_group = 1 if self.together else self.size
        most = constant(device.units * 8 if device.style == "cpu" or items.carries else MOST_GROUPS)
        allocations = [x for x in walk(items.body) if isinstance(x, Allocate) and (self.together or needs_scratch(x))]
        if allocations:
            needed = sum(map(scratch_bytes, allocations), ONE) * per_group
            most = minimum(constant(SPARE_BYTES) // needed, device.units * 8)
        return maximum(minimum((items.count + (per_group - 1)) // per_group, most), 1)

    def grid(
        self, items: Loop, groups: Expr, remarks: Sequence[str], atomic: frozenset[Expr] = frozenset()
    ) -> list[Statement]:
        """Return the grid that does all `items`, with the statements that give the loop's results and errors."""
        at, before, after = self.at, list[Statement](), list[Statement]()
        workers = groups if self.together else groups * self.size
        share = share_for(items, self.worker, workers, interleaved=self.target.device.style == "gpu")
        work = _Scratch(self, groups, before).block(Block((share,), share.defines))
        results = tuple(map(twin, share.defines))
        if has_checks(share):
            # A thread that fails goes on to the barriers with the others.
            status, failed = fresh_buffer("status", INT32, [], []), Var("failed", INT32)
            before += [Allocate(at, status, ()), Store(at, status, (), constant(0, INT32))]
            after += [Load(at, failed, status, ()), Check(at, failed.equals(0), None)]
            report = Store(at, status, (), constant(1, INT32), ops.OR)
            body: list[Statement] = [
                Branch(at, None, work, Block((report,), tuple(map(start_of, share.carries))), results)
            ]
            atomic |= {memory_of(status)}
        else:
            body = [*work.statements, bind(at, results, work.yields)]
        if share.carries:
            carries = [carry._replace(result=result) for carry, result in zip(share.carries, results, strict=True)]
            totals = list(results) if self.together else self.combined(carries, body)
            body.append(self.alone(self._handed_to_host(carries, totals, groups, before, after)))
        threads = Loop(at, self.thread, constant(self.size), Block(tuple(body)), parallel=True)
        grid = Grid(at, self.number, groups, Block((*self.shared, threads)), parallel=True, fused=self.loop.fused)
        grid.atomic, grid.remarks, grid.filled = atomic, tuple(remarks), _filled(self.loop, self.target)
        return [*before, grid, *after]

    def _handed_to_host(
        self,
        carries: list[Carry],
        totals: Sequence[Expr],
        groups: Expr,
        before: list[Statement],
        after: list[Statement],
    ) -> list[Statement]:
        """The host has to wait for the result anyway, so it adds up the groups' shares itself."""
        at, group = self.at, counter("group", groups)
        stores, loads, sums, yields = list[Statement](), list[Statement](), list[Carry](), list[Expr]()
        for carry, total in zip(carries, totals, strict=True):
            assert carry.combine
            partials, term = fresh_buffer("partials", total.type, [groups], [0]), Var("partial", total.type)
            before.append(Allocate(at, partials, (0,)))
            stores.append(Store(at, partials, (self.number,), total))
            loads.append(Load(at, term, partials, (group,)))
            type = FLOAT64 if carry.combine is ops.ADD and total.type is FLOAT32 else total.type
            sums.append(Carry(Var("total", type), cast(start_of(carry), type), Var("total", type)))
            yields.append(make(carry.combine, sums[-1].variable, cast(term, type)))
        total_loop = Loop(
            at, group, groups, Block(tuple(loads), tuple(yields)), tuple(sums), role="the groups' results"
        )
        after += [total_loop, concluded(self.loop, total_loop.defines)]
        return stores


class _Scratch(Rewriter):
    """Moves the arrays that a worker allocates into its part of one that the host allocates."""

    def __init__(self, group: Group, groups: Expr, before: list[Statement]) -> None:
        super().__init__()
        self.group, self.groups, self.before = group, groups, before
        self.is_shared = group.together
        self.places: dict[Expr, tuple[Expr, Expr]] = {}

    def allocate(self, allocate: Allocate) -> None:
        if not (self.is_shared or needs_scratch(allocate)):
            super().allocate(allocate)
            return
        group, size = self.group, scratch_bytes(allocate)
        each = 1 if self.is_shared else group.size
        buffer = fresh_buffer("scratch", INT32, [self.groups * each, size // 4], [0, 1])
        self.before.append(Allocate(allocate.at, buffer, (0, 1)))
        owner = group.number if each == 1 else group.number * each + group.thread
        self.places[allocate.memory] = memory_of(buffer), owner * size

    def cell(self, access: Load | Store) -> tuple[Expr, tuple[Expr, ...]]:
        buffer, index = super().cell(access)
        if memory_of(buffer) in self.places:
            memory, start = self.places[memory_of(buffer)]
            buffer = make_buffer(buffer.type, memory, start + buffer.operands[1], shape_of(buffer), strides_of(buffer))
        return buffer, index

    def loop(self, loop: Loop) -> None:
        was_shared = self.is_shared
        self.is_shared &= loop.role != DEALT
        super().loop(loop)
        self.is_shared = was_shared


def _filled(loop: Loop, target: Target) -> tuple[tuple[Expr, Expr], ...]:
    """Find the arguments that are only written, with each iteration of the nest sure to write elements of its own."""
    nest, summary, found = nest_of(loop, target.aliases), summarize(loop), []
    counters = {each.counter for each in nest}
    sure = {(x.buffer, x.index) for x in nest[-1].body.statements if isinstance(x, Store) and not x.combine}
    for memory, accesses in summary.accesses.items() if not summary.raises else ():
        buffer, *others = {each.buffer for each in accesses}
        indices = [each.index for each in accesses]
        # The stores may differ only in their constant indices.
        patterns = {tuple(None if i.is_constant else i for i in index) for index in indices}
        plain = all(each.writes and not each.combine and (buffer, each.index) in sure for each in accesses)
        if role(memory) == "argument" and not others and plain and summary.inner.isdisjoint(buffer.variables):
            if len(patterns) == 1 and set(patterns.pop()) - {None} == counters:
                found.append((memory, iterations(nest) * (len(indices) * buffer.type.size)))
    return tuple(found)
