"""Taking the update of a loop's carries out of the branch that guards it.

best = if wanted: min(best, f(x[j]))    ->      term = if wanted: f(x[j])
                                                best = min(best, term) if wanted else best
"""

from collections.abc import Iterable
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import FALSE, TRUE, Expr, Var, conjuncts, postorder, select, substitute
from hotloop.ir.program import (
    Block,
    Branch,
    Load,
    Loop,
    Program,
    Statement,
    identity,
    memory_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, transform
from hotloop.ir.stages import disturbs
from hotloop.ir.summary import summarize
from hotloop.ir.types import BOOL
from hotloop.optimize.extremes import order_of, update_of
from hotloop.optimize.promote import is_in_range


def largest_parts(roots: Iterable[Expr], inside: set[Var], outside: set[Var]) -> list[Expr]:
    """Return the largest expressions that read some of `inside` and none of `outside`."""

    def fits(node: Expr) -> bool:
        return outside.isdisjoint(node.variables) and not inside.isdisjoint(node.variables)

    roots = list(roots)
    operands = (x for node in postorder(roots) if not fits(node) for x in node.operands)
    return list(dict.fromkeys(filter(fits, (*roots, *operands))))


class Lifter(Rewriter):
    """A branch gives only its terms. What is done with those and the carries comes after it."""

    def __init__(self, carried: set[Var]) -> None:
        super().__init__()
        self.carried = carried

    def branch(self, branch: Branch) -> None:
        super().branch(branch)
        new = self.output[-1]
        assert isinstance(new, Branch)
        yields = (*new.then.yields, *new.otherwise.yields)
        if new.condition is None or all(self.carried.isdisjoint(each.variables) for each in yields):
            return
        first, second = (
            largest_parts(side.yields, {x for each in side.statements for x in each.defines}, self.carried)
            for side in new.blocks
        )
        results = {each: Var("term", each.type) for each in (*first, *second)}
        then, otherwise = (
            side._replace(yields=tuple(each if each in own else each.like(0) for each in results))
            for side, own in zip(new.blocks, (first, second), strict=True)
        )
        self.output[-1] = replace(new, then=then, otherwise=otherwise, results=tuple(results.values()))
        for result, a, b in zip(branch.results, new.then.yields, new.otherwise.yields, strict=True):
            self.memo[result] = select(new.condition, substitute(a, results), substitute(b, results))


def lifted(loop: Loop) -> Loop:
    carried = {each.variable for each in loop.carries}
    branches = (each for each in loop.body.statements if isinstance(each, Branch) and each.results)
    is_held = any(not carried.isdisjoint(summarize(each).uses) for each in branches)
    return replace(loop, body=Lifter(carried).block(loop.body)) if is_held else loop


def loading_early(loop: Loop, aliases: Aliases, program: Program) -> Loop:
    """Take a load that is safe anywhere out of its branch. On lanes, a strided load is slow under a mask."""
    defined = {x for each in walk(loop.body) for x in each.defines}

    def is_safe(load: Statement) -> bool:
        if not (isinstance(load, Load) and defined.isdisjoint(summarize(load).uses)):
            return False
        is_steady = not disturbs(loop, [memory_of(load.buffer)], aliases)
        return is_steady and is_in_range((load.buffer, load.index), program.assumptions)

    early = [x for each in loop.body.statements for side in each.blocks for x in walk(side) if is_safe(x)]
    body = transform(loop.body, lambda each: [] if each in early else [each])
    return replace(loop, body=Block((*early, *body.statements), body.yields))


def with_plain_flags(loop: Loop) -> Loop:
    """Write a flag that changes only when a guarded term wins, such as the type of the extreme, by that term's test."""
    winners: dict[frozenset[Expr], Expr] = {}
    for carry, value in zip(loop.carries, loop.body.yields, strict=True):
        if (
            (beats := order_of(value))
            and value.operands[0] is carry.variable
            and (term := value.operands[1]).op is ops.SELECT
        ):
            guard, a, b = term.operands
            guard, a, b = (guard, a, b) if b is identity(value.op, term.type) else (~guard, b, a)
            if b is identity(value.op, term.type):
                winners[frozenset((*conjuncts(guard), beats(a, carry.variable)))] = beats(term, carry.variable)

    def plain(flag: Var, value: Expr) -> Expr:
        if flag.type is not BOOL:
            return value
        if_set, if_clear = (substitute(value, {flag: each}) for each in (TRUE, FALSE))
        value = flag & if_set if if_clear is FALSE else flag | if_clear if if_set is TRUE else value
        tests, new = update_of(value, flag) or (frozenset(), value)
        return select(winners[tests], new, flag) if tests in winners else value

    yields = (plain(carry.variable, value) for carry, value in zip(loop.carries, loop.body.yields, strict=True))
    return replace(loop, body=Block(loop.body.statements, tuple(yields)))
