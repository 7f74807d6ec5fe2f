"""`jit`, and the kernels that it makes."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from hotloop.diagnostics import switch
from hotloop.options import DEFAULTS, MATH_MODES, SCHEDULE_VERSION, Options, chosen_device
from hotloop.runtime.dispatcher import enable_native_calls
from hotloop.runtime.locks import compiler_lock, compiling, is_compiling
from hotloop.runtime.methods import BoundKernel
from hotloop.runtime.records import Record, Stats
from hotloop.runtime.variants import Variants

if TYPE_CHECKING:
    from hotloop.runtime.explain import Explanation
    from hotloop.tuning.search import Outcome

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class Kernel(Variants, Generic[P, R]):
    """A function that runs as compiled code. Call it as you would the function."""

    _is_hotloop_kernel = True
    # The source that came with it, if it was unpickled.
    _sources: tuple[tuple[str, str], ...] = ()
    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[P, R], options: Options = DEFAULTS) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, options, Record(getattr(function, "__qualname__", type(function).__name__)))
        vars(self).update(self._attributes_of(function))
        self._disabled = switch("HOTLOOP_DISABLE")
        if self._disabled:
            self._compile = function  # type: ignore[method-assign]

    if TYPE_CHECKING:

        def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> R: ...

    @overload
    def __get__(self, instance: None, owner: type | None = ...) -> Self: ...
    @overload
    def __get__(
        self: Kernel[Concatenate[Any, Q], R], instance: object, owner: type | None = ...
    ) -> BoundKernel[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundKernel(self, instance)

    def __repr__(self) -> str:
        return f"<hotloop.Kernel {getattr(self, '__qualname__', self.__wrapped__)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        from hotloop.runtime import pickling

        return pickling.reduce(self, sys._getframe().f_back)

    def __setstate__(self, state: tuple[Any, Any, dict[str, Any]]) -> None:
        from hotloop.runtime import pickling

        type(self).__init__(self, *state[0])
        pickling.receive(self, state[1])
        vars(self).update(state[2])

    def _attributes_of(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Return what the user has set on a function or a kernel, such as the `terminal` of an event of `solve_ivp`."""
        found = vars(function) if isinstance(function, FunctionType | Kernel) else {}
        return {name: x for name, x in found.items() if name[0] != "_" and not hasattr(type(self), name)}

    def __deepcopy__(self, _: object = None) -> Self:
        """A function is its own copy."""
        return self

    __copy__ = __deepcopy__

    def _parts(self) -> tuple[Any, ...]:
        """Return the arguments that make another like this one."""
        return self.__wrapped__, self._options

    def explain(self, /, *arguments: P.args, **keywords: P.kwargs) -> Explanation:
        """Report how a call with these arguments is compiled, by source line. Nothing is run."""
        with compiling():
            from hotloop.runtime import compiler, explain, native

            report = explain.Explanation(compiler.translate(self.__wrapped__, arguments, keywords, self._options))
            report.predict(native.thread_count())
            report.include_serving(self, arguments, keywords)
        return report

    def precompile(self, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        """Compile for a call with these arguments, or load its code. Nothing is run."""
        with compiling():
            if not (self._disabled or self._serving(arguments, keywords)):
                self._prepare(arguments, keywords)

    def with_schedule(self, schedule: Mapping[str, int]) -> Kernel[P, R]:
        """Return a kernel that keeps to these decisions, as `explain(...).schedule` gives them. The rest are greedy."""
        if not isinstance(schedule, Mapping) or any(
            type(k) is not str or type(v) is not int for k, v in schedule.items()
        ):
            raise TypeError(f"a schedule is a dict from names to ints, as `explain(...).schedule` is, not {schedule!r}")
        decisions = dict(schedule)
        if not 1 <= (version := decisions.pop("version", 1)) <= SCHEDULE_VERSION:
            known = f"this hotloop reads 1 to {SCHEDULE_VERSION}"
            raise ValueError(f"the schedule has format version {version}, and {known}")
        function, options, *rest = self._parts()
        return type(self)(function, options._replace(schedule=tuple(sorted(decisions.items())), version=version), *rest)

    def tune(self, /, *arguments: Any, seconds: float = 5.0, **keywords: Any) -> dict[str, int]:
        """Time schedules for about `seconds`, leaving the arguments alone. Store the best, and return it."""
        return self._best_schedule(arguments, keywords, seconds, False)

    def borrow(self, /, *arguments: Any, seconds: float = 5.0, **keywords: Any) -> dict[str, int]:
        """Like `tune`, but time only the three schedules that the nearest loop nests in the database lend."""
        return self._best_schedule(arguments, keywords, seconds, True)

    def _best_schedule(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], seconds: float, borrows: bool
    ) -> dict[str, int]:
        if self._disabled:
            return {}
        outcome = self._tune(arguments, keywords, seconds, borrows)
        if not outcome.can_be_timed:
            warnings.warn(f"`{self._record.name}` was {outcome.remark}", RuntimeWarning, stacklevel=3)
        return outcome.schedule

    def _tune(self, arguments: tuple[Any, ...], keywords: dict[str, Any], seconds: float, borrows: bool) -> Outcome:
        from hotloop.tuning.search import tune

        return tune(self, arguments, keywords, seconds, borrows=borrows)

    def stats(self) -> Stats:
        return self._record.stats()


enable_native_calls(Kernel, as_methods=True)


@overload
def jit(
    function: Callable[P, R],
    /,
    *,
    device: str | None = ...,
    specialize: Iterable[str] = ...,
    math: str = ...,
    nan_to_zero: bool = ...,
) -> Kernel[P, R]: ...
@overload
def jit(
    *, device: str | None = ..., specialize: Iterable[str] = ..., math: str = ..., nan_to_zero: bool = ...
) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
def jit(
    function: Callable[P, R] | None = None,
    /,
    *,
    device: str | None = None,
    specialize: Iterable[str] = (),
    math: str = "default",
    nan_to_zero: bool = False,
) -> Any:
    """Compile `function` on its first call, and again whenever the types or layouts of its inputs change.

    `device` is "cpu", "cuda" or "opencl", the last two with an optional ":1" or ":all"; by default `HOTLOOP_DEVICE`.
    `specialize` names parameters whose values become constants, so that each new value is compiled for.
    `math="strict"` rounds and orders every operation as the plain function does, and `"fast"` allows algebra.
    `nan_to_zero` puts 0 in place of NaN in all that the function returns or writes to its caller's arrays.
    """
    if math not in MATH_MODES:
        raise ValueError(f"math must be one of {', '.join(map(repr, MATH_MODES))}, not {math!r}")
    chosen = chosen_device(device)
    names = tuple(specialize) if isinstance(specialize, Iterable) and not isinstance(specialize, str) else (specialize,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"specialize takes the names of parameters, not {specialize!r}")
    if function is None:
        return functools.partial(jit, device=device, specialize=names, math=math, nan_to_zero=nan_to_zero)
    if not callable(function):
        hint = ". Types need no declaring" * isinstance(function, str | list)
        raise TypeError(f"jit takes a function, not {type(function).__name__}{hint}")
    options = Options(math, bool(nan_to_zero), names, device=chosen, keeps_device=device not in (None, "cpu"))
    _check_parameters(function, names)
    if isinstance(function, Kernel):
        if function._options == options:
            return function
        function = function.__wrapped__
    return kernel_with(function, options)


def kernel_with(function: Callable[..., Any], options: Options) -> Kernel[..., Any]:
    if options.device != "cpu":
        from hotloop.runtime.gpu.kernel import DeviceKernel

        return DeviceKernel(function, options)
    return Kernel(function, options)


def plain_function(function: Callable[..., Any]) -> tuple[Callable[..., Any], Kernel[..., Any] | None]:
    """Return the function under a kernel or under a kernel's bound method, and that kernel."""
    if isinstance(function, MethodType | BoundKernel) and isinstance(function.__func__, Kernel):
        return MethodType(function.__func__.__wrapped__, function.__self__), function.__func__
    return (function.__wrapped__, function) if isinstance(function, Kernel) else (function, None)


def _check_parameters(function: Callable[..., Any], names: tuple[str, ...]) -> None:
    known = inspect.signature(function).parameters if names else ()
    for name in names:
        if name not in known:
            raise ValueError(f"cannot specialize {name!r}: the function's parameters are {', '.join(known) or 'none'}")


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
    """Wait until all compiling and searching has ended, so that later calls run the best code that there is."""
    if is_compiling():
        # Tracing runs some of the user's code, and the background jobs may be waiting for this very compile.
        return
    if background := sys.modules.get("hotloop.runtime.background"):
        background.settle()
    with compiler_lock:
        pass
