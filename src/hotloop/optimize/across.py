"""Laying the short rows of a strip of iterations side by side, so that the lanes can go across the iterations.

Such a row is an iteration's scratch array, or a row of an input that it reads many times.
"""

from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import TRUE, product
from hotloop.ir.lanes import is_contiguous, varying_variables
from hotloop.ir.program import (
    Allocate,
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    memory_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, transform
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import accesses_in, disturbs
from hotloop.ir.strips import Strips
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions, Prover, largest
from hotloop.ir.types import MEMORY
from hotloop.optimize.private import is_small
from hotloop.optimize.promote import escaping_memory, is_in_range

_ELEMENTS, _FEWEST = 64, 4
# A strip of the longest rows fills the first cache.
_ROWS, _LONGEST_ROW = 32, 128


def share_scratch(program: Program) -> Program:
    """Inner loops come first, since their iterations are more likely to be neighbours in memory."""

    def change(loop: Statement) -> list[Statement]:
        if not (isinstance(loop, Loop) and loop.independent):
            return [loop]
        return [_with_shared_scratch(loop, program.assumptions) or loop]

    return program._replace(body=transform(program.body, change))


def _with_shared_scratch(loop: Loop, assumptions: Assumptions) -> Loop | None:
    inside = list(walk(loop.body))
    allocations = [each for each in inside if isinstance(each, Allocate)]
    loops = [each for each in inside if isinstance(each, Loop)]
    # A recurrence on scalars takes longer than anything that has lanes of its own, unless that is repeated.
    waits = any(not each.independent and not loops_of(each.body) and not _is_ragged(each, loop) for each in loops)
    stages = [each for each in loops if each.independent]
    if not allocations or escaping_memory(loop.body):
        return None
    if stages and not (waits and all(x in loop.body.statements and not loops_of(x.body) for x in stages)):
        return None
    if any(isinstance(each, Store) and each.combine for each in inside):
        return None
    inner, varying, strips, wider = summarize(loop).inner, varying_variables(loop), Strips(loop, _ELEMENTS), {}
    for each in allocations:
        shape = [x for n in each.operands if (x := largest(n, lambda variable: variable not in inner)) is not None]
        accesses = [x for x, _ in accesses_in(loop.body) if memory_of(x.buffer) is each.memory]
        if len(shape) < len(each.operands) or any(x.buffer is not each.buffer for x in accesses):
            return None
        if not all(varying.isdisjoint(i.variables) for x in accesses for i in x.index):
            return None
        if not is_small(shape, assumptions):
            return None
        wider[each.buffer] = strips.scratch(each.memory.name, each.buffer.type, shape, each.order)

    if assumptions.knows(loop.count) and not assumptions.decide_sign(loop.count - _FEWEST):
        return None
    if any(each.carries for each in stages) and not assumptions.adopts(2):
        return None

    def widened(statement: Statement) -> list[Statement]:
        if isinstance(statement, Load | Store) and statement.buffer in wider:
            return [replace(statement, buffer=wider[statement.buffer], index=(*statement.index, strips.place))]
        return [] if isinstance(statement, Allocate) else [statement]

    strips.statements.append(strips.part(transform(loop.body, widened).statements, range(len(loop.carries))))
    return strips.whole()


def _is_ragged(inner: Loop, loop: Loop) -> bool:
    return inner.proceed is not TRUE or not varying_variables(loop).isdisjoint(inner.count.variables)


def with_rows_transposed(loop: Loop, aliases: Aliases, assumptions: Assumptions) -> Loop | None:
    """Each iteration compares its own row with many others, as in a search for the nearest centre."""
    summary, varying = summarize(loop), varying_variables(loop)
    if any(each.type is MEMORY for each in summary.inner):
        return None
    rows: dict[Statement, Loop] = {}
    sizes = [loop.count >= _ROWS]
    for access, around in accesses_in(loop.body):
        uses = summarize(access).uses & summary.inner
        if isinstance(access, Store) and access.combine:
            return None
        if len(around) < 2 or varying.isdisjoint(uses) or is_contiguous(access, loop):
            continue
        *others, row = around
        if not isinstance(access, Load) or uses != {loop.counter, row.counter} or not row.carries:
            return None
        if not all(summary.inner.isdisjoint(each.count.variables) for each in around):
            return None
        if disturbs(loop, [memory_of(access.buffer)], aliases):
            return None
        if not is_in_range((access.buffer, access.index), assumptions):
            return None
        rows[access] = row
        sizes += [row.count >= 0, row.count <= _LONGEST_ROW, product(each.count for each in others) >= _FEWEST]
    if not rows or not all(map(Prover((), assumptions).holds, sizes)):
        return None
    strips, copies, replaced = Strips(loop, _ROWS), list[Statement](), dict[Statement, Statement]()
    for load, row in rows.items():
        assert isinstance(load, Load)
        buffer, index = strips.scratch("row", load.buffer.type, [row.count], [0]), (row.counter, strips.place)
        copy = Block((load, Store(load.at, buffer, index, load.result)))
        copies.append(Rewriter().copy_loop(Loop(row.at, row.counter, row.count, copy, independent=True), row.count))
        replaced[load] = replace(load, buffer=buffer, index=index)
    body = transform(loop.body, lambda each: [replaced.get(each, each)])
    strips.statements.append(strips.part([*copies, *body.statements], range(len(loop.carries))))
    return strips.whole()
