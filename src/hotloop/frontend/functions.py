"""Python functions that the evaluator steps into, and the frames of their calls."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any, Protocol

from hotloop.errors import CompileError, Location
from hotloop.frontend.builder import Region, current, refuse
from hotloop.frontend.joins import Variables
from hotloop.frontend.liveness import liveness_of
from hotloop.frontend.midway import Midway
from hotloop.frontend.source import Definition, file_of
from hotloop.frontend.values import UNBOUND, Cell, Staged, Value, new_container
from hotloop.ir.expr import Expr
from hotloop.ir.interface import Source

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Scope(Protocol):
    """Where a function finds the names that are not its own."""

    def lookup(self, name: str) -> Value: ...

    def rebind(self, name: str, value: Value) -> None: ...

    def encloses(self, name: str) -> bool:
        """Whether a name is a variable of some function, rather than a global."""


class Loaded:
    """One of the caller's functions. Its code is guarded, not its identity, so a new closure needs no compile."""

    def __init__(self, function: FunctionType, source: Source) -> None:
        self.function, self.source, self.code, self.inputs = function, source, function.__code__, current().inputs
        self.inputs.guard(source.then("Code"), "is", self.code)
        if self.code.co_flags & _ASYNCHRONOUS:
            at = Location(self.code.co_filename, self.code.co_firstlineno)
            raise CompileError(f"`{function.__name__}` is a coroutine", "compile a plain function that it calls", at)

    @property
    def namespace(self) -> dict[str, Any]:
        self.inputs.guard(self.source.then("Globals"), "is", self.function.__globals__)
        return self.function.__globals__

    def _cell(self, name: str) -> tuple[Source, CellType]:
        position = self.code.co_freevars.index(name)
        return self.source.then("Closure").then("element", position), (self.function.__closure__ or ())[position]

    def encloses(self, name: str) -> bool:
        return name in self.code.co_freevars

    def lookup(self, name: str) -> Value:
        if not self.encloses(name):
            return self.inputs.read_global(self.namespace, name)
        return self.inputs.read_cell(*self._cell(name), name)

    def rebind(self, name: str, value: Value) -> None:
        self.inputs.write_cell(*self._cell(name), value)

    def default(self, name: str) -> Value:
        inputs, source, code = self.inputs, self.source, self.code
        positional, values = code.co_varnames[: code.co_argcount], self.function.__defaults__ or ()
        if name in positional:
            position = positional.index(name) - len(positional) + len(values)
            if not values:
                inputs.guard(source.then("Defaults"), "absent")
                return UNBOUND
            inputs.guard(source.then("Defaults"), "length", len(values))
            place = source.then("Defaults").then("element", position)
            return inputs.read(place, values[position], name) if position >= 0 else UNBOUND
        place, keywords = source.then("KwDefaults").then("key", name), self.function.__kwdefaults__ or {}
        return inputs.read(place, keywords[name], name) if name in keywords else UNBOUND


@dataclass(slots=True, eq=False)
class Function(Staged):
    definition: Definition
    # The outermost function that its source is in.
    home: Loaded
    outer: Scope
    # Gives a parameter's default, or UNBOUND.
    default: Callable[[str], Value]
    # Where all the variables that it can see were made.
    region: Region | None = None
    # An instance that holds its attributes.
    attributes: Value = None
    stands_for = FunctionType

    @property
    def name(self) -> str:
        return getattr(self.definition, "name", "<lambda>")

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        """Python needs a function of its own, whose closure holds the present values of our variables."""
        node, signature = self.definition, self.definition.args
        if any(isinstance(each, ast.Nonlocal) for each in ast.walk(node)):
            refuse(f"`{self.name}` assigns variables of this function, so Python cannot run it", "return the values")
        names = sorted({x.id for x in ast.walk(node) if isinstance(x, ast.Name) and self.outer.encloses(x.id)})
        factory: Any = ast.parse(f"def factory({', '.join(names)}): pass")
        factory.body[0].body = [node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)]
        code = compile(factory, self.home.code.co_filename, "exec", dont_inherit=True)
        # Type parameters have a scope of their own, around the function.
        for _ in range(2 + bool(getattr(node, "type_params", None))):
            code = [each for each in code.co_consts if isinstance(each, CodeType)][-1]
        positional = [each.arg for each in signature.posonlyargs + signature.args]
        defaults = tuple(map(self.default, positional[len(positional) - len(signature.defaults) :]))
        keywords = {x.arg: self.default(x.arg) for x in signature.kwonlyargs if self.default(x.arg) is not UNBOUND}
        build = functools.partial(_real_function, code, self.home.namespace)
        attributes = {name: value for name, value in self.attributes.attributes.items() if name[:2] != "__"}
        return build, (defaults, keywords, attributes, *map(self.outer.lookup, code.co_freevars))


def _real_function(
    code: CodeType, namespace: dict[str, Any], defaults: Any, keywords: Any, attributes: Any, *values: Any
) -> Any:
    function = FunctionType(code, namespace, None, defaults, tuple(map(CellType, values)))
    function.__kwdefaults__, function.__dict__ = keywords, attributes
    return function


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
        self.region = current().region
        variables = {**dict.fromkeys(sorted(self.liveness.locals), UNBOUND), **arguments}
        self.names = frozenset(variables)
        self.cells = {name: Cell().born() for name in sorted(self.names & self.liveness.shared)}
        for name, cell in self.cells.items():
            cell.value = variables.pop(name)
        self.variables = Variables(variables)
        self.loops: list[ast.stmt] = []
        # The handlers of the `try` statements around this point, innermost last, and the exceptions being handled.
        self.handlers: list[Any] = []
        self.handling: list[Value] = []
        self.midway: Midway | None = None
        # If this is a generator's frame: takes what it yields, and gives whether it goes on.
        self.consume: Callable[[Value], Expr] | None = None

    def locate(self, node: ast.expr | ast.stmt) -> Location:
        return Location(file_of(self.function.home.code), node.lineno, node.col_offset, self.caller)


def unsupported(node: ast.AST) -> Any:
    what, remedy = {
        ast.ClassDef: ("a class definition", "define the class outside the function"),
        ast.With: ("this `with`", "put the `with` around the call of the function"),
        ast.Yield: ("`yield` as a value", "use `yield` as a statement"),
        ast.Delete: ("this `del`", "assign None instead"),
    }.get(type(node), (f"this kind of syntax ({type(node).__name__})", "move it to the function's caller"))
    refuse(f"{what} is not supported inside a compiled function", remedy)
