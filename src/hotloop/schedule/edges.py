"""Splitting a stage's interior from its edges, so that clamps, wraps and tests of the counter leave the interior."""

from collections.abc import Iterator
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, constant, maximum, minimum, postorder, rebuild, select, terms_of
from hotloop.ir.program import Branch, Loop, Statement, counter, expressions_in, walk
from hotloop.ir.rewriter import Rewriter, Settler
from hotloop.ir.stages import part_of, typical
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import LARGEST_EXTENT, interval
from hotloop.ir.types import INDEX
from hotloop.schedule.context import Context

# An edge of up to this many iterations runs without lanes.
_THIN = 8
_MOST_STATEMENTS = 600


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


def _is_moderate(index: Expr, context: Context) -> bool:
    """Whether solving for the counter cannot overflow. The bounds that scheduling computes are within an array."""
    atoms = (x for x in terms_of(index)[0] if any(v.high is None and v.role != "bound" for v in x.variables))
    limits = [(x >= -LARGEST_EXTENT) & (x <= LARGEST_EXTENT) for x in atoms if not _is_small(x)]
    return all(context.assumptions.knows(each) and context.assumptions.decide(each) for each in limits)


def _is_small(index: Expr) -> bool:
    return max(map(abs, interval(index))) <= LARGEST_EXTENT


def interior_of(loop: Loop, roots: list[Expr], context: Context) -> tuple[Expr, Expr, dict[Expr, Expr]]:
    """Return the range in which each test comes out as it does halfway, and what the tests then are."""
    others = summarize(loop).inner - {loop.counter}
    start, stop, settled, plain = ZERO, loop.count, dict[Expr, Expr](), dict[Expr, Expr]()
    for node in postorder(roots):
        if not node.operands or loop.counter not in node.variables or not others.isdisjoint(node.variables):
            continue
        new = plain[node] = rebuild(node, tuple(plain.get(each, each) for each in node.operands))
        for test, value in _outcomes(new):
            rate = terms_of(test)[0].get(loop.counter, 0)
            rest = test - loop.counter * rate
            if (
                rate
                and loop.counter not in rest.variables
                and typical(test, context.guesses) >= 0
                and _is_moderate(rest, context)
            ):
                if rate > 0:
                    start = maximum(start, (rate - 1 - rest) // rate)
                else:
                    stop = minimum(stop, rest // -rate + 1)
                plain[node] = settled[node] = value
                break
    return start, stop, settled


def split_edges(loop: Loop, context: Context) -> tuple[list[Statement], Loop]:
    """Return the loops over the edges of a free stage, and the loop over the rest."""
    statements = list(walk(loop.body))
    is_innermost = not any(isinstance(each, Loop) for each in statements)
    # A clamp of an outer counter is computed once for each row, but a branch stays in the way of every element.
    conditions = [x for each in statements if isinstance(each, Branch) for x in each.operands]
    roots, guess = expressions_in(loop.body) if is_innermost else conditions, context.guesses
    start, stop, settled = interior_of(loop, list(roots), context)
    if not settled or len(statements) > _MOST_STATEMENTS:
        return [], loop
    count = maximum(loop.count, 0)
    start = minimum(start, count)
    stop = maximum(stop, start)
    outside = count - (stop - start)
    if not context.choices.pick(loop, "split", (0, 1), int(4 * typical(outside, guess) < 3 * typical(count, guess))):
        return [], loop
    interior = Settler()
    position = counter(loop.counter.name, stop - start)
    interior.memo[loop.counter] = start + position
    interior.memo.update([(node, interior.expr(value)) for node, value in settled.items()])
    inside = replace(
        loop, counter=position, count=stop - start, body=interior.block(loop.body), usual=loop.usual or 256
    )
    if typical(outside, guess) > 2 * _THIN:
        return [part_of(loop, ZERO, start, usual=64), part_of(loop, stop, count - stop, usual=64)], inside
    position = counter(loop.counter.name, outside)
    body = Rewriter({loop.counter: position + select(position < start, constant(0), stop - start)}).block(loop.body)
    return [replace(loop, counter=position, count=outside, body=body, usual=1, role="edges")], inside
