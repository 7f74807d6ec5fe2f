"""Unrolling loops of a known count further than `simplify` does, and float sums in their frozen order."""

from collections.abc import Sequence
from typing import Any

from hotloop.ir.expr import TRUE, Expr, Var, constant, make, product
from hotloop.ir.program import Allocate, Block, Loop, Program, shape_of, start_of
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.schedule import loops_of
from hotloop.ir.summary import summarize
from hotloop.optimize.simplify import sums_products

MOST_ITERATIONS = 32
# Past this, a loop that could have lanes is better off with them.
_MOST_INDEPENDENT_ITERATIONS = 16
_MOST_STATEMENTS_IN_A_LOOP = 600
_MOST_STATEMENTS = 2000
_MOST_SCRATCH_ELEMENTS = 1024


def unroll(
    program: Program,
    values: dict[Any, Expr] | None = None,
    tables: Sequence[Expr] = (),
    *,
    only_for_tables: bool = False,
) -> Program:
    """Put `values` in place and unroll. A sum whose order is frozen keeps that order.

    A loop that reads one of the memories in `tables`, or a small scratch array, is worth unrolling
    even if it could have lanes, since the elements then become constants or registers.
    """
    return program._replace(body=_Unroller(values, tables, only_for_tables).block(program.body))


def unrolled(block: Block) -> Block:
    """Return `block` without any loop of a known count."""
    return _Whole(None, (), False).block(block)


class _Unroller(Rewriter):
    def __init__(self, values: dict[Any, Expr] | None, tables: Sequence[Expr], only_for_tables: bool) -> None:
        super().__init__(values)
        self.tables, self.only_for_tables, self.budget = set(tables), only_for_tables, _MOST_STATEMENTS

    def allocate(self, allocate: Allocate) -> None:
        super().allocate(allocate)
        buffer = self.expr(allocate.buffer)
        is_small = (size := product(shape_of(buffer))).is_constant and size.value <= _MOST_SCRATCH_ELEMENTS
        if is_small and not self.only_for_tables:
            self.tables.add(allocate.memory)

    def pays(self, loop: Loop, count: int) -> bool:
        summary = summarize(loop)
        if loop.proceed is not TRUE or count > MOST_ITERATIONS or loop.pinned == "scatter":
            return False
        if sums_products(loop) and not self.only_for_tables and not self._knows_depth(loop):
            return False
        # With no more iterations than partial sums, a loop on threads is a single task.
        if loop.work is not None and count > loop.partials:
            return False
        stays = self.only_for_tables or (loop.independent and count > _MOST_INDEPENDENT_ITERATIONS)
        if stays and self.tables.isdisjoint(summary.accesses):
            return False
        return count * summary.size <= min(_MOST_STATEMENTS_IN_A_LOOP, self.budget)

    def _knows_depth(self, taps: Loop) -> bool:
        """Over sums that stay loops, the taps do too, so that a contraction can join them into longer ones."""
        return all(self.expr(each.count).is_constant for each in loops_of(taps.body))

    def loop(self, loop: Loop) -> None:
        count = self.expr(loop.count)
        if not (count.is_constant and self.pays(loop, count.value)):
            super().loop(loop)
            return
        iterations = max(count.value, 0)
        self.budget -= iterations * summarize(loop).size
        initials = self.exprs([carry.initial for carry in loop.carries])
        # Lanes, blocks and tasks all start from the identity, and the initial value joins their total at the end.
        starts_apart = loop.partials and (loop.lanes > 1 or loop.work is not None or _is_pairwise(loop))
        starts = tuple(start_of(carry) for carry in loop.carries if carry.combine)
        partials = [starts if starts_apart else initials, *[starts] * (loop.partials - 1)]
        for position in range(iterations):
            partials[position % len(partials)] = self.iterate(loop, position, partials[position % len(partials)])
        if loop.partials and loop.lanes > 1 and not loop.masked:
            # Each vector of the ragged end moves the totals round by one. That shows in which zero a minimum picks.
            turn = -(-(iterations % loop.partials) // loop.lanes) * loop.lanes
            partials = partials[turn:] + partials[:turn]
        while len(partials) > 1:
            half = len(partials) // 2
            partials = [_combine(loop, a, b) for a, b in zip(partials[:half], partials[half:], strict=True)]
        results = _combine(loop, initials, partials[0]) if starts_apart else partials[0]
        self.memo.update(zip(loop.defines, results, strict=True))

    def iterate(self, loop: Loop, position: int, carried: Sequence[Expr]) -> tuple[Expr, ...]:
        variables: list[Var] = [carry.variable for carry in loop.carries]
        with self.scope():
            self.memo[loop.counter] = constant(position)
            self.memo.update(zip(variables, carried, strict=True))
            return self.inline(loop.body)


class _Whole(_Unroller):
    def pays(self, loop: Loop, count: int) -> bool:
        return loop.proceed is TRUE


def _is_pairwise(loop: Loop) -> bool:
    return any(carry.pairwise and carry.variable.type.is_float for carry in loop.carries)


def _combine(loop: Loop, first: Sequence[Expr], second: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(
        make(carry.combine, a, b) for carry, a, b in zip(loop.carries, first, second, strict=True) if carry.combine
    )
