"""Unroll-and-jam: doing several iterations of an outer loop in one pass of the inner ones, so that they share loads.

each i:                                 each i by 2:
    each j:                     ->          each j:
        b[i, j] = a[i, j] + a[i + 1, j]         x, y, z = a[i, j], a[i + 1, j], a[i + 2, j]
                                                b[i, j], b[i + 1, j] = x + y, y + z
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import TRUE, ZERO, Expr, maximum, select
from hotloop.ir.lanes import is_spaced, is_streamed
from hotloop.ir.program import Block, Load, Loop, Statement, Store, counter, memory_of, strides_of, walk
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.stages import disturbs, part_of
from hotloop.ir.summary import level, summarize
from hotloop.ir.windows import windows_of
from hotloop.schedule.context import Context
from hotloop.schedule.cost import Lanes, lane_obstacle
from hotloop.schedule.crossing import stays_in_row

_FACTORS = (1, 2, 3, 4, 6, 8)
_MOST_STATEMENTS, _MOST_STREAMED_LOADS, _USUAL_LANES = 400, 12, 16
_LARGEST_CACHED_PLANE = 16 << 10


class _Sharer(Rewriter):
    """Loads each element of the `steady` memories once."""

    def __init__(self, steady: set[Expr]) -> None:
        super().__init__()
        self.steady = steady

    def load(self, load: Load) -> None:
        # The memo forgets what a scope defined, so the cells go there too.
        cell = self.cell(load)
        known = self.memo.get(cell)  # type: ignore[call-overload]
        if known is None:
            super().load(load)
            self.memo.update({cell: self.memo[load.result]} if memory_of(load.buffer) in self.steady else {})  # type: ignore[dict-item]
        else:
            self.memo[load.result] = known


def share_loads(stage: Statement, aliases: Aliases) -> Statement:
    steady = {memory for memory in summarize(stage).accesses if not disturbs(stage, [memory], aliases)}
    return with_blocks(stage, _Sharer(steady).block)


def jammed(body: Block, positions: Sequence[dict[Any, Expr]]) -> Block:
    """Return a stage's body for each of several values of its counters, with the inner loops merged."""
    return _in_step(body, [Rewriter(position) for position in positions])[0]


def _in_step(block: Block, copies: list[Rewriter]) -> tuple[Block, list[tuple[Expr, ...]]]:
    """Return the copies of a block as one, and the yields of each."""
    statements: list[Statement] = []
    waiting: list[Statement] = []

    def flush() -> None:
        # All loads come before all stores, and first those that every copy shares, so few values are live at once.
        loads = next((k for k, each in enumerate(waiting) if not isinstance(each, Load)), len(waiting))
        shared = [x for x in waiting[:loads] if _is_shared(x, copies, waiting[:loads])]
        for part in (shared, [x for x in waiting[:loads] if x not in shared], waiting[loads:]):
            for copy in copies:
                copy.output = statements
                copy.inline(Block(tuple(part)))
        waiting.clear()

    for statement in block.statements:
        if not (isinstance(statement, Loop) and statement.proceed is TRUE):
            waiting.append(statement)
            continue
        flush()
        counts = {copy.expr(statement.count) for copy in copies}
        if len(counts) == 1:
            statements.append(_merged(statement, counts.pop(), copies))
        else:
            waiting.append(statement)
    flush()
    return Block(tuple(statements)), [copy.exprs(block.yields) for copy in copies]


def _is_shared(load: Statement, copies: list[Rewriter], beside: list[Statement]) -> bool:
    uses = summarize(load).uses
    if any(not uses.isdisjoint(each.defines) for each in beside):
        return False
    return all(copies[0].memo.get(each, each) is copies[-1].memo.get(each, each) for each in uses)


def _merged(loop: Loop, count: Expr, copies: list[Rewriter]) -> Loop:
    position, starts = counter(loop.counter.name, count), []
    for copy in copies:
        copy.memo[loop.counter] = position
        starts += [(copy.define(carry.variable), copy.expr(carry.initial)) for carry in loop.carries]
    body, yields = _in_step(loop.body, copies)
    ends = [(carry, copy.define(carry.result)) for copy in copies for carry in loop.carries]
    carries = tuple(x._replace(variable=a, initial=b, result=c) for (a, b), (x, c) in zip(starts, ends, strict=True))
    body = Block(body.statements, tuple(value for each in yields for value in each))
    return replace(loop, counter=position, count=count, body=body, carries=carries)


def jammed_by(loop: Loop, factor: int, count: Expr, context: Context) -> Loop:
    position = counter(loop.counter.name, count)
    body = jammed(loop.body, [{loop.counter: position * factor + k} for k in range(factor)])
    new = share_loads(replace(loop, counter=position, count=count, body=body, jam=factor), context.aliases)
    assert isinstance(new, Loop)
    return new


def _loads_in(loop: Loop) -> int:
    return sum(isinstance(x, Load) for each in level(loop.body) if isinstance(each, Loop) for x in walk(each.body))


def jam_rows(loop: Loop, context: Context) -> list[Statement]:
    """`loop` is a free stage whose inner stages are innermost."""
    factors = [each for each in _FACTORS if each * summarize(loop).size <= _MOST_STATEMENTS]
    if len(factors) < 2:
        return [loop]
    alone = _loads_in(loop)
    fresh = _loads_in(jammed_by(loop, 2, loop.count, context)) - alone
    if fresh >= alone:
        return _jam_crossing(loop, factors, context)
    # Each further row needs `fresh` loads of its own, and shares the rest.
    greedy = 1 if alone - fresh < 2 or 4 * fresh > 3 * alone else 4
    # One row after another is a single run of memory, which the hardware fetches ahead.
    greedy = 1 if context.in_volume and _has_large_planes(loop, unknown=True) else greedy
    greedy = max(each for each in factors if each <= min(greedy, loop.usual or greedy))
    factor = context.choices.pick(loop, "jam", factors, greedy)
    if factor == 1:
        return [loop]
    # Only one row at a time can be aligned for streaming stores, and a light stage needs those more.
    stores = [each for each in walk(loop.body) if isinstance(each, Store)]
    results = [each.buffer for each in stores if memory_of(each.buffer) in context.escaping]
    inner = [replace(x, shifts=int(context.machine.has_masks)) for x in loop.body.statements if isinstance(x, Loop)]
    is_light = sum(len(windows_of(each, _USUAL_LANES).loads) for each in inner) <= _MOST_STREAMED_LOADS
    streams = len(stores) == len(results) and len(set(results)) == len(inner) == 1 and is_light and context.streams
    groups = maximum(loop.count, 0) // factor
    groups = select(is_streamed(results[0]), ZERO, groups) if streams else groups
    rest = part_of(loop, groups * factor, loop.count - groups * factor, usual=1)
    main = _with_vectors(jammed_by(loop, factor, groups, context), context, "vectors", 1)
    return [main, _with_vectors(rest, context, "row_vectors", 2) if streams else _with_vectors(rest, context)]


def _jam_crossing(loop: Loop, factors: list[int], context: Context) -> list[Statement]:
    """Where an array lies across the rows, several rows at once read it in runs, which registers then transpose."""
    loads = [(x, inner) for inner in level(loop.body) if isinstance(inner, Loop) for x in inner.body.statements]
    crosses = any(isinstance(x, Load) and is_spaced(x, inner) and stays_in_row(x, loop, context) for x, inner in loads)
    if not crosses or (factor := context.choices.pick(loop, "jam", factors, 8 if 8 in factors else 1)) == 1:
        return [loop]
    groups = maximum(loop.count, 0) // factor
    rest = part_of(loop, groups * factor, loop.count - groups * factor, usual=1)
    return [_with_vectors(jammed_by(loop, factor, groups, context), context, "vectors", 1), rest]


def jam_planes(loop: Loop, context: Context) -> list[Statement]:
    """`loop` is a free stage over the planes of a volume."""
    alone = _loads_in(loop)
    if summarize(loop).size > _MOST_STATEMENTS // 4 or _loads_in(jammed_by(loop, 2, loop.count, context)) >= 2 * alone:
        return [loop]
    factor = context.choices.pick(loop, "planes", (1, 2, 3, 4), 2 if _has_large_planes(loop, unknown=False) else 1)
    if factor == 1:
        return [loop]
    groups = maximum(loop.count, 0) // factor
    return [
        jammed_by(loop, factor, groups, context),
        part_of(loop, groups * factor, loop.count - groups * factor, usual=1),
    ]


def _has_large_planes(loop: Loop, *, unknown: bool) -> bool:
    """Whether it writes a volume of which a few planes overflow the first cache. Without their size, say `unknown`."""
    buffers = [each.buffer for each in walk(loop.body) if isinstance(each, Store) and len(each.index) > 2]
    strides = [each for buffer in buffers for each in strides_of(buffer)]
    return any(each.value > _LARGEST_CACHED_PLANE if each.is_constant else unknown for each in strides)


def _with_vectors(loop: Loop, context: Context, decision: str = "", greedy: int = 1) -> Loop:
    """With no `decision`, the rows are those left over, which are too few to deserve much code."""
    statements = []
    for each in loop.body.statements:
        if isinstance(each, Loop) and not lane_obstacle(each) and each.usual != 1:
            width = Lanes(each, context.machine, set()).width
            vectors = context.choices.pick(each, decision, (1, 2, 4), greedy) if decision else 1
            each = replace(each, lanes=width, vectors=vectors, masked=not decision)
        statements.append(each)
    return replace(loop, body=Block(tuple(statements)))
