"""Emitting a lowered grid as one kernel.

    run(a pointer for each memory, words)

The words are the grid's parameters, and then the offset of each memory from its pointer.
"""

import math
from collections.abc import Sequence

from hotloop.backends.gpu.dialects import ENTRY, Dialect, word
from hotloop.backends.gpu.operations import Speller
from hotloop.backends.gpu.values import Lanes, Value, Values
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Var
from hotloop.ir.grids import BARRIER, Grid
from hotloop.ir.lanes import varying_variables
from hotloop.ir.program import Allocate, Block, Branch, Call, Check, Load, Loop, Statement, Store, identity
from hotloop.ir.types import INDEX, INT64, Type


def emit_kernel(grid: Grid, parameters: Sequence[Var], steady: set[Expr], dialect: Dialect) -> str:
    """The parameters are 64-bit integers. The grid changes nothing in the `steady` memories."""
    emitter, memories, long = _Emitter(dialect, grid.atomic), grid.memories, dialect.type(INT64)
    text, pointers = emitter.text, []
    for allocation in grid.shared:
        emitter.allocate(allocation, f"{dialect.shared} ", dialect.in_group)
    for position, memory in enumerate(memories, len(parameters)):
        pointer, name = f"{dialect.everywhere}char*", text.name("buffer")
        pointers.append(f"{pointer} {f'{dialect.restrict} ' * (memory in steady)}{name}")
        start = text.declare(pointer, f"{name} + {word(position)}", getattr(memory, "name", "memory"))
        emitter.memories[memory] = dialect.everywhere, start
    values = [(grid.counter, dialect.group), (grid.threads.counter, dialect.thread)]
    for variable, value in [*values, *((each, word(k)) for k, each in enumerate(parameters))]:
        emitter.known[variable] = text.declare(long, value, variable.name)
    emitter.block(grid.threads.body, ())
    words = f"typedef struct {{ {long} at[{max(len(parameters) + len(memories), 1)}]; }} Words;"
    head = dialect.entry.format(grid.threads.count.value, ENTRY, ", ".join([*pointers, "const Words words"]))
    return "\n".join([*text.preamble(), words, f"{head} {{", *text.lines, "}", ""])


class _Emitter(Values):
    def __init__(self, dialect: Dialect, atomic: frozenset[Expr]) -> None:
        super().__init__(dialect, atomic)
        # Where each attempt around this point goes on if a check fails.
        self.fallbacks: list[str] = []

    def block(self, block: Block, results: Sequence[Value]) -> None:
        for statement in block.statements:
            self.statement(statement)
        self.hand_on(results, block.yields)

    def hand_on(self, targets: Sequence[Value], exprs: Sequence[Expr]) -> None:
        pairs = zip(targets, exprs, strict=True)
        self.assign(targets, [self.parts(expr, not isinstance(target, str)) for target, expr in pairs])

    def statement(self, statement: Statement) -> None:
        match statement:
            case Load():
                self.load(statement)
            case Store():
                self.store(statement)
            case Allocate():
                self.allocate(statement, "", "")
            case Check():
                self.text.line(f"if ({self.anywhere(~statement.condition)}) goto {self.fallbacks[-1]};")
            case Call():
                assert statement.target == BARRIER
                self.text.line(self.dialect.barrier)
            case Branch():
                self.branch(statement)
            case Loop():
                (self.lane_loop if statement.lanes * statement.vectors > 1 else self.loop)(statement)

    def allocate(self, allocate: Allocate, qualifier: str, space: str) -> None:
        type, name = allocate.buffer.type, self.text.name(allocate.memory.name)
        count = max(math.prod(each.value for each in allocate.operands), 1)
        self.text.line(f"{qualifier}{'char' if type.size == 1 else self.dialect.type(type)} {name}[{count}];")
        self.memories[allocate.memory] = space, f"(({space}char*){name})"

    def branch(self, branch: Branch) -> None:
        if branch.condition is not None and branch.condition.is_constant:
            side = branch.then if branch.condition.value else branch.otherwise
            self.block(Block(side.statements), ())
            for result, expr in zip(branch.results, side.yields, strict=True):
                self.known[result] = self.parts(expr, True) if self.varies(result) else self.get(expr)
            return
        results = [self.declare(each.type, self.varies(each), stem=each.name) for each in branch.results]
        if branch.condition is None:
            failed, done = self.text.name("failed"), self.text.name("done")
            self.fallbacks.append(failed)
            with self.scope():
                self.block(branch.then, results)
                self.text.line(f"goto {done};")
            self.fallbacks.pop()
            with self.scope(f"{failed}:"):
                self.block(branch.otherwise, results)
            self.text.line(f"{done}:;")
        else:
            with self.scope(f"if ({self.scalar(branch.condition)})"):
                self.block(branch.then, results)
            if branch.otherwise != Block():
                with self.scope("else"):
                    self.block(branch.otherwise, results)
        self.known.update(zip(branch.results, results, strict=True))

    def loop(self, loop: Loop) -> None:
        varying = [self.varies(carry.variable) for carry in loop.carries]
        carried = [
            self.declare(carry.variable.type, varies, self.parts(carry.initial, varies), carry.variable.name)
            for carry, varies in zip(loop.carries, varying, strict=True)
        ]
        self.repeat(loop, loop.counter, 1, carried)
        self.known.update(zip(loop.defines, carried, strict=True))

    def repeat(self, loop: Loop, counter: Var, step: int, carried: list[Value]) -> None:
        name, count = self.text.name(loop.counter.name), self.scalar(loop.count)
        with self.scope(f"for ({self.dialect.type(INDEX)} {name} = 0; {name} < {count}; {name} += {step})"):
            self.known[counter] = name
            # Copies, since one carry may be handed to another.
            for carry, value in zip(loop.carries, carried, strict=True):
                varies = not isinstance(value, str)
                parts = (value,) if isinstance(value, str) else value
                self.known[carry.variable] = self.declare(carry.variable.type, varies, parts, carry.variable.name)
            self.block(loop.body, carried)
            if loop.proceed is not TRUE:
                self.text.line(f"if (!{self.scalar(loop.proceed)}) break;")

    def lane_loop(self, loop: Loop) -> None:
        """The count is a multiple of the step, and no lane takes a path of its own."""
        first, speller = Var("first", INDEX, loop.counter.low, loop.counter.high), Speller(self.text, loop.lanes)
        self.lanes = Lanes(speller, loop.vectors, loop.counter, first, varying_variables(loop))
        totals = []
        for carry in loop.carries:
            assert carry.combine
            type = carry.variable.type
            totals.append(self.declare(type, True, self.parts(identity(carry.combine, type), True), "total"))
        self.repeat(loop, first, loop.lanes * loop.vectors, totals)
        self.lanes = None
        for carry, total in zip(loop.carries, totals, strict=True):
            assert carry.combine
            type = carry.variable.type
            across = self._across(carry.combine, type, list(total), loop.lanes)
            result = self.scalars.apply(carry.combine, type, self.scalar(carry.initial), across)
            self.known[carry.result] = self.scalars.let(type, result)

    def _across(self, op: ops.Op, type: Type, parts: list[str], width: int) -> str:
        """Combine a power of two of vectors by halves, and then their lanes."""
        while len(parts) > 1 or width > 1:
            if len(parts) == 1:
                width //= 2
                parts = [f"{parts[0]}.{half}" for half in ("lo", "hi")]
            speller, half = Speller(self.text, width), len(parts) // 2
            pairs = zip(parts[:half], parts[half:], strict=True)
            parts = [speller.let(type, speller.apply(op, type, *each)) for each in pairs]
        return parts[0]
