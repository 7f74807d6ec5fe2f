"""Giving a loop inside one thread to vectors: a CPU's registers, or a GPU's wide loads and stores."""

from dataclasses import replace

from hotloop.ir.expr import ZERO, Expr, Var, constant, maximum, postorder
from hotloop.ir.lanes import lane_stride, varying_variables
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Load,
    Loop,
    Statement,
    Store,
    bind,
    expressions_in,
    memory_of,
    walk,
)
from hotloop.ir.rewriter import with_blocks
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import accesses_in
from hotloop.ir.summary import cost_of, summarize
from hotloop.ir.types import BOOL, INDEX, MEMORY
from hotloop.schedule.gpu.nests import Target, concluded, in_items, initials_of, part

SHORT = 16
# The additions in one chain of a pairwise sum.
CHAIN = 32
_WIDEST_LOAD = 16


def is_short(loop: Loop) -> bool:
    return loop.count.is_constant and loop.count.value <= SHORT


def _steps_evenly(access: Load | Store, loop: Loop, varying: set[Var]) -> bool:
    return lane_stride(access, loop.counter, varying) in (ZERO, constant(access.buffer.type.size))


def inner_rows(loop: Loop) -> list[Loop]:
    """Return the independent loops inside that walk along rows, where the loop itself would step across them."""
    varying, rows = varying_variables(loop), dict[Loop, None]()
    for access, around in accesses_in(loop.body):
        own_row = memory_of(access.buffer) in summarize(loop).inner
        if own_row or getattr(access, "combine", None) or not _steps_evenly(access, loop, varying):
            size = constant(access.buffer.type.size)
            along = (x for x in around if lane_stride(access, x.counter, varying_variables(x)) is size)
            rows.update((each, None) for each in along if each.independent and not is_short(each))
    return list(rows)


def _keeps_together(loop: Loop) -> bool:
    """Whether neighbouring iterations take the same path, and compute nothing that a vector cannot hold."""
    varying = varying_variables(loop)
    for statement in walk(loop.body):
        if isinstance(statement, Allocate) or (isinstance(statement, Branch) and statement.condition is None):
            return False
        control = statement.operands if isinstance(statement, Branch) else ()
        control = (statement.count, statement.proceed) if isinstance(statement, Loop) else control
        if any(not varying.isdisjoint(each.variables) for each in control):
            return False
    return loop.independent and all(node.type.bits <= 64 for node in postorder(expressions_in(loop.body)))


def _work(loop: Loop) -> int:
    return cost_of(expressions_in(loop.body), set(), summarize(loop).inner)


def _widest(loop: Loop) -> int:
    varying = varying_variables(loop)
    nodes = (each for each in postorder(expressions_in(loop.body)) if not varying.isdisjoint(each.variables))
    return max((each.type.size for each in nodes if each.type not in (INDEX, MEMORY, BOOL)), default=8)


def lanes_for(loop: Loop, target: Target) -> tuple[int, int]:
    """Return the lanes of a vector, and the vectors in flight."""
    if (is_short(loop) and loop.lanes == 1) or not _keeps_together(loop):
        return 1, 1
    work, inner = _work(loop), loops_of(loop.body)
    if target.device.style == "gpu":
        varying = varying_variables(loop)
        streams = not inner and all(_steps_evenly(each, loop, varying) for each, _ in accesses_in(loop.body))
        return 1, min(_WIDEST_LOAD // _widest(loop), 4) if streams and work <= 60 else 1
    if loop.lanes > 1:
        return min(loop.lanes, 16), loop.vectors
    if inner_rows(loop) or any(each.lanes > 1 for each in inner):
        return 1, 1
    # Several vectors hide the latency of what one pass hands to the next. Elsewhere they only lengthen the compile.
    waits = any(each.carries for each in (loop, *inner))
    vectors = 1 if not waits or work > 200 else 4 if work <= 24 else 2
    return min(target.device.vector_bytes // _widest(loop), 16), vectors


def in_lanes(loop: Loop, lanes: int, vectors: int) -> list[Statement]:
    """Return the whole steps, then single vectors if the body is small enough to repeat, and then the rest."""
    is_small = loop.lanes > 1 or not loops_of(loop.body)
    plans = [(lanes, vectors), *[(lanes, 1)] * (lanes > 1 and is_small), (1, 1)]
    statements, start, values = list[Statement](), ZERO, initials_of(loop)
    for width, count in dict.fromkeys(plans):
        stop: Expr = maximum(loop.count, 0) // (width * count) * (width * count)
        if stop is not start:
            statements.append(part(loop, start, stop - start, values, lanes=width, vectors=count))
            start, values = stop, list(statements[-1].defines)
    return [*statements, bind(loop.at, loop.defines, values)]


def with_inner_lanes(block: Block, target: Target) -> Block:
    """On a CPU, give the lanes to the outermost loops that can take them."""
    statements: list[Statement] = []
    for statement in block.statements:
        lanes, vectors = lanes_for(statement, target) if isinstance(statement, Loop) else (1, 1)
        if not isinstance(statement, Loop) or lanes * vectors == 1:
            statement = replace(statement, lanes=1, vectors=1) if isinstance(statement, Loop) else statement
            statements.append(with_blocks(statement, lambda inner: with_inner_lanes(inner, target)))
        elif any(carry.pairwise and carry.result.type.is_float for carry in statement.carries):
            width, widen = CHAIN * lanes * vectors, target.device.has_doubles
            blocks = in_items([statement], width, lambda x: in_lanes(x, lanes, vectors), widen=widen)  # noqa: B023
            statements += [blocks, concluded(statement, blocks.defines)]
        else:
            statements += in_lanes(statement, lanes, vectors)
    return Block(tuple(statements), block.yields)
