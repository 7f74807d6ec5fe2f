"""Recognising contractions: stages in which each element is a sum over operands that other elements share."""

from typing import NamedTuple

from hotloop.ir.expr import TRUE, Expr, Var
from hotloop.ir.program import Block, Load, Loop, Statement, Store, memory_of, walk
from hotloop.ir.stages import accesses_in, is_stage, nest_of, only_reads
from hotloop.ir.summary import cost_of, summarize

# More instructions than this for each load, and the loads are not what takes the time.
_MOST_COST = 3
MOST_SUMS = 9


class Contraction(NamedTuple):
    """Lanes go along `columns`. The loads that vary along them are the same in all `rows`, but not in all `batches`."""

    batches: list[Loop]
    rows: list[Loop]
    columns: Loop
    # Of one element, with the loads that had been moved out of the inner loops.
    body: Block
    # The most sums that one loop carries.
    sums: int


def contraction_of(stage: Statement) -> Contraction | None:
    if not (is_stage(stage) and isinstance(stage, Loop)) or len(loops := nest_of(stage)) < 2:
        return None
    *outer, columns = loops
    body = Block((*(each for loop in outer for each in loop.body.statements[:-1]), *columns.body.statements))
    sums, counters = [each for each in walk(body) if isinstance(each, Loop)], {loop.counter for loop in loops}
    if not sums or not all(_is_plain_sum(each, summarize(stage).inner) for each in sums):
        return None
    if not _stores_last(body, summarize(stage).written):
        return None
    free = summarize(stage).inner - counters - {each.counter for each in sums}
    uses = [summarize(load).uses for load, around in accesses_in(body) if around]
    along = {variable for each in uses if columns.counter in each for variable in each}
    across = {variable for each in uses if columns.counter not in each for variable in each}
    rows = [loop for loop in outer if loop.counter not in along]
    if not along or not free.isdisjoint(along | across) or not any(loop.counter in across for loop in rows):
        return None
    batches = [loop for loop in outer if loop not in rows]
    return Contraction(batches, rows, columns, body, max(len(each.carries) for each in sums))


def _is_plain_sum(loop: Loop, inner: set[Var]) -> bool:
    statements = loop.body.statements
    loads = sum(isinstance(each, Load) for each in statements)
    return (
        0 < len(loop.carries) <= MOST_SUMS
        and loop.proceed is TRUE
        and (loop.role == "block" or inner.isdisjoint(loop.count.variables))
        and all(isinstance(each, Load | Loop) for each in statements)
        and cost_of(loop.body.yields, set(), inner) <= _MOST_COST * max(loads, len(loop.carries))
    )


def _stores_last(body: Block, written: set[Expr]) -> bool:
    """Whether computing an element twice at once gives it the same value both times."""
    stored = False
    for statement in body.statements:
        reads_own = not isinstance(statement, Store) and not written.isdisjoint(summarize(statement).accesses)
        if reads_own and (stored or not isinstance(statement, Load)):
            return False
        if isinstance(statement, Store):
            stored = True
            if statement.combine or memory_of(statement.buffer) not in written:
                return False
        elif not (only_reads(statement) or isinstance(statement, Loop)):
            return False
    return True
