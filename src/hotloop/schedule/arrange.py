"""Reshaping a program's stages for the caches and registers. No choice that is made here changes a bit."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import Var
from hotloop.ir.program import Allocate, Block, Branch, Loop, Program, Statement, walk
from hotloop.ir.rewriter import transform, with_blocks
from hotloop.ir.schedule import THREADS, Machine
from hotloop.ir.stages import is_free, nest_of, order_shows
from hotloop.ir.summary import summarize
from hotloop.ir.windows import has_neighbours
from hotloop.optimize.dead import drop_dead
from hotloop.optimize.flatten import flatten_stage
from hotloop.optimize.promote import escaping_memory
from hotloop.schedule.choices import Choices, label_of
from hotloop.schedule.context import Context
from hotloop.schedule.cost import lane_obstacle
from hotloop.schedule.crossing import reorder, tile_picked_columns
from hotloop.schedule.dots import jam_sums, with_sums_jammed
from hotloop.schedule.edges import split_edges
from hotloop.schedule.jam import jam_planes, jam_rows
from hotloop.schedule.padding import pad_grids
from hotloop.schedule.pipelines import form_pipelines
from hotloop.schedule.products import tile_contraction
from hotloop.schedule.recompute import recompute
from hotloop.schedule.runs import unroll_runs
from hotloop.schedule.shifting import shift_windows
from hotloop.schedule.skew import tile_in_time
from hotloop.schedule.sweeps import tile_sweeps
from hotloop.schedule.totals import split_totals
from hotloop.schedule.wavefront import run_as_wavefront

_OF_OUTER_LOOPS = "threads", "lanes", "jam", "planes"


def arrange(program: Program, machine: Machine, choices: Choices) -> Program:
    """The order of each float sum must be fixed already."""
    choices.begin(program)
    arranger = Arranger(program, machine)
    return arranger.for_registers(arranger.for_caches(choices), choices)


def labelled(body: Block) -> Block:
    """Give each loop the number that its decisions go by."""
    labels = itertools.count(1)
    return transform(body, lambda x: [replace(x, label=next(labels)) if isinstance(x, Loop) else x])


class Arranger:
    """Arranges one program in any number of ways, each in a coarse step and a fine one."""

    def __init__(self, program: Program, machine: Machine) -> None:
        body = labelled(program.body)
        self.program = program._replace(body=body, parameters=(*program.parameters, THREADS))
        self.context = Context(machine, program.assumptions, Aliases(body), escaping_memory(body), Choices())

    def for_caches(self, choices: Choices) -> Block:
        context = replace(self.context, choices=choices, failed=set(), padded={})
        return choices.remembering(
            "caches", lambda: drop_dead(_for_caches(pad_grids(self.program.body, context), context))
        )

    def for_registers(self, body: Block, choices: Choices) -> Program:
        context = replace(self.context, choices=choices)
        return self.program._replace(body=_for_lanes(_for_registers(body, context), context))


def _is_open(statement: Statement) -> bool:
    return not (isinstance(statement, Loop) and statement.independent and order_shows(statement))


def _for_caches(block: Block, context: Context) -> Block:
    swept = dict(tile_sweeps(split_totals(block, context), context))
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


def _each_once(
    work: Callable[[Statement, Context], list[Statement]],
) -> Callable[[Statement, Context], list[Statement]]:
    """Have a search do the work on a statement once for each set of answers that it gets."""

    def remembered(statement: Statement, context: Context) -> list[Statement]:
        if not statement.blocks:
            return [statement]
        key = work, statement, *(each for each in vars(context).values() if isinstance(each, bool))
        return context.choices.remembering(key, lambda: work(statement, context))

    return remembered


@_each_once
def _alone(statement: Statement, context: Context) -> list[Statement]:
    if not _is_open(statement):
        return [statement]
    if isinstance(statement, Loop):
        if is_free(statement) and (contraction := contraction_of(statement)):
            return tile_contraction(statement, contraction, context)
        if tiled := tile_in_time(statement, context):
            return tiled
        if is_free(statement) and (reordered := reorder(statement, context)):
            return [reordered]
        if picked := tile_picked_columns(statement, context):
            return [picked]
        if is_free(statement) and (flat := flatten_stage(statement)) is not statement:
            # A schedule that says how to run the outer loops means them to stay.
            outer = (label_of(each) for each in nest_of(statement) if each.label != flat.label)
            kept = any(f"{label}.{kind}" in context.choices.pinned for label in outer for kind in _OF_OUTER_LOOPS)
            statement = flat if context.choices.pick(statement, "flat", (0, 1), int(not kept)) else statement
        if fronts := run_as_wavefront(statement, context, _for_caches):
            return fronts
        if statement.independent:
            context = replace(
                context, threads=False, may_have_lanes=context.may_have_lanes or not lane_obstacle(statement)
            )
    elif isinstance(statement, Branch) and statement.condition is None:
        inside = replace(context, in_attempt=not statement.catches)
        return [
            replace(
                statement, then=_for_caches(statement.then, inside), otherwise=_for_caches(statement.otherwise, context)
            )
        ]
    return [with_blocks(statement, lambda inner: _for_caches(inner, context))]


def _for_registers(block: Block, context: Context) -> Block:
    return Block(tuple(new for each in block.statements for new in _in_registers(each, context)), block.yields)


@_each_once
def _in_registers(statement: Statement, context: Context) -> list[Statement]:
    if jammed := jam_sums(statement, context):
        return jammed
    if isinstance(statement, Loop) and not _is_open(statement):
        return [with_sums_jammed(statement, context)]
    edges: list[Statement] = []
    free = is_free(statement) and isinstance(statement, Loop) and statement.lanes == 1
    if free and isinstance(statement, Loop):
        edges, statement = split_edges(statement, context)
        statement = unroll_runs(statement, context)
    is_volume = free and isinstance(statement, Loop) and len(nest_of(statement)) == 3
    if _is_open(statement):
        inside = replace(context, streams=False) if getattr(statement, "role", "") == "bands" else context
        inside = replace(inside, in_volume=True) if is_volume else inside
        statement = with_blocks(statement, functools.partial(_for_registers, context=inside))
    inner = [each for side in statement.blocks for each in side.statements if isinstance(each, Loop)]
    is_rows = inner and not any(isinstance(x, Loop) for each in inner for x in walk(each.body))
    if free and is_rows and all(map(is_free, inner)) and isinstance(statement, Loop):
        return [*edges, *jam_rows(statement, context)]
    if is_volume and isinstance(statement, Loop):
        return [*edges, *jam_planes(statement, context)]
    return [*edges, statement]


def _for_lanes(block: Block, context: Context) -> Block:
    return Block(tuple(new for each in block.statements for new in _in_lanes(each, context)), block.yields)


@_each_once
def _in_lanes(statement: Statement, context: Context) -> list[Statement]:
    if isinstance(statement, Loop) and has_neighbours(statement) and is_free(statement):
        return [shift_windows(statement, context)]
    return [
        with_blocks(statement, functools.partial(_for_lanes, context=context)) if _is_open(statement) else statement
    ]
