"""The cost model: a loop nest's time is a weighted sum of its features. `tools/fit_cost_model.py` fits it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hotloop.ir.program import Block, Loop
from hotloop.ir.schedule import LoopPlan
from hotloop.schedule.features import FEATURES, IN_CORE, Extractor, Nest
from hotloop.schedule.weights import CALL, NANOSECONDS

# A feature that has not been fitted yet costs nothing.
_WEIGHTS = np.array([NANOSECONDS.get(name, 0.0) for name in FEATURES])


class LoopCost(NamedTuple):
    """A loop with those inside it, over a whole call."""

    seconds: float
    operations: float
    bytes: float


class Prediction:
    """`features` has a row for each of the outermost loops, which are `nests`."""

    def __init__(self, extractor: Extractor, body: Block, plans: Mapping[Loop, LoopPlan]) -> None:
        self.place = extractor.outside()
        self.nests = extractor.nests(body, plans, self.place)
        self.features = extractor.features(self.nests)
        self._times = self.features @ _WEIGHTS * 1e-9
        self.seconds = float(self._times.sum()) + CALL * 1e-9

    def by_loop(self) -> dict[Loop, LoopCost]:
        """Share out each nest's time by the instructions of its loops. Those that never run are left out."""
        return dict(x for nest, time in zip(self.nests, self._times, strict=True) for x in _shares(nest, float(time)))


def _shares(nest: Nest, seconds: float) -> Iterator[tuple[Loop, LoopCost]]:
    yield nest.loop, LoopCost(seconds, nest.operations, nest.bytes)
    weights = _WEIGHTS[: len(IN_CORE)]
    for inner in nest.inner:
        yield from _shares(inner, seconds * nest.split * float(inner.core @ weights) / (nest.core @ weights or 1))
