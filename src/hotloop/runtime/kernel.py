"""`jit`, and the kernels that it makes."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

from hotloop.options import DEFAULTS, MATH_MODES, Options
from hotloop.runtime.dispatcher import Dispatcher, Variant, enable_native_calls

if TYPE_CHECKING:
    from hotloop.runtime.explain import Explanation

P = ParamSpec("P")
R = TypeVar("R")
MOST_VARIANTS = 64
# One compile at a time. A fork waits for it too, since a child would hang on LLVM's own lock.
compiler_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
    )


class Stats(NamedTuple):
    compiles: int


class _Variants(Dispatcher):
    """A function's compiled variants, newest first. It compiles one more when no guards fit."""

    def __init__(self, function: Callable[..., Any], options: Options, caution: int = 0) -> None:
        self.__wrapped__, self._options, self._caution = function, options, caution
        self._variants: tuple[Variant, ...] = ()
        self._compiles = 0
        # Takes the calls whose attempt failed here. The most cautious code makes no attempts.
        self._careful = _Variants(function, options, caution + 1) if caution < 2 else None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self(*arguments, **keywords) if self._variants else self._compile(*arguments, **keywords)

    def _count_compiles(self) -> int:
        return self._compiles + (self._careful._count_compiles() if self._careful else 0)

    def _compile(self, /, *arguments: Any, **keywords: Any) -> Any:
        from hotloop.runtime import compiler, native

        seen = self._variants
        with compiler_lock:
            # If another thread has compiled meanwhile, its variant is tried first.
            if self._variants is seen:
                variant = compiler.load(
                    compiler.translate(self.__wrapped__, arguments, keywords, self._options, caution=self._caution)
                )
                self._variants = (variant, *seen[: MOST_VARIANTS - 1])
                self._compiles += 1
                self._install(native.runtime().dispatch, self._variants, self._compile, self._careful or self._compile)
        return self(*arguments, **keywords)


class Kernel(_Variants, Generic[P, R]):
    """A function that runs as compiled code. Call it as you would the function."""

    _is_hotloop_kernel = True

    def __init__(self, function: Callable[P, R], options: Options = DEFAULTS) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, options)
        if os.environ.get("HOTLOOP_DISABLE", "").strip().lower() not in ("", "0", "false", "no", "off"):
            self._compile = function  # type: ignore[method-assign]

    if TYPE_CHECKING:

        def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> R: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<hotloop.Kernel {getattr(self, '__qualname__', self.__wrapped__)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Kernel, (self.__wrapped__, self._options))

    def explain(self, /, *arguments: P.args, **keywords: P.kwargs) -> Explanation:
        """Report how a call with these arguments is compiled, by source line. Nothing is run."""
        from hotloop.runtime import compiler, explain

        with compiler_lock:
            return explain.Explanation(compiler.translate(self.__wrapped__, arguments, keywords, self._options))

    def stats(self) -> Stats:
        return Stats(self._count_compiles())


enable_native_calls(_Variants)
enable_native_calls(Kernel)


@overload
def jit(function: Callable[P, R], /, *, math: str = ..., nan_to_zero: bool = ...) -> Kernel[P, R]: ...
@overload
def jit(*, math: str = ..., nan_to_zero: bool = ...) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
def jit(function: Callable[P, R] | None = None, /, *, math: str = "default", nan_to_zero: bool = False) -> Any:
    """Compile `function` on its first call, and again whenever the types or layouts of its inputs change.

    `math="strict"` rounds and orders every operation as the plain function does, and `"fast"` allows algebra.
    `nan_to_zero` puts 0 in place of NaN in all that the function returns or writes to its caller's arrays.
    """
    if math not in MATH_MODES:
        raise ValueError(f"math must be one of {', '.join(map(repr, MATH_MODES))}, not {math!r}")
    if function is None:
        return functools.partial(jit, math=math, nan_to_zero=nan_to_zero)
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    options = Options(math, bool(nan_to_zero))
    if isinstance(function, Kernel):
        return function if function._options == options else Kernel(function.__wrapped__, options)
    return Kernel(function, options)


def set_threads(count: int) -> None:
    """Let each call use up to `count` threads, its own included."""
    from hotloop.backends.llvm.abi import Service
    from hotloop.runtime import native, threads

    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {type(count).__name__}")
    if not 1 <= count <= threads.MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {threads.MOST_THREADS}, not {count}")
    with compiler_lock:
        native.runtime().services[Service.THREADS] = count


def settle() -> None:
    """Wait until no thread is compiling, so that the calls after this run the best code that there is."""
    with compiler_lock:
        pass
