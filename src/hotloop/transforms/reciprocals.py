"""Dividing by multiplying, in a function whose value nobody sees.

The adjoint of a quotient needs the divisor's reciprocal anyway, so one division then serves both.
"""

import math
from collections.abc import Hashable

from hotloop.ir import ops
from hotloop.ir.expr import Expr, postorder, rebuild
from hotloop.ir.program import Block, Branch, Load, Loop, Store, expressions_in, memory_of, walk
from hotloop.ir.rewriter import Rewriter
from hotloop.transforms.activity import reach
from hotloop.transforms.rules import FLAT


def with_reciprocals(body: Block) -> Block:
    """What a comparison or an index is computed from stays exact, so that the derivative is of the right piece."""
    nodes = list(postorder(expressions_in(body)))
    sources: dict[Hashable, list[Expr]] = {node: list(node.operands) for node in nodes}
    for statement in walk(body):
        pairs: list[tuple[Expr, Expr]] = []
        if isinstance(statement, Load):
            pairs = [(statement.result, memory_of(statement.buffer))]
        elif isinstance(statement, Store):
            pairs = [(memory_of(statement.buffer), statement.value)]
        elif isinstance(statement, Branch):
            pairs = [pair for side in statement.blocks for pair in zip(statement.results, side.yields, strict=True)]
        elif isinstance(statement, Loop):
            for carry, following in zip(statement.carries, statement.body.yields, strict=True):
                pairs += [(carry.result, carry.variable), (carry.variable, carry.initial), (carry.variable, following)]
        for target, source in pairs:
            sources.setdefault(target, []).append(source)
    exact = reach(filter(_decides, nodes), sources)
    return _Multiplier({node for node in nodes if node.op is ops.DIVIDE and node not in exact}).block(body)


def _decides(node: Expr) -> bool:
    if node.op.compares:
        return not any(each.is_constant and abs(each.value) == math.inf for each in node.operands)
    return node.op in FLAT or node.op is ops.FMOD or (node.op is ops.CAST and not node.type.is_float)


class _Multiplier(Rewriter):
    def __init__(self, quotients: set[Expr]) -> None:
        super().__init__()
        self.quotients = quotients

    def expr(self, expr: Expr) -> Expr:
        for node in postorder((expr,), self.memo):
            if node.operands:
                operands = tuple(self.memo.get(each, each) for each in node.operands)
                self.memo[node] = operands[0] * (1 / operands[1]) if node in self.quotients else rebuild(node, operands)
        return self.memo.get(expr, expr)
