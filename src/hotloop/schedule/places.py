"""How often each part of a loop nest runs for given sizes, found from a few iterations of each loop.

The samples of the loops around a place form a grid, with the innermost loop on the first axis. An
integer's value there is an array that broadcasts over the grid, or None if it depends on the data.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, fold, postorder
from hotloop.ir.program import Branch, Carry, Loop, Statement
from hotloop.ir.summary import USUAL_COUNT, summarize
from hotloop.ir.types import INDEX

_ON_ARRAYS: dict[ops.Op, Callable[..., Any]] = {
    ops.MINIMUM: np.minimum,
    ops.MAXIMUM: np.maximum,
    ops.SELECT: np.where,
    ops.FLOOR_DIVIDE: lambda a, b: a // np.where(b, b, 1),
    ops.REMAINDER: lambda a, b: a % np.where(b, b, 1),
    ops.WRAP: lambda position, extent: position + extent * (position < 0),
    ops.NOT: np.invert,
    **{op: op.fold for op in (ops.MULTIPLY, ops.ABSOLUTE, ops.AND, ops.OR) if op.fold},
    **{op: op.fold for op in (ops.LESS, ops.LESS_EQUAL, ops.EQUAL, ops.NOT_EQUAL) if op.fold},
}
# The iterations after which a loop that only does arithmetic is taken to have its results.
_SETTLING = 3
# A loop with no end in sight is taken to stop here.
_LONGEST = 2**40


def _compute(node: Expr, operands: list[Any]) -> Any:
    on_arrays = False
    for each in operands:
        if each is None:
            return None
        on_arrays |= type(each) is np.ndarray
    if node.op is ops.SUM:
        total = node.value[1]
        for factor, each in zip(node.value[0], operands, strict=True):
            total = total + (each if factor == 1 else factor * each)
        return total
    if not on_arrays:
        return fold(node.op, node.type, node.operands, node.value, operands)
    if node.op not in _ON_ARRAYS or node.operands[-1].type.bits > 64:
        return None
    return _ON_ARRAYS[node.op](*operands)


class Place:
    """`weights` has, for the whole program and then for each loop around, the runs that each sample stands for."""

    def __init__(self, values: dict[Expr, Any], weights: tuple[NDArray[Any], ...] = (np.ones(()),)) -> None:
        self.values, self.weights = values, weights
        self.runs = float(weights[-1].sum())

    def value(self, root: Expr) -> Any:
        values = self.values
        if root not in values:
            for node in postorder((root,), values):
                if node.is_constant:
                    values[node] = node.value
                else:
                    known = node.operands or node.op is ops.SUM
                    values[node] = _compute(node, [values[each] for each in node.operands]) if known else None
        return values[root]

    def total(self, amount: Any) -> float:
        """Return the sum of an amount over all the runs of this place."""
        return float((self.weights[-1] * amount).sum())

    def count(self, loop: Loop) -> Any:
        count = self.value(loop.count)
        if count is None:
            return loop.usual or USUAL_COUNT
        return np.minimum(np.maximum(count, 0), _LONGEST if loop.proceed is TRUE else USUAL_COUNT)

    def define(self, statements: Iterable[Statement]) -> None:
        """Find the integers that the statements give, where they follow from the sizes."""
        for statement in statements:
            if isinstance(statement, Branch) and statement.results and statement.results[0] not in self.values:
                condition = self.value(TRUE if statement.condition is None else statement.condition)
                for result, a, b in zip(statement.results, *(x.yields for x in statement.blocks), strict=True):
                    parts = (self.value(a), self.value(b)) if result.type is INDEX else (None, None)
                    unknown = condition is None or parts[0] is None or parts[1] is None
                    self.values[result] = parts[0] if a is b else None if unknown else np.where(condition, *parts)
            elif isinstance(statement, Loop) and statement.carries and statement.defines[0] not in self.values:
                self.values.update(zip(statement.defines, self._results(statement), strict=True))

    def _results(self, loop: Loop) -> list[Any]:
        if summarize(loop).accesses:
            return [None] * len(loop.carries)
        state = self._initials(loop)
        for position in range(_SETTLING):
            state = self._after(loop, position, state)
        return state

    def _initials(self, loop: Loop) -> list[Any]:
        return [self.value(carry.initial) if _is_followed(carry) else None for carry in loop.carries]

    def _at(self, loop: Loop, position: Any, state: list[Any]) -> dict[Expr, Any]:
        carried = zip((carry.variable for carry in loop.carries), state, strict=True)
        return {**self.values, loop.counter: position, **dict(carried)}

    def _after(self, loop: Loop, position: Any, state: list[Any]) -> list[Any]:
        body = Place(self._at(loop, position, state))
        body.define(loop.body.statements)
        return [None if old is None else body.value(new) for old, new in zip(state, loop.body.yields, strict=True)]

    def given(self, condition: Expr | None, holds: bool) -> "Place":
        """An attempt is taken to succeed, and a condition on the data to hold half of the time."""
        value = self.value(TRUE if condition is None else condition)
        share = 0.5 if value is None else np.equal(value, holds)
        return Place(self.values, (*self.weights[:-1], self.weights[-1] * share))

    def inside(self, loop: Loop, passes: Any, step: int, samples: int) -> "Place":
        """Return the body of a loop that has so many `passes` of `step` iterations, the last maybe a part of one.

        The first and the last pass are always sampled, since they are often unlike the others.
        """
        whole = np.ceil(passes).astype(np.int64)
        samples = max(min(samples, int(whole.max())), 1)
        number, inner = _numbers(samples, self.weights[-1].ndim), max(samples - 2, 1)
        last = np.maximum(whole - 1, 0)
        if samples <= 2:
            position, share = number * last, passes / samples
        else:
            is_end, is_exact = number % (samples - 1) == 0, whole <= samples
            spread = np.where(is_end, number // (samples - 1) * last, (2 * number - 1) * (whole - 2) // (2 * inner) + 1)
            position = np.where(is_exact, np.minimum(number, last), spread)
            share = np.where(is_exact, number < whole, np.where(is_end, 1, (whole - 2) / inner))
            share = share * passes / (last + 1)
        state = self._initials(loop)
        if any(each is not None for each in state):
            # The bounds that a schedule carries follow from the counter of the pass before, whatever was carried then.
            pairs = zip(state, self._after(loop, position - 1, state), strict=True)
            state = [None if later is None else np.where(position > 0, later, first) for first, later in pairs]
        weight = self.weights[-1] * share * np.ones_like(number)
        return Place(self._at(loop, position * step, state), (*self.weights, weight))


def _is_followed(carry: Carry) -> bool:
    return carry.variable.role == "bound"


@functools.cache
def _numbers(samples: int, depth: int) -> NDArray[Any]:
    return np.arange(samples).reshape(samples, *[1] * depth)
