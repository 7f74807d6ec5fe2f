"""The formula of each universal function, by its name."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import arithmetic, complexes, numbers, slopes
from hotloop.frontend.arithmetic import copysign, is_finite, is_infinite, is_nan, magnitude
from hotloop.frontend.builder import current
from hotloop.frontend.complexes import like, pick
from hotloop.frontend.control import branch, loop
from hotloop.frontend.numpy.stages import convert
from hotloop.frontend.values import Element, Scalar, Value, as_scalar, number
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, UNBOUNDED, Expr, all_of, any_of, cast, make, maximum, minimum, select
from hotloop.ir.types import BOOL, INT32, UNSIGNED

Formula = Callable[..., Any]


def _op(op: ops.Op, for_booleans: ops.Op | None = None) -> Formula:
    return lambda *xs: make(for_booleans if for_booleans and xs[0].type is BOOL else op, *xs)


def _for_floats(formula: Formula, otherwise: Formula = lambda x: x) -> Formula:
    return lambda *xs: (formula if xs[0].type.is_float else otherwise)(*xs)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    current().check(exponent >= 0, ValueError, "Integers to negative integer powers are not allowed.")
    if base.is_constant and base.value in (-1, 2) and not exponent.is_constant and current().assumptions.adopts(3):
        return base.like(1) << exponent if base.value == 2 else 1 - 2 * (exponent & 1)
    kind = base.type.dtype.type

    def step(_: Expr, state: Value) -> tuple[Value, Expr]:
        result, square, rest = (as_scalar(each).expr for each in state)
        following = select((rest & 1).equals(1), result * square, result), square * square, rest >> 1
        return tuple(number(kind, each) for each in following), rest > 1

    state, more = tuple(number(kind, each) for each in (base.like(1), base, exponent)), TRUE
    while exponent.is_constant and more is TRUE:
        state, more = step(exponent, state)
    return as_scalar((state if exponent.is_constant else loop(UNBOUNDED, state, step))[0]).expr


def _truncated_remainder(a: Expr, b: Expr) -> Expr:
    rest = a % b
    return select(rest.differs(0) & ((a < 0) ^ (b < 0)), rest - b, rest)


def _log_of_sum(exp: ops.Op, scale: float, doubling: float) -> Formula:
    def formula(a: Expr, b: Expr) -> Expr:
        gain = make(ops.LOG1P, make(exp, -abs(a - b))) * scale
        shares = (a, slopes.logistic(a - b, exp)), (b, slopes.logistic(-(a - b), exp))
        return arithmetic.with_slopes(select(a.equals(b), a + doubling, maximum(a, b) + gain), *shares)

    return formula


def _truth(*parts: Expr) -> Expr:
    return convert(parts, np.dtype(bool))[0]


def _degrees(x: Expr) -> Expr:
    return x * (x.like(180) / math.pi)


def _radians(x: Expr) -> Expr:
    return x * (x.like(math.pi) / 180)


COMPARISONS = {
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "equal": operator.eq, "not_equal": operator.ne,
}  # fmt: skip
REAL: dict[str, Formula] = {
    **{op.name: op for op in ops.every_op() if ops.NUMPY in op.homes},
    **{op.name: _for_floats(_op(op)) for op in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)},
    **{name: numbers.COMPARISONS[function] for name, function in COMPARISONS.items()},
    "add": _op(ops.ADD, ops.OR),
    "multiply": _op(ops.MULTIPLY, ops.AND),
    "minimum": _op(ops.MINIMUM, ops.AND),
    "maximum": _op(ops.MAXIMUM, ops.OR),
    "fmin": lambda a, b: select((a <= b) | is_nan(b), a, b),
    "fmax": lambda a, b: select((a >= b) | is_nan(b), a, b),
    "floor_divide": arithmetic.floor_divide,
    "remainder": arithmetic.remainder,
    "fmod": _for_floats(_op(ops.FMOD), _truncated_remainder),
    "power": _for_floats(arithmetic.float_power, _integer_power),
    "float_power": arithmetic.float_power,
    "negative": operator.neg,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "absolute": lambda x: abs(x) if x.type.kind in "if" else x,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": _for_floats(lambda x: 1 / x, lambda x: select(x.equals(1) | (x.equals(-1) & (x < 0)), x, 0)),
    "sign": _for_floats(
        lambda x: select(x > 0, x.like(1), select(x < 0, x.like(-1), select(x.equals(0), x.like(0), x))),
        lambda x: minimum(x if x.type.kind == "u" else maximum(x, -1), 1),
    ),
    "signbit": arithmetic.sign_is_set,
    "heaviside": lambda x, middle: select(x.equals(0), middle, select(x < 0, x.like(0), select(x > 0, x.like(1), x))),
    "isnan": is_nan,
    "isinf": _for_floats(is_infinite, lambda _: FALSE),
    "isfinite": _for_floats(is_finite, lambda _: TRUE),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "logical_not": lambda x: ~_truth(x),
    "logaddexp": _log_of_sum(ops.EXP, 1, math.log(2)),
    "logaddexp2": _log_of_sum(ops.EXP2, 1 / math.log(2), 1),
    "degrees": _degrees,
    "rad2deg": _degrees,
    "radians": _radians,
    "deg2rad": _radians,
    "ldexp": arithmetic.ldexp,
    "nextafter": arithmetic.next_after,
    "spacing": arithmetic.spacing,
    "gcd": lambda a, b: cast(arithmetic.gcd(magnitude(a), magnitude(b)), a.type),
    "lcm": lambda a, b: cast(magnitude(a) // arithmetic.gcd(magnitude(a), magnitude(b)) * magnitude(b), a.type),
    "bitwise_count": lambda x: cast(arithmetic.count_bits(magnitude(x)), UNSIGNED[8]),
    "modf": lambda x: (arithmetic.fraction(x), make(ops.TRUNC, x)),
    "frexp": lambda x: (arithmetic.frexp(x)[0], cast(arithmetic.frexp(x)[1], INT32)),
    "divmod": lambda a, b: (arithmetic.floor_divide(a, b), arithmetic.remainder(a, b)),
}


def _function(name: str, usual: complexes.Function) -> complexes.Function:
    def formula(z: Element) -> Element:
        kind = np.dtype(f"c{2 * z[0].type.size}").type
        cases = complexes.special_cases(name, lambda value: getattr(np, name)(kind(value)), z)
        return slopes.holomorphic(name, z, complexes.with_special_values(cases, z, usual(z)))

    return formula


def _divide(a: Element, b: Element) -> Element:
    parts, divisor = complexes.quotient_parts(a, b)
    by_zero = complexes.is_zero(b)
    return tuple(part * (1 / select(by_zero, 0, divisor)) for part in pick(by_zero, a, parts))


def _reciprocal(z: Element) -> Element:
    flat = abs(z[1]) <= abs(z[0])
    large, small = pick(flat, z, z[::-1])
    ratio = small / large
    x, y = (part / (large + small * ratio) for part in pick(flat, (z[0].like(1), -ratio), (ratio, z[0].like(-1))))
    with np.errstate(all="ignore"):
        # It is NaN or infinite, by NumPy's version.
        at_zero = np.reciprocal(0j).real
    return x if np.isnan(at_zero) else select(complexes.is_zero(z), at_zero, x), y


def _multiply_as_c(a: Element, b: Element) -> Element:
    """In C, a product with an infinite factor is infinite even where the usual formula gives only NaN."""
    infinite = [any_of(map(is_infinite, z)) for z in (a, b)]
    directions = [
        tuple(copysign(select(unbounded, cast(is_infinite(x), x.type), select(is_nan(x), 0, x)), x) for x in z)
        for z, unbounded in zip((a, b), infinite, strict=True)
    ]
    usual = complexes.multiply(a, b)
    lost = all_of(map(is_nan, usual)) & any_of(infinite)
    return pick(lost, tuple(part * math.inf for part in complexes.multiply(*directions)), usual)


def _power(z: Element, exponent: Element) -> Element:
    kind, count = np.dtype(f"c{2 * z[0].type.size}").type, exponent[0]

    def by_squaring() -> Scalar:
        square, result = complexes.multiply(z, z), complexes.whole_power(z, count)
        for short, power in enumerate((z, square, complexes.multiply(z, square)), 1):
            result = pick(count.equals(short), power, result)
        return Scalar(kind, pick(count < 0, _divide(like(z, 1), result), result))

    def by_logarithm() -> Scalar:
        return Scalar(kind, COMPLEX["exp"](_multiply_as_c(exponent, COMPLEX["log"](z))))

    whole = complexes.is_whole(exponent, complexes.LARGEST_WHOLE_POWER - 1)
    of_zero = pick(count > 0, like(z, 0), like(z, complex(math.nan, math.nan)))
    result = pick(complexes.is_zero(z), of_zero, as_scalar(branch(whole, by_squaring, by_logarithm)).parts)
    return slopes.complex_power(pick(complexes.is_zero(exponent), like(z, 1), result), z, exponent)


def _expm1(z: Element) -> Element:
    half = make(ops.SIN, z[1] * 0.5)
    return make(ops.EXPM1, z[0]) * make(ops.COS, z[1]) - half * 2 * half, make(ops.EXP, z[0]) * make(ops.SIN, z[1])


def _sign(z: Element) -> Element:
    size = complexes.absolute(z)
    # NumPy takes a size that overflows for an infinite imaginary part.
    usual = pick(is_infinite(size), (size.like(0), copysign(1, z[1])), (z[0] / size, z[1] / size))
    return pick(size.equals(0), like(z, 0), usual)


def _has_nan(z: Element) -> Expr:
    return any_of(map(is_nan, z))


def _ordered(strictly: Formula, on_a_tie: Formula) -> Formula:
    """Complex numbers are ordered by their real parts, and then by their imaginary ones."""
    return lambda a, b: (
        strictly(a[0], b[0]) & ~is_nan(a[1]) & ~is_nan(b[1]) | a[0].equals(b[0]) & on_a_tie(a[1], b[1]),
    )


def _extreme(comparison: str, *, skips_nan: bool) -> Formula:
    return lambda a, b: pick(_has_nan(b if skips_nan else a) | COMPLEX[comparison](a, b)[0], a, b)


COMPLEX: dict[str, Formula] = {
    **{name: _function(name, usual) for name, usual in {**complexes.FUNCTIONS, "sign": _sign}.items()},
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[0], a[1] - b[1]),
    "multiply": complexes.multiply,
    "divide": _divide,
    "power": _power,
    "float_power": _power,
    "square": lambda z: complexes.multiply(z, z),
    "reciprocal": _reciprocal,
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], -z[1]),
    "absolute": lambda z: (complexes.absolute(z),),
    "rint": lambda z: tuple(make(ops.RINT, part) for part in z),
    "exp2": lambda z: COMPLEX["exp"](tuple(part * math.log(2) for part in z)),
    "expm1": _expm1,
    "log1p": lambda z: (make(ops.LOG, complexes.absolute((z[0] + 1, z[1]))), complexes.phase((z[0] + 1, z[1]))),
    "equal": lambda a, b: (all_of(map(Expr.equals, a, b)),),
    "not_equal": lambda a, b: (any_of(map(Expr.differs, a, b)),),
    "less": _ordered(operator.lt, operator.lt),
    "less_equal": _ordered(operator.lt, operator.le),
    "greater": _ordered(operator.gt, operator.gt),
    "greater_equal": _ordered(operator.gt, operator.ge),
    "maximum": _extreme("greater_equal", skips_nan=False),
    "minimum": _extreme("less_equal", skips_nan=False),
    "fmax": _extreme("greater_equal", skips_nan=True),
    "fmin": _extreme("less_equal", skips_nan=True),
    "logical_and": lambda a, b: (_truth(*a) & _truth(*b),),
    "logical_or": lambda a, b: (_truth(*a) | _truth(*b),),
    "logical_xor": lambda a, b: (_truth(*a) ^ _truth(*b),),
    "logical_not": lambda z: (~_truth(*z),),
    "isnan": lambda z: (_has_nan(z),),
    "isinf": lambda z: (any_of(map(is_infinite, z)),),
    "isfinite": lambda z: (all_of(map(is_finite, z)),),
}
