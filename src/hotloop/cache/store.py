"""The cache class."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from hotloop.cache import disk

V = TypeVar("V")
# The parts of a key that goes to disk are strings.
Key = tuple[Hashable, ...]
Origin = Literal["memory", "disk", "built"]
# In a pattern, it matches every part of a key.
ANY = object()


class Stats(NamedTuple):
    """`hits` includes `disk_hits`. `entries` and `size` count what is in memory."""

    hits: int
    accesses: int
    disk_hits: int
    entries: int
    size: int


class Cache(Generic[V]):
    """Values by key, for many threads. Past `capacity`, in the units of `weigh`, the least recently used go.

    With a `codec`, a pair of functions to bytes and back, values are also kept on disk for other processes.
    """

    def __init__(
        self,
        name: str,
        capacity: int,
        *,
        weigh: Callable[[V], int] = lambda value: 1,
        codec: tuple[Callable[[V], bytes], Callable[[bytes], V]] | None = None,
    ) -> None:
        self.name, self.capacity, self._weigh, self._codec = name, capacity, weigh, codec
        self._values: OrderedDict[Key, V] = OrderedDict()
        self._hits = self._accesses = self._disk_hits = self._size = 0
        self._make_locks()
        _caches.add(self)

    def _make_locks(self) -> None:
        # Reentrant, because dropping a value may run any finalizer.
        self._lock = threading.RLock()
        self._turns: weakref.WeakValueDictionary[Key, threading.Lock] = weakref.WeakValueDictionary()

    def get(self, key: Key) -> V | None:
        value, origin = self._find(key, lambda value: True)
        self._count(origin)
        return value

    def probe(self, key: Key, suffices: Callable[[V], bool]) -> Origin | None:
        """Return where a value that suffices is. A miss is not counted, as `obtain` is expected to follow."""
        _, origin = self._find(key, suffices)
        if origin == "built":
            return None
        self._count(origin)
        return origin

    def obtain(
        self, key: Key, build: Callable[[V | None], V], suffices: Callable[[V], bool] = lambda value: True
    ) -> tuple[V, Origin]:
        """Return a value that suffices. Of all the threads and processes that find none, one builds it.

        `build` is given the value that did not suffice, if there is one, so that it can extend it.
        """
        value, origin = self._find(key, suffices)
        if origin == "built":
            with self._turn(key):
                value, origin = self._find(key, suffices)
                if origin == "built":
                    self.store(key, value := build(value))
        self._count(origin)
        assert value is not None
        return value, origin

    def update(self, key: Key, change: Callable[[V], V], missing: V | None = None) -> None:
        """Replace the value, or else `missing` if given, without losing another thread's or process's update."""
        with self._turn(key):
            value, _ = self._find(key, lambda value: False)
            value = missing if value is None else value
            if value is not None:
                self.store(key, change(value))

    def store(self, key: Key, value: V) -> None:
        self._remember(key, value)
        if self._codec:
            disk.write(self.name, key, self._codec[0](value))

    def remove(self, key: Key) -> None:
        self._forget(key)
        if self._codec:
            disk.remove(self.name, key)

    def remove_matching(self, *pattern: object) -> None:
        """Remove every key that starts with `pattern`, in which `ANY` matches any part."""
        with self._lock:
            keys = list(self._values)
        for key in keys + ([each.key for each in disk.entries(self.name)] if self._codec else []):
            if len(key) >= len(pattern) and all(a is ANY or a == b for a, b in zip(pattern, key, strict=False)):
                self.remove(key)

    def invalidate(self) -> None:
        self.remove_matching()

    def stats(self) -> Stats:
        with self._lock:
            return Stats(self._hits, self._accesses, self._disk_hits, len(self._values), self._size)

    def _find(self, key: Key, suffices: Callable[[V], bool]) -> tuple[V | None, Origin]:
        """Where no value suffices, return the one that is likely to be the newest."""
        with self._lock:
            held = self._values.get(key)
            if held is not None:
                self._values.move_to_end(key)
        if held is not None and suffices(held):
            return held, "memory"
        stored = []
        if self._codec:
            for value in map(self._codec[1], disk.read(self.name, key)):
                if suffices(value):
                    self._remember(key, value)
                    return value, "disk"
                stored.append(value)
        return stored[0] if stored else held, "built"

    @contextmanager
    def _turn(self, key: Key) -> Iterator[None]:
        with self._lock:
            turn = self._turns.setdefault(key, threading.Lock())
        with turn, disk.locked(self.name, key) if self._codec else nullcontext():
            yield

    def _count(self, origin: Origin) -> None:
        with self._lock:
            self._accesses += 1
            self._hits += origin != "built"
            self._disk_hits += origin == "disk"

    def _remember(self, key: Key, value: V) -> None:
        weight = self._weigh(value)
        with self._lock:
            self._forget(key)
            # Ctrl-C strikes at calls, so none stands between the two changes. The same goes for `_forget`.
            self._values[key] = value
            self._size += weight
            while self._size > self.capacity and self._values:
                self._forget(next(iter(self._values)))

    def _forget(self, key: Key) -> None:
        with self._lock:
            if key in self._values:
                # A finalizer that runs during the weighing may change the size too.
                weight = self._weigh(self._values[key])
                self._size -= weight
                del self._values[key]


_caches: weakref.WeakSet[Cache[Any]] = weakref.WeakSet()


def all_caches() -> list[Cache[Any]]:
    return sorted(_caches, key=lambda each: each.name)


def _after_fork() -> None:
    """The threads that held the locks are not in the child."""
    for each in all_caches():
        each._make_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
