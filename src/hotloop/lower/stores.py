"""Making one store of several that an element gets under different conditions, since each would be a branch on data.

if p: a[i] = x
if q: a[i] = y      ->      if p or q: a[i] = y if q else x
"""

from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import postorder, select
from hotloop.ir.program import Block, Branch, Load, Statement, Store, memory_of
from hotloop.ir.rewriter import with_blocks
from hotloop.ir.summary import cost_of


def merge_guarded_stores(body: Block) -> Block:
    def merged(block: Block) -> Block:
        statements: list[Statement] = []
        # The latest guarded store, while nothing after it could tell that it has been put off.
        earlier: tuple[Branch, Store] | None = None
        for statement in block.statements:
            if found := _guarded_store(statement):
                if earlier and (earlier[1].buffer, earlier[1].index) == (found[1].buffer, found[1].index):
                    statements.remove(earlier[0])
                    found = _both(earlier, found)
                earlier = found
            elif earlier and (
                not isinstance(statement, Load)
                or aliases.may_overlap(memory_of(statement.buffer), memory_of(earlier[1].buffer))
            ):
                earlier = None
            statements.append(found[0] if found else with_blocks(statement, merged))
        return Block(tuple(statements), block.yields)

    aliases = Aliases(body)
    return merged(body)


def _guarded_store(statement: Statement) -> tuple[Branch, Store] | None:
    match statement:
        case Branch(condition=test, then=Block((Store(combine=None) as store,), ()), otherwise=Block((), ())):
            # The value will be computed whether or not the test holds.
            if test is not None and cost_of([store.value], set(postorder([test]))) <= 2:
                return statement, store
    return None


def _both(first: tuple[Branch, Store], second: tuple[Branch, Store]) -> tuple[Branch, Store]:
    p, q = first[0].condition, second[0].condition
    assert p is not None and q is not None
    store = replace(second[1], value=select(q, second[1].value, first[1].value))
    return replace(second[0], condition=p | q, then=Block((store,))), store
