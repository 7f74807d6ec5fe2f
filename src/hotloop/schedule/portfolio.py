"""Choosing which of a search's states to time, given that the cost model errs.

The best few by the model are nearly one schedule, and the search has steered them to where the
model flatters. So errors are drawn at random, alike for states that make like changes, and each
finalist is the state that most improves the best of those before it.
"""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from hotloop.schedule.beam import State, distinct

# In logarithms of time: the share of a predicted gain that comes true, what changing all the decisions of a kind
# loses on average, and how far the error of that spreads.
_TRUST, _LOSS, _SPREAD = 0.5, 0.02, 0.05
# The user's calls wait for each finalist, so none may be predicted slower than this.
_SLOWEST = 1.25
_DRAWS = 256


def finalists(greedy: State, states: Iterable[State], count: int) -> list[State]:
    """Return up to `count` states to time beside the greedy one, the most promising first."""
    ranked = distinct([greedy, *sorted(states, key=lambda each: each.score)])[1:]
    rivals = [each for each in ranked if each.seconds < _SLOWEST * greedy.seconds]
    changes = [_changes(each) for each in rivals]
    names = sorted({name for each in changes for name in each})
    amounts = np.reshape([[each[name] for name in names] for each in changes], (len(rivals), len(names)))
    predicted = np.log([each.seconds / greedy.seconds for each in rivals])
    expected = np.maximum(predicted, _TRUST * predicted) + _LOSS / 2 * amounts.sum(axis=1)
    times = expected[:, None] + amounts @ np.random.default_rng(0).normal(
        0, _SPREAD / math.sqrt(2), (len(names), _DRAWS)
    )
    best, chosen = np.zeros(_DRAWS), list[int]()
    for _ in range(min(count, len(rivals))):
        outlook = np.minimum(times, best).mean(axis=1)
        outlook[chosen] = np.inf
        chosen.append(int(outlook.argmin()))
        best = np.minimum(best, times[chosen[-1]])
    return [rivals[each] for each in chosen]


def _changes(state: State) -> Counter[str]:
    """Return the share of each kind of decision that has moved in each direction, and that has each new value."""
    totals, shares = Counter(each.kind for each in state.decisions.values()), Counter[str]()
    for each in state.decisions.values():
        if each.value != each.greedy:
            for name in (f"{each.kind} {'+' if each.value > each.greedy else '-'}", f"{each.kind} = {each.value}"):
                shares[name] += 1 / totals[each.kind]  # type: ignore[assignment]
    return shares
