"""Bounds inference: which iterations of earlier stages the later ones need, along one axis of a group of stages."""

import functools
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import ZERO, Expr, Var, constant, from_terms, make, maximum, minimum, terms_of
from hotloop.ir.program import Loop
from hotloop.ir.stages import Unsuitable
from hotloop.ir.summary import Access, summarize
from hotloop.ir.symbolic import Assumptions

# An offset that only the inputs give is guarded to be no larger than this.
_LARGEST_OFFSET = 32


class Reach(NamedTuple):
    """Away from the edges, an index lies from `rate * counter + low` to `rate * counter + high`."""

    rate: Fraction
    low: Fraction
    high: Fraction


def reach_of(index: Expr, counter: Var, inner: set[Var], assumptions: Assumptions) -> Reach:
    """An estimate. It decides what pays, and never what is computed."""
    terms, offset = terms_of(index)
    fixed = from_terms({atom: factor for atom, factor in terms.items() if inner.isdisjoint(atom.variables)}, 0)
    if fixed is not ZERO and not (assumptions.knows(fixed) and assumptions.decide(abs(fixed) <= _LARGEST_OFFSET)):
        raise Unsuitable
    spread = 0 if fixed is ZERO else _LARGEST_OFFSET // 4
    rate, low, high = Fraction(0), Fraction(offset - spread), Fraction(offset + spread)
    for atom, factor in terms.items():
        if not inner.isdisjoint(atom.variables):
            part = _reach_of_atom(atom, counter, inner, assumptions)
            ends = sorted((part.low * factor, part.high * factor))
            rate, low, high = rate + part.rate * factor, low + ends[0], high + ends[1]
    return Reach(rate, low, high)


def _reach_of_atom(atom: Expr, counter: Var, inner: set[Var], assumptions: Assumptions) -> Reach:
    if atom is counter:
        return Reach(Fraction(1), Fraction(0), Fraction(0))
    if isinstance(atom, Var) and atom.low is not None and atom.high is not None:
        low, high = (reach_of(bound, counter, inner, assumptions) for bound in (atom.low, atom.high))
        if low.rate == high.rate:
            return Reach(low.rate, low.low, high.high)
    if atom.op is ops.FLOOR_DIVIDE and atom.operands[1].is_constant and (divisor := atom.operands[1].value) > 0:
        part = reach_of(atom.operands[0], counter, inner, assumptions)
        return Reach(part.rate / divisor, part.low / divisor - 1, part.high / divisor)
    if atom.op in (ops.MINIMUM, ops.MAXIMUM):
        # The other operand of a clamp or a reflection matters only at an edge.
        rising = [each for each in atom.operands if _rises(each, counter)]
        if len(rising) == 1:
            return reach_of(rising[0], counter, inner, assumptions)
    raise Unsuitable


def _rises(index: Expr, counter: Var) -> bool:
    return any(factor > 0 and counter in atom.variables for atom, factor in terms_of(index)[0].items())


def extreme(index: Expr, ranges: dict[Var, tuple[Expr, Expr]], inner: set[Var], *, upper: bool) -> Expr:
    """Return a true bound of `index`, given inclusive `ranges` for some of the `inner` variables."""
    if inner.isdisjoint(index.variables):
        return index
    if isinstance(index, Var):
        if index in ranges:
            return ranges[index][upper]
        if (bound := index.high if upper else index.low) is not None:
            return extreme(bound, ranges, inner, upper=upper)
    elif index.op is ops.SUM:
        terms, offset = terms_of(index)
        parts = [extreme(atom, ranges, inner, upper=upper == (factor > 0)) * factor for atom, factor in terms.items()]
        return sum(parts, constant(offset))
    elif index.op in (ops.MINIMUM, ops.MAXIMUM) or (
        index.op is ops.FLOOR_DIVIDE and index.operands[1].is_constant and index.operands[1].value > 0
    ):
        moving = [each for each in index.operands if not inner.isdisjoint(each.variables)]
        # Leaving out a clamp that can only tighten the bound costs a few elements, and saves much arithmetic.
        operands = moving if index.op is (ops.MINIMUM if upper else ops.MAXIMUM) else index.operands
        parts = [extreme(each, ranges, inner, upper=upper) for each in operands]
        return parts[0] if len(parts) == 1 else make(index.op, *parts)
    raise Unsuitable


def hull(values: Iterable[Expr], *, upper: bool) -> Expr:
    """Return the greatest or the least. Of those that differ by a constant, only one is computed."""
    offsets, op = dict[Expr, int](), ops.MAXIMUM if upper else ops.MINIMUM
    for terms, offset in (terms_of(x) for value in values for x in (value.operands if value.op is op else (value,))):
        base = from_terms(terms, 0)
        offsets[base] = (max if upper else min)(offset, offsets.get(base, offset))
    return functools.reduce(maximum if upper else minimum, [base + offset for base, offset in offsets.items()])


def line_of(index: Expr, counter: Var, inner: set[Var]) -> tuple[int, Expr]:
    """Return a and b, where the index is a * counter + b and a is above zero."""
    rate = terms_of(index)[0].get(counter, 0)
    offset = index - counter * rate
    if rate <= 0 or not inner.isdisjoint(offset.variables):
        raise Unsuitable
    return rate, offset


class _Demand(NamedTuple):
    """Stage `later` touches `index`, which an earlier stage touches in iteration (index - offset) / rate."""

    later: int
    index: Expr  # type: ignore[assignment]
    rate: int
    offset: Expr


class Axis:
    """One loop of each stage, and the axis of each private memory that those loops move along.

    A *sink* is a stage that no other needs. Each earlier stage runs every iteration that touches an
    element which a later one touches, unless both only read it.
    """

    def __init__(
        self, stages: Sequence[Loop], loops: Sequence[Loop], private: Sequence[Expr], assumptions: Assumptions
    ) -> None:
        self.loops, self.inner = loops, [summarize(stage).inner for stage in stages]
        self.counts = [maximum(loop.count, 0) for loop in loops]
        self.axes: dict[Expr, int] = {}
        self.touches: dict[Expr, list[tuple[int, Expr]]] = {}
        self.demands: list[dict[_Demand, None]] = [{} for _ in stages]
        accesses: dict[Expr, list[tuple[int, Access]]] = {memory: [] for memory in private}
        for number, stage in enumerate(stages):
            for memory, group in summarize(stage).accesses.items():
                accesses.get(memory, []).extend((number, access) for access in group)
        for memory, found in accesses.items():
            self._add(memory, found)
        self.reaches = {
            (number, index): reach_of(index, loops[number].counter, self.inner[number], assumptions)
            for touches in self.touches.values()
            for number, index in touches
        }
        self.spans = self._estimate()

    def _add(self, memory: Expr, accesses: list[tuple[int, Access]]) -> None:
        first, model = accesses[0]
        moving = [axis for axis, i in enumerate(model.index) if self.loops[first].counter in i.variables]
        if len(moving) != 1:
            raise Unsuitable
        axis = self.axes[memory] = moving[0]
        touches = dict.fromkeys((number, access.index[axis], access.writes) for number, access in accesses)
        self.touches[memory] = list(dict.fromkeys((number, index) for number, index, _ in touches))
        for earlier, own, writes in touches:
            for later, index, overwrites in touches:
                if earlier < later and (writes or overwrites):
                    line = line_of(own, self.loops[earlier].counter, self.inner[earlier])
                    self.demands[earlier][_Demand(later, index, *line)] = None

    def _estimate(self) -> list[Reach]:
        """Return the iterations of each stage that one iteration of the sinks needs."""
        spans = [Reach(Fraction(1), Fraction(0), Fraction(0))] * len(self.loops)
        for number in reversed(range(len(spans))):
            parts = []
            for later, index, rate, offset in self.demands[number]:
                span, reach, shift = spans[later], self.reaches[later, index], terms_of(offset)[1]
                ends = (reach.rate * span.low + reach.low - shift, reach.rate * span.high + reach.high - shift)
                parts.append(Reach(reach.rate * span.rate / rate, ends[0] / rate, ends[1] / rate))
            if parts:
                if parts[0].rate <= 0 or any(part.rate != parts[0].rate for part in parts):
                    raise Unsuitable
                spans[number] = Reach(parts[0].rate, min(x.low for x in parts), max(x.high for x in parts))
        return spans

    @property
    def halo(self) -> float:
        """The iterations of the sinks that a tile needs beyond its own, at the most."""
        return float(max((span.high - span.low) / span.rate for span in self.spans))

    def rate_of(self, memory: Expr) -> float:
        number, index = self.touches[memory][0]
        return float(self.spans[number].rate * self.reaches[number, index].rate)

    def window_of(self, memory: Expr) -> float:
        """Estimate the distance from the oldest element still needed to the newest one written."""
        ends = [
            self.spans[number].high * self.reaches[number, index].rate + end
            for number, index in self.touches[memory]
            for end in self.reaches[number, index][1:]
        ]
        return float(max(ends) - min(ends))

    @property
    def extent(self) -> Expr:
        sinks = (count for count, demands in zip(self.counts, self.demands, strict=True) if not demands)
        return hull(sinks, upper=True)

    def bound(self, number: int, index: Expr, start: Expr, stop: Expr, *, upper: bool) -> Expr:
        return extreme(index, {self.loops[number].counter: (start, stop - 1)}, self.inner[number], upper=upper)

    def _needed(self, number: int, starts: Sequence[Expr], stops: Sequence[Expr], *, upper: bool) -> Expr:
        values = []
        for later, index, rate, offset in self.demands[number]:
            element = self.bound(later, index, starts[later], stops[later], upper=upper) - offset
            values.append(element // rate + 1 if upper else (element + (rate - 1)) // rate)
        return hull(values, upper=upper)

    def starts_for(self, start: Expr) -> list[Expr]:
        """Return where each stage must start, if the sinks start at `start`."""
        starts = [start] * len(self.loops)
        for number in reversed(range(len(starts))):
            if self.demands[number]:
                starts[number] = maximum(self._needed(number, starts, self.counts, upper=False), 0)
        return starts

    def stops_for(self, starts: Sequence[Expr], stop: Expr) -> list[Expr]:
        """Return how far each stage must get, if the sinks get as far as `stop`. None is before its start."""
        stops = [stop] * len(self.loops)
        for number in reversed(range(len(stops))):
            wanted = self._needed(number, starts, stops, upper=True) if self.demands[number] else stop
            stops[number] = maximum(minimum(wanted, self.counts[number]), starts[number])
        return stops

    def touched(self, memory: Expr, starts: Sequence[Expr], stops: Sequence[Expr], *, upper: bool) -> Expr:
        """Return the first or last element of a private memory that those iterations may touch."""
        touches = self.touches[memory]
        return hull((self.bound(k, index, starts[k], stops[k], upper=upper) for k, index in touches), upper=upper)
