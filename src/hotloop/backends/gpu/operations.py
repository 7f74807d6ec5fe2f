"""C's spelling of each op, for scalars and for OpenCL's vectors. None has undefined behaviour for any operand."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from hotloop.backends.gpu.text import Text
from hotloop.ir import ops
from hotloop.ir.expr import Expr
from hotloop.ir.symbolic import interval
from hotloop.ir.types import BOOL, FLOAT64, INDEX, INT32, INT64, SIGNED, UNSIGNED, Type

_SYMBOLS = {
    ops.ADD: "+", ops.SUBTRACT: "-", ops.MULTIPLY: "*", ops.DIVIDE: "/", ops.AND: "&", ops.OR: "|", ops.XOR: "^",
    ops.SHIFT_LEFT: "<<", ops.SHIFT_RIGHT: ">>", ops.LESS: "<", ops.LESS_EQUAL: "<=", ops.EQUAL: "==",
    ops.NOT_EQUAL: "!=",
}  # fmt: skip
_WRAPPING = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.SHIFT_LEFT)
_FUNCTIONS = (ops.FMA, ops.SQRT, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT, ops.COPYSIGN)
_ORDERS = (ops.MINIMUM, ops.MAXIMUM, ops.SMALLER, ops.LARGER)


class Speller:
    """Spells ops on values of one width. Operands are names or literals, and so may be repeated."""

    def __init__(self, text: Text, width: int) -> None:
        self.text, self.dialect, self.width = text, text.dialect, width

    def type(self, type: Type) -> str:
        return self.dialect.type(type, self.width)

    def let(self, type: Type, value: str) -> str:
        return value if value.isidentifier() else self.text.declare(self.type(type), value)

    def splat(self, value: str, type: Type) -> str:
        if self.width == 1:
            return value
        return f"(({self.type(type)})({value}{' ? -1 : 0' * (type is BOOL)}))"

    def literal(self, value: Any, type: Type) -> str:
        return self.splat(self._scalar(value, type), type)

    def _scalar(self, value: Any, type: Type) -> str:
        dialect = self.dialect
        if type is BOOL:
            return "true" if value else "false"
        if type.bits > 64:
            return f"wide_of({', '.join(self._scalar(value >> k & (2**64 - 1), UNSIGNED[64]) for k in (0, 64))})"
        if type.is_float and not math.isfinite(value):
            bits = UNSIGNED[type.bits]
            return dialect.reinterpret(
                self._scalar(int(type.dtype.type(value).view(bits.dtype)), bits), dialect.type(type)
            )
        if type.is_float:
            digits = repr(float(value)) + "f" * (type.bits == 32)
        else:
            value = type.normalize(value)
            suffix = "U" * (type.kind == "u") + dialect.long_suffix * (type.bits == 64)
            # C reads a negative number as the negation of one that may not fit.
            digits = f"{value + 1}{suffix} - 1" if value == type.low < 0 else f"{value}{suffix}"
            digits = f"({dialect.type(type)})({digits})" if type.bits < 32 else digits
        return digits if digits[0].isdigit() else f"({digits})"

    def anywhere(self, condition: str) -> str:
        return condition if self.width == 1 else f"any({condition})"

    def choose(self, type: Type, condition: str, a: str, b: str) -> str:
        if self.width > 1 and type is not BOOL:
            condition = self._cast(condition, INT32, SIGNED[type.bits])
        return f"({condition} ? {a} : {b})"

    def _cast(self, a: str, source: Type, target: Type) -> str:
        if self.type(source) == self.type(target):
            return a
        return f"(({self.type(target)}){a})" if self.width == 1 else f"convert_{self.type(target)}({a})"

    def binary(self, op: ops.Op, type: Type, a: str, b: str) -> str:
        """C's own operator. A count must be within the width, and an integer division must not trap."""
        if type.bits > 64:
            return f"wide_{op.name}({a}, {b})"
        if type is BOOL and op not in (ops.AND, ops.OR, ops.XOR, ops.EQUAL, ops.NOT_EQUAL):
            byte = UNSIGNED[8]
            result = self.binary(op, byte, self.convert(a, BOOL, byte), self.convert(b, BOOL, byte))
            return result if op.compares else self.convert(f"({result} & {self.literal(1, byte)})", byte, BOOL)
        # Signed overflow is undefined, and C makes a signed int of every narrower scalar.
        working = type
        if type.is_integer and op in _WRAPPING:
            working = UNSIGNED[max(type.bits, 32) if self.width == 1 else type.bits]
        result = f"({self._cast(a, type, working)} {_SYMBOLS[op]} {self._cast(b, type, working)})"
        if op.compares:
            return result if self.width == 1 or type is BOOL else self._cast(result, SIGNED[type.bits], INT32)
        return self._cast(result, INT32 if self.width == 1 and working.bits < 32 else working, type)

    def apply(self, op: ops.Op, type: Type, *operands: str) -> str:
        """Spell an op that needs to know only the type of its operands."""
        if op in _FUNCTIONS:
            return f"{self.dialect.function(op.name, type)}({', '.join(operands)})"
        if op not in _ORDERS:
            return functools.reduce(functools.partial(self.binary, op, type), operands)
        a, b = (self.let(type, each) for each in operands)
        first, second = (a, b) if op in (ops.MINIMUM, ops.MAXIMUM) else (b, a)
        wins = self.binary(ops.LESS, type, *(first, second)[:: 1 if op in (ops.MINIMUM, ops.SMALLER) else -1])
        if type.is_float and op in (ops.MINIMUM, ops.MAXIMUM):
            wins = self.binary(ops.OR, BOOL, wins, self.binary(ops.NOT_EQUAL, type, a, a))
        return self.choose(type, wins, first, second)

    def node(self, node: Expr, operands: Sequence[str]) -> str:
        special: Callable[..., str] | None = getattr(self, f"spell_{node.op.name}", None)
        return special(node, *operands) if special else self.apply(node.op, node.operands[-1].type, *operands)

    def spell_sum(self, node: Expr, *operands: str) -> str:
        weights, offset = node.value
        word = UNSIGNED[64]
        terms = [self._cast(each, INDEX, word) for each in operands]
        terms = [x if k == 1 else f"{x} * {self._scalar(k, word)}" for x, k in zip(terms, weights, strict=True)]
        terms += [self.literal(offset, word)] * (bool(offset) or not terms)
        return self._cast(f"({' + '.join(terms)})", word, INDEX)

    def spell_rounded(self, node: Expr, a: str) -> str:
        return a

    def spell_negate(self, node: Expr, a: str) -> str:
        return f"-{a}" if node.type.is_float else self.binary(ops.SUBTRACT, node.type, self.literal(0, node.type), a)

    def spell_absolute(self, node: Expr, a: str) -> str:
        type = node.type
        if type.is_float:
            return f"{self.dialect.function('fabs', type)}({a})"
        return self.choose(type, self.binary(ops.LESS, type, a, self.literal(0, type)), self.spell_negate(node, a), a)

    def spell_not(self, node: Expr, a: str) -> str:
        return f"!{a}" if node.type is BOOL else self.binary(ops.XOR, node.type, a, self.literal(-1, node.type))

    def spell_select(self, node: Expr, condition: str, a: str, b: str) -> str:
        return self.choose(node.type, condition, a, b)

    def _shift(self, node: Expr, a: str, count: str) -> str:
        type, (low, high) = node.type, interval(node.operands[1])
        if low >= 0 and high < type.bits:
            return self.binary(node.op, type, a, count)
        zero, last = self.literal(0, type), self.literal(type.bits - 1, type)
        bounds = (self.binary(ops.LESS_EQUAL, type, *pair) for pair in ((zero, count), (count, last)))
        inside = self.let(BOOL, self.binary(ops.AND, BOOL, *bounds))
        shifted = self.binary(node.op, type, a, self.choose(type, inside, count, last))
        return shifted if node.op is ops.SHIFT_RIGHT and type.kind == "i" else self.choose(type, inside, shifted, zero)

    spell_shift_left = spell_shift_right = _shift

    def _divide(self, node: Expr, a: str, b: str) -> str:
        type, wants_quotient = node.type, node.op is ops.FLOOR_DIVIDE
        (least, _), (low, high) = map(interval, node.operands)
        zero, one = self.literal(0, type), self.literal(1, type)

        def step(op: ops.Op, x: str, y: str) -> str:
            return self.binary(op, type, x, y)

        if low == high > 0 and low & (low - 1) == 0:
            if wants_quotient:
                return step(ops.SHIFT_RIGHT, a, self.literal(low.bit_length() - 1, type))
            return step(ops.AND, a, self.literal(low - 1, type))
        # A device that is a CPU traps on a zero divisor, and on the least integer over -1.
        awkward = [(x, self.let(BOOL, step(ops.EQUAL, b, self.literal(x, type)))) for x in (0, -1) if low <= x <= high]
        for _, test in awkward:
            b = self.let(type, self.choose(type, test, one, b))
        quotient = self.let(type, step(ops.DIVIDE, a, b))
        rest = self.let(type, step(ops.SUBTRACT, a, step(ops.MULTIPLY, quotient, b)))
        if least < 0 or low < 0:
            opposed = step(ops.LESS, step(ops.XOR, rest, b), zero)
            overshot = self.let(BOOL, self.binary(ops.AND, BOOL, opposed, step(ops.NOT_EQUAL, rest, zero)))
            quotient = self.choose(type, overshot, step(ops.SUBTRACT, quotient, one), quotient)
            rest = self.choose(type, overshot, step(ops.ADD, rest, b), rest)
        for value, test in awkward:
            quotient = self.choose(type, test, step(ops.SUBTRACT, zero, a) if value else zero, quotient)
        return quotient if wants_quotient else rest

    spell_floor_divide = spell_remainder = _divide

    def convert(self, a: str, source: Type, target: Type) -> str:
        if source is target:
            return a
        if target is BOOL:
            return self.binary(ops.NOT_EQUAL, source, a, self.literal(0, source))
        if source is BOOL:
            return self.choose(target, a, self.literal(1, target), self.literal(0, target))
        if source.is_float and not target.is_float:
            return self._truncate(a, source, target)
        if source.bits > 64:
            return self._from_wide(self.let(source, a), target)
        if target.bits > 64:
            return f"wide_signed({a})" if source.kind == "i" else f"wide_of({a}, 0)"
        return self._cast(a, source, target)

    def _from_wide(self, a: str, target: Type) -> str:
        if not target.is_float:
            return self._cast(f"{a}.low", UNSIGNED[64], target)
        low, high = (self._cast(self._cast(f"{a}.{x}", UNSIGNED[64], INT64), INT64, FLOAT64) for x in ("low", "high"))
        large = f"{high} * {self.literal(2.0**64, FLOAT64)} + (double){a}.low"
        return self._cast(f"(wide_fits({a}) ? {low} : {large})", FLOAT64, target)

    def _truncate(self, a: str, source: Type, target: Type) -> str:
        """Out of range, the result is the least integer, as on x86."""
        middle = INT32 if target.bits < 32 or target is INT32 else INT64

        def bounded(low: float, high: float) -> str:
            least = self.literal(low, source)
            above = self.binary(ops.LESS_EQUAL, source, least, a)
            inside = self.binary(ops.AND, BOOL, above, self.binary(ops.LESS, source, a, self.literal(high, source)))
            return self.choose(source, inside, a, least)

        signed = self.convert(self._cast(bounded(middle.low, -middle.low), source, middle), middle, target)
        if target is not UNSIGNED[64]:
            return signed
        small = self.binary(ops.LESS, source, a, self.literal(2.0**63, source))
        return self.choose(target, small, signed, self._cast(bounded(2.0**63, 2.0**64), source, target))

    def spell_cast(self, node: Expr, a: str) -> str:
        return self.convert(a, node.operands[0].type, node.type)

    spell_exact_cast = spell_cast

    def spell_bitcast(self, node: Expr, a: str) -> str:
        return self.dialect.reinterpret(a, self.type(node.type))

    def spell_byteswap(self, node: Expr, a: str) -> str:
        type = UNSIGNED[node.type.bits]
        bits, result = self.let(type, self.dialect.reinterpret(a, self.type(type))), self.literal(0, type)
        for shift in range(0, type.bits, 8):
            byte = self.binary(ops.SHIFT_RIGHT, type, bits, self.literal(shift, type))
            moved = self.binary(ops.SHIFT_LEFT, type, result, self.literal(8, type))
            byte = self.binary(ops.AND, type, byte, self.literal(255, type))
            result = self.let(type, self.binary(ops.OR, type, moved, byte))
        return self.spell_bitcast(node, result)

    def spell_count_bits(self, node: Expr, a: str) -> str:
        return f"{self.dialect.count_bits}({a})"

    def spell_fits(self, node: Expr, a: str) -> str:
        wide = node.operands[0].type
        half = SIGNED[wide.bits // 2]
        return self.binary(ops.EQUAL, wide, self.convert(self.convert(a, wide, half), half, wide), a)

    def spell_wrap(self, node: Expr, position: str, extent: str) -> str:
        negative = self.binary(ops.LESS, INDEX, position, self.literal(0, INDEX))
        return self.choose(INDEX, negative, self.binary(ops.ADD, INDEX, position, extent), position)

    def spell_within(self, node: Expr, position: str, extent: str) -> str:
        pair = (self._cast(each, INDEX, UNSIGNED[64]) for each in (self.spell_wrap(node, position, extent), extent))
        return self.binary(ops.LESS, UNSIGNED[64], *pair)

    def spell_library(self, node: Expr, *operands: str) -> str:
        """Lane by lane, since PoCL 3.1's `fmod` of a vector can be wrong."""
        name = self.dialect.function(node.value, node.type)
        return self._each_lane(node.type, operands, lambda *lane: f"{name}({', '.join(lane)})")

    def spell_lookup(self, node: Expr, row: str) -> str:
        """Only the low four bits of the row's number count."""
        rows, column = node.value
        entries = [self._scalar(node.type.normalize(each[column]), node.type) for each in rows]
        table = self.text.table((node.value, node.type), self.dialect.type(node.type), entries)
        return self._each_lane(node.type, [row], lambda lane: f"{table}[{lane} & 15]")

    def _each_lane(self, type: Type, operands: Sequence[str], spell: Callable[..., str]) -> str:
        if self.width == 1:
            return spell(*operands)
        lanes = [spell(*(self.dialect.member(each, lane) for each in operands)) for lane in range(self.width)]
        return self.dialect.join(self.type(type), lanes)
