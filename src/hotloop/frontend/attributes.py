"""Finding what a name after a dot stands for."""

import enum
import functools
import inspect
from collections import deque
from types import BuiltinFunctionType, ModuleType

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.control import distribute
from hotloop.frontend.methods import Bound, Method
from hotloop.frontend.numpy import shapes, stages, table
from hotloop.frontend.objects import hosts, instances, library, pointers, protocols
from hotloop.frontend.objects.forms import INT, NOTHING, Live, live_form
from hotloop.frontend.objects.mapping import Vectorized
from hotloop.frontend.objects.queues import Ring
from hotloop.frontend.objects.records import Records
from hotloop.frontend.operators import run_static
from hotloop.frontend.values import (
    Array,
    Container,
    Mixed,
    Native,
    Outside,
    Staged,
    Value,
    is_number,
    python_type,
    type_name,
    usable,
)


def read(owner: Value, name: str) -> Value:
    owner, inputs = instances.holder_of(usable(owner)), current().inputs
    if isinstance(owner, Mixed):
        return distribute(lambda each: read(each, name), owner)
    if isinstance(owner, Bound) and owner.ufunc is not None:
        return usable(inputs.read_attribute(owner.ufunc.example, owner.ufunc.source, name))
    if (found := pointers.attribute_of(owner, name)) is not None:
        return found
    if isinstance(owner, ModuleType | type | enum.Enum):
        return usable(inputs.read_attribute(owner, inputs.constant(owner), name))
    if protocols.is_unknown(owner):
        return hosts.call(name, getattr, [owner, name], live_form(object))
    if isinstance(owner, tuple):
        return _of_tuple(owner, name)
    if instances.is_users(owner) or isinstance(owner, instances.Super):
        return usable(instances.attribute(owner, name))
    if isinstance(owner, shapes.Flags):
        return owner.get(name)
    return _of_records(owner, name) if isinstance(owner, Records) else _of_library(owner, name)


def _of_tuple(owner: tuple[Value, ...], name: str) -> Value:
    if name in ("_replace", "_asdict") and hasattr(type(owner), name):
        return Native(functools.partial(run_static, getattr(owner, name)))
    is_own = instances.is_users(owner) and name not in ("count", "index")
    return usable(instances.attribute(owner, name)) if is_own else _of_library(owner, name)


def _of_records(owner: Records, name: str) -> Value:
    if owner.stands_for is not np.void:
        if name in (owner.array.dtype.names or ()) and inspect.getattr_static(owner.stands_for, name, None) is None:
            return owner.item(name)
        if name in ("shape", "size", "ndim", "dtype"):
            return read(owner.array, name)
    return _of_library(owner, name)


def _of_library(owner: Value, name: str) -> Value:
    """Return an attribute of a value whose class is Python's or a library's."""
    member = inspect.getattr_static(python_type(owner), name, None)
    if isinstance(member, staticmethod | classmethod | BuiltinFunctionType):
        return read(python_type(owner), name)
    if (callable(member) and not isinstance(member, type)) or (name == "flush" and isinstance(owner, Array)):
        return Method(owner, name)
    if isinstance(owner, Outside) and not isinstance(member, property):
        return usable(current().inputs.read_attribute(owner.example, owner.source, name))
    if not isinstance(owner, Staged | Container | np.generic):
        return run_static(getattr, owner, name)
    if member is None and not isinstance(owner, Live | Vectorized):
        current().fail(AttributeError(f"'{type_name(owner)}' object has no attribute '{name}'"))
    if name == "maxlen" and python_type(owner) is deque:
        return owner.maxlen if isinstance(owner, Ring) else hosts.call(name, getattr, [owner, name], INT + NOTHING)
    if name in table.ATTRIBUTES and (isinstance(owner, Array) or is_number(owner)):
        definition = table.ATTRIBUTES[name]
        return library.unless_refused(lambda: definition(stages.as_operand(owner)), getattr, [owner, name])
    return library.call(getattr, [owner, name])
