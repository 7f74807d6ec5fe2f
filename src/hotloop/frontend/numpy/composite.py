"""Functions that are written in terms of the primitive ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hotloop.frontend import slopes
from hotloop.frontend.arithmetic import is_infinite, is_nan
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch
from hotloop.frontend.numpy import creation, reductions, shapes, stages, ufuncs
from hotloop.frontend.numpy.stages import as_array, as_operand
from hotloop.frontend.numpy.ufuncs import apply
from hotloop.frontend.values import Array, Scalar, Value, as_index, as_scalar, number, static
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, ONE, ZERO, Expr, all_of, make, product, select


def _part(value: Value, which: int) -> Value:
    operand = as_operand(value)
    if isinstance(operand, Scalar):
        kind = {complex: float, bool: int}.get(operand.kind) if operand.is_python else type(operand.kind(0).real)
        kind = kind or operand.kind
        part = operand.parts[which] if which < len(operand.parts) else operand.expr.like(0)
        return number(kind, as_index(number(bool, part)) if operand.kind is bool else part)
    if operand.dtype.kind != "c":
        return operand if which == 0 else replace(creation.zeros_like(operand, order="A"), writeable=FALSE, whole=FALSE)
    dtype = np.dtype(f"{operand.dtype.byteorder}f{operand.dtype.itemsize // 2}")
    return Array(
        dtype, operand.buffer, (*operand.origin, (ZERO, ONE)[which]), operand.axes, writeable=operand.writeable
    )


def real(val: Value) -> Value:
    return _part(val, 0)


def imag(val: Value) -> Value:
    return _part(val, 1)


def shape(a: Value) -> tuple[Value, ...]:
    return tuple(number(int, extent) for extent in stages.shape_of(as_operand(a)))


def size(a: Value, axis: Value = None) -> Value:
    extents = stages.shape_of(as_operand(a))
    return number(int, product(extents if axis is None else (extents[k] for k in shapes.axis_list(axis, len(extents)))))


def ndim(a: Value) -> int:
    return len(shape(a))


def outer_of(ufunc: np.ufunc, a: Value, b: Value) -> Value:
    if ufunc.nin != 2:
        current().fail(ValueError("outer product only supported for binary functions"))
    return apply(ufunc, as_array(a)[(..., *[None] * ndim(b))], as_array(b))


def result_type(*values: Value) -> Any:
    return np.result_type(
        *(x.dtype if isinstance(x, Array) else x.kind(0) if isinstance(x, Scalar) else x for x in values)
    )


def angle(z: Value, deg: Value = False) -> Value:
    array = as_array(z)
    radians = apply(np.arctan2, imag(array) if array.dtype.kind == "c" else 0, real(array))
    return apply(np.multiply, radians, 180 / np.pi) if static(deg, "`deg`") else radians


def round(a: Value, decimals: Value = 0) -> Value:
    operand = as_operand(a)
    digits, kind = static(number(int, as_index(decimals)), "`decimals`"), operand.dtype
    if kind.kind in "iu" and digits >= 0:
        return stages.elementwise(lambda x: x, [operand], [kind], kind)
    if kind.kind not in "fc" or abs(digits) > 22:
        refuse("`round` is compiled for floats, and for integers with no digits dropped", "convert with `astype`")
    factor = float(10 ** abs(digits))

    def rounded(x: Expr) -> Expr:
        return make(ops.RINT, x * factor) / factor if digits >= 0 else make(ops.RINT, x / factor) * factor

    return stages.elementwise(lambda z: tuple(map(rounded, z)), [operand], [kind], kind)


around = round


def fix(x: Value) -> Value:
    return apply(np.trunc, x)


def trace(a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1, dtype: Value = None) -> Value:
    return reductions.sum(shapes.diagonal(a, offset, axis1, axis2), -1, dtype)


def isclose(a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False) -> Value:
    x, y = as_operand(a), as_operand(b)
    if isinstance(y, Scalar) and y.is_python:
        y = as_operand(y * 1.0 if y.kind in (int, bool) else y)
    else:
        y = as_operand(ufuncs.converted(y, np.result_type(y.dtype, 1.0)))
    limit = as_operand(atol) + as_operand(as_operand(rtol) * abs(y))
    near = apply(np.less_equal, abs(as_operand(x - y)), limit)
    result = apply(np.logical_or, apply(np.logical_and, near, apply(np.isfinite, y)), apply(np.equal, x, y))
    return apply(np.logical_or, result, _both_nan(x, y)) if static(equal_nan, "`equal_nan`") else result


def _both_nan(a: Value, b: Value) -> Value:
    return apply(np.logical_and, apply(np.isnan, a), apply(np.isnan, b))


def allclose(a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False) -> Value:
    return number(bool, as_scalar(reductions.all(isclose(a, b, rtol, atol, equal_nan))).expr)


def array_equal(a1: Value, a2: Value, equal_nan: Value = False) -> Value:
    x, y = as_array(a1), as_array(a2)
    if x.ndim != y.ndim:
        return False
    alike = all_of(m.equals(n) for m, n in zip(x.shape, y.shape, strict=True) if not current().unify(m, n))

    def compare() -> Value:
        other = y.view([axis._replace(extent=extent) for axis, extent in zip(y.axes, x.shape, strict=True)])
        same = apply(np.equal, x, other)
        same = apply(np.logical_or, same, _both_nan(x, other)) if static(equal_nan, "`equal_nan`") else same
        return number(bool, as_scalar(reductions.all(same)).expr)

    return branch(current().settle(alike), compare, lambda: False)


def nan_to_num(x: Value, copy: Value = True, nan: Value = 0.0, posinf: Value = None, neginf: Value = None) -> Value:
    array = as_array(x)
    if not static(copy, "`copy`") or array.dtype.kind not in "fc":
        refuse("`nan_to_num` is compiled for a copy of floats", "assign the result with `x[...] = `")
    limits = np.finfo(array.dtype)
    given = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    zero, high, low = (stages.convert(as_scalar(stages.as_number(each)).parts, limits.dtype)[0] for each in given)

    def finite(part: Expr) -> Expr:
        return select(is_nan(part), zero, select(is_infinite(part), select(part > 0, high, low), part))

    return stages.elementwise(lambda z: tuple(map(finite, z)), [array], [array.dtype], array.dtype)


def _is_infinity(infinity: float) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        if iscomplexobj(x):
            current().fail(TypeError("the sign of a complex infinity is ambiguous"))
        return apply(np.equal, x, infinity)

    return function


isposinf, isneginf = _is_infinity(np.inf), _is_infinity(-np.inf)


def iscomplexobj(x: Value) -> bool:
    return as_operand(x).dtype.kind == "c"


def isrealobj(x: Value) -> bool:
    return not iscomplexobj(x)


def sinc(x: Value) -> Value:
    angle = apply(np.multiply, np.pi, as_array(x))
    kind = as_operand(angle).dtype
    nonzero = ufuncs.choose(angle, angle, np.finfo(kind).eps)
    value = apply(np.divide, apply(np.sin, nonzero), nonzero)
    if not current().differentiating or kind.kind == "c":
        return value
    return stages.elementwise(
        lambda y, t: (slopes.near_zero_as_sinc(y[0], t[0]),), [as_operand(value), as_operand(angle)], [kind] * 2, kind
    )
