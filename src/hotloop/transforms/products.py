"""Building derivatives with few operations: ones and signs vanish, and factors that do not vary are multiplied once."""

from collections.abc import Callable
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import Expr, cast
from hotloop.ir.types import Type

IsFixed = Callable[[Expr], bool]


def _is_moderate(factor: float) -> bool:
    return 2.0**-40 < abs(factor) < 2.0**40


class Product(NamedTuple):
    """A constant, times `rest`, times what is the same all through the loop around it."""

    constant: float
    rest: Expr
    fixed: Expr | None = None

    @classmethod
    def of(cls, value: Expr, is_fixed: IsFixed = lambda _: False) -> "Product":
        return cls(1, value.like(1)).times(value, is_fixed)

    @property
    def weight(self) -> Expr:
        return self.rest.like(self.constant) if self.fixed is None else self.fixed * self.constant

    @property
    def value(self) -> Expr:
        weight, rest = self._replace(constant=abs(self.constant)).weight, self.rest
        size = rest * weight
        if rest.op is ops.MULTIPLY and size is not rest:
            # The newer operand is the chain so far, which other products are likely to share.
            size = rest.operands[0] * (rest.operands[1] * weight)
        return -size if self.constant < 0 else size

    def regrouped(self, is_fixed: IsFixed) -> "Product":
        return self._replace(rest=self.rest.like(1)).times(self.rest, is_fixed)

    def converted(self, type: Type) -> "Product":
        return self if type is self.rest.type else Product(1, cast(self.value, type))

    def times(self, slope: Expr, is_fixed: IsFixed = lambda _: False) -> "Product":
        constant, rest, fixed = self
        while True:
            match slope:
                case Expr(ops.CONSTANT) if _is_moderate(constant * slope.value):
                    return Product(constant * slope.value, rest, fixed)
                case Expr(ops.NEGATE, (inner,)):
                    constant, slope = -constant, inner
                case Expr(ops.MULTIPLY, (inner, last)) if last.is_constant and _is_moderate(constant * last.value):
                    constant, slope = constant * last.value, inner
                # In float32, small physical constants would underflow by themselves.
                case _ if slope.is_constant or slope.type.bits < 64:
                    break
                case _ if is_fixed(slope):
                    return Product(constant, rest, slope if fixed is None else fixed * slope)
                case Expr(ops.MULTIPLY, (a, b)) if is_fixed(a) or is_fixed(b):
                    steady, slope = (a, b) if is_fixed(a) else (b, a)
                    fixed = steady if fixed is None else fixed * steady
                case _:
                    break
        return Product(constant, rest * slope, fixed)

    def plus(self, other: "Product") -> "Product":
        a, b, fixed = self, other, None
        if a.fixed is b.fixed:
            a, b, fixed = a._replace(fixed=None), b._replace(fixed=None), a.fixed
            if a.rest is b.rest and _is_moderate(a.constant + b.constant):
                return Product(a.constant + b.constant, a.rest, fixed)
            if abs(a.constant) == abs(b.constant):
                return Product(a.constant, a.rest + b.rest if a.constant == b.constant else a.rest - b.rest, fixed)
        elif a.rest is b.rest:
            return Product(1, a.rest, a.weight + b.weight)
        return Product(
            1, a.value - b._replace(constant=-b.constant).value if b.constant < 0 else a.value + b.value, fixed
        )
