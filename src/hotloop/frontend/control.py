"""Branches and loops that are decided at run time."""

from collections.abc import Callable, Sequence
from typing import Any

from hotloop.frontend.builder import NeedsUnrolling, Raises, current
from hotloop.frontend.joins import ABSENT, join, same_value
from hotloop.frontend.values import Array, Mixed, Value, narrow
from hotloop.ir.expr import TRUE, Expr, Var, constant, select
from hotloop.ir.program import Block, Branch, Carry, Loop, Statement, counter
from hotloop.ir.summary import is_cheap
from hotloop.ir.symbolic import LARGEST_EXTENT
from hotloop.ir.types import BOOL, MEMORY

_MOST_TRACES_OF_A_LOOP = 8


def _variable(name: str, model: Expr) -> Var:
    bounds = (constant(0), constant(LARGEST_EXTENT)) if name == "extent" else ()
    return Var(name, model.type, *bounds)


def _side(condition: Expr, run: Callable[[], Value]) -> tuple[list[Statement], Value]:
    with current().nested(condition) as statements:
        try:
            return statements, narrow(run())
        except Raises:
            return statements, ABSENT


def branch(condition: Expr, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Trace both functions, and return the value of the one that `condition` picks at run time."""
    if condition.is_constant:
        return then() if condition.value else otherwise()
    builder, at, start = current(), current().at, Var("start", BOOL).serial
    (first, a), (second, b) = _side(condition, then), _side(~condition, otherwise)
    if a is ABSENT or b is ABSENT:
        # One side always raises, so the other needs no branch around it.
        raising, rest, value = (first, second, b) if a is ABSENT else (second, first, a)
        builder.emit(Branch(at, condition if a is ABSENT else ~condition, Block(tuple(raising)), Block()))
        builder.statements += rest
        if value is ABSENT:
            raise Raises
        return value
    inner = {variable for statement in first + second for variable in statement.defines}
    results: dict[tuple[Expr, ...], Var] = {}

    def slot(name: str, sides: list[Expr | None]) -> Expr:
        given = [side for side in sides if side is not None]
        if all(side.variables.isdisjoint(inner) for side in given):
            if given[0] is given[-1]:
                return given[0]
            if given[0].type is not MEMORY and is_cheap(given, start):
                return select(condition, *given)
        yields = tuple(given[0].like(0) if side is None else side for side in sides)
        return results.setdefault(yields, _variable(name, given[0]))

    value = join([a, b], slot)
    if first or second or results:
        blocks = [Block(tuple(each), tuple(pair[k] for pair in results)) for k, each in enumerate((first, second))]
        builder.emit(Branch(at, condition, blocks[0], blocks[1], tuple(results.values())))
    return value


def choose(alternatives: Sequence[tuple[Expr, Value]], function: Callable[[Value], Value]) -> Value:
    (condition, value), *rest = alternatives
    return branch(condition, lambda: function(value), lambda: choose(rest, function)) if rest else function(value)


def distribute(function: Callable[..., Value], *arguments: Value) -> Value:
    """Call `function`, once for each alternative of each argument that has a mixed type."""
    for position, argument in enumerate(arguments):
        if isinstance(argument, Mixed):
            before, after = arguments[:position], arguments[position + 1 :]
            return choose(argument.alternatives, lambda each: distribute(function, *before, each, *after))  # noqa: B023
    return function(*arguments)


def loop(count: Expr, state: Value, body: Callable[[Expr, Value], tuple[Value, Expr]], name: str = "i") -> Value:
    """Run `body(counter, state)`, which gives the next state and whether to go on. Return the last state.

    The body is traced again, from a more general state, until the state that it gives fits the one that it got.
    """
    builder, at = current(), current().at
    samples = [state]
    for _ in range(_MOST_TRACES_OF_A_LOOP):
        header = _Header(samples)
        if builder.may_unroll and _becomes_an_array(header.value):
            raise NeedsUnrolling("a number becomes an array in this loop", "start from an array of zeros", at)
        position = counter(name, count)
        with builder.nested(loop=True) as statements:
            try:
                following, proceed = body(position, header.value)
            except Raises:
                following, proceed = header.value, TRUE
        if builder.will_restart:
            # This trace goes on only to learn more, for which one pass of each loop is enough.
            return following
        yields = header.yields_for(following)
        if yields is not None:
            carries = tuple(Carry(v, initial, _variable(v.name, v)) for v, initial in header.initials.items())
            builder.emit(Loop(at, position, count, Block(tuple(statements), yields), carries, proceed))
            return header.rebuilt([carry.result for carry in carries])
        samples.append(following)
    raise NeedsUnrolling(
        "a variable's type or number of dimensions keeps changing from one pass of this loop to the next",
        "give it its final type and dimensions before the loop",
        at,
    )


def _becomes_an_array(state: Value) -> bool:
    """A short sum of arrays that starts from 0 is one fused stage if it is unrolled, and many if it is not."""
    if isinstance(state, tuple | dict):
        return any(map(_becomes_an_array, state.values() if isinstance(state, dict) else state))
    return isinstance(state, Mixed) and len({isinstance(each, Array) for _, each in state.alternatives}) > 1


class _Header:
    """A loop's state at the top of its body: a variable wherever the samples so far differ."""

    def __init__(self, samples: list[Value]) -> None:
        self.samples = samples
        self.initials: dict[Var, Expr] = {}
        self.value = join(samples, self._open)

    @staticmethod
    def _fixed(sides: list[Expr | None]) -> Expr | None:
        first = sides[0]
        return first if all(side is None or side is first for side in sides) else None

    def _open(self, name: str, sides: list[Expr | None]) -> Expr:
        fixed = self._fixed(sides)
        if fixed is not None:
            return fixed
        variable = _variable(name, next(side for side in sides if side is not None))
        self.initials[variable] = variable.like(0) if sides[0] is None else sides[0]
        return variable

    def rebuilt(self, variables: list[Var]) -> Value:
        remaining = iter(variables)
        return join(self.samples, lambda _, sides: next(remaining) if (x := self._fixed(sides)) is None else x)

    def yields_for(self, following: Value) -> tuple[Expr, ...] | None:
        """Return the next value of each variable, or None if `following` does not fit this state."""
        yields: dict[Any, Expr] = {}
        fits = True

        def slot(name: str, sides: list[Expr | None]) -> Expr:
            nonlocal fits
            before, after = sides
            if before is None:
                fits = False
                return after  # type: ignore[return-value]
            if after is not None:
                fits &= yields.setdefault(before, after) is after and (before in self.initials or before is after)
            return before

        if not same_value(join([self.value, following], slot), self.value) or not fits:
            return None
        return tuple(yields.get(variable, variable) for variable in self.initials)
