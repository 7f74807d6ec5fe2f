"""Finding what a branch would compute that is needed after it in any case, and so had better come before it."""

from hotloop.backends.llvm.values import needed_by
from hotloop.ir.expr import Expr, postorder
from hotloop.ir.program import Block, Branch, Statement, expressions_in
from hotloop.ir.summary import summarize


def needed_twice(block: Block) -> dict[Statement, list[Expr]]:
    """Integers are left out, but for quotients. They cost less to repeat than the registers that would hold them."""
    if not any(isinstance(each, Branch) and each.condition is not None for each in block.statements):
        return {}
    found, later, pending = dict[Statement, list[Expr]](), set[Expr](), list(block.yields)
    for statement in reversed(block.statements):
        while pending:
            if (node := pending.pop()) not in later:
                later.add(node)
                pending += needed_by(node)
        if isinstance(statement, Branch) and statement.condition is not None:
            inside = postorder([x for side in statement.blocks for x in expressions_in(side)])
            costly = (x for x in inside if x in later and x.op.cost > (0 if x.type.is_float else 2))
            found[statement] = [each for each in costly if each.variables <= summarize(statement).uses]
        pending += statement.operands
    return found
