"""Which variables of a function may still be read. Only those are merged and carried."""

import ast
import functools
from collections.abc import Iterator

from hotloop.frontend.source import Definition

Names = frozenset[str]
_NONE: Names = frozenset()
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def _read(*nodes: ast.AST | None) -> Names:
    found = (each for node in nodes if node for each in ast.walk(node))
    return frozenset(each.id for each in found if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store))


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes that are not inside an inner function or comprehension."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += () if isinstance(node, _SCOPES) else ast.iter_child_nodes(node)


def _assigned(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
        yield node.name
    elif isinstance(node, ast.MatchMapping) and node.rest:
        yield node.rest


def assigned_in(*nodes: ast.AST) -> Names:
    return frozenset(name for node in nodes for each in _in_scope(node) for name in _assigned(each))


def _only_sets_errors(item: ast.withitem) -> bool:
    """Whether this is `np.errstate`, which takes only keywords. `contextlib.suppress` takes none."""
    return isinstance(call := item.context_expr, ast.Call) and not call.args and bool(call.keywords)


class Liveness:
    def __init__(self, definition: Definition) -> None:
        body = definition.body if isinstance(definition.body, list) else [definition.body]
        own = [each for node in body for each in _in_scope(node)]
        self.globals = frozenset(name for each in own if isinstance(each, ast.Global) for name in each.names)
        outer = frozenset(name for each in own if isinstance(each, ast.Nonlocal) for name in each.names)
        self.is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in own)
        inner = [each for each in own if isinstance(each, _SCOPES)]
        within = [each for scope in inner for each in ast.walk(scope)]
        walrused = frozenset(
            each.target.id
            for scope in inner
            if not isinstance(scope, Definition)
            for each in ast.walk(scope)
            if isinstance(each, ast.NamedExpr)
        )
        # The variables that inner functions and comprehensions assign.
        self.shared = walrused.union(*(each.names for each in within if isinstance(each, ast.Nonlocal)))
        self.locals = (assigned_in(*body) | walrused) - self.globals - outer
        # An inner function may run at any time, so whatever it names stays alive. So may a handler.
        self.captured = _read(*inner)
        self.after: dict[ast.stmt, Names] = {}
        self.at_top: dict[ast.stmt, Names] = {}
        before = None
        while isinstance(definition, ast.FunctionDef) and before != self.captured:
            before = self.captured
            self._block(definition.body, _NONE, _NONE, _NONE)

    def _block(self, statements: list[ast.stmt], live: Names, on_break: Names, on_continue: Names) -> Names:
        for statement in reversed(statements):
            self.after[statement] = live | self.captured
            live = self._statement(statement, live, on_break, on_continue)
        return live

    def _statement(self, node: ast.stmt, live: Names, on_break: Names, on_continue: Names) -> Names:
        match node:
            case ast.Break():
                return on_break
            case ast.Continue():
                return on_continue
            case ast.Return() | ast.Raise():
                return _read(node)
            case ast.If():
                sides = [self._block(side, live, on_break, on_continue) for side in (node.body, node.orelse)]
                return _read(node.test).union(*sides)
            case ast.Match():
                rest = live
                for case in reversed(node.cases):
                    inside = self._block(case.body, live, on_break, on_continue) | _read(case.guard)
                    rest |= inside - assigned_in(case.pattern) | _read(case.pattern)
                return rest | _read(node.subject)
            case ast.For() | ast.While():
                target = node.target if isinstance(node, ast.For) else None
                top = self._block(node.orelse, live, on_break, on_continue) | _read(getattr(node, "test", target))
                top |= self.at_top.get(node, _NONE)
                while True:
                    inside = self._block(node.body, top, live, top) - assigned_in(*filter(None, [target]))
                    if inside <= top:
                        self.at_top[node] = top | self.captured
                        return top | _read(getattr(node, "iter", None))
                    top |= inside
            case ast.With():
                # `contextlib.suppress` is a handler that goes straight on.
                self.captured |= _NONE if all(map(_only_sets_errors, node.items)) else live
                return self._block(node.body, live, on_break, on_continue) | _read(*node.items)
            case ast.Try():
                if node.finalbody:
                    # It also runs on the way to where a `break` or `continue` leads.
                    live = self._block(node.finalbody, live | on_break | on_continue, on_break, on_continue)
                for handler in node.handlers:
                    # A `try` inside the handler adds to `captured` too, so this must come before that is read.
                    handled = self._block(handler.body, live, on_break, on_continue)
                    self.captured |= handled | _read(handler.type)
                self.captured |= _read(*node.finalbody)
                return self._block(node.body + node.orelse, live, on_break, on_continue)
            case ast.Assign():
                return live - assigned_in(*node.targets) | _read(node)
        return live | _read(node) | assigned_in(node)


@functools.lru_cache(maxsize=256)
def liveness_of(definition: Definition) -> Liveness:
    return Liveness(definition)
