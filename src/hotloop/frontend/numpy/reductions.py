"""Reductions by a ufunc."""

import builtins
from collections.abc import Callable

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.complexes import pick
from hotloop.frontend.control import branch, loop
from hotloop.frontend.halves import is_half
from hotloop.frontend.numpy import shapes, ufuncs
from hotloop.frontend.numpy.folds import Reader, collapse, fold, reduce_box
from hotloop.frontend.numpy.stages import (
    Index,
    adopt,
    as_array,
    as_count,
    as_dtype,
    as_mask,
    as_number,
    as_operand,
    assign,
    convert,
    native,
    reader,
    rehearse,
    require_same_shape,
    shape_of,
)
from hotloop.frontend.numpy.ties import sharing_ties
from hotloop.frontend.values import (
    Array,
    DType,
    Element,
    Scalar,
    Value,
    as_index,
    as_scalar,
    element_type,
    number,
    static,
)
from hotloop.ir import ops
from hotloop.ir.expr import (
    ONE,
    TRUE,
    UNBOUNDED,
    Expr,
    all_of,
    maximum,
    minimum,
    product,
)
from hotloop.ir.program import identity, memory_of

# The op that each ufunc reduces with: for numbers, and for Booleans.
_OPS: dict[np.ufunc, tuple[ops.Op, ops.Op]] = {
    np.add: (ops.ADD, ops.OR), np.multiply: (ops.MULTIPLY, ops.AND), np.minimum: (ops.MINIMUM, ops.AND),
    np.maximum: (ops.MAXIMUM, ops.OR), np.logical_and: (ops.AND, ops.AND), np.logical_or: (ops.OR, ops.OR),
    np.logical_xor: (ops.XOR, ops.XOR), np.bitwise_and: (ops.AND, ops.AND), np.bitwise_or: (ops.OR, ops.OR),
    np.bitwise_xor: (ops.XOR, ops.XOR),
}  # fmt: skip
_SKIPPING_NAN: dict[np.ufunc, np.ufunc] = {np.fmin: np.minimum, np.fmax: np.maximum}
_LONG_SEARCH, _FIRST_PART, _LONG_CHAIN = 2**14, 2**9, 2**9
# Each of many rows is searched in parts from this length on.
_LONG_ROW, _FIRST_PART_OF_ROW = 2**9, 2**7


def combining_op(ufunc: np.ufunc, dtype: DType) -> ops.Op:
    return _OPS[ufunc][dtype.kind == "b"]


def reduced_axes(array: Array, axis: Value) -> list[int]:
    if isinstance(axis, list):
        current().fail(TypeError("'list' object cannot be interpreted as an integer"))
    axis = static(axis, "`axis`")
    if axis is None or (array.ndim == 0 and axis in (0, -1)):
        return list(range(array.ndim))
    return shapes.axis_list(axis, array.ndim, as_count)


def loop_dtype(ufunc: np.ufunc, array: Array, dtype: Value, out: Value) -> DType:
    """Return the dtype that NumPy combines the elements in."""
    if out is not None and not isinstance(out, Array):
        refuse("this `out` is not supported", "pass one array")
    try:
        kinds = ufunc.resolve_dtypes(
            (None if out is None else out.dtype, native(array.dtype), None),
            signature=(None if dtype is None else native(as_dtype(dtype)), None, None),
            casting="unsafe",
            reduction=True,
        )
    except (TypeError, ValueError):
        rehearse(ufunc.reduce, shapes.ravel(array), dtype=dtype)
        refuse(f"reducing {array.dtype} with `{ufunc.__name__}` is not supported", "write the reduction as a loop")
    if len(set(kinds)) > 1:
        refuse(f"reducing {array.dtype} with `{ufunc.__name__}` is not supported", "write the reduction as a loop")
    return kinds[0]


def keeps_order(dtype: DType) -> bool:
    return current().assumptions.strict and dtype.kind in "fc" and not current().differentiating


def may_reorder(ufunc: np.ufunc, dtype: DType) -> bool:
    ordered = ufunc in (np.add, np.multiply) and keeps_order(dtype)
    return not ordered and ufunc in _OPS and (dtype.kind != "c" or ufunc is np.add)


def require_free_order(dtype: DType) -> None:
    """The order of NumPy's sums depends on its buffers and on its BLAS, so only NumPy itself can keep it."""
    if keeps_order(dtype):
        refuse('with `math="strict"` this sum is left to NumPy', "write it as a loop")


def reduce(
    ufunc: np.ufunc,
    array: Value,
    axis: Value = 0,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    source, mask = as_array(array), as_mask(where)
    axes, kind = reduced_axes(source, axis), loop_dtype(ufunc, source, dtype, out)
    shape, order, keep = source.shape, source.order, bool(static(keepdims, "`keepdims`"))
    if len(shape_of(mask)) > source.ndim:
        current().fail(ValueError("input operand has more dimensions than allowed by the axis remapping"))
    if len(axes) > 1 and ufunc not in _OPS:
        rehearse(ufunc.reduce, source, tuple(axes))
    if is_half(kind) and _rounds_once(ufunc, source, axes, is_plain=initial is None and where is True):
        return deliver(_in_float32(ufunc, source, axes, keep), out)
    extreme = _SKIPPING_NAN.get(ufunc)
    if extreme and kind.kind == "f" and kind == source.dtype and initial is None and where is True:
        if not keeps_order(kind):
            return deliver(skipping_nan(extreme, source, tuple(axes), keep), out)
    ufunc = extreme if extreme and kind.kind in "biu" else ufunc
    start = _start(ufunc, kind, initial, where, [shape[each] for each in axes])
    read, counts = reader(source, shape, kind), reader(mask, shape, np.dtype(bool))
    _require_compilable(ufunc, kind, source, axes, is_plain=initial is None and where is True)
    if is_half(kind) or not may_reorder(ufunc, kind):
        total = _in_order(ufunc, kind, start, [each for each in order if each in axes], shape, read, counts)
        return deliver(collapse(kind, shape, order, axes, keep, total), out)
    op = combining_op(ufunc, kind)
    neutral = (identity(op, element_type(kind)),) * (1 + (kind.kind == "c"))

    def term(index: Index) -> Element:
        return pick(counts(index)[0], read(index), neutral)

    if current().differentiating and op in (ops.MINIMUM, ops.MAXIMUM) and kind.kind == "f":
        return deliver(sharing_ties(op, (start or neutral)[0], kind, shape, order, axes, term, keep), out)
    if kind.kind == "b" and op is not ops.XOR and _may_stop_early(source, axes):
        total = _until_decided(op, (start or neutral)[0], [each for each in order if each in axes], shape, term)
        return deliver(collapse(kind, shape, order, axes, keep, total), out)
    return deliver(reduce_box(op, start or neutral, kind, shape, order, axes, term, keep), out)


def _rounds_once(ufunc: np.ufunc, source: Array, axes: list[int], *, is_plain: bool) -> bool:
    """Whether NumPy reduces float16 as float32, which it does within a row. From row to row it rounds each step."""
    builder = current()
    if is_plain and is_half(source.dtype) and ufunc in (np.minimum, np.maximum, *_SKIPPING_NAN):
        return True
    long = [each for each in source.order if not builder.assumes(source.shape[each] <= 1)]
    summed = [each for each in long if each in axes]
    # NumPy takes swapped bytes through its buffers, and has its own order for an axis that is broadcast.
    is_direct = source.dtype.isnative and builtins.all(builder.assumes(source.strides[k].differs(0)) for k in long)
    if is_plain and is_half(source.dtype) and ufunc is np.add and is_direct:
        if summed in ([], long[-1:]) or (summed == long and shapes.is_contiguous(source, source.order) is TRUE):
            return True
        if len(axes) == 1 and builder.assumes(source.shape[long[-1]] > 1):
            return False
    refuse("this reduction of float16 is left to NumPy", "convert the array with `astype`")


def _in_float32(ufunc: np.ufunc, source: Array, axes: list[int], keep: bool) -> Value:
    kind, shape, order = native(source.dtype), source.shape, source.order
    total = ufuncs.converted(reduce(ufunc, source, tuple(axes), np.float32, keepdims=keep), kind)
    if ufunc is np.add:
        return total
    # Of two zeros, an extreme of float16 is the first.
    in_order = _in_order(ufunc, kind, None, [k for k in order if k in axes], shape, source.read, lambda _: (TRUE,))
    has_zero = as_scalar(any(ufuncs.apply(np.equal, total, 0))).expr
    return branch(has_zero, lambda: collapse(kind, shape, order, axes, keep, in_order), lambda: total)


def _start(ufunc: np.ufunc, kind: DType, initial: Value, where: Value, extents: Index) -> Element | None:
    """Return what a reduction starts from, or None if that is its first element."""
    if initial is not None:
        return adopt(as_scalar(as_number(initial)), kind)
    if ufunc.identity is not None:
        return convert(as_scalar(ufunc.identity).parts, kind)
    if where is not True:
        current().fail(ValueError(f"reduction operation '{ufunc.__name__}' needs `initial` to use a `where` mask"))
    message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
    current().check(all_of(extent > 0 for extent in extents), ValueError, message)
    return None


def _require_compilable(ufunc: np.ufunc, kind: DType, source: Array, axes: list[int], *, is_plain: bool) -> None:
    """Leave to NumPy a sum whose order only it knows, and a chain that it runs faster."""
    builder, shape, order = current(), source.shape, source.order
    if ufunc is np.add and keeps_order(kind):
        # NumPy adds fewer than eight floats one after the other.
        if not (len(axes) == 1 and builder.assumes(shape[axes[0]] * (1 + (kind.kind == "c")) < 8) and is_plain):
            require_free_order(kind)
    if kind.kind == "c" and ufunc in (np.minimum, np.maximum) and order[-1:] and order[-1] in axes:
        is_alone = builder.is_plain and not builder.loop_depth
        is_long = is_alone and builder.assumes(product(shape[each] for each in axes) > _LONG_CHAIN)
        if is_long and (builder.assumes(shape[order[-1]] > _LONG_CHAIN) or builder.assumptions.adopts(2)):
            refuse("each step of this reduction would wait for the last", "leave it to NumPy")


def _may_stop_early(source: Array, axes: list[int]) -> bool:
    """The stage that makes a temporary fuses with a plain loop, which saves more than stopping early."""
    if not (axes and is_lasting(source) and set(axes) == set(source.order[-len(axes) :])):
        return False
    builder, length = current(), product(source.shape[k] for k in axes)
    if builder.assumes(length > _LONG_SEARCH):
        return len(axes) == source.ndim or not builder.assumptions.device
    is_many = len(axes) < source.ndim and builder.is_plain
    return is_many and builder.assumes(length >= _LONG_ROW) and builder.assumptions.adopts(3)


def is_lasting(array: Array) -> bool:
    return getattr(memory_of(array.buffer), "role", "") != "fresh"


def _until_decided(op: ops.Op, start: Expr, axes: list[int], shape: Index, read: Reader) -> Reader:
    """Do `any` or `all` over parts that grow, so that an early answer is quick and a late one still gets threads."""
    steps = (product(shape[each] for each in axes[k + 1 :]) for k in range(len(axes)))
    cut = next(each for each, step in zip(axes, steps, strict=True) if current().assumes(step <= _LONG_SEARCH))
    is_row = not current().assumes(product(shape[each] for each in axes) > _LONG_SEARCH)
    first = _LONG_SEARCH if current().assumptions.device else _FIRST_PART_OF_ROW if is_row else _FIRST_PART
    least = ONE * first // maximum(product(shape[each] for each in axes if each != cut), 1) + 1

    def total(origin: Index) -> Element:
        def step(_: Expr, state: Value) -> tuple[Value, Expr]:
            done, rest = as_index(state[0]), shape[cut] - as_index(state[0])
            part = [minimum(maximum(done * 7, least), rest) if k == cut else n for k, n in enumerate(shape)]

            def term(index: Index) -> Element:
                return read([i + done if k == cut else i for k, i in enumerate(index)])

            (answer,) = fold(op, (start,), axes, part, [*origin], term, usual=_FIRST_PART)
            undecided = ~answer if op is ops.OR else answer
            return (number(int, done + part[cut]), number(np.bool_, answer)), undecided & (part[cut] < rest)

        return as_scalar(loop(UNBOUNDED, (0, np.False_), step)[1]).parts

    return total


def skipping_nan(extreme: np.ufunc, array: Array, axis: Value, keep: bool) -> Value:
    missing, worst = ufuncs.apply(np.isnan, array), -np.inf if extreme is np.maximum else np.inf
    best = reduce(extreme, ufuncs.choose(missing, worst, array), axis, keepdims=keep)
    if not (current().is_plain and current().assumptions.adopts(4)):
        return ufuncs.choose(all(missing, axis, keepdims=keep), np.nan, best)
    # The two extremes pass each other only if all are missing. A running Boolean would need scarce mask registers.
    other, is_past = (np.minimum, np.greater) if extreme is np.maximum else (np.maximum, np.less)
    last = reduce(other, ufuncs.choose(missing, -worst, array), axis, keepdims=keep)
    return ufuncs.choose(ufuncs.apply(is_past, last, best), np.nan, best)


def _in_order(
    ufunc: np.ufunc, kind: DType, start: Element | None, axes: list[int], shape: Index, read: Reader, counts: Reader
) -> Reader:
    """Return a function that applies `ufunc` to one element after another. With no `start`, the first one is it."""
    formula = ufuncs.step_of(ufunc, kind)
    # Only the extremes may have several axes and no identity, and meeting the first element twice does not move them.
    skipped = int(start is None and len(axes) <= 1)

    def along(rest: list[int], index: Index, state: Value) -> Value:
        if not rest:
            before = as_scalar(state).parts
            return Scalar(kind.type, pick(counts(index)[0], formula(before, read(index)), before))

        def step(position: Expr, state: Value) -> tuple[Value, Expr]:
            return along(
                rest[1:], [position + skipped if k == rest[0] else i for k, i in enumerate(index)], state
            ), TRUE

        return loop(shape[rest[0]] - skipped, state, step)

    def total(index: Index) -> Element:
        first = Scalar(kind.type, start or read(index))
        return as_scalar(along(axes, index, first) if axes or start else first).parts

    return total


def deliver(result: Value, out: Value) -> Value:
    if out is None:
        return result
    if not isinstance(out, Array) or out.dtype != as_operand(result).dtype:
        # NumPy may then round each partial result to the dtype of `out`.
        refuse("`out` must be an array of the result's dtype here", "assign the result with `out[...] = `")
    require_same_shape(shape_of(as_operand(result)), out.shape, "output parameter has the wrong shape")
    assign(out, result)
    return out


def _arithmetic(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda a, axis=None, dtype=None, out=None, keepdims=False, initial=None, where=True: reduce(
        ufunc, a, axis, dtype, out, keepdims, initial, where
    )


def _ordering(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda a, axis=None, out=None, keepdims=False, initial=None, where=True: reduce(
        ufunc, a, axis, None, out, keepdims, initial, where
    )


def _logical(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda a, axis=None, out=None, keepdims=False, *, where=True: reduce(
        ufunc, a, axis, bool, out, keepdims, None, where
    )


sum, prod = _arithmetic(np.add), _arithmetic(np.multiply)
min, max = amin, amax = _ordering(np.minimum), _ordering(np.maximum)
any, all = _logical(np.logical_or), _logical(np.logical_and)


def count_nonzero(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    count = sum(as_array(as_array(a), np.dtype(bool)), axis, np.intp, keepdims=keepdims)
    # Older versions of NumPy give a Python int for a whole array.
    is_plain = axis is None and not static(keepdims, "`keepdims`") and not isinstance(np.count_nonzero(0), np.intp)
    return number(int, as_index(count)) if is_plain else count
