"""Giving each array that a loop or a branch rebinds one memory of its own, so that every access has a fixed target.

for t:                          state[:] = u
    u = step(u)         ->      for t:
                                    state[:] = step(state)

Copying in place of sharing would show if one name were written while another is still in use. That is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hotloop.errors import CompileError, Location
from hotloop.frontend.builder import current
from hotloop.ir.expr import NO_MEMORY, TRUE, Expr, Var, all_of, select, substitute
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    Check,
    Failure,
    Loop,
    Statement,
    counter,
    fresh_buffer,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, copy_box
from hotloop.ir.summary import summarize
from hotloop.ir.types import MEMORY
from hotloop.transforms.activity import Activity, changed_by, reach

_SHARED = (
    "a derivative cannot follow an array that has two names after this loop or branch, and is changed through one",
    "give one of the names a `copy()`",
)
_RESIZED = (
    "a derivative cannot follow an array or a list whose size changes in this loop or branch",
    "make an array of the final size first, and fill it",
)
_RELAID = (
    "a derivative cannot follow an array whose layout depends on this loop or branch, and that has other views",
    "`copy()` it before the loop or branch",
)


def with_fixed_memory(body: Block, activity: Activity, private: Sequence[Expr]) -> Block:
    """An array that cannot be fixed stays as it is, unless it needs a derivative."""
    search = _Search(body, activity, private)
    return _Fixer(search.fixed, search.steady).block(body) if search.fixed else body


class _View(NamedTuple):
    buffer: Expr
    order: tuple[int, ...]

    @property
    def is_dense(self) -> bool:
        model = fresh_buffer("", self.buffer.type, shape_of(self.buffer), self.order)
        return model.operands[1:] == self.buffer.operands[1:]


class Merge(NamedTuple):
    """`variables` are given `values` at once."""

    variables: Sequence[Var]
    values: Sequence[Expr]

    def pairs(self) -> list[tuple[Var, Expr]]:
        return [pair for pair in zip(self.variables, self.values, strict=True) if pair[0].type is MEMORY]

    def source_of(self, view: _View) -> Expr:
        return substitute(view.buffer, dict(zip(self.variables, self.values, strict=True)))


def merges_of(statement: Statement) -> list[Merge]:
    if not isinstance(statement, Loop):
        return [Merge(statement.defines, side.yields) for side in statement.blocks]
    variables = [carry.variable for carry in statement.carries]
    sides = statement.initials, statement.body.yields
    return [*(Merge(variables, side) for side in sides), Merge(statement.defines, variables)]


class _Later(NamedTuple):
    """The memories that are used, and those that are written, after some point."""

    used: frozenset[Expr] = frozenset()
    written: frozenset[Expr] = frozenset()

    def including(self, statement: Statement) -> "_Later":
        summary = summarize(statement)
        return _Later(self.used.union(x for x in summary.uses if x.type is MEMORY), self.written | summary.written)


class _Search:
    def __init__(self, body: Block, activity: Activity, private: Sequence[Expr]) -> None:
        self.active, self.merged = activity.active, current().merged_views
        self.own, self.written = set(private), set[Expr]()
        self.targets: dict[Expr, list[Expr]] = {}
        self.buffers: dict[Expr, set[Expr | None]] = {}
        self.views: dict[Expr, _View] = {}
        self.obstacles: dict[Expr, tuple[tuple[str, str], Location]] = {}
        # The extents that a loop carries, with their first values. It is checked to keep them.
        self.steady: dict[Expr, Expr] = {}
        linked: dict[Expr, list[Expr]] = {}
        for statement in walk(body):
            self.note(statement)
            for merge in merges_of(statement):
                for variable, source in merge.pairs():
                    if variable in self.merged and source is not NO_MEMORY:
                        self.views[variable] = view = _View(*next(iter(self.merged[variable].items())))
                        self.buffers.setdefault(source, set()).add(merge.source_of(view))
                        self.targets.setdefault(source, []).append(variable)
                        linked.setdefault(variable, []).append(source)
                        linked.setdefault(source, []).append(variable)
        self.own.update(self.views)
        for each in body.yields:
            self.buffers.setdefault(each, set()).add(None)
        self.search(body, _Later())
        for memory, (reason, at) in self.obstacles.items():
            if memory in self.active:
                raise CompileError(*reason, at)
        kept = reach(self.obstacles, linked)
        self.fixed = {memory: view for memory, view in self.views.items() if memory not in kept}

    def note(self, statement: Statement) -> None:
        self.own.update(statement.defines)
        carries = statement.carries if isinstance(statement, Loop) else ()
        arrays = (x.variable for x in carries if x.variable in self.active and x.initial is not NO_MEMORY)
        extents = {n for each in arrays for view in self.merged.get(each, ()) for n in shape_of(view)}
        for carry in (each for each in carries if each.variable in extents):
            self.steady[carry.variable] = self.steady[carry.result] = substitute(carry.initial, self.steady)
        if isinstance(statement, Call):
            self.written.update(changed_by(statement))
            for each in statement.arguments:
                self.buffers.setdefault(each, set()).add(None)
        elif not statement.blocks:
            self.written |= summarize(statement).written
            for memory, accesses in summarize(statement).accesses.items():
                self.buffers.setdefault(memory, set()).update(each.buffer for each in accesses)

    def search(self, block: Block, later: _Later) -> None:
        later = later._replace(used=later.used.union(each for each in block.yields if each.type is MEMORY))
        for statement in reversed(block.statements):
            inside = later
            if isinstance(statement, Loop):
                without_initials = tuple(carry._replace(initial=carry.variable) for carry in statement.carries)
                inside = later.including(replace(statement, carries=without_initials))
            for merge in merges_of(statement)[:2]:
                for variable, reason in self.obstacles_in(statement, merge, inside):
                    self.obstacles.setdefault(variable, (reason, statement.at))
            for inner in statement.blocks:
                self.search(inner, inside)
            for variable, _ in (pair for merge in merges_of(statement)[1:] for pair in merge.pairs()):
                if view := self.views.get(variable):
                    alone = view.is_dense or self.buffers.get(variable, set()) <= {view.buffer}
                    if not alone or len(self.merged[variable]) > 1:
                        self.obstacles.setdefault(variable, (_RELAID, statement.at))
            later = later.including(statement)

    def obstacles_in(self, statement: Statement, merge: Merge, later: _Later) -> Iterator[tuple[Var, tuple[str, str]]]:
        for variable, source in merge.pairs():
            if variable not in self.views or source is NO_MEMORY:
                continue
            stays = source in later.used or source not in self.own or merge.values.count(source) > 1
            others = reach([source], self.targets) - {source}
            if source is not variable and stays and (source in later.written or not self.written.isdisjoint(others)):
                yield variable, _SHARED
            shape, given = shape_of(self.views[variable].buffer), shape_of(merge.source_of(self.views[variable]))
            made_inside = any(
                not summarize(statement).inner.isdisjoint(substitute(each, self.steady).variables) for each in given
            )
            # A loop's size is checked as it runs. A branch's must be known before it.
            unknown = isinstance(statement, Branch) and (made_inside or statement.condition is None)
            if shape != given and (unknown or variable not in self.active):
                yield variable, _RESIZED


class _Fixer(Rewriter):
    def __init__(self, views: dict[Expr, _View], steady: dict[Expr, Expr]) -> None:
        super().__init__()
        self.views, self.steady = views, steady

    def new_state(self, at: Location, variable: Var, shape: Sequence[Expr]) -> Expr:
        buffer, order = self.views[variable]
        state = fresh_buffer(variable.name, buffer.type, shape, order)
        self.output.append(Allocate(at, state, order))
        return state

    def place(self, variable: Var, state: Expr) -> None:
        buffer = self.views[variable].buffer
        self.memo[variable], self.memo[buffer] = memory_of(state), state

    def fill(self, at: Location, merge: Merge, states: dict[Var, Expr]) -> None:
        """Copy into all the states at once."""
        sources = {x: self.expr(merge.source_of(self.views[x])) for x in states}
        sources = {x: each for x, each in sources.items() if each is not states[x] and memory_of(each) is not NO_MEMORY}
        memories = {memory_of(states[each]) for each in sources}
        for variable, source in sources.items():
            same = all_of(map(Expr.equals, shape_of(source), shape_of(states[variable])))
            if same is not TRUE:
                self.output.append(Check(at, same, Failure(CompileError, (*_RESIZED, at))))
            if memory_of(source) in memories:
                sources[variable] = self.new_state(at, variable, shape_of(states[variable]))
                self.output += copy_box(at, source, sources[variable], self.views[variable].order)
        for variable, source in sources.items():
            self.output += copy_box(at, source, states[variable], self.views[variable].order)

    def filling(self, at: Location, block: Block, merge: Merge, states: dict[Var, Expr], *extra: Expr) -> Block:
        """Copy a block, which ends by filling the states in place of yielding them."""
        outer, self.output = self.output, []
        with self.scope():
            others = tuple(value for variable, value in zip(*merge, strict=True) if variable not in states)
            yields = self.inline(block._replace(yields=others), extra)
            self.fill(at, merge, states)
        statements, self.output = self.output, outer
        return Block(tuple(statements), yields)

    def branch(self, branch: Branch) -> None:
        condition = None if branch.condition is None else self.expr(branch.condition)
        merges, states = merges_of(branch), {}
        for variable in (each for each in branch.results if each in self.views):
            sources = (substitute(merge.source_of(self.views[variable]), self.steady) for merge in merges)
            shapes = [self.exprs(shape_of(each)) for each in sources if memory_of(each) is not NO_MEMORY]
            shape = (
                shapes[0] if condition is None else [select(condition, x[0], x[-1]) for x in zip(*shapes, strict=True)]
            )
            states[variable] = self.new_state(branch.at, variable, shape)
        then, otherwise = (self.filling(branch.at, *each, states) for each in zip(branch.blocks, merges, strict=True))
        results = tuple(self.define(each) for each in branch.results if each not in states)
        self.output.append(replace(branch, condition=condition, then=then, otherwise=otherwise, results=results))
        for variable, state in states.items():
            self.place(variable, state)
            self.memo.update(_extents(self.views[variable], state, branch.results))

    def loop(self, loop: Loop) -> None:
        first, following, _ = merges_of(loop)
        states, inner = {}, summarize(loop).inner
        for carry in (each for each in loop.carries if each.variable in self.views):
            view = self.views[carry.variable]
            model = (following if carry.initial is NO_MEMORY else first).source_of(view)
            if any(not inner.isdisjoint(each.variables) for each in shape_of(model)):
                raise CompileError(*_RESIZED, loop.at)
            states[carry.variable] = self.new_state(loop.at, carry.variable, self.exprs(shape_of(model)))
        self.fill(loop.at, first, states)
        kept = [carry for carry in loop.carries if carry.variable not in states]
        count, initials = self.expr(loop.count), self.exprs([carry.initial for carry in kept])
        with self.scope():
            position = self.memo[loop.counter] = counter(loop.counter.name, count)
            variables = [self.define(carry.variable) for carry in kept]
            for variable, state in states.items():
                self.place(variable, state)
                self.memo.update(_extents(self.views[variable], state, first.variables))
            statements, (*yields, proceed) = self.filling(loop.at, loop.body, following, states, loop.proceed)
        carries = tuple(
            carry._replace(variable=variable, initial=initial, result=self.define(carry.result))
            for carry, variable, initial in zip(kept, variables, initials, strict=True)
        )
        body = Block(statements, tuple(yields))
        self.output.append(replace(loop, counter=position, count=count, body=body, carries=carries, proceed=proceed))
        for carry in (each for each in loop.carries if each.variable in states):
            self.place(carry.result, states[carry.variable])
            self.memo.update(_extents(self.views[carry.result], states[carry.variable], loop.defines))

    def call(self, call: Call) -> None:
        """Python may keep what it is given, and a state will be overwritten."""
        copies: dict[Expr, Expr] = {}
        for memory in dict.fromkeys(call.arguments):
            if isinstance(memory, Var) and memory in self.views and memory not in changed_by(call):
                state = self.expr(self.views[memory].buffer)
                copies[memory] = self.new_state(call.at, memory, shape_of(state))
                self.output += copy_box(call.at, state, copies[memory], self.views[memory].order)
        arguments = tuple(memory_of(copies[each]) if each in copies else self.expr(each) for each in call.arguments)
        self.output.append(Call(call.at, call.target, arguments, tuple(map(self.define, call.results))))


def _extents(view: _View, state: Expr, variables: Sequence[Var]) -> dict[Expr, Expr]:
    return {old: new for old, new in zip(shape_of(view.buffer), shape_of(state), strict=True) if old in variables}
