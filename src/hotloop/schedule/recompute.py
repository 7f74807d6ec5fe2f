"""Inlining a stage into several readers, where computing an element again costs less than storing it."""

from hotloop.ir.program import Block
from hotloop.ir.stages import is_free
from hotloop.optimize.inline import Formula, Use, inline_in
from hotloop.schedule.context import Context
from hotloop.schedule.jam import share_loads

# In simple instructions, for one vector. A store also stands for the loop around it.
_LOAD, _STORE = 3, 10
_MOST_LOADS = 96


def recompute(block: Block, context: Context) -> Block:
    def pays(formula: Formula, number: int, uses: list[Use]) -> bool:
        if not all(is_free(loops[0]) for _, loops in uses) or len(uses) * formula.loads > _MOST_LOADS:
            return False
        cost = max(formula.cost, 2) + _LOAD * formula.loads
        greedy = len(uses) * cost <= cost + _STORE + _LOAD * len(uses)
        return bool(context.choices.pick(formula.stage, f"inline{number or ''}", (0, 1), int(greedy)))

    new = inline_in(block, context.aliases, context.escaping, pays)
    pairs = zip(block.statements, new.statements, strict=True)
    return Block(tuple(a if a is b else share_loads(b, context.aliases) for a, b in pairs), block.yields)
