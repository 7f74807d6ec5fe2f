"""The op table. Each scalar operation is defined here once; an emitter adds only its spelling."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np


class Op:
    """`fold` takes NumPy scalars for floats and Python numbers otherwise. `cost` is in simple instructions."""

    __slots__ = ("commutes", "compares", "cost", "elementary", "fold", "name")

    def __init__(
        self,
        name: str,
        fold: Callable[..., Any] | None = None,
        cost: int = 1,
        *,
        commutes: bool = False,
        compares: bool = False,
        elementary: bool = False,
    ) -> None:
        self.name, self.fold, self.cost = name, fold, cost
        self.commutes, self.compares, self.elementary = commutes, compares, elementary

    def __repr__(self) -> str:
        return self.name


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


def _elementary(name: str, cost: int, fold: Callable[..., Any] | None = None) -> Op:
    return Op(name, fold or getattr(np, name), cost, elementary=True)


SPECIAL: set[Op] = set()


def _special(name: str, cost: int) -> Op:
    """NumPy lacks it, so its own formula serves to fold it. That formula works in float64."""
    SPECIAL.add(op := Op(name, None, cost, elementary=True))
    return op


CONSTANT = Op("constant", cost=0)
VARIABLE = Op("variable", cost=0)
# An index polynomial. Its value is (a coefficient for each operand, a constant term).
SUM = Op("sum")
# (memory, byte offset, *shape, *byte strides). Its type is that of the elements.
BUFFER = Op("buffer", cost=0)

ADD = Op("add", operator.add, commutes=True)
SUBTRACT = Op("subtract", operator.sub)
MULTIPLY = Op("multiply", lambda *factors: math.prod(factors), commutes=True)
DIVIDE = Op("divide", operator.truediv, 8)
NEGATE = Op("negate", operator.neg)
ABSOLUTE = Op("absolute", abs)
FMA = Op("fma", _fused_multiply_add)
# Its operand, which must be rounded by itself rather than fused into an FMA.
ROUNDED = Op("rounded", lambda a: a, 0)
SQRT = Op("sqrt", np.sqrt, 12)
FLOOR, CEIL, TRUNC, RINT = (Op(name, getattr(np, name)) for name in ("floor", "ceil", "trunc", "rint"))
COPYSIGN = Op("copysign", np.copysign)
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

CAST = Op("cast")
# A cast of a value that is known to survive it, so that casting back gives the operand.
EXACT_CAST = Op("exact_cast")
BITCAST = Op("bitcast", cost=0)
BYTESWAP = Op("byteswap")
# Whether a wide integer fits the type of half its width.
FITS = Op("fits", cost=2, compares=True)
# Python's indexing: whether -n <= i < n, and the position that i stands for.
WITHIN = Op("within", lambda i, n: -n <= i < n, compares=True)
WRAP = Op("wrap", lambda i, n: i + n if i < 0 else i, 2)

EXP, EXP2, EXPM1 = (_elementary(name, 20) for name in ("exp", "exp2", "expm1"))
LOG, LOG2, LOG10, LOG1P = (_elementary(name, 30) for name in ("log", "log2", "log10", "log1p"))
SIN, COS, TAN = _elementary("sin", 25), _elementary("cos", 25), _elementary("tan", 50)
ARCSIN, ARCCOS, ARCTAN, ARCTAN2 = (_elementary(name, 35) for name in ("arcsin", "arccos", "arctan", "arctan2"))
SINH, COSH, TANH = (_elementary(name, 40) for name in ("sinh", "cosh", "tanh"))
ARCSINH, ARCCOSH, ARCTANH = (_elementary(name, 60) for name in ("arcsinh", "arccosh", "arctanh"))
POWER, HYPOT, CBRT = _elementary("power", 90), _elementary("hypot", 25), _elementary("cbrt", 40)
FMOD = _elementary("fmod", 20)
ERF, ERFC = _elementary("erf", 30, math.erf), _elementary("erfc", 80, math.erfc)
ERFCX, DAWSN, ERFI, ERFINV = (_special(name, 70) for name in ("erfcx", "dawsn", "erfi", "erfinv"))
GAMMA, GAMMALN, DIGAMMA = _special("gamma", 160), _special("gammaln", 130), _special("digamma", 90)
# Its value is the order of the derivative of digamma, from 1 up.
POLYGAMMA = _special("polygamma", 150)
J0, J1, Y0, Y1, I0, I1, K0, K1 = (_special(f"{kind}{order}", 80) for kind in "jyik" for order in "01")
I0E, I1E, K0E, K1E = (_special(f"{kind}{order}e", 50) for kind in "ik" for order in "01")
# The two parts of a function of the finite number x + iy. Their formulas share nearly all the work.
WOFZ_REAL, WOFZ_IMAGINARY, ERFI_REAL, ERFI_IMAGINARY, ERFC_REAL, ERFC_IMAGINARY = (
    _special(f"{name}_{part}", 200) for name in ("wofz", "erfi", "erfc") for part in ("real", "imaginary")
)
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
# a * 2**b for a whole float b, and 1 / sqrt(a) to 14 bits. Only for machines that have them.
SCALE = Op("scale", lambda a, b: np.ldexp(a, int(b)) if b == b else b)
RSQRT_ESTIMATE = Op("rsqrt_estimate", cost=2)
