"""Coordinate grids, and the objects such as `np.mgrid` that make arrays from subscripts."""

from collections.abc import Callable

import numpy as np

from hotloop.frontend import numbers
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import creation, indexing, joining, shapes, stages, ufuncs
from hotloop.frontend.numpy.stages import Index, as_array, as_operand, convert
from hotloop.frontend.values import (
    Array,
    DType,
    Element,
    Scalar,
    Value,
    as_index,
    as_scalar,
    is_integer,
    is_number,
    number,
    python_type,
    static,
)
from hotloop.ir import ops
from hotloop.ir.expr import cast, make, select
from hotloop.ir.types import INT64


def meshgrid(*xi: Value, copy: Value = True, sparse: Value = False, indexing: Value = "xy") -> tuple[Array, ...]:
    places = list(range(len(xi)))
    if indexing not in ("xy", "ij"):
        current().fail(ValueError("Valid values for `indexing` are 'xy' and 'ij'."))
    if indexing == "xy":
        places[:2] = places[1::-1]
    views = creation.grid_of([shapes.reshape(as_array(each), -1) for each in xi], places)
    views = views if static(sparse, "`sparse`") else shapes.broadcast_arrays(*views)
    return tuple(stages.copy(view, order=range(len(xi))) for view in views) if static(copy, "`copy`") else views


def ix_(*args: Value) -> tuple[Array, ...]:
    lines = list(map(indexing.as_indices, args))
    if any(line.ndim != 1 for line in lines):
        current().fail(ValueError("Cross index must be 1 dimensional"))
    lines = [indexing.nonzero(line)[0] if line.dtype.kind == "b" else line for line in lines]
    return creation.grid_of(lines, range(len(lines)))


def _frequency_step(n: Value, d: Value) -> Value:
    if python_type(n) is bool or not is_integer(n) or not is_number(n):
        refuse("frequencies are compiled for a whole number of samples", "convert it with `int`")
    return as_scalar(1.0) / (as_scalar(n) * as_scalar(stages.as_number(d)))


def fftfreq(n: Value, d: Value = 1.0) -> Value:
    step, (count,) = _frequency_step(n, d), shapes.as_shape(n)

    def turns(index: Index) -> Element:
        return (cast(select(2 * index[0] < count, index[0], index[0] - count), INT64),)

    return stages.tabulate(np.dtype(int), [count], turns) * step


def rfftfreq(n: Value, d: Value = 1.0) -> Value:
    step = _frequency_step(n, d)
    return creation.arange(number(int, as_index(n) // 2 + 1)) * step


def _parts(key: Value) -> tuple[Scalar, Scalar, Scalar]:
    if not isinstance(key, slice) or key.stop is None:
        refuse("a grid is compiled for slices that have a stop", "use `np.meshgrid`")
    given = 0 if key.start is None else key.start, key.stop, 1 if key.step is None else key.step
    start, stop, step = (as_scalar(stages.as_number(each)) for each in given)
    return start, stop, step


def _count(step: Scalar) -> Value:
    """An imaginary step gives the number of points."""
    return number(int, numbers.float_to_int(numbers.as_float(abs(step))))


def _lines(keys: tuple[Value, ...]) -> tuple[list[Array], DType]:
    slices = [_parts(key) for key in keys]
    kind = ufuncs.promoted(*(as_scalar(abs(x) if x.dtype.kind == "c" else x) for parts in slices for x in parts))

    def line(start: Scalar, stop: Scalar, step: Scalar) -> Array:
        if step.dtype.kind == "c":
            count = _count(step)
            gaps = numbers.as_float(count) - 1
            step = as_scalar((stop - start) / number(float, select(gaps.equals(0), 1, gaps)))
        else:
            count = numbers.rounding(ops.CEIL)((stop - start) / step)
        (first,), (spacing,) = (convert(each.parts, kind) for each in (start, step))

        def element(index: Index) -> Element:
            return (make(ops.ROUNDED, convert((index[0],), kind)[0] * spacing) + first,)

        return stages.tabulate(kind, shapes.as_shape(count), element)

    return [line(*parts) for parts in slices], kind


def _grid(key: Value, *, sparse: bool) -> Value:
    if not isinstance(key, tuple):
        parts = _parts(key)
        return _lines((key,))[0][0] if parts[2].dtype.kind == "c" else creation.arange(*parts)
    lines, kind = _lines(key)
    return creation.grid_of(lines, range(len(lines))) if sparse else creation.dense_grid(lines, kind)


def _joined(key: Value, join: Callable[[list[Value]], Array]) -> Array:
    items = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, str):
            refuse("a string in `np.r_` or `np.c_` is not supported", "use `np.concatenate`")
        if isinstance(item, slice):
            start, stop, step = _parts(item)
            spread = step.dtype.kind == "c"
            item = creation.linspace(start, stop, _count(step)) if spread else creation.arange(start, stop, step)
        items.append(as_operand(item))
    kind = stages.native(ufuncs.promoted(*items))
    return join([as_array(each, kind) for each in items])


def _as_columns(array: Array) -> Value:
    return array if array.ndim > 1 else shapes.at_least(array, 1)[:, None]


SUBSCRIPTS: dict[Value, Callable[[Value], Value]] = {
    np.mgrid: lambda key: _grid(key, sparse=False),
    np.ogrid: lambda key: _grid(key, sparse=True),
    np.r_: lambda key: _joined(key, lambda parts: joining.concatenate([shapes.at_least(each, 1) for each in parts])),
    np.c_: lambda key: _joined(key, lambda parts: joining.concatenate(list(map(_as_columns, parts)), -1)),
    np.s_: lambda key: key,
    np.index_exp: lambda key: key if isinstance(key, tuple) else (key,),
}
