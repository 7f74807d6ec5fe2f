"""Doing the 128-bit steps of Python's integers in 64 bits whenever their operands are small, as they nearly always are.

Vectors have no such integers, and scalars divide and convert them slowly.
"""

from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, any_of, cast, constant, make, postorder
from hotloop.ir.program import Loop, Program, expressions_in
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.symbolic import Interval, interval
from hotloop.ir.types import INT64, UNSIGNED

# Each gives in 64 bits what it gives in more, if its operands and its result fit.
_STEPS = (
    ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEGATE, ops.ABSOLUTE, ops.MINIMUM, ops.MAXIMUM, ops.FLOOR_DIVIDE,
    ops.REMAINDER, ops.AND, ops.OR, ops.XOR, ops.SHIFT_RIGHT,
)  # fmt: skip
_MOST_NODES = 40


def _is_wide(node: Expr) -> bool:
    return node.type.bits > 64


def narrow_integers(program: Program) -> Program:
    if not any(map(_is_wide, postorder(expressions_in(program.body)))):
        return program
    return program._replace(body=_Narrower().block(program.body))


class _Narrower(Rewriter):
    # Whether the statement at hand is inside a loop, and whether inside one that may get lanes.
    repeats = may_have_lanes = False

    def loop(self, loop: Loop) -> None:
        outside = self.repeats, self.may_have_lanes
        self.repeats, self.may_have_lanes = True, self.may_have_lanes or loop.independent
        super().loop(loop)
        self.repeats, self.may_have_lanes = outside

    def finish(self, node: Expr) -> Expr:
        if not self.repeats or _is_wide(node) or not any(map(_is_wide, node.operands)):
            return node
        steps = _steps_of(node)
        if steps is None:
            return node
        is_slow = node.type.is_float or any(
            x.op in (ops.FLOOR_DIVIDE, ops.REMAINDER) or x.type.bits > 128 for x in steps
        )
        return _guarded(node, steps) if is_slow or self.may_have_lanes else node


def _steps_of(root: Expr) -> list[Expr] | None:
    """Return the wide nodes under `root`, operands first, if each has a narrow twin."""
    narrow = {node for node in postorder(root.operands) if not _is_wide(node)}
    steps = list(postorder(root.operands, narrow))
    plain = (x.op in _STEPS or x.is_constant or (x.op is ops.CAST and not x.operands[0].type.is_float) for x in steps)
    return steps if len(steps) <= _MOST_NODES and all(plain) else None


def _guarded(root: Expr, steps: list[Expr]) -> Expr:
    leaves = list(dict.fromkeys(x for node in steps for x in node.operands if not _is_wide(x)))
    for limit in (2**bits for bits in range(62, 11, -1)):
        known: dict[Expr, Interval] = {x: (max(interval(x)[0], -limit), min(interval(x)[1], limit - 1)) for x in leaves}
        if all(INT64.low < end <= INT64.high for node in steps for end in interval(node, known)):
            break
    else:
        return root
    twins: dict[Expr, Expr] = {leaf: cast(leaf, INT64) for leaf in leaves}
    for node in steps:
        if node.is_constant:
            twins[node] = constant(node.value, INT64)
        else:
            operands = [twins[each] for each in node.operands]
            twins[node] = operands[0] if node.op is ops.CAST else make(node.op, *operands)
    usual = TRUE if root.op is ops.FITS else make(root.op, *(twins[x] for x in root.operands), type=root.type)
    large = (_is_outside(leaf, limit) for leaf in leaves if known[leaf] != interval(leaf))
    return make(ops.RARE, any_of(large), root, usual)


def _is_outside(value: Expr, limit: int) -> Expr:
    if value.type.kind == "u":
        return value >= limit
    return cast(cast(value, INT64) + limit, UNSIGNED[64]) >= 2 * limit
