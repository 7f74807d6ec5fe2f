"""Tiling an iterated stencil in time: several steps pass over each few rows while those are in cache.

Only the order of the iterations changes. Each step trails the one before by as far as the stencil
reaches. Each thread takes a band of rows and does the steps that need no other band, which is a
trapezoid in rows and time. The wedges between the bands are filled in afterwards. Where the rows
wrap around, one wedge lies across the seam.

    for each group of steps:
        for the bands, and then for the wedges:
            each band:
                for each tile of columns, for each position of the front:
                    for each step of the group: the rows at front - step * lag
"""

from collections.abc import Sequence
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, all_of, constant, maximum, minimum, select, terms_of
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Carry,
    Load,
    Loop,
    Statement,
    Store,
    bind,
    counter,
    fresh_buffer,
    shape_of,
)
from hotloop.ir.rewriter import Rewriter, twin
from hotloop.ir.sizes import is_small
from hotloop.ir.stages import Unsuitable, is_free, nest_of, only_reads, slice_for
from hotloop.ir.summary import Access, summarize, work_of
from hotloop.ir.types import MEMORY
from hotloop.optimize.distribute import distribute
from hotloop.schedule.bounds import hull
from hotloop.schedule.context import Context, parts_for, share_of
from hotloop.schedule.pipelines import Mover
from hotloop.schedule.swapping import as_swapping, in_step

# With 0 the loop only swaps its buffers, and with 1 it stays as it is.
_STEPS = (0, 1, 2, 4, 8, 16, 32, 64)
_MOST_STAGES, _LONGEST_LAG = 24, 16
# A band is this many times as high as the steps of a group trail, so that the wedges are a small part.
_STEEPNESS = 8
# In instructions for one step.
_LARGE_WORK = 1 << 23


class _Place(NamedTuple):
    """Along one axis, a stage covers `length` positions from `origin`, by `loop` or by having a fixed index."""

    loop: Loop | None
    origin: Expr
    length: Expr
    extent: Expr
    # For each memory, the distances from its position at which it reads (False) or writes (True).
    distances: dict[Expr, set[tuple[int, bool]]]


class _Axis:
    """In step t, stage s trails by t * lag + offsets[s]. With a `period`, the last position is next to the first."""

    def __init__(
        self, stages: Sequence[Statement], changing: Sequence[dict[Access, Expr]], axis: int, period: Expr | None = None
    ) -> None:
        self.wraps = period is not None
        self.places = [_place(stage, each, axis, period) for stage, each in zip(stages, changing, strict=True)]
        self.offsets: list[int] = []
        for place in self.places:
            self.offsets.append(max(self._trailing(place), default=0))
        self.lag = max(max(self._trailing(place)) - own for place, own in zip(self.places, self.offsets, strict=True))
        if self.lag > _LONGEST_LAG:
            raise Unsuitable
        self.lag = max(self.lag, 1)
        self.start = maximum(hull((place.origin for place in self.places), upper=False), 0)
        # A stage with no iterations may have any origin at all.
        stops = (minimum(place.origin + place.length, place.extent) for place in self.places)
        self.stop = maximum(hull(stops, upper=True), self.start)
        if period is not None:
            self.start, self.stop = ZERO, period

    @property
    def least_height(self) -> int:
        """In a lower band, the wedges at its two ends would meet."""
        return 4 * self.lag + 2 * max(self.offsets)

    def _trailing(self, place: _Place) -> list[int]:
        return [offset + _distance(other, place) for other, offset in zip(self.places, self.offsets, strict=False)]


def _distance(a: _Place, b: _Place) -> int:
    """Return how far apart two iterations can be and still touch one element, which one of them writes."""
    pairs = ((x, y) for memory, own in a.distances.items() for x in own for y in b.distances.get(memory, ()))
    return max((abs(x[0] - y[0]) for x, y in pairs if x[1] or y[1]), default=0)


def _around(distance: Expr, extent: Expr) -> Expr:
    """Return a distance that differs from this one by whole turns of `extent`, and is short if one is."""

    def unwrapped(node: Expr) -> Expr:
        if node.op in (ops.WRAP, ops.REMAINDER) and node.operands[1] is extent:
            return _around(node.operands[0], extent)
        if node.op is ops.SELECT and _around(node.operands[1] - node.operands[2], extent) is ZERO:
            return _around(node.operands[1], extent)
        return node

    terms, offset = terms_of(distance)
    plain = sum((unwrapped(atom) * factor for atom, factor in terms.items()), constant(offset))
    near = [each for turns in range(-2, 3) if (each := plain + extent * turns).is_constant]
    return min(near, key=lambda each: abs(each.value), default=plain)


def _place(stage: Statement, accesses: dict[Access, Expr], axis: int, period: Expr | None) -> _Place:
    written, inner = max(accesses, key=lambda access: access.writes), summarize(stage).inner
    model, extent = written.index[axis], shape_of(written.buffer)[axis]
    loops = [x for x in nest_of(stage) if x.counter in model.variables] if isinstance(stage, Loop) else []
    origin = model - loops[0].counter if loops else model
    distances: dict[Expr, set[tuple[int, bool]]] = {}
    for access, memory in accesses.items():
        distance = access.index[axis] - model
        distance = distance if period is None else _around(distance, period)
        if not distance.is_constant or not inner.isdisjoint(origin.variables):
            raise Unsuitable
        distances.setdefault(memory, set()).add((distance.value, access.writes))
    return _Place(loops[0] if loops else None, origin, loops[0].count if loops else ONE, extent, distances)


def tile_in_time(loop: Loop, context: Context) -> list[Statement] | None:
    """Inside a loop on threads the arrays are those of one iteration, and are taken to fit the cache."""
    if loop.independent or loop.proceed is not TRUE or summarize(loop).raises or not context.threads:
        return None
    # Cut into bands of a few rows, a contraction would lose its register tiles.
    if any(map(contraction_of, loop.body.statements)):
        return None
    try:
        before, swapping, after = as_swapping(loop, context)
        return [*before, *_Skewer(swapping, context).statements(), *after]
    except Unsuitable:
        return None


class _Skewer:
    def __init__(self, loop: Loop, context: Context) -> None:
        self.loop, self.context, self.at = loop, context, loop.at
        self.allocations, self.prelude, self.stages = list[Statement](), list[Statement](), list[Statement]()
        self.swapped = [carry.variable for carry in loop.carries if carry.variable.type is MEMORY]
        if sorted((each for each in loop.body.yields if each.type is MEMORY), key=id) != sorted(self.swapped, key=id):
            raise Unsuitable
        # The carried numbers, with their values in each step of a group.
        self.tables = {
            carry: fresh_buffer("carried", carry.variable.type, [constant(max(_STEPS))], [0])
            for carry in loop.carries
            if carry.variable.type is not MEMORY
        }
        self._sort([x for each in loop.body.statements for x in self._apart(each)])
        deepest = max((nest_of(x) for x in self.stages if isinstance(x, Loop)), key=len, default=[])
        if not deepest or len(self.stages) > _MOST_STAGES:
            raise Unsuitable
        self.depth, changing = len(deepest), self._changing()
        model = max(changing[self.stages.index(deepest[0])], key=lambda access: access.writes).index
        axes = [[k for k, i in enumerate(model) if each.counter in i.variables] for each in deepest[:2]]
        if len(axes[0]) != 1 or any(len(access.index) != len(model) for each in changing for access in each):
            raise Unsuitable
        self.rows, self.columns = self._first_axis(changing, axes[0][0]), None
        try:
            if len(axes[-1]) == 1 and axes[-1] != axes[0]:
                self.columns = _Axis(self.stages, changing, axes[1][0])
                # A tile's rows then start at the same place in a cache line in every step.
                self.columns.lag = _LONGEST_LAG if self.depth == 2 else self.columns.lag
        except Unsuitable:
            return

    def _first_axis(self, changing: list[dict[Access, Expr]], axis: int) -> _Axis:
        try:
            return _Axis(self.stages, changing, axis)
        except Unsuitable:
            extents = list(dict.fromkeys(shape_of(x.buffer)[axis] for accesses in changing for x in accesses))
            if not all(map((assumptions := self.context.assumptions).knows, extents)):
                raise
            rows = _Axis(self.stages, changing, axis, period := max(extents, key=assumptions.example))
            if assumptions.decide(all_of(each <= period for each in (*extents, constant(rows.least_height)))):
                return rows
            raise

    def _apart(self, statement: Statement) -> list[Statement]:
        return (
            distribute(statement, self.context.aliases)
            if is_free(statement) and isinstance(statement, Loop)
            else [statement]
        )

    def _sort(self, statements: list[Statement]) -> None:
        """A run of loads that ends in a store is a stage of one element."""
        written = {memory for each in statements for memory in summarize(each).written} | set(self.swapped)
        inner, pending = summarize(self.loop).inner, list[Statement]()
        for statement in statements:
            touched = summarize(statement).accesses
            if isinstance(statement, Allocate) and statement.memory not in self.context.escaping:
                if any(not inner.isdisjoint(extent.variables) for extent in statement.operands):
                    raise Unsuitable
                self.allocations.append(statement)
            elif is_free(statement) and not pending:
                self.stages.append(statement)
            elif only_reads(statement) and not pending and not any(self._meets(x, written) for x in touched):
                self.prelude.append(statement)
            elif isinstance(statement, Load):
                pending.append(statement)
            elif isinstance(statement, Store) and not statement.combine:
                self.stages.append(Branch(statement.at, TRUE, Block((*pending, statement)), Block()))
                pending = []
            else:
                raise Unsuitable
        known = {x for each in (*self.allocations, *self.prelude) for x in each.defines} | {self.loop.counter}
        needed = {x for each in (*self.prelude, *self.stages) for x in summarize(each).uses}
        needed.update(x for each in self.loop.body.yields for x in each.variables)
        if pending or not (needed & inner) <= known.union(carry.variable for carry in self.loop.carries):
            raise Unsuitable

    def _meets(self, memory: Expr, others: set[Expr]) -> bool:
        return any(self.context.aliases.may_overlap(memory, other) for other in others)

    def _changing(self) -> list[dict[Access, Expr]]:
        """Return each stage's accesses to what the loop changes, each with a name that all swapped memories share."""
        summaries, inner = [summarize(each) for each in self.stages], summarize(self.loop).inner
        changed = {memory for each in summaries for memory in each.written} | set(self.swapped)
        grids: dict[Expr, tuple[object, ...]] = {}
        found: list[dict[Access, Expr]] = []
        for summary in summaries:
            found.append({})
            for memory, accesses in summary.accesses.items():
                alike = set(self.swapped) if memory in self.swapped else {memory}
                if self._meets(memory, changed - alike) or (
                    memory in changed and getattr(memory, "role", "") == "shared"
                ):
                    raise Unsuitable
                name = self.swapped[0] if memory in self.swapped else memory
                for access in accesses if memory in changed and not self._is_a_record(memory) else ():
                    grid = access.buffer.type, *access.buffer.operands[1:]
                    places = *access.buffer.operands[1:], *access.index
                    moves = any(not inner.isdisjoint(x.variables - summary.inner) for x in places)
                    if grids.setdefault(name, grid) != grid or moves:
                        raise Unsuitable
                    found[-1][access] = name
        counts = [each.count for x in self.stages if isinstance(x, Loop) for each in nest_of(x)]
        if not all(found) or any(not inner.isdisjoint(count.variables) for count in counts):
            raise Unsuitable
        return found

    def _is_a_record(self, memory: Expr) -> bool:
        """Whether each step only writes a part of its own, as of a history. That orders nothing."""
        first, *others = summarize(self.loop).accesses.get(memory, [None])
        writers = sum(memory in summarize(each).written for each in self.stages)
        is_alone = first is not None and first.writes and not others and writers == 1 and memory not in self.swapped
        return is_alone and first is not None and self.loop.counter in first.index

    def statements(self) -> list[Statement]:
        loop, rows, pick, at = self.loop, self.rows, self.context.choices.pick, self.at
        loops = [each for each in self.stages if isinstance(each, Loop)]
        # A schedule that leaves this decision out may have some about the tiles.
        is_whole = not self.context.choices.pinned and all(is_small(x, self.context.assumptions) for x in loops)
        most = pick(loop, "steps", _STEPS, 0 if is_whole else (16, 64, 32)[min(self.depth, 3) - 1])
        if most == 0:
            return [loop]
        if most == 1:
            raise Unsuitable
        work = sum((minimum(maximum(x.count, 0), 2**30) * work_of(x, summarize(x).inner) for x in loops), ZERO)
        height, steep, spread = rows.stop - rows.start, _STEEPNESS * rows.lag, 2 * max(rows.offsets)
        bands = parts_for(minimum(work, 2**50) * most, height // (steep * most), ONE)
        bands = maximum(minimum(bands, height // rows.least_height), 1)
        # A large grid is worth more steps in a group. Its outer edges then slope too, so every thread has a wedge.
        is_large = (work >= _LARGE_WORK) & (bands > 1)
        # Wedges must not meet. With one band there are none.
        room = maximum((height // bands - spread) // select(is_large, 2 * rows.lag, steep), 1)
        levels = select(TRUE if rows.wraps else bands > 1, minimum(room, most), most)
        groups = (maximum(loop.count, 0) + levels - 1) // levels
        group, phase = counter("group", groups), counter("phase", ONE + 1)
        parts = bands if rows.wraps else bands + select(is_large, phase, -phase)
        slopes = TRUE if rows.wraps else is_large
        band, steps = counter("band", parts), minimum(loop.count - group * levels, levels)
        first, last = (rows.start + each for each in share_of(band, bands, height, 1))
        trail = steps * rows.lag + max(rows.offsets)
        middle = select(band < bands, last, rows.start)
        low = select(phase > 0, middle, select(slopes | (band > 0), first, first - trail))
        high = select(phase > 0, middle, select(slopes | (band < bands - 1), last, last + trail))
        body = self._sweep(group * levels, steps, low, high, phase > 0)
        each_work = minimum(minimum(work, 2**50) * levels // bands, 2**24)
        sweeps = Loop(at, band, parts, Block((body,)), independent=True, work=each_work, role="bands")
        phases = Loop(at, phase, select(trail > rows.lag, ONE + 1, 1), Block((sweeps,)), role="phases")
        carries = tuple(Carry(twin(each.variable), each.initial, each.result) for each in self.tables)
        numbers = [self._numbers(group * levels, steps, carries)] if carries else []
        inside = Block((*numbers, phases), numbers[0].defines if numbers else ())
        whole = Loop(at, group, groups, inside, carries, role="groups of steps", label=loop.label)
        tables = [Allocate(at, each, (0,)) for each in self.tables.values()]
        results, ends = [x for x in loop.defines if x.type is MEMORY], in_step(loop, maximum(loop.count, 0))
        return [*self.allocations, *tables, whole, *[bind(at, results, ends)] * bool(ends)]

    def _numbers(self, done: Expr, steps: Expr, before: Sequence[Carry]) -> Loop:
        """Return a loop that takes the carried numbers through a group's steps, and notes them for each."""
        level, yields = counter("step", steps), [each for each in self.loop.body.yields if each.type is not MEMORY]
        rewriter = Rewriter({self.loop.counter: done + level})
        pairs = zip(self.tables, before, strict=True)
        carries = tuple(Carry(rewriter.define(own.variable), x.variable, twin(own.result)) for own, x in pairs)
        notes = [Store(self.at, table, (level,), carry.variable) for carry, table in self.tables.items()]
        body = rewriter.block(Block((*notes, *slice_for(self.prelude, yields)), tuple(yields)))
        return Loop(self.at, level, steps, body, carries, role="measure")

    def _sweep(self, done: Expr, steps: Expr, low: Expr, high: Expr, widens: Expr) -> Loop:
        loop, rows, columns, pick, at = self.loop, self.rows, self.columns, self.context.choices.pick, self.at
        thick = pick(loop, "step", (1, 2, 4, 8, 16), (1, 8, 4)[min(self.depth, 3) - 1])
        thick *= 1024 if self.depth == 1 else 1
        trail = steps * rows.lag + max(rows.offsets)
        start = maximum(select(widens, low - trail, low), rows.start)
        stop = select(widens, high + trail, high)
        fronts = ((stop if rows.wraps else minimum(stop, rows.stop)) + trail - start + (thick - 1)) // thick
        front, level = counter("front", fronts), counter("step", steps)
        windows = []
        for offset in rows.offsets:
            lag = level * rows.lag + offset
            slope, position = select(widens, -lag, lag), start + front * thick - lag
            windows.append([(rows, maximum(position, low + slope), minimum(position + thick, high - slope), thick)])
        if columns:
            legal = (256, 512, 1024, 2048, 4096, 2**20) if self.depth == 2 else (8, 16, 32, 64, 128, 2**20)
            width = pick(loop, "width", legal, 2048 if self.depth == 2 else 32)
            span = columns.stop - columns.start
            tiles = (span + (width - 1)) // width
            tile = counter("tile", tiles)
            left, right = (columns.start + each for each in share_of(tile, tiles, span, 4 if self.depth > 2 else 64))
            for window, offset in zip(windows, columns.offsets, strict=True):
                lag = level * columns.lag + offset
                window.append((columns, left - lag, select(tile < tiles - 1, right - lag, right), min(width, 256)))
        body = self._stages(done, level, windows)
        nest = Loop(at, front, fronts, Block((Loop(at, level, steps, body, role="steps"),)), role="fronts")
        return Loop(at, tile, tiles, Block((nest,)), role="tiles") if columns else nest

    def _stages(self, done: Expr, level: Expr, windows: list[list[tuple[_Axis, Expr, Expr, int]]]) -> Block:
        numbers: list[Statement] = [Load(self.at, x.variable, table, (level,)) for x, table in self.tables.items()]
        mover, statements, step = Mover(), [*numbers, *self.prelude], done + level
        mover.memo.update(zip([self.loop.counter, *self.swapped], [step, *in_step(self.loop, step)], strict=True))
        for number, stage in enumerate(self.stages):
            # The rows past the seam come in a second turn.
            condition, turns = TRUE, select(windows[number][0][2] > self.rows.stop, ONE + 1, 1)
            turn = counter("turn", turns)
            for axis, start, stop, usual in windows[number]:
                place = axis.places[number]
                origin = place.origin + turn * axis.stop if axis.wraps else place.origin
                start, stop = maximum(start - origin, 0), minimum(stop - origin, place.length)
                condition &= start < stop
                if place.loop:
                    mover.ranges[place.loop] = start, stop, usual
            part = Branch(stage.at, condition, Block((stage,)), Block())
            statements.append(Loop(stage.at, turn, turns, Block((part,)), role="turns") if self.rows.wraps else part)
        return mover.block(Block(tuple(statements)))
