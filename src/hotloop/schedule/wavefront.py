"""Running several rows of a sweep at once, each a few columns behind the one above it.

In one row every element waits for its neighbour. A few rows in step fill that wait, and tiles along a diagonal go to
threads. Row i does column j at the time j + 1 + lag * i, and a tile is a range of rows and a range of times.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from hotloop.ir.expr import ZERO, Expr, Var, constant, maximum, minimum, postorder, select
from hotloop.ir.interiors import interior_of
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
    expressions_in,
    fresh_buffer,
    walk,
)
from hotloop.ir.rewriter import Rewriter, twin
from hotloop.ir.schedule import LEAST_WORK, THREADS, loops_of
from hotloop.ir.stages import is_stage
from hotloop.ir.summary import iteration_cost, summarize, work_of
from hotloop.ir.sweeps import Sweep, rows_stand_alone, sweep_of
from hotloop.ir.types import INDEX
from hotloop.optimize.reuse import carry_elements
from hotloop.optimize.simplify import simplify_block
from hotloop.schedule.context import Context

# Rows in step. With 0 the loops stay as they are.
_HEIGHTS = (0, 1, 2, 3, 4, 6)
# In instructions. A narrower tile spends its time on the ends of its rows.
_LEAST_ROW_WORK, _LEAST_COUNT = 1500, 16
_TILE_WORK = 2 * LEAST_WORK
# In cycles: of a simple operation on floats, and of a load that waits for a store.
_FLOAT_LATENCY, _MEMORY_LATENCY = 3, 8
_INSTRUCTIONS_PER_CYCLE = 4
# No sweep runs for so many steps.
_LATEST = 2**56


def run_as_wavefront(loop: Loop, context: Context, inside: Callable[[Block, Context], Block]) -> list[Statement] | None:
    """`inside` schedules the loops of a row, if it has any."""
    if context.may_have_lanes or (summarize(loop).raises and not context.in_attempt):
        return None
    sweep = sweep_of(loop, context.aliases)
    if sweep is None or not rows_stand_alone(sweep):
        return None
    inner = loops_of(sweep.columns.body)
    is_short = any(each.count.is_constant and each.count.value < _LEAST_COUNT for each in (loop, sweep.columns))
    # A stage has lanes and threads of its own.
    if is_short or any(map(is_stage, inner)) or (inner and not context.threads):
        return None
    height = context.choices.pick(
        loop, "abreast", (0, 1) if inner else _HEIGHTS, 1 if inner else _height(sweep.columns)
    )
    if height < (1 if context.threads else 2):
        return None
    alone = replace(context, threads=False)
    return _Wavefront(sweep, height, context).statements(lambda tile: inside(tile, alone) if inner else tile)


def _height(columns: Loop) -> int:
    """Return the rows that keep a core busy while each waits for its last element."""
    waits: dict[Expr, float] = {carry.variable: 0 for carry in columns.carries}
    rows = {(each.buffer, each.index[:-1]) for each in walk(columns.body) if isinstance(each, Store)}
    for each in walk(columns.body):
        if isinstance(each, Load) and (each.buffer, each.index[:-1]) in rows:
            waits[each.result] = 0 if columns.carries else _MEMORY_LATENCY
    for node in postorder(expressions_in(columns.body)):
        if earlier := [waits[each] for each in node.operands if each in waits]:
            waits[node] = max(earlier) + (max(1.5 * node.op.cost, _FLOAT_LATENCY) if node.type.is_float else 1)
    wanted = max(waits.values(), default=0) * _INSTRUCTIONS_PER_CYCLE / iteration_cost(columns)
    return min(max(math.ceil(wanted), 1), 4)


def _in_order(variables: Iterable[Var]) -> list[Var]:
    return sorted(variables, key=lambda each: each.serial)


class _Wavefront:
    def __init__(self, sweep: Sweep, height: int, context: Context) -> None:
        self.rows, self.before, self.columns, self.after, self.lag = sweep
        self.height, self.context, self.at = height, context, sweep.rows.at
        self.row_count, self.count = maximum(self.rows.count, 0), maximum(self.columns.count, 0)
        read = {x for each in (self.columns, *self.after.statements) for x in summarize(each).uses}
        read.update(x for each in self.rows.body.yields for x in each.variables)
        self.early, self.late = (
            _in_order({x for each in part.statements for x in each.defines} & read)
            for part in (self.before, self.after)
        )
        # Between its tiles, each row keeps its variables here. A carry's result stands for its value so far.
        kept = (*self.early, *self.columns.defines, *self.late)
        self.state = {x: fresh_buffer(x.name, x.type, [self.row_count], [0]) for x in kept}

    def saving(self, variables: Iterable[Var], values: Iterable[Expr] | None = None) -> list[Statement]:
        pairs = zip(variables, values or variables, strict=True)
        return [Store(self.at, self.state[x], (self.rows.counter,), value) for x, value in pairs]

    def recalling(self, variables: Iterable[Var]) -> list[Statement]:
        return [Load(self.at, each, self.state[each], (self.rows.counter,)) for each in variables]

    def named(self, name: str, value: Expr, output: list[Statement]) -> Var:
        """Otherwise each address would spell out the whole tiling."""
        output.append(bind(self.at, [variable := Var(name, INDEX, ZERO, constant(_LATEST))], [value]))
        return variable

    def statements(self, finish: Callable[[Block], Block]) -> list[Statement]:
        output: list[Statement] = [Allocate(self.at, each, (0,)) for each in self.state.values()]
        if self.context.threads:
            output.append(self.waves(finish, output))
        else:
            output.append(self.tile(ZERO, self.row_count, ZERO, self.count + 2 + self.lag * self.row_count))
        return [*output, replace(self.rows, body=Block(tuple(self.recalling(self.state)), self.rows.body.yields))]

    def waves(self, finish: Callable[[Block], Block], output: list[Statement]) -> Loop:
        """Cut the columns into a block for each thread. A wave has the tiles that need only those of earlier waves."""
        lag, height, span = self.lag, self.height, self.count + 2
        work = minimum(span, 2**30) * work_of(self.columns, summarize(self.rows).inner)
        blocks = maximum(minimum(minimum(THREADS, work // _LEAST_ROW_WORK), span // _LEAST_COUNT), 1)
        rows = (blocks * _TILE_WORK // work // height + 1) * height
        # The first and last waves leave threads idle, so there must be several more.
        is_shared = (blocks > 1) & (self.row_count >= 3 * blocks * rows) & (2 * lag * rows * blocks <= span)
        rows = self.named("rows", select(is_shared, rows, self.row_count + 1), output)
        times = self.named("times", select(is_shared, span // blocks + 1 - lag * rows, span + lag * rows), output)
        strips, period = (self.row_count + rows - 1) // rows, times + lag * rows
        wave = counter("wave", waves := strips + (span + lag * self.row_count - 1) // times)
        outer, inner = list[Statement](), list[Statement]()
        first = self.named("strip", maximum(((wave + 1) * times - span) // period, 0), outer)
        tile = counter("tile", tiles := minimum(((wave + 1) * times - 1) // period + 1, strips) - first)
        top, start = (
            self.named("top", (first + tile) * rows, inner),
            self.named("time", (wave - first - tile) * times, inner),
        )
        inner.append(self.tile(top, minimum(top + rows, self.row_count), start, start + times))
        body = finish(Block(tuple(inner)))
        outer.append(Loop(self.at, tile, tiles, body, independent=True, work=constant(2 * LEAST_WORK), role="tiles"))
        return Loop(self.at, wave, waves, Block(tuple(outer)), role="waves")

    def tile(self, top: Expr, bottom: Expr, start: Expr, stop: Expr) -> Loop:
        """Each group of rows runs row by row until all of them have begun, then in step, then row by row again."""
        at, lag, height = self.at, self.lag, self.height
        group, body = counter("group", groups := (bottom - top + (height - 1)) // height), list[Statement]()
        first = self.named("row", top + group * height, body)
        if height == 1:
            return Loop(at, group, groups, Block((*body, *self.row(first, start, stop).statements)), role="rows")
        roots = list(expressions_in(self.columns.body))
        left, right, across = interior_of(self.columns, roots, self.context.assumptions, self.context.guesses)
        upper, lower, down = interior_of(self.rows, roots, self.context.assumptions, self.context.guesses)
        is_whole = (first >= upper) & (first + height <= minimum(lower, bottom))
        begun = minimum(maximum(start, lag * (first + height - 1) + 1 + left), stop)
        joined = self.named("joined", select(is_whole, begun, stop), body)
        parted = self.named("parted", maximum(minimum(stop, lag * first + 1 + right), joined), body)
        phase, place = counter("phase", constant(2)), counter("row", rows := minimum(bottom - first, height))
        alone = self.row(first + place, select(phase < 1, start, parted), select(phase < 1, joined, stop))
        together = self.in_step(first, joined, parted - joined, across | down)
        steps = Loop(at, place, rows, alone, usual=1), Branch(at, (phase < 1) & (joined < parted), together, Block())
        body.append(Loop(at, phase, constant(2), Block(steps), role="phases"))
        return Loop(at, group, groups, Block(tuple(body)), jam=height, role="rows")

    def row(self, row: Expr, start: Expr, stop: Expr) -> Block:
        """Return what one row does between two times."""
        at, columns, own = self.at, self.columns, self.rows.counter
        begin, end = (each - self.lag * own - 1 for each in (start, stop))
        low = maximum(begin, 0)
        length = minimum(end, self.count) - low
        position = counter(columns.counter.name, length)
        carries = tuple(carry._replace(initial=carry.result, result=twin(carry.result)) for carry in columns.carries)
        body = Rewriter({columns.counter: low + position}).block(columns.body)
        part = replace(columns, counter=position, count=length, body=body, carries=carries)
        part = replace(part, usual=self.lag + 1 if self.height > 1 else 0)
        initials, known = [carry.initial for carry in columns.carries], (*self.early, *columns.defines)
        steps = (
            ((begin < 0) & (end >= 0), (*self.before.statements, *self.saving(known, (*self.early, *initials)))),
            (length > 0, (*self.recalling(known), part, *self.saving(columns.defines, part.defines))),
            (
                (begin <= self.count) & (self.count < end),
                (*self.recalling(known), *self.after.statements, *self.saving(self.late)),
            ),
        )
        return Rewriter({own: row}).block(Block(tuple(Branch(at, when, Block(what), Block()) for when, what in steps)))

    def in_step(self, first: Expr, start: Expr, count: Expr, settled: dict[Expr, Expr]) -> Block:
        columns, position = self.columns, counter(self.columns.counter.name, count)
        head, body, tail = list[Statement](), list[Statement](), list[Statement]()
        carries, yields = list[Carry](), list[Expr]()
        for k in range(self.height):
            copy = Rewriter(
                {self.rows.counter: first + k, columns.counter: start + position - self.lag * (first + k) - 1}
            )
            copy.output = head
            copy.inline(Block(tuple(self.recalling((*self.early, *columns.defines)))))
            copy.memo.update([(node, copy.expr(value)) for node, value in settled.items()])
            own = [Carry(copy.define(x.variable), copy.memo[x.result], twin(x.result)) for x in columns.carries]
            copy.output = body
            yields += copy.inline(columns.body)
            copy.output = tail
            copy.inline(Block(tuple(self.saving(columns.defines, [each.result for each in own]))))
            carries += own
        loop = replace(columns, counter=position, count=count, carries=tuple(carries), jam=self.height)
        block = Block((*head, replace(loop, body=Block(tuple(body), tuple(yields))), *tail))
        return carry_elements(simplify_block(block, self.context.assumptions), self.context.aliases)
