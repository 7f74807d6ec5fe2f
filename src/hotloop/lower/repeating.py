"""Whether threads pay for a loop that is run again and again, as a stage of a time loop is."""

import functools
from collections.abc import Mapping

from hotloop.ir.expr import FALSE, ZERO, Expr, maximum, select
from hotloop.ir.program import Block, Loop
from hotloop.ir.schedule import LoopPlan, least_share, loops_of
from hotloop.ir.sizes import elements_of, is_at_most, is_small
from hotloop.ir.summary import level, summarize, whole_work
from hotloop.ir.symbolic import Assumptions

# In instructions for each lane: about what it costs to move an element to another core's cache and back.
_MOVE = 12


class Repeated:
    """The loops on threads that are directly inside one loop."""

    def __init__(self, outer: Loop, plans: Mapping[Loop, LoopPlan], assumptions: Assumptions) -> None:
        self.plans, self.assumptions = plans, assumptions
        self.stages = [each for each in level(outer.body) if isinstance(each, Loop) and plans[each].threads]
        light = (select(self._is_light(x), elements_of(x), 0) for x in self.stages)
        fixed = (each for each in light if summarize(outer).inner.isdisjoint(each.variables))
        # The most elements that a stage which is too light for threads keeps in the caller's cache.
        self.kept = functools.reduce(maximum, fixed, ZERO)

    def _is_light(self, stage: Loop) -> Expr:
        return whole_work(stage) < 2 * least_share(self.plans[stage].lanes)

    def has_one_task(self, stage: Loop, lanes: int) -> bool:
        """Whether guards make sure of that."""
        most = 2 * least_share(lanes) - 1
        return is_small(stage, self.assumptions) and is_at_most(whole_work(stage), most, self.assumptions)

    def stays(self, stage: Loop) -> Expr:
        """Return whether the caller should run all of a stage's tasks, rather than have its data go to and fro."""
        widest = max(self.plans[each].lanes for each in loops_of(Block((stage,))))
        return whole_work(stage) < self.kept * (_MOVE * widest) if self.stages[1:] else FALSE
