"""What every pass that reshapes stages needs to know."""

from dataclasses import dataclass, field
from typing import Any

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import Expr, maximum, minimum, select
from hotloop.ir.program import Allocate, Block, Loop
from hotloop.ir.schedule import LEAST_WORK, THREADS, Machine
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions
from hotloop.schedule.choices import Choices


@dataclass
class Context:
    machine: Machine
    assumptions: Assumptions
    aliases: Aliases
    escaping: set[Expr]
    choices: Choices
    # False inside a loop that has the threads already.
    threads: bool = True
    # False where what is written is soon read again.
    streams: bool = True
    # True inside a stage of three loops.
    in_volume: bool = False
    # True inside a loop that could take the lanes, and inside an attempt, where checks may fail in any order.
    may_have_lanes: bool = False
    in_attempt: bool = False
    # What `typical` has guessed so far.
    guesses: dict[Expr, Any] = field(default_factory=dict)
    # The grids whose rows are padded, with the shape of their allocation.
    padded: dict[Expr, list[Expr]] = field(default_factory=dict)
    failed: set[Loop] = field(default_factory=set)

    def temporaries(self, block: Block) -> dict[Expr, tuple[Allocate, int]]:
        """Return the arrays that live within the block, each with the number of its statements that touch it."""
        own = {x.memory: x for x in block.statements if isinstance(x, Allocate) and x.memory not in self.escaping}
        users: dict[Expr, int] = dict.fromkeys(own, 0)
        for statement in block.statements if own else ():
            for memory in summarize(statement).accesses.keys() & users.keys():
                users[memory] += 1
        return {memory: (allocation, users[memory]) for memory, allocation in own.items()}

    def has_failed(self, first: Loop) -> bool:
        """Note that a group from this stage on was of no use, and tell whether one was before."""
        again = first in self.failed
        self.failed.add(first)
        return again


def parts_for(work: Expr, most: Expr, already: Expr) -> Expr:
    """Return how many parts to cut `work` into, for each of the parts that there are `already`.

    Up to `most` are nearly free. Beyond that there are only as many as give each thread one.
    """
    wanted = minimum(most, THREADS * 8 // already + 1)
    parts = maximum(wanted // THREADS * THREADS, select(already % THREADS > 0, THREADS, 1))
    worthwhile = work // (4 * LEAST_WORK)
    # A part that is left over would keep the other threads waiting.
    worthwhile = select(worthwhile > THREADS, worthwhile // THREADS * THREADS, worthwhile)
    return select(THREADS > 1, maximum(minimum(parts, worthwhile), 1), 1)


def share_of(number: Expr, parts: Expr, extent: Expr, unit: int) -> tuple[Expr, Expr]:
    """Return where one of several nearly equal parts of `extent` starts and stops. Each starts at a whole unit."""
    units = (extent + (unit - 1)) // unit
    start, stop = (minimum(units * k // parts * unit, extent) for k in (number, number + 1))
    return start, stop
