"""Dicts and sets whose keys are integers, or tuples of them, as hash tables in arrays."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from hotloop.frontend import iteration
from hotloop.frontend.builder import Region, current
from hotloop.frontend.control import branch, distribute, loop
from hotloop.frontend.iteration import Iterable, Series, Step
from hotloop.frontend.lessons import Site
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects import columns, hosts
from hotloop.frontend.objects.columns import Stored, are_alike, can_pack, load_index, store_index
from hotloop.frontend.objects.forms import ITEM, NOTHING, VALUE, Form, Forms, Live, forms_of, held, learn, live_form
from hotloop.frontend.values import (
    Array,
    Mixed,
    Object,
    Value,
    as_scalar,
    is_static,
    narrow,
    number,
)
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, all_of, cast, constant, maximum, minimum, select
from hotloop.ir.program import Failure, memory_of
from hotloop.ir.types import INDEX, INT64, UNSIGNED

_INTEGERS = "biu"
# Slots that hold something once a site's objects may lose a key, and once its sets may take another table's.
_REMOVED, MERGED = "removed", "merged"
_END, _GAP = -1, -2
_FIRST_CAPACITY, _CHAINS_PER_ENTRY = 16, 4
# Each brings the code that grows the table. A long display compiles sooner as calls of Python.
_MOST_TRACED_INSERTIONS = 64
_LONGEST_NATIVE_KEY_ERROR = 4
# 2**64 over the golden ratio, which gives each of a run of small keys a chain of its own.
_SCATTER = 0x9E3779B97F4A7C15
_LINK, _MOST_ENTRIES = np.dtype(np.int32), 2**30
# For each integer in a key, its low 64 bits, and whether it is 2**63 or more.
Words = tuple[Expr, ...]


def _words(key: Value) -> Words:
    """Keys are equal just if these are, whatever the types of their integers."""
    if isinstance(key, Mixed):
        (condition, first), *rest = key.alternatives
        others = _words(Mixed(rest) if rest else first)
        return tuple(select(condition, a, b) for a, b in zip(_words(first), others, strict=True))
    if isinstance(key, tuple):
        return tuple(word for each in key for word in _words(each))
    value = as_scalar(narrow(key)).expr
    return cast(value, INT64), cast(value, INT64) < 0 if value.type is UNSIGNED[64] else FALSE


class Place(NamedTuple):
    found: Expr
    entry: Expr
    # The link that leads to the entry, if its chain was followed.
    link: Expr | None = None


class Hashed(Stored):
    """The first `length` rows of the columns are the entries, in the order of their insertion. `size` are not gaps.

    Those of one hash form a chain. `links` has the next one for each entry, and then the first one for each hash.
    """

    keys: Forms
    values: Forms
    has_gaps: bool
    length: Expr
    size: Expr
    capacity: Expr
    links: Array
    key_columns: tuple[Array, ...]
    value_columns: tuple[Array, ...]

    def __init__(self, kind: type, factory: Value) -> None:
        self.stands_for, self.factory, self.insertions = kind, factory, 0
        # What is known of some keys, so that `d[k] = d.get(k, 0) + 1` searches once.
        self.places: dict[Hashable, list[tuple[Region, Place]]] = {}

    @classmethod
    def empty(cls, kind: type, site: Site, factory: Value = None) -> Hashed | None:
        keys, values = held(site, ITEM), NOTHING if kind is set else held(site, VALUE)
        if not (cls.may_serve(site) and are_alike(keys, _INTEGERS) and can_pack(values)):
            return None
        new = cls(kind, factory).born(site)
        new.keys, new.values, new.has_gaps = keys, values, bool(held(site, _REMOVED))
        new.restore(new.layout, new.without_entries(constant(_FIRST_CAPACITY)))
        return new

    def without_entries(self, capacity: Expr) -> tuple[Value, ...]:
        links = stages.allocate(_LINK, [(1 + _CHAINS_PER_ENTRY) * capacity])
        with stages.each(_CHAINS_PER_ENTRY * capacity) as chain:
            store_index(links, capacity + chain, constant(_END))
        return (
            ZERO,
            ZERO,
            capacity,
            links,
            *(x for of in (self.keys, self.values) for x in columns.allocate(of, capacity)),
        )

    @property
    def layout(self) -> Hashable:
        return self.keys, self.values, self.has_gaps, self.stands_for, id(self.factory)

    @property
    def parts(self) -> tuple[Value, ...]:
        gaps = self.length - self.size
        return self.length, gaps, self.capacity, self.links, *self.key_columns, *self.value_columns

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        self.keys, self.values, self.has_gaps = layout[:3]
        self.length, self.size, self.capacity, self.links = parts[0], parts[0] - parts[1], parts[2], parts[3]
        end = 4 + len(list(columns.column_dtypes(self.keys)))
        self.key_columns, self.value_columns = parts[4:end], parts[end:]

    @property
    def version(self) -> Hashable:
        """Within one memory, the length and the gaps only grow. So this is the same only while the entries are."""
        return self.length, self.size, memory_of(self.links.buffer)

    def blank(self) -> Self:
        return type(self)(self.stands_for, self.factory)

    def merged(self, parts: tuple[Value, ...], originals: Sequence[Self]) -> Value:
        # A function may use variables that end with the branch or loop.
        self.require(is_static(self.factory))
        return super().merged(parts, originals)

    def key_at(self, entry: Expr) -> Value:
        return columns.load(self.keys, self.key_columns, entry)

    def value_at(self, entry: Expr) -> Value:
        return columns.load(self.values, self.value_columns, entry)

    def _first_link(self, words: Words) -> Expr:
        mixed = constant(0, UNSIGNED[64])
        for word in words[::2]:
            # Without the shift, keys of some strides would all fall in a few chains.
            mixed += cast(word, mixed.type)
            mixed = (mixed ^ (mixed >> 16)) * _SCATTER
        return self.capacity + cast(((mixed >> 32) * cast(_CHAINS_PER_ENTRY * self.capacity, mixed.type)) >> 32, INDEX)

    def _chain(self, entry: Expr, key: Value) -> None:
        link = self._first_link(_words(key))
        store_index(self.links, entry, load_index(self.links, link))
        store_index(self.links, link, entry)

    def remember(self, key: Value, place: Place) -> Place:
        self.places.setdefault((_words(key), self.version), []).append((current().region, place))
        return place

    def find(self, key: Value, *, with_link: bool = False) -> Place:
        builder = current()
        self.require(columns.is_plain(key) and are_alike(self.keys + forms_of(key), _INTEGERS))
        if not self.keys or self.size is ZERO:
            return Place(FALSE, ZERO, ZERO)
        words = _words(key)
        for region, place in reversed(self.places.get((words, self.version), ())):
            if region.home.is_open and not (with_link and place.link is None):
                known = TRUE if builder.proves(place.found) else FALSE if builder.proves(~place.found) else place.found
                return place._replace(found=known)

        def step(state: tuple[Expr, Expr]) -> tuple[Value, Expr]:
            def onward() -> tuple[Value, Expr]:
                following = load_index(self.links, state[1])
                return (state[1], following), following >= 0

            same = all_of(a.equals(b) for a, b in zip(_words(self.key_at(state[1])), words, strict=True))
            return branch(same, lambda: (state, FALSE), onward)  # type: ignore[no-any-return]

        first = load_index(self.links, link := self._first_link(words))
        link, entry = columns.repeat(first >= 0, (link, first), step)
        return self.remember(key, Place(entry >= 0, entry, link))

    def _move(self) -> None:
        """Make room, and close the gaps."""
        old = self.blank()
        old.restore(self.layout, self.parts)
        current().limit(old.size < _MOST_ENTRIES, "hotloop keeps at most 2**30 keys in a dict or set", MemoryError)
        capacity = minimum(maximum(2 * old.size, _FIRST_CAPACITY), _MOST_ENTRIES)
        self.change(self.layout, self.without_entries(capacity))

        def step(entry: Expr, count: Expr) -> tuple[Expr, Expr]:
            def keep() -> tuple[Expr, Expr]:
                target = count if self.has_gaps else entry
                row = columns.read_row(old.key_columns + old.value_columns, entry)
                columns.write_row(self.key_columns + self.value_columns, target, row)
                self._chain(target, columns.unpack(self.keys, iter(row)))
                return count + int(self.has_gaps), TRUE

            return iteration.step_if(old.is_used(entry), keep, count, TRUE)

        loop(old.length, ZERO, step)
        self._resize(old.size, old.size)

    def _resize(self, length: Expr, size: Expr) -> None:
        self.change(self.layout, (length, length - size, *self.parts[2:]))

    def is_used(self, entry: Expr) -> Expr:
        return load_index(self.links, entry).differs(_GAP) if self.has_gaps else TRUE

    def put(self, key: Value, value: Value, *, replaces: bool = True) -> Expr:
        """Return the key's entry, which is made if there is none."""
        place, forms = self.find(key), forms_of(value)
        self.require(can_pack(forms) and not columns.is_too_wide(value))
        columns.admit(self.sites, {ITEM: forms_of(key), **({} if self.stands_for is set else {VALUE: forms})})
        value = narrow(value)

        def present() -> Expr:
            if replaces:
                columns.store(self.values, self.value_columns, place.entry, value)
            return place.entry

        def absent() -> Expr:
            self.insertions += 1
            self.require(self.insertions <= _MOST_TRACED_INSERTIONS)
            branch(self.length >= self.capacity, self._move, lambda: None)
            entry = self.length
            self._resize(entry + 1, self.size + 1)
            columns.store(self.keys, self.key_columns, entry, key)
            columns.store(self.values, self.value_columns, entry, value)
            self._chain(entry, key)
            return entry

        return self.remember(key, Place(TRUE, branch(place.found, present, absent))).entry

    def remove(self, key: Value, otherwise: Callable[[], Value]) -> Value:
        """Return the value that the key had."""
        columns.admit(self.sites, {_REMOVED: NOTHING})
        found, entry, link = self.find(key, with_link=True)

        def present() -> Value:
            assert link is not None
            self._resize(self.length, self.size - 1)
            store_index(self.links, link, load_index(self.links, entry))
            store_index(self.links, entry, constant(_GAP))
            return self.value_at(entry)

        return branch(found, present, otherwise)

    def _contents(self) -> tuple[Value, ...]:
        if self.stands_for is set:
            # The order of a real set depends on its whole history. That is known if it only got items one by one.
            self.require(not (self.has_gaps or any(held(site, MERGED) for site in self.sites)))
        self.before_copy()
        return tuple(columns.first_rows(x, self.length) for x in (self.links, *self.key_columns, *self.value_columns))

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return functools.partial(_as_real, self.stands_for, self.keys, self.values), (self.factory, *self._contents())

    def real_copy(self) -> Live:
        site = current().at, self.stands_for, "copy"
        learn(site, ITEM, self.keys)
        learn(site, VALUE, self.values)
        return hosts.call(self.stands_for.__name__, *self.recipe(), live_form(self.stands_for, site))  # type: ignore[no-any-return]

    def iterate(self, name: str = "keys") -> Iterable:
        is_unchanged, count, order = self.watch(), self.length, None
        if not self.keys:
            return iteration.unrolled(())
        if self.stands_for is set:
            forms = (Form("array", (_LINK, 1), (0,)),)
            order = hosts.call("iter", functools.partial(_set_order, self.keys), self._contents(), forms)

        def item(position: Expr) -> Value:
            is_unchanged()
            entry = position if order is None else load_index(order, position)
            key, value = self.key_at(entry), self.value_at(entry)
            self.remember(key, Place(TRUE, entry))
            return {"keys": key, "values": value, "items": (key, value)}[name]

        if not self.has_gaps:
            return Series(count, item, self.stands_for, watches=((self, is_unchanged),))

        def drive(state: Value, step: Step) -> Value:
            def visit(entry: Expr, each: Value) -> tuple[Value, Expr]:
                return iteration.step_if(self.is_used(entry), lambda: step(item(entry), each), each, TRUE)

            is_unchanged()
            entries = Series(count, lambda entry: entry, self.stands_for, watches=((self, is_unchanged),))
            return iteration.run_over(entries, state, visit)

        return iteration.stream(drive, self.stands_for)


def _as_real(kind: type, keys: Forms, values: Forms, factory: Any, links: Any, *arrays: Any) -> Any:
    is_used = links != _GAP
    count, rows = int(is_used.sum()), (each[is_used] for each in arrays)
    items = columns.as_items(keys, count, rows)
    if kind is set:
        return set(items)
    made = defaultdict(factory) if kind is defaultdict else kind()
    dict.update(made, zip(items, columns.as_items(values, count, rows), strict=True))
    return made


def _set_order(keys: Forms, links: Any, *arrays: Any) -> Any:
    items = columns.as_items(keys, len(links), iter(arrays))
    entries = {key: entry for entry, key in enumerate(items)}
    return np.fromiter(map(entries.__getitem__, set(items)), _LINK, len(items))


class HashedView(Object):
    """The keys, values or items of a hash table."""

    def __init__(self, name: str, owner: Hashed) -> None:
        self.name, self.owner, self.stands_for = name, owner, type(getattr({}, name)())

    def recipe(self) -> NoReturn:
        self.owner.become_real()


def _missing(key: Value) -> Value:
    def fail(*items: Value) -> NoReturn:
        scalars = list(map(as_scalar, items))
        failure = Failure(KeyError, (), tuple(each.kind for each in scalars))
        current().require(FALSE, failure, [each.expr for each in scalars])
        raise AssertionError

    def plain(each: Value) -> Value:
        items = each if type(each) is tuple and 1 < len(each) <= _LONGEST_NATIVE_KEY_ERROR else (each,)
        if all(form.what == "number" for item in items for form in forms_of(item)):
            return distribute(fail, *items)
        return current().caller.throw(current().caller.call(KeyError, [each], {}))

    return distribute(plain, key)


def _get(owner: Hashed, key: Value, default: Value = None, /) -> Value:
    found, entry, _ = owner.find(key)
    return branch(found, lambda: owner.value_at(entry), lambda: default)


def _item(owner: Hashed, key: Value) -> Value:
    if owner.stands_for is Counter:
        return _get(owner, key, 0)

    def absent() -> Value:
        return _missing(key) if owner.factory is None else owner.put(key, current().caller.call(owner.factory, [], {}))

    place = owner.find(key)
    entry = branch(place.found, lambda: place.entry, absent)
    return owner.value_at(owner.remember(key, Place(TRUE, entry)).entry)


def _pop(owner: Hashed, key: Value, /, *default: Value) -> Value:
    owner.require(len(default) < 2)
    return owner.remove(key, lambda: default[0] if default else _missing(key))


def _discard(owner: Hashed, key: Value, /) -> None:
    owner.remove(key, lambda: None)


def _delete(owner: Hashed, key: Value, /) -> None:
    (_discard if owner.stands_for is Counter else _pop)(owner, key)


def _set(owner: Hashed, key: Value, value: Value = None, /) -> None:
    owner.put(key, value)


_ANY: dict[str, Callable[..., Value]] = {
    "clear": lambda owner: owner.change(owner.layout, owner.without_entries(constant(_FIRST_CAPACITY))),
    "__contains__": lambda owner, key: number(bool, owner.find(key).found),
    "__len__": lambda owner: number(int, owner.size),
}
SET: dict[str, Callable[..., Value]] = {
    **_ANY,
    "add": lambda owner, key, /: _set(owner, key),
    "discard": _discard,
    "remove": _delete,
}
MAPPING: dict[str, Callable[..., Value]] = {
    **_ANY,
    **{name: functools.partial(HashedView, name) for name in ("keys", "values", "items")},
    "get": _get,
    "pop": _pop,
    "setdefault": lambda owner, key, default=None, /: owner.value_at(owner.put(key, default, replaces=False)),
    "__delitem__": _delete,
    "__getitem__": _item,
    "__setitem__": _set,
}
