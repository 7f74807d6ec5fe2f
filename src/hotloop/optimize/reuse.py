"""Handing a value on to the next iteration, where that one would load or compute it again.

while x * x < 4:            square = x * x
    x = x * x + c     ->    while square < 4:
                                x = square + c
                                square = x * x
"""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import ZERO, Expr, Var, postorder, rewrite, substitute
from hotloop.ir.program import Block, Carry, Load, Loop, Program, Statement, Store, memory_of
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.summary import summarize
from hotloop.optimize.forwarding import Cell, plainly_distinct
from hotloop.optimize.promote import load_if

_MOST_STATEMENTS = 400
# How many iterations an element may be handed on.
_FARTHEST = 3


def reuse_across_iterations(program: Program) -> Program:
    return program._replace(body=transform(carry_elements(program.body, Aliases(program.body)), _reuse))


def carry_elements(block: Block, aliases: Aliases) -> Block:
    """In `x[i] = f(x[i - 1], x[i - 2])`, carry the elements rather than wait for the store to reach the loads."""
    return transform(block, lambda each: _forward(each, aliases) if isinstance(each, Loop) else [each])


def _forward(loop: Loop, aliases: Aliases) -> list[Statement]:
    summary, statements = summarize(loop), loop.body.statements
    if loop.independent or summary.size > _MOST_STATEMENTS:
        return [loop]
    others, writes = summary.inner - {loop.counter}, [each for each in statements if summarize(each).written]
    # What each cell holds at the end of an iteration.
    held = {
        (each.buffer, each.index): each.value
        for k, each in enumerate(writes)
        if isinstance(each, Store) and not each.combine and _is_spared((each.buffer, each.index), writes[k + 1 :])
    }
    loads: list[Load] = []
    for position, load in enumerate(statements):
        # The first element is loaded before the loop, where no check protects it.
        if summarize(load).raises:
            break
        if (
            isinstance(load, Load)
            and others.isdisjoint(summarize(load).uses)
            and loop.counter not in load.buffer.variables
        ):
            memory = memory_of(load.buffer)
            is_alone = role(memory) != "shared" and not aliases.others_overlapping(memory, summary)
            loads += [load] * (is_alone and _is_spared((load.buffer, load.index), statements[:position]))

    def cell_at(load: Load, position: Expr) -> Cell:
        return load.buffer, tuple(substitute(i, {loop.counter: position}) for i in load.index)

    carried: dict[Load, Expr] = {}
    for load in loads * _FARTHEST:
        if load not in carried and (cell := cell_at(load, loop.counter + 1)) in held:
            carried[load] = held[cell]
            if _is_spared(own := (load.buffer, load.index), writes):
                held[own] = load.result
    if not carried:
        return [loop]
    before: list[Statement] = []
    carries = [
        Carry(x.result, load_if(x.at, loop.count > 0, cell_at(x, ZERO), before), twin(x.result)) for x in carried
    ]
    body = Block(tuple(each for each in statements if each not in carried), (*loop.body.yields, *carried.values()))
    return [*before, replace(loop, body=body, carries=(*loop.carries, *carries))]


def _is_spared(cell: Cell, statements: Sequence[Statement]) -> bool:
    accesses = (x for each in statements for x in summarize(each).accesses.get(memory_of(cell[0]), ()))
    return all(plainly_distinct(cell, (each.buffer, each.index)) for each in accesses if each.writes)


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
