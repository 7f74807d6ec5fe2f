"""Real objects that stand in for staged values, so that a library function can be tried while compiling."""

import copy
import math
import pickle
from collections import deque
from collections.abc import Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.lessons import Level, Site
from hotloop.frontend.objects import copies
from hotloop.frontend.objects.columns import Stored
from hotloop.frontend.objects.forms import ITEM, SEQUENCES, VALUE, Forms, Live, held, is_from_library
from hotloop.frontend.objects.lists import Packed, Table
from hotloop.frontend.results import recipe_of
from hotloop.frontend.values import (
    Array,
    DType,
    Mixed,
    Mutable,
    Outside,
    Scalar,
    Staged,
    Value,
    python_type,
    type_name,
    usable,
)
from hotloop.ir.expr import Expr, evaluate
from hotloop.ir.types import INDEX

# Long axes are cut to this, so that trying a function costs next to nothing.
SHORT = 6
# The last gives matrices of integers an inverse.
_FILLS = ("distinct", "even", "ones", "identity")
_DEEPEST = 4
# Of an array with guessed extents. They multiply, so one with many axes would fill the memory.
_MOST_GUESSED = 1 << 22


def _filled(dtype: DType, shape: list[int], fill: str, order: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """Distinct values rise and make positive definite matrices. Even ones are probabilities, or the index 0."""
    steps = np.arange(math.prod(shape)).reshape(shape)
    if dtype.names:
        values: Any = np.zeros(shape, dtype)
    elif fill == "ones":
        values = np.ones(shape)
    elif fill == "identity":
        values = np.broadcast_to(np.eye(shape[-2], shape[-1]), shape) if len(shape) > 1 else np.ones(shape)
    elif fill == "even":
        values = np.full(shape, 1 / max(steps.size, 1) if dtype.kind in "fc" else 0)
    elif dtype.kind not in "fc":
        values = steps % (2 if dtype.kind == "b" else max(shape, default=2))
    else:
        values = (steps + 1 + np.sin(steps * steps) / 3) / (steps.size + 2)
        if len(shape) > 1 and shape[-1] == shape[-2]:
            values = values + values.mT + 2 * shape[-1] * np.eye(shape[-1])
        values = values * (1 + 0.1j) if dtype.kind == "c" else values
    return np.array(np.transpose(values, order), dtype, order="C").transpose(np.argsort(order))


def is_users_function(value: Value) -> bool:
    """Whether Python would run the user's own code by calling this."""
    kind = python_type(value)
    has_call = not is_from_library(kind) and any("__call__" in vars(each) for each in kind.__mro__)
    return isinstance(value, Staged) and (kind is FunctionType or has_call)


class Sampler:
    """One way to make examples. `variant` picks among the forms that a value or a container's items may have."""

    def __init__(self, fill: str, shrink: bool, unknown: int, variant: int = 0) -> None:
        self.fill, self.shrink, self.unknown, self.variant = fill, shrink, unknown, variant
        self.variants = 1
        self.extents: dict[int, None] = {}
        # By its id, each example of an object that can change: itself, and the sites that it stands for.
        self.made: dict[int, tuple[Any, tuple[Site, ...]]] = {}
        self.real: set[int] = set()

    def like(self, variant: int) -> "Sampler":
        other = Sampler(self.fill, self.shrink, self.unknown, variant)
        other.made, other.real = self.made, self.real
        return other

    def _integer(self, expr: Expr) -> int:
        """Replacing the variables, rather than the whole, keeps relations such as that of n and n - 1."""
        builder, values = current(), dict[Expr, Any]()
        for variable in expr.variables:
            known = builder.known(variable)
            if known is None:
                values[variable] = variable.type.normalize(self.unknown)
            else:
                values[variable] = min(known, SHORT) if self.shrink and variable.type is INDEX else known
        return int(evaluate(expr, values))

    def _size(self, expr: Expr) -> int:
        known, size = current().known(expr), self._integer(expr)
        if known is not None:
            self.extents[known] = None
        if known is not None and not self.shrink:
            return int(known)
        return size if 0 < size <= 4 * self.unknown else self.unknown if known is None else min(known, self.unknown)

    def _array(self, dtype: DType, shape: list[int], order: tuple[int, ...], *, is_known: bool) -> Any:
        if not is_known and self.unknown > 2 and math.prod(shape) > _MOST_GUESSED:
            given = (current().known(array.size) or 0 for _, array in current().inputs.arrays.values())
            if math.prod(shape) > max(given, default=0):
                raise MemoryError
        return _filled(dtype, shape, self.fill, order)

    def _pick(self, choices: Any) -> Any:
        self.variants = max(self.variants, len(choices))
        return choices[self.variant % len(choices)]

    def _number(self, kind: type) -> Any:
        whole = np.dtype(kind).kind in "iu"
        return kind({"distinct": self.unknown if whole else 0.5, "even": 0}.get(self.fill, 1))

    def of(self, value: Value) -> Any:
        example = self._of(value)
        if isinstance(value, Mutable) or (isinstance(value, Outside) and not callable(example)):
            self.made[id(example)] = example, (value.source,) if isinstance(value, Outside) else value.sites
        return example

    def _of(self, value: Value) -> Any:
        builder = current()
        if isinstance(usable(value), Mixed):
            return self.of(self._pick(value.alternatives)[1])
        if isinstance(value, Scalar):
            known = [builder.known(part) for part in value.parts]
            if value.expr.type is INDEX and (self.shrink or None in known) and self.fill == _FILLS[0]:
                return self._integer(value.expr)
            if None in known:
                return self._number(value.kind)
            if value.dtype.kind in "iu":
                return value.kind(min(known[0], SHORT) if self.shrink else known[0])
            return value.kind(complex(*known) if len(known) == 2 else known[0])
        if isinstance(value, Array):
            is_known = all(builder.known(extent) is not None for extent in value.shape)
            return self._array(value.dtype, [*map(self._size, value.shape)], value.order, is_known=is_known)
        if isinstance(value, Stored):
            value.become_real()
        if isinstance(value, Table):
            # One variant has no rows, and the rest are those of a row.
            inner = self.like(max(self.variant - 1, 0))
            rows = [inner.of(value.row) for _ in range(self.unknown)]
            self.variants = max(self.variants, inner.variants + 1)
            return rows if self.variant != 1 else []
        if isinstance(value, Packed):
            return self._items(value.forms, 0)
        if isinstance(value, Live):
            real = self._object(value.stands_for, value.site, 0)
        elif isinstance(value, Outside):
            real = value.example if python_type(value) is FunctionType else self._copy(value.example)
        elif recipe := recipe_of(value):
            parts = tuple(map(self.of, recipe[1]))
            real = recipe[0](*parts) if recipe[0] else parts
        else:
            return value
        return builder.caller.stand_in(value, real, self) if is_users_function(value) else real

    def site_of(self, thing: Any) -> Site:
        """If a library hands back one of the examples, the object itself must be given, and it keeps its site."""
        if id(thing) not in self.made:
            return None
        sites = self.made[id(thing)][1]
        if id(thing) not in self.real:
            current().lessons.require(sites, Level.LIVE)
            refuse(
                f"a library cannot be given this {type_name(thing)} and hand it back", "pick it by its index instead"
            )
        return sites[0]

    def _copy(self, thing: Any) -> Any:
        shape = getattr(thing, "shape", ())
        self.extents.update(dict.fromkeys(shape if isinstance(shape, tuple) else ()))
        try:
            return copies.for_trial(thing, self._stand_in) if is_from_library(type(thing)) else copy.deepcopy(thing)
        except (TypeError, copy.Error, pickle.PicklingError):
            refuse(
                f"a {type_name(thing)} cannot be given to a library here", "make the call through `hotloop.callback`"
            )

    def _stand_in(self, real: Any) -> Any:
        inputs = current().inputs
        return current().caller.stand_in(inputs.read(inputs.constant(real), real, "function"), real, self)

    def of_forms(self, forms: Forms, depth: int = 0) -> Any:
        what, key, detail = self._pick(forms)
        if what == "number":
            return self._number(key)
        if what == "array":
            return self._array(key[0], [self.unknown] * key[1], tuple(range(key[1])), is_known=False)
        if what == "tuple":
            return tuple.__new__(key[0], [self.of_forms(each, depth) for each in detail])
        return detail if what == "constant" else self._object(key, detail, depth + 1)

    def _items(self, forms: Forms, depth: int) -> list[Any]:
        """Return items of every form, then of each form by itself, and at last none."""
        mixtures = [forms, *([(form,) for form in forms] if len(forms) > 1 else []), *[()] * (not depth)]
        chosen = self._pick(mixtures) if depth < _DEEPEST else ()
        count = max(self.unknown, len(chosen)) if chosen else 0
        return [self.of_forms((chosen[k % len(chosen)],), depth + 1) for k in range(count)]

    def _object(self, kind: type, site: Site, depth: int) -> Any:
        example = self._new_object(kind, site, depth)
        if isinstance(example, list | dict | set | deque) or not is_from_library(kind):
            self.made[id(example)] = example, (site,)
            self.real.add(id(example))
        return example

    def _new_object(self, kind: type, site: Site, depth: int) -> Any:
        lessons = current().lessons
        if kind in (str, bytes):
            return "1" if kind is str else b"1" * 8
        if kind in SEQUENCES:
            return kind(self._items(held(site, ITEM), depth))
        if issubclass(kind, dict) and kind.__module__ in ("builtins", "collections"):
            pairs = dict(zip(self._items(held(site, ITEM), depth), self._items(held(site, VALUE), depth), strict=False))
            made = kind()
            dict.update(made, pairs)
            return made
        if is_from_library(kind) and lessons.leader(site) in lessons.examples:
            return self._copy(lessons.examples[lessons.leader(site)])
        if is_from_library(kind) or issubclass(kind, BaseException):
            refuse(f"a {kind.__name__} cannot be given to a library here", "make the call through `hotloop.callback`")
        blank: Any = kind.__new__(kind) if kind is SimpleNamespace else object.__new__(kind)
        for slot in list(lessons.contents.get(lessons.leader(site), ())) if depth < _DEEPEST else ():
            object.__setattr__(blank, slot[1:], self.of_forms(held(site, slot), depth))
        return blank


def samplers() -> Iterator[Sampler]:
    """Yield ways to make examples, the cheapest first. An extent that is not known is tried as each one that is."""
    first = Sampler(_FILLS[0], True, SHORT)
    yield first
    yield from (Sampler(fill, True, SHORT) for fill in _FILLS[1:])
    given = (current().known(extent) for _, array in current().inputs.arrays.values() for extent in array.shape)
    for unknown in (*[*dict.fromkeys([*first.extents, *given])][:4], 2, 3, 4 * SHORT):
        yield from (Sampler(fill, False, unknown) for fill in _FILLS)
