"""Python's arithmetic on complex numbers. From 3.14 on it follows Annex G of the C standard, unlike NumPy's.

A real operand then has no imaginary part at all, and a product or quotient that is NaN in both parts becomes the
infinity or the zero that it stands for.
"""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from hotloop.frontend import complexes
from hotloop.frontend.arithmetic import copysign, is_finite, is_infinite, is_nan, rarely
from hotloop.frontend.complexes import pick
from hotloop.frontend.values import Element
from hotloop.ir.expr import Expr, all_of, any_of, cast, select

FOLLOWS_C = sys.version_info >= (3, 14)


def add_or_subtract(function: Callable[..., Any], a: Element, b: Element) -> Element:
    """Here and below, a real operand has one part."""
    if len(a) == len(b):
        return tuple(map(function, a, b))
    return function(a[0], b[0]), a[1] if len(b) == 1 else b[1] if function is operator.add else -b[1]


def multiply(a: Element, b: Element) -> Element:
    if len(a) != len(b):
        return tuple(x * y for x in a for y in b)
    usual = complexes.multiply(a, b)
    if not FOLLOWS_C:
        return usual
    overflows = any_of(is_infinite(abs(x) * abs(y)) for x in a for y in b)
    factors = (
        pick(_is_infinite(z), _direction(z), tuple(select(is_nan(x), copysign(0, x), x) for x in z)) for z in (a, b)
    )
    infinite = tuple(part * math.inf for part in complexes.multiply(*factors))
    return _unless_lost(usual, _is_infinite(a) | _is_infinite(b) | overflows, infinite)


def divide(a: Element, b: Element) -> Element:
    if len(b) == 1:
        return tuple(part / b[0] for part in a)
    if len(a) == 1:
        flat = abs(b[0]) >= abs(b[1])
        large, small = select(flat, b[0], b[1]), select(flat, b[1], b[0])
        scaled = a[0] * (small / large)
        usual = tuple(x / (large + small * (small / large)) for x in pick(flat, (a[0], -scaled), (scaled, -a[0])))
        x, y = _direction(b)
        return _unless_lost(usual, is_finite(a[0]) & _is_infinite(b), (a[0] * x * 0.0, -a[0] * y * 0.0))
    parts, divisor = complexes.quotient_parts(a, b)
    usual = tuple(part / divisor for part in parts)
    if not FOLLOWS_C:
        return usual
    grows, vanishes = (_is_infinite(p) & all_of(map(is_finite, q)) for p, q in ((a, b), (b, a)))
    x, y = pick(grows, b, _direction(b))
    parts = complexes.multiply(pick(grows, _direction(a), a), (x, -y))
    return _unless_lost(usual, grows | vanishes, tuple(part * select(grows, x.like(math.inf), 0) for part in parts))


def _is_infinite(z: Element) -> Expr:
    return any_of(map(is_infinite, z))


def _direction(z: Element) -> Element:
    return tuple(copysign(cast(is_infinite(x), x.type), x) for x in z)


def _unless_lost(usual: Element, is_known: Expr, recovered: Element) -> Element:
    # Only one part is tested on the usual path.
    return tuple(
        rarely(is_nan(usual[0]), select(is_nan(usual[1]) & is_known, slow, part), part)
        for slow, part in zip(recovered, usual, strict=True)
    )
