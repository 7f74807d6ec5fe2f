"""Rewrites that hold for real numbers but not for floats. Only `math="fast"` allows them.

Each node, operands first, gives way to the cheapest of its identities, if the whole graph then costs less.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, make, postorder, rebuild
from hotloop.ir.program import Allocate, Block, Loop, Program, expressions_in, walk
from hotloop.ir.rewriter import Rewriter
from hotloop.optimize.identities import SUMS, Identities
from hotloop.optimize.ledger import Depths, Ledger
from hotloop.optimize.monomials import REACH, Monomial, is_positive

# Another round follows only one that saved this share of the cost.
_MOST_ROUNDS, _LEAST_GAIN = 4, 0.03


def use_algebra(program: Program) -> Program:
    """Return a program that costs no more, in which each reduction is still `combine(variable, term)`."""
    if not program.assumptions.fast:
        return program
    body, depths = program.body, Depths(program.body)
    buffers = [each.buffer for each in walk(body) if isinstance(each, Allocate)]
    roots = list(dict.fromkeys([*expressions_in(body), *buffers]))
    exact = set(postorder(_sizes(body, depths)))
    totals = {x.variable for loop in walk(body) if isinstance(loop, Loop) for x in loop.carries if x.combine}
    best = latest = roots
    least = cost_of(roots, depths)
    for number in range(_MOST_ROUNDS):
        latest, previous = _Round(latest, depths, exact, totals).run(), latest
        cost = cost_of(latest, depths)
        is_done = latest == previous or (number > 0 and cost > least * (1 - _LEAST_GAIN))
        # A shared reciprocal is a bet, which is lost if its other users cancel.
        if cost < least:
            best, least = latest, cost
        if is_done:
            break
    return program if best is roots else program._replace(body=_Replacer(roots, best).block(body))


def cost_of(roots: Sequence[Expr], depths: Depths) -> int:
    ledger = Ledger(depths)
    for root in roots:
        ledger.hold(root)
    return ledger.cost


def _sizes(body: Block, depths: Depths) -> list[Expr]:
    """Return what no rounding may change: extents, counts, and the integers that guards may have computed too."""
    sizes = [x for each in walk(body) if isinstance(each, Allocate) for x in each.operands]
    sizes += [each.count for each in walk(body) if isinstance(each, Loop)]
    return sizes + [node for node in postorder(expressions_in(body)) if node.type.is_integer and not depths[node]]


class _Replacer(Rewriter):
    def __init__(self, old: Sequence[Expr], new: Sequence[Expr]) -> None:
        super().__init__()
        self.replacements = dict(zip(old, new, strict=True))

    def expr(self, expr: Expr) -> Expr:
        return super().expr(self.replacements[expr])


class _Round:
    def __init__(self, roots: list[Expr], depths: Depths, exact: set[Expr], totals: set[Var]) -> None:
        self.roots, self.depths, self.exact, self.totals = roots, depths, exact, totals
        self.nodes, self.ledger = list(postorder(roots)), Ledger(depths)
        self.identities = Identities(self.ledger)
        self.uses = Counter(roots) + Counter(operand for node in self.nodes for operand in node.operands)

    def run(self) -> list[Expr]:
        """The ledger has a reference for each use that has not been rebuilt yet."""
        ledger, new = self.ledger, dict[Expr, Expr]()
        inner, divisors = self._inner_nodes(), self._shared_divisors()
        for node in self.nodes:
            operands = tuple([new[operand] for operand in node.operands])
            result = rebuild(node, operands)
            if self._is_reduction(node) and not self._is_reduction(result):
                # Its term has become the identity, and the op has folded away.
                result = node
            ledger.hold(result)
            for operand in operands:
                ledger.hold(operand, -1)
            if self._is_open(node) and node not in inner:
                result = self._improved(result)
            ledger.hold(result, self.uses[node] - 1)
            if node in divisors:
                # Paid for in advance, it is free to each division.
                ledger.hold(1 / (make(ops.SQRT, result) if divisors[node] else result))
            new[node] = result
        return [new[root] for root in self.roots]

    def _is_reduction(self, node: Expr) -> bool:
        return not self.totals.isdisjoint(node.operands)

    def _is_open(self, node: Expr) -> bool:
        if node.op is ops.DIVIDE and node.operands[0].op is ops.RINT and node.operands[1].is_constant:
            # All that rounding to decimals is for is the nearest float to a decimal.
            return False
        return node.type.is_float and bool(node.operands) and node not in self.exact and not self._is_reduction(node)

    def _improved(self, node: Expr) -> Expr:
        for _ in range(REACH):
            best, least = node, self.ledger.cost
            with suppress(ArithmeticError):
                for candidate in self.identities.of(node):
                    with suppress(ArithmeticError):
                        other = candidate()
                        if other is not node and (cost := self.ledger.cost_with(node, other)) < least:
                            best, least = other, cost
            if best is node:
                break
            self.ledger.move(node, best)
            node = best
        return node

    def _inner_nodes(self) -> set[Expr]:
        """Return the parts of sums that can wait, since the whole will be looked at."""
        sizes, inner = dict[Expr, int](), set[Expr]()
        for node in self.nodes:
            if node.op in SUMS and self._is_open(node):
                parts = [x for x in node.operands if self.uses[x] == 1 and 0 < sizes.get(x, 0) < REACH // 4]
                sizes[node] = 1 + sum(sizes[x] for x in parts)
                inner.update(parts)
        return inner

    def _shared_divisors(self) -> dict[Expr, bool]:
        """Return the values whose reciprocal several quotients could share, and whether to take a root first."""
        divisors, powers = Counter[Expr](), dict[Expr, dict[Expr, float]]()
        for node in filter(self._is_open, self.nodes):
            if node.op is ops.DIVIDE or (node.op is ops.FIXED_POWER and node.value < 0):
                divisor = node.operands[1] if node.op is ops.DIVIDE else node
                divisors[divisor] += 1
                with suppress(ArithmeticError):
                    factors = Monomial.of(divisor).powers
                    varying = [base for base in factors if self.depths[base] == self.depths[divisor]]
                    if len(varying) == 1 and factors[varying[0]] % 0.5 == 0:
                        powers.setdefault(varying[0], {})[divisor] = factors[varying[0]]
        shared = {divisor: False for divisor, count in divisors.items() if count > 1}
        for base, exponents in powers.items():
            halves = [exponent % 1 != 0 for exponent in exponents.values()]
            if len(halves) > 1 and (all(halves) or not any(halves) or is_positive(base)):
                for divisor in exponents:
                    shared.pop(divisor, None)
                shared[base] = any(halves)
        return shared
