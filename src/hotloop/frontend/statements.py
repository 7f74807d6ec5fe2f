"""The evaluator's statements.

`break`, `continue`, `return` and an exception that is caught share one mechanism. Each sets a flag among
the frame's variables, and the statements after it run only where no flag is set.
"""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

from hotloop.frontend import control, iteration, operators
from hotloop.frontend.builder import NeedsUnrolling, Raises, current, refuse
from hotloop.frontend.expressions import OPERATORS, Expressions
from hotloop.frontend.functions import unsupported
from hotloop.frontend.joins import Variables
from hotloop.frontend.liveness import assigned_in
from hotloop.frontend.midway import Midway
from hotloop.frontend.objects import instances
from hotloop.frontend.values import UNBOUND, Unusable, Value, as_scalar, number
from hotloop.ir.expr import FALSE, TRUE, UNBOUNDED, Expr, any_of, select

BREAK, CONTINUE, RETURN, RAISE = FLAGS = "$break", "$continue", "$return", "$raise"
# What goes with the last two flags: the value, and the position of the handler among the frame's.
RESULT, HANDLER = "$result", "$handler"
TEST = "$test"


class Statements(Expressions):
    def run(self) -> Value:
        definition, variables = self.frame.function.definition, self.frame.variables
        if isinstance(definition, ast.Lambda):
            return self.evaluate(definition.body)
        variables.update(dict.fromkeys(FLAGS, False))
        self.block(definition.body)
        returned, result = self.flag(RETURN), self.frame.variables.get(RESULT)
        return control.branch(returned, lambda: result, lambda: None)

    def flag(self, name: str) -> Expr:
        return as_scalar(self.frame.variables[name]).expr

    def keep(self, names: frozenset[str]) -> None:
        """Drop the variables that nothing will read, so that they need not be merged."""
        variables = self.frame.variables
        self.frame.variables = Variables((k, v) for k, v in variables.items() if k in names or k.startswith("$"))

    def stay(self) -> None:
        self.frame.variables.update(dict.fromkeys(FLAGS, False))
        for name in (RESULT, HANDLER):
            self.frame.variables.pop(name, None)

    def leave(self, flag: str) -> None:
        frame = self.frame
        carried = {RETURN: RESULT, RAISE: HANDLER}.get(flag, "")
        kept = {name: value for name, value in frame.variables.items() if name == carried}
        self.stay()
        frame.variables.update({**kept, flag: True})
        if carried:
            self.keep(frame.liveness.captured)
        else:
            self.keep((frame.liveness.after if flag == BREAK else frame.liveness.at_top)[frame.loops[-1]])

    def fork(
        self, condition: Expr, then: Callable[[], None], otherwise: Callable[[], None], last: Callable[[], ast.stmt]
    ) -> None:
        """Branch, and merge the variables that may be read after the statement that `last` gives."""
        if condition.is_constant:
            (then if condition.value else otherwise)()
            return
        before = self.frame.variables
        self.frame.variables = control.branch(
            condition, lambda: self.side(before, then, last), lambda: self.side(before, otherwise, last)
        )

    def side(self, before: Variables, run: Callable[[], None], last: Callable[[], ast.stmt] | None) -> Variables:
        self.frame.variables = Variables(before)
        run()
        if last and any_of(map(self.flag, FLAGS)) is FALSE:
            self.keep(self.frame.liveness.after[last()])
        self.frame.variables.before = before
        return self.frame.variables

    def guarded(self, run: Callable[[], None], node: ast.stmt | None) -> None:
        """Run one step of the body of a `try`. If it raises, the variables are as they were before it, but for `:=`."""
        frame, before = self.frame, self.frame.variables
        if not frame.handlers:
            run()
            return
        outer, midway = frame.midway, Midway(current().statements)

        def caught(position: int) -> None:
            midway.restore(frame.variables)
            frame.variables[HANDLER] = position
            self.leave(RAISE)

        def within(position: int) -> Value:
            if position == len(frame.handlers):
                return self.side(before, run, (lambda: node) if node else None)
            kinds, remember = frame.handlers[position]
            instead = functools.partial(self.side, before, functools.partial(caught, position), None)
            return control.attempt(kinds, remember, lambda: within(position + 1), instead)

        frame.midway = midway
        try:
            frame.variables = within(0)
        finally:
            frame.midway = outer

    def passes(self, test: ast.expr) -> Expr:
        """Make a test as a step of its own. One that raises does not pass."""

        def run() -> None:
            holds = number(bool, self.test(test))
            self.frame.variables[TEST] = holds

        self.guarded(run, None)
        return as_scalar(self.frame.variables.pop(TEST, False)).expr & ~self.flag(RAISE)

    def unless_left(self, run: Callable[[], None], last: Callable[[], ast.stmt]) -> None:
        possible = [flag for flag in FLAGS if self.flag(flag) is not FALSE]

        def stayed() -> None:
            self.stay()
            run()

        def left() -> None:
            if len(possible) == 1:
                self.leave(possible[0])

        self.fork(any_of(map(self.flag, possible)), left, stayed, last)

    def block(self, statements: list[ast.stmt]) -> None:
        builder, position = current(), 0

        def run_until_exit() -> None:
            nonlocal position
            while position < len(statements) and any_of(map(self.flag, FLAGS)) is FALSE:
                node = statements[position]
                position += 1
                outer, builder.at = builder.at, self.frame.locate(node)
                try:
                    handler = getattr(self, f"on_{type(node).__name__.lower()}", unsupported)
                    self.guarded(functools.partial(handler, node), node)
                except Raises:
                    position = len(statements)
                    raise
                finally:
                    builder.at = outer

        run_until_exit()
        while position < len(statements) and any_of(map(self.flag, FLAGS)) is not TRUE:
            # Each stretch gets a branch of its own, so that many early exits do not nest ever deeper.
            self.unless_left(run_until_exit, lambda: statements[position - 1])

    def on_pass(self, node: ast.Pass) -> None:
        pass

    on_global = on_nonlocal = on_pass

    def on_expr(self, node: ast.Expr) -> None:
        value, consume = node.value, self.frame.consume
        if not isinstance(value, ast.Yield | ast.YieldFrom) or not consume:
            self.step(value)
            return
        if self.frame.handlers:
            refuse("`yield` inside `try` is not supported", "move the `yield` after the `try`")
        item = self.evaluate(value.value) if value.value else None
        if isinstance(value, ast.Yield):
            going = consume(item)
        else:
            going = iteration.run_nested(iteration.iterable_of(item), None, lambda each, _: (None, consume(each)))[1]
        self.fork(going, lambda: None, lambda: self.on_return(ast.Return(None)), lambda: node)

    def on_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module = self.caller.imported(self.frame.function.home, alias.name, (), 0)
                path = alias.name.split(".")
                value = functools.reduce(self.caller.attribute, path[1:] if alias.asname else (), module)
                self.rebind(alias.asname or path[0], value)
            else:
                module = self.caller.imported(self.frame.function.home, node.module or "", (alias.name,), node.level)
                self.rebind(alias.asname or alias.name, self.caller.attribute(module, alias.name))

    on_importfrom = on_import

    def on_assign(self, node: ast.Assign) -> None:
        value = self.step(node.value)
        self.assign_in_turn([(target, value) for target in node.targets])

    def assign_in_turn(self, pending: list[tuple[ast.expr, Value]]) -> None:
        """A variable keeps its new value if a later target raises, so what follows it is a step of its own."""
        while pending:
            (target, value), *pending = pending
            if isinstance(target, ast.Tuple | ast.List):
                pending = [*self.unpacked(target.elts, value), *pending]
                continue
            self.assign(target, value)
            if (
                self.frame.handlers
                and isinstance(target, ast.Name)
                and not all(isinstance(x, ast.Name) for x, _ in pending)
            ):
                self.guarded(functools.partial(self.assign_in_turn, pending), None)
                return

    def on_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.step(node.value))

    def on_augassign(self, node: ast.AugAssign) -> None:
        function, target = OPERATORS[type(node.op)], node.target
        if isinstance(target, ast.Subscript):
            base, key = self.evaluate(target.value), self.evaluate(target.slice)
            operators.update(function, base, key, lambda: self.step(node.value))
        elif isinstance(target, ast.Attribute):
            owner, name = self.evaluate(target.value), self.mangled(target.attr)
            value = operators.operate_in_place(function, self.caller.attribute(owner, name), self.step(node.value))
            instances.assign(owner, name, value)
        else:
            self.assign(target, operators.operate_in_place(function, self.evaluate(target), self.step(node.value)))

    def on_delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                operators.operate(operator.delitem, self.evaluate(target.value), self.evaluate(target.slice))
            elif isinstance(target, ast.Name):
                self.evaluate(target)
                self.assign(target, UNBOUND)
            else:
                unsupported(node)

    def on_functiondef(self, node: ast.FunctionDef) -> None:
        function = self.define(node)
        for decorator in reversed(node.decorator_list):
            function = self.caller.call(self.evaluate(decorator), [function], {})
        self.rebind(node.name, function)

    def on_typealias(self, node: Any) -> None:
        self.assign(node.name, Unusable("a type alias serves only annotations here", "define it outside the function"))

    def on_if(self, node: ast.If) -> None:
        self.fork(self.test(node.test), lambda: self.block(node.body), lambda: self.block(node.orelse), lambda: node)

    def on_break(self, node: ast.Break) -> None:
        self.leave(BREAK)

    def on_continue(self, node: ast.Continue) -> None:
        self.leave(CONTINUE)

    def on_return(self, node: ast.Return) -> None:
        self.frame.variables[RESULT] = self.evaluate(node.value) if node.value else None
        self.leave(RETURN)

    def on_for(self, node: ast.For) -> None:
        series = iteration.iterable_of(self.evaluate(node.iter))
        name = next((each.id for each in ast.walk(node.target) if isinstance(each, ast.Name)), "i")

        def step(item: Value) -> Expr:
            self.guarded(lambda: self.assign_in_turn([(node.target, item)]), None)
            return self._iteration(node)

        self._loop(node, lambda state, wrap: iteration.run_over(series, state, wrap(step), name))

    def on_while(self, node: ast.While) -> None:
        def step(_: Value) -> Expr:
            going = self._iteration(node)
            before = self.frame.variables

            def again() -> Value:
                self.frame.variables = Variables(before)
                return number(bool, self.passes(node.test)), self.frame.variables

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
        return ~(self.flag(BREAK) | self.flag(RETURN) | self.flag(RAISE))

    def _loop(self, node: ast.For | ast.While, run: Callable[..., Value]) -> None:
        frame, outer = self.frame, self.frame.variables
        live = frame.liveness.at_top[node] | frame.liveness.after[node]
        names = [*sorted(assigned_in(node) & live), BREAK, RETURN, RAISE, RESULT, HANDLER]

        def state_of(variables: Variables) -> Variables:
            return Variables((name, variables[name]) for name in names if name in variables)

        def wrap(step: Callable[[Value], Expr]) -> Callable[[Value, Variables], tuple[Variables, Expr]]:
            def body(item: Value, state: Variables) -> tuple[Variables, Expr]:
                frame.variables = Variables({**outer, **state})
                self.stay()
                proceed = step(item)
                return state_of(frame.variables), proceed

            return body

        catches = self.own_catches()
        caught = sum(each.caught for each in catches)
        frame.variables = Variables({**outer, **run(state_of(outer), wrap)})
        if sum(each.caught for each in catches) > caught and assigned_in(node) & frame.liveness.captured:
            problem = "an error in getting this loop's next item cannot be caught here"
            refuse(problem, "make a list of the items first")
        broke, frame.variables[BREAK] = self.flag(BREAK), False
        if node.orelse:
            self.fork(broke, lambda: None, lambda: self.block(node.orelse), lambda: node)
        if self.flag(RETURN) is not FALSE and _is_endless(node) and broke is FALSE and self.flag(RAISE) is FALSE:
            self.leave(RETURN)


def _is_endless(node: ast.stmt) -> bool:
    return isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and bool(node.test.value)
