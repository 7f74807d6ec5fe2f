"""Carrying cotangents down through the expressions of one block."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from hotloop.errors import Location
from hotloop.frontend.builder import current
from hotloop.ir.expr import FALSE, TRUE, Expr, Var, select
from hotloop.transforms.activity import Activity
from hotloop.transforms.products import Product
from hotloop.transforms.rules import CHOICES, is_singular, partials_of, unless_zero

OUTSIDE = -1


class Term(NamedTuple):
    """A cotangent that is `amount` where `gate` holds, and zero elsewhere, whatever NaN it has met on its way.

    `origin` is the factor that it started from, which is zero for a value that was discarded. That is tested only
    if the term `is_exposed`: after a singular slope, or where a branch may have left a NaN behind.
    """

    amount: Product
    gate: Expr = TRUE
    origin: Expr | None = None
    is_exposed: bool = False

    @property
    def value(self) -> Expr:
        return self.opened().value

    def opened(self) -> Product:
        gate, (_, rest, fixed) = self.gate, self.amount
        if self.origin is not None and self.is_exposed and (rest is not self.origin or fixed is not None):
            gate &= unless_zero(self.origin, self.amount.value)
        return self.amount if gate is TRUE else Product(1, select(gate, self.amount.value, -0.0))

    def plus(self, other: "Term") -> "Term":
        is_exposed = self.is_exposed or other.is_exposed
        if self.origin is other.origin:
            if self.gate is other.gate:
                return Term(self.amount.plus(other.amount), self.gate, self.origin, is_exposed)
            if self.gate is ~other.gate:
                return Term(
                    Product(1, select(self.gate, self.amount.value, other.amount.value)), TRUE, self.origin, is_exposed
                )
            if TRUE in (self.gate, other.gate):
                a, b = (each._replace(origin=None).opened() for each in (self, other))
                return Term(a.plus(b), TRUE, self.origin, is_exposed)
        total = self.opened().plus(other.opened())
        if any(each.gate is TRUE and each.origin is None for each in (self, other)):
            return Term(total)
        return Term(total, TRUE, total.rest, is_exposed or self.gate is not TRUE or other.gate is not TRUE)


class Cotangents:
    """The expressions are the block's own. `emitted` gives the same value where the adjoint is being built.

    `levels` numbers the block's variables by the statement that defines them. No earlier statement can use an
    expression of those, so its cotangent is complete once the walk backwards has reached that statement.
    """

    def __init__(
        self, activity: Activity, levels: dict[Var, int], emitted: Callable[[Expr], Expr], loop_start: int
    ) -> None:
        """The variables that were made before the serial `loop_start` do not change in the loop around the block."""
        self.activity, self.levels, self.emitted, self.loop_start = activity, levels, emitted, loop_start
        self.terms: dict[Expr, Term] = {}
        self.has_chosen = False
        self._queue: list[tuple[int, int, Expr]] = []

    def add(self, node: Expr, term: Term) -> None:
        if term.gate is FALSE or not self.activity.is_active(node):
            return
        if node in self.terms:
            self.terms[node] = self.terms[node].plus(term)
            return
        self.terms[node] = term
        if not isinstance(node, Var):
            level = max(self.levels.get(each, OUTSIDE) for each in node.variables)
            heapq.heappush(self._queue, (-level, -node.serial, node))

    def descend(self, level: int, at: Location) -> None:
        """Hand the cotangent of each expression from `level` on to its operands."""
        while self._queue and -self._queue[0][0] >= level:
            node = heapq.heappop(self._queue)[2]
            amount, gate, origin, is_exposed = self.terms.pop(node)
            self.has_chosen |= node.op in CHOICES
            for operand, slope, open_where in partials_of(node, at):
                if self.activity.is_active(operand):
                    slope = self.emitted(slope)
                    product = amount.times(slope, self.is_fixed).converted(operand.type)
                    exposes = is_singular(node) and not self.is_fixed(slope)
                    self.add(operand, Term(product, gate & self.emitted(open_where), origin, is_exposed or exposes))

    def is_fixed(self, emitted: Expr) -> bool:
        inputs = current().assumptions.inputs
        return all(each.serial < self.loop_start or each in inputs for each in emitted.variables)

    def take(self, variable: Var) -> Term | None:
        return self.terms.pop(variable, None)
