"""The interior of a loop: the iterations in which no clamp, wrap or test of its counter comes into play."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Expr,
    Var,
    maximum,
    minimum,
    postorder,
    rebuild,
    rewrite,
    substitute,
    terms_of,
)
from hotloop.ir.program import Loop, counter
from hotloop.ir.rewriter import Settler
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import typical
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import LARGEST_EXTENT, Assumptions, interval
from hotloop.ir.types import INDEX


class Interior(NamedTuple):
    """The range in which each test comes out as it does halfway, and what the tests then are."""

    start: Expr
    stop: Expr
    settled: dict[Expr, Expr]

    def clipped(self, loop: Loop) -> "Interior":
        start = minimum(self.start, maximum(loop.count, 0))
        return Interior(start, maximum(self.stop, start), self.settled)

    def of(self, loop: Loop) -> Loop:
        position = counter(loop.counter.name, count := self.stop - self.start)
        body = _Inside({loop.counter: self.start + position}, self.settled).block(loop.body)
        return replace(loop, counter=position, count=count, body=body, usual=loop.usual or 256)


class _Inside(Settler):
    def __init__(self, replacements: dict[Expr, Expr], settled: dict[Expr, Expr]) -> None:
        super().__init__(replacements)
        self.settled = dict(settled)

    def expr(self, expr: Expr) -> Expr:
        return super().expr(rewrite(expr, self.settled))


def interior_of(loop: Loop, roots: Iterable[Expr], assumptions: Assumptions, guesses: dict[Expr, Any]) -> Interior:
    """A test inside an inner loop must come out alike in all of that loop's iterations."""
    inner = summarize(loop).inner
    counts = {each.counter: each.count for each in loops_of(loop.body) if inner.isdisjoint(each.count.variables)}
    others = inner - {loop.counter, *counts}
    start, stop, settled, plain = ZERO, loop.count, dict[Expr, Expr](), dict[Expr, Expr]()
    for node in postorder(roots):
        if not node.operands or loop.counter not in node.variables or not others.isdisjoint(node.variables):
            continue
        new = plain[node] = rebuild(node, tuple(plain.get(each, each) for each in node.operands))
        for test, value in _outcomes(new):
            terms = terms_of(test)[0]
            worst = {x: ZERO if terms[x] > 0 else counts[x] - 1 for x in counts if x in terms}
            rate = terms.get(loop.counter, 0)
            is_linear = all(isinstance(each, Var) or inner.isdisjoint(each.variables) for each in terms)
            if not (rate and is_linear and typical(test, guesses) >= 0):
                continue
            if _is_moderate(rest := substitute(test, {**worst, loop.counter: ZERO}), assumptions):
                if rate > 0:
                    start = maximum(start, (rate - 1 - rest) // rate)
                else:
                    stop = minimum(stop, rest // -rate + 1)
                plain[node] = settled[node] = value
                break
    return Interior(start, stop, settled)


def _outcomes(node: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Yield what the node may be, each with an index that is at least zero just where it is so."""
    if len(node.operands) != 2 or node.operands[0].type is not INDEX:
        return
    a, b = node.operands
    match node.op:
        case ops.MINIMUM:
            yield from ((b - a, a), (a - b, b))
        case ops.MAXIMUM:
            yield from ((a - b, a), (b - a, b))
        case ops.WRAP:
            yield from ((a, a), (-1 - a, a + b))
        case ops.LESS:
            yield from ((b - a - 1, TRUE), (a - b, FALSE))
        case ops.LESS_EQUAL:
            yield from ((b - a, TRUE), (a - b - 1, FALSE))
        case ops.EQUAL | ops.NOT_EQUAL:
            yield from ((gap - 1, FALSE if node.op is ops.EQUAL else TRUE) for gap in (a - b, b - a))


def _is_moderate(index: Expr, assumptions: Assumptions) -> bool:
    """Whether solving for the counter cannot overflow. The bounds that scheduling computes are within an array."""
    atoms = (x for x in terms_of(index)[0] if any(v.high is None and v.role != "bound" for v in x.variables))
    limits = [(x >= -LARGEST_EXTENT) & (x <= LARGEST_EXTENT) for x in atoms if not _is_small(x)]
    return all(assumptions.knows(each) and assumptions.decide(each) for each in limits)


def _is_small(index: Expr) -> bool:
    return max(map(abs, interval(index))) <= LARGEST_EXTENT
