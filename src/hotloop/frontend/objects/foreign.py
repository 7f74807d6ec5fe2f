"""Calling C through a function pointer of ctypes or cffi, without Python.

The address is read from the object at each call, and the prototype is guarded.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, distribute
from hotloop.frontend.numpy import shapes
from hotloop.frontend.objects import pointers
from hotloop.frontend.objects.pointers import THROUGH_CALLBACK, Pointer, Variable, cffi, is_cdata
from hotloop.frontend.values import Array, Outside, Value, as_index, is_integer, narrow, type_name, usable
from hotloop.ir.expr import FALSE, TRUE, Expr, Var, all_of, cast
from hotloop.ir.program import Call, Foreign
from hotloop.ir.types import BOOL, INDEX, INT128, UNSIGNED, type_of

# A call with one of these flags holds the GIL and looks for an exception, or saves an error number.
_NEEDS_PYTHON = 0x4 | 0x8 | 0x10
_CFFI_NUMBERS = {"float": "f", "double": "d", "_Bool": "?"}


class _Kind(NamedTuple):
    """A type of C. A pointer has no `dtype`, and `check` raises if it cannot be given an example."""

    dtype: np.dtype[Any] | None
    original: Any
    check: Callable[[Any], object] | None = None


def definition_of(function: Value) -> Callable[..., Value] | None:
    if type(function) is BuiltinFunctionType and type(function.__self__).__module__ == "_cffi_backend":
        # A compiled cffi module wraps each of its functions, and keeps them for ever.
        pointer = cffi().addressof(function.__self__, function.__name__)
        return functools.partial(
            _spread, _call_cffi, Outside(pointer, current().inputs.constant(pointer)), function.__name__
        )
    if isinstance(function, Outside) and isinstance(function.example, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return functools.partial(_spread, _call_ctypes, function, _name_of(function))
    if isinstance(function, Outside) and is_cdata(function.example):
        return functools.partial(_spread, _call_cffi, function, _name_of(function))
    return pointers.definition_of(function)


def _name_of(function: Outside) -> str:
    return function.source.key if isinstance(function.source.key, str) else "a C function"


def _spread(call: Callable[..., Value], function: Outside, name: str, *arguments: Value, **keywords: Value) -> Value:
    if keywords:
        refuse(f"`{name}` is compiled only with positional arguments", "pass them in order")
    return distribute(lambda *each: call(function, name, each), *(narrow(usable(each)) for each in arguments))


def _unsupported(name: str, what: object) -> Any:
    refuse(f"`{name}` is a C function with {what}, which is not supported", THROUGH_CALLBACK)


def _ctypes_kind(kind: Any, name: str) -> _Kind:
    if dtype := pointers.dtype_of(kind):
        return _Kind(dtype, kind)
    plain = ctypes._Pointer, ctypes._CFuncPtr  # type: ignore[attr-defined]
    is_ours = isinstance(kind, type) and (issubclass(kind, plain) or hasattr(kind, "_dtype_"))
    if is_ours or kind in (ctypes.c_void_p, ctypes.c_char_p):
        return _Kind(None, kind, kind.from_param)
    return _unsupported(name, f"the type {getattr(kind, '__name__', kind)}")  # type: ignore[no-any-return]


def _default_kind(value: Value, name: str) -> _Kind:
    """Without a prototype, ctypes goes by the value."""
    if isinstance(value, Variable) or type_name(value) in ("int", "bool"):
        return _ctypes_kind(value.stands_for if isinstance(value, Variable) else ctypes.c_int, name)
    if type_name(value) in ("float", "numpy.float64") or is_integer(value):
        current().fail(ctypes.ArgumentError(f"Don't know how to convert a {type_name(value)}: set argtypes"))
    return _Kind(None, None)


def _call_ctypes(function: Outside, name: str, arguments: Sequence[Value]) -> Value:
    real, inputs = function.example, current().inputs
    for attribute in ("argtypes", "restype", "errcheck"):
        inputs.guard(function.source.then("attribute", attribute), "is", getattr(real, attribute))
    if real._flags_ & _NEEDS_PYTHON or real.errcheck:
        _unsupported(name, "an `errcheck`, `use_errno` or Python's own convention")
    kinds = [_ctypes_kind(each, name) for each in real.argtypes or ()]
    if real.argtypes is None:
        kinds = [_default_kind(each, name) for each in arguments]
    if len(kinds) != len(arguments):
        refuse(f"`{name}` is given {len(arguments)} arguments, and has {len(kinds)} argtypes", "make them agree")
    values = [_for_ctypes(*each) for each in zip(arguments, kinds, strict=True)]
    kind = None if real.restype is None else _ctypes_kind(real.restype, name)
    if kind and not (kind.dtype or kind.original is ctypes.c_void_p or issubclass(kind.original, ctypes._Pointer)):
        _unsupported(name, f"the result {real.restype.__name__}")
    result = _emit(function, name, values, kinds, kind)
    if kind is None or kind.dtype:
        return result
    if kind.original is ctypes.c_void_p:
        return branch(as_index(result).equals(0), lambda: None, lambda: result)
    return Pointer(result, kind.original())


def _for_ctypes(value: Value, kind: _Kind) -> Expr:
    if kind.dtype is None:
        if hasattr(kind.original, "_dtype_"):
            return _for_ndpointer(value, kind.original)
        # Where a pointer to it is expected, ctypes passes an object by reference.
        if getattr(kind.original, "_type_", None) is getattr(value, "stands_for", 0):
            value = pointers.reference_to(value)
        return _address(value, kind, ctypes.ArgumentError)
    if isinstance(value, Variable) and value.stands_for is kind.original:
        return value.storage.read(())[0]
    return pointers.converted(value, kind.dtype, ctypes.ArgumentError)


def _for_ndpointer(value: Value, kind: Any) -> Expr:
    """Make the checks of `np.ctypeslib.ndpointer`."""
    message = f"the argument must be an array that fits {kind.__name__}"
    if not isinstance(value, Array):
        current().fail(ctypes.ArgumentError(message))
    flags, axes, shape = kind._flags_ or 0, range(value.ndim), kind._shape_
    if flags & ~0x403:
        refuse("of an `ndpointer`'s flags, only those of the order and of writing are supported", THROUGH_CALLBACK)
    fits = (kind._dtype_ is None or kind._dtype_ == value.dtype) and kind._ndim_ in (None, value.ndim)
    conditions = [
        TRUE if fits and (shape is None or len(shape) == value.ndim) else FALSE,
        *(extent.equals(size) for extent, size in zip(value.shape, shape or (), strict=False)),
        *(shapes.is_contiguous(value, order) for bit, order in ((1, axes), (2, axes[::-1])) if flags & bit),
        value.writeable if flags & 0x400 else TRUE,
    ]
    current().check(all_of(conditions), ctypes.ArgumentError, message)
    return pointers.address_of(value)


def _address(value: Value, kind: _Kind, error: type[Exception]) -> Expr:
    found = pointers.as_pointer(value)
    if found is None:
        remedy = "pass `array.ctypes.data_as(...)`, `ffi.from_buffer(...)` or `ctypes.byref(...)`"
        refuse(f"this {type_name(value)} cannot be passed to C as a pointer", remedy)
    try:
        if kind.check:
            kind.check(found[1])
    except TypeError as problem:
        current().fail(error(str(problem)))
    return found[0]


def _cffi_kind(kind: Any, name: str) -> _Kind:
    if kind.kind in ("pointer", "function"):
        cell = cffi().new(_pointer_to(kind))
        # An argument may be whatever a variable of its type can hold, and bytes too.
        return _Kind(None, kind, lambda each: type(each) is bytes or cell.__setitem__(0, each))
    if kind.cname in _CFFI_NUMBERS:
        return _Kind(np.dtype(_CFFI_NUMBERS[kind.cname]), kind)
    is_integer = kind.kind == "enum" or (kind.kind == "primitive" and "double" not in kind.cname)
    if not is_integer or type(cffi().new(_pointer_to(kind))[0]) is not int:
        _unsupported(name, f"the type {kind.cname}")
    return _Kind(np.dtype(f"{'i' if int(cffi().cast(kind, -1)) < 0 else 'u'}{cffi().sizeof(kind)}"), kind)


def _pointer_to(kind: Any) -> Any:
    import _cffi_backend

    return _cffi_backend.new_pointer_type(kind)


def _call_cffi(function: Outside, name: str, arguments: Sequence[Value]) -> Value:
    prototype = cffi().typeof(function.example)
    if prototype.kind != "function" or prototype.ellipsis:
        refuse(f"calling a cdata '{prototype.cname}' is not supported", THROUGH_CALLBACK)
    if len(arguments) != len(prototype.args):
        current().fail(TypeError(f"'{prototype.cname}' expects {len(prototype.args)} arguments, got {len(arguments)}"))
    kinds, values = [_cffi_kind(each, name) for each in prototype.args], list[Expr]()
    for value, kind in zip(arguments, kinds, strict=True):
        values.append(
            pointers.converted(value, kind.dtype, TypeError) if kind.dtype else _address(value, kind, TypeError)
        )
        if kind.dtype and kind.dtype.kind in "biu":
            given = pointers.converted(value, np.dtype(np.int64), TypeError)
            wide = cast(value.expr if hasattr(value, "expr") else given, INT128)
            message = f"an integer does not fit '{kind.original.cname}'"
            current().check(cast(values[-1], INT128).equals(wide), OverflowError, message)
    returned = None if prototype.result.kind == "void" else _cffi_kind(prototype.result, name)
    result = _emit(function, name, values, kinds, returned)
    return Pointer(result, cffi().cast(prototype.result, 0)) if returned and not returned.dtype else result


def _emit(function: Outside, name: str, values: list[Expr], kinds: list[_Kind], returned: _Kind | None) -> Value:
    builder, address = current(), pointers.held_by(function)
    builder.check(address.differs(0), ValueError, f"`{name}` is a null pointer")
    memories = pointers.kept_alive([x for x, kind in zip(values, kinds, strict=True) if kind.dtype is None])
    type = returned and (type_of(returned.dtype) if returned.dtype else INDEX)
    results = (Var("address" if type is INDEX else "result", UNSIGNED[8] if type is BOOL else type),) if type else ()
    target = Foreign(name, is_users=True, releases_gil=not builder.inputs.is_callback)
    builder.emit(Call(builder.at, target, (address, *values, *memories), results))
    return pointers.as_python(results[0], returned.dtype) if returned and results else None
