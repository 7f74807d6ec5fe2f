"""Logarithms, and the inverse hyperbolic functions that are made of them."""

import math
from collections.abc import Mapping, Sequence

from hotloop.ir.expr import Expr, select
from hotloop.ir.math import coefficients
from hotloop.ir.math.floats import (
    Pair,
    bias,
    bits_of,
    by_format,
    exact_product,
    exact_sum,
    flipped,
    fma,
    fraction_bits,
    from_bits,
    ordered_sum,
    pair_constant,
    pair_product,
    pair_quotient,
    pair_sqrt,
    polynomial,
    rarely,
    shallow_polynomial,
    sign_bit,
    two_way_polynomial,
)
from hotloop.ir.math.pieces import row_of
from hotloop.ir.schedule import Machine


def is_unusual(x: Expr) -> Expr:
    """Whether it is anything but a positive normal number."""
    least = 1 << fraction_bits(x)
    return bits_of(x) - least >= bits_of(x.like(math.inf)) - least


def split(x: Expr, *, normal: bool = False) -> tuple[Expr, Expr]:
    """Return k and m with x = 2**k * m, and m within a factor of sqrt(2) of 1. x must be positive and finite."""
    fraction, bits = fraction_bits(x), bits_of(x)
    if not normal:
        bits = rarely(is_unusual(x), bits_of(x * 2.0**fraction) - (fraction << fraction), bits)
    lowest = bits_of(x.like(math.sqrt(0.5)))
    # A subnormal number now has an exponent below zero. The idle sign bit leaves room to raise them all.
    moved = bits + (bits_of(x.like(2.0**fraction)) - lowest)
    k = from_bits((moved >> fraction) | bits_of(x.like(2.0**fraction))) - (2.0**fraction + bias(x) + fraction)
    return k, from_bits((moved & ((1 << fraction) - 1)) + lowest)


def _with_special_cases(x: Expr, usual: Expr) -> Expr:
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return rarely(is_unusual(x), select((x > 0) & (x < math.inf), usual, special), usual)


def _assemble(k: Expr, m: Expr, correction: Expr | None = None) -> Expr:
    """log(m) = 2 * atanh(s) for s = (m - 1) / (m + 1), written so that the exact m - 1 is its leading term."""
    high, low = pair_constant(m, coefficients.LN2)
    f = m - 1
    s = f / (m + 1)
    rest = fma(-(s * s), polynomial(s * s, coefficients.LOG[m.type.bits]), f)
    return fma(k, high, f - fma(s, rest, k * -low if correction is None else fma(k, -low, -correction)))


def log(x: Expr, machine: Machine) -> Expr:
    return _with_special_cases(x, _assemble(*split(x)))


def _log_of_pair(x: Pair, doublings: Expr | None = None) -> Expr:
    k, m = split(x[0], normal=True)
    return _assemble(k if doublings is None else k + doublings, m, x[1] / x[0])


def log1p(x: Expr, machine: Machine) -> Expr:
    total = exact_sum(x, x.like(1))
    return select(x.equals(0), x, _with_special_cases(total[0], _log_of_pair(total)))


def log_parts(x: Expr, *, precise: bool = False) -> Pair:
    """Return log(x) as a pair: with about 6 more bits than a float, or with 11 more if `precise`."""
    k, m = split(x)
    s = pair_quotient((m - 1, x.like(0)), exact_sum(m, x.like(1)))
    square, bits = s[0] * s[0], x.type.bits
    if precise:
        cube = pair_product(pair_product(s, s), s)
        high, low = pair_constant(x, coefficients.TWO_THIRDS)
        factor = ordered_sum(high, fma(square, shallow_polynomial(square, coefficients.LOG_PRECISE[bits]), low))
        rest = pair_product(cube, factor)
    else:
        rest = s[0] * square * polynomial(square, coefficients.LOG[bits]), x.like(0)
    head, tail = ordered_sum(s[0] + s[0], rest[0])
    octaves = pair_product((k, x.like(0)), pair_constant(x, coefficients.LN2))
    total, error = ordered_sum(octaves[0], head)
    return total, error + (octaves[1] + (tail + fma(s[1], 2, rest[1])))


def precise_log(x: Expr, machine: Machine) -> Pair:
    """Return log(x) as a pair, with about 11 more bits than a float. A table spares the division."""
    if not machine.has_permutes:
        return log_parts(x, precise=True)
    (k, m), bits = split(x), x.type.bits
    number = (bits_of(m) - bits_of(x.like(math.sqrt(0.5)))) >> (fraction_bits(x) - 4)
    inverse, *step = row_of(coefficients.LOG_STEPS[bits], number, x)
    high, low = (fma(k, ln2, part) for ln2, part in zip(coefficients.LN2_COARSE[bits], step, strict=True))
    r = fma(m, inverse, -1)
    bend = exact_product(r * -0.5, r)
    high, first = ordered_sum(high, r)
    high, second = ordered_sum(high, bend[0])
    series = two_way_polynomial(r, coefficients.LOG_SHORT[bits])
    return ordered_sum(high, fma(r * (r * r), series, (low + first) + (bend[1] + second)))


def _in_base(x: Expr, table: Mapping[int, Sequence[float]]) -> Expr:
    high, low = pair_product(log_parts(x), pair_constant(x, table))
    return _with_special_cases(x, high + low)


def log2(x: Expr, machine: Machine) -> Expr:
    return _in_base(x, coefficients.LOG2_E)


def log10(x: Expr, machine: Machine) -> Expr:
    return _in_base(x, coefficients.LOG10_E)


def _log_of_sum_with_root(x: Expr, one: float) -> Expr:
    """Return log(x + sqrt(x*x + one)), which is log(2 * x) once the square would swamp the one."""
    square = exact_product(x, x)
    high, low = exact_sum(square[0], x.like(one))
    root = pair_sqrt(ordered_sum(high, low + square[1]))
    total, error = exact_sum(root[0], x)
    huge = x > by_format(x, 2.0**13, 2.0**28)
    pair = select(huge, x, total), select(huge, 0, error + root[1])
    return select(x < math.inf, _log_of_pair(pair, select(huge, x.like(1), 0)), x)


def _is_tiny(x: Expr) -> Expr:
    """Whether x**3 is lost beside x."""
    return abs(x) < by_format(x, 2.0**-13, 2.0**-28)


def arcsinh(x: Expr, machine: Machine) -> Expr:
    return select(_is_tiny(x), x, flipped(_log_of_sum_with_root(abs(x), 1), sign_bit(x)))


def arccosh(x: Expr, machine: Machine) -> Expr:
    return select(x < 1, math.nan, _log_of_sum_with_root(x, -1))


def arctanh(x: Expr, machine: Machine) -> Expr:
    size, one = abs(x), x.like(1)
    usual = _log_of_pair(pair_quotient(ordered_sum(one, size), ordered_sum(one, -size))) * 0.5
    result = select(size < 1, usual, select(size.equals(1), x.like(math.inf), math.nan))
    return select(_is_tiny(x), x, flipped(result, sign_bit(x)))
