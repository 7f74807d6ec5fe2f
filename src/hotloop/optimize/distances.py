"""Running a loop whose iterations may depend on each other as a few loops whose iterations do not.

Where it reads one fixed element, it is cut at the iteration that writes it. Where it reads a fixed distance behind
what it writes, it goes in chunks of at most that length. What it reads ahead is copied before each chunk.
"""

from collections.abc import Callable
from dataclasses import replace

from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expr,
    any_of,
    constant,
    maximum,
    minimum,
    select,
    substitute,
)
from hotloop.ir.lanes import is_contiguous
from hotloop.ir.program import (
    Allocate,
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    address_of,
    counter,
    fresh_buffer,
    memory_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.stages import Part, accesses_in, in_parts, part_of, strip_of
from hotloop.ir.summary import Access, summarize
from hotloop.ir.symbolic import Assumptions, slope
from hotloop.optimize.dependence import analyse, may_collide
from hotloop.optimize.ranges import either_version

_MOST_STATEMENTS, _MOST_ACCESSES = 120, 16
# A shorter chunk is slower on lanes than in order, and a copy of a longer one leaves the first cache.
_SHORTEST, _LONGEST = 16, 1024
_CHUNK_BYTES = 128
_ANY_LENGTH = constant(2**62)


def split_dependences(program: Program) -> Program:
    def search(block: Block) -> Block:
        statements: list[Statement] = []
        for statement in block.statements:
            found = None
            if isinstance(statement, Loop) and not statement.independent and statement.proceed is TRUE:
                found = _Conflicts(statement, aliases, program.assumptions).resolved(search)
            is_taken = isinstance(statement, Loop) and statement.independent and _runs_across(statement)
            statements += found or [statement if is_taken else with_blocks(statement, search)]
        return Block(tuple(statements), block.yields)

    aliases = Aliases(program.body)
    return program._replace(body=search(program.body))


def _runs_across(stage: Loop) -> bool:
    """Whether its iterations store side by side, so that it is a better lane axis than any loop inside."""
    stores = [each for each, _ in accesses_in(stage.body) if isinstance(each, Store)]
    return bool(stores) and all(is_contiguous(each, stage) for each in stores)


class _Conflicts:
    def __init__(self, loop: Loop, aliases: Aliases, assumptions: Assumptions) -> None:
        self.loop, self.aliases, self.assumptions, self.summary = loop, aliases, assumptions, summarize(loop)
        self.is_innermost = not any(isinstance(each, Loop) for each in walk(loop.body))
        # The iteration that must run by itself, the most that may run together, and the loads to make beforehand.
        self.point: Expr | None = None
        self.limit = _ANY_LENGTH
        self.early: dict[Load, None] = {}

    def resolved(self, search: Callable[[Block], Block]) -> list[Statement] | None:
        """`search` treats the loops inside."""
        loop, summary = self.loop, self.summary
        if summary.size > _MOST_STATEMENTS or summary.raises:
            return None
        excused = {memory for memory in summary.accesses if memory in summary.written and self.covers(memory)}
        is_tested = self.limit is not _ANY_LENGTH or bool(self.early)
        if not (self.point is not None or is_tested) or (is_tested and not self.is_innermost):
            return None
        is_long = self.limit >= _SHORTEST
        if is_long is FALSE or (self.point is not None and is_tested):
            return None
        free = analyse(loop, self.aliases, self.assumptions, excused)
        if not free.independent or not self.early.keys() <= {*free.body.statements}:
            return None
        if self.point is not None:
            return [_around(with_blocks(free, search), self.point)]
        if self.early and self.assumptions.adopts(5):
            return self.in_vectors(free)
        size = maximum(minimum(self.limit, _LONGEST if self.early else free.count), 1)
        return [either_version(is_long, self.in_chunks(free, strip_of(free, size, "chunk"), _LONGEST), loop)]

    def in_vectors(self, free: Loop) -> list[Statement]:
        """The copy of so short a chunk stays in registers. The rest goes in order, which needs no masked store."""
        size = max(_CHUNK_BYTES // max(each.buffer.type.size for each in self.early), _SHORTEST)
        count = select(self.limit >= size, maximum(free.count, 0) // size, 0)
        number, done = counter("chunk", count), count * size
        chunks = self.in_chunks(free, Part(number, count, number * size, constant(size)), size)
        carries = tuple(x._replace(initial=value) for x, value in zip(self.loop.carries, chunks.yields, strict=True))
        return [*chunks.statements, part_of(replace(self.loop, carries=carries), done, free.count - done)]

    def covers(self, memory: Expr) -> bool:
        """Note what keeps apart the iterations that meet in `memory`. If nothing does, note nothing."""
        loop, before = self.loop, (self.point, self.limit, dict(self.early))
        accesses = [each for each, _ in accesses_in(loop.body) if memory_of(each.buffer) is memory]
        buffer = accesses[0].buffer if accesses else ZERO
        if not 0 < len(accesses) <= _MOST_ACCESSES or any(x.buffer is not buffer for x in accesses):
            return False
        if role(memory) == "shared" or not self.summary.inner.isdisjoint(buffer.variables):
            return False
        stores = [each for each in accesses if isinstance(each, Store)]
        for store in stores:
            for position, other in enumerate(accesses):
                a, b = (Access(buffer, each.index, True, None) for each in (store, other))
                if may_collide(a, loop, b, loop, self.assumptions):
                    if not self.separate(store, other, is_earlier=position < accesses.index(stores[0])):
                        self.point, self.limit, self.early = before
                        return False
        return True

    def separate(self, store: Store, other: Load | Store, *, is_earlier: bool) -> bool:
        loop, inner, axes = self.loop, self.summary.inner, list[tuple[Expr, Expr, Expr, Expr]]()
        for pair in zip(store.index, other.index, strict=True):
            a, b = (substitute(each, {loop.counter: ZERO}) for each in pair)
            s, t = (slope(each, loop.counter, inner) for each in pair)
            if s is not None and t is not None:
                axes.append((a, b, s, t))
        for start, fixed, step, other_step in axes:
            if other_step is ZERO and step in (ONE, constant(-1)) and self.point in (None, (fixed - start) * step):
                self.point = (fixed - start) * step
                return True
        # Neighbours at a constant distance are apart only in a loop too short to matter.
        are_neighbours = all((a - b).is_constant and s is t and s.is_constant for a, b, s, t in axes)
        apart = FALSE if are_neighbours else any_of(_never_meet(*axis, loop.count) for axis in axes)
        limit = ZERO
        for start, other_start, step, other_step in axes:
            if step is other_step and step.is_constant and step.value and isinstance(other, Load):
                ahead = (other_start - start) * (1 if step.value > 0 else -1)
                if ahead.is_constant and ahead.value < 0:
                    limit = maximum(limit, -ahead // abs(step.value))
                elif other in loop.body.statements and is_earlier and len(axes) == len(other.index):
                    limit = select(ahead >= 0, _ANY_LENGTH, -ahead // abs(step.value))
                    self.early[other] = None
                    break
        self.limit = minimum(self.limit, select(apart, _ANY_LENGTH, limit))
        return apart is not FALSE or limit is not ZERO

    def in_chunks(self, free: Loop, chunk: Part, room: int) -> Block:
        at = free.at
        copies = {load: fresh_buffer("ahead", load.buffer.type, [constant(room)], [0]) for load in self.early}
        place, statements = free.counter - chunk.start, free.body.statements
        # The copies run the way that their arrays do.
        steps = (slope(address_of(x.buffer, x.index), free.counter, {free.counter}) for x in self.early)
        place = (
            chunk.length - 1 - place if all(x is not None and x.is_constant and x.value < 0 for x in steps) else place
        )
        saves = [x for load, copy in copies.items() for x in (load, Store(at, copy, (place,), load.result))]
        recalled = tuple(Load(x.at, x.result, copies[x], (place,)) if x in copies else x for x in statements)
        before = [chunk.of(replace(free, body=Block(tuple(saves)), carries=()))] if copies else []
        chunks = in_parts(replace(free, body=Block(recalled, free.body.yields)), chunk, before)
        allocations = (Allocate(at, copy, (0,)) for copy in copies.values())
        return Rewriter().block(Block((*allocations, chunks), chunks.defines))


def _never_meet(start: Expr, other_start: Expr, step: Expr, other_step: Expr, count: Expr) -> Expr:
    """Return whether two indices that move evenly are equal, if ever, only within one iteration."""
    if start is other_start and step is other_step:
        return step.differs(0)
    end, other_end = start + step * (count - 1), other_start + other_step * (count - 1)
    return (maximum(start, end) < minimum(other_start, other_end)) | (
        maximum(other_start, other_end) < minimum(start, end)
    )


def _around(loop: Statement, point: Expr) -> Loop:
    """Return the iterations before `point`, that one, and those after it, as one loop of three parts."""
    assert isinstance(loop, Loop)
    is_inside = (point >= 0) & (point < loop.count)
    part = counter("part", parts := select(is_inside, 3, 1))
    start = select(part < 1, 0, point + part - 1)
    stop = select(is_inside & (part < 2), point + part, loop.count)
    return in_parts(loop, Part(part, parts, start, stop - start))
