"""The statement that runs on a device."""

from dataclasses import dataclass
from typing import NamedTuple

from hotloop.errors import Location
from hotloop.ir.expr import Expr
from hotloop.ir.program import Allocate, Block, Call, Check, Foreign, Loop, Statement, walk
from hotloop.ir.summary import WORLD, summarize

BARRIER = Foreign("barrier")


class Share(NamedTuple):
    """One of several devices' part of a grid: its number, and a view of all that it touches in some memories."""

    number: int
    views: tuple[Expr, ...]


@dataclass(slots=True, eq=False)
class Grid(Loop):
    """A loop over work groups. Its body allocates their shared arrays, and ends with a loop over one group's threads.

    Each thread runs the body of that loop once. They all run side by side, and wait for each other at barriers.
    """

    # The memories that threads combine into at the same time.
    atomic: frozenset[Expr] = frozenset()
    # Memories that are not read, each with the number of its bytes that are sure to be written.
    filled: tuple[tuple[Expr, Expr], ...] = ()
    remarks: tuple[str, ...] = ()
    share: Share | None = None

    @property
    def shared(self) -> list[Allocate]:
        return [each for each in self.body.statements if isinstance(each, Allocate)]

    @property
    def threads(self) -> Loop:
        threads = self.body.statements[-1]
        assert isinstance(threads, Loop)
        return threads

    @property
    def memories(self) -> list[Expr]:
        """Those of the host program that it reads or writes."""
        return [each for each in summarize(self).accesses if each is not WORLD]


def barrier(at: Location) -> Statement:
    return Call(at, BARRIER, (), ())


def has_checks(statement: Statement) -> bool:
    return any(isinstance(each, Check) for each in walk(Block((statement,))))
