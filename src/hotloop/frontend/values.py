"""The values that the evaluator works on. Anything that is not one of these is an ordinary, static object."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import BuiltinFunctionType
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from hotloop.frontend import halves
from hotloop.frontend.builder import NeedsUnrolling, Region, current, refuse
from hotloop.frontend.lessons import Level, Site
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, any_of, cast, constant, make, product
from hotloop.ir.interface import Source
from hotloop.ir.program import address_of, make_buffer, memory_of, shape_of, strides_of
from hotloop.ir.symbolic import interval
from hotloop.ir.types import BOOL, FLOAT32, FLOAT64, INDEX, INT128, UNSIGNED, Type, type_of

Value = Any
# One number: a single expression, or the real and the imaginary part.
Element = tuple[Expr, ...]
DType = np.dtype[Any]
PYTHON_TYPES: dict[type, Type] = {bool: BOOL, int: INDEX, float: FLOAT64, complex: FLOAT64}
WRAP_IN_PYTHON = "do this step outside the compiled function, and pass in its result"


def is_numeric(dtype: DType) -> bool:
    """Arrays of other dtypes have views, and only NumPy itself can reach their elements."""
    return halves.is_half(dtype) or type_of(dtype) is not None


def element_type(dtype: DType) -> Type:
    type = FLOAT32 if halves.is_half(dtype) and current().takes_halves else type_of(dtype)
    if type is None:
        refuse(f"the dtype {dtype} is not supported here", "use bool, an integer, a float or a complex dtype")
    return type


def stored_parts(dtype: DType, element: Element) -> Element:
    """Return a number as memory holds it."""
    return (halves.to_bits(element[0]),) if halves.is_half(dtype) else element


def loaded_parts(dtype: DType, stored: Element) -> Element:
    return (halves.from_bits(stored[0]),) if halves.is_half(dtype) else stored


def _forward(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    def method(*operands: Value) -> Value:
        from hotloop.frontend.operators import operate  # It needs the classes of this module.

        return operate(function, *(reversed(operands) if reflected else operands))

    return method


class Staged:
    """A value that exists only at run time. Its operators let NumPy's functions be written in plain Python."""

    __slots__ = ()
    __array_ufunc__ = None
    __add__, __radd__ = _forward(operator.add), _forward(operator.add, reflected=True)
    __sub__, __rsub__ = _forward(operator.sub), _forward(operator.sub, reflected=True)
    __mul__, __rmul__ = _forward(operator.mul), _forward(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _forward(operator.truediv, reflected=True)
    __floordiv__, __mod__, __pow__ = _forward(operator.floordiv), _forward(operator.mod), _forward(operator.pow)
    __and__, __or__, __invert__ = _forward(operator.and_), _forward(operator.or_), _forward(operator.invert)
    __lt__, __le__, __gt__, __ge__ = map(_forward, (operator.lt, operator.le, operator.gt, operator.ge))
    __neg__, __abs__, __getitem__ = _forward(operator.neg), _forward(operator.abs), _forward(operator.getitem)
    __iter__ = None

    def __bool__(self) -> bool:
        raise NeedsUnrolling("this value must be known before the function runs", "use a constant", current().at)

    def truth(self) -> Expr:
        """Return what `bool` gives, for a value that is no number, array or `Object`."""
        return TRUE

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        """Return a function that makes the real object at run time, and its arguments."""
        refuse(
            f"this {type_name(self)} cannot leave the compiled function", "use numbers, arrays or containers of them"
        )


@dataclass(slots=True, eq=False)
class Scalar(Staged):
    """A number whose `kind` is a Python or a NumPy scalar type."""

    kind: type
    parts: Element
    # The true value of a Python int that may not fit 64 bits. Only a step inside an expression has one.
    wide: Expr | None = None

    @property
    def expr(self) -> Expr:
        return self.parts[0]

    @property
    def dtype(self) -> DType:
        return np.dtype(self.kind)

    @property
    def is_python(self) -> bool:
        return self.kind in PYTHON_TYPES


class Axis(NamedTuple):
    """An axis of a view: each step along it moves `step` along the buffer's axis `along`, if it has one."""

    extent: Expr
    along: int | None = None
    step: Expr = ONE
    # Orders the axes as their strides do. NumPy lays out results by it.
    rank: float = 0


@dataclass(slots=True, eq=False)
class Array(Staged):
    """A view of a buffer. The buffer of a complex array has one more axis, for the two parts."""

    dtype: DType
    buffer: Expr
    origin: tuple[Expr, ...]
    axes: tuple[Axis, ...]
    # Whether this is the very array that owns or brought the memory, rather than a view of it.
    whole: Expr = FALSE
    writeable: Expr = TRUE

    @classmethod
    def of(cls, dtype: DType, buffer: Expr, order: Sequence[int], whole: Expr, writeable: Expr = TRUE) -> Array:
        axes = tuple(Axis(shape_of(buffer)[k], k, ONE, -order.index(k)) for k in range(len(order)))
        return cls(dtype, buffer, (ZERO,) * len(order), axes, whole, writeable)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> Expr:
        return product(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost in memory."""
        return memory_order([self], self.ndim)

    @property
    def offset(self) -> Expr:
        return address_of(self.buffer, self._indices(self.origin)[0])

    @property
    def strides(self) -> tuple[Expr, ...]:
        strides = strides_of(self.buffer)
        return tuple(ZERO if axis.along is None else strides[axis.along] * axis.step for axis in self.axes)

    def view(self, axes: Sequence[Axis], origin: Sequence[Expr] | None = None) -> Array:
        return Array(self.dtype, self.buffer, tuple(origin or self.origin), tuple(axes), FALSE, self.writeable)

    def restrided(self, shape: Sequence[Expr], strides: Sequence[Expr], order: Sequence[int]) -> Array:
        """Return a view that starts at the same element and has any other strides."""
        buffer = array_buffer(self.dtype, memory_of(self.buffer), self.offset, shape, strides)
        return Array.of(self.dtype, buffer, order, FALSE, self.writeable)

    def position(self, index: Sequence[Expr]) -> list[Expr]:
        """Map an index of the view to one of the buffer."""
        position = list(self.origin)
        for axis, i in zip(self.axes, index, strict=True):
            if axis.along is not None:
                position[axis.along] += i * axis.step
        return position

    def _indices(self, position: Sequence[Expr]) -> list[tuple[Expr, ...]]:
        return [(*position, ZERO), (*position, ONE)] if self.dtype.char in "FD" else [tuple(position)]

    def _native(self, part: Expr) -> Expr:
        return part if self.dtype.isnative else make(ops.BYTESWAP, part)

    def read(self, index: Sequence[Expr]) -> Element:
        element_type(self.dtype)
        parts = (self._native(current().load(self.buffer, at)) for at in self._indices(self.position(index)))
        return loaded_parts(self.dtype, tuple(parts))

    def write(self, index: Sequence[Expr], element: Element, combine: ops.Op | None = None) -> None:
        assert self.dtype.isnative or not combine
        element_type(self.dtype)
        for at, part in zip(self._indices(self.position(index)), stored_parts(self.dtype, element), strict=True):
            current().store(self.buffer, at, self._native(part), combine)


def array_buffer(dtype: DType, memory: Expr, offset: Expr, shape: Sequence[Expr], strides: Sequence[Expr]) -> Expr:
    type = type_of(dtype) or (halves.STORED if halves.is_half(dtype) else UNSIGNED[8])
    if dtype.kind == "c" and is_numeric(dtype):
        shape, strides = (*shape, constant(2)), (*strides, constant(type.size))
    return make_buffer(type, memory, offset, shape, strides)


def memory_order(arrays: Sequence[Array], ndim: int) -> tuple[int, ...]:
    """Return NumPy's "K" order: an axis moves inward only if all operands that have both axes agree."""
    ranks: list[list[float | None]] = [
        [*[None] * (ndim - array.ndim), *(None if x.along is None or x.extent is ONE else x.rank for x in array.axes)]
        for array in arrays
    ]
    inner_first: list[int] = []
    for axis in reversed(range(ndim)):
        place = len(inner_first)
        for earlier in reversed(range(place)):
            pairs = [(each[axis], each[inner_first[earlier]]) for each in ranks]
            votes = [a < b for a, b in pairs if a is not None and b is not None]
            if votes and not all(votes):
                break
            place = earlier if votes else place
        inner_first.insert(place, axis)
    return tuple(reversed(inner_first))


@dataclass(slots=True, eq=False)
class Mixed(Staged):
    """One of several values of different types. Exactly one of the conditions holds."""

    alternatives: list[tuple[Expr, Value]]


def alternatives_of(value: Value) -> list[tuple[Expr, Value]]:
    return value.alternatives if isinstance(value, Mixed) else [(TRUE, value)]


@dataclass(slots=True, eq=False)
class Unusable:
    """Something that cannot be compiled, which is an error only if the function goes on to use it."""

    problem: str
    remedy: str


def usable(value: Value) -> Value:
    if isinstance(value, Unusable):
        raise NeedsUnrolling(value.problem, value.remedy, current().at)
    return value


class Object(Staged):
    """A value other than a number or a numeric array. Its operators are its methods."""

    __slots__ = ()
    stands_for: type


@dataclass(slots=True, eq=False)
class Native(Staged):
    """A function of staged values."""

    function: Callable[..., Value]
    stands_for = BuiltinFunctionType


class Outside(Object):
    """An object of the caller's whose type is guarded. Its attributes are read afresh on every call."""

    __slots__ = ("example", "source", "stands_for")

    def __init__(self, example: Any, source: Source) -> None:
        self.example, self.source, self.stands_for = example, source, type(example)


class _Unbound:
    """The value of a variable that has not been assigned."""


UNBOUND = _Unbound()


def bound(value: Value, error: Exception) -> Value:
    """Return a variable's value, and raise `error` where it has none."""
    if value is UNBOUND:
        current().fail(error)
    if isinstance(value, Mixed) and any(each is UNBOUND for _, each in value.alternatives):
        given = [pair for pair in value.alternatives if pair[1] is not UNBOUND]
        current().check(any_of(condition for condition, _ in given), type(error), *error.args)
        return given[0][1] if len(given) == 1 else Mixed(given)
    return value


class Composite:
    """A value made of others. Two of one class and layout are merged part by part."""

    __slots__ = ()

    @property
    def layout(self) -> Hashable:
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Value, ...]:
        raise NotImplementedError

    def merged(self, parts: tuple[Value, ...], originals: Sequence[Self]) -> Value:
        raise NotImplementedError


class Snapshot(NamedTuple):
    owner: Mutable
    layout: Hashable
    parts: tuple[Value, ...]


class Mutable(Composite):
    """An object that exists only while compiling. Branches and loops merge its parts as they do variables."""

    region: Region
    sites: tuple[Site, ...] = ()
    # Where it came from, if it is the caller's.
    source: Source | None = None
    # A merge has copied it, so a change through either name would be lost to the other.
    frozen = False
    # What serves once its layout changes at run time.
    roomier = Level.LIVE
    # Whether a branch passes on its parts. Selected, they would make each pass of a loop wait for the last one's tests.
    is_growing = False

    def born(self, *sites: Site) -> Self:
        self.region, self.sites = current().region, sites
        return self

    @property
    def may_be_callers(self) -> bool:
        return bool(self.source) or any(isinstance(site, Source) for site in self.sites)

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        raise NotImplementedError

    def blank(self) -> Self:
        return type(self)()

    def snapshot(self) -> Snapshot:
        return Snapshot(self, self.layout, self.parts)

    def merged(self, parts: tuple[Value, ...], originals: Sequence[Self]) -> Value:
        copy = self.blank().born(*dict.fromkeys(site for each in originals for site in each.sites))
        copy.restore(self.layout, parts)
        for each in (copy, *originals):
            each.frozen = True
        return copy

    def before_change(self) -> None:
        builder = current()
        if self.source or not (self.sites or isinstance(self, Cell)):
            self.outgrow(Level.LIVE)
        if self.frozen:
            self.outgrow(self.roomier)
        if self.region.home is not builder.region and id(self) not in builder.region.before:
            builder.region.before[id(self)] = self.snapshot()
        for catch in builder.catching:
            catch.changed.append((self, catch.caught if builder.loop_depth == catch.loop_depth else -1))

    def change(self, layout: Hashable, parts: tuple[Value, ...]) -> None:
        self.before_change()
        self.restore(layout, parts)

    def outgrow(self, level: Level) -> NoReturn:
        """Give up on keeping this as it is: unroll the loop around it, or trace again with it at `level`."""
        if self.source or not current().may_unroll:
            current().lessons.require(self.sites, level)
        raise NeedsUnrolling(
            f"this {type_name(self)} cannot change here, in a loop or branch that is decided at run time",
            "keep only numbers, strings, arrays and containers of them in it, or change it before the loop",
            current().at,
        )


class Cell(Mutable):
    """A variable that functions other than its own can assign."""

    stands_for = type("variable", (), {})
    value: Value = UNBOUND

    @property
    def layout(self) -> Hashable:
        return None

    @property
    def parts(self) -> tuple[Value, ...]:
        return (self.value,)

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        (self.value,) = parts


class Container(Mutable):
    """A list or dict whose length and keys are known while compiling."""


class List(Container, list[Value]):
    stands_for, roomier = list, Level.PACKED

    @property
    def layout(self) -> Hashable:
        return len(self)

    @property
    def parts(self) -> tuple[Value, ...]:
        return tuple(self)

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        self[:] = parts


class Dict(Container, dict[Any, Value]):
    stands_for, roomier = dict, Level.PACKED

    @property
    def layout(self) -> Hashable:
        return tuple(self)

    @property
    def parts(self) -> tuple[Value, ...]:
        return tuple(self.values())

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        self.clear()
        self.update(zip(layout, parts, strict=True))


def new_container(items: list[Value] | dict[Any, Value]) -> Value:
    """Make a list or dict, in the way that earlier traces found to be needed for those made here."""
    builder, container = current(), List(items) if isinstance(items, list) else Dict(items)
    site = builder.at, container.stands_for
    spread = builder.lessons.level(site) in (Level.SPREAD, Level.PINNED)
    return container.born(site) if spread else builder.caller.rehouse(container.born(site))


def is_number(value: Value) -> bool:
    return (
        isinstance(value, Scalar)
        or type(value) in PYTHON_TYPES
        or (isinstance(value, np.generic) and is_numeric(value.dtype))
    )


def as_scalar(value: Value) -> Scalar:
    """Return a number, static or not, as a staged one."""
    if isinstance(value, Scalar):
        return value
    kind = type(value)
    element = PYTHON_TYPES.get(kind) or element_type(np.dtype(kind))
    if kind is int and not INDEX.low <= value <= INDEX.high:
        if not INT128.low <= value <= INT128.high:
            refuse("an integer past 128 bits cannot meet a value that is computed at run time", "write it as a float")
        return Scalar(int, (constant(value),), constant(value, INT128))
    parts = (value.real, value.imag) if isinstance(value, complex | np.complexfloating) else (value,)
    return Scalar(kind, tuple(constant(part, element) for part in parts))


def number(kind: type, *parts: Expr) -> Value:
    """Return a number of `kind`, which is static if its parts are."""
    if all(part.is_constant for part in parts):
        return kind(complex(parts[0].value, parts[1].value) if len(parts) == 2 else parts[0].value)
    return Scalar(kind, parts)


def narrow(value: Value) -> Value:
    """End an expression's 128-bit steps."""
    if not isinstance(value, Scalar) or value.wide is None:
        return value
    message = "a Python int needs more than 64 bits, which is the most that hotloop keeps in a variable"
    current().limit(current().fits(value.wide), message)
    return number(int, value.expr)


def is_integer(value: Value) -> bool:
    if isinstance(value, Array):
        return value.ndim == 0 and value.dtype.kind in "iu"
    return is_number(value) and (as_scalar(value).kind is bool or as_scalar(value).dtype.kind in "iu")


def as_index(value: Value, booleans: tuple[type, ...] = (bool,)) -> Expr:
    """Return what `operator.index` would, if it took just these types of Boolean."""
    kind = python_type(value)
    if not (kind in booleans if kind in (bool, np.bool_) else is_integer(value)):
        if isinstance(value, Mixed):
            from hotloop.frontend.control import distribute  # It needs the classes of this module.

            return as_index(distribute(lambda each: number(int, as_index(each, booleans)), value))
        current().fail(TypeError(f"'{type_name(value)}' object cannot be interpreted as an integer"))
    given = value.read(())[0] if isinstance(value, Array) else as_scalar(narrow(as_scalar(value))).expr
    if given.type is UNSIGNED[64] and interval(given)[1] > INDEX.high:
        current().limit(given <= INDEX.high, "this integer does not fit 64 bits with a sign")
    return cast(given, INDEX)


def static(value: Value, what: str) -> Any:
    """Return a value as a plain object, compiling again whenever it differs."""
    if isinstance(value, Scalar):
        return number(value.kind, *(constant(current().fix(part, what), part.type) for part in value.parts))
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return tuple(static(item, what) for item in value)
    if not is_static(value):
        raise NeedsUnrolling(f"{what} must be known before the function runs", "use a constant", current().at)
    return value


def is_static(value: Value) -> bool:
    if isinstance(value, Staged | Unusable):
        return False
    if isinstance(value, slice):
        return is_static((value.start, value.stop, value.step))
    if isinstance(value, tuple | list | dict):
        return all(map(is_static, value.values() if isinstance(value, dict) else value))
    return True


def python_type(value: Value) -> type:
    """Return what `type(value)` would be in the plain function."""
    if isinstance(value, Scalar):
        return value.kind
    if isinstance(value, Staged | Mutable):
        return np.ndarray if isinstance(value, Array) else getattr(value, "stands_for", type(value))
    return type(value)


def type_name(value: Value) -> str:
    if isinstance(value, Mixed):
        return " or ".join(dict.fromkeys(type_name(each) for _, each in value.alternatives))
    kind = python_type(value)
    return f"numpy.{kind.__name__}" if kind.__module__ == "numpy" else kind.__name__
