"""A ufunc and its methods in plain Python. The compiler has its own `apply`, and steps into the rest."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.ufuncs import signatures
from hotloop.ufuncs.signatures import Form

Function = Callable[..., Any]


def _operands(form: Form, call: signatures.Call) -> dict[int, Any]:
    """Return the inputs that are broadcast, by their places, as arrays whose core axes come last."""
    operands = {place: x for place, x in call.inputs.items() if signatures.is_operand(type(x))}
    dtypes = [np.asarray(x).dtype for x in operands.values() if type(x) not in (int, float, complex)]
    arrays = {}
    for place, x in operands.items():
        kind = signatures.type_of_number(type(x), dtypes) if type(x) in (int, float, complex) else None
        if kind is not int:
            axes = signatures.core_axes(form, call.options, place, np.ndim(x))
            arrays[place] = np.moveaxis(np.asarray(x, kind), axes, range(-len(axes), 0))
    return arrays


def _dtype_of(column: tuple[Any, ...]) -> np.dtype[Any]:
    return np.result_type(*{(type(x), getattr(x, "dtype", None)): x for x in column}.values())


def apply(function: Function, form: Form, /, *arguments: Any, **keywords: Any) -> Any:
    """Call `function` for each element or row. Only `HOTLOOP_DISABLE` runs this body, so that a debugger can stop."""
    call = signatures.parse_call(form, arguments, keywords)
    options, dtype, first = call.options, call.options["dtype"], len(form[0])
    arrays = _operands(form, call)
    cuts = {place: x.ndim - len(signatures.core_of(form, place)) for place, x in arrays.items()}
    shape = np.broadcast_shapes(np.shape(options["where"]), *(x.shape[: cuts[k]] for k, x in arrays.items()))
    mask = np.broadcast_to(options["where"], shape)

    def results(inputs: dict[int, Any]) -> tuple[Any, ...]:
        positional, named = call.arguments(inputs)
        result = function(*positional, **named)
        return result if isinstance(result, tuple) else (result,)

    def everywhere() -> list[tuple[Any, ...]]:
        views = {k: np.broadcast_to(x, shape + x.shape[cuts[k] :]) for k, x in arrays.items()}
        rows = [results({k: x[index] for k, x in views.items()}) for index in np.ndindex(shape) if mask[index]]
        # With no element to call it on, only made-up ones can tell the dtypes.
        rows = rows or [results({k: np.ones(x.shape[cuts[k] :], x.dtype)[()] for k, x in arrays.items()})]
        return list(zip(*rows, strict=True))

    columns = everywhere()
    if dtype is not None:
        natural = _dtype_of(columns[0])
        arrays.update({k: x.astype(dtype) for k, x in arrays.items() if signatures.converts_first(x.dtype, natural)})
        columns = everywhere()
    finished, order = [], options["order"]
    if order in ("K", "A") and not signatures.has_cores(form):
        order = "F" if all(x.flags.f_contiguous for x in arrays.values()) else "C"
    for place, (column, out) in enumerate(
        zip(columns, signatures.given_outputs(call, len(columns)), strict=True), first
    ):
        kept = (1,) * signatures.kept_axes(form, options, place)
        result = np.zeros(shape + np.shape(column[0]), _dtype_of(column) if dtype is None else dtype)
        result[mask] = np.array(column, _dtype_of(column))
        result = result.reshape(result.shape + kept)
        axes = signatures.core_axes(form, options, place, result.ndim)
        result = np.asarray(np.moveaxis(result, range(-len(axes), 0), axes), order=order)
        if out is not None:
            np.copyto(out, result, options["casting"], options["where"])
        finished.append(out if out is not None else result if options["out"] is ... else result[()])
    return finished[0] if len(finished) == 1 else tuple(finished)


def _single(function: Function, form: Form, *arguments: Any) -> Any:
    result = apply(function, form, *arguments)
    if isinstance(result, tuple):
        raise ValueError("this method needs a function with a single result")
    return result


def _fold(block: Any, mask: Any, *, function: Function, form: Form, start: Any) -> Any:
    values, counted = block.reshape(block.size), mask.reshape(block.size)
    if start is None and not len(values):
        raise ValueError("zero-size array to a reduction which has no identity")
    total = values[0] if start is None else values.dtype.type(start)
    for k in range(1 if start is None else 0, len(values)):
        if counted[k]:
            total = _single(function, form, total, values[k])
    return total


def _fold_all(block: Any, *, function: Function, form: Form, start: Any) -> Any:
    return _fold(block, np.broadcast_to(True, block.shape), function=function, form=form, start=start)


def reduce(
    function: Function,
    form: Form,
    identity: Any,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    """Combine the elements along `axis`, from the first to the last. Several axes are taken in C's order."""
    array, start = np.asarray(array, dtype), identity if initial is None else initial
    axes = tuple(range(array.ndim)) if axis is None or not array.ndim else axis if isinstance(axis, tuple) else (axis,)
    # A letter for each core dimension.
    core, own = "abcdefghijklmnopqrstuvwxyz"[: len(axes)], ("function", "form", "start")
    options = {"out": out, "dtype": dtype, "casting": "unsafe", "function": function, "form": form, "start": start}
    if core:
        options.update(axis=axes, keepdims=keepdims)
    if where is None:
        return apply(_fold_all, (("block",), own, (core,), ((),)), array, **options)
    mask = np.broadcast_to(where, array.shape)
    if start is None and not np.all(where):
        raise ValueError("a reduction which has no identity needs `initial` to use a `where` mask")
    return apply(_fold, (("block", "mask"), own, (core, core), ((),)), array, mask, **options)


def _totals_for(row: Any, count: int, function: Function, form: Form) -> Any:
    return np.empty(count, np.result_type(row.dtype, _single(function, form, row[:0], row[:0]).dtype))


def _scan(row: Any, *, function: Function, form: Form) -> Any:
    totals = _totals_for(row, len(row), function, form)
    if len(row):
        total = totals[0] = totals.dtype.type(row[0])
        for k in range(1, len(row)):
            total = totals[k] = totals.dtype.type(_single(function, form, total, row[k]))
    return totals


def accumulate(
    function: Function, form: Form, _: Any, array: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    """Return the running results along `axis`."""
    rows = (("row",), ("function", "form"), ("n",), ("n",))
    array = np.asarray(array, dtype)
    if axis is None and array.ndim > 1:
        raise ValueError("accumulate does not allow multiple axes")
    return apply(_scan, rows, array, axis=axis, out=out, dtype=dtype, casting="unsafe", function=function, form=form)


def _fold_slices(row: Any, *, starts: Any, function: Function, form: Form) -> Any:
    totals = _totals_for(row, len(starts), function, form)
    for k, start in enumerate(starts):
        if not 0 <= start < len(row):
            raise IndexError("an index of reduceat is out of bounds")
        stop = max(int(starts[k + 1]), int(start) + 1) if k + 1 < len(starts) else len(row)
        totals[k] = _fold_all(row[start:stop], function=function, form=form, start=None)
    return totals


def reduceat(
    function: Function,
    form: Form,
    _: Any,
    array: Any,
    indices: Any,
    /,
    axis: int = 0,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Reduce each slice from one of the `indices` to the next."""
    rows = (("row",), ("starts", "function", "form"), ("n",), ("m",))
    options = {"out": out, "dtype": dtype, "casting": "unsafe", "function": function, "form": form}
    starts = np.asarray(indices)
    return apply(_fold_slices, rows, np.asarray(array, dtype), axes=[axis, axis], starts=starts, **options)


def outer(function: Function, form: Form, _: Any, a: Any, b: Any, /, **options: Any) -> Any:
    """Apply the function to all pairs of an element of `a` and one of `b`."""
    a, b = np.asarray(a), np.asarray(b)
    return apply(function, form, a.reshape(a.shape + (1,) * b.ndim), b, **options)


def at(function: Function, form: Form, _: Any, a: Any, indices: Any, /, *others: Any) -> None:
    """Do `a[indices] = function(a[indices], *others)` in place, once for each time that an index is repeated."""
    if not isinstance(a, np.ndarray):
        raise TypeError("first operand must be array")
    key = indices if isinstance(indices, tuple) else (indices,)
    if len(key) == a.ndim and all([isinstance(each, np.ndarray) and each.dtype.kind in "iu" for each in key]):  # noqa: C419
        shape, grids = np.shape(a[key]), np.broadcast_arrays(*key)
    else:
        places = np.asarray(np.arange(a.size).reshape(a.shape)[indices])
        shape, grids = places.shape, np.unravel_index(places, a.shape)
    # Copies, since they may overlap `a`.
    coordinates = [np.asarray(each).flatten() for each in grids]
    columns = [np.broadcast_to(each, shape).flatten() for each in others]
    for k in range(math.prod(shape)):
        place = tuple([each[k] for each in coordinates])
        a[place] = _single(function, form, a[place], *[each[k] for each in columns]).astype(a.dtype)
