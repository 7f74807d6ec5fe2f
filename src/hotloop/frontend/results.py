"""Turning what a function returns into a program's yields, and a recipe for the Python object."""

import enum
from types import EllipsisType, ModuleType, NoneType

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.values import Array, Container, Mixed, Outside, Scalar, Value, is_number, type_name, usable
from hotloop.ir.expr import Expr
from hotloop.ir.interface import Result
from hotloop.ir.program import memory_of

_IMMUTABLE = (NoneType, EllipsisType, str, bytes, frozenset, type, ModuleType, np.dtype, np.ufunc, enum.Enum)


def describe(value: Value, yields: list[Expr]) -> Result:
    """Return how to build `value`, and add the expressions that it needs to `yields`."""

    def place(*exprs: Expr) -> tuple[int, ...]:
        yields.extend(exprs)
        return tuple(range(len(yields) - len(exprs), len(yields)))

    if isinstance(usable(value), Scalar):
        return Result("number", value.kind, place(*value.parts))
    if isinstance(value, Array):
        fields = memory_of(value.buffer), value.offset, value.whole, value.writeable, *value.shape, *value.strides
        return Result("array", value.dtype, place(*fields))
    if isinstance(value, Mixed):
        conditions, alternatives = zip(*value.alternatives, strict=True)
        return Result("choice", None, place(*conditions[:-1]), tuple(describe(each, yields) for each in alternatives))
    if isinstance(value, Outside) or (isinstance(value, Container) and value.source):
        return Result("object", None, place(current().inputs.reference(value.source)))
    if isinstance(value, _IMMUTABLE) or is_number(value):
        return Result("constant", value)
    if isinstance(value, dict):
        keys = tuple(value)
        items = tuple(describe(each, yields) for each in value.values())
        return Result("tuple", lambda *values: dict(zip(keys, values, strict=True)), items=items)
    if isinstance(value, tuple | list):
        build = _as_list if isinstance(value, list) else None if type(value) is tuple else type(value)
        return Result("tuple", build, items=tuple(describe(each, yields) for each in value))
    refuse(f"a {type_name(value)} cannot be returned", "return numbers, arrays, or tuples, lists and dicts of them")


def _as_list(*items: object) -> list[object]:
    return list(items)
