"""Why a call needs another variant, for `HOTLOOP_TRACE`. The generated guards say only that one of them failed."""

import reprlib
from typing import Any

from hotloop.ir import ops, serialize
from hotloop.ir.expr import Expr, evaluate
from hotloop.ir.interface import ArrayInput, Guard, Interface, NumberInput, Source
from hotloop.ir.printer import format_expression
from hotloop.ir.serialize import Table
from hotloop.runtime.layouts import WRITEABLE
from hotloop.runtime.traced import Traced


def failed_guard(old: Traced, guards: str, new: Traced) -> str:
    """Return the first guard of the code for `old`, with its optimizer's `guards`, that the call `new` fails."""
    table = Table(old.table.objects, old.table.descriptions, old.table.examples)
    interface: Interface = serialize.load(old.text, table)[1]
    if interface[:2] != new.interface[:2]:
        return "the arguments are passed in another way"
    steps = {(_path(step.source), _test(step)): step for step in new.interface.steps}
    examples, values = new.table.values(), table.values()
    for step in interface.steps:
        path = _path(step.source)
        other = steps.get((path, _test(step)))
        if other is None or not _alike(step, other):
            now = other or next((each for (place, _), each in steps.items() if place == path), None)
            if now is not None:
                return f"{path} was {_describe(step)}, and is now {_describe(now)}"
        else:
            values.update(zip(_variables(step), (examples[each] for each in _variables(other)), strict=True))
    by_position = {table.inputs[variable]: value for variable, value in values.items()}
    table = Table(examples=[by_position.get(position) for position in range(len(old.table.examples))])
    pending = [(each, values) for each in interface.equalities]
    conditions = serialize.load(guards, table)
    pending += [(each, table.values()) for each in conditions]
    while pending:
        condition, known = pending.pop(0)
        if condition.op is ops.AND:
            pending[:0] = [(each, known) for each in condition.operands]
        elif not evaluate(condition, known):
            variables = sorted(condition.variables, key=lambda each: each.serial)
            if len(variables) == 1 and variables[0].name.endswith("_flags"):
                return f"{variables[0].name.removesuffix('_flags')} is now {_describe_flags(known[variables[0]])}"
            given = ", ".join(f"{each.name} = {known[each]}" for each in variables)
            return f"{format_expression(condition)} fails for {given}"
    return "it reads other objects"


def _describe_flags(flags: int) -> str:
    layout = "C-contiguous" if flags & 1 else "F-contiguous" if flags & 2 else "not contiguous"
    return layout if flags & WRITEABLE else f"{layout} and read-only"


def _path(source: Source) -> str:
    if source.parent is None:
        if source.step == "argument":
            return f"argument {source.key}"
        name = source.key.get("__name__") if type(source.key) is dict else getattr(source.key, "__name__", None)
        return str(name or type(source.key).__name__)
    owner = _path(source.parent)
    if source.step == "attribute" or (source.step == "key" and source.parent.step == "constant"):
        return f"{owner}.{source.key}"
    return f"{owner}[{source.key!r}]" if source.step in ("key", "element") else f"{owner}.{source.step.lower()}"


def _test(step: Any) -> str:
    return step.test if isinstance(step, Guard) else type(step).__name__


def _variables(step: Any) -> tuple[Expr, ...]:
    if isinstance(step, ArrayInput):
        return (*step.shape, *step.strides, step.flags, step.address)
    return step.parts if isinstance(step, NumberInput) else ()


def _alike(a: Any, b: Any) -> bool:
    if isinstance(a, Guard) and a.test in ("is", "type"):
        return a.expected is b.expected
    return _describe(a) == _describe(b) and (
        not isinstance(a, Guard) or a.test not in ("equals", "holds") or a[1:] == b[1:]
    )


def _describe(step: Any) -> str:
    if isinstance(step, ArrayInput):
        return f"a {len(step.shape)}-dimensional array of {step.dtype}"
    if isinstance(step, NumberInput):
        return f"of type {step.kind.__name__}"
    match step:
        case Guard(test="type", expected=kind):
            return f"of type {kind.__name__}"
        case Guard(test="length", expected=length):
            return f"of length {length}"
        case Guard(test="holds", expected=(_, _, data)):
            return f"an array of the bytes {reprlib.repr(data.hex())}"
        case Guard(test="absent"):
            return "missing"
        case Guard(test="is" | "equals", expected=expected):
            return reprlib.repr(expected)
    return "an object"
