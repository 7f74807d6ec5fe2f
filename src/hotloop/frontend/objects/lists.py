"""Lists of numbers, or of tuples of them, that are kept in arrays so that they can grow in native code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch
from hotloop.frontend.lessons import Level, Site
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects.columns import admit, allocate, as_items, can_pack, first_rows, is_too_wide, load, store
from hotloop.frontend.objects.forms import ITEM, Form, Forms, forms_of, held
from hotloop.frontend.values import (
    Array,
    Mutable,
    Object,
    Value,
    number,
)
from hotloop.ir import ops
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, make, maximum


def _as_list(forms: Forms, count: int, *columns: np.ndarray[Any, Any]) -> list[Any]:
    if columns and columns[0].ndim > 1:
        return [_as_list(forms, columns[0].shape[1], *rows) for rows in zip(*columns, strict=True)]
    return as_items(forms, count, iter(columns))


class Packed(Object, Mutable):
    """Each column has room for `capacity` items, of which the first `length` count."""

    stands_for, roomier = list, Level.LIVE
    forms: Forms
    length: Expr
    capacity: Expr
    columns: tuple[Array, ...]
    # Whether it has memory of its own although it is frozen.
    is_new = False

    @classmethod
    def empty(cls, site: Site) -> Packed:
        new, forms = cls().born(site), held(site, ITEM)
        new.restore(forms, (ZERO, ZERO, *allocate(forms, ZERO)))
        return new

    @classmethod
    def of(cls, site: Site, kind: type, column: Array) -> Packed:
        new = cls().born(site)
        new.restore((Form("number", kind),), (column.shape[0], column.shape[0], column))
        return new

    @property
    def layout(self) -> Hashable:
        return self.forms

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.length, self.capacity, *self.columns

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        self.forms, self.length, self.capacity = layout, parts[0], parts[1]
        # A loop or a branch would otherwise carry each column's own copy of the capacity.
        self.columns = tuple(x.restrided((self.capacity, *x.shape[1:]), x.strides, x.order) for x in parts[2:])

    def used(self, column: Array) -> Array:
        return first_rows(column, self.length)

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return functools.partial(_as_list, self.forms), (number(int, self.length), *map(self.used, self.columns))

    def as_array(self) -> Value:
        """Return what `np.array` would, or None if the items are not all numbers of one type."""
        if not self.forms:
            return stages.allocate(np.dtype(float), [ZERO])
        if len(self.forms) > 1 or self.forms[0].what != "number":
            return None
        column = self.used(self.columns[0])
        is_typed = TRUE if column.dtype == float else current().settle(self.length > 0)
        return branch(is_typed, lambda: stages.copy(column), lambda: stages.allocate(np.dtype(float), [ZERO]))

    def position(self, index: Expr, message: str = "list index out of range") -> Expr:
        # A loop that pops too often may be run ahead of its error, where the length is below zero.
        current().check(make(ops.WITHIN, index, maximum(self.length, 0)), IndexError, message)
        return index if current().proves(index >= 0) else make(ops.WRAP, index, self.length)

    def read(self, position: Expr) -> Value:
        if not self.forms:
            current().fail(IndexError("list index out of range"))
        return load(self.forms, self.columns, position)

    def write(self, position: Expr, value: Value) -> None:
        forms, lessons = forms_of(value), current().lessons
        if self.may_be_callers or not self.can_hold(forms) or is_too_wide(value):
            lessons.require(self.sites, Level.LIVE)
            refuse("this list cannot be changed here", "make a copy of it first")
        admit(self.sites, {ITEM: forms})
        self.store(position, value)

    def can_hold(self, forms: Forms) -> bool:
        return can_pack(forms)

    def store(self, position: Expr, value: Value) -> None:
        store(self.forms, self.columns, position, value)

    def resize(self, length: Expr) -> None:
        self.change(self.forms, (length, self.capacity, *self.columns))

    def grow(self, count: Expr) -> Expr:
        """Add `count` items with undefined contents, and return the position of the first."""
        start, needed = self.length, self.length + count

        def move() -> None:
            # Doubling makes many appends cheap.
            capacity = needed if start is ZERO and count is not ONE else maximum(2 * needed, 16)
            columns = [stages.allocate(column.dtype, [capacity]) for column in self.columns]
            for new, old in zip(columns, self.columns, strict=True):
                stages.assign(self.used(new), self.used(old))
            self.change(self.forms, (start, capacity, *columns))

        branch(TRUE if self.capacity is ZERO else needed > self.capacity, move, lambda: None)
        self.resize(needed)
        return start

    def shift(self, start: Expr, count: Expr, step: int) -> None:
        """Move `count` items, from `start` on, by one place."""
        with stages.each(count, independent=False) as k:
            source = start + (k if step < 0 else count - 1 - k)
            for column in self.columns:
                column.write([source + step], column.read([source]))


class Table(Packed):
    """A list of lists that are all of one shape, and that nothing else holds. Only their numbers can change.

    Its columns have an axis for each level. `row` is a model of its items.
    """

    row: Packed

    @classmethod
    def of_rows(cls, site: Site, count: Expr, row: Packed) -> Table:
        # Any other change makes the rows real lists, and so this too.
        new = cls().born(*row.sites, site)
        shape = count, row.length, *row.columns[0].shape[1:]
        columns = [stages.allocate(column.dtype, shape) for column in row.columns]
        new.row = row
        new.restore((row.forms,), (count, count, *columns))
        new.frozen = new.is_new = True
        return new

    @property
    def layout(self) -> Hashable:
        return self.forms, self.row.sites, self.row.layout

    def blank(self) -> Self:
        new = type(self)()
        new.row = self.row
        return new

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        super().restore(layout[0], parts)

    def as_array(self) -> Value:
        # An empty list has no rows to give the array its other axes.
        has_rows = current().settle(self.columns[0].size > 0) is TRUE
        is_plain = len(self.forms) == 1 and self.forms[0].what == "number"
        return stages.copy(self.columns[0]) if has_rows and is_plain else None

    def read(self, position: Expr) -> Packed:
        row, columns = self.row.blank().born(*self.row.sites), [each[number(int, position)] for each in self.columns]
        row.restore(self.row.layout, (columns[0].shape[0], columns[0].shape[0], *columns))
        row.frozen = True
        return row

    def fill(self, position: Expr, row: Packed) -> None:
        for target, column in zip(self.read(position).columns, row.columns, strict=True):
            stages.assign(target, row.used(column))

    def write(self, position: Expr, value: Value) -> None:
        self.outgrow(Level.LIVE)
