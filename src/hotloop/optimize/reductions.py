"""Recognising sums, products and extremes whose partial values nothing else reads."""

from collections import Counter
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, make
from hotloop.ir.program import Block, Branch, Load, Loop, Statement, Store, identity
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import never_negative
from hotloop.ir.types import INDEX

_COMBINES = {
    ops.ADD: ops.ADD, ops.SUBTRACT: ops.ADD, ops.SUM: ops.ADD,
    **{op: op for op in (ops.MULTIPLY, ops.MINIMUM, ops.MAXIMUM, ops.SMALLER, ops.LARGER, ops.AND, ops.OR, ops.XOR)},
}  # fmt: skip


class _Flow:
    """Follows an accumulator through a block, and notes the ops that it meets on the way."""

    def __init__(self, variable: Var) -> None:
        self.holders = {variable}
        self.combines: set[ops.Op] = set()

    def touches(self, *exprs: Expr) -> bool:
        return any(not self.holders.isdisjoint(expr.variables) for expr in exprs)

    def carries(self, root: Expr) -> bool:
        """Whether `root` is the accumulator, combined exactly once with values that do not depend on it."""
        pending, seen = [root], set()
        while pending:
            node = pending.pop()
            if node in self.holders or node in seen:
                continue
            seen.add(node)
            places = [k for k, operand in enumerate(node.operands) if self.touches(operand)]
            if node.op is ops.SELECT and places == [1, 2]:
                pending += node.operands[1:]
            elif len(places) == 1 and node.op in _COMBINES and self._is_accumulated(node, places[0]):
                self.combines.add(_COMBINES[node.op])
                pending.append(node.operands[places[0]])
            else:
                return False
        return len(self.combines) <= 1

    @staticmethod
    def _is_accumulated(node: Expr, place: int) -> bool:
        if node.op in (ops.SMALLER, ops.LARGER):
            # With zeros of both signs among the values, the result would depend on their order.
            return place == 0 and never_negative(node.operands[1])
        if node.op is ops.SUM:
            return bool(node.value[0][place] == 1)
        return place == 0 if node.op is ops.SUBTRACT else node.type is not INDEX or node.op is not ops.MULTIPLY

    def through(self, block: Block) -> bool:
        for statement in block.statements:
            if not self.holders.isdisjoint(summarize(statement).uses) and not self._statement(statement):
                return False
        return True

    def _statement(self, statement: Statement) -> bool:
        if isinstance(statement, Branch):
            if self.touches(*statement.operands) or not all(map(self.through, statement.blocks)):
                return False
            joins = list(zip(statement.results, statement.then.yields, statement.otherwise.yields, strict=True))
        elif isinstance(statement, Loop):
            self.holders.update(carry.variable for carry in statement.carries if self.touches(carry.initial))
            if not self.through(statement.body) or self.touches(statement.count, statement.proceed):
                return False
            joins = [(c.result, c.initial, x) for c, x in zip(statement.carries, statement.body.yields, strict=True)]
        else:
            return False
        joins = [join for join in joins if self.touches(*join[1:])]
        self.holders.update(result for result, _, _ in joins)
        return len(joins) <= 1 and all(self.carries(side) for join in joins for side in join[1:])


def find_reductions(loop: Loop, *, reorder_floats: bool = True) -> Loop:
    """Bring each carry that is a reduction into the form `combine(variable, term)`."""
    found: dict[Var, ops.Op] = {}
    for position, carry in enumerate(loop.carries):
        flow, yields = _Flow(carry.variable), list(loop.body.yields)
        following = yields.pop(position)
        allowed = reorder_floats or not carry.variable.type.is_float
        if allowed and not carry.combine and flow.through(loop.body) and not flow.touches(*yields, loop.proceed):
            if flow.carries(following) and flow.combines:
                found[carry.variable] = flow.combines.pop()
    if not found:
        return loop
    # An iteration that starts from the identity gives its own term.
    starts = {variable: identity(op, variable.type) for variable, op in found.items()}
    statements, (*yields, proceed) = Rewriter(starts).block(loop.body, [loop.proceed])
    carries = list(loop.carries)
    for position, carry in enumerate(carries):
        if op := found.get(carry.variable):
            carries[position] = carry._replace(combine=op)
            yields[position] = make(op, carry.variable, yields[position])
    return replace(loop, body=Block(statements, tuple(yields)), carries=tuple(carries), proceed=proceed)


def as_combining_stores(loop: Loop, memory: Expr) -> Loop | None:
    """Turn every `a[k] = a[k] + x` on `memory` into a store that combines. None if anything else touches it."""
    combines: set[ops.Op | None] = set()

    def convert(block: Block, extra: tuple[Expr, ...] = ()) -> Block:
        uses = Counter(v for each in block.statements for v in summarize(each).uses)
        uses.update(v for expr in (*block.yields, *extra) for v in expr.variables)
        statements: list[Statement] = []
        waiting: Load | None = None
        for statement in block.statements:
            if memory not in summarize(statement).accesses:
                statements.append(statement)
            elif isinstance(statement, Load) and not waiting:
                waiting = statement
            elif isinstance(statement, Store) and waiting and not statement.combine:
                flow, same = _Flow(waiting.result), statement.operands[:-1] == waiting.operands
                op = (
                    flow.combines.pop()
                    if same and uses[waiting.result] == 1 and flow.carries(statement.value) and flow.combines
                    else None
                )
                combines.add(op)
                if op:
                    term = Rewriter({waiting.result: identity(op, waiting.result.type)}).expr(statement.value)
                    statements.append(replace(statement, value=term, combine=op))
                waiting = None
            else:
                if waiting or not statement.blocks:
                    combines.add(statement.combine if isinstance(statement, Store) and not waiting else None)
                proceed = (statement.proceed,) if isinstance(statement, Loop) else ()
                statements.append(with_blocks(statement, lambda inner: convert(inner, proceed)))  # noqa: B023
        if waiting:
            combines.add(None)
        return Block(tuple(statements), block.yields)

    body = convert(loop.body, (loop.proceed,))
    return replace(loop, body=body) if len(combines) == 1 and None not in combines else None
