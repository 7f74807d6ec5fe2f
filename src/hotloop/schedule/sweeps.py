"""Running sweeps down the columns of a grid one tile of columns at a time, with a single fork for them all.

for i: each j: a[i, j] = f(a[i - 1, j])             each tile:
for i: each j: b[n - i, j] = g(a[n - i, j])    ->       for i: each j in the tile: ...
                                                        for i: each j in the tile: ...
"""

from collections.abc import Container, Iterator

from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, Var, constant, maximum, minimum, product, select
from hotloop.ir.program import Allocate, Block, Branch, Load, Loop, Statement, Store, counter, shape_of
from hotloop.ir.rewriter import nest, transform
from hotloop.ir.schedule import THREADS
from hotloop.ir.sizes import is_at_most
from hotloop.ir.stages import inner_stage, is_free, only_reads
from hotloop.ir.summary import summarize, work_of
from hotloop.schedule.context import Context, parts_for, share_of
from hotloop.schedule.pipelines import Mover, runs_of

# Of a tile that is cut narrow so that a faster thread can take more tiles.
_LEAST_COLUMNS = 64
# Of a row that is found by its index. A shorter piece ends before the hardware has begun to fetch ahead.
_LEAST_PIECE = 1024


def _stages_of(statement: Statement) -> list[Loop]:
    """Return the stages that a statement repeats, or the stage that it is."""
    if not isinstance(statement, Loop) or is_free(statement):
        return [statement] if isinstance(statement, Loop) else []
    summary, inside = summarize(statement), statement.body.statements
    stages = [each for each in inside if isinstance(each, Loop) and is_free(each)]
    loads = [each for each in inside if only_reads(each) and summary.written.isdisjoint(summarize(each).accesses)]
    plain = statement.proceed is TRUE and not statement.carries and not statement.independent
    fixed = all(each.count is stages[0].count and summary.inner.isdisjoint(each.count.variables) for each in stages)
    return stages if plain and fixed and len(stages) + len(loads) == len(inside) else []


class _Group:
    """Statements in which each iteration of a stage keeps to its own column of whatever any of them writes."""

    def __init__(self, context: Context, untouched: dict[Expr, Allocate]) -> None:
        # The arrays that nothing has touched before.
        self.untouched = dict(untouched)
        self.context, self.statements, self.stages = context, list[Statement](), list[Loop]()
        self.written: set[Expr] = set()
        # For each memory, its buffers, and the axes whose index is the counter in every access.
        self.columns: dict[Expr, tuple[set[Expr], set[int]]] = {}

    def add(self, statement: Statement) -> bool:
        stages, columns, summary = _stages_of(statement), dict(self.columns), summarize(statement)
        if self.stages and stages[0].count is not self.stages[0].count:
            return False
        for each in statement.body.statements if isinstance(statement, Loop) and statement not in stages else stages:
            for memory, accesses in summarize(each).accesses.items():
                for access in accesses:
                    own = {axis for axis, i in enumerate(access.index) if i is getattr(each, "counter", None)}
                    buffers, axes = columns.get(memory, (set(), own))
                    fixed = summary.inner.isdisjoint(access.buffer.variables)
                    columns[memory] = buffers | {access.buffer}, axes & own if fixed else set()
        written, overlap = self.written | summary.written, self.context.aliases.may_overlap
        for memory in written:
            if len(columns[memory][0]) > 1 or not columns[memory][1] or getattr(memory, "role", "") == "shared":
                return False
            if any(overlap(memory, other) for other in columns if other is not memory):
                return False
        self.written, self.columns = written, columns
        self.statements.append(statement)
        self.stages += stages
        return True


def tile_sweeps(block: Block, context: Context) -> Iterator[tuple[Statement, bool]]:
    """Yield the block's statements, each with whether it is a new loop over tiles."""
    if not context.threads or not any(isinstance(each, Loop) and not each.independent for each in block.statements):
        yield from ((each, False) for each in block.statements)
        return
    temporaries, untouched = context.temporaries(block), dict[Expr, Allocate]()
    for run in runs_of(block, context, lambda each: bool(_stages_of(each))):
        group = _Group(context, untouched)
        for statement in run:
            if not (_stages_of(statement) and group.add(statement)):
                yield from _finish(group, temporaries, context)
                group = _Group(context, untouched)
                if not (_stages_of(statement) and group.add(statement)):
                    yield statement, False
            untouched = {x: made for x, made in untouched.items() if x not in summarize(statement).uses}
            untouched.update({statement.memory: statement} if isinstance(statement, Allocate) else {})
            group = group if group.statements else _Group(context, untouched)
        yield from _finish(group, temporaries, context)


def _copy_out(tile: Expr, whole: Allocate, axis: int, start: Expr, stop: Expr) -> Block:
    def copy(index: tuple[Expr, ...]) -> list[Statement]:
        value, moved = Var("element", tile.type), tuple(i + start if k == axis else i for k, i in enumerate(index))
        return [Load(whole.at, value, tile, index), Store(whole.at, whole.buffer, moved, value)]

    return nest(whole.at, [stop - start if k == axis else n for k, n in enumerate(whole.operands)], whole.order, copy)


def _picked_row(group: _Group, temporaries: Container[Expr]) -> Expr | None:
    """If the group is one sweep that keeps to a row which it looks up at each step, return that row's index."""
    sweep, *others = group.statements
    if others or not isinstance(sweep, Loop) or any(map(inner_stage, group.stages)):
        return None
    if any(each in temporaries or each in group.untouched for each in group.written):
        return None
    loaded = {x for each in sweep.body.statements if isinstance(each, Load) for x in each.defines}
    accesses = [each for memory in group.written for each in summarize(sweep).accesses[memory]]
    for axis, row in enumerate(accesses[0].index if accesses else ()):
        if row.variables and row.variables <= loaded and all(x.index[axis : axis + 1] == (row,) for x in accesses):
            return row
    return None


def _finish(
    group: _Group, temporaries: dict[Expr, tuple[Allocate, int]], context: Context
) -> list[tuple[Statement, bool]]:
    sweeps = [each for each in group.statements if isinstance(each, Loop) and not each.independent]
    # A few columns would make one tile, and that only pads their rows.
    is_flat = bool(sweeps) and not all(map(inner_stage, group.stages))
    is_narrow = is_flat and is_at_most(group.stages[0].count, _LEAST_COLUMNS - 1, context.assumptions)
    if not sweeps or not context.choices.pick(sweeps[0], "tiled", (0, 1), int(not is_narrow)):
        return [(each, False) for each in group.statements]
    extent, column, work = maximum(group.stages[0].count, 0), ONE, ZERO
    for memory in sorted(group.written, key=lambda each: each.serial):
        [buffer], axis = group.columns[memory][0], min(group.columns[memory][1])
        column += product(maximum(n, 0) for k, n in enumerate(shape_of(buffer)) if k != axis) * buffer.type.size
    for each in group.statements:
        assert isinstance(each, Loop)
        work += minimum(maximum(each.count, 0), 2**30) * work_of(each, summarize(each).inner)
    unit = 16 if is_flat else 1
    room = context.machine.cache_bytes * context.choices.pick(sweeps[0], "room", (1, 2, 4, 8, 16), 4) // 4
    tiles = extent // maximum(constant(room) // column, 1 if unit == 1 else 256) + 1
    parts = parts_for(work, extent // _LEAST_COLUMNS, ONE)
    tiles = maximum(minimum((tiles + parts - 1) // parts * parts, extent // unit), 1)
    owners, statements = ONE, Block(tuple(group.statements))
    if (row := _picked_row(group, temporaries)) is not None:
        # Rows that are too short to cut go whole to one thread each, unless finding the owner would take as long.
        is_shared = (extent >= _LEAST_COLUMNS) & (extent < _LEAST_PIECE * THREADS)
        owners = select(is_shared, minimum(parts, THREADS), ONE)
        tiles = select(is_shared, ONE, minimum(tiles, maximum(extent // _LEAST_PIECE // THREADS * THREADS, 1)))
    tile, mover, head = counter("tile", tiles * owners), Mover(), list[Statement]()
    start, stop = share_of(tile // owners, tiles, extent, unit)
    if row is not None:
        # Four neighbours stay together, and steps of the golden ratio spread those evenly.
        is_own = (row // 4 * 157 % 256 * owners // 256).equals(tile % owners)
        statements = transform(
            statements, lambda x: [Branch(x.at, is_own, Block((x,)), Block()) if x in group.stages else x]
        )
    mover.ranges.update(dict.fromkeys(group.stages, (start, stop, 256)))
    for memory, (allocation, users) in temporaries.items():
        inside = sum(memory in summarize(each).accesses for each in group.statements) if memory in group.written else 0
        if inside == users > 0 and group.columns[memory][0] == {allocation.buffer}:
            axis = min(group.columns[memory][1])
            mover.shifts[memory, axis] = lambda index: index - start
            mover.shrink(allocation, {axis: stop - start}, head)
    tail = list[Statement]()
    for memory in sorted(group.written & group.untouched.keys() - mover.buffers.keys(), key=lambda each: each.serial):
        allocation, axis = group.untouched[memory], min(group.columns[memory][1])
        if group.columns[memory][0] == {allocation.buffer} and context.choices.pick(sweeps[0], "staged", (0, 1), 1):
            mover.shifts[memory, axis] = lambda index: index - start
            mover.shrink(allocation, {axis: stop - start}, head)
            tail += _copy_out(mover.buffers[memory], allocation, axis, start, stop).statements
    body = Block((*head, *mover.block(statements).statements, *tail))
    work = minimum(work // (tiles * owners), 2**24)
    return [(Loop(sweeps[0].at, tile, tiles * owners, body, independent=True, work=work, role="tiles"), True)]
