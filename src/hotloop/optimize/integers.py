"""Rewrites of integer expressions that need to know their range."""

import itertools

from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, Expr, cast, constant, make, select, terms_of
from hotloop.ir.symbolic import Prover, interval
from hotloop.ir.types import INDEX, SIGNED

_LIFTED = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEGATE, ops.MINIMUM, ops.MAXIMUM, ops.FLOOR_DIVIDE, ops.REMAINDER)
_ORDERS = (ops.LESS, ops.LESS_EQUAL, ops.EQUAL, ops.NOT_EQUAL)


def _never_wraps(node: Expr) -> bool:
    low, high = interval(node)
    return max(node.type.low, INDEX.low - 1) < low and high < min(node.type.high, INDEX.high + 1)


def as_index(node: Expr) -> Expr:
    """Return an integer as an index, redoing as index arithmetic the steps that provably never wrap."""
    if node.type.bits >= 64 and node.type is not INDEX and node.op in (*_LIFTED, ops.SELECT):
        ordered = node.op in (ops.MINIMUM, ops.MAXIMUM, ops.SELECT) and INDEX.holds(node.type)
        operands = node.operands[-2:]
        if ordered or (_never_wraps(node) and all(INDEX.holds(x.type) or _never_wraps(x) for x in operands)):
            lifted = [as_index(operand) for operand in operands]
            return select(node.operands[0], *lifted) if node.op is ops.SELECT else make(node.op, *lifted)
    return cast(node, INDEX)


def as_polynomial(position: Expr) -> Expr:
    """Rewrite index(k - w) as index(k) - index(w). That has the same bits, and shows how an index moves."""
    terms, offset = terms_of(position)
    return sum((_opened(atom) * factor for atom, factor in terms.items()), constant(offset))


def _opened(node: Expr) -> Expr:
    if node.op is ops.CAST and node.operands[0].type.is_integer and node.operands[0].type.bits == 64:
        return as_polynomial(inner) if (inner := node.operands[0]).type is INDEX else _opened(inner)
    if node.type is not INDEX and node.op in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEGATE):
        return make(node.op, *map(_opened, node.operands))
    return cast(node, INDEX)


def _polynomial(wide: Expr) -> Expr | None:
    """Return a 128-bit integer as an index polynomial, for a proof. Its value need not fit an index."""
    if wide.is_constant:
        return cast(wide, INDEX) if _never_wraps(wide) else None
    if wide.op is ops.CAST:
        return cast(wide.operands[0], INDEX) if INDEX.holds(wide.operands[0].type) else None
    parts = [_polynomial(each) for each in wide.operands] if wide.op in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY) else []
    return make(wide.op, parts[0], parts[1]) if parts and parts[0] is not None and parts[1] is not None else None


def simplify_integer(node: Expr, prover: Prover, assuming: Prover) -> Expr:
    """`assuming` may add guards, and is asked only where the answer makes a loop faster."""
    op, operands = node.op, node.operands
    if op is ops.CAST and node.type is INDEX and operands[0].type.is_integer:
        return as_index(operands[0])
    if op is ops.FITS:
        half, (low, high) = SIGNED[operands[0].type.bits // 2], interval(operands[0])
        if half.low <= low and high <= half.high:
            return TRUE
        # Where one operand has no high bits, those of the result are the other's.
        for small, other in itertools.permutations(operands[0].operands) if operands[0].op in (ops.OR, ops.XOR) else ():
            if interval(small)[0] >= 0 and interval(small)[1] <= half.high:
                return make(op, other)
        # A mask that fits clears the high bits, or keeps them all.
        for mask, other in itertools.permutations(operands[0].operands) if operands[0].op is ops.AND else ():
            if mask.op is ops.CAST and mask.operands[0].type is INDEX:
                return (mask.operands[0] >= 0) | simplify_integer(make(op, other), prover, assuming)
        value = _polynomial(operands[0]) if half.bits == 64 else None
        fits = value is not None and prover.nonnegative(value + INDEX.high) and prover.nonnegative(INDEX.high - value)
        return TRUE if fits else node
    if op is ops.WRAP:
        if assuming.nonnegative(operands[0]):
            return operands[0]
        return operands[0] + operands[1] if prover.nonnegative(-1 - operands[0]) else node
    if op in _ORDERS and operands[0].type.is_integer:
        if operands[0].type.bits > 64 and all(map(_never_wraps, operands)):
            return make(op, *map(as_index, operands))
        return TRUE if prover.holds(node) else FALSE if prover.holds(~node) else node
    if node.type is INDEX and op in (ops.MINIMUM, ops.MAXIMUM):
        for smaller, larger in (operands, operands[::-1]):
            if prover.nonnegative(larger - smaller):
                return smaller if op is ops.MINIMUM else larger
    if node.type is INDEX and op is ops.REMAINDER:
        # Periodic neighbours, as in (i + 1) % n, are at most one period out.
        value, period = operands
        for shifted in (value, value - period):
            if prover.holds(make(ops.WITHIN, shifted, period)):
                return simplify_integer(make(ops.WRAP, shifted, period), prover, prover)
    return node
