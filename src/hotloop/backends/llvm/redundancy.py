"""What a branch shares with the code after it: values that had better come before it, and choices that it makes."""

from collections.abc import Iterator

from hotloop.backends.llvm.values import needed_by
from hotloop.ir import ops
from hotloop.ir.expr import Expr, postorder
from hotloop.ir.program import Block, Branch, Statement, expressions_in
from hotloop.ir.summary import summarize
from hotloop.ir.types import MEMORY


def _branches(block: Block) -> Iterator[tuple[Branch, dict[Expr, None]]]:
    """Yield each branch on a condition, last first, with what the block computes after it in any case."""
    later, pending = dict[Expr, None](), list(block.yields)
    if any(isinstance(each, Branch) and each.condition is not None for each in block.statements):
        for statement in reversed(block.statements):
            while pending:
                if (node := pending.pop()) not in later:
                    later[node] = None
                    pending += needed_by(node)
            if isinstance(statement, Branch) and statement.condition is not None:
                yield statement, later
            pending += statement.operands


def needed_twice(block: Block) -> dict[Statement, list[Expr]]:
    """Integers are left out, but for quotients. They cost less to repeat than the registers that would hold them."""
    found = dict[Statement, list[Expr]]()
    for branch, later in _branches(block):
        inside = postorder([x for side in branch.blocks for x in expressions_in(side)])
        costly = (x for x in inside if x in later and x.op.cost > (0 if x.type.is_float else 2))
        found[branch] = [each for each in costly if each.variables <= summarize(branch).uses]
    return found


def chosen_again(block: Block) -> dict[Statement, list[Expr]]:
    """Return the selects on each branch's own condition. As its results, they are predicted rather than waited for."""
    found = dict[Statement, list[Expr]]()
    for branch, later in _branches(block):
        selects = [x for x in later if x.op is ops.SELECT and x.operands[0] is branch.condition]
        found[branch] = [each for each in selects if each.type is not MEMORY]
    return found
