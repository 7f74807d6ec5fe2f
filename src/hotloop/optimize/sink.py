"""Moving a time loop inside the elementwise loop that it repeats, so that the state can stay in registers.

for t:                              each i:
    each i:                 ->          for t:
        x[i] = f(x[i])                      x[i] = f(x[i])
"""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import TRUE, Expr, Var, constant, substitute
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Check,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    address_of,
    expressions_in,
    fresh_buffer,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, nest, with_blocks
from hotloop.ir.summary import iteration_cost, summarize
from hotloop.ir.symbolic import Prover, slope
from hotloop.ir.types import MEMORY
from hotloop.optimize.dependence import analyse
from hotloop.optimize.distribute import around_contractions
from hotloop.optimize.fuse import fuse_block
from hotloop.optimize.promote import escaping_memory, load_if

# With the time loop inside, an array with a row per step is walked by columns. This much work per element hides that.
_WORK_PER_STRIDED_ACCESS = 8
_SHORT = 8


def sink_time_loops(program: Program) -> Program:
    if not any(isinstance(each, Loop) and not each.independent for each in walk(program.body)):
        return program
    return program._replace(body=_Sinker(program).block(program.body, nested=False))


class _Sinker:
    def __init__(self, program: Program) -> None:
        self.aliases, self.assumptions = Aliases(program.body), program.assumptions
        self.used = {variable for expr in expressions_in(program.body) for variable in expr.variables}

    def block(self, block: Block, *, nested: bool) -> Block:
        statements: list[Statement] = []
        for statement in block.statements:
            if isinstance(statement, Branch) and statement.condition is None and not statement.catches:
                # Its second block is a time loop as it was written, kept to raise the error.
                statements.append(statement)
                continue
            inside = nested or isinstance(statement, Loop)
            new = with_blocks(statement, lambda inner: self.block(inner, nested=inside))  # noqa: B023
            # Once a loop inside has changed, the aliases are out of date, and this loop waits for the next round.
            ready = isinstance(new, Loop) and new is statement and not new.independent
            statements += (self.sink(new, nested) if ready else None) or [new]  # type: ignore[arg-type]
        return Block(tuple(statements), block.yields)

    def sink(self, original: Loop, nested: bool) -> list[Statement] | None:
        parts = self.with_fixed_state(original, nested)
        if parts is None:
            return None
        before, loop, after = parts
        if not any(isinstance(each, Loop) and each.independent for each in loop.body.statements):
            # Arrays of a few elements, once they stay in one place, become variables.
            sizes = [each.operands for each in before if isinstance(each, Allocate)]
            small = sizes and all(extent.is_constant and extent.value <= _SHORT for shape in sizes for extent in shape)
            return [*before, loop, *after] if small else None
        checks = [each for each in loop.body.statements if isinstance(each, Check)]
        unchecked = Block(tuple(each for each in loop.body.statements if each not in checks), loop.body.yields)
        stage = self.interchange(replace(loop, body=fuse_block(unchecked, self.aliases, self.assumptions)))
        if stage is None or (checks and summarize(stage).raises):
            return None
        # What is left of the time loop gives the scalars that it carries, and makes its checks first.
        scalars = Block(
            tuple(each for each in loop.body.statements if isinstance(each, Load | Check)), loop.body.yields
        )
        sunk = [replace(loop, body=scalars), *before, stage, *after]
        if not checks:
            return sunk
        first, second = (Rewriter().block(Block(tuple(each), original.defines)) for each in (sunk, [original]))
        return [Branch(loop.at, None, first, second, original.defines)]

    def with_fixed_state(self, loop: Loop, nested: bool) -> tuple[list[Statement], Loop, list[Statement]] | None:
        """Replace each array that the loop rebinds by one buffer that every iteration overwrites."""
        summary, at = summarize(loop), loop.at
        pairs = list(zip(loop.carries, loop.body.yields, strict=True))
        arrays = [(carry, following) for carry, following in pairs if carry.variable.type is MEMORY]
        if not arrays:
            return [], loop, []
        allocations: dict[Expr, Allocate] = {
            each.memory: each for each in loop.body.statements if isinstance(each, Allocate)
        }
        initials = {carry.variable: carry.initial for carry in loop.carries}
        nexts = {carry.variable: following for carry, following in pairs}
        elsewhere = escaping_memory(Block(loop.body.statements))
        handed_on = [following for carry, following in arrays if carry.result in self.used]
        if len(set(handed_on)) < len(handed_on) or not allocations.keys() >= set(handed_on):
            return None
        before, after, ending, replacements = (
            list[Statement](),
            list[Statement](),
            list[Statement](),
            dict[Expr, Expr](),
        )
        states: dict[Expr, Expr] = {}
        for carry, following in arrays:
            variable, source = carry.variable, following
            for _ in arrays:
                source = nexts.get(source, source)  # type: ignore[call-overload]
            allocation = allocations.get(source)
            buffers = {access.buffer for access in summary.accesses.get(variable, ())}
            overwritten = any(self.aliases.may_overlap(variable, each) for each in summary.written)
            if allocation is None or overwritten or variable in elsewhere or len(buffers) > 1:
                return None
            if any(not summary.inner.isdisjoint(extent.variables) for extent in allocation.operands):
                return None
            if not buffers and (following is not source or variable in nexts.values()):
                return None
            # A name may be unbound or None before the loop. Only the first step's read shows that it has an array.
            may_be_absent = self.aliases.may_be_absent(carry.initial)
            if buffers and may_be_absent and not surely_reads(_after_checks(loop), variable):
                return None
            shape, order = shape_of(allocation.buffer), allocation.order
            # An extent that only a step works out may be negative where there is no step.
            is_sure = (buffers and not may_be_absent) or all(Prover().nonnegative(each) for each in shape)
            if not (is_sure or Prover((), self.assumptions).holds(loop.count > 0)):
                return None
            state = states[variable] = fresh_buffer(variable.name, allocation.buffer.type, shape, order)
            before.append(Allocate(at, state, order))
            for buffer in buffers:
                settled = buffer
                for _ in arrays:
                    settled = substitute(settled, nexts)
                if settled is not allocation.buffer or shape_of(buffer) != shape:
                    return None
                replacements[buffer] = state
                exists = loop.count > 0 if may_be_absent else TRUE
                before += _copy(loop, substitute(buffer, initials), state, order, exists)
        for carry, following in arrays:
            state, allocation = states[carry.variable], allocations.get(following)
            order = next(each.order for each in before if isinstance(each, Allocate) and each.buffer is state)
            source = allocation.buffer if allocation else fresh_buffer("old", state.type, shape_of(state), order)
            if not allocation:
                ending[:0] = [Allocate(at, source, order), *_copy(loop, states[following], source, order)]
            ending += _copy(loop, source, state, order)
            ran = TRUE if Prover((), self.assumptions if nested else None).holds(loop.count > 0) else loop.count > 0
            after.append(Branch(at, ran, Block((), (memory_of(state),)), Block((), (carry.initial,)), (carry.result,)))
        scalars = [(carry, following) for carry, following in pairs if carry.variable.type is not MEMORY]
        body = Block((*loop.body.statements, *ending), tuple(following for _, following in scalars))
        statements, (*yields, proceed) = Rewriter(replacements).block(body, [loop.proceed])
        carries = tuple(carry for carry, _ in scalars)
        return before, replace(loop, body=Block(statements, tuple(yields)), carries=carries, proceed=proceed), after

    def interchange(self, loop: Loop) -> Loop | None:
        summary, statements = summarize(loop), loop.body.statements
        stages = [each for each in statements if not isinstance(each, Load)]
        loads = tuple(each for each in statements if isinstance(each, Load))
        if len(stages) != 1 or not isinstance(stage := stages[0], Loop) or not stage.independent or stage.carries:
            return None
        if not summary.inner.isdisjoint(stage.count.variables) or not _pays(loop, stage):
            return None
        if any(map(contraction_of, around_contractions(stage, self.aliases))):
            # Its rows gain more from sharing an operand in registers than from keeping their state there.
            return None
        if summary.raises and (len(summary.raises) > 1 or self.aliases.writes_visible(summary)):
            return None
        if any(self.aliases.may_overlap(memory_of(load.buffer), each) for load in loads for each in summary.written):
            return None
        inner = replace(loop, body=Block((*loads, *stage.body.statements), loop.body.yields))
        outer = replace(stage, body=Rewriter().block(Block((self.interchange(inner) or inner,))), independent=False)
        outer = analyse(outer, self.aliases, self.assumptions)
        return outer if outer.independent else None


def _after_checks(loop: Loop) -> list[Statement]:
    """Return a step without the checks that are made before anything else, once it is moved inside a stage."""
    has_stage = any(isinstance(each, Loop) and each.independent for each in loop.body.statements)
    return [each for each in loop.body.statements if not (has_stage and isinstance(each, Check))]


def surely_reads(statements: Sequence[Statement], memory: Expr) -> bool:
    """Whether `memory` is loaded with no branch around that and no check before it."""
    for each in statements:
        if isinstance(each, Load) and memory_of(each.buffer) is memory:
            return True
        if isinstance(each, Loop) and surely_reads(each.body.statements, memory):
            return True
        if summarize(each).raises:
            break
    return False


def _copy(loop: Loop, source: Expr, target: Expr, order: tuple[int, ...], exists: Expr = TRUE) -> tuple[Statement, ...]:
    """The test whether the source `exists` is inside the loops, so that they can still fuse."""
    shape = shape_of(target)
    short = [axis for axis in order if shape[axis].is_constant and shape[axis].value <= _SHORT]
    positions: list[dict[int, Expr]] = [{}]
    for axis in short:
        positions = [{**each, axis: shape[axis].like(k)} for each in positions for k in range(shape[axis].value)]

    def body(index: tuple[Var, ...]) -> list[Statement]:
        statements: list[Statement] = []
        for fixed in positions:
            place = tuple(fixed.get(axis, i) for axis, i in enumerate(index))
            value = load_if(loop.at, exists, (source, place), statements)
            statements.append(Store(loop.at, target, place, value))
        return statements

    return nest(loop.at, shape, [axis for axis in order if axis not in short], body).statements


def _pays(loop: Loop, stage: Loop) -> bool:
    summary = summarize(stage)
    moving = summarize(loop).inner - summary.inner
    accesses = [access for each in summary.accesses.values() for access in each]
    indexed = [(access, frozenset[Var]().union(*(i.variables for i in access.index))) for access in accesses]
    strided = sum(stage.counter in variables and not moving.isdisjoint(variables) for _, variables in indexed)
    has_state = any(access.writes and moving.isdisjoint(variables) for access, variables in indexed)
    work = sum(iteration_cost(each) for each in walk(Block((stage,))) if isinstance(each, Loop))
    # Steps along the contiguous axis turn the stage's scattered accesses into runs.
    steps = [slope(address_of(x.buffer, x.index), loop.counter, {loop.counter}) for x, _ in indexed]
    runs = sum(
        step in (constant(x.buffer.type.size), constant(-x.buffer.type.size))
        and stage.counter in variables
        and len(x.index) > 1
        for step, (x, variables) in zip(steps, indexed, strict=True)
    )
    return 2 * runs > strided > 0 or (has_state and work >= strided * _WORK_PER_STRIDED_ACCESS)
