"""Reordering and tiling a stage whose arrays are not all laid out along its innermost loop.

each i:                             each tile:
    each j:                 ->          each j in the tile:
        b[i, j] = a[j, i]                   each i in the tile:
                                                b[i, j] = a[j, i]
"""

from dataclasses import replace

from hotloop.ir.expr import Expr, constant, maximum, minimum
from hotloop.ir.lanes import is_spaced, lane_stride
from hotloop.ir.program import Block, Check, Load, Loop, Statement, Store, counter, strides_of
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import FEW, accesses_in, is_free, nest_of, order_shows, part_of, with_innermost
from hotloop.ir.summary import summarize, work_of
from hotloop.schedule.context import Context

_SIDES = (0, 16, 32, 64, 128, 256)
_FEWEST_ROWS, _USUAL_SIDE, _MOST_PICKED = 16, 256, 2**15


def runs_along(access: Load | Store, loop: Loop) -> bool:
    return lane_stride(access, loop.counter, {loop.counter}) is constant(access.buffer.type.size)


def _is_picked(access: Load | Store, loop: Loop) -> bool:
    """Whether the loop picks among the elements of one dense row, by indices that it loads."""
    loaded = {each.result for each in loop.body.statements if isinstance(each, Load)}
    axes = zip(access.index, strides_of(access.buffer), strict=True)
    steps = [stride for i, stride in axes if loop.counter in i.variables or not loaded.isdisjoint(i.variables)]
    is_scattered = lane_stride(access, loop.counter, {loop.counter, *loaded}) is None
    return is_scattered and steps == [constant(access.buffer.type.size)]


def stays_in_row(access: Load | Store, loop: Loop, context: Context) -> bool:
    """Whether the loop keeps to one dense row of the array, in any order."""
    is_reversed = lane_stride(access, loop.counter, {loop.counter}) is constant(-access.buffer.type.size)
    return runs_along(access, loop) or ((is_reversed or _is_picked(access, loop)) and context.assumptions.adopts(4))


def tile_picked_columns(loop: Loop, context: Context) -> Statement | None:
    """Let a loop that goes down one picked column after another take all of them from some rows, while in cache."""
    *prelude, down = loop.body.statements or (loop,)
    if not (loop.independent and not loop.role and not order_shows(loop) and is_free(down) and isinstance(down, Loop)):
        return None
    own = summarize(loop)
    if not all(isinstance(x, Load | Check) and own.written.isdisjoint(summarize(x).accesses) for x in prelude):
        return None
    picked = [x for x in down.body.statements if isinstance(x, Load) and is_spaced(x, down) and _is_picked(x, loop)]
    if not picked or loops_of(down.body) or loop.count.is_constant or down.count.is_constant:
        return None
    step = lane_stride(picked[0], down.counter, {down.counter})
    if step is None or not own.inner.isdisjoint(down.count.variables | step.variables):
        return None
    if not (context.assumptions.adopts(4) and context.choices.pick(loop, "tiled", (0, 1), 1)):
        return None
    if not own.raises:
        # Indices that need no check mostly come from a mask, and so rise.
        return _tiled(loop, constant(_USUAL_SIDE), constant(_USUAL_SIDE))
    rows = constant(context.machine.cache_bytes // 4) // (abs(step) + 1) // _FEWEST_ROWS * _FEWEST_ROWS
    return _tiled(loop, constant(_MOST_PICKED), minimum(maximum(rows, _FEWEST_ROWS), _USUAL_SIDE))


def reorder(stage: Loop, context: Context) -> Statement | None:
    """Return a free stage with another order of its loops, if it gets one."""
    *outer, columns = loops = nest_of(stage)
    accesses = [each for each, _ in accesses_in(columns.body) if columns.counter in summarize(each).uses]
    crossing = [each for each in accesses if outer and not runs_along(each, columns)]
    rows = next((loop for loop in reversed(outer) if any(runs_along(each, loop) for each in crossing)), None)
    if rows is None:
        return None
    # A few columns are better taken together from each row than each in a pass over the whole array.
    are_few = 0 < rows.usual <= FEW and not columns.usual and all(runs_along(each, rows) for each in crossing)
    swaps, side = (
        context.choices.pick(stage, "order", (0, 1), int(are_few)),
        context.choices.pick(stage, "tile", _SIDES, 0),
    )
    if not swaps and not side:
        return None
    first = loops.index(rows)
    # The loads between the loops may need any of their counters, and so go inside them all.
    body = Block((*(x for loop in outer[first:] for x in loop.body.statements[:-1]), *columns.body.statements))
    pair = (columns, rows) if swaps else (rows, columns)
    nest = _around(pair[0], replace(pair[1], body=body))
    nest = _tiled(nest, constant(side), constant(side)) if side else nest
    for loop in reversed(outer[first + 1 :]):
        nest = _around(loop, nest)
    return with_innermost(loops[: first + 1], [nest])[0]


def _around(loop: Loop, inner: Loop) -> Loop:
    return replace(loop, body=Block((inner,)))


def _tiled(outer: Loop, height: Expr, width: Expr) -> Loop:
    """The last statement of `outer` is its inner loop. What comes before that runs even if it is empty."""
    *prelude, inner = outer.body.statements
    assert isinstance(inner, Loop)
    down = (maximum(outer.count, 0) + height - 1) // height
    across = (maximum(inner.count, int(bool(prelude))) + width - 1) // width
    tile = counter("tile", down * across)

    def part(loop: Loop, number: Expr, side: Expr) -> Loop:
        usual = side.value if side.is_constant and not prelude else loop.usual
        return part_of(loop, number * side, minimum(loop.count - number * side, side), usual=usual)

    nest = part(replace(outer, body=Block((*prelude, part(inner, tile % across, width)))), tile // across, height)
    area = minimum(maximum(outer.count, 1), height) * minimum(maximum(inner.count, 1), width)
    work = minimum(work_of(inner, summarize(outer).inner) * area, 2**24)
    return Loop(outer.at, tile, down * across, Block((nest,)), independent=True, work=work, role="tiles")
