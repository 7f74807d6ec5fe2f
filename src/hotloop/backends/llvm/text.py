"""Writing LLVM's text format. Variables are stack slots, which LLVM turns into registers."""

import itertools
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hotloop.ir.types import MEMORY, Type

UNLIKELY, LIKELY, LOOPING = ", !prof !0", ", !prof !1", ", !prof !2"
# The attribute of a function that is to become part of its callers.
INLINED = "alwaysinline"
# A comment in a function whose scalar loops end by tests of their data.
SEARCHES = "; searches"
_FOOTER = """
attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }
!0 = !{!"branch_weights", i32 1, i32 100000}
!1 = !{!"branch_weights", i32 100000, i32 1}
!2 = !{!"branch_weights", i32 255, i32 1}
"""


def type_text(type: Type, width: int = 1) -> str:
    scalar = (
        "ptr" if type is MEMORY else ("double" if type.bits == 64 else "float") if type.is_float else f"i{type.bits}"
    )
    return vector_text(scalar, width)


def vector_text(scalar: str, width: int) -> str:
    return scalar if width == 1 else f"<{width} x {scalar}>"


def suffix(type: Type, width: int) -> str:
    """Return the part of an intrinsic's name that gives its type."""
    return f"{f'v{width}' * (width > 1)}{'f' if type.is_float else 'i'}{type.bits}"


def literal(value: float, type: Type, width: int = 1) -> str:
    text = "0x" + struct.pack(">d", value).hex() if type.is_float else str(int(value))
    return text if width == 1 else f"splat ({type_text(type)} {text})"


def vector_literal(values: list[float] | list[int], type: Type) -> str:
    return "<" + ", ".join(f"{type_text(type)} {literal(value, type)}" for value in values) + ">"


class Module:
    def __init__(self, system: str = sys.platform) -> None:
        # Where the code will run, as `sys.platform` would say there.
        self.system = system
        # By name, so that each is written once.
        self.parts: dict[str, str] = {}

    def once(self, name: str, define: Callable[[], str]) -> str:
        if name not in self.parts:
            self.parts[name] = ""
            self.parts[name] = define()
        return f"@{name}"

    def text(self) -> str:
        return "\n".join(self.parts.values()) + _FOOTER


class Code:
    """One function. `lines` is where the next instruction goes."""

    def __init__(self, module: Module, name: str, result: str, parameters: str, linkage: str = "") -> None:
        self.module, self.name = module, name
        self.header = f"define {linkage} {result} @{name}({parameters})"
        self.attributes = "#0"
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.numbers = itertools.count()
        module.parts[name] = ""

    def finish(self) -> str:
        text = self.module.parts[self.name] = "\n".join(
            [f"{self.header} {self.attributes} {{", *self.slots, *self.lines, "}"]
        )
        return text

    def value(self, instruction: str) -> str:
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def slot(self, type: str, align: int = 8) -> str:
        name = f"%s{next(self.numbers)}"
        self.slots.append(f"{name} = alloca {type}, align {align}")
        return name

    def at(self, pointer: str, offset: int | str) -> str:
        return pointer if offset == 0 else self.value(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def load(self, type: str, pointer: str, offset: int | str = 0) -> str:
        return self.value(f"load {type}, ptr {self.at(pointer, offset)}, align 1")

    def store(self, type: str, value: str | int, pointer: str, offset: int | str = 0) -> None:
        self.do(f"store {type} {value}, ptr {self.at(pointer, offset)}, align 1")

    def call(self, result: str, function: str, *arguments: str) -> str:
        """Each argument is "type value". A function that is given by its bare name is declared."""
        if function[0] not in "%@":
            types = ", ".join(_type_of(each) for each in arguments)
            function = self.module.once(function, lambda: f"declare {result} @{function}({types})")
        instruction = f"call {result} {function}({', '.join(arguments)})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.value(instruction)

    def shuffle(self, type: str, a: str, b: str, picks: list[int]) -> str:
        mask = ", ".join(f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks)
        return self.value(f"shufflevector {type} {a}, {type} {b}, <{len(picks)} x i32> <{mask}>")

    def splat(self, scalar: str, value: str, width: int) -> str:
        type = vector_text(scalar, width)
        first = self.value(f"insertelement {type} poison, {scalar} {value}, i32 0")
        return self.value(f"shufflevector {type} {first}, {type} poison, <{width} x i32> zeroinitializer")

    def new_label(self) -> str:
        return f"b{next(self.numbers)}"

    def start(self, label: str) -> None:
        self.lines += [f"br label %{label}", f"{label}:"]

    def branch(self, condition: str, target: str, weights: str = "") -> None:
        """Jump to `target` if `condition` holds, and go on otherwise."""
        following = self.new_label()
        self.lines += [f"br i1 {condition}, label %{target}, label %{following}{weights}", f"{following}:"]

    def leave(self, instruction: str) -> None:
        """End the block with a jump or a return. Whatever follows is unreachable."""
        self.lines += [instruction, f"{self.new_label()}:"]

    @contextmanager
    def when(self, condition: str, weights: str = "") -> Iterator[None]:
        inside, after = self.new_label(), self.new_label()
        self.lines += [f"br i1 {condition}, label %{inside}, label %{after}{weights}", f"{inside}:"]
        yield
        self.start(after)

    def either(
        self, condition: str, then: Callable[[], object], otherwise: Callable[[], object], weights: str = ""
    ) -> None:
        after = self.new_label()
        with self.when(condition, weights):
            then()
            self.leave(f"br label %{after}")
        otherwise()
        self.start(after)

    @contextmanager
    def repeat(self, start: str | int, stop: str | int, step: int = 1, *, once: bool = False) -> Iterator[str]:
        """Run the code inside for each i64 in range(start, stop, step). With `once`, that has one at the most."""
        slot, top = self.slot("i64"), self.new_label()
        self.store("i64", start, slot)
        with self.when(self.value(f"icmp slt i64 {start}, {stop}")):
            self.start(top)
            position = self.load("i64", slot)
            yield position
            following = self.value(f"add nsw i64 {position}, {step}")
            self.store("i64", following, slot)
            self.branch("false" if once else self.value(f"icmp slt i64 {following}, {stop}"), top)


def _type_of(argument: str) -> str:
    return argument[: argument.index(">") + 1] if argument[0] == "<" else argument.partition(" ")[0]
