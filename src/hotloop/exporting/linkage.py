"""The exported object: its public functions, and all that they call, in one module."""

import itertools
import re
from collections.abc import Sequence

from hotloop.backends.llvm.abi import Memory, Service
from hotloop.backends.llvm.emitter import emit_program
from hotloop.backends.llvm.text import UNLIKELY, Code, Module, type_text
from hotloop.exporting import messages, system
from hotloop.exporting.bound import Bound
from hotloop.exporting.calls import MOST_SHOWN, NEXT, OUT_OF_MEMORY, Call, size_of
from hotloop.exporting.messages import Outcome, message
from hotloop.exporting.signature import Parameter, Signature
from hotloop.exporting.system import data
from hotloop.ir.schedule import Machine
from hotloop.ir.symbolic import LARGEST_EXTENT
from hotloop.ir.types import type_of
from hotloop.lower.outline import outline
from hotloop.runtime.buffers import RECORD
from hotloop.runtime.threads import MOST_THREADS
from hotloop.runtime.words import Routine, Variable, Word

COLUMN_MAJOR = "_column_major"
_PUBLIC = "public"


def _renamed(text: str, names: dict[str, str]) -> str:
    return re.sub(r"([@$])([\w.]+)", lambda found: found[1] + names.get(found[2], found[2]), text)


def _defined(module: Module) -> list[str]:
    return [name for name, text in module.parts.items() if not text.startswith("declare")]


class Linker:
    def __init__(self, signature: Signature, machine: Machine) -> None:
        self.signature, self.machine, self.module = signature, machine, Module(machine.system)
        self.shared = system.define(self.module, machine)
        messages.define(self.module)
        self.numbers = itertools.count()

    def call_of(self, name: str, bound: Bound) -> Call:
        return Call(self.module, name, bound, self.machine)

    def text(self, by_rows: Sequence[Bound], by_columns: Sequence[Bound]) -> str:
        """Every symbol but the public ones and the pools is local, and is named after the function for profilers."""
        self.define_public("", self.define_run("rows", by_rows))
        if by_columns:
            self.define_public(COLUMN_MAJOR, self.define_run("columns", by_columns))
        self.define_helpers()
        name, parts = self.signature.name, self.module.parts
        names = {each: f"{name}.{each}" for each in _defined(self.module)} | self.shared
        for each, text in parts.items():
            if each.startswith(_PUBLIC):
                names[each] = name + each.removeprefix(_PUBLIC)
                parts[each] = text.replace("define", "define dllexport", self.machine.system == "win32")
            else:
                parts[each] = re.sub(r"\A(define|@\w+ =) +(?!internal|weak_odr| )", r"\1 internal ", text)
        return _renamed(self.module.text(), names)

    def define_variant(self, bound: Bound) -> str:
        prefix, own = f"variant{next(self.numbers)}", Module(self.machine.system)
        links = emit_program(own, outline(bound.program), self.machine)
        names = {each: f"{prefix}_{each}" for each in _defined(own)}
        names.update((f"host{k}", f"{prefix}_host{k}") for k in range(len(links.hosts)))
        self.module.parts.update((names.get(each, each), _renamed(text, names)) for each, text in own.parts.items())
        self.call_of(prefix, bound).emit(f"@{prefix}_body", links)
        return f"@{prefix}"

    def define_run(self, name: str, variants: Sequence[Bound]) -> str:
        """status run(words* given) checks the pointers and extents, and tries the variants."""
        code = Routine(self.module, f"try_{name}", 1)
        reason = code.words(1 + MOST_SHOWN)
        reason[0] = data(code, message(Outcome.UNSUPPORTED, f"{self.signature.name} was not exported for this call"))
        for each in variants:
            status = code.run(self.define_variant(each), *code.parameters, reason)
            code.give_if(status.differs(NEXT), status)
        code.end(code.run("@fail", reason[0], reason + 8))

        code = Routine(self.module, f"run_{name}", 1)
        (given,), new = code.parameters, [each for each in self.signature.outputs if each.role == "new"]
        code.run("@prepare")
        for parameter in (*new, *self.signature.parameters):
            _check_pointer(code, parameter, given)
        status = self.run_apart(code, f"@try_{name}", given)
        for parameter in new:
            with code.given(status.differs(0) & given[parameter.position][0].differs(0)):
                code.run("@release", given[parameter.position][0] - RECORD)
                given[parameter.position][0] = 0
        code.end(status)
        return f"@run_{name}"

    def run_apart(self, code: Routine, run: str, given: Word) -> Word:
        """A result may go where an input is, as in `x = f(x)`. Then it is first computed somewhere else."""
        results = [each for each in self.signature.outputs if each.role == "out"]
        for one, other in itertools.combinations(results, 2):
            with code.given(_overlap(one, other, given), UNLIKELY):
                _refuse(code, f"{one.name} and {other.name} must not overlap")
        arrays = [each for each in self.signature.inputs.values() if each.ndim is not None]
        status, spares = Variable(code, 0), list[tuple[Parameter, Word, Variable]]()
        for result in results if arrays else ():
            spares.append((result, given[result.position], spare := Variable(code, 0)))
            meets = sum((_overlap(result, each, given) for each in arrays), Word(code, "0"))
            with code.given(meets, UNLIKELY):
                spare.set(code.run("@allocate", size_of(result, given)))
                given[result.position] = spare.get() + RECORD
                with code.given(spare.get().equals(0)):
                    status.set(code.run("@fail", data(code, OUT_OF_MEMORY), 0))
        with code.given(status.get().equals(0)):
            status.set(code.run(run, given))
        for result, target, spare in spares:
            with code.given(spare.get(), UNLIKELY):
                with code.given(status.get().equals(0)):
                    status.set(self.copy_out(code, target, spare.get()[Memory.DATA], size_of(result, given)))
                code.run("@release", spare.get())
        return status.get()

    def copy_out(self, code: Routine, target: Word, source: Word, size: Word) -> Word | int:
        code.run("memmove", target, source, size)
        return 0

    def define_public(self, ending: str, run: str) -> None:
        types = [type for each in self.signature.parameters for type in (_type_of(each), *["i64"] * len(each.extents))]
        code = Code(self.module, _PUBLIC + ending, "i32", ", ".join(f"{x} %p{k}" for k, x in enumerate(types)))
        given = code.slot(f"[{len(types) + 1} x i64]")
        for position, type in enumerate(types):
            code.store(type, f"%p{position}", given, 8 * position)
        status = code.call("i64", run, f"i64 {code.value(f'ptrtoint ptr {given} to i64')}")
        code.do(f"ret i32 {code.value(f'trunc i64 {status} to i32')}")
        code.finish()

    def define_helpers(self) -> None:
        code = Routine(self.module, f"{_PUBLIC}_error", 0)
        code.end(messages.last_message(code))

        code = Routine(self.module, f"{_PUBLIC}_set_threads", 1)
        count = code.word(f"sext i32 {code.value('trunc i64 %p0 to i32')} to i64")
        with code.given((count < 1) | (count > MOST_THREADS)):
            _refuse(code, f"the number of threads must be from 1 to {MOST_THREADS}", Outcome.VALUE_ERROR)
        code.run("@prepare")
        system.services(code).publish(Service.THREADS, count)
        code.end()

        if any(each.role == "new" for each in self.signature.outputs):
            code = Routine(self.module, f"{_PUBLIC}_free", 1)
            with code.given(code.parameters[0]):
                code.run("@release", code.parameters[0] - RECORD)
            code.end()


def _type_of(parameter: Parameter) -> str:
    type = type_of(parameter.dtype)
    assert type
    return "i64" if not parameter.is_by_value else "i8" if type.kind == "b" else type_text(type)


def _refuse(code: Routine, text: str, outcome: Outcome = Outcome.UNSUPPORTED) -> None:
    code.give(code.run("@fail", data(code, message(outcome, text)), 0))


def _check_pointer(code: Routine, parameter: Parameter, given: Word) -> None:
    words = [given[parameter.position + k] for k in range(1 + len(parameter.extents))]
    if parameter.role == "new":
        for word, name in zip(words, (parameter.name, *parameter.extents), strict=True):
            with code.given(word.equals(0), UNLIKELY):
                _refuse(code, f"{name} is a null pointer", Outcome.VALUE_ERROR)
            word[0] = 0
    elif not parameter.is_by_value:
        count = Word(code, "1")
        for extent, name in zip(words[1:], parameter.extents, strict=True):
            # A product that overflows stays at the largest word.
            count = Word(code, code.call("i64", "llvm.smul.fix.sat.i64", f"i64 {count}", f"i64 {extent}", "i32 0"))
            with code.given((extent < 0) | (extent > LARGEST_EXTENT) | (count > LARGEST_EXTENT), UNLIKELY):
                _refuse(code, f"{name} is negative or too large", Outcome.VALUE_ERROR)
        with code.given(words[0].equals(0) & count.differs(0), UNLIKELY):
            _refuse(code, f"{parameter.name} is a null pointer", Outcome.VALUE_ERROR)


def _overlap(one: Parameter, other: Parameter, given: Word) -> Word:
    a, b, m, n = given[one.position], given[other.position], size_of(one, given), size_of(other, given)
    return (a < b + n) & (b < a + m) & (m > 0) & (n > 0)
