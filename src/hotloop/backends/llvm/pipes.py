"""Sharing out a loop's additions where they have pipes of their own. `a * 1 + b`, fused, is exactly `a + b`."""

from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, postorder

_ADDITIONS = (ops.ADD, ops.SUBTRACT)
_ON_ADDERS = (*_ADDITIONS, ops.SMALLER, ops.LARGER, ops.MINIMUM, ops.MAXIMUM)
_ON_MULTIPLIERS = (ops.MULTIPLY, ops.FMA)
# With fewer to move, the register for the one costs more than is gained.
_LEAST_MOVED = 2


def for_multipliers(values: list[Expr], varying: set[Var]) -> set[Expr]:
    """Return the additions among `values` that the multipliers should do, so that both kinds of pipe are as busy."""
    nodes = [each for each in postorder(values) if each.type.is_float and not varying.isdisjoint(each.variables)]
    excess = sum((each.op in _ON_ADDERS) - (each.op in _ON_MULTIPLIERS) for each in nodes)
    additions = [each for each in nodes if each.op in _ADDITIONS]
    count = min(excess // 2, len(additions))
    return {additions[k * len(additions) // count] for k in range(count)} if count >= _LEAST_MOVED else set()
