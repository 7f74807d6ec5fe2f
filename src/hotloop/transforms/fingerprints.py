"""A number that changes with whatever a block reads from the caller."""

import functools

from hotloop.frontend.builder import current
from hotloop.frontend.numpy.folds import fold
from hotloop.frontend.numpy.stages import Index
from hotloop.frontend.values import Array, Element
from hotloop.ir import ops
from hotloop.ir.expr import ZERO, Expr, cast, constant, make
from hotloop.ir.interface import NumberInput
from hotloop.ir.program import Block, expressions_in, shape_of
from hotloop.ir.types import UNSIGNED

_WORD = UNSIGNED[64]
# Odd, and with its bits well mixed: 2**64 over the golden ratio.
_MULTIPLIER = 0x9E3779B97F4A7C15


def fingerprint(body: Block) -> Expr:
    """The sum does not depend on the order in which the inputs were met."""
    inputs, used = current().inputs, {x for each in expressions_in(body) for x in each.variables}
    numbers = (x for step in inputs.steps.values() if isinstance(step, NumberInput) for x in step.parts if x in used)
    total = sum((_mixed(each, ZERO) for each in numbers), constant(0, _WORD))
    for memory, (_, array) in inputs.arrays.items():
        if memory in used:
            shape = shape_of(array.buffer)
            (total,) = fold(
                ops.ADD, (total,), range(len(shape)), shape, [ZERO] * len(shape), functools.partial(_term, array)
            )
    return total


def _term(array: Array, index: Index) -> Element:
    place = ZERO
    for i, extent in zip(index, shape_of(array.buffer), strict=True):
        place = place * extent + i
    return (_mixed(current().load(array.buffer, index), place),)


def _mixed(value: Expr, place: Expr) -> Expr:
    bits = cast(make(ops.BITCAST, value, type=UNSIGNED[value.type.bits]) if value.type.is_float else value, _WORD)
    return (bits ^ (bits >> 32)) * ((cast(place, _WORD) * 2 + 1) * _MULTIPLIER)
