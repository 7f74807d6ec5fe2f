"""Steps that an exception from a signal's handler must not cut short."""

import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_sigaction: Any = (lambda *_: 0) if sys.platform == "win32" else ctypes.CDLL(None).sigaction
# More than any system's `struct sigaction`, which has 152 bytes on Linux.
_ACTION_BYTES = 512


def _set_python_handler(number: int, handler: Any) -> None:
    """`signal.signal` alone would also drop the action's flags, and a handler that C code has put before Python's."""
    action = ctypes.create_string_buffer(_ACTION_BYTES)
    _sigaction(number, None, action)
    try:
        signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Python's signal handlers, such as Ctrl-C's or a timeout's.

    They would raise just as a call of C returns, before an object owns what that made or forgets what it freed.
    """

    def stand_in(number: int, frame: Any) -> None:
        # A handler that is back in place may raise before the others are.
        if is_over:
            handlers[number](number, frame)
        else:
            # The frame is not kept, or the collector might destroy LLVM's context before its module.
            arrived.add(number)

    numbers = range(1, signal.NSIG) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    arrived, is_over = set[int](), False
    try:
        for number in handlers:
            _set_python_handler(number, stand_in)
        yield
    finally:
        try:
            for number, handler in handlers.items():
                _set_python_handler(number, handler)
        finally:
            is_over = True
            with ExitStack() as all_of_them:
                for number in arrived:
                    all_of_them.callback(handlers[number], number, sys._getframe())
