"""Functions that are written in terms of the primitive ones."""

from typing import Any

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import creation, indexing, reductions, shapes, stages, ufuncs
from hotloop.frontend.numpy.stages import as_array, as_axis, as_operand, require_same_shape
from hotloop.frontend.numpy.ufuncs import apply
from hotloop.frontend.values import Array, Scalar, Value, as_index, as_scalar, is_number, number, static
from hotloop.ir.expr import ONE, ZERO, maximum


def _part(value: Value, which: int) -> Value:
    operand = as_operand(value)
    if isinstance(operand, Scalar):
        kind = {complex: float, bool: int}.get(operand.kind) if operand.is_python else type(operand.kind(0).real)
        kind = kind or operand.kind
        part = operand.parts[which] if which < len(operand.parts) else operand.expr.like(0)
        return number(kind, as_index(number(bool, part)) if operand.kind is bool else part)
    if operand.dtype.kind != "c":
        return operand if which == 0 else shapes.broadcast_to(creation.zeros_like(operand), shape(operand))
    dtype = np.dtype(f"{operand.dtype.byteorder}f{operand.dtype.itemsize // 2}")
    return Array(
        dtype, operand.buffer, (*operand.origin, (ZERO, ONE)[which]), operand.axes, writeable=operand.writeable
    )


def real(val: Value) -> Value:
    return _part(val, 0)


def imag(val: Value) -> Value:
    return _part(val, 1)


def angle(z: Value) -> Value:
    return apply(np.arctan2, imag(z), real(z))


def shape(a: Value) -> tuple[Value, ...]:
    return tuple(number(int, extent) for extent in stages.shape_of(as_operand(a)))


def size(a: Value, axis: Value = None) -> Value:
    return number(int, as_array(a).size) if axis is None else shape(a)[as_axis(static(axis, "`axis`"), ndim(a))]


def ndim(a: Value) -> int:
    return len(shape(a))


def where(condition: Value, *sides: Value) -> Value:
    if len(sides) not in (0, 2):
        current().fail(ValueError("either both or neither of x and y should be given"))
    return as_array(ufuncs.choose(condition, *sides)) if sides else indexing.nonzero(condition)


def select(condlist: Value, choicelist: Value, default: Value = 0) -> Value:
    conditions, choices = shapes.items_of(condlist), shapes.items_of(choicelist)
    if len(conditions) != len(choices) or not choices:
        current().fail(ValueError("list of cases must be same length as list of conditions, and not empty"))
    result, dtype = default, ufuncs.promoted(*map(as_operand, [*choices, default]))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = ufuncs.choose(condition, choice, result, dtype)
    return as_array(result)


def round(a: Value, decimals: Value = 0) -> Value:
    digits, kind = static(decimals, "`decimals`"), as_operand(a).dtype.kind
    if kind in "iu" and digits >= 0:
        return apply(np.positive, a)
    if kind != "f":
        refuse("`round` is supported for floats, and for integers with no digits dropped", "convert with `astype`")
    up, down = (np.multiply, np.divide) if digits >= 0 else (np.divide, np.multiply)
    return apply(down, apply(np.rint, apply(up, a, 10.0 ** abs(digits))), 10.0 ** abs(digits))


def diff(a: Value, n: Value = 1, axis: Value = -1) -> Value:
    array = as_array(a)
    before = (slice(None),) * as_axis(static(axis, "`axis`"), array.ndim)
    for _ in range(static(n, "`n`")):
        ufunc = np.not_equal if array.dtype.kind == "b" else np.subtract
        array = apply(ufunc, array[(*before, slice(1, None))], array[(*before, slice(None, -1))])
    return array


def outer_of(ufunc: np.ufunc, a: Value, b: Value) -> Value:
    return apply(ufunc, as_array(a)[(..., *[None] * ndim(b))], as_array(b))


def trace(a: Value, offset: Value = 0) -> Value:
    return reductions.sum(shapes.diagonal(a, offset))


def take(a: Value, indices: Value, axis: Value = None) -> Value:
    array = shapes.ravel(a) if axis is None else as_array(a)
    before = (slice(None),) * as_axis(0 if axis is None else static(axis, "`axis`"), array.ndim)
    picked = array[(*before, indices)]
    return creation.copy(picked, "C") if is_number(indices) and isinstance(picked, Array) else picked


def bincount(x: Value, weights: Value = None, minlength: Value = 0) -> Array:
    labels = as_array(x)
    if labels.ndim != 1 or labels.dtype.kind not in "iub":
        current().fail((ValueError if labels.ndim != 1 else TypeError)("bincount needs a 1-D array of integers"))
    labels = as_array(labels, np.dtype(np.intp))
    lowest, highest = (as_index(f(labels, initial=start)) for f, start in ((reductions.min, 0), (reductions.max, -1)))
    current().check(
        (lowest >= 0) & (as_index(minlength) >= 0), ValueError, "bincount needs values that are not negative"
    )
    if weights is not None:
        require_same_shape(labels.shape, as_array(weights).shape, "The weights and list don't have the same length.")
    counts = creation.zeros(
        number(int, maximum(highest + 1, as_index(minlength))), np.intp if weights is None else float
    )
    indexing.update_at(np.add, counts, labels, 1 if weights is None else as_array(weights, counts.dtype))
    return counts


def polyval(p: Value, x: Value) -> Value:
    result = creation.zeros_like(x)
    for coefficient in shapes.items_of(as_array(p)):
        result = apply(np.add, apply(np.multiply, result, as_array(x)), coefficient)
    return result


def isclose(a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8) -> Value:
    b = apply(np.multiply, b, 1.0)
    near = apply(np.less_equal, abs(apply(np.subtract, a, b)), atol + rtol * abs(b))
    return near & apply(np.isfinite, b) | apply(np.equal, a, b)


def allclose(a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8) -> Value:
    return number(bool, as_scalar(reductions.all(isclose(a, b, rtol, atol))).expr)


def sinc(x: Value) -> Value:
    angle = apply(np.multiply, np.pi, x)
    angle = ufuncs.choose(angle, angle, 1e-20)
    return apply(np.divide, apply(np.sin, angle), angle)


def result_type(*values: Value) -> Any:
    return np.result_type(
        *(x.dtype if isinstance(x, Array) else x.kind(0) if isinstance(x, Scalar) else x for x in values)
    )
