"""Finding on lanes which iterations of an ordered loop do anything, and running only those.

for i:                              for strip:
    if x[i] > 0:            ->          hits = each i in the strip: the bit of (x[i] > 0)
        kept.append(x[i])               for i in hits: the same body

A processor guesses such a test no better than a coin. The body keeps its tests, which now all but always pass.
"""

from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import FALSE, TRUE, Expr, Var, all_of, cast, conjuncts, constant, make, select
from hotloop.ir.lanes import lane_stride, varying_variables
from hotloop.ir.program import Block, Branch, Carry, Check, Load, Loop, Program, Statement, counter, walk
from hotloop.ir.rewriter import Rewriter, Settler, transform, twin
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import accesses_in, only_reads, slice_for, strip_of
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions, Prover, largest
from hotloop.ir.types import BOOL, INDEX, MEMORY, UNSIGNED
from hotloop.optimize.search import change_loops

_BITS = UNSIGNED[64]
# A shorter loop has ended by the time that its first strip is sifted.
_LEAST_COUNT = 32
_MOST_STATEMENTS, _MOST_TESTS = 400, 8


def sift_iterations(program: Program) -> Program:
    def change(loop: Loop, has_lanes: bool, aliases: Aliases) -> Loop | None:
        if has_lanes or loop.independent or summarize(loop).size > _MOST_STATEMENTS:
            return None
        sieve = _Sieve(loop, aliases).block()
        return _over_hits(loop, sieve) if sieve and _is_long(loop, program.assumptions) else None

    return change_loops(program, change)


def _is_long(loop: Loop, assumptions: Assumptions) -> bool:
    most = largest(loop.count, lambda variable: variable in assumptions.inputs)
    if most is None or loop.is_unbounded:
        return False
    return Prover((), assumptions).holds(most >= _LEAST_COUNT)


class _Sieve:
    """`free` are the statements of the body that need nothing from the iterations before."""

    def __init__(self, loop: Loop, aliases: Aliases) -> None:
        self.loop, summary = loop, summarize(loop)
        self.free, self.rest, self.waiting = list[Statement](), list[Statement](), summary.inner - {loop.counter}
        for each in loop.body.statements:
            own = summarize(each)
            is_free = (only_reads(each) or isinstance(each, Check)) and not loops_of(Block((each,)))
            is_free &= self.waiting.isdisjoint(own.uses) and all(x.type is not MEMORY for x in each.defines)
            is_free &= not any(aliases.may_overlap(a, b) for a in own.accesses for b in summary.written)
            # Whatever follows a check may be safe only because of it.
            is_free &= not any(summarize(x).raises for x in self.rest)
            (self.free if is_free else self.rest).append(each)
            self.waiting = self.waiting.difference(each.defines) if is_free else self.waiting
        # The carries that only tell how the last iteration went.
        uses = [*(summarize(x).uses for x in loop.body.statements), *(x.variables for x in loop.body.yields)]
        self.unread = [
            x for x in loop.carries if all(x.variable not in each for each in (*uses, loop.proceed.variables))
        ]

    def block(self) -> Block | None:
        """Return code that yields False only for an iteration that may be left out."""
        loop, tests = self.loop, self.tests()
        if not tests:
            return None
        wanted = all_of(tests) | (loop.counter.equals(loop.count - 1) if self.unread else FALSE)
        checks = [each for each in self.free if isinstance(each, Check)]
        needed = {*checks, *slice_for(self.free, [wanted, *(each.condition for each in checks)])}
        block = Block((), (wanted,))
        for each in reversed([x for x in self.free if x in needed]):
            if isinstance(each, Check):
                # The iteration runs, and raises in its turn.
                result = Var("wanted", BOOL)
                block = Block((Branch(each.at, each.condition, block, Block((), (TRUE,)), (result,)),), (result,))
            else:
                block = Block((each, *block.statements), block.yields)
        varying = varying_variables(loop)
        strides = [lane_stride(each, loop.counter, varying) for each, _ in accesses_in(block)]
        return None if None in strides else block

    def tests(self) -> list[Expr]:
        """Return the tests of data without any of which an iteration does nothing."""
        sides = [x for each in self.rest if isinstance(each, Branch) for c in each.operands for x in (c, ~c)]
        data = {x for each in self.free for x in each.defines} & varying_variables(self.loop)
        found = dict.fromkeys(x for each in (*sides, ~self.loop.proceed) for x in conjuncts(each))
        tests = [x for x in found if self.waiting.isdisjoint(x.variables) and not data.isdisjoint(x.variables)]
        return [each for each in tests[:_MOST_TESTS] if self.is_idle_without(each)]

    def is_idle_without(self, test: Expr) -> bool:
        loop = self.loop
        settled = Settler({test: FALSE, ~test: TRUE}).block(Block(tuple(self.rest), loop.body.yields), [loop.proceed])
        body = transform(settled, lambda x: [] if isinstance(x, Check) and x.condition is TRUE else [x])
        *following, proceed = body.yields
        pairs = zip(loop.carries, following, strict=True)
        return (
            proceed is TRUE
            and all(isinstance(each, Load | Branch) and only_reads(each) for each in walk(body))
            and all(value is carry.variable or carry in self.unread for carry, value in pairs)
        )


def _over_hits(loop: Loop, sieve: Block) -> Loop:
    at, strip = loop.at, strip_of(loop, _BITS.bits)
    place, hits = (
        counter(loop.counter.name, strip.length),
        Carry(Var("hits", _BITS), constant(0, _BITS), Var("hits", _BITS), ops.OR),
    )
    statements, (wanted,) = Rewriter({loop.counter: strip.start + place}).block(sieve)
    body = Block(statements, (hits.variable | select(wanted, constant(1, _BITS) << cast(place, _BITS), 0),))
    marking = Loop(at, place, strip.length, body, (hits,), independent=True, usual=_BITS.bits)

    left = Carry(Var("hits", _BITS), hits.result, Var("hits", _BITS))
    position = strip.start + cast(make(ops.COUNT_BITS, ~left.variable & (left.variable - 1)), INDEX)
    statements, (*yields, proceed) = Rewriter({loop.counter: position}).block(loop.body, [loop.proceed])
    outer = tuple(Carry(twin(each.variable), each.initial, each.result) for each in loop.carries)
    own = [Carry(x.variable, y.variable, twin(x.result)) for x, y in zip(loop.carries, outer, strict=True)]
    going, count = Carry(Var("going", BOOL), TRUE, Var("going", BOOL)), cast(make(ops.COUNT_BITS, hits.result), INDEX)
    body = Block(statements, (*yields, left.variable & (left.variable - 1), proceed))
    visits = replace(loop, counter=counter("hit", count), count=count, body=body, proceed=proceed)
    visits = replace(visits, carries=(*own, left, going), usual=_BITS.bits // 4)
    body = Block((marking, visits), tuple(each.result for each in own))
    obstacle = "it finds the iterations that do anything, a strip at a time"
    return Loop(
        at, strip.number, strip.total, body, outer, TRUE if proceed is TRUE else going.result, obstacle=obstacle
    )
