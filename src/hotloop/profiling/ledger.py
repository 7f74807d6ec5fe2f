"""What each timer of a twin stands for: the regions that share its time, and what the cost model counts in them."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.ir import ops, serialize
from hotloop.ir.expr import Expr, postorder, product
from hotloop.ir.program import Load, Loop, Program, Store, memory_of, shape_of
from hotloop.ir.schedule import THREADS, LoopPlan, Machine, loops_of
from hotloop.ir.serialize import Table
from hotloop.ir.summary import cost_of, expressions_at_level, level, summarize
from hotloop.ir.types import FLOAT64
from hotloop.lower.provenance import Line, Provenance
from hotloop.lower.regions import NO_ROW, Seat
from hotloop.runtime.locks import compiling
from hotloop.schedule.features import Extractor, Nest
from hotloop.schedule.footprints import AT_ONCE
from hotloop.schedule.memo import Memo
from hotloop.schedule.model import Prediction


class Note(NamedTuple):
    """Of one loop without those inside it. `shares` adds up to 1, and `operations` are those of one iteration."""

    seat: Seat
    shares: dict[Line | None, float]
    fused: set[Line | None]
    operations: int
    has_doubles: bool
    # Its iterations depend on the data, and nothing counts them.
    is_guessed: bool


@dataclass(slots=True)
class Estimate:
    """Of one region under one timer, in one call. `footprint` is the most bytes that one run touches."""

    seconds: float = 0.0
    operations: float = 0.0
    bytes: float = 0.0
    footprint: float = 0.0
    has_doubles: bool = False
    is_guessed: bool = False
    fused: set[Line | None] = field(default_factory=set)


Estimates = defaultdict[int, defaultdict[Line | None, Estimate]]


def _note(loop: Loop, seat: Seat, provenance: Provenance, is_guessed: bool) -> Note:
    """A fused loop is shared by what its stores and its carries cost. What two have in common goes to the first."""
    inner, seen, costs = summarize(loop).inner, set[Expr](), Counter[Line | None]()
    ends = [(provenance.region_of(each.at), each.operands) for each in level(loop.body) if isinstance(each, Store)]
    ends += zip(provenance.regions_of_carries(loop), ((each,) for each in loop.body.yields), strict=True)
    for region, roots in ends or [(provenance.region_of(loop.at), ())]:
        costs[region] += cost_of(roots, seen, inner) + 1
    nodes = postorder(expressions_at_level(loop))
    floats = [x for x in nodes if x.type.is_float and x.operands and x.op.cost and not inner.isdisjoint(x.variables)]
    return Note(
        seat,
        {region: cost / costs.total() for region, cost in costs.items()},
        {provenance.region_of(at) for at in (loop.at, *loop.fused)} if loop.fused else set(),
        sum(x.op.cost if x.op.elementary else 1 + (x.op is ops.FMA) for x in floats),
        any(each.type is FLOAT64 for each in floats),
        is_guessed,
    )


class Ledger:
    """It keeps a scheduled program as text, since expressions last for one compile only."""

    def __init__(
        self,
        program: Program,
        plans: Mapping[Loop, LoopPlan],
        seats: Mapping[Loop, Seat],
        provenance: Provenance,
        machine: Machine,
        guessed: frozenset[Loop] = frozenset(),
    ) -> None:
        loops, self.machine, self.table = loops_of(program.body), machine, Table()
        self.notes = [_note(each, seats.get(each, Seat(NO_ROW)), provenance, each in guessed) for each in loops]
        self.plans = [plans.get(each, LoopPlan()) for each in loops]
        inputs = tuple(
            (k, x) for k, x in enumerate(program.parameters) if x in program.assumptions.inputs and x is not THREADS
        )
        self.text = serialize.dump((inputs, THREADS, program.body), self.table, extend=True)

    def estimate(self, words: bytes, threads: int, counts: NDArray[Any], into: Estimates) -> None:
        """`words` are a call's parameters, and `counts` the iterations that it had in each row."""
        with compiling():
            inputs, own_threads, body = serialize.load(self.text, self.table)
            values = {x: np.frombuffer(words, x.type.dtype, 1, 8 * position)[0].item() for position, x in inputs}
            values[own_threads] = threads
            plans = dict(zip(loops := loops_of(body), self.plans, strict=True))
            prediction = Prediction(Extractor(self.machine, values, threads, Memo()), body, plans)
            walker = _Walker(dict(zip(loops, self.notes, strict=True)), plans, prediction, counts, into)
            for nest in prediction.nests:
                walker.visit(nest, 1.0, 1, has_bytes=False)


class _Walker:
    def __init__(
        self,
        notes: dict[Loop, Note],
        plans: dict[Loop, LoopPlan],
        prediction: Prediction,
        counts: NDArray[Any],
        into: Estimates,
    ) -> None:
        self.notes, self.plans, self.counts, self.into = notes, plans, counts, into
        self.costs, self.outside = prediction.by_loop(), prediction.place

    def visit(self, nest: Nest, scale: float, width: int, *, has_bytes: bool) -> tuple[Counter[Any], Counter[Expr]]:
        """`scale` is the passes that were counted over those that the model guessed, and `width` the lanes of a pass.

        Return the modelled seconds by region, and the bytes that are accessed by buffer, with the loops inside.
        """
        loop, note, plan = nest.loop, self.notes[nest.loop], self.plans[nest.loop]
        step, width = (plan.lanes * plan.vectors,) * 2 if plan.lanes > 1 else (1, width)
        if note.seat.counter != NO_ROW and nest.body.runs:
            # A loop with two in flight and no lanes counts its pairs.
            scale = self.counts[note.seat.counter] * (plan.vectors if plan.lanes == 1 else 1) / step / nest.body.runs
        iterations = nest.body.runs * width * scale
        inside = [self.notes[each] for each in loops_of(loop.body)]
        is_whole = not has_bytes and all(each.seat.timer == note.seat.timer for each in inside)
        own = max(self.costs[loop].seconds - sum(self.costs[each.loop].seconds for each in nest.inner), 0) * scale
        seconds: Any = Counter()
        accessed: Any = Counter()
        for region, share in note.shares.items():
            estimate = self.into[note.seat.timer][region]
            seconds[region] += own * share
            estimate.seconds += own * share
            estimate.operations += iterations * note.operations * share
            estimate.has_doubles |= note.has_doubles
            estimate.is_guessed |= note.is_guessed
            estimate.fused |= note.fused
        for each in level(loop.body):
            if isinstance(each, Load | Store):
                accessed[each.buffer] += iterations * each.buffer.type.size
        for inner in nest.inner:
            more = self.visit(inner, scale, width, has_bytes=has_bytes or is_whole)
            seconds.update(more[0])
            accessed.update(more[1])
        if is_whole:
            is_counted = any(each.seat.counter != NO_ROW for each in (note, *inside))
            size, footprint = self._by_accesses(loop, accessed) if is_counted else self._by_footprints(nest, scale)
            for region, time in seconds.items():
                estimate = self.into[note.seat.timer][region]
                estimate.bytes += size * time / (seconds.total() or 1)
                estimate.footprint = max(estimate.footprint, footprint)
        return seconds, accessed

    def _by_footprints(self, nest: Nest, scale: float) -> tuple[float, float]:
        return nest.bytes * scale, float(sum(each[AT_ONCE, -1] for each in nest.footprints.values()))

    def _by_accesses(self, loop: Loop, accessed: Counter[Expr]) -> tuple[float, float]:
        """Where the data steers, each access is taken to meet a new element until its array has none left."""
        sizes = dict[Expr, float]()
        for buffer, size in accessed.items():
            if memory_of(buffer) in summarize(loop).accesses:
                elements = self.outside.value(product(shape_of(buffer)))
                size = size if elements is None else min(size, int(elements) * buffer.type.size)
                sizes[memory_of(buffer)] = max(sizes.get(memory_of(buffer), 0), size)
        return sum(sizes.values()), sum(sizes.values())
