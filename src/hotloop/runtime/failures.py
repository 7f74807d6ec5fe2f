"""The exceptions that generated code asks Python to raise."""

import ctypes
import reprlib
from collections.abc import Sequence

import numpy as np

from hotloop.backends.llvm.abi import Status
from hotloop.errors import CompileError, Location, after_conversion
from hotloop.ir.program import Failure
from hotloop.ir.types import Type


def raise_failure(checks: Sequence[tuple[Failure | None, Location, Sequence[Type]]], status: int, address: int) -> None:
    if status == Status.OUT_OF_MEMORY:
        raise MemoryError("unable to allocate an array")
    failure, at, types = checks[status - Status.RERUN - 1]
    assert failure
    error = failure.build(
        [np.frombuffer(ctypes.string_at(address + 8 * k, 8), type.dtype)[0].item() for k, type in enumerate(types)]
    )
    if getattr(error, "at", None) is None:
        error.add_note(at.describe())
    raise error


def refuse_result(label: str, at: Location, result: object) -> None:
    if type(result) is int and result.bit_length() > 63:
        raise OverflowError(f"`{label}` gave an int of more than 64 bits, which is the most that hotloop keeps")
    kind = (
        f"{result.ndim}-dimensional array of {result.dtype}"
        if isinstance(result, np.ndarray)
        else type(result).__name__
    )
    raise CompileError(
        f"`{label}` gave {reprlib.repr(result)}, and the code was not compiled for this {kind}",
        after_conversion((result,), "call it through `hotloop.callback`, which takes an example of its result"),
        at,
    )
