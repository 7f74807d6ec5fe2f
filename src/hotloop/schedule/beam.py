"""Beam search over the decisions of a schedule, judged by the cost model.

A state holds the decisions made so far, and leaves the others greedy, so each can be arranged and
given a time. The passes go from coarse to fine: first the decisions that shape the tiles, for all
stages at once and then stage by stage, and then in the same way those that shape the registers.

The effort is counted in statements arranged, as if the memo caches were on. So the result depends
neither on them nor on the clock.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from hotloop.ir.program import Program
from hotloop.ir.schedule import Machine
from hotloop.ir.summary import summarize
from hotloop.schedule.arrange import Arranger
from hotloop.schedule.choices import Choices, Decision, wanting
from hotloop.schedule.features import Extractor
from hotloop.schedule.greedy import plan_loops
from hotloop.schedule.memo import Memo
from hotloop.schedule.model import Prediction

WIDTH, EFFORT = 3, 11_000
# For each pass: whether its decisions are coarse, whether it goes stage by stage, and its share of the effort left.
_PASSES = ((True, False, 0.4), (True, True, 0.25), (False, False, 0.35), (False, True, 1.0))
# Beside its statements, a state costs as much as this many. Of a statement's cost, these shares go to finding it in
# the caches, and to the coarse step.
_OVERHEAD, _CACHED, _COARSE = 12, 0.02, 0.25
# A change must be predicted to gain this share of the time.
_DOUBT = 0.005


class State(NamedTuple):
    """`wanted` has values by the name of a decision, or by its kind. `coarse` names those that shape the tiles."""

    wanted: Mapping[str, int]
    decisions: Mapping[str, Decision]
    coarse: frozenset[str]
    seconds: float
    size: int

    @property
    def schedule(self) -> dict[str, int]:
        return {name: each.value for name, each in self.decisions.items()}

    @property
    def changes(self) -> frozenset[tuple[str, int]]:
        return frozenset((each.kind, each.value) for each in self.decisions.values() if each.value != each.greedy)

    @property
    def effort(self) -> int:
        """Each decision stands for the bounds and the loops of a stage, which are work too."""
        return self.size + 3 * len(self.decisions)

    @property
    def score(self) -> float:
        return self.seconds * (1 + _DOUBT * len(self.changes))


def choices_for(wanted: Mapping[str, int]) -> Choices:
    return Choices(otherwise=wanting(wanted))


class Search:
    """The schedules of a program whose numerics are frozen, for the sizes in its assumptions.

    `tilings` remembers what each stage was turned into, and `features` the parts of a nest that were measured.
    """

    def __init__(
        self,
        program: Program,
        machine: Machine,
        threads: int,
        pinned: Mapping[str, int] | None = None,
        *,
        tilings: Memo | None = None,
        features: Memo | None = None,
    ) -> None:
        self.machine, self.pinned = machine, dict(pinned or {})
        self.tilings, self.features = tilings or Memo(), features or Memo()
        self.arranger = Arranger(program, machine)
        self.extractor = Extractor(machine, program.assumptions.examples, threads, self.features)
        self.states: dict[frozenset[tuple[str, int]], State] = {}
        # For each set of coarse decisions, the fine ones that have been arranged with it.
        self.arranged: dict[frozenset[tuple[str, int]], set[tuple[str, int]]] = {}
        self.greedy = self.state_of(self.pinned)
        self.beam = [self.greedy]

    def state_of(self, wanted: Mapping[str, int], answer: Callable[[Decision], int] | None = None) -> State:
        choices = Choices(otherwise=answer or wanting(wanted), tilings=self.tilings)
        tiled = self.arranger.for_caches(choices)
        coarse = frozenset(choices.made)
        body = self.arranger.for_registers(tiled, choices).body
        seconds = Prediction(self.extractor, body, plan_loops(body, self.machine, choices)).seconds
        size = sum(summarize(each).size for each in body.statements)
        state = State(wanted, choices.made, coarse, float(f"{seconds:.5g}"), size)
        self.arranged.setdefault(_among(state.schedule, coarse), set()).update(state.schedule.items())
        return self.states.setdefault(frozenset(state.schedule.items()), state)

    def run(self, effort: float = EFFORT, width: int = WIDTH, deadline: float = math.inf) -> State:
        """Return the best state. `deadline` is by `time.monotonic`."""
        best = None
        # A later decision may have changed what is best for an earlier one.
        while best is not self.beam[0]:
            best = self.beam[0]
            for coarse, by_stage, share in _PASSES:
                effort -= self._pass(self._moves(coarse, by_stage), share * effort, width, deadline)
        return self.beam[0]

    def _moves(self, coarse: bool, by_stage: bool) -> dict[str, list[Decision]]:
        """Return the decisions to move together, by their kind or by the name of the only one."""
        best, kinds = self.beam[0], dict[str, list[Decision]]()
        for name, each in best.decisions.items():
            if (name in best.coarse) == coarse and len(each.legal) > 1 and name not in self.pinned:
                kinds.setdefault(each.kind, []).append(each)
        if not by_stage:
            return kinds
        return {
            name: [x] for name, x in best.decisions.items() if len(group := kinds.get(x.kind, ())) > 1 and x in group
        }

    def _pass(self, moves: dict[str, list[Decision]], effort: float, width: int, deadline: float) -> float:
        """Return the effort spent. Each move gets a share by its number of values, and hands on what it leaves."""
        values, spent, allowed = sum(len(group[0].legal) - 1 for group in moves.values()), 0.0, 0.0
        for key, group in moves.items():
            allowed += effort * (len(group[0].legal) - 1) / values
            found = list(self.beam)
            for parent, moved in self._children(key):
                share = self._new_share(parent, parent.schedule | moved)
                if spent + share * parent.effort <= allowed and time.monotonic() < deadline:
                    found.append(self.state_of({**parent.wanted, **moved}))
                    spent += _OVERHEAD + share * max(parent.effort, found[-1].effort)
            self.beam = distinct(sorted(found, key=lambda each: each.score))[:width]
        return spent

    def _new_share(self, parent: State, schedule: dict[str, int]) -> float:
        """Return how much of the work on a child the caches would not save."""
        known = self.arranged.get(_among(schedule, parent.coarse))
        if known is None:
            return 1
        new = sum(each not in known for each in schedule.items() if each[0] in parent.decisions)
        stages = max(sum(each.kind == "vectors" for each in parent.decisions.values()), 1)
        return _CACHED + (1 - _COARSE) * min(new / stages, 1)

    def _children(self, key: str) -> Iterator[tuple[State, dict[str, int]]]:
        """Yield each parent with the values that a move gives it. The best parent and the least change go first."""
        options = []
        # Small changes of the greedy schedule are worth timing wherever the beam has gone.
        for rank, parent in enumerate(self.beam if "." in key else distinct([self.beam[0], self.greedy, *self.beam])):
            group = [x for name, x in parent.decisions.items() if key in (name, x.kind) and name not in self.pinned]
            legal = sorted({value for each in group for value in each.legal})
            for place, value in enumerate(legal):
                moved = {each.name: value for each in group if value in each.legal}
                if frozenset((parent.schedule | moved).items()) not in self.states:
                    distance = abs(place - legal.index(group[-1].value))
                    options.append((distance + 2 * rank, parent, moved | {key: value}))
        for _, parent, moved in sorted(options, key=lambda each: each[0]):
            yield parent, moved


def _among(schedule: Mapping[str, int], names: frozenset[str]) -> frozenset[tuple[str, int]]:
    return frozenset((name, schedule[name]) for name in names)


def distinct(states: list[State]) -> list[State]:
    """States with the same time differ only in what does not matter at these sizes. The first of them stays."""
    firsts: dict[float, State] = {}
    for each in states:
        firsts.setdefault(each.seconds, each)
    return list(firsts.values())
