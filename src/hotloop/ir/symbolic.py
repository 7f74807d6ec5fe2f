"""Reasoning about integers: constant intervals, symbolic proofs, and guards on a call's inputs."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hotloop.ir import ops
from hotloop.ir.device import Device
from hotloop.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Expr,
    Var,
    cast,
    constant,
    evaluate,
    from_terms,
    make,
    postorder,
    product,
    rebuild,
    terms_of,
)
from hotloop.ir.types import BOOL, INDEX, INT128, INT256, Type

Interval = tuple[int, int]
# No address space holds more elements.
LARGEST_EXTENT = 2**48
# A constant bound past this comes from a type, and says nothing of the values.
_SMALL = 4096


def interval(root: Expr, known: dict[Expr, Interval] | None = None) -> Interval:
    """Return constant bounds of an integer. With `known`, start from those bounds and cache nothing."""
    if known is not None:
        for node in postorder((root,), known):
            known[node] = _interval(node, lambda operand: interval(operand, known))
        return known[root]
    pending = [root]
    while root.interval is None:
        node = pending[-1]
        missing = [x for x in node.operands if x.interval is None and not x.type.is_float]
        if missing:
            pending += missing
        else:
            pending.pop().interval = _interval(node, interval)
    return root.interval


def _interval(node: Expr, of: Callable[[Expr], Interval]) -> Interval:
    op, type = node.op, node.type
    whole = type.low, type.high
    if type.is_float or op.compares:
        return whole
    if op is ops.CONSTANT:
        return node.value, node.value
    if isinstance(node, Var):
        low = type.low if node.low is None else of(node.low)[0]
        # The counter of a loop that never runs has no value, but what is computed from it still needs an interval.
        return low, type.high if node.high is None else max(of(node.high)[1], low)
    if node.operands and node.operands[-1].type.is_float:
        return whole
    parts = [of(operand) for operand in node.operands]
    if op is ops.SUM:
        weights, offset = node.value
        scaled = [sorted((w * low, w * high)) for w, (low, high) in zip(weights, parts, strict=True)]
        # Not clamped to 64 bits: proofs subtract one index from another.
        return offset + sum(low for low, _ in scaled), offset + sum(high for _, high in scaled)
    if op is not ops.MULTIPLY or type is not INDEX:
        # Whatever is computed from an index sees only its 64 bits.
        parts = [_clamp(part, operand) for part, operand in zip(parts, node.operands, strict=True)]
    low, high = _combine(op, parts) or whole
    exact = type is INDEX and op is ops.MULTIPLY
    return (low, high) if exact or (type.low <= low and high <= type.high) else whole


def _clamp(bounds: Interval, expr: Expr) -> Interval:
    return max(bounds[0], expr.type.low), min(bounds[1], expr.type.high)


def _combine(op: ops.Op, parts: list[Interval]) -> Interval | None:
    (a, b), (c, d) = parts[0], parts[-1]
    match op:
        case ops.MULTIPLY:
            for c, d in parts[1:]:
                corners = a * c, a * d, b * c, b * d
                a, b = min(corners), max(corners)
            return a, b
        case ops.ADD:
            return a + c, b + d
        case ops.SUBTRACT:
            return a - d, b - c
        case ops.NEGATE:
            return -b, -a
        case ops.ABSOLUTE:
            return 0, max(-a, b)
        case ops.MINIMUM:
            return min(a, c), min(b, d)
        case ops.MAXIMUM:
            return max(a, c), max(b, d)
        case ops.SELECT:
            return min(parts[1][0], c), max(parts[1][1], d)
        case ops.CAST | ops.EXACT_CAST:
            return a, b
        case ops.FLOOR_DIVIDE if c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case ops.FLOOR_DIVIDE if c == 0:
            return min(a, 0), max(b, 0)
        case ops.FLOOR_DIVIDE:
            return -max(-a, b), max(-a, b)
        case ops.REMAINDER:
            return min(c + 1, 0), max(d - 1, 0)
        case ops.AND if a >= 0 or c >= 0:
            return 0, min(high for low, high in parts if low >= 0)
        case ops.OR | ops.XOR if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case ops.SHIFT_RIGHT:
            return (a >> c, b >> c) if c == d >= 0 else (min(a, 0), max(b, 0))
    return None


class Assumptions:
    """The inputs of the call that is being compiled, and the guards that the code relies on.

    Asking whether a condition on the inputs holds makes the answer a guard. So a variant's code
    is a function of the call alone, never of the calls before it.
    """

    def __init__(self, math: str = "default", device: Device | None = None) -> None:
        # Where parallel loops run, if not on the host.
        self.device = device
        # The liberties that may be taken with floats.
        self.strict, self.fast = math == "strict", math == "fast"
        # Exported code has no Python, and its arrays are dense in this order: "C" or "F".
        self.exported = ""
        # The code is to take as many calls as it can, so it guards only what it cannot be compiled without.
        self.general = False
        # The formats of schedules whose loops the program may have, and does have.
        self.latest_version = self.version = 1
        self.examples: dict[Expr, Any] = {}
        self.inputs: set[Var] = set()
        self._guards: dict[Expr, None] = {}
        self._least_offsets: dict[Expr, int] = {}

    def declare(self, variable: Var, example: Any) -> None:
        self.inputs.add(variable)
        self.examples[variable] = example

    def forget_guards(self) -> None:
        self._guards.clear()
        self._least_offsets.clear()

    def adopts(self, version: int) -> bool:
        """Whether to make a change that renumbers loops, and came with this format. An older schedule names the old."""
        if version <= self.latest_version:
            self.version = max(self.version, version)
        return version <= self.latest_version

    @property
    def stamp(self) -> dict[str, int]:
        """What a schedule of the program holds beside its decisions."""
        return {"version": self.version} if self.version > 1 else {}

    def knows(self, expr: Expr) -> bool:
        """Whether faster code may rest on a guard of `expr`."""
        return not self.general and self.gives(expr)

    def gives(self, expr: Expr) -> bool:
        """Whether the inputs alone give `expr`, by operations that the entry rounds as Python does."""
        return expr.variables <= self.inputs and not any(x.op.elementary for x in postorder((expr,), self.examples))

    def example(self, expr: Expr) -> Any:
        return evaluate(expr, self.examples)

    def decide(self, condition: Expr) -> bool:
        holds = bool(self.example(condition))
        if not condition.is_constant:
            self._guards[condition if holds else ~condition] = None
        return holds

    def decide_sign(self, index: Expr) -> bool:
        """Whether index >= 0. Of the guards that differ only by a constant, the strongest is kept."""
        terms, offset = terms_of(index)
        holds = self.example(_exactly(index)) >= 0
        if not holds:
            terms, offset = {atom: -factor for atom, factor in terms.items()}, -offset - 1
        key = from_terms(terms, 0)
        self._least_offsets[key] = min(offset, self._least_offsets.get(key, offset))
        return bool(holds)

    def guards(self) -> list[Expr]:
        signs = [_exactly(key + from_terms({}, offset)) >= 0 for key, offset in self._least_offsets.items()]
        return [guard for guard in (*self._guards, *signs) if guard is not TRUE]


def widen(index: Expr) -> Expr:
    """Return an index in 128 bits, where its top-level sum cannot overflow."""
    terms, offset = terms_of(index)
    return sum((cast(atom, INT128) * factor for atom, factor in terms.items()), constant(offset, INT128))


def _type_for(index: Expr) -> Type | None:
    low, high = interval(index)
    return next((each for each in (INT128, INT256) if each.low <= low and high <= each.high), None)


def _exactly(index: Expr, type: Type | None = None) -> Expr:
    """Return the true value of a polynomial. A proof multiplies bounds, whose products no program would compute."""
    type = type or _type_for(index) or INT256
    if index.op is ops.MULTIPLY:
        return functools.reduce(operator.mul, (_exactly(each, type) for each in index.operands))
    if index.op is not ops.SUM:
        return cast(index, type)
    terms, offset = terms_of(index)
    return sum((_exactly(atom, type) * factor for atom, factor in terms.items()), constant(offset, type))


def facts_from(condition: Expr) -> list[Expr]:
    """Return indices that are at least zero wherever `condition` holds."""
    match condition:
        case Expr(ops.AND, (a, b)):
            return facts_from(a) + facts_from(b)
        case Expr(ops.WITHIN, (position, extent)):
            return [position + extent, extent - position - 1]
        case Expr(ops.NOT, (Expr(ops.OR, (a, b)),)):
            return facts_from(~a) + facts_from(~b)
        case Expr(ops.LESS | ops.LESS_EQUAL | ops.EQUAL | ops.NOT_EQUAL, (a, b)) if INDEX.holds(a.type):
            gap = cast(b, INDEX) - cast(a, INDEX)
            if condition.op is ops.NOT_EQUAL:
                return [side - 1 for side in (gap, -gap) if Prover().nonnegative(side)]
            return [gap - 1] if condition.op is ops.LESS else [gap] if condition.op is ops.LESS_EQUAL else [gap, -gap]
    return []


class Prover:
    """Shows that indices are at least zero, by replacing their atoms with bounds, innermost first.

    What is left over on the inputs alone goes to `assumptions`, if given.
    """

    STEPS = 200

    def __init__(self, facts: Sequence[Expr] = (), assumptions: Assumptions | None = None) -> None:
        self.facts, self.assumptions = facts[-24:], assumptions
        self.steps = 0

    def nonnegative(self, index: Expr) -> bool:
        if interval(index)[0] >= 0:
            return True
        for assumptions in (None, self.assumptions)[: 2 if self.assumptions else 1]:
            self.steps = self.STEPS
            if self._prove(index, self.facts, assumptions):
                return True
        return False

    def holds(self, condition: Expr) -> bool:
        match condition:
            case Expr(ops.CONSTANT):
                return bool(condition.value)
            case Expr(ops.AND, (a, b)) if a.type is BOOL:
                return self.holds(a) and self.holds(b)
            case Expr(ops.OR, (a, b)) if a.type is BOOL:
                return self.holds(a) or self.holds(b)
            case Expr(ops.WITHIN, (position, extent)):
                return self.nonnegative(extent - position - 1) and self.nonnegative(position + extent)
            case Expr(ops.NOT_EQUAL, (a, b)) if INDEX.holds(a.type):
                a, b = cast(a, INDEX), cast(b, INDEX)
                return self.nonnegative(a - b - 1) or self.nonnegative(b - a - 1)
            case Expr(ops.LESS | ops.LESS_EQUAL | ops.EQUAL, (a, _)) if INDEX.holds(a.type):
                return all(map(self.nonnegative, facts_from(condition)))
        return False

    def _prove(self, index: Expr, facts: Sequence[Expr], assumptions: Assumptions | None) -> bool:
        low, high = interval(index)
        self.steps -= 1
        if low >= 0 or high < 0 or self.steps < 0:
            return low >= 0
        if assumptions and assumptions.knows(index):
            return _type_for(index) is not None and assumptions.decide_sign(index)
        terms, _ = terms_of(index)
        inputs = assumptions.inputs if assumptions else set()
        atom = max(terms, key=lambda atom: (_innermost(atom.variables - inputs), atom.serial))
        factor = terms[atom]
        for position, fact in enumerate(facts):
            weight = terms_of(fact)[0].get(atom, 0)
            if weight * factor > 0:
                rest = index * abs(weight) - fact * abs(factor)
                if self._prove(rest, [*facts[:position], *facts[position + 1 :]], assumptions):
                    return True
        rest = index - atom * factor
        if atom.op is ops.FLOOR_DIVIDE and atom.operands[1].is_constant and (divisor := atom.operands[1].value) > 0:
            bound = atom.operands[0] - (divisor - 1 if factor > 0 else 0)
            return self._prove(rest * divisor + bound * factor + (divisor - 1), facts, assumptions)
        if atom.op is ops.SELECT:
            test, *sides = atom.operands
            cases = zip(sides, map(facts_from, (test, ~test)), strict=True)
            return all(self._prove(rest + side * factor, [*given, *facts], assumptions) for side, given in cases)
        quantifier, bounds = self._bounds(atom, factor < 0, facts, assumptions)
        return quantifier(self._prove(rest + bound * factor, facts, assumptions) for bound in bounds)

    def _bounds(
        self, atom: Expr, upper: bool, facts: Sequence[Expr], assumptions: Assumptions | None
    ) -> tuple[Callable[[Iterable[bool]], bool], Sequence[Expr]]:
        """Return what may stand in for `atom`, and whether the proof must work for any or all of them."""
        match atom:
            case Var() if (bound := atom.high if upper else atom.low) is not None:
                return any, [bound]
            case Expr(ops.MINIMUM | ops.MAXIMUM, operands):
                return any if upper == (atom.op is ops.MINIMUM) else all, operands
            case Expr(ops.SELECT, (_, a, b)):
                return all, [a, b]
            case Expr(ops.WRAP, (position, extent)) if self._prove(extent, facts, None):
                within = all(self._prove(x, facts, assumptions) for x in (position + extent, extent - position - 1))
                return any, [extent - ONE if upper else ZERO] if within else []
            case Expr(ops.REMAINDER, (_, divisor)) if self._prove(divisor - 1, facts, assumptions):
                return any, [divisor - ONE if upper else ZERO]
            case Expr(ops.MULTIPLY, operands):
                *others, inner = sorted(operands, key=lambda factor: _innermost(factor.variables))
                scale = product(others)
                if self._prove(scale, facts, assumptions):
                    quantifier, bounds = self._bounds(inner, upper, facts, assumptions)
                    return quantifier, [bound * scale for bound in bounds]
        limit = interval(atom)[upper]
        return any, [constant(limit)] if abs(limit) <= 2**62 else []


def _innermost(variables: frozenset[Var]) -> int:
    return max((variable.serial for variable in variables), default=-1)


def slope(index: Expr, variable: Var, varying: frozenset[Var] | set[Var]) -> Expr | None:
    """Return how much `index` grows with `variable`, if it is affine in it and has nothing else `varying`."""
    total = ZERO
    for atom, factor in terms_of(index)[0].items():
        if atom.variables.isdisjoint(varying):
            continue
        others = list(atom.operands) if atom.op is ops.MULTIPLY else [atom]
        if variable not in others:
            return None
        others.remove(variable)
        scale = product(others)
        if not scale.variables.isdisjoint(varying):
            return None
        total += scale * factor
    return total


def largest(root: Expr, is_known: Callable[[Var], bool], highs: dict[Expr, Expr] | None = None) -> Expr | None:
    """Return an upper bound in known variables, of an index or of a float that counts something.

    `highs` bounds the counters. Without it, each variable's own bound is taken.
    """

    def bound(node: Expr, upper: bool) -> Expr | None:
        if all(map(is_known, node.variables)):
            return node
        if node.op is ops.SUM:
            parts = [bound(x, upper == (weight > 0)) for x, weight in zip(node.operands, node.value[0], strict=True)]
            return None if None in parts else make(ops.SUM, *parts, value=node.value)  # type: ignore[arg-type]
        if isinstance(node, Var) and node.type is INDEX:
            limit = node.low if not upper else node.high if highs is None else highs.get(node)
            if limit is not None and not (limit.is_constant and abs(limit.value) > _SMALL):
                return bound(limit, upper)
        elif node.op in (ops.MINIMUM, ops.MAXIMUM, ops.SELECT):
            found = [each for x in node.operands[-2:] if (each := bound(x, upper)) is not None]
            if found and node.op is (ops.MINIMUM if upper else ops.MAXIMUM):
                return found[0] if len(found) == 1 else make(node.op, *found)
            if len(found) == 2:
                return make(ops.MAXIMUM if upper else ops.MINIMUM, *found)
        elif _grows_with_its_operands(node):
            parts = [bound(each, upper) for each in node.operands]
            return None if None in parts else rebuild(node, tuple(parts))  # type: ignore[arg-type]
        small = node.type is INDEX and max(map(abs, interval(node))) <= _SMALL
        return constant(interval(node)[upper]) if small else None

    return bound(root, True)


def _grows_with_its_operands(node: Expr) -> bool:
    if node.op is ops.FLOOR_DIVIDE:
        return node.operands[1].is_constant and node.operands[1].value > 0
    if node.op is ops.MULTIPLY and node.type is INDEX:
        return all(interval(each)[0] >= 0 for each in node.operands)
    return (
        node.type.is_float
        and node.op in (ops.ADD, ops.MULTIPLY, ops.CAST)
        and (node.op is not ops.CAST or node.operands[0].type is INDEX)
    )


def never_negative(node: Expr, depth: int = 16) -> bool:
    """Whether a float's sign bit is clear, unless it is NaN."""
    match node:
        case Expr(ops.CONSTANT):
            return not str(node.value).startswith("-")
        case Expr(ops.MULTIPLY, (a, b)) if a is b:
            return True
        case Expr(ops.FMA, (a, b, c)) if a is b:
            return depth > 0 and never_negative(c, depth - 1)
        case Expr(ops.ADD | ops.MULTIPLY | ops.DIVIDE | ops.SQRT | ops.CAST | ops.EXACT_CAST, operands):
            return depth > 0 and all(each.type.is_float and never_negative(each, depth - 1) for each in operands)
    return node.op in (ops.ABSOLUTE, ops.EXP, ops.HYPOT)


def always_positive(node: Expr, depth: int = 8) -> bool:
    """Whether a float is above zero, unless it is NaN. A product or a quotient might underflow."""
    if node.op in (ops.ADD, ops.SQRT) and depth > 0 and never_negative(node):
        return any(always_positive(each, depth - 1) for each in node.operands)
    return node.is_constant and node.value > 0
