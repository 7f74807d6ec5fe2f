"""Applying a schedule."""

import functools
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.expr import Expr, select
from hotloop.ir.math.expand import expand
from hotloop.ir.program import Allocate, Block, Loop, Program, Statement, identity
from hotloop.ir.rewriter import Rewriter, transform, with_blocks
from hotloop.ir.schedule import Machine, Schedule, loops_of
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import LARGEST_EXTENT, Assumptions, interval
from hotloop.lower.invariants import drop_proven_checks
from hotloop.lower.lookahead import fetch_ahead
from hotloop.lower.masks import sparing_masks, with_plain_end
from hotloop.lower.stores import merge_guarded_stores
from hotloop.lower.tasks import in_blocks, in_tasks
from hotloop.lower.unroll import in_pairs
from hotloop.optimize.promote import escaping_memory
from hotloop.schedule.greedy import greedy_schedule


def lower(program: Program, schedule: Schedule, machine: Machine) -> Program:
    body = fetch_ahead(merge_guarded_stores(_apply(program.body, schedule, machine, program.assumptions)), machine)
    body = transform(transform(body, in_pairs), _hoist_scratch)
    return program._replace(body=_Inliner(machine).block(drop_proven_checks(body)))


def _apply(body: Block, schedule: Schedule, machine: Machine, assumptions: Assumptions) -> Block:
    plans = dict(zip(loops_of(body), schedule, strict=True))

    def vectorize(block: Block) -> Block:
        return _apply(block, greedy_schedule(block, machine, threads=False), machine, assumptions)

    def scheduled(block: Block, around: Loop | None = None) -> Block:
        statements: list[Statement] = []
        for statement in block.statements:
            new = with_blocks(
                statement, functools.partial(scheduled, around=statement if isinstance(statement, Loop) else around)
            )
            if isinstance(statement, Loop) and isinstance(new, Loop):
                plan = plans[statement]
                assert statement.partials in (0, plan.lanes * plan.vectors), "a schedule may not reorder a float sum"
                new = replace(new, lanes=plan.lanes, vectors=plan.vectors, masked=plan.masked)
                known = assumptions if around else None
                if around and (parts := with_plain_end(new, around, assumptions)):
                    statements += parts
                    continue
                lowered = in_tasks(new, statement, vectorize, known) if plan.threads else in_blocks(new)
                statements += sparing_masks(new, lowered)
            else:
                statements.append(new)
        return Block(tuple(statements), block.yields)

    return scheduled(body)


def _hoist_scratch(loop: Statement) -> list[Statement]:
    """Allocate once the scratch arrays that every iteration of a loop would allocate alike."""
    if (
        not isinstance(loop, Loop)
        or loop.parallel
        or not any(isinstance(each, Allocate) for each in loop.body.statements)
    ):
        return [loop]
    inner, escaping = summarize(loop).inner, escaping_memory(loop.body)

    def is_fixed(extent: Expr) -> bool:
        return inner.isdisjoint(extent.variables) and interval(extent)[0] >= 0 and interval(extent)[1] <= LARGEST_EXTENT

    hoisted = [
        each
        for each in loop.body.statements
        if isinstance(each, Allocate)
        and each.memory not in escaping
        and len(each.order) <= 1
        and all(map(is_fixed, each.operands))
    ]
    body = Block(tuple(each for each in loop.body.statements if each not in hoisted), loop.body.yields)
    return [*hoisted, replace(loop, body=body)]


class _Inliner(Rewriter):
    """Replaces elementary functions by their formulas."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.finish = lambda node: expand(node, machine) if node.op.elementary else _skipping_nan(node)


def _skipping_nan(node: Expr) -> Expr:
    """A comparison passes over NaN by itself, so a term of `nanmax` needs no test for that."""
    if node.op not in (ops.MINIMUM, ops.MAXIMUM) or not node.type.is_float:
        return node
    (total, term), neutral = node.operands, identity(node.op, node.type)
    if total is neutral or term.op is not ops.SELECT:
        return term if total is neutral else node
    test, missing, value = term.operands
    if missing is not neutral or test is not value.differs(value):
        return node
    return select(value >= total if node.op is ops.MAXIMUM else value <= total, value, total)
