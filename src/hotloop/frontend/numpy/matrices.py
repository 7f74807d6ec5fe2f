"""Inverses, determinants and solutions for small real matrices, by elimination in registers.

The method is LAPACK's, with partial pivoting, and as in NumPy it works in float64. Whether a matrix counts as singular
depends on the last bit of a pivot, so NumPy itself is called for one that comes close, or that is not finite.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from hotloop.frontend.arithmetic import is_finite
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch
from hotloop.frontend.numpy import reductions, stages
from hotloop.frontend.numpy.stages import Index, as_array
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import NOTHING
from hotloop.frontend.values import Array, DType, Value, as_scalar
from hotloop.ir.expr import Expr, all_of, cast, constant, maximum, select
from hotloop.ir.types import FLOAT64

LARGEST_MATRIX = 6
# The least product of the pivots, each over the largest element of its column. Rounding cannot make such a one zero.
_LEAST_VOLUME = 2.0**-36
# Within this of 1 in every column, no product of pivots overflows or underflows.
_RANGE = 2.0**120

Rows = list[list[Expr]]
# Takes an index of the stack. Gives the elements of one result in C's order, and whether they can be trusted.
Method = Callable[[Index], tuple[list[Expr], Expr]]


def _leave_to_numpy() -> NoReturn:
    refuse(f"only real matrices of up to {LARGEST_MATRIX} rows and columns are compiled", "leave them to NumPy")


def _small(value: Value) -> Array:
    """Return a stack of matrices whose last two extents are constants."""
    array, builder = as_array(value), current()
    if array.ndim < 2 or not (array.dtype.kind in "biu" or array.dtype.char in "fd"):
        _leave_to_numpy()
    sizes = array.shape[-2:]
    if not all(builder.known(n) is not None and builder.assumes((n > 0) & (n <= LARGEST_MATRIX)) for n in sizes):
        _leave_to_numpy()
    fixed = (x._replace(extent=constant(builder.fix(x.extent, "a matrix's size"))) for x in array.axes[-2:])
    return array.view([*array.axes[:-2], *fixed])


def _square(value: Value) -> Array:
    matrix = _small(value)
    reductions.require_free_order(np.dtype(float))
    return matrix if matrix.shape[-1] is matrix.shape[-2] else _leave_to_numpy()


def _rows(stack: Array, index: Index) -> Rows:
    height, width = (range(extent.value) for extent in stack.shape[-2:])
    return [[cast(stack.read([*index, constant(i), constant(j)])[0], FLOAT64) for j in width] for i in height]


def _eliminate(rows: Rows) -> tuple[Expr, Expr]:
    """Make the leading square of `rows` triangular. Return its determinant, and whether that is far from zero."""
    size = len(rows)
    scales = [functools.reduce(maximum, (abs(row[j]) for row in rows)) for j in range(size)]
    determinant = constant(1, FLOAT64)
    for k in range(size):
        for i in range(k + 1, size):
            swaps = abs(rows[i][k]) > abs(rows[k][k])
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k], rows[i] = [select(swaps, b, a) for a, b in pairs], [select(swaps, a, b) for a, b in pairs]
            determinant = select(swaps, -determinant, determinant)
        for i in range(k + 1, size):
            factor = rows[i][k] / rows[k][k]
            rows[i] = [a - factor * b for a, b in zip(rows[i], rows[k], strict=True)]
        determinant *= rows[k][k]
    in_range = all_of((scale > 1 / _RANGE) & (scale < _RANGE) for scale in scales)
    return determinant, in_range & (abs(determinant) > math.prod(scales, start=determinant.like(_LEAST_VOLUME)))


def _solution(left: Rows, right: Rows) -> tuple[list[Expr], Expr]:
    rows, size = [a + b for a, b in zip(left, right, strict=True)], len(left)
    _, is_regular = _eliminate(rows)
    unknowns = [row[size:] for row in rows]
    for k in reversed(range(size)):
        unknowns[k] = [each / rows[k][k] for each in unknowns[k]]
        for i in range(k):
            unknowns[i] = [a - rows[i][k] * b for a, b in zip(unknowns[i], unknowns[k], strict=True)]
    # Every other unknown goes into the first, and so does its infinity or NaN.
    return [each for row in unknowns for each in row], is_regular & all_of(map(is_finite, unknowns[0]))


def _into(function: Callable[..., Any], sure: Any, result: Any, *operands: Any) -> None:
    """Compute the results that are not `sure` again."""
    if sure is None or not np.count_nonzero(sure):
        result.flat = function(*operands)
    else:
        result[~sure] = function(*(each[~sure] for each in operands)).reshape(-1, *result.shape[sure.ndim :])


def _for_each(function: Callable[..., Any], operands: Sequence[Array], core: Index, method: Method) -> Array:
    """Return a stack of results of the shape `core`. `function` computes those that are in doubt."""
    stack = operands[0].shape[:-2]
    dtype: DType = np.result_type(*(stages.native(x.dtype) if x.dtype.kind == "f" else float for x in operands))
    result = stages.allocate(dtype, (*stack, *core))

    def one(index: Index) -> tuple[Expr]:
        values, is_sure = method(index)
        for place, value in zip(np.ndindex(*(extent.value for extent in core)), values, strict=True):
            result.write([*index, *map(constant, place)], stages.convert((value,), dtype))
        return (is_sure,)

    def by_numpy() -> None:
        # Python gets copies, so that small arrays can stay in registers.
        own = stages.copy(result)
        run = functools.partial(_into, function)
        hosts.call(function.__name__, run, [sure, own, *map(stages.copy, operands)], NOTHING)
        stages.assign(result, own)

    sure = stages.tabulate(np.dtype(bool), stack, one) if stack else None
    branch(one([])[0] if sure is None else as_scalar(reductions.all(sure)).expr, lambda: None, by_numpy)
    return result


def det(a: Value) -> Value:
    matrix = _square(a)

    def method(index: Index) -> tuple[list[Expr], Expr]:
        determinant, is_regular = _eliminate(_rows(matrix, index))
        return [determinant], is_regular

    result = _for_each(np.linalg.det, [matrix], (), method)
    return result if result.ndim else result[()]


def inv(a: Value) -> Array:
    matrix = _square(a)
    axis = range(matrix.shape[-1].value)
    identity = [[constant(i == j, FLOAT64) for j in axis] for i in axis]
    return _for_each(
        np.linalg.inv, [matrix], matrix.shape[-2:], lambda index: _solution(_rows(matrix, index), identity)
    )


def solve(a: Value, b: Value) -> Array:
    matrix, given = _square(a), as_array(b)
    right = _small(given[:, None] if given.ndim == 1 else given)
    if right.shape[-2] is not matrix.shape[-1]:
        _leave_to_numpy()
    stack = stages.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    matrix, right = (stages.broadcast_to(each, (*stack, *each.shape[-2:])) for each in (matrix, right))

    def method(index: Index) -> tuple[list[Expr], Expr]:
        return _solution(_rows(matrix, index), _rows(right, index))

    return _for_each(
        np.linalg.solve, [matrix, right], matrix.shape[-1:] if given.ndim == 1 else right.shape[-2:], method
    )
