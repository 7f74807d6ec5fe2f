"""What `:=` has assigned midway through a step of a `try`.

A handler starts from the variables as they were before the step that raised. So these go through memory, which it sees.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hotloop.frontend import control
from hotloop.frontend.builder import Catch, current
from hotloop.frontend.joins import Variables
from hotloop.frontend.numpy.stages import allocate
from hotloop.frontend.values import (
    Array,
    DType,
    Unusable,
    Value,
    alternatives_of,
    as_scalar,
    element_type,
    is_number,
    is_static,
    number,
)
from hotloop.ir.expr import FALSE, cast
from hotloop.ir.program import Statement


class _Assignment(NamedTuple):
    name: str
    happened: Array
    read: Callable[[], Value]
    # How many checks each handler had taken on by then. Only a later one can interrupt the step after this.
    caught: dict[Catch, int]


@dataclass(slots=True)
class Midway:
    # The block that the step is about to join. What is added to it meanwhile runs before the step.
    before: list[Statement]
    assignments: list[_Assignment] = field(default_factory=list)

    def note(self, name: str, value: Value, catches: list[Catch]) -> None:
        caught = {catch: catch.caught for catch in catches}
        for condition, each in alternatives_of(value):
            happened = self._room(np.dtype(bool), cleared=True)
            happened.write((), (condition,))
            self.assignments.append(_Assignment(name, happened, self._kept(name, each), caught))

    def restore(self, variables: Variables) -> None:
        """Make in a handler's variables the assignments that came before the exception."""
        for name, happened, read, caught in self.assignments:
            if any(count < catch.caught for catch, count in caught.items()):
                old = variables[name]
                variables[name] = control.branch(happened.read(())[0], read, lambda: old)  # noqa: B023

    def _kept(self, name: str, value: Value) -> Callable[[], Value]:
        if value is None or isinstance(value, str) or (is_number(value) and is_static(value)):
            return lambda: value
        if not is_number(value):
            problem = f"`{name}` cannot be read after an error that follows `{name} := ...` in the same statement"
            return lambda: Unusable(problem, f"assign `{name}` in a statement of its own, unless it is a number")
        scalar = as_scalar(value)
        room = self._room(scalar.dtype)
        room.write((), tuple(cast(part, element_type(room.dtype)) for part in scalar.parts))
        return lambda: number(scalar.kind, *(cast(part, scalar.expr.type) for part in room.read(())))

    def _room(self, dtype: DType, *, cleared: bool = False) -> Array:
        with current().nested() as statements:
            room = allocate(dtype, ())
            if cleared:
                room.write((), (FALSE,))
        self.before += statements
        return room
