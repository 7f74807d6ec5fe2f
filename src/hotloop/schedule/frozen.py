"""Specializing a program whose numerics are frozen, so that the variant gives the general code's bits.

The FMAs have been chosen by then. What is left to keep is the order of float sums: their partial
sums, their blocks and their split into tasks. Loops in which that order shows are *pinned* to the
general code's plan, and all others are made plain, so that no pass takes them for reductions again.
"""

import functools
from dataclasses import replace
from typing import Any

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import Expr, Var, make
from hotloop.ir.program import Block, Load, Loop, Program, Statement, Store, expressions_in, walk
from hotloop.ir.rewriter import Rewriter, transform, with_blocks
from hotloop.ir.schedule import LoopPlan, Machine, Schedule, loops_of
from hotloop.ir.summary import cost_of, summarize, work_of
from hotloop.optimize.candidates import tiled_counts
from hotloop.optimize.dependence import analyse, collides_with_itself
from hotloop.optimize.pipeline import drop_dead_code
from hotloop.optimize.promote import promote
from hotloop.optimize.simplify import simplify
from hotloop.optimize.unroll import unroll
from hotloop.schedule.greedy import greedy_schedule

# In instructions. LLVM's time grows faster than the code does, and so much would not stay in the CPU's caches anyway.
_MOST_GROWTH = 2500


class NoVariant(Exception):
    """A variant for these values would change the order of a sum, or be too large."""


def _size(program: Program) -> int:
    return cost_of(expressions_in(program.body), set()) + sum(1 for _ in walk(program.body))


def _scattered(loop: Loop) -> tuple[bool, ...]:
    """For each memory that the loop combines floats into, tell whether its iterations meet there."""
    return tuple(
        collides_with_itself(loop, memory)
        for memory, accesses in summarize(loop).accesses.items()
        if any(each.combine and each.buffer.type.is_float for each in accesses)
    )


def pin(program: Program, schedule: Schedule) -> Program:
    """Record the plan of each loop in which the order of the iterations shows, and of all loops inside a scatter."""
    plans = dict(zip(loops_of(program.body), schedule, strict=True))

    def pinned(block: Block, in_scatter: bool) -> Block:
        statements = []
        for statement in block.statements:
            scatters = in_scatter
            if isinstance(statement, Loop):
                plan = plans[statement]
                scatters |= (plan.threads or plan.lanes * plan.vectors > 1) and any(_scattered(statement))
            new = with_blocks(statement, functools.partial(pinned, in_scatter=scatters))
            if isinstance(statement, Loop) and isinstance(new, Loop) and (scatters or new.partials):
                work = work_of(statement, summarize(statement).inner) if plan.threads else None
                new = replace(new, lanes=plan.lanes, vectors=plan.vectors, masked=plan.masked)
                new = replace(new, pinned="scatter" if scatters else "sum", work=work)
            statements.append(new)
        return Block(tuple(statements), block.yields)

    return program._replace(body=pinned(program.body, in_scatter=False))


def _made_plain(block: Block) -> Block:
    """Spell out each float reduction that runs in order anyway."""
    statements: list[Statement] = []
    for statement in block.statements:
        if isinstance(statement, Loop) and statement.pinned == "scatter":
            statements.append(statement)
            continue
        if isinstance(statement, Store) and statement.combine and statement.value.type.is_float:
            old = Var("element", statement.value.type)
            statements.append(Load(statement.at, old, statement.buffer, statement.index))
            statement = replace(statement, value=make(statement.combine, old, statement.value), combine=None)
        elif isinstance(statement, Loop) and statement.work is None:
            floats = [carry for carry in statement.carries if carry.variable.type.is_float]
            pairwise = statement.independent and any(carry.pairwise for carry in floats)
            if (floats and statement.partials <= 1 and not pairwise) or any(_scattered(statement)):
                if pairwise:
                    raise NoVariant
                carries = tuple(x._replace(combine=None) if x in floats else x for x in statement.carries)
                statement = replace(statement, carries=carries, partials=0, pinned="", independent=False)
        statements.append(with_blocks(statement, _made_plain))
    return Block(tuple(statements), block.yields)


def _scatters(program: Program) -> set[tuple[Any, ...]]:
    """Return all else that a scatter's order depends on."""
    found = set()
    for loop in loops_of(program.body):
        if loop.pinned == "scatter":
            stores = [x for x in walk(loop.body) if isinstance(x, Store) and x.combine and x.value.type.is_float]
            # Whether lanes take several stores together depends on what is known of their addresses.
            if loop.lanes > 1 and len(stores) > 1 and any(_scattered(loop)):
                raise NoVariant
            found.add((loop.at, loop.work, bool(loops_of(loop.body)), _scattered(loop)))
    return found


def _find_independent_loops(program: Program) -> Program:
    def mark(loop: Statement) -> list[Statement]:
        # Errors have been put in order already, and a pinned loop must stay the one that is split.
        if not isinstance(loop, Loop) or loop.independent or summarize(loop).raises:
            return [loop]
        if any(each.work is not None or each.pinned == "scatter" for each in loops_of(Block((loop,)))):
            return [loop]
        return [analyse(loop, aliases, program.assumptions)]

    aliases = Aliases(program.body)
    return program._replace(body=transform(program.body, mark))


def specialize(program: Program, values: dict[Expr, Expr], machine: Machine) -> Program:
    """Return a pinned program with `values` guarded and folded.

    Call this, and lower its result, within `keeping_elementary_functions`.
    """
    assumptions, scatters, size = program.assumptions, _scatters(program), _size(program)
    pinned = [each.work for each in loops_of(program.body) if each.work is not None]
    if not all(each.variables <= set(program.parameters) for each in pinned):
        raise NoVariant
    # From here on, no pass may take a liberty with floats.
    assumptions.strict, assumptions.fast = True, False
    for expr, value in values.items():
        assumptions.decide(expr.equals(value))
    # These come last, so that the loops stay loops and can be tiled.
    rows = {x: values[x] for x in tiled_counts(program) if x in values and x.high is not None}
    program = program._replace(body=_made_plain(program.body))
    # An unrolled loop may show the counts of those inside it only once it is simplified.
    for _ in range(2):
        program = drop_dead_code(simplify(unroll(program, {x: values[x] for x in values if x not in rows})))
        if not scatters:
            program = drop_dead_code(simplify(promote(program)))
    program = _find_independent_loops(program._replace(body=Rewriter(rows).block(program.body)) if rows else program)
    if not _scatters(program) <= scatters or _size(program) > size + _MOST_GROWTH:
        raise NoVariant
    plans = zip(loops_of(program.body), greedy_schedule(program.body, machine), strict=True)
    kept = {loop: _kept(loop, plan) for loop, plan in plans}
    for loop, plan in kept.items():
        # A loop around a pinned one may now have been given the lanes or the threads that are that one's.
        inside = [kept[each] for each in loops_of(loop.body)]
        if any(
            (plan.threads and each.threads) or (plan.lanes > 1 and each.lanes * each.vectors > 1) for each in inside
        ):
            raise NoVariant
    return program


def _kept(loop: Loop, plan: LoopPlan) -> LoopPlan:
    if not loop.pinned and any(_scattered(loop)) and plan != LoopPlan(remark=plan.remark):
        raise NoVariant
    return plan
