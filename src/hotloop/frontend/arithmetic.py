"""Formulas that Python's and NumPy's numbers share: float division with remainder, powers, complex arithmetic."""

import math

from hotloop.frontend.values import Element
from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, maximum, select

LARGEST_FIXED_POWER = 64


def is_nan(x: Expr) -> Expr:
    return x.differs(x)


def is_infinite(x: Expr) -> Expr:
    return abs(x).equals(math.inf)


def is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def copysign(size: Expr | float, sign: Expr) -> Expr:
    return make(ops.COPYSIGN, sign.like(size), sign)


def remainder(a: Expr, b: Expr) -> Expr:
    if not a.type.is_float:
        return a % b
    rest = make(ops.FMOD, a, b)
    return select(rest.equals(0), copysign(0, b), select((b < 0) ^ (rest < 0), rest + b, rest))


def floor_divide(a: Expr, b: Expr) -> Expr:
    if not a.type.is_float:
        return a // b
    rest = make(ops.FMOD, a, b)
    quotient = (a - rest) / b
    quotient = select(rest.differs(0) & ((b < 0) ^ (rest < 0)), quotient - 1, quotient)
    # The quotient is a whole number but for the rounding of the subtraction.
    below = make(ops.FLOOR, quotient)
    nearest = select(quotient - below > 0.5, below + 1, below)
    return select(b.equals(0), a / b, select(quotient.equals(0), copysign(0, a / b), nearest))


def float_power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_constant:
        power = exponent.value
        if power in (0, 1, 2, -1):
            return {0: base.like(1), 1: base, 2: base * base, -1: 1 / base}[power]
        if abs(power) <= LARGEST_FIXED_POWER and (power % 1 == 0 or (power % 1 == 0.5 and abs(power) < 3)):
            return make(ops.FIXED_POWER, base, value=power)
    return make(ops.POWER, base, exponent)


def complex_multiply(a: Element, b: Element) -> Element:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def complex_divide(a: Element, b: Element) -> Element:
    """Smith's method, which scales by the divisor's larger part so that nothing overflows early."""
    flat = abs(b[0]) >= abs(b[1])
    large, small = select(flat, b[0], b[1]), select(flat, b[1], b[0])
    ratio = small / large
    size = large + small * ratio
    real = select(flat, a[0] + a[1] * ratio, a[0] * ratio + a[1]) / size
    imaginary = select(flat, a[1] - a[0] * ratio, a[1] * ratio - a[0]) / size
    by_zero = large.equals(0)
    return select(by_zero, a[0] / abs(large), real), select(by_zero, a[1] / abs(large), imaginary)


def complex_absolute(z: Element) -> Expr:
    return make(ops.HYPOT, *z)


def complex_sqrt(z: Element) -> Element:
    x, y = z
    largest = maximum(abs(x), abs(y))
    huge, tiny = (2.0**1000, 2.0**-1000) if x.type.bits == 64 else (2.0**120, 2.0**-120)
    scale = select(largest > huge, x.like(0.25), select(largest < tiny, x.like(2.0**32), 1))
    x, y = x * (scale * scale), y * (scale * scale)
    root = make(ops.SQRT, (abs(x) + make(ops.HYPOT, x, y)) * 0.5) / scale
    other = select(root.equals(0), 0, abs(z[1]) / (root * 2))
    real, imaginary = select(x >= 0, root, other), select(x >= 0, other, root)
    return select(is_infinite(y), math.inf, real), copysign(select(is_infinite(y), math.inf, imaginary), y)


def complex_exp(z: Element) -> Element:
    # Half the growth is applied twice, since the whole may overflow where the product does not.
    limit = 700 if z[0].type.bits == 64 else 80
    large = z[0] > limit
    size = make(ops.EXP, select(large, z[0] * 0.5, z[0]))
    again = select(large, size, 1)
    real, imaginary = (size * make(op, z[1]) * again for op in (ops.COS, ops.SIN))
    vanishes = z[0].equals(-math.inf) & ~is_finite(z[1])
    real = select(vanishes, 0, select(z[0].equals(math.inf) & ~is_finite(z[1]), z[0], real))
    return real, select(z[1].equals(0), z[1], select(vanishes, copysign(0, z[1]), imaginary))


def complex_whole_power(z: Element, exponent: int) -> Element:
    if exponent < 0:
        return complex_divide((z[0].like(1), z[0].like(0)), complex_whole_power(z, -exponent))
    if exponent <= 1:
        return z if exponent else (z[0].like(1), z[0].like(0))
    rest = complex_whole_power(complex_multiply(z, z), exponent // 2)
    return complex_multiply(z, rest) if exponent % 2 else rest
