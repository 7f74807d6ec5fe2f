"""The methods of containers that are real objects, with the forms of what each stores and gives."""

import functools
import operator
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any

from hotloop.frontend import control, iteration
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.iteration import Series, Step, Stream
from hotloop.frontend.objects import containers, hashes, hosts, queues
from hotloop.frontend.objects.containers import (
    ANY_DICT,
    ANY_LIST,
    KINDS,
    MAPPINGS,
    SEARCHES,
    VIEWS,
    Method,
    collect,
    extend,
    filled,
    invoke,
    learn_items,
)
from hotloop.frontend.objects.forms import (
    BOOLEAN,
    INT,
    ITEM,
    NOTHING,
    VALUE,
    Forms,
    Live,
    constant_form,
    forms_of,
    held,
    key_slot,
    learn,
    live_form,
    merge,
    stored_forms,
    tuple_form,
)
from hotloop.frontend.objects.hashes import Hashed, HashedView
from hotloop.frontend.objects.homes import takes
from hotloop.frontend.objects.queues import Ring
from hotloop.frontend.values import (
    Value,
    as_index,
    is_number,
    number,
    python_type,
    type_name,
)
from hotloop.ir.expr import TRUE, UNBOUNDED, Expr

_END = object()
# A type's own wrappers of these are slow to call.
_QUICKER = {"__len__": len, **{f"__{name}__": getattr(operator, name) for name in ("getitem", "setitem", "contains")}}


def _real(gives: Callable[..., Forms], stores: int | None = None, *, changes: bool = True) -> Callable[..., Value]:
    """Return a call of a real container's own method. `stores` is the position of the argument that it keeps."""

    def method(function: Callable[..., Any], owner: Live, *arguments: Value, **keywords: Value) -> Value:
        given, arguments = arguments, tuple(collect(x) if isinstance(x, Series | Stream) else x for x in arguments)
        if changes:
            current().inputs.changed_kinds.add(owner.stands_for)
        if stores is not None and stores < len(arguments):
            learn(owner.site, ITEM, stored_forms(given[stores]))
        name = f"{type_name(owner)}.{function.__name__}"
        return hosts.call(name, function, [owner, *arguments], gives(owner, *arguments), keywords)

    return method


def _an_item(owner: Live, *_: Value) -> Forms:
    return held(owner.site, ITEM)


def _the_same(owner: Live, *others: Value) -> Forms:
    """Both operands of a set operation give items to its result."""
    for other in others:
        if isinstance(other, Live):
            learn(owner.site, ITEM, held(other.site, ITEM))
        elif not is_number(other):
            learn_items(owner.site, other)
    return live_form(owner.stands_for, owner.site)


def _merged(owner: Live, *others: Value) -> Forms:
    _the_same(owner, *others)
    return NOTHING


def _larger_counts(owner: Live, other: Value) -> Forms:
    learn_items(owner.site, invoke(other, "values"), VALUE)
    return _the_same(owner, other)


def _a_value(owner: Live, key: Value, *default: Value) -> Forms:
    return merge(held(owner.site, key_slot(key)), *map(forms_of, default))


def _a_pair(owner: Live, *_: Value) -> Forms:
    return tuple_form(held(owner.site, ITEM), held(owner.site, VALUE))


def _view(name: str, items: Callable[[Live], Forms]) -> Callable[..., Forms]:
    def gives(owner: Live) -> Forms:
        learn(site := (current().at, name), ITEM, items(owner))
        return live_form(VIEWS[name][owner.stands_for], site)

    return gives


def _stored_value(owner: Live, key: Value, value: Value) -> Forms:
    learn(owner.site, key_slot(key), stored_forms(value))
    return NOTHING


def _stored_item(owner: Live, key: Value, value: Value) -> Forms:
    learn(owner.site, ITEM, held(filled(list, value).site, ITEM) if isinstance(key, slice) else stored_forms(value))
    return NOTHING


def _most_common(owner: Live, *_: Value) -> Forms:
    learn(site := (current().at, "most common"), ITEM, _a_pair(owner))
    return live_form(list, site)


def _always(forms: Forms) -> Callable[..., Forms]:
    return lambda *_: forms


def _table(*rows: tuple[str, Callable[..., Value]]) -> dict[str, Callable[..., Value]]:
    return {name: method for names, method in rows for name in names.split()}


_REAL_SEQUENCE = _table(
    ("append appendleft add heappush insort insort_left insort_right", _real(_always(NOTHING), 0)),
    ("insert", _real(_always(NOTHING), 1)),
    ("clear discard remove reverse rotate heapify __delitem__", _real(_always(NOTHING))),
    ("pop popleft heappop", _real(_an_item)),
    ("heappushpop heapreplace", _real(_an_item, 0)),
    ("count index __len__", _real(_always(INT), changes=False)),
    ("isdisjoint issubset issuperset __contains__", _real(_always(BOOLEAN), changes=False)),
    ("copy difference intersection symmetric_difference union", _real(_the_same, changes=False)),
    ("__and__ __or__ __sub__ __xor__", _real(_the_same, changes=False)),
    ("__iand__ __ior__ __isub__ __ixor__", _real(_the_same)),
    ("difference_update intersection_update symmetric_difference_update", _real(_merged)),
    ("__setitem__", _real(_stored_item)),
    ("__getitem__", _real(lambda x, key: _the_same(x) if isinstance(key, slice) else _an_item(x), changes=False)),
)
_REAL_MAPPING = _table(
    ("clear move_to_end __delitem__", _real(_always(NOTHING))),
    ("pop", _real(_a_value)),
    ("popitem", _real(_a_pair)),
    ("get", _real(lambda owner, key, default=None: _a_value(owner, key, default), changes=False)),
    ("__getitem__", _real(_a_value, changes=False)),
    ("__setitem__", _real(_stored_value, 0)),
    ("__len__", _real(_always(INT), changes=False)),
    ("__contains__", _real(_always(BOOLEAN), changes=False)),
    ("copy", _real(_the_same, changes=False)),
    ("most_common", _real(_most_common, changes=False)),
    ("keys", _real(_view("keys", _an_item), changes=False)),
    ("values", _real(_view("values", lambda owner: held(owner.site, VALUE)), changes=False)),
    ("items", _real(_view("items", _a_pair), changes=False)),
)


# These only read a hash table, and give nothing that shares its state.
_ON_A_COPY = frozenset(
    "copy most_common difference intersection symmetric_difference union isdisjoint issubset issuperset "
    "__and__ __or__ __sub__ __xor__".split()
)
_GROWING: dict[str, Method] = {
    "extend": extend,
    "update": extend,
    "__iadd__": ANY_LIST["__iadd__"],
    "extendleft": lambda owner, items, /: containers.for_each(collect(items), lambda x: invoke(owner, "appendleft", x)),
}
_RING = {**{name: SEARCHES[name] for name in ("count", "__contains__")}, **_GROWING, **queues.METHODS}
_IN_ARRAYS: dict[type, dict[str, Method]] = {
    set: {**_GROWING, **hashes.SET},
    deque: _RING,
    dict: {**ANY_DICT, **hashes.MAPPING, "copy": containers.make_dict},
    **{kind: {"update": ANY_DICT["update"], **hashes.MAPPING} for kind in (defaultdict, Counter)},
}


def _in_arrays(name: str, owner: Hashed | Ring | HashedView, /, *arguments: Value, **keywords: Value) -> Value:
    """Call a method of a container that is kept in arrays. If it has no native form, the container must be real."""
    if isinstance(owner, HashedView):
        owner.owner.require(name == "__len__" or (name, owner.name) == ("__contains__", "keys"))
        owner = owner.owner
    owner.require(not current().differentiating)
    if native := _IN_ARRAYS[owner.stands_for].get(name):
        owner.require(takes(native, owner, *arguments, **keywords))
        return native(owner, *arguments, **keywords)
    if isinstance(owner, Hashed) and name in _ON_A_COPY and (real := method_of(copy := owner.real_copy(), name)):
        return real(copy, *arguments, **keywords)
    owner.become_real()


def method_of(owner: Value, name: str) -> Method | None:
    """Return a function of any container and the method's arguments."""
    kind = python_type(owner)
    if isinstance(owner, Hashed | Ring | HashedView):
        return functools.partial(_in_arrays, name) if hasattr(kind, name) else None
    if not isinstance(owner, Live) or kind not in KINDS or not hasattr(kind, name):
        return containers.method_of(owner, name)
    shared = ANY_DICT if kind in MAPPINGS else ANY_LIST if kind is list else _GROWING
    real = (_REAL_MAPPING if kind in MAPPINGS else _REAL_SEQUENCE).get(name)
    if kind is defaultdict and name == "__getitem__":
        real = _real(_a_value, 0)
    if kind is Counter and name == "__ior__":
        return functools.partial(_real(_larger_counts), operator.ior)
    return shared.get(name) or (real and functools.partial(real, _QUICKER.get(name) or getattr(kind, name)))


def on_real_list(function: Callable[..., Any], owner: Value, /, *arguments: Value, **keywords: Value) -> Value:
    """Call a function of `heapq` or `bisect` that changes a list."""
    forms_of(owner)
    if python_type(owner) is not list:
        refuse(f"`{function.__name__}` is supported for lists only", "use a list")
    if not keywords.keys() <= {"lo", "hi"}:
        refuse(f"`{function.__name__}` is supported with no keywords but `lo` and `hi`", "keep `(key, item)` tuples")
    return _REAL_SEQUENCE[function.__name__](function, owner, *arguments, **keywords)


def iterate(owner: Live) -> Stream:
    cursor = hosts.call("iter", iter, [owner], live_form(object))

    def drive(state: Value, step: Step) -> Value:
        def body(_: Expr, each: Value) -> tuple[Value, Expr]:
            forms = merge(constant_form(_END), held(owner.site, ITEM))
            ended, item = hosts.split(hosts.call("next", next, [cursor, _END], forms), lambda x: x is not _END)
            return iteration.step_if(~ended, lambda: step(item, each), each, ~TRUE)

        return control.loop(UNBOUNDED, state, body)

    def by_position() -> Series:
        count = as_index(invoke(owner, "__len__"))

        def item(position: Expr) -> Value:
            same = as_index(invoke(owner, "__len__")).equals(count)
            current().refuse_unless(same, "a list changes size while a loop runs over it", "loop over a copy")
            return invoke(owner, "__getitem__", number(int, position))

        return Series(count, item, owner.stands_for)

    has_positions = owner.stands_for in (list, tuple, deque)
    return Stream(drive, owner.stands_for, current().region, by_position=by_position if has_positions else None)
