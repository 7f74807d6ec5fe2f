"""Twins: a variant compiled again, with the same folded values and the same schedule, under a plan."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hotloop.backends.llvm.target import host_machine
from hotloop.diagnostics import switch
from hotloop.errors import Location
from hotloop.ir import serialize
from hotloop.ir.grids import Grid
from hotloop.ir.program import Block, Call, HostFunction, Loop, Program, Statement, walk
from hotloop.ir.rewriter import transform
from hotloop.ir.schedule import Schedule, loops_of, sizes_of
from hotloop.ir.types import MEMORY
from hotloop.lower.provenance import Line, Provenance, Regions
from hotloop.lower.regions import NO_ROW, Plan, Row, Seat, loops_steered_by_data
from hotloop.lower.repeats import Repeater
from hotloop.profiling import running
from hotloop.profiling.ledger import Ledger
from hotloop.runtime import codes, compiler
from hotloop.runtime.codes import Code, Lineage
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.locks import compiling
from hotloop.runtime.traced import Traced, trace_call
from hotloop.runtime.variants import Variants
from hotloop.schedule.choices import Choices
from hotloop.tuning.finalists import assume_like_sizes

_DEVICE_CALLS = "hotloop.runtime.gpu.calls"


class Layout:
    """What a twin's readings mean. A report needs only this, and so keeps no code loaded.

    `sizes` are the positions among the parameters' words that loops' counts depend on, and `words` are of one call.
    """

    def __init__(self, kernel: str, rows: list[Row], ledgers: list[Ledger], sizes: list[int], words: bytes) -> None:
        self.kernel, self.rows, self.ledgers, self.sizes, self.words = kernel, rows, ledgers, sizes, words
        self.children: dict[int, list[int]] = {k: [] for k in range(NO_ROW, len(rows))}
        for number, row in enumerate(rows):
            if row.kind in ("loop", "call", "launch", "plumbing"):
                self.children[row.parent].append(number)
        self.is_on_device = len(ledgers) > 1
        # For each region that borrowed its schedule, the distance to the nest that lent it.
        self.distances: dict[Line | None, float] = {}

    def below(self, row: int) -> list[int]:
        """Return a timer and all those inside it."""
        return [row, *(each for child in self.children[row] for each in self.below(child))]


class Twin(NamedTuple):
    variant: Variant
    layout: Layout
    # It is kept so that its identity stays its own.
    lineage: Lineage | None
    # The callers that no call is using.
    idle: list[running.Running]


def _device_call(statement: Statement) -> str:
    """Return the name of the function that serves a device, if the statement calls one."""
    function = getattr(getattr(getattr(statement, "target", None), "function", None), "func", None)
    return function.__name__ if function and getattr(function, "__module__", "") == _DEVICE_CALLS else ""


class TwinPlan(Plan):
    """It also makes the ledgers, and has the launches of a device tell which row they belong to."""

    def __init__(self, provenance: Provenance, repeats: bool) -> None:
        super().__init__(provenance)
        self.repeats, self.ledgers, self.sizes = repeats, list[Ledger](), list[int]()
        self.steps: dict[str, Program] = {}

    def observe(self, step: str, program: Program) -> None:
        self.steps[step] = program

    def row_for(self, statement: Statement, around: int) -> Row | None:
        if self.provenance.regions == "none" or not any(map(_device_call, walk(Block((statement,))))):
            return super().row_for(statement, around)
        name = _device_call(statement)
        kind = "launch" if name.startswith("launch") else "plumbing" if name else "loop"
        return Row(kind, self.provenance.region_of(statement.at), around)

    def mark(self, program: Program, schedule: Schedule) -> tuple[Program, Schedule]:
        marked, schedule = super().mark(program, schedule)
        if not self.rows:
            return marked, schedule
        self.ledgers = [Ledger(program, self.plans, self.seats, self.provenance, host_machine())]
        self.sizes = [
            program.parameters.index(each) for each in sizes_of(program) if each in program.assumptions.inputs
        ]
        if program.assumptions.device:
            return self._for_device(marked), schedule
        if self.repeats:
            return Repeater(self, self.interface, host_machine(), running.goes_on).insert(marked, schedule)
        return marked, schedule

    def _for_device(self, marked: Program) -> Program:
        placed, host = self.steps["place_on_device"], self.steps["offload"]
        launches = (each for each in walk(host.body) if _device_call(each).startswith("launch"))
        all_grids = (each for each in walk(placed.body) if isinstance(each, Grid))
        grids = {id(x.target): grid for x, grid in zip(launches, all_grids, strict=True) if isinstance(x, Call)}
        seats: dict[Loop, Seat] = {}

        def announce(call: Statement) -> list[Statement]:
            if not (isinstance(call, Call) and id(call.target) in grids and call in self.timers):
                return [call]
            assert isinstance(call.target, HostFunction)
            seats.update(dict.fromkeys(loops_of(Block((grids[id(call.target)],))), Seat(row := self.timers[call])))
            function = functools.partial(running.launch, row, call.target.function)
            return [replace(call, target=call.target._replace(function=function))]

        marked = marked._replace(body=transform(marked.body, announce))
        guessed = frozenset(x for each in loops_steered_by_data(placed.body) for x in loops_of(Block((each,))))
        self.ledgers.append(Ledger(placed, {}, seats, self.provenance, host_machine(), guessed))
        self.sizes += [placed.parameters.index(each) for each in sizes_of(placed) if each in placed.assumptions.inputs]
        return marked


def rebuild(
    kernel: Variants, lineage: Lineage, traced: Traced, plan_for: Callable[[Block, dict[Location, Location]], Plan]
) -> tuple[Code, bytes]:
    """Return the code of `lineage` under a plan, and the words of the traced call's parameters."""
    program, _ = serialize.load(traced.text, traced.table)
    examples = program.assumptions.examples
    numbers = (
        b"" if x.type is MEMORY or x not in examples else np.array(examples[x], x.type.dtype).tobytes()
        for x in program.parameters
    )
    words, machine = b"".join(each.ljust(8, b"\0") for each in numbers), host_machine()
    real = {Location("", k): each for k, each in enumerate(traced.table.objects) if type(each) is Location}
    plan, schedule = plan_for(program.body, real), lineage.code.schedule
    # The frozen program names its objects by their places in the table of its own trace.
    if lineage.code is lineage.general or tuple(lineage.key) != kernel._key_of(traced):
        choices = kernel._choices(lambda _: lineage.general.advice)
        return compiler.build(traced, kernel._caution, machine, choices, plan), words
    job = lineage.general.frozen, traced.table.descriptions, words.hex(), list(lineage.values), machine
    with compiler.thawed(*job, plan) as thawed:
        if schedule is not None and not lineage.code.match:
            assume_like_sizes(thawed.program, thawed.sizes)
        return thawed.build(Choices(schedule)), words


def make_twin(
    kernel: Variants,
    lineage: Lineage,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    regions: Regions,
    repeats: bool,
) -> Twin:
    """The variant of `lineage` accepts this call, so tracing the call again takes the same turns."""
    plans: list[TwinPlan] = []

    def plan_for(body: Block, real: dict[Location, Location]) -> Plan:
        plans.append(TwinPlan(Provenance(body, regions, real), repeats))
        return plans[0]

    with compiling():
        traced = trace_call(kernel.__wrapped__, arguments, keywords, kernel._options)
        code, words = rebuild(kernel, lineage, traced, plan_for)
        variant, (plan,) = codes.link(code.image, serialize.load(code.constants, traced.table)), plans
        if switch("HOTLOOP_PERF_MAP"):
            from hotloop.runtime.perf import name_code

            name_code(kernel._record.name, code.image, variant.entry)
        layout = Layout(kernel._record.name, plan.rows, plan.ledgers, plan.sizes, words)
        if lineage.code.lent and tuple(lineage.key) == kernel._key_of(traced):
            lent = serialize.load(lineage.code.lent, traced.table)
            layout.distances = {plan.provenance.region_of(at): far for at, far in lent}
        return Twin(variant, layout, lineage, [])
