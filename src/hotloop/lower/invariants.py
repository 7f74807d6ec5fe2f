"""Proving by induction that the indices of a loop in order stay in range, so that their checks can go.

Each check suggests what would make it needless. Those claims are all taken for granted, and the ones that then cannot
be proven are dropped, until the rest hold each other up.
"""

from collections.abc import Hashable
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.expr import FALSE, ZERO, Expr, Var, conjuncts, constant, postorder, substitute
from hotloop.ir.program import Block, Branch, Carry, Check, Loop, Statement, counter, expressions_in, walk
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.summary import level, summarize
from hotloop.ir.symbolic import Prover, facts_from, interval
from hotloop.ir.types import INDEX
from hotloop.optimize.counters import sources_in
from hotloop.optimize.integers import as_index, simplify_integer

# Above any extent, and yet small multiples of it fit in 64 bits. A bound is a sign and a limit: sign * x <= limit.
_LARGE = 2**52
_BOUNDS = ((-1, _LARGE), (-1, 0), (1, _LARGE))
_MOST_STATEMENTS, _MOST_CLAIMS, _MOST_ROUNDS = 300, 12, 6
Bound = tuple[int, int]
# For each result of a branch, the branch and its place there.
Origins = dict[Expr, tuple[Branch, int]]


def drop_proven_checks(body: Block) -> Block:
    origins: Origins = {
        x: (each, k) for each in walk(body) if isinstance(each, Branch) for k, x in enumerate(each.results)
    }

    def search(block: Block) -> Block:
        return Block(tuple(map(improved, block.statements)), block.yields)

    def improved(statement: Statement) -> Statement:
        if isinstance(statement, Loop) and statement.lanes > 1:
            return statement
        return _proven(statement, origins) or with_blocks(statement, search)

    return search(body)


def _is_in_doubt(node: Expr) -> bool:
    return node.op in (ops.WITHIN, ops.WRAP, ops.FITS) or (node.op.compares and node.operands[0].type.bits > 64)


def _proven(loop: Statement, origins: Origins) -> Statement | None:
    if not isinstance(loop, Loop) or loop.independent or loop.parallel or summarize(loop).size > _MOST_STATEMENTS:
        return None
    whole = Block((loop,), loop.defines)
    sources = sources_in(whole)
    # A counted loop with no index among its carries has had all that can be proven.
    loops = [each for each in walk(whole) if isinstance(each, Loop) and each.lanes == 1]
    moving = {*sources, *(each.counter for each in loops if not each.proceed.is_constant)}
    pending = [x for node in postorder(expressions_in(whole)) if _is_in_doubt(node) for x in node.variables & moving]
    if not pending:
        return None
    wanted, refuted = set[Var](), set[Hashable]()
    while pending:
        variable = pending.pop()
        if variable in sources and variable not in wanted and variable.type.is_integer and INDEX.holds(variable.type):
            wanted.add(variable)
            pending += [x for each in sources[variable] for x in each.variables]
    for _ in range(_MOST_ROUNDS):
        trial = _Trial(origins, wanted, refuted)
        (new,), results = trial.block(whole)
        if trial.is_sound:
            assert isinstance(new, Loop) and results == new.defines
            # What follows the loop still names its old results.
            pairs = zip(new.carries, loop.defines, strict=True)
            return replace(new, carries=tuple(carry._replace(result=old) for carry, old in pairs))
    return None


class _Trial(Rewriter):
    """One round. Its copy is sound if no claim fell after it had been used."""

    def __init__(self, origins: Origins, wanted: set[Var], refuted: set[Hashable]) -> None:
        super().__init__()
        self.wanted, self.refuted, self.is_sound, self.on_lanes = wanted, refuted, True, False
        self.origins, self.facts = origins, list[Expr]()

    def finish(self, node: Expr) -> Expr:
        if self.on_lanes or not _is_in_doubt(node):
            return node
        return simplify_integer(node, Prover(self.facts), Prover(self.facts))

    def implied(self, condition: Expr) -> list[Expr]:
        """Return the parts of an original condition, also those that `and` has spread over branches."""
        found = []
        for part in conjuncts(condition):
            branch, k = self.origins.get(part, (None, 0))
            if branch and branch.condition is not None and branch.otherwise.yields[k] in (branch.condition, FALSE):
                parts = self.implied(branch.condition & branch.then.yields[k])
                found += [each for each in parts if each.variables.isdisjoint(summarize(branch).inner)]
            else:
                found.append(part)
        return found

    def given(self, condition: Expr) -> list[Expr]:
        return [fact for each in self.implied(condition) for fact in facts_from(self.expr(each))]

    def inside(self, block: Block, facts: list[Expr], last: Expr | None = None) -> tuple[Block, list[Expr], list[Expr]]:
        """Return a copy that may rest on `facts`, the facts at its end, and those of `last`, which it also yields."""
        saved, self.facts, self.output = (self.facts, self.output), self.facts + facts, []
        with self.scope():
            yields = self.inline(block, [] if last is None else [last])
            found = Block(tuple(self.output), yields), self.facts, [] if last is None else self.given(last)
        self.facts, self.output = saved
        return found

    def bounds_of(self, variable: Var, *values: tuple[Expr, list[Expr]]) -> list[Bound]:
        """Return the bounds not yet refuted that each of `values` keeps, given its facts."""
        found = []
        for sign, limit in _BOUNDS if variable in self.wanted and not self.on_lanes else ():
            if sign * interval(variable)[sign > 0] > limit and (key := (variable, sign, limit)) not in self.refuted:
                if all(Prover(facts).nonnegative(limit - as_index(value) * sign) for value, facts in values):
                    found.append((sign, limit))
                else:
                    self.refuted.add(key)
        return found

    def bounded(self, variable: Var, *values: tuple[Expr, list[Expr]]) -> Var:
        new = self.define(variable)
        for sign, limit in self.bounds_of(variable, *values):
            new.low, new.high = (constant(-limit), new.high) if sign < 0 else (new.low, constant(limit))
        return new

    def check(self, check: Check) -> None:
        condition = self.expr(check.condition)
        if self.on_lanes or not Prover(self.facts).holds(condition):
            super().check(check)
            self.facts = self.facts + facts_from(condition)

    def branch(self, branch: Branch) -> None:
        test = branch.condition
        facts = ([], []) if test is None else (self.given(test), self.given(~test))
        (then, first, _), (otherwise, second, _) = map(self.inside, branch.blocks, facts)
        triples = zip(branch.results, then.yields, otherwise.yields, strict=True)
        results = tuple(self.bounded(result, (a, first), (b, second)) for result, a, b in triples)
        condition = None if test is None else self.expr(test)
        self.output.append(replace(branch, condition=condition, then=then, otherwise=otherwise, results=results))

    def claims_of(self, loop: Loop) -> dict[Hashable, Expr]:
        """Return what would prove the loop's checks if it were at least zero at the start of each iteration."""
        own = {carry.variable for carry in loop.carries} | (set() if loop.proceed.is_constant else {loop.counter})
        later, claims = summarize(loop).inner - own - {loop.counter}, list[Expr]()
        for test in (each.condition for each in level(loop.body) if isinstance(each, Check)):
            if test.op is ops.WITHIN and test.variables & own and not test.variables & later:
                position, extent = test.operands
                claims += [position, extent - position - 1]
        return {(loop, each): self.expr(each) for each in [*dict.fromkeys(claims)][:_MOST_CLAIMS]}

    def standing(self, claims: dict[Hashable, Expr], state: dict[Var, Expr], facts: list[Expr]) -> dict[Hashable, Expr]:
        """Return the claims not yet refuted that hold in a state of the loop."""
        for key in claims.keys() - self.refuted:
            self.refuted.update([key] * (not Prover(facts).nonnegative(substitute(claims[key], state))))
        return {key: claim for key, claim in claims.items() if key not in self.refuted}

    def loop(self, loop: Loop) -> None:
        if self.on_lanes or loop.lanes > 1 or loop.parallel:
            saved, self.on_lanes = (self.on_lanes, self.facts), True
            super().loop(loop)
            self.on_lanes, self.facts = saved
            return
        count, initials, entry = self.expr(loop.count), self.exprs(loop.initials), self.given(loop.enters)
        olds, entered = [carry.variable for carry in loop.carries], self.facts + entry
        with self.scope():
            self.memo[loop.counter] = position = counter(loop.counter.name, count)
            variables = [self.bounded(x, (initial, entered)) for x, initial in zip(olds, initials, strict=True)]
            state = [position, *variables]
            claims = self.standing(self.claims_of(loop), dict(zip(state, (ZERO, *initials), strict=True)), entered)
            body, ended, more = self.inside(loop.body, [*entry, *claims.values()], loop.proceed)
        (*yields, proceed), going, before = body.yields, [*ended, count - position - 2, *more], len(self.refuted)
        self.standing(claims, dict(zip(state, (position + 1, *yields), strict=True)), going)
        for old, value in zip(olds, yields, strict=True):
            self.bounds_of(old, (value, going))
        self.is_sound &= len(self.refuted) == before
        carries = tuple(
            Carry(variable, initial, self.bounded(carry.result, (initial, self.facts), (value, ended)), *carry[3:])
            for carry, variable, initial, value in zip(loop.carries, variables, initials, yields, strict=True)
        )
        body = Block(body.statements, tuple(yields))
        self.output.append(replace(loop, counter=position, count=count, body=body, carries=carries, proceed=proceed))
