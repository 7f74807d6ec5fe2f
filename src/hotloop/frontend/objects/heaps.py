"""`heapq` and `bisect` on lists that are kept in arrays. Each makes CPython's comparisons, and so leaves its order."""

import bisect
import functools
import heapq
import operator
from collections.abc import Callable
from typing import Any

from hotloop.frontend.builder import current
from hotloop.frontend.control import branch, distribute, loop
from hotloop.frontend.joins import in_one_type
from hotloop.frontend.lessons import Level
from hotloop.frontend.objects import library
from hotloop.frontend.objects.columns import Row, are_alike, is_plain, read_row, repeat, unpack, write_row
from hotloop.frontend.objects.containers import Method, invoke
from hotloop.frontend.objects.forms import Forms, forms_of, number_form
from hotloop.frontend.objects.lists import Packed
from hotloop.frontend.objects.real import on_real_list
from hotloop.frontend.operators import operate, truth
from hotloop.frontend.values import Array, List, Value, as_index, is_integer, is_numeric, number
from hotloop.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, all_of, minimum, select

# Comparing these cannot raise.
_ORDERED = "biuf"


def _holds(function: Callable[[Any, Any], Any], a: Value, b: Value) -> Expr:
    """Apply `<` or `==` to two numbers, or to two tuples that nest alike."""

    def plain(x: Value, y: Value) -> Value:
        if not isinstance(x, tuple):
            return number(bool, truth(operate(function, x, y)))
        pairs = list(zip(x, y, strict=True))
        if function is operator.eq:
            return number(bool, all_of(_holds(function, *pair) for pair in pairs))
        less = FALSE
        for pair in reversed(pairs):
            own = _holds(function, *pair)
            less = own if less is FALSE else own | (_holds(operator.eq, *pair) & less)
        return number(bool, less)

    if integers := in_one_type(a, b):
        return integers[0].equals(integers[1]) if function is operator.eq else integers[0] < integers[1]
    return truth(distribute(plain, a, b))


def _precedes(heap: Packed, a: Row, b: Row) -> Expr:
    return _holds(operator.lt, unpack(heap.forms, iter(a)), unpack(heap.forms, iter(b)))


def _rise(heap: Packed, row: Row, hole: Expr, top: Expr) -> None:
    """Put `row` at `hole`, or above it in the place of the parents that it precedes, but not above `top`."""

    def step(position: Expr) -> tuple[Expr, Expr]:
        above = (position - 1) >> 1
        parent = read_row(heap.columns, above)

        def swap() -> tuple[Expr, Expr]:
            write_row(heap.columns, position, parent)
            return above, above > top

        return branch(_precedes(heap, row, parent), swap, lambda: (position, FALSE))  # type: ignore[no-any-return]

    write_row(heap.columns, repeat(hole > top, hole, step), row)


def _sink(heap: Packed, row: Row, top: Expr) -> None:
    """Put `row` in the place of the item at `top`: the smaller children move up, and it rises from the last one's."""
    last, parents = heap.length - 1, heap.length >> 1

    def step(position: Expr) -> tuple[Expr, Expr]:
        # An only child is compared with itself.
        left, right = 2 * position + 1, minimum(2 * position + 2, last)
        child = select(_precedes(heap, read_row(heap.columns, left), read_row(heap.columns, right)), left, right)
        write_row(heap.columns, position, read_row(heap.columns, child))
        return child, child < parents

    _rise(heap, row, repeat(top < parents, top, step), top)


def _push(heap: Packed, item: Value) -> None:
    heap.is_growing = True
    heap.write(end := heap.grow(ONE), item)
    _rise(heap, read_row(heap.columns, end), end, ZERO)


def _smallest(heap: Packed) -> Value:
    current().check(heap.length > 0, IndexError, "index out of range")
    return heap.read(ZERO)


def _pop(heap: Packed) -> Value:
    smallest = _smallest(heap)
    heap.resize(heap.length - 1)
    _sink(heap, read_row(heap.columns, heap.length), ZERO)
    return smallest


def _replace(heap: Packed, item: Value) -> Value:
    smallest = _smallest(heap)
    heap.write(ZERO, item)
    _sink(heap, read_row(heap.columns, ZERO), ZERO)
    return smallest


def _push_and_pop(heap: Packed, item: Value) -> Value:
    def with_items() -> Value:
        return branch(_holds(operator.lt, heap.read(ZERO), item), lambda: _replace(heap, item), lambda: item)

    return branch(heap.length > 0, with_items, lambda: item)


def _heapify(heap: Packed) -> None:
    def step(position: Expr, _: None) -> tuple[None, Expr]:
        _sink(heap, read_row(heap.columns, top := parents - 1 - position), top)
        return None, TRUE

    parents = heap.length >> 1
    if heap.forms:
        loop(parents, None, step)


def _search(is_left: bool, items: Packed | Array, x: Value, lo: Value = 0, hi: Value = None) -> Value:
    length = items.length if isinstance(items, Packed) else items.shape[0]
    start, stop = as_index(lo), length if hi is None else select(as_index(hi).equals(-1), length, as_index(hi))
    current().check(start >= 0, ValueError, "lo must be non-negative")

    def step(bounds: tuple[Expr, Expr]) -> tuple[Value, Expr]:
        low, high = bounds
        middle = (low + high) >> 1 if hi is None else low + ((high - low) >> 1)
        if hi is not None:
            current().check(middle < length, IndexError, "index out of range")
        item = items.read(middle) if isinstance(items, Packed) else number(items.dtype.type, *items.read([middle]))
        is_after = _holds(operator.lt, item, x) if is_left else ~_holds(operator.lt, x, item)
        low, high = select(is_after, middle + 1, low), select(is_after, high, middle)
        return (low, high), low < high

    return number(int, repeat(start < stop, (start, stop), step)[0])


def _insert(is_left: bool, items: Packed, x: Value, lo: Value = 0, hi: Value = None) -> None:
    invoke(items, "insert", _search(is_left, items, x, lo, hi), x)


def _forms_in(items: Value) -> Forms | None:
    """Return the forms of the items, if they are in arrays. A list that could be is traced again that way."""
    builder = current()
    if builder.differentiating:
        return None
    if isinstance(items, List) and is_plain(tuple(items)):
        builder.lessons.optional.update(items.sites)
        builder.lessons.require(items.sites, Level.PACKED)
    if isinstance(items, Array) and items.ndim == 1 and is_numeric(items.dtype):
        return number_form(items.dtype.type)
    return items.forms if type(items) is Packed else None


def _is_covered(items: Value, new: tuple[Value, ...], bounds: tuple[Value, ...], keywords: dict[str, Value]) -> bool:
    named = dict(zip(("lo", "hi"), bounds, strict=False))
    if len(bounds) > 2 or not keywords.keys() <= {"lo", "hi"} - named.keys() or not is_plain(new):
        return False
    if not all(is_integer(x) or (x is None and name == "hi") for name, x in {**named, **keywords}.items()):
        return False
    forms = _forms_in(items)
    return forms is not None and are_alike(sum(map(forms_of, new), forms), _ORDERED)


def _changing(function: Callable[..., Any], native: Method, count: int, *, has_bounds: bool = False) -> Method:
    """`count` is the number of items that the function takes."""

    def method(items: Value, /, *arguments: Value, **keywords: Value) -> Value:
        new, bounds = arguments[:count], arguments[count:]
        is_ours = isinstance(items, List | Packed) and not items.may_be_callers
        if is_ours and len(new) == count and (has_bounds or not (bounds or keywords)):
            if _is_covered(items, new, bounds, keywords):
                return native(items, *arguments, **keywords)
        return on_real_list(function, items, *arguments, **keywords)

    return method


def _searching(function: Callable[..., Any], is_left: bool) -> Method:
    def method(*arguments: Value, **keywords: Value) -> Value:
        if len(arguments) > 1 and _is_covered(arguments[0], arguments[1:2], arguments[2:], keywords):
            return _search(is_left, *arguments, **keywords)
        return library.call(function, arguments, keywords)

    return method


FUNCTIONS: dict[Any, Method] = {
    heapq.heapify: _changing(heapq.heapify, _heapify, 0),
    heapq.heappop: _changing(heapq.heappop, _pop, 0),
    heapq.heappush: _changing(heapq.heappush, _push, 1),
    heapq.heappushpop: _changing(heapq.heappushpop, _push_and_pop, 1),
    heapq.heapreplace: _changing(heapq.heapreplace, _replace, 1),
    bisect.insort_left: _changing(bisect.insort_left, functools.partial(_insert, True), 1, has_bounds=True),
    bisect.insort_right: _changing(bisect.insort_right, functools.partial(_insert, False), 1, has_bounds=True),
    bisect.bisect_left: _searching(bisect.bisect_left, True),
    bisect.bisect_right: _searching(bisect.bisect_right, False),
}
