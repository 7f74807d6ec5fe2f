"""Computing a contraction a register tile at a time: a few rows by a few vectors of columns.

pack the operand that varies along the columns into panels
each block of rows:
    for each panel, for each few rows:
        sum a tile in registers, finish its elements, and store them
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.ir.contractions import FEW_ROWS, Contraction
from hotloop.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Expr,
    Var,
    any_of,
    cast,
    constant,
    maximum,
    minimum,
    product,
    select,
    substitute,
)
from hotloop.ir.lanes import lane_stride
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Load,
    Loop,
    Prefetch,
    Statement,
    Store,
    address_of,
    counter,
    fresh_buffer,
    make_buffer,
    memory_of,
)
from hotloop.ir.rewriter import Rewriter, transform, with_blocks
from hotloop.ir.schedule import LEAST_WORK, loops_of
from hotloop.ir.stages import accesses_in
from hotloop.ir.summary import summarize, work_of
from hotloop.ir.symbolic import slope
from hotloop.ir.types import BOOL, FLOAT64
from hotloop.optimize.unroll import unrolled
from hotloop.schedule.context import Context, parts_for, share_of
from hotloop.schedule.cost import Lanes
from hotloop.schedule.jam import jammed, share_loads
from hotloop.schedule.symmetry import halved

_MOST_PACKED_BYTES = 128 << 20
# Of a block that is cut short so that a faster thread can take more blocks.
_LEAST_TILES = 2
_MOST_UNROLLED_PRODUCTS = 9**3
_AHEAD = 16
_BLOCK_ROWS = (24, 48, 96, 192, 384)


def tile_contraction(stage: Loop, contraction: Contraction, context: Context) -> list[Statement]:
    counts = [each.count for each in loops_of(stage.body)]
    is_small = all(x.is_constant for x in counts) and math.prod(x.value for x in counts) <= _MOST_UNROLLED_PRODUCTS
    if is_small and stage in contraction.batches and context.choices.pick(stage, "across", (0, 1), 0):
        # With no loop left inside it, the batch gets the lanes.
        return [share_loads(with_blocks(stage, unrolled), context.aliases)]
    contraction, following = halved(stage, contraction, context)
    return [*_Tiler(stage, contraction, context).statements(), *following]


def _unflattened(loops: Sequence[Loop], number: Expr) -> dict[Any, Expr]:
    """Return each loop's counter in iteration `number` of them all."""
    counters = {}
    for loop in reversed(loops[1:]):
        number, counters[loop.counter] = number // maximum(loop.count, 1), number % maximum(loop.count, 1)
    return counters | {loop.counter: number for loop in loops[:1]}


def _following(loops: Sequence[Loop], counters: dict[Any, Expr], moves: Expr) -> dict[Any, Expr]:
    """Return the counters of the next iteration where `moves` holds, and the same ones elsewhere."""
    result = {}
    for loop in reversed(loops):
        value = counters[loop.counter] + select(moves, ONE, 0)
        moves = value.equals(loop.count)
        result[loop.counter] = value if loop is loops[0] else select(moves, ZERO, value)
    return result


def _collapsed(outer: Statement) -> list[Statement]:
    """Make one loop of two that walk evenly through every operand, as a row of taps and their channels do."""
    if not isinstance(outer, Loop) or len(outer.body.statements) != 1:
        return [outer]
    [inner], variables = outer.body.statements, tuple(carry.variable for carry in outer.carries)
    if not isinstance(inner, Loop) or (inner.initials, inner.defines) != (variables, outer.body.yields):
        return [outer]
    counters, count = {outer.counter, inner.counter}, maximum(outer.count, 0) * maximum(inner.count, 0)
    position, loads = counter(inner.counter.name, count), list[Statement]()
    for load in inner.body.statements:
        if not isinstance(load, Load):
            return [outer]
        address = address_of(load.buffer, load.index)
        step = slope(address, inner.counter, {inner.counter})
        if step is None or slope(address, outer.counter, {outer.counter}) is not step * inner.count:
            return [outer]
        start = substitute(address, dict.fromkeys(counters, ZERO))
        run = make_buffer(load.buffer.type, memory_of(load.buffer), start, [count], [step])
        loads.append(replace(load, buffer=run, index=(position,)))
    if any(not counters.isdisjoint(each.variables) for each in (*inner.body.yields, count)):
        return [outer]
    carries = tuple(a._replace(variable=b.variable) for a, b in zip(outer.carries, inner.carries, strict=True))
    return [replace(outer, counter=position, count=count, body=Block(tuple(loads), inner.body.yields), carries=carries)]


def _total(loops: Sequence[Loop]) -> Expr:
    return product(maximum(loop.count, 0) for loop in loops)


class _Tile(NamedTuple):
    lanes: int
    vectors: int
    rows: int


class _Tiler:
    def __init__(self, stage: Loop, contraction: Contraction, context: Context) -> None:
        self.stage, self.context, self.at = stage, context, stage.at
        self.batches, self.rows, columns, body, sums, self.is_guarded = contraction
        body = transform(body, _collapsed)
        self.columns = replace(columns, body=body)
        self.lanes, pick = Lanes(self.columns, context.machine, set()).width, context.choices.pick
        found = accesses_in(body)
        self.operands = [(x, loops) for x, loops in found if loops and columns.counter in summarize(x).uses]
        # Each row of each sum also takes a register for its address.
        room = context.machine.registers * 3 // 4 // sums
        self.room, self.most_rows = room, max(8 // sums, 1)
        needs_packing = self._needs_packing()
        # A few rows would not pay for packing. They stream the operand instead, a panel to each task.
        self.streams = needs_packing and self._has_few_rows()
        wide = pick(stage, "panel", (1, 2, 3, 4), 4 - self.streams if room >= 24 else 2 if room >= 4 else 1)
        self.wide = _Tile(self.lanes, wide, pick(stage, "rows", (1, 2, 3, 4, 6, 8, 12), self._filling(wide).rows))
        self.narrow = _Tile(self.lanes, 1, pick(stage, "last_rows", (1, 2, 4, 6, 8, 12), self.most_rows))
        self.packs = bool(pick(stage, "pack", (0, 1), int(needs_packing and not self.streams)))
        self.streams &= not self.packs

    def _filling(self, vectors: int, lanes: int = 0) -> _Tile:
        return _Tile(lanes or self.lanes, vectors, max(min(self.room // vectors, self.most_rows), 1))

    def _strips(self, count: Expr) -> list[tuple[_Tile, Expr, Expr, bool]]:
        """Return the tiles that cover the columns, each with its start, its stop and whether it may be ragged."""
        machine, lanes, width = self.context.machine, self.lanes, self.wide.vectors * self.lanes
        whole = count // width * width
        if not machine.has_masks:
            return [(self.wide, ZERO, whole, False), (self.narrow, whole, count, True)]
        if count.is_constant:
            rest = count.value % width
            if rest and self.context.choices.pick(self.stage, "halves", (0, 1), int(self._halves_pay(rest))):
                lanes //= 2
            vectors = max(-(-rest // lanes), 1)
            last = self.narrow if (lanes, vectors) == (self.lanes, 1) else self._filling(vectors, lanes)
            return [(self.wide, ZERO, whole, False), (last, whole, count, rest % lanes > 0)]
        whole = whole if self.wide.vectors > 2 else ZERO
        # The rest goes two vectors at a time, but for a last vector or less.
        pairs = minimum(whole + (count - whole + (lanes - 1)) // (2 * lanes) * (2 * lanes), count)
        middle = self.wide if whole is ZERO else self._filling(2)
        return [(self.wide, ZERO, whole, False), (middle, whole, pairs, True), (self.narrow, pairs, count, True)]

    def _halves_pay(self, columns: int) -> bool:
        """They waste less of a ragged end. With fewer than three, the loads take longer than the products."""
        halves = -(-columns // (self.lanes // 2))
        return self.context.machine.splits_vectors and halves in (3, 5)

    def _is_contiguous(self) -> bool:
        position = self.columns.counter
        return all(lane_stride(x, position, {position}) is constant(x.buffer.type.size) for x, _ in self.operands)

    def _has_few_rows(self) -> bool:
        is_few, assumptions = _total(self.rows) <= FEW_ROWS, self.context.assumptions
        return not self.batches and self._is_contiguous() and assumptions.knows(is_few) and assumptions.decide(is_few)

    def _needs_packing(self) -> bool:
        """An operand that is contiguous along the columns, and fits the cache, does well enough where it is."""
        size, is_contiguous = constant(0.0, FLOAT64), self._is_contiguous()
        for load, loops in self.operands:
            extents = (*self._extents(loops), self.columns.count, constant(load.buffer.type.size))
            size += math.prod((cast(each, FLOAT64) for each in extents), start=size.like(1))
        assumptions = self.context.assumptions
        if not assumptions.knows(size):
            return not is_contiguous
        # Overlapping windows take far more room packed than they do in their array.
        fits = is_contiguous and assumptions.decide(size <= self.context.machine.cache_bytes // 8)
        return not fits and assumptions.decide(size <= _MOST_PACKED_BYTES)

    def _extents(self, loops: Sequence[Loop]) -> list[Expr]:
        """The last block of a long sum is shorter than the others."""
        return [loop.count.operands[1] if loop.role == "block" else maximum(loop.count, 0) for loop in loops]

    def statements(self) -> list[Statement]:
        batches, rows, count = _total(self.batches), _total(self.rows), maximum(self.columns.count, 0)
        row_work = minimum(minimum(count, 2**24) * work_of(self.columns, summarize(self.stage).inner) // 4, 2**24)
        height = self.context.choices.pick(self.stage, "block", _BLOCK_ROWS, 96)
        blocks = (maximum(rows, 1) - 1) // height + 1
        if self.context.threads and not self.batches:
            parts = parts_for(minimum(rows, 2**30) * row_work, rows // (_LEAST_TILES * self.wide.rows), ONE)
            blocks = (blocks + parts - 1) // parts * parts
        block, batch = counter("block", blocks), counter("batch", batches)
        first, last = share_of(block, blocks, rows, self.wide.rows) if self.context.threads else (ZERO, rows)
        if self.streams or (self.batches and not self.packs):
            blocks, first, last = ONE, ZERO, rows
        packing, tiles = list[Statement](), list[Loop]()
        for tile, start, stop, masked in self._strips(count):
            if start is not stop:
                packed, panels = self._panels(tile, masked, start, stop, _unflattened(self.batches, batch), packing)
                tiles.append(self._tiles(panels, packed, tile.rows, first, last))
        work = minimum(minimum(rows, 2**30) * row_work, 2**50)
        if self.streams:
            tiles = [replace(each, independent=True, work=constant(2 * LEAST_WORK)) for each in tiles]
        if first is not ZERO:
            each_work = minimum(work // blocks, 2**24)
            tiles = [Loop(self.at, block, blocks, Block(tuple(tiles)), independent=True, work=each_work, role="rows")]
        if not self.batches:
            return [*packing, *tiles]
        body, work = Block((*packing, *tiles)), minimum(work, 2**24)
        return [Loop(self.at, batch, batches, body, independent=True, work=work, role="batches")]

    def _panels(
        self, tile: _Tile, masked: bool, start: Expr, stop: Expr, batch: dict[Any, Expr], packing: list[Statement]
    ) -> tuple[Loop, Loop]:
        """Return the loop over one panel's columns, and a loop over the panels that still lacks its body."""
        width = tile.vectors * tile.lanes
        count = (stop - start + (width - 1)) // width

        def begin() -> tuple[Var, Var, Expr, Rewriter]:
            panel = counter("panel", count)
            length = (
                minimum(stop - start - (ZERO if count is ONE else panel) * width, width) if masked else constant(width)
            )
            column = counter(self.columns.counter.name, length)
            return panel, column, length, Rewriter({**batch, self.columns.counter: start + panel * width + column})

        def on_lanes(column: Var, length: Expr, body: Block) -> Loop:
            plan: dict[str, Any] = {"lanes": tile.lanes, "vectors": tile.vectors, "masked": masked}
            return replace(self.columns, counter=column, count=length, body=body, **plan)

        buffers: dict[Load, tuple[Expr, list[Var]]] = {}
        for load, loops in self.operands if self.packs else ():
            assert isinstance(load, Load)
            shape = [count, *self._extents(loops), constant(width)]
            buffer = fresh_buffer("packed", load.buffer.type, shape, range(len(shape)))
            buffers[load] = buffer, [loop.counter for loop in loops]
            panel, column, length, rewriter = begin()
            value = Var("element", load.buffer.type)
            store = Store(self.at, buffer, (panel, *buffers[load][1], column), value)
            copy: Statement = on_lanes(column, length, rewriter.block(Block((replace(load, result=value), store))))
            for loop in reversed(loops):
                copy = Loop(self.at, loop.counter, loop.count, Block((copy,)), role="packing")
            work = minimum(product(self._extents(loops)), 2**18) * width
            # With no rows nothing reads the operand, whose indices may then be out of range.
            wanted = select(_total(self.rows) > 0, count, 0)
            copies = Loop(self.at, panel, wanted, Block((copy,)), independent=True, role="packing")
            packing += [Allocate(self.at, buffer, tuple(range(len(shape)))), replace(copies, work=work)]
        panel, column, length, rewriter = begin()
        body = _Unpacker(rewriter.memo, buffers, panel, column).block(self.columns.body)
        if self.streams:
            body = transform(body, lambda each: [_fetching_down(each, column, width)])
        return on_lanes(column, length, body), Loop(self.at, panel, count, Block(), role="panels")

    def _tiles(self, panels: Loop, columns: Loop, height: int, first: Expr, last: Expr) -> Loop:
        """A tile past the last row computes that row again."""
        count = (last - first + (height - 1)) // height
        tile = counter("tile", count)
        row = first if count is ONE else first + tile * height
        is_even = (last - first) % height is ZERO
        positions = [_unflattened(self.rows, row)]
        for k in range(1, height):
            if len(self.rows) == 1:
                positions.append(_unflattened(self.rows, row + k if is_even else minimum(row + k, last - 1)))
            else:
                positions.append(_following(self.rows, positions[-1], TRUE if is_even else row + k < last))
        if self.is_guarded:
            body = _where_needed(columns, positions, [TRUE if is_even else row + k < last for k in range(height)])
        else:
            body = jammed(Block((columns,)), positions)
        if (
            len(self.rows) == 1
            and not (self.batches or self.streams)
            and self.context.choices.pick(self.stage, "prefetch", (0, 1), 1)
        ):
            body = transform(body, lambda each: [_fetching_next(each, tile, height)])
        tiles = Loop(self.at, tile, count, body, jam=height, role="register tiles")
        return replace(panels, body=Block((share_loads(tiles, self.context.aliases),)))


def _where_needed(columns: Loop, positions: list[dict[Any, Expr]], are_real: list[Expr]) -> Block:
    """Return a tile that is skipped unless a corner is inside its guard. A row that is there twice is finished once."""
    *sums, guard = columns.body.statements
    assert isinstance(guard, Branch) and guard.condition is not None
    is_real = Var("real", BOOL)
    once = replace(columns, body=Block((*sums, replace(guard, condition=guard.condition & is_real))))
    tile = jammed(Block((once,)), [{**x, is_real: y} for x, y in zip(positions, are_real, strict=True)])
    corners = ({**x, columns.counter: y} for x in (positions[0], positions[-1]) for y in (ZERO, columns.count - 1))
    return Block((Branch(columns.at, any_of(substitute(guard.condition, x) for x in corners), tile, Block()),))


def _fetching_down(loop: Statement, column: Var, width: int) -> Statement:
    """Have a sum fetch the panel's later rows, which lie too far apart for the hardware to follow."""
    if not isinstance(loop, Loop):
        return loop
    hints = tuple(
        Prefetch(
            x.at,
            x.buffer,
            tuple(substitute(i, {column: constant(k), loop.counter: loop.counter + _AHEAD}) for i in x.index),
        )
        for x in loop.body.statements
        if isinstance(x, Load) and column in summarize(x).uses
        for k in (*range(0, width, 64 // x.buffer.type.size), width - 1)
    )
    return replace(loop, body=Block((*loop.body.statements, *hints), loop.body.yields))


def _fetching_next(loop: Statement, tile: Var, height: int) -> Statement:
    """Have a sum fetch the next tile's rows, if they follow its own in memory, as it works through those."""
    for load in loop.body.statements if isinstance(loop, Loop) and loop.carries else ():
        if isinstance(load, Load) and isinstance(loop, Loop):
            address, size = address_of(load.buffer, load.index), load.buffer.type.size
            down = slope(address, tile, {tile})
            if slope(address, loop.counter, {loop.counter}) is constant(size) and down not in (None, ZERO):
                first = substitute(address, {loop.counter: ZERO}) + down
                run = make_buffer(
                    load.buffer.type, memory_of(load.buffer), first, [loop.count], [constant(height * size)]
                )
                return replace(
                    loop, body=Block((*loop.body.statements, Prefetch(load.at, run, (loop.counter,))), loop.body.yields)
                )
    return loop


class _Unpacker(Rewriter):
    def __init__(self, memo: dict[Expr, Expr], buffers: dict[Load, tuple[Expr, list[Var]]], panel: Var, column: Var):
        super().__init__(memo)
        self.buffers, self.panel, self.column = buffers, panel, column

    def cell(self, access: Load | Store) -> tuple[Expr, tuple[Expr, ...]]:
        if access not in self.buffers:
            return super().cell(access)
        buffer, counters = self.buffers[access]
        return buffer, (self.panel, *self.exprs(counters), self.column)
