"""Copying the row that a stage broadcasts from an array, if the next stage overwrites that array. Then they can fuse.

each i, j: t[i, j] = f[i] * a[k, j]             each j: row[j] = a[k, j]
each i, j: a[i, j] -= t[i, j]           ->      each i, j: a[i, j] -= f[i] * row[j]
"""

from dataclasses import replace

from hotloop.ir.expr import all_of, maximum
from hotloop.ir.program import Allocate, Block, Branch, Load, Loop, Program, Statement, Store, fresh_buffer, memory_of
from hotloop.ir.rewriter import Rewriter, transform, with_blocks
from hotloop.ir.stages import is_stage, nest_of
from hotloop.ir.summary import Access, summarize
from hotloop.optimize.dependence import may_collide


def copy_broadcast_rows(program: Program) -> Program:
    def search(block: Block) -> Block:
        statements: list[Statement] = []
        for position, each in enumerate(block.statements):
            later = next((x for x in block.statements[position + 1 : position + 4] if isinstance(x, Loop)), None)
            found = _with_copies(each, later) if later and isinstance(each, Loop) and is_stage(each) else None
            statements += found or [with_blocks(each, search)]
        return Block(tuple(statements), block.yields)

    return program._replace(body=search(program.body))


def _with_copies(stage: Loop, later: Loop) -> list[Statement] | None:
    own, others = summarize(stage), summarize(later)
    if not is_stage(later) or later.count is not stage.count or own.written.isdisjoint(others.accesses):
        return None
    loops, copies = nest_of(stage), dict[Statement, Statement]()
    before: list[Statement] = []
    for load in (x for loop in loops for x in loop.body.statements if isinstance(x, Load)):
        memory, uses = memory_of(load.buffer), summarize(load).uses
        stores = [each for each in others.accesses.get(memory, ()) if each.writes]
        if not any(may_collide(Access(load.buffer, load.index, False, None), stage, x, later) for x in stores):
            continue
        axes = [loop for loop in loops if loop.counter in uses]
        if memory in own.written or len(axes) == len(loops) or uses & own.inner != {x.counter for x in axes}:
            return None
        buffer = fresh_buffer("row", load.buffer.type, [maximum(x.count, 0) for x in axes], range(len(axes)))
        index = tuple(loop.counter for loop in axes)
        body: tuple[Statement, ...] = load, Store(load.at, buffer, index, load.result)
        for loop in reversed(axes):
            body = (Loop(load.at, loop.counter, loop.count, Block(body), independent=True),)
        # An empty stage reads nothing, so its indices need not be in range.
        copy = Branch(load.at, all_of(loop.count > 0 for loop in loops), Rewriter().block(Block(body)), Block())
        before += [Allocate(load.at, buffer, tuple(range(len(axes)))), copy]
        copies[load] = replace(load, buffer=buffer, index=index)
    return [*before, *transform(Block((stage,)), lambda each: [copies.get(each, each)]).statements] if copies else None
