"""Saving what the adjoint of a statement will read, but that is overwritten by then.

A statement is split in two versions. The *recording* does the work and fills the tapes. The *replay* computes the same
values from the tapes, calls nothing, and stores only to the arrays that it makes itself. A tape that the adjoint turns
out not to read is dead code.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hotloop.errors import Location
from hotloop.frontend.builder import current
from hotloop.ir import ops
from hotloop.ir.expr import (
    NO_MEMORY,
    TRUE,
    ZERO,
    Expr,
    Var,
    cast,
    constant,
    make,
    maximum,
    minimum,
    postorder,
)
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    Carry,
    Check,
    Load,
    Loop,
    Statement,
    Store,
    bind,
    counter,
    fresh_buffer,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import nest, transform, twin
from hotloop.ir.stages import typical
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import largest
from hotloop.ir.types import BOOL, FLOAT64, INDEX, MEMORY, Type
from hotloop.transforms.activity import Activity
from hotloop.transforms.memories import Cell, Memories, Mirror, Root, is_repeatable
from hotloop.transforms.rules import EXTREMES

# In elements. A loop whose tapes would be larger keeps checkpoints, and is run again between them.
LARGEST_TAPE = 2**20
# The same for a loop that each element of an ensemble runs, many at a time.
LARGEST_TAPE_OF_AN_ELEMENT = 2**12
# Past this, an inner loop's results are computed again rather than kept.
_MOST_TOTALS = 2**24
# The name of what stands in for a tape that cannot be made. That is an error only if the adjoint reads it.
MISSING = "a missing tape"
_NOTHING = constant(0, FLOAT64)


@dataclass(slots=True, eq=False)
class Recalled(Load):
    """A load from a tape, of what was read at `origin`."""

    origin: Cell


class Split(NamedTuple):
    recording: list[Statement]
    replay: list[Statement]


class Step(NamedTuple):
    """With `carries`, the loop that ends `replay` has its variables there. Otherwise it has to be run again."""

    recording: list[Statement]
    replay: list[Statement]
    carries: dict[Var, Cell] | None


class _Box(NamedTuple):
    """The counters of the loops around a point, and a bound on each one's count."""

    counters: tuple[Expr, ...] = ()
    counts: tuple[Expr, ...] = ()


def _volume(extents: Sequence[Expr]) -> Expr:
    """As a float, which cannot overflow."""
    return functools.reduce(operator.mul, (cast(each, FLOAT64) for each in extents), constant(1, FLOAT64))


class Tapes:
    """`emitted` gives an expression as it is where the statement is being emitted."""

    def __init__(self, memories: Memories, activity: Activity, emitted: Callable[[Expr], Expr]) -> None:
        self.memories, self.activity, self.emitted = memories, activity, emitted
        # The counters of the loops between two checkpoints, and bounds that a counter does not carry itself.
        self.segments: set[Var] = set()
        self.highs: dict[Expr, Expr] = {}
        # For each array that a replay starts from a checkpoint, the one that it stands for.
        self.originals: dict[Expr, Expr] = {}
        self.restoring: set[Statement] = set()
        self.has_missing = False

    def is_at_most(self, a: Expr, b: Expr, *, unknown: bool | None = None) -> bool:
        assumptions = current().assumptions
        bounds = [largest(self.emitted(each), lambda x: x in assumptions.inputs) for each in (a, b)]
        if bounds[0] is not None and bounds[1] is not None and assumptions.knows(bounds[0] <= bounds[1]):
            return assumptions.decide(bounds[0] <= bounds[1])
        return bool(typical(a <= b)) if unknown is None else unknown

    def step(self, statement: Statement, overwritten: list[Expr], *, in_ensemble: bool) -> Step:
        splitter = _Splitter(self, statement, overwritten)
        if not isinstance(statement, Loop) or not is_ordered(statement, self.activity):
            return splitter.step({})
        if statement.proceed is not TRUE:
            return self.counted(statement, splitter)
        step = splitter.with_carries(statement)
        written = self.memories.written(statement)
        roots = [self.memories.roots[x] for x in overwritten if x in written and x in self.memories.roots]
        state = sum((_volume(shape_of(each.buffer)) for each in roots), _NOTHING + len(statement.carries))
        room = _NOTHING + (LARGEST_TAPE_OF_AN_ELEMENT if in_ensemble else LARGEST_TAPE)
        if statement.counter in self.segments or self.is_at_most(
            splitter.volume, maximum(state * 4, room), unknown=False
        ):
            return step
        count = cast(maximum(statement.count, 1), FLOAT64)
        each = maximum(splitter.volume / count, 1)
        # The root makes the checkpoints and one segment's tapes least together. A small tape may as well fill a cache.
        length = maximum(make(ops.SQRT, count * state / each), room / (1 if in_ensemble else 16) / each)
        outer = self.in_segments(statement, cast(minimum(length, count), INDEX))
        return _Splitter(self, outer, overwritten).with_carries(outer)

    def counted(self, loop: Loop, splitter: "_Splitter") -> Step:
        """The tapes of a loop that may stop early can be made only once it has run."""
        (*saves, recording), (*restores, replay), _ = splitter.step({})
        assert isinstance(recording, Loop) and isinstance(replay, Loop)
        steps = Carry(Var("steps", INDEX), ZERO, Var("steps", INDEX, ZERO))
        body = recording.body._replace(yields=(*recording.body.yields, steps.variable + 1))
        recording = replace(recording, body=body, carries=(*recording.carries, steps))
        return Step([*saves, recording], [*restores, replace(replay, count=steps.result, proceed=TRUE)], None)

    def in_segments(self, loop: Loop, length: Expr) -> Loop:
        length = maximum(length, 1)
        count = (loop.count + length - 1) // length
        segment = counter("segment", count)
        inner_count = minimum(length, loop.count - segment * length)
        position = counter(loop.counter.name, inner_count)
        self.segments.add(position)
        self.highs[loop.counter] = loop.count - 1
        outer = tuple(carry._replace(variable=self.twin(carry.variable), combine=None) for carry in loop.carries)
        inner = tuple(
            carry._replace(initial=around.variable, result=self.twin(carry.variable))
            for carry, around in zip(loop.carries, outer, strict=True)
        )
        start = bind(loop.at, [loop.counter], [segment * length + position])
        body = loop.body._replace(statements=(start, *loop.body.statements))
        part = replace(loop, counter=position, count=inner_count, body=body, carries=inner, independent=False)
        return replace(part, counter=segment, count=count, body=Block((part,), part.defines), carries=outer)

    def twin(self, variable: Var) -> Var:
        new = twin(variable)
        if variable in self.activity.active:
            self.activity.active.add(new)
        return new


def is_ordered(loop: Loop, activity: Activity) -> bool:
    """Whether the adjoint has to take the iterations backwards."""
    floats = (carry for carry in loop.carries if carry.variable.type.is_float and carry.variable in activity.active)
    return not loop.independent or any(carry.combine is not ops.ADD for carry in floats)


class _Splitter:
    def __init__(self, tapes: Tapes, statement: Statement, overwritten: list[Expr]) -> None:
        self.tapes, self.memories, self.statement, self.overwritten = tapes, tapes.memories, statement, overwritten
        self.inner, self.highs = summarize(statement).inner, dict(tapes.highs)
        self.allocations: list[Statement] = []
        self.volume = _NOTHING
        self.attempts = 0

    def step(self, carries: dict[Var, Cell]) -> Step:
        statement = self.statement
        recording, replay = self.split(statement, self.overwritten, _Box()) if statement.blocks else ([statement],) * 2
        return Step([*self.allocations, *recording], replay, carries)

    def with_carries(self, loop: Loop) -> Step:
        box = _Box((loop.counter,), (maximum(loop.count, 0),))
        variables = [carry.variable for carry in loop.carries if carry.variable.type is not MEMORY]
        carries = {variable: self.tape(variable.type, box, loop.at) for variable in variables}
        (*before, recording), replay, _ = self.step(carries)
        assert isinstance(recording, Loop)
        saves = [Store(loop.at, *cell, variable) for variable, cell in carries.items()]
        body = recording.body._replace(statements=(*saves, *recording.body.statements))
        # A product whose partial values are read is no longer a reduction.
        plain = tuple(carry._replace(combine=None) for carry in recording.carries)
        return Step([*before, replace(recording, body=body, carries=plain, independent=False)], replay, carries)

    def tape(self, type: Type, box: _Box | None, at: Location) -> Cell:
        counters, counts = box or _Box()
        buffer = fresh_buffer(MISSING if box is None else "tape", type, counts, range(len(counts)))
        self.allocations.append(Allocate(at, buffer, tuple(range(len(counts)))))
        self.volume += _volume(counts)
        self.tapes.has_missing |= box is None
        return buffer, counters

    def bound(self, loop: Loop) -> Expr | None:
        if loop.is_unbounded:
            return None
        count = largest(loop.count, lambda each: each not in self.inner, self.highs)
        if count is not None:
            self.highs[loop.counter] = loop.count - 1
        return None if count is None else maximum(count, 0)

    def reads(self, statement: Statement, memory: Expr) -> Expr | None:
        """Return at most how many elements of `memory` one run of the statement loads."""
        if memory not in self.memories.loaded(statement):
            return _NOTHING
        count = self.bound(statement) if isinstance(statement, Loop) else constant(1)
        if count is None or (isinstance(statement, Loop) and statement.proceed is not TRUE):
            return None
        parts = [self.reads(each, memory) for side in statement.blocks for each in side.statements]
        known = [each for each in parts if each is not None and each is not _NOTHING]
        return (
            None
            if None in parts
            else functools.reduce(operator.add, known) * _volume([count])
            if known
            else _volume([])
        )

    def split(self, statement: Statement, memories: list[Expr], box: _Box | None) -> Split:
        at = statement.at
        memories = [each for each in memories if each in self.memories.loaded(statement)]
        if isinstance(statement, Load) and memories:
            cell = self.tape(statement.result.type, box, at)
            return Split([statement, Store(at, *cell, statement.result)], [_recalled(statement, cell)])
        if isinstance(statement, Call) and not is_repeatable(statement):
            cells = {x: self.tape(x.type, box, at) for x in statement.results if x.type is not MEMORY}
            handles = [each for each in statement.results if each not in cells]
            return Split(
                [statement, *(Store(at, *cell, x) for x, cell in cells.items())],
                [bind(at, handles, [NO_MEMORY] * len(handles)), *(Load(at, x, *cell) for x, cell in cells.items())],
            )
        if isinstance(statement, Check):
            return Split([statement], [statement] if self.attempts or _guards_memory(statement) else [])
        if isinstance(statement, Branch):
            return self.branch(statement, memories, box)
        return self.loop(statement, memories, box) if isinstance(statement, Loop) else Split([statement], [statement])

    def block(self, block: Block, memories: list[Expr], box: _Box | None) -> tuple[Block, Block]:
        parts = [self.split(each, memories, box) for each in block.statements]
        recording, replay = (tuple(x for each in parts for x in each[side]) for side in (0, 1))
        return Block(recording, block.yields), Block(replay, block.yields)

    def branch(self, branch: Branch, memories: list[Expr], box: _Box | None) -> Split:
        tapes = len(self.allocations)
        self.attempts += branch.condition is None
        thens, otherwises = (self.block(side, memories, box) for side in branch.blocks)
        self.attempts -= branch.condition is None
        recording, replay = (replace(branch, then=a, otherwise=b) for a, b in zip(thens, otherwises, strict=True))
        if tapes == len(self.allocations) or branch.condition is None or branch is self.statement or box is None:
            return Split([recording], [replay])
        # The replay may round otherwise, and the tapes of the other side are empty.
        cell, taken = self.tape(BOOL, box, branch.at), Var("taken", BOOL)
        return Split(
            [Store(branch.at, *cell, branch.condition), recording],
            [Load(branch.at, taken, *cell), replace(replay, condition=taken)],
        )

    def loop(self, loop: Loop, memories: list[Expr], box: _Box | None) -> Split:
        count, written = self.bound(loop), self.memories.written(loop)
        copied = [] if box is None else [each for each in memories if self.is_copied(loop, each, written)]
        inside = None if box is None or count is None else _Box((*box.counters, loop.counter), (*box.counts, count))
        bodies = self.block(loop.body, [each for each in memories if each not in copied], inside)
        split = Split([replace(loop, body=bodies[0])], [replace(loop, body=bodies[1])])
        for memory in copied:
            assert box
            self.copy(memory, split, box, restored=memory in written)
        # The adjoint of an ordered loop runs it again anyway.
        is_idle = not is_ordered(loop, self.tapes.activity) or self.tapes.activity.active.isdisjoint(loop.defines)
        has_totals = loop.carries and is_idle and all(each.type is not MEMORY for each in loop.defines)
        if (
            has_totals
            and not any(each.combine in EXTREMES for each in loop.carries)
            and box
            and box.counters
            and self.tapes.is_at_most(_volume(box.counts), _NOTHING + _MOST_TOTALS)
        ):
            self.keep_totals(split, box)
        return split

    def is_copied(self, loop: Loop, memory: Expr, written: set[Expr]) -> bool:
        """Whether to save the whole array before the loop, rather than each element as it is read."""
        root = self.memories.roots.get(memory)
        if root is None or memory in self.memories.volatile:
            return False
        if self.memories.is_among(memory, written):
            others = set(summarize(loop).accesses) - {memory}
            runs_again = loop.proceed is not TRUE or self.bound(loop) is None
            runs_again |= loop.counter in self.tapes.segments and loop is not self.statement
            return runs_again and not self.memories.is_among(memory, others)
        reads = self.reads(loop, memory)
        return reads is None or self.tapes.is_at_most(_volume(shape_of(root.buffer)), reads)

    def copy(self, memory: Expr, split: Split, box: _Box, *, restored: bool) -> None:
        at, root = split.replay[-1].at, self.memories.roots[memory]
        saved = source = Mirror.of(root, "tape", box.counts, box.counters)
        self.allocations.append(saved.allocation(at))
        self.volume += _volume(shape_of(saved.buffer))
        split.recording[:0] = _copy(at, Mirror(root, root.buffer), saved)
        if restored:
            source = Mirror.of(root, getattr(memory, "name", "state"))
            own, restoring = memory_of(source.buffer), _copy(at, saved, source)
            self.memories.roots[own] = Root(source.buffer, root.order)
            self.tapes.originals[own] = self.tapes.originals.get(memory, memory)
            self.tapes.restoring.update(walk(Block(restoring)))
            split.replay[:0] = [source.allocation(at), *restoring]

        def redirected(access: Statement) -> list[Statement]:
            if not isinstance(access, Load | Store) or memory_of(access.buffer) is not memory:
                return [access]
            buffer, index = source.cell(access.buffer, access.index)
            is_plain = restored or isinstance(access, Store)
            return [replace(access, buffer=buffer, index=index) if is_plain else _recalled(access, (buffer, index))]  # type: ignore[arg-type]

        split.replay[-1:] = transform(Block((split.replay[-1],)), redirected).statements

    def keep_totals(self, split: Split, box: _Box) -> None:
        """Let the replay load a loop's results. The loop stays, for the derivative alone."""
        loop = split.replay.pop()
        assert isinstance(loop, Loop)
        at, carries, loads, values = loop.at, [], [], []
        for carry in loop.carries:
            cell, saved = self.tape(carry.result.type, box, at), twin(carry.result)
            split.recording.append(Store(at, *cell, carry.result))
            carries.append(carry._replace(result=self.tapes.twin(carry.result)))
            loads.append(Load(at, saved, *cell))
            values.append(make(ops.DERIVED, saved, carries[-1].result, saved.like(1)))
        split.replay.extend([replace(loop, carries=tuple(carries)), *loads, bind(at, loop.defines, values)])


def _recalled(load: Load, cell: Cell) -> Recalled:
    return Recalled(load.at, load.result, *cell, origin_of(load))


def origin_of(access: Load | Store) -> Cell:
    return access.origin if isinstance(access, Recalled) else (access.buffer, access.index)


def _copy(at: Location, source: Mirror, target: Mirror) -> tuple[Statement, ...]:
    root = source.root

    def element(index: tuple[Expr, ...]) -> list[Statement]:
        value = Var("element", root.buffer.type)
        return [Load(at, value, *source.cell(root.buffer, index)), Store(at, *target.cell(root.buffer, index), value)]

    return nest(at, shape_of(root.buffer), root.order, element).statements


def _guards_memory(check: Check) -> bool:
    """The recording has passed every check, but a replay that rounds otherwise must still stay inside its arrays."""
    tests = (each for each in postorder([check.condition]) if each.op.compares)
    return check.failure is None or check.failure.kind is IndexError or any(x.operands[0].type is INDEX for x in tests)
