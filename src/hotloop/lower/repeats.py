"""Adaptive sampling: repeating a short loop until its time is known well.

The repeats come before the real run, and write to copies that are restored each time. So the
caller's memory is written once, whatever other threads or an exception do meanwhile. A loop that
calls anything is never repeated.
"""

import functools
from collections.abc import Callable

from hotloop.errors import Location
from hotloop.ir import ops
from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Var, constant, maximum, minimum, product, select
from hotloop.ir.interface import ArrayInput, Interface, Result
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    HostFunction,
    Loop,
    Program,
    Statement,
    Store,
    counter,
    fresh_buffer,
    make_buffer,
    memory_of,
    shape_of,
    strides_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, copy_box, with_blocks
from hotloop.ir.schedule import LoopPlan, Machine, Schedule, loops_of
from hotloop.ir.summary import summarize, whole_work
from hotloop.ir.types import BOOL, INDEX, MEMORY, UNSIGNED
from hotloop.lower.regions import Plan, Row
from hotloop.schedule.greedy import plan_loops

MOST_REPEATS = 10_000


class Repeater:
    """`goes_on(timer, row of the repeats, work of one)` is asked before each repeat, and gives 1 or 0."""

    def __init__(self, plan: Plan, interface: Interface, machine: Machine, goes_on: Callable[..., int]) -> None:
        self.plan, self.machine, self.goes_on = plan, machine, goes_on
        # Where each memory starts, from the address of its first element, and its bytes.
        self.spans: dict[Expr, tuple[Expr, Expr]] = {
            each.memory: _span_of(each) for each in interface.steps if isinstance(each, ArrayInput)
        }

    def insert(self, marked: Program, schedule: Schedule) -> tuple[Program, Schedule]:
        self.plans, self.aliases = dict(zip(loops_of(marked.body), schedule, strict=True)), Aliases(marked.body)
        for each in walk(marked.body):
            if isinstance(each, Allocate):
                self.spans[each.memory] = ZERO, product(each.operands) * each.buffer.type.size
        body = self._block(marked.body)
        return marked._replace(body=body), tuple(self.plans.get(each, LoopPlan()) for each in loops_of(body))

    def _block(self, block: Block) -> Block:
        statements: list[Statement] = []
        for each in block.statements:
            if isinstance(each, Loop) and each in self.plan.timers and self._can_repeat(each):
                statements += self._repeats(self.plan.unmarked[each], each)
            statements.append(with_blocks(each, self._block) if isinstance(each, Branch) else each)
        return Block(tuple(statements), block.yields)

    def _can_repeat(self, loop: Loop) -> bool:
        summary = summarize(loop)
        return all(
            role(each) in ("fresh", "argument")
            and each in self.spans
            and not self.aliases.others_overlapping(each, summary)
            for each in summary.written
        )

    def _repeats(self, loop: Statement, marked: Loop) -> list[Statement]:
        plan, at, timer = self.plan, loop.at, self.plan.timers[marked]
        row, apart = plan.add(Row("repeat", parent=timer)), plan.marked(at, plan.add(Row("apart")))
        size = whole_work(marked)
        restore, copies, shifts = list[Statement](), dict[Expr, Expr](), dict[Expr, Expr]()
        for memory in sorted(summarize(loop).written, key=lambda each: each.serial):
            start, length = self.spans[memory]
            whole = fresh_buffer("copy", UNSIGNED[8], [length], [0])
            copies[memory], shifts[memory_of(whole)], size = memory_of(whole), -start, size + length
            source = make_buffer(whole.type, memory, start, [length], [ONE])
            restore += [Allocate(at, whole, (0,)), *copy_box(at, source, whole, [0])]
        self.plans.update(plan_loops(Block(tuple(restore)), self.machine, threads=False))

        rewriter = Rewriter(copies)
        rewriter.finish = functools.partial(_shifted, shifts)
        [copy] = rewriter.block(Block((loop,))).statements
        copy.at = plan.marked(at, row)
        self.plans.update(zip(loops_of(Block((copy,))), map(self.plans.get, loops_of(Block((marked,)))), strict=True))  # type: ignore[arg-type]
        # As a function of its own it gets the code of the real loop, and hands in its time after each repeat.
        once = Loop(at, counter("once", ONE), ONE, Block((copy, *_kept(at, copy))), role="call")
        first, again, worked = Var("first", INDEX), Var("again", INDEX), Var("worked", BOOL)
        attempt = Branch(at, None, Block((once,), (TRUE,)), Block((), (FALSE,)), (worked,))
        body = Block((*restore, attempt, self._ask(at, timer, row, size, again)))
        repeats = Loop(apart, counter("repeat", most := constant(MOST_REPEATS)), most, body, (), worked & (again > 0))
        return [self._ask(apart, timer, row, size, first), Branch(at, first > 0, Block((repeats,)), Block())]

    def _ask(self, at: Location, timer: int, row: int, size: Expr, answer: Var) -> Call:
        number, function = Result("number", int, (0,)), functools.partial(self.goes_on, timer, row)
        return Call(at, HostFunction("repeat", function, Result("tuple", items=(number,)), number), (size,), (answer,))


def _kept(at: Location, loop: Statement) -> list[Statement]:
    """LLVM would drop the work on results that nothing reads."""
    statements: list[Statement] = []
    for result in (each for each in loop.defines if each.type is not MEMORY and each.type.bits <= 64):
        # Too large for the stack, where the store could be dropped as well.
        cell = fresh_buffer("kept", result.type, [constant(4096)], [0])
        statements += [Allocate(at, cell, (0,)), Store(at, cell, (ZERO,), result)]
    return statements


def _span_of(array: ArrayInput) -> tuple[Expr, Expr]:
    reaches = [maximum(n - 1, 0) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start, stop = (sum((end(each, 0) for each in reaches), ZERO) for end in (minimum, maximum))
    return start, select(product(array.shape) > 0, stop - start + array.dtype.itemsize, 0)


def _shifted(shifts: dict[Expr, Expr], node: Expr) -> Expr:
    if node.op is not ops.BUFFER or memory_of(node) not in shifts:
        return node
    offset = node.operands[1] + shifts[memory_of(node)]
    return make_buffer(node.type, memory_of(node), offset, shape_of(node), strides_of(node))
