"""Reshaping the loops of an adjoint."""

from dataclasses import replace

from hotloop.ir.program import Block, Loop, Statement
from hotloop.ir.rewriter import transform


def arrange_accumulations(adjoint: Block) -> Block:
    def unproven(statement: Statement) -> list[Statement]:
        return [replace(statement, independent=False) if isinstance(statement, Loop) else statement]

    return transform(adjoint, unproven)
