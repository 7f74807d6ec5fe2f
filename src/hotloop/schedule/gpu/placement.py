"""Deciding which loops run on the device. What is left, the sequential part, stays a program for the host."""

import itertools
from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.contractions import contraction_of
from hotloop.ir.device import Device
from hotloop.ir.expr import Expr, Var, constant, maximum, minimum, postorder
from hotloop.ir.grids import Grid, Share
from hotloop.ir.program import (
    Allocate,
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    bind,
    expressions_in,
    make_buffer,
    memory_of,
    shape_of,
    strides_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.schedule import THREADS, Machine, loops_of
from hotloop.ir.stages import is_free
from hotloop.ir.summary import level, summarize
from hotloop.ir.types import INDEX, MEMORY
from hotloop.schedule.choices import Choices
from hotloop.schedule.context import Context
from hotloop.schedule.gpu import scans
from hotloop.schedule.gpu.groups import with_fixed_allocations
from hotloop.schedule.gpu.lanes import is_short
from hotloop.schedule.gpu.mapping import as_grids
from hotloop.schedule.gpu.nests import Target, columns_outside, iterations, meeting_places, nest_of, own_axis, part
from hotloop.schedule.products import tile_contraction

# So few statements are not worth a launch.
_FEW = 256
_MOST_MEMORIES = 60
# Above the labels of the host's loops.
_FIRST_LABEL = 1001
_FAMILIES = {64: "avx512", 32: "avx2"}


def place(program: Program, device: Device, choices: Choices) -> Program:
    choices.begin(program)
    placer = _Placer(program, Target(device, Aliases(program.body), program.assumptions, choices))
    return program._replace(body=placer.block(program.body, repeats=False))


def _obstacle(loop: Loop) -> str:
    """Return why an independent loop cannot run on a device, or nothing if it can."""
    summary = summarize(loop)
    defined = (variable for each in walk(loop.body) if not isinstance(each, Allocate) for variable in each.defines)
    chosen = (memory for memory in summary.accesses if not summary.inner.isdisjoint(memory.variables))
    if any(each.type is MEMORY for each in (*defined, *chosen)):
        return "each iteration chooses among arrays, or hands a new one from step to step"
    if any(each.type.bits > 64 for each in (*summary.uses, *loop.defines)) or any(
        each.type.bits > 128 for each in postorder(expressions_in(loop.body))
    ):
        return "its Python ints are too wide"
    return "it uses too many arrays" if len(summary.accesses) > _MOST_MEMORIES else ""


def _statements_run(block: Block) -> float:
    def count(each: Statement) -> float:
        passes = (each.count.value if each.count.is_constant else _FEW) if isinstance(each, Loop) else 1
        return 1 + passes * sum(map(_statements_run, each.blocks))

    return sum(map(count, block.statements))


def _only_copies(loop: Loop) -> bool:
    return not loop.carries and all(
        isinstance(each, Load | Loop) or (isinstance(each, Store) and not each.value.operands and not each.combine)
        for each in walk(loop.body)
    )


class _Placer:
    """A loop that is too slight for a launch of its own goes to the device only if its arrays are there anyway."""

    def __init__(self, program: Program, target: Target) -> None:
        self.target, self.labels = target, itertools.count(_FIRST_LABEL)
        self.on_device: set[Expr] = set()
        self.survey(program.body, repeats=False)

    def is_slight(self, loop: Loop, repeats: bool) -> bool:
        return _statements_run(Block((loop,))) <= _FEW or (repeats and _only_copies(loop))

    def roots(self, loop: Loop) -> set[Expr]:
        return {root for memory in summarize(loop).accesses for root in self.target.aliases.roots(memory)}

    def survey(self, block: Block, *, repeats: bool) -> None:
        for loop in level(block):
            if isinstance(loop, Loop) and not loop.independent:
                self.survey(loop.body, repeats=True)
            elif isinstance(loop, Loop) and not self.is_slight(loop, repeats):
                self.on_device |= self.roots(loop)

    def block(self, block: Block, *, repeats: bool) -> Block:
        statements: list[Statement] = []
        for each in block.statements:
            if isinstance(each, Loop):
                statements += self.loop(each, repeats)
            else:
                statements.append(with_blocks(each, lambda inner: self.block(inner, repeats=repeats)))
        return Block(tuple(statements), block.yields)

    def around(self, loop: Loop) -> list[Statement]:
        """Keep the loop on the host, and look inside it."""
        return [replace(loop, body=self.block(loop.body, repeats=True))]

    def loop(self, loop: Loop, repeats: bool) -> list[Statement]:
        if self.is_slight(loop, repeats) and self.on_device.isdisjoint(self.roots(loop)):
            return [replace(loop, obstacle=loop.obstacle or "it is too little work for a launch")]
        obstacle, fixed = _obstacle(loop), with_fixed_allocations(loop)
        if not obstacle and fixed:
            if turned := self.turned(fixed):
                return self.launches([turned])
            if not loop.independent and (parts := scans.in_parts(fixed, self.target)):
                return self.launches(parts)
        if not loop.independent:
            return self.around(loop)
        if self.is_narrow(loop):
            return self.around(
                replace(loop, independent=False, obstacle="it has few iterations, and long loops inside")
            )
        if obstacle or fixed is None:
            return [replace(loop, obstacle=obstacle or "the size of an array inside it depends on the data")]
        return self.shared_out(fixed) or self.registers_tiled(fixed) or self.launches([fixed])

    def launches(self, statements: list[Statement]) -> list[Statement]:
        """Turn each independent loop into grids, as well as those that this brings with it."""
        output: list[Statement] = []
        for each in statements:
            if not (isinstance(each, Loop) and each.independent):
                output.append(each)
            elif grids := as_grids(replace(each, label=each.label or next(self.labels)), self.target):
                output += self.launches(grids)
            else:
                output.append(replace(each, obstacle="it scatters into one array in several ways"))
        return output

    def is_narrow(self, loop: Loop) -> bool:
        inner = [each for each in loops_of(loop.body) if each.independent and not is_short(each)]
        if not inner or (len(nest_of(loop, self.target.aliases)) > 1 and not meeting_places(loop)):
            return False
        long = (loop.count <= 2 * self.target.device.units) & (inner[0].count >= 1 << 16)
        return (is_short(loop) and loop.count.value <= 4) or self.target.expects(long, False)

    def turned(self, loop: Loop) -> Loop | None:
        """A sweep becomes one launch with a thread for each column. So does a sum down many columns."""
        target = self.target
        nest = nest_of(loop, target.aliases) if loop.independent else [loop]
        first = next((k for k, each in enumerate(nest) if not each.independent or meeting_places(each)), None)
        if first is None or (loop.independent and target.device.style == "cpu"):
            return None
        turned = columns_outside(nest[first], target.aliases)
        if turned is None:
            return None
        columns = iterations([*nest[:first], *nest_of(turned, target.aliases)])
        if loop.independent and not target.expects(columns >= minimum(nest[first].count, 4096), False):
            return None
        for outer in reversed(nest[:first]):
            turned = replace(outer, body=Block((*outer.body.statements[:-1], turned)))
        return turned

    def registers_tiled(self, loop: Loop) -> list[Statement] | None:
        """A device that is a CPU tiles and packs a contraction just as the host would."""
        device, aliases, assumptions, choices = self.target
        contraction = contraction_of(loop) if device.style == "cpu" and is_free(loop) else None
        if contraction is None:
            return None
        machine = Machine("", "", "", _FAMILIES.get(device.vector_bytes, "sse2"))
        context = Context(machine, assumptions, aliases, set(), choices)
        tiled = tile_contraction(replace(loop, label=next(self.labels)), contraction, context)
        rewriter = Rewriter({THREADS: constant(device.units)})
        fixed = [
            with_fixed_allocations(each) if isinstance(each, Loop) else each
            for each in rewriter.block(Block(tuple(tiled))).statements
        ]
        return self.launches([each for each in fixed if each]) if all(fixed) else None

    def shared_out(self, loop: Loop) -> list[Statement] | None:
        """Give each of several devices a range of an ensemble's members, if each member keeps to its own elements."""
        count, nest, summary = self.target.device.ways, nest_of(loop, self.target.aliases), summarize(loop)
        if count == 1 or loop.carries or not loops_of(nest[-1].body) or contraction_of(loop):
            return None
        axes = {memory: found for memory in summary.accesses if (found := own_axis(loop, loop, memory))}
        if not summary.written <= axes.keys() or any(map(meeting_places, nest)):
            return None
        launches, afterwards, label = list[Statement](), list[Statement](), next(self.labels)
        for number in range(count):
            # As variables, so that all devices get one kernel.
            start, size = (Var(name, INDEX, constant(0), maximum(loop.count, 0)) for name in ("start", "members"))
            first, last = (maximum(loop.count, 0) * k // count for k in (number, number + 1))
            statements = self.launches([part(loop, start, size, label=label)])
            ((position, grid),) = ((k, each) for k, each in enumerate(statements) if isinstance(each, Grid))
            grid.share = Share(number, tuple(_sliced(*each, start, size) for each in axes.values()))
            launches += [bind(loop.at, (start, size), (first, last - first)), *statements[: position + 1]]
            afterwards += statements[position + 1 :]
        return [*launches, *afterwards]


def _sliced(buffer: Expr, axis: int, start: Expr, count: Expr) -> Expr:
    shape, strides = list(shape_of(buffer)), strides_of(buffer)
    # The loop may be longer than the array, and check or skip the rest.
    shape[axis] = maximum(minimum(count, shape[axis] - start), 0)
    return make_buffer(buffer.type, memory_of(buffer), buffer.operands[1] + start * strides[axis], shape, strides)
