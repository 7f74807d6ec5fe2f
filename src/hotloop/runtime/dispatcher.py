"""An object whose calls go straight to native code. A Python `__call__` would cost more than a small kernel."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hotloop.runtime import layouts

if TYPE_CHECKING:
    from hotloop.runtime.codes import Lineage

# What an entry returns in place of an object: its guards failed, or its attempt did.
MISS, RERUN = 1, 2
FUNCTION_OFFSET = object.__basicsize__
TABLE_OFFSET = FUNCTION_OFFSET + 8
_ENTRY = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 5)


class Meter(IntEnum):
    """The words in which an entry counts its calls. It changes them only while it holds the GIL."""

    # From -1, the entry only tests its guards.
    LAUNCHES = 0
    # Once there have been more launches than this, each is timed and shown to the observer.
    NEXT_SAMPLE = 1


class Variant(NamedTuple):
    """`entry(constants, arguments, count, keyword names)` is native. `library` keeps it loaded.

    The constants start with the meter, an array of words, and the observer of samples.
    """

    entry: int
    constants: tuple[Any, ...]
    library: object
    # The decisions, if a search made them.
    schedule: dict[str, int] | None = None
    # What a profiler needs to make it again. A kernel's own variants have it, and the candidates of `tune` do not.
    lineage: "Lineage | None" = None

    @property
    def meter(self) -> Any:
        return self.constants[0]

    def accepts(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        """Whether the guards hold for a call. Nothing is run or counted."""
        constants = (np.full(len(Meter), -1, np.int64), *self.constants[1:])
        values, names = (*arguments, *keywords.values()), tuple(keywords)
        tables = (id(each) + layouts.TUPLE_ITEMS for each in (constants, values))
        return bool(_ENTRY(self.entry)(*tables, len(arguments), id(names) if names else 0) == RERUN)


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Slot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_void_p))


class _Specification(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


_SSIZE_T, _READ_ONLY, _MEMBERS, _BASE_TYPE = 19, 1, 72, 1 << 10
_members = (_Member * 2)(_Member(b"__vectorcalloffset__", _SSIZE_T, FUNCTION_OFFSET, _READ_ONLY))
_specification = _Specification(
    b"hotloop.Callable", TABLE_OFFSET, 0, _BASE_TYPE, (_Slot * 2)(_Slot(_MEMBERS, ctypes.addressof(_members)))
)
if TYPE_CHECKING:
    _Base = object
else:
    layouts.verify()
    _Base = layouts.python_function("PyType_FromSpec", ctypes.py_object, ctypes.c_void_p)(
        ctypes.addressof(_specification)
    )


def enable_native_calls(kind: type, *, as_methods: bool = False) -> None:
    """Have CPython use an instance's function pointer once it is set. Until then it calls `__call__`.

    With `as_methods`, `owner.name(x)` passes `owner` by itself, and no longer calls `__get__`.
    """
    flags = layouts.HAS_VECTORCALL | layouts.BINDS_AS_A_FUNCTION * as_methods
    ctypes.c_uint32.from_address(id(kind) + layouts.TYPE_FLAGS).value |= flags


class Dispatcher(_Base):
    # The native code reads this slot, and holds the table while it runs, so replacing it unloads no running code.
    __slots__ = ("_table",)

    def _install(
        self, dispatch: int, variants: Sequence[Variant], on_miss: Callable[..., Any], on_rerun: Callable[..., Any]
    ) -> None:
        words = [word for each in variants for word in (each.entry, id(each.constants) + layouts.TUPLE_ITEMS)]
        self._table = (struct.pack(f"{len(words) + 1}q", len(variants), *words), on_miss, on_rerun, tuple(variants))
        ctypes.c_void_p.from_address(id(self) + FUNCTION_OFFSET).value = dispatch

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError


enable_native_calls(Dispatcher)
