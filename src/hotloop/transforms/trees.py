"""Taking tuples, lists, dicts and dataclasses apart into their leaves, and putting them together again."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.iteration import items_of
from hotloop.frontend.joins import same_value
from hotloop.frontend.lessons import Level
from hotloop.frontend.objects import instances
from hotloop.frontend.objects.forms import Live
from hotloop.frontend.objects.lists import Packed
from hotloop.frontend.values import (
    Array,
    List,
    Mixed,
    Object,
    Value,
    alternatives_of,
    new_container,
    python_type,
    type_name,
    usable,
)
from hotloop.ir.program import memory_of
from hotloop.ir.summary import summarize


class Tree(NamedTuple):
    """A leaf has no `kind`."""

    kind: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple["Tree", ...] = ()
    # A dataclass's other attributes.
    extras: tuple[tuple[str, Value], ...] = ()

    def build(self, leaves: Sequence[Value], *, constructed: bool = False) -> Value:
        """If `constructed`, dataclasses get their other attributes too."""
        return self._build(iter(leaves), constructed)

    def _build(self, leaves: Iterator[Value], constructed: bool) -> Value:
        if self.kind is None:
            return next(leaves)
        items = [child._build(leaves, constructed) for child in self.children]
        if issubclass(self.kind, tuple):
            return tuple.__new__(self.kind, items)
        named = dict(zip(self.keys, items, strict=True))
        if self.kind in (list, dict):
            return new_container(items if self.kind is list else named)
        if constructed and self.extras and hasattr(self.kind, "__post_init__"):
            return _constructed(self.kind, named)
        made = instances.blank(self.kind)
        for name, value in (*named.items(), *((name, x if constructed else None) for name, x in self.extras)):
            instances.put(made, name, value)
        return made

    @property
    def size(self) -> int:
        return sum(child.size for child in self.children) if self.kind else 1

    def leaves_of(self, value: Value, what: str, *, prefix: bool = False) -> list[Value]:
        """Return the leaves of a value with this structure. With `prefix`, one leaf may stand for a whole part."""
        if self.kind is None:
            return [value]
        kind, parts = _parts(value)
        if kind is None and prefix:
            return [value] * self.size
        sequences = all(each is not None and issubclass(each, tuple | list) for each in (kind, self.kind))
        if not (kind is self.kind or sequences) or set(parts) != set(self.keys):
            current().fail(
                TypeError(f"{what} must match a {self.kind.__name__} of {len(self.keys)}, not this {type_name(value)}")
            )
        pairs = zip(self.keys, self.children, strict=True)
        return [leaf for key, child in pairs for leaf in child.leaves_of(parts[key], what, prefix=prefix)]


def _constructed(kind: type, fields: dict[str, Value]) -> Value:
    """What `__post_init__` computes from the fields has to be computed again, for its derivative."""
    builder = current()
    start, made = len(builder.statements), instances.construct(kind, [], fields)
    written = {memory for each in builder.statements[start:] for memory in summarize(each).written}
    for name, value in fields.items():
        is_changed = isinstance(value, Array) and memory_of(value.buffer) in written
        if is_changed or not same_value(instances.attribute(made, name), value):
            problem = f"`{kind.__name__}.__post_init__` changes the field `{name}`, so it cannot be run again"
            refuse(problem, "keep the changed value under another name, or compute the others in properties")
    return made


def _extras(value: Value, fields: Collection[str]) -> tuple[tuple[str, Value], ...]:
    example = alternatives_of(value)[0][1]
    kind = python_type(example)
    own = (
        example.attributes
        if isinstance(example, instances.Instance)
        else getattr(getattr(example, "example", None), "__dict__", ())
    )
    names = dict.fromkeys((*own, *(each.name for each in dataclasses.fields(kind))))
    return tuple((name, current().caller.attribute(value, name)) for name in names if name not in fields)


def _parts(value: Value) -> tuple[type | None, dict[Any, Value]]:
    kind = python_type(usable(value))
    for _, each in alternatives_of(value):
        if isinstance(each, Live) and (each.stands_for in (dict, list) or dataclasses.is_dataclass(each.stands_for)):
            current().lessons.require(each.sites, Level.PINNED)
    kinds = {python_type(each) for _, each in alternatives_of(value)}
    if isinstance(value, Mixed) and len(kinds) == 1 and dataclasses.is_dataclass(kind := kinds.pop()):
        # The caller's own object, until a loop rebinds it to one that is made inside.
        return kind, {x.name: current().caller.attribute(value, x.name) for x in dataclasses.fields(kind) if x.init}
    if isinstance(value, tuple) or kind is list:
        return kind, dict(enumerate(value if isinstance(value, tuple | List) else items_of(value)))
    if kind is dict and not isinstance(value, dict):
        refuse("the keys of this dict are not known before the function runs", "use a dict with fixed keys")
    if isinstance(value, dict):
        return dict, dict(value)
    if dataclasses.is_dataclass(kind) and isinstance(value, Object):
        return kind, {x.name: instances.attribute(value, x.name) for x in dataclasses.fields(kind) if x.init}
    return None, {}


def flatten(value: Value, *, fixed_only: bool = False) -> tuple[Tree, list[Value]]:
    """With `fixed_only`, a container whose length is decided at run time is a leaf."""
    kind, parts = (None, {}) if fixed_only and isinstance(value, Packed | Live) else _parts(value)
    if kind is None:
        return Tree(), [value]
    extras = _extras(value, parts) if dataclasses.is_dataclass(kind) else ()
    children = [flatten(each, fixed_only=fixed_only) for each in parts.values()]
    tree = Tree(kind, tuple(parts), tuple(child for child, _ in children), extras)
    return tree, [leaf for _, leaves in children for leaf in leaves]
