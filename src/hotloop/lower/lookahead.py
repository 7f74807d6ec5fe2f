"""Fetching early the elements that a loop finds through an array of indices.

for i:                      for i:
    a[k[i]] += 1      ->        prefetch a[k[i + 128]]
                                a[k[i]] += 1

A core looks only a few dozen elements ahead by itself. The hints cost time where the elements are in cache, so the
loop has two versions, and the size of the array and a sample of the indices choose.
"""

import itertools
from dataclasses import replace

from hotloop.ir.expr import FALSE, TRUE, Expr, Var, all_of, any_of, constant, maximum, minimum
from hotloop.ir.lanes import split_address
from hotloop.ir.program import (
    Block,
    Branch,
    Load,
    Loop,
    Prefetch,
    Statement,
    Store,
    address_of,
    memory_of,
    shape_of,
    strides_of,
)
from hotloop.ir.rewriter import Rewriter, transform, with_blocks
from hotloop.ir.schedule import Machine, loops_of
from hotloop.ir.summary import iteration_cost, level, summarize
from hotloop.ir.types import BOOL

_AHEAD, _SAMPLES = 128, 3
# The bytes between two elements that are no neighbours.
_FAR = 1 << 18
# In instructions. A longer body hides the wait, or needs its lanes.
_LONGEST_BODY = 60
_MOST_HINTS = 6


def fetch_ahead(block: Block, machine: Machine) -> Block:
    statements: list[Statement] = []
    for statement in block.statements:
        if isinstance(statement, Loop) and (versions := _versions(statement, machine)):
            statements += versions
        elif isinstance(statement, Loop) and statement.lanes > 1:
            statements.append(statement)
        else:
            statements.append(with_blocks(statement, lambda inner: fetch_ahead(inner, machine)))
    return Block(tuple(statements), block.yields)


def _versions(nest: Loop, machine: Machine) -> list[Statement]:
    """A loop over short rows, as of a sparse matrix, is copied with its inner loop, and so chooses only once."""
    *around, loop = loops = loops_of(Block((nest,)))
    if len(around) > 1 or any(x.parallel or iteration_cost(x) > _LONGEST_BODY for x in loops):
        return []
    # The lanes of a float sum show in its bits.
    is_bound = any(each.lanes > 1 for each in around) or (loop.lanes > 1 and loop.partials)
    if is_bound or loop.proceed is not TRUE or (loop.count.is_constant and loop.count.value < _AHEAD):
        return []
    inner = summarize(nest).inner
    sources, targets = _indirect_accesses(loop, inner)
    # A view with gaps fills more of the cache than its elements would.
    axes = (zip(shape_of(each.buffer), strides_of(each.buffer), strict=True) for each in targets)
    is_large = any_of(n * abs(stride) > machine.last_cache_bytes for each in axes for n, stride in each)
    if is_large is FALSE or len(targets) > _MOST_HINTS:
        return []

    mover = Rewriter({loop.counter: loop.counter + _AHEAD})
    for load in sources:
        _load_within(mover, load, mover.exprs(load.index))
    hints = (Prefetch(each.at, each.buffer, mover.exprs(each.index)) for each in targets)
    hinted = replace(loop, body=Block((*mover.output, *hints, *loop.body.statements), loop.body.yields))
    hinted = replace(hinted, lanes=1, vectors=1, masked=False) if loop.lanes > 1 else hinted
    plain = Block((nest,), nest.defines)
    copies = (Rewriter().block(each) for each in (transform(plain, lambda x: [hinted if x is loop else x]), plain))
    has_items = all_of(extent > 0 for each in sources for extent in shape_of(each.buffer))
    sample, is_far = _sample(loop, inner, sources, targets), Var("far", BOOL)
    return [
        Branch(nest.at, is_large & has_items, sample, Block((), (FALSE,)), (is_far,)),
        Branch(nest.at, is_far, next(copies), next(copies), nest.defines),
    ]


def _indirect_accesses(loop: Loop, changing: set[Var]) -> tuple[list[Load], list[Load | Store]]:
    """Return the loads of indices, and the ends of each row that they alone lead to. No buffer is `changing`."""
    inner = summarize(loop).inner

    def follows_from(access: Load | Store, known: set[Var]) -> bool:
        used = {x for i in access.index for x in i.variables} & inner
        return bool(used) and used <= known and changing.isdisjoint(access.buffer.variables)

    loads = (each for each in loop.body.statements if isinstance(each, Load) and each.result.type.is_integer)
    sources = {each.result: each for each in loads if follows_from(each, {loop.counter})}
    rows: dict[tuple[Expr, Expr], dict[int, Load | Store]] = {}
    for each in (x for x in level(loop.body) if isinstance(x, Load | Store)):
        start, offset = split_address(each)
        if not start.variables.isdisjoint(sources) and follows_from(each, {loop.counter, *sources}):
            rows.setdefault((memory_of(each.buffer), start), {})[offset] = each
    # Even a short row may lie across two lines.
    targets = [row[offset] for row in rows.values() for offset in sorted({min(row), max(row)})]
    needed = {x for each in targets for i in each.index for x in i.variables}
    return [load for result, load in sources.items() if result in needed], targets


def _load_within(mover: Rewriter, load: Load, index: tuple[Expr, ...]) -> None:
    """The loop may never reach this index, and its checks have not seen it."""
    inside = tuple(maximum(minimum(i, n - 1), 0) for i, n in zip(index, shape_of(load.buffer), strict=True))
    mover.output.append(Load(load.at, mover.define(load.result), load.buffer, inside))


def _sample(loop: Loop, inner: set[Var], sources: list[Load], targets: list[Load | Store]) -> Block:
    """Return a block that tells whether some indices from the middle of their arrays lead far apart."""
    loads, places = list[Statement](), list[list[Expr]]()
    for step in range(0, _SAMPLES * _AHEAD, _AHEAD):
        mover = Rewriter({each: constant(0, each.type) for each in inner})
        for load in sources:
            axes = zip(load.index, shape_of(load.buffer), strict=True)
            _load_within(mover, load, tuple(n // 2 + step * (loop.counter in i.variables) for i, n in axes))
        loads += mover.output
        places.append([address_of(each.buffer, mover.exprs(each.index)) for each in targets])
    gaps = (a - b for pair in itertools.pairwise(places) for a, b in zip(*pair, strict=True))
    return Block(tuple(loads), (any_of(abs(gap) > _FAR for gap in gaps),))
