"""The `math` and `cmath` modules, with the exceptions that they raise."""

import cmath
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import arithmetic, complexes, numbers, slopes
from hotloop.frontend.arithmetic import is_finite, is_infinite, is_nan, magnitude
from hotloop.frontend.builder import current
from hotloop.frontend.control import loop
from hotloop.frontend.iteration import items_of, iterable_of, run_over
from hotloop.frontend.numbers import as_float, is_fractional, is_negative, whole_number, without_overflow
from hotloop.frontend.operators import operate
from hotloop.frontend.values import (
    Array,
    Element,
    Scalar,
    Value,
    as_index,
    as_scalar,
    is_number,
    narrow,
    number,
    python_type,
    type_name,
)
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, all_of, any_of, cast, constant, make, minimum, select
from hotloop.ir.types import FLOAT64, INDEX, INT128, UNSIGNED

Definition = Callable[..., Value]
_LARGEST_FACTORIAL = 33
_LARGEST_EXPONENT = math.log(sys.float_info.max)


def _require_defined(undefined: Expr) -> None:
    current().check(~undefined, ValueError, "math domain error")


def _math(op: ops.Op, undefined: Callable[..., Expr] | None = None, *, overflows: bool = False) -> Definition:
    def function(*arguments: Value) -> Value:
        operands = [as_float(each) for each in arguments]
        if undefined:
            _require_defined(undefined(*operands))
        result = arithmetic.float_power(*operands) if op is ops.POWER else make(op, *operands)
        return number(float, without_overflow(result, *operands) if overflows else result)

    if op in (ops.POWER, ops.FMOD, ops.COPYSIGN, ops.ARCTAN2):
        return lambda x, y, /: function(x, y)
    return lambda x, /: function(x)


def _exp(x: Value, /) -> Value:
    """Testing the argument, not the result, lets a loop's checks run first without computing everything twice."""
    power = as_float(x)
    current().check(~((power > _LARGEST_EXPONENT) & is_finite(power)), OverflowError, "math range error")
    return number(float, make(ops.EXP, power))


def _plain(kind: type, formula: Callable[[Expr], Expr]) -> Definition:
    return lambda x, /: number(kind, formula(as_float(x)))


def _rounding(op: ops.Op) -> Definition:
    def function(x: Value, /) -> Value:
        """A number with no method for this goes through a float, as NumPy's integers do."""
        if hasattr(python_type(x), f"__{op.name}__"):
            return numbers.rounding(op)(x)
        if op is ops.TRUNC:
            current().fail(TypeError(f"type {type_name(x)} doesn't define __trunc__ method"))
        return numbers.rounding(op)(number(float, as_float(x)))

    return function


def _log(x: Value, base: Value = None, /) -> Value:
    log = _math(ops.LOG, lambda x: x <= 0)
    return log(x) if base is None else operate(operator.truediv, log(x), log(base))


def _is_indivisible(x: Expr, y: Expr) -> Expr:
    return (is_infinite(x) | y.equals(0)) & ~is_nan(x) & ~is_nan(y)


def _remainder(x: Value, y: Value, /) -> Value:
    """Return the distance from the nearest multiple, where a tie goes to the even one. Every step is exact."""
    a, b = abs(as_float(x)), abs(as_float(y))
    _require_defined(_is_indivisible(a, b))
    below = make(ops.FMOD, a, b)
    odd = make(ops.FMOD, a, b * 2) >= b
    rest = select((below > b - below) | below.equals(b - below) & odd, below - b, below)
    return number(float, select(arithmetic.sign_is_set(as_float(x)), -rest, rest))


def _is_pole_of_gamma(x: Expr) -> Expr:
    return (x <= 0) & make(ops.FLOOR, x).equals(x)


def _lgamma(x: Value, /) -> Value:
    value = _math(ops.GAMMALN, lambda x: _is_pole_of_gamma(x) & is_finite(x), overflows=True)(x)
    return number(float, select(is_infinite(as_float(x)), math.inf, as_float(value)))


def _hypot(*coordinates: Value) -> Value:
    sizes = [abs(as_float(each)) for each in coordinates or (0.0,)]
    return number(float, functools.reduce(functools.partial(make, ops.HYPOT), sizes))


def _dist(p: Value, q: Value, /) -> Value:
    first, second = items_of(p), items_of(q)
    if len(first) != len(second):
        current().fail(ValueError("both points must have the same number of dimensions"))
    return _hypot(*(number(float, as_float(a) - as_float(b)) for a, b in zip(first, second, strict=True)))


def _frexp(x: Value, /) -> Value:
    mantissa, exponent = arithmetic.frexp(as_float(x))
    return number(float, mantissa), number(int, cast(exponent, INDEX))


def _ldexp(x: Value, i: Value, /) -> Value:
    if python_type(i) not in (int, bool):
        current().fail(TypeError("Expected an int as second argument to ldexp."))
    return number(float, without_overflow(arithmetic.ldexp(as_float(x), as_index(i)), as_float(x)))


def _ulp(x: Expr) -> Expr:
    size = abs(x)
    return select(is_finite(x), minimum(arithmetic.spacing(size), 2.0**971), size)


def _fma(x: Value, y: Value, z: Value, /) -> Value:
    operands = [as_float(each) for each in (x, y, z)]
    result = make(ops.FMA, *operands)
    _require_defined(is_nan(result) & ~any_of(map(is_nan, operands)))
    return number(float, without_overflow(result, *operands))


def _closeness(parts_of: Callable[[Value], Element]) -> Definition:
    def size(parts: Element) -> Expr:
        return abs(parts[0]) if len(parts) == 1 else complexes.absolute(parts)

    def isclose(a: Value, b: Value, *, rel_tol: Value = 1e-9, abs_tol: Value = 0.0) -> Value:
        x, y, relative, absolute = parts_of(a), parts_of(b), as_float(rel_tol), as_float(abs_tol)
        current().check(~((relative < 0) | (absolute < 0)), ValueError, "tolerances must be non-negative")
        gap = size(tuple(map(operator.sub, x, y)))
        near = (gap <= relative * size(x)) | (gap <= relative * size(y)) | (gap <= absolute)
        return number(bool, all_of(map(Expr.equals, x, y)) | near & ~any_of(map(is_infinite, (*x, *y))))

    return isclose


def _size(value: Value) -> Expr:
    return as_scalar(value).expr if python_type(value) is np.uint64 else magnitude(as_index(value))


def _from_unsigned(value: Expr) -> Value:
    return whole_number(cast(value, INDEX), cast(value, INT128))


def _gcd(*integers: Value) -> Value:
    return _from_unsigned(functools.reduce(arithmetic.gcd, map(_size, integers)))


def _lcm(*integers: Value) -> Value:
    result = _from_unsigned(_size(integers[0]))
    for each in integers[1:]:
        size = _size(result)
        factor = _from_unsigned(size // arithmetic.gcd(size, _size(each)))
        result = operate(operator.mul, factor, _from_unsigned(_size(each)))
    return result


def _natural(value: Value, what: str) -> Expr:
    current().check(as_index(value) >= 0, ValueError, f"{what} is not defined for negative values")
    return as_index(value)


def _isqrt(n: Value, /) -> Value:
    square = cast(_natural(n, "isqrt()"), UNSIGNED[64])
    # Rounding the square to a float can only make the root one too large.
    root = cast(make(ops.SQRT, cast(square, FLOAT64)), square.type)
    return number(int, cast(select(root * root > square, root - 1, root), INDEX))


def _factorial(n: Value, /) -> Value:
    count = _natural(n, "factorial()")
    current().limit(count <= _LARGEST_FACTORIAL, "this factorial needs more than 128 bits")
    result = constant(1, INT128)
    for k in range(2, _LARGEST_FACTORIAL + 1):
        result = select(count >= k, math.factorial(k), result)
    return whole_number(cast(result, INDEX), result)


def _arrangements(n: Value, k: Value, *, ordered: bool) -> Value:
    total, chosen = _natural(n, "n"), _natural(k, "k")

    def step(i: Expr, count: Value) -> tuple[Value, Expr]:
        count = operate(operator.mul, count, number(int, total - i))
        return narrow(count if ordered else operate(operator.floordiv, count, number(int, i + 1))), TRUE

    steps = select(chosen > total, 0, chosen if ordered else minimum(chosen, total - chosen))
    return loop(steps, number(int, cast(chosen <= total, INDEX)), step)


def _prod(iterable: Value, /, *, start: Value = 1) -> Value:
    return run_over(
        iterable_of(iterable), start, lambda item, total: (narrow(operate(operator.mul, total, item)), TRUE)
    )


def _parts(value: Value) -> Element:
    if isinstance(value, Array) and not value.ndim:
        value = Scalar(value.dtype.type, value.read(()))
    if is_number(value) and len(as_scalar(value).parts) == 2:
        return tuple(cast(part, FLOAT64) for part in as_scalar(value).parts)
    return as_float(value), constant(0, FLOAT64)


def _complex_function(name: str) -> Definition:
    real_function = getattr(cmath, name.replace("arc", "a"))
    # An infinity from a finite number is a pole for these, and an overflow for the others.
    has_poles = name.startswith(("log", "arctan"))

    def function(z: Value, /) -> Value:
        parts = _parts(z)
        usual, cases = complexes.FUNCTIONS[name](parts), complexes.special_cases(name, real_function, parts)
        finite = all_of(map(is_finite, parts))
        if ValueError in cases:
            _require_defined(arithmetic.rarely(~finite, cases[ValueError], ~TRUE))
        infinite = finite & any_of(map(is_infinite, usual))
        if has_poles:
            _require_defined(infinite)
        elif not name.startswith(("sqrt", "arc", "tan")):
            current().check(~infinite, OverflowError, "math range error")
        return number(complex, *slopes.holomorphic(name, parts, complexes.with_special_values(cases, parts, usual)))

    return function


def _complex_log(z: Value, base: Value = None, /) -> Value:
    log = _complex_function("log")
    if base is None:
        return log(z)
    # CPython reports only the error of its last step, so a zero `z` is none here.
    parts = _parts(z)
    cases = complexes.special_cases("log", cmath.log, parts)
    top, bottom = complexes.with_special_values(cases, parts, complexes.log(parts)), as_scalar(log(base)).parts
    _require_defined(complexes.is_zero(bottom))
    return operate(operator.truediv, number(complex, *slopes.holomorphic("log", parts, top)), number(complex, *bottom))


def _phase(z: Value, /) -> Value:
    return number(float, complexes.phase(_parts(z)))


def _rect(r: Value, phi: Value, /) -> Value:
    size, angle = as_float(r), as_float(phi)
    _require_defined(is_infinite(angle) & size.differs(0) & ~is_nan(size))
    x, y = complexes.from_polar(size, angle)
    no_angle = ~is_finite(angle)
    x = select(no_angle & (size.equals(0) | is_infinite(size)), abs(size), x)
    y = select(angle.equals(0), select(is_nan(size), 0, angle * arithmetic.copysign(1, size)), y)
    value = x, select(no_angle & size.equals(0), 0, y)
    return number(complex, *map(arithmetic.sloped_as, value, complexes.from_polar(size, angle)))


REAL_FUNCTIONS: dict[str, Definition] = {
    **{op.name: _math(op, is_infinite) for op in (ops.SIN, ops.COS, ops.TAN)},
    **{op.name: _math(op, overflows=True) for op in (ops.EXP2, ops.EXPM1, ops.SINH, ops.COSH)},
    "exp": _exp,
    **{op.name: _math(op) for op in (ops.TANH, ops.CBRT, ops.ERF, ops.ERFC, ops.COPYSIGN)},
    **{op.name: _rounding(op) for op in (ops.FLOOR, ops.CEIL, ops.TRUNC)},
    "sqrt": _math(ops.SQRT, lambda x: x < 0),
    "log": _log,
    "log2": _math(ops.LOG2, lambda x: x <= 0),
    "log10": _math(ops.LOG10, lambda x: x <= 0),
    "log1p": _math(ops.LOG1P, lambda x: x <= -1),
    "asin": _math(ops.ARCSIN, lambda x: abs(x) > 1),
    "acos": _math(ops.ARCCOS, lambda x: abs(x) > 1),
    "atan": _math(ops.ARCTAN),
    "atan2": _math(ops.ARCTAN2),
    "asinh": _math(ops.ARCSINH),
    "acosh": _math(ops.ARCCOSH, lambda x: x < 1),
    "atanh": _math(ops.ARCTANH, lambda x: abs(x) >= 1),
    "fmod": _math(ops.FMOD, _is_indivisible),
    "pow": _math(
        ops.POWER, lambda x, y: is_negative(x) & is_fractional(y) | x.equals(0) & is_negative(y), overflows=True
    ),
    "gamma": _math(ops.GAMMA, _is_pole_of_gamma, overflows=True),
    "lgamma": _lgamma,
    "fabs": _math(ops.ABSOLUTE),
    "remainder": _remainder,
    "hypot": _hypot,
    "dist": _dist,
    "fma": _fma,
    "frexp": _frexp,
    "ldexp": _ldexp,
    "modf": lambda x, /: (number(float, arithmetic.fraction(as_float(x))), number(float, make(ops.TRUNC, as_float(x)))),
    "nextafter": lambda x, y, /: number(float, arithmetic.next_after(as_float(x), as_float(y))),
    "ulp": _plain(float, _ulp),
    "degrees": _plain(float, lambda x: x * (180 / math.pi)),
    "radians": _plain(float, lambda x: x * (math.pi / 180)),
    "isnan": _plain(bool, is_nan),
    "isinf": _plain(bool, is_infinite),
    "isfinite": _plain(bool, is_finite),
    "isclose": _closeness(lambda x: (as_float(x),)),
    "gcd": _gcd,
    "lcm": _lcm,
    "isqrt": _isqrt,
    "factorial": _factorial,
    "comb": lambda n, k, /: _arrangements(n, k, ordered=False),
    "perm": lambda n, k=None, /: _factorial(n) if k is None else _arrangements(n, k, ordered=True),
    "prod": _prod,
}
FUNCTIONS: dict[Any, Definition] = {
    # Some are newer than the oldest Python that is supported.
    **{getattr(math, name): definition for name, definition in REAL_FUNCTIONS.items() if hasattr(math, name)},
    **{
        getattr(cmath, name.replace("arc", "a")): _complex_function(name)
        for name in complexes.FUNCTIONS
        if name != "log2"
    },
    cmath.log: _complex_log,
    cmath.phase: _phase,
    cmath.polar: lambda z, /: (operate(operator.abs, number(complex, *_parts(z))), _phase(z)),
    cmath.rect: _rect,
    cmath.isnan: lambda z, /: number(bool, any_of(map(is_nan, _parts(z)))),
    cmath.isinf: lambda z, /: number(bool, any_of(map(is_infinite, _parts(z)))),
    cmath.isfinite: lambda z, /: number(bool, all_of(map(is_finite, _parts(z)))),
    cmath.isclose: _closeness(_parts),
}
