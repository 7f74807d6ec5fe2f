"""Operands that are not plain arrays: other libraries' through `__array_ufunc__`, masked ones, subclasses and lists."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.ufuncs import signatures

_NUMBERS = frozenset((bool, int, float, complex))
_DEFAULT = np.ndarray.__array_ufunc__


def is_foreign(thing: Any) -> bool:
    """Whether it is an operand that compiled code cannot take as it is."""
    kind = type(thing)
    if kind is np.ndarray or kind in _NUMBERS or isinstance(thing, np.generic):
        return False
    return signatures.is_operand(kind) and not hasattr(kind, "_is_hotloop_array")


def overriders(things: Sequence[Any]) -> list[Any]:
    """Return one operand of each type that has its own `__array_ufunc__`: subclasses first, then from the left."""
    found: list[Any] = []
    for thing in things:
        kind = type(thing)
        method = getattr(kind, "__array_ufunc__", _DEFAULT)
        if method is _DEFAULT or hasattr(kind, "_is_hotloop_array") or kind in map(type, found):
            continue
        if method is None:
            raise TypeError(f"operand '{kind.__name__}' does not support ufuncs (__array_ufunc__=None)")
        found.insert(next((k for k, each in enumerate(found) if isinstance(thing, type(each))), len(found)), thing)
    return found


def override(found: list[Any], ufunc: Any, method: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    for thing in found:
        result = type(thing).__array_ufunc__(thing, ufunc, method, *inputs, **keywords)
        if result is not NotImplemented:
            return result
    # Dask does these two only for NumPy's own ufuncs.
    is_dask = all(type(each).__module__.startswith("dask.array") for each in found)
    if is_dask and method == "__call__" and ufunc.nout > 1 and ufunc.signature is None:
        signature = signatures.signature_text(((),) * ufunc.nin, ((),) * ufunc.nout)
        general = StandIn(ufunc, ufunc.nin, ufunc.nout, signature=signature)
        return override(found, general, method, inputs, {**keywords, "allow_rechunk": True})
    if is_dask and method == "outer" and "out" not in keywords:
        a, b = (each if hasattr(each, "ndim") else np.asarray(each) for each in inputs)
        return ufunc(a[(..., *[None] * b.ndim)], b, **keywords)
    kinds = ", ".join(repr(type(each).__name__) for each in found)
    raise TypeError(f"{kinds} returned NotImplemented from __array_ufunc__ for `{method}` of {ufunc.__name__}")


def has_known_name(ufunc: Any) -> bool:
    """Whether a library might take it for one of NumPy's: pandas runs its own `+` for any ufunc named `add`."""
    return ufunc.__name__ in vars(np) or ufunc.__name__ in vars(operator)


class StandIn:
    """What another library gets in place of a ufunc: one under another name, with some arguments filled in."""

    def __init__(
        self, ufunc: Any, nin: int, nout: int, call: signatures.Call | None = None, signature: str | None = None
    ) -> None:
        """The inputs of `call` that are the ellipsis take this one's operands."""
        self.ufunc, self.call, self.nin, self.nout, self.nargs = ufunc, call, nin, nout, nin + nout
        self.signature, self.identity = signature, ufunc.identity
        self.__name__ = ufunc.__name__.removesuffix(" (vectorized)") + " (vectorized)"

    def __repr__(self) -> str:
        return f"<hotloop.Ufunc {self.__name__}>"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self.call is None:
            return self.ufunc(*arguments, **keywords)
        places = [place for place, each in self.call.inputs.items() if each is ...]
        positional, named = self.call.arguments(dict(zip(places, arguments, strict=False)))
        outputs = {"out": arguments[self.nin :]} if arguments[self.nin :] else {}
        return self.ufunc(*positional, **named, **outputs, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name not in ("reduce", "accumulate", "reduceat", "outer", "at"):
            raise AttributeError(name)
        return getattr(self.ufunc, name)


def is_masked(thing: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(thing, np.ma.MaskedArray)


def with_masks(run: Callable[..., Any], inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """A result is masked wherever an input is, and the function is not called there."""
    out, where = options.get("out", ()), options.get("where", True)
    if not all(each is None or is_masked(each) for each in (out if out is not ... else ())):
        raise TypeError("`out` must be a masked array if an input is one, or the mask would be lost")
    mask = functools.reduce(operator.or_, [np.ma.getmaskarray(each) for each in inputs if is_masked(each)], np.False_)
    where = np.ma.filled(where, False)
    plain = {"out": tuple(x if x is None else x.data for x in out) or ...} if out is not ... else {}
    results = run(
        [np.ma.getdata(x) if is_masked(x) else x for x in inputs], {**options, **plain, "where": where & ~mask}
    )
    results = results if isinstance(results, tuple) else (results,)
    finished = []
    for result, given in zip(results, (out is not ... and out) or [None] * len(results), strict=True):
        if given is None:
            given = np.ma.MaskedArray(result, np.broadcast_to(mask | ~where, result.shape).copy())
            given = given if out is ... else given[()] if not given.ndim else given
        else:
            given.mask = np.where(where, mask, np.ma.getmaskarray(given))
        finished.append(given)
    return finished[0] if len(finished) == 1 else tuple(finished)


def wrapped(results: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """Give back the caller's own outputs, and make the others of the class that has priority among the inputs."""
    wrappers = [x for x in inputs if is_foreign(x) and hasattr(x, "__array_wrap__") and options.get("subok", True)]
    best = max(wrappers, key=lambda each: getattr(each, "__array_priority__", 0.0), default=None)
    several = results if isinstance(results, tuple) else (results,)
    out = options["out"] if isinstance(options.get("out"), tuple) else [None] * len(several)

    def one(result: Any, given: Any) -> Any:
        if given is not None or best is None or result is None:
            return result if given is None else given
        return best.__array_wrap__(np.asarray(result), None, not isinstance(result, np.ndarray))

    return tuple(map(one, results, out)) if isinstance(results, tuple) else one(results, out[0])


def as_plain(thing: Any) -> Any:
    """Return an operand as compiled code takes it, and anything else as it is."""
    if type(thing) is not np.ndarray and not is_foreign(thing):
        return thing
    array = np.asarray(thing)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"a vectorized function takes numbers, not an array of {array.dtype}")
    return array
