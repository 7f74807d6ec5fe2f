"""Unrolling a recurrence along rows whose lanes go across them, so that each lane loads and stores a run at a time."""

from dataclasses import replace

from hotloop.ir.expr import TRUE, Expr, constant, maximum
from hotloop.ir.lanes import lane_stride, varying_variables
from hotloop.ir.program import Block, Carry, Load, Loop, Statement, Store, counter
from hotloop.ir.rewriter import Rewriter, twin
from hotloop.ir.stages import order_shows, part_of
from hotloop.ir.summary import iteration_cost
from hotloop.schedule.context import Context
from hotloop.schedule.cost import lane_obstacle

_RUN_BYTES, _LONGEST_RUN = 32, 8
# In instructions for each scattered access. Beside more, such accesses matter little.
_MOST_COST = 24


def unroll_runs(rows: Loop, context: Context) -> Loop:
    """`rows` is a free stage."""
    if lane_obstacle(rows) or rows.lanes > 1:
        return rows
    if all(each.independent for each in rows.body.statements if isinstance(each, Loop)):
        return rows
    statements = (x for each in rows.body.statements for x in _unrolled(each, rows, context))
    return replace(rows, body=body) if (body := Block(tuple(statements))) != rows.body else rows


def _unrolled(loop: Statement, rows: Loop, context: Context) -> list[Statement]:
    if not isinstance(loop, Loop) or order_shows(loop) or loop.proceed is not TRUE or loop.role:
        return [loop]
    varying = varying_variables(rows)
    if not varying.isdisjoint(loop.count.variables) or not all(
        isinstance(x, Load | Store) for x in loop.body.statements
    ):
        return [loop]
    sizes = [
        size
        for each in loop.body.statements
        if isinstance(each, Load | Store)
        and lane_stride(each, loop.counter, {loop.counter})
        in (constant(size := each.buffer.type.size), constant(-size))
        and lane_stride(each, rows.counter, varying) not in (None, constant(0), constant(size))
    ]
    if not sizes or iteration_cost(loop) > _MOST_COST * len(sizes) or (loop.count <= _LONGEST_RUN) is TRUE:
        return [loop]
    length = context.choices.pick(loop, "run", (1, 2, 4, 8), min(_RUN_BYTES // max(sizes), _LONGEST_RUN))
    if length == 1:
        return [loop]
    run, rewriter = counter(loop.counter.name, runs := maximum(loop.count, 0) // length), Rewriter()
    carries = tuple(Carry(twin(each.variable), each.initial, twin(each.result)) for each in loop.carries)
    values: tuple[Expr, ...] = tuple(each.variable for each in carries)
    for k in range(length):
        with rewriter.scope():
            rewriter.memo.update(
                zip((loop.counter, *(x.variable for x in loop.carries)), (run * length + k, *values), strict=True)
            )
            values = rewriter.inline(loop.body)
    whole = replace(
        loop, counter=run, count=runs, body=Block(tuple(rewriter.output), values), carries=carries, jam=length
    )
    rest = tuple(x._replace(initial=y.result) for x, y in zip(loop.carries, carries, strict=True))
    return [whole, part_of(replace(loop, carries=rest), runs * length, loop.count - runs * length, usual=1)]
