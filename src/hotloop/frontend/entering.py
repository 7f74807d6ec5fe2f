"""Stepping into Python functions: inlined, as routines if they recurse, or as streams if they yield."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, GeneratorType
from typing import NamedTuple

from hotloop.errors import CompileError
from hotloop.frontend import iteration, sourceless
from hotloop.frontend.builder import Region, current, refuse
from hotloop.frontend.calls import Caller
from hotloop.frontend.exceptions import Evaluator
from hotloop.frontend.functions import Frame, Function, Loaded, bind
from hotloop.frontend.iteration import Step
from hotloop.frontend.lessons import Restart
from hotloop.frontend.liveness import liveness_of
from hotloop.frontend.objects import instances
from hotloop.frontend.recursion import Recursion
from hotloop.frontend.source import definition_of
from hotloop.frontend.values import Cell, Outside, Value
from hotloop.ir.expr import Expr

DEEPEST_CALLS = 40
_MOST_INLINED_RECURSIONS = 100


class _Active(NamedTuple):
    # The real function, or ours if it was defined inside.
    identity: object
    function: Function
    arguments: dict[str, Value]
    region: Region
    recursion: Recursion | None


def _is_installed(file: str) -> bool:
    return any(folder in file for folder in ("site-packages", "dist-packages"))


@contextmanager
def _blaming_the_call(function: FunctionType) -> Iterator[None]:
    """A user can change the call of an installed package's function, but not the line inside it that is refused."""
    at, package = current().at, str(function.__module__).partition(".")[0]
    try:
        yield
    except CompileError as error:
        if package == "hotloop" or _is_installed(at.file) or not _is_installed(function.__code__.co_filename):
            raise
        if error.at and not _is_installed(error.at.file):
            raise
        problem = f"`{function.__qualname__}` of {package} cannot be compiled. Inside it, {error.problem}"
        remedy = "do this step outside the compiled function and pass NumPy arrays in, or use `hotloop.callback`"
        raise type(error)(problem, remedy, at) from error


class Stepper(Caller):
    def __init__(self) -> None:
        self.stack: list[_Active] = []
        self.depth = 0
        self.recursions = Counter[object]()

    def enter(self, callee: Function | Outside, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if self.depth >= DEEPEST_CALLS:
            refuse(f"calls nest more than {DEEPEST_CALLS} deep here", "write the innermost calls as a loop")
        self.depth += 1
        try:
            if isinstance(callee, Function):
                return self._enter(callee, callee, bind(callee, arguments, keywords))
            with _blaming_the_call(callee.example):
                return self._enter_loaded(Loaded(callee.example, callee.source), arguments, keywords)
        finally:
            self.depth -= 1

    def _enter_loaded(self, home: Loaded, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        real = home.function
        if arguments and (kind := instances.dataclass_of(real, arguments[0])):
            return instances.initialize(kind, arguments[0], arguments[1:], keywords)
        definition = definition_of(home.code, real.__globals__)
        if definition is None:
            return sourceless.call(home, arguments, keywords)
        function = Function(definition, home, home, home.default)
        return self._enter(real, function, bind(function, arguments, keywords))

    def _enter(self, identity: object, function: Function, arguments: dict[str, Value]) -> Value:
        builder = current()
        at = builder.at if self.depth > 1 else None
        if liveness_of(function.definition).is_generator:
            return iteration.stream(
                lambda state, step: self._generate(Frame(function, arguments, at), state, step),
                GeneratorType,
                lazy=True,
            )
        earlier = next((each for each in reversed(self.stack) if each.identity is identity), None)
        if earlier and earlier.recursion:
            if function.home.source is not earlier.function.home.source:
                builder.inputs.guard(function.home.source, "same", earlier.function.home.source)
            return earlier.recursion.call_again(tuple(arguments[name] for name in earlier.arguments))
        if earlier and self.may_not_end(earlier, arguments):
            builder.lessons.recursive.add(function.definition)
            raise Restart

        def run(values: tuple[Value, ...]) -> Value:
            self.stack.append(_Active(identity, function, arguments, builder.region, recursion))
            try:
                return Evaluator(Frame(function, dict(zip(arguments, values, strict=True)), at), self).run()
            finally:
                self.stack.pop()

        given = tuple(arguments.values())
        recursion = Recursion(function.name, given) if function.definition in builder.lessons.recursive else None
        return recursion.call_first(run) if recursion else run(given)

    def may_not_end(self, earlier: _Active, arguments: dict[str, Value]) -> bool:
        """A recursion that follows a tuple or a constant is inlined, as far as that stays small."""
        self.recursions[earlier.identity] += 1
        if self.recursions[earlier.identity] > _MOST_INLINED_RECURSIONS or self.depth > DEEPEST_CALLS // 2:
            return True
        follows = any(
            isinstance(new, tuple | Outside) and new is not earlier.arguments[name] for name, new in arguments.items()
        )
        return current().region.home is not earlier.region.home and not follows

    def _generate(self, frame: Frame, state: Value, step: Step) -> Value:
        """Run a generator's body with the loop's body in place of each `yield`."""
        cell = Cell().born()
        cell.value = state

        outer = self.generating

        def consume(item: Value) -> Expr:
            inner, self.generating = self.generating, outer
            following, proceed = step(item, cell.value)
            self.generating = inner
            cell.change(None, (following,))
            return proceed

        if frame.function.definition in outer:
            refuse(f"the generator `{frame.function.name}` cannot be recursive", "let it build a list instead")
        frame.consume, self.generating = consume, (*outer, frame.function.definition)
        self.depth += 1
        try:
            Evaluator(frame, self).run()
        finally:
            self.depth -= 1
            self.generating = outer
        return cell.value
