"""The pipeline, from a traced program to code. A warm start imports none of it."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from hotloop.backends.llvm.emitter import emit_program
from hotloop.backends.llvm.target import compile_object, host_machine
from hotloop.backends.llvm.text import Module
from hotloop.errors import Location
from hotloop.ir import serialize
from hotloop.ir.expr import Expr, Var, constant, keeping_elementary_functions
from hotloop.ir.interface import Interface
from hotloop.ir.printer import format_expression
from hotloop.ir.program import Program
from hotloop.ir.schedule import Machine, Schedule, loops_of, sizes_of
from hotloop.ir.serialize import Table
from hotloop.lower.lowering import lower
from hotloop.lower.outline import outline
from hotloop.lower.regions import Plan
from hotloop.optimize.candidates import find_candidates
from hotloop.optimize.contents import fold_contents
from hotloop.optimize.pipeline import Pass, passes_for
from hotloop.options import DEFAULTS, Options
from hotloop.runtime import codes
from hotloop.runtime.codes import Code
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.dumps import Dump
from hotloop.runtime.entry import emit_entry
from hotloop.runtime.locks import compiling
from hotloop.runtime.parameters import layout_of
from hotloop.runtime.traced import Traced, trace_call
from hotloop.schedule.advice import Advised
from hotloop.schedule.arrange import arrange
from hotloop.schedule.choices import Choices, Decision, wanting
from hotloop.schedule.frozen import NoVariant, pin, specialize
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
    decisions: tuple[Decision, ...]
    function: Any
    traced: Traced
    # By which the tuning database knows the program.
    digest: str


def _keep(program: Program, schedule: Schedule) -> Schedule:
    return schedule


class _Steps(NamedTuple):
    """A program with its numerics frozen, then arranged by `schedule`, then lowered."""

    frozen: Program
    arranged: Program
    schedule: Schedule
    lowered: Program


def _schedule(
    frozen: Program,
    machine: Machine,
    show: Observer,
    choices: Choices,
    reschedule: Rescheduler = _keep,
    plan: Plan | None = None,
) -> _Steps:
    arranged = arrange(frozen, machine, choices)
    show("arrange", arranged)
    schedule = reschedule(arranged, greedy_schedule(arranged.body, machine, choices))
    lowered = lower(*(plan.mark(arranged, schedule) if plan else (arranged, schedule)), machine)
    show("lower", lowered)
    return _Steps(frozen, arranged, schedule, lowered)


def _showing(observe: Observer) -> Observer:
    def show(name: str, program: Program) -> None:
        for each in (*observers, observe):
            each(name, program)

    return show


def _freeze(program: Program, passes: list[Pass], machine: Machine, show: Observer) -> Program:
    show("trace", program)
    for step in passes:
        program = step(program)
        show(step.__name__, program)
    return program._replace(body=fix_orders(program.body, greedy_schedule(program.body, machine)))


def _optimize_all(
    program: Program,
    interface: Interface,
    caution: int,
    machine: Machine,
    observe: Observer,
    choices: Choices,
    reschedule: Rescheduler = _keep,
    plan: Plan | None = None,
) -> _Steps:
    show = _showing(plan.observe if plan else observe)
    for routine in program.routines:
        frozen = _freeze(routine.program, passes_for(machine, caution, can_rerun=False), machine, show)
        routine.program = _schedule(frozen, machine, show, Choices(), reschedule).lowered
    passes = passes_for(machine, caution)
    if device := program.assumptions.device:
        from hotloop.runtime.gpu.offload import passes_for_device

        passes = passes_for_device(device, caution, choices)
    frozen = _freeze(fold_contents(program, interface), passes, machine, show)
    steps = _schedule(frozen, machine, show, choices, reschedule, plan)
    choices.require_legal(lambda other: greedy_schedule(arrange(frozen, machine, other).body, machine, other))
    return steps


def _emit(
    lowered: Program,
    interface: Interface,
    machine: Machine,
    watched: Sequence[Expr] | None = None,
    plan: Plan | None = None,
) -> tuple[str, tuple[Any, ...]]:
    module = Module()
    if lowered.assumptions.device:
        from hotloop.runtime.gpu.offload import delivered

        interface = interface._replace(result=delivered(interface.result))
    outlined = outline(lowered)
    links = emit_program(module, outlined, machine, plan.probes(outlined) if plan else None)
    constants = emit_entry(module, lowered, interface, links, machine, watched)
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
    choices: Choices | None = None,
    reschedule: Rescheduler = _keep,
) -> Translation:
    """Compile as far as LLVM's text, past the caches, in order to look at the steps or to change them."""
    machine, traced = machine or host_machine(), trace_call(function, arguments, keywords, options)
    with compiling():
        program, interface = serialize.load(traced.text, traced.table)
        choices = choices or Advised(None if options.schedule is None else dict(options.schedule), lambda _: "")
        steps = _optimize_all(program, interface, caution, machine, observe, choices, reschedule)
        text, constants = _emit(steps.lowered, interface, machine)
        decisions = tuple(choices.made.values())
        digest = choices.program if isinstance(choices, Advised) else ""
        return Translation(
            steps.arranged, steps.schedule, machine, text, constants, decisions, function, traced, digest
        )


def lowered_for(
    program: Program, interface: Interface, caution: int, machine: Machine, choices: Choices, folded: Sequence[str] = ()
) -> Program:
    """Compile for a caller with an entry of its own, while `compiling`. `folded` names watched values to fix."""
    ignore: Observer = lambda name, program: None  # noqa: E731
    steps = _optimize_all(program, interface, caution, machine, ignore, Choices() if folded else choices)
    if not folded:
        return steps.lowered
    with keeping_elementary_functions():
        chosen = [each for each in find_candidates(steps.frozen) if format_expression(each) in folded]
        values = {each: constant(program.assumptions.example(each), each.type) for each in chosen}
        program = specialize(pin(steps.frozen, greedy_schedule(steps.frozen.body, machine)), values, machine)
        return _schedule(program, machine, _showing(ignore), choices).lowered


def load(translation: Translation) -> Variant:
    return codes.link(compile_object(translation.text, translation.machine), translation.constants)


def build(
    traced: Traced, caution: int, machine: Machine, choices: Choices | None = None, plan: Plan | None = None
) -> Code:
    """Return the general code of a call. It depends only on the traced text, on what its guards say, and on `choices`.

    Unless its `choices` are open, it is never specialized or searched, since either would give it another schedule.
    """
    table = Table.of_stand_ins(traced.table.descriptions, traced.table.examples)
    # Locations shape no code, and a dump is of more use with the real ones.
    table.objects = [a if type(a) is Location else b for a, b in zip(traced.table.objects, table.objects, strict=True)]
    dump = Dump(traced.name)
    with compiling():
        program, interface = serialize.load(traced.text, table)
        if plan:
            plan.interface = interface
        # The most cautious code runs only to raise an error.
        is_watched, choices = choices is None or choices.is_open, choices or Choices()
        is_watched &= caution < 2 and not program.assumptions.device
        program, _, _, lowered = _optimize_all(program, interface, caution, machine, dump.program, choices, plan=plan)
        candidates = find_candidates(program) if is_watched else {}
        advised = _advised(choices, table) if isinstance(choices, Advised) else {}
        is_searched = is_watched and not caution and choices.made and not choices.is_settled
        layout = layout_of(program, interface) if is_searched else None
        if not (candidates or layout):
            return _finish(lowered, interface, machine, None, table, dump, plan)._replace(**advised)
        code = _finish(lowered, interface, machine, list(candidates), table, dump, plan)
        watched = [(format_expression(each), use, _struct_code(each)) for each, use in candidates.items()]
        frozen = serialize.dump((program, interface, tuple(candidates)), table)
        return code._replace(watched=watched, frozen=frozen, layout=layout, **advised)


def _advised(choices: Advised, table: Table) -> dict[str, Any]:
    fields: dict[str, Any] = {"program": choices.program, "advice": choices.advice}
    if choices.tuned:
        lent = serialize.dump(choices.lent, table) if choices.lent else ""
        fields.update(schedule=choices.schedule, tuned=choices.tuned, match=choices.match, lent=lent)
    return fields


def _finish(
    lowered: Program,
    interface: Interface,
    machine: Machine,
    watched: Sequence[Expr] | None,
    table: Table,
    dump: Dump,
    plan: Plan | None,
) -> Code:
    text, constants = _emit(lowered, interface, machine, watched, plan)
    dump.code(text, machine)
    guards = tuple(lowered.assumptions.guards())
    return Code(compile_object(text, machine), serialize.dump(constants, table), serialize.dump(guards, table))


def _struct_code(value: Expr) -> str:
    # The size of a `long` is not the same to NumPy and to `struct`.
    return {"i8": "q", "u8": "Q", "i4": "i", "u4": "I"}.get(value.type.dtype.str[1:], value.type.dtype.char)


def build_variant(tuned: dict[str, int] | None, *job: Any) -> bytes:
    """The background compiler's job: return the packed code, if any. `job` is as for `thawed`."""
    try:
        with thawed(*job) as variant:
            if not (tuned and variant.keeps_labels):
                return codes.pack((variant.build(Choices()),))
            choices = Choices(otherwise=wanting(tuned))
            return codes.pack((variant.build(choices)._replace(schedule=choices.schedule),))
    except NoVariant:
        return codes.pack(())


class Thawed(NamedTuple):
    """`build` schedules the program, and compiles it. `sizes` are those of the general code."""

    program: Program
    machine: Machine
    sizes: list[Var]
    build: Callable[[Choices], Code]
    table: Table
    # Whether folding left every loop, so that the general code's decisions still name the same ones.
    keeps_labels: bool


@contextmanager
def thawed(
    frozen: str, descriptions: list[Any], words: str, values: list[Any], target: Sequence[Any], plan: Plan | None = None
) -> Iterator[Thawed]:
    """Give a general code's program, with those of the watched `values` folded that are not None.

    `words` are the parameters of a call that had those values. What else is assumed, is assumed of that call.
    """
    table, machine, folds = Table.of_stand_ins(descriptions), Machine(*target), any(x is not None for x in values)
    with compiling(), keeping_elementary_functions() if folds else nullcontext():
        program, interface, watched = serialize.load(frozen, table)
        dump, data, sizes = Dump(program.name), bytes.fromhex(words), sizes_of(program)
        show, loops = _showing(dump.program), len(loops_of(program.body))
        if plan:
            plan.interface = interface
        for position, each in enumerate(program.parameters):
            if each in program.assumptions.inputs:
                program.assumptions.examples[each] = struct.unpack_from("=" + _struct_code(each), data, 8 * position)[0]
        if folds:
            folded = {each: constant(x, each.type) for each, x in zip(watched, values, strict=True) if x is not None}
            program = specialize(pin(program, greedy_schedule(program.body, machine)), folded, machine)
            show("specialize", program)

        def build(choices: Choices) -> Code:
            lowered = _schedule(program, machine, show, choices, plan=plan).lowered
            return _finish(lowered, interface, machine, watched, table, dump, plan)

        yield Thawed(program, machine, sizes, build, table, len(loops_of(program.body)) == loops)


@contextmanager
def frozen_program(traced: Traced, machine: Machine) -> Iterator[Program]:
    """Give a call's program as scheduling gets it."""
    with compiling():
        program, interface = serialize.load(traced.text, traced.table)
        yield _freeze(fold_contents(program, interface), passes_for(machine), machine, lambda name, program: None)
