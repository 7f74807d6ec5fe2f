"""The layouts of the caller's arrays: what of them is compiled in, under guards, and where their bytes lie."""

import itertools
from typing import Any

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.values import Array, array_buffer
from hotloop.ir.expr import TRUE, ZERO, Expr, all_of, any_of, constant, minimum
from hotloop.ir.interface import ArrayInput
from hotloop.ir.program import dense_strides

LARGEST_FIXED_EXTENT = 4
# Elements this far apart, as in a column of points or a reversed vector, are read as whole vectors.
_FIXED_STEPS = (1, -1, 2, 3, 4)
_C_CONTIGUOUS, _F_CONTIGUOUS, _WRITEABLE = 0x1, 0x2, 0x400


def order_of(array: np.ndarray[Any, Any]) -> tuple[int, ...]:
    axes = tuple(range(array.ndim))
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return axes if array.flags.c_contiguous else axes[::-1]
    return tuple(sorted(axes, key=lambda axis: -abs(array.strides[axis])))


def array_of(declared: ArrayInput, example: np.ndarray[Any, Any], *, is_dense: bool) -> Array:
    """If it `is_dense`, whoever calls promises so, and that needs no guard."""
    builder = current()
    _fix_short_axes(declared, example)
    shape = [builder.canonical(extent) for extent in declared.shape]
    contiguous = ((declared.flags & bit).differs(0) for bit in (_C_CONTIGUOUS, _F_CONTIGUOUS))
    if is_dense or any(map(builder.assumptions.decide, contiguous)):
        strides = dense_strides(example.itemsize, shape, declared.order)
    else:
        strides = _strides_with_gaps(declared, example)
    buffer = array_buffer(example.dtype, declared.memory, ZERO, shape, strides)
    return Array.of(example.dtype, buffer, declared.order, TRUE, (declared.flags & _WRITEABLE).differs(0))


def _fix_short_axes(declared: ArrayInput, example: np.ndarray[Any, Any]) -> None:
    """The short axis of a long array nearly always counts components, and unrolling it pays."""
    assumptions = current().assumptions
    short = [(extent > 0) & (extent <= LARGEST_FIXED_EXTENT) for extent in declared.shape]
    alike = ~any_of(short) | all_of(extent <= LARGEST_FIXED_EXTENT for extent in declared.shape)
    if example.ndim > 1 and not assumptions.general and not assumptions.decide(alike):
        for extent, size in zip(declared.shape, example.shape, strict=True):
            if 0 < size <= LARGEST_FIXED_EXTENT:
                current().unify(extent, constant(size))
            else:
                assumptions.decide((extent > LARGEST_FIXED_EXTENT) | extent.equals(0))


def _strides_with_gaps(declared: ArrayInput, example: np.ndarray[Any, Any]) -> list[Expr]:
    decide, innermost = current().assumptions.decide, declared.order[-1]
    strides = [current().canonical(stride) for stride in declared.strides]
    for outer, inner in itertools.pairwise(declared.order):
        decide(abs(strides[outer]) >= abs(strides[inner]))
    if decide(any_of(strides[innermost].equals(step * example.itemsize) for step in _FIXED_STEPS)):
        decide(strides[innermost].equals(example.strides[innermost]))
        strides[innermost] = constant(example.strides[innermost])
    # Rows that follow on from each other, as those of `z.real` do, can be taken as one long row.
    for inner, outer in itertools.pairwise(declared.order[::-1]):
        following = strides[inner] * current().canonical(declared.shape[inner])
        if decide(strides[outer].equals(following)):
            strides[outer] = following
    return strides


def span(declared: ArrayInput, array: Array) -> tuple[Expr, Expr, Expr, Expr]:
    """Return where an array's bytes start and end, whether it is empty, and whether its elements are distinct."""
    size = constant(array.dtype.itemsize)
    if list(array.strides) == dense_strides(array.dtype.itemsize, array.shape, declared.order):
        return declared.address, declared.address + array.size * size, array.size.equals(0), TRUE
    low: Expr = declared.address
    simple = TRUE
    for axis in reversed(declared.order):
        extent, stride = array.shape[axis], array.strides[axis]
        simple &= (abs(stride) >= size) | extent.equals(1)
        low, size = low + minimum(stride, 0) * (extent - 1), size + abs(stride) * (extent - 1)
    return low, low + size, array.size.equals(0), simple
