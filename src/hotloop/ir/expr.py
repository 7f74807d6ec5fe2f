"""Interned scalar expressions, folded and shared as they are built.

Expressions are pure and total: they read no memory and never trap, so they may be evaluated
anywhere that their variables are defined. Equal expressions are the same object.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from hotloop.ir import ops
from hotloop.ir.ops import Op
from hotloop.ir.types import BOOL, INDEX, MEMORY, SIGNED, Type

_serials = itertools.count()
_interned: dict[tuple[Any, ...], Expr] = {}
_NO_VARIABLES: frozenset[Var] = frozenset()


class Expr:
    __slots__ = ("interval", "op", "operands", "serial", "type", "value", "variables")
    __match_args__ = ("op", "operands")
    __array_ufunc__ = None

    def __init__(self, op: Op, type: Type, operands: tuple[Expr, ...], value: Any) -> None:
        self.op, self.type, self.operands, self.value = op, type, operands, value
        self.serial = next(_serials)
        self.interval: tuple[int, int] | None = None
        variables = _NO_VARIABLES
        for operand in operands:
            if not operand.variables <= variables:
                variables = variables | operand.variables if variables else operand.variables
        self.variables: frozenset[Var] = variables

    @property
    def is_constant(self) -> bool:
        return self.op is ops.CONSTANT

    def like(self, other: Operand) -> Expr:
        return other if isinstance(other, Expr) else constant(other, self.type)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value at compile time")

    def __add__(self, other: Operand) -> Expr:
        return make(ops.ADD, self, self.like(other))

    def __sub__(self, other: Operand) -> Expr:
        return make(ops.SUBTRACT, self, self.like(other))

    def __rsub__(self, other: Operand) -> Expr:
        return make(ops.SUBTRACT, self.like(other), self)

    def __mul__(self, other: Operand) -> Expr:
        return make(ops.MULTIPLY, self, self.like(other))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> Expr:
        return make(ops.DIVIDE, self, self.like(other))

    def __rtruediv__(self, other: Operand) -> Expr:
        return make(ops.DIVIDE, self.like(other), self)

    def __floordiv__(self, other: Operand) -> Expr:
        return make(ops.FLOOR_DIVIDE, self, self.like(other))

    def __mod__(self, other: Operand) -> Expr:
        return make(ops.REMAINDER, self, self.like(other))

    def __neg__(self) -> Expr:
        return make(ops.NEGATE, self)

    def __abs__(self) -> Expr:
        return make(ops.ABSOLUTE, self)

    def __and__(self, other: Operand) -> Expr:
        return make(ops.AND, self, self.like(other))

    def __or__(self, other: Operand) -> Expr:
        return make(ops.OR, self, self.like(other))

    def __xor__(self, other: Operand) -> Expr:
        return make(ops.XOR, self, self.like(other))

    def __invert__(self) -> Expr:
        return make(ops.NOT, self)

    def __lshift__(self, other: Operand) -> Expr:
        return make(ops.SHIFT_LEFT, self, self.like(other))

    def __rshift__(self, other: Operand) -> Expr:
        return make(ops.SHIFT_RIGHT, self, self.like(other))

    def __lt__(self, other: Operand) -> Expr:
        return make(ops.LESS, self, self.like(other))

    def __le__(self, other: Operand) -> Expr:
        return make(ops.LESS_EQUAL, self, self.like(other))

    def __gt__(self, other: Operand) -> Expr:
        return make(ops.LESS, self.like(other), self)

    def __ge__(self, other: Operand) -> Expr:
        return make(ops.LESS_EQUAL, self.like(other), self)

    def equals(self, other: Operand) -> Expr:
        return make(ops.EQUAL, self, self.like(other))

    def differs(self, other: Operand) -> Expr:
        return make(ops.NOT_EQUAL, self, self.like(other))


Operand = Expr | float


class Var(Expr):
    """A value that is defined once. An integer may have inclusive symbolic bounds.

    The `role` of a memory handle says what it can overlap: "fresh" was allocated here, an
    "argument" overlaps no other, "shared" arguments may, and "joined" is chosen at run time.
    """

    __slots__ = ("high", "low", "name", "role")

    def __init__(
        self, name: str, type: Type, low: Expr | None = None, high: Expr | None = None, role: str = "joined"
    ) -> None:
        super().__init__(ops.VARIABLE, type, (), None)
        self.name, self.low, self.high, self.role = name, low, high, role
        self.variables = frozenset((self,))


def constant(value: Any, type: Type = INDEX) -> Expr:
    if type is INDEX and (found := _interned.get((type, value))) is not None:
        return found
    value = type.normalize(value)
    # Floats are keyed by their bits, to tell 0.0 from -0.0 and to find NaN again.
    key = (type, struct.pack("d", value) if type.is_float else value)
    found = _interned.get(key)
    if found is None:
        found = _interned[key] = Expr(ops.CONSTANT, type, (), value)
    return found


TRUE, FALSE, ZERO, ONE = constant(True, BOOL), constant(False, BOOL), constant(0), constant(1)
NO_MEMORY = constant(0, MEMORY)
UNBOUNDED = constant(2**63 - 1)
_PERMANENT = dict(_interned)


def forget_expressions() -> None:
    """Empty the table between compilations. Older expressions can still be read, but not rewritten."""
    try:
        _interned.clear()
    finally:
        # Freeing takes long enough for Ctrl-C to strike, and the passes know these by their identity.
        _interned.update(_PERMANENT)


@contextmanager
def keeping_elementary_functions() -> Iterator[None]:
    """Leave them for lowering, whose formulas fold to the bits that generated code gives. NumPy's may differ."""
    kept = {op for op in ops.every_op() if op.elementary} - _UNFOLDED
    _UNFOLDED.update(kept)
    try:
        yield
    finally:
        _UNFOLDED.difference_update(kept)


def _intern(op: Op, type: Type, operands: tuple[Expr, ...], value: Any = None) -> Expr:
    key = (op, type, operands, value)
    found = _interned.get(key)
    if found is None:
        found = _interned[key] = Expr(op, type, operands, value)
    return found


def make(op: Op, *operands: Expr, type: Type | None = None, value: Any = None) -> Expr:
    """Return the simplest known expression for `op`. No rule here changes a single bit of a result."""
    if type is None:
        type = BOOL if op.compares else operands[-1].type
    if type is INDEX and op in _POLYNOMIAL:
        # Index arithmetic repeats so often that its results are remembered too.
        found = _interned.get(key := (op, operands, value))
        if found is None:
            found = _interned[key] = _polynomial(op, operands, value)
        return found
    for operand in operands:
        if operand.op is not ops.CONSTANT:
            break
    else:
        if op not in _UNFOLDED:
            return constant(fold(op, type, operands, value, [each.value for each in operands]), type)
    if op.commutes:
        a, b = operands
        if a.op is ops.CONSTANT or (b.op is not ops.CONSTANT and b.serial < a.serial):
            operands = b, a
    rule = _RULES.get(op)
    simpler = rule(op, type, *operands) if rule else None
    return _intern(op, type, operands, value) if simpler is None else simpler


def fold(op: Op, type: Type, operands: tuple[Expr, ...], value: Any, values: list[Any]) -> Any:
    """Compute an op on Python numbers, which stand for `operands`."""
    if op is ops.SUM:
        return type.normalize(sum(c * v for c, v in zip(value[0], values, strict=True)) + value[1])
    source = operands[-1].type
    if op is ops.FITS:
        return SIGNED[source.bits // 2].normalize(values[0]) == values[0]
    if op is ops.LOOKUP:
        return value[0][values[0] % 16][value[1]]
    if op in ops.SPECIAL:
        from hotloop.ir.math.expand import compute  # It needs the functions of this module.

        return compute(_intern(op, type, tuple(constant(each, type) for each in values), value))
    if not (source.is_float or type.is_float) and op.fold:
        return type.normalize(op.fold(*values))
    with np.errstate(all="ignore"):
        if op in (ops.CAST, ops.EXACT_CAST):
            numeric = source.bits <= 64 and type.bits <= 64 and (source.is_float or type.is_float)
            return type.normalize(source.dtype.type(values[0]).astype(type.dtype) if numeric else values[0])
        if op is ops.BITCAST:
            return type.normalize(source.dtype.type(values[0]).view(type.dtype))
        if op is ops.BYTESWAP:
            return type.normalize(source.dtype.type(values[0]).byteswap())
        values = [o.type.dtype.type(v) if o.type.is_float else v for o, v in zip(operands, values, strict=True)]
        if op is ops.FIXED_POWER:
            return type.normalize(values[0] ** source.dtype.type(value))
        if op is ops.LIBRARY:
            return type.normalize(getattr(np, value)(*values))
        assert op.fold, op
        return type.normalize(op.fold(*values))


def select(condition: Expr, a: Operand, b: Operand) -> Expr:
    model = a if isinstance(a, Expr) else b if isinstance(b, Expr) else ZERO
    return make(ops.SELECT, condition, model.like(a), model.like(b))


def cast(operand: Expr, type: Type) -> Expr:
    return operand if operand.type is type else make(ops.CAST, operand, type=type)


def minimum(a: Expr, b: Operand) -> Expr:
    return make(ops.MINIMUM, a, a.like(b))


def maximum(a: Expr, b: Operand) -> Expr:
    return make(ops.MAXIMUM, a, a.like(b))


def product(factors: Iterable[Expr]) -> Expr:
    return math.prod(factors, start=ONE)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result = TRUE
    for condition in conditions:
        result = result & condition
    return result


def any_of(conditions: Iterable[Expr]) -> Expr:
    result = FALSE
    for condition in conditions:
        result = result | condition
    return result


def conjuncts(condition: Expr) -> list[Expr]:
    return [x for each in condition.operands for x in conjuncts(each)] if condition.op is ops.AND else [condition]


def terms_of(index: Expr) -> tuple[dict[Expr, int], int]:
    """Split an index into the coefficient of each of its atoms, and a constant."""
    if index.op is ops.CONSTANT:
        return {}, index.value
    if index.op is ops.SUM:
        return dict(zip(index.operands, index.value[0], strict=True)), index.value[1]
    return {index: 1}, 0


def from_terms(terms: dict[Expr, int], offset: int) -> Expr:
    atoms = sorted((atom for atom, factor in terms.items() if factor), key=_serial)
    if not atoms and INDEX.low <= offset <= INDEX.high:
        return constant(offset)
    if len(atoms) == 1 and not offset and terms[atoms[0]] == 1:
        return atoms[0]
    # A constant past 64 bits stays a sum of no atoms, so that proofs see its true value.
    return _intern(ops.SUM, INDEX, tuple(atoms), (tuple(terms[atom] for atom in atoms), offset))


def _serial(expr: Expr) -> int:
    return expr.serial


_POLYNOMIAL = frozenset((ops.ADD, ops.SUBTRACT, ops.NEGATE, ops.MULTIPLY, ops.SUM))
_UNFOLDED = {ops.BUFFER, ops.LIBRARY, ops.RSQRT_ESTIMATE}
_WEIGHTS = {ops.ADD: ((1, 1), 0), ops.SUBTRACT: ((1, -1), 0), ops.NEGATE: ((-1,), 0)}
_MOST_EXPANDED_TERMS = 24


def _polynomial(op: Op, operands: tuple[Expr, ...], value: Any) -> Expr:
    if op is ops.MULTIPLY:
        result = operands[0]
        for operand in operands[1:]:
            result = _multiply_polynomials(result, operand)
        return result
    weights, offset = value or _WEIGHTS[op]
    total: dict[Expr, int] = {}
    for weight, operand in zip(weights, operands, strict=True):
        terms, part = terms_of(operand)
        offset += weight * part
        for atom, factor in terms.items():
            total[atom] = total.get(atom, 0) + weight * factor
    return from_terms(total, offset)


def _multiply_polynomials(a: Expr, b: Expr) -> Expr:
    (left, left_offset), (right, right_offset) = terms_of(a), terms_of(b)
    if left and right and len(left) * len(right) > _MOST_EXPANDED_TERMS:
        left, left_offset, right, right_offset = {a: 1}, 0, {b: 1}, 0
    total = {atom: factor * right_offset for atom, factor in left.items()}
    for atom, factor in right.items():
        total[atom] = total.get(atom, 0) + factor * left_offset
        for other, other_factor in left.items():
            factors = [f for x in (atom, other) for f in (x.operands if x.op is ops.MULTIPLY else (x,))]
            monomial = _intern(ops.MULTIPLY, INDEX, tuple(sorted(factors, key=_serial)))
            total[monomial] = total.get(monomial, 0) + factor * other_factor
    return from_terms(total, left_offset * right_offset)


def _drop_identity(op: Op, type: Type, a: Expr, b: Expr) -> Expr | None:
    """x + -0, x - 0, x * 1 and x / 1 are x. Division by a power of two is a multiplication."""
    if b.op is not ops.CONSTANT:
        return None
    if op is ops.ADD or op is ops.SUBTRACT:
        return a if b is constant(-0.0 if op is ops.ADD else 0.0, type) else None
    if b.value == 1:
        return a
    if op is ops.DIVIDE and abs(math.frexp(b.value)[0]) == 0.5 and 2.0**-100 < abs(b.value) < 2.0**100:
        return a * float(1 / b.value)
    return None


def _logic(op: Op, type: Type, a: Expr, b: Expr) -> Expr | None:
    if a is b:
        return a
    if type is not BOOL:
        return None
    absorbing = FALSE if op is ops.AND else TRUE
    if b.op is ops.CONSTANT:
        return b if b is absorbing else a
    opposed = any((x.op is ops.NOT or x.op.compares) and ~x is y for x, y in ((a, b), (b, a)))
    return absorbing if opposed else None


def _negation(op: Op, type: Type, a: Expr) -> Expr | None:
    if a.op is op:
        return a.operands[0]
    if op is ops.NOT and a.op in (ops.AND, ops.OR) and any(x.op is ops.NOT for x in a.operands):
        if not any(x.op in (ops.AND, ops.OR) for x in a.operands):
            return make(ops.OR if a.op is ops.AND else ops.AND, ~a.operands[0], ~a.operands[1])
    if op is ops.NOT and a.op in _OPPOSITES:
        left, right = a.operands
        # With a NaN, neither a < b nor b <= a holds.
        if a.op.commutes or not left.type.is_float:
            return make(_OPPOSITES[a.op], right, left)
    return None


def _size(op: Op, type: Type, a: Expr) -> Expr | None:
    return abs(a.operands[0]) if type.is_float and a.op in (ops.NEGATE, ops.ABSOLUTE) else None


def _order(op: Op, type: Type, a: Expr, b: Expr) -> Expr | None:
    """Decide a comparison, minimum or maximum of integers that differ by a constant."""
    if a.type.is_float:
        return None
    if op in (ops.SMALLER, ops.LARGER):
        return make(ops.MINIMUM if op is ops.SMALLER else ops.MAXIMUM, a, b)
    gap = ZERO if a is b else a - b if a.type is INDEX and ops.SUM in (a.op, b.op) else a
    if gap is a or gap.op is not ops.CONSTANT:
        return None
    assert op.fold
    if op.compares:
        return constant(op.fold(gap.value, 0), BOOL)
    return a if op.fold(gap.value, 0) == gap.value else b


def _choice(op: Op, type: Type, condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if condition.op is ops.CONSTANT or a is b:
        return b if condition is FALSE else a
    if op is ops.RARE:
        return None
    if condition.op is ops.NOT:
        return select(condition.operands[0], b, a)
    if a.op is op and a.operands[0] is condition:
        return select(condition, a.operands[1], b)
    if b.op is op and b.operands[0] is condition:
        return select(condition, a, b.operands[2])
    if type is BOOL and {a, b} & {condition, ~condition}:
        return select(
            condition, {condition: TRUE, ~condition: FALSE}.get(a, a), {condition: FALSE, ~condition: TRUE}.get(b, b)
        )
    if type is BOOL and a.op is ops.CONSTANT:
        return condition | b if a.value else ~condition & b
    if type is BOOL and b.op is ops.CONSTANT:
        return ~condition | a if b.value else condition & a
    if condition.op is ops.LESS and condition.operands in ((a, b), (b, a)):
        return make(ops.SMALLER if condition.operands[0] is a else ops.LARGER, b, a)
    return None


def _conversion(op: Op, type: Type, a: Expr) -> Expr | None:
    """Skip a first conversion that lost nothing."""
    if a.type is type:
        return a
    if op is ops.BITCAST:
        return make(op, a.operands[0], type=type) if a.op is op else None
    if a.op is ops.CAST or a.op is ops.EXACT_CAST:
        inner = a.operands[0]
        lossless = a.op is ops.EXACT_CAST or a.type.holds(inner.type)
        # From a float, a cast out of range is not the same as one between integers.
        if lossless and (inner.type is type or inner.type.is_float == a.type.is_float or type.is_float):
            return make(op, inner, type=type)
    return None


def _division(op: Op, type: Type, a: Expr, b: Expr) -> Expr | None:
    if b.op is ops.CONSTANT and b.value == 1:
        return a if op is ops.FLOOR_DIVIDE else a.like(0)
    if type is INDEX and b.op is ops.CONSTANT and b.value > 1 and a.op is ops.SUM:
        # (2 * n + 1) // 2 is n.
        terms, offset = terms_of(a)
        if not any(factor % b.value for factor in terms.values()):
            whole = {atom: factor // b.value for atom, factor in terms.items()}
            return from_terms(whole, offset // b.value) if op is ops.FLOOR_DIVIDE else constant(offset % b.value)
    return None


def _wrap(op: Op, type: Type, position: Expr, extent: Expr) -> Expr | None:
    if position.op is ops.CONSTANT:
        return position + extent if position.value < 0 else position
    return None


_OPPOSITES = {ops.LESS: ops.LESS_EQUAL, ops.LESS_EQUAL: ops.LESS, ops.EQUAL: ops.NOT_EQUAL, ops.NOT_EQUAL: ops.EQUAL}
_RULE_TABLE: list[tuple[Callable[..., Expr | None], tuple[Op, ...]]] = [
    (_drop_identity, (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE)),
    (_logic, (ops.AND, ops.OR)),
    (_negation, (ops.NOT, ops.NEGATE)),
    (_size, (ops.ABSOLUTE,)),
    (_order, (*_OPPOSITES, ops.MINIMUM, ops.MAXIMUM, ops.SMALLER, ops.LARGER)),
    (_choice, (ops.SELECT, ops.RARE)),
    (_conversion, (ops.CAST, ops.EXACT_CAST, ops.BITCAST)),
    (_division, (ops.FLOOR_DIVIDE, ops.REMAINDER)),
    (_wrap, (ops.WRAP,)),
]
_RULES = {op: rule for rule, members in _RULE_TABLE for op in members}


def postorder(roots: Iterable[Expr], done: Container[Expr] = ()) -> Iterator[Expr]:
    """Yield each node under `roots` once, operands first, without entering those in `done`."""
    seen: set[Expr] = set()
    # An explicit stack, because a long function gives a chain deeper than Python can recurse.
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen and node not in done:
            seen.add(node)
            stack.append((node, True))
            stack += [(operand, False) for operand in reversed(node.operands)]


def rebuild(node: Expr, operands: tuple[Expr, ...]) -> Expr:
    return node if operands == node.operands else make(node.op, *operands, type=node.type, value=node.value)


def rewrite(root: Expr, memo: dict[Expr, Expr], finish: Callable[[Expr], Expr] | None = None) -> Expr:
    """Rebuild `root` bottom-up. `memo` holds replacements and grows; `finish` sees each rebuilt node."""
    found = memo.get(root)
    if found is not None:
        return found
    if not root.operands:
        return root
    for node in postorder((root,), memo):
        if node.operands:
            result = rebuild(node, tuple([memo.get(operand, operand) for operand in node.operands]))
            memo[node] = finish(result) if finish else result
    return memo[root]


def substitute(root: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    return rewrite(root, dict(replacements))


def evaluate(root: Expr, values: dict[Expr, Any]) -> Any:
    """Compute `root` from the values of its variables. Intermediate values are added to `values`."""
    for node in postorder((root,), values):
        if node.op is ops.CONSTANT:
            values[node] = node.value
        elif not node.operands:
            values[node] = node.type.normalize(node.value[1])
        else:
            values[node] = fold(node.op, node.type, node.operands, node.value, [values[x] for x in node.operands])
    return values[root]
