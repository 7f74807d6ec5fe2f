"""Fixing the order of a contraction's sums: one chain of additions for each block of terms.

That leaves the lanes for the elements of the result, whichever schedule computes them.
"""

from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import Expr, make, minimum
from hotloop.ir.program import Block, Carry, Loop, Program, Statement, counter, identity, start_of, walk
from hotloop.ir.rewriter import Rewriter, transform, twin, with_blocks
from hotloop.ir.symbolic import Assumptions, Prover
from hotloop.optimize.distribute import around_contractions, without_side_stores
from hotloop.optimize.triangles import as_contraction

_BLOCK = 256
_MOST_TAPS = 8


def order_contractions(program: Program) -> Program:
    def search(block: Block) -> Block:
        return Block(tuple(ordered(each) for statement in block.statements for each in apart(statement)), block.yields)

    def apart(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Loop):
            return [statement]
        parts = around_contractions(statement, aliases)
        return parts if len(parts) > 1 else without_side_stores(statement, aliases, program.assumptions)

    def ordered(statement: Statement) -> Statement:
        stage = (
            as_contraction(statement) if program.assumptions.device is None else contraction_of(statement) and statement
        )
        if not isinstance(stage, Loop):
            return with_blocks(statement, search)
        return replace(stage, body=transform(stage.body, lambda each: [_chained(each, program.assumptions)]))

    aliases = Aliases(program.body)
    return program._replace(body=search(program.body))


def _chained(loop: Statement, assumptions: Assumptions) -> Statement:
    if not isinstance(loop, Loop) or not loop.carries:
        return loop
    carries = tuple(carry._replace(pairwise=False) for carry in loop.carries)
    chain = replace(loop, carries=carries, independent=False, obstacle="each element is one chain of additions")
    if any(isinstance(each, Loop) for each in loop.body.statements):
        return _continued(chain)
    rounds = any(carry.variable.type.is_float and carry.combine is ops.ADD for carry in carries)
    if not rounds or not all(carry.combine for carry in carries) or Prover((), assumptions).holds(loop.count <= _BLOCK):
        return chain
    return _in_blocks(chain)


def _continued(loop: Loop) -> Loop:
    """Let the inner sum of a short one go on from the total so far, which halves the registers."""
    inner, *others = loop.body.statements
    if others or not isinstance(inner, Loop) or not (loop.count.is_constant and loop.count.value <= _MOST_TAPS):
        return loop
    if len(inner.carries) != len(loop.carries) or any(each.role for each in walk(loop.body) if isinstance(each, Loop)):
        return loop
    for carry, part, following in zip(loop.carries, inner.carries, loop.body.yields, strict=True):
        if carry.combine is not ops.ADD or part.combine is not ops.ADD or following is not carry.variable + part.result:
            return loop
        if part.initial is not identity(ops.ADD, part.result.type):
            return loop
    carries = tuple(
        part._replace(initial=carry.variable) for carry, part in zip(loop.carries, inner.carries, strict=True)
    )
    return replace(loop, body=Block((replace(inner, carries=carries),), inner.defines))


def _in_blocks(loop: Loop) -> Loop:
    count = (loop.count + (_BLOCK - 1)) // _BLOCK
    block = counter("block", count)
    length = minimum(loop.count - block * _BLOCK, _BLOCK)
    position = counter(loop.counter.name, length)
    rewriter = Rewriter({loop.counter: block * _BLOCK + position})
    parts, yields = list[Carry](), list[Expr]()
    for carry in loop.carries:
        assert carry.combine
        start = start_of(carry)
        parts.append(Carry(rewriter.define(carry.variable), start, twin(carry.result), carry.combine))
        yields.append(make(carry.combine, carry.variable, parts[-1].result))
    body = rewriter.block(loop.body)
    part = replace(loop, counter=position, count=length, body=body, carries=tuple(parts), role="block")
    return replace(loop, counter=block, count=count, body=Block((part,), tuple(yields)))
