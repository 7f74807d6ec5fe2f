"""The runtime's native library, compiled once for each process and never unloaded."""

import ctypes
import functools
import importlib
import os
import sys

import numpy as np

from hotloop.backends.llvm.abi import Service
from hotloop.backends.llvm.target import Library, compile_object, host_machine
from hotloop.cache import Cache, keys
from hotloop.ir.schedule import Machine
from hotloop.runtime import layouts
from hotloop.runtime.cores import default_count
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.services import STATE, library_text

_HANDLER_FUNCTIONS = ("handler_malloc", "handler_calloc", "handler_realloc", "handler_free")
_IMPORTED_BY_KERNELS = ("services", "box_array", "adopt", "release", "read_clock", "report_sample")
_USED_HERE = ("objects", "dispatch", "empty_pools", "after_fork")
_images = Cache[bytes]("runtime", 1, codec=(bytes, bytes))


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * 4),
    )


def _compile_library(machine: Machine) -> bytes:
    return compile_object(library_text(machine), machine)


class Runtime:
    def __init__(self) -> None:
        machine = host_machine()
        table = layouts.python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API,
            None,
        )
        numpy = {name: layouts.word_at(table + 8 * position) for name, position in layouts.NUMPY_FUNCTIONS.items()}
        services = [service.name.lower() for service in Service if service is not Service.THREADS]
        exports = {*services, *_HANDLER_FUNCTIONS, *STATE, *_IMPORTED_BY_KERNELS, *_USED_HERE}
        code, _ = _images.obtain(("runtime", keys.digest(machine)), lambda _: _compile_library(machine))
        self.library = library = Library(code, exports, numpy)
        self.dispatch = library["dispatch"]
        self.imports = {**numpy, **{name: library[name] for name in _IMPORTED_BY_KERNELS}}
        self.services = (ctypes.c_int64 * len(Service)).from_address(library["services"])
        self.services[:] = [default_count(), *(library[name] for name in services)]

        functions = (ctypes.c_void_p * 4)(*(library[name] for name in _HANDLER_FUNCTIONS))
        self.handler, self.handler_name = _Handler(b"hotloop", 1, None, functions), b"mem_handler"
        new_capsule = layouts.python_function(
            "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        )
        self.objects = (
            np.ndarray,
            np.dtype(np.uint8),
            new_capsule(ctypes.addressof(self.handler), self.handler_name, None),
        )
        (ctypes.c_int64 * len(self.objects)).from_address(library["objects"])[:] = [id(each) for each in self.objects]
        # Arrays and workers use this library until the very end, even after the modules have been cleared.
        layouts.python_function("Py_IncRef", None, ctypes.py_object)(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library["after_fork"]))

    def give_back_memory(self) -> None:
        """Do this after a compile, which costs more than the page faults that follow.

        New code brings new sizes, so the kept buffers may never fit again. And glibc holds on to all that LLVM ever
        used, once for each thread that has compiled.
        """
        ctypes.CFUNCTYPE(ctypes.c_int64)(self.library["empty_pools"])()
        if trim := sys.platform == "linux" and getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(ctypes.c_size_t(0))


@functools.cache
def runtime() -> Runtime:
    """Call this with the compiler's lock held."""
    return Runtime()


def thread_count() -> int:
    with compiler_lock:
        return int(runtime().services[Service.THREADS])
