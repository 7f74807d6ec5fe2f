"""The statuses of an exported function, and the message that it leaves for its thread.

A message is compiled to bytes: its status, and then pieces, each of which is a kind and a C format.
Every piece but the last prints one word, and its kind says what that word holds.
"""

import os
import re
import string
from collections.abc import Sequence
from enum import IntEnum

from hotloop.backends.llvm.text import Module
from hotloop.errors import CompileError
from hotloop.exporting.system import variadic
from hotloop.ir.program import Check
from hotloop.ir.types import Type
from hotloop.runtime.words import Routine, Variable, Word

_LONGEST_MESSAGE = 1024
# Any other kind is an integer's bits, with `_UNSIGNED` added if it is.
_LAST, _FLOAT, _DOUBLE, _UNSIGNED = 0, 2, 3, 128


class Outcome(IntEnum):
    OK = 0
    UNSUPPORTED = 1
    MEMORY_ERROR = 2
    INDEX_ERROR = 3
    VALUE_ERROR = 4
    ZERO_DIVISION_ERROR = 5
    OVERFLOW_ERROR = 6
    OTHER_ERROR = 7
    DEVICE_ERROR = 8


MEANINGS = {
    Outcome.OK: "The call succeeded.",
    Outcome.UNSUPPORTED: "The code was not compiled for these arguments.",
    Outcome.MEMORY_ERROR: "Memory ran out.",
    Outcome.INDEX_ERROR: "Python would have raised IndexError.",
    Outcome.VALUE_ERROR: "Python would have raised ValueError.",
    Outcome.ZERO_DIVISION_ERROR: "Python would have raised ZeroDivisionError.",
    Outcome.OVERFLOW_ERROR: "Python would have raised OverflowError, or an int passed 64 bits.",
    Outcome.OTHER_ERROR: "Python would have raised another exception.",
    Outcome.DEVICE_ERROR: "CUDA has failed.",
}
_OUTCOMES = {
    CompileError: Outcome.UNSUPPORTED,
    MemoryError: Outcome.MEMORY_ERROR,
    IndexError: Outcome.INDEX_ERROR,
    ValueError: Outcome.VALUE_ERROR,
    ZeroDivisionError: Outcome.ZERO_DIVISION_ERROR,
    OverflowError: Outcome.OVERFLOW_ERROR,
}


def literally(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def message(outcome: Outcome, template: str, types: Sequence[Type] = ()) -> bytes:
    """`template` is one for `str.format`, with a field for each of the `types`. That of a `char*` is "{:s}"."""
    pieces, waiting, remaining = [bytes([outcome])], b"", iter(types)
    for text, field, given, _ in string.Formatter().parse(template):
        waiting += text.replace("%", "%%").replace("\0", " ").encode(errors="replace")
        if field is not None:
            type, layout = next(remaining), given or ""
            if layout == "s":
                kind, form = 64, "s"
            elif type.is_float:
                kind = _DOUBLE if type.bits == 64 else _FLOAT
                form = layout if re.fullmatch(r"\.\d\d?[efg]", layout) else ".15g" if kind == _DOUBLE else ".7g"
            else:
                kind, form = min(type.bits, 64) + _UNSIGNED * (type.kind != "i"), "lld" if type.kind == "i" else "llu"
            pieces.append(bytes([kind]) + waiting + f"%{form}\0".encode())
            waiting = b""
    return b"".join([*pieces, bytes([_LAST]), waiting])


def message_of(check: Check) -> bytes:
    failure, at = check.failure, check.at
    assert failure
    outcome = next((each for kind, each in _OUTCOMES.items() if issubclass(failure.kind, kind)), Outcome.OTHER_ERROR)
    if check.values and not failure.arguments:
        text = ", ".join("{}" for _ in check.values)
    elif check.values:
        # In Python, a number in such a field is an error.
        text = failure.arguments[0].replace(":s}", "}")
    else:
        text = literally(failure.arguments[0] if failure.kind is CompileError else str(failure.build(())))
    place = literally(f" ({os.path.basename(at.file)}, line {at.line})")
    kind = literally(failure.kind.__name__) + ": " * bool(text)
    return message(outcome, kind + text + place, [each.type for each in check.values])


def last_message(code: Routine) -> Word:
    definition = f"@message = internal thread_local global [{_LONGEST_MESSAGE} x i8] zeroinitializer"
    variable = code.module.once("message", lambda: definition)
    return code.address(code.call("ptr", "llvm.threadlocal.address.p0", f"ptr {variable}"))


def define(module: Module) -> None:
    """fail(message, words) writes this thread's message, and gives the status."""
    code = Routine(module, "fail", 2)
    (start, words), text = code.parameters, last_message(code)
    piece, length = Variable(code, start + 1), Variable(code, 0)

    def append(type: str, word: Word | int) -> None:
        place = text + length.get(), Word(code, str(_LONGEST_MESSAGE)) - length.get(), piece.get() + 1
        if module.system == "win32":
            # Its `snprintf` is an inline function that calls this. There a `va_list` points at words.
            arguments, as_in_c99 = code.words(1), 2
            arguments[0] = word
            code.run("__stdio_common_vsprintf", as_in_c99, *place, 0, arguments, bits=32)
        else:
            variadic(code, "snprintf", place, f"{type} {code.value(f'bitcast i64 {word} to {type}')}")
        length.set(code.run("strlen", text))

    with code.each(0, _LONGEST_MESSAGE) as position:
        kind = piece.get().field(0, 8)
        with code.given(kind.equals(_LAST)):
            append("i64", 0)
            code.give(start.field(0, 8))
        word = words[position]
        with code.given(kind.equals(_FLOAT)):
            wide = code.value(f"fpext float {code.load('float', (words + position * 8).pointer())} to double")
            append("double", code.word(f"bitcast double {wide} to i64"))
        with code.given(kind.equals(_DOUBLE)):
            append("double", word)
        with code.given(kind > _DOUBLE):
            spare = Word(code, "64") - kind % _UNSIGNED
            raised = code.value(f"shl i64 {word}, {spare}")
            signed, unsigned = (code.value(f"{shift} i64 {raised}, {spare}") for shift in ("ashr", "lshr"))
            append("i64", code.word(f"select i1 {(kind < _UNSIGNED).truth}, i64 {signed}, i64 {unsigned}"))
        piece.set(piece.get() + code.run("strlen", piece.get()) + 1)
    code.end(start.field(0, 8))
