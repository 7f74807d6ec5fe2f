"""Bringing a traced block into the form that both modes of differentiation start from."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hotloop.frontend.builder import current
from hotloop.ir import ops
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import FALSE, TRUE, Expr, Var, make
from hotloop.ir.program import (
    Block,
    Branch,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    walk,
)
from hotloop.ir.rewriter import transform, with_blocks
from hotloop.ir.summary import summarize
from hotloop.ir.types import BOOL
from hotloop.optimize.dependence import find_independent_loops
from hotloop.optimize.fuse import fuse
from hotloop.optimize.pipeline import drop_dead_code, fuse_around_time_loops, inline_and_fuse
from hotloop.optimize.promote import promote
from hotloop.optimize.simplify import simplify
from hotloop.transforms.activity import Activity
from hotloop.transforms.recursions import closed, with_slopes_of_routines
from hotloop.transforms.states import with_fixed_memory

_APART = "a contraction, whose adjoints are contractions only if it stays by itself"


def prepared(body: Block, private: Sequence[Expr], activity_of: Callable[[Block], Activity]) -> Block:
    """`private` are the memories of the inputs."""
    activity = activity_of(body := closed(body))
    body = with_slopes_of_routines(body, activity)
    body = with_fixed_memory(body, activity_of(body), private)
    # The passes would take the memory of the code around for dead.
    whole = summarize(Branch(current().at, TRUE, body, Block()))
    kept = tuple(memory for memory in whole.accesses if memory in whole.uses)
    program = Program("", (), body._replace(yields=(*body.yields, *kept)), current().assumptions)
    for step in _PASSES:
        program = step(program)
    return _made_explicit(Block(program.body.statements, program.body.yields[: len(body.yields)]))


def _hide_contractions(program: Program) -> Program:
    def hidden(each: Statement) -> list[Statement]:
        if isinstance(each, Loop) and contraction_of(each):
            return [replace(each, independent=False, obstacle=_APART)]
        return [each]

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
