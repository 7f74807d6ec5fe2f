"""The decisions of a schedule, as plain data.

A pass that could go several ways asks for a decision by name, and gives the legal answers and its
own. So one list of questions serves the greedy schedule, a pinned one, the search and the tests.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hotloop.errors import Location
from hotloop.ir.program import Loop


class Decision(NamedTuple):
    name: str
    at: Location
    legal: tuple[int, ...]
    greedy: int
    value: int


class Choices:
    """`pinned` holds answers by name. `otherwise` gives the rest, from a decision that holds the greedy one."""

    def __init__(
        self, pinned: Mapping[str, int] | None = None, otherwise: Callable[[Decision], int] | None = None
    ) -> None:
        self.pinned, self.otherwise = dict(pinned or {}), otherwise
        self.made: dict[str, Decision] = {}

    def pick(self, loop: Loop, what: str, legal: Sequence[int], greedy: int) -> int:
        # A label below zero is that of a loop which was copied around one of its inner ones.
        name = f"{'rows' if loop.label < 0 else 'loop'}{abs(loop.label)}.{what}"
        if name not in self.made:
            decision = Decision(name, loop.at, tuple(sorted({*legal, greedy})), greedy, greedy)
            value = self.pinned.get(name, self.otherwise(decision) if self.otherwise else greedy)
            self.made[name] = decision._replace(value=value)
        # An illegal answer is reported once all the questions are known.
        value = self.made[name].value
        return value if value in legal or value == greedy else greedy

    def require_legal(self) -> None:
        """Raise ValueError if some pinned answer was not legal, or its question was not asked."""
        for name, value in self.pinned.items():
            if name not in self.made:
                known = "; ".join(f"{each.name} in {each.legal}" for each in self.made.values()) or "none"
                raise ValueError(f"the schedule sets {name!r}, which this call does not have. It has: {known}")
            if value not in (legal := self.made[name].legal):
                raise ValueError(f"the schedule sets {name!r} to {value!r}, but the legal choices are {legal}")
