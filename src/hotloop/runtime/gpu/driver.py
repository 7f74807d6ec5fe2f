"""All that hotloop asks of a device's driver."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from hotloop.ir.device import Device


class Driver(Protocol):
    """One context with one queue, which runs its commands in order. Only one thread at a time may enqueue.

    A call that runs out of the device's memory raises MemoryError, and any other failure DeviceError.
    """

    device: Device
    # The platform, the device and the driver's version.
    identity: tuple[str, str, str]
    memory_bytes: int
    # For a subprocess to compile: a function, as "module:name", that takes a source and this number.
    compiler: tuple[str, int]
    # DLPack's code for the kind of device.
    kind: int

    def __init__(self, index: int) -> None: ...

    @staticmethod
    def names() -> list[str]:
        """Return the name of each device, or raise DeviceError with what to install."""

    def allocate(self, size: int) -> Any: ...

    def free(self, buffer: Any) -> None: ...

    def upload(self, buffer: Any, offset: int, address: int, size: int) -> None:
        """Like `download`, it returns once the host's memory is no longer needed."""

    def download(self, buffer: Any, offset: int, address: int, size: int) -> None: ...

    def compile(self, source: str) -> bytes:
        """Any thread may call this, and `load`, at any time."""

    def load(self, binary: bytes) -> Any:
        """Return a program, which is unloaded when it dies."""

    def launch(self, program: Any, groups: int, threads: int, buffers: Sequence[Any], words: bytes) -> None: ...

    def finish(self) -> None: ...

    def timed(self, command: Callable[[], None]) -> Callable[[], float]:
        """Run one launch or copy between events. The function returned waits for them, and gives its seconds."""

    def stop_timing(self) -> None:
        """Let later commands run as if none had been timed."""

    def locate(self, buffer: Any, offset: int) -> tuple[int, int]:
        """Return the `data` and `byte_offset` by which DLPack knows a place."""

    def borrow(self, data: int, offset: int) -> tuple[Any, int]:
        """Return the buffer and the offset of a place that DLPack names."""


def driver_of(dialect: str) -> type[Driver]:
    return importlib.import_module(f"hotloop.runtime.gpu.{dialect}").Driver  # type: ignore[no-any-return]
