"""Derivatives of the functions whose formulas would give wrong ones.

A formula may treat single points apart, such as equal operands. That keeps its value there, but not its slope.
"""

import math
from collections.abc import Callable

from hotloop.frontend import complexes
from hotloop.frontend.arithmetic import sloped_as, with_slopes
from hotloop.frontend.builder import current
from hotloop.frontend.values import Element
from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, select


def logistic(x: Expr, exp: ops.Op = ops.EXP) -> Expr:
    """Return 1 / (1 + exp(-x)) in a form whose own derivatives never overflow."""
    tail = make(exp, -abs(x))
    return select(x >= 0, 1, tail) / (1 + tail)


def near_zero_as_sinc(value: Expr, angle: Expr) -> Expr:
    """There the quotient's derivatives cancel, so they are taken from the series."""
    series = angle.like(1)
    for k in range(14, 0, -2):
        series = 1 - series * (angle * angle) * (1 / (k * (k + 1)))
    return sloped_as(value, select(abs(angle) < 0.5, series, value))


def _quotient(a: Element, b: Element) -> Element:
    parts, divisor = complexes.quotient_parts(a, b)
    return tuple(part / divisor for part in parts)


def _inverse(z: Element, scale: float = 1) -> Element:
    return _quotient(complexes.like(z, scale), z)


def _square_plus(z: Element, offset: float, sign: int = 1) -> Element:
    real, imaginary = complexes.multiply(z, z)
    return real * sign + offset, imaginary * sign


def _root_of_product(f: Callable[[str, Element], Element], a: Element, b: Element) -> Element:
    """Two roots keep the side of a branch cut, which the root of a product would lose."""
    return complexes.multiply(f("sqrt", a), f("sqrt", b))


def _sine_root(f: Callable[[str, Element], Element], z: Element) -> Element:
    return _root_of_product(f, (1 - z[0], -z[1]), (1 + z[0], z[1]))


_HOLOMORPHIC: dict[str, Callable[[Callable[[str, Element], Element], Element], Element]] = {
    "sqrt": lambda f, z: _inverse(f("sqrt", z), 0.5),
    "exp": lambda f, z: f("exp", z),
    "log": lambda f, z: _inverse(z),
    "log2": lambda f, z: _inverse(z, 1 / math.log(2)),
    "log10": lambda f, z: _inverse(z, 1 / math.log(10)),
    "sin": lambda f, z: f("cos", z),
    "cos": lambda f, z: tuple(-part for part in f("sin", z)),
    "tan": lambda f, z: _square_plus(f("tan", z), 1),
    "sinh": lambda f, z: f("cosh", z),
    "cosh": lambda f, z: f("sinh", z),
    "tanh": lambda f, z: _square_plus(f("tanh", z), 1, -1),
    "arcsin": lambda f, z: _inverse(_sine_root(f, z)),
    "arccos": lambda f, z: _inverse(_sine_root(f, z), -1),
    "arctan": lambda f, z: _inverse(_square_plus(z, 1)),
    "arcsinh": lambda f, z: _inverse(_sine_root(f, (-z[1], z[0]))),
    "arccosh": lambda f, z: _inverse(_root_of_product(f, (z[0] - 1, z[1]), (z[0] + 1, z[1]))),
    "arctanh": lambda f, z: _inverse(_square_plus(z, 1, -1)),
}


def holomorphic(name: str, z: Element, value: Element | None = None, order: int | None = None) -> Element:
    """Return a complex function of `z`, or `value` in its place, with its derivatives up to `order`."""
    value = value or complexes.FUNCTIONS[name](z)
    remaining = current().differentiating if order is None else order
    if not remaining or name not in _HOLOMORPHIC:
        return value
    p, q = _HOLOMORPHIC[name](lambda other, w: holomorphic(other, w, None, remaining - 1), z)
    return with_slopes(value[0], (z[0], p), (z[1], -q)), with_slopes(value[1], (z[0], q), (z[1], p))


def complex_power(value: Element, z: Element, exponent: Element) -> Element:
    if not current().differentiating:
        return value
    whole = complexes.is_whole(exponent, complexes.LARGEST_WHOLE_POWER)
    by_products = complexes.whole_power(z, exponent[0])
    by_products = complexes.pick(exponent[0] < 0, _inverse(by_products), by_products)
    by_logarithm = holomorphic("exp", complexes.multiply(exponent, holomorphic("log", z)))
    # Only the products have a slope at zero, and only the logarithm has one along the exponent.
    smooth = complexes.pick(whole if whole.is_constant else whole & complexes.is_zero(z), by_products, by_logarithm)
    return tuple(map(sloped_as, value, smooth))
