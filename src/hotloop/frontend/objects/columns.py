"""Numbers, and tuples of them, as the rows of a few arrays. Containers that grow in native code are made of these."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from hotloop.frontend import control
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.lessons import Level, Restart, Site
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import Form, Forms, forms_of, learn
from hotloop.frontend.values import (
    Array,
    DType,
    Element,
    Mixed,
    Mutable,
    Object,
    Value,
    alternatives_of,
    as_scalar,
    is_number,
    narrow,
    number,
    type_name,
)
from hotloop.ir.expr import TRUE, UNBOUNDED, Expr, cast, constant, select
from hotloop.ir.types import INDEX

_TAG = np.dtype(np.int16)
_COMPARISONS = "__eq__", "__hash__", "__lt__", "__gt__"
Row = list[Element]


def can_pack(forms: Forms) -> bool:
    return all(all(map(can_pack, x.detail)) if x.what == "tuple" else x.what in ("number", "constant") for x in forms)


def _leaves(value: Value) -> Iterator[Value]:
    for _, each in alternatives_of(value):
        yield from (leaf for item in each for leaf in _leaves(item)) if isinstance(each, tuple) else (each,)


def is_too_wide(value: Value) -> bool:
    """A real object can hold a constant that no variable can."""
    return any(type(each) is int and not INDEX.low <= each <= INDEX.high for each in _leaves(value))


def is_plain(value: Value) -> bool:
    return all(map(is_number, _leaves(value))) and not is_too_wide(value)


def are_alike(forms: Forms, kinds: str) -> bool:
    """Whether all are numbers of these NumPy `kinds`, or tuples of such that nest in one way and compare as usual."""
    if all(form.what == "number" for form in forms):
        return all(np.dtype(form.key).kind in kinds for form in forms)
    if any(form.what != "tuple" or form.key[1] != forms[0].key[1] for form in forms):
        return False
    are_usual = all(getattr(form.key[0], name) is getattr(tuple, name) for form in forms for name in _COMPARISONS)
    return are_usual and all(are_alike(sum(each, ()), kinds) for each in zip(*(x.detail for x in forms), strict=True))


def _number_codes(forms: Forms) -> list[str]:
    """Types such as `float` and `np.float64` share a column, so that code which treats them alike needs no tag."""
    return list(dict.fromkeys(np.dtype(form.key).char for form in forms if form.what == "number"))


def column_dtypes(forms: Forms) -> Iterator[DType]:
    """Yield the dtype of each column: the position of the form if there are several, the numbers, then the tuples."""
    yield from [_TAG] * (len(forms) > 1)
    yield from map(np.dtype, _number_codes(forms))
    yield from (dtype for x in forms if x.what == "tuple" for each in x.detail for dtype in column_dtypes(each))


def allocate(forms: Forms, capacity: Expr) -> tuple[Array, ...]:
    return tuple(stages.allocate(dtype, [capacity]) for dtype in column_dtypes(forms))


def _chosen(options: list[tuple[Expr, Element]]) -> Element | None:
    if not options:
        return None
    (condition, first), rest = options[0], _chosen(options[1:])
    return first if rest is None else tuple(select(condition, a, b) for a, b in zip(first, rest, strict=True))


def _pack(value: Value, forms: Forms) -> Iterator[Element | None]:
    """Yield an element for each column, or None where it does not matter."""
    found = {forms_of(each)[0][:2]: (condition, each) for condition, each in alternatives_of(value)}
    if len(forms) > 1:
        yield _chosen([(found[form[:2]][0], (constant(k),)) for k, form in enumerate(forms) if form[:2] in found])
    numbers = [(condition, as_scalar(narrow(each))) for condition, each in found.values() if is_number(each)]
    for code in _number_codes(forms):
        yield _chosen([(c, stages.convert(x.parts, x.dtype)) for c, x in numbers if x.dtype.char == code])
    for form in forms:
        if form.what == "tuple" and form[:2] in found:
            yield from (x for pair in zip(found[form[:2]][1], form.detail, strict=True) for x in _pack(*pair))
        elif form.what == "tuple":
            yield from (None for _ in column_dtypes((form,)))


def unpack(forms: Forms, elements: Iterator[Element]) -> Value:
    (tag,) = next(elements) if len(forms) > 1 else (TRUE,)
    numbers = {code: next(elements) for code in _number_codes(forms)}

    def one(form: Form) -> Value:
        if form.what == "number":
            pairs = zip(numbers[np.dtype(form.key).char], as_scalar(form.key(0)).parts, strict=True)
            return number(form.key, *(cast(part, model.type) for part, model in pairs))
        if form.what == "tuple":
            return tuple.__new__(form.key[0], [unpack(each, elements) for each in form.detail])
        return hosts.assemble((form,), [])[0]

    return one(forms[0]) if len(forms) == 1 else Mixed([(tag.equals(k), one(form)) for k, form in enumerate(forms)])


def as_items(forms: Forms, count: int, columns: Iterator[np.ndarray[Any, Any]]) -> list[Any]:
    """Return the real objects, at run time."""
    tags = next(columns).tolist() if len(forms) > 1 else []
    numbers = {code: next(columns) for code in _number_codes(forms)}

    def one(what: str, key: Any, detail: Any) -> list[Any]:
        if what == "number":
            column = numbers[np.dtype(key).char]
            return list(column) if issubclass(key, np.generic) else column.tolist()
        if what == "tuple":
            rows = zip(*(as_items(each, count, columns) for each in detail), strict=True) if detail else [()] * count
            return list(rows) if key[0] is tuple else [tuple.__new__(key[0], row) for row in rows]
        return [detail] * count

    items = [one(*form) for form in forms]
    # Inside a tuple that a row does not hold, a tag may be anything.
    return items[0] if len(forms) == 1 else [items[tag % len(forms)][k] for k, tag in enumerate(tags)]


def read_row(columns: Sequence[Array], position: Expr) -> Row:
    return [column.read([position]) for column in columns]


def write_row(columns: Sequence[Array], position: Expr, row: Sequence[Element | None]) -> None:
    for column, element in zip(columns, row, strict=True):
        if element is not None:
            column.write([position], stages.convert(element, column.dtype))


def load(forms: Forms, columns: Sequence[Array], position: Expr) -> Value:
    return unpack(forms, iter(read_row(columns, position)))


def store(forms: Forms, columns: Sequence[Array], position: Expr, value: Value) -> None:
    write_row(columns, position, list(_pack(value, forms)))


def first_rows(column: Array, count: Expr) -> Array:
    return column.view([column.axes[0]._replace(extent=count), *column.axes[1:]])


def load_index(array: Array, position: Expr) -> Expr:
    return cast(array.read([position])[0], INDEX)


def store_index(array: Array, position: Expr, index: Expr) -> None:
    array.write([position], (cast(index, array.buffer.type),))


def admit(sites: Sequence[Site], slots: dict[str, Forms]) -> None:
    """Learn what a container is about to hold. If its columns were made without that, start again."""
    lessons = current().lessons
    outdated, lessons.outdated = lessons.outdated, False
    for site in sites:
        for slot, forms in slots.items():
            learn(site, slot, forms)
    if lessons.outdated:
        raise Restart
    lessons.outdated = outdated


def repeat(entered: Expr, state: Value, body: Callable[[Value], tuple[Value, Expr]]) -> Value:
    """Run `body` if `entered`, and then for as long as it says."""
    run = functools.partial(control.loop, UNBOUNDED, state, lambda _, each: body(each), "step")
    return control.branch(entered, run, lambda: state)


class Stored(Object, Mutable):
    """A container in arrays, for as long as nothing is asked of it that only the real one can do."""

    loop_depth: int
    # How often the trace has met code that may add or remove an item.
    changes = 0
    is_growing = True

    @staticmethod
    def may_serve(site: Site) -> bool:
        builder = current()
        return builder.lessons.level(site) <= Level.PACKED and not builder.differentiating

    def born(self, *sites: Site) -> Self:
        self.loop_depth = current().loop_depth
        current().lessons.optional.update(sites)
        return super().born(*sites)

    def before_change(self) -> None:
        super().before_change()
        self.changes += 1

    def require(self, is_covered: bool) -> None:
        if not is_covered:
            self.become_real()

    def become_real(self) -> NoReturn:
        current().lessons.require(self.sites, Level.LIVE)
        refuse(f"this use of a {type_name(self)} is not supported", "make a copy of it first")

    def before_copy(self) -> None:
        """A copy for each pass of a loop would cost more than the arrays save."""
        self.require(current().loop_depth <= self.loop_depth)

    def watch(self) -> Callable[[], bool]:
        """Return a test for a loop over the items. Only the real object knows when to raise if they change."""
        changes = self.changes

        def is_unchanged() -> bool:
            self.require(self.changes == changes)
            return True

        return is_unchanged
