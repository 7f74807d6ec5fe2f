"""The evaluator's statements.

`break`, `continue` and `return` share one mechanism. Each sets a flag among the frame's variables,
and the statements after it run only where no flag is set.
"""

import ast
from collections.abc import Callable

import numpy as np

from hotloop.errors import Location
from hotloop.frontend import control, iteration, operators
from hotloop.frontend.builder import NeedsUnrolling, Raises, current, refuse
from hotloop.frontend.calls import Caller
from hotloop.frontend.expressions import OPERATORS, Expressions
from hotloop.frontend.functions import Frame, Function, bind, unsupported
from hotloop.frontend.inputs import Inputs
from hotloop.frontend.joins import Variables
from hotloop.frontend.liveness import assigned_in
from hotloop.frontend.loops import run_over
from hotloop.frontend.values import UNBOUND, Scalar, Value, as_scalar, is_static, number
from hotloop.ir.expr import FALSE, TRUE, UNBOUNDED, Expr, any_of, select
from hotloop.ir.program import Failure

BREAK, CONTINUE, RETURN, RESULT = "$break", "$continue", "$return", "$result"
_FLAGS = (BREAK, CONTINUE, RETURN)
DEEPEST_CALLS = 40


def make_caller(inputs: Inputs) -> Caller:
    depth = 0

    def enter(function: Function, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        nonlocal depth
        if depth >= DEEPEST_CALLS:
            refuse(
                f"calls nest more than {DEEPEST_CALLS} deep here, as recursion does", "write the recursion as a loop"
            )
        at: Location | None = current().at if depth else None
        depth += 1
        try:
            return Statements(Frame(function, bind(function, arguments, keywords), at), caller).run()
        finally:
            depth -= 1

    caller = Caller(inputs, enter)
    return caller


class Statements(Expressions):
    def run(self) -> Value:
        definition, variables = self.frame.function.definition, self.frame.variables
        if isinstance(definition, ast.Lambda):
            return self.evaluate(definition.body)
        variables.update(dict.fromkeys(_FLAGS, False))
        self.block(definition.body)
        returned, result = self.flag(RETURN), self.frame.variables.get(RESULT)
        return control.branch(returned, lambda: result, lambda: None)

    def flag(self, name: str) -> Expr:
        return as_scalar(self.frame.variables[name]).expr

    def keep(self, names: frozenset[str]) -> None:
        """Drop the variables that nothing will read, so that they need not be merged."""
        variables = self.frame.variables
        self.frame.variables = Variables((k, v) for k, v in variables.items() if k in names or k.startswith("$"))

    def leave(self, flag: str) -> None:
        frame = self.frame
        frame.variables.update({**dict.fromkeys(_FLAGS, False), flag: True})
        if flag == RETURN:
            self.keep(frame.liveness.captured)
        else:
            frame.variables.pop(RESULT, None)
            self.keep((frame.liveness.after if flag == BREAK else frame.liveness.at_top)[frame.loops[-1]])

    def fork(
        self, condition: Expr, then: Callable[[], None], otherwise: Callable[[], None], last: Callable[[], ast.stmt]
    ) -> None:
        """Branch, and merge the variables that may be read after the statement that `last` gives."""
        if condition.is_constant:
            (then if condition.value else otherwise)()
            return
        frame, before = self.frame, self.frame.variables

        def side(run: Callable[[], None]) -> Variables:
            frame.variables = Variables(before)
            run()
            if any_of(map(self.flag, _FLAGS)) is FALSE:
                self.keep(frame.liveness.after[last()])
            frame.variables.before = before
            return frame.variables

        frame.variables = control.branch(condition, lambda: side(then), lambda: side(otherwise))

    def unless_left(self, run: Callable[[], None], last: Callable[[], ast.stmt]) -> None:
        possible = [flag for flag in _FLAGS if self.flag(flag) is not FALSE]

        def stayed() -> None:
            self.frame.variables.update(dict.fromkeys(_FLAGS, False))
            self.frame.variables.pop(RESULT, None)
            run()

        def left() -> None:
            if len(possible) == 1:
                self.leave(possible[0])

        self.fork(any_of(map(self.flag, possible)), left, stayed, last)

    def block(self, statements: list[ast.stmt]) -> None:
        builder, position = current(), 0

        def run_until_exit() -> None:
            nonlocal position
            while position < len(statements) and any_of(map(self.flag, _FLAGS)) is FALSE:
                node = statements[position]
                position += 1
                outer, builder.at = builder.at, self.frame.locate(node)
                try:
                    getattr(self, f"on_{type(node).__name__.lower()}", unsupported)(node)
                except Raises:
                    position = len(statements)
                    raise
                finally:
                    builder.at = outer

        run_until_exit()
        while position < len(statements) and any_of(map(self.flag, _FLAGS)) is not TRUE:
            # Each stretch gets a branch of its own, so that many early exits do not nest ever deeper.
            self.unless_left(run_until_exit, lambda: statements[position - 1])

    def on_pass(self, node: ast.Pass) -> None:
        pass

    def on_expr(self, node: ast.Expr) -> None:
        self.step(node.value)

    def on_assign(self, node: ast.Assign) -> None:
        value = self.step(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.step(node.value))

    def on_augassign(self, node: ast.AugAssign) -> None:
        function, target = OPERATORS[type(node.op)], node.target
        if isinstance(target, ast.Subscript):
            base, key = self.evaluate(target.value), self.evaluate(target.slice)
            operators.update(function, base, key, lambda: self.step(node.value))
        else:
            self.assign(target, operators.operate_in_place(function, self.evaluate(target), self.step(node.value)))

    def on_delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                unsupported(node)
            self.evaluate(target)
            self.assign(target, UNBOUND)

    def on_functiondef(self, node: ast.FunctionDef) -> None:
        function = self.define(node)
        for decorator in reversed(node.decorator_list):
            function = self.caller.call(self.evaluate(decorator), [function], {})
        self.frame.variables[node.name] = function

    def on_if(self, node: ast.If) -> None:
        self.fork(self.test(node.test), lambda: self.block(node.body), lambda: self.block(node.orelse), lambda: node)

    def on_break(self, node: ast.Break) -> None:
        self.leave(BREAK)

    def on_continue(self, node: ast.Continue) -> None:
        self.leave(CONTINUE)

    def on_return(self, node: ast.Return) -> None:
        self.frame.variables[RESULT] = self.evaluate(node.value) if node.value else None
        self.leave(RETURN)

    def on_with(self, node: ast.With) -> None:
        for item in node.items:
            call = item.context_expr
            if item.optional_vars or not isinstance(call, ast.Call) or self.evaluate(call.func) is not np.errstate:
                unsupported(node)
            elif any(self.evaluate(each.value) not in ("ignore", "warn", None) for each in call.keywords):
                refuse("`np.errstate` is supported only to ignore or warn", "test the values with `np.isfinite`")
        self.block(node.body)

    def on_assert(self, node: ast.Assert) -> None:
        if __debug__:
            self.fork(
                self.test(node.test),
                lambda: None,
                lambda: self._raise(AssertionError, [node.msg] if node.msg else []),
                lambda: node,
            )

    def on_raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        if not node.exc or node.cause or (call and call.keywords):
            unsupported(node)
        else:
            self._raise(self.evaluate(call.func if call else node.exc), call.args if call else [])

    def _raise(self, kind: Value, arguments: list[ast.expr]) -> None:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            refuse("only an exception class, or a call of one, can be raised", "write `raise ValueError(...)`")
        if len(arguments) == 1 and isinstance(arguments[0], ast.JoinedStr):
            template, scalars = self._template(arguments[0])
            failure = Failure(kind, (template if scalars else template.format(),), tuple(each.kind for each in scalars))
            current().require(FALSE, failure, [each.expr for each in scalars])
        values = tuple(self.evaluate(each) for each in arguments)
        if not is_static(values):
            refuse("an exception's arguments must be constants or one f-string", "put the numbers in an f-string")
        current().require(FALSE, Failure(kind, values))

    def _template(self, node: ast.JoinedStr) -> tuple[str, list[Scalar]]:
        """Turn an f-string into a template for `str.format`, and the run-time numbers that fill it."""
        template, scalars = "", []
        for part in node.values:
            value = self.evaluate(part.value) if isinstance(part, ast.FormattedValue) else None
            if isinstance(part, ast.FormattedValue) and isinstance(value, Scalar) and len(value.parts) == 1:
                conversion = f"!{chr(part.conversion)}" if part.conversion > 0 else ""
                template += f"{{{conversion}:{self.evaluate(part.format_spec) if part.format_spec else ''}}}"
                scalars.append(value)
            else:
                template += self.evaluate(part).replace("{", "{{").replace("}", "}}")
        return template, scalars

    def on_for(self, node: ast.For) -> None:
        series = iteration.series_of(self.evaluate(node.iter))
        name = next((each.id for each in ast.walk(node.target) if isinstance(each, ast.Name)), "i")

        def step(item: Value) -> Expr:
            self.assign(node.target, item)
            return self._iteration(node)

        self._loop(node, lambda state, wrap: run_over(series, state, wrap(step), name))

    def on_while(self, node: ast.While) -> None:
        def step(_: Value) -> Expr:
            going = self._iteration(node)
            before = self.frame.variables

            def again() -> Value:
                self.frame.variables = Variables(before)
                return number(bool, self.test(node.test)), self.frame.variables

            proceed, self.frame.variables = control.branch(going, again, lambda: (False, before))
            return as_scalar(proceed).expr

        def run(state: Variables, wrap: Callable[..., Value]) -> Value:
            try:
                return control.loop(select(entered, UNBOUNDED, 0), state, wrap(step), "pass")
            except NeedsUnrolling:
                proceed = entered
                for _ in range(iteration.MOST_UNROLLED):
                    if not proceed.is_constant:
                        break
                    if proceed is FALSE:
                        return state
                    state, proceed = wrap(step)(None, state)
                raise

        entered = self.test(node.test)
        self._loop(node, (lambda state, _: state) if entered is FALSE else run)

    def _iteration(self, node: ast.For | ast.While) -> Expr:
        """Run a loop's body once, and return whether the loop goes on."""
        self.frame.loops.append(node)
        try:
            self.block(node.body)
        finally:
            self.frame.loops.pop()
        self.frame.variables[CONTINUE] = False
        return ~(self.flag(BREAK) | self.flag(RETURN))

    def _loop(self, node: ast.For | ast.While, run: Callable[..., Value]) -> None:
        frame, outer = self.frame, self.frame.variables
        live = frame.liveness.at_top[node] | frame.liveness.after[node]
        names = [*sorted(assigned_in(node) & live), BREAK, RETURN, RESULT]

        def state_of(variables: Variables) -> Variables:
            return Variables((name, variables[name]) for name in names if name in variables)

        def wrap(step: Callable[[Value], Expr]) -> Callable[[Value, Variables], tuple[Variables, Expr]]:
            def body(item: Value, state: Variables) -> tuple[Variables, Expr]:
                frame.variables = Variables({**outer, **state, **dict.fromkeys(_FLAGS, False)})
                frame.variables.pop(RESULT, None)
                proceed = step(item)
                return state_of(frame.variables), proceed

            return body

        frame.variables = Variables({**outer, **run(state_of(outer), wrap)})
        broke, frame.variables[BREAK] = self.flag(BREAK), False
        if node.orelse:
            self.fork(broke, lambda: None, lambda: self.block(node.orelse), lambda: node)
        if self.flag(RETURN) is not FALSE and _is_endless(node) and broke is FALSE:
            self.leave(RETURN)


def _is_endless(node: ast.stmt) -> bool:
    return isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and bool(node.test.value)
