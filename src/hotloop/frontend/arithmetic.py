"""Formulas that Python's and NumPy's numbers share: division with remainder, powers, and the bits of a float."""

import math

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.control import loop
from hotloop.frontend.values import Scalar, Value, as_scalar
from hotloop.ir import ops
from hotloop.ir.expr import UNBOUNDED, Expr, cast, make, maximum, minimum, select
from hotloop.ir.types import FLOAT64, INT64, SIGNED, UNSIGNED

LARGEST_FIXED_POWER = 64


def is_nan(x: Expr) -> Expr:
    return x.differs(x)


def is_infinite(x: Expr) -> Expr:
    return abs(x).equals(math.inf)


def is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def copysign(size: Expr | float, sign: Expr) -> Expr:
    return make(ops.COPYSIGN, sign.like(size), sign)


def with_slopes(value: Expr, *pairs: tuple[Expr, Expr]) -> Expr:
    """Set the derivative, if one is being taken. Each pair is an operand and the slope along it."""
    if not (current().differentiating and value.type.is_float):
        return value
    return make(ops.DERIVED, value, *(each for pair in pairs if not pair[0].is_constant for each in pair))


def sloped_as(value: Expr, smooth: Expr) -> Expr:
    return value if value is smooth else with_slopes(value, (smooth, smooth.like(1)))


def remainder(a: Expr, b: Expr) -> Expr:
    if not a.type.is_float:
        return a % b
    rest = make(ops.FMOD, a, b)
    value = select(rest.equals(0), copysign(0, b), select((b < 0) ^ (rest < 0), rest + b, rest))
    return with_slopes(value, (a, a.like(1)), (b, -floor_divide(a, b)))


def floor_divide(a: Expr, b: Expr) -> Expr:
    if not a.type.is_float:
        return a // b
    rest = make(ops.FMOD, a, b)
    quotient = (a - rest) / b
    quotient = select(rest.differs(0) & ((b < 0) ^ (rest < 0)), quotient - 1, quotient)
    # The quotient is a whole number but for the rounding of the subtraction.
    below = make(ops.FLOOR, quotient)
    nearest = select(quotient - below > 0.5, below + 1, below)
    return with_slopes(select(b.equals(0), a / b, select(quotient.equals(0), copysign(0, a / b), nearest)))


def float_power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_constant:
        power = exponent.value
        if power in (0, 1, 2, -1):
            return {0: base.like(1), 1: base, 2: base * base, -1: 1 / base}[power]
        if abs(power) <= LARGEST_FIXED_POWER and (power % 1 == 0 or (power % 1 == 0.5 and abs(power) < 3)):
            return make(ops.FIXED_POWER, base, value=power)
    is_whole = exponent.op is ops.CAST and exponent.operands[0].type.is_integer
    if base is base.like(-1) and is_whole and current().assumptions.adopts(3):
        # The signs of a series. An integer too large for the float has been rounded to an even one.
        is_odd = (exponent.operands[0] & 1).equals(1) & (abs(exponent) < 2.0 ** (np.finfo(base.type.dtype).nmant + 1))
        return select(is_odd, base, 1)
    return make(ops.POWER, base, exponent)


def rarely(condition: Expr, slow: Expr, usual: Expr) -> Expr:
    return make(ops.RARE, condition, slow, usual)


def _bits_of(x: Expr) -> Expr:
    return make(ops.BITCAST, x, type=SIGNED[x.type.bits])


def sign_is_set(x: Expr) -> Expr:
    return _bits_of(x) < 0


def fraction(x: Expr) -> Expr:
    return sloped_as(copysign(select(is_infinite(x), 0, x - make(ops.TRUNC, x)), x), x)


def _power_of_two(exponent: Expr) -> Expr:
    return make(ops.BITCAST, (exponent + 1023) << 52, type=FLOAT64)


def ldexp(x: Expr, exponent: Expr) -> Expr:
    result, rest = cast(x, FLOAT64), minimum(maximum(cast(exponent, INT64), -2960), 3069)
    for _ in range(2 * (x.type is FLOAT64)):
        # A step down stops 53 bits short, so that a result is rounded to a subnormal only once.
        step = select(rest > 1023, rest.like(1023), select(rest < -1022, rest.like(-969), 0))
        result, rest = result * _power_of_two(step), rest - step
    return cast(make(ops.ROUNDED, result * _power_of_two(minimum(maximum(rest, -1022), 1023))), x.type)


def frexp(x: Expr) -> tuple[Expr, Expr]:
    wide = cast(x, FLOAT64)
    tiny, ordinary = abs(wide) < 2.0**-1022, is_finite(x) & x.differs(0)
    bits = _bits_of(select(tiny, wide * 2.0**64, wide))
    mantissa = make(ops.BITCAST, bits & ~(0x7FF << 52) | 1022 << 52, type=FLOAT64)
    exponent = (bits >> 52 & 0x7FF) - select(tiny, bits.like(1022 + 64), 1022)
    return select(ordinary, cast(mantissa, x.type), x), select(ordinary, exponent, 0)


def _neighbour(x: Expr, outward: Expr) -> Expr:
    bits = _bits_of(x)
    return make(ops.BITCAST, select(outward, bits + 1, bits - 1), type=x.type)


def next_after(x: Expr, target: Expr) -> Expr:
    start = select(x.equals(0), copysign(0, target), x)
    moved = _neighbour(start, (x < target) ^ sign_is_set(start))
    return select(is_nan(x) | is_nan(target), x + target, select(x.equals(target), target, moved))


def spacing(x: Expr) -> Expr:
    """Return the step to the next float away from zero."""
    start = select(x.equals(0), 0, x)
    return select(is_finite(x), _neighbour(start, is_finite(x)) - start, math.nan)


def magnitude(x: Expr) -> Expr:
    """Return the size of an integer, in an unsigned type so that the least one has a size too."""
    return cast(abs(x) if x.type.kind == "i" else x, UNSIGNED[max(x.type.bits, 8)])


def count_bits(x: Expr) -> Expr:
    return make(ops.COUNT_BITS, x)


def trailing_zeros(x: Expr) -> Expr:
    return count_bits(~x & (x - 1))


def gcd(a: Expr, b: Expr) -> Expr:
    """Return the greatest common divisor of two unsigned integers, by Stein's method: vectors cannot divide."""
    kind = a.type.dtype.type

    def step(_: Expr, state: Value) -> tuple[Value, Expr]:
        odd, other = (as_scalar(each).expr for each in state)
        other >>= trailing_zeros(other)
        least = minimum(odd, other)
        return (Scalar(kind, (least,)), Scalar(kind, (maximum(odd, other) - least,))), odd.differs(other)

    a, b = select(a.equals(0), b, a), select(b.equals(0), a, b)
    start = Scalar(kind, (a >> trailing_zeros(a),)), Scalar(kind, (b,))
    return as_scalar(loop(UNBOUNDED, start, step)[0]).expr << trailing_zeros(a | b)
