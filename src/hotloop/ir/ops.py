"""The op table. Each scalar operation is one row, with its value, its cost and its derivative.

An emitter adds only a spelling. An elementary op needs none, as its formula is the function of its name in `ir/math/`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hotloop.ir.types import FLOAT64

if TYPE_CHECKING:
    from hotloop.ir.expr import Expr, Operand

# From a node and its operands, the slope along each operand.
Slopes = Callable[..., Sequence["Operand"]]
NUMPY, SCIPY = "numpy", "scipy.special"


class Op:
    """`fold` takes NumPy scalars for floats and Python numbers otherwise. `cost` is in simple instructions.

    The slopes of a `regular` op are finite wherever its operands are. In each of the modules `homes`, the ufunc of the
    op's name is this op for real numbers.
    """

    __slots__ = ("commutes", "compares", "cost", "elementary", "fold", "homes", "name", "regular", "slopes")

    def __init__(
        self,
        name: str,
        fold: Callable[..., Any] | None = None,
        cost: int = 1,
        slopes: Slopes | None = None,
        *,
        commutes: bool = False,
        compares: bool = False,
        elementary: bool = False,
        regular: bool = False,
        homes: tuple[str, ...] = (),
    ) -> None:
        self.name, self.fold, self.cost, self.slopes, self.homes = name, fold, cost, slopes, homes
        self.commutes, self.compares, self.elementary, self.regular = commutes, compares, elementary, regular

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Expr, **details: Any) -> Expr:
        from hotloop.ir.expr import make  # It needs the rows of this module.

        return make(self, *operands, **details)


def every_op() -> list[Op]:
    return [each for each in globals().values() if isinstance(each, Op)]


def _fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    from fractions import Fraction

    if not (np.isfinite(a) and np.isfinite(b)):
        return a * b + c
    if not np.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    if not exact:
        return a * b + c
    if abs(exact) >= 2**1024 - 2**970:
        return math.inf if exact > 0 else -math.inf
    nearest = float(exact)
    # Of the two float64 neighbours, the odd one rounds to float32 as the exact value does.
    if a.itemsize == 4 and nearest != exact and not np.float64(nearest).view(np.int64) & 1:
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return nearest


def _ufunc(name: str, cost: int, slopes: Slopes, *other_homes: str, regular: bool = False) -> Op:
    """An elementary function of NumPy's."""
    return Op(name, getattr(np, name), cost, slopes, elementary=True, regular=regular, homes=(NUMPY, *other_homes))


SPECIAL: set[Op] = set()


def _special(name: str, cost: int, slope: Callable[..., Any], homes: tuple[str, ...] = (SCIPY,)) -> Op:
    """NumPy lacks it, so its own formula serves to fold it.

    That works in float64, and so does `slope`, whose differences then have digits to spare. It takes the operands.
    """

    def slopes(y: Expr, *operands: Expr) -> list[Expr]:
        found = slope(*(CAST(x, type=FLOAT64) for x in operands), *filter(None, [y.value]))
        return [CAST(each, type=y.type) for each in (found if len(operands) > 1 else [found])]

    SPECIAL.add(op := Op(name, None, cost, slopes, elementary=True, homes=homes))
    return op


def _holomorphic(name: str, slope: Callable[[Expr, Expr], tuple[Expr, Expr]]) -> tuple[Op, Op]:
    """The two parts of a function of the finite number x + iy. Their formulas share nearly all the work."""
    real = _special(f"{name}_real", 200, lambda x, y: (slope(x, y)[0], -slope(x, y)[1]), ())
    return real, _special(f"{name}_imaginary", 200, lambda x, y: slope(x, y)[::-1], ())


def _unchanged(y: Expr, x: Expr) -> Sequence[Operand]:
    return [1]


def _sign(x: Expr) -> Expr:
    """At zero this is 1."""
    return SELECT(x >= 0, x.like(1), x.like(-1))


def _power(y: Expr, x: Expr, p: Expr) -> Sequence[Operand]:
    normal = (abs(y) >= (2.0**-900 if y.type.bits == 64 else 2.0**-100)) & (abs(y / x) < math.inf)
    lower = SELECT(p.equals(0), p.like(0), POWER(x, p - 1))
    # Where it loses nothing, a division stands in for a second power.
    return p * RARE(~normal, lower, y / x), y * LOG(SELECT(x.equals(0), x.like(1), x))


# The slopes of erfcx, Dawson's function and wofz are differences that cancel more and more. From here on, a series in
# 1 / (2*z*z) serves. Its coefficients are 1, 1*3, 1*3*5 and so on.
_FAR = 30
_FAR_SERIES = [math.prod(range(1, 2 * k + 2, 2)) for k in range(8)]


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    return functools.reduce(lambda total, each: total * x + each, reversed(coefficients[:-1]), x.like(coefficients[-1]))


def _erfcx(x: Expr) -> Expr:
    small = -0.5 / (x * x)
    return RARE(x > _FAR, _series(small, _FAR_SERIES) * small, x * ERFCX(x) * math.sqrt(math.pi) - 1) * _ERF_SCALE


def _dawson(x: Expr) -> Expr:
    small = 0.5 / (x * x)
    return RARE(abs(x) > _FAR, -(_series(small, _FAR_SERIES) * small), 1 - x * DAWSN(x) * 2)


def complex_product(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _wofz(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    p, q = complex_product((x, y), (WOFZ_REAL(x, y), WOFZ_IMAGINARY(x, y)))
    inverse = tuple(part / HYPOT(x, y) / HYPOT(x, y) for part in (x, -y))
    small, total = tuple(part * 0.5 for part in complex_product(inverse, inverse)), (x.like(0),) * len(inverse)
    for coefficient in reversed(_FAR_SERIES):
        total = complex_product((total[0] + coefficient, total[1]), small)
    # Below the real axis, the series misses a term in exp(-z*z).
    far = SELECT(y > 0, x * x + y * y, (x - y) * (x + y)) > _FAR**2
    return RARE(far, total[1] * _ERF_SCALE, p * -2), RARE(far, total[0] * -_ERF_SCALE, _ERF_SCALE - q * 2)


def _gaussian(x: Expr, y: Expr, scale: float) -> tuple[Expr, Expr]:
    """Return scale * exp(-z*z)."""
    size, angle = EXP((y - x) * (y + x)) * scale, x * y * -2
    return size * COS(angle), size * SIN(angle)


def _over_x(op: Op, sign: int, x: Expr) -> Expr:
    """Return J1(x) / x or I1(x) / x. Near zero, a series keeps the higher derivatives right too."""
    terms = [(sign / 4) ** k / (2 * math.factorial(k) * math.factorial(k + 1)) for k in range(9)]
    series = _series(x * x, terms)
    return RARE(abs(x) < 1, series * EXP(-abs(x)) if op is I1E else series, op(x) / x)


CONSTANT = Op("constant", cost=0)
VARIABLE = Op("variable", cost=0)
# An index polynomial. Its value is (a coefficient for each operand, a constant term).
SUM = Op("sum")
# (memory, byte offset, *shape, *byte strides). Its type is that of the elements.
BUFFER = Op("buffer", cost=0)

ADD = Op("add", operator.add, 1, lambda y, a, b: [1, 1], commutes=True, regular=True)
SUBTRACT = Op("subtract", operator.sub, 1, lambda y, a, b: [1, -1], regular=True, homes=(NUMPY,))
MULTIPLY = Op("multiply", lambda *factors: math.prod(factors), 1, lambda y, a, b: [b, a], commutes=True, regular=True)
DIVIDE = Op("divide", operator.truediv, 8, lambda y, a, b: [1 / b, -(y * (1 / b))], homes=(NUMPY,))
NEGATE = Op("negate", operator.neg, 1, lambda y, x: [-1], regular=True)
ABSOLUTE = Op("absolute", abs, 1, lambda y, x: [_sign(x)], regular=True)
FMA = Op("fma", _fused_multiply_add, 1, lambda y, a, b, c: [b, a, 1], regular=True)
# Its operand, which must be rounded by itself rather than fused into an FMA.
ROUNDED = Op("rounded", lambda a: a, 0, _unchanged, regular=True)
SQRT = Op("sqrt", np.sqrt, 12, lambda y, x: [(1 / y) * 0.5], homes=(NUMPY,))
FLOOR, CEIL, TRUNC, RINT = (Op(name, getattr(np, name)) for name in ("floor", "ceil", "trunc", "rint"))
COPYSIGN: Op = Op(
    "copysign", np.copysign, 1, lambda y, a, b: [COPYSIGN(a.like(1), a) * COPYSIGN(b.like(1), b), 0], homes=(NUMPY,)
)
# Integer division rounds down and gives 0 for a zero divisor, so it is safe to evaluate anywhere.
FLOOR_DIVIDE = Op("floor_divide", lambda a, b: a // b if b else 0, 12)
REMAINDER = Op("remainder", lambda a, b: a % b if b else 0, 12)
# MINIMUM and MAXIMUM pass on a NaN from either side. SMALLER and LARGER keep the first operand
# unless the second beats it, as Python's min and max do.
MINIMUM = Op("minimum", lambda a, b: a if a < b or a != a else b, 2)
MAXIMUM = Op("maximum", lambda a, b: a if a > b or a != a else b, 2)
SMALLER = Op("smaller", min)
LARGER = Op("larger", max)

AND = Op("and", operator.and_, commutes=True)
OR = Op("or", operator.or_, commutes=True)
XOR = Op("xor", operator.xor, commutes=True)
NOT = Op("not", lambda a: not a if isinstance(a, bool) else ~a)
# The number of ones in an unsigned integer.
COUNT_BITS = Op("count_bits", int.bit_count, 2)
# A count outside the width shifts every bit out.
SHIFT_LEFT = Op("shift_left", lambda a, b: a << b if 0 <= b < 256 else 0)
SHIFT_RIGHT = Op("shift_right", lambda a, b: a >> (b if 0 <= b < 256 else 256))

LESS = Op("less", operator.lt, compares=True)
LESS_EQUAL = Op("less_equal", operator.le, compares=True)
EQUAL = Op("equal", operator.eq, commutes=True, compares=True)
NOT_EQUAL = Op("not_equal", operator.ne, commutes=True, compares=True)
SELECT = Op("select", lambda condition, a, b: a if condition else b)

CAST = Op("cast", slopes=_unchanged, regular=True)
# A cast of a value that is known to survive it, so that casting back gives the operand.
EXACT_CAST = Op("exact_cast", slopes=_unchanged, regular=True)
BITCAST = Op("bitcast", cost=0)
BYTESWAP = Op("byteswap", slopes=_unchanged)
# Whether a wide integer fits the type of half its width.
FITS = Op("fits", cost=2, compares=True)
# Python's indexing: whether -n <= i < n, and the position that i stands for.
WITHIN = Op("within", lambda i, n: -n <= i < n, compares=True)
WRAP = Op("wrap", lambda i, n: i + n if i < 0 else i, 2)

EXP = _ufunc("exp", 20, lambda y, x: [y], regular=True)
EXP2 = _ufunc("exp2", 20, lambda y, x: [y * math.log(2)], SCIPY)
EXPM1 = _ufunc("expm1", 20, lambda y, x: [EXP(x)], SCIPY)
LOG = _ufunc("log", 30, lambda y, x: [1 / x])
LOG2 = _ufunc("log2", 30, lambda y, x: [(1 / x) * (1 / math.log(2))])
LOG10 = _ufunc("log10", 30, lambda y, x: [(1 / x) * (1 / math.log(10))])
LOG1P = _ufunc("log1p", 30, lambda y, x: [1 / (1 + x)], SCIPY)
SIN = _ufunc("sin", 25, lambda y, x: [COS(x)], regular=True)
COS: Op = _ufunc("cos", 25, lambda y, x: [-SIN(x)], regular=True)
TAN = _ufunc("tan", 50, lambda y, x: [1 + y * y])
ARCSIN = _ufunc("arcsin", 35, lambda y, x: [1 / SQRT((1 - x) * (1 + x))])
ARCCOS = _ufunc("arccos", 35, lambda y, x: [-(1 / SQRT((1 - x) * (1 + x)))])
ARCTAN = _ufunc("arctan", 35, lambda y, x: [1 / (1 + x * x)])
ARCTAN2 = _ufunc("arctan2", 35, lambda _, y, x: [x * (1 / (x * x + y * y)), -(y * (1 / (x * x + y * y)))])
SINH = _ufunc("sinh", 40, lambda y, x: [COSH(x)])
COSH: Op = _ufunc("cosh", 40, lambda y, x: [SINH(x)])
TANH = _ufunc("tanh", 40, lambda y, x: [(1 - y) * (1 + y)], regular=True)
ARCSINH = _ufunc("arcsinh", 60, lambda y, x: [1 / HYPOT(x, x.like(1))])
ARCCOSH = _ufunc("arccosh", 60, lambda y, x: [1 / (SQRT(x - 1) * SQRT(x + 1))])
ARCTANH = _ufunc("arctanh", 60, lambda y, x: [1 / ((1 - x) * (1 + x))])
HYPOT: Op = _ufunc("hypot", 25, lambda h, *sides: [each / SELECT(h.equals(0), h.like(1), h) for each in sides])
CBRT = _ufunc("cbrt", 40, lambda y, x: [(1 / (y * y)) * (1 / 3)], SCIPY)
# NumPy's ufuncs of these names also take integers.
POWER: Op = Op("power", np.power, 90, _power, elementary=True)
FMOD = Op("fmod", np.fmod, 20, lambda y, a, b: [1, -RINT((a - y) / b)], elementary=True)

_ERF_SCALE = 2 / math.sqrt(math.pi)
ERF = Op("erf", math.erf, 30, lambda y, x: [EXP(-(x * x)) * _ERF_SCALE], elementary=True, homes=(SCIPY,))
ERFC = Op("erfc", math.erfc, 80, lambda y, x: [EXP(-(x * x)) * -_ERF_SCALE], elementary=True, homes=(SCIPY,))
ERFCX: Op = _special("erfcx", 70, _erfcx)
DAWSN: Op = _special("dawsn", 70, _dawson)
ERFI = _special("erfi", 70, lambda x: EXP(x * x) * _ERF_SCALE)
ERFINV: Op = _special("erfinv", 70, lambda x: EXP(ERFINV(x) * ERFINV(x)) * (1 / _ERF_SCALE))
GAMMA: Op = _special("gamma", 160, lambda x: GAMMA(x) * DIGAMMA(x))
GAMMALN = _special("gammaln", 130, lambda x: DIGAMMA(x))
DIGAMMA: Op = _special("digamma", 90, lambda x: POLYGAMMA(x, value=1))
# Its value is the order of the derivative of digamma, from 1 up.
POLYGAMMA: Op = _special("polygamma", 150, lambda x, order: POLYGAMMA(x, value=order + 1), ())
J0: Op = _special("j0", 80, lambda x: -J1(x))
J1: Op = _special("j1", 80, lambda x: J0(x) - _over_x(J1, -1, x))
Y0: Op = _special("y0", 80, lambda x: -Y1(x))
Y1: Op = _special("y1", 80, lambda x: Y0(x) - Y1(x) / x)
I0: Op = _special("i0", 80, lambda x: I1(x))
I1: Op = _special("i1", 80, lambda x: I0(x) - _over_x(I1, 1, x))
K0: Op = _special("k0", 80, lambda x: -K1(x))
K1: Op = _special("k1", 80, lambda x: -(K0(x) + K1(x) / x))
I0E: Op = _special("i0e", 50, lambda x: I1E(x) - _sign(x) * I0E(x))
I1E: Op = _special("i1e", 50, lambda x: I0E(x) - _sign(x) * I1E(x) - _over_x(I1E, 1, x))
K0E: Op = _special("k0e", 50, lambda x: K0E(x) - K1E(x))
K1E: Op = _special("k1e", 50, lambda x: K1E(x) - K0E(x) - K1E(x) / x)
WOFZ_REAL, WOFZ_IMAGINARY = _holomorphic("wofz", _wofz)
ERFI_REAL, ERFI_IMAGINARY = _holomorphic("erfi", lambda x, y: _gaussian(-y, x, _ERF_SCALE))
ERFC_REAL, ERFC_IMAGINARY = _holomorphic("erfc", lambda x, y: _gaussian(x, y, -_ERF_SCALE))
# (value, x, slope along x, y, slope along y, ...). It is its first operand, whose own derivative does not count.
# It appears only inside a function that is being differentiated.
DERIVED = Op("derived", lambda value, *slopes: value, 0)
# A select whose second operand is computed only when some lane needs it.
RARE = Op("rare", SELECT.fold)
# Its value is the exponent: a small whole or half number.
FIXED_POWER = Op("fixed_power", cost=15, elementary=True)

# The rest appear only after lowering.
# A call to the C library's float64 function that the value names.
LIBRARY = Op("library", cost=100)
# Its value is (rows, column), and its operand the row's number.
LOOKUP = Op("lookup")
# a * 2**floor(b), and 1 / sqrt(a) to 14 bits. Only for machines that have them.
SCALE = Op("scale", lambda a, b: np.ldexp(a, int(np.floor(np.clip(b, -9999, 9999)))) if b == b else b)
RSQRT_ESTIMATE = Op("rsqrt_estimate", cost=2)
