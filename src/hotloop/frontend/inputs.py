"""Reading the caller's objects: arguments, globals, closure cells and attributes, each under a guard."""

from __future__ import annotations

import builtins
import enum
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinFunctionType, EllipsisType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from hotloop.frontend import constants
from hotloop.frontend.builder import current
from hotloop.frontend.values import (
    PYTHON_TYPES,
    Array,
    Dict,
    List,
    Outside,
    Scalar,
    Staged,
    Unusable,
    Value,
    array_buffer,
    as_scalar,
    number,
)
from hotloop.ir.expr import TRUE, ZERO, Expr, Var, all_of, constant, minimum
from hotloop.ir.interface import ArrayInput, Guard, NumberInput, ObjectInput, Source
from hotloop.ir.program import dense_strides
from hotloop.ir.symbolic import LARGEST_EXTENT, Assumptions
from hotloop.ir.types import INDEX, INT32, MEMORY, type_of

MOST_ITEMS = 1024
LARGEST_FIXED_EXTENT = 4
_C_CONTIGUOUS, _F_CONTIGUOUS, _WRITEABLE = 0x1, 0x2, 0x400
_BY_IDENTITY = (
    NoneType, EllipsisType, ModuleType, type, BuiltinFunctionType, np.ufunc, type(np.sum), enum.Enum, type(np.s_),
    type(np.mgrid), type(np.ogrid), type(np.r_), type(np.c_),
)  # fmt: skip
# Their numbers, such as pi, are compiled in rather than passed.
_CONSTANT_MODULES = ("math", "cmath", "numpy")


@dataclass(slots=True, eq=False)
class Bound(Staged):
    """A function with some arguments filled in: a method, or a `functools.partial`."""

    function: Value
    arguments: tuple[Value, ...]
    keywords: dict[str, Value]
    stands_for = MethodType


class Inputs:
    """All that a function has read from outside. The parameters outlive a trace; the guards do not."""

    def __init__(self, shared: bool, assumptions: Assumptions) -> None:
        self.shared, self.assumptions = shared, assumptions
        self.steps: dict[tuple[Source, str], Guard | NumberInput | ArrayInput] = {}
        self.arrays: dict[Expr, tuple[ArrayInput, Array]] = {}
        # All that is read through these becomes a constant.
        self.specialized: set[Source] = set()
        self._constants: dict[int, Source] = {}
        self._values: dict[Source, Value] = {}

    def restart(self) -> None:
        self._values.clear()
        self.arrays.clear()
        self.assumptions.forget_guards()

    def constant(self, thing: object) -> Source:
        return self._constants.setdefault(id(thing), Source("constant", thing))

    def guard(self, source: Source, test: str, expected: Any = None) -> None:
        self.steps.setdefault((source, test), Guard(source, test, expected))

    def read(self, source: Source, thing: Any, name: str) -> Value:
        if source not in self._values:
            # A list that holds itself would otherwise be read without end.
            self._values[source] = self._read(source, thing, name) if source.depth < 64 else _TOO_DEEP
        return self._values[source]

    def read_global(self, namespace: dict[str, Any], name: str) -> Value:
        for scope in (namespace, vars(builtins)):
            source = self.constant(scope).then("key", name)
            if name in scope:
                return self.read(source, scope[name], name)
            self.guard(source, "absent")
        current().fail(NameError(f"name '{name}' is not defined"))

    def read_attribute(self, owner: Any, source: Source, name: str) -> Value:
        in_module = isinstance(owner, ModuleType) and hasattr(owner, name) and name in vars(owner)
        source = self.constant(vars(owner)).then("key", name) if in_module else source.then("attribute", name)
        try:
            thing = getattr(owner, name)
        except AttributeError as error:
            self.guard(source, "absent")
            current().fail(error)
        if in_module and owner.__name__ in _CONSTANT_MODULES and type(thing) in PYTHON_TYPES:
            self.guard(source, "is", thing)
            return thing
        return self.read(source, thing, name)

    def _read(self, source: Source, thing: Any, name: str) -> Value:
        kind = type(thing)
        if kind is np.ndarray and type_of(thing.dtype):
            return self._array(source, thing, name)
        if kind is str or isinstance(thing, np.dtype) or (kind is int and not INDEX.low <= thing <= INDEX.high):
            self.guard(source, "equals", thing)
            return thing
        if kind in PYTHON_TYPES or (isinstance(thing, np.generic) and type_of(thing.dtype)):
            return self._number(source, thing, name)
        if isinstance(thing, _BY_IDENTITY) or (kind is FunctionType and _is_from_numpy(thing)):
            self.guard(source, "is", thing)
            return thing
        self.guard(source, "type", kind)
        if isinstance(thing, np.ndarray | np.generic):
            return _unsupported_array(thing, name)

        def attribute(key: str) -> Value:
            return self.read(source.then("attribute", key), getattr(thing, key), name)

        if kind in (tuple, list, dict) or (isinstance(thing, tuple) and hasattr(thing, "_fields")):
            return self._collection(source, thing, name)
        if kind is slice:
            return slice(*map(attribute, ("start", "stop", "step")))
        if kind is MethodType:
            return Bound(attribute("__func__"), (attribute("__self__"),), {})
        if kind is functools.partial:
            return Bound(*map(attribute, ("func", "args", "keywords")))
        return attribute("__wrapped__") if hasattr(kind, "_is_hotloop_kernel") else Outside(thing, source)

    def _collection(self, source: Source, thing: Any, name: str) -> Value:
        if len(thing) > MOST_ITEMS:
            return Unusable(f"`{name}` has more than {MOST_ITEMS:,} items", "pass it as a NumPy array")
        self.guard(source, "length", len(thing))
        container: List | Dict
        if isinstance(thing, dict):
            for position, key in enumerate(thing):
                self.guard(source.then("keys").then("element", position), "equals", key)
            container = Dict({key: self.read(source.then("key", key), item, name) for key, item in thing.items()})
        else:
            items = [self.read(source.then("element", k), item, name) for k, item in enumerate(thing)]
            if isinstance(thing, tuple):
                return thing._make(items) if hasattr(thing, "_make") else tuple(items)
            container = List(items)
        container.source = source
        return container

    def _declared(self, source: Source, test: str, create: Callable[[], Any]) -> Any:
        if (source, test) not in self.steps:
            self.steps[source, test] = create()
        return self.steps[source, test]

    def reference(self, source: Source) -> Var:
        """Return the memory that stands for the object itself."""
        return self._declared(source, "object", lambda: ObjectInput(source, Var("object", MEMORY))).memory

    def _parameter(self, variable: Var, example: Any) -> Var:
        self.assumptions.declare(variable, example)
        return variable

    def _number(self, source: Source, thing: Any, name: str) -> Value:
        def create() -> NumberInput:
            parts = tuple(self._parameter(Var(name, part.type), part.value) for part in as_scalar(thing).parts)
            return NumberInput(source, type(thing), parts)

        parts = self._declared(source, "number", create).parts
        if constants.is_under(source, self.specialized):
            constants.fix_number(parts)
            return thing
        value = number(type(thing), *map(current().canonical, parts))
        return value if isinstance(value, Scalar) else thing

    def _array(self, source: Source, array: np.ndarray[Any, Any], name: str) -> Array:
        def create() -> ArrayInput:
            memory = Var(name, MEMORY, role="shared" if self.shared else "argument")
            bounds = ZERO, constant(LARGEST_EXTENT)
            shape = [self._parameter(Var(f"{name}_extent{k}", INDEX, *bounds), n) for k, n in enumerate(array.shape)]
            strides = [self._parameter(Var(f"{name}_stride{k}", INDEX), s) for k, s in enumerate(array.strides)]
            flags = self._parameter(Var(f"{name}_flags", INT32), array.flags.num)
            address = self._parameter(Var(f"{name}_address", INDEX), array.__array_interface__["data"][0])
            return ArrayInput(
                source, type(array), array.dtype, memory, tuple(shape), tuple(strides), flags, address, _order_of(array)
            )

        builder, declared = current(), self._declared(source, "array", create)
        if constants.is_under(source, self.specialized):
            data = constants.fix_array(declared, array, name, required=source in self.specialized)
            if data is not None:
                self.guard(source, "holds", (array.shape, array.strides, data))
        if array.ndim > 1 and max(array.shape) > LARGEST_FIXED_EXTENT:
            # The short axis of a long array nearly always counts components, and unrolling it pays.
            for extent, size in zip(declared.shape, array.shape, strict=True):
                if 0 < size <= LARGEST_FIXED_EXTENT:
                    builder.unify(extent, constant(size))
                else:
                    self.assumptions.decide((extent > LARGEST_FIXED_EXTENT) | extent.equals(0))
        shape, order = [builder.canonical(extent) for extent in declared.shape], declared.order
        if any(self.assumptions.decide((declared.flags & bit).differs(0)) for bit in (_C_CONTIGUOUS, _F_CONTIGUOUS)):
            strides = dense_strides(array.itemsize, shape, order)
        else:
            strides = [builder.canonical(stride) for stride in declared.strides]
            for outer, inner in itertools.pairwise(order):
                self.assumptions.decide(abs(strides[outer]) >= abs(strides[inner]))
            if self.assumptions.decide(strides[order[-1]].equals(array.itemsize)):
                strides[order[-1]] = constant(array.itemsize)
        buffer = array_buffer(array.dtype, declared.memory, ZERO, shape, strides)
        value = Array.of(array.dtype, buffer, order, TRUE, (declared.flags & _WRITEABLE).differs(0))
        self.arrays[declared.memory] = declared, value
        return value

    def are_apart(self, written: set[Expr]) -> bool:
        """Guard whether each of the `written` arrays overlaps neither itself nor another."""
        spans = {memory: _span(*pair) for memory, pair in self.arrays.items()}
        conditions = []
        for memory, (low, high, empty, simple) in spans.items():
            if memory in written:
                others = (span for other, span in spans.items() if other is not memory)
                conditions.append(empty | simple & all_of((high <= x) | (y <= low) | none for x, y, none, _ in others))
        return self.assumptions.decide(all_of(conditions))


def _span(declared: ArrayInput, array: Array) -> tuple[Expr, Expr, Expr, Expr]:
    """Return where an array's bytes start and end, whether it is empty, and whether its elements are distinct."""
    size = constant(array.dtype.itemsize)
    if list(array.strides) == dense_strides(array.dtype.itemsize, array.shape, declared.order):
        return declared.address, declared.address + array.size * size, array.size.equals(0), TRUE
    low: Expr = declared.address
    simple = TRUE
    for axis in reversed(declared.order):
        extent, stride = array.shape[axis], array.strides[axis]
        simple &= (abs(stride) >= size) | extent.equals(1)
        low, size = low + minimum(stride, 0) * (extent - 1), size + abs(stride) * (extent - 1)
    return low, low + size, array.size.equals(0), simple


_TOO_DEEP = Unusable("this object is nested too deeply", "pass the numbers or arrays in it instead")


def _order_of(array: np.ndarray[Any, Any]) -> tuple[int, ...]:
    axes = tuple(range(array.ndim))
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return axes if array.flags.c_contiguous else axes[::-1]
    return tuple(sorted(axes, key=lambda axis: -abs(array.strides[axis])))


def _is_from_numpy(function: FunctionType) -> bool:
    return function.__globals__.get("__name__", "").partition(".")[0] in ("numpy", "scipy")


def _unsupported_array(thing: Any, name: str) -> Unusable:
    if type(thing) is np.ndarray or isinstance(thing, np.generic):
        return Unusable(f"`{name}` has the dtype {thing.dtype}, which is not supported", "convert it with `astype`")
    return Unusable(
        f"`{name}` is a {type(thing).__name__}, a subclass of ndarray that may have rules of its own",
        f"pass `np.asarray({name})` if its plain values are all that you need",
    )
