"""Float products as a constant times powers of bases: taking them apart, and building them with few operations.

Each step keeps the value wherever all the original's intermediate values are finite real numbers. A step that
would put the range of floats at risk raises `ArithmeticError`.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, postorder
from hotloop.ir.symbolic import never_negative
from hotloop.optimize.ledger import Ledger

# The most nodes that one rewrite looks into, which keeps the pass linear.
REACH = 16
_LONGEST_CHAIN = 64
# By the bits of a float: the most factors in a new denominator, and the range of a new constant.
_WIDEST = {32: 2, 64: 4}
_LARGEST = {32: 2.0**120, 64: 2.0**1000}
# They overflow for ordinary arguments, and programs count on 1 / (1 + inf) being 0.
_STEEP = (ops.EXP, ops.EXP2, ops.EXPM1, ops.SINH, ops.COSH, ops.POWER, ops.GAMMA)

Weights = dict[Expr, float]
# The parts of a node that has the given weight, with their own weights. Nothing, if it stays whole.
Opener = Callable[[Expr, float], Iterable[tuple[Expr, float]]]


def take_apart(root: Expr, opener: Opener, ledger: Ledger | None) -> Weights:
    """With a `ledger`, a node that something else uses stays whole."""
    pending, whole, seen, reach = {root: 1.0}, Weights(), Counter[Expr](), REACH
    while pending:
        # Users are younger than their operands, so a node's weight is complete when its turn comes.
        node = max(pending, key=lambda each: each.serial)
        weight = pending.pop(node)
        is_free = node is root or ledger is None or seen[node] >= ledger.references[node]
        parts = list(opener(node, weight)) if weight and reach and is_free else []
        reach -= bool(parts)
        for part, share in parts:
            pending[part] = pending.get(part, 0) + share
            seen[part] += 1
        if not parts:
            whole[node] = whole.get(node, 0) + weight
    return {node: weight for node, weight in reversed(whole.items()) if weight}


def times(a: float, b: float, model: Expr) -> float:
    largest = _LARGEST[model.type.bits]
    if a and b and not 1 / largest < abs(a * b) < largest:
        raise ArithmeticError
    return a * b


def is_positive(node: Expr) -> bool:
    return never_negative(node, 5)


def as_power(node: Expr) -> tuple[Expr, float] | None:
    match node:
        case Expr(ops.SQRT, (base,)):
            return base, 0.5
        case Expr(ops.FIXED_POWER, (base,)):
            return base, node.value
        case Expr(ops.POWER, (base, exponent)) if exponent.is_constant and math.isfinite(exponent.value):
            return base, exponent.value
        case Expr(ops.MULTIPLY, (base, other)) if base is other:
            return base, 2
        case Expr(ops.DIVIDE, (one, base)) if one is node.like(1):
            return base, -1
    return None


def size_of(node: Expr) -> Expr:
    return node if is_positive(node) else abs(node)


def _open_product(node: Expr, exponent: float) -> Iterable[tuple[Expr, float]]:
    is_whole = exponent % 1 == 0
    if is_whole and node.op in (ops.MULTIPLY, ops.DIVIDE):
        return zip(node.operands, (exponent, exponent if node.op is ops.MULTIPLY else -exponent), strict=True)
    if is_whole and node.op is ops.NEGATE:
        return (node.like(-1), exponent), (node.operands[0], exponent)
    if power := as_power(node):
        # An even power hides the sign of its base from a root.
        return ((power[0] if is_whole or power[1] % 2 else size_of(power[0]), power[1] * exponent),)
    return ()


class Monomial(NamedTuple):
    constant: float
    powers: Weights

    @classmethod
    def of(cls, root: Expr, ledger: Ledger | None = None) -> "Monomial":
        constant, powers = 1.0, Weights()
        for base, exponent in take_apart(root, _open_product, ledger).items():
            if base.is_constant and exponent % 1 == 0:
                if base.value and not (base.value**exponent):
                    raise ArithmeticError
                constant = times(constant, base.value**exponent, root)
            else:
                powers[base] = exponent
        return cls(constant, powers)

    def over(self, divisor: Weights) -> "Monomial":
        powers = {base: self.powers.get(base, 0) - divisor.get(base, 0) for base in self.powers | divisor}
        return Monomial(self.constant, powers)


def _snapped(exponent: float, base: Expr) -> float:
    """2.3 - 1.3 is meant to be 1."""
    nearest = round(2 * exponent) / 2
    return nearest if abs(exponent - nearest) < (1e-15 if base.type.bits == 64 else 3e-7) else exponent


def _chain(base: Expr, exponent: float) -> Expr:
    """Raise to a positive whole or half power."""
    if exponent <= 1:
        return base if exponent == 1 else make(ops.SQRT, base)
    if last := exponent % 1 or exponent % 2:
        return _chain(base, exponent - last) * _chain(base, last)
    half = _chain(base, exponent / 2)
    return half * half


class Multiplier:
    """Builds monomials, with all that an outer loop can compute gathered into one factor."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.depths = ledger, ledger.depths
        self._widths: dict[Expr, float] = {}

    def build(self, monomial: Monomial, model: Expr, *, reuse: bool = True) -> Expr:
        """With `reuse`, a reciprocal that is alive takes the place of a division."""
        if not monomial.constant:
            return model.like(0)
        levels: dict[int, tuple[list[Expr], list[Expr]]] = {}
        for base, exponent in sorted(monomial.powers.items(), key=lambda pair: pair[0].serial):
            if exponent := _snapped(exponent, base):
                factor, divides = self._power(base, exponent, reuse)
                levels.setdefault(self.depths[base], ([], []))[divides].append(factor)
        one = model.like(1)
        result = model.like(monomial.constant)
        for _, (above, below) in sorted(levels.items()):
            if len(below) > 1 and sum(map(self._width, below)) > _WIDEST[model.type.bits]:
                raise ArithmeticError
            upper, lower = (functools.reduce(operator.mul, each or [one]) for each in (above, below))
            result = (-upper if result is model.like(-1) else upper * result) / lower
        return result

    def _power(self, base: Expr, exponent: float, reuse: bool) -> tuple[Expr, bool]:
        """Return a factor, and whether to divide by it."""
        if exponent % 0.5 or abs(exponent) > _LONGEST_CHAIN:
            return make(ops.POWER, base, base.like(exponent)), False
        if exponent < 0 and reuse:
            alive = self.ledger.references
            if exponent % 1 == 0 and alive[inverse := 1 / base]:
                return _chain(inverse, -exponent), False
            # The root may be alive for a branch of its own, and NaN here.
            if alive[inverse := 1 / make(ops.SQRT, base)] and (exponent % 1 or is_positive(base)):
                return _chain(inverse, -2 * exponent), False
            if exponent == -1.5:
                return make(ops.FIXED_POWER, base, value=exponent), False
        return _chain(base, abs(exponent)), exponent < 0

    def _width(self, root: Expr) -> float:
        """Count the factors, as a measure of how soon a product with them overflows."""
        widths = self._widths
        for node in postorder((root,), widths):
            inner = [widths[operand] for operand in dict.fromkeys(node.operands) if node.type.is_float]
            if node.op in _STEEP or math.inf in inner:
                widths[node] = math.inf
            else:
                widths[node] = sum(inner) if node.op is ops.MULTIPLY else 1
        return widths[root]
