"""The error function and its relatives, each from a table of at most sixteen polynomials."""

import math
from collections.abc import Sequence

from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, select
from hotloop.ir.math import coefficients
from hotloop.ir.math.exponential import exp_parts, times_exp
from hotloop.ir.math.floats import (
    Pair,
    as_pair,
    at_most,
    bits_of,
    by_format,
    exact_product,
    flipped,
    fma,
    fraction_bits,
    from_bits,
    negated,
    ordered_sum,
    pair_product,
    pair_quotient,
    polynomial,
    rarely,
    rarely_pair,
    scale,
    shifter,
    sign_bit,
)
from hotloop.ir.math.logarithm import log
from hotloop.ir.math.pieces import Pieces, piecewise, row_of
from hotloop.ir.math.tables import error as tables
from hotloop.ir.schedule import Machine


def erf(x: Expr, machine: Machine) -> Expr:
    (step,), bits = coefficients.ERF_STEP[x.type.bits], x.type.bits
    size = at_most(abs(x), step * 15.999)
    interval = make(ops.FLOOR, size * (1 / step))
    start, *slope = row_of(coefficients.ERF[bits], bits_of(interval + shifter(x)), x)
    offset = fma(interval, -step, size)
    # The first row holds erf(x) - x, and starts at zero. Every other starts above any offset.
    return flipped(fma(offset, polynomial(offset, slope), make(ops.LARGER, offset, start)), sign_bit(x))


def erfc(x: Expr, machine: Machine) -> Expr:
    """From 1/4 up, the table holds erfc(x) * exp(x*x), which varies slowly."""
    size, shift = at_most(x, by_format(x, 10.4, 27.5)), fraction_bits(x) - 1
    leading = bits_of(size) >> shift
    offset = size - from_bits((leading << shift) | (1 << (shift - 1)))
    high, low, *rest = row_of(coefficients.ERFC[x.type.bits], leading - (bits_of(x.like(0.25)) >> shift), x)
    square = exact_product(size, size)
    n, decay = exp_parts(-square[0], -square[1])
    head, tail = pair_product(ordered_sum(*decay), ordered_sum(high, fma(offset, polynomial(offset, rest), low)))
    return select(x >= 0.25, scale(head + tail, n, machine), 1 - erf(x, machine))


def _falling(size: Expr, table: Pieces, limit: Pair, tail: Sequence[float]) -> Pair:
    """Return a function that tends to limit / x."""
    inverse = 1 / size
    rest = fma(inverse * inverse, polynomial(inverse * inverse, tail), limit[1])
    high, low = pair_quotient(ordered_sum(limit[0], rest), as_pair(size, size))
    return rarely_pair(size > table.end, (high, select(size < math.inf, low, 0)), piecewise(size, table))


def erfcx(x: Expr, machine: Machine) -> Expr:
    high, low = _falling(abs(x), tables.ERFCX, as_pair(x, *tables.INVERSE_ROOT_PI), tables.ERFCX_TAIL)
    square = exact_product(x, x)
    # 2 * exp(x*x) - erfcx(-x), with the exponential taken out so that it rounds once.
    complement = times_exp((high, low), negated(square), machine)
    return rarely(x < 0, times_exp(ordered_sum(x.like(2), -complement), square, machine), high + low)


def _dawson(size: Expr) -> Pair:
    return _falling(size, tables.DAWSON, as_pair(size, 0.5), tables.DAWSON_TAIL)


def dawsn(x: Expr, machine: Machine) -> Expr:
    high, low = _dawson(abs(x))
    return flipped(high + low, sign_bit(x))


def erfi(x: Expr, machine: Machine) -> Expr:
    size = at_most(abs(x), 27)
    factor = pair_product(_dawson(size), as_pair(x, *(2 * part for part in tables.INVERSE_ROOT_PI)))
    return flipped(times_exp(factor, exact_product(size, size), machine), sign_bit(x))


def erfinv(x: Expr, machine: Machine) -> Expr:
    """The table holds erfinv(x) / x by -log(1 - x*x)."""
    size = abs(x)
    high, low = piecewise(-log(fma(-size, size, 1), machine), tables.ERFINV)
    return flipped(select(size.equals(1), math.inf, fma(size, high, size * low)), sign_bit(x))
