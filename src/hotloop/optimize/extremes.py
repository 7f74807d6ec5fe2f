"""Recognising a running maximum or minimum, and what is noted each time that a term beats it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, Expr, Var, all_of, conjuncts, select
from hotloop.ir.program import Block, Carry, Loop, identity
from hotloop.ir.summary import summarize
from hotloop.ir.types import BOOL

# Whether its first operand beats its second.
Order = Callable[[Expr, Expr], Expr]


def order_of(node: Expr) -> Order | None:
    """Return the order by which `node` keeps its first operand unless its second beats it."""
    if node.op is ops.LARGER or (node.op is ops.MAXIMUM and not node.type.is_float):
        return Expr.__gt__
    return Expr.__lt__ if node.op is ops.SMALLER or (node.op is ops.MINIMUM and not node.type.is_float) else None


class Record(NamedTuple):
    """`terms` has what each of the carries becomes when the term of the `best` one beats it."""

    best: int
    beats: Order
    terms: dict[int, Expr]


def records_of(loop: Loop) -> list[Record]:
    """Return the running extremes that nothing in the loop reads, nor what is noted with them."""
    carries, yields, found = loop.carries, loop.body.yields, []
    for best, (carry, following) in enumerate(zip(carries, yields, strict=True)):
        if (beats := order_of(following)) is None or following.operands[0] is not carry.variable:
            continue
        terms = {best: following.operands[1]}
        for other, value in enumerate(yields):
            if value.op is ops.SELECT and value.operands[::2] == (
                beats(terms[best], carry.variable),
                carries[other].variable,
            ):
                terms[other] = value.operands[1]
        others = [*terms.values(), loop.proceed, *(x for k, x in enumerate(yields) if k not in terms)]
        uses = [*(each.variables for each in others), *(summarize(each).uses for each in loop.body.statements)]
        if all(carries[k].variable not in each for k in terms for each in uses):
            found.append(Record(best, beats, terms))
    return found


def update_of(value: Expr, variable: Var) -> tuple[frozenset[Expr], Expr] | None:
    """Return the conditions under which `value` is not `variable`, and what it is then."""
    if (beats := order_of(value)) and value.operands[0] is variable:
        return frozenset((beats(value.operands[1], variable),)), value.operands[1]
    if value.type is BOOL and value.op in (ops.AND, ops.OR) and variable in value.operands:
        other = value.operands[value.operands[0] is variable]
        return (frozenset(conjuncts(other)), TRUE) if value.op is ops.OR else (frozenset(conjuncts(~other)), FALSE)
    if value.op is not ops.SELECT or variable not in value.operands[1:]:
        return None
    condition, a, b = value.operands
    tests, new = (frozenset(conjuncts(condition)), a) if b is variable else (frozenset(conjuncts(~condition)), b)
    if variable not in new.variables:
        return tests, new
    inner = update_of(new, variable)
    return inner and (tests | inner[0], inner[1])


def without_guards(loop: Loop) -> Loop | None:
    """Turn `if wanted and term > best` into `if (term if wanted else -inf) > best`, a plain running extreme."""
    updates = [update_of(value, x.variable) for x, value in zip(loop.carries, loop.body.yields, strict=True)]
    for best, update in zip(loop.carries, updates, strict=True):
        tests, term = update or (frozenset(), FALSE)
        for beats, op in ((Expr.__gt__, ops.LARGER), (Expr.__lt__, ops.SMALLER)) if len(tests) > 1 else ():
            guards = sorted(tests - {beats(term, best.variable)}, key=lambda each: each.serial)
            if (
                len(guards) == len(tests)
                or term.type is BOOL
                or any(best.variable in x.variables for x in (*guards, term))
            ):
                continue
            term = select(all_of(guards), term, identity(op, term.type))
            yields = [
                select(beats(term, best.variable), term if x is best else each[1], x.variable)
                if each and each[0] == tests
                else old
                for x, each, old in zip(loop.carries, updates, loop.body.yields, strict=True)
            ]
            return replace(loop, body=Block(loop.body.statements, tuple(yields)))
    return None


def flag_after(loop: Loop, flag: Carry, following: Expr) -> Expr | None:
    """If a flag only tells whether some term beat a running extreme, return its last value, by that extreme's.

    The type of `max(0.0, ...)` over NumPy's floats is such a flag.
    """
    for carry, value in zip(loop.carries, loop.body.yields, strict=True):
        for beats in (Expr.__gt__, Expr.__lt__):
            for noted in (Expr.__or__, lambda flag, wins: flag & ~wins):
                chain = _Chain(loop, carry.variable, beats)
                if value is not carry.variable and chain.flag_at(value, flag.variable, noted) is following:
                    return noted(flag.initial, beats(carry.result, carry.initial))
    return None


class _Chain:
    """The steps by which one iteration of `loop` improves on `start`."""

    def __init__(self, loop: Loop, start: Var, beats: Order) -> None:
        self.loop, self.start, self.beats = loop, start, beats

    def steps(self, value: Expr) -> list[Expr] | None:
        """Return the tests of whether each step won, if `value` comes from `start` by such steps alone."""
        wins: list[Expr] = []
        while value is not self.start:
            if order_of(value) is self.beats:
                value, challenger = value.operands
            elif (before := self.before_inner_loop(value)) is not None:
                value, challenger = before, value
            else:
                return None
            wins.append(self.beats(challenger, value))
        return wins[::-1]

    def before_inner_loop(self, result: Expr) -> Expr | None:
        for inner in (each for each in self.loop.body.statements if isinstance(each, Loop)):
            for carry, value in zip(inner.carries, inner.body.yields, strict=True):
                if carry.result is result and _Chain(inner, carry.variable, self.beats).steps(value) is not None:
                    return carry.initial
        return None

    def flag_at(self, value: Expr, flag: Expr, noted: Callable[[Expr, Expr], Expr]) -> Expr | None:
        wins = self.steps(value)
        return None if wins is None else functools.reduce(noted, wins, flag)
