"""Fetching a pipeline's next input rows during the stages that only compute, so that memory is never idle."""

import itertools
from collections.abc import Container, Sequence
from fractions import Fraction

from hotloop.ir.expr import ZERO, Expr
from hotloop.ir.program import Load, Loop, Prefetch, Statement, memory_of
from hotloop.ir.stages import Unsuitable, accesses_in
from hotloop.ir.summary import iteration_cost, summarize
from hotloop.ir.symbolic import Assumptions
from hotloop.schedule.bounds import Axis, reach_of

# A stage with fewer iterations than this for each of the result's, along an axis, is too short to hide a fetch.
_LEAST_RATE = Fraction(1, 2)


def prefetches_for(
    stages: Sequence[Loop], rows: Axis, columns: Axis, private: Container[Expr], step: int, assumptions: Assumptions
) -> dict[Loop, list[Statement]]:
    """Return statements for the loops over columns. Each input is fetched by one stage, a `step` ahead."""
    inputs: dict[Expr, tuple[int, Load]] = {}
    for number, stage in enumerate(stages):
        for load, loops in accesses_in(stage.body):
            moves = loops and {stage.counter, columns.loops[number].counter} <= summarize(load).uses
            if moves and isinstance(load, Load) and memory_of(load.buffer) not in private:
                inputs.setdefault(memory_of(load.buffer), (number, load))
    readers = {number for number, _ in inputs.values()}
    rates = [(a.rate, b.rate) for a, b in zip(rows.spans, columns.spans, strict=True)]
    hosts = [k for k, pair in enumerate(rates) if k not in readers and all(x in (1, _LEAST_RATE) for x in pair)]
    hosts.sort(key=lambda k: -iteration_cost(columns.loops[k]) * rates[k][0] * rates[k][1])
    found: dict[Loop, list[Statement]] = {}
    for (number, load), host in zip(inputs.values(), itertools.cycle(hosts)):
        try:
            index = [_followed(i, number, host, (rows, columns), assumptions) for i in load.index]
        except Unsuitable:
            continue
        for ahead in range(step, step + int(1 / rates[host][0])):
            moved = tuple(i + ahead if stages[host].counter in i.variables else i for i in index)
            found.setdefault(columns.loops[host], []).append(Prefetch(load.at, load.buffer, moved))
    return found


def _followed(index: Expr, reader: int, host: int, axes: Sequence[Axis], assumptions: Assumptions) -> Expr:
    """Return about the furthest that the reader's index has got, in terms of the host's counters."""
    for axis in axes:
        if axis.loops[reader].counter in index.variables:
            reach, own = reach_of(index, axis.loops[reader].counter, axis.inner[reader], assumptions), axis.spans[host]
            if reach.rate * axis.spans[reader].rate != 1:
                raise Unsuitable
            lead = reach.rate * axis.spans[reader].high + reach.high - own.high / own.rate
            return axis.loops[host].counter * int(1 / own.rate) + int(lead)
    return ZERO
