"""The formula of each elementary op."""

from hotloop.ir import ops
from hotloop.ir.expr import Expr
from hotloop.ir.schedule import Machine
from hotloop.lower.math import error_function, exponential, logarithm, powers, trigonometric

# An op's formula is the function of the same name.
_FORMULAS = {
    name: function
    for module in (exponential, logarithm, trigonometric, powers, error_function)
    for name, function in vars(module).items()
}


def expand(node: Expr, machine: Machine) -> Expr:
    extra = (node.value,) if node.op is ops.FIXED_POWER else ()
    formula: Expr = _FORMULAS[node.op.name](*node.operands, *extra, machine)
    return formula
