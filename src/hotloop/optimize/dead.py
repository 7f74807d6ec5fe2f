"""Removing what nothing can observe."""

from dataclasses import replace

from hotloop.ir.aliases import role
from hotloop.ir.expr import Expr, Var
from hotloop.ir.program import Block, Branch, Call, Check, HostFunction, Loop, Prefetch, Statement, Store, memory_of


def drop_dead(body: Block, kept_memory: frozenset[Var] | set[Var] = frozenset()) -> Block:
    """Return `body` without unused values, and without stores to fresh memory that is never read.

    Every check, every other store and every loop that might never end is kept, in order.
    """
    needs: dict[object, list[object]] = {}
    pending: list[object] = [*_variables(*body.yields), *kept_memory]
    _link(body, None, needs, pending)
    live: set[object] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    return _sweep(body, live, body.yields)


def _variables(*exprs: Expr) -> list[object]:
    return [variable for expr in exprs for variable in expr.variables]


def _link(block: Block, parent: Statement | None, needs: dict[object, list[object]], roots: list[object]) -> None:
    """Record what each variable and statement needs if it is alive itself."""
    for statement in block.statements:
        needs[statement] = [parent, *_variables(*statement.operands)]
        for variable in statement.defines:
            needs.setdefault(variable, []).append(statement)
        match statement:
            case Store(buffer=buffer) if role(memory_of(buffer)) == "fresh":
                needs.setdefault(memory_of(buffer), []).append(statement)
            case Call(target=HostFunction(is_pure=True)):
                pass
            case Store() | Check() | Call() | Prefetch():
                roots.append(statement)
            case Branch():
                for result, a, b in zip(
                    statement.results, statement.then.yields, statement.otherwise.yields, strict=True
                ):
                    needs[result] += _variables(a, b)
            case Loop():
                needs[statement] = [parent, *_variables(statement.count, statement.proceed)]
                for carry, following in zip(statement.carries, statement.body.yields, strict=True):
                    needs[carry.variable] = [carry.result]
                    needs[carry.result] += _variables(carry.initial, following)
                if statement.is_unbounded:
                    roots.append(statement)
        for inner in statement.blocks:
            _link(inner, statement, needs, roots)


def _sweep(block: Block, live: set[object], yields: tuple[Expr, ...]) -> Block:
    statements = []
    for statement in block.statements:
        if statement not in live:
            continue
        kept = [k for k, variable in enumerate(statement.defines) if variable in live]
        blocks = tuple(_sweep(inner, live, tuple(inner.yields[k] for k in kept)) for inner in statement.blocks)
        if blocks != statement.blocks:
            if isinstance(statement, Loop):
                statement = replace(statement, body=blocks[0], carries=tuple(statement.carries[k] for k in kept))
            elif isinstance(statement, Branch):
                results = tuple(statement.results[k] for k in kept)
                statement = replace(statement, then=blocks[0], otherwise=blocks[1], results=results)
        statements.append(statement)
    return Block(tuple(statements), yields)
