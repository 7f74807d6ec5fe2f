"""The caches of a search, which meets the same stages in schedule after schedule."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """When it is off it keeps nothing, and so every look-up is a miss."""

    def __init__(self, *, enabled: bool = True) -> None:
        self.enabled, self.hits, self.misses = enabled, 0, 0
        self.entries: dict[Hashable, Any] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self.entries:
            self.hits += 1
            return self.entries[key]  # type: ignore[no-any-return]
        self.misses += 1
        value = compute()
        if self.enabled:
            self.entries[key] = value
        return value
