"""NumPy's ways to call a function on each element or row, as loops with that function inside."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import distribute, loop, tentatively
from hotloop.frontend.lessons import Level, Site
from hotloop.frontend.numpy import selecting, shapes, stages, table
from hotloop.frontend.numpy.stages import Index, as_array, as_operand
from hotloop.frontend.objects import library
from hotloop.frontend.objects.homes import takes
from hotloop.frontend.values import (
    Array,
    DType,
    Mixed,
    Outside,
    Staged,
    Value,
    alternatives_of,
    as_scalar,
    is_number,
    memory_order,
    python_type,
)
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, all_of, product

# Their elements become Python's numbers without loss.
_PLAIN = "?bBhHiIlqfdFD"


@dataclass(slots=True, eq=False)
class Vectorized(Staged):
    """An `np.vectorize` that is made inside, and only called."""

    pyfunc: Value
    otypes: Value
    site: Site
    stands_for = np.vectorize

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        """Python may change the real object, so the trace starts again with one."""
        current().lessons.require((self.site,), Level.LIVE)
        raise AssertionError


def call(function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    """Return None for any other function, and for arguments that are left to NumPy."""
    if function is np.vectorize and takes(_vectorize, *arguments, **keywords):
        return _vectorize(*arguments, **keywords)
    if function is np.apply_along_axis and takes(_along_axis, *arguments, **keywords):
        native = functools.partial(_along_axis, *arguments, **keywords)
    elif isinstance(function, Outside | Vectorized) and python_type(function) is np.vectorize and not keywords:
        native = functools.partial(_on_elements, function, arguments)
        function, arguments = np.vectorize.__call__, [function, *arguments]
    else:
        return None
    has_array = any(isinstance(each, Array) for each in (*arguments, *keywords.values()))
    if not has_array or current().errstate or not current().assumptions.adopts(3):
        return None
    return library.unless_refused(lambda: tentatively(native), function, arguments, keywords)


def _vectorize(pyfunc: Value, otypes: Value = None) -> Value:
    site, types = ("vectorize", current().at), None if otypes is None else _sole_dtype(otypes)
    if types == ():
        return None
    # As a tuple, the types keep their number in a trial.
    is_real = current().lessons.level(site) is Level.LIVE
    return library.call(np.vectorize, [pyfunc, types]) if is_real else Vectorized(pyfunc, types, site)


def _sole_dtype(otypes: Value) -> tuple[DType, ...]:
    """Return the dtype in a tuple, or nothing if that is not one plain dtype."""
    if isinstance(otypes, str | list | tuple) and len(otypes) == 1 and isinstance(otypes[0], str | type | np.dtype):
        return next(((np.dtype(char),) for char in _PLAIN if np.dtype(char) == otypes[0]), ())
    return ()


def _require(condition: object) -> None:
    if not condition:
        refuse("this function and its arguments are compiled only for plain numbers and arrays", "write the loop out")


def _each(shape: Index, order: Sequence[int], visit: Callable[[Index], None]) -> None:
    """Unlike a stage, these loops keep their order, and their body may change objects."""

    def nest(index: Index, axes: Sequence[int]) -> tuple[None, Expr]:
        if not axes:
            visit(index)
        else:
            axis = axes[0]
            loop(shape[axis], None, lambda i, _: nest([*index[:axis], i, *index[axis + 1 :]], axes[1:]))
        return None, TRUE

    nest([ZERO] * len(shape), order)


def _on_elements(owner: Outside | Vectorized, arguments: list[Value]) -> Value:
    builder = current()
    _require(all((isinstance(x, Array) or is_number(x)) and as_operand(x).dtype.char in _PLAIN for x in arguments))
    if isinstance(owner, Outside):
        _require(owner.example.excluded == set() and owner.example.cache is False)
        builder.inputs.guard(owner.source.then("attribute", "excluded"), "equals", set())
        builder.inputs.guard(owner.source.then("attribute", "cache"), "is", False)
        function, otypes, signature = (builder.caller.attribute(owner, x) for x in ("pyfunc", "otypes", "signature"))
        _require(signature is None)
    else:
        function, otypes = owner.pyfunc, owner.otypes
    arrays = [as_array(each) for each in arguments]

    def mapped(dtype: DType) -> Array:
        shape = stages.broadcast_shapes(*(each.shape for each in arrays))
        # NumPy reads all before the calls, which may write to the arrays. Fusion drops a needless copy.
        copies = [stages.copy(each) for each in arrays]
        order, spread = memory_order(copies, len(shape)), [stages.broadcast_to(each, shape) for each in copies]
        result = stages.allocate(dtype, shape, order)

        def visit(index: Index) -> None:
            def store(value: Value) -> None:
                _require(is_number(value))
                result.write(index, stages.adopt(as_scalar(value), dtype))

            # NumPy hands over Python's numbers, but for the scalars that it was given.
            place = shapes.as_numbers(index)
            items = [
                given if is_number(given) else table.METHODS["item"](array[place])
                for given, array in zip(arguments, spread, strict=True)
            ]
            distribute(store, builder.caller.call(function, items, {}))

        _each(shape, order, visit)
        return result

    _require(any(each.ndim for each in arrays) and (otypes is None or _sole_dtype(otypes)))
    if otypes is not None:
        return mapped(*_sole_dtype(otypes))
    builder.check(all_of(x.size > 0 for x in arrays), ValueError, "cannot call `vectorize` on size 0 inputs")
    return distribute(mapped, _dtype_of(builder.caller.call(function, [x[(0,) * x.ndim] for x in arrays], {})))


def _dtype_of(first: Value) -> Value:
    """The first result gives the dtype of all. That may depend on its value, as in `0 if x < 0 else x`."""
    conditions: dict[DType, Expr] = {}
    for condition, each in alternatives_of(first):
        _require((is_number(each) or isinstance(each, Array)) and as_operand(each).dtype.char in _PLAIN)
        dtype = as_operand(each).dtype
        conditions[dtype] = conditions.get(dtype, FALSE) | condition
    return Mixed([(condition, dtype) for dtype, condition in conditions.items()]) if len(conditions) > 1 else dtype


def _along_axis(func1d: Value, axis: Value, arr: Value, *arguments: Value, **keywords: Value) -> Value:
    _require(isinstance(arr, Array) and arr.ndim > 1)
    builder, along = current(), stages.as_axis(axis, arr.ndim)
    rows = shapes.moveaxis(arr, along, -1)
    outer, message = rows.shape[:-1], "Cannot apply_along_axis when any iteration dimensions are 0"
    builder.check(product(outer) > 0, ValueError, message)

    def result_at(place: tuple[Value, ...]) -> Value:
        value = builder.caller.call(func1d, [rows[place], *arguments], keywords)
        value = as_array(value) if isinstance(value, list | tuple) and all(map(is_number, value)) else value
        _require(all(is_number(each) or isinstance(each, Array) for _, each in alternatives_of(value)))
        return value

    def mapped(dtype: DType) -> Value:
        model = distribute(lambda each: as_array(as_array(each), dtype), first)
        _require(isinstance(model, Array))
        results = stages.allocate(dtype, (*outer, *model.shape))

        def step(position: Expr, _: None) -> tuple[None, Expr]:
            place = shapes.as_numbers(selecting.unravelled(position + 1, outer))
            distribute(lambda each: stages.assign(results[(*place, ...)], as_array(each)), result_at(place))
            return None, TRUE

        stages.assign(results[(*[0] * len(outer), ...)], model)
        loop(product(outer) - 1, None, step)
        axes = range(results.ndim)
        return shapes.transpose(results, (*axes[:along], *axes[len(outer) :], *axes[along : len(outer)]))

    first = result_at((0,) * len(outer))
    return distribute(mapped, _dtype_of(first))
