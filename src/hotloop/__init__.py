"""A JIT compiler for ordinary NumPy and plain Python loops."""

from hotloop import cache
from hotloop.errors import CompileError
from hotloop.options import callback
from hotloop.runtime.kernel import Kernel, jit, set_threads, settle

__all__ = ["CompileError", "Kernel", "cache", "callback", "jit", "set_threads", "settle"]
__version__ = "0.1.0"
