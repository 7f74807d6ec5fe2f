"""Trigonometric functions and their inverses."""

import math

from hotloop.ir.expr import Expr, select
from hotloop.ir.math import coefficients
from hotloop.ir.math.floats import (
    at_most,
    bits_of,
    by_format,
    exact_product,
    exact_sum,
    flipped,
    fma,
    library,
    odd_series,
    ordered_sum,
    pair_constant,
    pair_quotient,
    polynomial,
    rarely,
    shallow_polynomial,
    shifter,
    sign_bit,
    sqrt,
)
from hotloop.ir.schedule import Machine


def _quadrant(size: Expr) -> tuple[Expr, Expr]:
    """Return the nearest multiple of pi / 2, as a float and in the low bits of an integer."""
    shifted = fma(size, 2 / math.pi, shifter(size))
    return shifted - shifter(size), bits_of(shifted)


def _unless_huge(name: str, x: Expr, usual: Expr) -> Expr:
    """Three parts of pi serve up to here. Beyond, it takes a thousand bits of it, which the C library has."""
    return rarely(abs(x) > by_format(x, 2.0**17, 2.0**40), library(name, x), usual)


def _sine_and_cosine(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the quadrant of |x|, and the sine and cosine within it."""
    r, bits = abs(x), x.type.bits
    n, quadrant = _quadrant(r)
    for part in coefficients.HALF_PI[bits]:
        r = fma(n, -part, r)
    return quadrant, odd_series(r, r * r, coefficients.SIN[bits]), polynomial(r * r, (1, -0.5, *coefficients.COS[bits]))


def _second_bit_as_sign(quadrant: Expr) -> Expr:
    return (quadrant << (quadrant.type.bits - 2)) & (1 << (quadrant.type.bits - 1))


def sin(x: Expr, machine: Machine) -> Expr:
    quadrant, sine, cosine = _sine_and_cosine(x)
    size = select((quadrant & 1).equals(0), sine, cosine)
    return _unless_huge("sin", x, flipped(size, _second_bit_as_sign(quadrant) ^ sign_bit(x)))


def cos(x: Expr, machine: Machine) -> Expr:
    quadrant, sine, cosine = _sine_and_cosine(x)
    return _unless_huge(
        "cos", x, flipped(select((quadrant & 1).equals(0), cosine, sine), _second_bit_as_sign(quadrant + 1))
    )


def tan(x: Expr, machine: Machine) -> Expr:
    bits = x.type.bits
    (n, quadrant), (first, second, third) = _quadrant(abs(x)), coefficients.HALF_PI[bits]
    middle = exact_product(n, x.like(-second))
    r, error = exact_sum(fma(n, -first, abs(x)), middle[0])
    r, low = ordered_sum(r, error + fma(n, -third, middle[1]))
    square = exact_product(r, r)
    z = square[0]
    sine = ordered_sum(r, fma(r * z, polynomial(z, coefficients.SIN[bits]), fma(z * -0.5, low, low)))
    head, tail = ordered_sum(x.like(1), z * -0.5)
    cosine = ordered_sum(head, fma(z * z, polynomial(z, coefficients.COS[bits]), tail - fma(square[1], 0.5, r * low)))
    even = (quadrant & 1).equals(0)
    above = select(even, sine[0], -cosine[0]), select(even, sine[1], -cosine[1])
    high, low = pair_quotient(above, (select(even, cosine[0], sine[0]), select(even, cosine[1], sine[1])))
    return _unless_huge("tan", x, flipped(high + low, sign_bit(x)))


def _arcsine_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return whether |x| < 1/2, and s and t with s + t = arcsin |x| if so, else (arccos |x|) / 2."""
    size = abs(x)
    central = size < 0.5
    z = select(central, x * x, fma(size, -0.5, 0.5))
    s = select(central, size, sqrt(z))
    return central, s, s * z * polynomial(z, coefficients.ARCSIN[x.type.bits])


def arcsin(x: Expr, machine: Machine) -> Expr:
    (central, s, t), (high, low) = _arcsine_parts(x), pair_constant(x, coefficients.HALF_PI)
    # pi / 2 goes in by halves, so that the first subtraction is exact.
    outer = high * 0.5 + (fma(s, -2, high * 0.5) + fma(t, -2, low))
    return flipped(select(central, s + t, outer), sign_bit(x))


def arccos(x: Expr, machine: Machine) -> Expr:
    (central, s, t), (high, low) = _arcsine_parts(x), pair_constant(x, coefficients.HALF_PI)
    middle = high - (flipped(s, sign_bit(x)) + (flipped(t, sign_bit(x)) - low))
    return select(central, middle, select(x > 0, s + t, high - (s + (t - low))) * 2)


def _angle(ratio: Expr, quarters: Expr, negated: Expr) -> Expr:
    """Return quarters * pi / 2 + arctan(ratio), or minus it, for a ratio from 0 to 1."""
    (high, low), z = pair_constant(ratio, coefficients.HALF_PI), ratio * ratio
    t = select(negated, -ratio, ratio)
    return fma(
        quarters, high, t + fma(t * z, shallow_polynomial(z, coefficients.ARCTAN[ratio.type.bits]), quarters * low)
    )


def arctan(x: Expr, machine: Machine) -> Expr:
    size = abs(x)
    steep = size > 1
    return flipped(_angle(select(steep, 1 / size, size), select(steep, x.like(1), 0), steep), sign_bit(x))


def arctan2(y: Expr, x: Expr, machine: Machine) -> Expr:
    rise, run = abs(y), abs(x)
    steep, left = rise > run, sign_bit(x).differs(0)
    # Equal sides may both be zero or infinite, and then have no quotient.
    ratio = select(
        rise.equals(run), select(rise > 0, x.like(1), 0), select(steep, run, rise) / select(steep, rise, run)
    )
    quarters = select(steep, 1, select(left, x.like(2), 0))
    return flipped(_angle(at_most(ratio, 1), quarters, steep ^ left), sign_bit(y))
