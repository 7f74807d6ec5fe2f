"""Taking tuples, lists, dicts and dataclasses apart into their leaves, and putting them together again."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.iteration import items_of
from hotloop.frontend.lessons import Level
from hotloop.frontend.objects import instances
from hotloop.frontend.objects.forms import Live
from hotloop.frontend.objects.lists import Packed
from hotloop.frontend.values import List, Object, Value, new_container, python_type, type_name, usable


class Tree(NamedTuple):
    """A leaf has no `kind`."""

    kind: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple["Tree", ...] = ()

    def build(self, leaves: Sequence[Value], *, constructed: bool = False) -> Value:
        """If `constructed`, dataclasses are made by calling them. Otherwise they are only filled."""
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
        if constructed:
            return instances.construct(self.kind, [], named)
        made = instances.blank(self.kind)
        for field in dataclasses.fields(self.kind):
            instances.put(made, field.name, named.get(field.name))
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


def _parts(value: Value) -> tuple[type | None, dict[Any, Value]]:
    kind = python_type(usable(value))
    if isinstance(value, tuple) or kind is list:
        return kind, dict(enumerate(value if isinstance(value, tuple | List) else items_of(value)))
    if kind is dict and not isinstance(value, dict):
        current().lessons.require(getattr(value, "sites", ()), Level.PINNED)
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
    children = [flatten(each, fixed_only=fixed_only) for each in parts.values()]
    tree = Tree(kind, tuple(parts), tuple(child for child, _ in children))
    return tree, [leaf for _, leaves in children for leaf in leaves]
