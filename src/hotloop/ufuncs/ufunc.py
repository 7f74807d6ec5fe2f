"""`vectorize`, and the ufuncs that it makes.

A call on plain arrays and numbers goes straight to compiled code. Any other finds no guards that fit, and so comes
to Python, which hands it to another library or converts its operands.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from hotloop.options import Options
from hotloop.runtime.dispatcher import enable_native_calls
from hotloop.runtime.kernel import Kernel, jit, kernel_with
from hotloop.ufuncs import overrides, plain, signatures
from hotloop.ufuncs.overrides import StandIn

_LISTS_AND_PLAIN = frozenset((list, np.ndarray, float, int))


def _named_like(function: Any, call: functools.partial[Any], suffix: str = "") -> functools.partial[Any]:
    name = getattr(function, "__name__", type(function).__name__)
    vars(call).update(__name__=name + suffix, __qualname__=getattr(function, "__qualname__", name) + suffix)
    vars(call).update(__wrapped__=function, __module__=getattr(function, "__module__", None))
    vars(call).update(__doc__=(call.func if suffix else function).__doc__)
    return call


class _Entrance(Kernel[..., Any]):
    """A ufunc, or one of its methods."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(function, options)
        vars(self).pop("_compile", None)
        self._run: Callable[..., Any] | None = function if self._disabled else None
        if options.device != "cpu":
            self._run = elsewhere = kernel_with(function, options)
            vars(self).update({name: getattr(elsewhere, name) for name in ("explain", "precompile", "_tune", "stats")})

    def _compile(self, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        result = self._divert(arguments, keywords)
        return (self._run or super()._compile)(*arguments, **keywords) if result is NotImplemented else result

    def _divert(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Serve a call that compiled code cannot take, or return NotImplemented."""
        raise NotImplementedError


def _others(options: dict[str, Any]) -> list[Any]:
    """Return the arrays among the options."""
    return [*(options["out"] if isinstance(options.get("out"), tuple) else ()), options.get("where")]


def _plain_options(options: dict[str, Any]) -> dict[str, Any]:
    changed: dict[str, Any] = {}
    if overrides.is_foreign(where := options.get("where")):
        changed["where"] = np.asarray(where, None if hasattr(where, "dtype") else bool)
    if isinstance(options.get("out"), tuple):
        if not all(each is None or isinstance(each, np.ndarray) for each in options["out"]):
            raise TypeError("return arrays must be of ArrayType")
        changed["out"] = tuple(map(overrides.as_plain, options["out"]))
    return {**options, **changed}


def _needs_python(things: Sequence[Any]) -> bool:
    return any(overrides.is_foreign(x) or (type(x) is np.ndarray and x.dtype.kind not in "biufc") for x in things)


class Ufunc(_Entrance):
    """A function that broadcasts over its arguments as NumPy's own ufuncs do."""

    _is_hotloop_ufunc = True
    # The types of the last plain call that went to another library, and the positions of the operands that were asked.
    _handed_over: tuple[tuple[type, ...] | None, Sequence[int]] = None, ()

    def __init__(self, function: Callable[..., Any], options: Options, identity: Any = None) -> None:
        """`function` is a partial of `plain.apply`."""
        super().__init__(function, options)
        self._function, self._form = function.args  # type: ignore[attr-defined]
        names, _, inputs, outputs = self._form
        self.identity, self.nin, self._nout = identity, len(names), len(outputs or ())
        self.signature = signatures.signature_text(inputs, outputs) if signatures.has_cores(self._form) else None

    def __repr__(self) -> str:
        return f"<hotloop.Ufunc {self.__name__}{f' {self.signature}' if self.signature else ''}>"

    def _parts(self) -> tuple[Any, ...]:
        return *super()._parts(), self.identity

    @property
    def nout(self) -> int:
        """The number of results. Without a signature, the function is compiled to find it."""
        for dtype in (float, int):
            try:
                self._nout = self._nout or self._count_results([np.empty(0, dtype)] * self.nin, {})
                break
            except TypeError:
                if dtype is int:
                    raise
        return self._nout

    @property
    def nargs(self) -> int:
        return self.nin + self.nout

    def _count_results(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> int:
        results = self(*arguments, **keywords)
        return len(results) if isinstance(results, tuple) else 1

    def _divert(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        kinds = tuple(map(type, arguments))
        if not keywords and kinds == self._handed_over[0]:
            return overrides.override([arguments[k] for k in self._handed_over[1]], self, "__call__", arguments, {})
        if not keywords and list in kinds and len(kinds) <= self.nin and _LISTS_AND_PLAIN.issuperset(kinds):
            return self(*[np.asarray(x) if type(x) is list else x for x in arguments])
        call = signatures.parse_call(self._form, arguments, keywords)
        things = [*call.inputs.values(), *_others(call.options)]
        if not _needs_python(things):
            return NotImplemented
        own = (*self._form[0], *self._form[1])
        options = {name: x for name, x in keywords.items() if name not in own and name != "out"}
        options.update({} if call.options["out"] is None else {"out": call.options["out"]})
        call = call._replace(shared={name: x for name, x in call.shared.items() if name not in options}, options={})
        if found := overrides.overriders(things):
            return self._hand_over(found, kinds, call, options)
        return self._convert(call, options, has_masks=any(map(overrides.is_masked, things)))

    def _hand_over(
        self, found: list[Any], kinds: tuple[type, ...], call: signatures.Call, options: dict[str, Any]
    ) -> Any:
        """`found` are the operands whose libraries are asked, and `kinds` the types of the positional arguments."""
        operands = {k: x for k, x in call.inputs.items() if signatures.is_operand(type(x))}
        face = self._face(call, operands)
        if self.signature and hasattr(found[0], "columns"):
            # With no options, pandas would apply it to each block of a table, which is transposed.
            options.setdefault("order", "K")
        if face is self and not options:
            self._handed_over = kinds, [kinds.index(type(each)) for each in found]
        return overrides.override(found, face, "__call__", list(operands.values()), options)

    def _convert(self, call: signatures.Call, options: dict[str, Any], *, has_masks: bool) -> Any:
        """Run the call on plain arrays, and give its results the operands' class."""

        def run(inputs: Sequence[Any], options: dict[str, Any]) -> Any:
            positional, named = call.arguments(dict(zip(call.inputs, map(overrides.as_plain, inputs), strict=True)))
            return self(*positional, **named, **_plain_options(options))

        inputs = list(call.inputs.values())
        if not has_masks:
            return overrides.wrapped(run(inputs, options), inputs, options)
        if self.signature:
            raise TypeError("a function of rows cannot take masked arrays: pass their `filled(np.nan)`")
        return overrides.with_masks(run, inputs, options)

    def _face(self, call: signatures.Call, operands: dict[int, Any]) -> Any:
        """Return what another library is to call with the operands alone."""
        is_whole = len(operands) == self.nin and not call.names and not call.shared
        nout = self._nout if is_whole or self._form[3] else 0
        if not nout:
            dtypes = {k: getattr(x, "dtype", None) for k, x in operands.items()}
            empties = {k: np.empty(0, x if isinstance(x, np.dtype) else None) for k, x in dtypes.items()}
            empties.update({k: x for k, x in operands.items() if type(x) in (bool, int, float, complex)})
            try:
                nout = self._count_results(*call.arguments(empties))
            except TypeError:
                # A table has no one dtype, and the function may take only integers.
                nout = self._count_results(*call.arguments({k: np.empty(0, int) for k in operands}))
            self._nout = nout if is_whole else self._nout
        if is_whole and not overrides.has_known_name(self):
            return self
        cores = tuple(signatures.core_of(self._form, place) for place in operands)
        signature = self.signature and signatures.signature_text(cores, self._form[3])
        blanks = call._replace(inputs={**call.inputs, **dict.fromkeys(operands, ...)})
        return StandIn(self, len(operands), nout, blanks, signature)

    def _method(self, definition: Callable[..., Any]) -> _Method:
        call = functools.partial(definition, self._function, self._form, self.identity)
        return _Method(_named_like(self._function, call, f".{definition.__name__}"), self._options, self)

    @functools.cached_property
    def reduce(self) -> Kernel[..., Any]:
        return self._method(plain.reduce)

    @functools.cached_property
    def accumulate(self) -> Kernel[..., Any]:
        return self._method(plain.accumulate)

    @functools.cached_property
    def reduceat(self) -> Kernel[..., Any]:
        return self._method(plain.reduceat)

    @functools.cached_property
    def outer(self) -> Kernel[..., Any]:
        return self._method(plain.outer)

    @functools.cached_property
    def at(self) -> Kernel[..., Any]:
        return self._method(plain.at)


class _Method(_Entrance):
    def __init__(self, function: functools.partial[Any], options: Options, ufunc: Ufunc) -> None:
        super().__init__(function, options._replace(schedule=None))
        self._ufunc, self._name = ufunc, function.func.__name__
        self.__signature__ = inspect.signature(functools.partial(function.func, *function.args))

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._ufunc, self._name)

    def _divert(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        ufunc, name = self._ufunc, self._name
        count = {"reduce": 1, "accumulate": 1, "at": len(arguments)}.get(name, 2)
        if ufunc.signature or ufunc.nin != (count - 1 if name == "at" else 2):
            needed = "an operand for each input" if name == "at" else "a function of two numbers"
            raise ValueError(f"`{name}` needs {needed}, and no core dimensions")
        self.__signature__.bind(*arguments, **keywords)
        inputs = list(arguments[:count])
        options = {
            **dict(zip(list(self.__signature__.parameters)[count:], arguments[count:], strict=False)),
            **keywords,
        }
        if (out := options.pop("out", None)) is not None:
            options["out"] = out if out is ... or isinstance(out, tuple) else (out,)
        # The indices of `at` may be a tuple, with an entry for each axis.
        is_key = [name == "at" and k == 1 and isinstance(x, tuple) for k, x in enumerate(inputs)]
        things = [*(x for x, key in zip(inputs, is_key, strict=True) if not key), *_others(options)]
        if not _needs_python(things):
            return NotImplemented
        if found := overrides.overriders(things):
            face = StandIn(ufunc, ufunc.nin, ufunc.nout) if overrides.has_known_name(ufunc) else ufunc
            return overrides.override(found, face, name, inputs, options)
        if any(map(overrides.is_masked, things)):
            raise TypeError(f"`{name}` cannot take masked arrays: pass their `filled()` or `compressed()` values")
        if name == "at" and not isinstance(inputs[0], np.ndarray):
            raise TypeError("first operand must be array")
        arrays = [x if key else overrides.as_plain(x) for x, key in zip(inputs, is_key, strict=True)]
        if name in ("at", "reduceat") and isinstance(inputs[1], list) and not inputs[1]:
            arrays[1] = np.empty(0, np.intp)
        return overrides.wrapped(self(*arrays, **_plain_options(options)), inputs, options)


enable_native_calls(Ufunc)
enable_native_calls(_Method)


@overload
def vectorize(
    function: Callable[..., Any], /, signature: str | None = ..., *, identity: Any = ..., **options: Any
) -> Ufunc: ...
@overload
def vectorize(
    *, signature: str | None = ..., identity: Any = ..., **options: Any
) -> Callable[[Callable[..., Any]], Ufunc]: ...
def vectorize(
    function: Callable[..., Any] | None = None, /, signature: str | None = None, *, identity: Any = None, **options: Any
) -> Any:
    """Make a ufunc from a function of numbers, or from a function of rows with a `signature` such as "(n),(n)->()".

    `identity` is where `reduce` starts. The other options are those of `jit`.
    """
    if unknown := options.keys() - inspect.signature(jit).parameters.keys():
        hint = ". Types need no declaring" * ("otypes" in unknown)
        raise TypeError(f"vectorize() got an unexpected keyword argument {min(unknown)!r}{hint}")
    if function is None:
        return functools.partial(vectorize, signature=signature, identity=identity, **options)
    if not callable(function):
        hint = "Types need no declaring, and core dimensions go in `signature=`"
        raise TypeError(f"vectorize takes a function, not {type(function).__name__}. {hint}")
    if identity is not None and not isinstance(identity, int | float | complex | np.number | np.bool_):
        raise TypeError(f"identity must be a number or None, not {identity!r}")
    kernel = function if isinstance(function, Kernel) and not options else jit(function, **options)
    if isinstance(function, Ufunc):
        function = function._function
    elif isinstance(function, Kernel):
        function = function.__wrapped__
    call = functools.partial(plain.apply, function, signatures.form_of(function, signature))
    return Ufunc(_named_like(function, call), kernel._options._replace(schedule=None), identity)
