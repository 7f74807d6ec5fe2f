"""Recognising contractions: stages in which each element is a sum over operands that other elements share."""

from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Var, terms_of
from hotloop.ir.program import Block, Branch, Load, Loop, Statement, Store, memory_of, surely_apart, walk
from hotloop.ir.stages import accesses_in, is_stage, nest_of, only_reads
from hotloop.ir.summary import cost_of, summarize
from hotloop.ir.types import INDEX

# More instructions than this for each load, and the loads are not what takes the time.
_MOST_COST = 3
MOST_SUMS = 9
# With no more rows than this, the time goes to reading the other operand once.
FEW_ROWS = 16


class Contraction(NamedTuple):
    """Lanes go along `columns`. The loads that vary along them are the same in all `rows`, but not in all `batches`."""

    batches: list[Loop]
    rows: list[Loop]
    columns: Loop
    # Of one element, with the loads that had been moved out of the inner loops.
    body: Block
    # The most sums that one loop carries.
    sums: int
    # Whether the body ends with a branch that finishes only the elements on one side of a straight edge.
    is_guarded: bool


def contraction_of(stage: Statement) -> Contraction | None:
    if not (is_stage(stage) and isinstance(stage, Loop)) or len(loops := nest_of(stage)) < 2:
        return None
    *outer, columns = loops
    body = Block((*(each for loop in outer for each in loop.body.statements[:-1]), *columns.body.statements))
    body = _loading_first(body)
    sums, counters = [each for each in walk(body) if isinstance(each, Loop)], {loop.counter for loop in loops}
    if not sums or not all(_is_plain_sum(each, summarize(stage).inner) for each in sums):
        return None
    # A guard can also keep an element that is computed twice from being finished twice.
    guard = _guard_of(body, counters)
    if not _stores_last(Block(body.statements[: -1 if guard else None]), summarize(stage).written):
        return None
    free = summarize(stage).inner - counters - {each.counter for each in sums}
    uses = [summarize(load).uses for load, around in accesses_in(body) if around]
    along = {variable for each in uses if columns.counter in each for variable in each}
    across = {variable for each in uses if columns.counter not in each for variable in each}
    rows = [loop for loop in outer if loop.counter not in along]
    if not along or not free.isdisjoint(along | across) or not any(loop.counter in across for loop in rows):
        return None
    batches, most = [loop for loop in outer if loop not in rows], max(len(each.carries) for each in sums)
    return None if guard and len(rows) > 1 else Contraction(batches, rows, columns, body, most, guard is not None)


def _loading_first(body: Block) -> Block:
    """Move each store down past the loads of other arrays."""
    statements, waiting = list[Statement](), list[Store]()
    for each in body.statements:
        if isinstance(each, Store):
            waiting.append(each)
            continue
        if not isinstance(each, Load) or not all(
            surely_apart(memory_of(x.buffer), memory_of(each.buffer)) for x in waiting
        ):
            statements, waiting = statements + waiting, []
        statements.append(each)
    return Block((*statements, *waiting))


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


def _guard_of(body: Block, counters: set[Var]) -> Branch | None:
    """Return the branch that finishes only the elements on one side of a straight edge, if the body ends with one."""
    *others, last = body.statements
    if not isinstance(last, Branch) or last.condition is None or last.otherwise != Block():
        return None
    if last.condition.op not in (ops.LESS, ops.LESS_EQUAL) or last.condition.operands[0].type is not INDEX:
        return None
    atoms = terms_of(last.condition.operands[0] - last.condition.operands[1])[0]
    defined = {variable for each in others for variable in each.defines}
    is_straight = all(isinstance(x, Var) or x.variables.isdisjoint(counters) for x in atoms)
    is_straight &= defined.isdisjoint(last.condition.variables)
    is_plain = all(isinstance(x, Load | Store) and not getattr(x, "combine", None) for x in last.then.statements)
    return last if is_straight and is_plain and not any(summarize(each).written for each in others) else None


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
