"""The options of `jit`, and `callback`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
MATH_MODES = ("default", "strict", "fast")


class Options(NamedTuple):
    math: str = "default"
    nan_to_zero: bool = False
    specialize: tuple[str, ...] = ()
    # The pinned decisions, if there is a pinned schedule.
    schedule: tuple[tuple[str, int], ...] | None = None


DEFAULTS = Options()


def callback(function: Callable[..., Any], result_like: T, /, *arguments: Any) -> T:
    """Run `function(*arguments)` as ordinary Python, also from inside a kernel.

    `result_like` is an example of the result: None, a number, an array, or a tuple of those.
    """
    return function(*arguments)  # type: ignore[no-any-return]
