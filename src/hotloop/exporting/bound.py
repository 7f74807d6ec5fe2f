"""A variant as the exported function sees it: what is a parameter, what is constant, and what is left to check."""

import re

from hotloop.exporting.signature import Output, Parameter, Signature, converted, outputs_of, path_of
from hotloop.exporting.variants import Variant
from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import TRUE, ZERO, Expr, constant, product, substitute
from hotloop.ir.interface import ArrayInput, NumberInput
from hotloop.ir.printer import format_expression
from hotloop.ir.program import Allocate, Block, Loop, Program, dense_strides, walk
from hotloop.ir.rewriter import transform
from hotloop.ir.types import BOOL
from hotloop.runtime import layouts

LONGEST_FORMULA, _LONGEST_CONDITION = 200, 60
OVERLAP = "an array that is changed overlaps no other"


class Bound:
    """A variant whose inputs are the function's parameters, or else constants."""

    def __init__(self, variant: Variant, signature: Signature) -> None:
        self.variant, self.signature, self.outputs = variant, signature, outputs_of(variant)
        self.known: dict[Expr, Expr] = {}
        self.addresses = {each.address for each in variant.inputs if isinstance(each, ArrayInput)}
        for step in variant.inputs:
            (self._name if step.source.is_given else self._capture)(step)
        # The results that the body computes in the caller's own arrays, by the memory that it would have allocated.
        self.offered: dict[Expr, Parameter] = {}
        self.program = self._without_copies(variant.program)

    def parameter(self, step: ArrayInput | NumberInput) -> Parameter:
        return self.signature.inputs[path_of(step.source)]

    def _name(self, step: ArrayInput | NumberInput) -> None:
        parameter = self.parameter(step)
        if isinstance(step, NumberInput):
            for part, ending in zip(step.parts, (".real", ".imag") if step.parts[1:] else ("",), strict=True):
                part.name = parameter.name + ending
            return
        for extent, name in zip(step.shape, parameter.extents, strict=True):
            extent.name = name
        self.known.update(zip(step.strides, dense_strides(step.dtype.itemsize, step.shape, step.order), strict=True))
        self.known[step.flags] = constant(layouts.WRITEABLE, step.flags.type)

    def _capture(self, step: ArrayInput | NumberInput) -> None:
        examples = self.variant.program.assumptions.examples
        variables = step.parts if isinstance(step, NumberInput) else (*step.shape, *step.strides, step.flags)
        self.known.update((each, constant(examples[each], each.type)) for each in variables)

    def _without_copies(self, program: Program) -> Program:
        aliases = Aliases(program.body)
        repeated = {x for each in walk(program.body) if isinstance(each, Loop) for x in walk(each.body)}
        allocations = {x.memory: x for x in walk(program.body) if isinstance(x, Allocate) and x not in repeated}
        arrays = [pair for pair in zip(self.outputs, self.signature.outputs, strict=True) if pair[0].ndim is not None]
        roots = [set().union(*map(aliases.roots, output.values[0].variables)) for output, _ in arrays]
        for (output, parameter), own in zip(arrays, roots, strict=True):
            if parameter.role != "out" or output.values[1] is not ZERO or not self.knows_shape(output):
                continue
            size = product(output.values[2:]) * output.dtype.itemsize
            for memory, each in allocations.items():
                is_private = memory in own and sum(memory in other for other in roots) == 1
                if is_private and product(each.operands) * each.buffer.type.size is size:
                    self.offered[memory] = parameter
                    break
        body = transform(program.body, lambda x: [] if isinstance(x, Allocate) and x.memory in self.offered else [x])
        parameters = (*program.parameters, *(each for each in allocations if each in self.offered))
        return program._replace(parameters=parameters, body=Block(body.statements, tuple(self._yields())))

    def _yields(self) -> list[Expr]:
        pairs = zip(self.outputs, self.signature.outputs, strict=True)
        return [x for output, parameter in pairs for x in converted(output, parameter.dtype)]

    def knows_shape(self, output: Output) -> bool:
        return all(each.variables <= self.variant.program.assumptions.inputs for each in output.values[2:])

    def conditions(self) -> list[tuple[Expr, str]]:
        """Return the guards that the captured values leave open, each with its text."""
        variant, found = self.variant, list[tuple[Expr, str]]()
        pending = [*variant.interface.equalities, *variant.program.assumptions.guards()]
        while pending:
            guard = substitute(pending.pop(0), self.known)
            if guard.op is ops.AND and guard.type is BOOL:
                pending[:0] = guard.operands
            elif guard is not TRUE:
                found.append((guard, self.describe(guard)))
        return found

    def describe(self, guard: Expr) -> str:
        if not self.addresses.isdisjoint(guard.variables):
            return OVERLAP
        text, names = self.spell(guard), sorted(each.name for each in guard.variables)
        return text if len(text) <= _LONGEST_CONDITION else f"the sizes fit as in the example ({', '.join(names)})"

    def spell(self, expr: Expr) -> str:
        """The printer names the parts that occur twice, and here they are written out."""
        *steps, text = format_expression(substitute(expr, self.known)).split("; ")
        for name, value in (each.split(" = ") for each in reversed(steps)):
            text = re.sub(rf"(?<![\w.]){re.escape(name)}(?![\w.])", value, text)[: 10 * LONGEST_FORMULA]
        text = re.sub(r"\bint128\(([\w.]+)\)", r"\1", text).replace("+ -", "- ").replace(" 1*", " ")
        return text[1:-1] if re.fullmatch(r"\(([^()]|\([^()]*\))*\)", text) else text
