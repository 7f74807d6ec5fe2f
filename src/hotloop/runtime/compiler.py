"""The whole pipeline, from a function and one call's arguments to a variant."""

import functools
import gc
from collections.abc import Callable
from typing import Any, NamedTuple

from hotloop.backends.llvm.emitter import emit_program
from hotloop.backends.llvm.target import Library, compile_object, host_machine
from hotloop.backends.llvm.text import Module
from hotloop.frontend.trace import trace
from hotloop.ir.expr import forget_expressions
from hotloop.ir.program import Program
from hotloop.ir.schedule import Machine, Schedule
from hotloop.lower.lowering import lower
from hotloop.optimize.pipeline import Pass, passes_for
from hotloop.options import DEFAULTS, Options
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.entry import emit_entry
from hotloop.runtime.native import runtime
from hotloop.schedule.greedy import fix_orders, greedy_schedule

# Called with the name of each step and the program after it.
Observer = Callable[[str, Program], None]
Rescheduler = Callable[[Program, Schedule], Schedule]


class Translation(NamedTuple):
    program: Program
    schedule: Schedule
    machine: Machine
    text: str
    constants: tuple[Any, ...]


def _optimize(
    program: Program, passes: list[Pass], machine: Machine, observe: Observer, reschedule: Rescheduler
) -> tuple[Program, Schedule, Program]:
    """Return the optimized program, its schedule, and its lowered form."""
    observe("trace", program)
    for step in passes:
        program = step(program)
        observe(step.__name__, program)
    schedule = greedy_schedule(program.body, machine)
    program = program._replace(body=fix_orders(program.body, schedule))
    schedule = reschedule(program, schedule)
    lowered = lower(program, schedule, machine)
    observe("lower", lowered)
    return program, schedule, lowered


def translate(
    function: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    options: Options = DEFAULTS,
    *,
    caution: int = 0,
    machine: Machine | None = None,
    observe: Observer = lambda name, program: None,
    reschedule: Rescheduler = lambda program, schedule: schedule,
) -> Translation:
    """Call this with the compiler's lock held."""
    machine, collecting = machine or host_machine(), gc.isenabled()
    # Compiling makes many objects and frees few, and each collection would walk all of the user's.
    gc.disable()
    try:
        program, interface = trace(function, arguments, keywords, options)
        for routine in program.routines:
            passes = passes_for(machine, caution, can_rerun=False)
            routine.program = _optimize(routine.program, passes, machine, observe, reschedule)[2]
        program, schedule, lowered = _optimize(program, passes_for(machine, caution), machine, observe, reschedule)
        module = Module()
        constants = emit_entry(module, lowered, interface, emit_program(module, lowered, machine), machine)
        return Translation(program, schedule, machine, module.text(), constants)
    finally:
        forget_expressions()
        if collecting:
            gc.enable()


@functools.lru_cache(maxsize=128)
def _library(text: str, machine: Machine) -> Library:
    """The text holds no address and no captured value, so kernels that are alike share their code."""
    return Library(compile_object(text, machine), ["entry"], runtime().imports)


def load(translation: Translation) -> Variant:
    library = _library(translation.text, translation.machine)
    return Variant(library["entry"], translation.constants, library)
