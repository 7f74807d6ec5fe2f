"""Powers, roots, `hypot` and `fmod`."""

import math

from hotloop.ir import ops
from hotloop.ir.expr import Expr, cast, make, minimum, select
from hotloop.ir.math import coefficients
from hotloop.ir.math.exponential import exp_of_pair
from hotloop.ir.math.floats import (
    Pair,
    at_least,
    at_most,
    bias,
    bits_of,
    by_format,
    exact_product,
    flipped,
    fma,
    fraction_bits,
    from_bits,
    library,
    pair_product,
    polynomial,
    power_of_two,
    rarely,
    scale,
    shifter,
    sign_bit,
    sqrt,
    two_way_polynomial,
)
from hotloop.ir.math.logarithm import is_unusual, precise_log, split
from hotloop.ir.schedule import Machine
from hotloop.ir.symbolic import never_negative
from hotloop.ir.types import FLOAT64


def power(x: Expr, y: Expr, machine: Machine) -> Expr:
    size = abs(x)
    if x.type is FLOAT64 or machine.has_permutes:
        log = precise_log(size, machine)
        exponent = pair_product(log, (y, x.like(0)))
        usual, is_in_range = exp_of_pair(exponent, machine), abs(exponent[0]) < by_format(x, 110, 760)
        is_ordinary = (size > 0) & (size < math.inf)
        trend = y * select(is_ordinary, log[0], select(size.equals(0), -math.inf, size))
        result = select(is_ordinary & is_in_range, usual, select(trend < 0, 0, trend * math.inf))
        is_rare = is_unusual(x) | ~is_in_range
    else:
        usual = result = _single_power(size, y, machine)
        is_rare = is_unusual(x) | ~(abs(y) < math.inf)
    result = select(y.equals(0) | x.equals(1), 1, result)
    fractional, odd = make(ops.FLOOR, y) < y, (y * 0.5 - make(ops.FLOOR, y * 0.5)).equals(0.5) & (abs(y) >= 1)
    negative = select(x.equals(-1) & abs(y).equals(math.inf), 1, select(odd, -result, result))
    negative = select(fractional & (x < 0) & (size < math.inf), math.nan, negative)
    result = rarely(is_rare, select(sign_bit(x).differs(0), negative, result), usual)
    # A specialized variant must give these very bits, so its shortcuts are here too. Constants fold the tests away.
    whole, half = _is_whole(y) & (abs(y) < 16), _is_whole(y - 0.5) & (y >= 0.5) & (y < 16)
    # A square is exact, so an exponent that turns out to be 2 must give it too.
    shortcut = rarely(y.differs(2), select(y.equals(0), 1, _small_power(x, y, half)), x * x)
    is_short = whole | half
    return rarely(~is_short, result, rarely(is_short, shortcut, x))


def _single_power(size: Expr, y: Expr, machine: Machine) -> Expr:
    """In float64, where a few terms of each series give all that a float32 keeps."""
    k, m = (cast(each, FLOAT64) for each in split(size))
    s = (m - 1) / (m + 1)
    usual = fma(s, polynomial(s * s, [2 / math.log(2) / j for j in range(1, 13, 2)]), k)
    special = cast(select(size.equals(0), -math.inf, size), FLOAT64)
    exponent = cast(y, FLOAT64) * rarely(~((size > 0) & (size < math.inf)), special, usual)
    exponent = at_least(at_most(exponent, 160), -160)
    n = (exponent + shifter(exponent)) - shifter(exponent)
    growth = two_way_polynomial(exponent - n, [math.log(2) ** j / math.factorial(j) for j in range(8)])
    return cast(scale(growth, n, machine), size.type)


def _is_whole(y: Expr) -> Expr:
    return make(ops.FLOOR, y).equals(y)


def _small_power(x: Expr, y: Expr, half: Expr) -> Expr:
    """Within 2 ULP, for a whole exponent under 16 in size, or a positive half one."""
    # A half power is +0 at -0 and +inf at -inf.
    x = select(half, select(x.equals(-math.inf), math.inf, x + 0.0), x)
    inverse = rarely(y < 0, 1 / x, x)
    base = result = inverse, select(y < 0, fma(-inverse, x, 1) * inverse, 0)
    for weight in (4, 2, 1):
        leading = make(ops.FLOOR, abs(y) * (1 / weight))
        square = pair_product(result, result)
        pairs = zip(base, square, pair_product(square, base), strict=True)
        high, low = (select(leading < 2, a, select(_is_whole(leading * 0.5), b, c)) for a, b, c in pairs)
        result = high, low
    high, low = result
    is_ordinary, root = abs(low) < abs(high), rarely(half, sqrt(x), x)
    rough = high * root
    with_root = select(y < 1, root, select(is_ordinary & (rough < math.inf), fma(high, root, low * root), rough))
    return select(half, with_root, select(is_ordinary, high + low, high))


def _whole_power(x: Expr, exponent: int) -> Expr:
    if exponent in (3, 4, -2):
        return {3: x * x * x, 4: (x * x) * (x * x), -2: (1 / x) * (1 / x)}[exponent]
    # Plain multiplications would gather too many roundings, so each one's error is carried along.
    base: Pair = (x, x.like(0)) if exponent > 0 else (1 / x, fma(-(1 / x), x, 1) * (1 / x))
    result = base
    for bit in f"{abs(exponent):b}"[1:]:
        result = pair_product(result, result)
        result = pair_product(result, base) if bit == "1" else result
    return select(abs(result[1]) < abs(result[0]), result[0] + result[1], result[0])


def fixed_power(x: Expr, exponent: float, machine: Machine) -> Expr:
    """Within 4 ULP, for a whole exponent or a half one under 3."""
    if exponent % 1 == 0:
        return _whole_power(x, int(exponent))
    # A power is +0 at -0 and +inf at -inf, where a square root is not.
    size = x if never_negative(x) else select(x.equals(-math.inf), math.inf, x + 0.0)
    root, whole = sqrt(size), int(abs(exponent))
    if exponent > 0:
        return (root, size * root, size * root * size)[whole]
    careful = (1 / root, 1 / size / root, 1 / root / size / size)[whole]
    if whole != 1:
        return careful
    if machine.family != "avx512":
        limit = 2.0 ** (bias(x) // 2)
        return rarely(~((x > 1 / limit) & (x < limit)), careful, 1 / (x * sqrt(x)))
    # With e = 1 - x * estimate**2, at most 2**-13, the result is estimate**3 * (1 - e)**-1.5.
    estimate = make(ops.RSQRT_ESTIMATE, size)
    square = estimate * estimate
    error = fma(-size, square, 1)
    # In float64 the series' fourth term is folded into its second, which keeps 83% of it.
    series = (1.5, 1.875 + 0.83 * 2.4609375 * 2.0**-26, 2.1875) if x.type is FLOAT64 else (1.5,)
    # The error is NaN or -inf just where the result is zero, infinite or NaN, and then so is the estimate's cube.
    # Read as unsigned integers, those lie above every true error, and that minimum spares the multipliers.
    error = from_bits(minimum(bits_of(error), bits_of(x.like(-(2.0**-10)))))
    return estimate * polynomial(error, (1, *series)) * square


def cbrt(x: Expr, machine: Machine) -> Expr:
    size = abs(x)
    k, m = split(size)
    thirds = make(ops.RINT, k * (1 / 3))
    left = fma(thirds, -3, k)
    guess = polynomial(m, coefficients.CBRT[x.type.bits])
    guess *= select(left > 0, 2 ** (1 / 3), select(left < 0, x.like(2 ** (-1 / 3)), 1))
    square = exact_product(guess, guess)
    excess = fma(square[1], guess, fma(square[0], guess, -(m * power_of_two(left))))
    root = (guess - excess / (square[0] * 3)) * power_of_two(thirds)
    return select((size > 0) & (size < math.inf), flipped(root, sign_bit(x)), x)


def hypot(x: Expr, y: Expr, machine: Machine) -> Expr:
    a, b = abs(x), abs(y)
    large, small = select(a < b, b, a), select(a < b, a, b)
    limit, shift = by_format(x, 2.0**50, 2.0**480), by_format(x, 2.0**90, 2.0**600)
    factor = select(large > limit, 1 / shift, select(large < 1 / limit, x.like(shift), 1))
    scaled = sqrt(fma(large * factor, large * factor, (small * factor) * (small * factor))) / factor
    extreme = select(a.equals(math.inf) | b.equals(math.inf), math.inf, scaled)
    usual = sqrt(fma(large, large, small * small))
    return rarely(~((usual < limit) & (usual > 1 / limit)), extreme, usual)


def fmod(x: Expr, y: Expr, machine: Machine) -> Expr:
    a, b = abs(x), abs(y)
    quotient = make(ops.TRUNC, a / b)
    # The remainder is exact. The quotient is one too large if the division rounded up to a whole number.
    rest = fma(-quotient, b, a)
    usual = flipped(select(rest < 0, rest + b, rest), sign_bit(x))
    return rarely((quotient >= 2.0 ** fraction_bits(x)) | b.equals(math.inf), library("fmod", x, y), usual)
