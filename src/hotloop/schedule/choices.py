"""The decisions of a schedule, as plain data.

A pass that could go several ways asks for a decision by name, and gives the legal answers and its
own. So one list of questions serves the greedy schedule, a pinned one, the search and the tests.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from hotloop.errors import Location
from hotloop.ir.program import Loop, Program
from hotloop.schedule.memo import Memo

T = TypeVar("T")


class Decision(NamedTuple):
    name: str
    at: Location
    legal: tuple[int, ...]
    greedy: int
    value: int

    @property
    def kind(self) -> str:
        """What is decided, without the loop and without the number of the array."""
        return self.name.partition(".")[2].rstrip("0123456789")


def label_of(loop: Loop) -> str:
    # A label below zero is that of a loop which was copied around one of its inner ones.
    return f"{'rows' if loop.label < 0 else 'loop'}{abs(loop.label)}"


def wanting(wanted: Mapping[str, int]) -> Callable[[Decision], int]:
    """`wanted` has values by name or by kind. Unlike a pinned value, one of these gives way where it is not legal."""

    def answer(decision: Decision) -> int:
        value = wanted.get(decision.name, wanted.get(decision.kind))
        return value if value in decision.legal else decision.greedy

    return answer


class _Fork(NamedTuple):
    """A question that some work asked. For each answer so far it has the next question, or else the result."""

    question: Decision
    answers: dict[Hashable, Any]


class Choices:
    """`pinned` holds answers by name. `otherwise` gives the rest, from a decision that holds the greedy one.

    `tilings` is shared by all the schedules that a search tries for one program.
    """

    # Whether code with these choices may still be specialized and searched.
    is_open = False
    # Whether they were measured so well that a search has nothing to add.
    is_settled = False

    def __init__(
        self,
        pinned: Mapping[str, int] | None = None,
        otherwise: Callable[[Decision], int] | None = None,
        tilings: Memo | None = None,
    ) -> None:
        self.pinned, self.otherwise = dict(pinned or {}), otherwise
        self.tilings = tilings or Memo(enabled=False)
        self.made: dict[str, Decision] = {}
        self.idle: set[str] = set()
        self._asked: list[tuple[Decision, int]] = []

    def begin(self, program: Program) -> None:
        """It is shown the program before any question about it. For a device, the host's part follows."""

    @property
    def schedule(self) -> dict[str, int]:
        return {name: each.value for name, each in self.made.items()}

    def pick(self, loop: Loop, what: str, legal: Sequence[int], greedy: int) -> int:
        return self._answer(
            Decision(f"{label_of(loop)}.{what}", loop.at, tuple(sorted({*legal, greedy})), greedy, greedy)
        )

    def _answer(self, question: Decision) -> int:
        name, _, legal, greedy, _ = question
        if name not in self.made:
            value = self.pinned.get(name, self.otherwise(question) if self.otherwise else greedy)
            self.made[name] = question if value == greedy else question._replace(value=value)
        # An illegal answer is reported once all the questions are known.
        value = self.made[name].value if self.made[name].value in legal else greedy
        self._asked.append((question, value))
        return value

    def remembering(self, key: Hashable, work: Callable[[], T]) -> T:
        """Return what `work` gives, which must depend only on `key` and on the answers that it gets."""
        memo, start = self.tilings, len(self._asked)
        found = memo.entries.get(key)
        while isinstance(found, _Fork):
            found = found.answers.get(self._answer(found.question))
        if found is not None:
            memo.hits += 1
            return found  # type: ignore[no-any-return]
        memo.misses += 1
        del self._asked[start:]
        result, table = work(), memo.entries
        if memo.enabled:
            for question, answer in self._asked[start:]:
                table, key = table.setdefault(key, _Fork(question, {})).answers, answer
            table[key] = result
        return result

    def require_legal(self, schedule: Callable[["Choices"], object]) -> None:
        """Raise ValueError if some pinned answer was not legal, or its question was not asked.

        A question that only the greedy schedule asks is let pass, since editing one answer can make others idle. So is
        one about a loop's vectors, since its lanes depend on the machine and on the release.
        `schedule` schedules the program again.
        """
        greedy = Choices()
        if not self.pinned.keys() <= self.made.keys():
            schedule(greedy)
        questions = greedy.made | self.made
        for name, value in self.pinned.items():
            if name not in questions and name in self.idle:
                continue
            if name not in questions:
                known = "; ".join(f"{each.name} in {each.legal}" for each in self.made.values()) or "none"
                raise ValueError(f"the schedule sets {name!r}, which this call does not have. It has: {known}")
            if value not in (legal := questions[name].legal):
                raise ValueError(f"the schedule sets {name!r} to {value!r}, but the legal choices are {legal}")
