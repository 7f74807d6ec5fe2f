"""The evaluator's expressions."""

import ast
import functools
import itertools
import math
import operator
from collections import ChainMap
from collections.abc import Callable, MutableMapping
from types import BuiltinFunctionType, GeneratorType
from typing import Any

from hotloop.frontend import builtins, iteration, operators
from hotloop.frontend.builder import Catch, current, refuse
from hotloop.frontend.calls import Caller
from hotloop.frontend.control import branch, distribute
from hotloop.frontend.functions import Frame, Function, unsupported
from hotloop.frontend.iteration import Iterable, Step
from hotloop.frontend.joins import Variables
from hotloop.frontend.lessons import Level
from hotloop.frontend.liveness import assigned_in
from hotloop.frontend.objects import containers, instances, text
from hotloop.frontend.operators import either, operate, truth
from hotloop.frontend.source import Definition
from hotloop.frontend.values import (
    UNBOUND,
    Value,
    as_index,
    bound,
    is_static,
    narrow,
    new_container,
    number,
    usable,
)
from hotloop.ir.expr import TRUE, Expr

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}  # fmt: skip


class Expressions:
    def __init__(self, frame: Frame, caller: Caller, hidden: MutableMapping[str, Value] | None = None) -> None:
        self.frame, self.caller = frame, caller
        # The variables of the comprehensions that are being evaluated.
        self.hidden = {} if hidden is None else hidden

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
        frame = self.frame
        if name in frame.liveness.globals:
            return usable(current().inputs.read_global(frame.function.home.namespace, name))
        if name not in frame.names:
            return usable(frame.function.outer.lookup(name))
        value = frame.cells[name].value if name in frame.cells else frame.variables.get(name, UNBOUND)
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        return bound(usable(value), UnboundLocalError(message))

    def rebind(self, name: str, value: Value) -> None:
        frame = self.frame
        if name in frame.cells:
            frame.cells[name].change(None, (value,))
        elif name in frame.names:
            frame.variables[name] = value
        elif value is UNBOUND:
            unsupported(ast.Delete([]))
        elif name in frame.liveness.globals:
            current().inputs.write_global(frame.function.home.namespace, name, value)
        else:
            frame.function.outer.rebind(name, value)

    def encloses(self, name: str) -> bool:
        frame = self.frame
        inner = name in self.hidden or name in frame.names
        return inner or (name not in frame.liveness.globals and frame.function.outer.encloses(name))

    def assign(self, target: ast.expr, value: Value, into: MutableMapping[str, Value] | None = None) -> None:
        match target:
            case ast.Name(name):
                (self.rebind if into is None else into.__setitem__)(name, narrow(value))
            case ast.Subscript():
                operate(operator.setitem, self.evaluate(target.value), self.evaluate(target.slice), value)
            case ast.Attribute():
                instances.assign(self.evaluate(target.value), self.mangled(target.attr), value)
            case ast.Tuple(targets) | ast.List(targets):
                for each, item in self.unpacked(targets, value):
                    self.assign(each, item, into)

    def unpacked(self, targets: list[ast.expr], value: Value) -> list[tuple[ast.expr, Value]]:
        plain = (each.value if isinstance(each, ast.Starred) else each for each in targets)
        return list(zip(plain, self._unpack(targets, value), strict=True))

    def mangled(self, name: str) -> str:
        """Inside a class, `__name` stands for `_Class__name`."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        scopes = self.frame.function.home.code.co_qualname.split(".")
        classes = [a for a, b in itertools.pairwise(scopes) if "<locals>" not in (a, b)]
        return f"_{classes[-1].lstrip('_')}{name}" if classes else name

    def _unpack(self, targets: list[ast.expr], value: Value) -> Value:
        star = next((k for k, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
        if star is None:
            return containers.unpack(value, len(targets))
        items, after = containers.collect(value), len(targets) - star - 1
        length = as_index(current().caller.call(len, [items], {}))
        current().check(length >= len(targets) - 1, ValueError, "not enough values to unpack")
        places = [*range(star), slice(star, -after or None), *range(-after, 0)]
        return tuple(operate(operator.getitem, items, place) for place in places)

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
        region = self.frame.region if is_static(defaults) and not self.hidden else current().region
        attributes = instances.Instance(instances.Attributes).born(current().at)
        attributes.attributes["__name__"] = getattr(node, "name", "<lambda>")
        home = self.frame.function.home
        return Function(node, home, self, lambda name: defaults.get(name, UNBOUND), region, attributes)

    on_lambda = define

    def on_constant(self, node: ast.Constant) -> Value:
        return node.value

    def on_name(self, node: ast.Name) -> Value:
        return self.lookup(node.id)

    def on_namedexpr(self, node: ast.NamedExpr) -> Value:
        frame, name = self.frame, node.target.id
        self.assign(node.target, value := self.evaluate(node.value))
        if frame.midway and name in frame.liveness.captured and name in frame.variables:
            frame.midway.note(name, value, self.own_catches())
        return self.lookup(name)

    def own_catches(self) -> list[Catch]:
        """Return what catches the errors of the step that is being traced, in this function."""
        return current().catching[len(current().catching) - len(self.frame.handlers) :]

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
            op, other = node.ops[position], node.comparators[position]
            is_membership = isinstance(op, ast.In | ast.NotIn) and isinstance(other, ast.Set)
            right = tuple(self._items(other.elts)) if is_membership else self.step(other)  # type: ignore[attr-defined]
            if type(op) in OPERATORS:
                result = operate(OPERATORS[type(op)], left, right)
            else:
                is_identity = isinstance(op, ast.Is | ast.IsNot)
                found = (
                    operators.identical(left, right)
                    if is_identity
                    else operate(operator.contains, right, containers.as_key(left) if is_membership else left)
                )
                result = number(bool, ~truth(found)) if isinstance(op, ast.IsNot | ast.NotIn) else found
            if position + 1 == len(node.ops):
                return result
            return self.choose(
                result, lambda: chain(right, position + 1), lambda: result, *node.comparators[position + 1 :]
            )

        return chain(self.step(node.left), 0)

    def on_attribute(self, node: ast.Attribute) -> Value:
        return self.caller.attribute(self.evaluate(node.value), self.mangled(node.attr))

    def on_subscript(self, node: ast.Subscript) -> Value:
        return operate(operator.getitem, self.evaluate(node.value), self.evaluate(node.slice))

    def on_slice(self, node: ast.Slice) -> Value:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _items(self, nodes: list[ast.expr]) -> list[Value]:
        items: list[Value] = []
        for node in nodes:
            items += (
                iteration.items_of(self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else [self.evaluate(node)]
            )
        return items

    def on_tuple(self, node: ast.Tuple) -> Value:
        return tuple(self._items(node.elts))

    def on_list(self, node: ast.List) -> Value:
        if not any(isinstance(each, ast.Starred) for each in node.elts):
            return new_container(self._items(node.elts))
        return self._filled(new_container([]), node.elts, "append", "extend")

    def on_set(self, node: ast.Set) -> Value:
        return self._filled(containers.filled(set), node.elts, "add", "update")

    def _filled(self, result: Value, nodes: list[ast.expr], one: str, many: str) -> Value:
        for node in nodes:
            name, item = (many, node.value) if isinstance(node, ast.Starred) else (one, node)
            containers.invoke(result, name, self.evaluate(item))
        return result

    def on_dict(self, node: ast.Dict) -> Value:
        result = new_container({})
        for key, value in zip(node.keys, node.values, strict=True):
            arguments = map(self.evaluate, (key, value) if key else (value,))
            containers.invoke(result, "__setitem__" if key else "update", *arguments)
        return result

    def piece(self, node: ast.expr) -> tuple[Value, Callable[[Any], str] | None, Value]:
        """Return a part of an f-string, with its conversion and format."""
        if not isinstance(node, ast.FormattedValue):
            return self.evaluate(node), None, ""
        convert: dict[int, Any] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}
        value = self.evaluate(node.value)
        return value, convert.get(node.conversion), self.evaluate(node.format_spec) if node.format_spec else ""

    def on_joinedstr(self, node: ast.JoinedStr) -> Value:
        return text.formatted([self.piece(part) for part in node.values])

    def on_call(self, node: ast.Call) -> Value:
        function = self.evaluate(node.func)
        if function is super and not node.args:
            signature = self.frame.function.definition.args
            return instances.Super(
                self.lookup("__class__"), self.lookup([*signature.posonlyargs, *signature.args][0].arg)
            )
        # These take a Python int of any size, so its 128 bits can stay.
        wide = (
            function is float
            or function is abs
            or (isinstance(function, BuiltinFunctionType) and function.__self__ is math)
        )
        evaluate = self.step if wide else self.evaluate
        # A plain argument goes in a tuple, so that only a starred one has a call for each of its types.
        given = [self.evaluate(x.value) if isinstance(x, ast.Starred) else (evaluate(x),) for x in node.args]
        keywords: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if not keyword.arg and not isinstance(value, dict):
                current().lessons.require(getattr(value, "sites", ()), Level.PINNED)
                refuse("`**` needs a dict here", "pass the keywords one by one")
            for name, each in ({keyword.arg: value} if keyword.arg else value).items():
                if name in keywords:
                    current().fail(TypeError(f"got multiple values for keyword argument '{name}'"))
                keywords[name] = each

        def call(*iterables: Value) -> Value:
            groups = list(map(iteration.series_of, iterables))
            if function is zip and len(groups) == 1 and not groups[0].count.is_constant:
                groups[0].region = current().region
                return builtins.transposed(iteration.series_of(containers.collect(groups[0])), **keywords)
            return iteration.spread(groups, lambda arguments: self.caller.call(function, arguments, keywords))

        return distribute(call, *given)

    def _comprehend(self, generators: list[ast.comprehension], element: Callable[["Expressions"], Value]) -> Iterable:
        """All passes share one scope, so that a function made in an early one sees the last values, as in Python."""
        source = iteration.iterable_of(self.evaluate(generators[0].iter))
        scope = Expressions(self.frame, self.caller, ChainMap({"": None}, self.hidden))
        return scope._passes(source, generators, element)

    def _passes(
        self, source: Iterable, generators: list[ast.comprehension], element: Callable[["Expressions"], Value]
    ) -> Iterable:
        first, *rest = generators

        def item_for(item: Value) -> Value:
            self.assign(first.target, item, self.hidden)
            return element(self)

        def visit(step: Step, item: Value, state: Value) -> tuple[Value, Expr]:
            def advance() -> tuple[Value, Expr]:
                if not rest:
                    return step(element(self), state)
                inner = self._passes(iteration.iterable_of(self.evaluate(rest[0].iter)), rest, element)
                return iteration.run_nested(inner, state, step)

            self.assign(first.target, item, self.hidden)
            wanted = self.test(ast.BoolOp(ast.And(), first.ifs)) if first.ifs else TRUE
            return iteration.step_if(wanted, advance, state, TRUE)

        if not rest and not first.ifs:
            return iteration.lazily(item_for, source)
        return iteration.stream(
            lambda state, step: iteration.run_over(source, state, functools.partial(visit, step)), GeneratorType, source
        )

    def on_generatorexp(self, node: ast.GeneratorExp | ast.ListComp | ast.SetComp) -> Value:
        if isinstance(node.elt, ast.Starred):
            return self._flattened(node.generators, node.elt.value)
        return self._comprehend(node.generators, lambda inner: inner.evaluate(node.elt))

    def _flattened(self, generators: list[ast.comprehension], items: ast.expr) -> Value:
        """Python 3.15 unpacks inside a comprehension."""
        innermost = ast.comprehension(ast.Name("$item", ast.Store()), items, [], 0)
        return self._comprehend([*generators, innermost], lambda inner: inner.lookup("$item"))

    def on_listcomp(self, node: ast.ListComp) -> Value:
        return containers.collect(self.on_generatorexp(node))

    def on_setcomp(self, node: ast.SetComp) -> Value:
        return containers.filled(set, self.on_generatorexp(node))

    def on_dictcomp(self, node: ast.DictComp) -> Value:
        if node.value is None:
            method = ast.copy_location(ast.Attribute(node.key, "items", ast.Load()), node)
            items = ast.copy_location(ast.Call(method, [], []), node)
            return containers.make_dict(self._flattened(node.generators, items))
        pairs = self._comprehend(node.generators, lambda inner: (inner.evaluate(node.key), inner.evaluate(node.value)))
        return containers.make_dict(pairs)
