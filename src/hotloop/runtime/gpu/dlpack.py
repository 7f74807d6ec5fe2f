"""Sharing device memory with other libraries.

NumPy already makes, reads and frees DLPack's capsules, though only for the host. So it is handed
them with their device changed, and nothing reads the elements of the arrays that it makes.
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from hotloop.runtime import layouts
from hotloop.runtime.gpu.contexts import Block, Context
from hotloop.runtime.gpu.mirrors import Array, Mirror, address_of, span_of

CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
ON_HOST = (CPU, _PINNED)
_LEGACY_STREAM, _NO_WAIT = 1, -1
_name_of = layouts.python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_pointer_of = layouts.python_function("PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("kind", ctypes.c_int32),
        ("index", ctypes.c_int32),
        ("rank_and_dtype", ctypes.c_int64),
        ("shape_and_strides", ctypes.c_void_p * 2),
        ("offset", ctypes.c_uint64),
    )


def _tensor_in(capsule: object) -> _Tensor:
    name = _name_of(capsule)
    # A version, a context, a deleter and flags come first in the newer kind.
    return _Tensor.from_address(_pointer_of(capsule, name) + 32 * (name == b"dltensor_versioned"))


def _place(context: Context, data: int, offset: int) -> tuple[int, int]:
    """Return a space of addresses and a place in it. CUDA has one space, and OpenCL one for each buffer."""
    return (0, data + offset) if context.driver.kind == _CUDA else (data, offset)


class _Keeper(np.ndarray[Any, Any]):
    mirror: Mirror


def export(shadow: Array, mirror: Mirror, stream: Any, max_version: Any) -> Any:
    keeper, context = shadow.view(_Keeper), mirror.context
    keeper.mirror, capsule, block = mirror, keeper.__dlpack__(max_version=max_version), mirror.to_device()
    mirror.is_shared = True
    tensor = _tensor_in(capsule)
    tensor.kind, tensor.index = context.driver.kind, context.index
    tensor.data, tensor.offset = context.driver.locate(block.buffer, block.offset + address_of(shadow) - mirror.start)
    if context.driver.kind != _CUDA or stream not in (None, _LEGACY_STREAM, _NO_WAIT):
        context.finish()
    return capsule


class _Offer(NamedTuple):
    capsule: object

    def __dlpack__(self, **_: object) -> object:
        return self.capsule


class _Loan:
    """Another library's array. Its bytes are `size` from `start`, among those of one `space` of addresses."""

    def __init__(self, thing: Any, context: Context) -> None:
        kind, index = thing.__dlpack_device__()
        if (_CUDA if kind == _MANAGED else kind, index) != (context.driver.kind, context.index):
            place = f"DLPack's device {int(kind)}:{index}"
            raise ValueError(f"this {type(thing).__name__} is on {place}, but {context.name} is needed")
        stream = {"stream": _LEGACY_STREAM} if context.driver.kind == _CUDA else {}
        try:
            capsule = thing.__dlpack__(**stream, max_version=(1, 0))
        except TypeError:
            capsule = thing.__dlpack__(**stream)
        tensor = _tensor_in(capsule)
        kind, tensor.kind = tensor.kind, CPU
        try:
            array = np.from_dlpack(_Offer(capsule))  # type: ignore[arg-type]
        finally:
            tensor.kind = kind
        low, self.size = span_of(array)
        self.lead, self.owner, self.writeable = address_of(array) - low, array.base, array.flags.writeable
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides
        self.space, first = _place(context, tensor.data, tensor.offset)
        self.start = first - self.lead


def borrow(things: list[Any], context: Context) -> list[tuple[Array, Mirror]]:
    """Return a shadow and a mirror of each. Arrays that overlap on the device have shadows that overlap alike."""
    loans, runs = [_Loan(each, context) for each in things], list[list[_Loan]]()
    for loan in sorted(loans, key=lambda each: (each.space, each.start)):
        if runs and any(each.space == loan.space and each.start + each.size > loan.start for each in runs[-1]):
            runs[-1].append(loan)
        else:
            runs.append([loan])
    found: dict[_Loan, tuple[Array, Mirror]] = {}
    for run in runs:
        start, space = run[0].start, run[0].space
        host = np.empty(max(each.start + each.size for each in run) - start, np.uint8)
        mirror = Mirror(context, *span_of(host), fresh=True)
        mirror.block = Block(context, host.size, *context.driver.borrow(space, start), _Lease(context, run))
        mirror.resides, mirror.is_shared, mirror.on_host = True, True, False
        for each in run:
            shadow = np.ndarray(each.shape, each.dtype, host, each.start - start + each.lead, each.strides)
            shadow.flags.writeable = each.writeable
            found[each] = shadow, mirror
    return [found[each] for each in loans]


class _Lease:
    """The other library may reuse its memory on any stream once this ends, so it ends only when the device is done."""

    def __init__(self, context: Context, loans: list[_Loan]) -> None:
        self.context, self.loans = context, loans

    def __del__(self) -> None:
        self.context.finish()


def require_apart(mirror: Mirror, others: list[Mirror]) -> None:
    """Two shadows cannot show that their arrays overlap on the device, unless they were made together."""

    def place(each: Mirror) -> tuple[int, int]:
        assert each.block
        return _place(each.context, *each.context.driver.locate(each.block.buffer, each.block.offset))

    space, start = place(mirror)
    for other in (each for each in others if each.is_shared):
        other_space, other_start = place(other)
        if space == other_space and max(start, other_start) < min(start + mirror.size, other_start + other.size):
            raise ValueError("two of these arrays overlap on the device; pass both as the other library's own arrays")
