"""Deques of numbers, or of tuples of them, as rings in arrays."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from hotloop.frontend.builder import current
from hotloop.frontend.control import branch
from hotloop.frontend.iteration import Series
from hotloop.frontend.lessons import Site
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects import columns
from hotloop.frontend.objects.columns import Stored, can_pack
from hotloop.frontend.objects.forms import ITEM, Forms, forms_of, held
from hotloop.frontend.values import Array, Value, alternatives_of, as_index, is_integer, number, python_type
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, ZERO, Expr, constant, make, maximum, select

_FIRST_CAPACITY = 16


class Ring(Stored):
    """`length` items from `head` on, around columns whose `capacity` is a power of two."""

    stands_for = deque
    forms: Forms
    head: Expr
    length: Expr
    capacity: Expr
    maxlen: Value
    columns: tuple[Array, ...]

    @classmethod
    def empty(cls, site: Site, maxlen: Value) -> Ring | None:
        forms, capacity = held(site, ITEM), constant(_FIRST_CAPACITY)
        is_counted = python_type(maxlen) is int and columns.is_plain(maxlen)
        if not (cls.may_serve(site) and can_pack(forms) and (is_counted or maxlen is None)):
            return None
        if is_counted:
            current().check(as_index(maxlen) >= 0, ValueError, "maxlen must be non-negative")
        new = cls().born(site)
        new.restore((forms, is_counted), (ZERO, ZERO, capacity, maxlen, *columns.allocate(forms, capacity)))
        return new

    @property
    def layout(self) -> Hashable:
        return self.forms, self.maxlen is not None

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.head, self.length, self.capacity, self.maxlen, *self.columns

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        self.forms, self.columns = layout[0], parts[4:]
        self.head, self.length, self.capacity, self.maxlen = parts[:4]

    def place(self, position: Expr) -> Expr:
        return (self.head + position) & (self.capacity - 1)

    def resize(self, head: Expr, length: Expr) -> None:
        self.change(self.layout, (head, length, *self.parts[2:]))

    def read(self, position: Expr) -> Value:
        if not self.forms:
            current().fail(IndexError("deque index out of range"))
        return columns.load(self.forms, self.columns, self.place(position))

    def write(self, position: Expr, value: Value) -> None:
        forms = forms_of(value)
        self.require(can_pack(forms) and not columns.is_too_wide(value))
        columns.admit(self.sites, {ITEM: forms})
        columns.store(self.forms, self.columns, self.place(position), value)

    def position(self, index: Value) -> Expr:
        self.require(all(is_integer(each) for _, each in alternatives_of(index)))
        current().check(
            make(ops.WITHIN, as_index(index), maximum(self.length, 0)), IndexError, "deque index out of range"
        )
        return make(ops.WRAP, as_index(index), self.length)

    def in_order(self, capacity: Expr) -> tuple[Array, ...]:
        """Return new columns that start with the first item."""
        result = columns.allocate(self.forms, capacity)
        with stages.each(self.length) as position:
            columns.write_row(result, position, columns.read_row(self.columns, self.place(position)))
        return result

    def push(self, item: Value, *, left: bool) -> None:
        def move() -> None:
            capacity = 2 * self.capacity
            self.change(self.layout, (ZERO, self.length, capacity, self.maxlen, *self.in_order(capacity)))

        branch(self.length >= self.capacity, move, lambda: None)
        self.write(constant(-1) if left else self.length, item)
        is_full = FALSE if self.maxlen is None else self.length >= as_index(self.maxlen)
        head = self.place(constant(-1)) if left else select(is_full, self.place(constant(1)), self.head)
        self.resize(head, select(is_full, self.length, self.length + 1))

    def pop(self, *, left: bool) -> Value:
        current().check(self.length > 0, IndexError, "pop from an empty deque")
        item = self.read(ZERO if left else self.length - 1)
        self.resize(self.place(constant(1)) if left else self.head, self.length - 1)
        return item

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        self.before_copy()
        arrays = (columns.first_rows(each, self.capacity) for each in self.columns)
        counts = number(int, self.head), number(int, self.length), self.maxlen
        return functools.partial(_as_deque, self.forms), (*counts, *arrays)

    def iterate(self) -> Series:
        is_unchanged = self.watch()

        def item(position: Expr) -> Value:
            is_unchanged()
            return self.read(position)

        return Series(self.length, item, deque, watches=((self, is_unchanged),))


def _as_deque(forms: Forms, head: int, length: int, maxlen: int | None, *arrays: Any) -> deque[Any]:
    rows = (each.take(range(head, head + length), mode="wrap") for each in arrays)
    return deque(columns.as_items(forms, length, rows), maxlen)


METHODS: dict[str, Callable[..., Value]] = {
    "append": lambda owner, item, /: owner.push(item, left=False),
    "appendleft": lambda owner, item, /: owner.push(item, left=True),
    "clear": lambda owner: owner.resize(owner.place(owner.length), ZERO),
    "pop": lambda owner: owner.pop(left=False),
    "popleft": lambda owner: owner.pop(left=True),
    "__getitem__": lambda owner, index: owner.read(owner.position(index)),
    "__len__": lambda owner: number(int, owner.length),
    "__setitem__": lambda owner, index, item: owner.write(owner.position(index), item),
}
