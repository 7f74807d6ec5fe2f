"""Keeping array elements in variables: across a loop that always touches the same ones, or for a small array's life."""

from dataclasses import replace

from hotloop.errors import Location
from hotloop.ir import ops
from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import TRUE, Expr, Var, make
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    Carry,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    identity,
    memory_of,
    shape_of,
)
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.summary import Access, Summary, summarize
from hotloop.ir.symbolic import Assumptions, Prover
from hotloop.ir.types import MEMORY
from hotloop.optimize.dependence import differ
from hotloop.optimize.forwarding import Cell, plainly_distinct
from hotloop.optimize.reductions import find_reductions

_MOST_CELLS = 64


def promote(program: Program) -> Program:
    return program._replace(body=_Search(Aliases(program.body), program.assumptions).block(program.body))


def escaping_memory(block: Block) -> set[Expr]:
    """Return the memories that are handed on as values, rather than only read and written."""
    found = _memories(block.yields)
    for statement in block.statements:
        found.update(_memories(statement.operands) if isinstance(statement, Loop | Call) else ())
        found.update(summarize(statement).written if isinstance(statement, Branch) and statement.catches else ())
        for inner in statement.blocks:
            found |= escaping_memory(inner)
    return found


def _memories(exprs: tuple[Expr, ...]) -> set[Expr]:
    return {x for each in exprs if each.type is MEMORY for x in each.variables if x.type is MEMORY}


class _Promoter(Rewriter):
    """Replaces the loads and stores of some cells by values. Stores to the `exposed` ones also stay."""

    def __init__(self, cells: dict[Cell, Expr], exposed: set[Cell]) -> None:
        super().__init__()
        self.cells, self.exposed = cells, exposed

    def load(self, load: Load) -> None:
        if (load.buffer, load.index) in self.cells:
            self.memo[load.result] = self.cells[load.buffer, load.index]
        else:
            super().load(load)

    def store(self, store: Store) -> None:
        cell = store.buffer, store.index
        if cell in self.cells:
            value = self.expr(store.value)
            self.cells[cell] = make(store.combine, self.cells[cell], value) if store.combine else value
        if cell not in self.cells or cell in self.exposed:
            super().store(store)

    def changed_by(self, statement: Statement) -> list[Cell]:
        summary = summarize(statement)
        written = (
            (a.buffer, a.index)
            for m, accesses in summary.accesses.items()
            if m in summary.written
            for a in accesses
            if a.writes
        )
        return [cell for cell in dict.fromkeys(written) if cell in self.cells]

    def variables_for(self, cells: list[Cell]) -> list[Var]:
        variables = [Var(getattr(memory_of(buffer), "name", "cell"), buffer.type) for buffer, _ in cells]
        self.cells.update(zip(cells, variables, strict=True))
        return variables

    def branch(self, branch: Branch) -> None:
        cells, sides = self.changed_by(branch), []
        before = {cell: self.cells[cell] for cell in cells}
        condition = None if branch.condition is None else self.expr(branch.condition)
        for block in branch.blocks:
            statements, yields = self.block(block)
            sides.append(Block(statements, (*yields, *(self.cells[cell] for cell in cells))))
            self.cells.update(before)
        results = (*map(self.define, branch.results), *self.variables_for(cells))
        self.output.append(replace(branch, condition=condition, then=sides[0], otherwise=sides[1], results=results))

    def loop(self, loop: Loop) -> None:
        cells = self.changed_by(loop)
        initials = [self.cells[cell] for cell in cells]
        variables = self.variables_for(cells)
        new = self.copy_loop(loop, self.expr(loop.count))
        body = Block(new.body.statements, (*new.body.yields, *(self.cells[cell] for cell in cells)))
        carries = (*new.carries, *map(Carry, variables, initials, self.variables_for(cells)))
        new = replace(new, body=body, carries=carries)
        if cells and new.independent:
            new = find_reductions(new)
            new = replace(new, independent=all(carry.combine for carry in new.carries))
        self.output.append(new)


class _Search:
    def __init__(self, aliases: Aliases, assumptions: Assumptions) -> None:
        self.aliases, self.assumptions = aliases, assumptions

    def block(self, block: Block, extra: tuple[Expr, ...] = ()) -> Block:
        """Promote, inner loops first. `extra` expressions are rewritten too, and returned after the yields."""
        statements: list[Statement] = []
        for statement in block.statements:
            if isinstance(statement, Loop):
                inner, (*yields, proceed) = self.block(statement.body, (statement.proceed,))
                if (inner, tuple(yields), proceed) != (*statement.body, statement.proceed):
                    statement = replace(statement, body=Block(inner, tuple(yields)), proceed=proceed)
                statements += self.around(statement)
            else:
                statements.append(with_blocks(statement, self.block))
        return self.small_arrays(Block(tuple(statements), (*block.yields, *extra)))

    def small_arrays(self, block: Block) -> Block:
        allocations = [each for each in block.statements if isinstance(each, Allocate)]
        allocations = [each for each in allocations if all(extent.is_constant for extent in each.operands)]
        if not allocations:
            return block
        summary, escaping, cells = Summary(), escaping_memory(block), {}
        for statement in block.statements:
            summary.include(summarize(statement))
        for allocation in allocations:
            accesses = summary.accesses.get(allocation.memory, {})
            fixed = all(a.buffer is allocation.buffer and all(i.is_constant for i in a.index) for a in accesses)
            if fixed and len(accesses) <= 4 * _MOST_CELLS and allocation.memory not in escaping:
                cells.update({(a.buffer, a.index): identity(ops.OR, a.buffer.type) for a in accesses})
        return _Promoter(cells, set()).block(block) if cells else block

    def around(self, loop: Loop) -> list[Statement]:
        summary, cells, exposed = summarize(loop), dict[Cell, Expr](), set[Cell]()
        before: list[Statement] = []
        written: dict[Cell, tuple[Expr, ops.Op | None]] = {}
        for memory, accesses in summary.accesses.items():
            fixed = [a for a in accesses if all(summary.inner.isdisjoint(x.variables) for x in (a.buffer, *a.index))]
            for cell in dict.fromkeys((a.buffer, a.index) for a in fixed):
                own = [a for a in accesses if (a.buffer, a.index) == cell]
                writes = any(a.writes for a in own)
                if len(cells) >= _MOST_CELLS or not self.is_alone(cell, writes, summary):
                    continue
                safe = self.when_safe(cell, loop)
                if safe is None:
                    continue
                combine = own[0].combine if len(own) == 1 else None
                if writes and summary.raises and self.aliases.visible(memory):
                    if combine:
                        continue
                    exposed.add(cell)
                elif writes:
                    written[cell] = safe, combine
                cells[cell] = identity(combine, cell[0].type) if combine else load_if(loop.at, safe, cell, before)
        if not cells:
            return [loop]
        promoter = _Promoter(cells, exposed)
        promoter.loop(loop)
        [new] = promoter.output
        assert isinstance(new, Loop)
        # Later statements still name the old results.
        renamed = [
            new_carry._replace(result=old.result) for new_carry, old in zip(new.carries, loop.carries, strict=False)
        ]
        after: list[Statement] = []
        for cell, (safe, combine) in written.items():
            store = Store(loop.at, *cell, promoter.cells[cell], combine)
            after.append(store if safe is TRUE else Branch(loop.at, safe, Block((store,)), Block()))
        return [*before, replace(new, carries=(*renamed, *new.carries[len(renamed) :])), *after]

    def is_alone(self, cell: Cell, writes: bool, summary: Summary) -> bool:
        """Whether no other access in the loop could conflict with one of `cell`."""
        memory = memory_of(cell[0])
        if any(writes or other in summary.written for other in self.aliases.others_overlapping(memory, summary)):
            return False

        def apart(access: Access) -> bool:
            if (access.buffer, access.index) == cell or not (writes or access.writes):
                return True
            if access.buffer is not cell[0] or role(memory) == "shared":
                return False
            return plainly_distinct(cell, (access.buffer, access.index)) or differ(cell[1], access.index, None)

        return memory not in summary.written or all(map(apart, summary.accesses[memory]))

    def when_safe(self, cell: Cell, loop: Loop) -> Expr | None:
        """Return a condition under which the cell is in range, and which holds whenever the loop touches it."""
        if is_in_range(cell, self.assumptions):
            return TRUE
        for statement in loop.body.statements:
            if isinstance(statement, Load | Store) and (statement.buffer, statement.index) == cell:
                return loop.count > 0
            if summarize(statement).raises:
                break
        return None


def is_in_range(cell: Cell, assumptions: Assumptions) -> bool:
    """Whether it is safe to touch wherever its index is defined, whichever branches were taken."""
    inside = [(i >= 0) & (i < n) for i, n in zip(cell[1], shape_of(cell[0]), strict=True)]
    return role(memory_of(cell[0])) != "joined" and all(map(Prover((), assumptions).holds, inside))


def load_if(at: Location, condition: Expr, cell: Cell, output: list[Statement]) -> Expr:
    value, result = Var("value", cell[0].type), Var("value", cell[0].type)
    load = Load(at, value, *cell)
    if condition is TRUE:
        output.append(load)
        return value
    output.append(Branch(at, condition, Block((load,), (value,)), Block((), (value.like(0),)), (result,)))
    return result
