"""Derivatives and `vmap`, with JAX's conventions, and `newton`. `transforms/` has what they do."""

import copy
import functools
import os
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Generic, NamedTuple, TypeVar

from hotloop.diagnostics import switch
from hotloop.options import DEFAULTS, Options, chosen_device
from hotloop.runtime.kernel import Kernel, kernel_with, plain_function
from hotloop.runtime.records import Record
from hotloop.runtime.variants import Variants

T = TypeVar("T")
Function = Callable[..., Any]
Positions = int | Sequence[int]


def grad(fun: Function, argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False) -> Kernel[..., Any]:
    """Return a kernel for the gradient of `fun`, which gives one number, along the arguments at `argnums`.

    With `has_aux`, `fun` gives a pair, and the kernel gives the gradient of its first item beside its second.
    """
    return _kernel("grad", fun, (argnums, has_aux, holomorphic))


def value_and_grad(
    fun: Function, argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False
) -> Kernel[..., Any]:
    """As `grad`, but the kernel gives what `fun` does, and then the gradient."""
    return _kernel("value_and_grad", fun, (argnums, has_aux, holomorphic))


def jacobian(
    fun: Function, argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False
) -> Kernel[..., Any]:
    """Return a kernel for the derivative of each result along each argument. The result's axes come first."""
    return _kernel("jacobian", fun, (argnums, has_aux, holomorphic))


def hessian(
    fun: Function, argnums: Positions = 0, has_aux: bool = False, holomorphic: bool = False
) -> Kernel[..., Any]:
    """Return a kernel for the second derivatives."""
    return _kernel("hessian", fun, (argnums, has_aux, holomorphic))


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0) -> Kernel[..., Any]:
    """Return a kernel that calls `fun` along an axis of its arguments, and stacks the results.

    `in_axes` has an axis for each argument, or None for one that all the calls share.
    """
    return _kernel("vmap", fun, (in_axes, out_axes))


def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> tuple[Any, ...]:
    """Return `fun(*primals)` and its derivative in the direction of `tangents`."""
    return transformed("jvp", fun, (has_aux,), primals, tangents)  # type: ignore[no-any-return]


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `fun(*primals)`, and a function from a cotangent of that to a tuple with one for each primal."""
    result, saved = transformed("primal", fun, (has_aux,), *primals)
    pullback = functools.partial(transformed, "pullback", fun, (has_aux,), saved)
    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


class Root(NamedTuple):
    """What `newton` found for each element. Where it has not converged, `x` is the last iterate."""

    x: Any
    converged: Any
    steps: Any


def newton(
    func: Function,
    x0: Any,
    args: Sequence[Any] = (),
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int = 50,
) -> Root:
    """Solve `func(x, *args) == 0` for each element of `x0` and of the arrays in `args`, which are broadcast.

    An element stops once its step is at most `atol + rtol * abs(x)`. `rtol` is 4e-11 unless given, or 2e-5 in float32.
    """
    return Root(*transformed("newton", func, (rtol, atol, maxiter), x0, *args))


def stop_gradient(x: T) -> T:
    """Return a copy of `x`, which derivatives take for a constant."""
    return copy.deepcopy(x)


class custom_vjp(Generic[T]):
    """A function whose derivative is given by `defvjp`."""

    def __init__(self, fun: Callable[..., T], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.__wrapped__, self.nondiff_argnums = fun, nondiff_argnums
        self.rules: tuple[Function, Function] | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*arguments)` gives the result and residuals.

        `bwd(*nondiff_arguments, residuals, cotangent)` gives a tuple with a cotangent for each other argument.
        """
        self.rules = fwd, bwd

    def __call__(self, /, *arguments: Any, **keywords: Any) -> T:
        return _custom(self.__wrapped__, self.rules, self.nondiff_argnums, *arguments, **keywords)


def _custom(fun: Callable[..., T], rules: object, nondiff_argnums: object, /, *arguments: Any, **keywords: Any) -> T:
    return fun(*arguments, **keywords)


def transformed(name: str, fun: Function, settings: tuple[Any, ...], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a transform of `fun`. The compiler knows this function, so only plain Python ever runs its body."""
    device = fun._options.device if isinstance(fun, Kernel) else os.environ.get("HOTLOOP_DEVICE")
    return _compiled(device)(name, fun, settings, *arguments, **keywords)


@functools.cache
def _compiled(device: str | None) -> Variants:
    if (chosen := chosen_device(device)) != "cpu" and not switch("HOTLOOP_DISABLE"):
        return kernel_with(transformed, DEFAULTS._replace(device=chosen))
    # Not a `Kernel`, since there is no plain function for HOTLOOP_DISABLE to run.
    return Variants(transformed, DEFAULTS, Record("derivative"))


def _kernel(name: str, fun: Function, settings: tuple[Any, ...]) -> Kernel[..., Any]:
    return _partial(transformed, name, fun, settings)


def _partial(function: Function, name: str, fun: Function, settings: tuple[Any, ...]) -> Kernel[..., Any]:
    """Inside a kernel, this is `functools.partial`."""
    if not callable(fun):
        raise TypeError(f"{name} takes a function, not {type(fun).__name__}")
    plain, own = plain_function(fun)
    options = own._options._replace(schedule=None) if own else DEFAULTS._replace(device=chosen_device(None))
    return _recent_kernel(function, _Request(name, plain, settings, options))


class _Request:
    """The function need not be hashable, nor the settings."""

    def __init__(self, name: str, fun: Function, settings: tuple[Any, ...], options: Options) -> None:
        # A method is a new object each time that it is looked up.
        identity = (id(fun.__func__), id(fun.__self__)) if type(fun) is MethodType else id(fun)
        self.parts, self.key = (name, fun, settings, options), (name, identity, repr(settings), options)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return bool(self.key == other.key)


@functools.lru_cache(16)
def _recent_kernel(transform: Function, request: _Request) -> Kernel[..., Any]:
    """`grad(f)(x)` is often written inside a loop."""
    name, plain, settings, options = request.parts
    function = functools.partial(transform, name, plain, settings)
    label = f"{name}({getattr(plain, '__name__', type(plain).__name__)})"
    vars(function).update(__wrapped__=plain, __name__=label, __qualname__=label)
    vars(function).update(__module__=getattr(plain, "__module__", None), __doc__=plain.__doc__)
    return kernel_with(function, options)
