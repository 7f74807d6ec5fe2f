"""One forward walk that does the local optimizations, each of which feeds the others.

It removes checks that are proven or guarded, reuses loaded and stored values, drops overwritten
stores, unrolls short loops, turns cheap branches into selects, and finds closed forms of counters.
No result changes by a single bit.
"""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import role
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, Var, constant, make, select
from hotloop.ir.program import Allocate, Block, Branch, Call, Check, Load, Loop, Program, Statement, Store
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.schedule import loops_of
from hotloop.ir.summary import is_cheap, summarize
from hotloop.ir.symbolic import Assumptions, Prover, always_positive, facts_from, interval, never_negative
from hotloop.ir.types import BOOL, MEMORY
from hotloop.optimize.counters import counter_bounds
from hotloop.optimize.forwarding import CellMap
from hotloop.optimize.induction import closed_form
from hotloop.optimize.integers import simplify_integer
from hotloop.optimize.promote import escaping_memory

_MOST_UNROLLED_ITERATIONS, _LONGEST_TABLE = 8, 27
_MOST_UNROLLED_STATEMENTS = 400
# With the loops inside unrolled too, since their counts multiply.
_MOST_IN_A_NEST = 1200


def simplify(program: Program) -> Program:
    return program._replace(body=simplify_block(program.body, program.assumptions))


def simplify_block(block: Block, assumptions: Assumptions) -> Block:
    return _Simplifier(assumptions, counter_bounds(block), escaping_memory(block)).block(block)


class _Simplifier(Rewriter):
    def __init__(self, assumptions: Assumptions, bounds: dict[Var, tuple[Expr, Expr]], escaping: set[Expr]) -> None:
        super().__init__()
        self.assumptions, self.bounds, self.escaping, self.private = assumptions, bounds, escaping, set[Expr]()
        self.facts: list[Expr] = []
        self.decided: dict[Expr, Expr] = {}
        self.held = CellMap[Expr](self.private)
        self.unread = CellMap[Store](self.private)
        self.overwritten: set[Statement] = set()
        self.loop_depth = self.catching = 0
        # What the next block may take for granted.
        self.given = TRUE

    def prover(self, *, assuming: bool = False) -> Prover:
        return Prover(self.facts, self.assumptions if assuming and self.loop_depth else None)

    def finish(self, node: Expr) -> Expr:
        if node.op is ops.ADD and node.type.is_float and node.operands[1] is node.like(0):
            # Adding zero changes only -0.
            return node.operands[0] if never_negative(node.operands[0]) else node
        if node.type.is_float or not node.operands or node.op is ops.SUM or node.op is ops.BUFFER:
            return node
        if node in self.decided:
            return self.decided[node]
        if node.op.compares and node.operands[0].type.is_float:
            return _by_sign(node)
        return simplify_integer(node, self.prover(), self.prover(assuming=True))

    def define(self, variable: Var) -> Var:
        new = super().define(variable)
        new.low, new.high = self.bounds.get(variable, (new.low, new.high))
        return new

    def learn(self, condition: Expr) -> None:
        self.decided[condition], self.decided[~condition] = TRUE, FALSE
        self.facts = self.facts + facts_from(condition)

    def block(self, block: Block, extra: Sequence[Expr] = ()) -> Block:
        saved, decided = (self.facts, self.held, self.unread), len(self.decided)
        self.held, self.unread = self.held.copy(), CellMap(self.private)
        if self.given is not TRUE:
            self.learn(self.given)
            self.given = TRUE
        statements, yields = super().block(block, extra)
        self.facts, self.held, self.unread = saved
        while len(self.decided) > decided:
            self.decided.popitem()
        return Block(tuple(each for each in statements if each not in self.overwritten), yields)

    def allocate(self, allocate: Allocate) -> None:
        super().allocate(allocate)
        if allocate.memory not in self.escaping:
            self.private.add(self.memo[allocate.memory])

    def load(self, load: Load) -> None:
        cell = self.cell(load)
        value = self.held.get(cell)
        if value is None:
            value = self.define(load.result)
            self.output.append(Load(load.at, value, *cell))
            self.held.set(cell, value)
            self.unread.forget_overlapping(cell)
        self.memo[load.result] = value

    def store(self, store: Store) -> None:
        cell, value = self.cell(store), self.expr(store.value)
        if store.combine and (held := self.held.get(cell)) is not None and self.unread.get(cell):
            # This block has just set the element, so nothing else is updating it.
            value, store = make(store.combine, held, value), replace(store, combine=None)
        if not store.combine and self.held.get(cell) is value:
            return
        new = Store(store.at, *cell, value, store.combine)
        self.output.append(new)
        self.held.forget_overlapping(cell)
        if store.combine:
            self.unread.forget_overlapping(cell)
            return
        if earlier := self.unread.get(cell):
            self.overwritten.add(earlier)
        self.held.set(cell, value)
        self.unread.set(cell, new)

    def emit(self, statement: Statement) -> None:
        summary = summarize(statement)
        self.output.append(statement)
        self.held.forget(summary.written)
        self.unread.forget(summary.accesses)
        if summary.raises and self.catching:
            self.unread.groups.clear()
        elif summary.raises:
            self.unread.forget([each for each in self.unread.groups if each is not None and role(each) != "fresh"])
            self.unread.groups.pop(None, None)

    def call(self, call: Call) -> None:
        super().call(call)
        self.emit(self.output.pop())

    def check(self, check: Check) -> None:
        self.require(replace(check, condition=self.expr(check.condition), values=self.exprs(check.values)))

    def require(self, check: Check) -> None:
        condition = self.decided.get(check.condition, check.condition)
        if self.prover(assuming=True).holds(condition):
            return
        if self.loop_depth and self.assumptions.knows(condition) and self.assumptions.decide(condition):
            return
        self.emit(check)
        if condition is not FALSE:
            self.learn(condition)

    def take(self, block: Block, results: Sequence[Var]) -> None:
        self.memo.update(zip(results, self.inline(block), strict=True))

    def branch(self, branch: Branch) -> None:
        if branch.condition is None:
            self.catching += bool(branch.catches)
            then = self.block(branch.then)
            self.catching -= bool(branch.catches)
            self.held.forget(each for statement in then.statements for each in summarize(statement).written)
            results = tuple(map(self.define, branch.results))
            self.emit(replace(branch, then=then, otherwise=self.block(branch.otherwise), results=results))
            return
        condition = self.expr(branch.condition)
        condition = self.decided.get(condition, condition)
        if condition.is_constant:
            self.take(branch.then if condition.value else branch.otherwise, branch.results)
            return
        start, sides = Var("start", BOOL).serial, []
        for block, self.given in zip(branch.blocks, (condition, ~condition), strict=True):
            sides.append(self.block(block))
        then, otherwise = sides
        match then, otherwise:
            case Block((Check(condition=inner) as check,), ()), Block((), ()) if not check.values or inner is FALSE:
                self.require(replace(check, condition=~condition | inner))
                return
            # A number that is of one type or another is stored on both sides, often as the same bits.
            case Block((Store() as first,), ()), Block((Store() as second,), ()) if (
                first.operands == second.operands and first.combine is second.combine
            ):
                self.emit(first)
                return
        inner_variables = {each for side in sides for statement in side.statements for each in statement.defines}
        # A branch that picks a memory stays in any case, and a prediction gets past it sooner than a selection would.
        stays = any(a.type is MEMORY and a is not b for a, b in zip(then.yields, otherwise.yields, strict=True))
        kept = []
        for result, a, b in zip(branch.results, then.yields, otherwise.yields, strict=True):
            outside = inner_variables.isdisjoint(a.variables | b.variables)
            if outside and (a is b or (not stays and is_cheap((a, b), start))):
                self.memo[result] = select(condition, a, b)
            else:
                kept.append((self.define(result), a, b))
        if kept or then.statements or otherwise.statements:
            results, firsts, seconds = zip(*kept, strict=True) if kept else ((), (), ())
            self.emit(
                Branch(branch.at, condition, then._replace(yields=firsts), otherwise._replace(yields=seconds), results)
            )

    def loop(self, loop: Loop) -> None:
        count, summary = self.expr(loop.count), summarize(loop)
        is_short = count.is_constant and (
            count.value <= 1 or (loop.proceed is TRUE and self.is_short(loop, count.value))
        )
        if (
            is_short
            and not (loop.pinned or loop.role)
            and not (self.loop_depth > 1 and count.value > 1 and sums_products(loop))
        ):
            values = self.exprs([carry.initial for carry in loop.carries])
            for position in range(count.value):
                with self.scope():
                    self.memo[loop.counter] = constant(position)
                    self.memo.update(zip([carry.variable for carry in loop.carries], values, strict=True))
                    values = self.inline(loop.body)
            self.memo.update(zip(loop.defines, values, strict=True))
            return
        closed = closed_form(loop)
        if closed is not None:
            self.take(closed, loop.defines)
            return
        self.held.forget(self.memo.get(memory, memory) for memory in summary.written)
        # The initial values are the results of a loop that does not run, so they must not rest on the fact below.
        self.exprs([carry.initial for carry in loop.carries])
        # An iteration runs only if there is one, which shows that (i + 1) % n is at most one period out.
        facts, self.facts = self.facts, self.facts + [count - 1] * (interval(count)[0] < 1)
        self.loop_depth += 1
        new = self.copy_loop(loop, count)
        self.loop_depth -= 1
        self.facts = facts
        self.emit(new)

    def is_short(self, loop: Loop, count: int) -> bool:
        most = _LONGEST_TABLE if self.loop_depth and self.reads_table(loop) else _MOST_UNROLLED_ITERATIONS
        if count > most or count * summarize(loop).size > _MOST_UNROLLED_STATEMENTS:
            return False
        return count * _unrolled_size(loop.body) <= _MOST_IN_A_NEST and not _gains_nothing(loop)

    def reads_table(self, loop: Loop) -> bool:
        """Whether its counter picks among known numbers, such as a lattice's directions."""
        loads = (each for each in loop.body.statements if isinstance(each, Load) and loop.counter in each.index)
        firsts = ((x.buffer, tuple(ZERO if i is loop.counter else i for i in x.index)) for x in loads)
        values = (self.held.get((self.expr(x), index)) for x, index in firsts if all(i.is_constant for i in index))
        return not loops_of(loop.body) and any(each is not None and each.is_constant for each in values)


def _by_sign(comparison: Expr) -> Expr:
    """Decide the tests that guard a root, a logarithm or a division, as in 1 / (1 + x * x). NaN fails them too."""
    value, limit = comparison.operands
    if not (limit.is_constant and limit.value == 0):
        return comparison
    if (never_negative if comparison.op is ops.LESS else always_positive)(value):
        return TRUE if comparison.op is ops.NOT_EQUAL else FALSE
    return comparison


def _gains_nothing(loop: Loop) -> bool:
    """Whether it only repeats a deep nest, or is the batch of large products, which are better tiled one by one."""
    if (contraction := contraction_of(loop)) and loop in contraction.batches:
        return not any(each.count.is_constant for each in loops_of(loop.body) if each not in contraction.batches)
    is_alike = not loop.carries and all(loop.counter not in summarize(each).uses for each in loop.body.statements)
    # Only stages can fuse with their copies.
    return is_alike and _depth(loop.body) >= 2 and not all(each.independent for each in loops_of(loop.body))


def _depth(block: Block) -> int:
    """Count the loops that nest, apart from those that may be unrolled."""
    return max((_is_long(x) + _depth(inner) for x in block.statements for inner in x.blocks), default=0)


def _is_long(statement: Statement) -> bool:
    return isinstance(statement, Loop) and interval(statement.count)[1] > _MOST_UNROLLED_ITERATIONS


def _unrolled_size(block: Block) -> int:
    """Count the statements that there may be once the short loops among them are unrolled."""
    total = 0
    for statement in block.statements:
        most = interval(statement.count)[1] if isinstance(statement, Loop) else 1
        copies = most if 1 < most <= _MOST_UNROLLED_ITERATIONS else 1
        total += (copies == 1) + copies * sum(map(_unrolled_size, statement.blocks))
    return total


def sums_products(loop: Loop) -> bool:
    """Whether it only adds up the results of a long sum of products, as the taps of a convolution do."""
    match loop.body.statements:
        case (Loop() as inner,) if len(loop.carries) == len(inner.carries) > 0:
            # The sums of a short batch have been fused, and may share an operand.
            loads, sums = [isinstance(each, Load) for each in inner.body.statements], len(loop.carries)
            return sums_products(inner) or (
                all(loads) and sums < len(loads) <= 2 * sums and not inner.count.is_constant
            )
    return False
