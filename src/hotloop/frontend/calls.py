"""Calls and attributes: finding what a callable or a name after a dot stands for."""

import enum
import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from hotloop.frontend import builtins, iteration, mathematics
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import distribute
from hotloop.frontend.functions import Function, load_function
from hotloop.frontend.inputs import Bound, Inputs
from hotloop.frontend.numpy import creation, stages, table, ufuncs
from hotloop.frontend.operators import UFUNCS, operate, run_static, static_key
from hotloop.frontend.values import (
    WRAP_IN_PYTHON,
    Array,
    Container,
    Mixed,
    Outside,
    Scalar,
    Staged,
    Value,
    as_scalar,
    is_number,
    is_static,
    new_container,
    number,
    python_type,
    type_name,
    usable,
)

_DEFINITIONS: dict[Any, Callable[..., Value]] = {
    **table.FUNCTIONS,
    **mathematics.FUNCTIONS,
    **builtins.FUNCTIONS,
    **{function: functools.partial(operate, function) for function in (*UFUNCS, operator.matmul)},
    functools.partial: lambda function, /, *arguments, **keywords: Bound(function, arguments, keywords),
}
# On static arguments, these and the functions of `math` simply run.
_PURE = {
    len, abs, pow, divmod, bool, int, float, complex, round, str, repr, ord, chr, frozenset, issubclass, np.dtype,
    np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast,
}  # fmt: skip
_CHANGING_METHODS = {"append", "extend", "insert", "pop", "reverse", "clear", "update", "setdefault"}
_READING_METHODS = {"copy", "get", "keys", "values", "items", "_replace", "_asdict"}


class Caller:
    """`enter` steps into a Python function."""

    def __init__(self, inputs: Inputs, enter: Callable[[Function, list[Value], dict[str, Value]], Value]) -> None:
        self.inputs, self.enter = inputs, enter

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(usable(function), Mixed):
            return distribute(lambda each: self.call(each, arguments, keywords), function)
        if isinstance(function, Bound):
            return self.call(function.function, [*function.arguments, *arguments], {**function.keywords, **keywords})
        if isinstance(function, Outside):
            if isinstance(function.example, FunctionType):
                return self.enter(load_function(self.inputs, function.example, function.source), arguments, keywords)
            if isinstance(inspect.getattr_static(function.example, "__call__", None), FunctionType):
                return self.call(self.attribute(function, "__call__"), arguments, keywords)
            refuse(f"calling a {type_name(function)} is not supported", WRAP_IN_PYTHON)
        if isinstance(function, Function):
            return self.enter(function, arguments, keywords)
        if not callable(function):
            current().fail(TypeError(f"'{type_name(function)}' object is not callable"))
        if getattr(function, "keeps_mixed", False):
            return function(*arguments, **keywords)

        def plain(*values: Value) -> Value:
            return self._call_known(
                function, values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True))
            )

        return distribute(plain, *map(usable, (*arguments, *keywords.values())))

    def _call_known(self, function: Any, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
        if is_static((arguments, keywords)) and _is_pure(function, arguments):
            return run_static(function, *arguments, **keywords)
        definition = self._definition(function)
        name = getattr(function, "__name__", "this function")
        if definition is None:
            refuse(f"`{name}` is not supported inside a compiled function", WRAP_IN_PYTHON)
        try:
            return definition(*arguments, **keywords)
        except TypeError:
            # Only a mismatch with our own signature is the user's concern; anything else is our fault.
            try:
                inspect.signature(definition).bind(*arguments, **keywords)
            except TypeError as error:
                refuse(
                    f"this call of `{name}` is not supported: it {error}",
                    "leave out that argument, or " + WRAP_IN_PYTHON,
                )
            raise

    def _definition(self, function: Any) -> Callable[..., Value] | None:
        if function in _DEFINITIONS:
            return _DEFINITIONS[function]
        if function is map:
            return lambda mapped, *iterables: iteration.lazily(
                lambda items: self.call(mapped, list(items), {}), iteration.make_zip(*iterables), map
            )
        if function is getattr:
            return self.attribute
        if isinstance(function, np.ufunc):
            homes = (np, sys.modules.get("scipy.special"))
            known = any(getattr(home, function.__name__, None) is function for home in homes)
            return functools.partial(ufuncs.apply, function) if known else None
        if isinstance(function, type) and issubclass(function, np.number | np.bool_):
            return functools.partial(_convert, np.dtype(function))
        if isinstance(function, type) and issubclass(function, tuple) and "_fields" in vars(function):
            return functools.partial(run_static, function)
        return function if getattr(function, "__module__", "") and function.__module__.startswith("hotloop.") else None

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(usable(owner), Mixed):
            return distribute(lambda each: self.attribute(each, name), owner)
        if isinstance(owner, Outside) or (
            isinstance(owner, tuple) and name not in dir(tuple) and not name.startswith("_")
        ):
            return usable(self._instance_attribute(owner, name))
        if isinstance(owner, ModuleType | type | enum.Enum):
            return usable(self.inputs.read_attribute(owner, self.inputs.constant(owner), name))
        if not hasattr(python_type(owner), name) and isinstance(owner, Staged | Container):
            current().fail(AttributeError(f"'{type_name(owner)}' object has no attribute '{name}'"))
        if isinstance(owner, Array) or is_number(owner):
            operand = stages.as_operand(owner)
            if name in table.ATTRIBUTES and hasattr(python_type(owner), name):
                return table.ATTRIBUTES[name](operand)
            if name == "conjugate" and isinstance(operand, Scalar) and len(operand.parts) == 2:
                return lambda: number(operand.kind, operand.parts[0], -operand.parts[1])
            if name in table.METHODS and hasattr(python_type(owner), name):
                return Bound(table.METHODS[name], (operand,), {})
        if isinstance(owner, np.ufunc) and name in table.UFUNC_METHODS:
            return Bound(table.UFUNC_METHODS[name], (owner,), {})
        if isinstance(owner, Container | tuple) and name in _CHANGING_METHODS | _READING_METHODS:
            return _container_method(owner, name)
        if isinstance(owner, Staged | Container):
            refuse(f"`{type_name(owner)}.{name}` is not supported", WRAP_IN_PYTHON)
        return run_static(getattr, owner, name)

    def _instance_attribute(self, owner: Value, name: str) -> Value:
        kind = python_type(owner)
        member = inspect.getattr_static(kind, name, None)
        if isinstance(member, property):
            source = self.inputs.constant(kind).then("attribute", name)
            self.inputs.guard(source, "is", member)
            return self.call(self.inputs.read_attribute(member, source, "fget"), [owner], {})
        if isinstance(owner, Outside):
            return self.inputs.read_attribute(owner.example, owner.source, name)
        if isinstance(member, FunctionType):
            return Bound(self.attribute(kind, name), (owner,), {})
        return run_static(getattr, owner, name)


def _is_pure(function: Any, arguments: tuple[Value, ...]) -> bool:
    if function in _PURE:
        return True
    if isinstance(function, BuiltinFunctionType):
        owner = function.__self__
        return owner is math or owner is sys.modules.get("cmath") or isinstance(owner, str | tuple | int | float)
    numeric = isinstance(function, np.ufunc) or (
        isinstance(function, type) and issubclass(function, np.number | np.bool_)
    )
    return numeric and all(map(is_number, arguments))


def _convert(dtype: np.dtype[Any], value: Value) -> Value:
    if not is_number(value):
        return creation.asarray(value, dtype)[()] if not stages.as_array(value).ndim else creation.asarray(value, dtype)
    scalar = as_scalar(value)
    return number(
        dtype.type, *(stages.adopt(scalar, dtype) if scalar.is_python else stages.convert(scalar.parts, dtype))
    )


def _container_method(owner: Any, name: str) -> Callable[..., Value]:
    def method(*arguments: Value, **keywords: Value) -> Value:
        if name in _CHANGING_METHODS:
            owner.before_change()
        if name == "extend":
            arguments = tuple(map(iteration.items_of, arguments))
        elif arguments and name not in ("append", "update"):
            arguments = (static_key(arguments[0]), *arguments[1:])
        result = run_static(getattr(owner, name), *arguments, **keywords)
        return new_container(list(result)) if name in ("keys", "values", "items") else result

    method.keeps_mixed = True  # type: ignore[attr-defined]
    return method
