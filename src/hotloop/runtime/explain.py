"""The report of `Kernel.explain`."""

import functools
from typing import Any

from hotloop.backends.llvm.target import assembly_of
from hotloop.errors import Location, short_name
from hotloop.ir import serialize
from hotloop.ir.printer import format_program
from hotloop.ir.program import (
    BUILT_IN,
    Allocate,
    Block,
    Branch,
    Call,
    Check,
    Foreign,
    HostFunction,
    Loop,
    Routine,
    Store,
    walk,
)
from hotloop.ir.schedule import LoopPlan, loops_of
from hotloop.ir.summary import level
from hotloop.lower.provenance import line_of
from hotloop.optimize.promote import escaping_memory
from hotloop.runtime.advice import advice_for
from hotloop.runtime.compiler import Translation
from hotloop.runtime.formulas import graphviz_of, latex_of
from hotloop.runtime.locks import compiler_lock, compiling
from hotloop.runtime.parameters import follows_from_sizes
from hotloop.runtime.sketch import Sketch, format_seconds
from hotloop.runtime.variants import Variants
from hotloop.schedule.features import Extractor
from hotloop.schedule.memo import Memo
from hotloop.schedule.model import Prediction


class Explanation:
    """Print it for the report. `ir` is the optimized program, `source` LLVM text and `assembly` machine code.

    `schedule` is a dict of the decisions, which can be edited and given to `Kernel.with_schedule`. `seconds` is its
    predicted time. `searched` has the decisions that serve this call instead, if a search or `tune` found better ones.
    If those were borrowed, `distances` has for each file and line the distance to the loop nest that lent them.
    """

    def __init__(self, translation: Translation) -> None:
        self._translation = translation
        self.seconds: float | None = None
        self.searched: dict[str, int] | None = None
        self.distances: dict[tuple[str, int], float] = {}
        self._sketch, self._origin = list[str](), ""
        self.ir = format_program(translation.program)
        self.source = translation.text
        self.plans = translation.schedule
        self._stamp = translation.program.assumptions.stamp
        self.schedule = self._stamp | {each.name: each.value for each in translation.decisions}

    def predict(self, threads: int) -> None:
        """Call this in the same compile as the translation."""
        program = self._translation.program
        plans = dict(zip(loops_of(program.body), self.plans, strict=True))
        extractor = Extractor(self._translation.machine, program.assumptions.examples, threads, Memo())
        prediction = Prediction(extractor, program.body, plans)
        self.seconds = prediction.seconds
        heading = f"Predicted time: {format_seconds(self.seconds)} on {threads} thread{'s' * (threads > 1)}"
        doubt = "" if follows_from_sizes(program) else ", apart from calls, and guessing what depends on the data"
        self._sketch = [f"{heading}{doubt}.", *Sketch(program.body, plans, prediction).lines(), ""]

    def include_serving(self, kernel: Variants, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Add what serves the call in place of the greedy schedule. Tuned code is loaded for that, if need be."""
        traced = self._translation.traced
        with compiling():
            if not kernel._serving(arguments, keywords) and advice_for(
                kernel._options.target, self._translation.digest
            ):
                kernel._prepare(arguments, keywords)
            variant = kernel._serving(arguments, keywords)
            if variant is None or variant.schedule is None or variant.lineage is None:
                return
            self.searched, lineage = self._stamp | variant.schedule, variant.lineage
            self._origin = lineage.code.match
            if lineage.code.lent and tuple(lineage.key) == kernel._key_of(traced):
                self.distances = {line_of(at): far for at, far in serialize.load(lineage.code.lent, traced.table)}

    @functools.cached_property
    def assembly(self) -> str:
        with compiler_lock:
            return assembly_of(self._translation.text, self._translation.machine)

    @functools.cached_property
    def latex(self) -> str:
        """The results as equations, in an `aligned` block."""
        return latex_of(self._translation)

    @functools.cached_property
    def graphviz(self) -> str:
        """The flow of data, as DOT text."""
        return graphviz_of(self._translation)

    def __repr__(self) -> str:
        program, machine = self._translation.program, self._translation.machine
        plans = dict(zip(loops_of(program.body), self.plans, strict=True))
        lines = _describe(program.body, plans, "") or ["No loops: straight-line scalar code."]
        kept = escaping_memory(program.body)
        temporaries = {each.at for each in walk(program.body) if isinstance(each, Allocate) and each.memory not in kept}
        summary = f"Temporary arrays are made on {lines_of(temporaries)}." if temporaries else "No temporary arrays."
        return "\n".join(
            [
                f"{program.name}, compiled for {machine.cpu} ({machine.family})",
                "",
                *_certain_error(program.body),
                *self._sketch,
                *lines,
                *self._decisions(),
                *self._searched(),
                "",
                summary,
            ]
        )

    def _searched(self) -> list[str]:
        changes = {name: x for name, x in (self.searched or {}).items() if self.schedule.get(name) != x}
        what = f"A schedule that was tuned on this {self._origin}" if self._origin else "A searched schedule"
        what = what.replace("this vendor", "this vendor's hardware")
        borrowed = [
            f"{short_name(file)}:{line} borrowed it from a loop nest at a distance of {far:.3g}."
            for (file, line), far in sorted(self.distances.items())
        ]
        return ["", f"{what} serves this call. It differs in {changes}.", *borrowed] if changes else []

    def _decisions(self) -> list[str]:
        lines = [
            f"  {each.name!r}: {each.value},  # {lines_of({each.at})}, one of {', '.join(map(str, each.legal))}"
            for each in self._translation.decisions
        ]
        stamp = [f"  {name!r}: {value}," for name, value in self._stamp.items()]
        return ["", "schedule = {", *stamp, *lines, "}"] if lines else []


def _certain_error(body: Block) -> list[str]:
    """A call with the wrong arguments compiles to its error, and would look like a function that has no loops."""
    for each in body.statements:
        if isinstance(each, Check) and each.failure and each.condition.is_constant and not each.condition.value:
            message = "" if each.values else f": {each.failure.build(())}"
            return [f"This call raises {each.failure.kind.__name__}{message}", ""]
    return []


def lines_of(places: set[Location]) -> str:
    files: dict[str, set[int]] = {}
    for place in places:
        files.setdefault(short_name(place.file), set()).add(place.line)
    return "; ".join(f"{name}:{', '.join(map(str, sorted(numbers)))}" for name, numbers in sorted(files.items()))


def _describe(block: Block, plans: dict[Loop, LoopPlan], indent: str) -> list[str]:
    lines: list[str] = []
    for statement in block.statements:
        if isinstance(statement, Loop) and statement.role in ("call", "measure"):
            lines += _describe(statement.body, plans, indent)
        elif isinstance(statement, Loop) and statement.role:
            threads = ", split over threads" * plans[statement].threads
            lines.append(f"{indent}{lines_of({statement.at})}: loop over {statement.role}{threads}")
            lines += _describe(statement.body, plans, indent + "    ")
        elif isinstance(statement, Loop):
            lines.append(f"{indent}{lines_of({statement.at})}: {statement.at.text.strip()}")
            lines += [f"{indent}  - {fact}" for fact in _facts(statement, plans[statement])]
            lines += _describe(statement.body, plans, indent + "    ")
        elif isinstance(statement, Call) and statement.target not in BUILT_IN:
            how = {HostFunction: "through Python", Routine: "recursively", Foreign: "through its C interface"}[
                type(statement.target)
            ]
            lines.append(f"{indent}{lines_of({statement.at})}: calls `{statement.target.name}` {how}")
        elif isinstance(statement, Branch):
            # The second block of an attempt runs only to raise an error.
            for side in statement.blocks[: 1 if statement.condition is None and not statement.catches else 2]:
                lines += _describe(side, plans, indent)
    return lines


def _facts(loop: Loop, plan: LoopPlan) -> list[str]:
    facts = []
    if others := {at for at in loop.fused if at[:2] != loop.at[:2]}:
        facts.append(f"fused with {lines_of(others)}")
    if loop.jam > 1:
        facts.append(f"{loop.jam} iterations at a time, which share their loads")
    if plan.threads:
        facts.append("split over threads when there is enough work")
    facts.append(
        f"vectorized: {plan.lanes} lanes, {plan.vectors} in flight"
        if plan.lanes > 1
        else f"not vectorized: {plan.remark}"
    )
    if carried := [carry.variable.name for carry in loop.carries if not carry.combine]:
        facts.append(f"keeps in registers: {', '.join(name for name in dict.fromkeys(carried) if name[0] != '$')}")
    combines = {carry.combine for carry in loop.carries} | {
        each.combine for each in level(loop.body) if isinstance(each, Store)
    }
    return facts + [f"reduces by {op.name}" for op in sorted(filter(None, combines), key=lambda op: op.name)]
