"""Undoing fusion: giving the parts of a stage's body a copy of its loop each."""

from collections.abc import Callable
from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import Expr, Var, maximum
from hotloop.ir.program import Allocate, Block, Load, Loop, Statement, Store, fresh_buffer
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import is_stage, only_reads, slice_for
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions, interval
from hotloop.optimize.promote import escaping_memory
from hotloop.optimize.triangles import as_contraction

Part = list[Statement]


def distribute(loop: Loop, aliases: Aliases) -> list[Statement]:
    """Make a loop for each stage inside `loop`, if there is nothing else in it."""
    if not all(is_stage(x) or only_reads(x) or isinstance(x, Allocate) for x in loop.body.statements):
        return [loop]
    return _split(loop, aliases, lambda part: True, loop.count) if _count_nests(loop) > 1 else [loop]


def around_contractions(loop: Loop, aliases: Aliases) -> list[Statement]:
    """Make a loop for each contraction inside `loop`, and one for whatever lies between them."""
    return _apart(loop, aliases) if _count_nests(loop) > 1 else [loop]


def without_side_stores(loop: Loop, aliases: Aliases, assumptions: Assumptions) -> list[Statement]:
    """Part a contraction from what is stored once for each of its rows, such as the zeros of a vector of sums."""
    statements = loop.body.statements
    has_store = any(isinstance(each, Store) for each in statements)
    if (
        not has_store
        or _count_nests(loop) != 1
        or any(isinstance(x, Allocate) or as_contraction(x) for x in statements)
    ):
        return [loop]
    parts = _apart(loop, aliases)
    return parts if len(parts) > 1 and any(map(as_contraction, parts)) and assumptions.adopts(6) else [loop]


def _count_nests(loop: Loop) -> int:
    return sum(bool(loops_of(Block((each,)))) for each in loop.body.statements)


def _apart(loop: Loop, aliases: Aliases) -> list[Statement]:
    def is_contraction(part: Part) -> bool:
        # Only with their new axis do the temporaries show that each row has its own.
        expander = _Expander(loop.counter)
        for each in loop.body.statements:
            if isinstance(each, Allocate):
                expander.widen(each, loop.count)
        stage = replace(loop, body=Block(tuple(part)))
        return as_contraction(expander.copy_loop(stage, loop.count) if expander.wider else stage) is not None

    # A count may be negative, but an extent may not.
    rows = loop.count if interval(loop.count)[0] >= 0 else maximum(loop.count, 0)
    return _split(loop, aliases, is_contraction, rows)


def _split(loop: Loop, aliases: Aliases, stands_alone: Callable[[Part], bool], rows: Expr) -> list[Statement]:
    """A temporary that several parts touch gets another axis, of so many `rows`."""
    summary, statements = summarize(loop), loop.body.statements
    if not is_stage(loop) or escaping_memory(loop.body):
        return [loop]
    written = [memory for each in statements for memory in summarize(each).written]
    allocations = [each for each in statements if isinstance(each, Allocate)]
    prelude: list[Statement] = []
    parts: list[Part] = []
    alone, computed = list[bool](), dict[Var, int]()
    for statement in (each for each in statements if not isinstance(each, Allocate)):
        uses, touched = summarize(statement).uses, summarize(statement).accesses
        needs = min((computed[each] for each in uses if each in computed), default=len(parts))
        if only_reads(statement) and needs == len(parts):
            if not any(aliases.may_overlap(a, b) for a in touched for b in written):
                prelude.append(statement)
                continue
        is_alone = needs == len(parts) and is_stage(statement)
        is_alone = is_alone and stands_alone([*slice_for(prelude, list(uses)), statement])
        needs -= not is_alone and needs > 0 and not alone[needs - 1]
        # A number cannot be handed from one part to another, so those become one.
        if needs < len(parts) - 1:
            computed = {variable: min(part, needs) for variable, part in computed.items()}
        parts[needs:], alone[needs:] = [[*(x for part in parts[needs:] for x in part), statement]], [is_alone]
        computed.update(dict.fromkeys(statement.defines, needs))
    if len(parts) < 2 or any(not summary.inner.isdisjoint(n.variables) for each in allocations for n in each.operands):
        return [loop]
    expander, result = _Expander(loop.counter), list[Statement]()
    for each in allocations:
        users = [part for part in parts if any(each.memory in summarize(x).accesses for x in part)]
        buffers = {a.buffer for part in users for x in part for a in summarize(x).accesses.get(each.memory, ())}
        if len(users) == 1 and len(users[0]) > 1:
            users[0].insert(0, each)
        elif buffers <= {each.buffer}:
            result.append(expander.widen(each, rows))
        else:
            return [loop]
    for part in parts:
        body = Block((*slice_for(prelude, [x for each in part for x in summarize(each).uses]), *part))
        label = -getattr(part[-1], "label", 0)
        result.append(expander.copy_loop(replace(loop, body=body, at=part[-1].at, label=label), loop.count))
    return result


class _Expander(Rewriter):
    def __init__(self, row: Var) -> None:
        super().__init__()
        self.row, self.wider = row, dict[Expr, Expr]()

    def widen(self, allocation: Allocate, rows: Expr) -> Allocate:
        order, buffer = (0, *(axis + 1 for axis in allocation.order)), allocation.buffer
        self.wider[buffer] = fresh_buffer(allocation.memory.name, buffer.type, (rows, *allocation.operands), order)
        return Allocate(allocation.at, self.wider[buffer], order)

    def cell(self, access: Load | Store) -> tuple[Expr, tuple[Expr, ...]]:
        if access.buffer in self.wider:
            return self.wider[access.buffer], self.exprs((self.row, *access.index))
        return super().cell(access)
