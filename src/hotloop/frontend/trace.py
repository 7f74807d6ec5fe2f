"""The front end's entry: from a function and one call's arguments to a program and its interface."""

import inspect
import itertools
import sys
from typing import Any

import numpy as np

from hotloop.errors import CompileError, Location
from hotloop.frontend import nans
from hotloop.frontend.builder import Builder, Raises, building
from hotloop.frontend.constants import named_sources
from hotloop.frontend.entering import Stepper
from hotloop.frontend.inputs import Inputs
from hotloop.frontend.lessons import Lessons, Restart
from hotloop.frontend.recursion import close_routines
from hotloop.frontend.results import describe
from hotloop.frontend.source import file_of
from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import NO_MEMORY, Expr, Var
from hotloop.ir.interface import ArrayInput, Interface, NumberInput, ObjectInput, Result, Source
from hotloop.ir.program import Block, Program, Store, memory_of, surely_apart, walk
from hotloop.options import Options

_MOST_TRACES = 400


def trace(
    function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], options: Options, caller: type[Stepper]
) -> tuple[Program, Interface]:
    """Trace for arrays that do not overlap, and once more, with caution, if this call's do.

    An array that is given twice, as in `f(x, out=x)`, needs no caution if it is taken for one.
    """
    given = (each for x in (*arguments, *keywords.values()) for each in (x if type(x) is tuple else (x,)))
    arrays = [id(each) for each in given if type(each) is np.ndarray]
    repeats = len(set(arrays)) < len(arrays)
    may_merge = repeats and options.device == "cpu" and not (options.exported or options.specialize)
    for shared, merges in ((False, False), *[(False, True)] * may_merge, (True, False)):
        inputs = Inputs(shared, options)
        inputs.merges = merges
        program, interface = _trace(function, arguments, keywords, inputs, options, caller)
        if inputs.are_apart(_written(program, inputs)):
            break
    return program, interface


def _written(program: Program, inputs: Inputs) -> set[Expr]:
    """Return the memories that a program's own stores may reach."""
    written: set[Expr] = set()
    for body in (program.body, *(routine.program.body for routine in program.routines)):
        aliases = Aliases(body)
        written.update(root for x in walk(body) if isinstance(x, Store) for root in aliases.roots(memory_of(x.buffer)))
    return set(inputs.arrays) if any(role(memory) == "joined" for memory in written) else written


def _learn_overlaps(builder: Builder) -> None:
    if not builder.unplaced or builder.will_restart:
        return
    aliases, known = Aliases(Block((*builder.prologue, *builder.statements))), builder.lessons.overlapping
    for at, a, b in builder.unplaced:
        # The others are from a pass over a loop that was dropped.
        is_kept = all(each in aliases.order or each in builder.inputs.arrays for each in (a, b))
        if is_kept and aliases.may_overlap(a, b):
            roots = itertools.product(aliases.roots(a) - {NO_MEMORY}, aliases.roots(b) - {NO_MEMORY})
            as_one = known.get(at, True) and all(x is y or surely_apart(x, y) for x, y in roots)
            builder.lessons.outdated |= known.get(at) is not as_one
            known[at] = as_one


def _trace(
    function: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    inputs: Inputs,
    options: Options,
    caller: type[Stepper],
) -> tuple[Program, Interface]:
    equalities: dict[Var, Expr] = {}
    code, lessons = getattr(inspect.unwrap(function), "__code__", None), Lessons()
    at = Location(file_of(code), code.co_firstlineno) if code else Location("<unknown>", 0)
    names = [*(code.co_varnames[: code.co_argcount] if code else ()), *["argument"] * len(arguments)][: len(arguments)]
    sources = [Source("argument", position) for position in range(len(arguments) + len(keywords))]
    inputs.specialized = named_sources(function, inputs.constant(function), options.specialize, sources, list(keywords))

    def run(builder: Builder, yields: list[Expr]) -> Result:
        # Reading an array may fix its short axes, so the second reading is the one that counts.
        for _ in range(2):
            inputs.restart()
            builder.restart_here()
            callee = inputs.read(inputs.constant(function), function, "function")
            given = (*arguments, *keywords.values())
            values = [inputs.read(*each) for each in zip(sources, given, (*names, *keywords), strict=True)]
        named = dict(zip(keywords, values[len(arguments) :], strict=True))
        try:
            value = builder.caller.call(callee, values[: len(arguments)], named)
            return describe(nans.without_nans(value) if options.nan_to_zero else value, yields)
        except Raises:
            yields.clear()
            return Result("constant")

    def forget_inputs() -> None:
        """Other inputs may be read next time, so what was found about these is dropped."""
        inputs.steps.clear()
        equalities.clear()

    for _ in range(_MOST_TRACES):
        builder, yields = Builder(at, inputs.assumptions, equalities, lessons), list[Expr]()
        builder.inputs, builder.caller = inputs, caller()
        lessons.start_trace()
        try:
            with building(builder):
                result = run(builder, yields)
                inputs.finish()
                _learn_overlaps(builder)
        except Restart:
            forget_inputs()
            continue
        except RecursionError:
            problem = f"the function nests deeper than Python's recursion limit of {sys.getrecursionlimit()} allows"
            raise CompileError(problem, "split it, or raise the limit with `sys.setrecursionlimit`", at) from None
        except CompileError:
            if builder.will_restart:
                continue
            if not lessons.give_up_packing():
                raise
            forget_inputs()
            continue
        if not builder.will_restart:
            break
    else:
        problem = f"the types in this function's lists and objects have not settled after {_MOST_TRACES} passes"
        raise CompileError(problem, "keep values of one type in each, or compile the function in parts", at)
    lessons.examples.clear()
    steps = tuple(inputs.steps.values())
    parameters = [part for step in steps if isinstance(step, NumberInput) for part in step.parts]
    parameters += [v for x in steps if isinstance(x, ArrayInput) for v in (x.memory, *x.shape, *x.strides, x.flags)]
    parameters += [step.memory for step in steps if isinstance(step, ObjectInput)]
    body = Block((*builder.prologue, *builder.statements), tuple(yields))
    program = Program(getattr(function, "__name__", "function"), tuple(parameters), body, inputs.assumptions)
    program = builder.caller.finish(close_routines(program, at))
    if options.nan_to_zero:
        program = nans.store_no_nans(program)
    guards = tuple(variable.equals(value) for variable, value in equalities.items())
    return program, Interface(len(arguments), tuple(keywords), steps, result, guards, options.callback)
