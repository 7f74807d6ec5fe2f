"""The selects of a scalar loop that a processor should guess, rather than wait for."""

from hotloop.ir import ops
from hotloop.ir.expr import Expr
from hotloop.ir.program import Loop
from hotloop.ir.summary import summarize


def usual_sides(loop: Loop) -> dict[Expr, bool]:
    """Return the updates like `if a[j] < a[best]: best = j`, each with the value that its condition usually has.

    New records are rare, and each iteration's load would otherwise wait for the comparison before it. In a binary
    search or a merge the new index comes from the old, and the sides are even.
    """
    found: dict[Expr, bool] = {}
    for carry, following in zip(loop.carries, loop.body.yields, strict=True):
        if following.op is not ops.SELECT or carry.variable not in following.operands[1:]:
            continue
        waiting = {carry.variable}
        for statement in loop.body.statements:
            if not waiting.isdisjoint(summarize(statement).uses):
                waiting.update(statement.defines)
        condition, a, b = following.operands
        new = b if a is carry.variable else a
        if waiting.isdisjoint(new.variables) and not (waiting - {carry.variable}).isdisjoint(condition.variables):
            found[following] = a is carry.variable
    return found
