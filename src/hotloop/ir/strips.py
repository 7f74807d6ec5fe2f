"""Building a loop over the strips of an independent loop, in which several loops pass over each strip."""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir.expr import Expr, constant, make
from hotloop.ir.program import (
    Allocate,
    Block,
    Loop,
    Statement,
    bind,
    counter,
    fresh_buffer,
    start_of,
)
from hotloop.ir.rewriter import Rewriter, twin
from hotloop.ir.stages import strip_of
from hotloop.ir.types import Type


class Strips:
    """A loop over strips of `loop`, whose body is being built."""

    def __init__(self, loop: Loop, size: int) -> None:
        self.loop, self.size = loop, size
        self.number, self.count, self.start, self.length = strip_of(loop, size)
        self.place = counter(loop.counter.name, self.length)
        self.statements: list[Statement] = []
        self.totals: dict[int, Expr] = {}

    def scratch(self, name: str, type: Type, shape: Sequence[Expr] = (), order: Sequence[int] = ()) -> Expr:
        order = (*order, len(shape))
        buffer = fresh_buffer(name, type, (*shape, constant(self.size)), order)
        self.statements.append(Allocate(self.loop.at, buffer, order))
        return buffer

    def part(self, statements: Sequence[Statement], carried: Sequence[int] = ()) -> Loop:
        """Return a loop over the strip that does `statements`, and the reductions at `carried`."""
        carries = tuple(self.loop.carries[k] for k in carried)
        carries = tuple(x._replace(initial=start_of(x)) for x in carries if x.combine)
        body = Block(tuple(statements), tuple(self.loop.body.yields[k] for k in carried))
        position = Block(
            (bind(self.loop.at, [self.loop.counter], [self.start + self.place]), *body.statements),
            body.yields,
        )
        part = Rewriter().copy_loop(replace(self.loop, counter=self.place, body=position, carries=carries), self.length)
        self.totals.update(zip(carried, part.defines, strict=True))
        return part

    def whole(self) -> Loop:
        carries = tuple(carry._replace(variable=twin(carry.variable)) for carry in self.loop.carries)
        yields = tuple(make(x.combine, x.variable, self.totals[k]) for k, x in enumerate(carries) if x.combine)
        body = Block(tuple(self.statements), yields)
        return replace(self.loop, counter=self.number, count=self.count, body=body, carries=carries)
