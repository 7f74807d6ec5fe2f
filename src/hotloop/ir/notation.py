"""Names, numbers and operations as LaTeX, with no more parentheses than a reader needs."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import Expr
from hotloop.ir.types import BOOL

_GREEK = {
    "alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu", "nu", "xi",
    "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega", "varepsilon", "vartheta", "varphi", "hbar",
    "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega",
}  # fmt: skip
_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_ESCAPES |= {character: f"\\{character}" for character in "#$%&_{}"}


class Level(IntEnum):
    """How tightly a text holds together."""

    CASES, OR, AND, RELATION, SUM, SERIES, PRODUCT, POWER, NUMBER, ATOM = range(10)


class Factor(NamedTuple):
    text: str
    level: Level

    def at(self, level: Level) -> str:
        return self.text if self.level >= level else rf"\left({self.text}\right)"


class Formula(NamedTuple):
    """A signed quotient of products, most often of a single factor. A choice also has its `cases`."""

    above: tuple[Factor, ...]
    below: tuple[Factor, ...] = ()
    is_negative: bool = False
    cases: tuple[str, ...] = ()

    def __neg__(self) -> "Formula":
        return Formula(self.above, self.below, not self.is_negative)

    def times(self, other: "Formula") -> "Formula":
        return Formula(self.above + other.above, self.below + other.below, self.is_negative != other.is_negative)

    def over(self, other: "Formula") -> "Formula":
        return self.times(Formula(other.below, other.above, other.is_negative))

    @property
    def whole(self) -> Factor:
        factors = self.above
        if self.below:
            series = tuple(each for each in self.above if each.level is Level.SERIES)
            above = _product([each for each in self.above if each not in series])
            factors = (Factor(rf"\frac{{{above.text}}}{{{_product(self.below).text}}}", Level.POWER), *series)
        size = _product(factors)
        return Factor(f"-{size.at(Level.SERIES)}", Level.SUM) if self.is_negative else size

    @property
    def text(self) -> str:
        return self.whole.text

    def at(self, level: Level) -> str:
        return self.whole.at(level)


def formula(text: str, level: Level = Level.ATOM) -> Formula:
    return Formula((Factor(text, level),))


def _place(factor: Factor) -> tuple[bool, ...]:
    """Numbers come first, then names, and a series last, where it needs no parentheses."""
    text = factor.at(Level.SERIES)
    return factor.level is Level.SERIES, not text[0].isdigit(), text != r"\pi", r"\left(" in text


def _product(factors: Sequence[Factor]) -> Factor:
    powers = [
        each if count == 1 else Factor(f"{each.at(Level.NUMBER)}^{{{count}}}", Level.POWER)
        for each, count in Counter(factors).items()
    ]
    if len(powers) < 2:
        return powers[0] if powers else Factor("1", Level.NUMBER)
    powers.sort(key=_place)
    ends_open = powers[-1].level is Level.SERIES
    texts = [each.at(Level.PRODUCT) for each in powers[:-1]] + [powers[-1].at(Level.SERIES)]
    text = texts[0] + "".join((r" \cdot " if each[0].isdigit() else r" \, ") + each for each in texts[1:])
    return Factor(text, Level.SERIES if ends_open else Level.PRODUCT)


def words(text: str) -> str:
    """Return any string as text, never as markup."""
    escaped = (_ESCAPES.get(each, each) if each.isprintable() else " " for each in text)
    return rf"\text{{{''.join(escaped)}}}"


def _letter(character: str) -> str:
    match unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split():
        case ["GREEK", case, "LETTER", name] if (name := name.lower() if case == "SMALL" else name.title()) in _GREEK:
            return f"\\{name}"
    return character if character.isascii() else words(character)


def word(name: str) -> str:
    """Return a name as one symbol."""
    if name in _GREEK:
        return f"\\{name}"
    if not name.isalnum():
        return words(name)
    if len(name) == 1 or re.fullmatch("[0-9]+", name):
        return _letter(name[0]) + name[1:]
    return rf"\mathrm{{{''.join(each if each.isascii() else f'{{{_letter(each)}}}' for each in name)}}}"


class Symbol(NamedTuple):
    """`labels` are subscripts that come before any index. `around` holds the whole between its two parts."""

    stem: str
    labels: tuple[str, ...] = ()
    around: tuple[str, str] = ("", "")

    @classmethod
    def named(cls, name: str) -> "Symbol":
        """`omega_p` and `x0` have subscripts, and `lambda_` is a letter."""
        stem, *labels = name.removesuffix("_").split("_")
        if not all(each.isalnum() for each in (stem, *labels)):
            return cls(words(name))
        if numbered := re.fullmatch("([^0-9]+)([0-9]+)", stem):
            stem, labels = numbered[1], [numbered[2], *labels]
        return cls(word(stem), tuple(map(word, labels)))

    def at(self, *indices: str, step: str = "") -> Formula:
        lower = ",".join((*self.labels, *indices))
        text = self.stem + f"_{{{lower}}}" * bool(lower) + f"^{{({step})}}" * bool(step)
        return formula(text.join(self.around), Level.POWER if step or any(self.around) else Level.ATOM)


def number(node: Expr) -> Formula:
    value = node.value
    if node.type is BOOL:
        return formula(word(str(value).lower()))
    if value != value:
        return formula(word("NaN"))
    size = abs(value)
    if size == 1:
        result = Formula(())
    elif size in (0.5, 0.25, 0.125):
        # A division by a power of two has become a multiplication.
        result = Formula((), (Factor(str(round(1 / size)), Level.NUMBER),))
    elif size == math.inf:
        result = formula(r"\infty")
    elif node.type.is_float and (turns := size / node.like(math.pi).value) in (0.25, 0.5, 1, 2, 4):
        result = number(node.like(turns)).times(formula(r"\pi"))
    else:
        digits, _, exponent = str(node.type.dtype.type(size) if node.type.is_float else size).partition("e")
        digits = digits.removesuffix(".0")
        scale = rf"{digits} \times " * (digits != "1")
        result = formula(f"{scale}10^{{{int(exponent)}}}", Level.POWER) if exponent else formula(digits, Level.NUMBER)
    return -result if value < 0 else result


def added(terms: Iterable[Formula]) -> Formula:
    first, *others = terms
    if first.is_negative and len(others) == 1 and not others[0].is_negative:
        first, others = others[0], [first]
    text = first.at(Level.SUM)
    for term in others:
        part = f"- {(-term).at(Level.SERIES)}" if term.is_negative else f"+ {term.at(Level.SUM)}"
        text += " " + part.replace("+ -", "- ", part.startswith("+ -"))
    return formula(text, Level.SUM) if others else first


def applied(name: str, *operands: Formula) -> Formula:
    return formula(rf"{name}\left({', '.join(each.text for each in operands)}\right)", Level.PRODUCT)


def choice(condition: Formula, a: Formula, b: Formula) -> Formula:
    cases = (rf"{a.text} & \text{{if }} {condition.text}", *(b.cases or [rf"{b.text} & \text{{otherwise}}"]))
    text = r" \\ ".join(cases)
    return formula(rf"\begin{{cases}} {text} \end{{cases}}", Level.CASES)._replace(cases=cases)


def _power(base: Formula, exponent: Formula) -> Formula:
    return formula(f"{base.at(Level.NUMBER)}^{{{exponent.text}}}", Level.POWER)


def _fixed_power(base: Formula, exponent: float) -> Formula:
    if exponent < 0:
        return Formula(()).over(_fixed_power(base, -exponent))
    if exponent == 0.5:
        return formula(rf"\sqrt{{{base.text}}}", Level.POWER)
    return _power(base, formula(f"{2 * exponent:g}/2" if exponent % 1 else f"{exponent:g}"))


_RELATIONS = {ops.LESS: "<", ops.LESS_EQUAL: r"\le", ops.EQUAL: "=", ops.NOT_EQUAL: r"\ne"}
_REVERSED = {ops.LESS: ">", ops.LESS_EQUAL: r"\ge"}
_LOGIC = {ops.AND: (r"\land", Level.AND), ops.OR: (r"\lor", Level.OR)}
_BRACKETS = {
    ops.ABSOLUTE: (r"\left|", r"\right|"), ops.FLOOR: (r"\left\lfloor ", r"\right\rfloor"),
    ops.CEIL: (r"\left\lceil ", r"\right\rceil"),
}  # fmt: skip
_BUILT_IN = (
    ops.EXP, ops.SIN, ops.COS, ops.TAN, ops.ARCSIN, ops.ARCCOS, ops.ARCTAN, ops.SINH, ops.COSH, ops.TANH,
)  # fmt: skip
FUNCTIONS = {
    **{op: f"\\{op.name}" for op in _BUILT_IN},
    **{op: "_".join(op.name.upper()) for op in (ops.J0, ops.J1, ops.Y0, ops.Y1, ops.I0, ops.I1, ops.K0, ops.K1)},
    ops.LOG: r"\ln", ops.LOG2: r"\log_2", ops.LOG10: r"\log_{10}", ops.GAMMA: r"\Gamma", ops.GAMMALN: r"\ln\Gamma",
    ops.MINIMUM: r"\min", ops.SMALLER: r"\min", ops.MAXIMUM: r"\max", ops.LARGER: r"\max",
}  # fmt: skip


def operator_name(name: str) -> str:
    return rf"\operatorname{{{name}}}" if name.isascii() and name.isalnum() else words(name)


def spell(node: Expr, operands: Sequence[Formula]) -> Formula:
    """Return the formula of a node that is not a variable."""
    op, one = node.op, Formula(())
    match op, operands:
        case ops.CONSTANT, _:
            return number(node)
        case ops.SUM, _:
            weights, offset = node.value
            terms = [number(node.like(weight)).times(x) for weight, x in zip(weights, operands, strict=True)]
            return added(
                sorted(terms + [number(node.like(offset))] * bool(offset), key=lambda x: x.is_negative) or [one]
            )
        case ops.ADD | ops.SUBTRACT, [a, b]:
            if op is ops.ADD and node.operands[0] is node.operands[1]:
                return number(node.like(2)).times(a)
            return added((a, b if op is ops.ADD else -b))
        case ops.MULTIPLY, [a, *others]:
            for other in others:
                a = a.times(other)
            return a
        case ops.DIVIDE, [a, b]:
            return a.over(b)
        case ops.NEGATE, [a]:
            return -a
        case ops.FMA, [a, b, c]:
            return added((a.times(b), c))
        case ops.SQRT | ops.FIXED_POWER, [a]:
            return _fixed_power(a, node.value or 0.5)
        case ops.CBRT, [a]:
            return formula(rf"\sqrt[3]{{{a.text}}}", Level.POWER)
        case ops.HYPOT, [a, b]:
            return _fixed_power(added((a.times(a), b.times(b))), 0.5)
        case ops.POWER, [a, b]:
            return _power(a, b)
        case ops.EXP2, [a]:
            return _power(number(node.like(2)), a)
        case ops.EXPM1, [a]:
            return added((applied(r"\exp", a), -one))
        case ops.LOG1P, [a]:
            return applied(r"\ln", added((one, a)))
        case ops.POLYGAMMA, [a]:
            return applied(rf"\operatorname{{polygamma}}_{{{node.value}}}", a)
        case ops.FLOOR_DIVIDE, [a, b]:
            return formula(a.over(b).text.join(_BRACKETS[ops.FLOOR]))
        case ops.REMAINDER, [a, b]:
            return formula(rf"{a.at(Level.POWER)} \bmod {b.at(Level.POWER)}", Level.RELATION)
        case ops.SELECT | ops.RARE, [condition, a, b]:
            return choice(condition, a, b)
        case ops.CAST | ops.EXACT_CAST | ops.ROUNDED | ops.WRAP, [a, *_]:
            return _converted(node, a)
        case _, [a] if op in _BRACKETS:
            return formula(a.text.join(_BRACKETS[op]))
        case _, [a, b] if op in _RELATIONS:
            sign = _RELATIONS[op]
            if node.operands[0].is_constant:
                a, b, sign = b, a, _REVERSED.get(op, sign)
            return formula(f"{a.at(Level.SUM)} {sign} {b.at(Level.SUM)}", Level.RELATION)
        case _, [a, b] if op in _LOGIC and node.type is BOOL:
            sign, level = _LOGIC[op]
            return formula(f"{a.at(level)} {sign} {b.at(level)}", level)
        case ops.NOT, [a] if node.type is BOOL:
            return formula(rf"\lnot {a.at(Level.PRODUCT)}", Level.RELATION)
    return applied(FUNCTIONS.get(op) or operator_name(op.name), *operands)


def _converted(node: Expr, operand: Formula) -> Formula:
    """Only a conversion that changes a real number shows. A negative index counts from the end, as in Python."""
    source, target = node.operands[0].type, node.type
    if source is BOOL:
        return formula(rf"\left[{operand.text}\right]")
    is_same = target.is_float or target.holds(source) or node.op is ops.EXACT_CAST
    return operand if is_same else applied(operator_name("trunc" if source.is_float else target.name), operand)
