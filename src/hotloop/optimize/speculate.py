"""Letting loops that may raise run out of order, with errors and memory still as Python would leave them.

Such a loop becomes an attempt. If a check in it fails, the loop runs again in order; or, where
nothing that the caller can see has changed yet, the whole call does, in code compiled only then.
Memory that the second run needs intact is protected in the cheaper of two ways: by running the
checks alone first, or by saving the elements beforehand.
"""

from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import FALSE, Expr, constant, evaluate
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Check,
    Loop,
    Program,
    Statement,
    Store,
    fresh_buffer,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, copy_elements, transform, with_blocks
from hotloop.ir.summary import summarize, work_of
from hotloop.ir.sweeps import rows_stand_alone, sweep_of
from hotloop.ir.symbolic import Assumptions, Prover
from hotloop.optimize.checks import cheapen_checks
from hotloop.optimize.dead import drop_dead


def speculate(program: Program, *, hopeful: bool = False, can_rerun: bool = True) -> Program:
    """With `hopeful`, a call that can be rerun also is when it meets a negative index in its data."""
    speculator = _Speculator(Aliases(program.body), program.assumptions, hopeful)
    return program._replace(body=speculator.block(program.body, can_rerun))


def keep_errors_in_order(block: Block) -> Block:
    def change(statement: Statement) -> list[Statement]:
        if isinstance(statement, Loop) and statement.independent and summarize(statement).raises:
            return [replace(statement, independent=False, obstacle="it finds the first error, in order")]
        return [statement]

    return transform(block, change)


def _without(loop: Loop, unwanted: type, memories: set[Expr] | None = None) -> Block:
    def change(statement: Statement) -> list[Statement]:
        spared = memories is not None and isinstance(statement, Store) and memory_of(statement.buffer) not in memories
        return [] if isinstance(statement, unwanted) and not spared else [statement]

    return transform(Block((loop,), loop.defines), change)


def _rerun(statement: Statement) -> Block:
    return Block((Check(statement.at, FALSE, None),), tuple(constant(0, each.type) for each in statement.defines))


def _cost(block: Block) -> int:
    everything = {variable for each in block.statements for variable in summarize(each).uses | summarize(each).inner}
    return sum(evaluate(work_of(each, everything), {}) for each in block.statements if isinstance(each, Loop))


class _Speculator:
    def __init__(self, aliases: Aliases, assumptions: Assumptions, hopeful: bool) -> None:
        self.aliases, self.assumptions, self.hopeful = aliases, assumptions, hopeful

    def block(self, block: Block, untouched: bool) -> Block:
        statements: list[Statement] = []
        for statement in block.statements:
            summary = summarize(statement)
            after = untouched and not self.aliases.writes_visible(summary)
            guarded = None
            if summary.raises and isinstance(statement, Loop) and statement.independent:
                guarded = self.attempt(statement, untouched)
                statement = replace(
                    statement, independent=False, obstacle="it may raise, and its writes cannot be undone"
                )
            elif summary.raises and after and (sweep := sweep_of(statement, self.aliases)) and rows_stand_alone(sweep):
                # Its rows may then run in step.
                first = cheapen_checks(Block((statement,), statement.defines), hopeful=self.hopeful)
                guarded = [Branch(statement.at, None, first, _rerun(statement), statement.defines)]
            elif isinstance(statement, Branch) and statement.condition is None and not statement.catches:
                second = _rerun(statement) if untouched else keep_errors_in_order(statement.otherwise)
                guarded = [replace(statement, otherwise=second)]
            if summary.raises and guarded is None:
                inside = after if isinstance(statement, Loop) else untouched
                statement = with_blocks(statement, lambda inner: self.block(inner, inside))  # noqa: B023
            statements += guarded or [statement]
            untouched = after
        return Block(tuple(statements), block.yields)

    def attempt(self, loop: Loop, untouched: bool) -> list[Statement] | None:
        summary, whole = summarize(loop), Block((loop,), loop.defines)
        precious = {
            memory
            for memory in summary.written
            if self.aliases.visible(memory)
            or (not untouched and any(not access.writes or access.combine for access in summary.accesses[memory]))
        }
        before, first, restore = Block(), whole, Block()
        if precious:
            probe, backup = self.probe(loop), self.backup(loop, precious)
            if backup and (probe is None or 3 * _cost(backup[0]) < _cost(probe)):
                before, restore = backup
            elif probe is not None:
                unchecked = _without(loop, Check)
                first = Block((*Rewriter().block(probe).statements, *unchecked.statements), unchecked.yields)
            else:
                return None
        second = _rerun(loop) if untouched else keep_errors_in_order(whole)
        second = Rewriter().block(Block((*restore.statements, *second.statements), second.yields))
        return [
            *before.statements,
            Branch(loop.at, None, cheapen_checks(first, hopeful=self.hopeful and untouched), second, loop.defines),
        ]

    def probe(self, loop: Loop) -> Block | None:
        """Return a loop with only the checks, unless they depend on what the loop writes."""
        written = summarize(loop).written
        probe = drop_dead(Block(_without(loop, Store, written).statements))
        read = summarize(probe.statements[0]).accesses
        if any(self.aliases.may_overlap(a, b) for a in read for b in written):
            return None
        # A float sum might be ordered differently in the two loops, and so pass a check in only one.
        carries = (carry for each in walk(probe) if isinstance(each, Loop) for carry in each.carries)
        return None if any(carry.combine and carry.variable.type.is_float for carry in carries) else probe

    def backup(self, loop: Loop, precious: set[Expr]) -> tuple[Block, Block] | None:
        """Return code that saves the elements which the loop may write, and code that puts them back."""
        summary = summarize(loop)
        changing = summary.inner - {each.counter for each in walk(Block((loop,))) if isinstance(each, Loop)}
        copies: dict[Expr, Expr] = {}
        for access in (
            a for memory in summary.accesses if memory in precious for a in summary.accesses[memory] if a.writes
        ):
            shape, prover = shape_of(access.buffer), Prover((), self.assumptions)
            if not summary.inner.isdisjoint(access.buffer.variables):
                return None
            if not all(
                changing.isdisjoint(i.variables) and prover.holds((i >= 0) & (i < n))
                for i, n in zip(access.index, shape, strict=True)
            ):
                return None
            copies.setdefault(access.buffer, fresh_buffer("saved", access.buffer.type, shape, range(len(shape))))

        def skeleton(block: Block, saving: bool) -> list[Statement]:
            statements: list[Statement] = []
            for each in block.statements:
                if isinstance(each, Store) and each.buffer in copies:
                    source, target = (each.buffer, copies[each.buffer])[:: 1 if saving else -1]
                    statements += copy_elements(each.at, source, target, each.index)
                inner = [statement for side in each.blocks for statement in skeleton(side, saving)]
                if isinstance(each, Loop) and any(each.counter in summarize(x).uses for x in inner):
                    inner = [Loop(each.at, each.counter, each.count, Block(tuple(inner)), independent=True)]
                statements += inner
            return statements

        save, restore = (skeleton(Block((loop,)), saving) for saving in (True, False))
        if any(not summary.inner.isdisjoint(summarize(each).uses) for each in save):
            return None
        allocations = [Allocate(loop.at, copy, tuple(range(len(shape_of(copy))))) for copy in copies.values()]
        return Block((*allocations, *Rewriter().block(Block(tuple(save))).statements)), Block(tuple(restore))
