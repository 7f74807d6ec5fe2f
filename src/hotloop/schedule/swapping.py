"""Time loops that swap their buffers, and making one of a loop that computes a whole step and copies it back.

for t:                                  spare = copy of u
    new[i] = f(u[i], u[i + 2])    ->    for t:
    u[i + 1] = new[i]                       spare[i + 1] = f(u[i], u[i + 2])
                                            u, spare = spare, u
"""

from dataclasses import replace

from hotloop.ir.expr import Expr, Var, maximum, select, substitute
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Carry,
    Load,
    Loop,
    Statement,
    Store,
    fresh_buffer,
    memory_of,
    shape_of,
)
from hotloop.ir.rewriter import Rewriter, copy_elements, nest, twin
from hotloop.ir.stages import accesses_in, is_free, nest_of
from hotloop.ir.summary import summarize
from hotloop.ir.types import MEMORY
from hotloop.schedule.context import Context


def in_step(loop: Loop, step: Expr) -> list[Expr]:
    """Return the memory that each carry holds in a given step, where the loop only permutes them."""
    variables: list[Expr] = [carry.variable for carry in loop.carries]
    memories = []
    for variable in variables:
        cycle = [variable]
        while (following := loop.body.yields[variables.index(cycle[-1])]) is not variable:
            cycle.append(following)
        initials = [loop.carries[variables.index(each)].initial for each in cycle]
        memory = initials[0]
        for turn, initial in enumerate(initials[1:], 1):
            memory = select((step % len(cycle)).equals(turn), initial, memory)
        memories.append(memory)
    return memories


def as_swapping(loop: Loop, context: Context) -> tuple[list[Statement], Loop, list[Statement]]:
    """Return what comes before the loop, the loop, and what comes after it. Most loops stay as they are."""
    *earlier, last = loop.body.statements or (loop,)
    if loop.carries or not earlier or not (is_free(last) and isinstance(last, Loop)):
        return [], loop, []
    loops = nest_of(last)
    match [each for inner in loops for each in inner.body.statements if each not in loops]:
        case [Load() as load, Store() as store] if store.value is load.result and _is_whole(load, store, loops, loop):
            pass
        case _:
            return [], loop, []
    old, new, state = load.buffer, memory_of(load.buffer), store.buffer
    allocation = next((x for x in earlier if isinstance(x, Allocate) and x.buffer is old), None)
    touching = [(x, around) for x, around in accesses_in(Block(tuple(earlier))) if memory_of(x.buffer) is new]
    written = {memory for each in earlier for memory in summarize(each).written}
    if allocation is None or new in context.escaping or len(touching) != 1 or memory_of(state) in written:
        return [], loop, []
    [(producer, around)] = touching
    room = fresh_buffer("spare", state.type, context.padded.get(memory_of(state), shape_of(state)), allocation.order)
    spare = substitute(state, {memory_of(state): memory_of(room)})
    buffers = {access.buffer for access in summarize(loop).accesses[memory_of(state)]}
    if (
        not isinstance(producer, Store)
        or producer.buffer is not old
        or not around
        or producer not in around[-1].body.statements
        or _counts(producer, around) != shape_of(old)
        or buffers != {state}
        or not (state.operands[1:] == room.operands[1:] or memory_of(state) in context.padded)
        or context.aliases.others_overlapping(memory_of(state), summarize(loop))
        or not context.choices.pick(loop, "swap", (0, 1), 1)
    ):
        return [], loop, []
    now, following = Var("state", MEMORY), Var("spare", MEMORY)
    swapper = _Swapper({memory_of(state): now}, producer, substitute(spare, {memory_of(spare): following}), load, store)
    body = swapper.block(Block(tuple(each for each in earlier if each is not allocation)))
    carries = (Carry(now, memory_of(state), twin(now)), Carry(following, memory_of(spare), twin(following)))
    context.aliases.keep_apart(now, following)

    def copy(source: Expr, target: Expr) -> Block:
        return nest(loop.at, shape_of(state), allocation.order, lambda i: copy_elements(loop.at, source, target, i))

    before = [Allocate(loop.at, room, allocation.order), *copy(state, spare).statements]
    after = Branch(loop.at, maximum(loop.count, 0) % 2 > 0, copy(spare, state), Block())
    return before, replace(loop, body=Block(body.statements, (following, now)), carries=carries), [after]


def _counts(access: Load | Store, loops: tuple[Loop, ...] | list[Loop]) -> tuple[Expr | None, ...]:
    counts: dict[Expr, Expr] = {loop.counter: loop.count for loop in loops}
    return (*(counts.pop(i, None) for i in access.index), *counts.values())


def _is_whole(load: Load, store: Store, loops: list[Loop], time: Loop) -> bool:
    """Whether all of one array is copied into a box of another, and always the same box."""
    if len(load.index) != len(store.index) or _counts(load, loops) != shape_of(load.buffer):
        return False
    fixed = (store.buffer, *shape_of(load.buffer), *(a - b for a, b in zip(store.index, load.index, strict=True)))
    return all(summarize(time).inner.isdisjoint(each.variables) for each in fixed)


class _Swapper(Rewriter):
    def __init__(self, memo: dict[Expr, Expr], producer: Store, target: Expr, load: Load, store: Store) -> None:
        super().__init__(memo)
        self.producer, self.target = producer, target
        self.shifts = [a - b for a, b in zip(store.index, load.index, strict=True)]

    def cell(self, access: Load | Store) -> tuple[Expr, tuple[Expr, ...]]:
        if access is not self.producer:
            return super().cell(access)
        return self.target, tuple(i + shift for i, shift in zip(self.exprs(access.index), self.shifts, strict=True))
