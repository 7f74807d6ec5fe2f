"""Finding the inputs whose values, if they were known, could make a program's loops cheaper."""

from collections.abc import Iterator

from hotloop.ir import ops
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import Expr, Var, postorder
from hotloop.ir.program import Block, Branch, Loop, Program, Statement, strides_of, walk
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import is_time_loop
from hotloop.ir.summary import expressions_at_level, level, summarize
from hotloop.ir.types import BOOL, INDEX

MOST_CANDIDATES = 24
# An input with several uses keeps the one that comes first here, since any of its values pays.
_USES = ("divisor", "stride", "condition", "exponent", "scale", "count")


def find_candidates(program: Program) -> dict[Expr, str]:
    """Return expressions of the parameters, each with its use. `runtime.watcher` knows which values pay for each."""
    if program.routines:
        return {}
    finder, found = _Finder(program), dict[Expr, str]()
    for loop in loops_of(program.body):
        for expr, use in finder.uses_in(loop):
            found[expr] = min(found.get(expr, use), use, key=_USES.index)
    # A test of a count is mostly whether its loop runs at all, and is settled anyway once the count is folded.
    counts = {expr for expr, use in found.items() if use == "count"}
    kept = [(expr, use) for expr, use in found.items() if use != "condition" or not expr.variables <= counts]
    tiled = tiled_counts(program)
    found = {expr: use for expr, use in kept if use != "count" or expr not in tiled}
    loops = [each for each in walk(program.body) if contraction_of(each) or is_time_loop(each)]
    found.update({each: "row" for each in _row_lengths(loops, program) if found.get(each, "count") == "count"})
    return dict(list(found.items())[:MOST_CANDIDATES])


def _row_lengths(loops: list[Statement], program: Program) -> list[Var]:
    """Return the extents that space the rows of what `loops` walk. Known, they leave one pointer for each array."""
    accesses = (x for loop in loops for group in summarize(loop).accesses.values() for x in group)
    spacing = {variable for each in accesses for stride in strides_of(each.buffer) for variable in stride.variables}
    counts = {variable for loop in loops_of(Block(tuple(loops))) for variable in loop.count.variables}
    return sorted((x for x in spacing & counts & set(program.parameters) if x.high is not None), key=_serial)


def tiled_counts(program: Program) -> set[Var]:
    """Return what the counts of contractions and of stencils' steps depend on. Unrolled, they could not be tiled."""
    loops = list[Loop]()
    for loop in loops_of(program.body):
        if contraction_of(loop):
            loops += loops_of(Block((loop,)))
        elif is_time_loop(loop) and not any(loop.counter in summarize(each).uses for each in loop.body.statements):
            loops.append(loop)
    return {variable for loop in loops for variable in loop.count.variables}


class _Finder:
    def __init__(self, program: Program) -> None:
        self.parameters, self.assumptions = frozenset(program.parameters), program.assumptions

    def is_input(self, expr: Expr) -> bool:
        return bool(expr.variables) and expr.variables <= self.parameters and self.assumptions.knows(expr)

    def integers_in(self, expr: Expr) -> list[Var]:
        return sorted((each for each in expr.variables & self.parameters if each.type.is_integer), key=_serial)

    def uses_in(self, loop: Loop) -> Iterator[tuple[Expr, str]]:
        yield from ((each, "count") for each in self.integers_in(loop.count))
        for statement in level(loop.body):
            if isinstance(statement, Branch) and statement.condition is not None and self.is_input(statement.condition):
                yield statement.condition, "condition"
        inner = summarize(loop).inner
        for node in postorder(expressions_at_level(loop)):
            if node.op is ops.BUFFER:
                # An extent has bounds, and a stride has none.
                strides = (each for stride in strides_of(node) for each in self.integers_in(stride))
                yield from ((each, "stride") for each in strides if each.type is INDEX and each.high is None)
            elif node.operands and not inner.isdisjoint(node.variables):
                yield from self.uses_by(node)

    def uses_by(self, node: Expr) -> Iterator[tuple[Expr, str]]:
        last = node.operands[-1]
        if node.op in (ops.FLOOR_DIVIDE, ops.REMAINDER) and self.is_input(last):
            yield from ((each, "divisor") for each in self.integers_in(last))
        elif node.op in (ops.POWER, ops.DIVIDE) and self.is_input(last):
            yield last, "exponent" if node.op is ops.POWER else "scale"
        elif node.op in (ops.SELECT, ops.AND, ops.OR):
            yield from ((each, "condition") for each in node.operands if each.type is BOOL and self.is_input(each))


def _serial(variable: Var) -> int:
    return variable.serial
