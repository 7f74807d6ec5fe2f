"""Tracing a function into a block of its own, in the form that both modes of differentiation start from."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from hotloop.frontend.builder import Raises, Region, current
from hotloop.frontend.joins import ABSENT, join
from hotloop.frontend.values import Array, Value
from hotloop.ir import ops
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import FALSE, TRUE, Expr, Var, cast, make, maximum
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
    bind,
    counter,
    fresh_buffer,
    memory_of,
    walk,
)
from hotloop.ir.rewriter import transform, twin, with_blocks
from hotloop.ir.summary import summarize
from hotloop.ir.types import BOOL
from hotloop.optimize.dependence import find_independent_loops
from hotloop.optimize.fuse import fuse
from hotloop.optimize.pipeline import drop_dead_code, fuse_around_time_loops, inline_and_fuse
from hotloop.optimize.promote import promote
from hotloop.optimize.simplify import simplify
from hotloop.transforms.activity import Activity
from hotloop.transforms.marks import dense_array
from hotloop.transforms.memories import Memories, is_repeatable, root_of
from hotloop.transforms.reciprocals import with_reciprocals
from hotloop.transforms.recursions import closed, with_slopes_of_routines
from hotloop.transforms.rules import EXTREMES
from hotloop.transforms.states import with_fixed_memory
from hotloop.transforms.trails import with_room

# Takes the inputs. Gives new dense arrays to differentiate, and any other value.
Traceable = Callable[[], tuple[list[Array], Value]]
_APART = "a contraction, whose adjoints are contractions only if it stays by itself"


class Captured:
    """A function of `inputs`, which are dense arrays that nothing else holds. They may be copies of `originals`.

    Unless `is_seen`, the function's own values serve only for its derivative.
    """

    def __init__(
        self, inputs: Sequence[Array], function: Traceable, originals: Sequence[Value] = (), *, is_seen: bool = True
    ) -> None:
        self.inputs, builder = inputs, current()
        builder.differentiating += 1
        trails, builder.trails = builder.trails, []
        try:
            with builder.nested() as statements:
                self._region: Region = builder.region
                self._outputs, other = function()
        except Raises:
            builder.statements += with_room(Block(tuple(statements)), builder.trails).statements
            raise
        finally:
            builder.differentiating -= 1
            rooms, builder.trails = builder.trails, trails
        yields = [part for each in self._outputs for part in (memory_of(each.buffer), *each.shape)]
        self._others = other, tuple(each.parts for each in self._region.after.values())
        join([self._others, ABSENT], lambda _, sides: yields.append(sides[0]) or sides[0])  # type: ignore[arg-type,func-returns-value,return-value]
        self.hidden = {x for each in statements for x in (*each.defines, *summarize(each).inner)}
        roots = [root_of(each) for each in inputs]
        self.body = self._prepared(with_room(Block(tuple(statements), tuple(yields)), rooms))
        self.activity, self.memories = self._activity(self.body), Memories(self.body, roots)
        if not (is_seen or self.has_effects or builder.assumptions.strict):
            self.body = with_reciprocals(self.body)
            self.activity, self.memories = self._activity(self.body), Memories(self.body, roots)
            del self.written
        pairs = zip(inputs, originals if self.written.isdisjoint(self.memories.outer) else (), strict=False)
        self._originals = {
            x.buffer: y for x, y in pairs if isinstance(y, Array) and _can_stand_for(y, x) and not self.writes(x)
        }

    def forget_originals(self) -> None:
        self._originals.clear()

    def emit(self, statements: Sequence[Statement]) -> None:
        """Emit statements that were made from the block. Where an input's original will do, they read that."""

        def direct(load: Statement) -> list[Statement]:
            if not isinstance(load, Load) or (original := self._originals.get(load.buffer)) is None:
                return [load]
            index = (*original.position(load.index[: original.ndim]), *load.index[original.ndim :])
            return [replace(load, buffer=original.buffer, index=index)]

        current().statements += transform(Block(tuple(statements)), direct).statements

    def _activity(self, body: Block) -> Activity:
        outputs = [memory_of(each.buffer) for each in self.outputs(body.yields)]
        return Activity(body, [memory_of(each.buffer) for each in self.inputs], outputs)

    def _prepared(self, body: Block) -> Block:
        activity = self._activity(body := closed(body))
        body = with_slopes_of_routines(body, activity)
        body = transform(body, lambda each: _with_shared_extremes(each, activity))
        body = with_fixed_memory(body, self._activity(body), [memory_of(each.buffer) for each in self.inputs])
        # The passes would take the memory of the code around for dead.
        outer = [
            each
            for statement in body.statements
            for each in summarize(statement).accesses
            if each in summarize(statement).uses
        ]
        defined = {each for statement in body.statements for each in statement.defines}
        kept = tuple(dict.fromkeys(each for each in outer if each not in defined))
        program = Program("", (), body._replace(yields=(*body.yields, *kept)), current().assumptions)
        for step in _PASSES:
            program = step(program)
        body = Block(program.body.statements, program.body.yields[: len(body.yields)])
        return _made_explicit(body)

    def outputs(self, yields: Sequence[Expr]) -> list[Array]:
        """Return the outputs of one run of the block."""
        rest = iter(yields)
        return [dense_array(x.dtype, next(rest), [next(rest) for _ in x.shape], x.order) for x in self._outputs]

    def finish(self, yields: Sequence[Expr]) -> Value:
        """Give the objects that the function changed their new state, and return its other value."""
        rest = iter(yields[sum(1 + each.ndim for each in self._outputs) :])
        other, states = join([self._others, ABSENT], lambda *_: next(rest))
        for changed, parts in zip(self._region.after.values(), states, strict=True):
            changed.owner.change(changed.layout, parts)
        return other

    @functools.cached_property
    def written(self) -> set[Expr]:
        return set().union(*map(self.memories.written, self.body.statements))

    def writes(self, array: Array) -> bool:
        return memory_of(array.buffer) in self.written

    @property
    def has_effects(self) -> bool:
        """Whether running the block twice would show."""
        calls = (each for each in walk(self.body) if isinstance(each, Call))
        return (
            bool(self._region.after)
            or not self.written.isdisjoint(self.memories.outer)
            or not all(map(is_repeatable, calls))
        )


def _can_stand_for(original: Array, copy: Array) -> bool:
    return original.dtype == copy.dtype and all(original.strides[k] is copy.strides[k] for k in copy.order[-1:])


def _hide_contractions(program: Program) -> Program:
    def hidden(each: Statement) -> list[Statement]:
        is_one = isinstance(each, Loop) and contraction_of(each)
        return [replace(each, independent=False, obstacle=_APART) if is_one else each]  # type: ignore[call-arg]

    return program._replace(body=transform(program.body, hidden))


def _made_explicit(block: Block) -> Block:
    """Leave only sums among the stores that combine, and let each attempt say which of its blocks ran."""
    statements: list[Statement] = []
    for statement in block.statements:
        if isinstance(statement, Loop) and (statement.independent or statement.obstacle == _APART):
            ordered = any(map(_combines_otherwise, walk(statement.body)))
            statement = replace(statement, independent=not ordered, obstacle="")
        elif isinstance(statement, Store) and statement.combine and _combines_otherwise(statement):
            old = Var("element", statement.value.type)
            statements.append(Load(statement.at, old, statement.buffer, statement.index))
            statement = replace(statement, value=make(statement.combine, old, statement.value), combine=None)
        elif isinstance(statement, Branch) and statement.condition is None:
            then, otherwise = statement.blocks
            statement = replace(
                statement,
                then=then._replace(yields=(*then.yields, TRUE)),
                otherwise=otherwise._replace(yields=(*otherwise.yields, FALSE)),
                results=(*statement.results, Var("succeeded", BOOL)),
            )
        statements.append(with_blocks(statement, _made_explicit))
    return Block(tuple(statements), block.yields)


def _combines_otherwise(store: Statement) -> bool:
    return isinstance(store, Store) and store.combine not in (None, ops.ADD) and store.value.type.is_float


def _with_shared_extremes(loop: Statement, activity: Activity) -> list[Statement]:
    """Give a minimum or maximum the derivative of the mean of the terms that equal it."""
    if not (isinstance(loop, Loop) and len(loop.carries) == 1 and loop.carries[0].combine in EXTREMES):
        return [loop]
    (carry,), (following,), at = loop.carries, loop.body.yields, loop.at
    if carry.result not in activity.active or following.op is not carry.combine:
        return [loop]
    term, type = following.operands[1], following.type
    terms, best = fresh_buffer("terms", type, [maximum(loop.count, 0)], [0]), twin(carry.result)
    body = Block(
        (*loop.body.statements, Store(at, terms, (loop.counter,), term)),
        (make(following.op, carry.variable, make(ops.DERIVED, term)),),
    )
    search = replace(loop, body=body, carries=(carry._replace(initial=make(ops.DERIVED, carry.initial), result=best),))

    def shares(value: Expr) -> tuple[Expr, Expr]:
        ties = cast(value.equals(best), type)
        return ties, make(ops.DERIVED, value.like(0), value, ties)

    position, value = counter("k", loop.count), Var("term", type)
    sums = tuple(Carry(Var("ties", type), each, Var("ties", type), ops.ADD) for each in shares(carry.initial))
    body = Block(
        (Load(at, value, terms, (position,)),), tuple(x.variable + y for x, y in zip(sums, shares(value), strict=True))
    )
    result = make(ops.DERIVED, best, sums[1].result, 1 / sums[0].result)
    tally = Loop(at, position, loop.count, body, sums, independent=True)
    return [Allocate(at, terms, (0,)), search, tally, bind(at, [carry.result], [result])]


# Fused stages have fused adjoints, which recompute their values rather than store them.
_PASSES = (
    drop_dead_code,
    simplify,
    drop_dead_code,
    promote,
    find_independent_loops,
    _hide_contractions,
    fuse,
    simplify,
    drop_dead_code,
    inline_and_fuse,
    fuse_around_time_loops,
    promote,
    simplify,
    drop_dead_code,
)
