"""The generated entry of a variant: it checks the guards, unboxes the inputs, runs the body and boxes the result."""

import ctypes
from typing import Any

import numpy as np

from hotloop.backends.llvm.abi import CONTEXT_WORDS, FIRST_FUEL, Context, Memory, Status
from hotloop.backends.llvm.emitter import store_word
from hotloop.backends.llvm.text import UNLIKELY, Module, type_text
from hotloop.backends.llvm.values import Values
from hotloop.ir.expr import Var, all_of
from hotloop.ir.interface import ArrayInput, Guard, Interface, NumberInput, Result, Source
from hotloop.ir.program import Check, Program
from hotloop.ir.schedule import Machine, loops_of
from hotloop.ir.types import BOOL, MEMORY
from hotloop.runtime import dispatcher, layouts
from hotloop.runtime.words import Routine, Variable, Word

_EQUAL = 2


def emit_entry(
    module: Module, program: Program, interface: Interface, checks: list[Check], machine: Machine
) -> tuple[Any, ...]:
    """Define `entry` in `module`, and return the objects that it expects as its constants."""
    entry = _Entry(module, interface, machine)
    if loops_of(program.body):
        # Optimizing the entry takes a fifth of the compile time, and saves less than a short loop costs.
        entry.code.attributes += " noinline optnone"
    entry.check_inputs(program)
    entry.run_body(program, _Raiser(checks))
    return tuple(entry.objects)


class _Raiser:
    def __init__(self, checks: list[Check]) -> None:
        self.checks = [(check.failure, check.at, [value.type.dtype for value in check.values]) for check in checks]

    def __call__(self, status: int, address: int) -> None:
        if status == Status.OUT_OF_MEMORY:
            raise MemoryError("unable to allocate an array")
        failure, at, dtypes = self.checks[status - Status.RERUN - 1]
        assert failure
        error = failure.build(
            [np.frombuffer(ctypes.string_at(address + 8 * k, 8), dtype)[0].item() for k, dtype in enumerate(dtypes)]
        )
        if getattr(error, "at", None) is None:
            error.add_note(at.describe())
        raise error


class _Entry:
    def __init__(self, module: Module, interface: Interface, machine: Machine) -> None:
        self.code = Routine(module, "entry", 4)
        self.values, self.interface = Values(self.code, machine), interface
        self.objects: list[Any] = []
        self.found: dict[Source, Word] = {}
        # References that are dropped on the way out. They keep captured arrays alive while the GIL is released.
        self.held: list[Variable] = []
        self.result = Variable(self.code, dispatcher.MISS)

    def constant(self, thing: object) -> Word:
        position = next((k for k, each in enumerate(self.objects) if each is thing), len(self.objects))
        self.objects[position : position + 1] = [thing]
        return self.code.parameters[0][position]

    def require(self, condition: Word) -> None:
        self.code.branch(condition.equals(0).truth, "leave", UNLIKELY)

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

    def require_type(self, thing: Word, kind: type) -> None:
        self.require(thing.field(layouts.TYPE).equals(self.constant(kind)))

    def require_equal(self, thing: Word, expected: object) -> None:
        with self.code.given(thing.differs(self.constant(expected)), UNLIKELY):
            self.require_type(thing, type(expected))
            self.require(
                self.code.run("PyObject_RichCompareBool", thing, self.constant(expected), _EQUAL, bits=32).equals(1)
            )

    def guard(self, guard: Guard) -> None:
        if guard.test == "absent":
            self.require(self.follow(guard.source).equals(0))
            return
        thing = self.find(guard.source)
        if guard.test == "is":
            self.require(thing.equals(self.constant(guard.expected)))
        elif guard.test == "equals":
            self.require_equal(thing, guard.expected)
        elif guard.test == "length":
            # Tuples, lists and dicts all keep their length in the same place.
            self.require(thing.field(layouts.LENGTH).equals(guard.expected))
        elif guard.source.step != "constant":
            self.require_type(thing, guard.expected)

    def number(self, step: NumberInput) -> None:
        code, thing, part = self.code, self.find(step.source), step.parts[0]
        self.require_type(thing, step.kind)
        if step.kind is int:
            overflow = code.words(1)
            self.values.bind(part, str(code.run("PyLong_AsLongLongAndOverflow", thing, overflow)))
            self.require(overflow.field(0, 32).equals(0))
        elif part.type is BOOL:
            self.values.bind(part, thing.equals(self.constant(step.kind(True))).truth)
        else:
            for position, each in enumerate(step.parts):
                self.values.bind(
                    each,
                    code.load(type_text(each.type), thing.pointer(layouts.SCALAR_VALUE + position * each.type.size)),
                )

    def array(self, step: ArrayInput) -> None:
        code, array, bind = self.code, self.keep(step.source), self.values.bind
        self.require_type(array, np.ndarray)
        codes = array.field(layouts.ARRAY_DTYPE).field(layouts.DTYPE_CODES, 32) & 0xFFFFFF
        self.require(
            codes.equals(layouts.dtype_codes(step.dtype)) & array.field(layouts.ARRAY_NDIM, 32).equals(len(step.shape))
        )
        for offset, variables in ((layouts.ARRAY_SHAPE, step.shape), (layouts.ARRAY_STRIDES, step.strides)):
            for axis, variable in enumerate(variables):
                bind(variable, str(array.field(offset)[axis]))
        record, data = code.words(len(Memory)), array.field(layouts.ARRAY_DATA)
        record[Memory.DATA], record[Memory.OBJECT] = data, array
        record[Memory.REFERENCES] = record[Memory.OBJECT_IS_FLAT] = 0
        bind(step.memory, record.pointer())
        bind(step.address, str(data))
        bind(step.flags, code.load("i32", array.pointer(layouts.ARRAY_FLAGS)))

    def check_inputs(self, program: Program) -> None:
        (_, _, count, keywords), names = self.code.parameters, self.interface.keywords
        self.require(count.equals(self.interface.positional) & (keywords.differs(0) if names else keywords.equals(0)))
        if names:
            self.require(keywords.field(layouts.LENGTH).equals(len(names)))
            for position, name in enumerate(names):
                self.require_equal((keywords + layouts.TUPLE_ITEMS)[position], name)
        for step in self.interface.steps:
            if isinstance(step, Guard):
                self.guard(step)
            elif isinstance(step, NumberInput):
                self.number(step)
            else:
                self.array(step)
        self.keep_sources(self.interface.result)
        conditions = all_of((*self.interface.equalities, *program.assumptions.guards()))
        self.code.branch(self.values.scalar(~conditions), "leave", UNLIKELY)

    def keep_sources(self, result: Result) -> None:
        if result.form == "source":
            self.keep(result.detail)
        for item in result.items:
            self.keep_sources(item)

    def run_body(self, program: Program, raiser: _Raiser) -> None:
        code, yields = self.code, program.body.yields
        parameters: list[Var] = [each for each in program.parameters if self.values.find(each)]
        context, inputs, results = code.words(CONTEXT_WORDS), code.words(len(parameters)), code.words(len(yields))
        for position, variable in enumerate(parameters):
            store_word(code, variable.type, self.values.scalar(variable), inputs.pointer(), position)
        context[Context.SERVICES] = code.address(
            code.module.once("services", lambda: "@services = external global i64")
        )
        context[Context.FUEL] = FIRST_FUEL
        context[Context.PARENT] = context[Context.STOP] = context[Context.HOST_STATE] = 0
        status = Word(
            code, code.call("i64", "@body", *(f"ptr {each.pointer()}" for each in (context, inputs, results)))
        )
        with code.given(context[Context.HOST_STATE], UNLIKELY):
            code.run("PyEval_RestoreThread", context[Context.HOST_STATE])
        with code.given(status, UNLIKELY):
            self.result.set(status.equals(Status.RERUN.value) * dispatcher.RERUN)
            self.require(status.differs(Status.RERUN.value) & status.differs(Status.INTERRUPTED.value))
            numbers = [
                self.hold(code.run("PyLong_FromLongLong", each)) for each in (status, context + 8 * Context.VALUES)
            ]
            arguments = code.words(2)
            arguments[0], arguments[1] = numbers
            code.run("PyObject_Vectorcall", self.constant(raiser), arguments, 2, 0)
            code.leave("br label %leave")
        self.result.set(self.box(self.interface.result, results))
        for position, value in enumerate(yields):
            if value.type is MEMORY:
                code.run("release", results[position])
        code.start("leave")
        for reference in self.held:
            code.run("Py_DecRef", reference.get())
        code.end(self.result.get())

    def box(self, result: Result, words: Word) -> Word:
        """Return a new reference, or null with an error set."""
        code = self.code
        place = words + 8 * result.positions[0] if result.positions else words
        match result.form:
            case "number":
                return self.box_number(result.detail, place)
            case "array":
                return code.run("box_array", self.constant(result.detail), (len(result.positions) - 4) // 2, place)
            case "tuple":
                return self.box_items(result, words)
            case "choice":
                chosen, done = Variable(code, 0), code.new_label()
                for position, item in zip(result.positions, result.items, strict=False):
                    with code.given(words[position]):
                        chosen.set(self.box(item, words))
                        code.leave(f"br label %{done}")
                chosen.set(self.box(result.items[-1], words))
                code.start(done)
                return chosen.get()
        thing = self.found[result.detail] if result.form == "source" else self.constant(result.detail)
        code.run("Py_IncRef", thing)
        return thing

    def box_number(self, kind: type, place: Word) -> Word:
        code = self.code
        if kind in (int, bool):
            return code.run("PyLong_FromLongLong" if kind is int else "PyBool_FromLong", place[0])
        if kind in (float, complex):
            parts = [f"double {code.load('double', place.pointer(8 * k))}" for k in range(1 + (kind is complex))]
            return Word(
                code, code.call("i64", "PyFloat_FromDouble" if kind is float else "PyComplex_FromDoubles", *parts)
            )
        if kind is np.complex64:
            code.store("float", code.load("float", place.pointer(8)), place.pointer(4))
        return code.run("PyArray_Scalar", place, self.constant(np.dtype(kind)), 0)

    def box_items(self, result: Result, words: Word) -> Word:
        code, done = self.code, self.code.new_label()
        items, boxed = code.run("PyTuple_New", len(result.items)), Variable(code, 0)
        code.branch(items.equals(0).truth, done, UNLIKELY)
        with code.forever() as failed:
            for position, item in enumerate(result.items):
                thing = (items + layouts.TUPLE_ITEMS)[position] = self.box(item, words)
                code.branch(thing.equals(0).truth, failed, UNLIKELY)
            boxed.set(
                items if result.detail is None else code.run("PyObject_Call", self.constant(result.detail), items, 0)
            )
            code.leave(f"br label %{done if result.detail is None else failed}")
        code.run("Py_DecRef", items)
        code.start(done)
        return boxed.get()
