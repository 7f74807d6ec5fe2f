"""LLVM's spelling of each op, for scalars and vectors alike."""

from collections.abc import Callable, Sequence
from typing import Any

from hotloop.backends.llvm.abi import Context, Service, saving_registers
from hotloop.backends.llvm.text import LIKELY, UNLIKELY, Code, literal, suffix, type_text, vector_text
from hotloop.ir import ops
from hotloop.ir.expr import Expr
from hotloop.ir.schedule import Machine
from hotloop.ir.symbolic import interval
from hotloop.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, SIGNED, UNSIGNED, Type

# For floats, and for integers.
_INSTRUCTIONS = {
    ops.ADD: ("fadd", "add"), ops.SUBTRACT: ("fsub", "sub"), ops.MULTIPLY: ("fmul", "mul"), ops.DIVIDE: ("fdiv", ""),
    ops.AND: ("", "and"), ops.OR: ("", "or"), ops.XOR: ("", "xor"),
}  # fmt: skip
# For floats, signed integers and unsigned ones.
_PREDICATES = {
    ops.LESS: ("olt", "slt", "ult"), ops.LESS_EQUAL: ("ole", "sle", "ule"), ops.EQUAL: ("oeq", "eq", "eq"),
    ops.NOT_EQUAL: ("une", "ne", "ne"),
}  # fmt: skip
_INTRINSICS = {
    ops.FMA: "fma", ops.SQRT: "sqrt", ops.FLOOR: "floor", ops.CEIL: "ceil", ops.TRUNC: "trunc", ops.RINT: "rint",
    ops.COPYSIGN: "copysign",
}  # fmt: skip

_LARGEST_EXACT = 2**53


class Speller:
    """Emits ops on values of one width. A method with an op's name spells that op."""

    def __init__(self, code: Code, machine: Machine, width: int) -> None:
        self.code, self.machine, self.width = code, machine, width

    def text(self, type: Type) -> str:
        return type_text(type, self.width)

    def literal(self, value: float, type: Type) -> str:
        return literal(value, type, self.width)

    def binary(self, name: str, type: Type, a: str, b: str) -> str:
        return self.code.value(f"{name} {self.text(type)} {a}, {b}")

    def intrinsic(self, name: str, type: Type, *operands: str) -> str:
        text = self.text(type)
        return self.code.call(text, f"llvm.{name}.{suffix(type, self.width)}", *(f"{text} {each}" for each in operands))

    def choose(self, type: Type, condition: str, a: str, b: str, weights: str = "") -> str:
        text = self.text(type)
        return self.code.value(f"select {self.text(BOOL)} {condition}, {text} {a}, {text} {b}{weights}")

    def apply(self, op: ops.Op, type: Type, *operands: str) -> str:
        """Spell an op that needs to know only the type of its operands."""
        if op in _INSTRUCTIONS:
            result = operands[0]
            for operand in operands[1:]:
                result = self.binary(_INSTRUCTIONS[op][not type.is_float], type, result, operand)
            return result
        if op in _PREDICATES:
            predicate = _PREDICATES[op]["fi".find(type.kind)]
            return self.binary(f"{'f' if type.is_float else 'i'}cmp {predicate}", type, *operands)
        if op in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[op], type, *operands)
        a, b = operands
        low = op in (ops.MINIMUM, ops.SMALLER)
        if not type.is_float:
            return self.intrinsic(f"{'s' if type.kind == 'i' else 'u'}{'min' if low else 'max'}", type, a, b)
        first, second = (a, b) if op in (ops.MINIMUM, ops.MAXIMUM) else (b, a)
        result = self.choose(type, self.binary(f"fcmp {'olt' if low else 'ogt'}", type, first, second), first, second)
        return result if first is b else self.choose(type, self.binary("fcmp ord", type, a, a), result, a)

    def node(self, node: Expr, operands: Sequence[str]) -> str:
        special: Callable[..., str] | None = getattr(self, f"spell_{node.op.name}", None)
        if node.op in (ops.MINIMUM, ops.MAXIMUM) and node.operands[1].is_constant and node.operands[1].value:
            # Against a constant that is neither zero nor NaN, one instruction does.
            if node.operands[1].value == node.operands[1].value:
                return self.apply(ops.SMALLER if node.op is ops.MINIMUM else ops.LARGER, node.type, *operands)
        return special(node, *operands) if special else self.apply(node.op, node.operands[-1].type, *operands)

    def spell_sum(self, node: Expr, *operands: str) -> str:
        weights, offset = node.value
        type, result = node.type, None
        for weight, operand in zip(weights, operands, strict=True):
            if weight == -1 and result:
                result = self.binary("sub", type, result, operand)
                continue
            term = (
                operand
                if weight == 1
                else self.binary("mul", type, operand, self.literal(type.normalize(weight), type))
            )
            result = self.binary("add", type, result, term) if result else term
        last = self.literal(type.normalize(offset), type)
        return last if result is None else self.binary("add", type, result, last) if offset else result

    def spell_rounded(self, node: Expr, a: str) -> str:
        return a

    def spell_shift_lanes(self, node: Expr, old: str, new: str) -> str:
        first, bits = self.width - node.value, UNSIGNED[node.type.bits]
        old, new = (self.reinterpret(each, node.type, bits) for each in (old, new))
        moved = self.code.shuffle(self.text(bits), old, new, list(range(first, first + self.width)))
        return self.reinterpret(moved, bits, node.type)

    def spell_negate(self, node: Expr, a: str) -> str:
        if node.type.is_float:
            return self.code.value(f"fneg {self.text(node.type)} {a}")
        return self.binary("sub", node.type, self.literal(0, node.type), a)

    def spell_absolute(self, node: Expr, a: str) -> str:
        if node.type.is_float:
            return self.intrinsic("fabs", node.type, a)
        return self.intrinsic("smax", node.type, a, self.spell_negate(node, a))

    def spell_not(self, node: Expr, a: str) -> str:
        return self.binary("xor", node.type, a, self.literal(-1, node.type))

    def spell_select(self, node: Expr, condition: str, a: str, b: str) -> str:
        return self.choose(node.type, condition, a, b)

    def _shift(self, name: str, node: Expr, a: str, count: str) -> str:
        type, (low, high) = node.type, interval(node.operands[1])
        if low >= 0 and high < type.bits:
            return self.binary(name, type, a, count)
        last = self.literal(type.bits - 1, type)
        shifted = self.binary(name, type, a, self.intrinsic("umin", type, count, last))
        return (
            shifted
            if name == "ashr"
            else self.choose(type, self.binary("icmp ule", type, count, last), shifted, self.literal(0, type))
        )

    def spell_shift_left(self, node: Expr, a: str, count: str) -> str:
        return self._shift("shl", node, a, count)

    def spell_shift_right(self, node: Expr, a: str, count: str) -> str:
        return self._shift("ashr" if node.type.kind == "i" else "lshr", node, a, count)

    def _divide(self, node: Expr, a: str, b: str) -> str:
        type, wants_quotient = node.type, node.op is ops.FLOOR_DIVIDE
        (least, most), (low, high) = map(interval, node.operands)
        zero, one = self.literal(0, type), self.literal(1, type)
        if low == high > 0 and low & (low - 1) == 0:
            if wants_quotient:
                return self.binary(
                    "ashr" if type.kind == "i" else "lshr", type, a, self.literal(low.bit_length() - 1, type)
                )
            return self.binary("and", type, a, self.literal(low - 1, type))
        if low == high > 0:
            # For a negative a, a // b is ~(~a // b).
            sign = self.binary("ashr", type, a, self.literal(type.bits - 1, type)) if least < 0 else zero
            size = self.binary("xor", type, a, sign)
            quotient = self.binary("xor", type, self._unsigned_quotient(size, low, type, most < 2**63), sign)
            return quotient if wants_quotient else self.binary("sub", type, a, self.binary("mul", type, quotient, b))
        # The hardware traps on a zero divisor, and on the least integer over -1.
        awkward = [
            (value, self.binary("icmp eq", type, b, self.literal(value, type)))
            for value in (0, -1)
            if low <= value <= high
        ]
        for _, test in awkward:
            b = self.choose(type, test, one, b)
        signed = least < 0 or low < 0
        quotient = self._wide_quotient(a, b) if type.bits > 64 else self._quotient(node, a, b, signed=signed)
        rest = self.binary("sub", type, a, self.binary("mul", type, quotient, b))
        if signed:
            opposed = self.binary("icmp slt", type, self.binary("xor", type, rest, b), zero)
            overshot = self.binary("and", BOOL, opposed, self.binary("icmp ne", type, rest, zero))
            quotient = self.choose(type, overshot, self.binary("sub", type, quotient, one), quotient)
            rest = self.choose(type, overshot, self.binary("add", type, rest, b), rest)
        for value, test in awkward:
            quotient = self.choose(type, test, self.binary("sub", type, zero, a) if value else zero, quotient)
        return quotient if wants_quotient else rest

    spell_floor_divide = spell_remainder = _divide

    def _quotient(self, node: Expr, a: str, b: str, *, signed: bool) -> str:
        """Vectors divide only floats. Truncated, their quotient is exact for integers that they hold exactly."""
        code, type = self.code, node.type

        def lane_by_lane() -> str:
            return self.binary("sdiv" if signed else "udiv", type, a, b)

        def as_floats() -> str:
            kind, whole = (FLOAT32, INT32) if type.bits <= 16 else (FLOAT64, INT32 if type is INT32 else INT64)
            x, y = (self.convert(self.convert(each, type, whole), whole, kind) for each in (a, b))
            return self.convert(self.convert(self.binary("fdiv", kind, x, y), kind, whole), whole, type)

        if self.width == 1 or not self.machine.divides(type):
            return lane_by_lane()
        if all(abs(end) <= _LARGEST_EXACT for each in node.operands for end in interval(each)):
            return as_floats()
        middle = self.literal(_LARGEST_EXACT // 2 * signed, type)
        both = self.binary("or", type, *(self.binary("add", type, each, middle) for each in (a, b)))
        large = self.binary("icmp uge", type, both, self.literal(_LARGEST_EXACT, type))
        bits, slot = code.value(f"bitcast {self.text(BOOL)} {large} to i{self.width}"), code.slot(self.text(type), 64)
        code.either(
            code.value(f"icmp eq i{self.width} {bits}, 0"),
            lambda: code.store(self.text(type), as_floats(), slot),
            lambda: code.store(self.text(type), lane_by_lane(), slot),
            LIKELY,
        )
        return code.load(self.text(type), slot)

    def _unsigned_quotient(self, a: str, divisor: int, type: Type, is_small: bool) -> str:
        """Divide by a constant that is no power of two. LLVM does that well only for some types."""
        code, b = self.code, self.literal(divisor, type)

        def step(name: str, x: str, y: str | int) -> str:
            return self.binary(name, type, x, y if isinstance(y, str) else self.literal(y, type))

        if type.bits > 64 and self.width == 1 and divisor < 2**64:
            slot, low = code.slot("i128"), self.convert(a, type, UNSIGNED[64])
            code.either(
                step("icmp ult", a, 2**64),
                lambda: code.store(
                    "i128", self.convert(code.value(f"udiv i64 {low}, {divisor}"), UNSIGNED[64], type), slot
                ),
                lambda: code.store("i128", self._wide_quotient(a, b), slot),
                LIKELY,
            )
            return code.load("i128", slot)
        if type.bits > 64:
            return self._wide_quotient(a, b)
        if type.bits < 64 or self.width == 1:
            return step("udiv", a, b)
        # Granlund and Montgomery's multiplier. Vectors multiply only halves, so the high word is pieced together.
        shift, half = divisor.bit_length(), 2**32 - 1
        # For a dividend under 2 ** 63, the whole of it fits in a word.
        upper, lower = divmod((2**shift << 63 if is_small else (2**shift - divisor) << 64) // divisor + 1, 2**32)
        top, bottom = step("lshr", a, 32), step("and", a, half)
        first = step("add", step("mul", top, lower), step("lshr", step("mul", bottom, lower), 32))
        second = step("add", step("mul", bottom, upper), step("and", first, half))
        high = step("add", step("add", step("mul", top, upper), step("lshr", first, 32)), step("lshr", second, 32))
        return step("lshr", high if is_small else step("add", high, step("lshr", step("sub", a, high), 1)), shift - 1)

    def _wide_quotient(self, a: str, b: str) -> str:
        function = self.code.module.once(
            "divide128",
            lambda: _define_wide_division(Code(self.code.module, "divide128", "i128", "i128 %a, i128 %b", "internal")),
        )
        if self.width == 1:
            return self.code.call("i128", function, f"i128 {a}", f"i128 {b}")
        vector, result = vector_text("i128", self.width), "poison"
        for lane in range(self.width):
            pair = (f"i128 {self.code.value(f'extractelement {vector} {each}, i32 {lane}')}" for each in (a, b))
            result = self.code.value(
                f"insertelement {vector} {result}, i128 {self.code.call('i128', function, *pair)}, i32 {lane}"
            )
        return result

    def convert(self, a: str, source: Type, target: Type) -> str:
        if target is BOOL:
            return self.apply(ops.NOT_EQUAL, source, a, self.literal(0, source))
        if source.is_float and not target.is_float:
            return self._truncate(a, source, target)
        if target.is_float and source.bits > 64:
            return self._wide_to_float(a, source, target)
        if source.is_float == target.is_float and source.bits == target.bits:
            return a
        if source.is_float:
            name = "fpext" if source.bits < target.bits else "fptrunc"
        elif target.is_float:
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = "trunc" if source.bits > target.bits else "sext" if source.kind == "i" else "zext"
        return self.code.value(f"{name} {self.text(source)} {a} to {self.text(target)}")

    def _truncate(self, a: str, source: Type, target: Type) -> str:
        """Convert as NumPy's C casts do. Out of range the value is the hardware's; `freeze` keeps it one value."""
        middle = SIGNED[32] if target.bits < 32 or target is SIGNED[32] else INT64

        def through(name: str) -> str:
            raw = self.code.value(f"{name} {self.text(source)} {a} to {self.text(middle)}")
            return self.code.value(f"freeze {self.text(middle)} {raw}")

        if target is UNSIGNED[64]:
            return self.choose(
                middle,
                self.binary("fcmp olt", source, a, self.literal(2.0**63, source)),
                through("fptosi"),
                through("fptoui"),
            )
        return self.convert(through("fptosi"), middle, target)

    def _wide_to_float(self, a: str, source: Type, target: Type) -> str:
        low = self.convert(a, source, INT64)
        high = self.convert(self.binary("ashr", source, a, self.literal(64, source)), source, INT64)
        scaled = self.binary("fmul", FLOAT64, self.convert(high, INT64, FLOAT64), self.literal(2.0**64, FLOAT64))
        large = self.binary("fadd", FLOAT64, scaled, self.convert(low, UNSIGNED[64], FLOAT64))
        fits = self.binary("icmp eq", source, self.convert(low, INT64, source), a)
        return self.convert(self.choose(FLOAT64, fits, self.convert(low, INT64, FLOAT64), large), FLOAT64, target)

    def spell_cast(self, node: Expr, a: str) -> str:
        return self.convert(a, node.operands[0].type, node.type)

    spell_exact_cast = spell_cast

    def reinterpret(self, a: str, source: Type, target: Type) -> str:
        return self.code.value(f"bitcast {self.text(source)} {a} to {self.text(target)}")

    def spell_bitcast(self, node: Expr, a: str) -> str:
        return self.reinterpret(a, node.operands[0].type, node.type)

    def spell_byteswap(self, node: Expr, a: str) -> str:
        bits = UNSIGNED[node.type.bits]
        return self.reinterpret(self.intrinsic("bswap", bits, self.reinterpret(a, node.type, bits)), bits, node.type)

    def spell_count_bits(self, node: Expr, a: str) -> str:
        return self.intrinsic("ctpop", node.type, a)

    def spell_fits(self, node: Expr, a: str) -> str:
        wide = node.operands[0].type
        half = SIGNED[wide.bits // 2]
        return self.binary("icmp eq", wide, self.convert(self.convert(a, wide, half), half, wide), a)

    def spell_wrap(self, node: Expr, position: str, extent: str) -> str:
        negative = self.binary("icmp slt", INT64, position, self.literal(0, INT64))
        wrapped = self.binary("add", INT64, position, extent)
        # A negative index is rare, and with these odds LLVM makes a jump of it.
        return self.choose(INT64, negative, wrapped, position + UNLIKELY * (self.width == 1))

    def spell_within(self, node: Expr, position: str, extent: str) -> str:
        wrapped = position if interval(node.operands[0])[0] >= 0 else self.spell_wrap(node, position, extent)
        return self.binary("icmp ult", INT64, wrapped, extent)

    def service(self, service: Service) -> str:
        return self.code.load("ptr", self.code.load("ptr", "%context", 8 * Context.SERVICES), 8 * service)

    def call_rarely(self, service: Service, *arguments: str) -> None:
        convention, attribute = saving_registers(self.machine)
        self.code.do(f"call {convention} void {self.service(service)}({', '.join(arguments)}) {attribute}")

    def spell_library(self, node: Expr, *operands: str) -> str:
        code, vector = self.code, self.text(FLOAT64)
        slots = [code.slot(vector, 64) for _ in operands]
        for slot, operand in zip(slots, operands, strict=True):
            code.store(vector, operand, slot)

        function = code.module.once(node.value, lambda: f"declare double @{node.value}(double, double)")
        self.call_rarely(
            Service.EACH_LANE, f"ptr {function}", f"i64 {8 * self.width}", f"ptr {slots[0]}", f"ptr {slots[-1]}"
        )
        return code.load(vector, slots[0])

    def in_registers(self, type: Type, operands: Sequence[tuple[Type, str]], spell: Callable[..., str]) -> str:
        """Apply an instruction that exists only for whole registers, of 16 to 64 bytes, to values of any width."""
        code, width = self.code, self.width
        native = min(max(width, 16 // type.size), 64 // type.size)
        if native == width:
            return spell(native, *(value for _, value in operands))
        pieces = []
        for start in range(0, width, native):
            picks = [lane if lane < width else -1 for lane in range(start, start + native)]
            parts = [
                code.value(f"insertelement {type_text(kind, native)} zeroinitializer, {type_text(kind)} {value}, i32 0")
                if width == 1
                else code.shuffle(self.text(kind), value, "poison", picks)
                for kind, value in operands
            ]
            pieces.append(spell(native, *parts))
        if width == 1:
            return code.value(f"extractelement {type_text(type, native)} {pieces[0]}, i32 0")
        if width < native:
            return code.shuffle(type_text(type, native), pieces[0], "poison", list(range(width)))
        return concatenate(code, type_text(type), pieces, native)

    def _avx512(self, name: str, type: Type, *operands: str) -> str:
        def spell(native: int, *parts: str) -> str:
            vector, bits = type_text(type, native), native * type.bits
            rounding = ["i32 4"] * (name == "mask.scalef" and bits == 512)
            arguments = [
                *(f"{vector} {each}" for each in (*parts, "zeroinitializer")),
                f"i{max(native, 8)} -1",
                *rounding,
            ]
            return self.code.call(
                vector, f"llvm.x86.avx512.{name}.p{'d' if type.bits == 64 else 's'}.{bits}", *arguments
            )

        return self.in_registers(type, [(type, each) for each in operands], spell)

    def spell_scale(self, node: Expr, a: str, exponent: str) -> str:
        return self._avx512("mask.scalef", node.type, a, exponent)

    def spell_rsqrt_estimate(self, node: Expr, a: str) -> str:
        return self._avx512("rsqrt14", node.type, a)


def concatenate(code: Code, scalar: str, pieces: Sequence[str], width: int) -> str:
    """Join a power of two of vectors, each `width` wide, into one."""
    while len(pieces) > 1:
        pairs: Any = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [code.shuffle(f"<{width} x {scalar}>", a, b, list(range(2 * width))) for a, b in pairs]
        width *= 2
    return pieces[0]


def _define_wide_division(code: Code) -> str:
    narrow = [code.value(f"trunc i128 %{name} to i63") for name in "ab"]
    again = [code.value(f"sext i63 {each} to i128") for each in narrow]
    fits = [code.value(f"icmp eq i128 {each}, %{name}") for each, name in zip(again, "ab", strict=True)]
    with code.when(code.value(f"and i1 {fits[0]}, {fits[1]}"), LIKELY):
        a, b = (code.value(f"sext i63 {each} to i64") for each in narrow)
        quotient = code.value(f"sdiv i64 {a}, {b}")
        code.leave(f"ret i128 {code.value(f'sext i64 {quotient} to i128')}")
    # At 128 bits LLVM would call a compiler helper that does not link. Any wider, and it writes the loop itself.
    a, b = (code.value(f"sext i128 %{name} to i129") for name in "ab")
    quotient = code.value(f"sdiv i129 {a}, {b}")
    code.do(f"ret i128 {code.value(f'trunc i129 {quotient} to i128')}")
    return code.finish()
