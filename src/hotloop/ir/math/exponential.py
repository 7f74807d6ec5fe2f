"""Exponentials, and the hyperbolic functions that are made of them."""

import math

from hotloop.ir.expr import Expr, select
from hotloop.ir.math import coefficients
from hotloop.ir.math.floats import (
    Pair,
    at_least,
    at_most,
    by_format,
    flipped,
    fma,
    odd_series,
    ordered_sum,
    pair_constant,
    pair_product,
    polynomial,
    scale,
    shifter,
    sign_bit,
)
from hotloop.ir.schedule import Machine

# As much as `scale` can take.
LARGEST_EXPONENT = 1400


def clamped(x: Expr) -> Expr:
    """Past these limits every exponential is 0 or infinite. NaN passes."""
    limit = by_format(x, 110, 760)
    return at_least(at_most(x, limit), -limit)


def _reduce(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return n, an exact r and the low part of ln 2, with x = n * ln 2 + r + (-n * that low part)."""
    high, low = pair_constant(x, coefficients.LN2)
    n = fma(x, 1 / math.log(2), shifter(x)) - shifter(x)
    return n, fma(n, -high, x), low


def _near_zero(r: Expr) -> Expr:
    return polynomial(r, (1, 1, *coefficients.EXP[r.type.bits]))


def exp(x: Expr, machine: Machine) -> Expr:
    n, r, low = _reduce(clamped(x))
    return scale(_near_zero(fma(n, -low, r)), n, machine)


def exp2(x: Expr, machine: Machine) -> Expr:
    limit = by_format(x, 160, 1100)
    x = at_least(at_most(x, limit), -limit)
    n = (x + shifter(x)) - shifter(x)
    high, low = pair_constant(x, coefficients.LN2)
    return scale(_near_zero(fma(x - n, high, (x - n) * low)), n, machine)


def exp_parts(x: Expr, correction: Expr) -> tuple[Expr, Pair]:
    """Return n and a pair, with exp(x + correction) = 2**n * pair. x must be within `clamped`."""
    n, r, low = _reduce(x)
    correction = fma(n, -low, correction)
    whole = r + correction
    head, tail = ordered_sum(x.like(1), r)
    return n, (head, tail + fma(whole * whole, polynomial(whole, coefficients.EXP[x.type.bits]), correction))


def times_exp(factor: Pair, x: Pair, machine: Machine) -> Expr:
    """Return factor * exp(x), rounded once, also where exp(x) alone is out of range. For float64."""
    within = at_least(at_most(x[0], LARGEST_EXPONENT), -LARGEST_EXPONENT)
    n, growth = exp_parts(within, select(abs(x[0]) < LARGEST_EXPONENT, x[1], 0))
    head, tail = pair_product(factor, ordered_sum(*growth))
    return scale(head + tail, n, machine)


def expm1(x: Expr, machine: Machine) -> Expr:
    n, (head, tail) = exp_parts(at_least(clamped(x), -40), x.like(0))
    one = scale(x.like(1), -at_most(n, 100), machine)
    return select(x.equals(0), x, scale((head - one) + tail, n, machine))


def _half_exp(size: Expr, machine: Machine) -> Expr:
    n, (head, tail) = exp_parts(clamped(size), size.like(0))
    return scale(head + tail, n - 1, machine)


def sinh(x: Expr, machine: Machine) -> Expr:
    size = abs(x)
    half = _half_exp(size, machine)
    return flipped(
        select(size < 1, odd_series(size, x * x, coefficients.SINH[x.type.bits]), half - 0.25 / half), sign_bit(x)
    )


def cosh(x: Expr, machine: Machine) -> Expr:
    half = _half_exp(abs(x), machine)
    return half + 0.25 / half


def tanh(x: Expr, machine: Machine) -> Expr:
    size = abs(x)
    far = 1 - 2 / (exp(at_most(size + size, 40), machine) + 1)
    return flipped(select(size < 0.75, odd_series(size, x * x, coefficients.TANH[x.type.bits]), far), sign_bit(x))
