"""How many elements a loop goes through, and guards that keep it small."""

import functools

from hotloop.ir.expr import ONE, Expr, Var, maximum, minimum
from hotloop.ir.program import Loop
from hotloop.ir.summary import level, summarize
from hotloop.ir.symbolic import Assumptions, largest

# Beside more elements, it costs little to call a task or to find the bounds of a tile.
_FEW, _MOST = 2048, 2**20


def _elements_of(loop: Loop, unknown: set[Var]) -> Expr:
    """Return the iterations of the longest nest. A loop whose count comes from the data counts as one."""
    inner = (_elements_of(each, unknown) for each in level(loop.body) if isinstance(each, Loop))
    most = largest(loop.count, lambda variable: variable not in unknown) if loop.proceed.is_constant else None
    count = ONE if most is None else minimum(maximum(most, 0), _MOST) * loop.jam
    return minimum(count * functools.reduce(maximum, inner, ONE), _MOST)


def is_at_most(amount: Expr, most: int, assumptions: Assumptions) -> bool:
    bound = largest(amount, lambda variable: variable in assumptions.inputs)
    return bound is not None and assumptions.knows(bound) and assumptions.decide_sign(most - bound)


def is_small(loop: Loop, assumptions: Assumptions) -> bool:
    """The limit is the same for every loop, so that those of one size cross it in the same call."""
    return is_at_most(_elements_of(loop, summarize(loop).inner), _FEW, assumptions)
