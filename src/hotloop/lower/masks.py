"""Doing without a masked store where a load follows it closely. The load would wait until the store has finished."""

from dataclasses import replace

from hotloop.ir.expr import ZERO, maximum
from hotloop.ir.program import Block, Branch, Loop, Statement
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.schedule import loops_of
from hotloop.ir.sizes import is_at_most
from hotloop.ir.stages import order_shows, part_of
from hotloop.ir.summary import iteration_cost, summarize
from hotloop.ir.symbolic import Assumptions

# In elements, and in instructions for each. More of either hides the wait, or makes the last few dearer than it.
_LONGEST, _CHEAP = 64, 12


def _updates(loop: Loop) -> bool:
    summary = summarize(loop)
    rereads = any(not each.writes for memory in summary.written for each in summary.accesses.get(memory, ()))
    return rereads and not (loop.carries or loop.pinned or loops_of(loop.body))


def with_plain_end(loop: Loop, around: Loop, assumptions: Assumptions) -> list[Statement] | None:
    """Where each step of a recurrence is one short row, take the row's last elements one by one."""
    if around.independent or len(loops_of(around.body)) > 1 or loop.lanes == 1 or not _updates(loop):
        return None
    if order_shows(loop) or iteration_cost(loop) > _CHEAP or not is_at_most(loop.count, _LONGEST, assumptions):
        return None
    whole = maximum(loop.count, 0) // loop.lanes * loop.lanes
    return [
        part_of(loop, ZERO, whole, vectors=1, masked=False),
        part_of(loop, whole, loop.count - whole, lanes=1, vectors=1, masked=False),
    ]


def sparing_masks(loop: Loop, lowered: list[Statement]) -> list[Statement]:
    """Update a very short run one element at a time."""
    if not loop.masked or loop.count.is_constant or loop.usual or not _updates(loop):
        return lowered
    single = Rewriter().copy_loop(replace(loop, lanes=1, vectors=1, masked=False), loop.count)
    return [Branch(loop.at, loop.count > loop.lanes // 2, Block(tuple(lowered)), Block((single,)))]
