"""The evaluator's expressions."""

import ast
import math
import operator
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType
from typing import Any

from hotloop.frontend import iteration, operators
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.calls import Caller
from hotloop.frontend.control import branch, distribute
from hotloop.frontend.functions import Frame, Function, unsupported
from hotloop.frontend.joins import Variables
from hotloop.frontend.liveness import assigned_in
from hotloop.frontend.operators import either, operate, truth
from hotloop.frontend.source import Definition
from hotloop.frontend.values import (
    UNBOUND,
    Array,
    Mixed,
    Value,
    is_static,
    narrow,
    new_container,
    number,
    static,
    usable,
)
from hotloop.ir.expr import any_of

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}  # fmt: skip


class Expressions:
    def __init__(self, frame: Frame, caller: Caller, hidden: dict[str, Value] | None = None) -> None:
        self.frame, self.caller = frame, caller
        # The variables of the comprehensions that are being evaluated.
        self.hidden = hidden or {}

    def evaluate(self, node: ast.expr) -> Value:
        return narrow(self.step(node))

    def step(self, node: ast.expr) -> Value:
        """Evaluate `node`, leaving a Python int in 128 bits if it may need them."""
        builder = current()
        outer, builder.at = builder.at, self.frame.locate(node)
        try:
            return getattr(self, f"on_{type(node).__name__.lower()}", unsupported)(node)
        finally:
            builder.at = outer

    def lookup(self, name: str) -> Value:
        if name in self.hidden:
            return self.hidden[name]
        if name not in self.frame.names:
            return usable(self.frame.function.outer(name))
        value = usable(self.frame.variables.get(name, UNBOUND))
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        if value is UNBOUND:
            current().fail(UnboundLocalError(message))
        if isinstance(value, Mixed) and any(each is UNBOUND for _, each in value.alternatives):
            bound = [pair for pair in value.alternatives if pair[1] is not UNBOUND]
            current().check(any_of(condition for condition, _ in bound), UnboundLocalError, message)
            return bound[0][1] if len(bound) == 1 else Mixed(bound)
        return value

    def assign(self, target: ast.expr, value: Value, into: dict[str, Value] | None = None) -> None:
        match target:
            case ast.Name(name):
                (self.frame.variables if into is None else into)[name] = narrow(value)
            case ast.Subscript():
                operators.store(self.evaluate(target.value), self.evaluate(target.slice), value)
            case ast.Tuple(targets) | ast.List(targets):
                for each, item in zip(targets, self._unpack(targets, value), strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, item, into)
            case _:
                unsupported(target)

    def _unpack(self, targets: list[ast.expr], value: Value) -> Value:
        if isinstance(value, Mixed):
            return distribute(lambda each: self._unpack(targets, each), value)
        stars = [k for k, each in enumerate(targets) if isinstance(each, ast.Starred)]
        message = f"wrong number of values to unpack (expected {len(targets) - len(stars)})"
        if isinstance(value, Array) and value.ndim and not stars:
            if not current().unify(value.shape[0], value.shape[0].like(len(targets))):
                current().check(value.shape[0].equals(len(targets)), ValueError, message)
            return tuple(value[k] for k in range(len(targets)))
        items = iteration.items_of(value)
        if len(items) < len(targets) - 1 if stars else len(items) != len(targets):
            current().fail(ValueError(message))
        for star in stars:
            end = len(items) - len(targets) + star + 1
            items[star:end] = [new_container(items[star:end])]
        return tuple(items)

    def define(self, node: Definition) -> Function:
        signature = node.args
        positional = (signature.posonlyargs + signature.args)[::-1]
        pairs = [*zip(positional, signature.defaults[::-1], strict=False)][::-1]
        pairs += [
            (name, default)
            for name, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
            if default
        ]
        defaults = {name.arg: self.evaluate(default) for name, default in pairs}
        return Function(node, self.frame.function.file, self.lookup, lambda name: defaults.get(name, UNBOUND))

    on_lambda = define

    def on_constant(self, node: ast.Constant) -> Value:
        return node.value

    def on_name(self, node: ast.Name) -> Value:
        return self.lookup(node.id)

    def on_namedexpr(self, node: ast.NamedExpr) -> Value:
        if self.hidden:
            unsupported(node)
        self.assign(node.target, self.evaluate(node.value))
        return self.lookup(node.target.id)

    def on_binop(self, node: ast.BinOp) -> Value:
        # A long sum nests to the left, deeper than Python would let this recurse.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.step(chain[-1].left)
        for link in reversed(chain):
            value = operate(OPERATORS[type(link.op)], value, self.step(link.right))
        return value

    def on_unaryop(self, node: ast.UnaryOp) -> Value:
        operand = self.step(node.operand)
        return (
            number(bool, ~truth(operand))
            if isinstance(node.op, ast.Not)
            else operate(OPERATORS[type(node.op)], operand)
        )

    def choose(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value], *nodes: ast.AST
    ) -> Value:
        """Branch on `condition`. If `nodes` assign variables, merge those too."""
        if not assigned_in(*nodes):
            return either(condition, then, otherwise)
        frame, before = self.frame, self.frame.variables

        def side(run: Callable[[], Value]) -> Value:
            frame.variables = Variables(before)
            return narrow(run()), frame.variables

        value, frame.variables = branch(truth(condition), lambda: side(then), lambda: side(otherwise))
        return value

    def on_ifexp(self, node: ast.IfExp) -> Value:
        test = number(bool, self.test(node.test))
        return self.choose(test, lambda: self.step(node.body), lambda: self.step(node.orelse), node.body, node.orelse)

    def test(self, node: ast.expr) -> Any:
        """Evaluate only the truth of `node`, so that `a and b` needs no common type."""
        if isinstance(node, ast.BoolOp):
            return truth(self._short_circuit(node.op, node.values, lambda each: number(bool, self.test(each))))
        return truth(self.step(node))

    def on_boolop(self, node: ast.BoolOp) -> Value:
        return self._short_circuit(node.op, node.values, self.evaluate)

    def _short_circuit(self, op: ast.boolop, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Value]) -> Value:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        sides = [lambda: self._short_circuit(op, nodes[1:], evaluate), lambda: first]
        then, otherwise = sides if isinstance(op, ast.And) else sides[::-1]
        return self.choose(first, then, otherwise, *nodes[1:])

    def on_compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, position: int) -> Value:
            op, right = node.ops[position], self.step(node.comparators[position])
            if type(op) in OPERATORS:
                result = operate(OPERATORS[type(op)], left, right)
            else:
                found = (
                    operators.identical(left, right)
                    if isinstance(op, ast.Is | ast.IsNot)
                    else operators.contains(right, left)
                )
                result = number(bool, ~truth(found)) if isinstance(op, ast.IsNot | ast.NotIn) else found
            if position + 1 == len(node.ops):
                return result
            return self.choose(
                result, lambda: chain(right, position + 1), lambda: result, *node.comparators[position + 1 :]
            )

        return chain(self.step(node.left), 0)

    def on_attribute(self, node: ast.Attribute) -> Value:
        return self.caller.attribute(self.evaluate(node.value), node.attr)

    def on_subscript(self, node: ast.Subscript) -> Value:
        return operate(operator.getitem, self.evaluate(node.value), self.evaluate(node.slice))

    def on_slice(self, node: ast.Slice) -> Value:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _items(self, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Value] | None = None) -> list[Value]:
        items: list[Value] = []
        for node in nodes:
            items += (
                iteration.items_of(self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else [(evaluate or self.evaluate)(node)]
            )
        return items

    def on_tuple(self, node: ast.Tuple) -> Value:
        return tuple(self._items(node.elts))

    def on_list(self, node: ast.List) -> Value:
        return new_container(self._items(node.elts))

    def on_set(self, node: ast.Set) -> Value:
        return frozenset(static(self._items(node.elts), "the items of a set"))

    def on_dict(self, node: ast.Dict) -> Value:
        result: dict[Any, Value] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result.update(
                {operators.static_key(self.evaluate(key)): self.evaluate(value)} if key else self.evaluate(value)
            )
        return new_container(result)

    def on_joinedstr(self, node: ast.JoinedStr) -> Value:
        return "".join(self.evaluate(part) for part in node.values)

    def on_formattedvalue(self, node: ast.FormattedValue) -> Value:
        value = self.evaluate(node.value)
        if not is_static(value):
            unsupported(ast.JoinedStr([]))
        convert: Callable[[Any], Any] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(
            node.conversion, lambda x: x
        )
        return operators.run_static(format, convert(value), self.evaluate(node.format_spec) if node.format_spec else "")

    def on_call(self, node: ast.Call) -> Value:
        function = self.evaluate(node.func)
        # These take a Python int of any size, so its 128 bits can stay.
        wide = (
            function is float
            or function is abs
            or (isinstance(function, BuiltinFunctionType) and function.__self__ is math)
        )
        arguments = self._items(node.args, self.step if wide else self.evaluate)
        keywords: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if not keyword.arg and not isinstance(value, dict):
                refuse("`**` needs a dict here", "pass the keywords one by one")
            keywords.update({keyword.arg: value} if keyword.arg else value)
        return self.caller.call(function, arguments, keywords)

    def _inside(self, target: ast.expr, item: Value) -> "Expressions":
        inner = Expressions(self.frame, self.caller, {**self.hidden, "": None})
        inner.assign(target, item, inner.hidden)
        return inner

    def _comprehend(self, generators: list[ast.comprehension]) -> Iterator["Expressions"]:
        """Yield a scope for each item of an unrolled comprehension."""
        if not generators:
            yield self
            return
        first = generators[0]
        for item in iteration.items_of(self.evaluate(first.iter)):
            inner = self._inside(first.target, item)
            if all(static(number(bool, inner.test(each)), "a comprehension's condition") for each in first.ifs):
                yield from inner._comprehend(generators[1:])

    def on_listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        return new_container([inner.evaluate(node.elt) for inner in self._comprehend(node.generators)])

    def on_dictcomp(self, node: ast.DictComp) -> Value:
        scopes = self._comprehend(node.generators)
        return new_container(
            {operators.static_key(inner.evaluate(node.key)): inner.evaluate(node.value) for inner in scopes}
        )

    def on_generatorexp(self, node: ast.GeneratorExp) -> Value:
        first = node.generators[0]
        if len(node.generators) > 1 or first.ifs:
            return self.on_listcomp(node)
        series = iteration.series_of(self.evaluate(first.iter))
        return iteration.lazily(lambda item: self._inside(first.target, item).evaluate(node.elt), series, Iterator)
