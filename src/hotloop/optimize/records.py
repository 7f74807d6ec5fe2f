"""Giving lanes to a loop that looks for its largest or least term and notes where it was.

Each lane searches every 32nd term, in order. Of the lanes' winners the best is taken, and of equal ones the earliest,
which is the one that the plain loop finds.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import TRUE, ZERO, Expr, Var, cast, constant, make, maximum, minimum, select
from hotloop.ir.lanes import is_along_a_row
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Carry,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    counter,
    fresh_buffer,
    identity,
    start_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, twin, with_blocks
from hotloop.ir.schedule import LEAST_WORK
from hotloop.ir.stages import part_of
from hotloop.ir.summary import iteration_cost, summarize
from hotloop.ir.types import INDEX, INT64, MEMORY
from hotloop.optimize.dependence import analyse
from hotloop.optimize.extremes import Record, records_of
from hotloop.optimize.reductions import find_reductions

_LANES, _MOST_PARTS = 32, 8
_PLACES = _LANES * _MOST_PARTS
# In instructions. Less work than this does not pay for comparing the lanes' winners.
_LEAST_WORK, _OLDER_LEAST_WORK = 500, 1000


def search_on_lanes(program: Program) -> Program:
    def search(block: Block) -> Block:
        statements: list[Statement] = []
        for statement in block.statements:
            found = _split(statement, aliases, program) if isinstance(statement, Loop) else None
            # Inside a loop that has the lanes, each lane makes a whole search.
            is_taken = isinstance(statement, Loop) and statement.independent and _is_plain(statement)
            statements += found or [statement if is_taken else with_blocks(statement, search)]
        return Block(tuple(statements), block.yields)

    aliases = Aliases(program.body)
    return program._replace(body=search(program.body))


def _is_plain(loop: Loop) -> bool:
    """Whether it has no memory of its own, and reads no long row for each iteration."""
    inner = [each for each in walk(loop.body) if isinstance(each, Loop)]
    return not any(x.type is MEMORY for x in summarize(loop).inner) and not any(
        is_along_a_row(x, loop) and records_of(x) for x in inner
    )


def _split(loop: Loop, aliases: Aliases, program: Program) -> list[Statement] | None:
    if loop.independent or loop.proceed is not TRUE or not records_of(loop):
        return None
    if any(isinstance(each, Loop) for each in walk(loop.body)) or any(x.type is MEMORY for x in summarize(loop).inner):
        return None
    is_older = program.assumptions.latest_version < 4
    least = (
        max(_OLDER_LEAST_WORK // iteration_cost(loop), _LANES)
        if is_older
        else max(_LEAST_WORK // iteration_cost(loop), _LANES // 2)
    )
    if not (loop.count >= least).is_constant or loop.count.value >= least:
        summed = find_reductions(loop, reorder_floats=not program.assumptions.strict)
        records = [each for each in records_of(summed) if not summed.carries[each.best].combine]
        noted = {k for each in records for k in each.terms}
        free = analyse(replace(summed, carries=(), body=Block(summed.body.statements)), aliases, program.assumptions)
        if records and free.independent and all(k in noted or x.combine for k, x in enumerate(summed.carries)):
            if not any(isinstance(each, Store) and each.combine for each in walk(free.body)):
                return _in_lanes(summed, records, least, one_by_one=not program.assumptions.adopts(4))
    return None


def _in_lanes(loop: Loop, records: list[Record], least: int, *, one_by_one: bool) -> list[Statement]:
    """Schedules before version 4 name a loop that compares the lanes `one_by_one`."""
    at, carries, yields = loop.at, list(loop.carries), list(loop.body.yields)
    for best, beats, terms in records:
        # The iteration at which each lane found its winner. Before any, that is the first value, which comes first.
        carries.append(Carry(when := Var("when", INDEX), constant(-1), Var("when", INDEX)))
        yields.append(select(beats(terms[best], carries[best].variable), loop.counter, when))
    parts = minimum(maximum(minimum(loop.count, 2**40) // (16 * LEAST_WORK // iteration_cost(loop)), 1), _MOST_PARTS)
    steps = loop.count // (parts * _LANES)
    part, lane, step = counter("part", parts), counter("lane", constant(_LANES)), counter(loop.counter.name, steps)
    winners = [fresh_buffer(x.variable.name, x.variable.type, [constant(_PLACES)], [0]) for x in carries]
    body = Rewriter({loop.counter: (part * steps + step) * _LANES + lane}).block(
        Block(loop.body.statements, tuple(yields))
    )
    own = tuple(Carry(x.variable, start_of(x) if x.combine else x.initial, twin(x.result)) for x in carries)
    stores = (Store(at, each, (part * _LANES + lane,), x.result) for each, x in zip(winners, own, strict=True))
    one = Block((replace(loop, counter=step, count=steps, body=body, carries=own, usual=256), *stores))
    lanes = Loop(at, lane, constant(_LANES), one, independent=True)
    every = Loop(at, part, parts, Block((lanes,)), independent=True, role="parts")

    whole = replace(loop, body=Block(loop.body.statements, tuple(yields)), carries=tuple(carries))
    taken, count = parts * steps * _LANES, len(loop.carries)
    ending = [] if one_by_one else [_one_more_each(whole, winners, taken)]
    merge, merged = (_compared_in_turn if one_by_one else _compared_at_once)(whole, records, winners, parts * _LANES)
    statements = (*(Allocate(at, each, (0,)) for each in winners), every, *ending, *merge)
    fast = Rewriter().block(Block(statements, (*merged[:count], taken if one_by_one else loop.count)))
    *found, done = results = (
        *(twin(each.result) for each in loop.carries),
        Var("done", INDEX, ZERO, maximum(loop.count, 0)),
    )
    first = Branch(at, loop.count >= least, fast, Block((), (*loop.initials, ZERO)), results)
    rest = tuple(Carry(each.variable, value, each.result) for each, value in zip(loop.carries, found, strict=True))
    return [first, part_of(replace(loop, carries=rest), done, loop.count - done, usual=_LANES)]


def _one_more_each(loop: Loop, winners: list[Expr], start: Expr) -> Loop:
    """The iterations from `start` on are fewer than the lanes of all the parts."""
    lane, at = counter("lane", loop.count - start), loop.at
    loads = (Load(at, x.variable, each, (lane,)) for x, each in zip(loop.carries, winners, strict=True))
    stores = (Store(at, each, (lane,), x) for x, each in zip(loop.body.yields, winners, strict=True))
    body = Rewriter({loop.counter: start + lane}).block(Block((*loads, *loop.body.statements, *stores)))
    return Loop(at, lane, loop.count - start, body, independent=True, usual=_LANES)


def _compared_at_once(
    loop: Loop, records: list[Record], winners: list[Expr], count: Expr
) -> tuple[list[Statement], list[Expr]]:
    """Return the code that merges the lanes, and the result of each carry."""
    at, statements, results = loop.at, list[Statement](), list[Expr](loop.initials)

    def total(op: ops.Op, start: Expr, columns: Sequence[int], term: Callable[..., Expr]) -> Expr:
        place, carry = counter("lane", count), Carry(Var("total", start.type), start, Var("total", start.type), op)
        loads = tuple(Load(at, Var("value", winners[k].type), winners[k], (place,)) for k in columns)
        body = Block(loads, (make(op, carry.variable, term(place, *(each.result for each in loads))),))
        statements.append(Loop(at, place, count, body, (carry,), independent=True, usual=_LANES))
        return carry.result

    def winning_lane(record: Record, when: int) -> Expr:
        op = ops.MAXIMUM if record.beats is Expr.__gt__ else ops.MINIMUM
        top = total(op, loop.initials[record.best], [record.best], lambda _, value: value)
        last = identity(ops.MINIMUM, INT64)

        def rank(place: Expr, value: Expr, time: Expr) -> Expr:
            return select(record.beats(top, value), last, cast(time * _PLACES + place, INT64))

        return cast(total(ops.MINIMUM, last, [record.best, when], rank) & (_PLACES - 1), INDEX)

    for k, carry in enumerate(loop.carries):
        results[k] = total(carry.combine, carry.initial, [k], lambda _, value: value) if carry.combine else results[k]
    for when, record in enumerate(records, len(loop.carries) - len(records)):
        lane = winning_lane(record, when)
        for k in record.terms:
            results[k] = value = twin(loop.carries[k].variable)
            statements.append(Load(at, value, winners[k], (lane,)))
    return statements, results


def _compared_in_turn(
    loop: Loop, records: list[Record], winners: list[Expr], count: Expr
) -> tuple[list[Statement], list[Expr]]:
    at, carries = loop.at, loop.carries
    place, values = counter("lane", count), [twin(each.variable) for each in carries]
    loads = tuple(Load(at, value, each, (place,)) for value, each in zip(values, winners, strict=True))
    following = [make(x.combine, x.variable, y) if x.combine else y for x, y in zip(carries, values, strict=True)]
    for number, (best, beats, terms) in enumerate(records, len(carries) - len(records)):
        new, old = values[best], carries[best].variable
        wins = beats(new, old) | (new.equals(old) & (values[number] < carries[number].variable))
        for k in (*terms, number):
            following[k] = select(wins, values[k], carries[k].variable)
    merged = tuple(Carry(each.variable, each.initial, twin(each.result)) for each in carries)
    merge = Loop(at, place, count, Block(loads, tuple(following)), merged, obstacle="it compares the lanes")
    return [merge], list(merge.defines)
