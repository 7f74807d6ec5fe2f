"""Other ways to write a float expression, which are equal to it for real numbers."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator

from hotloop.ir import ops
from hotloop.ir.expr import Expr, make
from hotloop.optimize.ledger import Ledger
from hotloop.optimize.monomials import (
    Monomial,
    Multiplier,
    Weights,
    as_power,
    is_positive,
    size_of,
    take_apart,
    times,
)

SUMS = (ops.ADD, ops.SUBTRACT)
PRODUCTS = (ops.MULTIPLY, ops.DIVIDE, ops.NEGATE, ops.SQRT, ops.FIXED_POWER, ops.POWER)
_INVERSES = {ops.EXP: ops.LOG, ops.EXP2: ops.LOG2, ops.EXPM1: ops.LOG1P}
_INVERSES |= {b: a for a, b in _INVERSES.items()}
_MOST_COMMON_FACTORS = 4

# It builds the expression, or raises `ArithmeticError`.
Candidate = Callable[[], Expr]


def _open_sum(node: Expr, weight: float) -> Iterable[tuple[Expr, float]]:
    match node:
        case Expr(ops.ADD | ops.SUBTRACT, (a, b)):
            return (a, weight), (b, weight if node.op is ops.ADD else -weight)
        case Expr(ops.NEGATE, (a,)):
            return ((a, -weight),)
        case Expr(ops.MULTIPLY, (a, b)) if b.is_constant:
            return ((a, times(weight, b.value, node)),)
    return ()


def plain_power(node: Expr) -> Expr:
    """NumPy's `x**p` is a root when `p` is 0.5. That differs from the power only at -0 and -inf."""
    match node:
        case Expr(ops.RARE, (_, Expr(ops.SQRT, (x,)), Expr(ops.POWER, (base, _)) as power)) if x is base:
            return power
    return node


class Identities:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.depths, self.product = ledger, ledger.depths, Multiplier(ledger).build

    def of(self, node: Expr) -> Iterator[Candidate]:
        if node.op in _INVERSES and node.operands[0].op is _INVERSES[node.op]:
            yield lambda: node.operands[0].operands[0]
        if (power := plain_power(node)) is not node:
            yield lambda: power
        if node.op is ops.POWER:
            yield from self._towers(*node.operands)
        # Opening shared nodes shows more that cancels, but may compute their parts again.
        if node.op in PRODUCTS:
            own, everything = Monomial.of(node, self.ledger), Monomial.of(node)
            for monomial in (own,) if own == everything else (own, everything):
                yield from self._products(monomial, node)
        elif node.op in SUMS:
            terms, all_terms = (take_apart(node, _open_sum, ledger) for ledger in (self.ledger, None))
            yield functools.partial(self.sum, terms, node)
            if all_terms != terms:
                yield functools.partial(self.sum, all_terms, node)
            yield from self._factorings(terms, node)

    def _towers(self, inner: Expr, exponent: Expr) -> Iterator[Candidate]:
        """(x**a)**b -> x**(a*b). With x < 0, the result of an even `a` is that of -x, and the sign of `x` is lost."""
        if (power := as_power(inner)) and not exponent.is_constant:
            base = power[0] if power[1] % 2 else size_of(power[0])
            yield lambda: make(ops.POWER, base, exponent * power[1])
        elif inner.op is ops.EXP:
            yield lambda: make(ops.EXP, inner.operands[0] * exponent)
        elif inner.op is ops.POWER and is_positive(inner.operands[0]):
            yield lambda: make(ops.POWER, inner.operands[0], inner.operands[1] * exponent)

    def _products(self, monomial: Monomial, model: Expr) -> Iterator[Candidate]:
        yield functools.partial(self.product, monomial, model)
        if any(exponent < 0 for exponent in monomial.powers.values()):
            yield functools.partial(self.product, monomial, model, reuse=False)
        if any(base.op in (ops.EXP, ops.EXP2, ops.POWER) for base in monomial.powers):
            yield lambda: self.product(self._merged(monomial, model), model)

    def _merged(self, monomial: Monomial, model: Expr) -> Monomial:
        """exp(a) * exp(b) -> exp(a + b), and x**a * x**b * x -> x**(a + b + 1)."""
        powers, exponents = Weights(), dict[tuple[ops.Op, tuple[Expr, ...]], Weights]()
        for node, weight in monomial.powers.items():
            if node.op in (ops.EXP, ops.EXP2, ops.POWER):
                *bases, exponent = node.operands
                terms = exponents.setdefault((node.op, tuple(map(size_of, bases) if weight % 1 else bases)), {})
                terms[exponent] = terms.get(exponent, 0) + weight
            else:
                powers[node] = weight
        for (op, given), terms in exponents.items():
            total = self.sum(terms, model)
            if given and given[0] in powers:
                total += powers.pop(given[0])
            merged = make(op, *given, total)
            powers[merged] = powers.get(merged, 0) + 1
        return Monomial(monomial.constant, powers)

    def sum(self, terms: Weights, model: Expr) -> Expr:
        """Add from the outermost loop inwards, with one multiplication for the terms whose weights are of one size."""
        groups: dict[tuple[int, float], list[tuple[Expr, bool]]] = {}
        offset = sum(times(weight, term.value, model) for term, weight in terms.items() if term.is_constant)
        for term, weight in sorted(terms.items(), key=lambda pair: (self.depths[pair[0]], pair[0].serial)):
            if weight and not term.is_constant:
                groups.setdefault((self.depths[term], abs(weight)), []).append((term, weight < 0))
        parts = [(model.like(offset), False)] if offset else []
        for (_, size), group in groups.items():
            total, is_negative = functools.reduce(_signed_sum, group)
            parts.append((total, is_negative) if size == 1 else (total * (-size if is_negative else size), False))
        total, is_negative = functools.reduce(_signed_sum, parts) if parts else (model.like(0), False)
        return -total if is_negative else total

    def _factorings(self, terms: Weights, model: Expr) -> Iterator[Candidate]:
        """a*b + a*c -> a*(b + c), a/c + b/c -> (a + b)/c and a/b + c/d -> (a*d + c*b)/(b*d)."""
        # A shared term would be computed still.
        products = {
            term: Monomial.of(term, self.ledger)
            if term.op in PRODUCTS and self.ledger.references[term] == 1
            else Monomial(1, {term: 1})
            for term in terms
            if not term.is_constant
        }
        opened = {term: Monomial.of(term) for term in products}
        for monomials in (products,) if opened == products else (products, opened):
            for group in _sharing(monomials):
                yield functools.partial(self._factored, terms, group, _common_factor(group), model, thorough=True)
                if len(group) > 2:
                    yield functools.partial(self._factored, terms, group, _common_factor(group), model)
        if model.type.bits == 64:
            divisors = {
                term: {x: k for x, k in each.powers.items() if k < 0 and self.depths[x] == self.depths[term]}
                for term, each in products.items()
            }
            for a, b in itertools.pairwise(filter(divisors.get, divisors)):
                if divisors[a].keys().isdisjoint(divisors[b]):
                    pair = {a: products[a], b: products[b]}
                    yield functools.partial(self._factored, terms, pair, divisors[a] | divisors[b], model)

    def _factored(
        self, terms: Weights, group: dict[Expr, Monomial], common: Weights, model: Expr, *, thorough: bool = False
    ) -> Expr:
        """Take `common` out of the terms in `group`. If `thorough`, go on inside, which gives Horner's form."""
        inner, rests = Weights(), dict[Expr, Monomial]()
        for term, monomial in group.items():
            rest = Monomial(1, {x: k for x, k in monomial.over(common).powers.items() if k})
            quotient = self.product(rest, model)
            inner[quotient] = inner.get(quotient, 0) + times(terms[term], monomial.constant, model)
            rests[quotient] = rest
        # A weight that all share is left outside, where it may join other constants.
        sizes = [abs(weight) for weight in inner.values()]
        scale = next(iter(inner.values())) if min(sizes) == max(sizes) > 0 else 1
        inner = {term: weight / scale for term, weight in inner.items()}
        if thorough and (groups := _sharing(rests)):
            total = self._factored(inner, groups[0], _common_factor(groups[0]), model, thorough=True)
        else:
            total = self.sum(inner, model)
        whole = self.product(Monomial(abs(scale), common).over({total: -1}), model)
        others = {term: weight for term, weight in terms.items() if term not in group}
        others[whole] = others.get(whole, 0) + (1 if scale > 0 else -1)
        return self.sum(others, model)


def _signed_sum(left: tuple[Expr, bool], right: tuple[Expr, bool]) -> tuple[Expr, bool]:
    (a, a_is_negative), (b, b_is_negative) = left, right
    if a_is_negative == b_is_negative:
        return a + b, a_is_negative
    return b - a if a_is_negative else a - b, False


def _sharing(monomials: dict[Expr, Monomial]) -> list[dict[Expr, Monomial]]:
    """Return the largest groups of terms that all multiply, or all divide, by something."""
    users: dict[tuple[Expr, bool], list[Expr]] = {}
    for term, monomial in monomials.items():
        for base, exponent in monomial.powers.items():
            users.setdefault((base, exponent < 0), []).append(term)
    groups = sorted(dict.fromkeys(tuple(each) for each in users.values() if len(each) > 1), key=len, reverse=True)
    return [{term: monomials[term] for term in group} for group in groups[:_MOST_COMMON_FACTORS]]


def _common_factor(group: dict[Expr, Monomial]) -> Weights:
    def common(a: Weights, b: Weights) -> Weights:
        return {base: min(exponent, b[base], key=abs) for base, exponent in a.items() if exponent * b.get(base, 0) > 0}

    return functools.reduce(common, map(operator.attrgetter("powers"), group.values()))
