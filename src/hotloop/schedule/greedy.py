"""The schedule that a first call gets: threads on the outermost independent loop, lanes where they cost least."""

import functools
from dataclasses import replace

from hotloop.ir.expr import Var
from hotloop.ir.lanes import lane_stride
from hotloop.ir.program import Block, Load, Loop, Statement, Store
from hotloop.ir.rewriter import with_blocks
from hotloop.ir.schedule import LoopPlan, Machine, Schedule, loops_of
from hotloop.ir.stages import is_free, nest_of, order_shows
from hotloop.ir.summary import iteration_cost, level, summarize
from hotloop.schedule.choices import Choices, label_of
from hotloop.schedule.cost import Lanes, lane_obstacle, usual_count
from hotloop.schedule.dots import row_sums

# Setting up the mask of a loop on lanes, and combining its partial results.
_LANE_SETUP = 24
# A scalar reduction this short spends most of its time on its loop and on waiting for its last result.
_MOST_PAIRED = 24
_LINE_BYTES = 64


def sums_floats(loop: Loop) -> bool:
    """Whether the order of the loop's iterations shows in its results."""
    return loop.independent and any(carry.variable.type.is_float for carry in loop.carries)


def greedy_schedule(body: Block, machine: Machine, choices: Choices | None = None, *, threads: bool = True) -> Schedule:
    plans = plan_loops(body, machine, choices, threads=threads)
    return tuple(plans[loop] for loop in loops_of(body))


def plan_loops(
    body: Block, machine: Machine, choices: Choices | None = None, *, threads: bool = True
) -> dict[Loop, LoopPlan]:
    plans: dict[Loop, LoopPlan] = {}
    for loop in level(body):
        if isinstance(loop, Loop):
            plans.update(_lanes_of(loop, machine, set(), choices)[1])
            if threads:
                _place_threads(loop, plans, choices)
    return {loop: _settled(loop, plan, choices) for loop, plan in plans.items()}


def _settled(loop: Loop, plan: LoopPlan, choices: Choices | None) -> LoopPlan:
    if loop.pinned:
        return LoopPlan(loop.work is not None, loop.lanes, loop.vectors, loop.masked)
    if choices and loop.label:
        choices.idle.update(f"{label_of(loop)}.{kind}" for kind in ("narrow", "vectors"))
    if choices and plan.lanes > 1 and loop.lanes == 1 and not order_shows(loop):
        if plan.lanes >= 8 and _has_strides(loop) and choices.pick(loop, "narrow", (0, 1), 0):
            plan = plan._replace(lanes=plan.lanes // 2)
        legal = [1, 2, 4, *[8] * (plan.vectors >= 4)]
        legal += [each for each in (3, 5, 6, 8) if choices.pinned.get(f"{label_of(loop)}.vectors") == each]
        return plan._replace(vectors=choices.pick(loop, "vectors", legal, plan.vectors))
    return plan


def _has_strides(loop: Loop) -> bool:
    """Whether the lanes of some access lie in different rows. Fewer of them then touch fewer cache lines at once."""
    accesses = (each for each in level(loop.body) if isinstance(each, Load | Store))
    strides = (lane_stride(each, loop.counter, {loop.counter}) for each in accesses)
    return any(each is not None and not each.is_constant for each in strides)


def _place_threads(loop: Loop, plans: dict[Loop, LoopPlan], choices: Choices | None) -> None:
    if not loop.independent:
        for inner in level(loop.body):
            if isinstance(inner, Loop):
                _place_threads(inner, plans, choices)
        return
    axes, depth = [loop], 1
    if choices and not order_shows(loop):
        axes = nest_of(loop) if is_free(loop) else axes
        # A loop inside the lanes runs on whole vectors, which threads cannot share.
        deepest = next((k for k, each in enumerate(axes, 1) if plans[each].lanes > 1), len(axes))
        # A loop that scheduling made goes by the name of the last stage in it.
        named = loop if loop.label else next((each for each in reversed(_stages_in(loop)) if each.label), loop)
        depth = choices.pick(named, "threads", range(deepest + 1), 1)
    if depth:
        plans[axes[depth - 1]] = plans[axes[depth - 1]]._replace(threads=True)


def _stages_in(loop: Loop) -> list[Loop]:
    inner = [each for each in level(loop.body) if isinstance(each, Loop)]
    return inner if not inner or inner[-1].label else _stages_in(inner[-1])


def _lanes_of(
    loop: Loop, machine: Machine, outer: set[Var], choices: Choices | None
) -> tuple[float, dict[Loop, LoopPlan]]:
    place = functools.partial(_place_lanes, loop, machine, outer, choices)
    return choices.remembering((_place_lanes, loop), place) if choices else place()


def _place_lanes(
    loop: Loop, machine: Machine, outer: set[Var], choices: Choices | None
) -> tuple[float, dict[Loop, LoopPlan]]:
    """Return the least cost of the whole loop, and the plans of it and the loops inside that give it."""
    count, cost, plans = usual_count(loop, outer), float(iteration_cost(loop)), {}
    around = outer | summarize(loop).inner
    for inner in level(loop.body):
        if isinstance(inner, Loop):
            inner_cost, inner_plans = _lanes_of(inner, machine, around, choices)
            cost += inner_cost
            plans.update(inner_plans)
    remark = lane_obstacle(loop)
    inside = dict.fromkeys(plans, LoopPlan(remark="it runs on the lanes of the loop around it"))
    if loop.lanes > 1 and not remark:
        return cost * count / loop.lanes, {**inside, loop: LoopPlan(False, loop.lanes, loop.vectors, loop.masked)}
    if loop.partials or any(each.partials > 1 for each in plans):
        plan = LoopPlan(vectors=loop.vectors, remark=remark or "the order of a sum is fixed")
        return cost * count, {**plans, loop: plan}
    if loop.role or any(each.lanes > 1 for each in plans):
        remark = remark or ("it has few iterations" if not plans else "a loop inside it has the lanes")
    if not remark:
        lanes = Lanes(loop, machine, outer)
        vectors = lanes.vectors() if count > 2 * lanes.width else 1
        if sums_floats(loop):
            vectors = 1 << (vectors.bit_length() - 1)
        elif loop.count.is_constant:
            vectors = max(min(vectors, -(-loop.count.value // lanes.width)), 1)
        on_lanes = lanes.cost() * (count + lanes.width / 2) + _LANE_SETUP
        takes = on_lanes < cost * count
        if choices and plans and loop.label and not order_shows(loop):
            takes = bool(choices.pick(loop, "lanes", (0, 1), int(takes)))
        if takes:
            # Where the work is in inner loops, masks cost nothing, and a second body would double the code.
            masked = bool(plans) or count <= 2 * lanes.width
            if not plans and loop.count.is_constant and loop.count.value in (lanes.width, 2 * lanes.width):
                masked, vectors = False, vectors if sums_floats(loop) else loop.count.value // lanes.width
            return on_lanes, {**inside, loop: LoopPlan(False, lanes.width, vectors, masked)}
        has_lanes = any(plan.lanes > 1 for plan in plans.values())
        remark = "a loop inside it has the lanes" if has_lanes else "its scattered accesses cost more on lanes"
        if not plans and (loop.carries or lanes.only_moves) and cost <= _MOST_PAIRED:
            return cost * count, {loop: LoopPlan(vectors=2, remark=remark)}
    return cost * count, {**plans, loop: LoopPlan(remark=remark)}


def fix_orders(body: Block, schedule: Schedule) -> Block:
    """Record in each float sum how many partial sums it has. Any later schedule must keep that, and so the bits."""
    plans = dict(zip(loops_of(body), schedule, strict=True))
    for total in (each for loop in plans for each in row_sums(loop)):
        # Several rows will be in flight instead.
        line = max(_LINE_BYTES // (plans[total].lanes * total.carries[0].variable.type.size), 1)
        plans[total] = plans[total]._replace(vectors=min(plans[total].vectors, line))

    def fixed(statement: Statement) -> Statement:
        new = with_blocks(statement, lambda block: Block(tuple(map(fixed, block.statements)), block.yields))
        if isinstance(statement, Loop) and isinstance(new, Loop) and sums_floats(statement):
            _, lanes, vectors, masked, _ = plans[statement]
            return replace(new, partials=lanes * vectors, lanes=lanes, vectors=vectors, masked=masked)
        return new

    return Block(tuple(map(fixed, body.statements)), body.yields)
