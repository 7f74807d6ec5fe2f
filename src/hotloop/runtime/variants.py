"""A function's variants: finding the code for a call that none of them takes, and keeping their number down."""

from __future__ import annotations

import functools
import inspect
import reprlib
import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from hotloop.cache import keys
from hotloop.diagnostics import dump_folder, note, switch, tracing
from hotloop.errors import CompileError
from hotloop.options import Options
from hotloop.runtime import advice, codes
from hotloop.runtime.codes import Code, Codes
from hotloop.runtime.dispatcher import Dispatcher, Variant, enable_native_calls
from hotloop.runtime.locks import compiling
from hotloop.runtime.records import Record, Tally

if TYPE_CHECKING:
    from hotloop.ir.serialize import Table
    from hotloop.profiling.recorder import Recorder
    from hotloop.profiling.twins import Twin
    from hotloop.runtime.specializer import Specializer
    from hotloop.runtime.traced import Traced
    from hotloop.schedule.advice import Advised

MOST_VARIANTS = 64
MOST_CODES = 16
_MOST_MISSES = 8
# The calls in this thread that are being tried again after a compile.
_missed = ContextVar[tuple[Any, ...]]("missed", default=())


class _Found(NamedTuple):
    code: Code
    origin: str
    specializer: Specializer
    variant: Variant


class Variants(Dispatcher):
    """The compiled variants, newest first. One more is made when no guards fit."""

    # While a profile is open, this takes the calls of all those that have code, in place of their variants.
    _recorder: ClassVar[Recorder | None] = None
    # Under `hotloop tune` this does, while no profile is open.
    _tuner: ClassVar[Callable[..., Any] | None] = None
    _compiled: ClassVar[weakref.WeakSet[Variants]] = weakref.WeakSet()

    def __init__(self, function: Callable[..., Any], options: Options, record: Record, caution: int = 0) -> None:
        self.__wrapped__, self._options, self._record, self._caution = function, options, record, caution
        self._variants: tuple[Variant, ...] = ()
        self._twins: dict[object, Twin] = {}
        # The call and the guards of the newest variant, kept only to tell what a later call does otherwise.
        self._newest: tuple[Traced, str] | None = None
        # Takes the calls whose attempt failed here. The most cautious code makes no attempts.
        self._careful = Variants(function, options, record, caution + 1) if caution < 2 else None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        return self(*arguments, **keywords) if self._variants else self._compile(*arguments, **keywords)

    def _compile(self, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        seen = self._variants
        try:
            with compiling():
                # If another thread has compiled meanwhile, its variant is tried first.
                if self._variants is seen:
                    self._prepare(arguments, keywords)
        except (CompileError, KeyboardInterrupt) as error:
            # The compiler's frames would bury the user's line, and a prompt would keep all that they hold, locks too.
            raise error.with_traceback(None) from error.__cause__
        call = self, tuple(map(id, (*arguments, *keywords.values())))
        if _missed.get().count(call) > _MOST_MISSES:
            problem = "something that this function reads is another object each time that it is read"
            raise CompileError(problem, "read it once outside, and pass it in; HOTLOOP_TRACE=1 shows what it is")
        token = _missed.set((*_missed.get(), call))
        try:
            return self(*arguments, **keywords)
        finally:
            _missed.reset(token)

    def _serving(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Variant | None:
        return next((each for each in self._variants if each.accepts(arguments, keywords)), None)

    def _prepare(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Add a variant that takes this call. Call this while `compiling`."""
        start = time.perf_counter()
        from hotloop.backends.llvm.target import host_machine
        from hotloop.runtime import native, recall

        signature = _signature(self.__wrapped__, arguments, keywords, self._options)
        signature += f" at caution {self._caution}" * bool(self._caution)
        key = recall.key_of(self.__wrapped__, self._options, signature, host_machine())
        found = self._recall(key, signature, arguments, keywords) if key and not dump_folder() else None
        traced = None
        if found is None or tracing():
            from hotloop.runtime.traced import trace_call

            traced = trace_call(self.__wrapped__, arguments, keywords, self._options)
            found = found or self._obtain(traced, key, signature, (*arguments, *keywords.values()))
        self._record.count(found.origin)
        self._add(found.variant, signature, {})
        found.specializer.load_best(found.variant, arguments, keywords)
        if found.origin == "built":
            native.runtime().give_back_memory()
        if self._recorder:
            self._recorder.note_apart("compile", self._record.name, start)
        if traced and tracing():
            how = "compiled" if found.origin == "built" else f"loaded from {found.origin}"
            milliseconds = (time.perf_counter() - start) * 1e3
            note(f"{self._record.name}{signature}: {how} in {milliseconds:.0f} ms, as {self._reason(traced)}")
            self._newest = traced, found.code.guards

    def _linked(self, key: tuple[str, ...], code: Code, origin: str, table: Table, signature: str) -> _Found:
        from hotloop.runtime.specializer import Specializer

        specializer = Specializer(self, key, code, table, signature)
        return _Found(
            code, origin, specializer, specializer.link(code, specializer.watcher(code, specializer.unfolded))
        )

    def _recall(
        self, key: tuple[str, str], signature: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> _Found | None:
        from hotloop.runtime import recall

        found: list[_Found] = []

        def serves(recipe: recall.Recipe, table: Table, known: Codes) -> bool:
            named = (each for each in known if each.tag == recipe.tag and advice.is_current(each, self._options.target))
            found[:] = (self._linked(tuple(recipe.key), each, "", table, signature) for each in named)
            return bool(found) and found[0].variant.accepts(arguments, keywords)

        for recipe in recall.known_recipes(key):
            table = recall.table_of(recipe, self.__wrapped__, (*arguments, *keywords.values()))
            if table and (origin := codes.kernels.probe(tuple(recipe.key), functools.partial(serves, recipe, table))):
                return found[0]._replace(origin=origin)
        return None

    def _obtain(self, traced: Traced, call: tuple[str, str] | None, signature: str, values: tuple[Any, ...]) -> _Found:
        from hotloop.runtime import recall

        key = self._key_of(traced)
        code, origin = self._find_code(key, traced)
        if call and (recipe := recall.recipe_for(traced, key, code.tag, self.__wrapped__, values)):
            recall.remember(call, recipe)
        return self._linked(key, code, origin, traced.table, signature)

    def _key_of(self, traced: Traced) -> tuple[str, str]:
        from hotloop.backends.llvm.target import host_machine

        settings = self._caution, host_machine(), self._options.schedule
        return str(traced.name), keys.digest(traced.text, traced.table.descriptions, *settings)

    def _find_code(self, key: tuple[str, str], traced: Traced) -> tuple[Code, str]:
        from hotloop.backends.llvm.target import host_machine

        found: list[Code] = []

        def suffices(known: Codes) -> bool:
            found[:] = (x for x in known if traced.satisfies(x.guards) and advice.is_current(x, self._options.target))
            return bool(found)

        def extend(known: Codes | None) -> Codes:
            from hotloop.runtime import compiler

            choices = self._choices(functools.partial(advice.advice_for, self._options.target))
            found[:] = [compiler.build(traced, self._caution, host_machine(), choices)]
            return (found[0], *(known or ())[: MOST_CODES - 1])

        if dump_folder():
            return extend(None)[0], "built"
        origin = codes.kernels.obtain(key, extend, suffices)[1]
        return found[0], origin

    def _choices(self, consult: Callable[[str], str]) -> Advised | None:
        from hotloop.schedule.advice import Advised

        # More cautious code has other loops than those that a schedule names.
        pinned = self._options.schedule
        return None if self._caution else Advised(None if pinned is None else dict(pinned), consult)

    def _reason(self, traced: Traced) -> str:
        from hotloop.runtime.reasons import failed_guard

        if self._newest:
            return failed_guard(*self._newest, traced)
        return "a call met an error or a negative index" if self._caution else "this is its first call"

    def _add(self, variant: Variant, signature: str, folded: dict[str, Any]) -> None:
        """Call this, and those below, with the compiler's lock held."""
        self._record.add(Tally(signature, folded, variant.meter, careful=bool(self._caution)))
        self._keep((variant, *self._variants[: MOST_VARIANTS - 1]))

    def _remove(self, meter: Any) -> None:
        self._keep(tuple(each for each in self._variants if each.meter is not meter))

    def _with_meter(self, meter: Any) -> Variant | None:
        return next((each for each in self._variants if each.meter is meter), None)

    def _put_before(self, meter: Any, variant: Variant) -> bool:
        """Have other code take some calls of the variant with `meter`. Return whether that one still serves."""
        for position, each in enumerate(self._variants):
            if each.meter is meter:
                self._keep((*self._variants[:position], variant, *self._variants[position:]))
                return True
        return False

    def _keep(self, variants: tuple[Variant, ...]) -> None:
        """Code that is dropped lives on until its running calls end."""
        from hotloop.runtime.native import runtime

        for each in self._variants:
            if not any(each.meter is other.meter for other in variants):
                self._record.drop(each.meter)
        if switch("HOTLOOP_PERF_MAP"):
            from hotloop.runtime.perf import name_code

            for each in variants:
                if each.lineage:
                    name_code(self._record.name, each.lineage.code.image, each.entry)
        self._compiled.add(self)
        taker = self._recorder.call if self._recorder else Variants._tuner
        compile_more = _weakly(type(self)._compile, self)
        if taker and any(each.lineage for each in variants):
            self._install(runtime().dispatch, (), _weakly(taker, self), compile_more)
        else:
            self._install(runtime().dispatch, variants, compile_more, self._careful or compile_more)
        self._variants = variants


enable_native_calls(Variants)


def _weakly(function: Callable[..., Any], kernel: Variants) -> Callable[..., Any]:
    """Bind `kernel`, which its caller holds. In a cycle, it would keep its arrays until a full collection."""
    reference = weakref.ref(kernel)

    def call(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        return function(reference(), *arguments, **keywords)

    return call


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
