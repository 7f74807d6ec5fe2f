"""Closed forms of the values that a loop carries, and of the count of a `while` loop."""

from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.expr import TRUE, UNBOUNDED, Expr, Var, constant, maximum, select, substitute
from hotloop.ir.program import Block, Loop
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import facts_from, slope
from hotloop.ir.types import BOOL, INDEX, MEMORY
from hotloop.optimize.extremes import flag_after, without_guards


def closed_form(loop: Loop) -> Block | None:
    """Return the loop with fewer carries, or with a count in place of its exit test, and its results. None if stuck."""
    inner, position = summarize(loop).inner, loop.counter
    others = inner - {position}
    if loop.proceed is not TRUE and loop.count.op is ops.SELECT and loop.count.operands[1] is UNBOUNDED:
        # `while i < n`, once i is known in terms of the counter.
        facts = facts_from(loop.proceed) if loop.proceed.op in (ops.LESS, ops.LESS_EQUAL) else []
        rate = slope(facts[0], position, inner) if facts else None
        if rate is not None and rate.is_constant and rate.value < 0:
            room = substitute(facts[0], {position: constant(0)})
            count = select(loop.count.operands[0], maximum(room // -rate.value + 2, 1), 0)
            return Block((replace(loop, proceed=TRUE, count=count),), loop.defines)
    if plain := without_guards(loop):
        return Block((plain,), loop.defines)
    inside: dict[Expr, Expr] = {}
    outside: dict[Var, Expr] = {}
    for carry, following in zip(loop.carries, loop.body.yields, strict=True):
        variable, initial = carry.variable, carry.initial
        if following is variable or following is initial:
            inside[variable] = outside[carry.result] = initial
        elif variable.type is INDEX and (step := following - variable).variables.isdisjoint(inner):
            if loop.proceed is TRUE or _reads(loop, variable):
                inside[variable] = initial + position * step
            if loop.proceed is TRUE:
                outside[carry.result] = initial + maximum(loop.count, 0) * step
        elif variable.type is BOOL and variable in following.variables:
            if not _reads(loop, variable, but=following) and (last := flag_after(loop, carry, following)) is not None:
                outside[carry.result] = last
        elif loop.proceed is TRUE and variable.type is not MEMORY and following.variables.isdisjoint(others):
            if not _reads(loop, variable):
                outside[carry.result] = select(
                    loop.count > 0, substitute(following, {position: loop.count - 1}), initial
                )
    if not inside and not outside:
        return None
    kept = [k for k, carry in enumerate(loop.carries) if carry.result not in outside]
    statements, (*yields, proceed) = Rewriter(inside).block(loop.body, [loop.proceed])
    body = Block(statements, tuple(yields[k] for k in kept))
    new = replace(loop, body=body, proceed=proceed, carries=tuple(loop.carries[k] for k in kept))
    return Block((new,), tuple(substitute(outside.get(x, x), outside) for x in loop.defines))


def _reads(loop: Loop, variable: Var, but: Expr | None = None) -> bool:
    """`but` is its own next value, which does not count."""
    yields = list(loop.body.yields)
    if but is not None:
        yields.remove(but)
    in_statements = any(variable in summarize(each).uses for each in loop.body.statements)
    return in_statements or any(variable in expr.variables for expr in (*yields, loop.proceed))
