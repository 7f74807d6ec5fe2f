"""Running totals in parallel, where the order of their terms does not show: of integers, and of extremes.

each part: its total
for each part: the total before it
each part: the loop itself, from there
"""

from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import role
from hotloop.ir.expr import TRUE, Expr, Var, make, maximum, minimum
from hotloop.ir.program import Allocate, Block, Carry, Load, Loop, Statement, Store, counter, fresh_buffer
from hotloop.ir.stages import only_reads, slice_for
from hotloop.ir.summary import summarize
from hotloop.ir.types import INDEX
from hotloop.optimize.dependence import collides_with_itself
from hotloop.schedule.gpu.nests import Target, part

_EXACT = (ops.ADD, ops.MULTIPLY, ops.AND, ops.OR, ops.XOR, ops.MINIMUM, ops.MAXIMUM)
_LEAST_PART = 32


def _term_of(carry: Carry, following: Expr) -> Expr | None:
    type = following.type
    exact = following.op in (_EXACT[-2:] if type.is_float else _EXACT) and type is not INDEX and type.bits <= 64
    if not exact or carry.variable not in following.operands:
        return None
    return following.operands[following.operands[0] is carry.variable]


def in_parts(loop: Loop, target: Target) -> list[Statement] | None:
    summary, at = summarize(loop), loop.at
    if len(loop.carries) != 1 or loop.proceed is not TRUE or summary.raises or not summary.written:
        return None
    (carry,), (following,) = loop.carries, loop.body.yields
    term = _term_of(carry, following)
    if term is None or carry.variable in term.variables:
        return None
    sources = slice_for(loop.body.statements, [term])
    first_write = next(k for k, each in enumerate(loop.body.statements) if summarize(each).written)
    early = loop.body.statements[:first_write]
    if not all(only_reads(each) and each in early and carry.variable not in summarize(each).uses for each in sources):
        return None
    for memory in summary.written:
        shared = role(memory) == "shared" or target.aliases.others_overlapping(memory, summary)
        if shared or collides_with_itself(loop, memory):
            return None

    total, combine, type = maximum(loop.count, 0), following.op, following.type
    most = target.device.units * (8 if target.device.style == "cpu" else 256)
    length = maximum((total + (most - 1)) // most, _LEAST_PART)
    parts = (total + length - 1) // length
    totals = fresh_buffer("totals", type, [parts], [0])
    first, second, third = (counter("part", parts) for _ in range(3))
    reduction = replace(loop, body=Block(tuple(sources), (following,)), carries=(carry._replace(combine=combine),))
    # Which of two zeros is the extreme depends on the order.
    own = part(reduction, first * length, minimum(total - first * length, length), independent=not type.is_float)
    so_far, value, start = Var("total", type), Var("total", type), Var("total", type)
    step = Load(at, value, totals, (second,)), Store(at, totals, (second,), so_far)
    operands = (so_far if each is carry.variable else value for each in following.operands)
    again = part(loop, third * length, minimum(total - third * length, length), [start])
    return [
        Allocate(at, totals, (0,)),
        Loop(at, first, parts, Block((own, Store(at, totals, (first,), own.defines[0]))), independent=True),
        Loop(
            at,
            second,
            parts,
            Block(step, (make(combine, *operands),)),
            (Carry(so_far, carry.initial, carry.result),),
            role="the totals of a scan's parts",
        ),
        Loop(at, third, parts, Block((Load(at, start, totals, (third,)), again)), independent=True),
    ]
