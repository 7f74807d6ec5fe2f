"""How values and addresses differ between the iterations of a loop that run side by side."""

from collections.abc import Iterable

from hotloop.ir.expr import Expr, Var, constant, from_terms, terms_of
from hotloop.ir.program import Block, Branch, Load, Loop, Store, address_of, bytes_of
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import slope

# Up to this stride, in elements, whole vectors are loaded and shuffled.
DENSE_STRIDE = 4
_STREAMED_BYTES = 32 << 20


def is_streamed(buffer: Expr) -> Expr:
    """Return whether a buffer is so large that writing it through the caches would gain nothing."""
    return bytes_of(buffer) >= _STREAMED_BYTES


def varying_variables(loop: Loop) -> set[Var]:
    """Return the variables that may differ between lanes, if `loop` is the lane axis."""
    varying = {loop.counter, *(carry.variable for carry in loop.carries)}

    def varies(*exprs: Expr) -> bool:
        return any(not varying.isdisjoint(expr.variables) for expr in exprs)

    def spread(block: Block) -> None:
        for statement in block.statements:
            for inner in statement.blocks:
                spread(inner)
            if isinstance(statement, Load) and varies(*statement.operands):
                varying.add(statement.result)
            elif isinstance(statement, Branch):
                sides = zip(statement.results, statement.then.yields, statement.otherwise.yields, strict=True)
                varying.update(result for result, a, b in sides if varies(a, b, *statement.operands))
            elif isinstance(statement, Loop):
                for carry, following in zip(statement.carries, statement.body.yields, strict=True):
                    if varies(carry.initial, following):
                        varying.update((carry.variable, carry.result))
                    elif varies(statement.count, statement.proceed):
                        varying.add(carry.result)

    known = 0
    while known < len(varying):
        known = len(varying)
        spread(loop.body)
    return varying


def split_address(access: Load | Store) -> tuple[Expr, int]:
    """Return the part of an address that varies, and the constant bytes after it."""
    terms, offset = terms_of(address_of(access.buffer, access.index))
    return from_terms(terms, 0), offset


def lane_stride(access: Load | Store, counter: Var, varying: set[Var]) -> Expr | None:
    """Return the bytes between the elements of neighbouring lanes, or None if they are scattered."""
    return slope(address_of(access.buffer, access.index), counter, varying)


def is_contiguous(access: Load | Store, loop: Loop) -> bool:
    return lane_stride(access, loop.counter, varying_variables(loop)) is constant(access.buffer.type.size)


def is_spaced(access: Load | Store, loop: Loop) -> bool:
    """Whether the loop's iterations touch elements at even steps, too far apart to be read as vectors."""
    stride = lane_stride(access, loop.counter, summarize(loop).inner)
    return stride is not None and not (
        stride.is_constant and abs(stride.value) <= DENSE_STRIDE * access.buffer.type.size
    )


def is_along_a_row(row: Loop, loop: Loop) -> bool:
    """Whether it is the inner loop that should have the lanes."""
    loads = (each for each in row.body.statements if isinstance(each, Load) and loop.counter in summarize(each).uses)
    return any(is_contiguous(each, row) for each in loads)


def thrifty_order(nodes: list[Expr], kept: Iterable[Expr]) -> list[Expr]:
    """Reorder `nodes`, given operands first: level by level, so that chains overlap, but freeing a register at once."""
    levels: dict[Expr, int] = {}
    for node in nodes:
        levels[node] = 1 + max(levels.get(operand, 0) for operand in node.operands)
    nodes = sorted(nodes, key=levels.__getitem__)
    waiting, users = set(nodes), dict[Expr, list[Expr]]()
    for node in nodes:
        for operand in node.operands:
            users.setdefault(operand, []).append(node)
    computed, order = waiting.difference(kept), []

    def frees_a_register(node: Expr) -> bool:
        return waiting.isdisjoint(node.operands) and any(
            operand in computed and all(user is node or user not in waiting for user in users[operand])
            for operand in node.operands
        )

    for first in nodes:
        ready = [first]
        while ready:
            node = ready.pop()
            if node in waiting:
                waiting.remove(node)
                order.append(node)
                nearby = [users[each] for each in (node, *node.operands) if len(users.get(each, ())) in range(1, 9)]
                ready += [user for each in nearby for user in each if user in waiting and frees_a_register(user)]
    return order
