"""Copies of a library's objects that are safe to try calls on, as they reach none of the user's own functions."""

import copy
import functools
import gc
import io
import pickle
import sys
import weakref
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from hotloop.frontend.objects.forms import LIBRARIES, is_from_library

_SHARED = type, FunctionType, BuiltinFunctionType, ModuleType, CodeType, np.ufunc, weakref.ref, property


def _package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def _runs_users_code(thing: Any) -> bool:
    if hasattr(type(thing), "_is_hotloop_kernel"):
        return True
    function = thing.__func__ if isinstance(thing, MethodType) else thing
    function = function if isinstance(function, FunctionType) else type(function).__call__
    if not isinstance(function, FunctionType):
        return False
    return (package := _package_of(function)) not in (*LIBRARIES, "hotloop") and package not in sys.stdlib_module_names


def _is_looked_into(thing: Any) -> bool:
    """A logger leads to all the others and to their streams, and copies as itself."""
    is_logging = str(type(thing).__module__).startswith("logging")
    return isinstance(thing, functools.partial) or (is_from_library(type(thing)) and not is_logging)


def _held_by(thing: Any) -> Iterator[Any]:
    """Yield `thing`, and then what it holds at any depth of containers and libraries' objects."""
    seen, pending = set[int](), [thing]
    while pending:
        each = pending.pop()
        if id(each) in seen or isinstance(each, type | ModuleType) or not gc.is_tracked(each):
            continue
        seen.add(id(each))
        yield each
        if isinstance(each, FunctionType):
            pending += (each.__closure__ or ()) if _package_of(each) in LIBRARIES else ()
        elif _is_looked_into(each) and not _runs_users_code(each):
            pending += gc.get_referents(each)


def for_trial(thing: Any, stand_in: Callable[[Any], Any]) -> Any:
    """Return a deep copy, in which `stand_in` has replaced each callable of the user's."""
    held = list(_held_by(thing))[1:]
    memo = {id(each): stand_in(each) for each in held if _runs_users_code(each)}
    if not memo:
        return copy.deepcopy(thing)
    # A library wraps what it is given in closures and ufuncs, which a deep copy would share.
    wrappers = [each for each in held if id(each) not in memo]
    closures = [x for x in wrappers if isinstance(x, FunctionType) and x.__closure__ and _package_of(x) in LIBRARIES]
    cells = {id(cell): (cell, CellType()) for each in closures for cell in each.__closure__ or ()}
    for each in closures:
        own = tuple(cells[id(cell)][1] for cell in each.__closure__ or ())
        memo[id(each)] = twin = FunctionType(each.__code__, each.__globals__, each.__name__, each.__defaults__, own)
        twin.__kwdefaults__, twin.__dict__ = each.__kwdefaults__, dict(vars(each))
    for ufunc in (x for x in wrappers if isinstance(x, np.ufunc)):
        for wrapped in (x for x in gc.get_referents(ufunc) if id(x) in memo):
            memo[id(ufunc)] = np.frompyfunc(memo[id(wrapped)], ufunc.nin, ufunc.nout)
    thing, contents = _copy_replacing((thing, [gc.get_referents(old) for old, _ in cells.values()]), memo)
    for (_, new), found in zip(cells.values(), contents, strict=True):
        for each in found:
            new.cell_contents = each
    return thing


def _copy_replacing(thing: Any, replacements: dict[int, Any]) -> Any:
    """`replacements` go by id. From Python 3.14 on, `deepcopy` does not look for functions in its memo."""
    file, kept = io.BytesIO(), list[Any]()

    class Writer(pickle.Pickler):
        def persistent_id(self, each: Any) -> int | None:
            if id(each) not in replacements and not isinstance(each, _SHARED):
                return None
            kept.append(replacements.get(id(each), each))
            return len(kept) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return kept[place]

    Writer(file, 4).dump(thing)
    file.seek(0)
    return Reader(file).load()
