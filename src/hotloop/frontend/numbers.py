"""Python's own numbers: ints that never wrap, floats that raise, and the `math` module."""

import math
import operator
from collections.abc import Callable
from typing import Any

from hotloop.frontend import arithmetic
from hotloop.frontend.arithmetic import is_finite, is_infinite, is_nan
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, loop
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
    type_name,
)
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, UNBOUNDED, Expr, all_of, any_of, cast, constant, make, minimum, select
from hotloop.ir.symbolic import interval, widen
from hotloop.ir.types import BOOL, FLOAT64, INDEX, INT128, INT256

Operator = Callable[..., Any]
COMPARISONS: dict[Operator, Callable[[Expr, Expr], Expr]] = {
    **{each: each for each in (operator.lt, operator.le, operator.gt, operator.ge)},
    operator.eq: Expr.equals,
    operator.ne: Expr.differs,
}
_RING = (operator.add, operator.sub, operator.mul)
_BITWISE = (operator.and_, operator.or_, operator.xor)


def apply(function: Operator, *operands: Scalar) -> Value:
    """Apply an operator to Python numbers."""
    kinds = {each.kind for each in operands}
    if function not in (operator.pow, operator.lshift):
        try:
            function(*(each.kind(1) for each in operands))
        except TypeError as error:
            current().fail(error)
    if function in COMPARISONS:
        return number(bool, _compare(function, *operands))
    if complex in kinds:
        return _complex(function, *map(_as_complex, operands))
    if float in kinds and function is operator.lshift:
        current().fail(TypeError("unsupported operand type(s) for <<"))
    if float in kinds or function is operator.truediv:
        return _float(function, *map(as_float, operands))
    if kinds == {bool} and function in _BITWISE:
        return number(bool, function(operands[0].expr, operands[1].expr))
    return _integer(function, *(x if x.kind is int else Scalar(int, (cast(x.expr, INDEX),)) for x in operands))


def as_float(value: Value) -> Expr:
    if isinstance(value, Array) and value.ndim == 0:
        value = Scalar(value.dtype.type, value.read(()))
    if not is_number(value) or as_scalar(value).kind is complex:
        current().fail(TypeError(f"must be real number, not {type_name(value)}"))
    if type(value) is int:
        return constant(value, FLOAT64)
    scalar = as_scalar(value)
    return cast(scalar.expr if scalar.wide is None else scalar.wide, FLOAT64)


def _as_complex(scalar: Scalar) -> Element:
    return scalar.parts if scalar.kind is complex else (as_float(scalar), constant(0, FLOAT64))


def exact(scalar: Scalar) -> Expr:
    """Return a Python int in 128 bits."""
    return widen(cast(scalar.expr, INDEX)) if scalar.wide is None else scalar.wide


def _compare(function: Operator, a: Scalar, b: Scalar) -> Expr:
    compare = COMPARISONS[function]
    if complex in (a.kind, b.kind):
        equal = all_of(x.equals(y) for x, y in zip(_as_complex(a), _as_complex(b), strict=True))
        return equal if function is operator.eq else ~equal
    if float not in (a.kind, b.kind):
        if a.wide is None and b.wide is None:
            return compare(cast(a.expr, INDEX), cast(b.expr, INDEX))
        return compare(exact(a), exact(b))
    x, y = as_float(a), as_float(b)
    if a.kind is b.kind or any(each.is_constant and abs(each.value) < 2**53 for each in (x, y)):
        return compare(x, y)
    whole = b if a.kind is float else a
    if whole.expr.op is ops.EXACT_CAST or max(map(abs, interval(exact(whole)))) <= 2**53:
        return compare(x, y)
    # An int may round to the float without being equal to it.
    exactly = [cast(each.expr, INDEX) if each is whole else cast(minimum(x, 2.0**63 - 1024), INDEX) for each in (a, b)]
    beyond = constant(function(a.kind is float, b.kind is float), BOOL)
    return select(x.equals(y) & (abs(x) <= 2.0**63), select(x < 2.0**63, compare(*exactly), beyond), compare(x, y))


def _whole(truncated: Expr, wide: Expr) -> Value:
    if wide.is_constant:
        return wide.value
    return number(int, truncated) if current().fits(wide) is TRUE else Scalar(int, (truncated,), wide)


def _integer(function: Operator, a: Scalar, b: Scalar | None = None) -> Value:
    builder = current()
    if b is None:
        if function is operator.abs:
            return _whole(abs(a.expr), abs(exact(a)))
        return a if function is operator.pos else _integer(operator.sub, as_scalar(function(0)), a)
    if function is operator.pow:
        return _integer_power(a, as_index(b))
    if function in _RING:
        wide = function(cast(exact(a), INT256), cast(exact(b), INT256))
        builder.check(builder.fits(wide), OverflowError, "a step in this expression needs more than 128 bits")
        return _whole(function(a.expr, b.expr), function(exact(a), exact(b)))
    if function in (operator.lshift, operator.rshift):
        builder.check(as_index(b) >= 0, ValueError, "negative shift count")
        if function is operator.lshift:
            builder.check((b.expr < 127) | exact(a).equals(0), OverflowError, "this shift needs more than 128 bits")
            return _integer(operator.mul, a, as_scalar(_whole(constant(1) << b.expr, constant(1, INT128) << exact(b))))
    if function in (operator.floordiv, operator.mod):
        divisor = b.expr if b.wide is None else b.wide
        builder.check(divisor.differs(0), ZeroDivisionError, "integer division or modulo by zero")
    if a.wide is None and b.wide is None:
        result = function(a.expr, b.expr)
        if function is operator.floordiv and interval(a.expr)[0] == INDEX.low and not builder.proves(b.expr >= 0):
            return _whole(result, select(b.expr.equals(-1), -exact(a), cast(result, INT128)))
        return number(int, result)
    wide = function(exact(a), exact(b))
    return _whole(function(a.expr, b.expr) if function in _BITWISE else cast(wide, INDEX), wide)


def _integer_power(base: Scalar, exponent: Expr) -> Value:
    def multiply(a: Value, b: Value) -> Value:
        return _integer(operator.mul, as_scalar(a), as_scalar(b))

    def step(_: Expr, state: tuple[Value, Value, Value]) -> tuple[Value, Expr]:
        result, square, rest = state[0], state[1], as_index(state[2])
        result = branch((rest & 1).equals(1), lambda: multiply(result, square), lambda: result)
        square = branch(rest > 1, lambda: multiply(square, square), lambda: square)
        return (result, square, number(int, rest >> 1)), rest > 1

    def positive() -> Value:
        if not exponent.is_constant or exponent.value > 8:
            return loop(UNBOUNDED, (1, narrow(base), number(int, exponent)), step)[0]
        result = 1
        for _ in range(exponent.value):
            result = multiply(result, base)
        return result

    if current().proves(exponent >= 0):
        return positive()
    return branch(exponent >= 0, positive, lambda: _float(operator.pow, as_float(base), cast(exponent, FLOAT64)))


def _float(function: Operator, a: Expr, b: Expr | None = None) -> Value:
    if b is None:
        return number(float, a if function is operator.pos else function(a))
    builder = current()
    if function is operator.pow:
        builder.check(a.differs(0) | ~_negative(b), ZeroDivisionError, "0.0 cannot be raised to a negative power")
        builder.refuse_unless(
            ~(_negative(a) & _fractional(b)),
            "a negative Python float to a fractional power is a complex number",
            "use `math.pow` to raise an error here, or `np.power` to get NaN",
        )
        return number(float, _without_overflow(arithmetic.float_power(a, b), a, b))
    if function not in _RING:
        builder.check(b.differs(0), ZeroDivisionError, "float division by zero")
    formula = {operator.floordiv: arithmetic.floor_divide, operator.mod: arithmetic.remainder}.get(function, function)
    return number(float, formula(a, b))


def _negative(x: Expr) -> Expr:
    return (x < 0) & is_finite(x)


def _fractional(x: Expr) -> Expr:
    return make(ops.FLOOR, x) < x


def _without_overflow(result: Expr, *operands: Expr) -> Expr:
    current().check(~(is_infinite(result) & all_of(map(is_finite, operands))), OverflowError, "math range error")
    return result


def _complex(function: Operator, a: Element, b: Element = ()) -> Value:
    if function is operator.abs:
        return number(float, _without_overflow(arithmetic.complex_absolute(a), *a))
    if function is operator.pow:
        if not all(part.is_constant for part in b) or b[1].value or b[0].value % 1 or abs(b[0].value) > 100:
            refuse("a complex number can only be raised to a constant whole power", "use `np.exp` and `np.log`")
        current().check(any_of(x.differs(0) for x in a) | (b[0] >= 0), ZeroDivisionError, "zero to a negative power")
        result = arithmetic.complex_whole_power(a, int(b[0].value))
        current().check(~any_of(map(is_infinite, result)), OverflowError, "complex exponentiation")
        return number(complex, *result)
    if function is operator.truediv:
        current().check(any_of(part.differs(0) for part in b), ZeroDivisionError, "complex division by zero")
        return number(complex, *arithmetic.complex_divide(a, b))
    if function is operator.mul:
        return number(complex, *arithmetic.complex_multiply(a, b))
    return number(complex, *(a if function is operator.pos else map(function, *filter(None, (a, b)))))


def float_to_int(x: Expr) -> Expr:
    """Return `int(x)` for a float."""
    builder = current()
    builder.check(~is_nan(x), ValueError, "cannot convert float NaN to integer")
    builder.check((x >= -(2.0**63)) & (x < 2.0**63), OverflowError, "cannot convert this float to a 64-bit integer")
    return cast(x, INDEX)


def _math(op: ops.Op, undefined: Callable[..., Expr] | None = None, *, overflows: bool = False) -> Operator:
    def function(*arguments: Value) -> Value:
        operands = [as_float(each) for each in arguments]
        if undefined:
            current().check(~undefined(*operands), ValueError, "math domain error")
        result = arithmetic.float_power(*operands) if op is ops.POWER else make(op, *operands)
        return number(float, _without_overflow(result, *operands) if overflows else result)

    return function


def _plain(kind: type, formula: Callable[[Expr], Expr]) -> Operator:
    return lambda x: number(kind, formula(as_float(x)))


def rounding(op: ops.Op) -> Operator:
    def function(x: Value) -> Value:
        whole = is_number(x) and not as_scalar(x).expr.type.is_float
        if whole and as_scalar(x).kind is int:
            return x
        return number(int, cast(as_scalar(x).expr, INDEX) if whole else float_to_int(make(op, as_float(x))))

    return function


def _log(x: Value, base: Value = None) -> Value:
    log = _math(ops.LOG, lambda x: x <= 0)
    return log(x) if base is None else apply(operator.truediv, as_scalar(log(x)), as_scalar(log(base)))


def _hypot(*coordinates: Value) -> Value:
    result = abs(as_float(coordinates[0]))
    for coordinate in coordinates[1:]:
        result = make(ops.HYPOT, result, as_float(coordinate))
    return number(float, result)


def _gcd(a: Value, b: Value) -> Value:
    def step(_: Expr, state: Value) -> tuple[Value, Expr]:
        x, y = map(as_index, state)
        return (number(int, select(y.equals(0), x, y)), number(int, x % y)), (x % y).differs(0)

    return abs(as_scalar(loop(UNBOUNDED, (number(int, as_index(a)), number(int, as_index(b))), step)[0]))


MATH: dict[Any, Operator] = {
    math.sqrt: _math(ops.SQRT, lambda x: x < 0),
    math.log: _log,
    math.log2: _math(ops.LOG2, lambda x: x <= 0),
    math.log10: _math(ops.LOG10, lambda x: x <= 0),
    math.log1p: _math(ops.LOG1P, lambda x: x <= -1),
    math.asin: _math(ops.ARCSIN, lambda x: abs(x) > 1),
    math.acos: _math(ops.ARCCOS, lambda x: abs(x) > 1),
    math.acosh: _math(ops.ARCCOSH, lambda x: x < 1),
    math.atanh: _math(ops.ARCTANH, lambda x: abs(x) >= 1),
    math.fmod: _math(ops.FMOD, lambda x, y: (is_infinite(x) | y.equals(0)) & ~is_nan(x) & ~is_nan(y)),
    math.pow: _math(ops.POWER, lambda x, y: _negative(x) & _fractional(y) | x.equals(0) & _negative(y), overflows=True),
    **{getattr(math, op.name): _math(op, is_infinite) for op in (ops.SIN, ops.COS, ops.TAN)},
    **{getattr(math, op.name): _math(op, overflows=True) for op in (ops.EXP, ops.EXP2, ops.EXPM1, ops.SINH, ops.COSH)},
    **{getattr(math, op.name): _math(op) for op in (ops.TANH, ops.CBRT, ops.ERF, ops.ERFC, ops.COPYSIGN)},
    **{getattr(math, op.name): rounding(op) for op in (ops.FLOOR, ops.CEIL, ops.TRUNC)},
    math.atan: _math(ops.ARCTAN),
    math.atan2: _math(ops.ARCTAN2),
    math.asinh: _math(ops.ARCSINH),
    math.fabs: _math(ops.ABSOLUTE),
    math.hypot: _hypot,
    math.gcd: _gcd,
    math.degrees: _plain(float, lambda x: x * (180 / math.pi)),
    math.radians: _plain(float, lambda x: x * (math.pi / 180)),
    math.isnan: _plain(bool, is_nan),
    math.isinf: _plain(bool, is_infinite),
    math.isfinite: _plain(bool, is_finite),
}
