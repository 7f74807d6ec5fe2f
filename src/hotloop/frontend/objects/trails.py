"""Lists that grow inside a function that is being differentiated.

A derivative needs each item to stay in one place. So a trail never moves: it gets all its room at the start, which
`transforms/trails.py` works out once the function has been traced. Its items may be arrays of one shape, as copies.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.lessons import Level, Site
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects.columns import can_pack, column_dtypes
from hotloop.frontend.objects.forms import ITEM, Forms, held, merge
from hotloop.frontend.objects.lists import Packed
from hotloop.frontend.values import Array, DType, Value, number
from hotloop.ir.expr import ZERO, Expr, Var, all_of, constant
from hotloop.ir.program import Statement, bind, memory_of
from hotloop.ir.symbolic import LARGEST_EXTENT
from hotloop.ir.types import INDEX

FIX_THE_SIZE = "make an array of the final size first, and fill it"


@dataclass(slots=True, eq=False)
class Room:
    """The statements here are marks, which do nothing."""

    start: Statement
    capacity: Var
    columns: tuple[Array, ...] = ()
    # The statements that make the columns, once `capacity` is defined.
    allocations: list[Statement] = field(default_factory=list)
    growths: dict[Statement, Expr] = field(default_factory=dict)
    # Where an array was copied into or out of the list, with the memory that the plain function would have shared.
    copies: dict[Statement, Expr] = field(default_factory=dict)


def _mark() -> Statement:
    mark = bind(current().at, [], [])
    current().emit(mark)
    return mark


def _holds_arrays(forms: Forms) -> bool:
    return len(forms) == 1 and forms[0].what == "array"


class Trail(Packed):
    room: Room

    @classmethod
    def empty(cls, site: Site) -> Packed:
        new = cls().born(site)
        new.room = Room(_mark(), Var("capacity", INDEX, ZERO, constant(LARGEST_EXTENT)))
        new.restore((held(site, ITEM),), (ZERO,))
        current().trails.append(new.room)
        if can_pack(new.forms):
            new.make_columns(list(column_dtypes(new.forms)), ())
        return new

    def make_columns(self, dtypes: Sequence[DType], shape: Sequence[Expr]) -> None:
        with current().nested() as self.room.allocations:
            self.room.columns = tuple(stages.allocate(dtype, (self.room.capacity, *shape)) for dtype in dtypes)

    @property
    def columns(self) -> tuple[Array, ...]:  # type: ignore[override]
        if not self.room.columns and _holds_arrays(self.forms):
            refuse("a derivative cannot follow a list of arrays that is used before its first item", FIX_THE_SIZE)
        return self.room.columns

    @property
    def layout(self) -> Hashable:
        return self.forms, self.room

    @property
    def parts(self) -> tuple[Value, ...]:
        return (self.length,)

    def blank(self) -> Self:
        new = type(self)()
        new.room = self.room
        return new

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        self.forms, (self.length,) = layout[0], parts

    def resize(self, length: Expr) -> None:
        self.change(self.layout, (length,))

    def grow(self, count: Expr) -> Expr:
        start = self.length
        self.room.growths[_mark()] = count
        problem = "a derivative cannot follow a list that grows inside another derivative"
        current().refuse_unless(start + count <= self.room.capacity, problem, FIX_THE_SIZE)
        self.resize(start + count)
        return start

    def can_hold(self, forms: Forms) -> bool:
        return can_pack(merge(self.forms, forms)) or _holds_arrays(merge(self.forms, forms))

    def store(self, position: Expr, value: Value) -> None:
        if not isinstance(value, Array):
            return super().store(position, value)
        if not self.room.columns:
            self.make_columns([value.dtype], value.shape)
        row = self.columns[0][number(int, position), ...]
        same = all_of(a.equals(b) for a, b in zip(row.shape, value.shape, strict=True))
        current().refuse_unless(same, "a derivative cannot follow a list of arrays of different shapes", FIX_THE_SIZE)
        stages.assign(row, value)
        self.room.copies[_mark()] = memory_of(value.buffer)

    def read(self, position: Expr) -> Value:
        if not _holds_arrays(self.forms):
            return super().read(position)
        item = stages.copy(self.columns[0][number(int, position), ...])
        self.room.copies[_mark()] = memory_of(item.buffer)
        return item

    def shift(self, start: Expr, count: Expr, step: int) -> None:
        if _holds_arrays(self.forms):
            self.outgrow(Level.LIVE)
        super().shift(start, count, step)

    def as_array(self) -> Value:
        if not _holds_arrays(self.forms):
            return super().as_array()
        current().refuse_unless(self.length > 0, "a derivative cannot follow an empty list of arrays", FIX_THE_SIZE)
        return stages.copy(self.used(self.columns[0]))

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return (list, (self.used(self.columns[0]),)) if _holds_arrays(self.forms) else super().recipe()

    def settled(self) -> Value:
        """Return an ordinary list that can leave the function."""
        if _holds_arrays(self.forms):
            self.outgrow(Level.PINNED)
        result = Packed().born(*self.sites)
        result.restore(self.forms, (self.length, self.room.capacity, *self.columns))
        return result
