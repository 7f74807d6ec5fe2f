"""Bessel functions of orders 0 and 1, plain and modified."""

import functools
import math
from collections.abc import Sequence

from hotloop.ir.expr import Expr, select
from hotloop.ir.math.exponential import times_exp
from hotloop.ir.math.floats import (
    Pair,
    as_pair,
    at_most,
    flipped,
    fma,
    negated,
    ordered_sum,
    pair_product,
    pair_quotient,
    pair_sqrt,
    pair_sum,
    polynomial,
    rarely,
    rarely_pair,
    rounded,
    sign_bit,
    sqrt,
)
from hotloop.ir.math.logarithm import log_parts
from hotloop.ir.math.pieces import Pieces, piecewise
from hotloop.ir.math.tables import bessel as tables
from hotloop.ir.math.tables import modified_bessel as modified
from hotloop.ir.math.trigonometric import cos, sin
from hotloop.ir.schedule import Machine


def _with_parity(order: int, value: Expr, x: Expr) -> Expr:
    return flipped(value, sign_bit(x)) if order else value


def _with_pole(x: Expr, order: int, pole: float, value: Expr) -> Expr:
    """For a function that has no value under zero. One of order 1 goes as `pole / x` where 1 / x may overflow."""
    near = pole / abs(x) if order else x.like(pole * math.inf)
    return rarely(~(x > (2.0**-1000 if order else 0)), select(x >= 0, near, math.nan), value)


def _waves(order: int, x: Expr, machine: Machine) -> tuple[Expr, Expr]:
    """Return J and Y beyond their tables, in Hankel's form."""
    inverse = 1 / x
    p, q = polynomial(inverse * inverse, tables.P[order]), polynomial(inverse * inverse, tables.Q[order]) * inverse
    sine, cosine = sin(x, machine), cos(x, machine)
    # These are the cosine and sine of x - pi / 4, or of x - 3 * pi / 4, times sqrt(2).
    real, imaginary = (sine - cosine, -(sine + cosine)) if order else (sine + cosine, sine - cosine)
    return fma(p, real, -(q * imaginary)) / sqrt(x), fma(p, imaginary, q * real) / sqrt(x)


def _j(order: int, x: Expr, machine: Machine) -> Expr:
    size, table = abs(x), tables.J[order]
    return _with_parity(order, rarely(size > table.end, _waves(order, size, machine)[0], piecewise(size, table)[0]), x)


def _y(order: int, x: Expr, machine: Machine) -> Expr:
    """In its first two rows, the table holds what is left without the terms that are singular at zero."""
    table = tables.Y[order]
    singular = pair_product(ordered_sum(*log_parts(x)), piecewise(x, tables.J[order]))
    if order:
        singular = pair_sum(singular, pair_quotient(as_pair(x, -1), as_pair(x, x)))
    regular = piecewise(x, table)
    near = rounded(pair_sum(pair_product(singular, as_pair(x, *tables.TWO_OVER_PI)), regular))
    value = rarely(fma(x, table.scale, table.shift) < 1 + 2 / 16, near, regular[0])
    return _with_pole(x, order, -2 / math.pi, rarely(x > table.end, _waves(order, x, machine)[1], value))


def _scaled(x: Expr, table: Pieces, tail: Sequence[float]) -> Pair:
    """Return a function that falls as 1 / sqrt(x)."""
    (high, low, *rest), inverse = tail, 1 / x
    top = ordered_sum(x.like(high), fma(inverse, polynomial(inverse, rest), low))
    far = pair_quotient(top, pair_sqrt(as_pair(x, x)))
    return rarely_pair(x > table.end, (far[0], select(x < math.inf, far[1], 0)), piecewise(x, table))


def _i(order: int, x: Expr, machine: Machine, *, scaled: bool = False) -> Expr:
    size = abs(x) if scaled else at_most(abs(x), 800)
    factor = _scaled(size, modified.I_SCALED[order], modified.I_TAIL[order])
    value = rounded(factor) if scaled else times_exp(factor, as_pair(x, size), machine)
    return _with_parity(order, value if scaled else select(abs(x) < math.inf, value, math.nan), x)


def _k(order: int, x: Expr, machine: Machine, *, scaled: bool = False) -> Expr:
    square, table = x * x, modified.K_SCALED[order]
    series = ordered_sum(x.like(0.5**order), square * polynomial(square, modified.I_SERIES[order]))
    singular, regular = pair_product(log_parts(x), series), as_pair(x, polynomial(square, modified.K_SERIES[order]))
    if order:
        inverse = pair_quotient(as_pair(x, 1), as_pair(x, x))
        near = pair_sum(inverse, pair_product(pair_sum(singular, regular), as_pair(x, x)))
    else:
        near = pair_sum(negated(singular), regular)
    far = _scaled(x, table, modified.K_TAIL[order])
    if scaled:
        value = rarely(x < table.start, times_exp(near, as_pair(x, x), machine), rounded(far))
    else:
        value = rarely(x < table.start, rounded(near), times_exp(far, as_pair(x, -x), machine))
    return _with_pole(x, order, 1, value)


j0, j1, y0, y1, i0, i1, k0, k1 = (functools.partial(kind, order) for kind in (_j, _y, _i, _k) for order in (0, 1))
i0e, i1e, k0e, k1e = (functools.partial(kind, order, scaled=True) for kind in (_i, _k) for order in (0, 1))
