"""Which values need a derivative: those that depend on the inputs, and that the outputs depend on."""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

from hotloop.errors import CompileError
from hotloop.ir.expr import Expr, Var
from hotloop.ir.interface import Result
from hotloop.ir.program import (
    Block,
    Branch,
    Call,
    Foreign,
    HostFunction,
    Load,
    Loop,
    Routine,
    Rule,
    Statement,
    Store,
    memory_of,
    surely_apart,
    walk,
)
from hotloop.ir.types import MEMORY
from hotloop.transforms.marks import memories_of
from hotloop.transforms.rules import refuse_derivative, sources_of

# These give nothing, but unlike other such functions they do not change their arguments.
_ONLY_READ = ("print", "assign ", "assert", "save", "tofile", "write", "warn", "debug", "info", "error", "raise")


def _leaves(result: Result) -> list[Result]:
    return [leaf for item in result.items for leaf in _leaves(item)] if result.items else [result]


def _arguments(call: Call, form: str) -> list[Expr]:
    assert isinstance(call.target, HostFunction)
    return [call.arguments[leaf.positions[0]] for leaf in _leaves(call.target.arguments) if leaf.form == form]


def changed_by(call: Call) -> list[Expr]:
    """Return the memories of the arrays that a call may write."""
    target = call.target
    if not isinstance(target, HostFunction):
        writes = isinstance(target, Routine) or (isinstance(target, Foreign) and target.is_users)
        return [each for each in call.arguments if each.type is MEMORY and writes]
    gives = _leaves(target.returns)
    views = any(each.form == "array" and call.results[each.positions[0]].role == "joined" for each in gives)
    in_place = views or all(each.form in ("constant", "ignored") for each in gives)
    # A container keeps the array that it is given.
    keeps = bool(_arguments(call, "object")) and target.name != "shuffle" and not views
    writes = target.name == "callback" or (in_place and not keeps and not target.name.startswith(_ONLY_READ))
    return _arguments(call, "array") if writes and not target.is_pure else []


class Activity:
    """`active` holds variables and memories. The order of the statements plays no part."""

    def __init__(self, block: Block, inputs: Iterable[Expr], outputs: Iterable[Expr]) -> None:
        self._sources: dict[Expr, frozenset[Var]] = {}
        self._forward: dict[Hashable, list[Hashable]] = {}
        self._backward: dict[Hashable, list[Hashable]] = {}
        statements = list(walk(block))
        for statement in statements:
            match statement:
                case Load():
                    self._flow(memory_of(statement.buffer), statement.result)
                case Store():
                    self._flow(statement.value, memory_of(statement.buffer))
                case Branch():
                    for side in statement.blocks:
                        self._join(side.yields, statement.results)
                case Loop():
                    variables = [carry.variable for carry in statement.carries]
                    self._join([carry.initial for carry in statement.carries], variables)
                    self._join(statement.body.yields, variables)
                    self._join(variables, statement.defines)
                case Call():
                    self._call(statement)
        self._link_aliases(statements, inputs := list(inputs))
        self.varied = reach(inputs, self._forward)
        self.active = self.varied & reach(outputs, self._backward)
        for statement in statements:
            if isinstance(statement, Call) and statement in self.active:
                self._require_derivative(statement)
            elif isinstance(statement, Store) and not statement.value.type.is_float:
                if memory_of(statement.buffer) in self.active and self.is_active(statement.value):
                    refuse_derivative("a float that is stored as its bits, as a float16 is,", statement.at)

    def sources(self, root: Expr) -> frozenset[Var]:
        known, pending = self._sources, [root]
        while pending:
            node = pending[-1]
            if node in known:
                pending.pop()
            elif missing := [each for each in sources_of(node) if each not in known]:
                pending += missing
            else:
                own = node.variables if isinstance(node, Var) else frozenset()
                known[node] = own.union(*(known[each] for each in sources_of(node)))
        return known[root]

    def is_active(self, expr: Expr) -> bool:
        return not self.active.isdisjoint(self.sources(expr))

    def _edge(self, source: Hashable, target: Hashable) -> None:
        self._forward.setdefault(source, []).append(target)
        self._backward.setdefault(target, []).append(source)

    def _flow(self, value: Expr, target: Hashable) -> None:
        for each in self.sources(value):
            self._edge(each, target)

    def _link_aliases(self, statements: list[Statement], inputs: list[Expr]) -> None:
        """What is stored in one of the arrays from outside may be loaded from another."""
        own = {*inputs, *(x for each in statements for x in each.defines)}
        own.update(x.variable for each in statements if isinstance(each, Loop) for x in each.carries)
        loaded, stored = (
            {memory_of(x.buffer) for x in statements if isinstance(x, kind)} - own for kind in (Load, Store)
        )
        for source, target in itertools.product(stored, loaded):
            if not surely_apart(source, target):
                self._edge(source, target)

    def _join(self, values: Iterable[Expr], variables: Iterable[Var]) -> None:
        for value, variable in zip(values, variables, strict=True):
            self._flow(value, variable)
            for other in value.variables if variable.type is MEMORY else ():
                self._edge(variable, other)

    def _call(self, call: Call) -> None:
        if isinstance(call.target, Rule):
            inputs, outputs, _, captured = memories_of(call)
            given, changed = [*inputs, *captured], outputs
        else:
            given, changed = list(call.arguments), changed_by(call)
            changed += [each for each in call.results if each.type.is_float or each.type is MEMORY]
        if isinstance(call.target, HostFunction):
            objects = [each for each in _leaves(call.target.returns) if each.form == "object"]
            texts = {call.results[each.positions[0]] for each in objects if each.detail in (str, bytes)}
            changed = [each for each in changed if each not in texts]
            # What is put in an object may come out of it again, or out of one that holds it.
            given += [call.results[each.positions[0]] for each in objects]
            changed += [] if call.target.name.startswith(_ONLY_READ) else _arguments(call, "object")
        for each in given:
            self._flow(each, call)
        for each in changed:
            self._edge(call, each)

    def _require_derivative(self, call: Call) -> None:
        name = call.target.name
        if isinstance(call.target, HostFunction):
            objects = _arguments(call, "object")
            if any(self.sources(each) & self.varied for each in call.arguments if each not in objects):
                refuse_derivative(f"`{name}`", call.at)
        elif isinstance(call.target, Foreign) and call.target.is_users:
            if any(self.sources(each) & self.varied for each in call.arguments):
                refuse_derivative(f"`{name}`", call.at)
        elif isinstance(call.target, Rule) and any(each in self.varied for each in memories_of(call)[3]):
            problem = f"`{name}` has a custom derivative, but also depends on a value that it is not given"
            raise CompileError(problem, "pass that value as an argument", call.at)


def reach(start: Iterable[Any], edges: dict[Any, list[Any]]) -> set[Any]:
    seen, pending = set[Any](), list(start)
    while pending:
        each = pending.pop()
        if each not in seen:
            seen.add(each)
            pending += edges.get(each, ())
    return seen
