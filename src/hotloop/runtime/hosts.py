"""Generated code for a kernel's call of a Python function."""

import functools
from typing import Any

import numpy as np

from hotloop.backends.llvm.abi import Context, Status
from hotloop.backends.llvm.text import LIKELY, UNLIKELY, Module
from hotloop.backends.llvm.values import no_memory
from hotloop.ir.interface import Result
from hotloop.ir.program import Call, HostFunction
from hotloop.ir.types import MEMORY
from hotloop.runtime import layouts
from hotloop.runtime.boxing import Boxing, is_made
from hotloop.runtime.failures import refuse_result
from hotloop.runtime.words import Routine, Variable, Word

# `PY_VECTORCALL_ARGUMENTS_OFFSET`, as a signed word.
_MAY_USE_WORD_BEFORE = -(2**63)


def return_to_python(code: Routine, context: Word) -> None:
    """Take the GIL, which then stays with this thread until the next poll, and let go of any lock."""
    with code.given(context[Context.HOST_STATE], UNLIKELY):
        code.run("PyEval_RestoreThread", context[Context.HOST_STATE])
        context[Context.HOST_STATE] = 0
    if "let_go" in code.module.parts:
        code.run("@let_go", context)


def emit_locking(module: Module, objects: list[Any]) -> None:
    """A kernel holds one lock at a time, so it cannot wait for a thread that waits for it."""

    def call(code: Routine, lock: Word, method: str) -> Word:
        name, arguments = (
            Boxing(code, objects, code.parameters[0][Context.HOST_CONSTANTS]).constant(method),
            code.words(1),
        )
        arguments[0] = lock
        code.run("Py_DecRef", result := code.run("PyObject_VectorcallMethod", name, arguments, 1, 0))
        return result

    code = Routine(module, "let_go", 1, "internal i64")
    (context,), error = code.parameters, code.words(3)
    with code.given(lock := context[Context.HOST_LOCK]):
        # Ctrl-C may have left an exception waiting.
        code.run("PyErr_Fetch", error, error + 8, error + 16)
        call(code, lock, "release")
        code.run("Py_DecRef", lock)
        code.run("PyErr_Restore", error[0], error[1], error[2])
        context[Context.HOST_LOCK] = 0
    code.end()

    code = Routine(module, "hold_lock", 2, "internal i64")
    context, lock = code.parameters
    return_to_python(code, context)
    code.give_if(call(code, lock, "acquire").equals(0), Status.INTERRUPTED.value)
    code.run("Py_IncRef", lock)
    context[Context.HOST_LOCK] = lock
    code.end(Status.DONE.value)


def emit_host_call(module: Module, name: str, call: Call, objects: list[Any]) -> None:
    target = call.target
    assert isinstance(target, HostFunction)
    refuse = functools.partial(refuse_result, target.name, call.at)
    code = Routine(module, name, 3, "internal i64")
    code.attributes += " noinline optnone"
    context, inputs, results = code.parameters
    return_to_python(code, context)
    boxing = _Unboxing(code, objects, context[Context.HOST_CONSTANTS])
    result = boxing.call(target, inputs, results)
    code.give_if(result.equals(0), Status.INTERRUPTED.value)
    for position, variable in enumerate(call.results):
        results[position] = code.address(no_memory(code)) if variable.type is MEMORY else 0
    boxing.unbox(target.returns, result, results, fill=False)
    boxing.unbox(target.returns, result, results, fill=True)
    code.run("Py_DecRef", result)
    code.give(Status.DONE.value)
    code.start("leave")
    code.run("PyObject_CallOneArg", boxing.constant(refuse), result)
    code.run("Py_DecRef", result)
    code.end(Status.INTERRUPTED.value)


def _is_held_once(thing: Word) -> Word:
    return thing.field(layouts.REFERENCES, 32).equals(1)


class _Unboxing(Boxing):
    wants_private = False

    def call(self, target: HostFunction, inputs: Word, words: Word) -> Word:
        """Return the result of a call, or null."""
        code, count, result = self.code, len(target.arguments.items), Variable(self.code, 0)
        # The word before the arguments is the callee's to use, and then holds the result for a repair.
        slots = code.words(1 + count) + 8
        made = [k for k, item in enumerate(target.arguments.items) if is_made(item)]
        for position in made:
            slots[position] = 0
        with code.given(self.box_into(slots, target.arguments, inputs, lending=True), LIKELY):
            names = self.constant(target.keywords) if target.keywords else 0
            positional = count - len(target.keywords) + _MAY_USE_WORD_BEFORE
            result.set(code.run("PyObject_Vectorcall", self.constant(target.function), slots, positional, names))
            if target.repair:
                self.repair(target, result, slots, words)
        for position in made:
            code.run("Py_DecRef", slots[position])
        return result.get()

    def repair(self, target: HostFunction, result: Variable, slots: Word, words: Word) -> None:
        """Put a call's result through its `repair`, unless that would change nothing."""
        code, first, done = self.code, result.get(), self.code.new_label()
        code.branch(first.equals(0).truth, done, UNLIKELY)
        outer, self.mismatch, self.wants_private = self.mismatch, code.new_label(), True
        self.unbox(target.returns, first, words, fill=False)
        code.lines += [f"br label %{done}", f"{self.mismatch}:"]
        self.mismatch, self.wants_private = outer, False
        slots[-1], count = first, 1 + len(target.arguments.items)
        result.set(code.run("PyObject_Vectorcall", self.constant(target.repair), slots - 8, count, 0))
        code.run("Py_DecRef", first)
        code.start(done)

    def require_private(self, array: Word, layout: str) -> None:
        flags, base = array.field(layouts.ARRAY_FLAGS, 32), array.field(layouts.ARRAY_BASE)
        self.require(_is_held_once(array) & (flags & layouts.CONTIGUOUS[layout]).differs(0))
        owner = Variable(self.code, array)
        with self.code.given(base):
            self.require_type(base, np.ndarray)
            self.require(_is_held_once(base))
            owner.set(base)
        self.require(owner.get().field(layouts.ARRAY_FLAGS, 32) & layouts.OWNS_DATA)

    def unbox(self, form: Result, thing: Word, words: Word, *, fill: bool) -> None:
        """Without `fill`, only test that `thing` has the form. That comes first, so a mismatch leaks nothing."""
        code, places = self.code, form.positions
        match form.form:
            case "constant":
                self.require(thing.equals(self.constant(form.detail)))
            case "number":
                for place, word in zip(places, self.unbox_number(thing, form.detail), strict=True):
                    words[place] = word
            case "object" if not fill:
                if form.detail is not object:
                    self.require_type(thing, form.detail)
            case "array" if not fill:
                dtype, ndim, layout = form.detail
                self.require_array(thing, np.ndarray, dtype, ndim)
                if layout and self.wants_private:
                    self.require_private(thing, layout)
            case "object" | "array":
                record = words[places[0]] = code.run(
                    "adopt", thing, thing.field(layouts.ARRAY_DATA) if places[1:] else 0
                )
                with code.given(record.equals(0), UNLIKELY):
                    code.give(Status.OUT_OF_MEMORY.value)
                if form.form == "array":
                    self.describe_array(thing, words, places[1:])
            case "tuple":
                self.require_type(thing, form.detail)
                self.require(thing.field(layouts.LENGTH).equals(len(form.items)))
                if self.wants_private:
                    self.require(_is_held_once(thing))
                for position, item in enumerate(form.items):
                    self.unbox(item, (thing + layouts.TUPLE_ITEMS)[position], words, fill=fill)
            case "choice":
                outer, done = self.mismatch, code.new_label()
                for place, item in zip(places, form.items, strict=True):
                    self.mismatch = code.new_label()
                    self.unbox(item, thing, words, fill=False)
                    if fill:
                        self.unbox(item, thing, words, fill=True)
                        words[place] = 1
                    code.lines += [f"br label %{done}", f"{self.mismatch}:"]
                self.mismatch = outer
                code.lines += [f"br label %{outer}", f"{done}:"]

    def describe_array(self, array: Word, words: Word, places: tuple[int, ...]) -> None:
        ndim = len(places) // 2
        words[places[0]] = (array.field(layouts.ARRAY_FLAGS, 32) & layouts.WRITEABLE).differs(0)
        for axis in range(ndim):
            words[places[1 + axis]] = array.field(layouts.ARRAY_SHAPE)[axis]
            words[places[1 + ndim + axis]] = array.field(layouts.ARRAY_STRIDES)[axis]
