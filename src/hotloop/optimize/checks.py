"""Making the checks of an attempt cheap. There it matters only whether one fails, not which or when."""

from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.expr import TRUE, ZERO, Expr, cast, postorder, substitute
from hotloop.ir.program import Block, Branch, Check, Loop, Statement, expressions_in, walk
from hotloop.ir.rewriter import Rewriter, transform
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import slope
from hotloop.ir.types import UNSIGNED
from hotloop.optimize.integers import as_polynomial


def cheapen_checks(block: Block, *, hopeful: bool) -> Block:
    """With `hopeful`, an index that comes from data also fails the attempt if it is negative, so that none wraps."""
    return transform((_Hopeful(block) if hopeful else Rewriter()).block(block), _checks_first)


class _Hopeful(Rewriter):
    def __init__(self, block: Block) -> None:
        super().__init__()
        # An index made of counters and inputs alone still wraps only because guards found that it must.
        self.computed = {variable for statement in walk(block) for variable in statement.defines}
        # One check may be all that is left of several, on arrays of different lengths.
        self.wraps: dict[Expr, list[Expr]] = {}
        for node in postorder(expressions_in(block)):
            if node.op is ops.WRAP:
                self.wraps.setdefault(node.operands[0], []).append(node)

    def check(self, check: Check) -> None:
        if check.condition.op is ops.WITHIN:
            position, extent = check.condition.operands
            if not self.computed.isdisjoint(position.variables):
                lifted = self.expr(as_polynomial(position))
                for wrapped in self.wraps.get(position, ()):
                    self.memo.setdefault(wrapped, lifted)
                position, extent = lifted, self.expr(extent)
                self.output.append(
                    Check(check.at, cast(position, UNSIGNED[64]) < cast(extent, UNSIGNED[64]), check.failure)
                )
                return
        super().check(check)


def _position(condition: Expr) -> Expr | None:
    """Return the index that `condition` confines to a range."""
    match condition:
        case Expr(ops.WITHIN, (position, _)):
            return position
        case Expr(ops.LESS, (Expr(ops.CAST, (position,)) as low, _)) if (
            low.type is UNSIGNED[64] and position.type is ZERO.type
        ):
            return position
    return None


def _checks_first(loop: Statement) -> list[Statement]:
    """Move each check up to where its values are known, so that checks lie together, and so do loads."""
    if not isinstance(loop, Loop):
        return [loop]
    statements: list[Statement] = []
    for statement in loop.body.statements:
        place = len(statements)
        while (
            isinstance(statement, Check)
            and place
            and statement.condition.variables.isdisjoint(statements[place - 1].defines)
        ):
            place -= 1
        statements.insert(place, replace(statement, values=()) if isinstance(statement, Check) else statement)
    return _hoist(replace(loop, body=Block(tuple(statements), loop.body.yields)))


def _hoist(loop: Loop) -> list[Statement]:
    """Check an index that moves evenly at its two ends, and one that does not move once, before the loop."""
    if loop.proceed is not TRUE:
        return [loop]
    inner, before, kept = summarize(loop).inner, list[Statement](), list[Statement]()
    for statement in loop.body.statements:
        if isinstance(statement, Check):
            condition, position = statement.condition, _position(statement.condition)
            step = None if position is None else slope(position, loop.counter, inner)
            # With a larger step, the index could overflow on the way and come back into range.
            even = (
                step is not None
                and step.is_constant
                and abs(step.value) <= 1
                and inner.isdisjoint(condition.operands[1].variables)
            )
            if even or inner.isdisjoint(condition.variables):
                ends = dict.fromkeys(substitute(condition, {loop.counter: end}) for end in (ZERO, loop.count - 1))
                before += [Check(statement.at, each, statement.failure) for each in ends]
                continue
        kept.append(statement)
    if not before:
        return [loop]
    return [
        Branch(loop.at, loop.count > 0, Block(tuple(before)), Block()),
        replace(loop, body=Block(tuple(kept), loop.body.yields)),
    ]
