"""Making room for the lists that grow in a traced block. See `frontend/objects/trails.py`."""

from collections.abc import Iterator, Sequence

from hotloop.errors import CompileError
from hotloop.frontend.objects.trails import FIX_THE_SIZE, Room
from hotloop.ir.expr import UNBOUNDED, ZERO, Expr, maximum, minimum, product
from hotloop.ir.program import Block, Loop, Statement, bind
from hotloop.ir.rewriter import with_blocks
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import LARGEST_EXTENT, largest
from hotloop.transforms.activity import reach
from hotloop.transforms.states import merges_of


def with_room(block: Block, rooms: Sequence[Room]) -> Block:
    starts = {room.start: room for room in rooms}

    def visit(block: Block) -> Block:
        statements: list[Statement] = []
        for position, statement in enumerate(block.statements):
            if room := starts.get(statement):
                statements += _made(room, block.statements[position + 1 :])
            else:
                statements.append(with_blocks(statement, visit))
        return Block(tuple(statements), block.yields)

    for room in rooms:
        _require_unchanged(room, block)
    return visit(block) if rooms else block


def _placed(
    statements: Sequence[Statement], around: tuple[Loop, ...] = ()
) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    for statement in statements:
        yield statement, around
        for inner in statement.blocks:
            yield from _placed(inner.statements, (*around, statement) if isinstance(statement, Loop) else around)


def _made(room: Room, later: Sequence[Statement]) -> list[Statement]:
    unknown = {x for each in later for x in (*each.defines, *summarize(each).inner)}

    def bound(count: Expr, statement: Statement) -> Expr:
        most = None if UNBOUNDED in (count, *count.operands) else largest(count, lambda each: each not in unknown)
        if most is None:
            problem = "a derivative cannot follow a list that grows in a loop whose length is not known before the list"
            raise CompileError(
                problem, f"loop over a `range`, with a `break` if need be, or {FIX_THE_SIZE}", statement.at
            )
        return maximum(most, 0)

    capacity = ZERO
    for statement, loops in _placed(later):
        if statement in room.growths:
            capacity += product(bound(each, statement) for each in (room.growths[statement], *(x.count for x in loops)))
    if any(not unknown.isdisjoint(extent.variables) for each in room.allocations for extent in each.operands):
        problem = "a derivative cannot follow a list of arrays whose shape is not known before the list"
        raise CompileError(problem, FIX_THE_SIZE, room.start.at)
    return [bind(room.start.at, [room.capacity], [minimum(maximum(capacity, 0), LARGEST_EXTENT)]), *room.allocations]


def _require_unchanged(room: Room, block: Block) -> None:
    """The plain function's list would share an array's later changes, which a copy does not."""
    placed = list(_placed(block.statements)) if room.copies else []
    targets: dict[Expr, list[Expr]] = {}
    for variable, source in (pair for each, _ in placed for merge in merges_of(each) for pair in merge.pairs()):
        targets.setdefault(source, []).append(variable)
    written: set[Expr] = set()
    for statement, loops in reversed(placed):
        written |= set() if statement.blocks else summarize(statement).written
        if statement in room.copies:
            again = written.union(*(summarize(each).written for each in loops))
            if not again.isdisjoint(reach([room.copies[statement]], targets)):
                problem = "a derivative cannot follow an array that is changed in place while a list holds it"
                raise CompileError(problem, "put a `copy()` in the list", statement.at)
