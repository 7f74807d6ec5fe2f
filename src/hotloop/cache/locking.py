"""A lock on a file, which the system releases when its holder dies.

`filelock` cannot be used inside a compile. It shuts other threads out while a fork is waiting, and
a fork waits for the compile, so the two would wait for each other.
"""

import io
import os
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hotloop.signals import uninterrupted

_POLL_SECONDS = 0.01
_open = weakref.WeakSet[io.FileIO]()

if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, *, on: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if on else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(descriptor: int, *, on: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if on else fcntl.LOCK_UN)

    def _after_fork() -> None:
        """A child's copy would keep the lock after its holder had died."""
        while _open:
            _open.pop().close()

    os.register_at_fork(after_in_child=_after_fork)


@uninterrupted()
def open_file(path: Path, mode: str) -> io.FileIO:
    """Never wait for a named pipe. A file to be written is no link, and a new one is private."""
    more = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0) * (mode != "r")
    return io.FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | more, 0o600))


@contextmanager
def holding(path: Path, seconds: float) -> Iterator[None]:
    """Raise OSError if the lock cannot be had within `seconds`."""
    deadline = time.monotonic() + seconds
    # Unlike a bare descriptor, a file is closed wherever Ctrl-C strikes, and that ends its lock.
    with open_file(path, "a+") as file:
        _open.add(file)
        while not _try_lock(file.fileno()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{path} has been held for {seconds:g} seconds")
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            # A child that has not closed its copy yet would keep the lock. In a child, the file is closed already.
            with suppress(OSError, ValueError):
                _set_lock(file.fileno(), on=False)


def _try_lock(descriptor: int) -> bool:
    try:
        _set_lock(descriptor, on=True)
    except (BlockingIOError, PermissionError):
        return False
    return True
