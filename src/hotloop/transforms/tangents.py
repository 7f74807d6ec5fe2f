"""Extending each statement, so that it also computes the tangents of its values."""

from collections.abc import Callable
from dataclasses import replace

from hotloop.errors import Location
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Var, select
from hotloop.ir.program import (
    Block,
    Branch,
    Call,
    Carry,
    HostFunction,
    Load,
    Loop,
    Routine,
    Statement,
    Store,
    memory_of,
)
from hotloop.ir.types import MEMORY
from hotloop.transforms.activity import Activity
from hotloop.transforms.memories import Memories, Mirror
from hotloop.transforms.products import Product
from hotloop.transforms.rules import Partial, is_singular, partials_of, unless_zero


class Tangents:
    """`routine_for` gives the recursive function that a call becomes."""

    def __init__(
        self, activity: Activity, memories: Memories, routine_for: Callable[[Call], Routine] | None = None
    ) -> None:
        self.activity, self.memories, self.routine_for = activity, memories, routine_for
        self.shadows: dict[Expr, Mirror] = {}
        self.known: dict[Expr, Product | None] = {}

    def shadow(self, memory: Expr, at: Location) -> Mirror:
        if memory not in self.shadows:
            self.shadows[memory] = self.memories.shadow_of(memory, at)
        return self.shadows[memory]

    def new_shadow(self, memory: Expr, at: Location, *, cleared: bool) -> list[Statement]:
        if memory not in self.activity.active:
            return []
        shadow = self.shadow(memory, at)
        return [shadow.allocation(at), *(shadow.zeros(at).statements if cleared else ())]

    def is_paired(self, variable: Var) -> bool:
        return variable.type.is_float and variable in self.activity.active

    def pair(self, variable: Var, at: Location) -> Var:
        tangent = self.of(variable, at)
        return tangent if isinstance(tangent, Var) else Var("unused", variable.type)

    def of(self, root: Expr, at: Location) -> Expr:
        known, pending = self.known, [root]
        while pending:
            node = pending[-1]
            if node in known:
                pending.pop()
            elif not self.activity.is_active(node):
                known[node] = None
            elif isinstance(node, Var):
                known[node] = Product(1, Var(f"d_{node.name}", node.type))
            elif missing := [each.operand for each in partials_of(node, at) if each.operand not in known]:
                pending += missing
            else:
                known[node] = self.chained(node, partials_of(node, at))
        found = known[root]
        return root.like(-0.0) if found is None else found.value

    def chained(self, node: Expr, partials: list[Partial]) -> Product | None:
        terms = [
            (each.gate, tangent.converted(node.type).times(each.slope))
            for each in partials
            if (tangent := self.known[each.operand])
        ]
        if is_singular(node):
            # An operand that does not move gives nothing, however steep the slope.
            moving = [tangent.rest for each in partials if (tangent := self.known[each.operand])]
            terms = [(gate & unless_zero(x, term.value), term) for (gate, term), x in zip(terms, moving, strict=True)]
        if len(terms) == 2 and terms[0][0] is ~terms[1][0]:
            return Product(1, select(terms[0][0], terms[0][1].value, terms[1][1].value))
        total = None
        for gate, term in terms:
            term = term if gate is TRUE else Product(1, select(gate, term.value, -0.0))
            total = total.plus(term) if total else term
        return total

    def extended(self, statement: Statement) -> list[Statement]:
        at = statement.at
        if isinstance(statement, Load | Store) and statement.buffer.type.is_float:
            if memory_of(statement.buffer) not in self.activity.active:
                return [statement]
            cell = self.shadow(memory_of(statement.buffer), at).cell(statement.buffer, statement.index)
            if isinstance(statement, Store):
                return [statement, Store(at, *cell, self.of(statement.value, at), statement.combine)]
            return [statement, *[Load(at, self.pair(x, at), *cell) for x in statement.defines if self.is_paired(x)]]
        if isinstance(statement, Branch):
            places = [k for k, result in enumerate(statement.results) if self.is_paired(result)]
            then, otherwise = (self.with_tangents(side, places, at) for side in statement.blocks)
            results = (*statement.results, *(self.pair(statement.results[k], at) for k in places))
            return [replace(statement, then=then, otherwise=otherwise, results=results)]
        if isinstance(statement, Loop):
            return [self.loop(statement)]
        if (
            isinstance(statement, Call)
            and statement in self.activity.active
            and not isinstance(statement.target, HostFunction)
        ):
            return self.call(statement)
        defined = (each for each in statement.defines if each.type is MEMORY)
        return [
            statement,
            *(x for each in defined for x in self.new_shadow(each, at, cleared=isinstance(statement, Call))),
        ]

    def with_tangents(self, block: Block, places: list[int], at: Location) -> Block:
        return block._replace(yields=(*block.yields, *(self.of(block.yields[k], at) for k in places)))

    def loop(self, loop: Loop) -> Loop:
        at, carries = loop.at, list(loop.carries)
        places = [k for k, carry in enumerate(carries) if self.is_paired(carry.variable)]
        for carry in (loop.carries[k] for k in places):
            result = self.pair(carry.result, at)
            carries.append(
                Carry(self.pair(carry.variable, at), self.of(carry.initial, at), result, None, carry.pairwise)
            )
            if carry.combine is not ops.ADD:
                # Its tangent reads its partial values.
                carries[loop.carries.index(carry)] = carry._replace(combine=None)
        body = self.with_tangents(loop.body, places, at)
        return replace(loop, body=body, carries=tuple(carries), independent=loop.independent and not places)

    def call(self, call: Call) -> list[Statement]:
        if not (self.routine_for and isinstance(call.target, Routine)):
            return [call]
        arguments = (self.of(each, call.at) for each in call.arguments if each.type.is_float)
        results = (self.pair(each, call.at) for each in call.results if each.type.is_float)
        return [Call(call.at, self.routine_for(call), (*call.arguments, *arguments), (*call.results, *results))]
