"""Deciding from noisy times whether one of several rivals is really faster than the code that serves."""

import statistics

ROUNDS = 11
# A rival must win all the rounds but these. One that is no faster does so about once in thirty contests.
_MOST_LOSSES = 2
# As shares of the incumbent's time: what counts as winning a round, and what the winner must reach in the median.
_WINS, _CLEARLY = 0.995, 0.97
# A rival leaves at once if it has never been within this factor. After a few rounds only the best few go on.
_HOPELESS, _CULLING_ROUND, _MOST_KEPT = 1.6, 4, 2
# A turn has calls until they add up to so many seconds, or are so many.
_TURN_SECONDS, _TURN_CALLS = 0.002, 25


class Contest:
    """The contestants take turns, so that a slow spell hits them all. Number 0 is the incumbent.

    Call contestant `current`, and `record` its time, until there is a `winner`. Fewer `rounds` allow one loss.
    """

    def __init__(self, rivals: int, rounds: int | None = None, *, keeps_all: bool = False) -> None:
        self.rounds, self.keeps_all, self.turns = rounds or ROUNDS, keeps_all, 0
        self.ratios: dict[int, list[float]] = {number: [] for number in range(1, rivals + 1)}
        self.winner: int | None = None if rivals else 0
        self._rounds, self._calls, self._times = 0, list[float](), dict[int, float]()

    @property
    def current(self) -> int:
        # The order turns, so that none always follows the same other.
        numbers = [0, *self.ratios]
        return numbers[(self._rounds + len(self._times)) % len(numbers)]

    @property
    def gain(self) -> float:
        """How many times as fast the winner is."""
        return 1 / statistics.median(self.ratios[self.winner]) if self.winner else 1.0

    def record(self, seconds: float) -> None:
        self._calls.append(seconds)
        if sum(self._calls) >= _TURN_SECONDS or len(self._calls) == _TURN_CALLS:
            self._times[self.current], self._calls = statistics.median(self._calls), []
            self.turns += 1
            if len(self._times) > len(self.ratios):
                self._end_round()

    def _end_round(self) -> None:
        for number, ratios in self.ratios.items():
            ratios.append(self._times[number] / max(self._times[0], 1e-9))
        self._rounds, self._times = self._rounds + 1, {}
        most_losses = _MOST_LOSSES if self.rounds >= ROUNDS else 1
        hopeful = (number for number, x in self.ratios.items() if self.keeps_all or _has_hope(x, most_losses))
        medians = {number: statistics.median(self.ratios[number]) for number in hopeful}
        ranked = sorted(medians, key=medians.__getitem__)
        self.ratios = {
            x: self.ratios[x] for x in sorted(ranked[: _MOST_KEPT if self._rounds >= _CULLING_ROUND else None])
        }
        if not ranked or self._rounds == self.rounds:
            self.winner = ranked[0] if ranked and medians[ranked[0]] < _CLEARLY else 0


def _has_hope(ratios: list[float], most_losses: int) -> bool:
    # The first round alone says little, since the code and its scratch memory are cold.
    return sum(each > _WINS for each in ratios) <= most_losses and (len(ratios) < 2 or min(ratios) < _HOPELESS)
