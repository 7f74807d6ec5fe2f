"""Merging the values that arrive at one point by different paths."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.lessons import Level
from hotloop.frontend.objects.forms import Live
from hotloop.frontend.values import (
    Array,
    Composite,
    List,
    Mixed,
    Mutable,
    Outside,
    Scalar,
    Staged,
    Unusable,
    Value,
    alternatives_of,
    array_buffer,
    as_scalar,
    is_number,
    narrow,
    number,
)
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, Expr, any_of, cast, make, select
from hotloop.ir.program import memory_of
from hotloop.ir.types import INT64, Type


class _Absent:
    """A path on which nothing will read the value."""


ABSENT: Any = _Absent()
# Given a name and an expression for each path (None where it does not matter), returns the merged one.
Slot = Callable[[str, list[Expr | None]], Expr]
_MOST_LIST_LENGTHS, _MOST_OBJECTS = 2, 4


class Variables(dict[str, Value]):
    """A function's variables. One that is missing will not be read."""

    # The variables before the branch that these are the outcome of.
    before: dict[str, Value] = {}  # noqa: RUF012


def join(values: Sequence[Value], slot: Slot, name: str = "joined") -> Value:
    """Return one value that stands for each of `values`. `slot` is called in a fixed order."""
    present = [value for value in values if value is not ABSENT]
    if not present:
        return ABSENT
    first = present[0]
    if isinstance(first, Variables):
        merged = Variables()
        for key in dict.fromkeys(key for value in present for key in value):
            sides = [value if value is ABSENT else value.get(key, ABSENT) for value in values]
            old = first.before.get(key, ABSENT)
            merged[key] = old if all(side is old or side is ABSENT for side in sides) else join(sides, slot, key)
        return merged
    if len(present) == len(values) and all(value is first for value in values):
        return first
    return _join_kinds(values, slot, name)


def _join_kinds(values: Sequence[Value], slot: Slot, name: str) -> Value:
    values = _with_real_strings(values)
    groups: dict[Hashable, list[tuple[Expr, Value]]] = {}
    for side, value in enumerate(values):
        if value is ABSENT:
            continue
        for condition, each in alternatives_of(value):
            if isinstance(each, Unusable):
                return each
            groups.setdefault(_kind(each), [(FALSE, ABSENT)] * len(values))[side] = condition, each
    numbers = _join_numbers({kind: sides for kind, sides in groups.items() if isinstance(kind, type)}, slot, name)
    merged = [
        numbers[kind] if kind in numbers else _join_alike([v for _, v in groups[kind]], slot, name) for kind in groups
    ]
    if len(merged) == 1:
        return merged[0]
    for each in merged:
        if isinstance(each, Unusable):
            return each
    lists = [each for each in merged if isinstance(each, List)]
    objects = [each for each in merged if isinstance(each, Outside) and not callable(each.example)]
    if len(objects) > _MOST_OBJECTS:
        # As when a loop follows the links of a structure.
        current().lessons.require(tuple(each.source for each in objects), Level.LIVE)
    if len(lists) > _MOST_LIST_LENGTHS and not current().may_unroll:
        current().lessons.require(tuple(site for each in lists for site in each.sites), Level.PACKED)
    conditions = [
        slot(f"{name}_kind", [None if value is ABSENT else side[0] for value, side in zip(values, sides, strict=True)])
        for sides in list(groups.values())[:-1]
    ]
    return Mixed(list(zip([*conditions, ~any_of(conditions)], merged, strict=True)))


def _with_real_strings(values: Sequence[Value]) -> Sequence[Value]:
    """A few strings stay known. Once one is computed or there are many, as when a loop adds to one, none does."""
    everything = [each for value in values for _, each in alternatives_of(value)]
    known = {each for each in everything if isinstance(each, str)}
    computed = any(isinstance(each, Live) and each.layout == (str, True) for each in everything)
    inputs = current().inputs

    def real(value: Value) -> Value:
        strings = [pair for pair in alternatives_of(value) if isinstance(pair[1], str)]
        if not strings:
            return value
        # The kernel does not own its constants, so they can be selected like numbers.
        memory: Expr = inputs.reference(inputs.constant(strings[0][1]))
        for condition, text in strings[1:]:
            memory = select(condition, inputs.reference(inputs.constant(text)), memory)
        rest = [pair for pair in alternatives_of(value) if not isinstance(pair[1], str)]
        return Mixed([(any_of(c for c, _ in strings) if rest else TRUE, Live(str, memory, str)), *rest])

    return list(map(real, values)) if known and (computed or len(known) > _MOST_OBJECTS) else values


def _kind(value: Value) -> Any:
    if is_number(value):
        return as_scalar(value).kind
    if isinstance(value, Array):
        return "array", value.dtype, value.ndim
    if isinstance(value, Composite):
        return "composite", type(value), value.layout
    if isinstance(value, Expr):
        return "expression", value.type
    if isinstance(value, tuple):
        return "tuple", type(value), len(value)
    if isinstance(value, slice):
        return "slice"
    return "object", value if isinstance(value, str | range | np.dtype) else id(value)


def _outlives(value: Value) -> bool:
    """Whether a value holds nothing that was computed in the regions that are being merged."""
    if isinstance(value, Outside) or not isinstance(value, Staged | Mutable | tuple | slice | Expr):
        return True
    region = getattr(value, "region", None)
    return region is not None and region.home.is_open


def _join_alike(values: list[Value], slot: Slot, name: str) -> Value:
    present = [value for value in values if value is not ABSENT]
    first = present[0]
    if isinstance(first, Array):
        return _join_arrays(values, first, slot, name)
    if isinstance(first, Expr):
        return slot(name, [None if value is ABSENT else value for value in values])
    if _outlives(first) and not (isinstance(first, Mutable) and any(value is not first for value in present)):
        return first
    if not isinstance(first, Composite | tuple | slice):
        return Unusable(
            f"`{name}` is an object that depends on a run-time condition or loop", "make it where it is used"
        )
    sides = [[ABSENT] * len(_parts(first)) if value is ABSENT else _parts(value) for value in values]
    parts = tuple(join(each, slot, name) for each in zip(*sides, strict=True))
    if isinstance(first, Composite):
        return first.merged(parts, present)
    return slice(*parts) if isinstance(first, slice) else tuple.__new__(type(first), parts)


def _parts(value: Value) -> Sequence[Value]:
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return value.parts if isinstance(value, Composite) else value


def _join_arrays(arrays: list[Value], first: Array, slot: Slot, name: str) -> Array:
    def fields(array: Array) -> list[Expr]:
        return [memory_of(array.buffer), array.offset, array.whole, array.writeable, *array.shape, *array.strides]

    ndim = first.ndim
    names = [name, f"{name}_offset", f"{name}_whole", f"{name}_writeable"] + ["extent"] * ndim + ["stride"] * ndim
    sides = [[None] * len(names) if array is ABSENT else fields(array) for array in arrays]
    memory, offset, whole, writeable, *rest = (
        slot(label, list(each)) for label, *each in zip(names, *sides, strict=True)
    )
    buffer = array_buffer(first.dtype, memory, offset, rest[:ndim], rest[ndim:])
    if current().differentiating and all(side[0] is not memory for side in sides):
        order = (*first.order, *[ndim] * (first.dtype.kind == "c"))
        current().merged_views.setdefault(memory, {})[buffer] = order
    return Array.of(first.dtype, buffer, first.order, whole, writeable)


def _survives(part: Expr, storage: Type) -> bool:
    if storage.holds(part.type) or (part.op is ops.EXACT_CAST and part.operands[0].type is storage):
        return True
    return part.is_constant and cast(cast(part, storage), part.type) is part and cast(part, storage).value == part.value


def _join_numbers(groups: dict[type, list[tuple[Expr, Value]]], slot: Slot, name: str) -> dict[Hashable, Value]:
    """Merge each kind of number, keeping in one variable all the kinds that it can hold exactly.

    In `s = 0` followed by `s += x[i]`, the int and the float then share a float variable. Adding a
    float to either gives the same expression, and nothing is left that needs the tag.
    """
    scalars = {
        kind: [None if value is ABSENT else as_scalar(narrow(as_scalar(value))) for _, value in sides]
        for kind, sides in groups.items()
    }
    present = {kind: [each for each in sides if each is not None] for kind, sides in scalars.items()}
    merged: dict[Hashable, Value] = {}
    while present:
        candidates = sorted(present.values(), key=lambda each: _preference(each[0]))
        storage, members = max(
            (
                (model.expr.type, [kind for kind, each in present.items() if _shares(each, model)])
                for model, *_ in candidates
            ),
            key=lambda option: len(option[1]),
        )
        models = {kind: present.pop(kind)[0] for kind in members}
        stored = []
        for part in range(max(len(model.parts) for model in models.values())):
            sides: list[Expr | None] = [None] * len(scalars[members[0]])
            for kind in members:
                for side, scalar in enumerate(scalars[kind]):
                    if scalar is not None and part < len(scalar.parts):
                        value, other = cast(scalar.parts[part], storage), sides[side]
                        sides[side] = value if other is None else select(groups[kind][side][0], value, other)
            stored.append(slot(name, sides))
        for kind, model in models.items():
            parts = [make(ops.EXACT_CAST, each, type=model.expr.type) for each in stored[: len(model.parts)]]
            merged[kind] = number(kind, *parts)
    return merged


def _preference(model: Scalar) -> tuple[bool, str]:
    return model.is_python, model.expr.type.name


def in_one_type(*values: Value) -> list[Expr] | None:
    """Return integers of mixed types as expressions of one type, which need no tags. None for any other values."""
    numbers = [each for value in values for _, each in alternatives_of(value)]
    scalars = [as_scalar(each) for each in numbers if is_number(each)]
    if len(scalars) < len(numbers) or not all(
        each.expr.type.is_integer and INT64.holds(each.expr.type) and each.wide is None for each in scalars
    ):
        return None
    models = (each for each in sorted(scalars, key=_preference) if _shares(scalars, each))
    storage = next((each.expr.type for each in models), INT64)

    def merged(alternatives: list[tuple[Expr, Value]]) -> Expr:
        (condition, first), *rest = alternatives
        value = cast(as_scalar(first).expr, storage)
        return select(condition, value, merged(rest)) if rest else value

    return [merged(alternatives_of(each)) for each in values]


def _shares(scalars: list[Scalar], model: Scalar) -> bool:
    return all(_survives(part, model.expr.type) for scalar in scalars for part in scalar.parts)


def same_value(a: Value, b: Value) -> bool:
    """Whether two values have the same structure and the same expressions."""
    if a is b:
        return True
    if is_number(a) and is_number(b):
        return as_scalar(a).kind is as_scalar(b).kind and as_scalar(a).parts == as_scalar(b).parts
    if type(a) is not type(b):
        return False
    if isinstance(a, Array):
        return (a.dtype, a.offset, a.shape, a.strides) == (b.dtype, b.offset, b.shape, b.strides)
    if isinstance(a, Mixed):
        return same_value(*(tuple(value for _, value in each.alternatives) for each in (a, b)))
    if isinstance(a, Variables):
        return list(a) == list(b) and same_value(tuple(a.values()), tuple(b.values()))
    if isinstance(a, Composite | tuple | slice):
        return _kind(a) == _kind(b) and all(map(same_value, _parts(a), _parts(b)))
    return isinstance(a, Unusable) or _kind(a) == _kind(b)
