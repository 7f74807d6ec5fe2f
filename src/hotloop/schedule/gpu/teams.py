"""Letting the threads of a group work on one iteration together, as suits a row that is summed or swept.

The independent loops inside are dealt out, so that neighbouring threads touch neighbouring elements.
All threads compute the rest alike, except that only the first one writes.
"""

from collections import Counter

from hotloop.ir.expr import Expr, Var, constant
from hotloop.ir.grids import barrier
from hotloop.ir.program import Allocate, Block, Call, Load, Loop, Statement, Store, bind, memory_of, walk
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.summary import summarize
from hotloop.schedule.gpu.groups import Group
from hotloop.schedule.gpu.lanes import is_short
from hotloop.schedule.gpu.nests import concluded, in_items, meeting_places, nest_of


def can_be_dealt(statement: Statement) -> bool:
    return (
        isinstance(statement, Loop) and statement.independent and not (is_short(statement) or meeting_places(statement))
    )


def in_team(body: Block, group: Group) -> Block:
    return _Team(body, group).block(body, repeats=False)


class _Team:
    def __init__(self, body: Block, group: Group) -> None:
        self.group = group
        accesses = [each for each in walk(body) if isinstance(each, Load | Store)]
        counts = Counter(memory_of(each.buffer) for each in accesses)
        # No thread waits for a result that only one store touches.
        stores = (memory_of(each.buffer) for each in accesses if isinstance(each, Store) and not each.combine)
        self.results = {memory for memory in stores if counts[memory] == 1}

    def block(self, block: Block, *, repeats: bool) -> Block:
        output: list[Statement] = []
        for statement in block.statements:
            written = summarize(statement).written
            waits = bool(written if repeats else written - self.results)
            if not can_be_dealt(statement) and any(map(can_be_dealt, walk(Block((statement,))))):
                inside = repeats or isinstance(statement, Loop)
                output.append(with_blocks(statement, lambda inner: self.block(inner, repeats=inside)))  # noqa: B023
                continue
            if waits and not (output and isinstance(output[-1], Call)):
                output.append(barrier(statement.at))
            if isinstance(statement, Loop) and can_be_dealt(statement):
                self.deal(statement, output)
            elif written or (statement.blocks and any(isinstance(x, Allocate) for x in walk(Block((statement,))))):
                self.alone(statement, output)
            else:
                output.append(statement)
            output += [barrier(statement.at)] * waits
        return Block(tuple(output), block.yields)

    def deal(self, loop: Loop, output: list[Statement]) -> None:
        nest = nest_of(loop, self.group.target.aliases)
        nest = nest if not any(map(meeting_places, nest)) else nest[:1]
        output.append(share := self.group.dealt(in_items(nest, 1, lambda each: [each])))
        totals = self.group.combined(share.carries, output)
        output.append(concluded(loop, totals))

    def alone(self, statement: Statement, output: list[Statement]) -> None:
        """The other threads read its results from shared memory."""
        at, group = statement.at, self.group
        cells = [group.array(each.name, each.type, 1) for each in statement.defines]
        once = Rewriter().block(Block((statement,), statement.defines))
        first: tuple[Expr, ...] = (constant(0),)
        stores = (Store(at, cell, first, value) for cell, value in zip(cells, once.yields, strict=True))
        output.append(group.alone([*once.statements, *stores]))
        if cells:
            loads = [Load(at, Var("result", cell.type), cell, first) for cell in cells]
            output += [barrier(at), *loads, bind(at, statement.defines, [x.result for x in loads]), barrier(at)]
