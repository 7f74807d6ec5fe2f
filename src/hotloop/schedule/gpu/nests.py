"""Taking nests of independent loops apart into items of work."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases, role
from hotloop.ir.device import Device
from hotloop.ir.expr import TRUE, Expr, Var, cast, make, maximum, minimum, product, select
from hotloop.ir.program import Block, Carry, Loop, Statement, bind, counter, identity, start_of
from hotloop.ir.rewriter import Rewriter, twin
from hotloop.ir.stages import disturbs, only_reads
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions
from hotloop.ir.types import FLOAT32, FLOAT64
from hotloop.optimize.dependence import collides_with_itself
from hotloop.schedule.choices import Choices


class Target(NamedTuple):
    device: Device
    aliases: Aliases
    assumptions: Assumptions
    choices: Choices

    def expects(self, condition: Expr, otherwise: bool) -> bool:
        """Whether a condition on sizes holds. If the inputs tell, the answer becomes a guard."""
        return self.assumptions.decide(condition) if self.assumptions.knows(condition) else otherwise


def iterations(loops: Sequence[Loop]) -> Expr:
    return product(maximum(each.count, 0) for each in loops)


def pieces(extent: Expr, size: int) -> Expr:
    return (maximum(extent, 0) + (size - 1)) // size


def digits(number: Expr, extents: Sequence[Expr]) -> list[Expr]:
    """Return the index of element `number` of a box."""
    index = []
    for extent in reversed(extents[1:]):
        index.append(number % maximum(extent, 1))
        number //= maximum(extent, 1)
    return [number, *reversed(index)][: len(extents)]


def sole_inner_loop(outer: Loop, root: Loop, aliases: Aliases) -> Loop | None:
    """Return the independent loop that is all of `outer` but for loads, if its count is the same throughout `root`."""
    *prelude, last = outer.body.statements or (None,)
    if not (isinstance(last, Loop) and last.independent and summarize(root).inner.isdisjoint(last.count.variables)):
        return None
    steady = all(only_reads(x) and not disturbs(root, list(summarize(x).accesses), aliases) for x in prelude)
    return last if steady and _hands_totals_on(outer, last) else None


def _hands_totals_on(outer: Loop, inner: Loop) -> bool:
    def feeds(part: Carry, carry: Carry, following: Expr) -> bool:
        if not carry.combine or part.combine is not carry.combine or part.result.type is not following.type:
            return False
        if part.initial is carry.variable:
            return following is part.result
        is_zero = carry.combine is ops.ADD and part.initial.is_constant and part.initial.value == 0
        starts_empty = is_zero or part.initial is identity(carry.combine, following.type)
        return starts_empty and following is make(carry.combine, carry.variable, part.result)

    pairs = list(zip(outer.carries, outer.body.yields, strict=True))
    return len(pairs) == len(inner.carries) and all(any(feeds(x, *pair) for x in inner.carries) for pair in pairs)


def nest_of(loop: Loop, aliases: Aliases) -> list[Loop]:
    loops = [loop]
    while not loops[-1].role and (inner := sole_inner_loop(loops[-1], loop, aliases)):
        loops.append(inner)
    return loops


def meeting_places(loop: Loop) -> list[Expr]:
    """Return the memories in which different iterations may combine into one element."""
    accesses = summarize(loop).accesses
    return [x for x in accesses if any(each.combine for each in accesses[x]) and collides_with_itself(loop, x)]


def own_axis(loop: Loop, around: Loop, memory: Expr) -> tuple[Expr, int] | None:
    """Return the one buffer by which `around` touches a memory, and an axis where the index is the loop's counter."""
    accesses = summarize(around).accesses[memory]
    buffer, *others = {each.buffer for each in accesses}
    if others or role(memory) == "shared" or not summarize(around).inner.isdisjoint(buffer.variables):
        return None
    columns = zip(*(each.index for each in accesses), strict=True)
    return next(((buffer, k) for k, column in enumerate(columns) if set(column) == {loop.counter}), None)


def columns_outside(loop: Loop, aliases: Aliases) -> Loop | None:
    """for i: each j: ...  ->  each j: for i: ..., where each j keeps to its own column of whatever is written."""
    summary = summarize(loop)
    inner = sole_inner_loop(loop, loop, aliases) if loop.proceed is TRUE and not loop.carries else None
    if inner is None or summary.raises:
        return None
    if any(aliases.others_overlapping(x, summary) or not own_axis(inner, loop, x) for x in summary.written):
        return None
    sunk = replace(loop, body=Block((*loop.body.statements[:-1], *inner.body.statements)))
    return replace(inner, body=Block((columns_outside(sunk, aliases) or sunk,)))


def part(
    loop: Loop, start: Expr, count: Expr, initials: Sequence[Expr] | None = None, step: Expr | int = 1, **changes: Any
) -> Loop:
    """Return a copy of `count` iterations from `start`. Without `initials`, each reduction starts anew."""
    position = counter(loop.counter.name, count)
    rewriter = Rewriter({loop.counter: start + position * step})
    carries = tuple(
        carry._replace(variable=rewriter.define(carry.variable), initial=initial, result=twin(carry.result))
        for carry, initial in zip(loop.carries, initials or map(start_of, loop.carries), strict=True)
    )
    return replace(loop, counter=position, count=count, body=rewriter.block(loop.body), carries=carries, **changes)


def initials_of(loop: Loop) -> list[Expr]:
    return [carry.initial for carry in loop.carries]


def share_for(loop: Loop, worker: Expr, workers: Expr, *, interleaved: bool) -> Loop:
    """Return one worker's iterations. They depend only on the count and on the number of workers."""
    whole, rest = maximum(loop.count, 0) // workers, maximum(loop.count, 0) % workers
    count = whole + select(worker < rest, 1, 0)
    if interleaved:
        return part(loop, worker, count, step=workers, independent=False)
    return part(loop, worker * whole + minimum(worker, rest), count, independent=False)


def at_position(loops: Sequence[Loop], positions: Sequence[Expr], innermost: Sequence[Statement]) -> list[Statement]:
    """Return one iteration of each of the nested `loops`, with `innermost` in place of the last one's inner loop."""
    statements = list(innermost)
    for loop, position in zip(reversed(loops), reversed(positions), strict=True):
        values: dict[Any, Expr] = {loop.counter: position, **{x.variable: x.initial for x in loop.carries}}
        once = Rewriter(values).block(Block((*loop.body.statements[:-1], *statements), loop.body.yields))
        statements = [*once.statements, *[bind(loop.at, loop.defines, once.yields)] * bool(loop.carries)]
    return statements


def in_items(
    nest: Sequence[Loop], width: int, finish: Callable[[Loop], list[Statement]], *, widen: bool = False
) -> Loop:
    """Return one loop in place of a nest. Each iteration does `width` of the last loop's, as `finish` has them.

    With `widen`, the float32 sums that NumPy does pairwise are kept in float64 between items.
    """
    top = replace(nest[0], carries=tuple(x._replace(initial=start_of(x)) for x in nest[0].carries))
    *outer, last = top, *nest[1:]
    extents = [*(each.count for each in outer), pieces(last.count, width)]
    count = product(maximum(each, 0) for each in extents)
    item = counter("item", count)
    *positions, piece = digits(item, extents)
    if width == 1:
        single = replace(last, body=Block((*last.body.statements, last), last.body.yields))
        statements = at_position([single], [piece], [])
    else:
        chunk = part(last, piece * width, minimum(last.count - piece * width, width), initials_of(last))
        statements = [*finish(chunk), bind(last.at, last.defines, chunk.defines)]
    carries, yields = [], []
    for carry in top.carries:
        assert carry.combine
        type = FLOAT64 if widen and carry.pairwise and carry.result.type is FLOAT32 else carry.result.type
        total = Var("total", type)
        carries.append(Carry(total, identity(carry.combine, type), twin(total), carry.combine, carry.pairwise))
        yields.append(make(carry.combine, total, cast(carry.result, type)))
    body = Rewriter().block(Block(tuple(at_position(outer, positions, statements)), tuple(yields)))
    return Loop(top.at, item, count, body, tuple(carries), independent=True, fused=top.fused)


def concluded(loop: Loop, totals: Sequence[Expr]) -> Statement:
    """Define the loop's results from what its iterations amount to."""
    results = []
    for carry, total in zip(loop.carries, totals, strict=True):
        assert carry.combine
        results.append(cast(make(carry.combine, cast(carry.initial, total.type), total), carry.result.type))
    return bind(loop.at, loop.defines, results)
