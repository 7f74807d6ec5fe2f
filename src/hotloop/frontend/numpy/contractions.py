"""Sums of products: `einsum`, and the matrix products that are cases of it."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, loop
from hotloop.frontend.halves import are_totalled, is_half
from hotloop.frontend.numpy import reductions, shapes, stages, ufuncs
from hotloop.frontend.numpy.folds import Reader, reduce_box
from hotloop.frontend.numpy.reductions import combining_op, deliver, require_free_order
from hotloop.frontend.numpy.stages import Index, as_array, as_dtype, convert, rehearse, require_same_shape
from hotloop.frontend.numpy.ufuncs import apply
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import NOTHING
from hotloop.frontend.values import (
    Array,
    Axis,
    DType,
    Element,
    Value,
    as_index,
    as_scalar,
    memory_order,
    number,
    static,
)
from hotloop.ir import ops
from hotloop.ir.contractions import FEW_ROWS
from hotloop.ir.expr import FALSE, ONE, TRUE, UNBOUNDED, ZERO, Expr, all_of, maximum, minimum, product

# One label for each axis. Axes with the same label move together.
Labels = Sequence[Hashable]
Term = tuple[Array, Labels]
# A matrix product goes to NumPy's BLAS if no extent is under the first, and their product is not under the second.
BLAS_SIDE, BLAS_VOLUME = 8, 2**18
# Real matrices must also be deeper than this. Up to here, a panel of our own register tiles stays in cache.
BLAS_DEPTH = 2048
# A Boolean product starts with this many terms. A term alone costs as much as the second number of them together.
_FIRST_TERMS, _FEW_LEFT = 32, 32
_USUAL_PART = 256


def _spread(array: Array, labels: Labels, everything: Labels) -> Array:
    """Return a view with one axis for each label in `everything`. A repeated label takes the diagonal."""
    if len(set(labels)) < len(labels):
        places = [[k for k, each in enumerate(labels) if each == label] for label in dict.fromkeys(labels)]
        extents = [array.shape[group[0]] for group in places]
        for group, extent in zip(places, extents, strict=True):
            message = "dimensions in an operand for a collapsing index don't match"
            require_same_shape([array.shape[k] for k in group], [extent] * len(group), message)
        order = sorted(range(len(places)), key=lambda k: min(map(array.order.index, places[k])))
        array = array.restrided(extents, [sum((array.strides[k] for k in group), ZERO) for group in places], order)
    axes = dict(zip(dict.fromkeys(labels), array.axes, strict=True))
    return array.view([axes.get(label, Axis(ONE)) for label in everything])


def _suits_blas(dtype: DType, rows: Expr, depth: Expr, columns: Expr) -> Expr:
    """Only shapes decide this, so that a call always gives the same bits."""
    if current().differentiating or current().assumptions.exported:
        return FALSE
    sides = [minimum(extent, BLAS_VOLUME) for extent in (rows, depth, columns)]
    large = all_of(side >= BLAS_SIDE for side in sides) & (product(sides) >= BLAS_VOLUME)
    large &= TRUE if dtype.kind == "c" else (depth > BLAS_DEPTH) & (rows > FEW_ROWS)
    large &= FALSE if current().assumptions.device else TRUE
    return current().settle(large) if dtype.char in "fdFD" and not any(map(_is_short, sides)) else FALSE


def _is_short(extent: Expr) -> bool:
    return current().proves(extent < BLAS_SIDE)


def _contract(
    terms: Sequence[Term], output: Labels, dtype: DType | None = None, *, in_c_order: int = 0, matrices: bool = False
) -> Value:
    """Sum the product of the terms over the labels that `output` lacks.

    The result's last `in_c_order` axes are innermost. The others are laid out as the operands are.
    With `matrices`, it is what `np.matmul` gives for the two operands.
    """
    kind = stages.native(np.result_type(*(array.dtype for array, _ in terms)) if dtype is None else dtype)
    require_free_order(kind)
    if is_half(kind):
        if not (current().takes_halves and are_totalled([kind])):
            refuse("this contraction of float16 is left to NumPy", "convert the arrays with `astype`")
        # NumPy too sums the products in float32, and rounds once.
        widened = [(stages.copy(array, np.dtype(np.float32)), labels) for array, labels in terms]
        return ufuncs.converted(_contract(widened, output, in_c_order=in_c_order, matrices=matrices), kind)
    everything = list(dict.fromkeys([*output, *(label for _, labels in terms for label in labels)]))
    views = [_spread(array, labels, everything) for array, labels in terms]
    shape = stages.broadcast_shapes(*(view.shape for view in views))
    readers = [stages.reader(view, shape, kind) for view in views]
    kept, summed = range(len(output)), range(len(output), len(everything))
    order = list(memory_order(views, len(shape)))
    fixed = kept[len(kept) - in_c_order :]
    places = [place for place, axis in enumerate(order) if axis in kept]
    for place, axis in zip(places, [*(k for k in order if k in kept and k not in fixed), *fixed], strict=True):
        order[place] = axis
    if all(any(view.shape[k] is ONE and shape[k] is not ONE for k in kept) for view in views):
        # Every operand is read many times, so finishing each element in a register beats reading in memory's order.
        order.sort(key=lambda axis: axis in summed)
    multiply = ufuncs.formula_of(np.multiply, kind)

    def term(index: Index) -> Element:
        return functools.reduce(multiply, (read(index) for read in readers))

    if kind.kind == "b" and len(summed) == 1 and _may_stop_early(shape[-1]):
        return _until_true(shape, order, term)

    def by_blas() -> Array:
        result = stages.allocate(kind, shape[: len(kept)], [axis for axis in order if axis in kept])
        hosts.call("matmul", _multiply_into, [*(array for array, _ in terms), result], NOTHING)
        return result

    return branch(
        _suits_blas(kind, shape[-3], shape[-1], shape[-2]) if matrices else FALSE,
        by_blas,
        lambda: reduce_box(combining_op(np.add, kind), convert((ZERO,), kind), kind, shape, order, summed, term),
    )


def _may_stop_early(depth: Expr) -> bool:
    builder = current()
    return builder.is_plain and builder.assumes(depth > 2 * _FIRST_TERMS)


def _until_true(shape: Index, order: Sequence[int], term: Reader) -> Value:
    """Sum Booleans along the last axis, where one true term decides an element.

    While many elements are still false, all take the terms in parts that grow. The last few go on one by one.
    """
    *outer, depth = shape
    kind, last = np.dtype(bool), len(outer)
    result = stages.tabulate(kind, outer, lambda _: (FALSE,), [axis for axis in order if axis != last])

    def together(_: Expr, state: Value) -> tuple[Value, Expr]:
        done = as_index(state)
        part = minimum(maximum(done * 7, _FIRST_TERMS), depth - done)
        found = reduce_box(
            ops.OR,
            (FALSE,),
            kind,
            [*outer, part],
            order,
            [last],
            lambda index: term([*index[:-1], done + index[-1]]),
            usual=_USUAL_PART,
        )
        apply(np.logical_or, result, found, out=result)
        left = result.size - as_index(reductions.count_nonzero(result))
        return number(int, done + part), (done + part < depth) & (left * _FEW_LEFT > result.size)

    done = as_index(loop(UNBOUNDED, 0, together))
    with stages.box(outer, result.order) as index:

        def alone(position: Expr, _: Value) -> tuple[Value, Expr]:
            (found,) = term([*index, done + position])
            return number(np.bool_, found), ~found

        def finish() -> None:
            result.write(index, as_scalar(loop(depth - done, np.False_, alone)).parts)

        branch(result.read(index)[0], lambda: None, finish)
    return result if outer else result[()]


def _multiply_into(a: Any, b: Any, result: Any) -> None:
    with np.errstate(all="ignore"):
        np.matmul(a, b, result)


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[Labels], Labels]:
    """Read valid subscripts. The axes under an ellipsis are labelled by their distance from its end."""

    def labels_of(text: str, hidden: int) -> Labels:
        before, ellipsis, after = text.partition("...")
        return [*before, *(range(-hidden, 0) if ellipsis else ()), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    hidden = [array.ndim - len(text.replace("...", "")) for text, array in zip(texts, arrays, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return list(map(labels_of, texts, hidden)), labels_of(right, max(hidden))


def einsum(
    subscripts: Value, *operands: Value, out: Value = None, dtype: Value = None, optimize: Value = False
) -> Value:
    if not isinstance(subscripts, str) or static(optimize, "`optimize`"):
        refuse("`einsum` is compiled only with a string of subscripts and no `optimize`", "write it that way")
    arrays = [as_array(each) for each in operands]
    kind = rehearse(np.einsum, subscripts, *arrays, dtype=None if dtype is None else as_dtype(dtype)).dtype
    labels, output = _parse(subscripts, arrays)
    if len(arrays) == 1 and out is None and set(output) == set(labels[0]):
        view = _spread(arrays[0], labels[0], output)
        return view if view.ndim else view[()]
    return deliver(_contract(list(zip(arrays, labels, strict=True)), output, kind), out)


def _over_last_axes(name: str, a: Array, first: str, b: Array, second: str) -> Value:
    """Contract as a generalized ufunc does: over `k`, with the axes in front of the labelled ones broadcast."""
    if a.ndim < len(first) or b.ndim < len(second):
        current().fail(ValueError(f"{name}: an operand does not have enough dimensions"))
    depths = [[array.shape[labels.index("k") - len(labels)]] for array, labels in ((a, first), (b, second))]
    require_same_shape(depths[0], depths[1], f"{name}: the operands' core dimensions do not match")
    terms: list[Term] = [(x, [*range(len(labels) - x.ndim, 0), *labels]) for x, labels in ((a, first), (b, second))]
    batch, core = max(a.ndim - len(first), b.ndim - len(second)), (first + second).replace("k", "")
    return _contract(terms, [*range(-batch, 0), *core], in_c_order=len(core), matrices=len(core) == 2)


def matmul(x1: Value, x2: Value, /, out: Value = None) -> Value:
    a, b = as_array(x1), as_array(x2)
    return deliver(_over_last_axes("matmul", a, "ik" if a.ndim > 1 else "k", b, "kj" if b.ndim > 1 else "k"), out)


def _conjugated(value: Value) -> Array:
    array = as_array(value)
    return as_array(apply(np.conjugate, array)) if array.dtype.kind == "c" else array


def vecdot(x1: Value, x2: Value, /, *, axis: Value = -1) -> Value:
    a, b = (shapes.moveaxis(each, axis, -1) if as_array(each).ndim else as_array(each) for each in (x1, x2))
    return _over_last_axes("vecdot", _conjugated(a), "k", b, "k")


def matvec(x1: Value, x2: Value, /) -> Value:
    return _over_last_axes("matvec", as_array(x1), "ik", as_array(x2), "k")


def vecmat(x1: Value, x2: Value, /) -> Value:
    return _over_last_axes("vecmat", _conjugated(x1), "k", as_array(x2), "kj")


def _over_pairs(a: Array, first: Sequence[int], b: Array, second: Sequence[int]) -> Value:
    """Contract the axes `first` of one array with the axes `second` of the other."""
    extents: list[list[Expr]] = [[array.shape[k] for k in axes] for array, axes in ((a, first), (b, second))]
    require_same_shape(extents[0], extents[1], "shapes are not aligned for the sum")
    left, right = range(a.ndim), [first[second.index(k)] if k in second else a.ndim + k for k in range(b.ndim)]
    output = [label for label in (*left, *right) if label not in first]
    return _contract([(a, left), (b, right)], output, in_c_order=len(output))


def tensordot(a: Value, b: Value, axes: Value = 2) -> Array:
    x, y, axes = as_array(a), as_array(b), static(axes, "`axes`")
    rehearse(np.tensordot, x, y, axes)
    first, second = axes if isinstance(axes, tuple) else (tuple(range(-axes, 0)), tuple(range(axes)))
    first, second = shapes.axis_list(first, x.ndim), shapes.axis_list(second, y.ndim)
    rows, columns = (product(n for k, n in enumerate(z.shape) if k not in own) for z, own in ((x, first), (y, second)))
    if _suits_blas(np.result_type(x.dtype, y.dtype), rows, product(x.shape[k] for k in first), columns) is TRUE:
        refuse("a large `tensordot` is left to NumPy", "use `@`")
    return as_array(_over_pairs(x, first, y, second))


def dot(a: Value, b: Value) -> Value:
    x, y = as_array(a), as_array(b)
    if not x.ndim or not y.ndim:
        return _scaled(x, y)
    return matmul(x, y) if x.ndim == y.ndim == 2 else _over_pairs(x, [x.ndim - 1], y, [max(y.ndim - 2, 0)])


def inner(a: Value, b: Value, /) -> Value:
    x, y = as_array(a), as_array(b)
    if x.ndim == y.ndim == 2:
        return matmul(x, shapes.transpose(y))
    return _over_pairs(x, [x.ndim - 1], y, [y.ndim - 1]) if x.ndim and y.ndim else _scaled(x, y)


def _scaled(a: Array, b: Array) -> Value:
    if a.ndim + b.ndim:
        # BLAS skips the product when the number is zero, even for elements that are not finite.
        refuse("`dot` of a number and an array is not compiled", "use `*`")
    return apply(np.multiply, a, b)


def vdot(a: Value, b: Value, /) -> Value:
    return matmul(_conjugated(shapes.ravel(a)), shapes.ravel(b))


def outer(a: Value, b: Value, out: Value = None) -> Value:
    x, y = (each if as_array(each).ndim == 1 else shapes.ravel(each) for each in (a, b))
    return apply(np.multiply, as_array(x)[:, None], as_array(y), out=out)


def kron(a: Value, b: Value) -> Value:
    x, y = as_array(a), as_array(b)
    if not x.ndim or not y.ndim:
        return apply(np.multiply, x, y)
    x, y = shapes.at_least(x, y.ndim), shapes.at_least(y, x.ndim)
    spaced = [shapes.expand_dims(each, tuple(range(first, 2 * x.ndim, 2))) for each, first in ((x, 1), (y, 0))]
    extents = [m * n for m, n in zip(x.shape, y.shape, strict=True)]
    return shapes.reshape(apply(np.multiply, *spaced), shapes.as_numbers(extents))


def cross(a: Value, b: Value, *, axis: Value = -1) -> Value:
    x, y = as_array(a), as_array(b)
    if not x.ndim or not y.ndim:
        current().fail(ValueError("At least one array has zero dimension"))
    u, v = (shapes.moveaxis(each, axis, -1) for each in (x, y))
    if any(current().fix(each.shape[-1], "the length of a vector") != 3 for each in (u, v)):
        refuse("`cross` is compiled for vectors of three components", "write the other cases out")
    kind = stages.native(np.promote_types(u.dtype, v.dtype))
    result = stages.allocate(kind, (*stages.broadcast_shapes(u.shape[:-1], v.shape[:-1]), ONE * 3))
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        stages.assign(result[..., i], u[..., j] * v[..., k] - u[..., k] * v[..., j])
    return result if axis == -1 else shapes.moveaxis(result, -1, axis)
