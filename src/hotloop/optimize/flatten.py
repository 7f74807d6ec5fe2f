"""Making one loop of two that walk evenly through every array, so that short rows fill the lanes.

each i < m:
    each j < n:                 ->      each k < m * n:
        b[i, j] = a[i, j]                   b.flat[k] = a.flat[k]
"""

from dataclasses import replace

from hotloop.ir.expr import ZERO, Expr, Var, constant, make, maximum, substitute
from hotloop.ir.lanes import split_address
from hotloop.ir.program import (
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    address_of,
    counter,
    make_buffer,
    memory_of,
    start_of,
)
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.stages import accesses_in, order_shows
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import interval, slope
from hotloop.optimize.promote import escaping_memory


def flatten_reductions(program: Program) -> Program:
    """This reorders sums. Other stages wait for scheduling, as do the readers of temporaries, which it may tile."""
    escaping = escaping_memory(program.body)

    def change(loop: Statement) -> list[Statement]:
        if not (isinstance(loop, Loop) and order_shows(loop)):
            return [loop]
        if not loop.carries:
            return [_flattened(loop) or _rolled(loop, 1) or loop]
        fresh = (each for each in summarize(loop).accesses if getattr(each, "role", "") == "fresh")
        return [(escaping.issuperset(fresh) and _flattened(loop)) or loop]

    return program._replace(body=transform(program.body, change))


def flatten_stage(stage: Loop) -> Loop:
    """Return a stage with as few loops as its layout allows, or the very same one."""

    def change(loop: Statement) -> list[Statement]:
        return [(isinstance(loop, Loop) and not loop.carries and _flattened(loop)) or loop]

    [result] = transform(Block((stage,)), change).statements
    assert isinstance(result, Loop)
    return _rolled(result, 1) or _rolled(result, 2) or result


def _rolled(loop: Loop, parts: int) -> Loop | None:
    """Undo the unrolling of a short last axis, if each of its elements, of so many `parts`, is treated alike."""
    accesses = [each for each in loop.body.statements if isinstance(each, Load | Store)]
    if not (accesses and loop.independent) or len(accesses) < len(loop.body.statements):
        return None
    inner, places, lengths = summarize(loop).inner, dict[Statement, tuple[Expr, int]](), set[int]()
    for access in accesses:
        (base, offset), size = split_address(access), access.buffer.type.size
        stride = slope(base, loop.counter, inner)
        if stride is None or not stride.is_constant or stride.value % (size * parts) or offset % size:
            return None
        lengths.add(length := stride.value // (size * parts))
        if not 2 <= length <= len(accesses) or len(lengths) > 1:
            return None
        start = substitute(base, {loop.counter: ZERO}) + offset - offset % stride.value
        shape, strides = [loop.count * length, constant(parts)], [constant(size * parts), constant(size)]
        run = make_buffer(access.buffer.type, memory_of(access.buffer), start, shape, strides)
        places[access] = run, offset % stride.value // size
    position, values = counter(loop.counter.name, loop.count * length), dict[tuple[int, Expr], Var]()
    bodies: list[list[Load | Store]] = [[] for _ in range(length)]
    renamed: list[dict[Expr, Expr]] = [{} for _ in range(length)]
    for access in accesses:
        run, (column, part) = places[access][0], divmod(places[access][1], parts)
        index, body = (position, constant(part)), bodies[column]
        if isinstance(access, Load):
            # Every column's load at one place in its body gives the same variable.
            value = renamed[column][access.result] = values.setdefault((len(body), run), twin(access.result))
            body.append(Load(access.at, value, run, index))
        elif access.value.variables & inner <= renamed[column].keys():
            body.append(Store(access.at, run, index, substitute(access.value, renamed[column]), access.combine))
        else:
            return None
    first, *others = ([(getattr(each, "combine", Load), each.operands) for each in body] for body in bodies)
    if any(each != first for each in others):
        return None
    return replace(loop, counter=position, count=loop.count * length, body=Block(tuple(bodies[0])))


def _flattened(outer: Loop) -> Loop | None:
    """Return one loop for `outer` and the one that is its body, if their counters only find elements."""
    if len(outer.body.statements) != 1 or not isinstance(inner := outer.body.statements[0], Loop):
        return None
    pair, counters, changing = (inner, outer), {outer.counter, inner.counter}, summarize(outer).inner
    if not (outer.independent and inner.independent and _only_totals(outer, inner)):
        return None
    rows, columns = (x.count if interval(x.count)[0] >= 0 else maximum(x.count, 0) for x in (outer, inner))
    position, runs = counter(inner.counter.name, rows * columns), dict[Statement, Expr]()
    for access, _ in accesses_in(inner.body):
        address = address_of(access.buffer, access.index)
        if not counters.isdisjoint(address.variables) or getattr(access, "combine", None):
            across, down = (slope(address, a.counter, changing - {b.counter}) for a, b in (pair, pair[::-1]))
            if across is None or down is not across * inner.count:
                return None
            if isinstance(access, Store) and access.combine and not counters.issubset(access.index):
                return None
            start = substitute(address, dict.fromkeys(counters, ZERO))
            runs[access] = make_buffer(access.buffer.type, memory_of(access.buffer), start, [rows * columns], [across])
    body = _Runs(runs, position).block(inner.body)
    carries = tuple(
        part._replace(initial=whole.initial, result=whole.result)
        for whole, part in zip(outer.carries, inner.carries, strict=True)
    )
    loop = replace(inner, counter=position, count=rows * columns, body=body, carries=carries)
    return loop if runs and counters.isdisjoint(summarize(loop).uses) else None


def _only_totals(outer: Loop, inner: Loop) -> bool:
    """Whether all that the outer loop carries is the totals of the inner one."""
    return len(outer.carries) == len(inner.carries) and all(
        whole.combine is not None
        and part.combine is whole.combine
        and part.initial is start_of(part)
        and following is make(whole.combine, whole.variable, part.result)
        for whole, part, following in zip(outer.carries, inner.carries, outer.body.yields, strict=True)
    )


class _Runs(Rewriter):
    def __init__(self, runs: dict[Statement, Expr], position: Var) -> None:
        super().__init__()
        self.runs, self.position = runs, position

    def cell(self, access: Load | Store) -> tuple[Expr, tuple[Expr, ...]]:
        return (self.expr(self.runs[access]), (self.position,)) if access in self.runs else super().cell(access)
