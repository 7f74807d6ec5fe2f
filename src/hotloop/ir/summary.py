"""What a statement reads, writes, raises and costs, gathered once and kept on it."""

from collections.abc import Iterable
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, constant, maximum, minimum, postorder
from hotloop.ir.program import Block, Branch, Call, Check, Load, Loop, Statement, Store, memory_of
from hotloop.ir.symbolic import largest
from hotloop.ir.types import MEMORY

# The iterations that a loop is taken to run when its count is not known in advance.
USUAL_COUNT = 16
# Stands for whatever a call may touch, and so may overlap every memory. Nothing moves past a write to it.
WORLD = Var("the outside", MEMORY)


class Access(NamedTuple):
    buffer: Expr
    index: tuple[Expr, ...]  # type: ignore[assignment]
    writes: bool
    combine: ops.Op | None


class Summary:
    """`accesses` are by memory, and leave out memory that is allocated inside."""

    __slots__ = ("accesses", "inner", "raises", "size", "unsure", "uses", "written")

    def __init__(self) -> None:
        self.accesses: dict[Expr, dict[Access, None]] = {}
        self.written: set[Expr] = set()
        # The memories whose role does not keep them apart from the rest.
        self.unsure: set[Expr] = set()
        self.raises: set[type[BaseException] | None] = set()
        self.uses: set[Var] = set()
        self.inner: set[Var] = set()
        self.size = 1

    def include(self, other: "Summary") -> None:
        for memory, accesses in other.accesses.items():
            self.accesses.setdefault(memory, {}).update(accesses)
        self.written |= other.written
        self.unsure |= other.unsure
        self.raises |= other.raises
        self.uses |= other.uses
        self.inner |= other.inner
        self.size += other.size


def summarize(statement: Statement) -> Summary:
    if statement.summary is not None:
        return statement.summary  # type: ignore[no-any-return]
    summary = statement.summary = Summary()
    read = list(statement.operands)
    if isinstance(statement, Load | Store):
        memory, store = memory_of(statement.buffer), statement if isinstance(statement, Store) else None
        access = Access(statement.buffer, statement.index, bool(store), store.combine if store else None)
        summary.accesses[memory] = {access: None}
        if getattr(memory, "role", "joined") in ("joined", "shared"):
            summary.unsure.add(memory)
        if store:
            summary.written.add(memory)
    elif isinstance(statement, Call) or (isinstance(statement, Branch) and statement.catches):
        summary.accesses[WORLD] = {}
        summary.written.add(WORLD)
        summary.unsure.add(WORLD)
        summary.raises.update([BaseException] * isinstance(statement, Call))
    elif isinstance(statement, Check):
        summary.raises.add(statement.failure.kind if statement.failure else None)
    elif isinstance(statement, Loop):
        summary.inner.update((statement.counter, *(carry.variable for carry in statement.carries)))
        read.append(statement.proceed)
    for block in statement.blocks:
        read += block.yields
        for inner in block.statements:
            summary.include(summarize(inner))
            summary.inner.update(inner.defines)
    for expr in read:
        summary.uses |= expr.variables
    if summary.inner:
        summary.uses -= summary.inner
        for private in [m for m in summary.accesses if isinstance(m, Var) and m.role == "fresh" and m in summary.inner]:
            del summary.accesses[private]
            summary.written.discard(private)
    return summary


def cost_of(roots: Iterable[Expr], seen: set[Expr], varying: set[Var] | None = None) -> int:
    """Count the instructions in `roots` that are not in `seen` and, if given, depend on `varying`."""
    total = 0
    for node in list(postorder(roots, seen)):
        if varying is None or not node.variables.isdisjoint(varying):
            seen.add(node)
            total += node.op.cost
    return total


def level(block: Block) -> Iterable[Statement]:
    """Yield the statements of `block` and of its branches, but not those inside its loops."""
    for statement in block.statements:
        yield statement
        if not isinstance(statement, Loop):
            for inner in statement.blocks:
                yield from level(inner)


def expressions_at_level(loop: Loop) -> list[Expr]:
    roots = [*loop.body.yields, loop.proceed]
    for statement in level(loop.body):
        roots += statement.operands
        if not isinstance(statement, Loop):
            roots += [value for block in statement.blocks for value in block.yields]
    return roots


def iteration_cost(loop: Loop) -> int:
    """Count the instructions of one iteration, without those of inner loops."""
    return cost_of(expressions_at_level(loop), set(), summarize(loop).inner) + sum(1 for _ in level(loop.body)) + 1


def work_of(loop: Loop, unknown: set[Var]) -> Expr:
    """Estimate the instructions of one iteration, inner loops included, without the variables in `unknown`."""
    total = constant(iteration_cost(loop))
    for inner in level(loop.body):
        if isinstance(inner, Loop):
            most = largest(inner.count, lambda variable: variable not in unknown)
            # The caps keep every product within 64 bits.
            count = constant(USUAL_COUNT) if most is None else minimum(maximum(most, 0), 2**24)
            if not inner.proceed.is_constant:
                count = minimum(count, USUAL_COUNT)
            total += count * work_of(inner, unknown)
    return minimum(total, 2**24)


def iteration_work(loop: Loop) -> Expr:
    """Return the instructions of one iteration that are recorded in the loop, or else estimate them."""
    return work_of(loop, summarize(loop).inner) if loop.work is None else loop.work


def whole_work(loop: Loop) -> Expr:
    return minimum(maximum(loop.count, 0), 2**36) * iteration_work(loop)


def is_cheap(roots: Iterable[Expr], since: int) -> bool:
    """Whether computing the parts of `roots` that are newer than the serial `since` costs less than a branch."""
    budget, pending, seen = 12, list(roots), set()
    while pending and budget >= 0:
        node = pending.pop()
        if node.serial > since and node not in seen:
            seen.add(node)
            budget -= node.op.cost
            pending += node.operands
    return budget >= 0
