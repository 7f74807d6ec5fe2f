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
        name = f"loop{loop.label}.{what}"
        if name not in self.made:
            decision = Decision(name, loop.at, tuple(sorted({*legal, greedy})), greedy, greedy)
            value = self.pinned.get(name, self.otherwise(decision) if self.otherwise else greedy)
            self.made[name] = decision._replace(value=value)
        # An illegal answer is reported once all the questions are known.
        value = self.made[name].value
        return value if value in legal else greedy
