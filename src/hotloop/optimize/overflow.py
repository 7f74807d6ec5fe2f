"""Testing 128-bit arithmetic for overflow without the 256-bit integers that a device lacks."""

from hotloop.ir import ops
from hotloop.ir.expr import Expr, cast, make, postorder
from hotloop.ir.program import Program, expressions_in
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.symbolic import interval
from hotloop.ir.types import INT128, INT256


def narrow_overflow_tests(program: Program) -> Program:
    if all(node.type is not INT256 for node in postorder(expressions_in(program.body))):
        return program
    rewriter = Rewriter()
    rewriter.finish = _narrowed
    return program._replace(body=rewriter.block(program.body))


def _narrowed(node: Expr) -> Expr:
    match node:
        case Expr(ops.FITS, (Expr(ops.ADD | ops.SUBTRACT | ops.MULTIPLY, pair) as exact,)) if exact.type is INT256:
            if any(low < INT128.low or high > INT128.high for low, high in map(interval, pair)):
                return node
            a, b = (cast(each, INT128) for each in pair)
            wrapped = make(exact.op, a, b)
            if exact.op is ops.MULTIPLY:
                return a.equals(0) | (
                    (wrapped // a).equals(b) & (wrapped % a).equals(0) & (a.differs(-1) | b.differs(INT128.low))
                )
            # Only operands that pull the same way overflow, and then the sign turns.
            return ((a ^ wrapped) & (b ^ (wrapped if exact.op is ops.ADD else a))) >= 0
    return node
