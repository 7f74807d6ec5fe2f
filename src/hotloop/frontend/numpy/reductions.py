"""Reductions and scans."""

import builtins
from collections.abc import Callable, Sequence

import numpy as np

from hotloop.frontend.arithmetic import is_nan
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import loop
from hotloop.frontend.numpy import ufuncs
from hotloop.frontend.numpy.shapes import ravel
from hotloop.frontend.numpy.stages import (
    Index,
    adopt,
    allocate,
    as_array,
    as_axis,
    as_dtype,
    assign,
    box,
    convert,
    copy,
    elementwise,
    native,
    require_same_shape,
    shape_of,
    tabulate,
)
from hotloop.frontend.values import Array, Axis, DType, Element, Scalar, Value, as_scalar, element_type, number, static
from hotloop.ir import ops
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, Var, all_of, cast, make, product, select
from hotloop.ir.program import Block, Carry, Loop, counter, identity
from hotloop.ir.types import INT64

# The op that each ufunc reduces with: for numbers, and for Booleans.
_OPS = {
    np.add: (ops.ADD, ops.OR), np.multiply: (ops.MULTIPLY, ops.AND), np.minimum: (ops.MINIMUM, ops.AND),
    np.maximum: (ops.MAXIMUM, ops.OR), np.logical_and: (ops.AND, ops.AND), np.logical_or: (ops.OR, ops.OR),
    np.logical_xor: (ops.XOR, ops.XOR), np.bitwise_and: (ops.AND, ops.AND), np.bitwise_or: (ops.OR, ops.OR),
    np.bitwise_xor: (ops.XOR, ops.XOR),
}  # fmt: skip
_SHORT = 8


def _axes(array: Array, axis: Value) -> list[int]:
    axis = static(axis, "`axis`")
    if axis is None or (array.ndim == 0 and axis in (0, -1)):
        return list(range(array.ndim))
    axes = [as_axis(each, array.ndim) for each in (axis if isinstance(axis, tuple) else (axis,))]
    if len(set(axes)) < len(axes):
        current().fail(ValueError("duplicate value in 'axis'"))
    return axes


def _result_dtype(ufunc: np.ufunc, array: Array, dtype: Value) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    try:
        return np.asarray(ufunc.reduce(np.ones(1, native(array.dtype)))).dtype
    except TypeError as error:
        current().fail(error)


def _fold(
    op: ops.Op, start: Element, axes: Sequence[int], shape: Index, index: list[Expr], read: Callable[[Index], Element]
) -> Element:
    """Combine the elements along `axes` into `start`, in loops that may be reordered."""
    if not axes:
        return tuple(make(op, a, b) for a, b in zip(start, read(index), strict=True))
    builder, count = current(), shape[axes[0]]
    index[axes[0]] = position = counter("k", count)
    carries = tuple(Carry(Var("total", x.type), x, Var("total", x.type), op, op is ops.ADD) for x in start)
    with builder.nested(loop=True) as statements:
        terms = (
            _fold(op, tuple(identity(op, x.type) for x in start), axes[1:], shape, index, read)
            if axes[1:]
            else read(index)
        )
    yields = tuple(make(op, carry.variable, term) for carry, term in zip(carries, terms, strict=True))
    builder.emit(Loop(builder.at, position, count, Block(tuple(statements), yields), carries, independent=True))
    return tuple(carry.result for carry in carries)


def reduce(
    ufunc: np.ufunc,
    array: Value,
    axis: Value = 0,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    initial: Value = None,
) -> Value:
    source = as_array(array)
    axes, kind = (
        _axes(source, axis),
        _result_dtype(ufunc, source, dtype if out is None or dtype is not None else out.dtype),
    )
    if ufunc not in _OPS or (kind.kind == "c" and ufunc is not np.add):
        refuse(f"reducing {kind} with `{ufunc.__name__}` is not supported", "write the reduction as a loop")
    op, type = _OPS[ufunc][kind.kind == "b"], element_type(kind)
    if initial is not None:
        start = adopt(as_scalar(initial), kind)
    else:
        # A sum starts from +0, so that it is +0 even for terms that are all -0.
        start = convert((ZERO,), kind) if op is ops.ADD else (identity(op, type),)
        if ufunc.identity is None:
            filled = all_of(source.shape[each] > 0 for each in axes)
            message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
            current().check(filled, ValueError, message)
    kept = [each for each in range(source.ndim) if each not in axes]
    keep = static(keepdims, "`keepdims`")
    order, shape = source.order, source.shape

    def read(index: Index) -> Element:
        return convert(source.read(index), kind)

    if not kept and not (keep and source.ndim):
        return deliver(number(kind.type, *_fold(op, start, order, shape, [ZERO] * source.ndim, read)), out)
    shown = list(range(source.ndim)) if keep else kept
    result = allocate(
        kind, [shape[k] if k in kept else ONE for k in shown], [shown.index(k) for k in order if k in shown]
    )
    target = result.view([result.axes[shown.index(k)] if k in kept else Axis(shape[k]) for k in range(source.ndim)])
    last = builtins.max((order.index(each) for each in axes), default=source.ndim)
    if builtins.all(shape[each].is_constant and shape[each].value <= _SHORT for each in order[last + 1 :]):
        with box(shape, [each for each in order if each in kept]) as index:
            target.write(index, _fold(op, start, [each for each in order if each in axes], shape, list(index), read))
    else:
        # The innermost axis is kept, so whole rows are combined, in the order that they lie in memory.
        assign(result, Scalar(kind.type, start))
        with box(shape, order) as index:
            target.write(index, read(index), op)
    return deliver(result, out)


def deliver(result: Value, out: Value) -> Value:
    if out is None:
        return result
    require_same_shape(shape_of(result), out.shape, "output parameter has the wrong shape")
    assign(out, as_array(result))
    return out


def accumulate(ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None, out: Value = None) -> Value:
    source = as_array(array)
    along, kind = as_axis(static(axis, "`axis`"), source.ndim), _result_dtype(ufunc, source, dtype)
    result, formula, order = copy(source, kind), ufuncs.formula_of(ufunc, kind), source.order
    with box(result.shape, order[: order.index(along)]) as outer:

        def step(position: Expr, state: None) -> tuple[None, Expr]:
            with box(result.shape, order[order.index(along) + 1 :]) as inner:
                before = [position if k == along else a + b for k, (a, b) in enumerate(zip(outer, inner, strict=True))]
                here = [i + (k == along) for k, i in enumerate(before)]
                result.write(here, formula(result.read(before), result.read(here)))
            return None, TRUE

        loop(result.shape[along] - 1, None, step)
    return deliver(result, out)


def _arithmetic(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda a, axis=None, dtype=None, out=None, keepdims=False, initial=None: reduce(
        ufunc, a, axis, dtype, out, keepdims, initial
    )


def _ordering(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda a, axis=None, out=None, keepdims=False, initial=None: reduce(
        ufunc, a, axis, None, out, keepdims, initial
    )


def _scan(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda a, axis=None, dtype=None, out=None: accumulate(
        ufunc, ravel(a) if axis is None else a, 0 if axis is None else axis, dtype, out
    )


sum, prod = _arithmetic(np.add), _arithmetic(np.multiply)
min, max, any, all = map(_ordering, (np.minimum, np.maximum, np.logical_or, np.logical_and))
cumsum, cumprod = _scan(np.add), _scan(np.multiply)


def count_nonzero(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    return sum(as_array(as_array(a), np.dtype(bool)), axis, np.intp, keepdims=keepdims)


def _count(array: Array, axis: Value) -> Value:
    return number(np.intp, cast(product(array.shape[each] for each in _axes(array, axis)), INT64))


def _divide_in_place(total: Value, count: Value) -> Value:
    kind = as_array(total).dtype if isinstance(total, Array) else as_scalar(total).dtype
    quotient = ufuncs.apply(np.divide, total, count)
    return elementwise(lambda x: x, [quotient if isinstance(quotient, Array) else as_scalar(quotient)], [kind], kind)


def mean(a: Value, axis: Value = None, dtype: Value = None, out: Value = None, keepdims: Value = False) -> Value:
    array = as_array(a)
    dtype = np.float64 if dtype is None and array.dtype.kind in "biu" else dtype
    return deliver(_divide_in_place(sum(array, axis, dtype, keepdims=keepdims), _count(array, axis)), out)


def var(
    a: Value, axis: Value = None, dtype: Value = None, out: Value = None, ddof: Value = 0, keepdims: Value = False
) -> Value:
    array = as_array(a)
    offset = array - mean(array, axis, dtype, keepdims=True)
    squares = abs(offset) ** 2 if array.dtype.kind == "c" else offset * offset
    freedom = ufuncs.apply(np.maximum, ufuncs.apply(np.subtract, _count(array, axis), ddof), 0)
    return deliver(_divide_in_place(sum(squares, axis, dtype, keepdims=keepdims), freedom), out)


def std(
    a: Value, axis: Value = None, dtype: Value = None, out: Value = None, ddof: Value = 0, keepdims: Value = False
) -> Value:
    return deliver(ufuncs.apply(np.sqrt, var(a, axis, dtype, None, ddof, keepdims)), out)


def _position_of(extreme: Callable[..., Value]) -> Callable[..., Value]:
    """Find the first extreme or NaN as the least index that holds one, which any order of search agrees on."""

    def function(a: Value, axis: Value = None, out: Value = None, *, keepdims: Value = False) -> Value:
        array = as_array(a)
        axes, best = _axes(array, axis), as_array(extreme(array, axis, keepdims=True))

        def rank(index: Index) -> Element:
            flat = ZERO
            for each in axes:
                flat = flat * array.shape[each] + index[each]
            (value,), (target,) = array.read(index), best.read([ZERO if k in axes else i for k, i in enumerate(index)])
            return (select(value.equals(target) | is_nan(value), cast(flat, INT64), INT64.high),)

        return min(tabulate(np.dtype(np.intp), array.shape, rank, array.order), axis, out, keepdims)

    return function


argmin, argmax = _position_of(min), _position_of(max)
