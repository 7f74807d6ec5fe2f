"""The generated entry of a variant: it checks the guards, unboxes the inputs, runs the body and boxes the result."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from hotloop.backends.llvm.abi import CONTEXT_WORDS, FIRST_FUEL, Context, Memory, Status
from hotloop.backends.llvm.emitter import Links, store_word
from hotloop.backends.llvm.text import UNLIKELY, Module, type_text
from hotloop.backends.llvm.timers import READINGS
from hotloop.backends.llvm.values import Values
from hotloop.ir.expr import Expr, Var, all_of
from hotloop.ir.interface import ArrayInput, Guard, Interface, NumberInput, ObjectInput, Source
from hotloop.ir.program import Program
from hotloop.ir.schedule import Machine, loops_of
from hotloop.ir.types import MEMORY
from hotloop.optimize.contents import fixed_arrays
from hotloop.runtime import dispatcher, layouts, namespaces
from hotloop.runtime.boxing import Boxing
from hotloop.runtime.dispatcher import Meter
from hotloop.runtime.failures import raise_failure
from hotloop.runtime.hosts import emit_host_call, emit_locking, return_to_python
from hotloop.runtime.words import Routine, Variable, Word


def emit_entry(
    module: Module,
    program: Program,
    interface: Interface,
    links: Links,
    machine: Machine,
    watched: Sequence[Expr] | None = None,
) -> tuple[Any, ...]:
    """Define `entry` in `module`, and return the objects that it expects after its meter and its observer.

    Unless `watched` is None, the entry shows samples of its calls, with those values, to the observer.
    The constants are stored on disk, so a function among them must be a module's own, or a partial of one.
    """
    entry = Entry(Routine(module, "entry", 4), [object(), object()], interface, machine)
    if loops_of(program.body):
        # Optimizing the entry takes a fifth of the compile time, and saves less than a short loop costs.
        entry.code.attributes += " noinline optnone"
    if links.locks:
        emit_locking(module, entry.objects)
    entry.check_inputs(program)
    checks = tuple((each.failure, each.at, tuple(value.type for value in each.values)) for each in links.checks)
    entry.run_body(program, raiser := functools.partial(raise_failure, checks), watched, links.has_probes)
    if interface.callback:
        from hotloop.runtime.callback_entry import emit_callback_entry  # It needs the class below.

        emit_callback_entry(entry, program, links, raiser)
    for number, call in enumerate(links.hosts):
        emit_host_call(module, f"host{number}", call, entry.objects)
    if watched is not None:
        _emit_rehearsal(module, program.body.yields)
    return tuple(entry.objects[2:])


def _emit_rehearsal(module: Module, yields: Sequence[Expr]) -> None:
    """status rehearse(context*, words* parameters) runs the body, and drops its results."""
    code = Routine(module, "rehearse", 2)
    results = code.words(len(yields))
    status = _call_body(code, *code.parameters, results)
    code.give_if(status, status)
    _release(code, yields, results)
    code.end()


def _call_body(code: Routine, *arguments: Word) -> Word:
    return Word(code, code.call("i64", "@body", *(f"ptr {each.pointer()}" for each in arguments)))


def _release(code: Routine, yields: Sequence[Expr], results: Word) -> None:
    for position, value in enumerate(yields):
        if value.type is MEMORY:
            code.run("release", results[position])


class Entry(Boxing):
    def __init__(self, code: Routine, objects: list[Any], interface: Interface, machine: Machine) -> None:
        super().__init__(code, objects, code.parameters[0])
        self.values, self.interface = Values(self.code, machine), interface
        self.found: dict[Source, Word] = {}
        # References that are dropped on the way out. They keep captured arrays alive while the GIL is released.
        self.held: list[Variable] = []
        self.result = Variable(self.code, dispatcher.MISS)

    def hold(self, reference: Word) -> Word:
        variable = Variable(self.code, reference)
        self.code.slots.append(f"store i64 0, ptr {variable.slot}")
        self.held.append(variable)
        return reference

    def follow(self, source: Source) -> Word:
        """Return the object at the end of a path, or null if it is missing."""
        code = self.code
        if source.step == "argument":
            return code.parameters[1][source.key]
        if source.step == "constant":
            return self.constant(source.key)
        assert source.parent
        owner = self.find(source.parent)
        match source.step:
            case "key" if source.parent.step == "constant" and type(source.key) is str:
                return namespaces.search(code, owner, self.constant(source.key))
            case "key":
                return code.run("PyDict_GetItem", owner, self.constant(source.key))
            case "keys":
                return self.hold(code.run("PySequence_Tuple", owner))
            case "element":
                is_list = owner.field(layouts.TYPE).equals(self.constant(list))
                items = Variable(code, owner + layouts.TUPLE_ITEMS)
                with code.given(is_list):
                    items.set(owner.field(layouts.LIST_ITEMS))
                return items.get()[source.key]
            case "contents":
                return owner.field(layouts.CELL_CONTENTS)
            case "attribute":
                thing = self.hold(code.run("PyObject_GetAttr", owner, self.constant(source.key)))
                with code.given(thing.equals(0), UNLIKELY):
                    code.run("PyErr_Clear")
                return thing
        if source.step in layouts.FUNCTION_PARTS:
            return owner.field(layouts.FUNCTION_PARTS[source.step])
        return code.run(f"PyFunction_Get{source.step}", owner)

    def find(self, source: Source) -> Word:
        if source not in self.found:
            self.found[source] = self.follow(source)
            if source.step not in ("argument", "constant", "element", "Code", "Globals"):
                self.require(self.found[source])
        return self.found[source]

    def keep(self, source: Source) -> Word:
        """Find an object that is needed after the guards, when another thread may have unbound it."""
        thing = self.find(source)
        if source.step not in ("argument", "constant", "attribute"):
            self.code.run("Py_IncRef", self.hold(thing))
        return thing

    def guard(self, guard: Guard) -> None:
        if guard.test == "absent":
            self.require(self.follow(guard.source).equals(0))
            return
        thing = self.find(guard.source)
        if guard.test == "is":
            self.require(thing.equals(self.constant(guard.expected)))
        elif guard.test in ("same", "apart"):
            self.require(thing.equals(self.find(guard.expected)).equals(int(guard.test == "same")))
        elif guard.test == "equals":
            self.require_equal(thing, guard.expected)
        elif guard.test == "length":
            # Tuples, lists and dicts all keep their length in the same place.
            self.require(thing.field(layouts.LENGTH).equals(guard.expected))
        elif guard.test == "satisfies":
            verdict = self.hold(self.code.run("PyObject_CallOneArg", self.constant(guard.expected), thing))
            self.code.run("PyErr_Clear")
            self.require(verdict.equals(self.constant(True)))
        elif guard.source.step != "constant":
            self.require_type(thing, guard.expected)

    def number(self, step: NumberInput) -> None:
        code = self.code
        for part, word in zip(step.parts, self.unbox_number(self.find(step.source), step.kind), strict=True):
            bits = code.value(f"trunc i64 {word} to i{part.type.bits}") if part.type.bits < 64 else str(word)
            self.values.bind(part, code.value(f"bitcast i{part.type.bits} {bits} to {type_text(part.type)}"))

    def memory(self, variable: Var, thing: Word, data: Word | int) -> None:
        record = self.code.words(len(Memory))
        record[Memory.DATA], record[Memory.OBJECT] = data, thing
        record[Memory.REFERENCES] = record[Memory.OBJECT_IS_FLAT] = 0
        self.values.bind(variable, record.pointer())

    def array(self, step: ArrayInput) -> None:
        code, array, bind = self.code, self.keep(step.source), self.values.bind
        self.require_array(array, step.kind, step.dtype, len(step.shape))
        for offset, variables in ((layouts.ARRAY_SHAPE, step.shape), (layouts.ARRAY_STRIDES, step.strides)):
            for axis, variable in enumerate(variables):
                bind(variable, str(array.field(offset)[axis]))
        data = array.field(layouts.ARRAY_DATA)
        self.memory(step.memory, array, data)
        bind(step.address, str(data))
        bind(step.flags, code.load("i32", array.pointer(layouts.ARRAY_FLAGS)))

    def check_inputs(self, program: Program) -> None:
        (count, keywords), names = self.code.parameters[2:4], self.interface.keywords
        self.require(count.equals(self.interface.positional) & (keywords.differs(0) if names else keywords.equals(0)))
        if names:
            self.require(keywords.field(layouts.LENGTH).equals(len(names)))
            for position, name in enumerate(names):
                self.require_equal((keywords + layouts.TUPLE_ITEMS)[position], name)
        for step in self.interface.steps:
            if isinstance(step, Guard):
                if step.test != "holds":
                    self.guard(step)
            elif isinstance(step, NumberInput):
                self.number(step)
            elif isinstance(step, ObjectInput):
                self.memory(step.memory, self.keep(step.source), 0)
            else:
                self.array(step)
        conditions = all_of((*self.interface.equalities, *program.assumptions.guards()))
        self.code.branch(self.values.scalar(~conditions), "leave", UNLIKELY)
        # Only now is it known that the elements are there to be read.
        for array, elements in fixed_arrays(self.interface):
            data = self.find(array.source).field(layouts.ARRAY_DATA)
            for offset, element in elements:
                bits = f"i{8 * len(element)}"
                found, expected = self.code.load(bits, data.pointer(offset)), int.from_bytes(element, "little")
                self.code.branch(self.code.value(f"icmp ne {bits} {found}, {expected}"), "leave", UNLIKELY)

    def count_launch(self) -> tuple[Word, Word]:
        """Return the meter and its count."""
        meter = self.table[0].field(layouts.ARRAY_DATA)
        launches = meter[Meter.LAUNCHES] = meter[Meter.LAUNCHES] + 1
        with self.code.given(launches.equals(0), UNLIKELY):
            self.result.set(dispatcher.RERUN)
            self.code.leave("br label %leave")
        return meter, launches

    def call_body(self, context: Word, inputs: Word, results: Word) -> Word:
        return _call_body(self.code, context, inputs, results)

    def fail(self, status: Word, context: Word, raiser: Callable[..., None]) -> None:
        code = self.code
        self.result.set(status.equals(Status.RERUN.value) * dispatcher.RERUN)
        self.require(status.differs(Status.RERUN.value) & status.differs(Status.INTERRUPTED.value))
        arguments = code.words(2)
        for position, each in enumerate((status, context + 8 * Context.VALUES)):
            arguments[position] = self.hold(code.run("PyLong_FromLongLong", each))
        code.run("PyObject_Vectorcall", self.constant(raiser), arguments, 2, 0)

    def run_body(
        self, program: Program, raiser: Callable[..., None], watched: Sequence[Expr] | None, has_probes: bool
    ) -> None:
        code, yields = self.code, program.body.yields
        parameters: list[Var] = [each for each in program.parameters if self.values.find(each)]
        # A sample is the call's duration, the watched values, and then the body's own inputs.
        samples, watched = watched is not None or has_probes, watched or ()
        sampled = (*watched, *parameters)
        context = code.words(CONTEXT_WORDS + has_probes)
        sample, results = code.words(1 + len(sampled)), code.words(len(yields))
        for position, value in enumerate(sampled, 1):
            store_word(code, value.type, self.values.scalar(value), sample.pointer(), position)
        inputs, (meter, launches) = code.address(sample.pointer(8 * (1 + len(watched)))), self.count_launch()
        if samples:
            sample[0] = 0
            with code.given(launches > meter[Meter.NEXT_SAMPLE], UNLIKELY):
                sample[0] = code.run("read_clock")
        context[Context.SERVICES] = code.address(
            code.module.once("services", lambda: "@services = external global i64")
        )
        context[Context.FUEL], context[Context.HOST_CONSTANTS] = FIRST_FUEL, self.table
        context[Context.PARENT] = context[Context.STOP] = context[Context.HOST_STATE] = context[Context.HOST_LOCK] = 0
        if has_probes:
            # Each call brings a meter of its own, which the readings follow.
            context[READINGS] = meter + 8 * len(Meter)
        status = self.call_body(context, inputs, results)
        return_to_python(code, context)
        with code.given(status, UNLIKELY):
            self.fail(status, context, raiser)
            code.leave("br label %leave")
        self.result.set(self.box(self.interface.result, results))
        _release(code, yields, results)
        if samples:
            with code.given(sample[0], UNLIKELY):
                self.result.set(code.run("report_sample", self.table[1], sample, 1 + len(sampled), self.result.get()))
        code.start("leave")
        for reference in self.held:
            with code.given(reference.get()):
                code.run("Py_DecRef", reference.get())
        code.end(self.result.get())
