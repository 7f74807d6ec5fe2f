"""The gamma function, its logarithm, and the derivatives of that."""

import functools
import math
from fractions import Fraction

from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, select
from hotloop.ir.math import coefficients
from hotloop.ir.math.exponential import times_exp
from hotloop.ir.math.floats import (
    Pair,
    as_pair,
    flipped,
    fma,
    negated,
    ordered_sum,
    pair_product,
    pair_quotient,
    pair_sum,
    polynomial,
    rarely,
    rarely_pair,
    rounded,
    sign_bit,
)
from hotloop.ir.math.logarithm import log_parts
from hotloop.ir.math.pieces import piecewise
from hotloop.ir.math.tables import gamma as tables
from hotloop.ir.schedule import Machine

# Under this, the tables hold the functions at 1 + x.
_NEAR_POLE = 0.5 - 2.0**-54


def _from_whole(x: Expr) -> Expr:
    return x - make(ops.RINT, x)


def _is_pole(x: Expr) -> Expr:
    """Minus infinity counts as one."""
    return (x <= 0) & make(ops.FLOOR, x).equals(x)


def _where(condition: Expr, a: Pair) -> Pair:
    return select(condition, a[0], 0), select(condition, a[1], 0)


def _log_gamma(x: Expr) -> Pair:
    """Return log |gamma(x)| for a finite x that is no pole, with enough digits to take its exponential."""
    size = abs(x)
    log, inverse = ordered_sum(*log_parts(size, precise=True)), 1 / size
    near = pair_sum(piecewise(size, tables.LOG_GAMMA), _where(size < _NEAR_POLE, negated(log)))
    high, low = tables.STIRLING_CONSTANT
    rest = ordered_sum(x.like(high), fma(inverse, polynomial(inverse * inverse, tables.STIRLING), low))
    far = pair_sum(pair_product(as_pair(x, size - 0.5), (log[0] - 1, log[1])), rest)
    positive = rarely_pair(size > tables.LOG_GAMMA.end, far, near)
    # gamma(x) * gamma(-x) = -pi / (x * sin(pi * x))
    sine = piecewise(abs(_from_whole(x)), tables.SINE)
    log_sine = pair_sum(log_parts(sine[0]), as_pair(x, 0, sine[1] / sine[0]))
    return rarely_pair(x < 0, negated(pair_sum(pair_sum(positive, log), log_sine)), positive)


def gammaln(x: Expr, machine: Machine) -> Expr:
    return select(abs(x) < math.inf, select(_is_pole(x), math.inf, rounded(_log_gamma(x))), x)


def gamma(x: Expr, machine: Machine) -> Expr:
    size = times_exp(as_pair(x, 1), _log_gamma(x), machine)
    usual = select((x < 0) & _from_whole(make(ops.FLOOR, x) * 0.5).differs(0), -size, size)
    unusual = select(x.equals(0), 1 / x, select(x > 0, x, math.nan))
    return rarely(_is_pole(x) | ~(x < math.inf), unusual, usual)


def digamma(x: Expr, machine: Machine) -> Expr:
    size = abs(x)
    inverse, log = pair_quotient(as_pair(x, 1), as_pair(x, size)), log_parts(size)
    square = inverse[0] * inverse[0]
    far = log[0], log[1] + fma(square, polynomial(square, tables.DIGAMMA_TAIL), inverse[0] * -0.5)
    near = pair_sum(piecewise(size, tables.DIGAMMA), _where(size < _NEAR_POLE, negated(inverse)))
    positive = rarely_pair(size > tables.DIGAMMA.end, far, near)
    # digamma(x) = digamma(-x) - 1 / x - pi * cot(pi * x)
    offset = _from_whole(x)
    cosine = pair_product(piecewise(0.5 - abs(offset), tables.SINE), as_pair(x, *coefficients.HALF_PI[64][:2]))
    high, low = (
        flipped(part * -2, sign_bit(offset)) for part in pair_quotient(cosine, piecewise(abs(offset), tables.SINE))
    )
    value = rounded(rarely_pair(x < 0, pair_sum(pair_sum(positive, inverse), (high, low)), positive))
    unusual = select(inverse[0] < math.inf, select(x > 0, x, math.nan), flipped(-inverse[0], sign_bit(x)))
    return rarely(_is_pole(x) | ~(x < math.inf) | inverse[0].equals(math.inf), unusual, value)


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1) if n else Fraction(1)


def _zeta(power: int, x: Expr) -> Expr:
    """Return the sum of (x + k)**-power over all k from 0, for x from -1/2 up, by Euler and Maclaurin's formula."""

    def raised(base: Expr, exponent: int) -> Expr:
        return math.prod([base] * (exponent - 1), start=base)

    summed = 9 + power
    inverse = 1 / (x + summed)
    series = [float(_bernoulli(2 * k) * math.comb(power + 2 * k - 2, 2 * k) / (power - 1)) for k in range(9)]
    total = raised(inverse, power - 1) * fma(inverse, 0.5, polynomial(inverse * inverse, series))
    for k in reversed(range(summed)):
        total += raised(1 / (x + k), power)
    return total


def polygamma(x: Expr, order: int, machine: Machine) -> Expr:
    # The sum over every whole k, less that over the negative ones.
    near, power, sign = _from_whole(x), order + 1, (-1) ** (order + 1)
    reflected = _zeta(power, near) + (_zeta(power, 1 - near) - _zeta(power, 1 - x)) * sign
    return rarely(x < 0, reflected, _zeta(power, x)) * float(sign * math.factorial(order))
