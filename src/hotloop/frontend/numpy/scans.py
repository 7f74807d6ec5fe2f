"""Running totals by a ufunc."""

import itertools
from collections.abc import Callable

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.control import branch, loop
from hotloop.frontend.numpy import shapes, ufuncs
from hotloop.frontend.numpy.folds import SHORT_ROW
from hotloop.frontend.numpy.reductions import deliver, is_lasting, loop_dtype, reduced_axes
from hotloop.frontend.numpy.stages import Index, allocate, as_array, box, convert, copy, reader
from hotloop.frontend.values import Element, Scalar, Value, as_scalar
from hotloop.ir.expr import TRUE, ZERO, Expr, constant, product


def accumulate(ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None, out: Value = None) -> Value:
    source = as_array(array)
    if not source.ndim:
        current().fail(TypeError("cannot accumulate on a scalar"))
    if len(axes := reduced_axes(source, axis)) != 1:
        current().fail(ValueError("accumulate does not allow multiple axes"))
    along, kind = axes[0], loop_dtype(ufunc, source, dtype, out)
    formula, order, count = ufuncs.step_of(ufunc, kind), source.order, source.shape[along]
    inner = order[order.index(along) + 1 :]
    # The stage that makes a temporary fuses with a copy, and a device scans in place.
    in_place = not is_lasting(source) or bool(current().assumptions.device)
    result = copy(source, kind) if in_place else allocate(kind, source.shape, order)
    read = reader(result if in_place else source, source.shape, kind)
    width = product(source.shape[each] for each in inner)
    with box(result.shape, order[: order.index(along)]) as outer:

        def index_of(position: Expr, place: Index) -> Index:
            return [position if k == along else a + b for k, (a, b) in enumerate(zip(outer, place, strict=True))]

        def put(index: Index, element: Element) -> Scalar:
            result.write(index, element)
            return Scalar(kind.type, convert(element, kind))

        def in_registers() -> None:
            extents = (range(n.value if k in inner else 1) for k, n in enumerate(source.shape))
            places = [[*map(constant, place)] for place in itertools.product(*extents)]

            def step(position: Expr, totals: Value) -> tuple[Value, Expr]:
                indices = [index_of(position + 1, place) for place in places]
                pairs = zip(totals, indices, strict=True)
                return tuple(put(index, formula(as_scalar(x).parts, read(index))) for x, index in pairs), TRUE

            loop(count - 1, tuple(put(index_of(ZERO, x), read(index_of(ZERO, x))) for x in places), step)

        def in_rows() -> None:
            def step(position: Expr, state: None) -> tuple[None, Expr]:
                with box(result.shape, inner) as place:
                    here = index_of(position + 1, place)
                    put(here, formula(result.read(index_of(position, place)), read(here)))
                return None, TRUE

            if not in_place:
                with box(result.shape, inner) as place:
                    put(index_of(ZERO, place), read(index_of(ZERO, place)))
            loop(count - 1, None, step)

        is_narrow = width.is_constant and 0 < width.value <= SHORT_ROW and not current().assumptions.device
        branch(
            TRUE if current().assumes(count > 0) else count > 0, in_registers if is_narrow else in_rows, lambda: None
        )
    return deliver(result, out)


def _scan(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda a, axis=None, dtype=None, out=None: accumulate(
        ufunc, shapes.ravel(a) if axis is None else shapes.at_least(a, 1), 0 if axis is None else axis, dtype, out
    )


cumsum, cumprod = _scan(np.add), _scan(np.multiply)
