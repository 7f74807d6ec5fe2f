"""Reordering and tiling a stage whose arrays are not all laid out along its innermost loop.

each i:                             each tile:
    each j:                 ->          each j in the tile:
        b[i, j] = a[j, i]                   each i in the tile:
                                                b[i, j] = a[j, i]
"""

from dataclasses import replace

from hotloop.ir.expr import Expr, constant, maximum, minimum
from hotloop.ir.lanes import lane_stride
from hotloop.ir.program import Block, Load, Loop, Statement, Store, counter
from hotloop.ir.stages import accesses_in, nest_of, part_of, with_innermost
from hotloop.ir.summary import summarize, work_of
from hotloop.schedule.context import Context

_SIDES = (0, 16, 32, 64, 128, 256)


def runs_along(access: Load | Store, loop: Loop) -> bool:
    return lane_stride(access, loop.counter, {loop.counter}) is constant(access.buffer.type.size)


def reorder(stage: Loop, context: Context) -> Statement | None:
    """Return a free stage with another order of its loops, if it gets one."""
    *outer, columns = loops = nest_of(stage)
    accesses = [each for each, _ in accesses_in(columns.body) if columns.counter in summarize(each).uses]
    crossing = [each for each in accesses if outer and not runs_along(each, columns)]
    rows = next((loop for loop in reversed(outer) if any(runs_along(each, loop) for each in crossing)), None)
    if rows is None:
        return None
    swaps, side = context.choices.pick(stage, "order", (0, 1), 0), context.choices.pick(stage, "tile", _SIDES, 0)
    if not swaps and not side:
        return None
    first = loops.index(rows)
    # The loads between the loops may need any of their counters, and so go inside them all.
    body = Block((*(x for loop in outer[first:] for x in loop.body.statements[:-1]), *columns.body.statements))
    pair = (columns, rows) if swaps else (rows, columns)
    nest = _tiled(*pair, body, side) if side else _around(pair[0], replace(pair[1], body=body))
    for loop in reversed(outer[first + 1 :]):
        nest = _around(loop, nest)
    return with_innermost(loops[: first + 1], [nest])[0]


def _around(loop: Loop, inner: Loop) -> Loop:
    return replace(loop, body=Block((inner,)))


def _tiled(outer: Loop, inner: Loop, body: Block, side: int) -> Loop:
    down, across = ((maximum(loop.count, 0) + (side - 1)) // side for loop in (outer, inner))
    tile = counter("tile", down * across)

    def part(loop: Loop, number: Expr) -> Loop:
        return part_of(loop, number * side, minimum(loop.count - number * side, side), usual=side)

    nest = part(_around(outer, part(replace(inner, body=body), tile % across)), tile // across)
    whole = replace(inner, body=body)
    work = minimum(work_of(whole, summarize(whole).inner | {outer.counter}) * side**2, 2**24)
    return Loop(outer.at, tile, down * across, Block((nest,)), independent=True, work=work, role="tiles")
