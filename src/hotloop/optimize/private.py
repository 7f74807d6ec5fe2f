"""Giving each iteration its own copy of a work array that it fills before it reads, so that none waits for another.

work = np.empty(n)
for i:                              each i:
    work[:] = f(a[i])       ->          work = np.empty(n)
    b[i] = g(work)                      ...
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.coverage import Coverage
from hotloop.ir.expr import Expr, minimum, product
from hotloop.ir.program import Allocate, Block, Load, Loop, Program, Statement, Store, walk
from hotloop.ir.rewriter import Rewriter, transform
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions, Prover
from hotloop.optimize.dependence import analyse
from hotloop.optimize.promote import escaping_memory

# In elements. Every thread has a copy, and a loop over a larger array has work enough for them all.
_LARGEST = 1 << 15


def make_scratch_private(program: Program) -> Program:
    assumptions, escaping, homes = program.assumptions, escaping_memory(program.body), dict[Expr, list[Allocate]]()
    for block in (program.body, *(inner for each in walk(program.body) for inner in each.blocks)):
        ordered = [each for each in walk(block) if isinstance(each, Loop) and not each.independent]
        written = {memory for each in ordered for memory in summarize(each).written} - escaping
        for each in block.statements:
            if isinstance(each, Allocate) and each.memory in written:
                for loop in _homes_of(each, block, assumptions):
                    homes.setdefault(loop.counter, []).append(each)

    def change(loop: Statement) -> list[Statement]:
        if not isinstance(loop, Loop) or loop.independent:
            return [loop]
        # With no array of its own, a loop may still have been held up by those of the loops inside it.
        own = [each for each in homes.get(loop.counter, ()) if each.memory in summarize(loop).accesses]
        body = Block((*own, *loop.body.statements), loop.body.yields)
        new = analyse(replace(loop, body=body), aliases, assumptions)
        if not new.independent or not all(is_small(each.operands, assumptions) for each in own):
            return [loop]
        return [replace(new, body=Rewriter().block(new.body)) if own else new]

    if not homes:
        return program
    aliases = Aliases(program.body)
    return program._replace(body=transform(program.body, change))


def is_small(shape: Sequence[Expr], assumptions: Assumptions) -> bool:
    small = product(minimum(each, _LARGEST + 1) for each in shape[:4]) <= _LARGEST
    return len(shape) <= 4 and (assumptions.decide(small) if assumptions.knows(small) else Prover().holds(small))


def _homes_of(allocation: Allocate, block: Block, assumptions: Assumptions) -> list[Loop]:
    """Return loops into whose iterations nothing flows through the array, and out of which nothing does."""
    coverage, homes = Coverage(allocation.buffer, assumptions), list[Loop]()

    def users(block: Block) -> Iterator[Statement]:
        return (each for each in block.statements if allocation.memory in summarize(each).accesses)

    def stands_alone(statement: Statement) -> bool:
        """Whether it reads nothing that came before it."""
        if isinstance(statement, Load | Store):
            return isinstance(statement, Store) and not statement.combine
        known = len(homes)
        holds = all(stands_alone(each) for inner in statement.blocks for each in users(inner))
        if not holds:
            del homes[known:]
        if isinstance(statement, Loop) and (holds or coverage.reads_only_its_own(statement.body)):
            homes.extend([statement] * (not holds or len(homes) > known))
            return True
        return holds

    buffers = {x.buffer for each in users(block) for x in summarize(each).accesses[allocation.memory]}
    return homes if buffers == {allocation.buffer} and all(map(stands_alone, users(block))) else []
