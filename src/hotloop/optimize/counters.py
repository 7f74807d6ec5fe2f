"""Bounds for Python ints that only ever count, so that `n += 1` needs no overflow check."""

from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, constant, terms_of
from hotloop.ir.program import Block, Branch, Loop, walk
from hotloop.ir.symbolic import interval
from hotloop.ir.types import INDEX

# From under 2**60, in steps of at most 2**8, reaching 2**62 takes 2**53 steps: months at the least.
_START, _STEP, _LIMIT = 2**60, 2**8, 2**62


def sources_in(body: Block) -> dict[Var, tuple[Expr, Expr]]:
    """Return the two values that each carry, and each result of a branch or a loop, may take."""
    sources: dict[Var, tuple[Expr, Expr]] = {}
    for statement in walk(body):
        if isinstance(statement, Branch):
            sources.update(
                zip(statement.results, zip(statement.then.yields, statement.otherwise.yields, strict=True), strict=True)
            )
        elif isinstance(statement, Loop):
            for carry, following in zip(statement.carries, statement.body.yields, strict=True):
                sources[carry.variable] = sources[carry.result] = carry.initial, following
    return sources


def counter_bounds(body: Block) -> dict[Var, tuple[Expr, Expr]]:
    sources = sources_in(body)
    counters = {variable for variable in sources if variable.type is INDEX and variable.high is None}
    counters = _largest_closed_set(counters, sources, rising=False)
    rising = _largest_closed_set(counters, sources, rising=True)
    return {each: (constant(0 if each in rising else -_LIMIT), constant(_LIMIT)) for each in counters}


def _largest_closed_set(members: set[Var], sources: dict[Var, tuple[Expr, Expr]], *, rising: bool) -> set[Var]:
    def counts(expr: Expr) -> bool:
        low, high = interval(expr)
        if (0 if rising else -_START) <= low and high <= _START:
            return True
        if expr.op in (ops.SELECT, ops.MINIMUM, ops.MAXIMUM):
            return all(map(counts, expr.operands[-2:]))
        if expr.op is not ops.SUM:
            return expr in members
        for atom, factor in terms_of(expr)[0].items():
            low, high = interval(expr - atom)
            if factor == 1 and (0 if rising else -_STEP) <= low and high <= _STEP:
                return counts(atom)
        return False

    while True:
        kept = {variable for variable in members if all(map(counts, sources[variable]))}
        if len(kept) == len(members):
            return kept
        members = kept
