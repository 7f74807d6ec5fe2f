"""Giving each row of a sweep its own totals and extremes, so that rows need not wait for each other's.

The rows' results are then taken in in order, which fixes the order of a sum before any schedule is chosen.
"""

from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import ZERO, Expr, select
from hotloop.ir.program import Block, Loop, Program, Statement
from hotloop.ir.rewriter import transform
from hotloop.ir.summary import summarize
from hotloop.ir.sweeps import rows_stand_alone, sweep_of
from hotloop.optimize.extremes import records_of
from hotloop.optimize.reductions import find_reductions


def detach_rows(program: Program) -> Program:
    def change(loop: Statement) -> list[Statement]:
        if not (isinstance(loop, Loop) and loop.carries and (sweep := sweep_of(loop, aliases))):
            return [loop]
        new = find_reductions(_with_own_records(loop, sweep.columns), reorder_floats=not program.assumptions.strict)
        return [new if rows_stand_alone(sweep._replace(rows=new)) else loop]

    aliases = Aliases(program.body)
    return program._replace(body=transform(program.body, change))


def _with_own_records(rows: Loop, columns: Loop) -> Loop:
    """Start each row's best term, and what is noted with it, from their values before the first row."""
    outer: dict[tuple[Expr, Expr], int] = {
        (x.variable, y): k for k, (x, y) in enumerate(zip(rows.carries, rows.body.yields, strict=True))
    }
    # The inner carries that go on from row to row, each with the number of its outer one.
    passing = {k: outer[x.initial, x.result] for k, x in enumerate(columns.carries) if (x.initial, x.result) in outer}
    carries, yields = list(columns.carries), list(rows.body.yields)
    for best, beats, terms in records_of(columns):
        if not terms.keys() <= passing.keys():
            continue
        state = {x for k in terms for x in (columns.carries[k].initial, columns.carries[k].result)}
        rest = replace(
            columns, carries=tuple(x._replace(initial=ZERO) if k in terms else x for k, x in enumerate(carries))
        )
        uses = [summarize(rest if each is columns else each).uses for each in rows.body.statements]
        uses += [{*x.variables} for k, x in enumerate(rows.body.yields) if k not in map(passing.get, terms)]
        if all(map(state.isdisjoint, uses)):
            wins = beats(columns.carries[best].result, columns.carries[best].initial)
            for k in terms:
                yields[passing[k]] = select(wins, carries[k].result, carries[k].initial)
                carries[k] = carries[k]._replace(initial=rows.carries[passing[k]].initial)
    body = tuple(replace(columns, carries=tuple(carries)) if x is columns else x for x in rows.body.statements)
    return replace(rows, body=Block(body, tuple(yields)))
