"""Handing a value on to the next iteration, where that one would compute it again.

while x * x < 4:            square = x * x
    x = x * x + c     ->    while square < 4:
                                x = square + c
                                square = x * x
"""

from dataclasses import replace

from hotloop.ir.expr import Expr, Var, postorder, rewrite
from hotloop.ir.program import Block, Carry, Loop, Program, Statement
from hotloop.ir.rewriter import Rewriter, transform
from hotloop.ir.summary import summarize


def reuse_across_iterations(program: Program) -> Program:
    return program._replace(body=transform(program.body, _reuse))


def _reuse(loop: Statement) -> list[Statement]:
    if not isinstance(loop, Loop) or loop.independent or not loop.carries:
        return [loop]
    variables = [carry.variable for carry in loop.carries]
    others = summarize(loop).inner.difference(variables)
    nodes = dict.fromkeys(postorder((*loop.body.yields, loop.proceed)))
    later: dict[Expr, Expr] = dict(zip(variables, loop.body.yields, strict=True))
    first: dict[Expr, Expr] = {carry.variable: carry.initial for carry in loop.carries}
    direct = [node for node in nodes if node.type.is_float and any(operand in variables for operand in node.operands)]
    found = [node for node in direct if others.isdisjoint(node.variables) and rewrite(node, later) in nodes]
    if not found:
        return [loop]
    carries = [Carry(Var("$reused", node.type), rewrite(node, first), Var("$reused", node.type)) for node in found]
    body = Block(loop.body.statements, (*loop.body.yields, *(later[node] for node in found)))
    rewriter = Rewriter({node: carry.variable for node, carry in zip(found, carries, strict=True)})
    statements, (*yields, proceed) = rewriter.block(body, [loop.proceed])
    return [replace(loop, body=Block(statements, tuple(yields)), carries=(*loop.carries, *carries), proceed=proceed)]
