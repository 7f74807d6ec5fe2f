"""Summing down the columns of a grid in registers, where each of its rows is added to one vector in memory.

each k:                             each j:
    each j:                 ->          total = each k: sum(x[k] * a[k, j])
        y[j] += x[k] * a[k, j]          y[j] += total
"""

import functools
from collections.abc import Callable
from dataclasses import replace

from hotloop.ir.expr import Expr, Var, make
from hotloop.ir.lanes import is_spaced
from hotloop.ir.program import (
    Block,
    Carry,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    identity,
    memory_of,
)
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.stages import accesses_in, is_stage, only_reads, strip_of
from hotloop.ir.summary import cost_of, summarize
from hotloop.ir.symbolic import Assumptions, Prover
from hotloop.optimize.dependence import collides_with_itself
from hotloop.optimize.promote import is_in_range
from hotloop.optimize.triangles import shift_of

# The hardware fetches ahead in about this many rows at once.
_ROWS = 8
# In instructions. Beside more, loading and storing the vector costs nothing.
_MOST_COST = 12


def sum_shared_columns(program: Program) -> Program:
    """Take all rows at once where a loop around shares them between its iterations. That makes it a contraction."""

    def whole(rows: Loop, around: tuple[Loop, ...]) -> Loop | None:
        if _is_shared(rows, around) and _may_always_update(rows, program.assumptions):
            return _summed(rows, around)
        return None

    return _each_grid(program, whole)


def sum_columns_in_strips(program: Program) -> Program:
    """Take a few rows at once, so that memory is still read in order."""

    def in_strips(rows: Loop, around: tuple[Loop, ...]) -> Loop | None:
        if rows.count.is_constant and rows.count.value <= 2 * _ROWS:
            return _summed(rows, around)
        assumptions = program.assumptions
        is_few = Prover((), assumptions).holds(rows.count <= 2 * _ROWS) and _may_always_update(rows, assumptions)
        if is_few and assumptions.adopts(2):
            return _summed(rows, around)
        if _has_gaps(rows) and assumptions.adopts(2):
            return None
        strip = strip_of(rows, _ROWS)
        body = Block((_summed(strip.of(rows, usual=_ROWS), None),))
        return replace(rows, counter=strip.number, count=strip.total, body=body)

    return _each_grid(program, in_strips)


def summed_down(rows: Loop) -> Loop:
    """Take all of a few rows at once, if they are added to one vector."""
    return _summed(rows, None) if _adds_rows(rows) else rows


def _each_grid(program: Program, change: Callable[[Loop, tuple[Loop, ...]], Loop | None]) -> Program:
    def search(block: Block, around: tuple[Loop, ...]) -> Block:
        statements: list[Statement] = []
        for each in block.statements:
            new = change(each, around) if isinstance(each, Loop) and _adds_rows(each) else None
            inside = (*around, each) if isinstance(each, Loop) else around
            statements.append(new or with_blocks(each, functools.partial(search, around=inside)))
        return Block(tuple(statements), block.yields)

    return program if program.assumptions.strict else program._replace(body=search(program.body, ()))


def _adds_rows(rows: Loop) -> bool:
    *prelude, columns = rows.body.statements or (rows,)
    if not (is_stage(rows) and is_stage(columns) and isinstance(columns, Loop)) or columns is rows:
        return False
    stores = [each for each in columns.body.statements if isinstance(each, Store)]
    reads = [*prelude, *(each for each in columns.body.statements if not isinstance(each, Store))]
    summary = summarize(rows)
    changing = summary.inner - {columns.counter}
    return (
        all(only_reads(each) and summary.written.isdisjoint(summarize(each).accesses) for each in reads)
        and summary.inner.isdisjoint(columns.count.variables)
        and 0 < len(stores) == len(summary.written)
        and all(x.combine and all(changing.isdisjoint(i.variables) for i in x.operands[:-1]) for x in stores)
        and not any(collides_with_itself(columns, memory) for memory in summary.written)
        and cost_of([each.value for each in stores], set(), summarize(columns).inner) <= _MOST_COST
    )


def _has_gaps(rows: Loop) -> bool:
    """Whether the elements of a row are read one by one. Unless they are tiny, memory's own order is quickest."""
    columns = rows.body.statements[-1]
    assert isinstance(columns, Loop)
    loads = (each for each in columns.body.statements if isinstance(each, Load))
    return any(each.buffer.type.size >= 4 and is_spaced(each, columns) for each in loads)


def _is_shared(rows: Loop, around: tuple[Loop, ...]) -> bool:
    columns = rows.body.statements[-1]
    assert isinstance(columns, Loop)
    if not (around and is_stage(outer := around[-1])) or not summarize(outer).inner.isdisjoint(rows.count.variables):
        return False
    loads = [each for each, _ in accesses_in(rows.body) if isinstance(each, Load)]
    own = any(outer.counter in x.uses and columns.counter not in x.uses for x in map(summarize, loads))
    return own and shift_of(loads, outer, columns) is not None


def _may_always_update(rows: Loop, assumptions: Assumptions) -> bool:
    """The totals are added even if there are no rows, and an index may be in range only because there are some."""
    cells = ((each.buffer, each.index) for each, _ in accesses_in(rows.body) if isinstance(each, Store))
    return all(is_in_range(each, assumptions) for each in cells) or Prover((), assumptions).holds(rows.count > 0)


def _summed(rows: Loop, around: tuple[Loop, ...] | None) -> Loop:
    """`around` are the loops around, if none is new. The update stays one that combines where their iterations meet."""
    *prelude, columns = rows.body.statements
    assert isinstance(columns, Loop)
    stores = [each for each in columns.body.statements if isinstance(each, Store)]
    carries, yields, updates = list[Carry](), list[Expr](), list[Statement]()
    for store in stores:
        assert store.combine
        type, memory = store.value.type, memory_of(store.buffer)
        carries.append(
            carry := Carry(Var("total", type), identity(store.combine, type), Var("total", type), store.combine)
        )
        yields.append(make(store.combine, carry.variable, store.value))
        others = (each for each in around or () if each.independent and memory in summarize(each).accesses)
        if around is None or any(collides_with_itself(each, memory) for each in others):
            updates.append(replace(store, value=carry.result))
        else:
            load = Load(store.at, Var("element", type), store.buffer, store.index)
            updates += [load, replace(store, value=make(store.combine, load.result, carry.result), combine=None)]
    reads = (*prelude, *(each for each in columns.body.statements if each not in stores))
    total = replace(rows, body=Block(reads, tuple(yields)), carries=tuple(carries))
    return Rewriter().copy_loop(replace(columns, body=Block((total, *updates))), columns.count)
