"""Callables that hold values: methods, and functions with some of their arguments."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from hotloop.frontend.builder import current
from hotloop.frontend.objects import hosts
from hotloop.frontend.values import Composite, Outside, Staged, Value

# From Python 3.14 on.
PLACEHOLDER = getattr(functools, "Placeholder", type("Placeholder", (), {})())


@dataclass(slots=True, eq=False)
class Bound(Staged, Composite):
    """A function with some arguments filled in: a method, or a `functools.partial`."""

    function: Value
    arguments: tuple[Value, ...]
    keywords: dict[str, Value]
    # The ufunc that this is the call of, which has attributes too.
    ufunc: Outside | None = None
    stands_for = MethodType

    @property
    def layout(self) -> Hashable:
        return id(self.function), len(self.arguments), tuple(self.keywords)

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.function, self.arguments, *self.keywords.values()

    def merged(self, parts: tuple[Value, ...], originals: Any) -> Value:
        ufunc = self.ufunc if all(each.ufunc is self.ufunc for each in originals) else None
        return Bound(parts[0], parts[1], dict(zip(self.keywords, parts[2:], strict=True)), ufunc)

    def filled(self, arguments: list[Value]) -> list[Value]:
        """Return all the positional arguments of a call. The first ones go where a `partial` has placeholders."""
        rest = arguments[::-1]
        if sum(each is PLACEHOLDER for each in self.arguments) > len(rest):
            current().fail(TypeError("missing positional arguments in 'partial' call"))
        return [rest.pop() if each is PLACEHOLDER else each for each in self.arguments] + rest[::-1]

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        build = hosts.with_keywords(functools.partial, list(self.keywords))
        return build, (self.function, *self.arguments, *self.keywords.values())


@dataclass(slots=True, eq=False)
class Method(Staged, Composite):
    """A method of a number, an array, a container or a library's object."""

    owner: Value
    name: str
    stands_for = MethodType

    @property
    def layout(self) -> Hashable:
        return self.name

    @property
    def parts(self) -> tuple[Value, ...]:
        return (self.owner,)

    def merged(self, parts: tuple[Value, ...], originals: Any) -> Value:
        return Method(parts[0], self.name)

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return getattr, (self.owner, self.name)
