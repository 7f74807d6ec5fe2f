"""The evaluator's `match`. A pattern is a chain of the tests that an `if` could make."""

import ast
import functools
import operator
from collections.abc import Callable, Sequence

from hotloop.frontend.builder import current
from hotloop.frontend.control import branch, distribute
from hotloop.frontend.joins import Variables
from hotloop.frontend.liveness import assigned_in
from hotloop.frontend.objects import containers, hosts, protocols
from hotloop.frontend.objects.forms import BOOLEAN
from hotloop.frontend.operators import either, identical, operate, truth
from hotloop.frontend.statements import TEST, Statements
from hotloop.frontend.values import UNBOUND, Value, as_scalar, bound, number, python_type, static
from hotloop.ir.expr import Expr

# Whether a pattern matched, and what each of its case's names captured.
Outcome = tuple[Value, Variables]
Step = Callable[[Variables], Outcome]
# With one positional pattern, these match the subject itself.
_WHOLE = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)
# The flags of a type by which CPython tells which patterns it can match.
_SEQUENCE, _MAPPING = 1 << 5, 1 << 6


def _has_flag(subject: Value, flag: int) -> Value:
    if protocols.is_unknown(subject):
        return hosts.call("match", lambda thing: bool(type(thing).__flags__ & flag), [subject], BOOLEAN)
    return bool(python_type(subject).__flags__ & flag)


def _call(function: Value, *arguments: Value) -> Value:
    return current().caller.call(function, list(arguments), {})


def _test(condition: Callable[[], Value]) -> Step:
    return lambda captured: (number(bool, truth(condition())), captured)


def _capture(name: str | None, value: Callable[[], Value]) -> Step:
    return lambda captured: (True, Variables({**captured, name: value()}) if name else captured)


def _until(decisive: bool, steps: Sequence[Step], captured: Variables) -> Outcome:
    """Take the steps in order, up to the first whose answer is `decisive`."""
    matched, captured = outcome = steps[0](captured)
    if len(steps) == 1:
        return outcome
    sides = [lambda: (decisive, captured), lambda: _until(decisive, steps[1:], captured)]
    return either(matched, *(sides if decisive else sides[::-1]))  # type: ignore[no-any-return]


class Patterns(Statements):
    def on_match(self, node: ast.Match) -> None:
        subject = self.evaluate(node.subject)

        def from_case(position: int) -> None:
            if position < len(node.cases):
                case = node.cases[position]
                applies = self._applies(case, subject)
                self.fork(applies, lambda: self.block(case.body), lambda: after(position), lambda: node)

        def after(position: int) -> None:
            """The case may have bound names, and its guard may have raised."""
            self.unless_left(lambda: self.guarded(lambda: from_case(position + 1), node), lambda: node)

        from_case(0)

    def _applies(self, case: ast.match_case, subject: Value) -> Expr:
        """Names are bound once the whole pattern has matched, and stay so even if the guard then fails."""
        names = sorted(assigned_in(case.pattern))
        matched, captured = self._step(case.pattern, lambda: subject)(Variables(dict.fromkeys(names, UNBOUND)))

        def bind() -> None:
            for name in names:
                self.rebind(name, bound(captured[name], UnboundLocalError(name)))
            self.frame.variables[TEST] = number(bool, self.passes(case.guard)) if case.guard else True

        before = Variables({**self.frame.variables, TEST: False})
        self.frame.variables = branch(truth(matched), lambda: self.side(before, bind, None), lambda: before)
        return as_scalar(self.frame.variables.pop(TEST)).expr

    def _step(self, pattern: ast.pattern, subject: Callable[[], Value]) -> Step:
        def step(captured: Variables) -> Outcome:
            return distribute(lambda each: _until(False, self._steps(pattern, each), captured), subject())  # type: ignore[no-any-return]

        return step

    def _steps(self, pattern: ast.pattern, subject: Value) -> list[Step]:
        """Return the steps that must all succeed."""

        def is_a(kind: Value) -> Step:
            return _test(lambda: _call(isinstance, subject, kind))

        def item(inner: ast.pattern, key: Value) -> Step:
            return self._step(inner, lambda: operate(operator.getitem, subject, key))

        match pattern:
            case ast.MatchValue(node):
                return [_test(lambda: operate(operator.eq, subject, self.evaluate(node)))]
            case ast.MatchSingleton(value):
                return [_test(lambda: identical(subject, value))]
            case ast.MatchAs(inner, name):
                return [*(self._steps(inner, subject) if inner else ()), _capture(name, lambda: subject)]
            case ast.MatchOr(options):
                return [functools.partial(_until, True, [self._step(each, lambda: subject) for each in options])]
            case ast.MatchSequence(parts):
                star = next((k for k, each in enumerate(parts) if isinstance(each, ast.MatchStar)), len(parts))
                compare, least = (operator.ge, len(parts) - 1) if star < len(parts) else (operator.eq, len(parts))
                middle = slice(star, star - least or None)
                return [
                    _test(lambda: _has_flag(subject, _SEQUENCE)),
                    _test(lambda: operate(compare, _call(len, subject), least)),
                    *(
                        _capture(each.name, lambda: operate(operator.getitem, containers.collect(subject), middle))
                        if isinstance(each, ast.MatchStar)
                        else item(each, k if k < star else k - len(parts))
                        for k, each in enumerate(parts)
                    ),
                ]
            case ast.MatchMapping(nodes, parts, rest):
                keys = [self.evaluate(each) for each in nodes]
                present = [_test(functools.partial(operate, operator.contains, subject, key)) for key in keys]
                return [
                    _test(lambda: _has_flag(subject, _MAPPING)),
                    *present,
                    *map(item, parts, keys),
                    _capture(rest, lambda: _without(subject, keys)),
                ]
        assert isinstance(pattern, ast.MatchClass)
        kind = self.evaluate(pattern.cls)
        return [is_a(kind), lambda captured: _until(False, self._attributes(pattern, kind, subject), captured)]

    def _attributes(self, pattern: ast.MatchClass, kind: type, subject: Value) -> list[Step]:
        count, steps = len(pattern.patterns), [_test(lambda: True)]
        has_names = count and _call(hasattr, kind, "__match_args__")
        names = static(self.caller.attribute(kind, "__match_args__"), "`__match_args__`") if has_names else ()
        if count == 1 and not has_names and issubclass(kind, _WHOLE):
            steps, count = self._steps(pattern.patterns[0], subject), 0
        if count > len(names):
            problem = f"{kind.__name__}() accepts {len(names)} positional sub-patterns ({count} given)"
            current().fail(TypeError(problem))
        names = [*names[:count], *pattern.kwd_attrs]
        if len(set(names)) < len(names):
            current().fail(TypeError(f"{kind.__name__}() got multiple sub-patterns for an attribute"))
        steps += [_test(functools.partial(_call, hasattr, subject, name)) for name in names]
        for name, inner in zip(names, [*pattern.patterns[:count], *pattern.kwd_patterns], strict=True):
            steps.append(self._step(inner, functools.partial(self.caller.attribute, subject, name)))
        return steps


def _without(mapping: Value, keys: Sequence[Value]) -> Value:
    rest = _call(dict, mapping)
    for key in keys:
        operate(operator.delitem, rest, key)
    return rest
