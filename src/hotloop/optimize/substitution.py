"""Taking a triangular recurrence a block at a time, so that most of each sum no longer waits for the element before.

for j:                                      for block:
    x[j] = f(sum over k < j of ...)   ->        each j in the block: early[j] = sum over k before the block
                                                for j in the block: x[j] = f(early[j] + sum over the other k < j)
"""

from dataclasses import replace

from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import ONE, TRUE, Expr, Var, constant, make, maximum, substitute
from hotloop.ir.lanes import lane_stride
from hotloop.ir.program import (
    Allocate,
    Block,
    Carry,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    counter,
    fresh_buffer,
    start_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.stages import in_parts, part_of, strip_of
from hotloop.ir.summary import WORLD, summarize
from hotloop.ir.symbolic import slope
from hotloop.ir.types import INDEX, MEMORY
from hotloop.optimize.dependence import differ

# Where the sums run along rows of memory, and where the lanes go across them instead.
_ROWS, _COLUMNS = 8, 24


def block_recurrences(program: Program) -> Program:
    def change(loop: Statement) -> list[Statement]:
        total = _growing_sum(loop, aliases) if isinstance(loop, Loop) else None
        return _in_blocks(loop, *total) if total and isinstance(loop, Loop) else [loop]

    aliases = Aliases(program.body)
    return program if program.assumptions.strict else program._replace(body=transform(program.body, change))


def _growing_sum(loop: Loop, aliases: Aliases) -> tuple[Loop, Loop] | None:
    """Return the loop's sum, and the same with its terms in the order in which the loop has made them."""
    summary, inner = summarize(loop), [each for each in walk(loop.body) if isinstance(each, Loop)]
    if loop.independent or loop.proceed is not TRUE or len(inner) != 1 or summary.raises or WORLD in summary.written:
        return None
    [total] = inner
    if total not in loop.body.statements or not (total.independent and total.carries and summary.written):
        return None
    if slope(total.count, loop.counter, summary.inner) is not ONE or any(x.type is MEMORY for x in summary.inner):
        return None
    terms = replace(total, carries=tuple(carry._replace(initial=start_of(carry)) for carry in total.carries))
    if not all(isinstance(x, Load) for x in total.body.statements) or summarize(terms).uses & summary.inner != {
        loop.counter
    }:
        return None
    position = counter(total.counter.name, total.count)
    turned = replace(
        total, counter=position, body=Rewriter({total.counter: total.count - 1 - position}).block(total.body)
    )
    return next(((total, each) for each in (total, turned) if _is_settled(loop, each, aliases)), None)


def _is_settled(loop: Loop, total: Loop, aliases: Aliases) -> bool:
    """Whether no iteration changes the terms that an earlier one had already."""
    summary = summarize(loop)
    writer = counter("writer", loop.count)
    term = counter("term", substitute(total.count, {loop.counter: writer}))
    reader: dict[Var, Expr] = {loop.counter: Var("reader", INDEX, writer + 1, loop.count - 1), total.counter: term}
    for memory, loads in summarize(total).accesses.items():
        if any(each in summary.written for each in aliases.others_overlapping(memory, summary)):
            return False
        for store in (each for each in summary.accesses[memory] if each.writes):
            moving = frozenset[Var]().union(*(x.variables for x in (store.buffer, *store.index))) & summary.inner
            if role(memory) == "shared" or not moving <= {loop.counter} or loop.counter in store.buffer.variables:
                return False
            written = [substitute(i, {loop.counter: writer}) for i in store.index]
            for load in loads:
                if load.buffer is not store.buffer or not differ(
                    [substitute(i, reader) for i in load.index], written, None
                ):
                    return False
    return True


def _in_blocks(loop: Loop, original: Loop, total: Loop) -> list[Statement]:
    at, loads = loop.at, (x for x in total.body.statements if isinstance(x, Load) and loop.counter in summarize(x).uses)
    is_across = all(
        (stride := lane_stride(x, loop.counter, {loop.counter})) is not None
        and stride in (constant(x.buffer.type.size), constant(-x.buffer.type.size))
        for x in loads
    )
    size = _COLUMNS if is_across else _ROWS
    block = strip_of(loop, size, "block")
    known, place = maximum(substitute(total.count, {loop.counter: block.start}), 0), loop.counter - block.start
    buffers = [fresh_buffer("early", carry.variable.type, [constant(size)], [0]) for carry in total.carries]

    fresh = tuple(x._replace(initial=start_of(x), result=twin(x.result), pairwise=False) for x in total.carries)
    position = counter(total.counter.name, known)
    # The early terms are read in the direction that they were.
    terms = Rewriter({total.counter: position if total is original else known - 1 - position}).block(total.body)
    early = replace(total, counter=position, count=known, body=terms, carries=fresh)
    saves = (Store(at, buffer, (place,), x.result) for buffer, x in zip(buffers, fresh, strict=True))
    ahead = Loop(at, loop.counter, loop.count, Block((early, *saves)), independent=True)

    recalls = [Load(at, twin(x.result), buffer, (place,)) for buffer, x in zip(buffers, fresh, strict=True)]
    carries = tuple(
        Carry(x.variable, make(x.combine, x.initial, y.result), x.result)
        for x, y in zip(total.carries, recalls, strict=True)
        if x.combine
    )
    late = replace(total, carries=carries, independent=False, obstacle="it has only the last few terms of a sum")
    late = part_of(late, known, total.count - known, usual=size // 2)
    statements = (x for each in loop.body.statements for x in ((*recalls, late) if each is original else (each,)))
    rest = replace(loop, body=Block(tuple(statements), loop.body.yields), usual=size)
    blocks = in_parts(rest, block, [block.of(ahead, usual=size)])
    return [*(Allocate(at, each, (0,)) for each in buffers), blocks]
