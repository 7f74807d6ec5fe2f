"""Calls: finding what a callable stands for."""

import dataclasses
import functools
import inspect
import io
import math
import operator
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodWrapperType, ModuleType
from typing import Any, NoReturn

import numpy as np

from hotloop.frontend import attributes, builtins, mathematics
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, distribute
from hotloop.frontend.functions import Function, Loaded
from hotloop.frontend.halves import are_totalled
from hotloop.frontend.methods import Bound, Method
from hotloop.frontend.numpy import creation, stages, table, ufuncs
from hotloop.frontend.objects import (
    callbacks,
    containers,
    draws,
    foreign,
    heaps,
    hosts,
    instances,
    library,
    mapping,
    protocols,
    records,
)
from hotloop.frontend.objects.forms import INT, Live, is_from_library, live_form
from hotloop.frontend.objects.homes import entry_for, lives_in, name_of
from hotloop.frontend.objects.lists import Packed
from hotloop.frontend.objects.real import method_of
from hotloop.frontend.operators import IN_PLACE, UFUNCS, operate, run_static
from hotloop.frontend.values import (
    Array,
    Container,
    Mixed,
    Native,
    Outside,
    Scalar,
    Staged,
    Value,
    alternatives_of,
    as_scalar,
    element_type,
    is_number,
    is_numeric,
    is_static,
    number,
    python_type,
    type_name,
    usable,
)
from hotloop.ir import ops
from hotloop.ir.expr import Expr, cast
from hotloop.ir.program import Program
from hotloop.ir.types import INDEX
from hotloop.options import callback

Definition = Callable[..., Value]
_OPERATORS = (*UFUNCS, *IN_PLACE.values(), operator.matmul, operator.getitem, operator.setitem, operator.contains)
# These take objects and values of mixed type as they are.
_PYTHONS: dict[Any, Definition] = {
    **builtins.FUNCTIONS,
    **containers.FUNCTIONS,
    **heaps.FUNCTIONS,
    **{function: functools.partial(operate, function) for function in _OPERATORS},
    callback: callbacks.callback,
    functools.wraps: lambda wrapped: Native(functools.partial(_wraps, wrapped)),
    dataclasses.replace: instances.replace,
    functools.partial: lambda function, /, *arguments, **keywords: Bound(function, arguments, keywords),
}
# On static arguments, these and the functions of `math` simply run.
_PURE = {
    len, abs, pow, divmod, bool, int, float, complex, round, str, repr, ord, chr, issubclass, np.dtype,
    np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast, type(None),
}  # fmt: skip
# The built-in functions that Python may run for us. The rest reach files, or the interpreter itself.
_HARMLESS = {*_PURE, ascii, bin, bytearray, bytes, format, hash, hex, oct}
_MOVING_FAMILIES = frozenset(("calls", "creation", "indexing", "joining", "selecting", "shapes", "table"))
_RUN_AS_THEY_ARE = "cache_info", "_is_hotloop_kernel"
# Of the types of a call's arguments. Each gets code of its own.
_MOST_COMBINATIONS = 32
_THROUGH_CALLBACK = "call it through `hotloop.callback`, or outside the compiled function"


class Caller:
    """Also the way up for the modules below this one, which it needs itself."""

    operate = staticmethod(protocols.operate)
    iterate = staticmethod(protocols.iterate)
    collect = staticmethod(containers.collect)
    rehouse = staticmethod(containers.rehouse)
    stand_in = staticmethod(callbacks.stand_in)
    attribute: Callable[[Value, str], Value] = staticmethod(attributes.read)
    # The generator whose own code is being traced, and those that it was started by.
    generating: tuple[object, ...] = ()

    def enter(self, callee: Function | Outside, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        """Step into a Python function."""
        raise NotImplementedError

    def finish(self, program: Program) -> Program:
        """Has the last word on a traced program."""
        return program

    def knows(self, function: Any) -> bool:
        """Whether a function has a definition or runs for real, rather than being stepped into."""
        return is_from_library(function) or function in _PYTHONS

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(usable(function), Mixed):
            return distribute(lambda each: self.call(each, arguments, keywords), function)
        if isinstance(function, Bound):
            return self.call(function.function, function.filled(arguments), {**function.keywords, **keywords})
        if isinstance(function, Native):
            return function.function(*arguments, **keywords)
        if native := foreign.definition_of(function):
            return _apply(native, function, arguments, keywords)
        if (mapped := mapping.call(function, arguments, keywords)) is not None:
            return mapped
        if isinstance(function, Method):
            return distribute(lambda x: self._call_method(x, function.name, arguments, keywords), function.owner)
        if isinstance(function, Function | Outside) and python_type(function) is FunctionType:
            return self.enter(function, arguments, keywords)
        if isinstance(function, Outside) and any(hasattr(function.stands_for, x) for x in _RUN_AS_THEY_ARE):
            return callbacks.call_wrapper(function, self.attribute(function, "__wrapped__"), arguments, keywords)
        if not any("__call__" in vars(kind) for kind in python_type(function).__mro__):
            current().fail(TypeError(f"'{type_name(function)}' object is not callable"))
        if isinstance(function, Staged):
            return self.call(self.attribute(function, "__call__"), arguments, keywords)
        if arguments and getattr(function, "__objclass__", None) is python_type(arguments[0]) is not object:
            return self._call_method(arguments[0], function.__name__, arguments[1:], keywords)
        if isinstance(function, type) and issubclass(function, BaseException):
            return hosts.call(function.__name__, function, arguments, live_form(object), keywords)
        if isinstance(function, type) and not is_from_library(function) and function not in _PYTHONS:
            return instances.construct(function, arguments, keywords)
        if is_static((arguments, keywords)) and _is_pure(function, arguments):
            return run_static(function, *arguments, **keywords)
        if function in _PYTHONS:
            return _apply(_PYTHONS[function], function, arguments, keywords)
        if function is np.array and arguments and isinstance(arguments[0], Packed):
            # The array that stands for the list is a copy already.
            keywords = {"copy": None, **keywords}
        return _numerically(self._definition(function), function, arguments, keywords)

    def _definition(self, function: Any) -> Definition | None:
        if definition := table.FUNCTIONS.get(function) or mathematics.FUNCTIONS.get(function):
            return definition
        if definition := entry_for(function, table.BY_HOME):
            return definition
        if isinstance(function, np.ufunc):
            known = lives_in(ops.NUMPY, function) or lives_in(ops.SCIPY, function)
            return functools.partial(ufuncs.apply, function) if known else None
        if isinstance(function, type) and issubclass(function, np.number | np.bool_):
            return functools.partial(_convert, np.dtype(function))
        owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
        if isinstance(owner, ModuleType | None):
            allowed = is_from_library(function) and (function.__module__ != "builtins" or function in _HARMLESS)
        else:
            allowed = is_from_library(owner if isinstance(owner, type) else type(owner))
        if not allowed:
            refuse(f"`{name_of(function)}` is not supported inside a compiled function", _THROUGH_CALLBACK)
        return None

    def _call_method(self, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        real, everything = getattr(python_type(owner), name, None), [owner, *arguments]
        if real is None:
            return hosts.call(name, operator.methodcaller(name), [owner], None)
        if isinstance(owner, Outside) and owner.stands_for is MethodWrapperType:
            _require_known_slot(owner.example)
        if name in ("write", "flush") and issubclass(python_type(owner), io.IOBase) and not keywords:
            return hosts.call(name, real, everything, INT if name == "write" else None)
        if (
            instances.is_users(owner)
            and not isinstance(owner, tuple)
            and not is_from_library(getattr(real, "__objclass__", None))
        ):
            refuse(f"`{type_name(owner)}.{name}` is not supported inside a compiled function", _THROUGH_CALLBACK)
        if definition := method_of(owner, name):
            return _apply(definition, real, everything, keywords)
        if isinstance(owner, Container | Live) and python_type(owner) in containers.KINDS:
            refuse(f"`{type_name(owner)}.{name}` is not supported", "write it as a loop")
        if isinstance(owner, np.ufunc):
            return _numerically(table.UFUNC_METHODS.get(name), real, everything, keywords)
        if name == "join" and arguments and python_type(owner) in (str, bytes):
            everything[1] = containers.collect(arguments[0])
        if is_static((everything, keywords)) and not isinstance(owner, np.generic):
            return run_static(real, *everything, **keywords)
        if name == "conjugate" and isinstance(owner, Scalar) and len(owner.parts) == 2:
            return number(owner.kind, owner.parts[0], -owner.parts[1])
        if name == "view" and isinstance(owner, Array) and len(everything) + len(keywords) <= 2:
            return _numerically(_view, real, everything, keywords)
        if name in table.METHODS and (isinstance(owner, Array) or is_number(owner)):
            return _numerically(
                lambda x, *a, **k: table.METHODS[name](stages.as_operand(x), *a, **k),
                real,
                everything,
                keywords,
                table.METHODS[name],
            )
        return _numerically(None, real, everything, keywords)

    def imported(self, home: Loaded, name: str, names: Sequence[str], level: int) -> Value:
        """Do what `__import__` does. The module is loaded now, and its name is looked up again on every call."""
        try:
            module = __import__(name, home.namespace, None, names, level)
        except ImportError as error:
            current().inputs.guard(current().inputs.constant(sys.modules).then("key", error.name or name), "absent")
            current().fail(error)
        return current().inputs.read_global(sys.modules, module.__name__)

    def throw(self, error: Value, *cause: Value) -> NoReturn:
        if isinstance(error, type) and issubclass(error, BaseException) and not cause:
            current().fail(run_static(error))
        hosts.call("raise", _raise, [error, *cause], ())
        raise AssertionError

    def on_failure(self, failed: Expr, error: Value, action: Callable[[Value], None]) -> None:
        """Where a check fails, act on its exception: `error`, or what a failure and its values make."""

        def real() -> Value:
            if isinstance(error, Live):
                return error
            failure, values = error
            kinds = failure.kinds or [int] * len(values)
            numbers = [number(k, x if failure.kinds else cast(x, INDEX)) for k, x in zip(kinds, values, strict=True)]
            return hosts.call("try", failure.build, [tuple(numbers)], live_form(object), safe=True)

        branch(failed, lambda: action(real()), lambda: None)


def _require_known_slot(slot: MethodWrapperType) -> None:
    """An extension's own code cannot be tried on examples: it may send a message, or write to a file."""
    home = slot.__objclass__
    if not is_from_library(home) and str(home.__module__).partition(".")[0] not in sys.stdlib_module_names:
        name = name_of(slot.__self__) if slot.__name__ == "__call__" else f"{home.__name__}.{slot.__name__}"
        refuse(f"`{name}` is not supported inside a compiled function", _THROUGH_CALLBACK)


def _wraps(wrapped: Value, wrapper: Value) -> Value:
    instances.assign(wrapper, "__wrapped__", wrapped)
    instances.assign(wrapper, "__name__", current().caller.attribute(wrapped, "__name__"))
    return wrapper


def _raise(error: BaseException, *cause: BaseException | None) -> None:
    if cause:
        raise error from cause[0]
    raise error


def _is_pure(function: Any, arguments: Sequence[Value]) -> bool:
    if function in _PURE:
        return True
    if isinstance(function, BuiltinFunctionType):
        return function.__self__ is math or function.__self__ is sys.modules.get("cmath")
    numeric = isinstance(function, np.ufunc) or (
        isinstance(function, type) and issubclass(function, np.number | np.bool_)
    )
    return numeric and all(map(is_number, arguments)) and not current().errstate


def _apply(
    definition: Definition, function: Any, arguments: Sequence[Value], keywords: dict[str, Value], model: Any = None
) -> Value:
    """Call a definition. `model` has its signature, if it is wrapped."""
    try:
        return definition(*arguments, **keywords)
    except TypeError:
        # Only a mismatch with our own signature is the user's concern; anything else is our fault.
        try:
            inspect.signature(model or definition).bind(*arguments, **keywords)
        except TypeError as error:
            refuse(f"this call of `{name_of(function)}` is not supported: {error}", _THROUGH_CALLBACK)
        raise


def _numerically(
    definition: Definition | None, function: Any, arguments: list[Value], keywords: dict[str, Value], model: Any = None
) -> Value:
    """Call one of a library's functions: by its definition if that serves, and otherwise for real."""

    def call(*values: Value) -> Value:
        def parted(values: Sequence[Value]) -> tuple[tuple[Value, ...], dict[str, Value]]:
            return tuple(values[: len(arguments)]), dict(zip(keywords, values[len(arguments) :], strict=True))

        def native(*arrays: Value) -> Value:
            assert chosen
            moves = _only_moves(model or chosen)
            if not moves and any(isinstance(each, Array) and not is_numeric(each.dtype) for each in arrays):
                refuse(f"`{name_of(function)}` is not supported for this dtype", _THROUGH_CALLBACK)
            dtypes = [each.dtype for each in arrays if isinstance(each, Array) and (model or chosen) in table.TOTALS]
            with current().with_halves(moves or isinstance(function, np.ufunc) or are_totalled(dtypes)):
                return _apply(chosen, function, *parted(arrays), model)

        chosen = draws.native(name_of(function), *parted(values))
        arrays = values if chosen else protocols.as_arrays(values) if definition else None
        chosen = chosen or definition
        if arrays is not None and not (current().errstate and function not in mathematics.FUNCTIONS):
            return library.unless_refused(lambda: distribute(native, *arrays), function, *parted(values))
        result = library.call(function, *parted(values))
        if isinstance(result, Live) and draws.is_generator(result):
            result.extras = draws.state_of(result)
        return result

    values = [containers.collect(x) if builtins.is_iterator(x) else usable(x) for x in (*arguments, *keywords.values())]
    if math.prod(len(alternatives_of(each)) for each in values) > _MOST_COMBINATIONS:
        return library.call(
            function, values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True))
        )
    return distribute(call, *values)


def _only_moves(definition: Definition) -> bool:
    """Whether a definition does no arithmetic of its own, so that it serves any dtype."""
    definition = getattr(definition, "func", definition)
    family = definition.__module__.rpartition(".")[2]
    return family in _MOVING_FAMILIES and definition.__name__ not in ("arange", "linspace", "logspace")


def _view(array: Array, dtype: Value = None) -> Array:
    kind = stages.as_dtype(dtype, array.dtype) if dtype is not np.ndarray else array.dtype
    if kind.itemsize != array.dtype.itemsize or kind.kind == "b" != array.dtype.kind:
        refuse("this view is not supported", "use `astype`")
    return records.view(array, kind)


def _convert(dtype: np.dtype[Any], value: Value = 0) -> Value:
    element_type(dtype)
    if not is_number(value):
        return creation.asarray(value, dtype)[()] if not stages.as_array(value).ndim else creation.asarray(value, dtype)
    scalar = as_scalar(value)
    return number(
        dtype.type, *(stages.adopt(scalar, dtype) if scalar.is_python else stages.convert(scalar.parts, dtype))
    )
