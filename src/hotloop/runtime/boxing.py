"""Generated code that turns a kernel's words into Python objects, and back."""

import functools
import operator
from typing import Any

import numpy as np

from hotloop.backends.llvm.abi import Memory
from hotloop.backends.llvm.text import LIKELY, UNLIKELY
from hotloop.ir.interface import Result
from hotloop.runtime import layouts
from hotloop.runtime.words import Routine, Variable, Word

_EQUAL = 2
# Of an array's fields.
_WHOLE = 2


class Boxing:
    """`objects` are the variant's constants, which `table` points at. A failed `require` jumps to `self.mismatch`."""

    def __init__(self, code: Routine, objects: list[Any], table: Word) -> None:
        self.code, self.objects, self.table = code, objects, table
        self.mismatch = "leave"

    def constant(self, thing: object) -> Word:
        position = next((k for k, each in enumerate(self.objects) if each is thing), len(self.objects))
        self.objects[position : position + 1] = [thing]
        return self.table[position]

    def require(self, condition: Word) -> None:
        self.code.branch(condition.equals(0).truth, self.mismatch, UNLIKELY)

    def require_type(self, thing: Word, kind: type) -> None:
        self.require(thing.field(layouts.TYPE).equals(self.constant(kind)))

    def require_equal(self, thing: Word, expected: object) -> None:
        with self.code.given(thing.differs(self.constant(expected)), UNLIKELY):
            self.require_type(thing, type(expected))
            self.require(
                self.code.run("PyObject_RichCompareBool", thing, self.constant(expected), _EQUAL, bits=32).equals(1)
            )

    def require_array(self, array: Word, kind: type, dtype: np.dtype[Any], ndim: int) -> None:
        self.require_type(array, kind)
        codes = array.field(layouts.ARRAY_DTYPE).field(layouts.DTYPE_CODES, 32) & 0xFFFFFF
        self.require(codes.equals(layouts.dtype_codes(dtype)) & array.field(layouts.ARRAY_NDIM, 32).equals(ndim))
        if dtype.kind not in "biufc":
            self.require_equal(array.field(layouts.ARRAY_DTYPE), dtype)

    def unbox_number(self, thing: Word, kind: type) -> list[Word]:
        """Return the bits of each part of a number."""
        self.require_type(thing, kind)
        if kind is int:
            overflow = self.code.words(1)
            value = self.code.run("PyLong_AsLongLongAndOverflow", thing, overflow)
            self.require(overflow.field(0, 32).equals(0))
            return [value]
        if kind in (bool, np.bool_):
            return [thing.equals(self.constant(kind(True)))]
        parts = 2 if np.dtype(kind).kind == "c" else 1
        size = np.dtype(kind).itemsize // parts
        return [thing.field(layouts.SCALAR_VALUE + size * part, 8 * size) for part in range(parts)]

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
        code.run("Py_IncRef", thing := self.existing(result, words))
        return thing

    def existing(self, result: Result, words: Word) -> Word:
        return words[result.positions[0]][Memory.OBJECT] if result.form == "object" else self.constant(result.detail)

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
        with code.given(self.box_into(items + layouts.TUPLE_ITEMS, result, words), LIKELY):
            boxed.set(
                items if result.detail is None else code.run("PyObject_Call", self.constant(result.detail), items, 0)
            )
            if result.detail is None:
                code.leave(f"br label %{done}")
        code.run("Py_DecRef", items)
        code.start(done)
        return boxed.get()

    def box_into(self, slots: Word, result: Result, words: Word, *, lending: bool = False) -> Word:
        """Box the items of a tuple until one fails, and return whether none did. When `lending`, only those that
        `is_made` get a reference of their own."""
        code, owners, is_done = self.code, self.box_owners(result, words), Variable(self.code, 0)
        with code.forever() as done:
            for position, item in enumerate(result.items):
                if lending and not is_made(item):
                    slots[position] = self.existing(item, words)
                else:
                    thing = slots[position] = self.box(item, words)
                    code.branch(thing.equals(0).truth, done, UNLIKELY)
            is_done.set(1)
            code.leave(f"br label %{done}")
        for owner in owners:
            with code.given(owner.get()):
                code.run("Py_DecRef", owner.get())
        return is_done.get()

    def box_owners(self, result: Result, words: Word) -> list[Variable]:
        """Box the whole arrays ahead of any view, which would otherwise make a flat owner, and them views of that."""
        code, arrays = self.code, _arrays_in(result)
        if len(arrays) < 2:
            return []
        owners, wholes = [Variable(code, 0) for _ in arrays], [words[each.positions[_WHOLE]] for each in arrays]
        with code.given(functools.reduce(operator.and_, wholes).equals(0)):
            for owner, array, whole in zip(owners, arrays, wholes, strict=True):
                with code.given(whole):
                    owner.set(self.box(array, words))
                    # The second try raises it again.
                    with code.given(owner.get().equals(0)):
                        code.run("PyErr_Clear")
        return owners


def is_made(result: Result) -> bool:
    return result.form in ("number", "array", "tuple", "choice")


def _arrays_in(result: Result) -> list[Result]:
    if result.form == "tuple":
        return [array for item in result.items for array in _arrays_in(item)]
    return [result] * (result.form == "array")
