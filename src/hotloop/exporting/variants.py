"""The variants that an exported function tries in turn.

The first is the JIT's own for the example. Where that would compile again, for other sizes or to be
more cautious, general code takes over, which guards only what it cannot be compiled without.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hotloop.errors import CompileError, Location
from hotloop.ir import serialize
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import FALSE, Expr, evaluate
from hotloop.ir.interface import ArrayInput, Interface, NumberInput, Source
from hotloop.ir.program import (
    ADDRESS_OF,
    BUILT_IN,
    STACK_USED,
    Call,
    Check,
    Foreign,
    HostFunction,
    Program,
    Routine,
    Statement,
    Store,
    memory_of,
    walk,
)
from hotloop.ir.schedule import Machine
from hotloop.ir.types import MEMORY
from hotloop.options import Options
from hotloop.runtime import compiler
from hotloop.runtime.traced import Traced, trace_call
from hotloop.schedule.choices import Choices
from hotloop.schedule.frozen import NoVariant


class Example(NamedTuple):
    """A call, with the values that the kernel has come to fold for it, and the schedule that serves it."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    folded: tuple[str, ...] = ()
    schedule: dict[str, int] | None = None

    def find(self, source: Source) -> Any:
        root, values = source.root, (*self.arguments, *self.keywords.values())
        return source.follow({root: values[root.key]} if root.step == "argument" else {})


class Variant(NamedTuple):
    """`program` is lowered. `written` has the memories of the inputs that it may change."""

    program: Program
    interface: Interface
    example: Example
    written: set[Expr]

    @property
    def inputs(self) -> list[ArrayInput | NumberInput]:
        return [each for each in self.interface.steps if isinstance(each, ArrayInput | NumberInput)]

    @property
    def is_general(self) -> bool:
        return self.program.assumptions.general

    @property
    def may_rerun(self) -> bool:
        return any(isinstance(each, Check) and not each.failure for each in _statements(self.program))


class _Advice(Choices):
    """Its decisions may have been made for another layout or machine. Those that do not apply are passed over."""

    def require_legal(self, schedule: Callable[[Choices], object]) -> None:
        pass


def _programs(program: Program) -> list[Program]:
    return [program, *(routine.program for routine in program.routines)]


def _statements(program: Program) -> Iterator[Statement]:
    return (statement for each in _programs(program) for statement in walk(each.body))


def variants_for(function: Any, example: Example, options: Options, machine: Machine) -> list[Variant]:
    """Call this while `compiling`."""

    def traced_with(**changes: Any) -> Traced:
        return trace_call(function, example.arguments, example.keywords, options._replace(**changes))

    def compiled(traced: Traced, caution: int, folded: tuple[str, ...] = (), schedule: Any = None) -> Variant:
        program, interface = serialize.load(traced.text, traced.table)
        _require_native(program)
        written = _written(program, interface)
        lowered = compiler.lowered_for(program, interface, caution, machine, _Advice(schedule), folded)
        return Variant(lowered, interface, example, written)

    traced, variants = traced_with(), list[Variant]()
    if example.folded or example.schedule:
        with contextlib.suppress(NoVariant):
            variants.append(compiled(traced, 0, example.folded, example.schedule))
    # A schedule serves any size, but folded values do not.
    if example.folded or not variants:
        variants.append(compiled(traced, 0))
    for specialize in dict.fromkeys([(), options.specialize]):
        with contextlib.suppress(CompileError):
            variants.append(compiled(general := traced_with(general=True, specialize=specialize), 1))
            traced = general
            break
    if variants[-1].may_rerun and not variants[-1].is_general:
        variants.append(compiled(traced, 1))
    return [*variants, compiled(traced, 2)] if variants[-1].may_rerun else variants


def _require_native(program: Program) -> None:
    calls = [x for x in _statements(program) if isinstance(x, Call) and isinstance(x.target, HostFunction | Foreign)]
    # The steps that read a C function's address come before its call, which has the name.
    for call in sorted(calls, key=lambda each: each.target in BUILT_IN):
        if call.target not in (STACK_USED, ADDRESS_OF):
            problem = f"`{call.target.name}` needs Python here, so the function cannot be exported"
            remedy = "do this step outside the exported function, or write it with loops and compiled functions"
            raise CompileError(problem, remedy, call.at)
    assumptions = program.assumptions
    for each in program.body.statements:
        if isinstance(each, Check) and each.condition is FALSE and each.failure:
            values = [evaluate(x, assumptions.examples) if assumptions.gives(x) else 0 for x in each.values]
            error = each.failure.build(values)
            problem = f"the example raises {type(error).__name__}: {error}"
            raise CompileError(problem, "give example arguments that the function takes", each.at)


def _written(program: Program, interface: Interface) -> set[Expr]:
    """Follow each store back through joins, and through the calls of recursive functions."""
    sources: dict[Expr, list[Expr]] = {}
    for each in _programs(program):
        sources.update((memory, list(paths)) for memory, (_, paths) in Aliases(each.body).joins.items())
    for call in _statements(program):
        if isinstance(call, Call) and isinstance(call.target, Routine):
            inner = call.target.program
            pairs = zip((*inner.parameters, *call.results), (*call.arguments, *inner.body.yields), strict=True)
            for variable, value in pairs:
                sources.setdefault(variable, []).append(value)
    places: dict[Expr, Location] = {}
    pending = [(memory_of(each.buffer), each.at) for each in _statements(program) if isinstance(each, Store)]
    while pending:
        memory, at = pending.pop()
        for variable in memory.variables - places.keys():
            if variable.type is MEMORY:
                places[variable] = at
                pending += [(each, at) for each in sources.get(variable, ())]
    for array in interface.steps:
        if isinstance(array, ArrayInput) and array.memory in places and not array.source.is_given:
            problem = f"`{array.memory.name}` is changed here, but exported code holds what it captures as constants"
            raise CompileError(problem, "pass the array as an argument", places[array.memory])
    return set(places)
