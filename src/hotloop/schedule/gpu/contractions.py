"""Contractions on a GPU. A group computes a square of the result, and each thread a few rows by a few columns of that.

for each few terms of the sums:
    the group copies those terms of its rows and of its columns to shared memory
    each thread adds their products to its registers
"""

import itertools
from collections import Counter
from dataclasses import replace
from typing import Any

from hotloop.ir.contractions import Contraction
from hotloop.ir.expr import Expr, Var, constant, minimum, product, substitute
from hotloop.ir.grids import barrier
from hotloop.ir.program import Block, Branch, Load, Loop, Statement, Store, address_of, counter, walk
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.schedule import loops_of
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import slope
from hotloop.ir.types import BOOL, INDEX, Type
from hotloop.schedule.gpu.groups import Group
from hotloop.schedule.gpu.nests import Target, digits, iterations, part, pieces
from hotloop.schedule.jam import jammed, share_loads

# The threads along each side of a group, and the terms in shared memory at once.
_SIDE = _DEPTH = 16


def tiled_contraction(stage: Loop, contraction: Contraction, target: Target) -> list[Statement] | None:
    rows, columns = iterations(contraction.rows), iterations([contraction.columns])
    # Threads that branch apart could not meet at the barriers in a sum.
    sides = (side for each in walk(stage.body) if isinstance(each, Branch) for side in each.blocks)
    if target.device.most_threads < _SIDE**2 or any(map(loops_of, sides)):
        return None
    if not target.expects(minimum(rows, columns) >= _SIDE, True):
        return None
    sums = sum(len(each.carries) for each in contraction.body.statements if isinstance(each, Loop))
    greedy = 4 if sums <= 2 else 2 if sums <= 16 else 1
    # Larger squares load less for each product, but there must be enough of them.
    single = sums == 1 and all(x.result.type.size <= 4 for loop in loops_of(contraction.body) for x in loop.carries)
    if single and target.expects(pieces(rows, 128) * (columns // 128) >= 2 * target.device.units, False):
        greedy = 8
    reach = target.choices.pick(stage, "reach", (0, 1, 2, 4, 8), greedy)
    return _Tiler(stage, contraction, reach, target).statements() if reach else None


class _Axis:
    """Rows or columns. Until the loads are sorted out, variables stand for the `reach` that one thread computes."""

    def __init__(self, extent: Expr, start: Expr, thread: Expr, reach: int) -> None:
        self.extent, self.start = extent, start
        self.own = {Var("position", INDEX): thread + k * _SIDE for k in range(reach)}

    def position(self, cell: Expr) -> Expr:
        """Past the end, the last one is computed again, and not stored."""
        return minimum(self.start + cell, self.extent - 1)


class _Tiler:
    def __init__(self, stage: Loop, contraction: Contraction, reach: int, target: Target) -> None:
        self.at, self.contraction, self.target, self.side = stage.at, contraction, target, reach * _SIDE
        self.group = Group(stage, _SIDE**2, target, together=True)
        rows, columns = iterations(contraction.rows), iterations([contraction.columns])
        self.extents = [iterations([x]) for x in contraction.batches] + [pieces(x, self.side) for x in (rows, columns)]
        self.item = counter("tile", product(self.extents))
        *self.batch, down, across = digits(self.item, self.extents)
        self.rows = _Axis(rows, down * self.side, self.group.thread // _SIDE, reach)
        self.columns = _Axis(columns, across * self.side, self.group.thread % _SIDE, reach)
        self.tiles: dict[tuple[Type, int], Expr] = {}

    def statements(self) -> list[Statement] | None:
        batches, rows, columns, body, *_ = self.contraction
        is_inside = Var("inside", BOOL)
        body = transform(body, lambda x: [Branch(x.at, is_inside, Block((x,)), Block()) if isinstance(x, Store) else x])
        positions: list[dict[Any, Expr]] = []
        for row, column in itertools.product(self.rows.own, self.columns.own):
            index = *self.batch, *digits(row, [each.count for each in rows]), column
            position = {loop.counter: i for loop, i in zip((*batches, *rows, columns), index, strict=True)}
            inside = [x.start + x.own[own] < x.extent for x, own in ((self.rows, row), (self.columns, column))]
            positions.append(position | {is_inside: inside[0] & inside[1]})
        items = share_loads(
            Loop(self.at, self.item, product(self.extents), jammed(body, positions)), self.target.aliases
        )
        assert isinstance(items, Loop)
        actual = {own: axis.position(cell) for axis in (self.rows, self.columns) for own, cell in axis.own.items()}
        items = replace(items, body=Rewriter(actual).block(transform(items.body, self.in_chunks)))
        reach = len(self.rows.own)
        remark = (
            f"squares of {self.side} x {self.side} from shared memory, {reach} x {reach} in each thread's registers"
        )
        return self.group.grid(items, self.group.groups_for(items), [remark]) if self.group.fits else None

    def in_chunks(self, loop: Statement) -> list[Statement]:
        if not isinstance(loop, Loop) or loops_of(loop.body):
            return [loop]
        chunk = counter("chunk", pieces(loop.count, _DEPTH))
        start, place = chunk * _DEPTH, Var("place", INDEX)
        operands, taken, copies = dict[Any, Expr](), Counter[Type](), list[Statement]()
        statements = list(loop.body.statements)
        for position, load in enumerate(statements):
            uses = summarize(load).uses
            found = [(axis, own) for axis in (self.rows, self.columns) for own in axis.own if own in uses]
            if len(found) != 1 or not isinstance(load, Load) or uses & summarize(loop).inner - {loop.counter}:
                continue
            (axis, own), type = found[0], load.buffer.type
            buffer, *index = (substitute(each, {own: place}) for each in load.operands)
            key = axis, buffer, *index
            if key not in operands:
                taken[type] += 1
                if (type, taken[type]) not in self.tiles:
                    # One more column, so that a walk down the terms meets a new bank at each step.
                    self.tiles[type, taken[type]] = self.group.array("tile", type, _DEPTH, self.side + 1)
                operands[key] = self.tiles[type, taken[type]]
                copies.append(
                    self.staged(
                        replace(load, buffer=buffer, index=tuple(index)), operands[key], loop, start, axis, place
                    )
                )
            statements[position] = replace(load, buffer=operands[key], index=(loop.counter - start, axis.own[own]))
        outer = tuple(carry._replace(variable=twin(carry.variable)) for carry in loop.carries)
        loop = replace(loop, body=Block(tuple(statements), loop.body.yields))
        terms = part(loop, start, minimum(loop.count - start, _DEPTH), [each.variable for each in outer])
        body = Block((*copies, barrier(self.at), terms, barrier(self.at)), terms.defines)
        return [Loop(self.at, chunk, pieces(loop.count, _DEPTH), body, outer)]

    def staged(self, load: Load, tile: Expr, terms: Loop, start: Expr, axis: _Axis, place: Var) -> Statement:
        """Neighbouring threads load along whichever way the operand lies in memory."""
        step = slope(address_of(load.buffer, load.index), terms.counter, {terms.counter})

        def copy(cell: Expr) -> tuple[Statement, ...]:
            along_terms = step is constant(tile.type.size)
            term, own = (cell % _DEPTH, cell // _DEPTH) if along_terms else (cell // self.side, cell % self.side)
            rewriter = Rewriter({terms.counter: minimum(start + term, terms.count - 1), place: axis.position(own)})
            return rewriter.block(Block((load, Store(self.at, tile, (term, own), load.result)))).statements

        return self.group.for_all(_DEPTH * self.side, copy)
