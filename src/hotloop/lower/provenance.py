"""Which region each place in the source belongs to. It is read off the traced program, so no schedule changes it."""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from hotloop.errors import Location
from hotloop.ir.program import BUILT_IN, Block, Call, Loop, Statement
from hotloop.ir.summary import level

_OWN_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Line(NamedTuple):
    file: str
    line: int

    def names(self, other: "Line") -> bool:
        """Whether this stands for `other`, with as little of its path as the user gave."""
        end = PurePath(self.file).parts
        return self.line == other.line and (not end or PurePath(other.file).parts[-len(end) :] == end)


# "source", "outermost" or "none", or the lines of loops. A line's file is the end of a path, which may be empty.
Regions = str | tuple[Line, ...]


def takes_time(statement: Statement) -> bool:
    return isinstance(statement, Loop) or (isinstance(statement, Call) and statement.target not in BUILT_IN)


def line_of(at: Location) -> Line:
    """What hotloop has written in Python counts as the user's line that called it."""
    while at.caller and at.file.startswith(_OWN_FILES):
        at = at.caller
    return Line(at.file, at.line)


class Provenance:
    """`real` has the locations that others stand in for. A region is a line, and None is outside all of them."""

    def __init__(self, traced: Block, regions: Regions, real: Mapping[Location, Location]) -> None:
        self.regions, self.real = regions, real
        self.found: dict[Location, Line | None] = {}
        # The names of the values that the loops at each place hand on.
        self.carried: dict[Location, list[str]] = {}
        self._visit(traced, None)

    def _visit(self, block: Block, around: Line | None) -> None:
        statements = list(level(block))
        has_siblings = len({line_of(each.at) for each in statements if takes_time(each)}) > 1
        for each in filter(takes_time, statements):
            starts = self._starts_region(line_of(each.at), around is None, has_siblings)
            region = self.found.setdefault(each.at, line_of(each.at) if starts else around)
            if isinstance(each, Loop):
                self.carried.setdefault(each.at, []).extend(carry.variable.name for carry in each.carries)
                self._visit(each.body, region)
        if around:
            for each in statements:
                self.found.setdefault(each.at, around)

    def _starts_region(self, line: Line, is_outermost: bool, has_siblings: bool) -> bool:
        """By source, a loop that is alone inside another is a part of that one."""
        if isinstance(self.regions, tuple):
            return any(name.names(line) for name in self.regions)
        return self.regions != "none" and (is_outermost or (has_siblings and self.regions == "source"))

    def region_of(self, at: Location) -> Line | None:
        at = self.real.get(at, at)
        if at in self.found:
            return self.found[at]
        # Such as a recursion, or a loop that a pass has made of straight-line code.
        return line_of(at) if self._starts_region(line_of(at), True, True) else None

    def regions_of_carries(self, loop: Loop) -> list[Line | None]:
        """A carry has no location, so those of a fused loop are told apart by their names."""
        places = dict.fromkeys((loop.at, *loop.fused))
        owners = [(name, at) for at in places for name in self.carried.get(self.real.get(at, at), ())]
        found = []
        for carry in loop.carries:
            position = next((k for k, (name, _) in enumerate(owners) if name == carry.variable.name), None)
            found.append(self.region_of(loop.at if position is None else owners.pop(position)[1]))
        return found
