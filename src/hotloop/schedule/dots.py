"""Summing several rows in one pass, so that they share their loop, their common operand and the wait for each total."""

from hotloop.ir.expr import maximum
from hotloop.ir.program import Load, Loop, Statement, Store
from hotloop.ir.stages import is_stage, only_reads, part_of
from hotloop.ir.summary import iteration_cost, summarize
from hotloop.schedule.context import Context
from hotloop.schedule.jam import jammed_by

# In instructions. A longer body hides its loop, and needs the registers for itself.
_MOST_COST, _MOST_SUMS = 14, 2


def row_sums(rows: Statement) -> list[Loop]:
    """Return the sums in a stage that does little else, if they are light and as long in every row."""
    if not (is_stage(rows) and isinstance(rows, Loop)) or rows.role or rows.pinned:
        return []
    sums, inner = [each for each in rows.body.statements if isinstance(each, Loop)], summarize(rows).inner
    for each in rows.body.statements:
        if isinstance(each, Loop):
            is_plain = each.independent and all(isinstance(x, Load) for x in each.body.statements)
            if not (is_plain and 0 < len(each.carries) <= _MOST_SUMS and inner.isdisjoint(each.count.variables)):
                return []
        elif not (only_reads(each) or (isinstance(each, Store) and not each.combine)):
            return []
    return sums if len(sums) == 1 and iteration_cost(sums[0]) <= _MOST_COST else []


def jam_sums(rows: Loop, context: Context) -> list[Statement]:
    [total] = row_sums(rows)
    factor = context.choices.pick(rows, "sums", (1, 2, 4, 8), 4 if total.vectors * len(total.carries) <= 4 else 1)
    if factor == 1:
        return [rows]
    groups = maximum(rows.count, 0) // factor
    return [
        jammed_by(rows, factor, groups, context),
        part_of(rows, groups * factor, rows.count - groups * factor, usual=1),
    ]
