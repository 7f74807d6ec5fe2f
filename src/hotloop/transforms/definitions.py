"""Which of the functions in `hotloop.derivatives` is served by which definition."""

from collections.abc import Callable
from typing import Any

from hotloop.frontend.builder import current
from hotloop.frontend.methods import Bound
from hotloop.frontend.values import Value
from hotloop.transforms import batching, custom, derivatives, roots

_TRANSFORMS: dict[str, Callable[..., Value]] = {
    **{name: getattr(derivatives, name) for name in "grad value_and_grad jvp primal pullback jacobian hessian".split()},
    "vmap": batching.vmap,
    "newton": roots.newton,
}


def _transformed(name: str, fun: Value, settings: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return _TRANSFORMS[name](fun, settings, arguments, keywords)


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "transformed": _transformed,
    "_partial": lambda function, *arguments: Bound(function, arguments, {}),
    "vjp": derivatives.vjp,
    "_custom": custom.custom,
    "stop_gradient": custom.stop_gradient,
}


def call(primitive: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    at = current().at
    while at.file == primitive.__code__.co_filename and at.caller:
        at = at.caller
    with current().located(at):
        return _DEFINITIONS[primitive.__name__](*arguments, **keywords)
