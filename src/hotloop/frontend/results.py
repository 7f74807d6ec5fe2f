"""Turning values into a program's expressions, and a recipe for the Python objects."""

import functools
from collections.abc import Callable
from typing import Any

from hotloop.frontend.builder import current
from hotloop.frontend.lessons import Level
from hotloop.frontend.objects.forms import Live
from hotloop.frontend.values import (
    Array,
    Mixed,
    Mutable,
    Outside,
    Scalar,
    Staged,
    Value,
    is_numeric,
    narrow,
    stored_parts,
    usable,
)
from hotloop.ir.expr import ONE, Expr
from hotloop.ir.interface import Result, Source
from hotloop.ir.program import dense_strides, memory_of


def recipe_of(value: Value) -> tuple[Callable[..., Any] | None, tuple[Value, ...]] | None:
    """Return the function that makes an object from its parts (None for a tuple) and those, unless it has none."""
    if isinstance(value, Staged):
        return value.recipe()
    if isinstance(value, dict):
        return functools.partial(_as_dict, tuple(value)), tuple(value.values())
    if isinstance(value, slice):
        return slice, (value.start, value.stop, value.step)
    if isinstance(value, list):
        return list, (tuple(value),)
    if isinstance(value, tuple):
        return None if type(value) is tuple else type(value), tuple(value)
    return None


def describe(value: Value, yields: list[Expr], *, passing: bool = False) -> Result:
    """Return how to build `value`, and add the expressions that it needs to `yields`.

    With `passing`, the object is only lent to a function, so copies will do.
    """

    def place(*exprs: Expr) -> tuple[int, ...]:
        yields.extend(exprs)
        return tuple(range(len(yields) - len(exprs), len(yields)))

    def visit(value: Value, built: set[Any], around: frozenset[int]) -> Result:
        if isinstance(value := narrow(usable(value)), Scalar):
            return Result("number", value.kind, place(*stored_parts(value.dtype, value.parts)))
        if isinstance(value, Array):
            value = value if passing else _as_exported(value)
            memory = memory_of(value.buffer)
            fields = memory, value.offset, value.whole, value.writeable, *value.shape, *value.strides
            return Result("array", value.dtype, place(*fields))
        if isinstance(value, Mixed):
            conditions, alternatives = zip(*value.alternatives, strict=True)
            positions = place(*conditions[:-1])
            apart = [set(built) for _ in alternatives]
            items = tuple(visit(each, own, around) for each, own in zip(alternatives, apart, strict=True))
            built.update(*apart)
            return Result("choice", None, positions, items)
        if isinstance(value, Live):
            return Result("object", None, place(value.memory))
        if isinstance(value, Outside | Mutable) and value.source:
            return Result("object", None, place(current().inputs.reference(value.source)))
        if isinstance(value, Mutable):
            # A copy that a merge made may stand for another of the results, or for one of the caller's objects.
            names = {id(value), *(value.sites if value.frozen and not passing else ())}
            # One that cannot be real, as an optimizer's parameters cannot, comes back as a copy of the caller's.
            is_callers = any(isinstance(x, Source) and current().lessons.level(x) is not Level.PINNED for x in names)
            if not names.isdisjoint(around if passing else built) or is_callers:
                value.outgrow(Level.LIVE)
            built |= names
            around |= {id(value)}
        recipe = recipe_of(value)
        if recipe is None:
            return Result("constant", value)
        return Result("tuple", recipe[0], items=tuple(visit(each, built, around) for each in recipe[1]))

    return visit(value, set(), frozenset())


def _as_exported(array: Array) -> Array:
    """An exported result is dense, in the order of the arguments."""
    from hotloop.frontend.numpy import stages  # It needs this module.

    layout = current().assumptions.exported
    order = range(array.ndim)[:: -1 if layout == "F" else 1]
    if not layout or not is_numeric(array.dtype):
        return array
    axes = zip(array.shape, array.strides, dense_strides(array.dtype.itemsize, array.shape, order), strict=True)
    return array if all(extent is ONE or a is b for extent, a, b in axes) else stages.copy(array, order=order)


def _as_dict(keys: tuple[Any, ...], *values: object) -> dict[Any, object]:
    return dict(zip(keys, values, strict=True))
