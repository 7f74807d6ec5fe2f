"""Operators, iteration and conversions of objects, which all go to their special methods."""

import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import iteration, operators
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.iteration import Iterable, Range
from hotloop.frontend.numpy import table
from hotloop.frontend.objects import containers, hosts, instances, library, real, text
from hotloop.frontend.objects.forms import BOOLEAN, Live, is_from_library, live_form
from hotloop.frontend.objects.lists import Packed
from hotloop.frontend.objects.records import Records
from hotloop.frontend.values import (
    Array,
    Object,
    Outside,
    Value,
    as_index,
    as_scalar,
    is_integer,
    is_number,
    number,
    python_type,
    type_name,
)
from hotloop.ir import ops
from hotloop.ir.expr import make, maximum

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_ONE_SIDED = frozenset("getitem setitem delitem contains round".split())


def is_unknown(value: Value) -> bool:
    """Whether not even the type of a value is known, as with an exception that was caught."""
    return isinstance(value, Live) and value.stands_for is object


def _special(owner: Value, name: str, arguments: list[Value]) -> Value:
    """Call a special method that is stepped into or has a definition. Otherwise return NotImplemented."""
    if instances.is_users(owner):
        home, member = instances.member_of(python_type(owner), name)
        if member is not instances.MISSING and not is_from_library(home) and home.__module__ != "enum":
            # NumPy hands its scalars to other objects as Python numbers.
            if name[2] == "r" and arguments and is_number(arguments[0]) and not as_scalar(arguments[0]).is_python:
                arguments = [table.METHODS["item"](arguments[0])]
            return containers.invoke(owner, name, *arguments)
    method = real.method_of(owner, name)
    return method(owner, *arguments) if method else NotImplemented


def operate(function: Callable[..., Any], *operands: Value) -> Value:
    """Apply an operator, or a built-in function that has a special method."""
    name, (first, *rest) = function.__name__.rstrip("_"), operands
    if any(map(is_unknown, operands)):
        return hosts.call(name, function, operands, BOOLEAN if function is bool else live_form(object))
    reflected = f"__{_MIRRORED.get(name, f'r{name}')}__"
    is_two_sided = len(rest) == 1 and name not in _ONE_SIDED
    is_mirrored = is_two_sided and _goes_first(rest[0], first, reflected)
    result = _special(rest[0], reflected, [first]) if is_mirrored else NotImplemented
    if result is NotImplemented:
        result = _special(first, f"__{name}__", rest)
    if result is NotImplemented and function in operators.IN_PLACE.values() and not isinstance(first, Array):
        if not (isinstance(first, Live | Outside) and hasattr(first.stands_for, f"__{name}__")):
            return operators.operate(next(x for x, y in operators.IN_PLACE.items() if y is function), *operands)
    if result is NotImplemented and is_two_sided and not is_mirrored:
        if instances.is_users(rest[0]) and _takes_as_array(first, rest[0]):
            refuse(f"NumPy would make an array of objects from this {type_name(rest[0])}", "put the object on the left")
        result = _special(rest[0], reflected, [first])
    if result is NotImplemented and python_type(first) in (str, bytes) and len(rest) < 2:
        result = text.operate(function, *operands)
    if result is NotImplemented and isinstance(first, Records):
        result = _on_records(function, first, *rest)
    if result is NotImplemented and isinstance(first, Range):
        result = _on_range(function, first, *rest)
    return _default(function, *operands) if result is NotImplemented else result


def _goes_first(right: Value, left: Value, method: str) -> bool:
    """A subclass on the right is asked first: always in a comparison, and otherwise if it has its own method."""
    kind, base = python_type(right), python_type(left)
    if kind is base or not (instances.is_users(right) and issubclass(kind, base)):
        return False
    return method.strip("_") in _MIRRORED or getattr(kind, method, None) is not getattr(base, method, None)


def _takes_as_array(first: Value, other: Value) -> bool:
    kind = python_type(other)
    if getattr(kind, "__array_ufunc__", True) is None or isinstance(other, tuple | enum.Enum):
        return False
    is_sequence = any(hasattr(kind, name) for name in ("__array__", "__len__", "__array_ufunc__"))
    return isinstance(first, Array) or (is_sequence and is_number(first) and not as_scalar(first).is_python)


def _on_records(function: Callable[..., Any], owner: Records, key: Value = None, value: Value = None) -> Value:
    if function is operator.setitem and isinstance(key, str):
        return operators.operate(function, owner.array, key, value)
    if function is len and owner.array.ndim:
        return number(int, owner.array.shape[0])
    return owner.item(key) if function is operator.getitem else NotImplemented


def _on_range(function: Callable[..., Any], owner: Range, key: Value = None) -> Value:
    series = owner.series()
    count = maximum(series.count, 0)
    if function is len:
        return number(int, count)
    if function is operator.getitem and is_integer(key):
        current().check(make(ops.WITHIN, as_index(key), count), IndexError, "range object index out of range")
        return series.item(make(ops.WRAP, as_index(key), count))
    if function is operator.contains and is_integer(key):
        distance = as_index(key) - owner.start
        place = distance // owner.step
        return number(bool, (distance % owner.step).equals(0) & (place >= 0) & (place < count))
    return NotImplemented


def _default(function: Callable[..., Any], *operands: Value) -> Value:
    first = operands[0]
    if function is bool and (instances.is_users(first) or not hasattr(python_type(first), "__bool__")):
        return number(bool, as_index(operate(len, first)) > 0) if hasattr(python_type(first), "__len__") else True
    if function is len and isinstance(first, tuple):
        return len(first)
    users = [each for each in operands if instances.is_users(each) and isinstance(each, Object)]
    if not users or (not instances.is_users(first) and function in (operator.mod, operator.setitem, operator.contains)):
        if not holds_objects(operands):
            # NumPy gives way in precision to Python's own numbers, but not to their subclasses.
            is_strong = function.__name__ not in _ONE_SIDED and any(map(operators.is_numpy, operands))
            return operators.on_values(function, *(_plain(each, is_strong) for each in operands))
        arrays = as_arrays(operands) if isinstance(first, Array) or isinstance(operands[-1], Array) else None
        # As an index, an empty list is one of integers, and as an array it is one of floats.
        by_ranges = isinstance(first, Array) and not holds_objects(operands[2:])
        by_ranges &= not any(isinstance(each, Packed) for each in operands)
        if arrays is not None and (function.__name__ not in _ONE_SIDED or by_ranges):
            return operators.operate(function, *arrays)
        return library.call(function, operands)
    if function is operator.ne:
        return number(bool, ~operators.truth(operate(operator.eq, *operands)))
    if function is operator.eq:
        return operators.identical(*operands)
    if function is operator.contains:
        return containers.invoke(containers.collect(first), "__contains__", operands[1])
    if any(map(is_from_library, python_type(users[0]).__mro__[:-1])):
        return library.call(function, operands)
    names = " and ".join(f"'{type_name(each)}'" for each in operands)
    current().fail(TypeError(f"`{function.__name__}` is not supported for {names}"))


def _plain(value: Value, is_strong: bool) -> Value:
    if type(value) is tuple:
        return tuple(_plain(each, is_strong) for each in value)
    if isinstance(value, enum.Enum) and isinstance(value, int | float):
        return np.asarray(value.value)[()] if is_strong else value.value
    return value


def as_arrays(values: tuple[Value, ...]) -> tuple[Value, ...] | None:
    """Return `values` as NumPy's definitions can take them, or None if some object is more than a list of numbers."""
    converted = []
    for value in values:
        if type(value) is tuple and not any(isinstance(each, Packed) for each in value):
            value = as_arrays(value) or value
        if isinstance(value, Range):
            value = table.FUNCTIONS[np.arange](*value.parts) if current().assumes(value.series().count > 0) else value
        if isinstance(value, Packed):
            value = value.as_array()
            if value is None:
                return None
        elif holds_objects(value):
            return None
        converted.append(value)
    return tuple(converted)


def holds_objects(value: Value) -> bool:
    if isinstance(value, tuple | list):
        return any(map(holds_objects, value))
    return isinstance(value, Object) or any(holds_objects(each) for _, each in getattr(value, "alternatives", ()))


def iterate(value: Value) -> Iterable:
    kind = python_type(value)
    if kind in (str, bytes):
        return text.iterate(value)
    if isinstance(value, Records):
        if value.array.ndim:
            return iteration.Series(value.array.shape[0], lambda k: value.item(number(int, k)), kind)
        return iteration.unrolled(value.array.dtype.names, value.item)
    if instances.is_users(value):
        if not hasattr(kind, "__iter__") and not hasattr(kind, "__getitem__"):
            current().fail(TypeError(f"'{kind.__name__}' object is not iterable"))
        if hasattr(kind, "__next__") or not hasattr(kind, "__iter__"):
            refuse(f"looping over this {kind.__name__} is not supported", "give it an `__iter__` that yields its items")
        return iteration.iterable_of(containers.invoke(value, "__iter__"))
    if kind not in containers.KINDS:
        # All that a library's iterable holds shows when an example of it is made into a list.
        value = library.call(list, [value])
    return real.iterate(value) if isinstance(value, Live) else containers.iterate(value)
