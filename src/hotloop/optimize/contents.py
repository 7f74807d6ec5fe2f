"""Turning the elements of an array that `specialize=` names into constants."""

from collections.abc import Iterator, Sequence

import numpy as np

from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import Expr, constant
from hotloop.ir.interface import ArrayInput, Guard, Interface
from hotloop.ir.program import Load, Program, address_of, memory_of
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.summary import summarize
from hotloop.optimize.simplify import simplify
from hotloop.optimize.unroll import unroll

# For each memory, the byte at each distance from its start.
Contents = dict[Expr, dict[int, int]]


def fixed_arrays(interface: Interface) -> Iterator[tuple[ArrayInput, Sequence[tuple[int, bytes]]]]:
    """Yield each array whose elements are guarded, with the offset and the bytes of every element."""
    arrays = {step.source: step for step in interface.steps if isinstance(step, ArrayInput)}
    for step in interface.steps:
        if isinstance(step, Guard) and step.test == "holds":
            (shape, strides, data), size = step.expected, arrays[step.source].dtype.itemsize
            offsets = (sum(i * stride for i, stride in zip(index, strides, strict=True)) for index in np.ndindex(shape))
            yield arrays[step.source], [(offset, data[k * size : (k + 1) * size]) for k, offset in enumerate(offsets)]


def fold_contents(program: Program, interface: Interface) -> Program:
    """The array stays an input. Loads are replaced where their place is known, if nothing can change the array."""
    contents: Contents = {
        array.memory: {offset + k: byte for offset, element in elements for k, byte in enumerate(element)}
        for array, elements in fixed_arrays(interface)
    }
    if not contents:
        return program
    aliases = Aliases(program.body)
    written = {memory for statement in program.body.statements for memory in summarize(statement).written}
    contents = {
        memory: known
        for memory, known in contents.items()
        if role(memory) != "shared" and not any(aliases.may_overlap(memory, each) for each in written)
    }
    # One loop's count may be an element that the first round finds.
    for _ in range(2):
        program = simplify(unroll(program, tables=list(contents), only_for_tables=True))
        program = program._replace(body=_Folder(contents).block(program.body))
    return program


class _Folder(Rewriter):
    def __init__(self, contents: Contents) -> None:
        super().__init__()
        self.contents = contents

    def load(self, load: Load) -> None:
        buffer, index = self.cell(load)
        known, address, type = self.contents.get(memory_of(buffer), {}), address_of(buffer, index), buffer.type
        places = range(address.value, address.value + type.size) if address.is_constant else None
        if places and all(each in known for each in places):
            value = np.frombuffer(bytes(known[each] for each in places), type.dtype)[0].item()
            # A NaN would lose its payload on the way.
            if value == value:
                self.memo[load.result] = constant(value, type)
                return
        super().load(load)
