"""Derivatives of recursive functions of numbers. Forward mode finds their slopes, which then serve either mode."""

from typing import NoReturn

from hotloop.errors import CompileError
from hotloop.frontend.builder import current
from hotloop.frontend.recursion import close_routines
from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, cast, make
from hotloop.ir.program import STACK_USED, Block, Call, Program, Routine, Statement, bind, walk
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.types import MEMORY
from hotloop.transforms.activity import Activity
from hotloop.transforms.memories import Memories
from hotloop.transforms.tangents import Tangents


def closed(body: Block) -> Block:
    """Make arguments of all that a recursive function uses, so that nothing flows into it unseen."""
    for call in walk(body):
        if isinstance(call, Call) and isinstance(call.target, Routine) and not hasattr(call.target, "program"):
            raise CompileError(
                f"`{call.target.name}` calls its own derivative", "write the recursion as a loop", call.at
            )
    return close_routines(Program("", (), body, current().assumptions), current().at).body


def with_slopes_of_routines(body: Block, activity: Activity) -> Block:
    derived: dict[Routine, Routine] = {}

    def tangent_of(call: Call) -> Routine:
        """It also takes a tangent for each float, and gives one for each float."""
        routine = call.target
        assert isinstance(routine, Routine)
        if routine not in derived:
            program, derived[routine] = routine.program, Routine(routine.name)
            inputs, outputs = (
                [x for x in each if x.type.is_float] for each in (program.parameters, program.body.yields)
            )
            own, memories = (
                Activity(program.body, inputs, {x for each in outputs for x in each.variables}),
                Memories(program.body, ()),
            )
            written = set().union(*map(memories.written, program.body.statements))
            calls = (each for each in walk(program.body) if isinstance(each, Call))
            acts = any(each.target != STACK_USED and not isinstance(each.target, Routine) for each in calls)
            if (
                acts
                or not written.isdisjoint(memories.outer)
                or any(getattr(x, "type", None) is MEMORY for x in own.active)
            ):
                _refuse(call)
            tangents = Tangents(own, memories, tangent_of)
            extended = transform(program.body, tangents.extended)
            extended = extended._replace(yields=(*extended.yields, *(tangents.of(each, call.at) for each in outputs)))
            seeds = tuple(tangents.pair(each, call.at) for each in inputs)  # type: ignore[arg-type]
            derived[routine].program = program._replace(
                parameters=(*program.parameters, *seeds), body=Rewriter().block(extended)
            )
        return derived[routine]

    def sloped(call: Statement) -> list[Statement]:
        if not (isinstance(call, Call) and isinstance(call.target, Routine) and call in activity.active):
            return [call]
        if any(each.type is MEMORY and activity.is_active(each) for each in (*call.arguments, *call.results)):
            _refuse(call)
        floats = [each for each in call.arguments if each.type.is_float]
        values, calls = tuple(map(twin, call.results)), list[Statement]()
        pairs: dict[Var, list[Expr]] = {each: [] for each in values if each.type.is_float}
        for position, argument in enumerate(floats):
            if activity.is_active(argument):
                seeds = (each.like(k == position) for k, each in enumerate(floats))
                slopes = tuple(map(twin, pairs))
                results = tuple(map(twin, values)) if calls else values
                calls.append(Call(call.at, tangent_of(call), (*call.arguments, *seeds), (*results, *slopes)))
                for (value, found), slope in zip(pairs.items(), slopes, strict=True):
                    found += cast(argument, value.type), slope
        # For the derivatives further out, the slopes are results like any others.
        return [
            *calls,
            bind(call.at, call.results, [make(ops.DERIVED, x, *pairs[x]) if x in pairs else x for x in values]),
        ]

    return transform(body, sloped)


def _refuse(call: Call) -> NoReturn:
    problem = f"the recursive function `{call.target.name}` has no derivative, as it has effects or works on arrays"
    raise CompileError(problem, "write it as a loop, or give it only numbers", call.at)
