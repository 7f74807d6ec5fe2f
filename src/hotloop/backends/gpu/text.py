"""A kernel's C, as it is being written."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager

from hotloop.backends.gpu.dialects import Dialect
from hotloop.ir.types import INT64, UNSIGNED

# Python's ints have 128 bits inside an expression, and OpenCL has no such type.
_WIDE = """\
typedef struct { WORD low, high; } wide;
HELPER wide wide_of(WORD low, WORD high) { wide a; a.low = low; a.high = high; return a; }
HELPER wide wide_signed(LONG a) { return wide_of((WORD)a, (WORD)(a >> 63)); }
HELPER bool wide_fits(wide a) { return (LONG)a.high == (LONG)a.low >> 63; }
HELPER bool wide_equal(wide a, wide b) { return a.low == b.low && a.high == b.high; }
HELPER bool wide_not_equal(wide a, wide b) { return !wide_equal(a, b); }
HELPER bool wide_less(wide a, wide b) { return a.high == b.high ? a.low < b.low : (LONG)a.high < (LONG)b.high; }
HELPER bool wide_less_equal(wide a, wide b) { return !wide_less(b, a); }
HELPER wide wide_and(wide a, wide b) { return wide_of(a.low & b.low, a.high & b.high); }
HELPER wide wide_or(wide a, wide b) { return wide_of(a.low | b.low, a.high | b.high); }
HELPER wide wide_xor(wide a, wide b) { return wide_of(a.low ^ b.low, a.high ^ b.high); }
HELPER wide wide_add(wide a, wide b) { return wide_of(a.low + b.low, a.high + b.high + (a.low + b.low < a.low)); }
HELPER wide wide_subtract(wide a, wide b) { return wide_of(a.low - b.low, a.high - b.high - (a.low < b.low)); }
HELPER wide wide_multiply(wide a, wide b) {
  return wide_of(a.low * b.low, MULTIPLY_HIGH(a.low, b.low) + a.low * b.high + a.high * b.low);
}
HELPER wide wide_shift_left(wide a, wide count) {
  int n = (int)count.low;
  return n >= 64 ? wide_of(0, a.low << (n - 64)) : wide_of(a.low << n, a.high << n | a.low >> 1 >> (63 - n));
}
HELPER wide wide_shift_right(wide a, wide count) {
  int n = (int)count.low;
  if (n >= 64) return wide_signed((LONG)a.high >> (n - 64));
  return wide_of(a.low >> n | a.high << 1 << (63 - n), (WORD)((LONG)a.high >> n));
}
HELPER wide wide_negated_if(bool negative, wide a) { return negative ? wide_subtract(wide_of(0, 0), a) : a; }
HELPER wide wide_divide(wide a, wide b) {
  bool negative = (LONG)(a.high ^ b.high) < 0;
  a = wide_negated_if((LONG)a.high < 0, a);
  b = wide_negated_if((LONG)b.high < 0, b);
  if (!(a.high | b.high)) return wide_negated_if(negative, wide_of(a.low / b.low, 0));
  wide rest = wide_of(0, 0);
  for (int k = 0; k < 128; k++) {
    rest = wide_add(rest, rest);
    rest.low |= a.high >> 63;
    a = wide_add(a, a);
    if (rest.high == b.high ? rest.low >= b.low : rest.high > b.high) {
      rest = wide_subtract(rest, b);
      a.low |= 1;
    }
  }
  return wide_negated_if(negative, a);
}"""


class Text:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.lines: list[str] = []
        # What goes before the kernel, by name.
        self.definitions: dict[object, tuple[str, str]] = {}
        self._numbers, self._depth = itertools.count(), 1

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def name(self, stem: str = "t") -> str:
        """A user's name keeps only its ASCII letters. In lower case and with a number, it is no keyword or macro."""
        return f"{re.sub('[^a-z]', '', stem.lower())[:24] or 'v'}_{next(self._numbers)}"

    def declare(self, type: str, value: str | None = None, stem: str = "t") -> str:
        name = self.name(stem)
        self.line(f"{type} {name};" if value is None else f"{type} {name} = {value};")
        return name

    @contextmanager
    def nested(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def table(self, key: object, type: str, entries: list[str]) -> str:
        if key not in self.definitions:
            name = self.name("table")
            self.definitions[key] = name, f"{self.dialect.table} {type} {name}[] = {{{', '.join(entries)}}};"
        return self.definitions[key][0]

    def preamble(self) -> list[str]:
        dialect, parts = self.dialect, [text for _, text in self.definitions.values()]
        if any(re.search(r"\bwide\b|\bwide_[a-z]", each) for each in self.lines):
            words = {"WORD": dialect.type(UNSIGNED[64]), "LONG": dialect.type(INT64), "HELPER": dialect.helper}
            words["MULTIPLY_HIGH"] = dialect.multiply_high
            parts.append(re.sub("|".join(words), lambda found: words[found[0]], _WIDE))
        return [dialect.header, *parts]
