"""The types of values that are kept in Python objects, or that Python gives back.

Each slot of a site's objects has a set of forms. Storing a value adds its form. If code that reads
the slot has been traced already, the function is traced again.
"""

from __future__ import annotations

import enum
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    NoneType,
    NotImplementedType,
)
from typing import Any, NamedTuple, Self

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.lessons import Lessons, Level, Site
from hotloop.frontend.values import (
    PYTHON_TYPES,
    Array,
    Composite,
    Mixed,
    Mutable,
    Object,
    Outside,
    Staged,
    Value,
    alternatives_of,
    as_scalar,
    is_number,
    python_type,
    type_name,
    usable,
)
from hotloop.ir.expr import Expr
from hotloop.ir.program import memory_of

# The slots of a container: its items or keys, and a dict's values. Attributes and short dicts' keys have their own.
ITEM, VALUE = "item", "value"
SEQUENCES = (list, tuple, set, frozenset, deque)
CONSTANTS = (
    NoneType,
    NotImplementedType,
    EllipsisType,
    ModuleType,
    type,
    BuiltinFunctionType,
    np.ufunc,
    type(np.sum),
    enum.Enum,
)
# Their functions run on real objects, and are never stepped into.
LIBRARIES = frozenset(
    "numpy scipy math cmath random statistics bisect heapq collections copy time warnings logging builtins "
    "_bisect _collections _heapq _random _statistics _warnings".split()
)
LONGEST_TUPLE = 64
_DEEPEST_TUPLE = 8
_ON_A_DEVICE = (
    "a DeviceArray cannot be in a list, dict or object that stays real, as one that the kernel changes does",
    "pass the array by itself, in a tuple or in an attribute, and return the new ones",
)
_NUMBERS = frozenset(np.dtype(code).type for code in "?bhilqBHILQefdFD")


class Form(NamedTuple):
    """One type of value.

    | what | key | detail |
    | "number" | its type | |
    | "array" | its dtype and dimensions | its order, if nothing else holds it and it has no gaps |
    | "tuple" | its type and length | the forms of each item |
    | "constant" | its id | the object |
    | "live" | its type | its site |
    """

    what: str
    key: Any
    detail: Any = None


Forms = tuple[Form, ...]


def number_form(kind: type) -> Forms:
    return (Form("number", kind),)


def constant_form(thing: object) -> Forms:
    return (Form("constant", id(thing), thing),)


def live_form(kind: type, site: Site = None) -> Forms:
    return (Form("live", kind, kind if kind in (str, bytes) else site),)


def tuple_form(*items: Forms, kind: type = tuple) -> Forms:
    return (Form("tuple", (kind, len(items)), items),)


NOTHING, INT, BOOLEAN, TEXT = constant_form(None), number_form(int), number_form(bool), live_form(str)


@dataclass(slots=True, eq=False)
class Live(Object, Composite):
    """A real Python object. `extras` is what native code can use in its place, such as a string's characters."""

    stands_for: type
    memory: Expr
    site: Site
    extras: Value = None

    @property
    def sites(self) -> tuple[Site, ...]:
        return (self.site,)

    @property
    def layout(self) -> Hashable:
        return self.stands_for, self.extras is None

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.memory, self.extras

    def merged(self, parts: tuple[Value, ...], originals: Sequence[Self]) -> Value:
        for other in originals:
            unite(self.site, other.site)
        return Live(self.stands_for, parts[0], self.site, parts[1])


def is_from_library(thing: Any) -> bool:
    """Whether a function or class belongs to a library."""
    home = thing.__globals__.get("__name__") if isinstance(thing, FunctionType) else getattr(thing, "__module__", None)
    return str(home).partition(".")[0] in LIBRARIES


def is_plain_tuple(thing: object) -> bool:
    """Whether its items are all that there is to it."""
    named = isinstance(thing, tuple) and hasattr(thing, "_make") and not getattr(thing, "__dict__", None)
    return type(thing) is tuple or named


def is_plain_dtype(dtype: np.dtype[Any]) -> bool:
    """Whether an array's bytes are all that there is to it."""
    return dtype.kind in "biufcmMSUV" and not dtype.hasobject and dtype.itemsize > 0


def merge(*alternatives: Forms) -> Forms:
    merged: dict[tuple[str, Any], Form] = {}
    for form in (each for forms in alternatives for each in forms):
        old = merged.setdefault(form[:2], form)
        if form.what == "tuple" and old is not form:
            merged[form[:2]] = old._replace(detail=tuple(map(merge, old.detail, form.detail)))
        elif form.what == "array" and old.detail != form.detail:
            merged[form[:2]] = old._replace(detail=None)
        elif form.what == "live":
            unite(old.detail, form.detail)
    return tuple(merged.values())


def unite(site: Site, other: Site) -> None:
    lessons = current().lessons
    site, other = lessons.leader(site), lessons.leader(other)
    if site != other:
        lessons.follow(other, site)
        if other in lessons.relied_on:
            lessons.outdated = True
        if other in lessons.examples:
            lessons.examples.setdefault(site, lessons.examples[other])
        for slot, forms in lessons.contents.pop(other, {}).items():
            learn(site, slot, forms)


def _identity(forms: Forms) -> list[Any]:
    """Constants are compared by their ids, since `==` may mean anything for them."""
    return [(x.what, x.key, list(map(_identity, x.detail)) if x.what == "tuple" else None) for x in forms]


def learn(site: Site, slot: str, forms: Forms) -> None:
    lessons = current().lessons
    old = lessons.contents.get(lessons.leader(site), {}).get(slot, ())
    new = merge(old, tuple(map(_shared, forms)))
    site = lessons.leader(site)
    lessons.contents.setdefault(site, {})[slot] = new
    if site in lessons.relied_on and _identity(new) != _identity(old):
        lessons.outdated = True


def stored_forms(value: Value) -> Forms:
    """Return the forms of what is put in a real object, where a device's array would become a copy on the host."""
    for _, each in alternatives_of(value):
        for item in each if isinstance(each, tuple) else ():
            stored_forms(item)
        found = current().inputs.arrays.get(memory_of(each.buffer)) if isinstance(each, Array) else None
        if found and found[0].source.key in ("_shadow", "_filled_shadow"):
            refuse(*_ON_A_DEVICE)
    return forms_of(value)


def _shared(form: Form) -> Form:
    return form._replace(detail=None) if form.what == "array" else form


def key_slot(key: Value) -> str:
    """Each string that is written as a key has a slot, as a dict of settings holds values of many types."""
    return f"[{key}" if type(key) is str else VALUE


def held(site: Site, slot: str) -> Forms:
    """Return the forms that a slot may hold."""
    lessons = current().lessons
    lessons.relied_on.add(site := lessons.leader(site))
    slots = lessons.contents.get(site, {})
    if slot == VALUE:
        return merge(*(forms for name, forms in slots.items() if name == VALUE or name[0] == "["))
    return merge(slots.get(slot, ()), slots.get(VALUE, ()) if slot[0] == "[" else ())


def forms_of(value: Value, depth: int = 0) -> Forms:
    """Return the forms of a value that a real object is going to hold. From then on both must see its changes."""
    if isinstance(usable(value), Mixed):
        return merge(*(forms_of(each, depth) for _, each in value.alternatives))
    if is_number(value):
        return number_form(as_scalar(value).kind)
    if isinstance(value, Array):
        return (Form("array", (value.dtype, value.ndim)),)
    if isinstance(value, tuple):
        if depth > _DEEPEST_TUPLE:
            refuse(f"tuples nest more than {_DEEPEST_TUPLE} deep here", "use a list")
        return tuple_form(*(forms_of(each, depth + 1) for each in value), kind=type(value))
    if isinstance(value, Live):
        return live_form(value.stands_for, value.site)
    if python_type(value) in (str, bytes):
        return live_form(python_type(value))
    if isinstance(value, Outside) and isinstance(value.example, FunctionType):
        current().inputs.guard(value.source, "is", value.example)
        return constant_form(value.example)
    if isinstance(value, Outside | Mutable):
        current().lessons.require((value.source,) if isinstance(value, Outside) else value.sites, Level.LIVE)
    if isinstance(value, Staged | Mutable):
        refuse(f"this {type_name(value)} cannot be kept in an object at run time", "keep it in a variable")
    return survey(value, (current().at, "constant"))


def _top_form(thing: Any) -> Form:
    kind = type(thing)
    if is_number(thing):
        return Form("number", kind)
    if kind is np.ndarray and is_plain_dtype(thing.dtype):
        return Form("array", (thing.dtype, thing.ndim))
    if isinstance(thing, (*CONSTANTS, FunctionType)):
        return constant_form(thing)[0]
    if is_plain_tuple(thing) and len(thing) <= LONGEST_TUPLE:
        return Form("tuple", (kind, len(thing)))
    return Form("live", kind)


def _slots(thing: Any) -> Iterator[tuple[str, Iterable[Any]]]:
    """Yield the slots of a real object, each with what it holds."""
    if isinstance(thing, dict) and type(thing).__module__ in ("builtins", "collections"):
        yield ITEM, thing
        if len(thing) <= LONGEST_TUPLE:
            yield from ((key_slot(key), (value,)) for key, value in thing.items())
        else:
            yield VALUE, thing.values()
        factory = int if type(thing) is Counter else getattr(thing, "default_factory", None)
        if factory in (*PYTHON_TYPES, list, set, dict, str):
            yield VALUE, (factory(),)
    elif type(thing) in SEQUENCES:
        yield ITEM, thing
    elif not is_from_library(type(thing)):
        members = (pair for kind in type(thing).__mro__ for pair in vars(kind).items())
        names = [name for name, member in members if isinstance(member, MemberDescriptorType)]
        yield from (
            (f".{name}", (getattr(thing, name),)) for name in names if name[:2] != "__" and hasattr(thing, name)
        )
        yield from ((f".{name}", (value,)) for name, value in getattr(thing, "__dict__", {}).items())


def _distinct(things: Iterable[Any]) -> Iterable[Any]:
    """Return enough of `things` to show all their forms: of numbers and strings, one of each type."""
    kinds = set(map(type, things))
    if all(kind in PYTHON_TYPES or kind is str or kind in _NUMBERS for kind in kinds):
        return [kind() for kind in sorted(kinds, key=str)]
    return things


def survey(thing: Any, site: Site, site_of: Callable[[Any], Site] = lambda _: None) -> Forms:
    """Return the form of a real object, and learn those of all that it holds. `site_of` knows some of them."""
    lessons, seen = current().lessons, dict[int, Site]()
    pending: list[tuple[Any, Site]] = []

    def form_of(thing: Any, place: Site) -> Forms:
        if hasattr(type(thing), "_is_hotloop_array"):
            refuse(*_ON_A_DEVICE)
        form = _top_form(thing)
        if form.what == "tuple":
            return tuple_form(*(form_of(each, (place, k)) for k, each in enumerate(thing)), kind=type(thing))
        if form.what != "live":
            return (form,)
        if (known := site_of(thing)) is not None:
            return live_form(type(thing), known)
        # Instances of one class share a site, so that a linked structure has only so many.
        kind = type(thing)
        home = place if place is site else (place, kind) if is_from_library(kind) else (site, kind)
        if id(thing) not in seen:
            pending.append((thing, home))
            lessons.nested_kinds.update([kind] * (place is not site))
        if kind not in (str, bytes):
            unite(seen.setdefault(id(thing), home), home)
        return live_form(kind, home)

    result = form_of(thing, site)
    for each, home in pending:
        if is_from_library(type(each)):
            lessons.examples.setdefault(lessons.leader(home), each)
        for slot, things in _slots(each):
            learn(home, slot, merge(*(form_of(one, (home, slot)) for one in _distinct(things))))
    return result


def fingerprint(thing: Any) -> list[Any]:
    """Return the types in one of a library's objects, which the types of its methods' results may depend on."""
    parts = [thing] if isinstance(thing, np.ndarray | np.generic) else getattr(thing, "__dict__", {}).values()
    return [(x.dtype, x.ndim) if isinstance(x, np.ndarray | np.generic) else type(x) for x in parts]


class Admits:
    """Tests that one of the caller's objects holds only forms that the code which reads it was compiled for."""

    def __init__(self, site: Site, lessons: Lessons) -> None:
        self.site, self.lessons = site, lessons

    def __call__(self, thing: Any) -> bool:
        lessons, seen, pending = self.lessons, {id(thing)}, [(thing, self.site)]

        def fits(thing: Any, forms: Forms) -> bool:
            top = _top_form(thing)
            form = next((each for each in forms if each[:2] == top[:2]), None)
            if form and form.what == "live" and id(thing) not in seen:
                seen.add(id(thing))
                pending.append((thing, form.detail))
            return form is not None and (form.what != "tuple" or all(map(fits, thing, form.detail)))

        for each, site in pending:
            if lessons.leader(site) in lessons.relied_on:
                slots = lessons.contents.get(lessons.leader(site), {})
                for slot, things in _slots(each):
                    forms = (*slots.get(slot, ()), *(slots.get(VALUE, ()) if slot[0] == "[" else ()))
                    if not all(fits(one, forms) for one in _distinct(things)):
                        return False
        return True
