"""Checks that a program is well formed. A failure here is a fault in the compiler."""

from collections.abc import Iterable, Sequence

from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, postorder
from hotloop.ir.program import Block, Branch, Check, Load, Loop, Program, Store, shape_of
from hotloop.ir.types import BOOL, INDEX, MEMORY

_MIXED_TYPES = (ops.CAST, ops.EXACT_CAST, ops.BITCAST, ops.BUFFER, ops.LOOKUP)


def verify(program: Program) -> None:
    """Assert that every variable is defined once before its uses, and that all types agree."""
    _Verifier().block(program.body, set(program.parameters))


def _same_types(a: Iterable[Expr], b: Iterable[Expr]) -> bool:
    return [each.type for each in a] == [each.type for each in b]


class _Verifier:
    def __init__(self) -> None:
        self.typed: set[Expr] = set()

    def exprs(self, exprs: Sequence[Expr], defined: set[Var]) -> None:
        for expr in exprs:
            assert expr.variables <= defined, f"undefined: {[each.name for each in expr.variables - defined]}"
        for node in list(postorder(exprs, self.typed)):
            self.typed.add(node)
            operands = node.operands
            if node.op in (ops.SELECT, ops.RARE):
                assert operands[0].type is BOOL, "a choice needs a Boolean"
                operands = operands[1:]
            if node.op is ops.BUFFER:
                assert operands[0].type is MEMORY and all(each.type is INDEX for each in operands[1:]), "bad buffer"
            if operands and node.op not in _MIXED_TYPES:
                expected = operands[0].type if node.op.compares else node.type
                assert all(each.type is expected for each in operands), f"{node.op} mixes types"

    def block(self, block: Block, outer: set[Var], extra: Sequence[Expr] = ()) -> None:
        defined = set(outer)
        for statement in block.statements:
            self.exprs(statement.operands, defined)
            match statement:
                case Load() | Store():
                    element = statement.result if isinstance(statement, Load) else statement.value
                    assert element.type is statement.buffer.type, "an element has another type than its buffer"
                    assert _same_types(statement.index, shape_of(statement.buffer)), "bad index"
                case Check():
                    assert statement.condition.type is BOOL, "a check needs a Boolean"
                case Branch():
                    assert all(each.type is BOOL for each in statement.operands), "a branch needs a Boolean"
                    for side in statement.blocks:
                        assert _same_types(side.yields, statement.results), "a branch yields other types"
                        self.block(side, defined)
                case Loop(carries=carries):
                    variables = [carry.variable for carry in carries]
                    assert statement.count.type is INDEX and statement.proceed.type is BOOL, "bad loop control"
                    for values in (statement.body.yields, statement.defines, statement.initials):
                        assert _same_types(values, variables), "a carry changes type"
                    assert not statement.independent or all(carry.combine for carry in carries), "an ordered carry"
                    self.block(statement.body, {*defined, statement.counter, *variables}, [statement.proceed])
            assert defined.isdisjoint(statement.defines), "a variable is defined twice"
            defined.update(statement.defines)
        self.exprs([*block.yields, *extra], defined)
