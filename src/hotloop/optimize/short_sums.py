"""Noting which sums inside other loops are short, before their order is fixed.

A background variant cannot mend that later. It must keep the partial sums, most of which a short loop leaves idle.
"""

import functools
from dataclasses import replace

from hotloop.ir.contractions import contraction_of
from hotloop.ir.program import Block, Loop, Program, Statement
from hotloop.ir.rewriter import with_blocks
from hotloop.ir.schedule import loops_of

_LONGEST, _USUAL = 16, 10


def mark_short_sums(program: Program) -> Program:
    assumptions = program.assumptions

    def is_short(loop: Loop) -> bool:
        sums = loop.independent and any(carry.variable.type.is_float for carry in loop.carries)
        if not sums or loop.usual or loop.count.is_constant or loops_of(loop.body):
            return False
        return assumptions.knows(loop.count) and assumptions.decide_sign(_LONGEST - loop.count)

    def search(block: Block, *, is_nested: bool) -> Block:
        statements: list[Statement] = []
        for each in block.statements:
            if isinstance(each, Loop) and is_nested and is_short(each):
                statements.append(replace(each, usual=_USUAL))
            else:
                inside = functools.partial(search, is_nested=is_nested or isinstance(each, Loop))
                statements.append(each if contraction_of(each) else with_blocks(each, inside))
        return Block(tuple(statements), block.yields)

    return program._replace(body=search(program.body, is_nested=False))
