"""The features of a scheduled loop nest, for given sizes: what it executes, and what it moves through the caches.

They are counts over the whole nest, so work that a schedule repeats counts again. Where threads
share a loop, the counts are those of the busiest.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.ir.aliases import role
from hotloop.ir.expr import Expr, Var
from hotloop.ir.lanes import varying_variables
from hotloop.ir.program import Block, Branch, Loop, Statement
from hotloop.ir.schedule import LEAST_WORK, THREADS, LoopPlan, Machine, loops_at_work, task_count
from hotloop.ir.summary import iteration_work, level
from hotloop.ir.types import INDEX
from hotloop.schedule import footprints
from hotloop.schedule.footprints import AT_ONCE, BYTES, MOVED, STRETCHES, Footprints
from hotloop.schedule.instructions import Instructions, LaneAxis, instructions_of
from hotloop.schedule.memo import Memo
from hotloop.schedule.places import Place

IN_CORE = (
    # Instructions on vectors. A lane that is not used costs as much as one that is.
    *("arithmetic", "divisions", "shuffles", "shifts", "copies", "loads", "stores", "prefetches"),
    # Accesses that lie across two cache lines.
    *("split_loads", "split_stores"),
    # Elements that move one at a time, and scalar instructions.
    *("strided", "gathered", "scattered", "broadcasts", "scalar"),
    # The instructions of the busiest port, and the cycles that a chain of results adds to those.
    *("bottleneck", "stalls"),
    # Values beyond the vector registers, addresses beyond the others, and instructions beyond the decoder's cache.
    *("spills", "reloads", "address_spills", "decoded"),
    # Passes of loops, their starts, the rows that those set up, and the accesses of passes under a mask.
    *("passes", "starts", "row_starts", "masked"),
    # The borders are the stretches of memory at which the tasks of different threads meet.
    *("calls", "allocations", "forks", "tasks", "borders"),
)
# What comes from beyond each cache, in bytes and in separate stretches. All threads share the way to memory.
IN_MEMORY = (
    *("bytes_past_l1", "bytes_past_l2", "bytes_past_l3"),
    *("stretches_past_l1", "stretches_past_l2", "stretches_past_l3"),
    *("shared_bytes", "unprefetched_bytes"),
)
FEATURES = (*IN_CORE, *IN_MEMORY)
_ADDRESS_REGISTERS, _DECODED, _LATENCY = 11, 1000, 4
# The samples of a loop whose iterations are unlike, while the grid has up to so many.
_SAMPLES, _FEW_SAMPLES, _LARGEST_GRID = 8, 3, 600
_WORK, _UNITS = Var("work", INDEX), Var("units", INDEX)
_tasks_on = functools.cache(functools.partial(task_count, _WORK, _UNITS))


class Nest(NamedTuple):
    """A loop with all that is inside it."""

    loop: Loop
    inner: tuple["Nest", ...]
    # The samples of its iterations.
    body: Place
    # The features in `IN_CORE`: of its own level, and in all.
    own: NDArray[Any]
    core: NDArray[Any]
    # The busiest thread's share of the work, by this loop's split and by all splits within it.
    split: float
    share: float
    # The operations on floats, over all threads.
    operations: float
    footprints: Footprints
    # For each cache, the bytes and the stretches that miss it, unless a loop further out finds them there.
    misses: NDArray[Any]

    @property
    def bytes(self) -> float:
        """What each run of the loop touches, summed over its runs."""
        return float(sum(each[BYTES, -1] for each in self.footprints.values()))


class Extractor:
    """Finds the features of any number of schedules of one call. `inputs` has the values of its parameters."""

    def __init__(self, machine: Machine, inputs: Mapping[Expr, Any], threads: int, memo: Memo | None = None) -> None:
        self.machine, self.threads, self.memo = machine, threads, memo or Memo(enabled=False)
        self.inputs, self.capacities = {**inputs, THREADS: threads}, footprints.cache_sizes(machine)
        self.plans: Mapping[Loop, LoopPlan] = {}

    def nests(self, body: Block, plans: Mapping[Loop, LoopPlan], place: Place) -> list[Nest]:
        """Return the outermost loops."""
        self.plans = plans
        return list(self._nests(body, place, None))

    def outside(self) -> Place:
        return self.memo.get(Place, lambda: Place(dict(self.inputs)))

    def features(self, nests: list[Nest]) -> NDArray[Any]:
        """Return a row of `FEATURES` for each outermost loop. A hot kernel finds what its last call left in cache."""
        given: Footprints = {}
        for nest in nests:
            footprints.include(given, {k: x for k, x in nest.footprints.items() if role(k) == "argument"}, 1)
        # The arrays that one nest frees are reused by those after it.
        made = (sum(x[AT_ONCE, 0] for k, x in nest.footprints.items() if k not in given) for nest in nests)
        size, rows = sum(each[AT_ONCE, 0] for each in given.values()) + max(made, default=0), []
        for nest in nests:
            misses = nest.misses * (1 - footprints.fitting(size, self._capacities(nest.share)))
            awaited = misses[0, -1] * nest.share * (not nest.core[IN_CORE.index("prefetches")])
            rows.append([*nest.core, *misses.ravel() * nest.share, misses[0, -1], awaited])
        return np.reshape(rows, (-1, len(FEATURES)))

    def _capacities(self, share: float) -> NDArray[Any]:
        """Each thread brings its own first two caches."""
        capacities: NDArray[Any] = self.capacities / (share, share, 1)
        return capacities

    def _nests(self, block: Block, place: Place, axis: LaneAxis | None) -> Iterator[Nest]:
        place.define(block.statements)
        for statement in block.statements if place.runs else ():
            if isinstance(statement, Loop):
                yield self._nest(statement, place, axis)
            elif isinstance(statement, Branch):
                for holds, side in zip((True, False), statement.blocks, strict=True):
                    if any(each.blocks for each in side.statements):
                        yield from self._nests(side, self._given(place, statement.condition, holds), axis)

    def _given(self, place: Place, condition: Expr | None, holds: bool) -> Place:
        return self.memo.get((place, condition, holds), lambda: place.given(condition, holds))

    def _loops_in(self, loop: Loop) -> tuple[Loop, ...]:
        def find() -> tuple[Loop, ...]:
            return (loop, *(x for each in level(loop.body) if isinstance(each, Loop) for x in self._loops_in(each)))

        return self.memo.get(loop, find)

    def _nest(self, loop: Loop, place: Place, axis: LaneAxis | None) -> Nest:
        plans = tuple(self.plans[each] for each in self._loops_in(loop))
        return self.memo.get((loop, place, axis, plans), lambda: self._measure(loop, place, axis))

    def _measure(self, loop: Loop, place: Place, axis: LaneAxis | None) -> Nest:
        plan, count = self.plans[loop], place.count(loop)
        passes, masked, step = count, 0.0, 1
        if plan.lanes > 1:
            axis = LaneAxis(loop.counter, plan.lanes, plan.vectors, frozenset(varying_variables(loop)))
            step = plan.lanes * plan.vectors
            # Unless the whole loop is under a mask, its ragged end goes one vector at a time.
            ragged = -(-count // step) if plan.masked else -(-(count % step) // plan.lanes) / plan.vectors
            passes, masked = ragged + (0 if plan.masked else count // step), place.total(ragged)
        samples = 2
        if not self._steering(loop).isdisjoint((loop.counter, *(carry.variable for carry in loop.carries))):
            samples = _SAMPLES if place.weights[-1].size <= _LARGEST_GRID else _FEW_SAMPLES
        key = place, loop.counter, loop.count, step, plan.masked, samples
        body = self.memo.get(key, lambda: place.inside(loop, passes, step, samples))
        inner = tuple(self._nests(loop.body, body, axis))
        statements: list[Statement] = [each for each in level(loop.body) if not isinstance(each, Loop)]
        work = self.memo.get(
            (loop.counter, loop.body.yields, loop.shifts, loop.in_phase, axis, *statements),
            lambda: instructions_of(loop, statements, axis, self.machine),
        )
        priming = place.total(count > 0) * work.priming / plan.vectors
        counts = self._counts(work, axis, body.runs + priming / 2, masked + priming)
        counts.update(starts=place.runs, row_starts=place.runs * work.rows, calls=place.runs * (loop.role == "call"))
        split, forks, tasks = self._split(loop, count, plan, place) if plan.threads else (1.0, 0.0, 0.0)
        touched = footprints.footprints_of(work.windows, body, axis) if body.runs else {}
        depth = len(place.weights) - 1
        direct = sum((each[MOVED : STRETCHES + 1, depth + 1 :] for each in touched.values()), np.zeros((2, 1)))
        for nest in inner:
            footprints.include(touched, nest.footprints, depth + 2)
        whole = sum(touched.values(), np.zeros((4, depth + 2)))
        borders = whole[STRETCHES, -1] / max(body.runs, 1) * tasks * (forks > 0)
        counts.update(forks=forks / split, tasks=tasks, borders=borders)
        own = np.array([counts[name] for name in IN_CORE], float)
        core = sum((nest.core for nest in inner), own)
        alone = own.sum() + sum(nest.core.sum() / nest.share for nest in inner)
        share = core.sum() / alone if alone else 1.0
        # Where one pass fits a cache, the next finds there whatever the two have in common.
        fits = footprints.fitting(whole[AT_ONCE, -1], self._capacities(share))
        apart = sum((nest.misses for nest in inner), direct)
        misses = fits * np.minimum(whole[MOVED : STRETCHES + 1, depth : depth + 1], apart) + (1 - fits) * apart
        operations = work.each_vector["operations"] * place.total(count) * self._lanes_around(axis, step)
        operations += sum(nest.operations for nest in inner)
        touched = {memory: each[:, :-1] for memory, each in touched.items()}
        return Nest(loop, inner, body, own * split, core * split, split, share * split, operations, touched, misses)

    @staticmethod
    def _lanes_around(axis: LaneAxis | None, step: int) -> int:
        return axis.lanes * axis.vectors // step if axis else 1

    def _steering(self, loop: Loop) -> frozenset[Var]:
        """Return the variables on which it may depend how often the loops inside this one run."""

        def find() -> frozenset[Var]:
            found = set[Var]()
            for each in level(loop.body):
                if isinstance(each, Loop):
                    found.update(each.count.variables, self._steering(each))
                elif isinstance(each, Branch):
                    found.update(*(x.variables for x in (*each.operands, *each.then.yields) if not x.type.is_float))
            return frozenset(found)

        return self.memo.get((loop, Var), find)

    def _counts(self, work: Instructions, axis: LaneAxis | None, passes: float, masked: float) -> dict[str, float]:
        vectors, registers = axis.vectors if axis else 1, self.machine.registers
        each: Any = Counter({name: amount * vectors for name, amount in work.each_vector.items()})
        each.update(work.each_pass, passes=1)
        ports = each["loads"] + each["split_loads"] / 2 + each["broadcasts"] / 2 + 2 * each["stores"]
        units = each["arithmetic"] + each["divisions"] + (each["shuffles"] + each["shifts"]) / 2
        each["bottleneck"] = max(units, ports, each["scalar"] / 3)
        each["stalls"] = max(_LATENCY * work.chain - each["bottleneck"], 0)
        live = work.live * vectors + work.held + 2
        each["spills"] = max(live - registers, 0)
        each["reloads"] = min(max(live + work.steady - registers, 0), work.steady)
        each["address_spills"] = max(work.rows - _ADDRESS_REGISTERS, 0)
        each["decoded"] = max(each["arithmetic"] + each["loads"] + each["scalar"] - _DECODED, 0)
        return {name: each[name] * passes for name in IN_CORE} | {"masked": masked * (each["loads"] + each["stores"])}

    def _split(self, loop: Loop, count: Any, plan: LoopPlan, place: Place) -> tuple[float, float, float]:
        """Return the busiest thread's share of a loop, how often threads are woken for it, and their tasks."""
        each = place.value(iteration_work(loop))
        work = np.minimum(count, 2**36) * (LEAST_WORK if each is None else each)
        sizes = Place({_WORK: work, _UNITS: -(-count // (plan.lanes * plan.vectors)), THREADS: self.threads})
        tasks = sizes.value(_tasks_on(plan.lanes, max(self.plans[x].lanes for x in loops_at_work(loop))))
        busiest = place.total(count * -(-tasks // self.threads) / tasks)
        share = busiest / place.total(count) if busiest else 1.0
        return share, place.total(tasks > 1), place.total(tasks)
