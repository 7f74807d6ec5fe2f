"""Forward mode: each statement also computes the tangents of its values."""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.errors import Location
from hotloop.frontend.builder import current
from hotloop.frontend.numpy import stages
from hotloop.frontend.values import Array
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Var, select
from hotloop.ir.program import Block, Branch, Call, Carry, Load, Loop, Rule, Statement, Store, memory_of
from hotloop.ir.rewriter import Rewriter, transform
from hotloop.ir.types import MEMORY
from hotloop.transforms.capture import Captured
from hotloop.transforms.marks import Site, apply_rule, arrays_of, in_c_order, zeros_like
from hotloop.transforms.memories import Mirror
from hotloop.transforms.products import Product
from hotloop.transforms.reverse import Reverse
from hotloop.transforms.rules import Partial, partials_of


class Forward:
    def __init__(self, captured: Captured) -> None:
        self.captured, self.activity, self.memories = captured, captured.activity, captured.memories
        self.shadows: dict[Expr, Mirror] = {}
        self.tangents: dict[Expr, Product | None] = {}
        at = current().at
        self.seeds = [self.shadow(memory_of(each.buffer), at) for each in captured.inputs]
        start = [x for memory in self.memories.outer for x in self.new_shadow(memory, at, cleared=True)]
        body = transform(captured.body, self.extended)
        self.body = Block((*start, *body.statements), body.yields)

    def run(self, tangents: Sequence[Array]) -> tuple[tuple[Expr, ...], list[Array]]:
        """Emit the block, and return its yields and its outputs' tangents. `tangents` are laid out as the inputs."""
        pairs = zip(self.seeds, tangents, strict=True)
        copier = Rewriter({memory_of(seed.buffer): memory_of(given.buffer) for seed, given in pairs})
        yields = copier.inline(self.body)
        self.captured.emit(copier.output)
        shadows = [
            self.shadows.get(memory_of(each.buffer)) for each in self.captured.outputs(self.captured.body.yields)
        ]
        return yields, [
            replace(output, buffer=copier.expr(shadow.buffer)) if shadow else zeros_like(output)
            for output, shadow in zip(self.captured.outputs(yields), shadows, strict=True)
        ]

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
        tangent = self.tangent(variable, at)
        assert isinstance(tangent, Var)
        return tangent

    def tangent(self, root: Expr, at: Location) -> Expr:
        known, pending = self.tangents, [root]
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
            if (tangent := self.tangents[each.operand])
        ]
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
                return [statement, Store(at, *cell, self.tangent(statement.value, at), statement.combine)]
            return [statement, *[Load(at, self.pair(x, at), *cell) for x in statement.defines if self.is_paired(x)]]
        if isinstance(statement, Branch):
            places = [k for k, result in enumerate(statement.results) if self.is_paired(result)]
            then, otherwise = (self.with_tangents(side, places, at) for side in statement.blocks)
            results = (*statement.results, *(self.pair(statement.results[k], at) for k in places))
            return [replace(statement, then=then, otherwise=otherwise, results=results)]
        if isinstance(statement, Loop):
            return [self.loop(statement)]
        if isinstance(statement, Call) and isinstance(statement.target, Rule):
            return (
                [statement, *self.by_rule(statement, statement.target)]
                if statement in self.activity.active
                else [statement]
            )
        defined = (each for each in statement.defines if each.type is MEMORY)
        return [
            statement,
            *(x for each in defined for x in self.new_shadow(each, at, cleared=isinstance(statement, Call))),
        ]

    def with_tangents(self, block: Block, places: list[int], at: Location) -> Block:
        return block._replace(yields=(*block.yields, *(self.tangent(block.yields[k], at) for k in places)))

    def loop(self, loop: Loop) -> Loop:
        at, carries = loop.at, list(loop.carries)
        places = [k for k, carry in enumerate(carries) if self.is_paired(carry.variable)]
        for carry in (loop.carries[k] for k in places):
            result = self.pair(carry.result, at) if self.is_paired(carry.result) else Var("unused", carry.result.type)
            carries.append(
                Carry(self.pair(carry.variable, at), self.tangent(carry.initial, at), result, None, carry.pairwise)
            )
            if carry.combine is not ops.ADD:
                # Its tangent reads its partial values.
                carries[loop.carries.index(carry)] = carry._replace(combine=None)
        body = self.with_tangents(loop.body, places, at)
        return replace(loop, body=body, carries=tuple(carries), independent=loop.independent and not places)

    def by_rule(self, call: Call, rule: Rule) -> list[Statement]:
        """A rule gives only the transpose, and reverse mode turns that round."""
        inputs, outputs, residuals = arrays_of(rule, call.arguments)
        builder, active = current(), [k for k, x in enumerate(inputs) if memory_of(x.buffer) in self.activity.active]

        def shadow(array: Array) -> Array:
            return replace(array, buffer=self.shadow(memory_of(array.buffer), call.at).buffer)

        def transpose() -> tuple[list[Array], None]:
            cotangents = apply_rule(rule, Site(inputs, outputs, residuals, zeros), self.captured.hidden)
            return [in_c_order(zeros_like(inputs[k]) if (x := cotangents[k]) is None else x) for k in active], None

        with builder.nested() as statements, builder.located(call.at):
            zeros = list(map(zeros_like, outputs))
            tangents = Reverse(Captured(zeros, transpose)).pull_back([in_c_order(shadow(inputs[k])) for k in active])
            for output, tangent in zip(outputs, tangents, strict=True):
                if memory_of(output.buffer) in self.activity.active:
                    stages.assign(shadow(output), tangent)
        return statements
