"""Making the host's program: a call in place of each grid, and calls that keep both copies of each array in step."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hotloop.backends.gpu.dialects import DIALECTS
from hotloop.backends.gpu.emitter import emit_kernel
from hotloop.errors import Location
from hotloop.ir.aliases import Aliases, role
from hotloop.ir.device import Device
from hotloop.ir.expr import Expr, constant, product
from hotloop.ir.grids import Grid
from hotloop.ir.interface import Result
from hotloop.ir.program import (
    Allocate,
    Block,
    Call,
    Foreign,
    HostFunction,
    Load,
    Program,
    Statement,
    Store,
    address_of,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import transform, with_blocks
from hotloop.ir.summary import WORLD, summarize
from hotloop.ir.types import MEMORY
from hotloop.lower.kernels import PORTABLE, lower_grid
from hotloop.optimize.overflow import narrow_overflow_tests
from hotloop.optimize.pipeline import Pass, passes_for
from hotloop.runtime.gpu import calls
from hotloop.runtime.gpu.calls import READS, WRITES
from hotloop.schedule.choices import Choices
from hotloop.schedule.gpu.placement import place

# More single elements than this are not moved one by one.
_MOST_ELEMENTS = 8


def passes_for_device(device: Device, caution: int, choices: Choices) -> list[Pass]:
    def place_on_device(program: Program) -> Program:
        # The most cautious code runs only to raise an error.
        return place(program, device, choices) if caution < 2 else program

    def offload(program: Program) -> Program:
        return program._replace(body=_Host(program, device).block(transform(program.body, _delivering)))

    return [*passes_for(PORTABLE, caution, for_cpu=False), narrow_overflow_tests, place_on_device, offload]


def delivered(result: Result) -> Result:
    """Have each array of a result go through `calls.deliver`."""
    if result.form == "array":
        return Result("tuple", calls.deliver, items=(result, Result("number", int, result.positions[:1])))
    return result._replace(items=tuple(map(delivered, result.items)))


def _assigns(statement: Statement) -> bool:
    target = getattr(statement, "target", None)
    return isinstance(target, HostFunction) and target.name.startswith("assign ")


def _delivering(statement: Statement) -> list[Statement]:
    """An array that is assigned to an attribute or a global is a result as well."""
    if isinstance(statement, Call) and isinstance(target := statement.target, HostFunction) and _assigns(statement):
        return [replace(statement, target=target._replace(arguments=delivered(target.arguments)))]
    return [statement]


def _call(at: Location, function: Callable[..., None], fixed: tuple[Any, ...], values: Sequence[Expr]) -> Call:
    """A memory is passed as the address of its record."""
    words = Result("tuple", items=tuple(Result("number", int, (k,)) for k in range(len(values))))
    target = HostFunction(function.__name__, functools.partial(function, *fixed), words, Result("ignored"))
    return Call(at, target, tuple(values), ())


def _launches(statement: Statement) -> bool:
    return any(isinstance(each, Grid) for each in walk(Block((statement,))))


class _Host:
    def __init__(self, program: Program, device: Device) -> None:
        self.device, self.assumptions, self.aliases = device, program.assumptions, Aliases(program.body)
        grids = (each for each in walk(program.body) if isinstance(each, Grid))
        self.on_device = {root for grid in grids for memory in grid.memories for root in self.roots(memory)}

    def roots(self, memory: Expr) -> set[Expr]:
        return {root for each in memory.variables if each.type is MEMORY for root in self.aliases.roots(each)}

    def may_be_away(self, memory: Expr) -> bool:
        """An argument may be on the device from the start, and so may what has been assigned."""
        roots = self.roots(memory)
        return any(x in self.on_device or role(x) not in ("fresh", "none") or x in self.aliases.exposed for x in roots)

    def block(self, block: Block) -> Block:
        statements: list[Statement] = []
        for launches, group in itertools.groupby(block.statements, _launches):
            if not launches:
                statements += self.on_host(list(group))
                continue
            for each in group:
                statements += self.launch(each) if isinstance(each, Grid) else [with_blocks(each, self.block)]
        return Block(tuple(statements), block.yields)

    def launch(self, original: Grid) -> list[Statement]:
        before, grid, parameters, words, integers = lower_grid(original, self.device, self.assumptions)
        memories, written, at = grid.memories, summarize(grid).written - {WORLD}, grid.at
        steady = {x for x in memories if not any(self.may_overlap(x, other) for other in written)}
        source = emit_kernel(grid, parameters, steady, DIALECTS[self.device.dialect])
        fixed = (
            (source, grid.threads.count.value, integers),
            "".join(WRITES if each in written else READS for each in memories),
        )
        if grid.share is None:
            filled = [dict(grid.filled).get(each, constant(-1)) for each in memories]
            return [*before, _call(at, calls.launch, fixed, [grid.count, *memories, *filled, *words])]
        views = {memory_of(each): each for each in grid.share.views if memory_of(each) in memories}
        ranks = tuple(len(shape_of(views[each])) if each in views else -1 for each in memories)
        layouts = [x for y in memories if y in views for x in (constant(views[y].type.size), *views[y].operands[1:])]
        values = [grid.count, *memories, *layouts, *words]
        return [*before, _call(at, calls.launch_share, (*fixed, grid.share.number, ranks), values)]

    def may_overlap(self, a: Expr, b: Expr) -> bool:
        return bool(a.operands or b.operands) or self.aliases.may_overlap(a, b)

    def on_host(self, statements: list[Statement]) -> list[Statement]:
        """A few single elements are moved by themselves. Before anything more, whole arrays are."""
        output: list[Statement] = []
        few = sum(isinstance(each, Load | Store) for each in statements) <= _MOST_ELEMENTS
        # The memories that are up to date on the host, with whether the device's copy is marked as stale.
        fetched: dict[Expr, bool] = {}
        for each in statements:
            if isinstance(each, Allocate) and each.memory in self.on_device:
                size = product(each.operands) * each.buffer.type.size
                output += [each, _call(each.at, calls.fresh, (), [each.memory, size])]
            elif isinstance(each, Load | Store) and few and self.may_be_away(memory := memory_of(each.buffer)):
                cell, width = (memory, address_of(each.buffer, each.index)), (each.buffer.type.size,)
                reads = isinstance(each, Load) or each.combine is not None
                output += [_call(each.at, calls.read, width, cell)] * reads + [each]
                output += [_call(each.at, calls.wrote, width, cell)] * isinstance(each, Store)
            else:
                output += [*self.prepared(each, fetched), each]
        return output

    def prepared(self, statement: Statement, fetched: dict[Expr, bool]) -> list[Statement]:
        summary, at = summarize(statement), statement.at

        def outside(memories: Sequence[Expr]) -> list[Expr]:
            """Follow the memories that are chosen inside the statement back to those that exist before it."""
            seen, pending = dict[Expr, None](), list(memories)
            while pending:
                for each in sorted(pending.pop().variables - seen.keys(), key=lambda x: x.serial):
                    seen[each] = None
                    pending += (
                        self.aliases.joins[each][1] if each in summary.inner and each in self.aliases.joins else ()
                    )
            return [x for x in seen if x.type is MEMORY and x not in summary.inner and x is not WORLD]

        written = outside(list(summary.written))
        wanted = {x: x in written for x in outside(list(summary.accesses)) if self.may_be_away(x)}
        wanted = {x: writes for x, writes in wanted.items() if x not in fetched or writes > fetched[x]}
        fetched.update(wanted)
        uses = "".join(WRITES if each else READS for each in wanted.values())
        before: list[Statement] = [_call(at, calls.fetch, (uses,), list(wanted))] if wanted else []
        inside = (each for each in walk(Block((statement,))) if isinstance(each, Call) and not _assigns(each))
        if python := [each for each in inside if not isinstance(each.target, Foreign) or each.target.is_users]:
            given = outside([x for each in python for x in each.arguments if x.type is MEMORY])
            before.append(_call(at, calls.lend, (), given))
        return before
