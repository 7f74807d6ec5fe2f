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
    bind,
    fresh_buffer,
    memory_of,
    shape_of,
)
from hotloop.ir.rewriter import Rewriter, copy_elements, nest, twin
from hotloop.ir.stages import accesses_in, is_free, nest_of
from hotloop.ir.summary import summarize
from hotloop.ir.types import MEMORY
from hotloop.optimize.sink import surely_reads
from hotloop.schedule.context import Context


def in_step(loop: Loop, step: Expr) -> list[Expr]:
    """Return the memory that each carry of one holds in a given step, where the loop only permutes them."""
    variables: list[Expr] = [carry.variable for carry in loop.carries]
    memories = []
    for variable in (each for each in variables if each.type is MEMORY):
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
    if any(each.type is MEMORY for each in loop.defines):
        return _recycling(loop, context)
    if not earlier or not (is_free(last) and isinstance(last, Loop)):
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
    body = swapper.block(Block(tuple(each for each in earlier if each is not allocation), loop.body.yields))
    carries = (Carry(now, memory_of(state), twin(now)), Carry(following, memory_of(spare), twin(following)))
    context.aliases.keep_apart(now, following)
    before = [Allocate(loop.at, room, allocation.order), *_copy(allocation, state, spare).statements]
    after = Branch(loop.at, maximum(loop.count, 0) % 2 > 0, _copy(allocation, spare, state), Block())
    body = Block(body.statements, (*body.yields, following, now))
    return before, replace(loop, body=body, carries=(*loop.carries, *carries)), [after]


def _copy(model: Allocate, source: Expr, target: Expr) -> Block:
    return nest(model.at, shape_of(source), model.order, lambda i: copy_elements(model.at, source, target, i))


def _recycling(loop: Loop, context: Context) -> tuple[list[Statement], Loop, list[Statement]]:
    """Where each step makes its arrays anew, as in `u = f(u)`, let it take those of the step before last."""
    summary, made = summarize(loop), {x.memory: x for x in loop.body.statements if isinstance(x, Allocate)}
    pairs = [each for each in zip(loop.carries, loop.body.yields, strict=True) if each[1].type is MEMORY]
    before, carries, spares = list[Statement](), list[Carry](), dict[Expr, Expr]()
    yields, ends = list[Expr](), list[Expr]()
    for carry, new in pairs:
        allocation, accesses = made.pop(new, None), summary.accesses.get(carry.variable)  # type: ignore[call-overload]
        if allocation is None or not accesses or not summary.inner.isdisjoint(allocation.buffer.variables - {new}):
            return [], loop, []
        if any(x.writes or x.buffer is not substitute(allocation.buffer, {new: carry.variable}) for x in accesses):
            return [], loop, []
        # What the loop writes besides might be the array that it starts from.
        if any(context.aliases.may_overlap(carry.variable, each) for each in summary.written):
            return [], loop, []
        first, second = (
            fresh_buffer("spare", allocation.buffer.type, allocation.operands, allocation.order) for _ in "ab"
        )
        now, following = Var("state", MEMORY), Var("spare", MEMORY)
        before += [Allocate(loop.at, each, allocation.order) for each in (first, second)]
        # A loop that does not run may have no array to start from.
        start = _copy(allocation, substitute(first, {memory_of(first): carry.initial}), first)
        before.append(Branch(loop.at, loop.count > 0, start, Block()))
        carries += [Carry(now, memory_of(first), twin(now)), Carry(following, memory_of(second), twin(following))]
        yields += [following, now]
        ends.append(select(loop.count > 0, carries[-2].result, carry.initial))
        spares.update({carry.variable: now, new: following})
    doubtful = (carry.variable for carry, _ in pairs if context.aliases.may_be_absent(carry.initial))
    has_starts = all(surely_reads(loop.body.statements, each) for each in doubtful)
    if not (context.choices.pick(loop, "swap", (0, 1), int(has_starts)) and has_starts):
        return [], loop, []
    context.aliases.keep_apart(*spares.values())
    numbers = [each for each in zip(loop.carries, loop.body.yields, strict=True) if each not in pairs]
    statements = tuple(x for x in loop.body.statements if not (isinstance(x, Allocate) and x.memory in spares))
    body = Rewriter(spares).block(Block(statements, tuple(value for _, value in numbers)))
    swapping = replace(
        loop, body=Block(body.statements, (*body.yields, *yields)), carries=(*(x for x, _ in numbers), *carries)
    )
    return before, swapping, [bind(loop.at, [carry.result for carry, _ in pairs], ends)]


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
