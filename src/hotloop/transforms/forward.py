"""Forward mode: each statement also computes the tangents of its values."""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.frontend.builder import current
from hotloop.frontend.numpy import stages
from hotloop.frontend.values import Array
from hotloop.ir.expr import Expr
from hotloop.ir.program import Block, Call, Rule, Statement, memory_of
from hotloop.ir.rewriter import Rewriter, transform
from hotloop.transforms.capture import Captured
from hotloop.transforms.marks import Site, apply_rule, arrays_of, in_c_order, zeros_like
from hotloop.transforms.reverse import Reverse
from hotloop.transforms.tangents import Tangents


class Forward(Tangents):
    def __init__(self, captured: Captured, moving: Sequence[Array]) -> None:
        """Only the inputs that are `moving` get tangents, so that the zeros of the others cost nothing."""
        super().__init__(captured.activity_of(captured.body, moving), captured.memories)
        self.captured = captured
        at = current().at
        self.seeds = [self.shadow(memory_of(each.buffer), at) for each in moving]
        start = [x for memory in self.memories.outer for x in self.new_shadow(memory, at, cleared=True)]
        body = transform(captured.body, self.extended)
        self.body = Block((*start, *body.statements), body.yields)

    def run(self, tangents: Sequence[Array]) -> tuple[tuple[Expr, ...], list[Array]]:
        """Emit the block, and return its yields and its outputs' tangents. `tangents` are laid out as `moving`."""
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

    def call(self, call: Call) -> list[Statement]:
        """A rule gives only the transpose, and reverse mode turns that round."""
        if not isinstance(rule := call.target, Rule):
            return [call]
        inputs, outputs, residuals = arrays_of(rule, call.arguments)
        builder, active = current(), [k for k, x in enumerate(inputs) if memory_of(x.buffer) in self.activity.active]

        def shadow(array: Array) -> Array:
            return replace(array, buffer=self.shadow(memory_of(array.buffer), call.at).buffer)

        def transpose() -> tuple[list[Array], None]:
            cotangents = apply_rule(rule, Site(inputs, outputs, residuals, zeros), self.captured.hidden)
            return [in_c_order(zeros_like(inputs[k]) if (x := cotangents[k]) is None else x) for k in active], None

        with builder.nested() as statements, builder.located(call.at):
            zeros = list(map(zeros_like, outputs))
            reverse = Reverse(Captured(zeros, transpose))
            tangents = reverse.pull_back([in_c_order(shadow(inputs[k])) for k in active], [-0.0] * len(zeros))
            for output, tangent in zip(outputs, tangents, strict=True):
                if memory_of(output.buffer) in self.activity.active:
                    stages.assign(shadow(output), tangent)
        return [call, *statements]
