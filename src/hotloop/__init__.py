"""A JIT compiler for ordinary NumPy and plain Python loops."""

import importlib
from typing import TYPE_CHECKING, Any

from hotloop import cache, threadpools
from hotloop.derivatives import (
    custom_vjp,
    grad,
    hessian,
    jacobian,
    jvp,
    newton,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)
from hotloop.errors import CompileError, DatabaseError, DeviceError
from hotloop.options import callback
from hotloop.runtime.kernel import Kernel, jit, set_threads, settle

if TYPE_CHECKING:
    from hotloop import random
    from hotloop.exporting.export import export
    from hotloop.low_level import low_level_callable
    from hotloop.profiling.profile import Profile, profile
    from hotloop.runtime.gpu.arrays import DeviceArray, to_device
    from hotloop.tables import Table
    from hotloop.ufuncs.ufunc import Ufunc, vectorize

__all__ = [
    "CompileError",
    "DatabaseError",
    "DeviceArray",
    "DeviceError",
    "Kernel",
    "Profile",
    "Table",
    "Ufunc",
    "cache",
    "callback",
    "custom_vjp",
    "export",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "low_level_callable",
    "newton",
    "profile",
    "random",
    "set_threads",
    "settle",
    "stop_gradient",
    "to_device",
    "value_and_grad",
    "vectorize",
    "vjp",
    "vmap",
]
__version__ = "0.1.0"
# These load on first use, to keep the import quick.
_HOMES = {
    "DeviceArray": "runtime.gpu.arrays",
    "Profile": "profiling.profile",
    "Table": "tables",
    "Ufunc": "ufuncs.ufunc",
    "export": "exporting.export",
    "low_level_callable": "low_level",
    "profile": "profiling.profile",
    "to_device": "runtime.gpu.arrays",
    "vectorize": "ufuncs.ufunc",
}
threadpools.show_to_threadpoolctl()


def _load(name: str) -> Any:
    if name == "random":
        return importlib.import_module("hotloop.random")
    if name not in _HOMES:
        raise AttributeError(f"module 'hotloop' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(f"hotloop.{_HOMES[name]}"), name))


# A type checker would take any misspelt name for one of those.
if not TYPE_CHECKING:
    __getattr__ = _load
