"""Reverse mode: a block is run while it records, and then the adjoints of its statements follow, last first.

The adjoint of a loop or branch does the same for each run of its body, from the replay. So values are recomputed
rather than stored, and nothing is ever undone. Each array that needs a derivative has a shadow for its cotangents.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from hotloop.errors import CompileError, Location
from hotloop.frontend.builder import current
from hotloop.frontend.numpy import stages
from hotloop.frontend.values import Array
from hotloop.ir import ops
from hotloop.ir.expr import NO_MEMORY, TRUE, Expr, Var, constant, postorder
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    Carry,
    Load,
    Loop,
    Rule,
    Statement,
    Store,
    counter,
    expressions_in,
    memory_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, twin
from hotloop.ir.stages import accesses_in
from hotloop.ir.summary import summarize
from hotloop.ir.types import MEMORY
from hotloop.optimize.dead import drop_dead
from hotloop.optimize.forwarding import plainly_distinct
from hotloop.transforms.accumulations import arrange_accumulations, starting_from
from hotloop.transforms.capture import Captured
from hotloop.transforms.cotangents import Cotangents, Term
from hotloop.transforms.leaves import finished
from hotloop.transforms.marks import Site, apply_rule, arrays_of, memories_of, zeros_like
from hotloop.transforms.memories import Cell, Mirror, root_of
from hotloop.transforms.products import Product
from hotloop.transforms.rules import CHOICES
from hotloop.transforms.tapes import MISSING, Step, Tapes, is_ordered, origin_of


class Reverse:
    """Making one emits the block. `yields` are those of that run.

    If it `is_deferred`, anything outside the block may be overwritten before `pull_back`.
    """

    def __init__(self, captured: Captured, *, is_deferred: bool = False) -> None:
        self.captured, self._sweeper = captured, _Sweeper(captured)
        memories = captured.memories
        self._owned = [*(memory_of(each.buffer) for each in captured.inputs), *memories.outer]
        if is_deferred:
            captured.forget_originals()
            self._sweeper.exposed = {*memories.outer, *(each for each in captured.body.yields if each.type is MEMORY)}
        self._steps = self._sweeper.record(captured.body.statements, self._owned, first=True)
        self.yields = self._sweeper.exprs(captured.body.yields)
        self.outputs = captured.outputs(self.yields)
        captured.emit(self._sweeper.output)

    def gradients(self, cotangents: Sequence[Array]) -> list[Array]:
        """Return the cotangents of the inputs as the user gets them: conjugated, and with no -0."""
        # A sum from +0 never gives -0, which saves a pass over the result.
        is_final = [each.dtype.kind == "f" and not self.captured.writes(each) for each in self.captured.inputs]
        pairs = zip(self.pull_back(cotangents, [0.0 if each else -0.0 for each in is_final]), is_final, strict=True)
        return [each if final else finished(each, conjugate=True) for each, final in pairs]

    def pull_back(self, cotangents: Sequence[Array], zeros: Sequence[float]) -> list[Array]:
        """Return a cotangent for each input, summed from its one of `zeros`.

        `cotangents` are laid out as the outputs, and may be overwritten.
        """
        sweeper, captured = self._sweeper, self.captured
        memo, sweeper.memo, sweeper.output = sweeper.memo, dict(sweeper.memo), []
        results = [stages.allocate(each.dtype, each.shape, each.order) for each in captured.inputs]
        given = zip((*captured.inputs, *captured.outputs(captured.body.yields)), (*results, *cotangents), strict=True)
        sweeper.shadows = {memory_of(array.buffer): Mirror(root_of(array), shadow.buffer) for array, shadow in given}
        sweeper.has_chosen = False
        sweeper.reverse(self._steps, sweeper.cotangents_for(self._steps), self._owned)
        sweeper.memo, adjoint = memo, Block(tuple(sweeper.output), tuple(memory_of(each.buffer) for each in results))
        if sweeper.tapes.has_missing:
            _require_tapes(adjoint)
        adjoint = arrange_accumulations(adjoint)
        for result, zero in zip(results, zeros, strict=True):
            if (direct := starting_from(adjoint, result.buffer, constant(zero, result.buffer.type))) is not None:
                adjoint = direct
            else:
                stages.assign(result, complex(zero, zero) if result.dtype.kind == "c" else zero)
        captured.emit(adjoint.statements)
        return results


def _require_tapes(adjoint: Block) -> None:
    for load in walk(drop_dead(adjoint)):
        if isinstance(load, Load) and getattr(memory_of(load.buffer), "name", "") == MISSING:
            problem = "the derivative needs this value again, but it is made in a loop whose length is not known before"
            raise CompileError(problem, "compute it before the loop, or loop over a `range`", load.at)


class _Sweeper(Rewriter):
    """Emits the statements that it is given, and their adjoints."""

    def __init__(self, captured: Captured) -> None:
        super().__init__()
        self.activity, self.memories = captured.activity, captured.memories
        self.hidden = captured.hidden
        self.tapes = Tapes(self.memories, self.activity, self.expr)
        self.shadows: dict[Expr, Mirror] = {}
        # The memories that a replay really stores to, or None during the first run.
        self.real: set[Expr] | None = None
        # Whether a cotangent in memory may be the zero of a branch that was not taken.
        self.has_chosen = False
        self.in_ensemble = False
        # What others may overwrite after the first run.
        self.exposed: set[Expr] = set()
        self.loop_start = 0
        self.first_stores: set[Statement] = set()
        self._touched: dict[Statement, dict[Expr, None]] = {}

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Load):
            self.load(statement)
        elif not isinstance(statement, Store) or self.real is None or memory_of(statement.buffer) in self.real:
            super().statement(statement)
        if isinstance(statement, Allocate) and self.real is not None:
            self.real.add(statement.memory)

    def active_memory(self, buffer: Expr) -> Expr | None:
        memory = self.tapes.originals.get(memory_of(buffer), memory_of(buffer))
        return memory if memory in self.activity.active and buffer.type.is_float else None

    def touched(self, statement: Statement) -> dict[Expr, None]:
        """Return the memories whose shadows the statement's adjoint uses."""
        if statement not in self._touched:
            found = [x for side in statement.blocks for each in side.statements for x in self.touched(each)]
            if isinstance(statement, Load | Store) and statement not in self.tapes.restoring:
                found += [x for x in [self.active_memory(origin_of(statement)[0])] if x is not None]
            elif isinstance(statement, Call) and isinstance(statement.target, Rule):
                inputs, outputs, *_ = memories_of(statement)
                found += [each for each in (*inputs, *outputs) if each in self.activity.active]
            self._touched[statement] = dict.fromkeys(found)
        return self._touched[statement]

    def record(self, statements: Sequence[Statement], outer: Sequence[Expr] = (), *, first: bool = False) -> list[Step]:
        owned, steps = {*outer, *(x for each in statements for x in each.defines)}, []
        written = set(self.exposed if first else ())
        overwritten = []
        for statement in reversed(statements):
            written |= self.memories.written(statement)
            loaded = self.memories.loaded(statement)
            volatile = self.memories.volatile if first else ()
            overwritten.append(
                [x for x in loaded if x in volatile or (x in owned and self.memories.is_among(x, written))]
            )
        if not first:
            self.real = set()
        for statement, memories in zip(statements, reversed(overwritten), strict=True):
            if self.is_active(statement):
                steps.append(self.tapes.step(statement, memories, in_ensemble=self.in_ensemble))
            else:
                steps.append(Step([statement], [statement], {}))
            for each in steps[-1].recording:
                self.statement(each)
        return steps

    def cotangents_for(self, steps: Sequence[Step], *arguments: Var) -> Cotangents:
        levels = dict.fromkeys(arguments, 0)
        levels.update((x, k) for k, step in enumerate(steps, 1) for each in step.replay for x in each.defines)
        return Cotangents(self.activity, levels, self.expr, self.loop_start)

    def reverse(self, steps: Sequence[Step], pending: Cotangents, outer: Sequence[Expr] = (), level: int = 0) -> None:
        """With a `level`, the steps all stand for one statement of the block."""
        statements = [each for step in steps for each in step.replay]
        unshadowed = {*outer, *(x for each in statements for x in each.defines)}.difference(self.shadows)
        self.find_first_stores(statements)
        for position, step in reversed(list(enumerate(steps, 1))):
            last = step.replay[-1]
            pending.descend(level or position, last.at)
            self.has_chosen |= pending.has_chosen
            if not self.touched(last) and pending.terms.keys().isdisjoint(last.defines):
                continue
            for memory in (each for each in self.touched(last) if each in unshadowed):
                unshadowed.remove(memory)
                shadow = self.shadows[memory] = self.memories.shadow_of(memory, last.at)
                self.real = set()
                self.inline(Block((shadow.allocation(last.at), *shadow.zeros(last.at).statements)))
            if step.carries is None:
                self.reverse(self.record(step.replay), pending, level=level or position)
            else:
                self.adjoint(last, step.carries, pending)

    def find_first_stores(self, statements: Sequence[Statement]) -> None:
        """A store that overwrites nothing need not clear its shadow."""
        new = {each.memory for each in statements if isinstance(each, Allocate)}
        for statement in statements:
            for memory in (each for each in self.touched(statement) if each in new):
                new.remove(memory)
                own = [x for x in accesses_in(Block((statement,))) if self.active_memory(origin_of(x[0])[0]) is memory]
                cells = [origin_of(access) for access, _ in own]
                once = all(
                    isinstance(x, Store) and not x.combine and all(y.independent for y in loops) for x, loops in own
                )
                if once and all(plainly_distinct(a, b) for a, b in itertools.combinations(cells, 2)):
                    self.first_stores.update(access for access, _ in own)

    def started(self, value: Expr) -> Term:
        return Term(Product(1, value), TRUE, value, self.has_chosen)

    def shadow_cell(self, access: Load | Store) -> Cell:
        buffer, index = origin_of(access)
        own, shadow = memory_of(buffer), self.shadows[self.active_memory(buffer)]  # type: ignore[index]
        buffer, index = (
            shadow._replace(root=self.memories.roots[own]) if own in self.tapes.originals else shadow
        ).cell(buffer, index)
        return self.expr(buffer), self.exprs(index)

    def adjoint(self, statement: Statement, carries: dict[Var, Cell], pending: Cotangents) -> None:
        at = statement.at
        if isinstance(statement, Load):
            if term := pending.take(statement.result):
                self.output.append(Store(at, *self.shadow_cell(statement), term.value, ops.ADD))
        elif isinstance(statement, Store):
            cell, value = self.shadow_cell(statement), Var("cotangent", statement.value.type)
            self.output.append(Load(at, value, *cell))
            if not statement.combine and statement not in self.first_stores:
                self.output.append(Store(at, *cell, value.like(-0.0)))
            pending.add(statement.value, self.started(value))
        elif isinstance(statement, Branch):
            self.reverse_branch(statement, pending)
        elif isinstance(statement, Loop):
            self.reverse_loop(statement, carries, pending)
        elif isinstance(statement, Call) and isinstance(statement.target, Rule):
            self.by_rule(statement, statement.target)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        saved = self.output, self.shadows, self.in_ensemble, self.loop_start
        self.output, self.shadows = [], dict(self.shadows)
        with self.scope():
            yield self.output
        self.output, self.shadows, self.in_ensemble, self.loop_start = saved

    def sweep(self, block: Block, seeds: Sequence[Term | None], at: Location, *arguments: Var) -> Cotangents:
        """Return what is left for the block's `arguments`, and for the expressions that come from outside."""
        steps = self.record(block.statements)
        pending = self.cotangents_for(steps, *arguments)
        for value, seed in zip(block.yields, seeds, strict=True):
            if seed:
                pending.add(value, seed._replace(amount=seed.amount.regrouped(pending.is_fixed)))
        self.reverse(steps, pending)
        pending.descend(0, at)
        self.has_chosen |= pending.has_chosen
        return pending

    def reverse_branch(self, branch: Branch, pending: Cotangents) -> None:
        seeds = list(map(pending.take, branch.results))
        if branch.condition is TRUE and not branch.then.statements:
            for value, seed in zip(branch.then.yields, seeds, strict=True):
                if seed:
                    pending.add(value, seed)
            return
        if branch.catches:
            self.require_late_writes(branch)
        # An attempt of our own has a second block only to raise an error.
        blocks = branch.blocks if branch.catches or branch.condition is not None else (branch.then, None)
        sides: list[tuple[list[Statement], dict[Expr, Expr]]] = []
        for block in blocks:
            with self.nested() as statements:
                left = self.sweep(block, seeds, branch.at).terms if block else {}
                sides.append((statements, {node: term.value for node, term in left.items()}))
        results = {node: Var("cotangent", node.type) for _, left in sides for node in left}
        then, otherwise = (Block(tuple(x), tuple(left.get(n, n.like(-0.0)) for n in results)) for x, left in sides)
        condition = self.expr(branch.results[-1] if branch.condition is None else branch.condition)
        self.output.append(Branch(branch.at, condition, then, otherwise, tuple(results.values())))
        self.has_chosen = True
        for node, result in results.items():
            pending.add(node, self.started(result))

    def require_late_writes(self, attempt: Branch) -> None:
        wrote, own = False, {x for each in attempt.then.statements for x in each.defines}
        for statement in attempt.then.statements:
            wrote |= any(x in self.touched(statement) and x not in own for x in summarize(statement).written)
            if wrote and summarize(statement).raises:
                problem = "a derivative cannot follow a `try` that changes an array, or uses `:=`, and may then fail"
                raise CompileError(problem, "make that change after the `try`", attempt.at)

    def reverse_loop(self, loop: Loop, tapes: dict[Var, Cell], pending: Cotangents) -> None:
        at, count, ordered = loop.at, self.expr(loop.count), is_ordered(loop, self.activity)
        position, variables = counter(loop.counter.name, count), [carry.variable for carry in loop.carries]
        seeds = list(map(pending.take, loop.defines))
        # What an ordered loop hands from each iteration to the one before.
        handed: dict[Var, Carry] = {}
        if ordered:
            nodes = postorder(expressions_in(loop.body))
            self.has_chosen |= any(x.op in CHOICES and x.type.is_float and self.activity.is_active(x) for x in nodes)
            self.has_chosen |= any(
                isinstance(x, Branch) and x.condition is not TRUE and self.is_active(x) for x in walk(loop.body)
            )
            for k, variable in enumerate(variables):
                if variable in self.activity.active and variable.type.is_float:
                    start, own = seeds[k], Var(f"d_{variable.name}", variable.type)
                    handed[variable] = Carry(own, start.value if start else own.like(-0.0), twin(own))
                    seeds[k] = self.started(own)
        with self.nested() as statements:
            self.in_ensemble, self.loop_start = self.in_ensemble or not ordered, position.serial
            self.memo[loop.counter] = count - 1 - position if ordered else position
            for variable in variables:
                if variable in tapes:
                    self.load(Load(at, variable, *tapes[variable]))
                else:
                    self.memo[variable] = NO_MEMORY if variable.type is MEMORY else variable.like(0)
            left = self.sweep(loop.body, seeds, at, loop.counter, *variables)
            earlier = {variable: left.take(variable) for variable in variables}
            yields = [term.value if (term := earlier[x]) else x.like(-0.0) for x in handed]
            totals = {node: Var("cotangent", node.type) for node in left.terms}
            yields += [totals[node] + term.value for node, term in left.terms.items()]
        sums = [Carry(total, total.like(-0.0), twin(total), None, total.type.bits < 64) for total in totals.values()]
        body = Block(tuple(statements), tuple(yields))
        self.output.append(
            Loop(at, position, count, body, (*handed.values(), *sums), independent=not ordered, fused=loop.fused)
        )
        for carry, seed in zip(loop.carries, seeds, strict=True):
            if seed:
                pending.add(carry.initial, self.started(handed[carry.variable].result) if ordered else seed)
        for node, carry in zip(totals, sums, strict=True):
            pending.add(node, self.started(carry.result))

    def is_active(self, statement: Statement) -> bool:
        return bool(self.touched(statement)) or not self.activity.active.isdisjoint(statement.defines)

    def by_rule(self, call: Call, rule: Rule) -> None:
        builder, (own_inputs, own_outputs, _) = current(), arrays_of(rule, call.arguments)
        inputs, outputs, residuals = arrays_of(rule, self.exprs(call.arguments))

        def shadow(own: Array, array: Array) -> Array | None:
            found = self.shadows.get(memory_of(own.buffer))
            return found and replace(array, buffer=self.expr(found.buffer))

        with builder.nested() as statements, builder.located(call.at):
            shadows = map(shadow, own_outputs, outputs)
            given = [zeros_like(x) if own is None else own for x, own in zip(outputs, shadows, strict=True)]
            cotangents = apply_rule(rule, Site(inputs, outputs, residuals, given), self.hidden)
            for target, cotangent in zip(map(shadow, own_inputs, inputs), cotangents, strict=True):
                if target is not None and cotangent is not None:
                    stages.assign(target, target + cotangent)
        self.output += statements
