"""What memory is known to hold, at one point in a walk through a program."""

from collections.abc import Container, Iterable
from typing import Generic, TypeVar

from hotloop.ir.aliases import role
from hotloop.ir.expr import Expr
from hotloop.ir.program import memory_of

Cell = tuple[Expr, tuple[Expr, ...]]
T = TypeVar("T")


def plainly_distinct(a: Cell, b: Cell) -> bool:
    """Whether two elements of one buffer differ by a constant on some axis."""
    if a[0] is not b[0] or role(memory_of(a[0])) == "shared":
        return False
    return any(i is not j and (i - j).is_constant for i, j in zip(a[1], b[1], strict=True))


def _group(memory: Expr) -> Expr | None:
    return memory if role(memory) in ("fresh", "argument") else None


class CellMap(Generic[T]):
    """Facts about elements. Those of memories that may overlap others share the group None.

    The `private` memories are never handed on as values, so nothing but their own name reaches them.
    """

    MOST_PER_MEMORY = 64

    def __init__(self, private: Container[Expr | None]) -> None:
        self.private = private
        self.groups: dict[Expr | None, dict[Cell, T]] = {}

    def copy(self) -> "CellMap[T]":
        other = CellMap[T](self.private)
        other.groups = dict(self.groups)
        return other

    def get(self, cell: Cell) -> T | None:
        return self.groups.get(_group(memory_of(cell[0])), {}).get(cell)

    def set(self, cell: Cell, fact: T) -> None:
        group = _group(memory_of(cell[0]))
        known = self.groups.get(group, {})
        # A new dict, since copies share the old one.
        self.groups[group] = {**known, cell: fact} if len(known) < self.MOST_PER_MEMORY else {cell: fact}

    def forget_overlapping(self, cell: Cell) -> None:
        memory = memory_of(cell[0])
        kept = {key: fact for key, fact in self.groups.get(_group(memory), {}).items() if plainly_distinct(key, cell)}
        self.forget([memory])
        self.groups[_group(memory)] = kept

    def forget(self, memories: Iterable[Expr]) -> None:
        for memory in memories:
            if _group(memory) is None:
                self.groups = {key: facts for key, facts in self.groups.items() if key in self.private}
            self.groups.pop(memory, None)
            self.groups.pop(None, None)
