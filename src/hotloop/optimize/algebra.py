"""Rewrites that hold for real numbers but not for floats. Only `math="fast"` allows them."""

from hotloop.ir import ops
from hotloop.ir.expr import Expr
from hotloop.ir.program import Loop, Program
from hotloop.ir.rewriter import Rewriter, twin


def use_algebra(program: Program) -> Program:
    return program._replace(body=_Algebra().block(program.body)) if program.assumptions.fast else program


class _Algebra(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        # Variables with a later serial are defined inside the innermost loop.
        self.loop_start: float = float("inf")

    def loop(self, loop: Loop) -> None:
        outer, self.loop_start = self.loop_start, twin(loop.counter).serial
        super().loop(loop)
        self.loop_start = outer

    def finish(self, node: Expr) -> Expr:
        match node:
            case Expr(ops.DIVIDE, (a, b)) if not a.is_constant and all(x.serial < self.loop_start for x in b.variables):
                return a * (1 / b)
            case Expr(ops.DIVIDE, (Expr(ops.DIVIDE, (a, b)), c)):
                return a / (b * c)
            case Expr(ops.MULTIPLY, (Expr(ops.MULTIPLY, (a, b)), c)) if (
                a.type.is_float and b.is_constant and c.is_constant
            ):
                return a * (b * c)
            case Expr(ops.ADD, (a, zero)) if a.type.is_float and zero is a.like(0):
                return a
        return node
