"""Deciding which of the values that neighbouring lanes share are shifted between registers."""

from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.expr import constant, postorder
from hotloop.ir.program import Loop, Store, strides_of
from hotloop.ir.summary import summarize
from hotloop.ir.windows import windows_of
from hotloop.schedule.context import Context
from hotloop.schedule.cost import Lanes, lane_obstacle, usual_count

# In cycles. A vector that starts anywhere mostly lies across two cache lines.
_LOAD, _STORE, _OPERATION = 1.7, 1.0, 0.55
_SPILL, _LONG_CYCLES, _REGISTERS = 4.0, 12, 32


def shift_windows(loop: Loop, context: Context) -> Loop:
    """`loop` is a free stage that has neighbours. Only AVX-512 shifts a whole register cheaply."""
    if not context.machine.has_masks or loop.masked or lane_obstacle(loop):
        return loop
    width, pick = loop.lanes if loop.lanes > 1 else Lanes(loop, context.machine, set()).width, context.choices.pick
    greedy = min((1, 2), key=lambda shifts: _cycles(replace(loop, shifts=shifts), width))
    shifts = pick(loop, "shifts", (0, 1, 2), greedy)
    if (
        loop.lanes == 1
        and not loop.role
        and usual_count(loop, set()) > 2 * width
        and windows_of(replace(loop, shifts=shifts), width).windows
    ):
        # LLVM spends a copy on each shift between two new vectors, so a second pays only by hiding a long chain.
        vectors = pick(loop, "vectors", (1, 2, 4), 1 + (_cycles(replace(loop, shifts=shifts), width) > _LONG_CYCLES))
        loop = replace(loop, lanes=width, vectors=vectors)
    return replace(
        loop, shifts=shifts, in_phase=bool(shifts and pick(loop, "in_phase", (0, 1), int(_is_aligned(loop))))
    )


def _is_aligned(loop: Loop) -> bool:
    """Whether all rows that it stores start at the same place in a cache line, as those of a padded grid do."""
    buffers = [each.buffer for each in loop.body.statements if isinstance(each, Store)]
    pitches = [x for each in buffers for x in strides_of(each) if x is not constant(each.type.size)]
    return bool(pitches) and all(each.is_constant and each.value % 64 == 0 for each in pitches)


def _cycles(loop: Loop, width: int) -> float:
    """The loads and the arithmetic go on side by side, but not perfectly."""
    found = windows_of(loop, width)
    varying = {each.result for each in found.loads} | {x for each in found.windows for x in each.ages}
    loads = sum(loop.counter in summarize(each).uses for each in found.loads)
    memory = _LOAD * loads + _STORE * (len(found.values) - len(found.windows))
    nodes = [each for each in postorder(found.values) if not varying.isdisjoint(each.variables)]
    products = sum(each.op in (ops.MULTIPLY, ops.FMA) for each in nodes)
    arithmetic = max(_OPERATION * sum(each.op.cost for each in nodes), products)
    steady = {x for each in nodes for x in each.operands if varying.isdisjoint(x.variables)}
    held = len(steady) + len(found.values) + sum(len(each.ages) - 1 for each in found.windows)
    return max(arithmetic, memory) + min(arithmetic, memory) / 4 + _SPILL * max(held - _REGISTERS, 0)
