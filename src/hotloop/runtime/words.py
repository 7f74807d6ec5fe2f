"""A small language for the runtime's own native code, in which every value is a 64-bit word."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from hotloop.backends.llvm.text import Code, Module


class Word:
    def __init__(self, code: Routine, name: str) -> None:
        self.code, self.name = code, name

    def __str__(self) -> str:
        return self.name

    def _binary(self, instruction: str, other: Word | int) -> Word:
        return self.code.word(f"{instruction} i64 {self}, {other}")

    def _compare(self, predicate: str, other: Word | int) -> Word:
        return self.code.word(f"zext i1 {self._binary(f'icmp {predicate}', other)} to i64")

    def __add__(self, other: Word | int) -> Word:
        return self._binary("add", other)

    def __sub__(self, other: Word | int) -> Word:
        return self._binary("sub", other)

    def __mul__(self, other: Word | int) -> Word:
        return self._binary("mul", other)

    def __floordiv__(self, other: Word | int) -> Word:
        return self._binary("udiv", other)

    def __mod__(self, other: Word | int) -> Word:
        return self._binary("urem", other)

    def __and__(self, other: Word | int) -> Word:
        return self._binary("and", other)

    def __or__(self, other: Word | int) -> Word:
        return self._binary("or", other)

    def __lt__(self, other: Word | int) -> Word:
        return self._compare("slt", other)

    def __gt__(self, other: Word | int) -> Word:
        return self._compare("sgt", other)

    def equals(self, other: Word | int) -> Word:
        return self._compare("eq", other)

    def differs(self, other: Word | int) -> Word:
        return self._compare("ne", other)

    def at_most(self, other: Word | int) -> Word:
        return Word(self.code, self.code.call("i64", "llvm.smin.i64", f"i64 {self}", f"i64 {other}"))

    @property
    def truth(self) -> str:
        return self.code.value(f"icmp ne i64 {self}, 0")

    def pointer(self, offset: int = 0) -> str:
        return self.code.at(self.code.value(f"inttoptr i64 {self} to ptr"), offset)

    def field(self, offset: int, bits: int = 64) -> Word:
        """Load from `offset` bytes past this address."""
        value = self.code.load(f"i{bits}", self.pointer(offset))
        return Word(self.code, value) if bits == 64 else self.code.word(f"zext i{bits} {value} to i64")

    def __getitem__(self, position: Word | int) -> Word:
        return (self + position * 8).field(0) if isinstance(position, Word) else self.field(8 * position)

    def __setitem__(self, position: Word | int, value: Word | int) -> None:
        place = (self + position * 8).pointer() if isinstance(position, Word) else self.pointer(8 * position)
        self.code.store("i64", f"{value}", place)

    def atomic(self, position: int, operation: str, value: Word | int) -> Word:
        """Update the word at `position`, and return what it held."""
        return self.code.word(f"atomicrmw {operation} ptr {self.pointer(8 * position)}, i64 {value} seq_cst, align 8")

    def watch(self, position: int) -> Word:
        return self.code.word(f"load atomic i64, ptr {self.pointer(8 * position)} seq_cst, align 8")

    def publish(self, position: int, value: Word | int) -> None:
        self.code.do(f"store atomic i64 {value}, ptr {self.pointer(8 * position)} release, align 8")


class Variable:
    def __init__(self, code: Routine, initial: Word | int) -> None:
        self.code, self.slot = code, code.slot("i64")
        self.set(initial)

    def set(self, value: Word | int) -> None:
        self.code.store("i64", f"{value}", self.slot)

    def get(self) -> Word:
        return Word(self.code, self.code.load("i64", self.slot))


class Routine(Code):
    """A function from words to a word."""

    def __init__(self, module: Module, name: str, count: int, result: str = "i64") -> None:
        super().__init__(module, name, result, ", ".join(f"i64 %p{k}" for k in range(count)))
        self.parameters = [Word(self, f"%p{k}") for k in range(count)]

    def word(self, instruction: str) -> Word:
        return Word(self, self.value(instruction))

    def address(self, pointer: str) -> Word:
        return self.word(f"ptrtoint ptr {pointer} to i64")

    def words(self, count: int) -> Word:
        """Return the address of that many words on the stack."""
        return self.address(self.slot(f"[{max(count, 1)} x i64]", 16))

    def run(self, function: str | Word, *arguments: Word | int, bits: int = 64) -> Word:
        """Call a function by name or address. `bits` is the width of its result, which is taken as signed."""
        target = function.pointer() if isinstance(function, Word) else function
        result = self.call(f"i{bits}", target, *(f"i64 {each}" for each in arguments))
        return Word(self, result) if bits == 64 else self.word(f"sext i{bits} {result} to i64")

    def give(self, result: Word | int) -> None:
        self.leave(f"ret i64 {result}")

    def give_if(self, condition: Word, result: Word | int) -> None:
        with self.given(condition):
            self.give(result)

    def end(self, result: Word | int = 0) -> None:
        self.do(f"ret i64 {result}")
        self.finish()

    @contextmanager
    def given(self, condition: Word, weights: str = "") -> Iterator[None]:
        with self.when(condition.truth, weights):
            yield

    @contextmanager
    def each(self, start: Word | int, stop: Word | int) -> Iterator[Word]:
        with self.repeat(f"{start}", f"{stop}") as position:
            yield Word(self, position)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the code inside. It yields the label to jump to in order to leave."""
        top, after = self.new_label(), self.new_label()
        self.start(top)
        yield after
        self.lines += [f"br label %{top}", f"{after}:"]

    def pause(self, x86: bool) -> None:
        self.call("void", *(["llvm.x86.sse2.pause"] if x86 else ["llvm.aarch64.hint", "i32 1"]))

    def yield_processor(self) -> None:
        self.run("SwitchToThread" if self.module.system == "win32" else "sched_yield", bits=32)

    def sleep(self, milliseconds: int) -> None:
        name, count = ("Sleep", milliseconds) if self.module.system == "win32" else ("usleep", milliseconds * 1000)
        self.run(name, count, bits=32)

    def now(self) -> Word:
        """Return the time in nanoseconds."""
        time = self.words(2)
        self.run("_timespec64_get" if self.module.system == "win32" else "timespec_get", time, 1, bits=32)
        return time[0] * 10**9 + time.field(8, 32)


def state(module: Module, name: str, words: int) -> str:
    return module.once(name, lambda: f"@{name} = global [{words} x i64] zeroinitializer, align 128")
