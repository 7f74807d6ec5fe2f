"""The generated call of one exported variant: it checks the guards, runs the body and delivers the results.

    status call(words* given, words* reason)

`given` has the words of the function's parameters. The status is an `Outcome`, or NEXT if another variant is to be
tried. Then `reason` may have been given a message, and the words that it shows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from hotloop.backends.llvm.abi import CONTEXT_WORDS, FUEL, Context, Memory, Status
from hotloop.backends.llvm.emitter import Links, load_word, store_word
from hotloop.backends.llvm.text import UNLIKELY, Module, type_text
from hotloop.backends.llvm.values import Values, no_memory
from hotloop.exporting.bound import OVERLAP, Bound
from hotloop.exporting.messages import Outcome, literally, message, message_of
from hotloop.exporting.signature import Parameter, converted
from hotloop.exporting.system import data, services
from hotloop.ir.expr import Expr, Var, cast, substitute
from hotloop.ir.interface import NumberInput, ObjectInput
from hotloop.ir.schedule import THREADS, Machine
from hotloop.ir.types import INDEX, MEMORY
from hotloop.optimize.contents import fixed_arrays
from hotloop.runtime.words import Routine, Variable, Word

NEXT = -1
MOST_SHOWN = 16
OUT_OF_MEMORY = message(Outcome.MEMORY_ERROR, "MemoryError: unable to allocate an array")


class Call:
    """A device's call replaces `lend`, `close`, `move` and `differs`, since its arrays may be elsewhere."""

    def __init__(self, module: Module, name: str, bound: Bound, machine: Machine) -> None:
        self.code, self.bound = Routine(module, name, 2), bound
        self.values, (self.given, self.reason) = Values(self.code, machine), self.code.parameters
        self.status = Variable(self.code, Outcome.OK.value)
        # For each memory that the caller or the object brings: its record, the bytes before its first element, all
        # its bytes, and whether it is a result.
        self.lent: list[tuple[Word, int, Word | int, int]] = []
        self.targets: dict[Parameter, Word] = {}

    def emit(self, body: str, links: Links) -> None:
        self.receive()
        self.check()
        for parameter in self.bound.signature.outputs:
            if parameter.role == "out" and parameter.ndim is not None:
                self.targets[parameter] = self.record(self.given[parameter.position])
                self.lent.append((self.targets[parameter], 0, size_of(parameter, self.given), 1))
        for memory, parameter in self.bound.offered.items():
            self.values.bind(memory, self.targets[parameter].pointer())
        self.lend(links)
        self.deliver(self.run(body, links))
        self.code.start("done")
        self.close()
        self.code.end(self.status.get())

    def lend(self, links: Links) -> None:
        pass

    def close(self) -> None:
        pass

    def move(self, target: Word, source: Word, offset: Word, size: Word) -> None:
        start = source[Memory.DATA] + offset
        with self.code.given(start.differs(target[Memory.DATA])):
            self.code.run("memmove", target[Memory.DATA], start, size)

    def differs(self, address: Word, content: bytes) -> Word:
        return self.code.run("memcmp", address, data(self.code, content), len(content), bits=32)

    def word(self, expr: Expr) -> Word:
        return Word(self.code, self.values.scalar(cast(substitute(expr, self.bound.known), INDEX)))

    def record(self, address: Word) -> Word:
        record = self.code.words(len(Memory))
        record[Memory.DATA], record[Memory.REFERENCES] = address, 0
        return record

    def receive(self) -> None:
        code, variant, bind = self.code, self.bound.variant, self.values.bind
        for unused in (each for each in variant.interface.steps if isinstance(each, ObjectInput)):
            bind(unused.memory, no_memory(code))
        for step in variant.inputs:
            if isinstance(step, NumberInput):
                if step.source.is_given:
                    self.receive_number(step, self.bound.parameter(step))
                continue
            if step.source.is_given:
                parameter = self.bound.parameter(step)
                address, size = self.given[parameter.position], size_of(parameter, self.given)
                for position, extent in enumerate(step.shape, parameter.position + 1):
                    bind(extent, str(self.given[position]))
                self.lent.append((record := self.record(address), 0, size, 0))
            else:
                content, start = _contents(variant.example.find(step.source))
                record = self.record(address := data(code, content) + start)
                self.lent.append((record, start, len(content), 0))
            bind(step.address, str(address))
            bind(step.memory, record.pointer())

    def receive_number(self, step: NumberInput, parameter: Parameter) -> None:
        for position, part in enumerate(step.parts):
            if parameter.is_by_value:
                value = load_word(self.code, part.type, self.given.pointer(), parameter.position)
            else:
                place = self.given[parameter.position].pointer(position * part.type.size)
                value = self.code.load(type_text(part.type), place)
            self.values.bind(part, value)

    def decline(self, text: str, shown: list[Var]) -> None:
        values = ", ".join(f"{literally(each.name)} = {{}}" for each in shown)
        name = self.bound.signature.name
        text = literally(f"{name} was exported only for calls in which {text}") + f", and here {values}" * bool(shown)
        self.reason[0] = data(self.code, message(Outcome.UNSUPPORTED, text, [each.type for each in shown]))
        for position, each in enumerate(shown, 1):
            store_word(self.code, each.type, self.values.scalar(each), self.reason.pointer(), position)
        self.code.give(NEXT)

    def check(self) -> None:
        code, bound = self.code, self.bound
        for guard, text in bound.conditions():
            shown = sorted(guard.variables, key=lambda each: each.serial) if text is not OVERLAP else []
            with code.when(self.values.scalar(~guard), UNLIKELY):
                self.decline(text, shown[:MOST_SHOWN])
        # Only now is it known that the elements are there to be read.
        for array, elements in fixed_arrays(bound.variant.interface):
            if array.source.is_given:
                self.check_elements(bound.parameter(array), elements)
        for output, parameter in zip(bound.outputs, bound.signature.outputs, strict=True):
            if parameter.role == "out" and output.ndim and bound.knows_shape(output):
                self.check_shape(parameter, list(map(self.word, output.values[2:])))
        code.give_if(self.status.get(), self.status.get())

    def check_elements(self, parameter: Parameter, elements: Sequence[tuple[int, bytes]]) -> None:
        content = b"".join(element for _, element in sorted(elements))
        with self.code.given(self.differs(self.given[parameter.position], content)):
            self.decline(f"{parameter.name} has the example's elements", [])

    def check_shape(self, parameter: Parameter, shape: list[Word]) -> None:
        code, shown = self.code, self.code.words(2)
        for position, (name, extent) in enumerate(zip(parameter.extents, shape, strict=True), parameter.position + 1):
            with code.given(self.given[position].differs(extent), UNLIKELY):
                shown[0], shown[1] = extent, self.given[position]
                self.fail(message(Outcome.VALUE_ERROR, f"{name} must be {{}}, not {{}}", [INDEX, INDEX]), shown)

    def fail(self, text: bytes, shown: Word | int = 0) -> None:
        self.status.set(self.code.run("@fail", data(self.code, text), shown))

    def run(self, body: str, links: Links) -> Word:
        code, program = self.code, self.bound.program
        parameters = [each for each in program.parameters if each is not THREADS]
        context, inputs, results = map(code.words, (CONTEXT_WORDS, len(parameters), len(program.body.yields)))
        for position, each in enumerate(parameters):
            store_word(
                code, each.type, self.values.scalar(substitute(each, self.bound.known)), inputs.pointer(), position
            )
        context[Context.SERVICES], context[Context.FUEL] = services(code), FUEL
        context[Context.PARENT] = context[Context.STOP] = context[Context.HOST_STATE] = 0
        status = Word(code, code.call("i64", body, *(f"ptr {each.pointer()}" for each in (context, inputs, results))))
        with code.given(status, UNLIKELY):
            self.stopped(status, context, links)
            code.leave("br label %done")
        return results

    def stopped(self, status: Word, context: Word, links: Links) -> None:
        code, text = self.code, Variable(self.code, data(self.code, OUT_OF_MEMORY))
        with code.given(status.equals(Status.RERUN.value)):
            self.status.set(NEXT)
            code.leave("br label %done")
        for number, check in enumerate(links.checks, Status.RERUN + 1):
            with code.given(status.equals(number)):
                text.set(data(code, message_of(check)))
        self.status.set(code.run("@fail", text.get(), context + 8 * Context.VALUES))

    def deliver(self, results: Word) -> None:
        code, bound, places = self.code, self.bound, [0]
        for output, parameter in zip(bound.outputs, bound.signature.outputs, strict=True):
            places.append(places[-1] + len(converted(output, parameter.dtype)))
        found = list(zip(bound.outputs, bound.signature.outputs, (results + 8 * k for k in places), strict=False))
        for output, parameter, words in found:
            if parameter.role == "out" and output.ndim and not bound.knows_shape(output):
                self.check_shape(parameter, [words[2 + k] for k in range(output.ndim)])
        for output, parameter, words in found:
            with code.given(self.status.get().equals(0)):
                (self.deliver_number if output.ndim is None else self.deliver_array)(parameter, words)
        for position, value in enumerate(bound.program.body.yields):
            if value.type is MEMORY:
                code.run("@release", results[position])

    def deliver_number(self, parameter: Parameter, words: Word) -> None:
        parts = 2 if parameter.dtype.kind == "c" else 1
        size, code = parameter.dtype.itemsize // parts, self.code
        for part in range(parts):
            value = code.load(f"i{8 * size}", words.pointer(8 * part))
            code.store(f"i{8 * size}", value, self.given[parameter.position].pointer(part * size))

    def deliver_array(self, parameter: Parameter, words: Word) -> None:
        code, memory, offset = self.code, words[0], words[1]
        if parameter.role == "out":
            self.move(self.targets[parameter], memory, offset, size_of(parameter, self.given))
            return
        size, record = Word(code, str(parameter.dtype.itemsize)), Variable(code, memory)
        for axis in range(len(parameter.extents)):
            self.given[parameter.position + 1 + axis][0] = words[2 + axis]
            size *= words[2 + axis]
        is_free = memory[Memory.REFERENCES].equals(1) & offset.equals(0)

        def copy() -> None:
            record.set(code.run("@allocate", size))
            with code.given(record.get()):
                self.move(record.get(), memory, offset, size)

        code.either(is_free.truth, lambda: code.run("@retain", memory), copy)
        with code.given(record.get().equals(0)):
            self.fail(OUT_OF_MEMORY)
        with code.given(record.get()):
            self.given[parameter.position][0] = record.get()[Memory.DATA]


def size_of(parameter: Parameter, given: Word) -> Word:
    """Return the bytes of what a pointer among the parameters points at."""
    size = Word(given.code, str(parameter.dtype.itemsize))
    for position in range(len(parameter.extents)):
        size *= given[parameter.position + 1 + position]
    return size


def _contents(array: np.ndarray[Any, Any]) -> tuple[bytes, int]:
    """Return the bytes that an array spans, with zeros in its gaps, and where its first element is among them."""
    low, high = byte_bounds(array)
    start, content = array.ctypes.data - low, bytearray(high - low)
    if array.size:
        np.ndarray(array.shape, array.dtype, content, start, array.strides)[...] = array
    return bytes(content), start
