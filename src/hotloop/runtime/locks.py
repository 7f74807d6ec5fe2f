"""The lock around the compiler, whose table of expressions is shared by all threads."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

compiler_lock = threading.RLock()
_depth = 0
_compiler = 0
_held_for_fork: list[Any] = []


def _llvm_lock() -> Any:
    """Return the lock around each call of llvmlite, or one that stands in until that is loaded."""
    library = getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)
    return threading.RLock() if library is None else library._lock._lock


def _before_fork() -> None:
    """A child would hang on a lock of another thread's. Dropped code is unloaded under LLVM's alone, in any thread."""
    compiler_lock.acquire()
    _held_for_fork.append(compiler_lock)
    (lock := _llvm_lock()).acquire()
    _held_for_fork.append(lock)


def _after_fork() -> None:
    held, _held_for_fork[:] = _held_for_fork[::-1], []
    for lock in held:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def is_compiling() -> bool:
    """Whether this thread is."""
    return _depth > 0 and _compiler == threading.get_ident()


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the lock while making expressions. Tracing may run the user's code, and so start another compile."""
    global _depth, _compiler
    with compiler_lock:
        collecting, _compiler = gc.isenabled(), threading.get_ident()
        _depth += 1
        try:
            # Compiling makes many objects and frees few, and each collection would walk all of the user's.
            gc.disable()
            yield
        finally:
            _depth -= 1
            if collecting:
                gc.enable()
            if not _depth:
                # llvmlite takes its lock in Python code, so Ctrl-C can leave this thread holding it.
                with suppress(RuntimeError):
                    while True:
                        _llvm_lock().release()
                from hotloop.ir.expr import forget_expressions

                forget_expressions()
