"""Visiting the loops of a program from the outside in, for a pass that would give lanes to a part of one."""

import functools
from collections.abc import Callable

from hotloop.ir.aliases import Aliases
from hotloop.ir.program import Block, Loop, Program, Statement
from hotloop.ir.rewriter import with_blocks
from hotloop.ir.summary import summarize
from hotloop.ir.sweeps import sweep_of
from hotloop.ir.types import MEMORY


def change_loops(program: Program, change: Callable[[Loop, bool, Aliases], Loop | None]) -> Program:
    """`change` is told whether a loop around may have the lanes. A sweep is left whole for its own schedule."""

    def search(block: Block, has_lanes: bool) -> Block:
        statements: list[Statement] = []
        for each in block.statements:
            found, takes_lanes = None, False
            if isinstance(each, Loop):
                found = change(each, has_lanes, aliases)
                takes_lanes = each.independent and all(x.type is not MEMORY for x in summarize(each).inner)
            inside = functools.partial(search, has_lanes=has_lanes or takes_lanes)
            statements.append(found or (each if sweep_of(each, aliases) else with_blocks(each, inside)))
        return Block(tuple(statements), block.yields)

    aliases = Aliases(program.body)
    return program._replace(body=search(program.body, has_lanes=False))
