"""Branches and loops that are decided at run time."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.frontend.builder import Catch, NeedsUnrolling, Raises, Region, current
from hotloop.frontend.joins import ABSENT, join, same_value
from hotloop.frontend.lessons import Level
from hotloop.frontend.values import UNBOUND, Array, Mixed, Snapshot, Value, alternatives_of, narrow
from hotloop.ir.expr import TRUE, Expr, Var, constant, select
from hotloop.ir.program import Block, Branch, Carry, Loop, Statement, counter
from hotloop.ir.summary import is_cheap, summarize
from hotloop.ir.symbolic import LARGEST_EXTENT
from hotloop.ir.types import BOOL, MEMORY

# The first few take arrays that have had one length to keep it, so that their stages fuse without broadcasting.
_MOST_TRACES_OF_A_LOOP, _HOPEFUL_TRACES = 10, 3
_MOST_RESHAPING_PASSES = 16
# Past this, unrolling only to bind a variable costs seconds of compiling.
_MOST_UNROLLED_STATEMENTS = 1500


def _variable(name: str, model: Expr) -> Var:
    bounds = (constant(0), constant(LARGEST_EXTENT)) if name == "extent" else ()
    return Var(name, model.type, *bounds)


class _Side(NamedTuple):
    statements: list[Statement]
    value: Value
    region: Region


def _side(condition: Expr, run: Callable[[], Value]) -> _Side:
    with current().nested(condition) as statements:
        region = current().region
        try:
            return _Side(statements, narrow(run()), region)
        except Raises:
            return _Side(statements, ABSENT, region)


def branch(condition: Expr, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Trace both functions, and return the value of the one that `condition` picks at run time."""
    if condition.is_constant:
        return then() if condition.value else otherwise()
    builder, at, start = current(), current().at, Var("start", BOOL).serial
    a, b = _side(condition, then), _side(~condition, otherwise)
    if a.value is not ABSENT and b.value is not ABSENT:
        return _merge(Branch(at, condition, Block(), Block()), (a, b), start)
    # One side always raises, so the other needs no branch around it.
    raising, rest = (a, b) if a.value is ABSENT else (b, a)
    builder.emit(Branch(at, condition if raising is a else ~condition, Block(tuple(raising.statements)), Block()))
    return _adopted(rest)


def tentatively(run: Callable[[], Value]) -> Value:
    """Trace `run`. If it is refused, the objects that it has changed are as they were."""
    return _adopted(_side(TRUE, run))


def _adopted(side: _Side) -> Value:
    current().adopt(side.statements, side.region)
    if side.value is ABSENT:
        raise Raises
    return side.value


def attempt(
    kinds: tuple[type[BaseException], ...],
    remember: Callable[[Value], None] | None,
    body: Callable[[], Value],
    instead: Callable[[], Value],
) -> Value:
    """Return the value of `body`, or that of `instead` if `body` raises one of `kinds` at run time."""
    builder, at = current(), current().at
    catch = Catch(kinds, remember, builder.loop_depth, builder.region)
    builder.catching.append(catch)
    try:
        tried = _side(TRUE, body)
    finally:
        builder.catching.pop()
    if not catch.caught:
        return _adopted(tried)
    for changed, caught in catch.changed:
        # The handler would not see a change that was made before the exception.
        if changed.region.home.is_open and caught < catch.caught:
            changed.outgrow(Level.LIVE)
    return _merge(Branch(at, None, Block(), Block(), catches=kinds), (tried, _side(TRUE, instead)), 0)


def _merge(branch: Branch, sides: tuple[_Side, _Side], start: int) -> Value:
    """Emit `branch` with these sides, and return their merged value. Objects that either changed are merged too."""
    inner = {variable for side in sides for statement in side.statements for variable in statement.defines}
    results: dict[tuple[Expr, ...], Var] = {}

    def slot(name: str, exprs: list[Expr | None], *, selects: bool = True) -> Expr:
        given = [expr for expr in exprs if expr is not None]
        if all(expr.variables.isdisjoint(inner) for expr in given):
            if given[0] is given[-1]:
                return given[0]
            if selects and branch.condition is not None and given[0].type is not MEMORY and is_cheap(given, start):
                return select(branch.condition, *given)
        yields = tuple(given[0].like(0) if expr is None else expr for expr in exprs)
        return results.setdefault(yields, _variable(name, given[0]))

    value = join([side.value for side in sides], slot)
    ending = [side.region for side in sides if side.value is not ABSENT]
    merged = []
    for key, old in {key: old for region in ending for key, old in region.before.items()}.items():
        states = [ABSENT if side.value is ABSENT else side.region.after.get(key, old) for side in sides]
        layout = _common_layout([state for state in states if state is not ABSENT])
        own_slot = functools.partial(slot, selects=not old.owner.is_growing)
        merged.append(Snapshot(old.owner, layout, join([x if x is ABSENT else x.parts for x in states], own_slot)))
    for owner, layout, parts in merged:
        owner.change(layout, parts)
    if results or any(side.statements for side in sides):
        then, otherwise = (Block(tuple(sides[k].statements), tuple(pair[k] for pair in results)) for k in (0, 1))
        current().emit(replace(branch, then=then, otherwise=otherwise, results=tuple(results.values())))
    return value


def _common_layout(states: list[Snapshot]) -> Hashable:
    if any(state.layout != states[0].layout for state in states):
        if current().will_restart:
            raise Raises
        states[0].owner.outgrow(states[0].owner.roomier)
    return states[0].layout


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
    # The objects that the body changes, as they were before the loop. Their parts are carried with the state.
    tracked: dict[int, Snapshot] = {}
    samples: list[tuple[Value, dict[int, Snapshot]]] = [(state, {})]

    def whole(value: Value, changed: dict[int, Snapshot]) -> Value:
        return value, *(changed.get(key, old).parts for key, old in tracked.items())

    def enter(value: Value, *states: tuple[Value, ...]) -> Value:
        for old, parts in zip(tracked.values(), states, strict=True):
            old.owner.change(old.layout, parts)
        return value

    size = 0
    for _ in range(_MOST_TRACES_OF_A_LOOP):
        header = Header([whole(*sample) for sample in samples], shares_extents=len(samples) <= _HOPEFUL_TRACES)
        position = counter(name, count)
        if builder.may_unroll and _becomes_an_array(header.value, is_small=size <= _MOST_UNROLLED_STATEMENTS):
            raise NeedsUnrolling("a number becomes an array in this loop", "start from an array of zeros", at)
        with builder.nested(loop=True) as statements:
            region = builder.region
            try:
                following, proceed = body(position, enter(*header.value))
            except Raises:
                following, proceed = enter(*header.value), TRUE
                for key in region.before.keys() - tracked.keys():
                    old = region.before.pop(key)
                    old.owner.restore(old.layout, old.parts)
        if builder.will_restart:
            # This trace goes on only to learn more, for which one pass of each loop is enough.
            builder.adopt([], region)
            return following
        shapes = [b.shape for a, b in _images(state, following) if a.shape != b.shape]
        # Extents that come from the data would only get longer formulas with every pass.
        if shapes and all(builder.assumptions.knows(n) for each in shapes for n in each) and _has_few_passes(count):
            raise NeedsUnrolling("an array changes its shape in this loop", "keep its shape", at)
        for key, new in region.after.items():
            _common_layout([region.before[key], new])
        yields = header.yields_for(whole(following, region.after)) if len(region.after) == len(tracked) else None
        if yields is not None:
            carries = tuple(Carry(v, initial, _variable(v.name, v)) for v, initial in header.initials.items())
            builder.emit(Loop(at, position, count, Block(tuple(statements), yields), carries, proceed))
            return enter(*header.rebuilt([carry.result for carry in carries]))
        tracked.update(region.before)
        size = sum(summarize(each).size for each in statements) * (count.value if count.is_constant else 1)
        samples.append((following, region.after))
    raise NeedsUnrolling(
        "a variable's type or number of dimensions keeps changing from one pass of this loop to the next",
        "give it its final type and dimensions before the loop",
        at,
    )


def _images(before: Value, after: Value) -> list[tuple[Array, Array]]:
    """Pair the arrays of two states that have several axes."""
    if isinstance(before, dict) and isinstance(after, dict):
        return [pair for key in before if key in after for pair in _images(before[key], after[key])]
    if isinstance(before, tuple) and isinstance(after, tuple):
        return [pair for each in zip(before, after, strict=False) for pair in _images(*each)]
    return [(before, after)] if isinstance(before, Array) and isinstance(after, Array) and before.ndim > 1 else []


def _has_few_passes(count: Expr) -> bool:
    """Unrolled, each pass has known shapes, and all can run as one pipeline. But each count is compiled anew."""
    # A `while` that this call does not enter has no passes either, but it cannot be unrolled.
    known = current().known(count) or None
    return known is not None and known <= _MOST_RESHAPING_PASSES and current().assumes(count <= _MOST_RESHAPING_PASSES)


def _becomes_an_array(state: Value, *, is_small: bool) -> bool:
    """A short sum of arrays that starts from 0 is one fused stage if it is unrolled, and many if it is not."""
    if isinstance(state, tuple | dict):
        parts = state.values() if isinstance(state, dict) else state
        return any(_becomes_an_array(each, is_small=is_small) for each in parts)
    return len({isinstance(x, Array) for _, x in alternatives_of(state) if is_small or x is not UNBOUND}) > 1


class Header:
    """A loop's state at the top of its body: a variable wherever the samples so far differ."""

    def __init__(self, samples: list[Value], *, shares_extents: bool = False) -> None:
        self.samples, self._shares_extents = samples, shares_extents
        self.initials: dict[Var, Expr] = {}
        self._extents: dict[tuple[Expr | None, ...], Var] = {}
        self._slots: list[Expr] = []
        self.value = join(samples, self._open)

    def fixed(self, sides: list[Expr | None]) -> Expr | None:
        first = sides[0]
        return first if all(side is None or side is first for side in sides) else None

    def _open(self, name: str, sides: list[Expr | None]) -> Expr:
        fixed = self.fixed(sides)
        if fixed is not None:
            return fixed
        variable = self._extents.get(tuple(sides)) if name == "extent" else None
        if variable is None or not current().assumptions.adopts(5):
            variable = _variable(name, next(side for side in sides if side is not None))
            self.initials[variable] = variable.like(0) if sides[0] is None else sides[0]
            if name == "extent" and self._shares_extents:
                self._extents[tuple(sides)] = variable
        self._slots.append(variable)
        return variable

    def rebuilt(self, variables: Sequence[Expr]) -> Value:
        remaining = map(dict[Expr, Expr](zip(self.initials, variables, strict=True)).__getitem__, self._slots)
        return join(self.samples, lambda _, sides: next(remaining) if (x := self.fixed(sides)) is None else x)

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
