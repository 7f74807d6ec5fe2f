"""Splitting an independent loop into tasks for threads, and long float sums into blocks.

Where the split shows in a result, it depends only on the program, the count and the number of
threads, never on which thread takes which task.
"""

from collections.abc import Callable
from dataclasses import replace

from hotloop.ir.expr import ONE, ZERO, Expr, Var, cast, constant, make, maximum, minimum, product, select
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
    counter,
    dense_strides,
    fresh_buffer,
    identity,
    make_buffer,
    memory_of,
    shape_of,
    start_of,
    strides_of,
)
from hotloop.ir.rewriter import Rewriter, nest, twin
from hotloop.ir.schedule import MOST_TASKS, THREADS, least_share, loops_at_work, loops_of, task_count
from hotloop.ir.sizes import is_at_most, is_small
from hotloop.ir.summary import summarize, whole_work
from hotloop.ir.symbolic import Assumptions, interval
from hotloop.ir.types import FLOAT64
from hotloop.optimize.dependence import collides_with_itself

# The additions in one chain of a pairwise sum.
_BLOCK_DEPTH = 32
_CACHE_LINES = 128
# A multiple of every width, so that the tasks of a scatter do not depend on the lanes.
_SCATTER_UNIT = 128
# In instructions for each lane. That is some 15 microseconds, beside which a trip to another core is short.
_BRIEF = 200_000


def _part(loop: Loop, start: Expr, count: Expr, replacements: dict[Expr, Expr] | None = None) -> Loop:
    """Return the iterations from `start`, with each reduction starting from its identity."""
    position, rewriter = counter(loop.counter.name, count), Rewriter(replacements)
    rewriter.memo[loop.counter] = start + position
    carries = tuple(
        carry._replace(variable=rewriter.define(carry.variable), initial=start_of(carry), result=twin(carry.result))
        for carry in loop.carries
    )
    return replace(loop, counter=position, count=count, body=rewriter.block(loop.body), carries=carries)


def _total(
    loop: Loop, position: Var, count: Expr, statements: list[Statement], terms: list[Expr], role: str = ""
) -> list[Statement]:
    """Return a loop that combines `terms` into the results of `loop`. Float32 sums are kept in float64."""
    carries, yields, results = [], [], []
    for carry, term in zip(loop.carries, terms, strict=True):
        assert carry.combine
        type = FLOAT64 if carry.pairwise and term.type.is_float else term.type
        carries.append(Carry(Var("total", type), cast(carry.initial, type), Var("total", type)))
        yields.append(make(carry.combine, carries[-1].variable, cast(term, type)))
        results.append(cast(carries[-1].result, term.type))
    total = Loop(loop.at, position, count, Block(tuple(statements), tuple(yields)), tuple(carries), role=role)
    return [total, bind(loop.at, loop.defines, results)]


def in_blocks(loop: Loop) -> list[Statement]:
    """Sum in blocks, where NumPy would sum pairwise."""
    size = loop.lanes * loop.vectors * _BLOCK_DEPTH
    pairwise = loop.independent and any(carry.pairwise and carry.variable.type.is_float for carry in loop.carries)
    if not pairwise or (loop.lanes > 1 and loop.count.is_constant and loop.count.value <= size):
        return [loop]
    count = (loop.count + size - 1) // size
    block = counter("block", count)
    part = _part(loop, block * size, minimum(loop.count - block * size, size))
    return _total(loop, block, count, [part], list(part.defines), "blocks")


def in_tasks(
    loop: Loop, original: Loop, vectorize: Callable[[Block], Block], assumptions: Assumptions | None
) -> list[Statement]:
    """`original` is the loop before its inner ones were lowered.

    `vectorize` gives lanes to the loops that clear and add up private targets. `assumptions` come with a loop that is
    run again and again, for which the call of a task may cost more than its work.
    """
    summary, at = summarize(original), loop.at
    targets: dict[Expr, Store] = {}
    for memory, accesses in summary.accesses.items():
        if any(access.combine for access in accesses) and collides_with_itself(original, memory):
            buffer, _, _, combine = next(iter(accesses))
            if any((a.buffer, a.combine) != (buffer, combine) for a in accesses) or not summary.inner.isdisjoint(
                buffer.variables
            ):
                return in_blocks(loop)
            targets[buffer] = Store(at, buffer, (), ZERO, combine)
    unit = loop.partials or (
        _SCATTER_UNIT if targets and len(loops_of(original.body)) == 0 else 1 if targets else loop.lanes * loop.vectors
    )
    units = (loop.count - 1) // unit + 1
    work = whole_work(original)
    # The tasks of a scatter show in its result, and so may not depend on the lanes.
    lanes, widest = (1, 1) if targets else (loop.lanes, max(x.lanes for x in loops_at_work(loop)))
    tasks = task_count(work, units, lanes, widest)
    if interval(tasks)[1] == 1 or (assumptions and _has_one_task(original, work, lanes, assumptions)):
        if not loop.carries:
            return [loop]
        # The sums are put together as a task's would be, and so have the same bits.
        part = _part(loop, ZERO, loop.count)
        return _total(loop, counter("task", ONE), ONE, in_blocks(part), list(part.defines))
    if targets:
        # Each task but the first clears a copy of every target, which then has to be added in.
        most = minimum(THREADS, work // (sum(product(shape_of(each)) for each in targets) * 8 + 1))
        tasks = maximum(minimum(tasks, most), 1)
    task = counter("task", tasks)
    start, stop = (units // tasks * k + minimum(k, units % tasks) for k in (task, task + 1))

    before, inside, after = list[Statement](), list[Statement](), list[Statement]()
    replacements = {
        buffer: _private(store, task, tasks, vectorize, before, inside, after) for buffer, store in targets.items()
    }
    part = _part(loop, start * unit, minimum(stop * unit, loop.count) - start * unit, replacements)
    inside += in_blocks(part)
    if loop.carries:
        other = counter("task", tasks)
        terms = [Var("partial", result.type) for result in part.defines]
        loads: list[Statement] = []
        for term, result in zip(terms, part.defines, strict=True):
            partials = fresh_buffer("partials", term.type, [constant(MOST_TASKS)], [0])
            before.append(Allocate(at, partials, (0,)))
            inside.append(Store(at, partials, (task,), result))
            loads.append(Load(at, term, partials, (other,)))
        after += _total(loop, other, tasks, loads, list(terms))
    is_brief = work < _BRIEF * max(each.lanes for each in loops_of(Block((loop,))))
    return [*before, Loop(at, task, tasks, Block(tuple(inside)), parallel=True, is_brief=is_brief), *after]


def _has_one_task(loop: Loop, work: Expr, lanes: int, assumptions: Assumptions) -> bool:
    """Whether guards make sure of that."""
    return is_small(loop, assumptions) and is_at_most(work, 2 * least_share(lanes) - 1, assumptions)


def _private(
    model: Store,
    task: Var,
    tasks: Expr,
    vectorize: Callable[[Block], Block],
    before: list[Statement],
    inside: list[Statement],
    after: list[Statement],
) -> Expr:
    """Return the buffer that a task scatters into: the target itself for the first, a cleared copy for the others."""
    at, target, combine, type = model.at, model.buffer, model.combine, model.buffer.type
    assert combine
    shape = shape_of(target)
    order = range(len(shape))
    # Rounded up, so that no two tasks write to one cache line.
    padded = (product(shape) // _CACHE_LINES + 2) * _CACHE_LINES
    copies = fresh_buffer("private", type, [tasks - 1, padded], [0, 1])
    before.append(Allocate(at, copies, (0, 1)))

    def copy(number: Expr) -> Expr:
        return make_buffer(
            type, memory_of(copies), number * padded * type.size, shape, dense_strides(type.size, shape, order)
        )

    own, other = copy(task - 1), counter("task", tasks - 1)
    clear = nest(at, shape, order, lambda index: [Store(at, own, index, identity(combine, type))])
    inside.append(Branch(at, task > 0, vectorize(clear), Block()))
    value = Var("partial", type)
    merge = nest(at, shape, order, lambda i: [Load(at, value, copy(other), i), Store(at, target, i, value, combine)])
    after.append(Loop(at, other, tasks - 1, vectorize(merge)))
    memory, offset, *strides = (
        select(task > 0, a, b)
        for a, b in zip((*own.operands[:2], *strides_of(own)), (*target.operands[:2], *strides_of(target)), strict=True)
    )
    return make_buffer(type, memory, offset, shape, strides)
