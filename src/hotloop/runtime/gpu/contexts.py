"""An open device: its pool of memory, its programs and its queue. It closes when no kernel or array needs it."""

import atexit
import functools
import itertools
import os
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hotloop.errors import DeviceError
from hotloop.launchers import local_rank
from hotloop.options import parse_device
from hotloop.runtime.gpu.driver import Driver, driver_of
from hotloop.runtime.gpu.programs import Program, programs
from hotloop.runtime.variants import Variants

# A kernel's source, the threads of a group, and how many of its words are integers.
Launch = tuple[str, int, int]
_STYLES = ("cpu", "gpu")
_MOST_POOLED_BUFFERS = 256
# Ctrl-C is seen between launches, so the host stays only about this far ahead of the device.
_SECONDS_AHEAD, _MOST_AHEAD = 0.25, 1024


def _rounded(size: int) -> int:
    """Eight sizes for each power of two, so that a buffer suits later arrays of about its size."""
    step = 1 << max(size.bit_length() - 4, 8)
    return max(-(-size // step), 1) * step


class Pool:
    """Freed buffers, oldest first. The queue runs in order, so one can be reused while launches still read it."""

    def __init__(self, driver: Driver, lock: threading.RLock) -> None:
        self.driver, self.lock, self.limit = driver, lock, driver.memory_bytes
        self.spare: list[tuple[int, Any]] = []
        # Finalizers may run at any point, so they only leave their buffers here.
        self.returned: list[tuple[int, Any]] = []
        self.allocated = self.spare_bytes = 0

    def take(self, size: int) -> Any:
        with self.lock:
            self.trim()
            for position in reversed(range(len(self.spare))):
                if self.spare[position][0] == size:
                    self.spare_bytes -= size
                    return self.spare.pop(position)[1]
            try:
                return self._allocate(size)
            except MemoryError:
                self.trim(0)
                self.driver.finish()
                return self._allocate(size)

    def _allocate(self, size: int) -> Any:
        # OpenCL may hand out more than there is, and fail only when the memory is used.
        if self.allocated + size > self.limit:
            name, free = self.driver.device.name, self.limit - self.allocated
            raise MemoryError(f"unable to allocate {size:,} bytes on {name}, which has at most {free:,} left")
        buffer = self.driver.allocate(size)
        self.allocated += size
        return buffer

    def trim(self, most: int | None = None) -> None:
        """Keep at most that many spare bytes, or else a quarter of the device's memory."""
        most = self.limit // 4 if most is None else most
        with self.lock:
            while self.returned:
                self.spare.append(self.returned.pop(0))
                self.spare_bytes += self.spare[-1][0]
            while self.spare_bytes > most or len(self.spare) > _MOST_POOLED_BUFFERS:
                size, buffer = self.spare.pop(0)
                self.allocated, self.spare_bytes = self.allocated - size, self.spare_bytes - size
                self.driver.free(buffer)


class Block:
    """Memory on a device, from `offset` in `buffer` on. It is another library's if there is an `owner`."""

    __slots__ = ("buffer", "context", "offset", "owner", "size")

    def __init__(self, context: "Context", size: int, buffer: Any, offset: int = 0, owner: object = None) -> None:
        self.context, self.size, self.buffer, self.offset, self.owner = context, size, buffer, offset, owner

    def __del__(self) -> None:
        if self.owner is None:
            self.context.pool.returned.append((self.size, self.buffer))


class _Stopwatch(threading.local):
    # While `tune` times this thread's launches: the context of each, and the function that gives its seconds.
    launches: "list[tuple[Context, Callable[[], float]]] | None" = None


_stopwatch = _Stopwatch()


@contextmanager
def timing_launches() -> Iterator[list[float]]:
    """Give a list that has, afterwards, the seconds of each launch by the device's own events."""
    seconds: list[float] = []
    launches = _stopwatch.launches = []
    try:
        yield seconds
        seconds += (measure() for _, measure in launches)
    finally:
        _stopwatch.launches = None
        for context in {each for each, _ in launches}:
            with context.lock:
                context.driver.stop_timing()


class Context:
    def __init__(self, dialect: str, index: int) -> None:
        self.name, self.index, self.number = f"{dialect}:{index}", index, next(_numbers)
        self.driver, self.lock = driver_of(dialect)(index), threading.RLock()
        self.pool = Pool(self.driver, self.lock)
        self.launches = self.bytes_in = self.bytes_out = 0
        self._ahead, self._allowed = 0, 32
        weakref.finalize(self, _close, self.number, self.pool).atexit = False

    def block(self, size: int) -> Block:
        return Block(self, _rounded(size), self.pool.take(_rounded(size)))

    def _run(self, kind: str, size: int, command: Callable[..., None], *arguments: Any) -> None:
        if _stopwatch.launches is not None and kind == "launch":
            _stopwatch.launches.append((self, self.driver.timed(functools.partial(command, *arguments))))
        elif recorder := Variants._recorder:
            recorder.command(self, kind, size, functools.partial(command, *arguments))
        else:
            command(*arguments)

    def upload(self, block: Block, offset: int, address: int, size: int) -> None:
        with self.lock:
            if size:
                self.bytes_in += size
                self._run("to", size, self.driver.upload, block.buffer, block.offset + offset, address, size)

    def download(self, block: Block, offset: int, address: int, size: int) -> None:
        with self.lock:
            if size:
                self.bytes_out, self._ahead = self.bytes_out + size, 0
                self._run("from", size, self.driver.download, block.buffer, block.offset + offset, address, size)

    def program(self, source: str) -> Program:
        return programs.obtain((self.number, source), lambda _: Program(self.driver, source))[0]

    def launch(self, kernel: Launch, groups: int, blocks: Sequence[Block], words: Sequence[int]) -> None:
        source, threads, integers = kernel
        program, packed = self.program(source), struct.pack(f"{len(words) or 1}q", *words or [0])
        with self.lock:
            # A variant would favour the schedule that has been timed longest.
            loaded = program.kernel_for(words, integers) if _stopwatch.launches is None else program.general
            buffers = [each.buffer for each in blocks]
            self._run("launch", 0, self.driver.launch, loaded, groups, threads, buffers, packed)
            self.launches, self._ahead = self.launches + 1, self._ahead + 1
            if self._ahead >= self._allowed:
                start = time.perf_counter()
                self.finish()
                slow = time.perf_counter() - start > _SECONDS_AHEAD
                self._allowed = max(self._allowed // 2, 1) if slow else min(self._allowed * 2, _MOST_AHEAD)

    def finish(self) -> None:
        """Finalizers call this too, and in a forked child it would wait for ever."""
        if not _is_forked:
            with self.lock:
                self._ahead = 0
                self.driver.finish()


def _close(number: int, pool: Pool) -> None:
    if not _is_forked:
        pool.driver.finish()
        programs.remove_matching(number)
        pool.trim(0)


_numbers = itertools.count()
_contexts: weakref.WeakValueDictionary[tuple[str, int], Context] = weakref.WeakValueDictionary()
_opening, _has_opened, _is_forked = threading.RLock(), False, False


def require_own_process() -> None:
    if _is_forked:
        raise DeviceError('a device cannot be used after a fork from a process that had one open; use "spawn"')


@functools.cache
def _own_index(dialect: str, rank: int) -> int:
    """The ranks on a node take the devices that are like the first in turn."""
    names = driver_of(dialect).names()
    alike = [k for k, name in enumerate(names) if name == names[0]] or [0]
    return alike[rank % len(alike)]


def open_contexts(device: str) -> list[Context]:
    """Return the context of a name such as "cuda:1", or those of "opencl:all": all that are like the first."""
    global _has_opened
    require_own_process()
    dialect, wanted = parse_device(device)
    with _opening:
        if device == dialect and (rank := local_rank()):
            wanted = str(_own_index(dialect, rank))
        if wanted != "all" and (context := _contexts.get((dialect, int(wanted)))):
            return [context]
        names = driver_of(dialect).names()
        _has_opened = True
        indices = [k for k, name in enumerate(names) if name == names[0]] if wanted == "all" else [int(wanted)]
        if not indices or indices[0] >= len(names):
            known = "; ".join(f"{dialect}:{k} is {name}" for k, name in enumerate(names)) or "there is none"
            raise DeviceError(f"there is no device {device!r}: {known}")
        return [_contexts.get((dialect, k)) or _contexts.setdefault((dialect, k), Context(dialect, k)) for k in indices]


def forced_style() -> str | None:
    style = os.environ.get("HOTLOOP_DEVICE_STYLE") or None
    if style not in (None, *_STYLES):
        raise ValueError(f"HOTLOOP_DEVICE_STYLE must be one of {', '.join(_STYLES)}, not {style!r}")
    return style


@atexit.register
def _finish_all() -> None:
    """A driver that is torn down under a running kernel may crash."""
    for context in list(_contexts.values()) if not _is_forked else ():
        context.driver.finish()


def _after_fork() -> None:
    global _is_forked, _opening
    _is_forked, _opening = _has_opened, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
