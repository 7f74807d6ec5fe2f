"""Dependence analysis: which loops have iterations that can run in any order."""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import ONE, TRUE, Expr, Var, rewrite, substitute, terms_of
from hotloop.ir.program import Loop, Program, Statement, counter, memory_of, strides_of
from hotloop.ir.rewriter import transform
from hotloop.ir.summary import WORLD, Access, summarize
from hotloop.ir.symbolic import Assumptions, Prover, slope
from hotloop.ir.types import INDEX
from hotloop.optimize.reductions import as_combining_stores, find_reductions


def _in_iteration(access: Access, loop: Loop, position: Var) -> list[Expr]:
    """Return the access's index with `position` as the counter, and its own copies of the loop's other variables."""
    inner, memo = summarize(loop).inner, dict[Expr, Expr]({loop.counter: position})

    def copy(expr: Expr) -> Expr:
        for variable in sorted(expr.variables & inner, key=lambda each: each.serial):
            if variable not in memo:
                low, high = (None if bound is None else copy(bound) for bound in (variable.low, variable.high))
                memo[variable] = Var(variable.name, variable.type, low, high)
        return rewrite(expr, memo)

    return [copy(each) for each in access.index]


def differ(a: Sequence[Expr], b: Sequence[Expr], assumptions: Assumptions | None, facts: Sequence[Expr] = ()) -> bool:
    """Whether two indices of one buffer are provably different elements."""
    provers = Prover(facts), Prover(facts, assumptions)
    return any(prover.holds(i.differs(j)) for prover in provers for i, j in zip(a, b, strict=True))


def _same_grid(a: Expr, b: Expr) -> bool:
    """Whether different indices of two buffers are different bytes, as for one buffer, or two fields of a record."""
    if a is b or a.operands[2:] != b.operands[2:]:
        return a is b
    gap, spacing = a.operands[1] - b.operands[1], 0
    for terms, offset in map(terms_of, strides_of(a)):
        spacing = math.gcd(spacing, offset, *terms.values())
    return gap.is_constant and max(gap.value + a.type.size, b.type.size - gap.value) <= spacing


def _unwrapped(index: Expr, loop: Loop) -> Expr:
    """A periodic index that moves by ones comes back to no element within one period."""
    if index.op in (ops.WRAP, ops.REMAINDER):
        (position, period), inner = index.operands, summarize(loop).inner
        if slope(position, loop.counter, inner) in (ONE, -ONE) and inner.isdisjoint(period.variables):
            return position if Prover().nonnegative(period - loop.count) else index
    return index


def may_collide(a: Access, first: Loop, b: Access, second: Loop, assumptions: Assumptions | None = None) -> bool:
    """Whether `a` in one iteration of `first` and `b` in another iteration of `second` may touch one element.

    The loops have the same count, and may be the same loop.
    """
    inner_a, inner_b = summarize(first).inner, summarize(second).inner
    if (
        not _same_grid(a.buffer, b.buffer)
        or role(memory_of(a.buffer)) == "shared"
        or not inner_a.isdisjoint(a.buffer.variables)
    ):
        return True
    for i, j in zip(a.index, b.index, strict=True):
        if i is first.counter and j is second.counter:
            return False
    for i, j in zip(a.index, b.index, strict=True):
        rate = slope(_unwrapped(i, first), first.counter, inner_a)
        if rate is not None and rate.is_constant and rate.value and inner_b.isdisjoint(j.variables - {second.counter}):
            if substitute(j, {second.counter: first.counter}) is i:
                return False
    for (x, one), (y, other) in (((a, first), (b, second)), ((b, second), (a, first))):
        earlier = counter("earlier", first.count)
        before = _in_iteration(x, one, earlier)
        after = _in_iteration(y, other, Var("later", INDEX, earlier + 1, earlier.high))
        if not differ(before, after, assumptions, [first.count - 2]):
            return True
    return False


def collides_with_itself(loop: Loop, memory: Expr, assumptions: Assumptions | None = None) -> bool:
    accesses = list(summarize(loop).accesses[memory])
    pairs = ((a, b) for k, a in enumerate(accesses) for b in accesses[k:] if a.writes or b.writes)
    return any(may_collide(a, loop, b, loop, assumptions) for a, b in pairs)


def analyse(loop: Loop, aliases: Aliases, assumptions: Assumptions, excused: Container[Expr] = ()) -> Loop:
    """Return the loop marked as independent, or with the reason why it is not. No iterations meet in `excused`."""
    if loop.proceed is not TRUE:
        return replace(loop, obstacle="it may stop early")
    if WORLD in summarize(loop).written:
        return replace(loop, obstacle="it has a call or a `try` that must happen in order")
    new = find_reductions(loop, reorder_floats=not assumptions.strict)
    for carry in new.carries:
        if not carry.combine:
            return replace(loop, obstacle=f"`{carry.variable.name}` depends on its value in the iteration before")
    # The buffers that an iteration makes and swaps are no other iteration's.
    inner = summarize(loop).inner
    roots = (root for memory in summarize(loop).written & inner for root in aliases.roots(memory))
    keeps_its_own = not assumptions.device and all(role(root) == "fresh" and root in inner for root in roots)
    summary = summarize(new)
    for memory in [each for each in summary.accesses if each in summary.written]:
        if keeps_its_own and memory in summary.inner:
            continue
        name = "a temporary array" if role(memory) == "fresh" else f"`{getattr(memory, 'name', '?')}`"
        if role(memory) == "shared" or aliases.others_overlapping(memory, summary):
            return replace(loop, obstacle=f"{name} may overlap another array")
        if memory not in excused and collides_with_itself(new, memory, assumptions):
            combining = as_combining_stores(new, memory)
            if combining is None or (assumptions.strict and next(iter(summary.accesses[memory])).buffer.type.is_float):
                return replace(loop, obstacle=f"an iteration may use an element of {name} that another one writes")
            new = combining
    return replace(new, independent=True, obstacle="")


def find_independent_loops(program: Program) -> Program:
    def mark(statement: Statement) -> list[Statement]:
        if isinstance(statement, Loop) and not statement.independent:
            return [analyse(statement, aliases, program.assumptions)]
        return [statement]

    aliases = Aliases(program.body)
    return program._replace(body=transform(program.body, mark))
