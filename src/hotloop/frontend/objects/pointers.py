"""Addresses, and the values of ctypes and cffi that hold one."""

import ctypes
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import shapes, stages
from hotloop.frontend.objects import hosts
from hotloop.frontend.values import (
    Array,
    Composite,
    Native,
    Outside,
    Staged,
    Value,
    as_index,
    as_scalar,
    is_integer,
    is_number,
    is_static,
    number,
    python_type,
    type_name,
)
from hotloop.ir.aliases import role
from hotloop.ir.expr import TRUE, ZERO, Expr, cast
from hotloop.ir.program import ADDRESS_OF, OBJECT_OF, WORD_AT, memory_of
from hotloop.ir.types import BOOL, FLOAT64, INDEX

THROUGH_CALLBACK = "make this call through `hotloop.callback`"
# A ctypes object has the address of its contents here. A cffi object has its type, and then its address.
_CONTENTS = object.__basicsize__
_CFFI_ADDRESS = _CONTENTS + 8
_C_DATA = ctypes.c_int.__mro__[-2]


@dataclass(slots=True, eq=False)
class Pointer(Staged, Composite):
    """`example` is a pointer of the same type, with which ctypes or cffi can be asked what it would accept."""

    address: Value
    example: Any

    @property
    def stands_for(self) -> type:
        return type(self.example)

    @property
    def layout(self) -> Hashable:
        return id(cffi().typeof(self.example) if is_cdata(self.example) else type(self.example))

    @property
    def parts(self) -> tuple[Value, ...]:
        return (self.address,)

    def merged(self, parts: tuple[Value, ...], originals: Sequence[Self]) -> Value:
        return Pointer(parts[0], self.example)

    def truth(self) -> Expr:
        return as_index(self.address).differs(0)


@dataclass(slots=True, eq=False)
class Variable(Staged):
    """A `c_double` or the like that is made inside the function."""

    stands_for: type
    storage: Array

    def truth(self) -> Expr:
        return stages.convert(self.storage.read(()), np.dtype(bool))[0]


@dataclass(slots=True, eq=False)
class ArrayInterface(Staged):
    """An array's `ctypes`."""

    array: Array
    stands_for = type(np.empty(0).ctypes)

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return getattr, (self.array, "ctypes")


@functools.cache
def cffi() -> Any:
    return sys.modules["_cffi_backend"].FFI()


def is_cdata(thing: object) -> bool:
    return "_cffi_backend" in sys.modules and isinstance(thing, cffi().CData)


def dtype_of(kind: Any) -> np.dtype[Any] | None:
    """Return the dtype of one of ctypes' plain number types."""
    is_plain = isinstance(kind, type) and kind.__base__ is ctypes._SimpleCData and kind.__module__ == "ctypes"
    return np.dtype(kind._type_) if is_plain and kind._type_ in "?bBhHiIlLqQfd" else None


def object_address(value: Value) -> Expr:
    inputs = current().inputs
    return hosts.built_in(OBJECT_OF, inputs.reference(inputs.source_of(value)))


def contents_of(value: Outside) -> Expr:
    """Return the address of a ctypes object's contents."""
    assert int.from_bytes(ctypes.string_at(id(value.example) + _CONTENTS, 8), "little") == ctypes.addressof(
        value.example
    )
    return hosts.built_in(WORD_AT, object_address(value) + _CONTENTS)


def held_by(value: Outside) -> Expr:
    """Return the address that a pointer of the caller's holds at this moment."""
    if not is_cdata(value.example):
        return (
            contents_of(value)
            if isinstance(value.example, ctypes.Array)
            else hosts.built_in(WORD_AT, contents_of(value))
        )
    kind, inputs = cffi().typeof(value.example), current().inputs
    if kind.kind not in ("pointer", "array", "function"):
        refuse(f"a cdata '{kind.cname}' is not supported", THROUGH_CALLBACK)
    found = int.from_bytes(ctypes.string_at(id(value.example) + _CFFI_ADDRESS, 8), "little")
    assert found == int(cffi().cast("uintptr_t", value.example))
    inputs.guard(value.source, "satisfies", lambda other: cffi().typeof(other) is kind)
    return hosts.built_in(WORD_AT, object_address(value) + _CFFI_ADDRESS)


def address_of(array: Array) -> Expr:
    start = hosts.built_in(ADDRESS_OF, memory := memory_of(array.buffer))
    current().addresses.append((start, memory, current().region))
    return start + array.offset


def kept_alive(addresses: Sequence[Expr]) -> list[Expr]:
    """Return the memories that a call of C may reach. It may have kept an address from an earlier call."""
    builder = current()
    visible = {start: memory for start, memory, region in builder.addresses if region.home.is_open}
    if any(
        role(memory) not in ("argument", "shared") for start, memory, _ in builder.addresses if start not in visible
    ):
        for each in addresses:
            if not (each.variables <= builder.assumptions.inputs or any(x.name == "address" for x in each.variables)):
                problem = "this address may have been taken in a branch or a loop, so its array cannot be kept alive"
                refuse(problem, "choose the array there, and take its address where it is passed")
    return list(dict.fromkeys(visible.values()))


def as_pointer(value: Value) -> tuple[Expr, Any] | None:
    """Return the address that a value is passed as, and an example of the value."""
    if value is None:
        return ZERO, None
    if is_integer(value) and not isinstance(value, Array):
        return as_index(value), python_type(value)(0)
    if isinstance(value, Pointer):
        return as_index(value.address), value.example
    if isinstance(value, ArrayInterface):
        return address_of(value.array), np.empty(0).ctypes
    if type(value) is bytes:
        return object_address(value) + (bytes.__basicsize__ - 1), value
    holds_one = ctypes._Pointer, ctypes.c_void_p, ctypes.c_char_p, ctypes.Array, ctypes._CFuncPtr  # type: ignore[attr-defined]
    if isinstance(value, Outside) and (is_cdata(value.example) or isinstance(value.example, holds_one)):
        return held_by(value), value.example
    return None


def reference_to(value: Value, maker: Callable[[Any], Any] = ctypes.byref) -> Pointer:
    if isinstance(value, Variable):
        return Pointer(number(int, address_of(value.storage)), maker(value.stands_for()))
    if isinstance(value, Outside) and isinstance(value.example, _C_DATA):
        return Pointer(number(int, contents_of(value)), maker(value.example))
    refuse(f"a pointer to this {type_name(value)} is not supported", THROUGH_CALLBACK)


def _cast(value: Value, example: Any) -> Value:
    found = as_pointer(value) or refuse(f"this {type_name(value)} cannot be made a pointer", THROUGH_CALLBACK)
    return Pointer(number(int, found[0]), example)


def _ctypes_cast(value: Value, kind: Value) -> Value:
    if not isinstance(kind, type) or not issubclass(kind, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p):
        refuse("only casts to pointers to data are compiled", "make the cast outside the compiled function")
    return _cast(value, kind())


def _variable(kind: Any, value: Value = 0) -> Value:
    dtype = dtype_of(kind)
    assert dtype
    storage = stages.allocate(dtype, ())
    storage.write((), (converted(value, dtype, TypeError),))
    return Variable(kind, storage)


def converted(value: Value, dtype: np.dtype[Any], error: type[Exception]) -> Expr:
    """Convert a number as C's prototype asks. An integer wraps."""
    if isinstance(value, Array) and not value.ndim:
        value = value[()]
    if not is_number(value) or as_scalar(value).dtype.kind == "c":
        refuse(f"this {type_name(value)} cannot be passed to C as a number", "pass an int or a float")
    if dtype.kind in "iu" and not (is_integer(value) and python_type(value) is not np.bool_):
        current().fail(error(f"'{type_name(value)}' object cannot be interpreted as an integer"))
    return stages.convert(as_scalar(value).parts, dtype)[0]


def as_python(value: Expr, dtype: np.dtype[Any] | None) -> Value:
    """Return a number of C's as Python's own. An address has no dtype."""
    if dtype and dtype.kind in "bf":
        return number(bool, cast(value, BOOL)) if dtype.kind == "b" else number(float, cast(value, FLOAT64))
    if value.type.high > INDEX.high:
        current().limit(value <= INDEX.high, "C gave an int of more than 64 bits with its sign")
    return number(int, cast(value, INDEX))


def _cffi_type(ffi: Any, text: Value) -> Any:
    kind = ffi.typeof(text) if isinstance(text, str) else None
    if kind is None or kind.kind not in ("pointer", "array"):
        refuse("only a pointer's type, given as text, is compiled here", THROUGH_CALLBACK)
    return kind


def _from_buffer(ffi: Any, *arguments: Value, require_writable: Value = False) -> Value:
    *text, array = arguments
    if not isinstance(array, Array) or not is_static(require_writable):
        refuse("`from_buffer` is compiled only for arrays", THROUGH_CALLBACK)
    current().check(shapes.is_contiguous(array, range(array.ndim)), ValueError, "ndarray is not C-contiguous")
    current().check(array.writeable if require_writable else TRUE, ValueError, "buffer source array is read-only")
    example = ffi.from_buffer(_cffi_type(ffi, text[0] if text else "char[]"), bytearray(1 << 12))
    return Pointer(number(int, address_of(array)), example)


def definition_of(function: Value) -> Callable[..., Value] | None:
    """Return the definition of one of ctypes' own functions or number types."""
    thing = function.example if isinstance(function, Outside) else function
    if dtype_of(thing):
        return functools.partial(_variable, thing)
    if thing is ctypes.POINTER:
        return lambda kind: ctypes.POINTER(kind) if isinstance(kind, type) else refuse("use a type", THROUGH_CALLBACK)
    if thing is ctypes.byref or thing is ctypes.pointer:
        return lambda value: reference_to(value, thing)
    if thing is ctypes.c_void_p:
        return lambda value=None: _cast(value, ctypes.c_void_p())
    return _ctypes_cast if thing is ctypes.cast else None


def attribute_of(owner: Value, name: str) -> Value | None:
    if isinstance(owner, Array) and name == "ctypes":
        return ArrayInterface(owner)
    if isinstance(owner, ArrayInterface) and name == "data":
        return number(int, address_of(owner.array))
    if isinstance(owner, ArrayInterface) and name == "data_as":
        return Native(functools.partial(_ctypes_cast, owner))
    if isinstance(owner, Variable) and name == "value":
        return as_python(owner.storage.read(())[0], owner.storage.dtype)
    if isinstance(owner, Variable | Pointer):
        refuse(f"`{name}` of a {type_name(owner)} is not supported", THROUGH_CALLBACK)
    kind = python_type(owner)
    if isinstance(owner, Outside) and kind.__name__ == "FFI" and kind.__module__ in ("cffi.api", "_cffi_backend"):
        current().inputs.guard(owner.source, "is", ffi := owner.example)
        if name == "cast":
            return Native(lambda text, value: _cast(value, ffi.cast(_cffi_type(ffi, text), 0)))
        if name == "NULL":
            return Pointer(0, ffi.NULL)
        if name != "from_buffer":
            refuse(
                f"`ffi.{name}` is not supported inside a compiled function", "use it outside, and pass its result in"
            )
        return Native(functools.partial(_from_buffer, ffi))
    return None
