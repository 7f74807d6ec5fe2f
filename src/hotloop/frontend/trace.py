"""The front end's entry: from a function and one call's arguments to a program and its interface."""

import sys
from typing import Any

from hotloop.errors import CompileError, Location
from hotloop.frontend.builder import Builder, Raises, building
from hotloop.frontend.constants import named_sources
from hotloop.frontend.inputs import Inputs
from hotloop.frontend.results import describe
from hotloop.frontend.statements import make_caller
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import Expr, Var
from hotloop.ir.interface import ArrayInput, Interface, NumberInput, ObjectInput, Result, Source
from hotloop.ir.program import Block, Program, Store, memory_of, walk
from hotloop.ir.symbolic import Assumptions
from hotloop.options import Options


def trace(
    function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], options: Options
) -> tuple[Program, Interface]:
    """Trace for arrays that do not overlap, and once more, with caution, if this call's do."""
    for shared in (False, True):
        inputs = Inputs(shared, Assumptions(options.math))
        program, interface = _trace(function, arguments, keywords, inputs, options)
        aliases = Aliases(program.body)
        written = {memory_of(each.buffer) for each in walk(program.body) if isinstance(each, Store)}
        if inputs.are_apart({root for memory in written for root in aliases.roots(memory)}):
            break
    return program, interface


def _trace(
    function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], inputs: Inputs, options: Options
) -> tuple[Program, Interface]:
    equalities: dict[Var, Expr] = {}
    code = getattr(function, "__code__", None)
    at = Location(code.co_filename, code.co_firstlineno) if code else Location("<unknown>", 0)
    names = [*(code.co_varnames[: code.co_argcount] if code else ()), *["argument"] * len(arguments)][: len(arguments)]
    sources = [Source("argument", position) for position in range(len(arguments) + len(keywords))]
    inputs.specialized = named_sources(function, inputs.constant(function), options.specialize, sources, list(keywords))
    while True:
        builder, yields, result = Builder(at, inputs.assumptions, equalities), list[Expr](), Result("constant")
        builder.inputs = inputs
        try:
            with building(builder):
                callee = inputs.read(inputs.constant(function), function, "function")
                given = (*arguments, *keywords.values())
                # Reading an array may fix its short axes, so the second reading is the one that counts.
                for _ in range(2):
                    inputs.restart()
                    builder.restart_here()
                    values = [inputs.read(*each) for each in zip(sources, given, (*names, *keywords), strict=True)]
                named = dict(zip(keywords, values[len(arguments) :], strict=True))
                result = describe(make_caller(inputs).call(callee, values[: len(arguments)], named), yields)
        except Raises:
            yields.clear()
        except RecursionError:
            problem = f"the function nests deeper than Python's recursion limit of {sys.getrecursionlimit()} allows"
            raise CompileError(problem, "split it, or raise the limit with `sys.setrecursionlimit`", at) from None
        except CompileError:
            if not builder.will_restart:
                raise
        if not builder.will_restart:
            break
    steps = tuple(inputs.steps.values())
    parameters = [part for step in steps if isinstance(step, NumberInput) for part in step.parts]
    parameters += [v for x in steps if isinstance(x, ArrayInput) for v in (x.memory, *x.shape, *x.strides, x.flags)]
    parameters += [step.memory for step in steps if isinstance(step, ObjectInput)]
    body = Block(tuple(builder.statements), tuple(yields))
    program = Program(getattr(function, "__name__", "function"), tuple(parameters), body, inputs.assumptions)
    guards = tuple(variable.equals(value) for variable, value in equalities.items())
    return program, Interface(len(arguments), tuple(keywords), steps, result, guards)
