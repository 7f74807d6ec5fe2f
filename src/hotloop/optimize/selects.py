"""Turning short branches on data into selects, since a processor guesses those no better than a coin.

if a[i] == b[j]:                  x, y = d[j - 1], d[j]
    e[j] = d[j - 1] + 1     ->    e[j] = x + 1 if a[i] == b[j] else y
else:
    e[j] = d[j]
"""

from dataclasses import replace

from hotloop.ir.expr import postorder, select
from hotloop.ir.program import Branch, Load, Loop, Program, Statement, Store, bind, walk
from hotloop.ir.rewriter import transform, with_blocks
from hotloop.ir.summary import cost_of, summarize
from hotloop.ir.symbolic import Assumptions
from hotloop.ir.types import MEMORY
from hotloop.optimize.promote import is_in_range

_MOST_LOADS, _MOST_COST = 6, 16


def flatten_branches(program: Program) -> Program:
    def in_loop(loop: Statement) -> list[Statement]:
        if not isinstance(loop, Loop) or any(isinstance(each, Loop) for each in walk(loop.body)):
            return [loop]
        if not any(isinstance(each, Branch) for each in loop.body.statements):
            return [loop]
        return [with_blocks(loop, lambda body: transform(body, lambda x: _flat(x, loop, program.assumptions) or [x]))]

    return program._replace(body=transform(program.body, in_loop))


def _flat(branch: Statement, loop: Loop, assumptions: Assumptions) -> list[Statement] | None:
    if not isinstance(branch, Branch) or branch.condition is None or any(x.type is MEMORY for x in branch.results):
        return None
    if branch.condition.variables.isdisjoint(summarize(loop).inner - {loop.counter}):
        return None
    loads, stores = list[Load](), list[list[Store]]()
    for side in branch.blocks:
        stores.append([each for each in side.statements if isinstance(each, Store)])
        first = side.statements[: len(side.statements) - len(stores[-1])]
        loads += [each for each in first if isinstance(each, Load)]
        if not all(isinstance(each, Load) for each in first):
            return None
    cells = [[(each.buffer, each.index, each.combine) for each in side] for side in stores]
    values = [*branch.then.yields, *branch.otherwise.yields, *(each.value for side in stores for each in side)]
    if cells[0] != cells[1] or len(loads) > _MOST_LOADS or not (loads or stores[0]):
        return None
    known = set(postorder(x for each in loop.body.statements if not each.blocks for x in each.operands))
    if cost_of(values, known, summarize(loop).inner) > _MOST_COST or not all(
        is_in_range((x.buffer, x.index), assumptions) for x in loads
    ):
        return None
    merged = [replace(a, value=select(branch.condition, a.value, b.value)) for a, b in zip(*stores, strict=True)]
    results = [select(branch.condition, a, b) for a, b in zip(branch.then.yields, branch.otherwise.yields, strict=True)]
    return [*loads, *merged, *[bind(branch.at, branch.results, results)] * bool(results)]
