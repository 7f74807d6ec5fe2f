"""Python functions that the evaluator steps into, and the frames of their calls."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from hotloop.errors import CompileError, Location
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.inputs import Inputs
from hotloop.frontend.joins import Variables
from hotloop.frontend.liveness import liveness_of
from hotloop.frontend.source import Definition, definition_of
from hotloop.frontend.values import UNBOUND, Staged, Value, new_container
from hotloop.ir.interface import Source

_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass(slots=True, eq=False)
class Function(Staged):
    definition: Definition
    file: str
    # Reads a name that is not one of the function's own.
    outer: Callable[[str], Value]
    # Gives a parameter's default, or UNBOUND.
    default: Callable[[str], Value]
    stands_for = FunctionType

    @property
    def name(self) -> str:
        return getattr(self.definition, "name", "<lambda>")


def load_function(inputs: Inputs, function: FunctionType, source: Source) -> Function:
    """Guard a caller's function by its code rather than its identity, so that a new closure needs no compile."""
    code = function.__code__
    inputs.guard(source.then("Code"), "is", code)
    definition = definition_of(code, function.__globals__)
    at = Location(code.co_filename, code.co_firstlineno)
    if code.co_flags & _NOT_PLAIN:
        raise CompileError(f"`{function.__name__}` is a generator or coroutine", "return an array instead", at)
    if definition is None:
        raise CompileError(
            f"the source of `{function.__name__}` cannot be found, or has changed since it was imported",
            "define it in a file or a notebook cell, and import the file again after editing it",
            at,
        )

    def outer(name: str) -> Value:
        if name not in code.co_freevars:
            inputs.guard(source.then("Globals"), "is", function.__globals__)
            return inputs.read_global(function.__globals__, name)
        position = code.co_freevars.index(name)
        contents = source.then("Closure").then("element", position).then("contents")
        try:
            return inputs.read(contents, (function.__closure__ or ())[position].cell_contents, name)
        except ValueError:
            inputs.guard(contents, "absent")
            current().fail(NameError(f"cannot access free variable '{name}' where it is not associated with a value"))

    def default(name: str) -> Value:
        positional, values = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
        if name in positional:
            position = positional.index(name) - len(positional) + len(values)
            if not values:
                inputs.guard(source.then("Defaults"), "absent")
                return UNBOUND
            inputs.guard(source.then("Defaults"), "length", len(values))
            place = source.then("Defaults").then("element", position)
            return inputs.read(place, values[position], name) if position >= 0 else UNBOUND
        place, keywords = source.then("KwDefaults").then("key", name), function.__kwdefaults__ or {}
        return inputs.read(place, keywords[name], name) if name in keywords else UNBOUND

    return Function(definition, code.co_filename, outer, default)


def bind(function: Function, arguments: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    """Match a call's arguments to the parameters, as Python does."""
    signature, keywords = function.definition.args, dict(keywords)

    def wrong(problem: str) -> Any:
        current().fail(TypeError(f"{function.name}() {problem}"))

    positional = [each.arg for each in signature.posonlyargs + signature.args]
    bound = dict(zip(positional, arguments, strict=False))
    if signature.vararg:
        bound[signature.vararg.arg] = tuple(arguments[len(positional) :])
    elif len(arguments) > len(positional):
        wrong(f"takes {len(positional)} positional arguments but {len(arguments)} were given")
    for name in (each.arg for each in signature.args + signature.kwonlyargs):
        if name in keywords:
            bound[name] = wrong(f"got multiple values for argument '{name}'") if name in bound else keywords.pop(name)
    if signature.kwarg:
        bound[signature.kwarg.arg] = new_container(keywords)
    elif keywords:
        wrong(f"got an unexpected keyword argument '{next(iter(keywords))}'")
    for name in positional + [each.arg for each in signature.kwonlyargs]:
        if name not in bound:
            bound[name] = function.default(name)
            if bound[name] is UNBOUND:
                wrong(f"missing a required argument: '{name}'")
    return bound


class Frame:
    """One call of a function. Branches and loops swap its `variables`."""

    def __init__(self, function: Function, arguments: dict[str, Value], caller: Location | None) -> None:
        self.function, self.caller = function, caller
        self.liveness = liveness_of(function.definition)
        self.variables = Variables({**dict.fromkeys(sorted(self.liveness.locals), UNBOUND), **arguments})
        self.names = frozenset(self.variables)
        self.loops: list[ast.stmt] = []

    def locate(self, node: ast.expr | ast.stmt) -> Location:
        return Location(self.function.file, node.lineno, node.col_offset, self.caller)


def unsupported(node: ast.AST) -> Any:
    names = {
        ast.Global: "`global`", ast.Nonlocal: "`nonlocal`", ast.Try: "`try`", ast.With: "this `with`",
        ast.ClassDef: "a class definition", ast.Import: "`import`", ast.ImportFrom: "`import`", ast.Match: "`match`",
        ast.Yield: "`yield`", ast.JoinedStr: "an f-string with run-time values",
        ast.Attribute: "assigning to an attribute",
    }  # fmt: skip
    what = names.get(type(node), f"this kind of syntax ({type(node).__name__})")
    refuse(f"{what} is not supported inside a compiled function", "move it to the function's caller")
