"""The background compiler's search: from a program and a call's parameters to the codes that are worth timing."""

from collections.abc import Sequence
from typing import Any

from hotloop.ir.expr import Var
from hotloop.ir.program import Program
from hotloop.runtime import codes, compiler
from hotloop.schedule.beam import Search
from hotloop.schedule.choices import Choices
from hotloop.schedule.portfolio import finalists

# The finalists are at most so many, and have together about so many statements.
_MOST, _STATEMENTS = 6, 3000


def build_finalists(threads: int, *job: Any) -> bytes:
    """`job` is as for `compiler.thawed`. Each code serves only the calls whose sizes are like this one's."""
    with compiler.thawed(*job) as general:
        search = Search(general.program, general.machine, threads)
        search.run()
        count = min(max(_STATEMENTS // (search.greedy.size + 1), 2), _MOST)
        schedules = [each.schedule for each in finalists(search.greedy, search.states.values(), count)]
    found = []
    for schedule in schedules:
        # What one schedule assumed must not narrow the guards of the next.
        with compiler.thawed(*job) as each:
            assume_like_sizes(each.program, each.sizes)
            found.append(each.build(Choices(schedule))._replace(schedule=schedule))
    return codes.pack(tuple(found))


def assume_like_sizes(program: Program, sizes: Sequence[Var]) -> None:
    for size in sizes:
        bits = codes.magnitude(program.assumptions.example(size))
        program.assumptions.decide(size >= 1 << bits >> 1 if bits else size <= 0)
        program.assumptions.decide(size <= min((1 << bits) - 1, size.type.high))
