"""Turning the ways in which people write a search into a plain running extreme, which can have lanes.

for j:                                          for j:
    if wanted[j]:                       ->          term = x[j] if wanted[j] else inf
        if m < 0 or x[j] < x[m]:                    if term < least:
            m = j                                       least, m = term, j

The loop as it was written runs until `m` names an element.
"""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, Var, all_of, maximum, postorder, select, substitute
from hotloop.ir.program import (
    Block,
    Carry,
    Load,
    Loop,
    Program,
    Statement,
    expressions_in,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, Settler, transform, twin
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import disturbs, part_of
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Prover
from hotloop.ir.types import INDEX, MEMORY
from hotloop.optimize.counters import sources_in
from hotloop.optimize.extremes import order_of, records_of, update_of
from hotloop.optimize.forwarding import Cell
from hotloop.optimize.guarded import Lifter, largest_parts, lifted, loading_early, with_plain_flags
from hotloop.optimize.promote import is_in_range, load_if
from hotloop.optimize.simplify import simplify_block

_MOST_STATEMENTS = 100


def expose_searches(program: Program) -> Program:
    def change(loop: Statement) -> Sequence[Statement]:
        if not isinstance(loop, Loop) or not _may_be_search(loop):
            return [loop]
        before, plain = _carrying_elements(loop, aliases, program) or ([], loop)
        plain = with_plain_flags(lifted(plain))
        if not before and plain.body.yields == loop.body.yields:
            return [loop]
        found = loops_of(simplify_block(Block((plain,), plain.defines), program.assumptions))
        is_search = len(found) == 1 and _noted(found[0]) > 0 and _unexplained(found[0]) < _unexplained(loop)
        if not (is_search and program.assumptions.adopts(4)):
            return [loop]
        return [*before, loading_early(plain, aliases, program)]

    aliases = Aliases(program.body)
    return program._replace(body=transform(program.body, change))


def _may_be_search(loop: Loop) -> bool:
    summary = summarize(loop)
    if loop.independent or not loop.carries or loop.proceed is not TRUE or summary.size > _MOST_STATEMENTS:
        return False
    if loops_of(loop.body) or any(each.type is MEMORY for each in summary.inner):
        return False
    return any(each.op is ops.LESS or order_of(each) for each in postorder(expressions_in(loop.body)))


def _noted(loop: Loop) -> int:
    return len({k for each in records_of(loop) for k in each.terms})


def _unexplained(loop: Loop) -> int:
    return len(loop.carries) - _noted(loop)


class _Elements(Settler):
    """Replaces each load at the leader by a variable."""

    def __init__(self, decided: dict[Expr, Expr], leader: Var) -> None:
        super().__init__(decided)
        self.leader, self.held = leader, dict[Cell, Var]()

    def load(self, load: Load) -> None:
        buffer, index = self.cell(load)
        if any(self.leader in each.variables for each in index):
            cell = buffer, tuple(each.operands[0] if each.op is ops.WRAP else each for each in index)
            self.memo[load.result] = self.held.setdefault(cell, twin(load.result))
        else:
            super().load(load)


def _carrying_elements(loop: Loop, aliases: Aliases, program: Program) -> tuple[list[Statement], Loop] | None:
    """Where a loop reads the elements at a position that it noted, let it note what it computes from those too."""
    inner, loads = summarize(loop).inner, [each for each in walk(loop.body) if isinstance(each, Load)]
    read = {variable for each in loads for i in each.index for variable in i.variables}
    leaders = [k for k, each in enumerate(loop.carries) if each.variable in read and each.variable.type is INDEX]
    if len(leaders) != 1:
        return None
    leader = loop.carries[place := leaders[0]].variable
    others, position = inner - {leader}, _only_other(loop.body, loop.body.yields[place], leader)
    if position is None or not (inner - {loop.counter}).isdisjoint(position.variables):
        return None
    decided = _decided_by(loop, leader, position, program)
    elements = _Elements(decided, leader)
    body, challengers = elements.block(loop.body), list[Load]()
    for (buffer, index), value in elements.held.items():
        later = buffer, tuple(substitute(each, {leader: position}) for each in index)
        is_steady = inner.isdisjoint(buffer.variables) and all(others.isdisjoint(each.variables) for each in index)
        if not is_steady or disturbs(loop, [memory_of(buffer)], aliases) or not is_in_range(later, program.assumptions):
            return None
        challengers.append(Load(loop.at, twin(value), *later))
    bounds = [(i >= 0) & (i < n) for x, index in elements.held for i, n in zip(index, shape_of(x), strict=True)]
    is_named = all_of((*bounds, *(test if value is TRUE else ~test for test, value in decided.items())))

    held = set(elements.held.values())
    # The loop's own loads of the challengers merge with these.
    body = Block((*challengers, *body.statements), (*body.yields, *(each.result for each in challengers)))
    body = Lifter(held | {each.variable for each in loop.carries}).block(simplify_block(body, program.assumptions))
    terms = dict(zip(elements.held.values(), body.yields[len(loop.carries) :], strict=True))
    body = body._replace(yields=body.yields[: len(loop.carries)])
    update = update_of(body.yields[place], leader)
    if not (held and update and update[1] is position) or any(held & summarize(x).uses for x in body.statements):
        return None
    first = _until(loop, place, is_named)
    before, (*initials, done) = list[Statement]([first]), first.defines
    now = {leader: initials[place]}
    starts = {
        value: load_if(loop.at, substitute(is_named, now), (buffer, tuple(substitute(i, now) for i in index)), before)
        for (buffer, index), value in elements.held.items()
    }
    varying = (inner | {x for each in body.statements for x in each.defines}) - held
    kept = {each: Var("leading", each.type) for each in largest_parts(body.yields, held, varying)}
    wins = all_of(sorted(update[0], key=lambda each: each.serial))
    yields = [substitute(each, kept) for each in body.yields]
    yields += [select(substitute(wins, kept), substitute(each, terms), variable) for each, variable in kept.items()]
    carries = [each._replace(initial=value) for each, value in zip(loop.carries, initials, strict=True)]
    carries += [Carry(variable, substitute(each, starts), twin(variable)) for each, variable in kept.items()]
    rest = replace(loop, body=Block(body.statements, tuple(yields)), carries=tuple(carries))
    return before, part_of(rest, done, loop.count - done)


def _decided_by(loop: Loop, leader: Var, position: Expr, program: Program) -> dict[Expr, Expr]:
    """Return the tests of the leader that have one answer once it is the `position` of any iteration."""
    prover, others, decided = Prover((), program.assumptions), summarize(loop).inner - {leader}, dict[Expr, Expr]()
    for test in postorder(expressions_in(loop.body)):
        if test.op.compares and leader in test.variables and others.isdisjoint(test.variables):
            later = substitute(test, {leader: position})
            decided |= {test: TRUE} if prover.holds(later) else {test: FALSE} if prover.holds(~later) else {}
    return decided


def _only_other(body: Block, value: Expr, variable: Var) -> Expr | None:
    """Return what `value` is when it is not `variable`, if that is always the same."""
    sources, found, pending = sources_in(body), set[Expr](), [value]
    while pending:
        each = pending.pop()
        choices = each.operands[1:] if each.op is ops.SELECT else sources.get(each, ())  # type: ignore[call-overload]
        pending += choices
        found |= set() if choices or each is variable else {each}
    return found.pop() if len(found) == 1 else None


def _until(loop: Loop, place: int, is_named: Expr) -> Loop:
    """Return the iterations before `is_named` holds of a carry. Its last result is their number."""
    carry = loop.carries[place]
    done = Carry(Var("done", INDEX), ZERO, Var("done", INDEX, ZERO, maximum(loop.count, 0)))
    body = Block(loop.body.statements, (*loop.body.yields, loop.counter + 1))
    proceed = ~substitute(is_named, {carry.variable: loop.body.yields[place]})
    first = replace(loop, body=body, carries=(*loop.carries, done), proceed=proceed, usual=1)
    count = select(substitute(is_named, {carry.variable: carry.initial}), ZERO, loop.count)
    copy = Rewriter().copy_loop(first, count)
    return replace(copy, carries=(*copy.carries[:-1], copy.carries[-1]._replace(result=done.result)))
