"""Caches in memory and on disk."""

from hotloop.cache import disk
from hotloop.cache.store import ANY, Cache, Stats, all_caches

__all__ = ["ANY", "Cache", "Stats", "clear", "stats"]


def stats() -> dict[str, Stats]:
    """Return this process's counts for each cache, by name."""
    return {each.name: each.stats() for each in all_caches()}


def clear() -> None:
    """Empty every cache, in memory and on disk. A kernel keeps the code that it has already loaded."""
    disk.prune(0)
    for each in all_caches():
        each.invalidate()
