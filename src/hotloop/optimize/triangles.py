"""Making a contraction of a triangle of sums, by computing the square around it and storing only the triangle.

each i:                                 each i:
    each j < i + 1:             ->          each j < n:
        c[i, j] = sum(...)                      total = sum(...)
                                                if j <= i: c[i, j] = total

The schedule skips the tiles that lie wholly outside.
"""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import ZERO, Expr, make, maximum, minimum, substitute
from hotloop.ir.program import Block, Branch, Load, Loop, Statement, bind, counter, start_of
from hotloop.ir.rewriter import Settler, twin
from hotloop.ir.stages import accesses_in, is_stage, only_reads, part_of, slice_for
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import slope


def shift_of(loads: Sequence[Load], rows: Loop, columns: Loop) -> int | None:
    """Return how many columns further on each row starts, if all rows share the operands that vary along them."""
    shifts, inner = set[int](), summarize(rows).inner
    along = [each for each in loads if columns.counter in summarize(each).uses]
    for load in along:
        if not inner.isdisjoint(load.buffer.variables):
            return None
        for index in load.index:
            down, across = (slope(index, x.counter, {x.counter}) for x in (rows, columns))
            if down is None or across is None:
                return None
            if down is not ZERO or across is not ZERO:
                shifts.add(next((shift for shift in (0, 1, -1) if down is across * shift), 2))
    return shifts.pop() if len(shifts) == 1 and shifts != {2} else None


def as_contraction(rows: Statement) -> Loop | None:
    """Return a stage as a contraction, if it is one or is a triangle of one."""
    if not (is_stage(rows) and isinstance(rows, Loop)):
        return None
    squared = rows if contraction_of(rows) else _squared(rows)
    return squared if squared is rows or (squared and contraction_of(squared)) else None


def _squared(rows: Loop) -> Loop | None:
    *prelude, columns = rows.body.statements or (rows,)
    if columns is rows or not (is_stage(columns) and isinstance(columns, Loop) and all(map(only_reads, prelude))):
        return None
    sums = [each for each in columns.body.statements if isinstance(each, Loop)]
    rest = [each for each in columns.body.statements if each not in sums]
    loads = [each for each, _ in accesses_in(Block(tuple(sums))) if isinstance(each, Load)]
    shift, growth = shift_of(loads, rows, columns), slope(columns.count, rows.counter, summarize(rows).inner)
    # With one edge straight, the square is as wide as the longest row, so it reads nothing that the triangle does not.
    if shift is None or growth is None or not growth.is_constant or not growth.value or shift * (shift + growth.value):
        return None
    if not all(carry.combine for each in sums for carry in each.carries) or not summarize(rows).written:
        return None
    joins, fresh = list[Statement](), list[Statement]()
    for each in sums:
        carries = tuple(x._replace(initial=start_of(x), result=twin(x.result)) for x in each.carries)
        fresh.append(replace(each, carries=carries))
        totals = [make(x.combine, x.initial, y.result) for x, y in zip(each.carries, carries, strict=True) if x.combine]
        joins.append(bind(each.at, each.defines, totals))
    finish = tuple(joins[sums.index(each)] if each in sums else each for each in columns.body.statements)
    needed = slice_for(rest, [x for each in fresh for x in summarize(each).uses])
    defined = {x for each in columns.body.statements for x in each.defines if each not in needed}
    if any(columns.counter in summarize(x).uses or not only_reads(x) for x in needed):
        return None
    if any(not defined.isdisjoint(summarize(each).uses) for each in (*needed, *fresh)):
        return None
    ends = [{rows.counter: ZERO}, {rows.counter: rows.count - 1}]
    start = rows.counter * shift
    first = substitute(start, ends[shift < 0])
    width = substitute(columns.count, ends[growth.value > 0])
    position = counter(columns.counter.name, width)
    place = first + position - start
    inside = place >= 0 if shift else place < columns.count
    guard = Branch(columns.at, inside, Block(tuple(each for each in finish if each not in needed)), Block())
    body = Settler({columns.counter: place}).block(Block((*needed, *fresh, guard)))
    square = replace(rows, body=Block((*prelude, replace(columns, counter=position, count=width, body=body))))
    return _without_empty_rows(square, substitute(columns.count, ends[0]), growth.value)


def _without_empty_rows(rows: Loop, length: Expr, growth: int) -> Loop:
    """Row i of the triangle has `length + growth * i` columns. The operands of a row with none need not exist."""
    if growth > 0:
        start, stop = maximum((growth - length) // growth, 0), rows.count
    else:
        start, stop = ZERO, minimum(rows.count, (length - 1) // -growth + 1)
    return rows if start is ZERO and stop is rows.count else part_of(rows, start, stop - start)
