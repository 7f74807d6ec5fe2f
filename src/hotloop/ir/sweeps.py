"""Recognising sweeps: two ordered loops, in which a row needs the rows before it only up to about its own column."""

from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import TRUE, ZERO, Expr, constant, substitute
from hotloop.ir.program import Allocate, Block, Load, Loop, Statement, Store, memory_of, walk
from hotloop.ir.stages import accesses_in
from hotloop.ir.summary import WORLD, summarize
from hotloop.ir.symbolic import Prover, slope
from hotloop.ir.types import MEMORY

_MOST_STATEMENTS, _MOST_LAG = 160, 8


class Sweep(NamedTuple):
    """A row may run `lag` columns behind the one above. `before` counts as column -1, and `after` as one more."""

    rows: Loop
    before: Block
    columns: Loop
    after: Block
    lag: int


def sweep_of(rows: Statement, aliases: Aliases) -> Sweep | None:
    if not isinstance(rows, Loop) or rows.independent or rows.proceed is not TRUE or rows.pinned:
        return None
    summary, statements = summarize(rows), rows.body.statements
    places = [k for k, each in enumerate(statements) if any(isinstance(x, Loop) for x in walk(Block((each,))))]
    if len(places) != 1 or summary.size > _MOST_STATEMENTS or WORLD in summary.written:
        return None
    before, columns, after = Block(statements[: places[0]]), statements[places[0]], Block(statements[places[0] + 1 :])
    if not isinstance(columns, Loop) or columns.independent or columns.proceed is not TRUE or columns.role:
        return None
    if not summary.inner.isdisjoint(columns.count.variables) or any(x.type is MEMORY for x in summary.inner):
        return None
    if any(isinstance(x, Allocate) or (isinstance(x, Store) and x.combine) for x in walk(rows.body)):
        return None
    sweep, lags = Sweep(rows, before, columns, after, 0), [0]
    parts = ((before, constant(-1)), (columns.body, None), (after, columns.count))
    accesses = [_Access(each, column) for part, column in parts for each, _ in accesses_in(part)]
    for memory in summary.written:
        own = [each for each in accesses if memory_of(each.statement.buffer) is memory]
        buffer = own[0].statement.buffer
        if role(memory) == "shared" or aliases.others_overlapping(memory, summary):
            return None
        if any(each.statement.buffer is not buffer for each in own) or not summary.inner.isdisjoint(buffer.variables):
            return None
        lags += [_lag(a, b, sweep) for a in own for b in own if Store in (type(a.statement), type(b.statement))]
    return sweep._replace(lag=max(lags)) if max(lags) <= _MOST_LAG and summary.written else None


class _Access(NamedTuple):
    """`column` is the one that it counts as, if it lies outside the inner loop."""

    statement: Load | Store
    column: Expr | None


def _lag(upper: _Access, lower: _Access, sweep: Sweep) -> int:
    """Return how far right of `lower` an earlier row's `upper` can be when they touch one element."""
    if upper.column is constant(-1) or lower.column is sweep.columns.count:
        return 0
    row, column, inner = sweep.rows.counter, sweep.columns.counter, summarize(sweep.rows).inner
    lag = _MOST_LAG + 1
    for pair in zip(upper.statement.index, lower.statement.index, strict=True):
        if Prover().holds(pair[0].differs(pair[1])) and all(inner.isdisjoint(each.variables) for each in pair):
            return 0
        downs = [slope(each, row, inner - {column}) for each in pair]
        acrosses = [slope(each, column, inner - {row}) for each in pair]
        a, b = (substitute(each, {row: ZERO, column: ZERO}) for each in pair)
        down, across = downs[0], next((each for each in acrosses if each is not ZERO), ZERO)
        if down is None or across is None or downs[1] is not down or not inner.isdisjoint((down + across).variables):
            continue
        if across is ZERO and _is_never_zero(down) and (a - b).is_constant:
            gap = (a - b).value
            if not gap or (down.is_constant and (gap % down.value or gap // down.value < 0)):
                return 0
        elif down is ZERO and _is_never_zero(across):
            if any(x is not across and y.column is None for x, y in zip(acrosses, (upper, lower), strict=True)):
                continue
            a, b = (x if y.column is None else x - across * y.column for x, y in ((a, upper), (b, lower)))
            if (b - a).is_constant:
                lag = min(lag, (b - a).value // across.value if across.is_constant else abs((b - a).value))
    return lag


def _is_never_zero(step: Expr) -> bool:
    return all(map(_is_never_zero, step.operands[1:])) if step.op is ops.SELECT else Prover().holds(step.differs(0))


def rows_stand_alone(sweep: Sweep) -> bool:
    """Whether the carries of the outer loop only take in what each row gives."""
    carried = {carry.variable for carry in sweep.rows.carries}
    return all(carried.isdisjoint(summarize(each).uses) for each in sweep.rows.body.statements)
