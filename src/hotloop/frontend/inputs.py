"""Reading the caller's objects: arguments, globals, closure cells and attributes, each under a guard."""

from __future__ import annotations

import builtins
import enum
import functools
import itertools
import types
from collections.abc import Callable
from dataclasses import replace
from inspect import isroutine
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from hotloop.frontend import constants, layouts, nans
from hotloop.frontend.builder import current
from hotloop.frontend.iteration import make_range
from hotloop.frontend.lessons import Level
from hotloop.frontend.methods import PLACEHOLDER, Bound, Method
from hotloop.frontend.objects import draws, hosts, text
from hotloop.frontend.objects.forms import (
    CONSTANTS,
    NOTHING,
    SEQUENCES,
    Admits,
    Form,
    Live,
    fingerprint,
    forms_of,
    is_from_library,
    is_plain_dtype,
    is_plain_tuple,
    survey,
)
from hotloop.frontend.objects.lists import Packed
from hotloop.frontend.objects.records import Records
from hotloop.frontend.values import (
    PYTHON_TYPES,
    UNBOUND,
    Array,
    Cell,
    Dict,
    List,
    Mutable,
    Outside,
    Scalar,
    Unusable,
    Value,
    as_scalar,
    bound,
    is_number,
    loaded_parts,
    narrow,
    number,
    stored_parts,
)
from hotloop.ir.expr import ZERO, Expr, Var, all_of, constant
from hotloop.ir.interface import ArrayInput, Guard, NumberInput, ObjectInput, Source
from hotloop.ir.symbolic import LARGEST_EXTENT, Assumptions
from hotloop.ir.types import INDEX, INT32, MEMORY
from hotloop.options import Options

MOST_ITEMS = 1024
_LONGEST_STRING, _LONGEST_LIST, _LARGEST_DICT = 32, 16, 64
# From Python 3.15 on.
_LAZY_IMPORT = getattr(types, "LazyImportType", ())
_BY_IDENTITY = (
    type(PLACEHOLDER),
    *CONSTANTS,
    *map(type, (np.s_, np.mgrid, np.ogrid, np.r_, np.c_)),
    MethodDescriptorType,
    WrapperDescriptorType,
)
_DEEPEST = 160
_NOT_OWNERS = (NoneType, ModuleType, type, np.ufunc)
# Their numbers, such as pi, are compiled in rather than passed.
_CONSTANT_MODULES = ("math", "cmath", "numpy")


class Inputs:
    """All that a function has read from outside. The parameters outlive a trace; the guards do not."""

    # Whether all the paths to one array give one value.
    merges = False

    def __init__(self, shared: bool, options: Options) -> None:
        self.shared, self.nan_to_zero, self.device = shared, options.nan_to_zero, options.device
        self.assumptions = Assumptions(options.math, options.target)
        self.assumptions.latest_version = options.version
        self.is_callback = options.callback is not None
        self.assumptions.exported, self.assumptions.general = options.exported, options.general
        self.steps: dict[tuple[Source, Any], Guard | NumberInput | ArrayInput | ObjectInput] = {}
        # All that is read through these becomes a constant.
        self.specialized: set[Source] = set()
        self._constants: dict[int, Source] = {}
        # These hold on to their addresses.
        self._copies: list[object] = []
        self.restart()

    def restart(self) -> None:
        self.assumptions.forget_guards()
        self.arrays: dict[Expr, tuple[ArrayInput, Array]] = {}
        self.values: dict[Source, Value] = {}
        # The sources of each string that was compiled in, by its id.
        self.strings: dict[int, tuple[Source, ...]] = {}
        # The objects that could change, by their type and id, and the types of those that the function does change.
        self._objects: dict[type, dict[int, Source]] = {}
        self.changed_kinds: set[type] = set()
        self._assigned: dict[Source, Cell] = {}
        self._lent: dict[Source, None] = {}

    def finish(self) -> None:
        """What was read once at the start stays true only if no other name for the same object changes it."""
        lessons = current().lessons
        for source in self._lent:
            if any(child in self.values for child in source.children.values()):
                lessons.require((source,), Level.LIVE)
        for kind, found in self._objects.items():
            sources = list(found.values()) if kind in self.changed_kinds else []
            if kind in lessons.nested_kinds:
                lessons.require(tuple(sources), Level.LIVE)
            for one, other in itertools.combinations(sources, 2):
                self.steps.setdefault((one, other), Guard(one, "apart", other))
        read = {source: False for source, test in self.steps if test == "absent"}
        read.update((source, isinstance(value, Mutable)) for source, value in self.values.items())
        if lessons.watched is not None and not read.keys() <= lessons.watched.keys():
            lessons.watched.update(read)
            lessons.outdated = True

    def constant(self, thing: object) -> Source:
        return self._constants.setdefault(id(thing), Source("constant", thing))

    def source_of(self, value: Value) -> Source:
        return value.source if isinstance(value, Outside) else self.constant(value)

    def guard(self, source: Source, test: str, expected: Any = None) -> None:
        self.steps.setdefault((source, test), Guard(source, test, expected))

    def read(self, source: Source, thing: Any, name: str) -> Value:
        if source in self._assigned:
            return bound(self._assigned[source].value, NameError(f"name '{name}' is not defined"))
        if source not in self.values:
            self.values[source] = self._read(source, thing, name) if source.depth < _DEEPEST else _TOO_DEEP
        return self.values[source]

    def read_global(self, namespace: dict[str, Any], name: str) -> Value:
        for scope in (namespace, vars(builtins)):
            source = self.constant(scope).then("key", name)
            if isinstance(scope.get(name), _LAZY_IMPORT):
                # Only Python's own look-up does the import and puts its result in place.
                eval(name, scope)
            if name in scope or source in self._assigned:
                return self.read(source, scope.get(name), name)
            self.guard(source, "absent")
        current().fail(NameError(f"name '{name}' is not defined"))

    def _write(self, source: Source, old: Any, value: Value, function: Any, *owner: Value) -> None:
        """Assign at once, and keep the value in a variable for the reads that follow."""
        if source not in self._assigned:
            cell = Cell()
            cell.region, cell.sites = current().root, tuple(x.source for x in owner if isinstance(x, Outside))
            if old is UNBOUND:
                self.guard(source, "absent")
            else:
                cell.value = self.read(source, old, str(source.key))
            self._assigned[source] = cell
        if self._assigned[source].value is not (value := narrow(value)):
            value = nans.without_nans(value) if self.nan_to_zero else value
            forms_of(value)
            hosts.call(f"assign {source.key}", function, [*owner, value], NOTHING, safe=True)
            self._assigned[source].change(None, (value,))

    def write_global(self, namespace: dict[str, Any], name: str, value: Value) -> None:
        source, function = self.constant(namespace).then("key", name), functools.partial(namespace.__setitem__, name)
        self._write(source, namespace.get(name, UNBOUND), value, function)

    def write_attribute(self, owner: Outside, name: str, value: Value) -> None:
        self.changed_kinds.add(owner.stands_for)
        old = getattr(owner.example, name, UNBOUND)
        self._write(owner.source.then("attribute", name), old, value, object.__setattr__, owner, name)

    def first_source(self, source: Source, thing: Any) -> Source:
        """Return one source for all the paths to an object, so that each sees what is assigned through the others."""
        first = self._objects.setdefault(type(thing), {}).setdefault(id(thing), source)
        if first is not source:
            self.guard(source, "same", first)
        return first

    def read_cell(self, source: Source, cell: CellType, name: str) -> Value:
        contents, thing = self.first_source(source, cell).then("contents"), _contents(cell)
        if thing is UNBOUND and contents not in self._assigned:
            self.guard(contents, "absent")
            current().fail(NameError(f"cannot access free variable '{name}' where it is not associated with a value"))
        return self.read(contents, thing, name)

    def write_cell(self, source: Source, cell: CellType, value: Value) -> None:
        self.changed_kinds.add(CellType)
        contents = self.first_source(source, cell).then("contents")
        owner = Live(CellType, self.reference(source), source)
        self._write(contents, _contents(cell), value, setattr, owner, "cell_contents")

    def lend(self, owner: Outside) -> None:
        """Note that a library is given one of its own objects, which it may change."""
        if is_from_library(owner.stands_for):
            self._lent[owner.source] = None
            self._guard_fingerprint(owner.source, owner.example)

    def _guard_fingerprint(self, source: Source, thing: Any) -> None:
        if expected := fingerprint(thing):
            self.guard(source, "satisfies", lambda other: fingerprint(other) == expected)

    def has_attribute(self, owner: Any, source: Source, name: str) -> Value:
        source = source.then("attribute", name)
        if source in self._assigned:
            return number(bool, ~hosts.split(self._assigned[source].value, lambda each: each is not UNBOUND)[0])
        self.guard(source, *(("type", type(getattr(owner, name))) if hasattr(owner, name) else ("absent",)))
        return hasattr(owner, name)

    def read_attribute(self, owner: Any, source: Source, name: str) -> Value:
        in_module = isinstance(owner, ModuleType) and hasattr(owner, name) and name in vars(owner)
        source = self.constant(vars(owner)).then("key", name) if in_module else source.then("attribute", name)
        if source in self._assigned:
            return bound(self._assigned[source].value, AttributeError(f"the object has no attribute '{name}'"))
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
        kind, level = type(thing), current().lessons.level(source)
        if kind in (np.ndarray, np.memmap, np.recarray) and is_plain_dtype(thing.dtype):
            if self.merges and (first := self.first_source(source, thing)) is not source:
                return self.values[first]
            array = self._array(source, thing, name)
            return Records(array, np.recarray) if kind is np.recarray else array
        is_short = kind is str and len(thing) <= _LONGEST_STRING and level is not Level.LIVE
        if is_short or isinstance(thing, np.dtype) or (kind is int and not INDEX.low <= thing <= INDEX.high):
            self.guard(source, "equals", thing)
            self.strings[id(thing)] = (*self.strings.get(id(thing), ()), source)
            return thing
        if is_number(thing):
            return self._number(source, thing, name)
        has_function = kind is MethodType or hasattr(kind, "_is_hotloop_method")
        is_method = has_function or (kind is BuiltinFunctionType and not isinstance(thing.__self__, _NOT_OWNERS))
        if not is_method and (isinstance(thing, _BY_IDENTITY) or (isroutine(thing) and current().caller.knows(thing))):
            # A built-in class or ufunc gives a new method each time.
            is_bound = isinstance(thing, BuiltinFunctionType) and isinstance(thing.__self__, type | np.ufunc)
            self.guard(source, "equals" if is_bound else "is", thing)
            return thing
        self.guard(source, "type", kind)
        if isinstance(thing, np.ndarray):
            return _unsupported_array(thing, name)
        if is_method or kind in (slice, range, functools.partial):
            return self._from_parts(source, thing, name)
        if hasattr(kind, "_is_hotloop_kernel"):
            return self._kernel(source, thing, name)
        if hasattr(kind, "_is_hotloop_array"):
            return self._device_array(source, thing, name)
        if kind is FunctionType:
            return Outside(thing, source)
        if is_plain_tuple(thing) and len(thing) <= MOST_ITEMS:
            return self._collection(source, thing, name)
        first = self.first_source(source, thing)
        if first is source:
            return self._object(source, thing, name, level)
        if first not in self.values:
            # It holds itself, and is still being read.
            current().lessons.require((first,), Level.LIVE)
        return self.values.get(first, _TOO_DEEP)

    def _part(self, source: Source, thing: Any, name: str, key: str) -> Value:
        return self.read(source.then("attribute", key), getattr(thing, key), name)

    def _from_parts(self, source: Source, thing: Any, name: str) -> Value:
        """Read one of Python's objects whose attributes are all that there is to it."""
        kind, part = type(thing), functools.partial(self._part, source, thing, name)
        if kind in (slice, range):
            return (slice if kind is slice else make_range)(*map(part, ("start", "stop", "step")))
        if kind is functools.partial:
            return Bound(*map(part, ("func", "args", "keywords")))
        if kind is not BuiltinFunctionType:
            return Bound(part("__func__"), (part("__self__"),), {})
        self.guard(source.then("attribute", "__name__"), "equals", thing.__name__)
        return Method(part("__self__"), thing.__name__)

    def _kernel(self, source: Source, kernel: Any, name: str) -> Value:
        self.guard(source.then("attribute", "_options"), "equals", options := kernel._options)
        # Inlined, it would lose what its own options promise.
        is_apart = options.nan_to_zero or (options.math == "strict" and not self.assumptions.strict)
        if is_apart or (options.keeps_device and options.device != self.device):
            return Outside(kernel, source)
        function = self._part(source, kernel, name, "__wrapped__")
        is_ufunc = hasattr(type(kernel), "_is_hotloop_ufunc")
        return replace(function, ufunc=Outside(kernel, source)) if is_ufunc else function

    def _device_array(self, source: Source, array: Any, name: str) -> Value:
        if not self.assumptions.device:
            return Unusable(f"`{name}` is on {array.device}", "give `jit` that `device`, or pass `np.asarray` of it")
        key = "_filled_shadow" if constants.is_under(source, self.specialized) else "_shadow"
        self.specialized.update([source.then("attribute", key)] * (source in self.specialized))
        return self._part(source, array, name, key)

    def _object(self, source: Source, thing: Any, name: str, level: Level) -> Value:
        kind = type(thing)
        if kind in (list, dict) and level is not Level.LIVE:
            most = MOST_ITEMS if level is Level.PINNED else _LONGEST_LIST if kind is list else _LARGEST_DICT
            has_plain_keys = kind is list or all(type(key) in (str, int) or isinstance(key, enum.Enum) for key in thing)
            if len(thing) <= most and has_plain_keys and level is not Level.PACKED:
                return self._collection(source, thing, name)
            if kind is list and (packed := self._packed(source, thing)):
                return packed[0]
        is_container = kind in SEQUENCES or (isinstance(thing, dict) and is_from_library(kind))
        if level is not Level.LIVE and not is_container and not isinstance(thing, str | bytes | np.generic):
            return Outside(thing, source)
        (form,) = survey(thing, source)
        live = Live(kind, self.reference(source), form.detail)
        if is_from_library(kind) and not is_container:
            self._guard_fingerprint(source, thing)
        else:
            self.guard(source, "satisfies", Admits(source, current().lessons))
        with current().at_start():
            if kind in (str, bytes):
                live.extras = text.codes_of(live, kind)
            elif draws.is_generator(live):
                live.extras = draws.state_of(live)
        return live

    def _packed(self, source: Source, items: list[Any]) -> list[Packed]:
        """Copy a list of numbers of one type to an array, on every call."""
        kinds = set(map(type, items))
        if len(kinds) != 1 or not is_number(items[0]):
            return []
        dtype = np.dtype(type(items[0]))
        self.guard(source, "satisfies", lambda other: set(map(type, other)) == kinds)
        with current().at_start():
            arguments = Live(list, self.reference(source), source), dtype
            column = hosts.call("array", np.array, arguments, (Form("array", (dtype, 1), (0,)),))
            packed = Packed.of(source, type(items[0]), column)
        packed.source = source
        return [packed]

    def _collection(self, source: Source, thing: Any, name: str) -> Value:
        self.guard(source, "length", len(thing))
        container: List | Dict
        if isinstance(thing, dict):
            for position, key in enumerate(thing):
                self.guard(source.then("keys").then("element", position), "equals", key)
            container = Dict({key: self.read(source.then("key", key), item, name) for key, item in thing.items()})
        else:
            items = [self.read(source.then("element", k), item, name) for k, item in enumerate(thing)]
            if isinstance(thing, tuple):
                return tuple.__new__(type(thing), items)
            container = List(items)
        container.source, container.sites, container.region = source, (source,), current().root
        return container

    def _declared(self, source: Source, test: str, create: Callable[[], Any]) -> Any:
        if (source, test) not in self.steps:
            self.steps[source, test] = create()
        return self.steps[source, test]

    def reference(self, source: Source) -> Var:
        """Return the memory that stands for the object itself."""
        declared: ObjectInput = self._declared(source, "object", lambda: ObjectInput(source, Var("object", MEMORY)))
        return declared.memory

    def _parameter(self, variable: Var, example: Any) -> Var:
        self.assumptions.declare(variable, example)
        return variable

    def _number(self, source: Source, thing: Any, name: str) -> Value:
        dtype = np.dtype(type(thing))
        stored = stored_parts(dtype, as_scalar(thing).parts)

        def create() -> NumberInput:
            parts = tuple(self._parameter(Var(name, part.type), part.value) for part in stored)
            return NumberInput(source, type(thing), parts)

        parts = self._declared(source, "number", create).parts
        if constants.is_under(source, self.specialized):
            constants.fix_number(parts)
            return thing
        value = number(type(thing), *loaded_parts(dtype, tuple(map(current().canonical, parts))))
        return value if isinstance(value, Scalar) else thing

    def _array(self, source: Source, array: np.ndarray[Any, Any], name: str) -> Array:
        layout: Any = self.assumptions.exported if source.is_given else ""

        def create() -> ArrayInput:
            nonlocal array
            order = layouts.order_of(array)
            if layout:
                # Of an exported call's example, only the extents count. It overlaps nothing.
                array, order = np.array(array, order=layout), tuple(range(array.ndim))[:: -1 if layout == "F" else 1]
            memory = Var(name, MEMORY, role="shared" if self.shared else "argument")
            bounds = ZERO, constant(LARGEST_EXTENT)
            shape = [self._parameter(Var(f"{name}_extent{k}", INDEX, *bounds), n) for k, n in enumerate(array.shape)]
            strides = [self._parameter(Var(f"{name}_stride{k}", INDEX), s) for k, s in enumerate(array.strides)]
            flags = self._parameter(Var(f"{name}_flags", INT32), array.flags.num)
            address = self._parameter(Var(f"{name}_address", INDEX), array.__array_interface__["data"][0])
            self._copies += [array] * bool(layout)
            return ArrayInput(source, type(array), array.dtype, memory, (*shape,), (*strides,), flags, address, order)

        declared = self._declared(source, "array", create)
        if constants.is_under(source, self.specialized):
            array = np.asarray(array, order=layout or None)
            data = constants.fix_array(declared, array, name, required=source in self.specialized)
            if data is not None:
                self.guard(source, "holds", (array.shape, array.strides, data))
        value = layouts.array_of(declared, array, is_dense=bool(layout))
        self.arrays[declared.memory] = declared, value
        return value

    def are_apart(self, written: set[Expr]) -> bool:
        """Guard whether each of the `written` arrays overlaps neither itself nor another."""
        spans = {memory: layouts.span(*pair) for memory, pair in self.arrays.items()}
        conditions = []
        for memory, (low, high, empty, simple) in spans.items():
            if memory in written:
                others = (span for other, span in spans.items() if other is not memory)
                conditions.append(empty | simple & all_of((high <= x) | (y <= low) | none for x, y, none, _ in others))
        return self.assumptions.decide(all_of(conditions))


_TOO_DEEP = Unusable("this object is nested too deeply", "pass the numbers or arrays in it instead")


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _unsupported_array(thing: Any, name: str) -> Unusable:
    if type(thing) is np.ndarray:
        return Unusable(f"`{name}` has the dtype {thing.dtype}, which is not supported", "convert it with `astype`")
    return Unusable(
        f"`{name}` is a {type(thing).__name__}, a subclass of ndarray that may have rules of its own",
        f"pass `np.asarray({name})` if its plain values are all that you need",
    )
