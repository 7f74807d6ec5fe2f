"""Which NumPy function, method and attribute is served by which definition."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import arithmetic
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import (
    calculus,
    composite,
    contractions,
    creation,
    extremes,
    grids,
    histograms,
    indexing,
    joining,
    matrices,
    padding,
    reductions,
    scans,
    searching,
    segments,
    selecting,
    series,
    shapes,
    sorting,
    special,
    stages,
    statistics,
    ufuncs,
)
from hotloop.frontend.values import Array, Scalar, Value, as_index, as_scalar, number
from hotloop.ir import ops
from hotloop.ir.expr import cast, make
from hotloop.ir.types import FLOAT64, INDEX

Definition = Callable[..., Value]
NAMES = {
    creation: "arange array asanyarray asarray astype copy empty empty_like eye fromfunction full full_like "
    "identity indices linspace logspace ones ones_like tri zeros zeros_like",
    grids: "ix_ meshgrid fft.fftfreq fft.rfftfreq",
    shapes: "ascontiguousarray asfortranarray atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_shapes "
    "broadcast_to diagonal expand_dims flip fliplr flipud matrix_transpose moveaxis permute_dims ravel reshape rot90 "
    "squeeze swapaxes transpose lib.stride_tricks.sliding_window_view",
    joining: "append array_split column_stack concat concatenate dstack hsplit hstack repeat roll split stack tile "
    "unstack vsplit vstack",
    padding: "pad",
    indexing: "argwhere flatnonzero nonzero",
    selecting: "choose compress copyto diag diag_indices diag_indices_from extract fill_diagonal isin put "
    "put_along_axis putmask ravel_multi_index select take take_along_axis tril tril_indices tril_indices_from triu "
    "triu_indices triu_indices_from unravel_index where",
    reductions: "all amax amin any count_nonzero max min prod sum",
    scans: "cumprod cumsum",
    extremes: "argmax argmin",
    statistics: "average corrcoef cov mean nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod "
    "nanstd nansum nanvar ptp std var linalg.norm",
    contractions: "cross dot einsum inner kron matmul matvec outer tensordot vdot vecdot vecmat",
    matrices: "linalg.det linalg.inv linalg.solve",
    calculus: "convolve correlate diff gradient polyval trapezoid unwrap vander",
    searching: "digitize interp searchsorted",
    histograms: "bincount histogram histogram2d histogramdd",
    sorting: "median sort",
    composite: "allclose angle around array_equal fix imag isclose iscomplexobj isneginf isposinf isrealobj nan_to_num "
    "ndim real result_type round shape sinc size trace",
    ufuncs: "clip",
}
# Some are newer than the oldest NumPy that is supported.
FUNCTIONS: dict[Any, Definition] = {
    operator.attrgetter(name)(np): getattr(module, name.rpartition(".")[2])
    for module, names in NAMES.items()
    for name in names.split()
    if hasattr(np, name.partition(".")[0])
}


def _since_version(version: int, definition: Definition) -> Definition:
    @functools.wraps(definition)
    def unless_older(*arguments: Value, **keywords: Value) -> Value:
        if not current().assumptions.adopts(version):
            refuse("the saved schedule is of a program in which NumPy computes this", "print the schedule again")
        return definition(*arguments, **keywords)

    return unless_older


_SINCE = {
    3: "choose corrcoef cov histogram2d histogramdd isin ravel_multi_index unwrap vander",
    6: "diag_indices_from tril_indices_from triu_indices_from",
}
FUNCTIONS |= {
    function: _since_version(version, FUNCTIONS[function])
    for version, names in _SINCE.items()
    for function in operator.attrgetter(*names.split())(np)
}
# By their names in `scipy.special`, which is not imported.
SPECIAL: dict[str, Definition] = {name: getattr(special, name) for name in ("log_softmax", "logsumexp", "softmax")}
BY_HOME: dict[str, dict[str, Definition]] = {
    ops.SCIPY: SPECIAL,
    **{f"numpy.polynomial.{home}": {name: _since_version(3, x)} for (home, name), x in series.FUNCTIONS.items()},
}
UFUNC_METHODS: dict[str, Definition] = {
    "reduce": reductions.reduce,
    "accumulate": scans.accumulate,
    "reduceat": segments.reduce_at,
    "outer": composite.outer_of,
    "at": indexing.update_at,
}

# These round float16 where NumPy does. It computes the other functions that do arithmetic on float16.
_TOTALS = "all any argmax argmin count_nonzero cumprod cumsum dot inner max mean min outer ptp sum tensordot trace vdot"
TOTALS = {*(FUNCTIONS[getattr(np, name)] for name in _TOTALS.split()), reductions.reduce, scans.accumulate}


def _packed(arguments: tuple[Value, ...]) -> Value:
    """Methods take a shape or axes either as one tuple or as several integers."""
    return arguments[0] if len(arguments) == 1 else arguments


def _item(a: Value, *index: Value) -> Value:
    index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    if not index and isinstance(a, Array):
        current().check(a.size.equals(1), ValueError, "can only convert an array of size 1 to a Python scalar")
    flat = isinstance(a, Array) and len(index) <= 1
    if len(index) > 1 and len(index) != composite.ndim(a):
        current().fail(ValueError("incorrect number of indices for array"))
    scalar = as_scalar(selecting.Flat(a).get(index or 0) if flat else a[index] if index else a)
    kind = type(scalar.dtype.type(0).item())
    if kind is int:
        return number(int, as_index(scalar))
    return number(kind, *(part if kind is bool else cast(part, FLOAT64) for part in scalar.parts))


def _bit_length(a: Scalar) -> Value:
    size = arithmetic.magnitude(a.expr)
    for shift in (1, 2, 4, 8, 16, 32):
        size |= size >> shift
    return number(int, cast(arithmetic.count_bits(size), INDEX))


_SAME_AS_FUNCTION = (
    "all any argmax argmin astype clip cumprod cumsum diagonal dot max mean min nonzero prod put ravel repeat round "
    "searchsorted squeeze std sum swapaxes take trace var"
)
METHODS: dict[str, Definition] = {
    **{name: FUNCTIONS[getattr(np, name)] for name in _SAME_AS_FUNCTION.split()},
    "copy": lambda a, order="C": creation.copy(a, order) if isinstance(a, Array) else a,
    "conj": lambda a: ufuncs.apply(np.conjugate, a) if a.dtype.kind == "c" else composite.real(a),
    "compress": lambda a, condition, axis=None: selecting.compress(condition, a, axis),
    "fill": lambda a, value: stages.assign(stages.as_array(a), stages.as_number(value)),
    "bit_length": _bit_length,
    "bit_count": lambda a: number(int, cast(arithmetic.count_bits(arithmetic.magnitude(a.expr)), INDEX)),
    "is_integer": lambda a: not a.expr.type.is_float or number(bool, (a.expr - make(ops.FLOOR, a.expr)).equals(0)),
    "flatten": shapes.flatten,
    "item": _item,
    "reshape": lambda a, shape, /, *rest, order="C": shapes.reshape(a, _packed((shape, *rest)), order),
    "transpose": lambda a, *axes: shapes.transpose(a, _packed(axes) if axes else None),
}
METHODS["conjugate"] = METHODS["conj"]
ATTRIBUTES: dict[str, Definition] = {
    **{name: FUNCTIONS[getattr(np, name)] for name in ("shape", "ndim", "size", "real", "imag")},
    "numerator": composite.real,
    "denominator": lambda _: 1,
    "dtype": lambda a: a.dtype,
    "itemsize": lambda a: a.dtype.itemsize,
    "nbytes": lambda a: composite.size(a) * a.dtype.itemsize,
    "T": lambda a: shapes.transpose(a) if isinstance(a, Array) else a,
    "mT": shapes.matrix_transpose,
    "flags": lambda a: shapes.Flags(stages.as_array(a)),
    "flat": lambda a: selecting.Flat(stages.as_array(a)),
    "strides": lambda a: shapes.as_numbers(a.strides if isinstance(a, Array) else ()),
}
