"""Which NumPy function, method and attribute is served by which definition."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.numpy import (
    composite,
    contractions,
    creation,
    indexing,
    padding,
    reductions,
    shapes,
    stages,
    statistics,
    ufuncs,
)
from hotloop.frontend.values import Array, Value, as_scalar, number
from hotloop.ir.expr import cast
from hotloop.ir.types import FLOAT64, INDEX

Definition = Callable[..., Value]
_NAMES = {
    creation: "arange array asarray astype copy empty empty_like eye full full_like identity linspace meshgrid ones "
    "ones_like zeros zeros_like",
    shapes: "ascontiguousarray broadcast_to column_stack concatenate diagonal expand_dims flip hstack moveaxis ravel "
    "reshape roll squeeze stack swapaxes transpose vstack",
    reductions: "all amax amin any argmax argmin count_nonzero cumprod cumsum max min prod sum",
    statistics: "average mean nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum "
    "nanvar ptp std var",
    contractions: "cross dot einsum inner kron matmul matvec outer tensordot vdot vecdot vecmat",
    padding: "pad",
    composite: "allclose angle bincount diff imag isclose ndim polyval real result_type round "
    "select shape sinc size take trace where",
    indexing: "nonzero",
    ufuncs: "clip",
}
FUNCTIONS: dict[Any, Definition] = {
    **{
        getattr(np, name): getattr(module, name)
        for module, names in _NAMES.items()
        for name in names.split()
        if hasattr(np, name)
    },
    np.around: composite.round,
    np.asanyarray: creation.asarray,
    np.atleast_1d: lambda a: shapes.at_least(a, 1),
    np.atleast_2d: lambda a: shapes.at_least(a, 2),
    np.flatnonzero: lambda a: indexing.nonzero(shapes.ravel(a))[0],
    np.linalg.norm: statistics.norm,
    np.lib.stride_tricks.sliding_window_view: shapes.sliding_window_view,
}
UFUNC_METHODS: dict[str, Definition] = {
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
    "outer": composite.outer_of,
    "at": indexing.update_at,
}


def _packed(arguments: tuple[Value, ...]) -> Value:
    """Methods take a shape or axes either as one tuple or as several integers."""
    return arguments[0] if len(arguments) == 1 else arguments


def _item(a: Value, *index: Value) -> Value:
    if not index and isinstance(a, Array):
        current().check(a.size.equals(1), ValueError, "can only convert an array of size 1 to a Python scalar")
    flat = isinstance(a, Array) and len(index) <= 1
    scalar = as_scalar(shapes.ravel(a)[index or 0] if flat else a[index] if index else a)
    kind = type(scalar.dtype.type(0).item())
    if scalar.dtype == np.uint64:
        current().check(scalar.expr <= INDEX.high, OverflowError, "this integer does not fit 64 bits with a sign")
    return number(
        kind, *(part if kind is bool else cast(part, INDEX if kind is int else FLOAT64) for part in scalar.parts)
    )


_SAME_AS_FUNCTION = (
    "all any argmax argmin astype clip cumprod cumsum diagonal dot max mean min nonzero prod ravel round squeeze std "
    "sum swapaxes take trace var"
)
METHODS: dict[str, Definition] = {
    **{name: FUNCTIONS[getattr(np, name)] for name in _SAME_AS_FUNCTION.split()},
    "copy": lambda a, order="C": creation.copy(a, order) if isinstance(a, Array) else a,
    "conj": lambda a: ufuncs.apply(np.conjugate, a) if a.dtype.kind == "c" else a,
    "fill": stages.assign,
    "flatten": shapes.flatten,
    "item": _item,
    "reshape": lambda a, *shape, order="C": shapes.reshape(a, _packed(shape), order),
    "transpose": lambda a, *axes: shapes.transpose(a, _packed(axes) if axes else None),
}
METHODS["conjugate"] = METHODS["conj"]
ATTRIBUTES: dict[str, Definition] = {
    **{name: FUNCTIONS[getattr(np, name)] for name in ("shape", "ndim", "size", "real", "imag")},
    "dtype": lambda a: a.dtype,
    "itemsize": lambda a: a.dtype.itemsize,
    "nbytes": lambda a: composite.size(a) * a.dtype.itemsize,
    "T": lambda a: shapes.transpose(a) if isinstance(a, Array) else a,
    "mT": lambda a: shapes.swapaxes(a, -1, -2),
}
