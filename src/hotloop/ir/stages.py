"""Nests of independent loops, seen as stages: what they are made of, and how to take them apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import Expr, Var, evaluate, minimum
from hotloop.ir.program import Block, Branch, Carry, Load, Loop, Statement, Store, counter, walk
from hotloop.ir.rewriter import Rewriter, twin
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import LARGEST_EXTENT

_TYPICAL_EXTENT, _TYPICAL_NUMBER = 1024, 8


class Unsuitable(Exception):
    """The stages do not have the form that a schedule needs."""


# The usual count of a loop that is known to be short, but not how short.
FEW = 10


def is_stage(statement: Statement) -> bool:
    """Whether it is a loop whose iterations give nothing but their stores, in any order, and cannot fail."""
    return (
        isinstance(statement, Loop)
        and statement.independent
        and not statement.carries
        and not summarize(statement).raises
    )


def order_shows(loop: Loop) -> bool:
    """Whether the bits of a result depend on how the loop is split, so that it must stay as it is."""
    accesses = (each for group in summarize(loop).accesses.values() for each in group)
    return bool(loop.pinned) or any(each.combine for each in accesses) or (loop.independent and bool(loop.carries))


def is_free(statement: Statement) -> bool:
    """Whether it is a stage that any schedule may reshape."""
    if not (is_stage(statement) and isinstance(statement, Loop)) or statement.role or order_shows(statement):
        return False
    return not any(map(_fixes_an_order, walk(statement.body)))


def _fixes_an_order(statement: Statement) -> bool:
    if isinstance(statement, Loop):
        return statement.partials > 1 or bool(statement.pinned) or any(each.pairwise for each in statement.carries)
    # Even in a stage's own scratch, the order of scattered sums follows from the lanes, and those from the code around.
    return isinstance(statement, Store) and statement.combine is not None and statement.value.type.is_float


def is_time_loop(statement: Statement) -> bool:
    """Whether it repeats some stages on the same elements."""
    if not isinstance(statement, Loop) or statement.independent:
        return False
    accesses = (each for group in summarize(statement).accesses.values() for each in group)
    moves = any(statement.counter in i.variables for each in accesses if each.writes for i in each.index)
    return not moves and any(map(is_stage, statement.body.statements))


def only_reads(statement: Statement) -> bool:
    summary = summarize(statement)
    return isinstance(statement, Load | Branch) and not summary.written and not summary.raises


def inner_stage(loop: Loop) -> Loop | None:
    """Return the stage that is all of the loop's body but for some loads, if its count is the same each time."""
    *prelude, last = loop.body.statements or (loop,)
    if last is loop or not (is_stage(last) and isinstance(last, Loop) and all(map(only_reads, prelude))):
        return None
    summary = summarize(loop)
    reads_own = any(not summary.written.isdisjoint(summarize(each).accesses) for each in prelude)
    return None if reads_own or not summary.inner.isdisjoint(last.count.variables) else last


def nest_of(loop: Loop) -> list[Loop]:
    """Return the loop and the stages that are perfectly nested in it."""
    loops = [loop]
    while (inner := inner_stage(loops[-1])) is not None:
        loops.append(inner)
    return loops


def with_innermost(loops: Sequence[Loop], statements: Sequence[Statement]) -> tuple[Statement, ...]:
    """Return the nest, with `statements` in place of the last of `loops`."""
    for loop in reversed(loops[:-1]):
        statements = [replace(loop, body=Block((*loop.body.statements[:-1], *statements)))]
    return tuple(statements)


def part_of(loop: Loop, start: Expr, count: Expr, rewriter: Rewriter | None = None, **changes: Any) -> Loop:
    """Return `count` iterations of a stage, from `start`."""
    rewriter, position = rewriter or Rewriter(), counter(loop.counter.name, count)
    with rewriter.scope():
        rewriter.memo[loop.counter] = start + position
        return replace(loop, counter=position, count=count, body=rewriter.block(loop.body), **changes)


class Part(NamedTuple):
    """The iterations of a loop that one of so many parts has."""

    number: Var
    total: Expr
    start: Expr
    length: Expr

    def of(self, stage: Loop, **changes: Any) -> Loop:
        return part_of(stage, self.start, self.length, **changes)


def strip_of(loop: Loop, size: Expr | int, name: str = "strip") -> Part:
    """Every strip but the last has `size` iterations."""
    number = counter(name, total := (loop.count + size - 1) // size)
    return Part(number, total, number * size, minimum(loop.count - number * size, size))


def in_parts(loop: Loop, part: Part, before: Sequence[Statement] = ()) -> Loop:
    """Return a loop over the parts of `loop`, in order. Each does `before`, and then its iterations."""
    carries = tuple(Carry(twin(each.variable), each.initial, each.result) for each in loop.carries)
    own = (x._replace(initial=y.variable, result=twin(x.result)) for x, y in zip(loop.carries, carries, strict=True))
    inner = part.of(replace(loop, carries=tuple(own)))
    body = Block((*before, inner), inner.defines)
    return Loop(loop.at, part.number, part.total, body, carries, obstacle="it runs the loop inside it a part at a time")


def accesses_in(block: Block, around: tuple[Loop, ...] = ()) -> Iterator[tuple[Load | Store, tuple[Loop, ...]]]:
    """Yield each load and store, with the loops around it."""
    for statement in block.statements:
        if isinstance(statement, Load | Store):
            yield statement, around
        for inner in statement.blocks:
            yield from accesses_in(inner, (*around, statement) if isinstance(statement, Loop) else around)


def disturbs(writer: Statement, memories: Sequence[Expr], aliases: Aliases) -> bool:
    """Whether the statement may write any of `memories`."""
    return any(aliases.may_overlap(written, each) for written in summarize(writer).written for each in memories)


def slice_for(statements: Sequence[Statement], values: Sequence[Expr]) -> list[Statement]:
    """Return those of `statements` that `values` are computed from."""
    needed, kept = {variable for value in values for variable in value.variables}, []
    for statement in reversed(statements):
        if not needed.isdisjoint(statement.defines):
            kept.append(statement)
            needed |= summarize(statement).uses
    return kept[::-1]


def typical(expr: Expr, values: dict[Expr, Any] | None = None) -> Any:
    """Guess an integer's value: arrays are long, other numbers small, and each loop half done. No bit depends on it."""
    values = {} if values is None else values
    for variable in expr.variables:
        if variable not in values:
            values[variable] = _typical_variable(variable, values)
    return evaluate(expr, values)


def _typical_variable(variable: Var, values: dict[Expr, Any]) -> Any:
    if variable.low is None or variable.high is None:
        return variable.type.normalize(_TYPICAL_NUMBER)
    low, high = typical(variable.low, values), typical(variable.high, values)
    return (low + high + 1) // 2 if high < LARGEST_EXTENT // 2**8 else _TYPICAL_EXTENT
