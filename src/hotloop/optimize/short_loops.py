"""Noting which loops of a nest are short, before lanes are placed and the order of the sums is fixed.

A background variant cannot mend that later. It must keep the partial sums, most of which a short loop leaves idle.
"""

import functools
from dataclasses import replace

from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import ZERO
from hotloop.ir.lanes import is_contiguous, lane_stride
from hotloop.ir.program import Block, Loop, Program, Statement
from hotloop.ir.rewriter import with_blocks
from hotloop.ir.schedule import loops_of
from hotloop.ir.sizes import is_at_most
from hotloop.ir.stages import FEW, accesses_in
from hotloop.ir.summary import iteration_cost
from hotloop.ir.symbolic import Assumptions

_LONGEST_INNER, _LONGEST_OUTER, _TINY = 16, 32, 4
# In instructions. Idle lanes cost a cheaper loop less than scattered stores would.
_COSTLY = 16


def mark_short_loops(program: Program) -> Program:
    assumptions = program.assumptions

    def usual_count(loop: Loop, *, is_nested: bool) -> int:
        """Each answer is guarded, so only the loops whose lanes depend on it are asked."""
        if not loop.independent or loop.usual or loop.count.is_constant or not assumptions.knows(loop.count):
            return loop.usual
        if loops_of(loop.body):
            longest = _LONGEST_OUTER * _draws_lanes(loop, assumptions)
        elif is_nested and any(carry.variable.type.is_float for carry in loop.carries):
            return FEW * assumptions.decide_sign(_LONGEST_INNER - loop.count)
        else:
            longest = _LONGEST_INNER * (is_nested and iteration_cost(loop) >= _COSTLY)
        if not (longest and assumptions.decide_sign(longest - loop.count) and assumptions.adopts(5)):
            return 0
        return _TINY - 1 if assumptions.decide_sign(_TINY - loop.count) else FEW

    def search(block: Block, *, is_nested: bool) -> Block:
        statements: list[Statement] = []
        for each in block.statements:
            if contraction_of(each):
                statements.append(each)
                continue
            new = with_blocks(each, functools.partial(search, is_nested=is_nested or isinstance(each, Loop)))
            if isinstance(new, Loop):
                usual = usual_count(new, is_nested=is_nested)
                new = new if usual == new.usual else replace(new, usual=usual)
            statements.append(new)
        return Block(tuple(statements), block.yields)

    return program._replace(body=search(program.body, is_nested=False))


def _draws_lanes(loop: Loop, assumptions: Assumptions) -> bool:
    """Whether it would be as good a lane axis as a long loop inside it, if it were long too."""
    inner = [each for each in loops_of(loop.body) if each.independent and not each.usual and not each.count.is_constant]
    accesses = [access for each in inner for access, _ in accesses_in(each.body)]
    is_dense = all(lane_stride(x, loop.counter, {loop.counter}) is ZERO or is_contiguous(x, loop) for x in accesses)
    return is_dense and not all(is_at_most(each.count, _LONGEST_OUTER, assumptions) for each in inner)
