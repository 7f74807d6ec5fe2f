"""Transfer tuning: each loop nest borrows the decisions of its nearest neighbours in the database."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hotloop.cache.tunings import LEVELS, Hardware, TunedNest, Tuning
from hotloop.ir.program import Program
from hotloop.runtime.advice import carried_over
from hotloop.schedule.advice import sizes_in
from hotloop.schedule.choices import Decision, wanting
from hotloop.schedule.nests import NormalNest, digest_of, distance, nests_of, owner_of

# A nest that is further away lends nothing. Within `_CLOSE`, a record of the same program lends its whole schedule.
FARTHEST, _CLOSE = 4.0, 1.0
# The nests that are asked, and the schedules that are timed.
_NEIGHBOURS, LOANS = 8, 3


class Subject(NamedTuple):
    """A call's program as the database knows it."""

    hardware: Hardware
    program: str
    sizes: list[int]
    nests: list[NormalNest]

    @classmethod
    def of(cls, program: Program, hardware: Hardware, pinned: object = None) -> "Subject":
        sizes = [int(program.assumptions.example(each)) for each in sizes_in(program)]
        return cls(hardware, digest_of(program, pinned), sizes, nests_of(program, hardware.threads))

    def by_nest(self, decisions: Iterable[Decision]) -> list[list[Decision]]:
        owned = [(owner_of(each, self.nests), each) for each in decisions]
        return [[each for owner, each in owned if owner == k] for k in range(len(self.nests))]

    def described(self, decisions: Iterable[Decision], distances: Sequence[float | None]) -> list[TunedNest]:
        """Return what a schedule has to lend: each change that at least half of a nest's like decisions made."""
        described = []
        for nest, own, far in zip(self.nests, self.by_nest(decisions), distances, strict=True):
            asked = Counter(each.kind for each in own)
            made = Counter((each.kind, each.value) for each in own if each.value != each.greedy)
            changes = {kind: value for (kind, value), count in made.items() if 2 * count >= asked[kind]}
            described.append(TunedNest(nest.features, changes, far if made else None))
        return described


class Loan(NamedTuple):
    """For each nest, values by the names or kinds of decisions, and the distance to their lender if there are any."""

    nests: list[NormalNest]
    wanted: list[dict[str, int]]
    distances: list[float | None]

    def answer(self, decision: Decision) -> int:
        """The pass that asks has listed the legal values, and any other gives way to the greedy one."""
        owner = owner_of(decision, self.nests)
        return decision.greedy if owner is None else wanting(self.wanted[owner])(decision)


class _Offer(NamedTuple):
    distance: float
    changes: dict[str, int]
    gain: float


def loans_for(subject: Subject, greedy: Iterable[Decision], tunings: Iterable[Tuning]) -> Iterator[Loan]:
    """Yield what the records lend, the most promising first. Of several for one call, the first in `tunings` counts."""
    lenders: dict[object, Tuning] = {}
    for each in tunings:
        lenders.setdefault((each.hardware, each.program, *each.sizes), each)
    levels = [[x for x in lenders.values() if x.hardware.level_of(subject.hardware) == k] for k in range(len(LEVELS))]
    asked = subject.by_nest(greedy)
    yield from _of_same_program(subject, asked, levels)
    offers = [_offers(nest, own, subject.hardware, levels) for nest, own in zip(subject.nests, asked, strict=True)]
    for rank in range(max(map(len, offers), default=0)):
        # A nest whose offers have run out keeps its best.
        taken = [each[rank if rank < len(each) else 0] if each else None for each in offers]
        yield Loan(subject.nests, [x.changes if x else {} for x in taken], [x and x.distance for x in taken])


def _applies(wanted: dict[str, int], asked: list[Decision]) -> bool:
    return any(wanting(wanted)(each) != each.greedy for each in asked)


def _of_same_program(subject: Subject, asked: list[list[Decision]], levels: list[list[Tuning]]) -> Iterator[Loan]:
    for level in levels:
        found = [
            ([round(distance(a.features, b.features), 3) for a, b in zip(subject.nests, x.nests, strict=True)], x)
            for x in level
            if x.program == subject.program and len(x.nests) == len(subject.nests) > 0
        ]
        if found and max((nearest := min(found, key=lambda each: max(each[0])))[0]) <= _CLOSE:
            distances, tuning = nearest
            wanted = carried_over(tuning.schedule, tuning.hardware, subject.hardware)
            changed = [far if _applies(wanted, own) else None for far, own in zip(distances, asked, strict=True)]
            if any(each is not None for each in changed):
                yield Loan(subject.nests, [wanted] * len(changed), changed)
            return


def _offers(nest: NormalNest, asked: list[Decision], hardware: Hardware, levels: list[list[Tuning]]) -> list[_Offer]:
    """The nearest hardware that has a neighbour is the only one asked. What was only borrowed is not lent on."""
    for level in levels if asked else ():
        near = [
            _Offer(round(far, 3), carried_over(other.changes, tuning.hardware, hardware), tuning.gain)
            for tuning in level
            for other in tuning.nests
            if (other.distance is None or tuning.timed > LOANS + 1)
            and (far := distance(nest.features, other.features)) <= FARTHEST
        ]
        if near:
            return _ranked(sorted(near, key=lambda each: each.distance)[:_NEIGHBOURS], asked)
    return []


def _ranked(near: list[_Offer], asked: list[Decision]) -> list[_Offer]:
    """A nearer lender is more likely to be right, and one that gained more has more to give."""
    distinct: dict[tuple[int, ...], _Offer] = {}
    for offer in sorted(near, key=lambda each: each.distance - math.log(max(math.log(each.gain), 0.03)) / 2):
        if _applies(offer.changes, asked):
            distinct.setdefault(tuple(map(wanting(offer.changes), asked)), offer)
    return list(distinct.values())
