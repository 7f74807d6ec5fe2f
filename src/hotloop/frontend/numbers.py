"""Python's own numbers: ints that never wrap, and floats and complex numbers that raise."""

import operator
from collections.abc import Callable
from typing import Any

from hotloop.frontend import arithmetic, complexes, python_complexes, slopes
from hotloop.frontend.arithmetic import is_finite, is_infinite, is_nan
from hotloop.frontend.builder import current
from hotloop.frontend.control import branch, distribute, loop
from hotloop.frontend.values import (
    Array,
    Element,
    Mixed,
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
from hotloop.ir.types import BOOL, FLOAT64, INDEX, INT64, INT128, INT256

Operator = Callable[..., Any]
COMPARISONS: dict[Operator, Callable[[Expr, Expr], Expr]] = {
    **{each: each for each in (operator.lt, operator.le, operator.gt, operator.ge)},
    operator.eq: Expr.equals,
    operator.ne: Expr.differs,
}
_RING = (operator.add, operator.sub, operator.mul)
_BITWISE = (operator.and_, operator.or_, operator.xor)
# A float holds every int up to this.
_EXACT = 2**53


def apply(function: Operator, *operands: Scalar) -> Value:
    """Apply an operator to Python numbers."""
    kinds = {each.kind for each in operands}
    if function is not operator.pow:
        try:
            function(*(each.kind(1) for each in operands))
        except TypeError as error:
            current().fail(error)
    if function in COMPARISONS:
        return number(bool, _compare(function, *operands))
    if complex in kinds:
        keeps_reals = python_complexes.FOLLOWS_C and function is not operator.pow
        return _complex(
            function, *(as_complex(x)[: 1 if keeps_reals and x.kind is not complex else 2] for x in operands)
        )
    if float in kinds:
        return _float(function, *map(as_float, operands))
    if function is operator.truediv:
        return _ratio(*operands)
    if kinds == {bool} and function in _BITWISE:
        return number(bool, function(operands[0].expr, operands[1].expr))
    return _integer(function, *(x if x.kind is int else Scalar(int, (cast(x.expr, INDEX),)) for x in operands))


def as_float(value: Value) -> Expr:
    if isinstance(value, Mixed):
        return as_float(distribute(lambda each: number(float, as_float(each)), value))
    if isinstance(value, Array) and value.ndim == 0:
        value = Scalar(value.dtype.type, value.read(()))
    if not is_number(value) or as_scalar(value).kind is complex:
        current().fail(TypeError(f"must be real number, not {type_name(value)}"))
    if type(value) is int:
        return constant(value, FLOAT64)
    scalar = as_scalar(value)
    return cast(scalar.expr if scalar.wide is None else scalar.wide, FLOAT64)


def as_complex(scalar: Scalar) -> Element:
    return scalar.parts if scalar.kind is complex else (as_float(scalar), constant(0, FLOAT64))


def exact(scalar: Scalar) -> Expr:
    """Return a Python int in 128 bits."""
    return widen(cast(scalar.expr, INDEX)) if scalar.wide is None else scalar.wide


def _compare(function: Operator, a: Scalar, b: Scalar) -> Expr:
    compare = COMPARISONS[function]
    if complex in (a.kind, b.kind):
        equal = all_of(x.equals(y) for x, y in zip(as_complex(a), as_complex(b), strict=True))
        return equal if function is operator.eq else ~equal
    if float not in (a.kind, b.kind):
        if a.wide is None and b.wide is None:
            return compare(cast(a.expr, INDEX), cast(b.expr, INDEX))
        return compare(exact(a), exact(b))
    x, y = as_float(a), as_float(b)
    if a.kind is b.kind or any(each.is_constant and abs(each.value) < _EXACT for each in (x, y)):
        return compare(x, y)
    whole = b if a.kind is float else a
    if whole.expr.op is ops.EXACT_CAST or max(map(abs, interval(exact(whole)))) <= _EXACT:
        return compare(x, y)
    # An int may round to the float without being equal to it.
    exactly = [cast(each.expr, INDEX) if each is whole else cast(minimum(x, 2.0**63 - 1024), INDEX) for each in (a, b)]
    beyond = constant(function(a.kind is float, b.kind is float), BOOL)
    return select(x.equals(y) & (abs(x) <= 2.0**63), select(x < 2.0**63, compare(*exactly), beyond), compare(x, y))


def whole_number(truncated: Expr, wide: Expr) -> Value:
    if wide.is_constant:
        return wide.value
    return number(int, truncated) if current().fits(wide) is TRUE else Scalar(int, (truncated,), wide)


def _integer(function: Operator, a: Scalar, b: Scalar | None = None) -> Value:
    builder = current()
    if b is None:
        if function is operator.abs:
            return whole_number(abs(a.expr), abs(exact(a)))
        return a if function is operator.pos else _integer(operator.sub, as_scalar(function(0)), a)
    if function is operator.pow:
        return _integer_power(a, as_index(b))
    if function in _RING:
        wide = function(cast(exact(a), INT256), cast(exact(b), INT256))
        builder.limit(builder.fits(wide), "a step in this expression needs more than 128 bits")
        return whole_number(function(a.expr, b.expr), function(exact(a), exact(b)))
    if function in (operator.lshift, operator.rshift):
        builder.check(as_index(b) >= 0, ValueError, "negative shift count")
        if function is operator.lshift:
            builder.limit((b.expr < 127) | exact(a).equals(0), "this shift needs more than 128 bits")
            return _integer(
                operator.mul, a, as_scalar(whole_number(constant(1) << b.expr, constant(1, INT128) << exact(b)))
            )
    if function in (operator.floordiv, operator.mod):
        divisor = b.expr if b.wide is None else b.wide
        builder.check(divisor.differs(0), ZeroDivisionError, "integer division or modulo by zero")
        # The count of blocks in `(n + size - 1) // size` bounds every index in the loop over them.
        a, b = (
            Scalar(int, x.parts) if x.wide is not None and builder.fits_with_usual_inputs(x.wide) else x for x in (a, b)
        )
    if a.wide is None and b.wide is None:
        result = function(a.expr, b.expr)
        if function is operator.floordiv and interval(a.expr)[0] == INDEX.low and not builder.proves(b.expr >= 0):
            return whole_number(result, select(b.expr.equals(-1), -exact(a), cast(result, INT128)))
        return number(int, result)
    # Only as a plain cast does a mask show that it has 64 bits.
    wide = function(
        *(cast(x.expr, INT128) if function is operator.and_ and x.wide is None else exact(x) for x in (a, b))
    )
    return whole_number(function(a.expr, b.expr) if function in _BITWISE else cast(wide, INDEX), wide)


def _integer_power(base: Scalar, exponent: Expr) -> Value:
    def multiply(a: Value, b: Value) -> Value:
        return _integer(operator.mul, as_scalar(a), as_scalar(b))

    def step(_: Expr, state: tuple[Value, Value, Value]) -> tuple[Value, Expr]:
        result, square, rest = state[0], state[1], as_index(state[2])
        result = branch((rest & 1).equals(1), lambda: multiply(result, square), lambda: result)
        square = branch(rest > 1, lambda: multiply(square, square), lambda: square)
        return (result, square, number(int, rest >> 1)), rest > 1

    def positive() -> Value:
        if base.wide is None and base.expr is constant(-1) and current().assumptions.adopts(3):
            return number(int, 1 - 2 * (exponent & 1))
        if base.wide is None and base.expr is constant(2) and current().assumptions.adopts(3):
            return _integer(operator.lshift, as_scalar(1), as_scalar(number(int, exponent)))
        if not exponent.is_constant or exponent.value > 8:
            return loop(UNBOUNDED, (1, narrow(base), number(int, exponent)), step)[0]
        result = 1
        for _ in range(exponent.value):
            result = multiply(result, base)
        return result

    if current().proves(exponent >= 0):
        return positive()
    return branch(exponent >= 0, positive, lambda: _float(operator.pow, as_float(base), cast(exponent, FLOAT64)))


def _ratio(a: Scalar, b: Scalar) -> Value:
    """Python rounds the quotient of two ints once, also where a float cannot hold them."""
    x, y, builder = as_float(a), as_float(b), current()
    rounded = _float(operator.truediv, x, y)
    is_power_of_two = b.wide is None and y.is_constant and abs(b.expr.value).bit_count() == 1
    if is_power_of_two or builder.assumptions.fast or (_is_exact(a) and _is_exact(b)):
        return rounded
    quotient = as_float(rounded)
    rest = make(ops.FMA, -quotient, y, x) + (_lost(a) - make(ops.ROUNDED, quotient * _lost(b)))
    is_large = ((abs(x) >= _EXACT) | (abs(y) >= _EXACT)) & x.differs(0)
    return number(float, arithmetic.rarely(is_large, quotient + rest / y, quotient))


def _is_exact(whole: Scalar) -> bool:
    if whole.wide is not None:
        return False
    value = cast(whole.expr, INDEX)
    return current().assumes((value <= _EXACT) & (value >= -_EXACT))


def _lost(whole: Scalar) -> Expr:
    """Return an int less its float. Each piece of it has so few bits that a float holds it."""
    rest, lost = cast(whole.expr, INT64) if whole.wide is None else whole.wide, -as_float(whole)
    for shift in reversed(range(43, rest.type.bits, 43)):
        # Toward zero, so that a small negative int has no large pieces.
        piece = (rest >> shift) + cast(rest < 0, rest.type)
        lost, rest = lost + cast(cast(piece, INT64), FLOAT64) * 2.0**shift, rest - (piece << shift)
    return lost + cast(cast(rest, INT64), FLOAT64)


def _float(function: Operator, a: Expr, b: Expr | None = None) -> Value:
    if b is None:
        return number(float, a if function is operator.pos else function(a))
    builder = current()
    if function is operator.pow:
        builder.check(a.differs(0) | ~is_negative(b), ZeroDivisionError, "0.0 cannot be raised to a negative power")
        builder.refuse_unless(
            ~(is_negative(a) & is_fractional(b)),
            "a negative Python float to a fractional power is a complex number",
            "use `math.pow` to raise an error here, or `np.power` to get NaN",
        )
        result, is_root = arithmetic.float_power(a, b), b.is_constant and 0 <= b.value <= 1
        return number(float, result if is_root else without_overflow(result, a, b))
    if function not in _RING:
        builder.check(b.differs(0), ZeroDivisionError, "float division by zero")
    formula = {operator.floordiv: arithmetic.floor_divide, operator.mod: arithmetic.remainder}.get(function, function)
    return number(float, formula(a, b))


def is_negative(x: Expr) -> Expr:
    return (x < 0) & is_finite(x)


def is_fractional(x: Expr) -> Expr:
    return make(ops.FLOOR, x) < x


def without_overflow(result: Expr, *operands: Expr) -> Expr:
    current().check(~(is_infinite(result) & all_of(map(is_finite, operands))), OverflowError, "math range error")
    return result


def _complex(function: Operator, a: Element, b: Element = ()) -> Value:
    if function is operator.abs:
        return number(float, without_overflow(complexes.absolute(a), *a))
    if function is operator.pow:
        whole = complexes.is_whole(b, complexes.LARGEST_WHOLE_POWER)
        result = branch(whole, lambda: _whole_power(a, b[0]), lambda: _complex_power(a, b))
        current().check(~any_of(map(is_infinite, as_scalar(result).parts)), OverflowError, "complex exponentiation")
        return number(complex, *slopes.complex_power(as_scalar(result).parts, a, b))
    if function is operator.truediv:
        current().check(any_of(part.differs(0) for part in b), ZeroDivisionError, "complex division by zero")
        return number(complex, *python_complexes.divide(a, b))
    if function is operator.mul:
        return number(complex, *python_complexes.multiply(a, b))
    if b:
        return number(complex, *python_complexes.add_or_subtract(function, a, b))
    return number(complex, *(a if function is operator.pos else map(function, a)))


def _whole_power(z: Element, exponent: Expr) -> Value:
    power = complexes.whole_power(z, exponent, python_complexes.multiply)
    return branch(
        exponent >= 0,
        lambda: number(complex, *power),
        lambda: _complex(operator.truediv, complexes.like(z, 1), power),
    )


def _complex_power(z: Element, exponent: Element) -> Value:
    (real, imaginary), size, angle = exponent, complexes.absolute(z), complexes.phase(z)
    undefined = complexes.is_zero(z) & (imaginary.differs(0) | (real < 0))
    turn = angle * real + select(imaginary.equals(0), -0.0, imaginary * make(ops.LOG, size))
    # CPython takes the domain error of a sine of infinity for this one too.
    undefined |= is_infinite(turn) & ~complexes.is_zero(z)
    current().check(~undefined, ZeroDivisionError, "0.0 to a negative or complex power")
    length = make(ops.POWER, size, real) / select(imaginary.equals(0), 1, make(ops.EXP, angle * imaginary))
    result = complexes.from_polar(length, turn)
    return number(complex, *complexes.pick(complexes.is_zero(z), complexes.like(z, 0), result))


def float_to_int(x: Expr) -> Expr:
    """Return `int(x)` for a float."""
    builder = current()
    builder.check(~is_nan(x), ValueError, "cannot convert float NaN to integer")
    if builder.catching:
        builder.check(~is_infinite(x), OverflowError, "cannot convert float infinity to integer")
    builder.limit((x >= -(2.0**63)) & (x < 2.0**63), "cannot convert this float to a 64-bit integer")
    return cast(x, INDEX)


def rounding(op: ops.Op) -> Operator:
    """Return a function that gives a Python int. `op` is for floats."""

    def function(x: Value) -> Value:
        if not is_number(x) or as_scalar(x).expr.type.is_float:
            return number(int, float_to_int(make(op, as_float(x))))
        whole = as_scalar(x).expr
        if as_scalar(x).kind is int:
            return x
        truncated = cast(whole, INDEX)
        return number(int, truncated) if INDEX.holds(whole.type) else whole_number(truncated, cast(whole, INT128))

    return function
