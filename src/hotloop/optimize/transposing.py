"""Transposing a matrix for the time of a loop that goes through it again and again, one column after another.

for j: each i: r[i] -= a[i, j] * f(r)      ->      each i, j: t[j, i] = a[i, j]
                                                   for j: each i: r[i] -= t[j, i] * f(r)
"""

from dataclasses import replace

from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, constant, maximum, minimum, product
from hotloop.ir.program import (
    Allocate,
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    fresh_buffer,
    shape_of,
    strides_of,
)
from hotloop.ir.rewriter import copy_box, transform, with_blocks
from hotloop.ir.stages import accesses_in
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions, largest

# Narrower rows are read as whole vectors anyway, and shorter columns fill few lanes.
_LEAST_EXTENT = 16
# A copy costs about as much as one pass down the columns, and there must be so many passes for each.
_LEAST_PASSES, _MOST_BYTES = 2, 256 << 20
# It keeps the products of counts within 64 bits.
_LARGEST = 2**30


def transpose_for_columns(program: Program) -> Program:
    def search(block: Block) -> Block:
        statements: list[Statement] = []
        for statement in block.statements:
            is_ordered = isinstance(statement, Loop) and not statement.independent
            before, statement, after = _with_copies(statement, program) if is_ordered else ([], statement, [])
            statements += [*before, with_blocks(statement, search), *after]
        return Block(tuple(statements), block.yields)

    return program._replace(body=search(program.body))


def _with_copies(loop: Statement, program: Program) -> tuple[list[Statement], Statement, list[Statement]]:
    summary, before, after, copies = summarize(loop), list[Statement](), list[Statement](), dict[Expr, Expr]()
    for memory, accesses in summary.accesses.items():
        buffers, is_written = {each.buffer for each in accesses}, memory in summary.written
        if len(buffers) != 1 or role(memory) not in ("argument", "fresh"):
            continue
        (buffer,) = buffers
        strides, size = strides_of(buffer), constant(buffer.type.size)
        if len(strides) != 2 or size not in strides or not summary.inner.isdisjoint(buffer.variables):
            continue
        across = strides.index(size)
        if (gain := _gain(loop, buffer, across, program.assumptions)) is None:
            continue
        aliases, others = Aliases(program.body), (summary.accesses if is_written else summary.written)
        # What others can see must change only where the loop writes, and at once.
        if (is_written and aliases.visible(memory)) or any(
            aliases.may_overlap(memory, x) for x in {*others} - {memory}
        ):
            continue
        shape, order = shape_of(buffer), (across, 1 - across)
        pays = (minimum(*shape) >= _LEAST_EXTENT) & (product(shape) * size <= _MOST_BYTES)
        pays &= gain >= product(shape) * (_LEAST_PASSES * (1 + is_written))
        if program.assumptions.knows(pays) and program.assumptions.decide(pays) and program.assumptions.adopts(3):
            copies[buffer] = copy = fresh_buffer("transposed", buffer.type, shape, order)
            before += [Allocate(loop.at, copy, order), *copy_box(loop.at, buffer, copy, order)]
            after += copy_box(loop.at, copy, buffer, order[::-1]) if is_written else ()

    def moved(each: Statement) -> list[Statement]:
        return [replace(each, buffer=copies.get(each.buffer, each.buffer)) if isinstance(each, Load | Store) else each]

    return before, transform(Block((loop,)), moved).statements[0] if copies else loop, after


def _gain(loop: Statement, buffer: Expr, across: int, assumptions: Assumptions) -> Expr | None:
    """Count the elements that lanes take down a column, less twice those along a row. `across` is a row's axis."""
    down, along = dict[tuple[Loop, Expr], Expr](), dict[tuple[Loop, Expr], Expr]()
    for access, loops in (each for each in accesses_in(Block((loop,))) if each[0].buffer is buffer):
        row, column, last = access.index[1 - across], access.index[across], loops[-1]
        # An independent loop over the columns can have the lanes, wherever it stands.
        if any((each.independent or each is last) and each.counter in column.variables for each in loops):
            along[last, row] = _iterations(loops, assumptions)
        elif last.independent and last.counter in row.variables:
            down[last, column] = _iterations(loops, assumptions)
    return sum(down.values(), ZERO) - sum(along.values(), ZERO) * 2 if down else None


def _iterations(loops: tuple[Loop, ...], assumptions: Assumptions) -> Expr:
    """A loop whose count moves is taken for a triangle, and one that may stop early for a single pass."""
    total = ONE
    for loop in loops:
        most = largest(loop.count, assumptions.inputs.__contains__) if loop.proceed is TRUE else None
        if most is not None:
            total = minimum(total * minimum(maximum(most if most is loop.count else most // 2, 0), _LARGEST), _LARGEST)
    return total
