"""Reshaping a program's stages for the caches and registers. No choice that is made here changes a bit."""

import functools
import itertools
from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import Var
from hotloop.ir.program import Allocate, Block, Loop, Program, Statement, walk
from hotloop.ir.rewriter import transform, with_blocks
from hotloop.ir.schedule import THREADS, Machine
from hotloop.ir.stages import is_free, order_shows
from hotloop.ir.summary import summarize
from hotloop.optimize.dead import drop_dead
from hotloop.optimize.promote import escaping_memory
from hotloop.schedule.choices import Choices
from hotloop.schedule.context import Context
from hotloop.schedule.edges import split_edges
from hotloop.schedule.jam import jam_rows
from hotloop.schedule.pipelines import form_pipelines
from hotloop.schedule.products import tile_contraction
from hotloop.schedule.recompute import recompute
from hotloop.schedule.skew import tile_in_time
from hotloop.schedule.sweeps import tile_sweeps


def arrange(program: Program, machine: Machine, choices: Choices) -> Program:
    """The order of each float sum must be fixed already."""
    labels = itertools.count(1)
    body = transform(program.body, lambda x: [replace(x, label=next(labels)) if isinstance(x, Loop) else x])
    context = Context(machine, program.assumptions, Aliases(body), escaping_memory(body), choices)
    body = _for_registers(drop_dead(_for_caches(body, context)), context)
    return program._replace(body=body, parameters=(*program.parameters, THREADS))


def _is_open(statement: Statement) -> bool:
    return not (isinstance(statement, Loop) and statement.independent and order_shows(statement))


def _for_caches(block: Block, context: Context) -> Block:
    swept = dict(tile_sweeps(block, context))
    statements: list[Statement] = []
    for statement, is_new in form_pipelines(Block(tuple(swept), block.yields), context):
        statements += [statement] if is_new or swept.get(statement) else _alone(statement, context)
    return recompute(Block(_allocating_late(statements, context), block.yields), context)


def _allocating_late(statements: list[Statement], context: Context) -> tuple[Statement, ...]:
    """Move allocations back down to their first stage, so that each can reuse what the stages before it freed."""
    result, waiting = list[Statement](), dict[Var, Statement]()
    for statement in statements:
        if isinstance(statement, Allocate):
            waiting[statement.memory] = statement
            continue
        summary = summarize(statement)
        passes = not summary.raises and not context.aliases.writes_visible(summary)
        needed = sorted(summary.uses & waiting.keys(), key=lambda each: each.serial) if passes else list(waiting)
        result += [*map(waiting.pop, needed), statement]
    return (*result, *waiting.values())


def _alone(statement: Statement, context: Context) -> list[Statement]:
    if not _is_open(statement):
        return [statement]
    if isinstance(statement, Loop):
        if is_free(statement) and (contraction := contraction_of(statement)):
            return tile_contraction(statement, contraction, context)
        if tiled := tile_in_time(statement, context):
            return tiled
        context = replace(context, threads=False) if statement.independent else context
    return [with_blocks(statement, lambda inner: _for_caches(inner, context))]


def _for_registers(block: Block, context: Context) -> Block:
    statements: list[Statement] = []
    for statement in block.statements:
        free = is_free(statement) and isinstance(statement, Loop) and statement.lanes == 1
        if free and isinstance(statement, Loop):
            edges, statement = split_edges(statement, context)
            statements += edges
        if _is_open(statement):
            inside = replace(context, streams=False) if getattr(statement, "role", "") == "bands" else context
            statement = with_blocks(statement, functools.partial(_for_registers, context=inside))
        inner = [each for side in statement.blocks for each in side.statements if isinstance(each, Loop)]
        is_rows = inner and not any(isinstance(x, Loop) for each in inner for x in walk(each.body))
        if free and is_rows and all(map(is_free, inner)) and isinstance(statement, Loop):
            statements += jam_rows(statement, context)
        else:
            statements.append(statement)
    return Block(tuple(statements), block.yields)
