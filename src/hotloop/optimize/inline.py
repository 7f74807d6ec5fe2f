"""Computing a temporary array's elements where they are read, so that it is never stored.

each i: t[i] = a[i] * 2
each i: b[i] = t[i + 1]      ->      each i: b[i] = a[i + 1] * 2
"""

from collections.abc import Callable
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import Expr, Var, postorder
from hotloop.ir.program import (
    Allocate,
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    expressions_in,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.stages import accesses_in, disturbs, is_stage, nest_of, only_reads, slice_for
from hotloop.ir.summary import cost_of, summarize
from hotloop.ir.symbolic import slope
from hotloop.optimize.promote import escaping_memory

# These keep compile time linear: how far a reader may be, and how large a formula may grow.
_REACH, _MOST_STATEMENTS, _MOST_COST = 48, 32, 200
# With more readers, their clamps and wraps cost more than the copy.
_MOST_MOVES = 5
Use = tuple[Load, tuple[Loop, ...]]


class Formula(NamedTuple):
    """The element at `index` is the yield of `body`."""

    stage: Loop
    index: tuple[Expr, ...]  # type: ignore[assignment]
    body: Block
    loads: int
    cost: int


# Says whether to inline, given the formula, its array's number within the stage, and the loads of its array.
Policy = Callable[[Formula, int, list[Use]], bool]


def inline_stages(program: Program) -> Program:
    """Inline the stages that only move elements, and those that are read once. Nothing is computed twice."""

    def is_free(formula: Formula, number: int, uses: list[Use]) -> bool:
        moves = formula.loads == 1 and formula.cost == 0 and len(uses) <= _MOST_MOVES
        return moves or (len(uses) == 1 and (program.assumptions.fast or not _shares_a_product(formula)))

    def everywhere(block: Block) -> Block:
        block = inline_in(block, aliases, escaping, is_free)
        return Block(tuple(with_blocks(each, everywhere) for each in block.statements), block.yields)

    aliases, escaping = Aliases(program.body), escaping_memory(program.body)
    return program._replace(body=everywhere(program.body))


def _shares_a_product(formula: Formula) -> bool:
    """Whether another store of the stage needs a float product of the formula.

    Only one of two copies might become an FMA, and an element would then differ from itself, as from its own maximum.
    """
    statements = list(walk(formula.stage.body))
    own = {x for x in postorder(expressions_in(formula.body)) if x.op is ops.MULTIPLY and x.type.is_float}
    stores = [each for each in statements if isinstance(each, Store)]
    stores.remove(next(each for each in stores if each.value is formula.body.yields[0]))
    values = [x for each in stores for x in each.operands]
    others = Block(tuple(slice_for(statements, values)), tuple(values))
    return not own.isdisjoint(postorder(expressions_in(others)))


def inline_in(block: Block, aliases: Aliases, escaping: set[Expr], policy: Policy) -> Block:
    """Replace the loads of the arrays that `policy` picks. Their stores are left for `drop_dead`."""
    allocations = {x.memory: x for x in block.statements if isinstance(x, Allocate) and x.memory not in escaping}
    users: dict[Expr, list[int]] = {memory: [] for memory in allocations}
    for position, statement in enumerate(block.statements if allocations else ()):
        for memory in summarize(statement).accesses:
            users.get(memory, []).append(position)
    inliner, statements = _Inliner(), list[Statement]()
    for position, statement in enumerate(block.statements):
        if isinstance(statement, Loop) and not inliner.formulas.keys().isdisjoint(summarize(statement).accesses):
            statement = with_blocks(statement, inliner.block)
        statements.append(statement)
        if not (is_stage(statement) and isinstance(statement, Loop)):
            continue
        written = [memory for memory in summarize(statement).accesses if memory in summarize(statement).written]
        for number, memory in enumerate(written):
            first, *later = users.get(memory, [-1])
            if first != position or not later or later[-1] > position + _REACH:
                continue
            allocation, readers = allocations[memory], [block.statements[each] for each in later]  # type: ignore[index]
            formula, uses = _formula(statement, allocation), _uses(readers, allocation)
            if formula is None or not uses or not all(_is_once_each(formula, allocation, *use) for use in uses):
                continue
            inputs = [each for inner in formula.body.statements for each in summarize(inner).accesses]
            between = block.statements[position : later[-1] + 1]
            if not any(disturbs(each, inputs, aliases) for each in between) and policy(formula, number, uses):
                inliner.formulas[memory] = formula
    return Block(tuple(statements), block.yields)


def _formula(stage: Loop, allocation: Allocate) -> Formula | None:
    loops = nest_of(stage)
    own = [each for each, _ in accesses_in(Block((stage,))) if memory_of(each.buffer) is allocation.memory]
    store, counts = own[0], {loop.counter: loop.count for loop in loops}
    if len(own) > 1 or not isinstance(store, Store) or store.combine or store not in loops[-1].body.statements:
        return None
    covered = [counts.pop(i, None) for i in store.index]  # type: ignore[call-overload]
    if store.buffer is not allocation.buffer or counts or tuple(covered) != shape_of(store.buffer):
        return None
    everything = [each for loop in loops for each in loop.body.statements if each not in loops]
    body = Block(tuple(slice_for(everything, [store.value])), (store.value,))
    inner = list(walk(body))
    if len(inner) > _MOST_STATEMENTS or not all(map(only_reads, inner)):
        return None
    values = [store.value, *(value for each in inner for side in each.blocks for value in side.yields)]
    cost = cost_of(values, set(), summarize(stage).inner)
    loads = sum(isinstance(each, Load) for each in inner)
    return Formula(stage, store.index, body, loads, cost) if cost <= _MOST_COST else None


def _uses(readers: list[Statement], allocation: Allocate) -> list[Use]:
    found = [each for each in accesses_in(Block(tuple(readers))) if memory_of(each[0].buffer) is allocation.memory]
    loads = [(x, loops) for x, loops in found if isinstance(x, Load) and x.buffer is allocation.buffer]
    plain = all(isinstance(each, Loop) and each.independent for each in readers)
    return loads if plain and len(loads) == len(found) else []


def _is_once_each(formula: Formula, allocation: Allocate, load: Load, loops: tuple[Loop, ...]) -> bool:
    """Whether the load reads each element about once, and in the order in which they were computed."""
    inner, counters = summarize(loops[0]).inner, list[Var]()
    for axis in allocation.order:
        counters += load.index[axis].variables & inner
    if counters != [loop.counter for loop in loops] or len(counters) > len(load.index):
        return False
    step = slope(load.index[allocation.order[-1]], counters[-1], {counters[-1]})
    return formula.loads == 1 or step is None or (step.is_constant and abs(step.value) <= 1)


class _Inliner(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.formulas: dict[Expr, Formula] = {}

    def load(self, load: Load) -> None:
        formula = self.formulas.get(memory_of(load.buffer))
        if formula is None:
            super().load(load)
            return
        body = Rewriter(dict(zip(formula.index, self.exprs(load.index), strict=True))).block(formula.body)
        self.output += body.statements
        self.memo[load.result] = body.yields[0]
