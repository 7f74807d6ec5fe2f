"""A range of the host's memory with its copy on a device, and which of the two is up to date."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from hotloop.diagnostics import note
from hotloop.runtime import layouts
from hotloop.runtime.gpu.contexts import Block, Context

Array = np.ndarray[Any, Any]


def address_of(array: Array) -> int:
    return layouts.word_at(id(array) + layouts.ARRAY_DATA)


def span_of(array: Array) -> tuple[int, int]:
    """Return where an array's bytes start, and how far they reach."""
    if array.flags.forc or not array.size:
        return address_of(array), array.nbytes
    low, high = byte_bounds(array)
    return low, high - low


def like(array: Array) -> Array:
    """Return a new array with the same strides, gaps and all."""
    if array.flags.forc or not array.size:
        return np.empty_like(array, subok=False)
    start, size = span_of(array)
    return np.ndarray(array.shape, array.dtype, np.empty(size, np.uint8), address_of(array) - start, array.strides)


def download_into(array: Array, block: Block, offset: int) -> None:
    """Fill an array from its span at `offset`. Its gaps are left alone, since another thread may be writing there."""
    target = array if array.flags.forc else like(array)
    block.context.download(block, offset, *span_of(target))
    if target is not array:
        array[...] = target


class Mirror:
    """Whoever holds it also keeps the host's memory alive. A fresh one is up to date on both sides."""

    __slots__ = ("block", "context", "is_shared", "on_device", "on_host", "resides", "size", "start", "written")

    def __init__(self, context: Context, start: int, size: int, *, fresh: bool = False) -> None:
        self.context, self.start, self.size = context, start, size
        self.block: Block | None = None
        self.on_host, self.on_device = True, fresh
        # Whether it is a `DeviceArray`'s, and whether another library may use the device's copy at any time.
        self.resides = self.is_shared = False
        # If the memory is not all ours, the arrays in it that the device has written.
        self.written: dict[int, Array] | None = None

    def holds(self, start: int, size: int) -> bool:
        return self.start <= start and start + size <= self.start + self.size

    def meets(self, start: int, size: int) -> bool:
        return max(self.start, start) < min(self.start + self.size, start + size)

    def to_device(self, filled: int = -1) -> Block:
        """Nothing is copied if the next launch is sure to write all `filled` bytes, and those are all there are."""
        if self.block is None or not self.on_device:
            with self.context.lock:
                self.block = self.block or self.context.block(self.size)
                if not self.on_device and filled != self.size:
                    note(f"copying {self.size:,} bytes to {self.context.name}")
                    self.context.upload(self.block, 0, self.start, self.size)
                    self.on_device = True
        return self.block

    def to_host(self) -> None:
        with self.context.lock:
            if not self.on_host:
                assert self.block
                note(f"copying {self.size:,} bytes from {self.context.name}")
                if self.written is None:
                    self.context.download(self.block, 0, self.start, self.size)
                while self.written:
                    _, array = self.written.popitem()
                    download_into(array, self.block, span_of(array)[0] - self.start)
                self.on_host = True

    def read(self, address: int, size: int) -> None:
        """Bring a few bytes up to date on the host."""
        if self.block and not self.on_host:
            self.context.download(self.block, address - self.start, address, size)

    def wrote(self, address: int, size: int) -> None:
        """Pass on a few bytes that the host has written."""
        if self.block and self.on_device:
            self.context.upload(self.block, address - self.start, address, size)
        else:
            self.on_device = False
