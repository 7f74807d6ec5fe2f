"""Lowering a grid to what a kernel is emitted from: formulas, and parameters that are all 64-bit words."""

from dataclasses import replace
from typing import NamedTuple

from hotloop.errors import CompileError
from hotloop.ir import ops
from hotloop.ir.device import Device
from hotloop.ir.expr import Expr, Var, cast, constant, make, postorder
from hotloop.ir.grids import Grid
from hotloop.ir.math.expand import expand
from hotloop.ir.program import Allocate, Block, Load, Statement, Store, expressions_in, fresh_buffer, walk
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.schedule import Machine
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import Assumptions, interval
from hotloop.ir.types import FLOAT32, FLOAT64, INDEX, INT64, MEMORY, UNSIGNED, Type

# For the formulas and the FMAs of every device. It has FMAs, and no instruction that C lacks.
PORTABLE = Machine("", "device", "", "avx2")
# OpenCL promises 1024 bytes of parameters.
_MOST_WORDS = 128
_ACCEPT = 'accept that with `math="fast"`'


class Lowered(NamedTuple):
    """After `before`, the host passes `words` for the kernel's `parameters`. The first few are `integers`."""

    before: list[Statement]
    grid: Grid
    parameters: list[Var]
    words: list[Expr]
    integers: int


def lower_grid(grid: Grid, device: Device, assumptions: Assumptions) -> Lowered:
    """The host computes all that is the same in every thread, so that Python's floats need no float64 on the device."""
    found = sorted(_invariants(grid), key=lambda each: each.type.is_float)
    parameters = [_parameter_for(each) for each in found]
    words = [_as_word(each) for each in found]
    rewriter = Rewriter({expr: _from_word(word, expr.type) for expr, word in zip(found, parameters, strict=True)})
    rewriter.finish = lambda node: _formula(node, device)
    statements, before = rewriter.block(grid.threads.body).statements, list[Statement]()
    if len(words) + 2 * len(grid.memories) > _MOST_WORDS:
        table = fresh_buffer("parameters", INT64, [constant(len(words))], [0])
        before += [
            Allocate(grid.at, table, (0,)),
            *(Store(grid.at, table, (constant(k),), x) for k, x in enumerate(words)),
        ]
        loads = (Load(grid.at, each, table, (constant(k),)) for k, each in enumerate(parameters))
        statements, parameters, words = (*loads, *statements), [], []
    grid = replace(grid, body=Block((*grid.shared, replace(grid.threads, body=Block(statements)))))
    _require_support(grid, device, assumptions)
    return Lowered(before, grid, parameters, words, sum(not each.type.is_float for each in found[: len(words)]))


def _invariants(grid: Grid) -> list[Expr]:
    """Return the largest expressions that no thread changes. Polynomials stay whole, since they show strides."""
    inner, found, seen = summarize(grid).inner, list[Expr](), set[Expr]()
    pending = list(expressions_in(grid.threads.body))[::-1]
    while pending:
        node = pending.pop()
        if node in seen or not node.variables or node.type is MEMORY:
            continue
        seen.add(node)
        kept = node.op is ops.BUFFER or (node.type is INDEX and node.op in (ops.SUM, ops.MULTIPLY))
        if kept or node.type.bits > 64 or not inner.isdisjoint(node.variables):
            pending += reversed(node.operands)
        else:
            found.append(node)
    return found


def _parameter_for(expr: Expr) -> Var:
    name = getattr(expr, "name", "given")
    if not INDEX.holds(expr.type):
        return Var(name, INT64)
    low, high = interval(expr)
    return Var(name, INT64, constant(max(low, INDEX.low)), constant(min(high, INDEX.high)))


def _as_word(expr: Expr) -> Expr:
    return cast(make(ops.BITCAST, expr, type=UNSIGNED[expr.type.bits]) if expr.type.is_float else expr, INT64)


def _from_word(word: Expr, type: Type) -> Expr:
    return make(ops.BITCAST, cast(word, UNSIGNED[type.bits]), type=type) if type.is_float else cast(word, type)


def _formula(node: Expr, device: Device) -> Expr:
    if not node.op.elementary:
        return node
    formula = expand(node, PORTABLE)
    if device.has_doubles or node.type is not FLOAT32:
        return formula
    # The rare calls of the library are then made in float32.
    calls = [each for each in postorder([formula]) if each.op is ops.LIBRARY]
    singles = (make(ops.LIBRARY, *(cast(x, FLOAT32) for x in each.operands), value=each.value) for each in calls)
    return Rewriter({old: cast(new, FLOAT64) for old, new in zip(calls, singles, strict=True)}).expr(formula)


def _require_support(grid: Grid, device: Device, assumptions: Assumptions) -> None:
    seen, careful = set[Expr](), not assumptions.fast
    for statement in walk(grid.body):
        roots = (*statement.operands, *(value for block in statement.blocks for value in block.yields))
        for node in list(postorder(roots, seen)):
            seen.add(node)
            if node.type is FLOAT64 and not device.has_doubles:
                problem, remedy = "has no float64", "use float32 arrays and numbers"
            elif node.type is FLOAT32 and careful and not device.has_subnormals:
                problem, remedy = "flushes float32's subnormals to zero", _ACCEPT
            elif node.type is FLOAT32 and careful and not device.rounds_correctly and node.op in (ops.DIVIDE, ops.SQRT):
                problem, remedy = "rounds float32's quotients and roots loosely", _ACCEPT
            else:
                continue
            raise CompileError(f"the device {device.name} {problem}", f"{remedy}, or use another device", statement.at)
