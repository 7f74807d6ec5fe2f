"""Building and copying statements: what every pass stands on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hotloop.errors import Location
from hotloop.ir.expr import Expr, Var, rewrite
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    Carry,
    Check,
    Load,
    Loop,
    Prefetch,
    Statement,
    Store,
    counter,
    shape_of,
)


def twin(variable: Var) -> Var:
    low, high = (bound if bound is not None and bound.is_constant else None for bound in (variable.low, variable.high))
    return Var(variable.name, variable.type, low, high, variable.role)


def with_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    """Return `statement` with `change` applied to each block directly inside it."""
    if isinstance(statement, Loop):
        body = change(statement.body)
        return statement if body == statement.body else replace(statement, body=body)
    if isinstance(statement, Branch):
        then, otherwise = change(statement.then), change(statement.otherwise)
        if (then, otherwise) != statement.blocks:
            return replace(statement, then=then, otherwise=otherwise)
    return statement


def transform(block: Block, change: Callable[[Statement], Sequence[Statement]]) -> Block:
    """Replace each statement by what `change` makes of it, inner ones first."""
    statements: list[Statement] = []
    for statement in block.statements:
        statements += change(with_blocks(statement, lambda inner: transform(inner, change)))
    return Block(tuple(statements), block.yields)


def nest(at: Location, shape: Sequence[Expr], order: Sequence[int], body: Callable[..., Sequence[Statement]]) -> Block:
    """Return independent loops over a box, around the statements that `body` gives for an index."""
    index = tuple(counter("i", extent) for extent in shape)
    block = Block(tuple(body(index)))
    for axis in reversed(order):
        block = Block((Loop(at, index[axis], shape[axis], block, independent=True),))
    return block


def copy_elements(at: Location, source: Expr, target: Expr, index: tuple[Expr, ...]) -> list[Statement]:
    value = Var("element", source.type)
    return [Load(at, value, source, index), Store(at, target, index, value)]


def copy_box(at: Location, source: Expr, target: Expr, order: Sequence[int]) -> tuple[Statement, ...]:
    return nest(at, shape_of(target), order, lambda index: copy_elements(at, source, target, index)).statements


class Rewriter:
    """Copies statements with new variables, replacing expressions on the way. Passes override parts of it."""

    finish: Callable[[Expr], Expr] | None = None

    def __init__(self, replacements: dict[Any, Expr] | None = None) -> None:
        self.memo: dict[Expr, Expr] = dict(replacements or {})
        self.output: list[Statement] = []

    def expr(self, expr: Expr) -> Expr:
        return rewrite(expr, self.memo, self.finish)

    def exprs(self, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple([self.expr(expr) for expr in exprs])

    def define(self, variable: Var) -> Var:
        self.memo[variable] = new = twin(variable)
        return new

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, on leaving, the replacements that were made inside."""
        size = len(self.memo)
        yield
        while len(self.memo) > size:
            self.memo.popitem()

    def inline(self, block: Block, extra: Sequence[Expr] = ()) -> tuple[Expr, ...]:
        """Copy a block's statements to the output, and return its yields followed by `extra`."""
        for statement in block.statements:
            self.statement(statement)
        return self.exprs((*block.yields, *extra))

    def block(self, block: Block, extra: Sequence[Expr] = ()) -> Block:
        outer, self.output = self.output, []
        with self.scope():
            yields = self.inline(block, extra)
        statements, self.output = self.output, outer
        return Block(tuple(statements), yields)

    def statement(self, statement: Statement) -> None:
        getattr(self, _HANDLERS[type(statement)])(statement)

    def allocate(self, allocate: Allocate) -> None:
        self.define(allocate.memory)
        self.output.append(Allocate(allocate.at, self.expr(allocate.buffer), allocate.order))

    def cell(self, access: Load | Store) -> tuple[Expr, tuple[Expr, ...]]:
        return self.expr(access.buffer), self.exprs(access.index)

    def load(self, load: Load) -> None:
        self.output.append(Load(load.at, self.define(load.result), *self.cell(load)))

    def store(self, store: Store) -> None:
        self.output.append(Store(store.at, *self.cell(store), self.expr(store.value), store.combine))

    def prefetch(self, prefetch: Prefetch) -> None:
        self.output.append(Prefetch(prefetch.at, self.expr(prefetch.buffer), self.exprs(prefetch.index)))

    def check(self, check: Check) -> None:
        self.output.append(Check(check.at, self.expr(check.condition), check.failure, self.exprs(check.values)))

    def branch(self, branch: Branch) -> None:
        condition = None if branch.condition is None else self.expr(branch.condition)
        then, otherwise = self.block(branch.then), self.block(branch.otherwise)
        results = tuple(map(self.define, branch.results))
        self.output.append(replace(branch, condition=condition, then=then, otherwise=otherwise, results=results))

    def call(self, call: Call) -> None:
        self.output.append(
            Call(call.at, call.target, self.exprs(call.arguments), tuple(map(self.define, call.results)))
        )

    def loop(self, loop: Loop) -> None:
        self.output.append(self.copy_loop(loop, self.expr(loop.count)))

    def copy_loop(self, loop: Loop, count: Expr) -> Loop:
        initials = self.exprs(loop.initials)
        with self.scope():
            self.memo[loop.counter] = position = counter(loop.counter.name, count)
            variables = [self.define(carry.variable) for carry in loop.carries]
            statements, (*yields, proceed) = self.block(loop.body, [loop.proceed])
        carries = tuple(
            Carry(variable, initial, self.define(carry.result), carry.combine, carry.pairwise)
            for carry, variable, initial in zip(loop.carries, variables, initials, strict=True)
        )
        body = Block(statements, tuple(yields))
        loop = replace(loop, is_brief=self.expr(loop.is_brief)) if loop.parallel else loop
        return replace(loop, counter=position, count=count, body=body, carries=carries, proceed=proceed)


class Settler(Rewriter):
    """Also leaves only the side that is taken, of a branch whose condition comes out constant."""

    def branch(self, branch: Branch) -> None:
        condition = None if branch.condition is None else self.expr(branch.condition)
        if condition is not None and condition.is_constant:
            side = branch.then if condition.value else branch.otherwise
            self.memo.update(zip(branch.results, self.inline(side), strict=True))
        else:
            super().branch(branch)


_HANDLERS: dict[type, str] = {
    kind: kind.__name__.lower() for kind in (Allocate, Load, Store, Prefetch, Check, Branch, Loop, Call)
}
