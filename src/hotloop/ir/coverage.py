"""Proving that a block reads from a buffer only what it has written itself."""

from collections.abc import Sequence

from hotloop.ir.expr import TRUE, ZERO, Expr, substitute
from hotloop.ir.program import Block, Branch, Load, Loop, Statement, Store, memory_of, shape_of
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions, Prover, facts_from, slope

# The start and the stop along each axis. Every element between them has been written.
Box = tuple[tuple[Expr, Expr], ...]
_MOST_BOXES = 16


class Coverage:
    """All accesses to the buffer's memory must be through the buffer itself."""

    def __init__(self, buffer: Expr, assumptions: Assumptions) -> None:
        self.buffer, self.assumptions = buffer, assumptions
        self.written: dict[Statement, list[Box]] = {}

    def reads_only_its_own(self, block: Block, boxes: Sequence[Box] = (), facts: Sequence[Expr] = ()) -> bool:
        for each in self._users(block):
            if isinstance(each, Loop):
                earlier = _joined(boxes, self._swept(each, each.counter))
                holds = self.reads_only_its_own(each.body, earlier, facts)
            elif isinstance(each, Branch):
                tests = (TRUE, TRUE) if each.condition is None else (each.condition, ~each.condition)
                sides = zip(each.blocks, tests, strict=True)
                holds = all(self.reads_only_its_own(x, boxes, [*facts, *facts_from(test)]) for x, test in sides)
            else:
                assert isinstance(each, Load | Store)
                holds = (isinstance(each, Store) and not each.combine) or self._contain(boxes, each.index, facts)
            if not holds:
                return False
            boxes = _joined(boxes, self._written_by(each))
        return True

    def _users(self, block: Block) -> list[Statement]:
        return [each for each in block.statements if memory_of(self.buffer) in summarize(each).accesses]

    def _contain(self, boxes: Sequence[Box], index: Sequence[Expr], facts: Sequence[Expr]) -> bool:
        """An index is in range wherever it is used, so a box that reaches an end of an axis needs no proof there."""

        def holds(prover: Prover, box: Box) -> bool:
            return all(
                any(map(prover.nonnegative, (-start, i - start)))
                and any(map(prover.nonnegative, (stop - n, stop - i - 1)))
                for (start, stop), i, n in zip(box, index, shape_of(self.buffer), strict=True)
            )

        return any(holds(Prover(facts, given), box) for given in (None, self.assumptions) for box in boxes)

    def _written_by(self, statement: Statement) -> list[Box]:
        if statement not in self.written:
            boxes: list[Box] = []
            if isinstance(statement, Store):
                boxes = [tuple((i, i + 1) for i in statement.index)]
            elif isinstance(statement, Branch):
                first, second = map(self._written_in, statement.blocks)
                boxes = [each for each in first if each in second]
            elif isinstance(statement, Loop) and statement.proceed is TRUE:
                boxes = self._swept(statement, statement.count)
            self.written[statement] = boxes
        return self.written[statement]

    def _written_in(self, block: Block) -> list[Box]:
        return _joined([], [box for each in self._users(block) for box in self._written_by(each)])

    def _swept(self, loop: Loop, count: Expr) -> list[Box]:
        """Return what the first `count` iterations write, where each takes up along one axis from the last."""
        inner, found = summarize(loop).inner, []
        for box in self._written_in(loop.body):
            moving = [k for k, ends in enumerate(box) if not all(inner.isdisjoint(x.variables) for x in ends)]
            if len(moving) == 1:
                (start, stop), axis = box[moving[0]], moving[0]
                step, width = slope(start, loop.counter, inner), stop - start
                if step is not None and step.is_constant and width.is_constant and width.value >= abs(step.value):
                    first = substitute(start if step.value > 0 else stop, {loop.counter: ZERO})
                    ends = (first, first + step * count) if step.value > 0 else (first + step * count, first)
                    found.append((*box[:axis], ends, *box[axis + 1 :]))
        return found


def _joined(boxes: Sequence[Box], others: Sequence[Box]) -> list[Box]:
    result = list(boxes)
    for box in others:
        while found := next(((x, both) for x in result if (both := _union(x, box) or _union(box, x))), None):
            result.remove(found[0])
            box = found[1]
        result.append(box)
    return result[-_MOST_BOXES:]


def _union(first: Box, second: Box) -> Box | None:
    """Return one box for both, if the second starts where the first stops."""
    match [axis for axis, (a, b) in enumerate(zip(first, second, strict=True)) if a != b]:
        case []:
            return first
        case [axis] if first[axis][1] is second[axis][0]:
            return (*first[:axis], (first[axis][0], second[axis][1]), *first[axis + 1 :])
    return None
