"""Complex arithmetic and functions, which NumPy and `cmath` share.

The formulas of the functions hold for finite numbers. What a function gives for the others depends only on
their signs, so `with_special_values` asks the real function and builds the answers in.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend.arithmetic import copysign, is_finite, is_infinite, is_nan, rarely, sign_is_set
from hotloop.frontend.values import Element
from hotloop.ir import ops
from hotloop.ir.expr import Expr, all_of, cast, constant, make, maximum, minimum, select
from hotloop.ir.types import INT64

Function = Callable[[Element], Element]
LARGEST_WHOLE_POWER = 100


def pick(condition: Expr, a: Element, b: Element) -> Element:
    return tuple(select(condition, x, y) for x, y in zip(a, b, strict=True))


def _rarely(condition: Expr, slow: Element, usual: Element) -> Element:
    return tuple(rarely(condition, x, y) for x, y in zip(slow, usual, strict=True))


def _by_format(x: Expr, single: float, double: float) -> float:
    return double if x.type.bits == 64 else single


def like(z: Element, value: complex) -> Element:
    return z[0].like(value.real), z[0].like(value.imag)


def is_zero(z: Element) -> Expr:
    return z[0].equals(0) & z[1].equals(0)


multiply = ops.complex_product


def quotient_parts(a: Element, b: Element) -> tuple[Element, Expr]:
    """Return a / b as a number and a real divisor, by Smith's method, in which nothing overflows early."""
    flat = abs(b[0]) >= abs(b[1])
    large, small = select(flat, b[0], b[1]), select(flat, b[1], b[0])
    ratio = small / large
    parts = pick(flat, (a[0] + a[1] * ratio, a[1] - a[0] * ratio), (a[0] * ratio + a[1], a[1] * ratio - a[0]))
    return parts, large + small * ratio


def absolute(z: Element) -> Expr:
    return make(ops.HYPOT, *z)


def phase(z: Element) -> Expr:
    return make(ops.ARCTAN2, z[1], z[0])


def from_polar(size: Expr, angle: Expr) -> Element:
    return size * make(ops.COS, angle), size * make(ops.SIN, angle)


def is_whole(exponent: Element, largest: int) -> Expr:
    return exponent[1].equals(0) & (abs(exponent[0]) <= largest) & make(ops.FLOOR, exponent[0]).equals(exponent[0])


def whole_power(z: Element, exponent: Expr, multiply: Callable[[Element, Element], Element] = multiply) -> Element:
    """Return z to the size of a whole float, by repeated squaring."""
    bits, result = cast(abs(exponent), INT64), like(z, 1)
    for bit in range(LARGEST_WHOLE_POWER.bit_length()):
        result, z = pick((bits & (1 << bit)).differs(0), multiply(result, z), result), multiply(z, z)
    return result


def _largest(z: Element) -> Expr:
    return maximum(abs(z[0]), abs(z[1]))


def _extreme_scale(z: Element) -> Expr:
    """Return a power of two whose square brings z to where its size neither overflows nor loses digits."""
    limit = _by_format(z[0], 2.0**100, 2.0**960)
    return select(_largest(z) > limit, z[0].like(0.25), select(_largest(z) < 1 / limit, z[0].like(2.0**32), 1))


def sqrt(z: Element) -> Element:
    scale = _extreme_scale(z)
    x, y = (part * (scale * scale) for part in z)
    root = make(ops.SQRT, (abs(x) + absolute((x, y))) * 0.5) / scale
    other = select(root.equals(0), 0, abs(z[1]) / (root * 2))
    return select(z[0] >= 0, root, other), copysign(select(z[0] >= 0, other, root), z[1])


def _log_of_size(z: Element) -> Expr:
    scale = _extreme_scale(z)
    shift = select(scale < 1, scale.like(4 * math.log(2)), select(scale > 1, scale.like(-64 * math.log(2)), 0))
    return make(ops.LOG, absolute((z[0] * (scale * scale), z[1] * (scale * scale)))) + shift


def log(z: Element) -> Element:
    large, small = _largest(z), minimum(abs(z[0]), abs(z[1]))
    # Near the unit circle the rounded size would lose its digits, so the squares are kept exactly.
    squares = large * large, small * small
    errors = make(ops.FMA, large, large, -squares[0]) + make(ops.FMA, small, small, -squares[1])
    near = make(ops.LOG1P, (squares[0] - 1 + squares[1]) + errors) * 0.5
    return select((large > 0.7) & (large < 1.5), near, _log_of_size(z)), phase(z)


def _exp_limit(x: Expr) -> float:
    return _by_format(x, 88, 709)


def _times_exp(factors: Element, x: Expr) -> Element:
    """Return factors * exp(x) for an x at which exp(x) alone may overflow."""
    limit = _exp_limit(x)
    for _ in range(2):
        factors = tuple(each * select(x > limit, x.like(math.exp(limit)), 1) for each in factors)
        x = select(x > limit, x - limit, x)
    return tuple(each * make(ops.EXP, minimum(x, limit)) for each in factors)


def exp(z: Element) -> Element:
    turned = from_polar(z[0].like(1), z[1])
    return _rarely(z[0] > _exp_limit(z[0]), _times_exp(turned, z[0]), from_polar(make(ops.EXP, z[0]), z[1]))


def _hyperbolic(first: ops.Op, second: ops.Op) -> Function:
    def function(z: Element) -> Element:
        x, turned = z[0], from_polar(z[0].like(1), z[1])
        signs = [copysign(1, x) if op is ops.SINH else x.like(1) for op in (first, second)]
        huge = _times_exp((turned[0] * signs[0], turned[1] * signs[1]), abs(x) - 1)
        usual = make(first, x) * turned[0], make(second, x) * turned[1]
        return _rarely(abs(x) > _exp_limit(x), tuple(part * (math.e / 2) for part in huge), usual)

    return function


sinh, cosh = _hyperbolic(ops.SINH, ops.COSH), _hyperbolic(ops.COSH, ops.SINH)


def tanh(z: Element) -> Element:
    x, (cos, sin) = z[0], from_polar(z[0].like(1), z[1])
    growth = make(ops.SINH, x)
    size = growth * growth + cos * cos
    flat = copysign(1, x), sin * cos * 4 * make(ops.EXP, abs(x) * -2)
    return _rarely(abs(x) > 22, flat, (growth * make(ops.COSH, x) / size, sin * cos / size))


def _is_huge(z: Element) -> Expr:
    return _largest(z) > _by_format(z[0], 2.0**60, 2.0**500)


def arcsinh(z: Element) -> Element:
    """This and `arccos` follow Kahan's "Branch cuts for complex elementary functions"."""
    x, y = z
    a, b = sqrt((1 + y, -x)), sqrt((1 - y, x))
    usual = make(ops.ARCSINH, a[0] * b[1] - b[0] * a[1]), make(ops.ARCTAN2, y, a[0] * b[0] - a[1] * b[1])
    return _rarely(_is_huge(z), (copysign(_log_of_size(z) + math.log(2), x), phase((abs(x), y))), usual)


def arccos(z: Element) -> Element:
    x, y = z
    a, b = sqrt((1 - x, -y)), sqrt((1 + x, y))
    usual = make(ops.ARCTAN2, a[0], b[0]) * 2, make(ops.ARCSINH, b[0] * a[1] - b[1] * a[0])
    return _rarely(_is_huge(z), (phase((x, abs(y))), copysign(_log_of_size(z) + math.log(2), -y)), usual)


def arccosh(z: Element) -> Element:
    angle, growth = arccos(z)
    return abs(growth), copysign(angle, z[1])


def arctanh(z: Element) -> Element:
    x, y = abs(z[0]), abs(z[1])
    half = absolute((x * 0.5, y * 0.5))
    huge = x * 0.25 / half / half, x.like(math.pi / 2)
    at_pole = (math.log(2) - make(ops.LOG, y)) * 0.5, select(y.equals(0), y, math.pi / 4)
    usual = make(ops.LOG1P, x * 4 / ((1 - x) * (1 - x) + y * y)) * 0.25, phase(((1 - x) * (1 + x) - y * y, y * 2)) * 0.5
    near_pole = x.equals(1) & (y < _by_format(x, 2.0**-60, 2.0**-500))
    return tuple(map(copysign, _rarely(_is_huge(z) | near_pole, pick(near_pole, at_pole, huge), usual), z))


def _turned(function: Function) -> Function:
    """Return -i f(i z)."""

    def turned(z: Element) -> Element:
        real, imaginary = function((-z[1], z[0]))
        return imaginary, -real

    return turned


def _scaled(function: Function, factor: float) -> Function:
    return lambda z: tuple(part * factor for part in function(z))


FUNCTIONS: dict[str, Function] = {
    "sqrt": sqrt, "exp": exp, "log": log,
    "log2": _scaled(log, 1 / math.log(2)), "log10": _scaled(log, math.log10(math.e)),
    "sinh": sinh, "cosh": cosh, "tanh": tanh, "arcsinh": arcsinh, "arccosh": arccosh, "arctanh": arctanh,
    "sin": _turned(sinh), "cos": lambda z: cosh((-z[1], z[0])), "tan": _turned(tanh),
    "arcsin": _turned(arcsinh), "arccos": arccos, "arctan": _turned(arctanh),
}  # fmt: skip
# The part that a function is periodic in, whose quadrant then shows in the signs of infinities and zeros.
_PERIODIC = {"exp": 1, "sinh": 1, "cosh": 1, "tanh": 1, "sin": 0, "cos": 0, "tan": 0}
_CLASSES = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0)


def _class_of(x: Expr, periodic: bool) -> Expr:
    """Return the position in `_CLASSES` of the number that stands for x."""
    ordinary = is_finite(x) & x.differs(0)
    negative = sign_is_set(select(ordinary, make(ops.SIN, x), x) if periodic else x)
    size = select(is_infinite(x), constant(1, INT64), 3) + cast(ordinary, INT64) * 2
    if periodic:
        size += cast(ordinary & (make(ops.COS, x) < 0), INT64) * 2
    return select(is_nan(x), 0, size + cast(negative, INT64))


def special_cases(name: str, real_function: Callable[[complex], Any], z: Element) -> dict[Any, Expr]:
    """Return what `real_function` can give for a z that is not finite, each with the test of whether it does.

    A key is the type of an exception, or a part's number with that part as text.
    """
    counts = [len(_CLASSES) - 2 * (_PERIODIC.get(name) != part) for part in range(2)]
    masks: dict[Any, int] = {}
    for bit, (x, y) in enumerate(itertools.product(*(_CLASSES[:count] for count in counts))):
        if not (math.isfinite(x) and math.isfinite(y)):
            try:
                with np.errstate(all="ignore"):
                    result = complex(real_function(complex(x, y)))
                keys: list[Any] = [(0, repr(result.real)), (1, repr(result.imag))]
            except ValueError:
                keys = [ValueError]
            masks.update({key: masks.get(key, 0) | 1 << bit for key in keys})
    row, column = (_class_of(z[part], _PERIODIC.get(name) == part) for part in range(2))
    return {key: (constant(mask, INT64) >> (row * counts[1] + column) & 1).differs(0) for key, mask in masks.items()}


def with_special_values(cases: dict[Any, Expr], z: Element, usual: Element) -> Element:
    special = [z[0].like(math.nan)] * 2
    for key, condition in cases.items():
        if isinstance(key, tuple) and key[1] != "nan":
            special[key[0]] = select(condition, float(key[1]), special[key[0]])
    return _rarely(~all_of(map(is_finite, z)), tuple(special), usual)
