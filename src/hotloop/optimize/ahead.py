"""Computing for a strip of iterations at once, on lanes, the costly values that a loop would compute one at a time.

for i:                              for strip:
    y = y * a + exp(x[i])   ->          each i in the strip: t[i] = exp(x[i])
                                        for i in the strip: y = y * a + t[i]
"""

from collections.abc import Iterator
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import TRUE, Expr, Var, constant, postorder
from hotloop.ir.lanes import is_along_a_row
from hotloop.ir.program import (
    Allocate,
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    fresh_buffer,
)
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import in_parts, is_stage, strip_of
from hotloop.ir.summary import WORLD, cost_of, summarize
from hotloop.ir.symbolic import Prover
from hotloop.ir.types import MEMORY
from hotloop.optimize.promote import is_in_range
from hotloop.optimize.search import change_loops

_STRIP, _LEAST_COUNT, _LONGEST_ROW = 64, 8, 64
# In instructions: what the lanes must take over, beyond the store and the load of each value.
_LEAST_GAIN, _HANDING_OVER = 20, 3
_MOST_STATEMENTS, _MOST_VALUES = 200, 8


def compute_ahead(program: Program) -> Program:
    return change_loops(program, lambda loop, has_lanes, aliases: _split(loop, has_lanes, aliases, program))


def _unconditional(block: Block) -> Iterator[Expr]:
    for statement in block.statements:
        yield from statement.operands
        if isinstance(statement, Loop):
            yield from _unconditional(statement.body)
    yield from block.yields


def _split(loop: Loop, has_lanes: bool, aliases: Aliases, program: Program) -> Loop | None:
    summary = summarize(loop)
    if loop.proceed is not TRUE or loop.usual or WORLD in summary.written or summary.size > _MOST_STATEMENTS:
        return None
    if (
        (has_lanes and not loop.independent)
        or (loop.count < _LEAST_COUNT) is TRUE
        or any(x.type is MEMORY for x in summary.inner)
    ):
        return None
    free, rest, waiting = list[Statement](), list[Statement](), summary.inner - {loop.counter}
    # Where nothing is written, and only inner loops can fail, no one can tell how far the loop had come.
    may_raise = not summary.written and all(
        isinstance(x, Loop) or not summarize(x).raises for x in loop.body.statements
    )
    for each in loop.body.statements:
        own = summarize(each)
        is_free = (
            not (own.written or (own.raises and not may_raise))
            and waiting.isdisjoint(own.uses)
            and not (loop.independent and each.blocks)
        )
        is_free &= not any(aliases.may_overlap(a, b) for a in own.accesses for b in summary.written)
        # Whatever follows a check may be safe only because of it.
        if is_free and any(summarize(x).raises for x in rest):
            is_free = isinstance(each, Load) and is_in_range((each.buffer, each.index), program.assumptions)
        (free if is_free else rest).append(each)
        waiting = waiting.difference(each.defines) if is_free else waiting
    if all(any(summarize(each).raises for each in part) for part in (free, rest)):
        return None
    later = Block(tuple(rest), loop.body.yields)
    rows = loops_of(later)
    if bool(rows) != loop.independent or not all(is_stage(x) and is_along_a_row(x, loop) for x in rows):
        return None
    known = summary.inner - waiting
    roots = list(_unconditional(later))
    needed = [
        *roots,
        *(x for node in postorder(roots) if not waiting.isdisjoint(node.variables) for x in node.operands),
    ]
    values = [x for x in dict.fromkeys(needed) if waiting.isdisjoint(x.variables) and x.type.bits <= 64]
    values = [x for x in values if x.op is not ops.BUFFER and cost_of([x], set(), known) > _HANDING_OVER]
    sums = [x for each in free if loops_of(Block((each,))) for x in each.defines]
    gain = cost_of(values, set(), known) - _HANDING_OVER * len(values)
    if not (sums or gain >= _LEAST_GAIN) or len(values) + len(sums) > _MOST_VALUES:
        return None
    if not all(Prover((), program.assumptions).holds(each.count <= _LONGEST_ROW) for each in rows):
        return None
    return _in_strips(loop, free, later, [*values, *sums])


def _in_strips(loop: Loop, free: list[Statement], later: Block, values: list[Expr]) -> Loop:
    at, strip = loop.at, strip_of(loop, _STRIP)
    buffers = [fresh_buffer("ahead", each.type, [constant(_STRIP)], [0]) for each in values]
    place = (loop.counter - strip.start,)
    saves = (Store(at, buffer, place, value) for buffer, value in zip(buffers, values, strict=True))
    first = Loop(at, loop.counter, loop.count, Block((*free, *saves)), independent=True)
    recalls = [Load(at, Var("ahead", buffer.type), buffer, place) for buffer in buffers]
    loads = [each for each in free if not loops_of(Block((each,)))]
    body = Rewriter({value: each.result for value, each in zip(values, recalls, strict=True)}).block(
        Block((*loads, *later.statements), later.yields)
    )
    second = replace(loop, body=Block((*recalls, *body.statements), body.yields), usual=_STRIP)
    before = [*(Allocate(at, each, (0,)) for each in buffers), strip.of(first, usual=_STRIP)]
    strips = in_parts(second, strip, before)
    return replace(strips, independent=True, obstacle="") if loop.independent and not loop.carries else strips
