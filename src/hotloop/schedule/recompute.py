"""Inlining a stage into several readers, where computing an element again costs less than storing it."""

from hotloop.ir.program import Block
from hotloop.ir.stages import is_free
from hotloop.ir.windows import has_neighbours, place_in_row
from hotloop.optimize.inline import Formula, Use, inline_in
from hotloop.schedule.context import Context
from hotloop.schedule.jam import share_loads

# In simple instructions, for one vector. A store also stands for the loop around it.
_LOAD, _STORE = 3, 10
_MOST_LOADS = 96


def _row_of(use: Use) -> object:
    load, loops = use
    place = place_in_row(load, loops[-1].counter) if has_neighbours(loops[-1]) else None
    return place[0] if place else load


def recompute(block: Block, context: Context) -> Block:
    def pays(formula: Formula, number: int, uses: list[Use]) -> bool:
        if not all(is_free(loops[0]) for _, loops in uses) or len(uses) * formula.loads > _MOST_LOADS:
            return False
        cost = max(formula.cost, 2) + _LOAD * formula.loads
        rows = len(set(map(_row_of, uses))) if context.machine.has_masks else len(uses)
        # The other uses of a row are shifted out of the first.
        greedy = rows * cost + len(uses) - rows <= cost + _STORE + _LOAD * len(uses)
        return bool(context.choices.pick(formula.stage, f"inline{number or ''}", (0, 1), int(greedy)))

    new = inline_in(block, context.aliases, context.escaping, pays)
    pairs = zip(block.statements, new.statements, strict=True)
    return Block(tuple(a if a is b else share_loads(b, context.aliases) for a, b in pairs), block.yields)
