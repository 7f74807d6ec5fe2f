"""Making lists, dicts and sets, and the methods of those that are kept as variables or as arrays."""

import contextlib
import functools
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import control, iteration
from hotloop.frontend.builder import NeedsUnrolling, Raises, current
from hotloop.frontend.iteration import Iterable, Series, Step, Stream, iterable_of, run_over, series_of
from hotloop.frontend.lessons import Level, Site
from hotloop.frontend.numpy import indexing, stages
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import (
    INT,
    ITEM,
    NOTHING,
    SEQUENCES,
    VALUE,
    Live,
    forms_of,
    learn,
    live_form,
    stored_forms,
)
from hotloop.frontend.objects.hashes import MERGED, Hashed, HashedView
from hotloop.frontend.objects.lists import Packed, Table
from hotloop.frontend.objects.queues import Ring
from hotloop.frontend.objects.trails import Trail
from hotloop.frontend.operators import either, operate, run_static, truth
from hotloop.frontend.values import (
    Array,
    Container,
    Dict,
    List,
    Mixed,
    Object,
    Value,
    as_index,
    as_scalar,
    is_number,
    is_static,
    narrow,
    new_container,
    number,
    python_type,
    static,
    type_name,
    usable,
)
from hotloop.ir import ops
from hotloop.ir.expr import ONE, TRUE, Expr, constant, make, maximum, minimum, select
from hotloop.ir.program import counter

MAPPINGS: tuple[type[Any], ...] = (dict, defaultdict, Counter, OrderedDict)
VIEWS = {name: {kind: type(getattr(kind(), name)()) for kind in MAPPINGS} for name in ("keys", "values", "items")}
KINDS = frozenset((*SEQUENCES, *MAPPINGS, *(view for views in VIEWS.values() for view in views.values())))
_MOST_COMPARED = 16
# A set makes room for all the items of one of these at once, which gives it another order than adding each does.
_TABLES = set, frozenset, dict
Method = Callable[..., Value]


def invoke(owner: Value, name: str, /, *arguments: Value) -> Value:
    caller = current().caller
    return caller.call(caller.attribute(owner, name), list(arguments), {})


def for_each(iterable: Value, action: Callable[[Value], object]) -> None:
    def step(item: Value, _: None) -> tuple[None, Expr]:
        action(item)
        return None, TRUE

    run_over(iterable_of(iterable), None, step)


def collect(iterable: Value = (), /) -> Value:
    """Return what `list` would."""
    result, source = new_container([]), iterable_of(iterable)
    source.region = current().region
    if isinstance(result, Packed) and isinstance(source, Series) and not source.static_only and not result.forms:
        if table := _as_table(source, *result.sites):
            return table[0]
    extend(result, source)
    return result


def _as_table(source: Series, site: Site) -> list[Table]:
    """Return the items as one table, if each is a new list of numbers and all have the same shape."""
    builder, position = current(), counter("row", source.count)
    with builder.nested(loop=True):
        region = builder.region
        try:
            row = source.item(position)
        except (NeedsUnrolling, Raises):
            return []
    if not isinstance(row, List | Packed) or row.region.home is not region or region.after:
        return []
    if isinstance(row, List):
        if all(map(is_number, row)):
            builder.lessons.require(row.sites, Level.PACKED)
        return []
    shape = [row.length, *row.columns[0].shape[1:]] if row.columns else [position]
    if (row.frozen and not row.is_new) or any(x.serial >= position.serial for each in shape for x in each.variables):
        return []
    table = Table.of_rows(site, source.count if builder.assumes(source.count >= 0) else maximum(source.count, 0), row)
    for_each(iteration.iterator(source.count, lambda k: table.fill(k, source.item(k)), range, source), lambda _: None)
    return [table]


def new_live(kind: type, *arguments: Value, site: Site = None) -> Live:
    forms = live_form(kind, site or (current().at, kind))
    return hosts.call(kind.__name__, kind, arguments, forms)  # type: ignore[no-any-return]


def _new_keyed(kind: type, *factory: Value) -> Hashed | Live:
    """Return an empty dict or set, which is a hash table in arrays until a trace finds that it cannot be."""
    table = Hashed.empty(kind, (current().at, kind), *factory)
    return new_live(kind, *factory) if table is None else table


def rehouse(container: Container) -> Value:
    """Return a new list or dict, kept as its site's level asks."""
    (site,) = container.sites
    if isinstance(container, dict):
        return _in_place(_update)(_new_keyed(dict), container)
    packs = current().lessons.level(site) is Level.PACKED
    result = (Trail if current().differentiating else Packed).empty(site) if packs else new_live(list, site=site)
    extend(result, container)
    return result


def learn_items(site: Site, iterable: Value, slot: str = ITEM) -> None:
    """Python is going to put the items of `iterable` in the objects of `site`."""
    with current().nested(), contextlib.suppress(Raises):
        for_each(iterable, lambda item: learn(site, slot, stored_forms(item)))


def filled(kind: type, iterable: Value = (), /) -> Value:
    """Return a container of `kind` with the items of `iterable`. Any but a set is a real one."""
    if kind is frozenset and python_type(iterable) in _TABLES:
        learn_items((current().at, kind), iterable)
        return new_live(kind, iterable)
    result = _new_keyed(set) if kind is set else new_live(list if kind in (tuple, frozenset) else kind)
    (extend if kind in SEQUENCES else _update)(result, iterable)
    return new_live(kind, result, site=result.sites[0]) if kind in (tuple, frozenset) else result


def make_dict(pairs: Value = (), /, **keywords: Value) -> Value:
    result = new_container({})
    _update(result, pairs, **keywords)
    return result


def _make_deque(iterable: Value = (), maxlen: Value = None) -> Value:
    ring = Ring.empty((current().at, deque), maxlen)
    result = new_live(deque, (), maxlen) if ring is None else ring
    extend(result, iterable)
    return result


def _make_defaultdict(factory: Value = None, pairs: Value = (), /) -> Value:
    if factory is not None:
        with current().nested(), contextlib.suppress(Raises):
            learn((current().at, defaultdict), VALUE, forms_of(current().caller.call(factory, [], {})))
    return _in_place(_update)(_new_keyed(defaultdict, factory), pairs)


def _make_counter(items: Value = (), /) -> Value:
    learn((current().at, Counter), VALUE, INT)
    return _in_place(_update)(_new_keyed(Counter), items)


def extend(owner: Value, iterable: Value) -> None:
    if isinstance(iterable, Mixed):
        return control.distribute(extend, owner, iterable)  # type: ignore[no-any-return]
    if python_type(owner) is set and python_type(iterable) in _TABLES:
        if isinstance(owner, Live):
            current().inputs.changed_kinds.add(set)
            learn_items(owner.site, iterable)
            return hosts.call("set.update", set.update, [owner, iterable], NOTHING)  # type: ignore[no-any-return]
        for site in owner.sites:
            learn(site, MERGED, NOTHING)
    source = iterable_of(iterable)
    if isinstance(owner, Packed) and isinstance(source, Series) and not source.static_only and iterable is not owner:
        # With its room made first, the loop is an ordinary one over arrays.
        start = owner.grow(source.count if current().assumes(source.count >= 0) else maximum(source.count, 0))
        places = iteration.iterator(source.count, lambda k: (start + k, source.item(k)), range, source)
        for_each(places, lambda pair: owner.write(*pair))
        return
    source.region = current().region
    # Two real objects may turn out to be one, which would then grow for ever.
    may_be_one = isinstance(owner, Live) and isinstance(iterable, Live) and python_type(owner) is python_type(iterable)
    for_each(collect(source) if may_be_one or iterable is owner else source, lambda item: _add(owner, item))


def _add(owner: Value, item: Value) -> None:
    invoke(owner, "add" if python_type(owner) is set else "append", narrow(item))


def _update(owner: Value, pairs: Value = (), /, **keywords: Value) -> None:
    def put(key: Value, value: Value) -> None:
        counts = python_type(owner) is Counter
        invoke(owner, "__setitem__", key, operate(operator.add, owner[key], value) if counts else value)

    if isinstance(pairs, Mixed):
        control.distribute(_update, owner, pairs)
    elif python_type(pairs) in MAPPINGS:
        for_each(invoke(pairs, "items"), lambda pair: put(*pair))
    elif python_type(owner) is Counter:
        for_each(pairs, lambda item: put(item, 1))
    else:
        for_each(pairs, lambda pair: put(*unpack(pair, 2)))
    for name, value in keywords.items():
        put(name, value)


def unpack(value: Value, count: int) -> tuple[Value, ...]:
    def until_too_many(position: Expr, item: Value, state: Value, step: Step) -> tuple[Value, Expr]:
        return step(item, state)[0], position < count

    def items(each: Value) -> tuple[Value, ...]:
        source = iterable_of(each)
        if isinstance(source, Stream) and source.lazy:
            source = iterable_of(collect(iteration.numbered(source, until_too_many, list)))
        series = iteration.by_position(source)
        if not current().unify(series.count, constant(count)):
            message = f"wrong number of values to unpack (expected {count})"
            current().check(maximum(series.count, 0).equals(count), ValueError, message)
        return tuple(series.item(constant(k)) for k in range(count))

    return control.distribute(items, value)  # type: ignore[no-any-return]


def sort(iterable: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
    """Return what `sorted` would. The keys are computed here, and Python compares them."""
    items = collect(iterable)
    keys = items if key is None else collect(_mapped(key, items))
    if is_static((keys, reverse)):
        order = run_static(_order, list(keys), reverse)
    else:
        site = current().at, "order"
        learn(site, ITEM, INT)
        order = hosts.call("sorted", _order, [keys, reverse], live_form(list, site))
    return collect(iteration.lazily(lambda k: operate(operator.getitem, items, k), series_of(order)))


def _mapped(function: Value, items: Value) -> Iterable:
    return iteration.lazily(lambda item: current().caller.call(function, [item], {}), iterable_of(items))


def _order(keys: list[Any], reverse: bool) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def _replace_items(owner: Value, items: Value) -> None:
    invoke(owner, "clear")
    extend(owner, items)


def _matches(a: Value, b: Value) -> Expr:
    return TRUE if a is b else truth(operate(operator.eq, a, b))


def _find(owner: Value, item: Value) -> Expr:
    """Return the position of the first item that is equal to `item`, or -1."""

    def step(pair: Value, _: Value) -> tuple[Value, Expr]:
        same = _matches(pair[1], item)
        return number(int, select(same, as_index(pair[0]), -1)), ~same

    return as_index(run_over(iteration.make_enumerate(owner), -1, step))


def _index(owner: Value, item: Value, /) -> Value:
    position = _find(owner, item)
    current().check(position >= 0, ValueError, f"the value is not in the {type_name(owner)}")
    return number(int, position)


def _count(owner: Value, item: Value, /) -> Value:
    def step(each: Value, total: Value) -> tuple[Value, Expr]:
        return number(int, as_index(total) + select(_matches(each, item), 1, 0)), TRUE

    return run_over(iterable_of(owner), 0, step)


def _repeated(owner: Value, times: Value) -> Value:
    if not is_number(times):
        return NotImplemented
    builder, count = current(), maximum(as_index(times), 0)
    if isinstance(owner, tuple):
        return owner * builder.fix(count, "the number of repeats of a tuple")
    items = series_of(collect(owner) if isinstance(owner, Live) else owner)
    return collect(iteration.iterator(items.count * count, lambda k: _cycled(owner, items, k), list))


def _cycled(owner: Value, items: Series, position: Expr) -> Value:
    if items.count is ONE:
        return items.item(constant(0))
    return pick(owner, position % items.count) if items.static_only else items.item(position % items.count)


def _joined(owner: Value, other: Value) -> Value:
    if python_type(other) is not list:
        return NotImplemented
    result = collect(owner)
    extend(result, other)
    return result


def _in_place(change: Callable[[Value, Value], None]) -> Method:
    def method(owner: Value, other: Value) -> Value:
        change(owner, other)
        return owner

    return method


def _or_else(owner: Value, key: Value, otherwise: Callable[[], Value]) -> Value:
    return either(invoke(owner, "__contains__", key), lambda: invoke(owner, "__getitem__", key), otherwise)


def _set_default(owner: Value, key: Value, default: Value = None, /) -> Value:
    either(invoke(owner, "__contains__", key), lambda: None, lambda: invoke(owner, "__setitem__", key, default))
    return invoke(owner, "__getitem__", key)


# Written once, in terms of the methods that each way of keeping a container has of its own.
SEARCHES: dict[str, Method] = {
    "index": _index,
    "count": _count,
    "__contains__": lambda owner, item: number(bool, _find(owner, item) >= 0),
    "__mul__": _repeated,
    "__rmul__": _repeated,
}
ANY_LIST: dict[str, Method] = {
    "extend": extend,
    "copy": collect,
    "sort": lambda owner, **keywords: _replace_items(owner, sort(owner, **keywords)),
    "__add__": _joined,
    "__iadd__": _in_place(extend),
    "__imul__": _in_place(lambda owner, times: _replace_items(owner, _repeated(owner, times))),
    "__mul__": _repeated,
    "__rmul__": _repeated,
}
_NATIVE_LIST: dict[str, Method] = {
    **SEARCHES,
    **ANY_LIST,
    "reverse": lambda owner: _replace_items(owner, collect(iteration.make_reversed(owner))),
    "remove": lambda owner, item: invoke(owner, "__delitem__", _index(owner, item)),
}
ANY_DICT: dict[str, Method] = {"update": _update, "setdefault": _set_default, "__ior__": _in_place(_update)}


def pick(items: Value, position: Expr) -> Value:
    """Index a tuple or list at a position that is known only at run time."""
    builder, plain = current(), all(is_number(item) or isinstance(item, Array) for item in items)
    if builder.known(position) is None and builder.loop_depth and builder.may_unroll:
        raise NeedsUnrolling("a tuple or list is indexed by a loop's variable", "use an array", builder.at)
    if not plain and builder.known(position) is not None:
        return run_static(operator.getitem, items, builder.fix(position, "this index"))
    if isinstance(items, List) and len(items) > _MOST_COMPARED:
        builder.lessons.require(items.sites, Level.PACKED)
    count = constant(len(items))
    builder.check(make(ops.WITHIN, position, count) & (count > 0), IndexError, f"{type_name(items)} index out of range")
    position = make(ops.WRAP, position, count)
    if len(items) > 8 and all(map(is_number, items)) and len({as_scalar(item).kind for item in items}) == 1:
        model, parts = as_scalar(items[0]), stages.as_array(items).read([position])
        return number(model.kind, *(make(ops.CAST, part, type=model.expr.type) for part in parts))
    return control.choose([(position.equals(k), item) for k, item in enumerate(items)], lambda item: item)


def _is_known(key: Value) -> bool:
    parts = (key.start, key.stop, key.step) if isinstance(key, slice) else key if isinstance(key, tuple) else (key,)
    return all(is_static(x) or (is_number(x) and current().known(as_scalar(x).expr) is not None) for x in parts)


def _sliced(owner: Value, key: slice) -> Value:
    items = series_of(owner)
    start, step, length = indexing.slice_of(key, items.count)
    item = (lambda k: pick(owner, k)) if items.static_only else items.item
    return collect(iteration.iterator(length, lambda k: item(start + k * step), list))


def _spread_item(owner: Value, key: Value) -> Value:
    if is_static(key):
        return usable(run_static(operator.getitem, owner, key))
    if isinstance(owner, Dict):
        return _compared(owner, key, lambda: current().caller.throw(current().caller.call(KeyError, [key], {})))
    if not isinstance(key, slice):
        return pick(owner, as_index(key))
    if isinstance(owner, List) and not _is_known(key) and not current().may_unroll:
        return _sliced(owner, key)
    return run_static(operator.getitem, owner, slice(*static((key.start, key.stop, key.step), "this slice")))


def as_key(key: Value) -> Value:
    """A key is found by its exact value, where `==` would round the other side to a float32 first."""
    if isinstance(key, tuple):
        return tuple(map(as_key, key))
    return control.distribute(lambda x: invoke(x, "item") if python_type(x) in (np.float16, np.float32) else x, key)


def _compared(owner: Dict, key: Value, missing: Callable[[], Value], values: Value = None) -> Value:
    """Look up a key that is known only at run time, by comparing it with each."""
    if len(owner) > _MOST_COMPARED or (current().may_unroll and current().loop_depth):
        owner.outgrow(owner.roomier)

    def among(keys: list[Any]) -> Value:
        if not keys:
            return missing()
        found = operate(operator.eq, keys[0], as_key(key))
        return either(found, lambda: usable(owner[keys[0]]) if values is None else values, lambda: among(keys[1:]))

    return among(list(owner))


def _spread_change(name: str, keyed: bool = True) -> Method:
    def method(owner: Container, *arguments: Value) -> Value:
        if keyed and arguments and not is_static(arguments[0]):
            owner.outgrow(owner.roomier)
        owner.before_change()
        if name == "__setitem__" and isinstance(arguments[0], slice):
            arguments = arguments[0], iteration.items_of(arguments[1])
        return run_static(getattr(owner, name), *map(narrow, arguments))

    return method


class View(Object):
    """The keys, values or items of a dict that is kept as variables."""

    def __init__(self, name: str, owner: Dict) -> None:
        self.name, self.owner, self.stands_for = name, owner, VIEWS[name][dict]

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return getattr(dict, self.name), (self.owner,)

    def series(self) -> Series:
        return iteration.unrolled(self.owner, lambda k: list(getattr(self.owner, self.name)())[k])


_VIEW: dict[str, Method] = {"__contains__": SEARCHES["__contains__"], "__len__": lambda view: len(view.owner)}
_SPREAD_TUPLE: dict[str, Method] = {**SEARCHES, "__getitem__": _spread_item}
_SPREAD_LIST: dict[str, Method] = {
    **_NATIVE_LIST,
    **{name: _spread_change(name) for name in ("insert", "pop", "clear", "__setitem__", "__delitem__")},
    "append": _spread_change("append", keyed=False),
    "__getitem__": _spread_item,
}
_SPREAD_DICT: dict[str, Method] = {
    **ANY_DICT,
    **{name: _spread_change(name) for name in ("pop", "popitem", "clear", "__setitem__", "__delitem__")},
    **{name: functools.partial(View, name) for name in VIEWS},
    "get": lambda owner, key, default=None: _or_else(owner, key, lambda: default),
    "copy": make_dict,
    "__or__": lambda owner, other: _in_place(_update)(make_dict(owner), other),
    "__getitem__": _spread_item,
    "__contains__": lambda owner, key: (
        run_static(operator.contains, owner, key) if is_static(key) else _compared(owner, key, lambda: False, True)
    ),
}


def _packed_set(owner: Packed, key: Value, value: Value) -> None:
    if isinstance(key, slice):
        owner.outgrow(Level.LIVE)
    owner.write(owner.position(as_index(key), "list assignment index out of range"), value)


def _packed_pop(owner: Packed, index: Value = -1, /) -> Value:
    if isinstance(index, slice):
        owner.outgrow(Level.LIVE)
    position = owner.position(as_index(index), "pop index out of range")
    item, last = owner.read(position), owner.length - 1
    owner.resize(last)
    if position is not last:
        owner.shift(position + 1, last - position, -1)
    return item


def _packed_insert(owner: Packed, index: Value, item: Value, /) -> None:
    place, length = as_index(index), owner.grow(ONE)
    place = select(place < 0, maximum(place + length, 0), minimum(place, length))
    owner.shift(place, length - place, 1)
    owner.write(place, item)


_PACKED: dict[str, Method] = {
    **_NATIVE_LIST,
    "append": lambda owner, item: owner.write(owner.grow(ONE), item),
    "clear": lambda owner: owner.resize(constant(0)),
    "insert": _packed_insert,
    "pop": _packed_pop,
    "__delitem__": _packed_pop,
    "__getitem__": lambda owner, key: (
        _sliced(owner, key) if isinstance(key, slice) else owner.read(owner.position(as_index(key)))
    ),
    "__len__": lambda owner: number(int, owner.length),
    "__setitem__": _packed_set,
}


def method_of(owner: Value, name: str) -> Method | None:
    """Return a function of the container and the method's arguments."""
    if not isinstance(owner, tuple | frozenset | Container | Packed | View) or not hasattr(python_type(owner), name):
        return None
    tables = {List: _SPREAD_LIST, Dict: _SPREAD_DICT, Packed: _PACKED, Table: _PACKED, Trail: _PACKED, View: _VIEW}
    return tables.get(type(owner), _SPREAD_TUPLE).get(name)


def iterate(owner: Packed | View | Hashed | HashedView | Ring) -> Iterable:
    if isinstance(owner, Hashed | Ring):
        return owner.iterate()
    if isinstance(owner, HashedView):
        return owner.owner.iterate(owner.name)
    if isinstance(owner, View):
        return owner.series()
    count = owner.length
    return Series(count, owner.read, list, watches=((owner, lambda: owner.length is count),))


FUNCTIONS: dict[Any, Method] = {
    list: collect,
    dict: make_dict,
    set: lambda items=(): filled(set, items),
    frozenset: lambda items=(): filled(frozenset, items),
    OrderedDict: lambda pairs=(): filled(OrderedDict, pairs),
    Counter: _make_counter,
    defaultdict: _make_defaultdict,
    deque: _make_deque,
    sorted: sort,
}
