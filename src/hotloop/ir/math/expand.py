"""The formula of each elementary op."""

from typing import Any

from hotloop.ir import ops
from hotloop.ir.expr import Expr, cast, evaluate
from hotloop.ir.math import (
    bessel,
    error_function,
    exponential,
    faddeeva,
    gamma_function,
    logarithm,
    powers,
    trigonometric,
)
from hotloop.ir.schedule import Machine
from hotloop.ir.types import FLOAT64

# An op's formula is the function of the same name.
_FORMULAS = {
    name: function
    for module in (exponential, logarithm, trigonometric, powers, error_function, faddeeva, gamma_function, bessel)
    for name, function in vars(module).items()
}


def expand(node: Expr, machine: Machine) -> Expr:
    extra = () if node.value is None else (node.value,)
    operands = [cast(operand, FLOAT64) for operand in node.operands] if node.op in ops.SPECIAL else node.operands
    return cast(_FORMULAS[node.op.name](*operands, *extra, machine), node.type)


def compute(node: Expr) -> Any:
    """Return what the formula gives for constant operands."""
    return evaluate(expand(node, Machine("", "", "", "")), {})
