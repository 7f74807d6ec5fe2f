"""The cost of a graph of expressions, kept up to date while its nodes are replaced."""

from collections import Counter

from hotloop.ir.expr import Expr, postorder
from hotloop.ir.program import Block, Loop

# A guess at the iterations of each loop.
_ITERATIONS = 64


class Depths(dict[Expr, int]):
    """How many loops an expression cannot be moved out of."""

    def __init__(self, body: Block) -> None:
        self._enter(body, 0)

    def _enter(self, block: Block, depth: int) -> None:
        for statement in block.statements:
            self.update(dict.fromkeys(statement.defines, depth))
            if is_loop := isinstance(statement, Loop):
                self.update(dict.fromkeys((statement.counter, *(x.variable for x in statement.carries)), depth + 1))
            for inner in statement.blocks:
                self._enter(inner, depth + is_loop)

    def __missing__(self, root: Expr) -> int:
        for node in postorder((root,), self):
            self[node] = max([self[operand] for operand in node.operands], default=0)
        return self[root]


class Ledger:
    """Counts the references to each node. One that has any is alive, and is paid for once in `cost`."""

    def __init__(self, depths: Depths) -> None:
        self.depths, self.references, self.cost = depths, Counter[Expr](), 0

    def hold(self, root: Expr, count: int = 1) -> None:
        """Add references to `root`, or take them away with a negative `count`."""
        pending = [(root, count)]
        while pending:
            node, change = pending.pop()
            before = self.references[node]
            self.references[node] = before + change
            if step := bool(before + change) - bool(before):
                self.cost += step * node.op.cost * _ITERATIONS ** self.depths[node]
                pending += [(operand, step) for operand in node.operands]

    def move(self, old: Expr, new: Expr) -> None:
        self.hold(new)
        self.hold(old, -1)

    def cost_with(self, old: Expr, new: Expr) -> int:
        """Return what `cost` would be if one reference to `old` went to `new`."""
        self.move(old, new)
        cost = self.cost
        self.move(new, old)
        return cost
