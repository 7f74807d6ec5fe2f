"""Reducing each segment of a row by a ufunc."""

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import reductions, stages
from hotloop.frontend.numpy.folds import fold
from hotloop.frontend.numpy.stages import Index, as_array
from hotloop.frontend.values import Array, Element, Value, element_type
from hotloop.ir.expr import ZERO, cast, maximum, minimum, select
from hotloop.ir.program import identity
from hotloop.ir.types import INDEX

# With segments this long on average, each gets lanes of its own.
_LONG = 32


def reduce_at(
    ufunc: np.ufunc, array: Value, indices: Value, axis: Value = 0, dtype: Value = None, out: Value = None
) -> Value:
    builder, source, starts = current(), as_array(array), as_array(indices)
    kind, axes = reductions.loop_dtype(ufunc, source, dtype, out), reductions.reduced_axes(source, axis)
    is_vector = starts.ndim == 1 and starts.dtype.kind in "iu" and np.can_cast(starts.dtype, np.intp)
    is_free = reductions.may_reorder(ufunc, kind)
    if not (is_vector and is_free and axes == list(source.order[-1:]) != [] and builder.assumptions.adopts(3)):
        refuse("`reduceat` is compiled for sums and extremes along the last axis", "write it as a loop")
    (along,), op = axes, reductions.combining_op(ufunc, kind)
    length, read = source.shape[along], stages.reader(source, source.shape, kind)
    neutral = (identity(op, element_type(kind)),) * (1 + (kind.kind == "c"))
    usual = 8 * _LONG if builder.assumes(length >= starts.size * _LONG) else 0

    def checked(index: Index) -> Element:
        start = cast(starts.read(index)[0], INDEX)
        message = f"index {{}} out-of-bounds in {ufunc.__name__}.reduceat [0, {{}})"
        builder.check((start >= 0) & (start < length), IndexError, message, start, length)
        return (cast(start, element_type(np.dtype(np.intp))),)

    # The checked positions go through an array, so no pass can use one before its check.
    bounds: Array = stages.tabulate(np.dtype(np.intp), starts.shape, checked)

    def total(index: Index) -> Element:
        number = index[along]
        start, following = (cast(bounds.read([k])[0], INDEX) for k in (number, minimum(number + 1, starts.size - 1)))
        count = maximum(select(number + 1 < starts.size, following, length) - start, 1)

        def term(place: Index) -> Element:
            return read([start + place[0] if k == along else i for k, i in enumerate(index)])

        return fold(op, neutral, [0], [count], [ZERO], term, usual=usual)

    shape = [starts.size if k == along else extent for k, extent in enumerate(source.shape)]
    return reductions.deliver(stages.tabulate(kind, shape, total, source.order), out)
