"""The error functions of a finite complex number.

In the upper half plane, w(z) is the integral of i * exp(-t*t) / (pi * (z - t)) over all t. The trapezoid rule with
a step of 1/2 gives it to 1e-17, once a term for the pole at z is added (Matta and Reichel's method):

    w(z) = total + exp(-z*z) * (1 - ratio)        ratio = (1 - g) / (1 + g)        g = exp(4j * pi * (z - centre))

`centre` is the multiple of 1/4 nearest to z, and the nodes are those an odd number of quarters from it, so that none
is near z. Each part of `total` and `ratio` has x or y as a factor, and so stays accurate where it is small.
"""

import functools
import math
from collections.abc import Callable

from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, select
from hotloop.ir.math.exponential import LARGEST_EXPONENT, exp, expm1, times_exp
from hotloop.ir.math.floats import (
    as_pair,
    at_most,
    exact_product,
    exact_sum,
    flipped,
    fma,
    pair_product,
    rarely_pair,
    sign_bit,
)
from hotloop.ir.math.tables import error as tables
from hotloop.ir.math.trigonometric import cos, sin
from hotloop.ir.schedule import Machine

Complex = tuple[Expr, Expr]
_HUGE = 2.0**30
# The pole's term is least here, and is left out beyond, where it would grow again.
_FAR_FROM_POLE = 2 * math.pi


def _centre(x: Expr) -> Expr:
    return make(ops.RINT, at_most(x, _HUGE) * 4) * 0.25


def _total(x: Expr, y: Expr) -> Complex:
    """Here and in `_pole`, x and y are not negative."""
    on_halves = make(ops.FLOOR, _centre(x) * 2) < _centre(x) * 2
    first, size, real, imaginary = select(on_halves, 0, x.like(0.25)), fma(x, x, y * y), x.like(0), x.like(0)
    for k in reversed(range(len(tables.FADDEEVA_WEIGHTS) // 2)):
        node, weights = first + k / 2, tables.FADDEEVA_WEIGHTS[2 * k : 2 * k + 2]
        # The squares of these add up to |z*z - node*node|**2.
        difference, cross = fma(x - node, x + node, y * y), node * (y + y)
        term = select(on_halves, x.like(weights[0]), weights[1]) / fma(difference, difference, cross * cross)
        real, imaginary = fma(term, fma(node, node, size), real), fma(term, difference, imaginary)
    largest = make(ops.LARGER, x, y)
    run, rise = x / largest, y / largest
    factor = tables.INVERSE_ROOT_PI[0] / fma(run, run, rise * rise)
    return rarely_pair(largest > _HUGE, (rise * factor / largest, run * factor / largest), (real * y, imaginary * x))


def _pole(x: Expr, y: Expr, machine: Machine) -> tuple[Expr, Complex]:
    """Return the real part of `ratio`, and 1 - `ratio`."""
    angle, decay = (at_most(x, _HUGE) - _centre(x)) * (4 * math.pi), y * (-4 * math.pi)
    size = select(y < _FAR_FROM_POLE, exp(decay, machine), 0)
    real, imaginary = size * cos(angle, machine), size * sin(angle, machine)
    factor = 2 / fma(1 + real, 1 + real, imaginary * imaginary)
    return expm1(decay * 2, machine) * factor * -0.5, (fma(size, size, real) * factor, imaginary * factor)


def _times_gaussian(factor: Complex, x: Expr, y: Expr, machine: Machine) -> Complex:
    """Return factor * exp(-z*z). The exponent is kept in two parts, since its rounding would grow with z*z."""
    growth, (angle, error) = pair_product(exact_sum(y, -x), exact_sum(y, x)), exact_product(x, y * -2)
    sine, cosine = sin(angle, machine), cos(angle, machine)
    # Past 2**26 the error is too large for a first-order step, and the last bit of z moves the result by as much.
    error = select(abs(angle) < 2.0**26, error, 0)
    sine, cosine = fma(error, cosine, sine), fma(-error, sine, cosine)
    turned = _times(factor, (cosine, sine))
    # Where the exponential stops growing, even a subnormal factor must overflow.
    parts = (as_pair(x, part * select(growth[0] > LARGEST_EXPONENT, x.like(2.0**100), 1)) for part in turned)
    real, imaginary = (select(growth[0] < -LARGEST_EXPONENT, 0, times_exp(each, growth, machine)) for each in parts)
    return real, imaginary


def _wofz(x: Expr, y: Expr, machine: Machine) -> Complex:
    """Below the real axis, w(z) = 2 * exp(-z*z) - w(-z)."""
    run, rise, below = abs(x), abs(y), y < 0
    total, pole = _total(run, rise), _pole(run, rise, machine)[1]
    rest = _times_gaussian((select(below, 2 - pole[0], pole[0]), pole[1]), run, y, machine)
    rest = select(y < _FAR_FROM_POLE, rest[0], 0), select(y < _FAR_FROM_POLE, rest[1], 0)
    return select(below, -total[0], total[0]) + rest[0], flipped(total[1] + rest[1], sign_bit(x))


def _growing(x: Expr, y: Expr, machine: Machine) -> Complex:
    """Return total * exp(z*z)."""
    return _times_gaussian(_total(x, y), y, -x, machine)


def _times(a: Complex, b: Complex, real: float = 0) -> Complex:
    return fma(a[0], b[0], fma(-a[1], b[1], real)), fma(a[0], b[1], a[1] * b[0])


def _erfi_series(x: Expr, y: Expr) -> Complex:
    """Near zero, the terms of the other formula cancel."""
    square, total = _times((x, y), (x, y)), as_pair(x, 0)
    for k in reversed(range(17)):
        total = _times(total, square, 2 * tables.INVERSE_ROOT_PI[0] / (math.factorial(k) * (2 * k + 1)))
    return _times(total, (x, y))


def _erfi(x: Expr, y: Expr, machine: Machine) -> Complex:
    """erfi(z) = i * (1 - exp(z*z) * w(z))"""
    growing, (ratio, pole) = _growing(abs(x), abs(y), machine), _pole(abs(x), abs(y), machine)
    usual = growing[1] + pole[1], ratio - growing[0]
    real, imaginary = rarely_pair(fma(x, x, y * y) < 0.75, _erfi_series(abs(x), abs(y)), usual)
    return flipped(real, sign_bit(x)), flipped(imaginary, sign_bit(y))


def _erfc(x: Expr, y: Expr, machine: Machine) -> Complex:
    """erfc(z) = exp(-z*z) * w(i * z), and erfc(-z) = 2 - erfc(z)."""
    growing, pole = _growing(abs(y), abs(x), machine), _pole(abs(y), abs(x), machine)[1]
    real, imaginary = growing[0] + pole[0], growing[1] + pole[1]
    return select(x < 0, 2 - real, real), flipped(-imaginary, sign_bit(y))


def _part(function: Callable[[Expr, Expr, Machine], Complex], part: int, x: Expr, y: Expr, machine: Machine) -> Expr:
    return function(x, y, machine)[part]


wofz_real, wofz_imaginary, erfi_real, erfi_imaginary, erfc_real, erfc_imaginary = (
    functools.partial(_part, function, part) for function in (_wofz, _erfi, _erfc) for part in (0, 1)
)
