"""The derivative of each op. Both directions of differentiation use this one table."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from hotloop.errors import CompileError, Location
from hotloop.frontend.arithmetic import copysign, float_power, rarely
from hotloop.frontend.builder import current
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Operand, make, select
from hotloop.transforms import special

_LOG_2, _LOG_10 = math.log(2), math.log(10)


def _power(y: Expr, x: Expr, p: Expr) -> Sequence[Operand]:
    normal = (abs(y) >= (2.0**-900 if y.type.bits == 64 else 2.0**-100)) & (abs(y / x) < math.inf)
    lower = select(p.equals(0), 0, make(ops.POWER, x, p - 1))
    # Where it loses nothing, a division stands in for a second power.
    return p * rarely(~normal, lower, y / x), y * make(ops.LOG, select(x.equals(0), 1, x))


def _hypot(h: Expr, x: Expr, y: Expr) -> Sequence[Operand]:
    return [each / select(h.equals(0), 1, h) for each in (x, y)]


def _arctan2(_: Expr, y: Expr, x: Expr) -> Sequence[Operand]:
    scale = 1 / (x * x + y * y)
    return x * scale, -(y * scale)


def _tanh(y: Expr, x: Expr) -> Sequence[Operand]:
    return ((1 - y) * (1 + y),)


# From a node and its operands, the slope along each operand.
SLOPES: dict[ops.Op, Callable[..., Sequence[Operand]]] = {
    ops.ADD: lambda y, a, b: (1, 1),
    ops.SUBTRACT: lambda y, a, b: (1, -1),
    ops.MULTIPLY: lambda y, a, b: (b, a),
    ops.DIVIDE: lambda y, a, b: (1 / b, -(y * (1 / b))),
    ops.NEGATE: lambda y, x: (-1,),
    ops.FMA: lambda y, a, b, c: (b, a, 1),
    **dict.fromkeys((ops.ROUNDED, ops.CAST, ops.EXACT_CAST, ops.BYTESWAP), lambda y, x: (1,)),
    ops.ABSOLUTE: lambda y, x: (select(x >= 0, x.like(1), -1),),
    ops.COPYSIGN: lambda y, x, sign: (copysign(1, x) * copysign(1, sign), 0),
    ops.FMOD: lambda y, a, b: (1, -make(ops.RINT, (a - y) / b)),
    ops.SQRT: lambda y, x: ((1 / y) * 0.5,),
    ops.CBRT: lambda y, x: ((1 / (y * y)) * (1 / 3),),
    ops.FIXED_POWER: lambda y, x: (float_power(x, x.like(y.value - 1)) * y.value,),
    ops.POWER: _power,
    ops.HYPOT: _hypot,
    ops.EXP: lambda y, x: (y,),
    ops.EXP2: lambda y, x: (y * _LOG_2,),
    ops.EXPM1: lambda y, x: (make(ops.EXP, x),),
    ops.LOG: lambda y, x: (1 / x,),
    ops.LOG2: lambda y, x: ((1 / x) * (1 / _LOG_2),),
    ops.LOG10: lambda y, x: ((1 / x) * (1 / _LOG_10),),
    ops.LOG1P: lambda y, x: (1 / (1 + x),),
    ops.SIN: lambda y, x: (make(ops.COS, x),),
    ops.COS: lambda y, x: (-make(ops.SIN, x),),
    ops.TAN: lambda y, x: (1 + y * y,),
    ops.ARCSIN: lambda y, x: (1 / make(ops.SQRT, (1 - x) * (1 + x)),),
    ops.ARCCOS: lambda y, x: (-(1 / make(ops.SQRT, (1 - x) * (1 + x))),),
    ops.ARCTAN: lambda y, x: (1 / (1 + x * x),),
    ops.ARCTAN2: _arctan2,
    ops.SINH: lambda y, x: (make(ops.COSH, x),),
    ops.COSH: lambda y, x: (make(ops.SINH, x),),
    ops.TANH: _tanh,
    ops.ARCSINH: lambda y, x: (1 / make(ops.HYPOT, x, x.like(1)),),
    ops.ARCCOSH: lambda y, x: (1 / (make(ops.SQRT, x - 1) * make(ops.SQRT, x + 1)),),
    ops.ARCTANH: lambda y, x: (1 / ((1 - x) * (1 + x)),),
    **special.SLOPES,
}
FLAT = (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)
CHOICES = (ops.SELECT, ops.RARE, ops.SMALLER, ops.LARGER)
# The others have slopes that are finite wherever their operands are. Their slope times a zero must still be zero.
_REGULAR = (
    ops.ADD,
    ops.SUBTRACT,
    ops.MULTIPLY,
    ops.NEGATE,
    ops.FMA,
    ops.ROUNDED,
    ops.CAST,
    ops.EXACT_CAST,
    ops.ABSOLUTE,
    ops.SIN,
    ops.COS,
    ops.TANH,
    ops.EXP,
)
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
    is_polynomial = node.op is ops.FIXED_POWER and node.value >= 1
    return node.op in SLOPES and node.op not in _REGULAR and not is_polynomial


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
    if node.op not in SLOPES:
        bits = "a float that is made from bits, as by `view`, `frexp` or `nextafter`,"
        refuse_derivative(bits if node.op is ops.BITCAST else f"`{node.op.name}`", at)
    slopes = map(node.like, SLOPES[node.op](node, *operands))
    return [Partial(x, slope) for x, slope in zip(operands, slopes, strict=True) if slope is not node.like(0)]
