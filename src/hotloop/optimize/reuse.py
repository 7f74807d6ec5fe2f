"""Handing a value on to the next iteration, where that one would load or compute it again.

while x * x < 4:            square = x * x
    x = x * x + c     ->    while square < 4:
                                x = square + c
                                square = x * x
"""

from dataclasses import replace

from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import ZERO, Expr, Var, postorder, rewrite, substitute
from hotloop.ir.program import Block, Carry, Load, Loop, Program, Statement, Store, memory_of
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.summary import summarize
from hotloop.optimize.promote import load_if


def reuse_across_iterations(program: Program) -> Program:
    aliases = Aliases(program.body)
    return program._replace(body=transform(transform(program.body, lambda each: _forward(each, aliases)), _reuse))


def _forward(loop: Statement, aliases: Aliases) -> list[Statement]:
    """In `x[i] = f(x[i - 1])`, carry the element rather than wait for the store to reach the load."""
    if not isinstance(loop, Loop) or loop.independent:
        return [loop]
    summary, statements = summarize(loop), loop.body.statements
    others = summary.inner - {loop.counter}
    for position, load in enumerate(statements):
        if summarize(load).raises:
            break
        if not isinstance(load, Load) or not others.isdisjoint(summarize(load).uses):
            continue
        if loop.counter in load.buffer.variables:
            continue
        memory = memory_of(load.buffer)
        writers = [each for each in statements if memory in summarize(each).written]
        if len(writers) != 1 or role(memory) == "shared" or aliases.others_overlapping(memory, summary):
            continue
        store, following = writers[0], tuple(substitute(i, {loop.counter: loop.counter + 1}) for i in load.index)
        if (
            isinstance(store, Store)
            and not store.combine
            and (store.buffer, store.index) == (load.buffer, following)
            and store in statements[position:]
        ):
            before: list[Statement] = []
            first = load.buffer, tuple(substitute(i, {loop.counter: ZERO}) for i in load.index)
            carry = Carry(load.result, load_if(load.at, loop.count > 0, first, before), twin(load.result))
            body = Block(statements[:position] + statements[position + 1 :], (*loop.body.yields, store.value))
            return [*before, *_forward(replace(loop, body=body, carries=(*loop.carries, carry)), aliases)]
    return [loop]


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
