"""The lock around the compiler, whose table of expressions is shared by all threads."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A fork waits for it too, since a child would hang on LLVM's own lock.
compiler_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
    )
_depth = 0
_compiler = 0


def is_compiling() -> bool:
    """Whether this thread is."""
    return _depth > 0 and _compiler == threading.get_ident()


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the lock while making expressions. Tracing may run the user's code, and so start another compile."""
    global _depth, _compiler
    with compiler_lock:
        collecting = gc.isenabled()
        # Compiling makes many objects and frees few, and each collection would walk all of the user's.
        gc.disable()
        _compiler = threading.get_ident()
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1
            if collecting:
                gc.enable()
            if not _depth:
                from hotloop.ir.expr import forget_expressions

                forget_expressions()
