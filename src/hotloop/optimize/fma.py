"""Choosing the FMAs. It happens once, on the graph, so that no schedule can change a result."""

from collections import Counter

from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, postorder, rebuild
from hotloop.ir.program import Program, expressions_in
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.schedule import Machine
from hotloop.ir.symbolic import never_negative

_SUMS = (ops.ADD, ops.SUBTRACT)
# These turn a rounding error near zero, or near a threshold, into a different answer.
_SENSITIVE = frozenset((
    ops.SQRT, ops.CBRT, ops.POWER, ops.LOG, ops.LOG2, ops.LOG10, ops.LOG1P, ops.ARCSIN, ops.ARCCOS, ops.ARCCOSH,
    ops.ARCTANH, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT, ops.FMOD,
))  # fmt: skip
_TRANSPARENT = (
    ops.NEGATE,
    ops.ABSOLUTE,
    ops.CAST,
    ops.EXACT_CAST,
    ops.MINIMUM,
    ops.MAXIMUM,
    ops.SMALLER,
    ops.LARGER,
    ops.SELECT,
)


def _is_sensitive(node: Expr) -> bool:
    if node.op.compares:
        return not any(operand.is_constant and abs(operand.value) == float("inf") for operand in node.operands)
    return (
        node.op in _SENSITIVE
        or (node.op is ops.FIXED_POWER and node.value % 1 != 0)
        or (node.op is ops.CAST and not node.type.is_float)
    )


def fuse_multiply_adds(program: Program, machine: Machine) -> Program:
    """Fuse each product that has one use into its sum, but for the exceptions that the manual's numerics page lists."""
    if program.assumptions.strict:
        return program
    fast = program.assumptions.fast
    roots = list(expressions_in(program.body))
    nodes = list(postorder(roots))
    uses = Counter(roots)
    uses.update(operand for node in nodes for operand in node.operands)
    exact: set[Expr] = set()
    for node in () if fast else reversed(nodes):
        if _is_sensitive(node) or (
            node in exact and (node.op in _TRANSPARENT or (node.op in _SUMS and not never_negative(node)))
        ):
            exact.update(node.operands)
    chosen: dict[Expr, int] = {}
    for node in nodes:
        if node.op in _SUMS and node.type.is_float and (node not in exact or never_negative(node)):
            products = [k for k, operand in enumerate(node.operands) if _factors(operand)]
            if fast or not (node.op is ops.SUBTRACT and len(products) == 2):
                chosen.update((node, k) for k in products if uses[node.operands[k]] == 1)
            for k, operand in enumerate(() if products else node.operands):
                if (
                    operand.op is ops.NEGATE
                    and _factors(inner := operand.operands[0])
                    and uses[operand] == uses[inner] == 1
                ):
                    chosen[node] = k
    doublings: set[Expr] = set()
    arithmetic = Counter(node.op for node in nodes if node.type.is_float and node not in chosen)
    if machine.has_adders and arithmetic[ops.MULTIPLY] > 2 * (arithmetic[ops.ADD] + arithmetic[ops.SUBTRACT]):
        # The multipliers are the bottleneck, and the adders can double a number just as well.
        doublings = {
            node
            for node in nodes
            if node.op is ops.MULTIPLY and node.type.is_float and node.operands[1] is node.like(2)
        }
        chosen = {node: side for node, side in chosen.items() if node.operands[side] not in doublings}
    return program._replace(body=_Fuser(chosen, doublings).block(program.body)) if chosen else program


def _factors(node: Expr) -> tuple[Expr, ...]:
    if node.op is ops.ADD and node.operands[0] is node.operands[1]:
        return node.operands[0], node.like(2)
    return node.operands if node.op is ops.MULTIPLY else ()


class _Fuser(Rewriter):
    def __init__(self, chosen: dict[Expr, int], doublings: set[Expr]) -> None:
        super().__init__()
        self.chosen, self.doublings = chosen, doublings

    def expr(self, expr: Expr) -> Expr:
        memo = self.memo
        for node in postorder((expr,), memo):
            if node in self.chosen:
                side = self.chosen[node]
                term = node.operands[side]
                is_negated = term.op is ops.NEGATE
                factors = _factors(term.operands[0] if is_negated else term)
                a, b, rest = (memo.get(x, x) for x in (*factors, node.operands[1 - side]))
                a = -a if is_negated else a
                if node.op is ops.SUBTRACT:
                    a, rest = (-a, rest) if side else (a, -rest)
                memo[node] = make(ops.FMA, a, b, rest)
            elif node in self.doublings:
                half = memo.get(node.operands[0], node.operands[0])
                memo[node] = half + half
            elif node.operands:
                memo[node] = rebuild(node, tuple([memo.get(operand, operand) for operand in node.operands]))
        return memo.get(expr, expr)
