"""Means, spreads and norms, and the reductions that skip NaN."""

import math
from collections.abc import Callable

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.halves import is_half
from hotloop.frontend.numpy import contractions, extremes, joining, reductions, scans, shapes, stages, ufuncs
from hotloop.frontend.numpy.reductions import deliver, reduced_axes
from hotloop.frontend.numpy.stages import as_array, as_dtype, as_operand, elementwise
from hotloop.frontend.numpy.ufuncs import apply, choose
from hotloop.frontend.values import Array, Value, as_scalar, is_integer, number, static
from hotloop.ir.expr import cast, maximum, minimum, product
from hotloop.ir.types import FLOAT64, INT64

Definition = Callable[..., Value]


def _count(array: Array, axis: Value, keepdims: Value, where: Value) -> Value:
    if where is True:
        return number(np.intp, cast(product(array.shape[each] for each in reduced_axes(array, axis)), INT64))
    return reductions.sum(stages.broadcast_to(as_array(where), array.shape), axis, np.intp, keepdims=keepdims)


def _divide_in_place(total: Value, count: Value) -> Value:
    return ufuncs.converted(apply(np.divide, total, count), as_operand(total).dtype)


def _inexact(array: Array, dtype: Value) -> Value:
    return np.float64 if dtype is None and array.dtype.kind in "biu" else dtype


def _squared_size(value: Value) -> Value:
    operand = as_operand(value)
    if operand.dtype.kind != "c":
        return apply(np.multiply, operand, operand)
    real = np.finfo(operand.dtype).dtype.newbyteorder("=")
    return elementwise(lambda z: (z[0] * z[0] + z[1] * z[1],), [operand], [operand.dtype], real)


def mean(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    *,
    where: Value = True,
) -> Value:
    array = as_array(a)
    if axis is not None:
        shapes.axis_list(axis, array.ndim)
    if is_half(array.dtype) and dtype is None:
        if out is not None:
            refuse("NumPy keeps the sum of this mean in `out`", "assign the result with `out[...] = `")
        return ufuncs.converted(mean(a, axis, np.float32, None, keepdims, where=where), array.dtype)
    total = reductions.sum(array, axis, _inexact(array, dtype), keepdims=keepdims, where=where)
    return deliver(_divide_in_place(total, _count(array, axis, keepdims, where)), out)


_mean = mean


def var(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    ddof: Value = 0,
    keepdims: Value = False,
    *,
    where: Value = True,
    mean: Value = None,
) -> Value:
    array = as_array(a)
    centre = _mean(array, axis, dtype, keepdims=True, where=where) if mean is None else mean
    squares = _squared_size(apply(np.subtract, array, centre))
    total = reductions.sum(squares, axis, _inexact(array, dtype), keepdims=keepdims, where=where)
    freedom = apply(np.maximum, apply(np.subtract, _count(array, axis, keepdims, where), ddof), 0)
    return deliver(_divide_in_place(total, freedom), out)


def _root_of(variance: Definition) -> Definition:
    def deviation(
        a: Value,
        axis: Value = None,
        dtype: Value = None,
        out: Value = None,
        ddof: Value = 0,
        keepdims: Value = False,
        *,
        where: Value = True,
    ) -> Value:
        _require_floats(dtype)
        return deliver(apply(np.sqrt, variance(a, axis, dtype, None, ddof, keepdims, where=where)), out)

    return deviation


def _require_floats(dtype: Value) -> None:
    if dtype is not None and as_dtype(dtype).kind not in "fc":
        refuse("this is compiled only with a float or complex `dtype`", "leave `dtype` out")


def ptp(a: Value, axis: Value = None, out: Value = None, keepdims: Value = False) -> Value:
    ends = (extreme(a, axis, keepdims=keepdims) for extreme in (reductions.max, reductions.min))
    return deliver(apply(np.subtract, *ends), out)


def average(a: Value, axis: Value = None, weights: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(a)
    axes = shapes.plain_axes(axis, array.ndim)
    if weights is None:
        return mean(array, axes, keepdims=keepdims)
    scales = as_array(weights)
    if scales.ndim == 1 < array.ndim and axes is not None and len(axes) == 1:
        message = "Shape of weights must be consistent with shape of a along specified axis."
        stages.require_same_shape(scales.shape, [array.shape[axes[0]]], message)
        scales = scales[(slice(None), *[None] * (array.ndim - 1 - axes[0]))]
        scales = shapes.at_least(scales, array.ndim)
    elif scales.ndim == array.ndim and (axes is None or array.ndim == 1):
        failure = TypeError if axes is None else ValueError
        stages.require_same_shape(scales.shape, array.shape, "the shapes of a and weights differ", failure)
    elif scales.ndim != array.ndim or not all(map(current().unify, scales.shape, array.shape)):
        refuse("these `weights` are not compiled", "give them the array's shape, or that of one axis")
    kind = np.result_type(array.dtype, scales.dtype, *["f8"] * (array.dtype.kind in "biu"))
    total = reductions.sum(scales, axes, kind, keepdims=keepdims)
    message = "Weights sum to zero, can't be normalized"
    current().check(as_scalar(reductions.all(total)).expr, ZeroDivisionError, message)
    weighted = reductions.sum(apply(np.multiply, array, scales, dtype=kind), axes, keepdims=keepdims)
    return apply(np.divide, weighted, total)


def norm(x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array, ord = as_array(x), static(ord, "`ord`")
    array = array if array.dtype.kind in "fc" else as_array(array, np.dtype(float))
    axis = shapes.plain_axes(axis, array.ndim)
    count = array.ndim if axis is None else len(axis)
    if axis is None:
        reductions.require_free_order(array.dtype)
    if (ord is None and axis is None) or (count, ord) in ((1, None), (1, 2), (2, None), (2, "fro")):
        return apply(np.sqrt, reductions.sum(_squared_size(array), axis, keepdims=keepdims))
    if count != 1 or isinstance(ord, str):
        refuse(f"`norm` with ord={ord} is compiled only for vectors", "write the norm out with `abs` and `sum`")
    sizes = abs(array)
    if ord == math.inf:
        return reductions.max(sizes, axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return reductions.min(sizes, axis, keepdims=keepdims)
    powers = ufuncs.converted(apply(np.not_equal, array, 0), sizes.dtype) if ord == 0 else sizes ** float(ord)
    total = reductions.sum(powers, axis, keepdims=keepdims)
    return total if ord == 0 else apply(np.power, total, np.reciprocal(ord, dtype=sizes.dtype))


def cov(m: Value, y: Value = None, rowvar: Value = True, bias: Value = False, ddof: Value = None) -> Array:
    given, by_rows = [as_array(each) for each in (m, y) if each is not None], static(rowvar, "`rowvar`")
    # NumPy treats one row as one variable, or in some versions as one observation.
    has_rows = all(x.ndim == 1 or (x.ndim == 2 and current().relies_on(minimum(*x.shape) > 1)) for x in given)
    if not has_rows or any(each.dtype.kind == "c" for each in given) or not (ddof is None or is_integer(ddof)):
        refuse("`cov` is compiled for real vectors and matrices, and a whole `ddof`", "write the product out")
    parts = [x[None] if x.ndim == 1 else x if by_rows else shapes.transpose(x) for x in given]
    rows = as_array(parts[0] if y is None else joining.concatenate(parts), np.dtype(float))
    centred = rows - mean(rows, 1, keepdims=True)
    lost = int(not static(bias, "`bias`")) if ddof is None else ddof
    # A NumPy integer gives the difference its own type, in which it may wrap.
    freedom = as_scalar(number(int, rows.shape[1]) - lost).expr
    scale = number(float, 1 / cast(maximum(freedom, 0), FLOAT64))
    result = as_array(contractions.matmul(centred, shapes.transpose(centred)) * scale)
    return shapes.reshape(result, ()) if y is None and given[0].ndim == 1 else result


def corrcoef(x: Value, y: Value = None, rowvar: Value = True) -> Value:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = as_array(apply(np.sqrt, shapes.diagonal(covariance)))
    return ufuncs.clip(covariance / spread[:, None] / spread, -1, 1)


def _replace_nan(a: Value, value: float) -> Array:
    array = as_array(a)
    return as_array(choose(apply(np.isnan, array), value, array)) if array.dtype.kind in "fc" else array


def _skipping(function: Definition, neutral: float) -> Definition:
    def skipping(a: Value, axis: Value = None, dtype: Value = None, out: Value = None, **options: Value) -> Value:
        return stages.call_with(function, _replace_nan(a, neutral), axis, dtype, out, **options)

    return skipping


def _extreme_number(extreme: np.ufunc) -> Definition:
    def function(a: Value, axis: Value = None, out: Value = None, keepdims: Value = False) -> Value:
        array = as_array(a)
        if array.dtype.kind == "c":
            refuse("the extremes of complex numbers are not compiled", "compare their sizes")
        if array.dtype.kind != "f":
            return deliver(reductions.reduce(extreme, array, axis, keepdims=keepdims), out)
        return deliver(reductions.skipping_nan(extreme, array, axis, bool(static(keepdims, "`keepdims`"))), out)

    return function


def _position_of_number(position: Definition, neutral: float) -> Definition:
    def function(a: Value, axis: Value = None, out: Value = None, *, keepdims: Value = False) -> Value:
        array = as_array(a)
        if array.dtype.kind in "fc":
            hopeless = reductions.any(reductions.all(apply(np.isnan, array), axis))
            current().check(~as_scalar(hopeless).expr, ValueError, "All-NaN slice encountered")
        return position(_replace_nan(array, neutral), axis, out, keepdims=keepdims)

    return function


def _numbers_in(array: Array, where: Value) -> Value:
    if array.dtype.kind not in "fc":
        return where
    return apply(np.logical_and, stages.as_mask(where), apply(np.equal, array, array))


def nanmean(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    *,
    where: Value = True,
) -> Value:
    _require_floats(dtype)
    array = as_array(a)
    return mean(array, axis, dtype, out, keepdims, where=_numbers_in(array, where))


def nanvar(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    ddof: Value = 0,
    keepdims: Value = False,
    *,
    where: Value = True,
) -> Value:
    array = as_array(a)
    if array.dtype.kind not in "fc":
        return var(array, axis, dtype, out, ddof, keepdims, where=where)
    if dtype is not None:
        refuse("`nanvar` and `nanstd` are compiled only without `dtype`", "convert the array first")
    counted = _numbers_in(array, where)
    spread = var(array, axis, None, None, ddof, keepdims, where=counted)
    return deliver(choose(apply(np.greater, _count(array, axis, keepdims, counted), ddof), spread, math.nan), out)


std, nanstd = _root_of(var), _root_of(nanvar)
nansum, nanprod = _skipping(reductions.sum, 0), _skipping(reductions.prod, 1)
nancumsum, nancumprod = _skipping(scans.cumsum, 0), _skipping(scans.cumprod, 1)
nanmin, nanmax = _extreme_number(np.minimum), _extreme_number(np.maximum)
nanargmin = _position_of_number(extremes.argmin, math.inf)
nanargmax = _position_of_number(extremes.argmax, -math.inf)
