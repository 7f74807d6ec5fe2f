"""Steps that an exception from a signal's handler must not cut short."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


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
            signal.signal(number, stand_in)
        yield
    finally:
        is_over = True
        for number, handler in handlers.items():
            signal.signal(number, handler)
        with ExitStack() as all_of_them:
            for number in arrived:
                all_of_them.callback(handlers[number], number, sys._getframe())
