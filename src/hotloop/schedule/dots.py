"""Summing several rows in one pass, so that they share their loop, their common operand and the wait for each total."""

from dataclasses import replace

from hotloop.ir.expr import maximum
from hotloop.ir.program import Load, Loop, Statement, Store
from hotloop.ir.rewriter import transform
from hotloop.ir.stages import is_stage, only_reads, part_of
from hotloop.ir.summary import iteration_cost, summarize, work_of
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


def with_sums_jammed(loop: Loop, context: Context) -> Loop:
    """`loop` is one whose split into tasks shows in a result, so that split must go by the work that it had."""
    body = transform(loop.body, lambda each: jam_sums(each, context) or [each])
    work = work_of(loop, summarize(loop).inner) if loop.work is None and not loop.pinned else loop.work
    return loop if body == loop.body else replace(loop, body=body, work=work)


def jam_sums(rows: Statement, context: Context) -> list[Statement]:
    """Return nothing for a statement that is no stage of row sums on lanes."""
    total = next(iter(row_sums(rows)), None)
    if total is None or total.lanes == 1 or not isinstance(rows, Loop):
        return []
    factor = context.choices.pick(rows, "sums", (1, 2, 4, 8), 4 if total.vectors * len(total.carries) <= 4 else 1)
    if factor == 1:
        return [rows]
    groups = maximum(rows.count, 0) // factor
    return [
        jammed_by(rows, factor, groups, context),
        part_of(rows, groups * factor, rows.count - groups * factor, usual=1),
    ]
