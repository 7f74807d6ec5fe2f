"""Derivatives of linear algebra, and of sorting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend.arithmetic import sloped_as
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import loop
from hotloop.frontend.numpy import contractions, reductions, selecting, shapes, sorting, stages, ufuncs
from hotloop.frontend.values import Array, DType, Element, Value, as_index, number, static
from hotloop.ir.expr import Expr, all_of, cast, constant, select
from hotloop.ir.types import INDEX, INT64
from hotloop.transforms.marks import Site, computed, mark, with_shape

_LEAST_HALF = 32


def _inexact(*arrays: Array) -> DType:
    return stages.native(np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in arrays)))


def _square(a: Value, dtype: DType | None = None) -> Array:
    array = stages.as_array(a)
    if array.ndim < 2:
        current().fail(
            np.linalg.LinAlgError(f"{array.ndim}-dimensional array given. Array must be at least two-dimensional")
        )
    message = "Last 2 dimensions of the array must be square"
    stages.require_same_shape(array.shape[-1:], array.shape[-2:-1], message, np.linalg.LinAlgError)
    return stages.as_array(array, dtype or _inexact(array))


def _adjoint(a: Array) -> Array:
    turned = shapes.matrix_transpose(a)
    return stages.as_array(ufuncs.apply(np.conjugate, turned)) if a.dtype.kind == "c" else turned


def _product(a: Value, b: Value) -> Array:
    return stages.as_array(contractions.matmul(a, b))


def _lower_half(a: Array) -> Array:
    """Return the lower triangle, with half of the diagonal."""

    def element(index: stages.Index) -> Element:
        i, j = index[-2:]
        return tuple(select(i > j, x, select(i.equals(j), x * 0.5, 0)) for x in a.read(index))

    return stages.tabulate(a.dtype, a.shape, element)


def solve(a: Value, b: Value) -> Value:
    right = stages.as_array(b)
    dtype = _inexact(stages.as_array(a), right)
    matrix, is_vector = _square(a, dtype), right.ndim == 1
    right = stages.as_array(right[:, None] if is_vector else right, dtype)
    stages.require_same_shape(
        right.shape[-2:-1], matrix.shape[-1:], "solve: the operands' core dimensions do not match"
    )
    batch = stages.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    matrix, right = (stages.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (matrix, right))

    def backward(site: Site) -> list[Array]:
        slope = solve(_adjoint(site.inputs[0]), site.cotangents[0])
        return [-_product(slope, _adjoint(site.outputs[0])), slope]

    (x,) = mark(
        "solve", [matrix, right], [with_shape(computed(np.linalg.solve, matrix, right), right.shape)], [], backward
    )
    return x[..., 0] if is_vector else x


def inv(a: Value) -> Array:
    def backward(site: Site) -> list[Array]:
        turned = _adjoint(site.outputs[0])
        return [-_product(_product(turned, site.cotangents[0]), turned)]

    matrix = _square(a)
    return mark("inv", [matrix], [with_shape(computed(np.linalg.inv, matrix), matrix.shape)], [], backward)[0]


def _adjugate(a: Any) -> Any:
    """Unlike an inverse, it exists for a singular matrix too."""
    try:
        return np.linalg.det(a)[..., None, None] * np.linalg.inv(a)
    except np.linalg.LinAlgError:
        u, s, v = np.linalg.svd(a)
        others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(axis=-1)
        return np.linalg.det(u @ v)[..., None, None] * ((u * others[..., None, :]) @ v).mT.conj()


def _for_each_matrix(name: str, matrix: Array, value: Value, slope: Callable[[Array, Array], Array]) -> Value:
    def backward(site: Site) -> list[Array]:
        return [site.cotangents[0][..., None, None] * _adjoint(slope(site.inputs[0], site.outputs[0]))]

    return mark(name, [matrix], [with_shape(stages.as_array(value), matrix.shape[:-2])], [], backward)[0][()]


def det(a: Value) -> Value:
    def adjugate(matrix: Array, value: Array) -> Array:
        exact = with_shape(computed(_adjugate, matrix), matrix.shape)
        if not current().differentiating:
            return exact
        # The inverse is computed only if a derivative of this is needed.
        smooth = stages.as_array(value[..., None, None] * inv(matrix))
        return stages.tabulate(exact.dtype, exact.shape, lambda i: tuple(map(sloped_as, exact.read(i), smooth.read(i))))

    matrix = _square(a)
    return _for_each_matrix("det", matrix, computed(np.linalg.det, matrix), adjugate)


def slogdet(a: Value) -> Value:
    matrix = _square(a)
    if matrix.dtype.kind == "c":
        refuse("`slogdet` of complex numbers has no derivative", "use `det`")
    result = computed(np.linalg.slogdet, matrix)
    return tuple.__new__(type(result), (result[0], _for_each_matrix("slogdet", matrix, result[1], lambda x, _: inv(x))))


def _triangular_inverse(lower: Any) -> Any:
    """By halves, it takes a sixth of the work of `np.linalg.inv`."""
    half = lower.shape[-1] // 2
    if half < _LEAST_HALF:
        return np.linalg.inv(lower)
    result, first, second = np.zeros_like(lower), np.s_[..., :half, :half], np.s_[..., half:, half:]
    result[first], result[second] = _triangular_inverse(lower[first]), _triangular_inverse(lower[second])
    result[..., half:, :half] = -result[second] @ lower[..., half:, :half] @ result[first]
    return result


def _around_a_factor(lower: Any, cotangent: Any) -> Any:
    """What the traced rule below computes, for when that needs no derivative of its own."""
    inverse, inner = _triangular_inverse(lower), np.tril(lower.mT.conj() @ cotangent)
    np.einsum("...ii->...i", inner)[...] /= 2
    half = inverse.mT.conj() @ inner @ inverse
    return half + half.mT.conj()


def cholesky(a: Value, /, *, upper: Value = False) -> Array:
    """As NumPy reads only one triangle, only that one has a derivative."""

    def backward(site: Site) -> list[Array]:
        if not current().differentiating:
            return [
                _lower_half(
                    with_shape(computed(_around_a_factor, site.outputs[0], site.cotangents[0]), site.inputs[0].shape)
                )
            ]
        inverse, inner = inv(site.outputs[0]), _lower_half(_product(_adjoint(site.outputs[0]), site.cotangents[0]))
        half = _product(_product(_adjoint(inverse), inner), inverse)
        return [_lower_half(half + _adjoint(half))]

    matrix = _square(a)
    if static(upper, "`upper`"):
        return _adjoint(cholesky(_adjoint(matrix)))
    return mark("cholesky", [matrix], [with_shape(computed(np.linalg.cholesky, matrix), matrix.shape)], [], backward)[0]


def solve_triangular(a: Value, b: Value, *, lower: Value = False, check_finite: Value = True) -> Value:
    return solve((selecting.tril if static(lower, "`lower`") else selecting.triu)(a), b)


def sort(a: Value, axis: Value = -1) -> Value:
    array = shapes.ravel(a) if axis is None else stages.as_array(a)
    along = stages.as_axis(0 if axis is None else axis, array.ndim)
    count = array.shape[along]
    if count.is_constant and 0 < count.value <= sorting.LONGEST_SORT and array.dtype.kind == "f":
        return sorting.sort(array, along)
    order = with_shape(computed(np.argsort, array, along, kind="stable"), array.shape)
    return selecting.take_along_axis(array, order, along)


def _middle_values(rows: Any) -> Any:
    """Return the two middle values of each row, which are one if its length is odd."""
    half = rows.shape[-1] // 2
    parted = np.partition(rows, half)
    return np.stack([parted[..., : rows.shape[-1] - half].max(-1), parted[..., half]], -1)


def _ranked(rows: Array, rank: Expr, value: Array) -> Value:
    """Return the element of each row that a stable sort puts at `rank`, given its value."""
    smaller = reductions.sum(rows < value, -1, keepdims=True)

    def position(index: stages.Index) -> Element:
        def step(k: Expr, state: Value) -> tuple[Value, Expr]:
            equal = all_of(map(Expr.equals, rows.read([*index[:-1], k]), value.read(index)))
            passed = as_index(state[1]) + cast(equal, INDEX)
            return (number(int, k), number(int, passed)), passed <= rank

        found = loop(rows.shape[-1], (0, number(int, cast(smaller.read(index)[0], INDEX))), step)[0]
        return (cast(as_index(found), INT64),)

    return selecting.take_along_axis(rows, stages.tabulate(np.dtype(np.intp), value.shape, position))[..., 0]


def median(a: Value, axis: Value = None) -> Value:
    rows = shapes.ravel(a) if axis is None else shapes.moveaxis(a, axis, -1)
    count = rows.shape[-1]
    ranks = (count - 1) // 2, count // 2
    if count.is_constant and count.value <= sorting.LONGEST_SORT:
        ordered = sort(rows)
        low, high = (ordered[..., number(int, each)] for each in ranks)
    else:
        values = with_shape(computed(_middle_values, rows), (*rows.shape[:-1], constant(2)))
        low, high = (_ranked(rows, rank, values[..., k, None]) for k, rank in enumerate(ranks))
    has_nan = reductions.any(ufuncs.apply(np.isnan, rows), -1)
    return selecting.where(has_nan, np.nan, ufuncs.apply(np.add, low / 2, high / 2))[()]


NUMPY: dict[str, Callable[..., Value]] = {each.__name__: each for each in (solve, inv, det, slogdet, cholesky)}
SCIPY: dict[str, Callable[..., Value]] = {
    **{each.__name__: each for each in (solve, inv, det, solve_triangular)},
    "cholesky": lambda a, lower=False: cholesky(a, upper=not static(lower, "`lower`")),
}
