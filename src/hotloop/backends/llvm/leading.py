"""Computing the first half of a long chain one pass ahead of its second half.

A core can hold only so many instructions that wait for their operands. With the halves apart, fewer wait.
"""

import itertools
from typing import NamedTuple

from hotloop.backends.llvm.values import needed_by
from hotloop.ir.expr import Expr, Var, postorder
from hotloop.ir.lanes import lane_stride
from hotloop.ir.program import Load, Loop, Store, memory_of, surely_apart
from hotloop.ir.schedule import Machine
from hotloop.ir.summary import summarize
from hotloop.ir.types import BOOL, MEMORY

# In steps of about three cycles: the chain that gains with one vector in flight and with several, and a division.
_SHORTEST_CHAIN, _SHORTEST_OF_SEVERAL, _LONGEST_STEP = 14, 30, 5
# With this many instructions for each step of the chain, the pipes are busy anyway.
_ENOUGH_ABREAST = 9
_FEWEST_PASSES = 4
# A long sum of loads, as in a wide stencil, takes half as long again when it is split.
_MOST_LOADS = 8


class Lead(NamedTuple):
    """`values` are computed from `loads`, and handed to the next pass."""

    loads: list[Load]
    values: list[Expr]


def lead_of(loop: Loop, varying: set[Var], machine: Machine) -> Lead | None:
    statements = loop.body.statements
    is_short = loop.count.is_constant and loop.count.value < _FEWEST_PASSES * loop.lanes * loop.vectors
    if is_short or not all(isinstance(each, Load | Store) for each in statements):
        return None
    if sum(isinstance(each, Load) for each in statements) > _MOST_LOADS:
        return None
    roots = [*(each.value for each in statements if isinstance(each, Store)), *loop.body.yields]
    # The steps from each value to the end.
    heights, users = dict.fromkeys(roots, 0), dict[Expr, list[Expr]]()
    for node in reversed(list(postorder(roots))):
        for operand in needed_by(node) if node in heights else ():
            if not varying.isdisjoint(operand.variables):
                heights[operand] = max(heights.get(operand, 0), heights[node] + min(node.op.cost, _LONGEST_STEP))
                users.setdefault(operand, []).append(node)
    chain = max(heights.values(), default=0)
    if chain < (_SHORTEST_CHAIN if loop.vectors == 1 else _SHORTEST_OF_SEVERAL):
        return None
    if len(heights) * loop.vectors >= _ENOUGH_ABREAST * chain:
        return None
    loads = _early_loads(loop, varying)
    late = summarize(loop).inner - {each.result for each in loads}
    early = [each for each in users if late.isdisjoint(each.variables) and not _is_quick(each)]

    def crossing(height: int) -> list[Expr]:
        first = {each for each in early if heights[each] >= height}
        return [each for each in early if each in first and (each in roots or not first.issuperset(users[each]))]

    middles = sorted(range(chain // 3, 2 * chain // 3 + 1), key=lambda height: abs(2 * height - chain))
    cuts = (values for values in map(crossing, middles) if values and all(x.type is not BOOL for x in values))
    values = min(cuts, key=len, default=[])
    if not 0 < len(values) * loop.vectors <= machine.registers // 4:
        return None
    return Lead([each for each in loads if any(each.result in x.variables for x in values)], values)


def _early_loads(loop: Loop, varying: set[Var]) -> list[Load]:
    """Return the loads that may run before the stores of the pass before."""
    summary = summarize(loop)
    written = {each for memory in summary.written for each in memory.variables if each.type is MEMORY}
    loads = itertools.takewhile(lambda each: isinstance(each, Load), loop.body.statements)
    return [
        each
        for each in loads
        if isinstance(each, Load)
        and summary.inner.isdisjoint(summarize(each).uses - {loop.counter})
        and lane_stride(each, loop.counter, varying) is not None
        and isinstance(memory := memory_of(each.buffer), Var)
        and all(surely_apart(memory, other) for other in written)
    ]


def _is_quick(node: Expr) -> bool:
    """Whether computing it in both passes costs less than a register."""
    return node.op.cost <= 1 and not any(each.operands for each in node.operands)
