"""The pipeline, from a traced program to code. A warm start imports none of it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hotloop.backends.llvm.emitter import emit_program
from hotloop.backends.llvm.target import compile_object, host_machine
from hotloop.backends.llvm.text import Module
from hotloop.errors import Location
from hotloop.ir import serialize
from hotloop.ir.expr import Expr
from hotloop.ir.interface import Interface
from hotloop.ir.program import Program
from hotloop.ir.schedule import Machine, Schedule
from hotloop.ir.serialize import Table
from hotloop.lower.lowering import lower
from hotloop.optimize.pipeline import Pass, passes_for
from hotloop.options import DEFAULTS, Options
from hotloop.runtime import codes
from hotloop.runtime.codes import Code
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.dumps import Dump
from hotloop.runtime.entry import emit_entry
from hotloop.runtime.locks import compiling
from hotloop.runtime.traced import Traced, trace_call
from hotloop.schedule.greedy import fix_orders, greedy_schedule

# Called with the name of each step and the program after it.
Observer = Callable[[str, Program], None]
Rescheduler = Callable[[Program, Schedule], Schedule]
# These see every compile. The tests put the verifier here.
observers: list[Observer] = []


class Translation(NamedTuple):
    program: Program
    schedule: Schedule
    machine: Machine
    text: str
    constants: tuple[Any, ...]


def _keep(program: Program, schedule: Schedule) -> Schedule:
    return schedule


def _optimize(
    program: Program, passes: list[Pass], machine: Machine, observe: Observer, reschedule: Rescheduler
) -> tuple[Program, Schedule, Program]:
    """Return the optimized program, its schedule, and its lowered form."""

    def show(name: str, program: Program) -> None:
        for each in (*observers, observe):
            each(name, program)

    show("trace", program)
    for step in passes:
        program = step(program)
        show(step.__name__, program)
    schedule = greedy_schedule(program.body, machine)
    program = program._replace(body=fix_orders(program.body, schedule))
    schedule = reschedule(program, schedule)
    lowered = lower(program, schedule, machine)
    show("lower", lowered)
    return program, schedule, lowered


def _optimize_all(
    program: Program, caution: int, machine: Machine, observe: Observer, reschedule: Rescheduler = _keep
) -> tuple[Program, Schedule, Program]:
    for routine in program.routines:
        passes = passes_for(machine, caution, can_rerun=False)
        routine.program = _optimize(routine.program, passes, machine, observe, reschedule)[2]
    return _optimize(program, passes_for(machine, caution), machine, observe, reschedule)


def _emit(
    lowered: Program, interface: Interface, machine: Machine, watched: Sequence[Expr] = ()
) -> tuple[str, tuple[Any, ...]]:
    module = Module()
    constants = emit_entry(module, lowered, interface, emit_program(module, lowered, machine), machine, watched)
    return module.text(), constants


def translate(
    function: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    options: Options = DEFAULTS,
    *,
    caution: int = 0,
    machine: Machine | None = None,
    observe: Observer = lambda name, program: None,
    reschedule: Rescheduler = _keep,
) -> Translation:
    """Compile as far as LLVM's text, past the caches, in order to look at the steps or to change them."""
    machine, traced = machine or host_machine(), trace_call(function, arguments, keywords, options)
    with compiling():
        program, interface = serialize.load(traced.text, traced.table)
        program, schedule, lowered = _optimize_all(program, caution, machine, observe, reschedule)
        return Translation(program, schedule, machine, *_emit(lowered, interface, machine))


def load(translation: Translation) -> Variant:
    return codes.link(compile_object(translation.text, translation.machine), translation.constants)


def build(traced: Traced, caution: int, machine: Machine) -> Code:
    """Return the general code of a call. It depends only on the traced text, and on what its guards say."""
    table = Table.of_stand_ins(traced.table.descriptions, traced.table.examples)
    # Locations shape no code, and a dump is of more use with the real ones.
    table.objects = [a if type(a) is Location else b for a, b in zip(traced.table.objects, table.objects, strict=True)]
    dump = Dump(traced.name)
    with compiling():
        program, interface = serialize.load(traced.text, table)
        program, _, lowered = _optimize_all(program, caution, machine, dump.program)
        text, constants = _emit(lowered, interface, machine)
        dump.code(text, machine)
        guards = tuple(program.assumptions.guards())
        return Code(compile_object(text, machine), serialize.dump(constants, table), serialize.dump(guards, table))
