"""Splitting a stage's interior from its edges, so that clamps, wraps and tests of the counter leave the interior."""

from dataclasses import replace

from hotloop.ir.expr import ZERO, constant, maximum, select
from hotloop.ir.interiors import interior_of
from hotloop.ir.program import Branch, Loop, Statement, counter, expressions_in, walk
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.stages import part_of, typical
from hotloop.schedule.context import Context

# An edge of up to this many iterations runs without lanes.
_THIN = 8
_MOST_STATEMENTS = 600


def split_edges(loop: Loop, context: Context) -> tuple[list[Statement], Loop]:
    """Return the loops over the edges of a free stage, and the loop over the rest."""
    statements = list(walk(loop.body))
    is_innermost = not any(isinstance(each, Loop) for each in statements)
    # A clamp of an outer counter is computed once for each row, but a branch stays in the way of every element.
    conditions = [x for each in statements if isinstance(each, Branch) for x in each.operands]
    roots, guess = expressions_in(loop.body) if is_innermost else conditions, context.guesses
    interior = interior_of(loop, roots, context.assumptions, guess).clipped(loop)
    if not interior.settled or len(statements) > _MOST_STATEMENTS:
        return [], loop
    start, stop, count = interior.start, interior.stop, maximum(loop.count, 0)
    outside = count - (stop - start)
    if not context.choices.pick(loop, "split", (0, 1), int(4 * typical(outside, guess) < 3 * typical(count, guess))):
        return [], loop
    inside = interior.of(loop)
    if typical(outside, guess) > 2 * _THIN:
        return [part_of(loop, ZERO, start, usual=64), part_of(loop, stop, count - stop, usual=64)], inside
    position = counter(loop.counter.name, outside)
    body = Rewriter({loop.counter: position + select(position < start, constant(0), stop - start)}).block(loop.body)
    return [replace(loop, counter=position, count=outside, body=body, usual=1, role="edges")], inside
