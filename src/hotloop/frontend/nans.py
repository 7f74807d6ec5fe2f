"""The option `nan_to_zero`: no NaN is returned, or written to the caller's arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.control import branch, distribute
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import Live
from hotloop.frontend.values import Array, Mutable, Value, as_scalar, is_number, number
from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import Expr, select
from hotloop.ir.program import Program, Statement, Store, identity, memory_of
from hotloop.ir.rewriter import transform


def _cleaned(part: Expr) -> Expr:
    return select(part.equals(part), part, 0) if part.type.is_float else part


def without_nans(value: Value) -> Value:
    """Return a function's result with 0 in place of each NaN. An array that the caller gave is left as it is."""

    def one(value: Value) -> Value:
        if is_number(value):
            return number(as_scalar(value).kind, *map(_cleaned, as_scalar(value).parts))
        if isinstance(value, Array):
            if value.dtype.kind in "fc" and memory_of(value.buffer) not in current().inputs.arrays:
                branch(value.writeable, lambda: _clean(value), lambda: None)
        elif isinstance(value, Live) and value.stands_for in (list, dict):
            hosts.call("nan_to_zero", _cleaned_object, [value], None)
        elif isinstance(value, Mutable) and not value.source:
            value.restore(value.layout, tuple(map(without_nans, value.parts)))
        return tuple.__new__(type(value), map(without_nans, value)) if isinstance(value, tuple) else value

    return distribute(one, value)


def _cleaned_object(thing: Any) -> Any:
    if isinstance(thing, list | dict):
        for key in thing if isinstance(thing, dict) else range(len(thing)):
            thing[key] = _cleaned_object(thing[key])
    elif isinstance(thing, np.ndarray) and thing.dtype.kind in "fc" and thing.flags.writeable:
        np.nan_to_num(thing, copy=False, posinf=np.inf, neginf=-np.inf)
    elif isinstance(thing, float | complex | np.inexact):
        return type(thing)(np.nan_to_num(thing, posinf=np.inf, neginf=-np.inf))
    return tuple.__new__(type(thing), map(_cleaned_object, thing)) if isinstance(thing, tuple) else thing


def _clean(array: Array) -> None:
    with stages.box(array.shape, array.order, independent=not stages.may_overlap_itself(array)) as index:
        array.write(index, tuple(map(_cleaned, array.read(index))))


def store_no_nans(program: Program) -> Program:
    for routine in program.routines:
        routine.program = store_no_nans(routine.program)
    aliases = Aliases(program.body)

    def change(store: Statement) -> list[Statement]:
        if not isinstance(store, Store) or not store.value.type.is_float:
            return [store]
        if all(role(root) in ("fresh", "none") for root in aliases.roots(memory_of(store.buffer))):
            return [store]
        if not store.combine:
            return [replace(store, value=_cleaned(store.value))]
        # Each NaN that would be added is left out, so that the order of the updates still does not matter.
        value = store.value
        return [replace(store, value=select(value.equals(value), value, identity(store.combine, value.type)))]

    return program._replace(body=transform(program.body, change))
