"""The background compiler's search: from a program and a call's parameters to the codes that are worth timing."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from hotloop.cache.database import Database
from hotloop.errors import DatabaseError
from hotloop.ir import serialize
from hotloop.ir.expr import Var
from hotloop.ir.program import Program
from hotloop.runtime import codes, compiler
from hotloop.runtime.advice import hardware_of
from hotloop.schedule.beam import Search
from hotloop.schedule.choices import Choices
from hotloop.schedule.nests import lent_places
from hotloop.schedule.portfolio import finalists
from hotloop.tuning.transfer import Subject, loans_for

# The finalists are at most so many, and have together about so many statements. So many may be borrowed.
_MOST, _STATEMENTS, _MOST_LOANS = 6, 3000, 2
# The user's calls wait for each finalist, and a record may be anybody's. So none may be predicted slower than this.
_SLOWEST_LOAN = 1.5


def build_finalists(threads: int, *job: Any) -> bytes:
    """`job` is as for `compiler.thawed`. Each code serves only the calls whose sizes are like this one's."""
    with compiler.thawed(*job) as general:
        search = Search(general.program, general.machine, threads)
        search.run()
        count = min(max(_STATEMENTS // (search.greedy.size + 1), 2), _MOST)
        modelled = [(each.schedule, "") for each in finalists(search.greedy, search.states.values(), count)]
        borrowed = list(itertools.islice(_borrowed(general, search, threads), _MOST_LOANS))
    found = []
    for schedule, lent in [*borrowed, *(x for x in modelled if x[0] not in [y for y, _ in borrowed])][:count]:
        # What one schedule assumed must not narrow the guards of the next.
        with compiler.thawed(*job) as each:
            assume_like_sizes(each.program, each.sizes)
            found.append(each.build(Choices(schedule))._replace(schedule=schedule, lent=lent))
    return codes.pack(tuple(found))


def _borrowed(general: compiler.Thawed, search: Search, threads: int) -> Iterator[tuple[dict[str, int], str]]:
    """Yield the schedules that the database lends, each with the text for `Code.lent`."""
    hardware, seen = hardware_of(None, threads), [search.greedy.schedule]
    try:
        tunings = Database().lenders(hardware)
    except DatabaseError:
        return
    subject = Subject.of(general.program, hardware) if tunings else None
    for loan in loans_for(subject, search.greedy.decisions.values(), tunings) if subject else ():
        state = search.state_of({}, loan.answer)
        if state.schedule not in seen and state.seconds < _SLOWEST_LOAN * search.greedy.seconds:
            seen.append(state.schedule)
            yield state.schedule, serialize.dump(lent_places(general.program, loan.distances), general.table)


def assume_like_sizes(program: Program, sizes: Sequence[Var]) -> None:
    for size in sizes:
        bits = codes.magnitude(program.assumptions.example(size))
        program.assumptions.decide(size >= 1 << bits >> 1 if bits else size <= 0)
        program.assumptions.decide(size <= min((1 << bits) - 1, size.type.high))
