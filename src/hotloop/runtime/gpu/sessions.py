"""One call of a kernel on a device: the mirrors of the memories that it has met so far.

Generated code names a memory by the address of its record. A session holds a reference to each
record that it has a mirror of, so that no other memory can take the address meanwhile.
"""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.backends.llvm.abi import Memory
from hotloop.runtime.gpu.contexts import Context
from hotloop.runtime.gpu.mirrors import Array, Mirror, address_of, span_of

Record = ctypes.c_int64 * len(Memory)


class _Local(threading.local):
    session: "Session | None" = None


local = _Local()


@functools.cache
def _service(name: str) -> Any:
    """A kernel is running, so the runtime has been made."""
    from hotloop.runtime.native import runtime

    return ctypes.PYFUNCTYPE(None, ctypes.c_int64)(runtime().library[name])


def is_owned(fields: Any) -> bool:
    """Whether a record's memory came from hotloop's allocator, rather than with an object of Python's."""
    return bool(fields[Memory.REFERENCES]) and fields[Memory.CAPACITY] >= 0


class Session:
    def __init__(self, contexts: list[Context]) -> None:
        self.contexts, self.context = contexts, contexts[0]
        self.owned: dict[int, Mirror] = {}
        # By the id of the array.
        self.arrays: dict[int, tuple[Array, Mirror]] = {}
        # The records that Python has been given, and may have kept.
        self.lent: set[int] = set()
        # The caller's arrays that are on the device, and the results so far, by the id of their arrays on the host.
        self.given: dict[int, Any] = {}
        self.delivered: weakref.WeakValueDictionary[int, Any] | None = None
        # What remains to be done for the launches that several devices share.
        self.pending: list[Callable[[], None]] = []

    def __enter__(self) -> "Session":
        self.outer, local.session = local.session, self
        return self

    def __exit__(self, *_: object) -> None:
        local.session = self.outer
        try:
            self.gather()
            self.give_back()
            for mirror in self.mirrors_of_arrays():
                if mirror.is_shared:
                    mirror.to_device()
                # The host's part of the call around this one may be in the middle of using it.
                elif self.outer and mirror in self.outer.mirrors_of_arrays():
                    mirror.to_host()
                    mirror.on_device = False
        finally:
            for record in list(self.owned):
                self._release(record)
            self.arrays.clear()
            self.given.clear()
        if self.context.pool.returned:
            self.context.pool.trim()

    def mirrors_of_arrays(self) -> list[Mirror]:
        return [mirror for _, mirror in self.arrays.values()]

    def gather(self) -> None:
        while self.pending:
            self.pending.pop(0)()

    def give_back(self) -> None:
        """Bring up to date, and forget, all memory that Python can reach other than through a `DeviceArray`."""
        for key, (_, mirror) in list(self.arrays.items()):
            if not mirror.resides:
                mirror.to_host()
                del self.arrays[key]
        for record in self.lent & self.owned.keys():
            if not self.owned[record].resides:
                self.owned[record].to_host()
                self._release(record)

    def _release(self, record: int) -> None:
        del self.owned[record]
        _service("release")(record)

    def _keep(self, record: int, mirror: Mirror) -> Mirror:
        _service("retain")(record)
        self.owned[record] = mirror
        return mirror

    def add_fresh(self, record: int, size: int) -> None:
        """It is also when the memories that only the session still holds go back to the pools."""
        for other in [each for each in self.owned if Record.from_address(each)[Memory.REFERENCES] == 1]:
            self._release(other)
        self.lent.discard(record)
        self._keep(record, Mirror(self.context, Record.from_address(record)[Memory.DATA], size, fresh=True))

    def find(self, record: int) -> Mirror | None:
        """Return the mirror of a memory, unless it is that of some other object. It may absorb other mirrors."""
        if mirror := self.owned.get(record):
            return mirror
        fields = Record.from_address(record)
        if is_owned(fields):
            if not fields[Memory.OBJECT]:
                self.lent.discard(record)
            return self._keep(record, self._covering(fields[Memory.DATA], fields[Memory.CAPACITY], None))
        if known := self.arrays.get(key := fields[Memory.OBJECT]):
            return known[1]
        array = ctypes.cast(key, ctypes.py_object).value if key else None
        if not isinstance(array, np.ndarray):
            return None
        self.arrays[key] = array, (mirror := self._covering(*span_of(array), array))
        return mirror

    def _covering(self, start: int, size: int, array: Array | None) -> Mirror:
        known = (*self.owned.values(), *self.mirrors_of_arrays())
        met = {each for each in known if each.meets(start, size)}
        mirror = next((each for each in met if each.holds(start, size)), None)
        if mirror is None:
            ends = [start, start + size, *(end for each in met for end in (each.start, each.start + each.size))]
            # Starting at a round address keeps every aligned array aligned.
            low = min(ends) // 16 * 16 if met else start
            mirror = Mirror(self.context, low, max(ends) - low)
            mirror.written = None if array is None else {}
            for each in met:
                each.to_host()
            self.owned.update((record, mirror) for record, each in list(self.owned.items()) if each in met)
            self.arrays.update((key, (x, mirror)) for key, (x, each) in list(self.arrays.items()) if each in met)
        for member in [array, *(x for x, each in self.arrays.values() if each is mirror)] if met else ():
            if member is not None:
                _require_aligned(member, mirror)
        return mirror

    def mark_written(self, record: int, mirror: Mirror) -> None:
        mirror.on_host, mirror.on_device = False, True
        if record in self.owned:
            mirror.written = None
        elif mirror.written is not None:
            key = Record.from_address(record)[Memory.OBJECT]
            mirror.written[key] = self.arrays[key][0]


def _require_aligned(array: Array, mirror: Mirror) -> None:
    """Kernels look out for misaligned elements only where the strides show that there are some."""
    unit = array.dtype.alignment
    if (address_of(array) - mirror.start) % unit and not any(each % unit for each in array.strides):
        raise ValueError("a device cannot take arrays that overlap and are misaligned; pass a copy of one")
