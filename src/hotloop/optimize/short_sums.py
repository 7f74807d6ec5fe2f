"""Noting which sums inside other loops are short, before their order is fixed.

A background variant cannot mend that later. It must keep the partial sums, most of which a short loop leaves idle.
"""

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

    def marked(statement: Statement, is_nested: bool) -> Statement:
        if isinstance(statement, Loop) and is_nested and is_short(statement):
            return replace(statement, usual=_USUAL)
        if contraction_of(statement):
            return statement
        inside = is_nested or isinstance(statement, Loop)
        return with_blocks(statement, lambda x: Block(tuple(marked(each, inside) for each in x.statements), x.yields))

    return program._replace(
        body=program.body._replace(statements=tuple(marked(x, False) for x in program.body.statements))
    )
