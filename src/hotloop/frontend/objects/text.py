"""Strings and bytes. Their characters are read natively; all else is left to Python."""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.frontend import iteration, numbers
from hotloop.frontend.builder import current
from hotloop.frontend.iteration import Series
from hotloop.frontend.lessons import Level
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import TEXT, Form, Live
from hotloop.frontend.values import Array, Composite, Object, Value, as_index, is_integer, is_static, number
from hotloop.ir import ops
from hotloop.ir.expr import Expr, any_of, cast, constant, make
from hotloop.ir.types import INDEX


@dataclass(slots=True, eq=False)
class Character(Object, Composite):
    code: Expr
    stands_for = str
    layout = None

    @property
    def parts(self) -> tuple[Value, ...]:
        return (number(int, self.code),)

    def merged(self, parts: tuple[Value, ...], originals: Any) -> Value:
        return Character(as_index(parts[0]))

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return chr, self.parts


def _codes(text: str | bytes) -> np.ndarray[Any, Any]:
    if isinstance(text, bytes):
        return np.frombuffer(text, np.uint8)
    return np.frombuffer(text.encode(f"utf-32-{sys.byteorder[0]}e", "surrogatepass"), np.uint32)


def codes_of(text: Value, kind: type) -> Array:
    """Return a string's code points, or the values of bytes. Nothing can write them."""
    form = Form("array", (np.dtype(np.uint8 if kind is bytes else np.uint32), 1), (0,))
    return hosts.call("encode", _codes, [text], (form,), safe=True)  # type: ignore[no-any-return]


def characters(text: Value) -> Series:
    builder, kind = current(), text.stands_for if isinstance(text, Object) else type(text)
    if isinstance(text, Character):
        return iteration.unrolled((text,))
    if isinstance(text, Live):
        codes = codes_of(text, kind) if text.extras is None else text.extras
    else:
        builder.lessons.require(builder.inputs.strings.get(id(text), ()), Level.LIVE)
        with builder.at_start():
            codes = codes_of(text, kind)

    def item(position: Expr) -> Value:
        code = cast(codes.read([position])[0], INDEX)
        return Character(code) if kind is str else number(int, code)

    return Series(codes.shape[0], item, kind)


def iterate(text: Value) -> Series:
    """A short string that is written in the source is unrolled, so that each character is known."""
    is_literal = isinstance(text, str | bytes) and id(text) not in current().inputs.strings
    return iteration.unrolled(text) if is_literal and len(text) <= iteration.SHORT else characters(text)


def _code(value: Value) -> Expr | None:
    if isinstance(value, str) and len(value) == 1:
        return constant(ord(value))
    return value.code if isinstance(value, Character) else None


def operate(function: Callable[..., Any], first: Value, second: Value = None, /) -> Value:
    """Return the result of an operator or built-in function, or NotImplemented to leave it to Python."""
    a, b = _code(first), _code(second)
    is_native = not isinstance(first, Live) or first.extras is not None
    if function in numbers.COMPARISONS and a is not None and b is not None:
        return number(bool, numbers.COMPARISONS[function](a, b))
    if function in (operator.eq, operator.ne) and any(
        isinstance(x, Character) and is_static(y) for x, y in ((first, second), (second, first))
    ):
        return function is operator.ne
    if function is operator.contains and isinstance(first, str) and b is not None and len(first) <= iteration.SHORT:
        return number(bool, any_of(b.equals(ord(each)) for each in first))
    if function is ord and a is not None:
        return number(int, a)
    if function is len and is_native:
        return number(int, characters(first).count)
    if function is operator.getitem and is_native and is_integer(second):
        series, position = characters(first), as_index(second)
        current().check(make(ops.WITHIN, position, series.count), IndexError, "index out of range")
        return series.item(make(ops.WRAP, position, series.count))
    return NotImplemented


def make_character(code: Value, /) -> Value:
    current().check((as_index(code) >= 0) & (as_index(code) <= sys.maxunicode), ValueError, "chr() arg not in range")
    return Character(as_index(code))


def _joined(*pieces: Any) -> str:
    values = zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    return "".join([format(convert(value) if convert else value, spec) for value, convert, spec in values])


def formatted(pieces: list[tuple[Value, Callable[[Any], str] | None, Value]]) -> Value:
    """Return an f-string, from each of its values with a conversion and a format."""
    flat = [each for piece in pieces for each in piece]
    if is_static(flat):
        try:
            return _joined(*flat)
        except (TypeError, ValueError) as error:
            current().fail(error)
    return hosts.call("f-string", _joined, flat, TEXT)
