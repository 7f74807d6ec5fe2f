"""A function's variants: finding the code for a call that none of them takes, and keeping their number down."""

from __future__ import annotations

import inspect
import os
import reprlib
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hotloop.cache import keys
from hotloop.diagnostics import note, tracing
from hotloop.errors import CompileError
from hotloop.options import Options
from hotloop.runtime import codes
from hotloop.runtime.codes import Code, Codes
from hotloop.runtime.dispatcher import Dispatcher, Variant, enable_native_calls
from hotloop.runtime.locks import compiler_lock, compiling
from hotloop.runtime.records import Record, Tally

if TYPE_CHECKING:
    from hotloop.runtime.traced import Traced

MOST_VARIANTS = 64
MOST_CODES = 16
_MOST_MISSES = 8
# The calls in this thread that are being tried again after a compile.
_missed = ContextVar[tuple[Any, ...]]("missed", default=())


class _Slot(NamedTuple):
    variant: Variant
    # Equal for variants that take the same calls.
    identity: tuple[Any, ...]


class Variants(Dispatcher):
    """The compiled variants, newest first. One more is made when no guards fit."""

    def __init__(self, function: Callable[..., Any], options: Options, record: Record, caution: int = 0) -> None:
        self.__wrapped__, self._options, self._record, self._caution = function, options, record, caution
        self._variants: tuple[_Slot, ...] = ()
        # The call and the guards of the newest variant, kept only to tell what a later call does otherwise.
        self._newest: tuple[Traced, str] | None = None
        # Takes the calls whose attempt failed here. The most cautious code makes no attempts.
        self._careful = Variants(function, options, record, caution + 1) if caution < 2 else None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self(*arguments, **keywords) if self._variants else self._compile(*arguments, **keywords)

    def _compile(self, /, *arguments: Any, **keywords: Any) -> Any:
        seen = self._variants
        with compiling():
            # If another thread has compiled meanwhile, its variant is tried first.
            if self._variants is seen:
                self._prepare(arguments, keywords, missed=True)
        call = self, tuple(map(id, (*arguments, *keywords.values())))
        if _missed.get().count(call) > _MOST_MISSES:
            problem = "something that this function reads is another object each time that it is read"
            raise CompileError(problem, "read it once outside, and pass it in; HOTLOOP_TRACE=1 shows what it is")
        token = _missed.set((*_missed.get(), call))
        try:
            return self(*arguments, **keywords)
        finally:
            _missed.reset(token)

    def _prepare(self, arguments: tuple[Any, ...], keywords: dict[str, Any], *, missed: bool = False) -> None:
        """See that some variant takes this call. `missed` says that none is known to."""
        from hotloop.backends.llvm.target import host_machine
        from hotloop.ir import serialize
        from hotloop.runtime.specializer import Specializer
        from hotloop.runtime.traced import trace_call

        start = time.perf_counter()
        traced = trace_call(self.__wrapped__, arguments, keywords, self._options)
        with compiling():
            machine = host_machine()
            key = str(traced.name), keys.digest(traced.text, traced.table.descriptions, self._caution, machine)
            code, origin = self._find_code(key, traced)
            identity = key, code.tag, traced.anchors()
            if not missed and any(each.identity == identity for each in self._variants):
                return
            signature = _signature(self.__wrapped__, arguments, keywords, self._options)
            signature += f" at caution {self._caution}" * bool(self._caution)
            specializer = Specializer(self, key, code, traced.table, signature)
            variant = codes.link(code.image, serialize.load(code.constants, traced.table), specializer.watcher())
            self._record.count(origin)
            self._add(variant, identity, signature, {})
            specializer.load_best(traced)
            if tracing():
                how = "compiled" if origin == "built" else f"loaded from {origin}"
                milliseconds = (time.perf_counter() - start) * 1e3
                note(f"{self._record.name}{signature}: {how} in {milliseconds:.0f} ms, as {self._reason(traced)}")
                self._newest = traced, code.guards

    def _find_code(self, key: tuple[str, str], traced: Traced) -> tuple[Code, str]:
        from hotloop.backends.llvm.target import host_machine

        found: list[Code] = []

        def suffices(known: Codes) -> bool:
            found[:] = (each for each in known if traced.satisfies(each.guards))
            return bool(found)

        def extend(known: Codes | None) -> Codes:
            from hotloop.runtime import compiler

            found[:] = [compiler.build(traced, self._caution, host_machine())]
            return (found[0], *(known or ())[: MOST_CODES - 1])

        if os.environ.get("HOTLOOP_DUMP"):
            return extend(None)[0], "built"
        origin = codes.kernels.obtain(key, extend, suffices)[1]
        return found[0], origin

    def _reason(self, traced: Traced) -> str:
        from hotloop.runtime.reasons import failed_guard

        if self._newest:
            return failed_guard(*self._newest, traced)
        return "a call met an error or a negative index" if self._caution else "this is its first call"

    def _add(self, variant: Variant, identity: tuple[Any, ...], signature: str, folded: dict[str, Any]) -> None:
        with compiler_lock:
            self._record.add(Tally(signature, folded, variant.constants[0], careful=bool(self._caution)))
            self._keep((_Slot(variant, identity), *self._variants[: MOST_VARIANTS - 1]))

    def _remove(self, identity: tuple[Any, ...]) -> None:
        with compiler_lock:
            self._keep(tuple(each for each in self._variants if each.identity != identity))

    def _keep(self, slots: tuple[_Slot, ...]) -> None:
        """Call this with the compiler's lock held. Code that is dropped lives on until its running calls end."""
        from hotloop.runtime.native import runtime

        kept = {id(each) for each in slots}
        for each in self._variants:
            if id(each) not in kept:
                self._record.drop(each.variant.constants[0])
        self._install(runtime().dispatch, [x.variant for x in slots], self._compile, self._careful or self._compile)
        self._variants = slots


enable_native_calls(Variants)


def _signature(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], options: Options) -> str:
    """Describe the arguments by their types, and those that are specialized by their values."""

    def describe(name: str, value: Any) -> str:
        if name in options.specialize:
            return " ".join(reprlib.repr(value).split())
        if isinstance(value, np.ndarray):
            return f"{value.dtype}[{', '.join(':' * value.ndim)}]"
        return reprlib.repr(value) if type(value) is str else type(value).__name__

    names = [*(inspect.signature(function).parameters if options.specialize else ()), *[""] * len(arguments)]
    parts = [*map(describe, names, arguments), *(f"{name}={describe(name, x)}" for name, x in keywords.items())]
    return f"({', '.join(parts)})"
