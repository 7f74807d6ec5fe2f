"""`specialize=`: the inputs that become constants, under guards on their very bits."""

import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.ir import ops
from hotloop.ir.expr import Expr, constant, make
from hotloop.ir.interface import ArrayInput, Source
from hotloop.ir.types import SIGNED

MOST_ELEMENTS = 256


def named_sources(
    function: Any, home: Source, names: Sequence[str], given: Sequence[Source], keywords: Sequence[str]
) -> set[Source]:
    """Return where the named parameters come from in this call. `home` is the function's own source."""
    if not names:
        return set()
    count, signature = len(given) - len(keywords), inspect.signature(function)
    try:
        bound = signature.bind_partial(*given[:count], **dict(zip(keywords, given[count:], strict=True))).arguments
    except TypeError:
        # The call itself is about to fail in the same way.
        return set()
    found: set[Source] = set()
    for name in names:
        if name in bound:
            value = bound[name]
            found.update(value.values() if type(value) is dict else value if type(value) is tuple else [value])
        elif type(function) is FunctionType:
            code, defaults = function.__code__, function.__defaults__ or ()
            with_defaults = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
            if name in with_defaults:
                found.add(home.then("Defaults").then("element", with_defaults.index(name)))
            else:
                found.add(home.then("KwDefaults").then("key", name))
    return found


def is_under(source: Source | None, roots: set[Source]) -> bool:
    while roots and source is not None:
        if source in roots:
            return True
        source = source.parent
    return False


def fix_number(parts: Sequence[Expr]) -> None:
    """Comparing bits tells 0.0 from -0.0, and finds a NaN again."""
    assumptions = current().assumptions
    for part in parts:
        bits = make(ops.BITCAST, part, type=SIGNED[part.type.bits]) if part.type.is_float else part
        assumptions.decide(bits.equals(assumptions.example(bits)))


def fix_array(declared: ArrayInput, array: np.ndarray[Any, Any], name: str, *, required: bool) -> bytes | None:
    """Guard the layout of a small array, and return its elements in C order. A large one inside an object is left."""
    if array.size > MOST_ELEMENTS:
        if required:
            refuse(
                f"`{name}` has {array.size:,} elements, and at most {MOST_ELEMENTS} can become constants",
                "leave it out of `specialize`",
            )
        return None
    for variable, value in zip((*declared.shape, *declared.strides), (*array.shape, *array.strides), strict=True):
        current().unify(variable, constant(value))
    return array.tobytes()
