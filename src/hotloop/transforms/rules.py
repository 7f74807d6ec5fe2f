"""The derivative of each expression, from the row of its op. Both directions of differentiation use it."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from hotloop.errors import CompileError, Location
from hotloop.frontend.arithmetic import float_power
from hotloop.frontend.builder import current
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, select

FLAT = (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)
CHOICES = (ops.SELECT, ops.RARE, ops.SMALLER, ops.LARGER)
EXTREMES = (ops.MINIMUM, ops.MAXIMUM)


class Partial(NamedTuple):
    """The slope along `operand` is `slope` where `gate` holds. Elsewhere the operand plays no part, even if NaN."""

    operand: Expr
    slope: Expr
    gate: Expr = TRUE


def refuse_derivative(what: str, at: Location) -> NoReturn:
    remedy = "give it one with `hotloop.custom_vjp`, or pass its arguments through `hotloop.stop_gradient`"
    raise CompileError(f"{what} has no derivative", remedy, at)


def is_singular(node: Expr) -> bool:
    """Whether a slope may be infinite where the operands are finite. Times a zero, it must still be zero."""
    return node.value < 1 if node.op is ops.FIXED_POWER else bool(node.op.slopes) and not node.op.regular


def unless_zero(factor: Expr, product: Expr) -> Expr:
    """Return where a product counts. One that is zero by chance still has a derivative, if that is being taken."""
    return factor.differs(0) | product.equals(product) if current().differentiating else factor.differs(0)


def sources_of(node: Expr) -> Sequence[Expr]:
    """Return the operands that a change can come through. An integer may hold the bits of a float."""
    if node.op is ops.DERIVED:
        return node.operands[1::2]
    if node.op in (ops.CAST, ops.EXACT_CAST) and node.type.is_float != node.operands[0].type.is_float:
        return ()
    if node.op.compares or node.op in FLAT or node.op is ops.BUFFER:
        return ()
    return node.operands[:1] if node.op is ops.COPYSIGN else node.operands


def partials_of(node: Expr, at: Location) -> list[Partial]:
    operands, one = node.operands, node.like(1)
    if node.op is ops.DERIVED:
        return list(map(Partial, operands[1::2], operands[2::2]))
    if node.op in CHOICES:
        *condition, a, b = operands
        first = condition[0] if condition else ~(b < a if node.op is ops.SMALLER else a < b)
        return [Partial(a, one, first), Partial(b, one, ~first)]
    if node.op in EXTREMES:
        a, b = operands
        low, high = (a, b) if node.op is ops.MINIMUM else (b, a)
        share = select(a.equals(b), node.like(0.5), 1)
        return [Partial(a, share, ~(high < low)), Partial(b, share, ~(low < high))]
    if node.op is ops.MULTIPLY and operands[0] is operands[1]:
        return [Partial(operands[0], operands[0] * 2)]
    if node.op is ops.FIXED_POWER:
        return [Partial(operands[0], float_power(operands[0], node.like(node.value - 1)) * node.value)]
    if not node.op.slopes:
        bits = "a float that is made from bits, as by `view`, `frexp` or `nextafter`,"
        refuse_derivative(bits if node.op is ops.BITCAST else f"`{node.op.name}`", at)
    slopes = map(node.like, node.op.slopes(node, *operands))
    return [Partial(x, slope) for x, slope in zip(operands, slopes, strict=True) if slope is not node.like(0)]
