"""The error function and its complement, each from a table of at most sixteen polynomials."""

from collections.abc import Sequence

from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, select
from hotloop.ir.schedule import Machine
from hotloop.lower.math import coefficients
from hotloop.lower.math.exponential import exp_parts
from hotloop.lower.math.floats import (
    at_most,
    bits_of,
    by_format,
    exact_product,
    flipped,
    fma,
    fraction_bits,
    from_bits,
    ordered_sum,
    pair_product,
    polynomial,
    scale,
    shifter,
    sign_bit,
)


def _row(rows: Sequence[tuple[float, ...]], number: Expr, like: Expr) -> list[Expr]:
    """Only the low four bits of `number` count, so not even a NaN can lead outside the table."""
    table = (*rows, *[rows[-1]] * (16 - len(rows)))
    return [make(ops.LOOKUP, number, type=like.type, value=(table, column)) for column in range(len(rows[0]))]


def erf(x: Expr, machine: Machine) -> Expr:
    (step,), bits = coefficients.ERF_STEP[x.type.bits], x.type.bits
    size = at_most(abs(x), step * 15.999)
    interval = make(ops.FLOOR, size * (1 / step))
    start, *slope = _row(coefficients.ERF[bits], bits_of(interval + shifter(x)), x)
    offset = fma(interval, -step, size)
    # The first row holds erf(x) - x, and starts at zero. Every other starts above any offset.
    return flipped(fma(offset, polynomial(offset, slope), make(ops.LARGER, offset, start)), sign_bit(x))


def erfc(x: Expr, machine: Machine) -> Expr:
    """From 1/4 up, the table holds erfc(x) * exp(x*x), which varies slowly."""
    size, shift = at_most(x, by_format(x, 10.4, 27.5)), fraction_bits(x) - 1
    leading = bits_of(size) >> shift
    offset = size - from_bits((leading << shift) | (1 << (shift - 1)))
    high, low, *rest = _row(coefficients.ERFC[x.type.bits], leading - (bits_of(x.like(0.25)) >> shift), x)
    square = exact_product(size, size)
    n, decay = exp_parts(-square[0], -square[1])
    head, tail = pair_product(ordered_sum(*decay), ordered_sum(high, fma(offset, polynomial(offset, rest), low)))
    return select(x >= 0.25, scale(head + tail, n, machine), 1 - erf(x, machine))
