"""Scatters whose results repeat, which atomic additions of floats would not.

Either each of a fixed set of workers has a copy of the target, or the terms are added as integers.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.errors import Location
from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, cast, constant, make, maximum, minimum, product, select
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Carry,
    Load,
    Loop,
    Statement,
    Store,
    counter,
    dense_strides,
    fresh_buffer,
    identity,
    make_buffer,
    memory_of,
    shape_of,
)
from hotloop.ir.rewriter import Rewriter, nest, transform
from hotloop.ir.stages import accesses_in
from hotloop.ir.summary import summarize, whole_work
from hotloop.ir.types import FLOAT64, INT64, UNSIGNED, Type
from hotloop.optimize.dead import drop_dead
from hotloop.schedule.gpu.groups import SPARE_BYTES
from hotloop.schedule.gpu.nests import Target
from hotloop.schedule.greedy import sums_floats

_ATOMIC = (ops.ADD, ops.AND, ops.OR, ops.XOR, ops.MINIMUM, ops.MAXIMUM)
# Each of a sum's two integers takes this many bits of a term, which leaves room for 2**32 terms.
_LIMB = 30
_WORD = UNSIGNED[64]


class Scatter(NamedTuple):
    buffer: Expr
    combine: ops.Op

    @property
    def size(self) -> Expr:
        return product(shape_of(self.buffer))


def scatter_into(loop: Loop, memory: Expr) -> Scatter | None:
    """Return how the loop combines into a memory, if it does so in just one way and into one view."""
    summary = summarize(loop)
    (buffer, combine), *others = {(each.buffer, each.combine) for each in summary.accesses[memory]}
    return Scatter(buffer, combine) if combine and not others and summary.inner.isdisjoint(buffer.variables) else None


def is_atomic(scatter: Scatter, target: Target) -> bool:
    type = scatter.buffer.type
    wide_enough = type.bits == 32 or (type.bits == 64 and target.device.has_wide_atomics)
    return type.is_integer and wide_enough and scatter.combine in _ATOMIC


def _over(at: Location, buffer: Expr, body: Callable[[tuple[Expr, ...]], list[Statement]]) -> tuple[Statement, ...]:
    return nest(at, shape_of(buffer), range(len(shape_of(buffer))), body).statements


def _filled(at: Location, name: str, shape: list[Expr], value: Expr) -> tuple[Expr, list[Statement]]:
    buffer = fresh_buffer(name, value.type, shape, range(len(shape)))
    fill = _over(at, buffer, lambda index: [Store(at, buffer, index, value)])
    return buffer, [Allocate(at, buffer, tuple(range(len(shape)))), *fill]


def most_copies(loop: Loop, scatters: list[Scatter], most: int) -> Expr:
    """Each copy has to be cleared and added in, which must not take longer than the loop."""
    work = whole_work(loop)
    size = sum((each.size * each.buffer.type.size for each in scatters), constant(1))
    return maximum(minimum(minimum(minimum(work // size, constant(SPARE_BYTES) // size), loop.count), most), 1)


def with_copies(
    loop: Loop, scatters: list[Scatter], worker: Expr, workers: Expr
) -> tuple[list[Statement], Loop, list[Statement]]:
    """Return what clears the copies, the loop that scatters into a worker's own, and what adds them up in order."""
    at, before, after, own = loop.at, list[Statement](), list[Statement](), dict[Any, Expr]()
    for scatter in scatters:
        # Rounded up, so that no two workers write to one cache line.
        padded = (scatter.size + 31) // 32 * 32
        copies, clear = _filled(at, "copies", [workers * padded], identity(scatter.combine, scatter.buffer.type))
        own[scatter.buffer], other = _copy(scatter, copies, worker * padded), counter("worker", workers)
        before += clear
        after += _merged(at, scatter, _copy(scatter, copies, other * padded), other, workers)
    return before, replace(loop, body=Rewriter(own).block(loop.body)), after


def _copy(scatter: Scatter, copies: Expr, start: Expr) -> Expr:
    type, shape = copies.type, shape_of(scatter.buffer)
    strides = dense_strides(type.size, shape, range(len(shape)))
    return make_buffer(type, memory_of(copies), start * type.size, shape, strides)


def _merged(at: Location, scatter: Scatter, copy: Expr, worker: Var, workers: Expr) -> tuple[Statement, ...]:
    def element(index: tuple[Expr, ...]) -> list[Statement]:
        term, total, result = (Var(name, copy.type) for name in ("term", "total", "total"))
        body = Block((Load(at, term, copy, index),), (make(scatter.combine, total, term),))
        totals = Loop(at, worker, workers, body, (Carry(total, identity(scatter.combine, copy.type), result),))
        return [totals, Store(at, scatter.buffer, index, result, scatter.combine)]

    return _over(at, copy, element)


def suits_integers(loop: Loop, scatters: list[Scatter], target: Target) -> bool:
    """Whether the loop adds floats, not too many, and can find its terms a first time without writing anything."""
    if not target.device.has_wide_atomics or any(
        x.combine is not ops.ADD or not x.buffer.type.is_float for x in scatters
    ):
        return False
    summary, buffers = summarize(loop), {each.buffer for each in scatters}
    terms, written = constant(0.0, FLOAT64), set[Expr]()
    for access, around in accesses_in(Block((loop,))):
        memory = memory_of(access.buffer)
        if access.buffer in buffers:
            count = constant(1.0, FLOAT64)
            for each in around:
                count *= cast(maximum(each.count, 0), FLOAT64)
            terms += count
        elif isinstance(access, Store):
            written.update([memory] * (memory in summary.written))
        elif memory in written or (memory in summary.written and not all(each.independent for each in around)):
            return False
    return target.expects(terms < 2.0 ** (62 - _LIMB), False)


def in_integers(loop: Loop, scatters: list[Scatter]) -> list[Statement]:
    """A first pass finds each element's largest term. The second adds the terms as multiples of 2**-59 of that."""
    at, before, loop = loop.at, list[Statement](), replace(loop, body=transform(loop.body, _in_order))
    sums = {each.buffer: _FixedPoint(at, each.buffer, before) for each in scatters}
    written = summarize(loop).written

    def measure(each: Statement) -> list[Statement]:
        if isinstance(each, Store) and memory_of(each.buffer) in written:
            return sums[each.buffer].measure(each) if each.buffer in sums else []
        return [each]

    def add(each: Statement) -> list[Statement]:
        return sums[each.buffer].add(each) if isinstance(each, Store) and each.buffer in sums else [each]

    kept = {variable for each in sums.values() for variable in memory_of(each.largest).variables}
    first = Rewriter().block(drop_dead(transform(Block((loop,)), measure), kept))
    after = [statement for buffer, each in sums.items() for statement in _over(at, buffer, each.finish)]
    return [*before, *first.statements, *transform(Block((loop,)), add).statements, *after]


def _in_order(statement: Statement) -> list[Statement]:
    """Both passes must find the very same terms, however each is scheduled."""
    return [
        replace(statement, independent=False) if isinstance(statement, Loop) and sums_floats(statement) else statement
    ]


class _FixedPoint:
    """Where the largest term is infinite or zero, the two integers count the signs instead."""

    def __init__(self, at: Location, buffer: Expr, before: list[Statement]) -> None:
        self.at, self.buffer, self.type = at, buffer, buffer.type
        self.bits, self.fraction = UNSIGNED[buffer.type.bits], 52 if buffer.type is FLOAT64 else 23
        self.infinity = 2 ** (self.type.bits - 1) - 2**self.fraction

        def cleared(name: str, type: Type) -> Expr:
            array, statements = _filled(at, name, list(shape_of(buffer)), constant(0, type))
            before.extend(statements)
            return array

        self.largest, self.high, self.low = cleared("largest", self.bits), cleared("high", INT64), cleared("low", INT64)

    def magnitude(self, term: Expr) -> Expr:
        return make(ops.BITCAST, term, type=self.bits) & (self.bits.high >> 1)

    def exponent(self, magnitude: Expr) -> Expr:
        return maximum(magnitude >> self.fraction, 1)

    def measure(self, store: Store) -> list[Statement]:
        return [Store(store.at, self.largest, store.index, self.magnitude(store.value), ops.MAXIMUM)]

    def add(self, store: Store) -> list[Statement]:
        at, term, top = store.at, store.value, Var("largest", self.bits)
        size = self.magnitude(term)
        negative, own = size.differs(make(ops.BITCAST, term, type=self.bits)), self.exponent(size)
        digits = cast(size - ((own - 1) << self.fraction), _WORD) << (2 * _LIMB - self.fraction)
        scaled = cast(((digits >> cast(self.exponent(top) - own, _WORD)) + 1) >> 1, INT64)
        counts_signs, is_top = top.equals(0) | (top >= self.infinity), size.equals(top)
        statements: list[Statement] = [Load(at, top, self.largest, store.index)]
        for array, limb, sign in ((self.high, scaled >> _LIMB, ~negative), (self.low, scaled % 2**_LIMB, negative)):
            value = select(counts_signs, cast(is_top & sign, INT64), select(negative, -limb, limb))
            statements.append(
                Branch(at, value.differs(0), Block((Store(at, array, store.index, value, ops.ADD),)), Block())
            )
        return statements

    def finish(self, index: tuple[Expr, ...]) -> list[Statement]:
        loads = [Load(self.at, Var("total", x.type), x, index) for x in (self.largest, self.high, self.low)]
        (top, high, low), type = (each.result for each in loads), self.type
        whole, rest = cast(high + (low >> _LIMB), type), cast(low % 2**_LIMB, type)
        total = make(ops.FMA, whole, constant(2.0**_LIMB, type), rest) * 2.0 ** (1 - 2 * _LIMB)
        total *= make(ops.BITCAST, self.exponent(top) << self.fraction, type=type)
        extreme = make(ops.BITCAST, top, type=type)
        undefined = (top > 0) & (high > 0) & (low > 0)
        special = select(undefined, constant(float("nan"), type), select(high > 0, extreme, -extreme))
        total = select(top.equals(0) | (top >= self.infinity), special, total)
        return [*loads, Store(self.at, self.buffer, index, total, ops.ADD)]
