"""Building blocks: the bits of a float, polynomials, and pairs of floats that give twice the precision."""

import math
from collections.abc import Mapping, Sequence

from hotloop.ir import ops
from hotloop.ir.expr import Expr, Operand, cast, make, select
from hotloop.ir.schedule import Machine
from hotloop.ir.types import FLOAT32, FLOAT64, UNSIGNED

# A value and a far smaller correction to it.
Pair = tuple[Expr, Expr]


def fraction_bits(x: Expr) -> int:
    return 52 if x.type.bits == 64 else 23


def bias(x: Expr) -> int:
    return 1023 if x.type.bits == 64 else 127


def by_format(x: Expr, single: float, double: float) -> float:
    return double if x.type.bits == 64 else single


def bits_of(x: Expr) -> Expr:
    return make(ops.BITCAST, x, type=UNSIGNED[x.type.bits])


def from_bits(bits: Expr) -> Expr:
    return make(ops.BITCAST, bits, type=FLOAT64 if bits.type.bits == 64 else FLOAT32)


def shifter(x: Expr) -> float:
    """Adding this rounds a float to a whole number, and leaves that number in the low bits."""
    return 1.5 * 2.0 ** fraction_bits(x)


def sign_bit(x: Expr) -> Expr:
    return bits_of(x) & (1 << (x.type.bits - 1))


def flipped(x: Expr, sign: Expr) -> Expr:
    return from_bits(bits_of(x) ^ sign)


def fma(a: Expr, b: Operand, c: Operand) -> Expr:
    return make(ops.FMA, a, a.like(b), a.like(c))


def sqrt(x: Expr) -> Expr:
    return make(ops.SQRT, x)


def at_most(x: Expr, limit: float) -> Expr:
    return make(ops.SMALLER, x, x.like(limit))


def at_least(x: Expr, limit: float) -> Expr:
    return make(ops.LARGER, x, x.like(limit))


def rarely(condition: Expr, slow: Expr, usual: Expr) -> Expr:
    return make(ops.RARE, condition, slow, usual)


def rarely_pair(condition: Expr, slow: Pair, usual: Pair) -> Pair:
    return rarely(condition, slow[0], usual[0]), rarely(condition, slow[1], usual[1])


def library(name: str, *operands: Expr) -> Expr:
    return cast(make(ops.LIBRARY, *(cast(each, FLOAT64) for each in operands), value=name), operands[0].type)


def polynomial(x: Expr, coefficients: Sequence[Operand]) -> Expr:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def two_way_polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The even and the odd terms side by side. That halves the wait, and costs nothing where x * x is at hand."""
    return fma(x, polynomial(x * x, coefficients[1::2]), polynomial(x * x, coefficients[::2]))


def shallow_polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Estrin's scheme. It takes a few more products, but a recurrence on single numbers waits half as long for it."""
    terms, power = [x.like(each) for each in coefficients[1:]], x
    while len(terms) > 1:
        pairs = [fma(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = pairs + terms[2 * len(pairs) :], power * power
    return fma(terms[0], x, coefficients[0])


def odd_series(x: Expr, square: Expr, coefficients: Sequence[float]) -> Expr:
    return fma(x * square, polynomial(square, coefficients), x)


def power_of_two(n: Expr) -> Expr:
    return from_bits(bits_of(n + (shifter(n) + bias(n))) << fraction_bits(n))


def scale(x: Expr, n: Expr, machine: Machine) -> Expr:
    """Return x * 2**n for a whole n, at most twice the range of normal exponents."""
    if machine.family == "avx512":
        return make(ops.SCALE, x, n)
    half = fma(n, 0.5, shifter(n)) - shifter(n)
    return rarely(abs(n) > bias(n) - 1, x * power_of_two(half) * power_of_two(n - half), x * power_of_two(n))


def pair_constant(x: Expr, table: Mapping[int, Sequence[float]]) -> Pair:
    return x.like(table[x.type.bits][0]), x.like(table[x.type.bits][1])


def ordered_sum(large: Expr, small: Expr) -> Pair:
    total = large + small
    return total, (large - total) + small


def exact_sum(a: Expr, b: Expr) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def pair_sum(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def negated(a: Pair) -> Pair:
    return -a[0], -a[1]


def as_pair(like: Expr, high: Operand, low: Operand = 0) -> Pair:
    return like.like(high), like.like(low)


def rounded(a: Pair) -> Expr:
    """Where the first part has overflowed, the second is NaN."""
    return select(abs(a[0]) < math.inf, a[0] + a[1], a[0])


def exact_product(a: Expr, b: Expr) -> Pair:
    rounded = a * b
    return rounded, fma(a, b, -rounded)


def pair_product(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    for x, y in ((a[0], b[1]), (a[1], b[0])):
        if not any(each.is_constant and each.value == 0 for each in (x, y)):
            low = fma(x, y, low)
    return high, low


def pair_quotient(a: Pair, b: Pair) -> Pair:
    inverse = 1 / b[0]
    high = a[0] * inverse
    return high, (fma(-high, b[0], a[0]) + fma(-high, b[1], a[1])) * inverse


def pair_sqrt(a: Pair) -> Pair:
    root = sqrt(a[0])
    return root, select(root > 0, (fma(-root, root, a[0]) + a[1]) / (root + root), 0)
