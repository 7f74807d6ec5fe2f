"""`low_level_callable`: a function as a C callback for SciPy's integrators and image filters.

SciPy calls a chain of native functions, one for each variant. The last link makes an ordinary call of
the kernel, which compiles what is missing.
"""

import ctypes
import functools
import inspect
import os
import threading
import traceback
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from hotloop.backends.llvm.target import Library, compile_object, host_machine
from hotloop.backends.llvm.text import Module
from hotloop.options import DEFAULTS
from hotloop.runtime import layouts
from hotloop.runtime.callback_entry import (
    DONE,
    INTEGRAND,
    INTEGRANDS,
    NO_EPOCH,
    UNARY,
    Link,
    Trust,
    define_link,
    pass_on,
    start_link,
)
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.kernel import Kernel, plain_function
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.native import runtime
from hotloop.runtime.words import Routine, Variable, Word

if TYPE_CHECKING:
    from scipy import LowLevelCallable

_SIGNATURES = {
    "quad": b"double (int, double *, void *)",
    UNARY: b"double (double, void *)",
    "generic_filter": b"int (double *, intptr_t, double *, void *)",
    "generic_filter1d": b"int (double *, intptr_t, double *, intptr_t, void *)",
    "geometric_transform": b"int (intptr_t *, double *, int, int, void *)",
}
_ROUTINES = [each for each in _SIGNATURES if each != UNARY]
_INTEGRATORS = "dblquad", "tplquad", "nquad"


# After its own words, every link has `_Caller.call`, `_Caller.postpone` or null, and the two ends of its chain.
_CALL, _POSTPONE, _FIRST, _LAST, _LINK_WORDS = range(len(Link), len(Link) + 5)
_trust = (ctypes.c_int64 * len(Trust))()


def low_level_callable(function: Callable[..., Any], routine: str = "quad", /, *extra: Any) -> "LowLevelCallable":
    """Return `function`, compiled, as a callback that SciPy runs without Python.

    `routine` is "quad" (also for `dblquad`, `tplquad` and `nquad`), "generic_filter", "generic_filter1d" or
    "geometric_transform". The function takes and gives what SciPy asks of a Python one, and then the `extra` arguments.
    """
    from scipy import LowLevelCallable

    routine = "quad" if routine in _INTEGRATORS else routine
    if not isinstance(routine, str) or routine not in _ROUTINES:
        raise ValueError(f"the routine must be one of {', '.join(map(repr, _ROUTINES))}, not {routine!r}")
    if not callable(function):
        raise TypeError(f"low_level_callable takes a kernel or a function, not {type(function).__name__}")
    plain, own = plain_function(function)
    if routine == "quad" and type(plain) is FunctionType and not plain.__code__.co_flags & inspect.CO_VARARGS:
        # SciPy has less to do for this signature.
        routine = UNARY if plain.__code__.co_argcount == 1 + len(extra) else routine
    options = DEFAULTS._replace(callback=(routine, len(extra)))
    if own:
        options = options._replace(math=own._options.math, nan_to_zero=own._options.nan_to_zero)
    with compiler_lock:
        address, caller = _library()[routine], _Caller(Kernel(plain, options), routine, extra)
    new_capsule = layouts.python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return LowLevelCallable(new_capsule(address, _SIGNATURES[routine], None), _UserData(caller))


class _UserData(ctypes.c_void_p):
    """SciPy's object holds this, and this holds all that the native code uses."""

    def __init__(self, caller: "_Caller") -> None:
        super().__init__(ctypes.addressof(caller.first))
        self.caller = caller


def _doubles(address: int, count: int) -> np.ndarray[Any, Any]:
    return np.ctypeslib.as_array((ctypes.c_double * count).from_address(address))


class _Caller:
    def __init__(self, kernel: Kernel[..., Any], routine: str, extra: tuple[Any, ...]) -> None:
        self.kernel, self.routine, self.extra, self.methods = kernel, routine, extra, (self.call, self.postpone)
        # Nothing is dropped from here, since another thread may be running it.
        self.links: dict[int, tuple[Any, object]] = {}
        self.first, self.last = ((ctypes.c_int64 * _LINK_WORDS)() for _ in range(2))
        self.last[:] = self.link(_library()[f"ordinary_{routine}"], 0)[:]
        self.install(())

    def link(self, function: int, constants: int) -> Any:
        own = function, 0, constants, id(self.extra) + layouts.TUPLE_ITEMS, _library()["halt"], ctypes.addressof(_trust)
        methods = id(self.methods[0]), id(self.methods[1]) * (self.routine in INTEGRANDS)
        return (ctypes.c_int64 * _LINK_WORDS)(*own, *methods, *map(ctypes.addressof, (self.first, self.last)))

    def install(self, variants: Sequence[Variant]) -> None:
        """Linking from the end keeps the chain whole at every step."""
        following = self.last
        with compiler_lock:
            for each in reversed(variants):
                if id(each) not in self.links:
                    assert each.lineage
                    library = Library(each.lineage.code.image, ["callback"], runtime().imports)
                    link = self.link(library["callback"], id(each.constants) + layouts.TUPLE_ITEMS)
                    self.links[id(each)] = link, (each, library)
                link = self.links[id(each)][0]
                link[Link.NEXT], following = ctypes.addressof(following), link
            self.first[Link.NEXT] = ctypes.addressof(following)

    def call(self, address: int) -> None:
        """The function gets copies of SciPy's buffers, which it might keep."""
        given = (ctypes.c_int64 * 4).from_address(address)
        a, b, c, d = given

        def run(*arguments: Any) -> Any:
            return self.kernel(*arguments, *self.extra)

        match self.routine:
            case routine if routine in INTEGRANDS:
                numbers = _doubles(address, 1) if routine == UNARY else _doubles(b, a)
                _doubles(address, 4)[INTEGRAND] = ctypes.c_double(run(*numbers.tolist())).value
            case "generic_filter":
                _doubles(c, 1)[0] = ctypes.c_double(run(_doubles(a, b).copy())).value
            case "generic_filter1d":
                run(_doubles(a, b).copy(), line := np.zeros(d))
                _doubles(c, d)[:] = line
            case _:
                place = run(tuple(_doubles(a, c).view(np.int64).tolist()))
                if not isinstance(place, tuple) or len(place) != d:
                    raise TypeError(f"the mapping must give a tuple of {d} coordinates, not {place!r}")
                _doubles(b, d)[:] = [ctypes.c_double(each).value for each in place]
        careful = self.kernel._careful
        self.install((*self.kernel._variants, *(careful._variants if careful else ())))

    def postpone(self, error: BaseException, frames: Any = None) -> type:
        """Return a class that stands for `error`, for the interpreter to raise as soon as QUADPACK has returned.

        Until then no variant runs. Each call comes to Python instead, where the error is raised before anything else.
        """
        # The interpreter gives it a new traceback.
        if inside := [each for each in traceback.extract_tb(frames) if each.filename != __file__]:
            error.add_note("It was raised in the integrand, at:\n" + "".join(traceback.format_list(inside)).rstrip())
        return type("Postponed", (BaseException,), {"__new__": lambda *_: error})


@functools.cache
def _library() -> Library:
    """Call this with the compiler's lock held."""
    module = Module()
    _define_halting(module)
    _define_epochs(module)
    for routine in _SIGNATURES:
        pass_on(start_link(module, routine, routine), routine)
        define_link(module, f"ordinary_{routine}", routine, _call_kernel)
    exports = ["halt", "begin_epoch", *_SIGNATURES, *(f"ordinary_{each}" for each in _SIGNATURES)]
    library = Library(compile_object(module.text(), host_machine()), exports, {"trust": ctypes.addressof(_trust)})
    # A pending call may come after the modules have been cleared.
    layouts.python_function("Py_IncRef", None, ctypes.py_object)((library, _trust))
    _trust[Trust.BEGIN] = library["begin_epoch"]
    _note_main_thread()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_main_thread)
    return library


def _note_main_thread() -> None:
    _trust[Trust.EPOCH], _trust[Trust.MAIN_THREAD] = NO_EPOCH, threading.main_thread().ident or 0


def _define_epochs(module: Module) -> None:
    shared = module.once("trust", lambda: "@trust = external global i64")
    code = Routine(module, "end_epoch", 1)
    trust = code.address(shared)
    trust[Trust.EPOCH], trust[Trust.IS_PENDING] = NO_EPOCH, 0
    code.end()

    code = Routine(module, "begin_epoch", 0)
    trust, bits = code.address(shared), 8 * ctypes.sizeof(ctypes.c_ulong)
    code.give_if(code.run("PyThread_get_thread_ident", bits=bits).differs(trust[Trust.MAIN_THREAD]), 0)
    with code.given(trust[Trust.IS_PENDING].equals(0)):
        code.give_if(code.run("Py_AddPendingCall", code.address("@end_epoch"), 0, bits=32), 0)
        trust[Trust.IS_PENDING], trust[Trust.EPOCH] = 1, NO_EPOCH
    with code.given(trust[Trust.EPOCH] < 0):
        trust[Trust.EPOCH] = trust[Trust.COUNT] = trust[Trust.COUNT] + 1
    code.end(trust[Trust.EPOCH])


def _call_kernel(code: Routine, given: Word, link: Word) -> Word:
    result = Variable(code, 0)
    with code.given(code.run("PyErr_Occurred").equals(0)):
        with code.given(address := code.run("PyLong_FromLongLong", given)):
            result.set(code.run("PyObject_CallOneArg", link[_CALL], address))
        for each in (address, result.get()):
            code.run("Py_DecRef", each)
    return result.get().differs(0) * DONE


def _define_halting(module: Module) -> None:
    """SciPy may go on calling after an error. `quad` does not look for one at all, and so it must be postponed."""
    code = Routine(module, "halt", 1)
    (link,), error = code.parameters, code.words(3)
    link[_FIRST][Link.NEXT] = link[_LAST]
    code.give_if(link[_POSTPONE].equals(0), 0)
    code.run("PyErr_Fetch", error, error + 8, error + 16)
    code.run("PyErr_NormalizeException", error, error + 8, error + 16)
    count = error[2].differs(0) + 1
    kind = code.run("PyObject_Vectorcall", link[_POSTPONE], error + 8, count, 0)
    with code.given(kind):
        code.run("PyThreadState_SetAsyncExc", code.run("PyThread_get_thread_ident"), kind, bits=32)
    for each in (error[0], error[1], error[2], kind):
        code.run("Py_DecRef", each)
    code.end()
