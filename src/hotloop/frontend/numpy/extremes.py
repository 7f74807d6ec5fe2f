"""Where an extreme is. That is the least index that holds it or NaN, which any order of search agrees on."""

from collections.abc import Callable

import numpy as np

from hotloop.frontend.arithmetic import is_nan
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import loop
from hotloop.frontend.numpy import composite, reductions, shapes, stages, ufuncs
from hotloop.frontend.numpy.folds import collapse, fold, reduce_box
from hotloop.frontend.numpy.reductions import combining_op, deliver, reduced_axes
from hotloop.frontend.numpy.stages import Index, as_array
from hotloop.frontend.values import Array, Element, Value, as_index, as_scalar, element_type, number, static
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, ZERO, Expr, cast, minimum, select
from hotloop.ir.program import identity
from hotloop.ir.types import INDEX, INT64

_INTP = np.dtype(np.intp)
_NOWHERE = (identity(ops.MINIMUM, INT64),)
# A row of several blocks is read once, for the extreme of each block, and only one block is read again.
_BLOCK, _LEAST_BLOCKS = 1024, 4
# Complex numbers take several passes. On more than these, NumPy's one pass is quicker.
_MOST_COMPLEX = 2048


def _rank(value: Expr, best: Expr, position: Expr) -> Element:
    return (select(value.equals(best) | is_nan(value), cast(position, INT64), INT64.high),)


def _over(op: ops.Op, start: Element, count: Expr, term: Callable[[Expr], Element]) -> Expr:
    return fold(op, start, [0], [count], [ZERO], lambda index: term(index[0]))[0]


def _in_long_row(ufunc: np.ufunc, row: Array) -> Expr:
    op, count = combining_op(ufunc, row.dtype), (row.size + _BLOCK - 1) // _BLOCK
    start = (identity(op, element_type(row.dtype)),)

    def length(block: Expr) -> Expr:
        return minimum(row.size - block * _BLOCK, _BLOCK)

    def extreme_of(block: Expr) -> Expr:
        return _over(op, start, length(block), lambda k: row.read([block * _BLOCK + k]))

    if row.dtype.kind == "b":
        # Nothing beats the first element that differs from the start.
        def step(block: Expr, _: Value) -> tuple[Value, Expr]:
            best = extreme_of(block)
            undecided = best.equals(start[0])
            return (number(int, select(undecided, ZERO, block)), number(np.bool_, best)), undecided

        state = loop(count, (0, np.False_), step)
        block, best = as_index(state[0]), as_scalar(state[1]).expr
    else:
        tops = stages.tabulate(stages.native(row.dtype), [count], lambda index: (extreme_of(index[0]),))
        best = _over(op, start, count, lambda k: tops.read([k]))
        first = _over(ops.MINIMUM, _NOWHERE, count, lambda k: _rank(tops.read([k])[0], best, k))
        block = minimum(cast(first, INDEX), count - 1)
    begin = block * _BLOCK
    return _over(ops.MINIMUM, _NOWHERE, length(block), lambda k: _rank(row.read([begin + k])[0], best, begin + k))


def _by_both_parts(ufunc: np.ufunc, array: Array, axis: Value) -> Array:
    """Return real numbers that are extreme just where the complex ones are, by real part and then by imaginary."""
    builder = current()
    if not (array.ndim and builder.assumes(array.size <= _MOST_COMPLEX) and builder.assumptions.adopts(3)):
        refuse("this search among complex numbers is not compiled", "use real numbers")
    real, imaginary = composite.real(array), composite.imag(array)
    real = ufuncs.choose(ufuncs.apply(np.isnan, imaginary), np.nan, real)
    is_best = ufuncs.apply(np.equal, real, reductions.reduce(ufunc, real, axis, keepdims=True))
    worst = -np.inf if ufunc is np.maximum else np.inf
    best = reductions.reduce(ufunc, ufuncs.choose(is_best, imaginary, worst), axis, keepdims=True)
    is_found = (is_best & ufuncs.apply(np.equal, imaginary, best)) | ufuncs.apply(np.isnan, real)
    return as_array(is_found if ufunc is np.maximum else ~is_found)


def _position_of(ufunc: np.ufunc) -> Callable[..., Value]:
    def function(a: Value, axis: Value = None, out: Value = None, *, keepdims: Value = False) -> Value:
        array, keep = as_array(a), bool(static(keepdims, "`keepdims`"))
        if isinstance(axis, tuple):
            refuse("this search for an extreme is not compiled", "use one axis or none")
        array = _by_both_parts(ufunc, array, axis) if array.dtype.kind == "c" else array
        if axis is None and not keep and array.ndim > 1 and reductions.is_lasting(array):
            array = shapes.ravel(array) if shapes.is_contiguous(array, range(array.ndim)) is TRUE else array
        axes, builder = reduced_axes(array, axis), current()
        along_rows = axes == list(array.order[-1:]) != [] and builder.is_plain
        if along_rows and builder.assumes(array.shape[axes[0]] >= _BLOCK * _LEAST_BLOCKS):

            def in_row(index: Index) -> Element:
                return (_in_long_row(ufunc, array.view([array.axes[axes[0]]], array.position(index))),)

            return deliver(shapes.in_c_order(collapse(_INTP, array.shape, array.order, axes, keep, in_row)), out)
        best = as_array(reductions.reduce(ufunc, array, axis, keepdims=True))

        def rank(index: Index) -> Element:
            flat = ZERO
            for each in axes:
                flat = flat * array.shape[each] + index[each]
            return _rank(
                array.read(index)[0], best.read([ZERO if k in axes else i for k, i in enumerate(index)])[0], flat
            )

        found = reduce_box(ops.MINIMUM, _NOWHERE, _INTP, array.shape, array.order, axes, rank, keep)
        return deliver(shapes.in_c_order(found), out)

    return function


argmin, argmax = _position_of(np.minimum), _position_of(np.maximum)
