"""Choices that follow the tuning database, where it has measured this program at sizes like the call's."""

import json
import operator
from collections.abc import Callable, Mapping
from functools import reduce

from hotloop.errors import Location
from hotloop.ir.expr import TRUE, Expr, Var
from hotloop.ir.program import Program
from hotloop.ir.schedule import loops_of, sizes_of
from hotloop.schedule.choices import Choices, wanting
from hotloop.schedule.nests import digest_of, lent_places

# A record serves sizes that are within this factor of its own.
REACH = 2


def sizes_in(program: Program) -> list[Var]:
    return [each for each in sizes_of(program) if each in program.assumptions.inputs]


def are_like(program: Program, tuned: list[int]) -> Expr:
    """Return whether the sizes are like those that were tuned. More passes of an ordered loop only repeat its work."""
    shared = {variable for loop in loops_of(program.body) if loop.independent for variable in loop.count.variables}
    conditions = [TRUE]
    for size, value in zip(sizes_in(program), tuned, strict=True):
        low, high = sorted((-(-value // REACH), value * REACH))
        low, high = (min(max(each, size.type.low), size.type.high) for each in (low, high))
        conditions += [size >= low, size <= high] if size in shared else [size >= low]
    return reduce(operator.and_, conditions)


class Advised(Choices):
    """`consult` takes the program's digest, and returns the text that `runtime.advice` makes of its records.

    Whether a record's sizes are like the call's becomes a guard either way, so each call finds its own code.
    """

    def __init__(self, pinned: Mapping[str, int] | None, consult: Callable[[str], str]) -> None:
        super().__init__(pinned)
        self.consult, self.is_open = consult, pinned is None
        self.program = self.advice = self.match = ""
        self.tuned: dict[str, int] = {}
        self.lent: tuple[tuple[Location, float], ...] = ()

    def begin(self, program: Program) -> None:
        if self.program:
            return
        self.program = digest_of(program, None if self.is_open else sorted(self.pinned.items()))
        self.advice = self.consult(self.program)
        for sizes, schedule, match, distances, is_thorough in json.loads(self.advice or "[]"):
            if len(sizes) == len(sizes_in(program)) and program.assumptions.decide(are_like(program, sizes)):
                if schedule:
                    self.tuned, self.match, self.lent = schedule, match, lent_places(program, distances)
                    self.otherwise, self.pinned = wanting(schedule | self.pinned), {}
                    self.is_settled = is_thorough
                return
