"""Exponentials, and the hyperbolic functions that are made of them."""

import math

from hotloop.ir.expr import Expr, select
from hotloop.ir.math import coefficients
from hotloop.ir.math.floats import (
    Pair,
    at_least,
    at_most,
    bits_of,
    by_format,
    flipped,
    fma,
    odd_series,
    ordered_sum,
    pair_constant,
    pair_product,
    scale,
    shifter,
    sign_bit,
    two_way_polynomial,
)
from hotloop.ir.math.pieces import row_of
from hotloop.ir.schedule import Machine

# As much as `scale` can take.
LARGEST_EXPONENT = 1400


def clamped(x: Expr) -> Expr:
    """Past these limits every exponential is 0 or infinite. NaN passes."""
    limit = by_format(x, 110, 760)
    return at_least(at_most(x, limit), -limit)


def _reduce(x: Expr, steps: int = 1) -> tuple[Expr, Expr, Expr, Expr]:
    """Return n, an exact r and a small c with x = n * ln 2 + r + n * c, and n shifted. n is a multiple of 1 / steps."""
    high, low = pair_constant(x, coefficients.LN2)
    shifted = fma(x, 1 / math.log(2), shifter(x) / steps)
    n = shifted - shifter(x) / steps
    return n, fma(n, -high, x), -low, shifted


def _steps(machine: Machine) -> int:
    return 16 if machine.has_permutes else 1


def _grown(n: Expr, shifted: Expr, r: Expr, machine: Machine) -> Expr:
    """Return 2**n * exp(r)."""
    if not machine.has_permutes:
        return scale(1 + fma(r * r, two_way_polynomial(r, coefficients.EXP[r.type.bits]), r), n, machine)
    step, error = row_of(coefficients.EXP_STEPS[r.type.bits], bits_of(shifted), r)
    growth = fma(r * r, two_way_polynomial(r, coefficients.EXP_SHORT[r.type.bits]), r + error)
    # That instruction takes the floor of n.
    return scale(fma(step, growth, step), n, machine)


def exp(x: Expr, machine: Machine) -> Expr:
    n, r, rest, shifted = _reduce(clamped(x), _steps(machine))
    return _grown(n, shifted, fma(n, rest, r), machine)


def exp_of_pair(x: Pair, machine: Machine) -> Expr:
    """Round exp(x) nearly correctly. x must be within `clamped`."""
    if not machine.has_permutes:
        n, (head, tail) = exp_parts(*x)
        return scale(head + tail, n, machine)
    n, r, rest, shifted = _reduce(x[0], _steps(machine))
    return _grown(n, shifted, r + fma(n, rest, x[1]), machine)


def exp2(x: Expr, machine: Machine) -> Expr:
    limit = by_format(x, 160, 1100)
    x = at_least(at_most(x, limit), -limit)
    shifted = x + shifter(x) / _steps(machine)
    n, (high, low) = shifted - shifter(x) / _steps(machine), pair_constant(x, coefficients.LN2)
    return _grown(n, shifted, (x - n) * high if machine.has_permutes else fma(x - n, high, (x - n) * low), machine)


def exp_parts(x: Expr, correction: Expr) -> tuple[Expr, Pair]:
    """Return n and a pair, with exp(x + correction) = 2**n * pair. x must be within `clamped`."""
    n, r, rest, _ = _reduce(x)
    correction = fma(n, rest, correction)
    whole = r + correction
    head, tail = ordered_sum(x.like(1), r)
    return n, (head, tail + fma(whole * whole, two_way_polynomial(whole, coefficients.EXP[x.type.bits]), correction))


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
    if machine.has_permutes:
        n, r, rest, shifted = _reduce(clamped(size), _steps(machine))
        return _grown(n - 1, shifted, fma(n, rest, r), machine)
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
