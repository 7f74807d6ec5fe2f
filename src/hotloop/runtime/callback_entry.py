"""A variant's second entry, for SciPy's C code. It has the ordinary one's guards, and takes and gives plain numbers.

    status callback_entry(constants, words* given, count of arguments, 0, link*)

`given` has the parameters of SciPy's C signature. The status is DONE, or as for the ordinary entry: null with an
exception, MISS or RERUN. `callback` has SciPy's signature itself, and passes on the calls that the variant declines.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from hotloop.backends.llvm.abi import Context, Status
from hotloop.backends.llvm.emitter import Links, load_word
from hotloop.backends.llvm.text import INLINED, LIKELY, Module, literal, type_text
from hotloop.ir.aliases import Aliases
from hotloop.ir.interface import ArrayInput, Guard, Interface, NumberInput, ObjectInput, Result, Source
from hotloop.ir.program import Call, Loop, Program, walk
from hotloop.ir.schedule import Machine, loops_of
from hotloop.ir.summary import summarize
from hotloop.ir.types import FLOAT64, type_of
from hotloop.runtime import dispatcher
from hotloop.runtime.entry import Entry
from hotloop.runtime.words import Routine, Variable, Word

DONE = 3
# The position in `given` of the integrand's value.
INTEGRAND = 2
UNARY = "quad_of_one"
INTEGRANDS = ("quad", UNARY)
# How many parameters each of SciPy's signatures has before `user_data`, and which of them are C ints.
_PARAMETERS = {
    "quad": (2, (0,)),
    UNARY: (1, ()),
    "generic_filter": (3, ()),
    "generic_filter1d": (4, ()),
    "geometric_transform": (4, (2, 3)),
}


class Link(IntEnum):
    """One of a chain of functions with SciPy's signature. Each is passed its own link as the `user_data`."""

    FUNCTION = 0
    NEXT = 1
    CONSTANTS = 2
    # The items of the tuple of extra arguments.
    EXTRAS = 3
    # halt(link) has the rest of the calls do nothing, after an exception.
    HALT = 4
    TRUST = 5


class Trust(IntEnum):
    """Guards that have held go on holding until Python runs again, which it cannot while SciPy keeps the GIL.

    The interpreter says when it does: it makes a pending call, which ends the epoch, before it enters any function.
    """

    # Below zero if there is none.
    EPOCH = 0
    # begin() gives the epoch, which it starts if need be. It gives zero on a thread that takes no pending calls.
    BEGIN = 1
    COUNT = 2
    IS_PENDING = 3
    MAIN_THREAD = 4


NO_EPOCH, _SUSPENDED = -1, -2
# What an entry saw when its guards last held: the epoch, where its stack was, and then each input's object.
_EPOCH, _STACK, _OBJECTS = range(3)


def start_link(module: Module, name: str, routine: str) -> Routine:
    code = Routine(module, name, _PARAMETERS[routine][0] + 1, "double" if routine in INTEGRANDS else "i64")
    if routine == UNARY:
        code.header = code.header.replace("i64 %p0", "double %x")
        code.parameters[0] = code.word("bitcast double %x to i64")
    return code


def pass_on(code: Routine, routine: str, function: str = "") -> None:
    """End a function of the chain by calling the next, or another `function` of the same link."""
    *words, link = code.parameters
    type, link = "double" if routine in INTEGRANDS else "i64", link if function else link[Link.NEXT]
    arguments = ", ".join([*(["double %x"] if routine == UNARY else (f"i64 {x}" for x in words)), f"i64 {link}"])
    result = code.value(f"tail call {type} {function or link[Link.FUNCTION].pointer()}({arguments})")
    code.do(f"ret {type} {result}")
    code.finish()


def define_link(
    module: Module, name: str, routine: str, attempt: Callable[[Routine, Word, Word], Word], otherwise: str = ""
) -> None:
    """`attempt` takes the words that SciPy has given and the link, and gives a status."""
    code = start_link(module, name, routine)
    (*words, link), given = code.parameters, code.words(4)
    for position, word in enumerate(words):
        given[position] = word & 0xFFFFFFFF if position in _PARAMETERS[routine][1] else word
    if routine == "generic_filter1d":
        # As it is for a Python function.
        code.run("memset", words[2], 0, words[3] * 8)
    status = attempt(code, given, link)
    with code.given(status.equals(DONE), LIKELY):
        value = f"double {code.load('double', given.pointer(8 * INTEGRAND))}" if routine in INTEGRANDS else "i64 1"
        code.leave(f"ret {value}")
    with code.given(status.equals(0)):
        code.run(link[Link.HALT], link)
        code.leave(f"ret double {literal(math.nan, FLOAT64)}" if routine in INTEGRANDS else "ret i64 0")
    pass_on(code, routine, otherwise)


def emit_callback_entry(ordinary: Entry, program: Program, links: Links, raiser: Callable[..., None]) -> None:
    """An integrand may take a few nanoseconds. All that it usually runs is one function, which calls no other."""
    module, interface, machine = ordinary.code.module, ordinary.interface, ordinary.values.machine

    def define(kind: type[_CallbackEntry], name: str, attribute: str) -> _CallbackEntry:
        entry = kind(Routine(module, name, 5, "internal i64"), ordinary.objects, interface, machine, program, links)
        entry.code.attributes += f" {attribute}"
        if entry.can_serve(links):
            entry.check_inputs(program)
            entry.run_body(program, raiser, None, False)
        else:
            entry.code.end(dispatcher.MISS)
        return entry

    def call(name: str, code: Routine, given: Word, link: Word) -> Word:
        count = given[0] + (interface.positional - entry.own) if entry.kind == "quad" else interface.positional
        return code.run(name, link[Link.CONSTANTS], given, count, 0, link)

    def hurry(code: Routine, given: Word, link: Word) -> Word:
        if not entry.may_trust:
            return call("@quick_entry", code, given, link)
        # Another thread has another stack.
        status, seen, mark = Variable(code, dispatcher.MISS), entry.seen(code), code.words(1)

        def distrust() -> None:
            seen[_EPOCH], seen[_STACK] = 0, mark

        is_trusted = seen[_EPOCH].equals(link[Link.TRUST][Trust.EPOCH]) & seen[_STACK].equals(mark)
        code.either(is_trusted.truth, lambda: status.set(call("@quick_entry", code, given, link)), distrust, LIKELY)
        return status.get()

    entry = define(_CallbackEntry, "callback_entry", "")
    define_link(module, "whole" if entry.may_repeat else "callback", entry.kind, partial(call, "@callback_entry"))
    if entry.may_repeat:
        define(_TrustingEntry if entry.may_trust else _QuickEntry, "quick_entry", INLINED)
        define_link(module, "callback", entry.kind, hurry, "@whole")
    if not loops_of(program.body):
        module.parts["body"] = module.parts["body"].replace(" {\n", f" {INLINED} {{\n", 1)


def _is_real(result: Result) -> bool:
    if result.form == "choice":
        return all(map(_is_real, result.items))
    return result.form == "constant" or (result.form == "number" and np.dtype(result.detail).char not in "eFD")


class _CallbackEntry(Entry):
    def __init__(
        self, code: Routine, objects: list[Any], interface: Interface, machine: Machine, program: Program, links: Links
    ) -> None:
        super().__init__(code, objects, interface, machine)
        assert self.interface.callback
        (self.kind, extras), self.given = self.interface.callback, code.parameters[1]
        self.own = self.interface.positional - extras
        # Where the next number of the result goes, if anywhere.
        self.target: Word | None = None
        inputs = (each.source for each in interface.steps if not isinstance(each, Guard))
        self.sources = [each for each in dict.fromkeys(inputs) if not self.is_own(each)]
        # Whether a call that fails has changed nothing.
        aliases = Aliases(program.body)
        has_effects = any(aliases.writes_visible(summarize(each)) for each in program.body.statements)
        self.may_repeat = self.can_serve(links) and not has_effects
        # The other routines give up the GIL between their calls, or make few.
        self.may_trust = self.kind in (*INTEGRANDS, "generic_filter") and self.may_repeat
        # An epoch has a price too, and guards that look nothing up cost less.
        self.may_trust &= any(each.source.step in ("key", "attribute") for each in interface.steps)
        self.may_let_go = any(isinstance(each, Loop | Call) for each in walk(program.body))

    def seen(self, code: Routine) -> Word:
        words = _OBJECTS + len(self.sources)
        return code.address(
            code.module.once("seen", lambda: f"@seen = internal global [{words} x i64] zeroinitializer")
        )

    def remember(self) -> None:
        """An object that only this call holds will be gone by the next."""
        code, seen = self.code, self.seen(self.code)
        done = code.new_label()
        for reference in self.held:
            with code.given(reference.get()):
                code.branch(reference.get()[0].equals(1).truth, done)
        for position, source in enumerate(self.sources, _OBJECTS):
            seen[position] = self.find(source)
        seen[_EPOCH] = code.run(code.parameters[4][Link.TRUST][Trust.BEGIN])
        code.start(done)

    def call_body(self, context: Word, inputs: Word, results: Word) -> Word:
        if self.may_trust:
            self.remember()
        if not self.may_let_go:
            return super().call_body(context, inputs, results)
        trust = self.code.parameters[4][Link.TRUST]
        epoch, trust[Trust.EPOCH] = trust[Trust.EPOCH], _SUSPENDED
        status = super().call_body(context, inputs, results)
        with self.code.given(context[Context.HOST_STATE].equals(0) & trust[Trust.EPOCH].equals(_SUSPENDED)):
            trust[Trust.EPOCH] = epoch
        return status

    def can_serve(self, links: Links) -> bool:
        """SciPy's own arguments are not Python objects here, so Python can be given none of them but the numbers."""
        result, steps = self.interface.result, self.interface.steps
        if any(isinstance(each, ObjectInput) and self.is_own(each.source) for each in steps):
            return False
        if self.kind == "geometric_transform":
            return result.form == "tuple" and result.detail is None and all(map(_is_real, result.items))
        return _is_real(result) and (self.kind in INTEGRANDS or not links.hosts)

    def is_own(self, source: Source) -> bool:
        return source.root.step == "argument" and source.root.key < self.own

    def follow(self, source: Source) -> Word:
        if source.step == "argument":
            return self.code.parameters[4][Link.EXTRAS][source.key - self.own]
        return super().follow(source)

    def count_launch(self) -> tuple[Word, Word]:
        """Nothing reads the count of these calls."""
        return self.table, self.table

    def guard(self, guard: Guard) -> None:
        if not self.is_own(guard.source):
            super().guard(guard)
        elif guard.test == "length":
            self.require(self.given[2].equals(guard.expected) & self.given[3].equals(len(self.interface.result.items)))

    def number(self, step: NumberInput) -> None:
        if not self.is_own(step.source):
            return super().number(step)
        (part,), numbers = step.parts, self.given if self.kind == UNARY else self.given[int(self.kind == "quad")]
        self.values.bind(part, self.code.load(type_text(part.type), numbers.pointer(8 * step.source.key)))

    def array(self, step: ArrayInput) -> None:
        if not self.is_own(step.source):
            return super().array(step)
        data, extent = self.given[2 * step.source.key], self.given[2 * step.source.key + 1]
        record = self.code.words(2)
        record[0], record[1] = data, 0
        self.values.bind(step.memory, record.pointer())
        pairs = zip((*step.shape, *step.strides, step.address), (extent, 8, data), strict=True)
        for variable, value in (*pairs, (step.flags, np.empty(2).flags.num)):
            self.values.bind(variable, str(value))

    def box(self, result: Result, words: Word) -> Word:
        if self.kind == "generic_filter1d":
            return Word(self.code, str(DONE))
        if result.form == "tuple":
            status = Word(self.code, str(DONE))
            for position, item in enumerate(result.items):
                self.target = self.given[1] + 8 * position
                status &= self.box(item, words)
            return status
        if self.kind != "geometric_transform":
            self.target = (
                self.code.address(self.given.pointer(8 * INTEGRAND)) if self.kind in INTEGRANDS else self.given[2]
            )
        if result.form == "constant":
            self.deliver(self.code.call("double", "PyFloat_AsDouble", f"i64 {self.constant(result.detail)}"))
            return self.code.run("PyErr_Occurred").equals(0) * DONE
        return super().box(result, words)

    def box_number(self, kind: type, place: Word) -> Word:
        type = type_of(np.dtype(kind))
        assert type
        self.deliver(self.values.scalars.convert(load_word(self.code, type, place.pointer(), 0), type, FLOAT64))
        return Word(self.code, str(DONE))

    def deliver(self, value: str) -> None:
        assert self.target
        self.code.store("double", value, self.target.pointer())


class _QuickEntry(_CallbackEntry):
    """It declines a call that fails, and the whole entry runs that again to raise the error."""

    def fail(self, status: Word, context: Word, raiser: Callable[..., None]) -> None:
        if self.may_let_go:
            self.result.set(status.differs(Status.INTERRUPTED.value) * dispatcher.MISS)


class _TrustingEntry(_QuickEntry):
    """It takes the objects that the other entry found in this epoch, and checks only SciPy's own arguments."""

    def remember(self) -> None:
        pass

    def guard(self, guard: Guard) -> None:
        pass

    def find(self, source: Source) -> Word:
        return self.seen(self.code)[_OBJECTS + self.sources.index(source)]

    def keep(self, source: Source) -> Word:
        thing = self.find(source)
        if self.may_let_go:
            self.code.run("Py_IncRef", self.hold(thing))
        return thing
