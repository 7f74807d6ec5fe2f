"""Running apart the elements whose window is cut short or folded back by an edge.

each j < n:                                         each j in the interior:
    for b in range(max(j - h, 0), ...):     ->          for b in range(2 * h + 1):

In the interior all windows are alike, so lanes can go across them. That changes the order of their sums, and so cannot
wait for the schedule.
"""

from hotloop.ir.expr import ZERO, constant, maximum, select
from hotloop.ir.interiors import interior_of
from hotloop.ir.program import Block, Branch, Loop, Program, Statement, counter, expressions_in
from hotloop.ir.rewriter import transform
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import part_of
from hotloop.ir.summary import summarize
from hotloop.ir.types import MEMORY

_MOST_STATEMENTS = 120


def split_windows(program: Program) -> Program:
    def change(loop: Statement) -> list[Statement]:
        if not (isinstance(loop, Loop) and _has_windows(loop)):
            return [loop]
        windows = Block(tuple(each for each in loop.body.statements if loops_of(Block((each,)))))
        interior = interior_of(loop, expressions_in(windows), program.assumptions, {}).clipped(loop)
        start, stop, count = interior.start, interior.stop, maximum(loop.count, 0)
        if not interior.settled:
            return [loop]
        # One copy of the edges' code serves both, and all iterations keep their order.
        side = counter("side", constant(2))
        edge = part_of(loop, select(side > 0, stop, ZERO), select(side > 0, count - stop, start), usual=2)
        inside = Branch(loop.at, side < 1, Block((interior.of(loop),)), Block())
        return [
            Loop(loop.at, side, constant(2), Block((edge, inside)), obstacle="it takes the edges apart", role="sides")
        ]

    return program._replace(body=transform(program.body, change))


def _has_windows(loop: Loop) -> bool:
    """Whether it is the last of the loops over the elements, and has loops inside that only read."""
    summary, inside = summarize(loop), loops_of(loop.body)
    if not (loop.independent and inside) or loop.carries or loop.usual or summary.size > _MOST_STATEMENTS:
        return False
    combines = (each.combine for group in summary.accesses.values() for each in group)
    has_memory = any(each.type is MEMORY for each in summary.inner)
    return not (any(summarize(each).written for each in inside) or any(combines) or has_memory)
