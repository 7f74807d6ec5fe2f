"""Fetching the next row of an array evenly, during all the passes that an iteration makes over its own.

If only the first pass fetched, it would wait for memory, and memory would then idle during the others.
"""

from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.aliases import role
from hotloop.ir.expr import ZERO, Expr, constant, select, substitute
from hotloop.ir.program import Block, Load, Loop, address_of, memory_of
from hotloop.ir.schedule import Machine, loops_of
from hotloop.ir.stages import accesses_in
from hotloop.ir.summary import iteration_cost, summarize
from hotloop.ir.symbolic import slope


class Walk(NamedTuple):
    """The address of the next row, and for each load of this one the bytes to fetch for each byte that it reads."""

    start: Expr
    shares: dict[Load, float]


def walks_of(rows: Loop, machine: Machine) -> dict[Expr, Walk]:
    """Return a walk for each array of the caller's that several inner loops read a row of, or a strip of rows."""
    passes: dict[Expr, list[tuple[Expr | None, list[Load], float]]] = {}
    for inner in (each for each in rows.body.statements if isinstance(each, Loop)):
        found: dict[Expr, list[tuple[Load, tuple[Loop, ...]]]] = {}
        for load, around in accesses_in(Block((inner,))):
            if isinstance(load, Load) and role(memory_of(load.buffer)) not in ("fresh", "none", "joined"):
                found.setdefault(memory_of(load.buffer), []).append((load, around))
        for memory, loads in found.items():
            first, around = loads[0]
            # Loads of a jammed loop are of several rows. Any others are of neighbours, as in a stencil.
            is_plain = len(loads) == max(each.jam for each in around) and rows.counter in summarize(first).uses
            start = _start_of_run(first, around) if is_plain else None
            cost = max(map(iteration_cost, loops_of(Block((inner,)))))
            passes.setdefault(memory, []).append((start, [load for load, _ in loads], cost))
    walks = {}
    for memory, ((start, _, _), *_) in passes.items():
        alike = [(loads, cost) for other, loads, cost in passes[memory] if other is start]
        step = None if start is None else slope(start, rows.counter, summarize(rows).inner)
        if start is not None and step is not None and len(alike) > 1:
            total = sum(cost for _, cost in alike)
            shares = {load: 0.0 for _, loads, _ in passes[memory] for load in loads}
            shares.update((load, cost / total) for loads, cost in alike for load in loads)
            # A longer row would be pushed out of the cache again before its turn.
            walks[memory] = Walk(start + select(abs(step) <= machine.cache_bytes // 8, step, 0), shares)
    return walks


def _start_of_run(load: Load, around: tuple[Loop, ...]) -> Expr | None:
    """Return the first address, if the loops read on lanes and without gaps."""
    address, size = address_of(load.buffer, load.index), load.buffer.type.size
    steps = {each: slope(address, each.counter, {each.counter}) for each in around if each.role != "blocks"}
    along = next((each for each in steps if each.lanes > 1 and steps[each] is constant(size)), None)
    if along is None or len(steps) > 2:
        return None
    origin: dict[Expr, Expr] = {each.counter: ZERO for each in around}
    # A block of a long sum has what is left of the row, up to a limit.
    length = substitute(along.count.operands[0], origin) if along.count.op is ops.MINIMUM else along.count
    is_dense = all(steps[each] is length * (size * each.jam) for each in steps if each is not along)
    return substitute(address, origin) if is_dense else None
