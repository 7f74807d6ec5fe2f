"""The evaluator's `raise`, `assert`, `try` and `with`."""

import ast
import contextlib
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from hotloop.frontend import control
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.functions import unsupported
from hotloop.frontend.objects import hosts, text
from hotloop.frontend.objects.forms import live_form
from hotloop.frontend.patterns import Patterns
from hotloop.frontend.statements import FLAGS, HANDLER, RAISE, RESULT
from hotloop.frontend.values import UNBOUND, Scalar, Value, as_index, is_static, static
from hotloop.ir.expr import FALSE, any_of
from hotloop.ir.program import Failure

_KINDS_OF_ERROR = ("divide", "over", "under", "invalid")
# The classes that a handler catches, whether it needs the exception, and what it does with that.
Handler = tuple[tuple[type[BaseException], ...], bool, Callable[[Value], None]]


def _is_exception_class(value: Value) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


class Evaluator(Patterns):
    def on_assert(self, node: ast.Assert) -> None:
        if __debug__:
            fail = functools.partial(self._raise_new, AssertionError, [node.msg] if node.msg else [])
            self.fork(self.test(node.test), lambda: None, fail, lambda: node)

    def on_raise(self, node: ast.Raise) -> None:
        if not node.exc:
            if not self.frame.handling:
                refuse("a bare `raise` is supported only directly inside `except`", "raise the exception by its name")
            self.caller.throw(self.frame.handling[-1])
        if isinstance(node.exc, ast.Call) and isinstance(node.exc.func, ast.Name | ast.Attribute) and not node.cause:
            plain = not node.exc.keywords and not any(isinstance(each, ast.Starred) for each in node.exc.args)
            if plain and _is_exception_class(kind := self.evaluate(node.exc.func)):
                self._raise_new(kind, node.exc.args)
        self.caller.throw(self.evaluate(node.exc), *map(self.evaluate, filter(None, [node.cause])))

    def _raise_new(self, kind: type[BaseException], nodes: list[ast.expr]) -> NoReturn:
        """A message of constants and numbers is made after the kernel has ended, so its loops stay native."""
        if len(nodes) == 1 and isinstance(nodes[0], ast.JoinedStr):
            pieces = [self.piece(part) for part in nodes[0].values]
            template, scalars = _template(pieces)
            if scalars:
                failure = Failure(kind, (template,), tuple(each.kind for each in scalars))
                current().require(FALSE, failure, [each.expr for each in scalars])
            values = [text.formatted(pieces)]
        else:
            values = [self.evaluate(each) for each in nodes]
        if is_static(values) and not any(isinstance(each, list | dict) for each in values):
            current().require(FALSE, Failure(kind, tuple(values)))
        self.caller.throw(self.caller.call(kind, values, {}))

    def on_try(self, node: ast.Try) -> None:
        def handler(clause: ast.ExceptHandler) -> Handler:
            def run(error: Value) -> None:
                if clause.name:
                    self.rebind(clause.name, error)
                self._handling(error, clause.body)
                if clause.name:
                    self.rebind(clause.name, UNBOUND)

            raises_again = any(isinstance(each, ast.Raise) and not each.exc for each in ast.walk(clause))
            kinds = self._classes(self.evaluate(clause.type) if clause.type else BaseException)
            return kinds, bool(clause.name) or raises_again, run

        def handled() -> None:
            self._try(node, lambda: self.block(node.body), list(map(handler, node.handlers)), node.orelse)

        def clean_up(error: Value) -> None:
            self._handling(error, node.finalbody)
            self.unless_left(lambda: self.guarded(lambda: self.caller.throw(error), None), lambda: node)

        if not node.finalbody:
            handled()
            return
        self._try(node, handled, [((BaseException,), True, clean_up)], [], lambda: self._finally(node))

    def _finally(self, node: ast.Try) -> None:
        """Run the clause, and then go on leaving if the code before it was."""
        leaving = {name: value for name, value in self.frame.variables.items() if name in (*FLAGS, RESULT, HANDLER)}
        self.stay()
        if any(map(_leaves_loop, node.finalbody)):
            refuse("a `break` or `continue` that leaves `finally` is not supported", "move it after the `try`")
        self.block(node.finalbody)
        stays = ~any_of(map(self.flag, FLAGS))
        before = self.frame.variables
        self.frame.variables = control.branch(
            stays,
            lambda: self.side(before, lambda: self.frame.variables.update(leaving), None),
            lambda: self.side(before, lambda: None, None),
        )

    def _handling(self, error: Value, body: list[ast.stmt]) -> None:
        self.frame.handling.append(error)
        try:
            self.block(body)
        finally:
            self.frame.handling.pop()

    def _classes(self, value: Value) -> tuple[type[BaseException], ...]:
        kinds = value if isinstance(value, tuple) else (value,)
        if not all(map(_is_exception_class, kinds)):
            refuse("`except` needs exception classes that are known before the function runs", "name the classes")
        return kinds

    def _try(
        self,
        node: ast.stmt,
        body: Callable[[], None],
        handlers: list[Handler],
        orelse: list[ast.stmt],
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        """Run `body`. Then run the handler of what it raised, or else `orelse` and `otherwise`."""
        frame, first = self.frame, len(self.frame.handlers)
        needed = any(needs for _, needs, _ in handlers)
        holder = hosts.call("try", list, [], live_form(list, "exceptions"), safe=True) if needed else None

        def remember(error: Value) -> None:
            hosts.call("try", list.append, [holder, error], None, safe=True)

        # The first handler is the innermost, so that it is tried first.
        frame.handlers += [(kinds, remember if needs else None) for kinds, needs, _ in reversed(handlers)]
        try:
            body()
        finally:
            del frame.handlers[first:]
        raised = self.flag(RAISE)
        position = as_index(frame.variables.get(HANDLER, -1)) - first

        def handle(remaining: list[Handler]) -> None:
            if not remaining:
                self.block(orelse)
                otherwise()
                return
            _, needs, run = remaining[0]

            def enter() -> None:
                self.stay()
                run(hosts.call("try", list.pop, [holder], live_form(object), safe=True) if needs else None)

            here = raised & position.equals(len(remaining) - 1)
            self.fork(here, enter, lambda: handle(remaining[1:]), lambda: node)

        handle(handlers)
        if not first:
            frame.variables[RAISE] = False
            frame.variables.pop(HANDLER, None)

    def on_with(self, node: ast.With, position: int = 0) -> None:
        if position == len(node.items):
            self.block(node.body)
            return
        item, builder = node.items[position], current()
        call, inside = item.context_expr, functools.partial(self.on_with, node, position + 1)
        manager = self.evaluate(call.func) if isinstance(call, ast.Call) and not item.optional_vars else None
        if not isinstance(call, ast.Call) or not (manager is np.errstate or manager is contextlib.suppress):
            unsupported(node)
        elif manager is contextlib.suppress:
            self._try(node, inside, [(self._classes(tuple(self._items(call.args))), False, lambda _: None)], [])
        else:
            given: dict[Any, Any] = {x.arg: static(self.evaluate(x.value), "this setting") for x in call.keywords}
            if not {*given} <= {"all", *_KINDS_OF_ERROR} or not {*given.values()} <= {"ignore", "warn", "raise", None}:
                refuse("`np.errstate` is supported only to ignore, warn or raise", "test the values with `np.isfinite`")
            outer = builder.errstate
            modes = {kind: given.get(kind) or given.get("all") or outer.get(kind) for kind in _KINDS_OF_ERROR}
            raising = {kind: "raise" if mode == "raise" else "ignore" for kind, mode in modes.items()}
            builder.errstate = raising if "raise" in raising.values() else {}
            try:
                inside()
            finally:
                builder.errstate = outer


def _template(pieces: list[tuple[Value, Any, Value]]) -> tuple[str, list[Scalar]]:
    """Turn an f-string into a template for `str.format` and the numbers that fill it, or none if it holds more."""
    template, scalars = "", []
    for value, convert, spec in pieces:
        if is_static((value, spec)):
            template += text.formatted([(value, convert, spec)]).replace("{", "{{").replace("}", "}}")
        elif isinstance(value, Scalar) and len(value.parts) == 1 and isinstance(spec, str) and not {*spec} & {*"{}"}:
            template += f"{{{f'!{convert.__name__[0]}' if convert else ''}:{spec}}}"
            scalars.append(value)
        else:
            return "", []
    return template, scalars


def _leaves_loop(node: ast.AST) -> bool:
    """Whether it has a `break` or `continue` for a loop around it."""
    parts = node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Break | ast.Continue) or any(map(_leaves_loop, parts))
