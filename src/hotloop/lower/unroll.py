"""Running several iterations of a scalar loop in one, each with partial results of its own."""

from dataclasses import replace

from hotloop.ir.expr import Expr, make, maximum, select
from hotloop.ir.program import Block, Branch, Loop, Statement, bind, counter, identity
from hotloop.ir.rewriter import Rewriter, twin
from hotloop.ir.summary import summarize


def in_pairs(loop: Statement) -> list[Statement]:
    """Apply a plan of two in flight with no lanes. Even iterations go to one partial result, odd ones to another."""
    if not isinstance(loop, Loop) or (loop.lanes, loop.vectors) != (1, 2):
        return [loop]

    def iteration(position: Expr, values: tuple[Expr, ...]) -> Block:
        variables = [carry.variable for carry in loop.carries]
        return Rewriter(dict(zip((loop.counter, *variables), (position, *values), strict=True))).block(loop.body)

    count = maximum(loop.count, 0)
    pair = counter(loop.counter.name, count // 2)
    combines = [carry.combine for carry in loop.carries if carry.combine]
    even = [carry._replace(variable=twin(carry.variable), result=twin(carry.result)) for carry in loop.carries]
    odd = [
        carry._replace(
            variable=twin(carry.variable), initial=identity(op, carry.result.type), result=twin(carry.result)
        )
        for carry, op in zip(loop.carries, combines, strict=True)
    ]
    first, second = (iteration(pair * 2 + k, tuple(c.variable for c in side)) for k, side in enumerate((even, odd)))
    body = Block(first.statements + second.statements, first.yields + second.yields)
    pairs = replace(loop, counter=pair, count=count // 2, body=body, carries=(*even, *odd), vectors=1)
    so_far = tuple(carry.result for carry in even)
    is_needed, final = count % 2 > 0, iteration(count - 1, so_far)
    if not summarize(loop).written and any(each.high is None for each in loop.count.variables):
        # No core can foresee whether a count from the data is odd. So the last iteration always runs, if need be again.
        yields = tuple(select(is_needed, new, old) for new, old in zip(final.yields, so_far, strict=True))
        is_needed, final = count > 0, Block(final.statements, yields)
    last = Branch(loop.at, is_needed, final, Block((), so_far), tuple(map(twin, so_far)))
    totals = [make(op, a, b.result) for op, a, b in zip(combines, last.results, odd, strict=True)]
    return [pairs, last, bind(loop.at, loop.defines, totals)]
