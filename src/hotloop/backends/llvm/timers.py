"""Timers on the cycle counter.

Each function adds up on its own stack, and hands the sums in when it returns. A statement whose runs
are short is timed only now and then, and each timed run then stands for those since the last one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from hotloop.backends.llvm.abi import CONTEXT_WORDS, Context
from hotloop.backends.llvm.text import UNLIKELY, Code
from hotloop.ir.probes import Reading

# The caller's context has one more word in instrumented code: the address of the readings.
READINGS = CONTEXT_WORDS
_GOLDEN = 0x1E3779B97F4A7C15


class _Local(IntEnum):
    TICKS = 0
    COUNT = 1
    # Zero unless a run is being timed.
    START = 2
    # The runs that are to go untimed, and how many of those are left.
    GAP = 3
    LEFT = 4
    # The ticks of the last timed run.
    LAST = 5


def read_ticks(code: Code) -> str:
    """They come at a steady rate: from the time-stamp counter on x86, and from the virtual timer on Arm."""
    return code.call("i64", "llvm.readcyclecounter")


class Timers:
    """Those of one function."""

    def __init__(self, code: Code) -> None:
        self.code = code
        # Each has its words on the stack, its row, and the reading that its ticks go to.
        self.locals: list[tuple[str, int, Reading]] = []

    def _new(self, row: int, reading: Reading) -> str:
        words = self.code.slot(type := f"[{len(_Local)} x i64]")
        self.code.slots.append(f"store {type} zeroinitializer, ptr {words}")
        self.locals.append((words, row, reading))
        return words

    def _get(self, words: str, which: _Local) -> str:
        """The words are volatile, so that they take no register from the loops."""
        return self.code.value(f"load volatile i64, ptr {self.code.at(words, 8 * which)}")

    def _set(self, words: str, which: _Local, value: str | int) -> None:
        self.code.do(f"store volatile i64 {value}, ptr {self.code.at(words, 8 * which)}")

    def _do(self, instruction: str, a: str | int, b: str | int) -> str:
        return self.code.value(f"{instruction} i64 {a}, {b}")

    def _add(self, words: str, which: _Local, amount: str) -> str:
        self._set(words, which, total := self._do("add", self._get(words, which), amount))
        return total

    def _readings(self) -> str:
        code = self.code
        parent = code.load("ptr", "%context", 8 * Context.PARENT)
        caller = code.value(f"select i1 {code.value(f'icmp eq ptr {parent}, null')}, ptr %context, ptr {parent}")
        return code.load("ptr", caller, 8 * READINGS)

    def count(self, row: int, amount: str) -> None:
        amount = self.code.call("i64", "llvm.smax.i64", f"i64 {amount}", "i64 0")
        self._add(self._new(row, Reading.TICKS), _Local.COUNT, amount)

    @contextmanager
    def timing(self, row: int, reading: Reading = Reading.TICKS) -> Iterator[None]:
        words = self._new(row, reading)
        with self.code.when(self._do("icmp slt", self._add(words, _Local.LEFT, "-1"), 0), UNLIKELY):
            self._set(words, _Local.START, read_ticks(self.code))
        yield
        self._stop(words)

    def _stop(self, words: str) -> None:
        code, start = self.code, self._get(words, _Local.START)
        with code.when(self._do("icmp ne", start, 0), UNLIKELY):
            now = read_ticks(code)
            # A thread may move to a core whose counter is behind.
            ticks = code.call("i64", "llvm.smax.i64", f"i64 {self._do('sub', now, start)}", "i64 0")
            runs = self._do("add", self._get(words, _Local.GAP), 1)
            self._add(words, _Local.TICKS, self._do("mul", ticks, runs))
            so_far = self._add(words, _Local.COUNT, runs)
            wanted = self._do("udiv", code.load("i64", self._readings()), self._do("add", ticks, 1))
            most = code.call("i64", "llvm.umin.i64", f"i64 {wanted}", f"i64 {self._do('lshr', so_far, 3)}")
            # Uneven gaps, so that a pattern of runs is not always met at the same point.
            chance = self._do("lshr", self._do("mul", now, _GOLDEN), 48)
            gap = self._do("lshr", self._do("mul", self._do("add", self._do("shl", most, 1), 1), chance), 16)
            for which, value in ((_Local.GAP, gap), (_Local.LEFT, gap), (_Local.LAST, ticks), (_Local.START, "0")):
                self._set(words, which, value)

    def hand_in(self) -> None:
        """An exception may have left a timer running."""
        code = self.code
        for words, row, reading in self.locals:
            self._stop(words)
            untimed = self._do("sub", self._get(words, _Local.GAP), self._get(words, _Local.LEFT))
            rest = self._do("mul", untimed, self._get(words, _Local.LAST))
            sums = {reading: self._add(words, _Local.TICKS, rest)}
            count = self._add(words, _Local.COUNT, untimed)
            sums.update({Reading.COUNT: count} if reading is Reading.TICKS else {})
            with code.when(self._do("icmp ne", count, 0)):
                readings = self._readings()
                for which, amount in sums.items():
                    place = code.at(readings, 8 * (1 + row * len(Reading) + which))
                    code.value(f"atomicrmw add ptr {place}, i64 {amount} monotonic, align 8")
