"""Running a chain of stages tile by tile, so that the arrays between them shrink to a few rows that stay in cache.

A tile slides down its rows. In each step every stage advances as far as the later ones need, and
its rows go to a ring that is just large enough. Tiles share nothing: each recomputes its edges.

    each tile:
        ring = allocate[window, width]
        for step:
            each new row of the first stage: ring[row % window, :] = ...
            each new row of the last stage: result[row, tile's columns] = ... ring ...
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, Var, make, maximum, minimum, product, select
from hotloop.ir.program import (
    Allocate,
    Block,
    Carry,
    Check,
    Load,
    Loop,
    Statement,
    Store,
    bind,
    counter,
    fresh_buffer,
    memory_of,
    shape_of,
)
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.stages import (
    Unsuitable,
    disturbs,
    inner_stage,
    is_free,
    is_stage,
    only_reads,
    part_of,
    typical,
)
from hotloop.ir.summary import summarize, work_of
from hotloop.ir.types import INDEX
from hotloop.optimize.dead import drop_dead
from hotloop.optimize.distribute import distribute
from hotloop.schedule.bounds import Axis
from hotloop.schedule.context import Context, parts_for, share_of
from hotloop.schedule.prefetching import prefetches_for
from hotloop.schedule.recompute import recompute
from hotloop.schedule.totals import reduces_rows

_MOST_STAGES, _MOST_IN_ONE_FUNCTION = 128, 3
_STEPS, _WIDTHS = (1, 2, 4, 8, 16), (128, 256, 512, 1024, 2048, 4096, 8192, 2**20)
# A tile is at least this many times as large as the edges that it recomputes.
_HALOS = 16
_SMALL = 64


def runs_of(block: Block, context: Context, belongs: Callable[[Statement], bool]) -> Iterator[list[Statement]]:
    """Yield the statements in runs that all belong, or alone. Allocations, loads and checks move up out of a run."""
    run: list[Statement] = []
    visible = False
    for statement in block.statements:
        if belongs(statement) and len(run) < _MOST_STAGES:
            run.append(statement)
            visible |= context.aliases.writes_visible(summarize(statement))
            continue
        if only_reads(statement):
            moves = not any(disturbs(each, list(summarize(statement).accesses), context.aliases) for each in run)
        else:
            moves = isinstance(statement, Allocate | Check) and not visible
        if run and not moves:
            yield run
            run, visible = [], False
        yield [statement]
    if run:
        yield run


def form_pipelines(block: Block, context: Context) -> Iterator[tuple[Statement, bool]]:
    """Yield the block's statements, each with whether it is a new pipeline."""
    temporaries = context.temporaries(block)
    for run in runs_of(block, context, lambda each: (is_free(each) or reduces_rows(each)) and not contraction_of(each)):
        done: list[tuple[Statement, bool]] = []
        while run:
            group = _last_group(run, temporaries, context)
            # A last stage that fits no pipeline may be all that spoils one.
            built = context.choices.remembering(tuple(group), functools.partial(_build, group, temporaries, context))
            count = len(group) if built or (len(group) > 1 and context.has_failed(group[0])) else 1
            done += [(each, True) for each in built[::-1]] or [(each, False) for each in run[: -count - 1 : -1]]
            run = run[:-count]
        yield from reversed(done)


def _last_group(run: list[Statement], temporaries: dict[Expr, tuple[Allocate, int]], context: Context) -> list[Loop]:
    """Return the most stages from the end of which all but the last write only what nothing else touches."""
    loops, seen, pending, length = [each for each in run if isinstance(each, Loop)], dict[Expr, int](), set[Expr](), 1
    for number, loop in enumerate(reversed(loops), 1):
        summary = summarize(loop)
        if number > 1:
            is_private = summary.written <= temporaries.keys() and is_free(loop)
            # An array of a few cache lines, such as the optimizer makes for a strip, has nothing to gain.
            sizes = (product(temporaries[memory][0].operands) for memory in summary.written)
            if (
                not is_private
                or all((x <= _SMALL) is TRUE for x in sizes)
                or not context.choices.pick(loop, "joins", (0, 1), 1)
            ):
                break
            pending |= summary.written
        for memory in summary.accesses.keys() & temporaries.keys():
            seen[memory] = seen.get(memory, 0) + 1
        pending = {memory for memory in pending if seen[memory] < temporaries[memory][1]}
        length = length if pending else number
    return loops[-length:]


def _build(group: list[Loop], temporaries: dict[Expr, tuple[Allocate, int]], context: Context) -> list[Statement]:
    if len(group) < 2:
        return []
    shared = dict.fromkeys(x for loop in group[:-1] for x in summarize(loop).accesses if x in summarize(loop).written)
    statements: list[Statement] = [temporaries[memory][0] for memory in shared]
    for loop in group:
        statements += distribute(loop, context.aliases)
    kept = {memory for memory in summarize(group[-1]).written if isinstance(memory, Var) and memory not in shared}
    statements = list(drop_dead(recompute(Block(tuple(statements)), context), kept).statements)
    private = {each.memory: each for each in statements if isinstance(each, Allocate)}
    stages = [each for each in statements if isinstance(each, Loop)]
    try:
        return [_Pipeline(stages, private, context).tiles()] if private else list(stages)  # type: ignore[arg-type]
    except Unsuitable:
        return []


class Mover(Rewriter):
    """Sends the accesses of some memories to other buffers, and gives some stages fewer iterations."""

    def __init__(self) -> None:
        super().__init__()
        self.buffers: dict[Expr, Expr] = {}
        self.shifts: dict[tuple[Expr, int], Callable[[Expr], Expr]] = {}
        self.additions: dict[Loop, list[Statement]] = {}
        self.ranges: dict[Loop, tuple[Expr, Expr, int]] = {}

    def cell(self, access: Load | Store) -> tuple[Expr, tuple[Expr, ...]]:
        memory = memory_of(access.buffer)
        if memory not in self.buffers:
            return super().cell(access)
        index = enumerate(self.exprs(access.index))
        return self.buffers[memory], tuple(self.shifts.get((memory, axis), lambda i: i)(i) for axis, i in index)

    def loop(self, loop: Loop) -> None:
        if loop in self.ranges:
            start, stop, usual = self.ranges[loop]
            start, stop = self.exprs((start, stop))
            whole = replace(loop, body=Block((*loop.body.statements, *self.additions.get(loop, ()))))
            self.output.append(part_of(whole, start, stop - start, self, usual=usual))
        else:
            super().loop(loop)

    def shrink(self, allocation: Allocate, extents: dict[int, Expr], output: list[Statement]) -> None:
        """Allocate a smaller buffer instead. Its rows start at a cache line, and do not all fall in one cache set."""
        shape, line = list(shape_of(allocation.buffer)), max(64 // allocation.buffer.type.size, 1)
        for axis, extent in extents.items():
            shape[axis] = extent
        last = allocation.order[-1]
        if len(shape) > 1 and not (shape[last].is_constant and shape[last].value < line):
            lines = Var("lines", INDEX)
            output.append(bind(allocation.at, [lines], [(maximum(shape[last], 0) + (line - 1)) // (2 * line) * 2 + 1]))
            shape[last] = lines * line
        buffer = fresh_buffer(allocation.memory.name, allocation.buffer.type, shape, allocation.order)
        self.buffers[allocation.memory] = buffer
        output.append(Allocate(allocation.at, buffer, allocation.order))


class _Pipeline:
    def __init__(self, stages: list[Loop], private: dict[Expr, Allocate], context: Context) -> None:
        self.stages, self.private, self.context, self.last = stages, private, context, stages[-1]
        self._require_private_tiles()
        first, inner = Axis(stages, stages, list(private), context.assumptions), list(map(inner_stage, stages))
        # A stage that writes a result must do all of its own part, and so cannot follow the needs of another.
        if any(
            demands and summarize(x).written - private.keys() for x, demands in zip(stages, first.demands, strict=True)
        ):
            raise Unsuitable
        self.rows: Axis | None = first
        self.columns: Axis | None = None
        if not any(is_stage(x) for stage in stages for x in stage.body.statements):
            if not context.threads or not is_free(self.last):
                # These are the rows of something larger, and so short enough already.
                raise Unsuitable
            self.rows, self.columns = None, first
        elif None not in inner:
            try:
                self.columns = Axis(stages, inner, list(private), context.assumptions)  # type: ignore[arg-type]
            except Unsuitable:
                return
            if any(self.columns.axes[memory] == axis for memory, axis in first.axes.items()):
                self.columns = None

    def _require_private_tiles(self) -> None:
        """A stage may run twice only if it writes private memory alone, and what it reads stays the same."""
        summaries = [summarize(stage) for stage in self.stages]
        for number, summary in enumerate(summaries):
            public = summary.written - self.private.keys()
            others = (x for k, other in enumerate(summaries) if public and k != number for x in other.accesses)
            if public and len(public) < len(summary.written):
                raise Unsuitable
            if any(self.context.aliases.may_overlap(a, b) for b in others if b not in self.private for a in public):
                raise Unsuitable
            for memory, accesses in summary.accesses.items():
                if memory in self.private and any(x.buffer is not self.private[memory].buffer for x in accesses):
                    raise Unsuitable

    def _sizes(self) -> tuple[int, int]:
        """Return the rows of a step and the columns of a tile."""
        rows, columns, pick = self.rows, self.columns, self.context.choices.pick
        # Coarse stages need long steps and wide tiles to have enough to do.
        resamples = rows is not None and any(span.rate != 1 for span in rows.spans)
        usual = 16 if resamples else 8 if len(self.stages) > _MOST_IN_ONE_FUNCTION else 4
        step = pick(self.last, "step", _STEPS, usual) if rows else 1
        if not columns:
            return step, 0
        column = sum(
            (rows.window_of(memory) + step * rows.rate_of(memory) if rows else 1)
            * columns.rate_of(memory)
            * each.buffer.type.size
            for memory, each in self.private.items()
        )
        room = self.context.machine.cache_bytes // 2 if rows else 16 << 10
        fitting = (width for width in _WIDTHS if width * column <= room or width < 2 * _HALOS * columns.halo)
        # Memory is slow to start on each row of a tile, which costs more than a ring that overflows its cache.
        least = 4096 if resamples else 2048 if rows else 512
        return step, pick(self.last, "width", _WIDTHS, max((least, *fitting)))

    def tiles(self) -> Loop:
        rows, columns, mover, (step, width) = self.rows, self.columns, Mover(), self._sizes()
        work = sum((minimum(maximum(x.count, 0), 2**30) * work_of(x, summarize(x).inner) for x in self.stages), ZERO)
        across = (maximum(columns.extent, 1) - 1) // width + 1 if columns else ONE
        down = ONE
        if rows and self.context.threads:
            down = parts_for(work // across, rows.extent // int(_HALOS * rows.halo + step), across)
            if not self.context.choices.pick(self.last, "slides", (0, 1), 1):
                # The rings then live for one step, and each step computes its own edges.
                down = (maximum(rows.extent, 1) - 1) // step + 1
        tile = counter("tile", across * down)
        extents: dict[Expr, dict[int, Expr]] = {memory: {} for memory in self.private}
        head: list[Statement] = []
        if columns:
            start, stop = share_of(tile % across, across, columns.extent, 64)
            starts = columns.starts_for(start)
            stops = columns.stops_for(starts, stop)
            starts, stops = self.named(head, "first", starts), self.named(head, "last", stops)
            mover.ranges.update((loop, (a, b, 256)) for loop, a, b in zip(columns.loops, starts, stops, strict=True))
            for memory, axis in columns.axes.items():
                [origin] = self.named(head, "origin", [columns.touched(memory, starts, stops, upper=False)])
                extents[memory][axis] = maximum(columns.touched(memory, starts, stops, upper=True) + 1 - origin, 0)
                mover.shifts[memory, axis] = lambda index, origin=origin: index - origin  # type: ignore[misc]
        if rows and columns:
            found = prefetches_for(self.stages, rows, columns, self.private, step, self.context.assumptions)
            mover.additions = found if found and self.context.choices.pick(self.last, "prefetch", (0, 1), 1) else {}
        if rows:
            head += self._slide(rows, *share_of(tile // across, down, rows.extent, step), step, extents, mover)
        else:
            for memory, allocation in self.private.items():
                mover.shrink(allocation, extents[memory], head)
            head += self._moved(mover)
        count = product((across, down))
        each_work = minimum(work // count, 2**24)
        return Loop(self.last.at, tile, count, Block(tuple(head)), independent=True, work=each_work, role="tiles")

    def named(self, output: list[Statement], name: str, values: Sequence[Expr]) -> list[Expr]:
        """Return variables for `values`, so that a stage in a function of its own need not compute them again."""
        variables = [Var(name, INDEX, role="bound") for _ in values]
        self.context.guesses.update(zip(variables, [typical(x, self.context.guesses) for x in values], strict=True))
        output.append(bind(self.last.at, variables, values))
        return list(variables)

    def _moved(self, mover: Mover) -> list[Statement]:
        """The time that LLVM takes grows faster than a function does. Stages that are alike also share their code."""
        stages = mover.block(Block(tuple(self.stages))).statements
        if len(stages) <= _MOST_IN_ONE_FUNCTION:
            return list(stages)
        return [Loop(each.at, counter("once", ONE), ONE, Block((each,)), role="call") for each in stages]

    def _slide(
        self, rows: Axis, start: Expr, stop: Expr, step: int, extents: dict[Expr, dict[int, Expr]], mover: Mover
    ) -> list[Statement]:
        """A first pass over the steps only finds how many rows each ring needs."""
        starts, steps = rows.starts_for(start), (stop - start + (step - 1)) // step
        # Memories that are touched alike share the arithmetic of one ring.
        rings = {tuple(rows.touches[memory]): memory for memory in self.private}
        models = list(rings.values())
        origins = [rows.touched(memory, starts, rows.counts, upper=False) for memory in models]

        def begin() -> tuple[Var, list[Carry], list[Expr], list[Expr]]:
            position, done = counter("step", steps), _carries("$done", starts)
            stops = rows.stops_for(starts, minimum(start + (position + 1) * step, stop))
            # Until the end of the axis, since a reflection comes back to earlier rows.
            oldest = [rows.touched(x, [each.variable for each in done], rows.counts, upper=False) for x in models]
            return position, done, stops, oldest

        position, done, stops, oldest = begin()
        windows, before = _carries("$window", [ONE] * len(origins)), _carries("$oldest", origins)
        sizes = [
            maximum(maximum(window.variable, low - last.variable), rows.touched(x, starts, stops, upper=True) + 1 - low)
            for x, window, last, low in zip(models, windows, before, oldest, strict=True)
        ]
        body = Block((), (*stops, *sizes, *oldest))
        statements: list[Statement] = [
            Loop(self.last.at, position, steps, body, (*done, *windows, *before), role="measure")
        ]

        position, done, stops, oldest = begin()
        bases = _carries("$base", origins)
        moved = [
            select(low - base.variable >= window.result, base.variable + window.result, base.variable)
            for window, base, low in zip(windows, bases, oldest, strict=True)
        ]
        head: list[Statement] = []
        moved, stops = self.named(head, "base", moved), self.named(head, "stop", stops)
        for memory, allocation in self.private.items():
            ring, axis = models.index(rings[tuple(rows.touches[memory])]), rows.axes[memory]
            mover.shifts[memory, axis] = functools.partial(_in_ring, moved[ring], windows[ring].result)
            mover.shrink(allocation, {**extents[memory], axis: windows[ring].result}, statements)
        for stage, first, last, span in zip(self.stages, done, stops, rows.spans, strict=True):
            mover.ranges[stage] = first.variable, last, max(int(step * span.rate), 1)
        body = Block((*head, *self._moved(mover)), (*stops, *moved))
        return [*statements, Loop(self.last.at, position, steps, body, (*done, *bases), role="steps")]


def _in_ring(base: Expr, size: Expr, row: Expr) -> Expr:
    """Row `base` is in the ring's first place, and `row` is less than two turns after it."""
    return make(ops.WRAP, row - base - size, size)


def _carries(name: str, initials: Sequence[Expr]) -> list[Carry]:
    return [Carry(Var(name, INDEX, role="bound"), initial, Var(name, INDEX, role="bound")) for initial in initials]
