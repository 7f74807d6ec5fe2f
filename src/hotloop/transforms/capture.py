"""Tracing a function into a block of its own, which is then emitted along with its derivative."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hotloop.frontend.builder import Raises, Region, current
from hotloop.frontend.joins import ABSENT, join
from hotloop.frontend.values import Array, Value
from hotloop.ir.expr import Expr
from hotloop.ir.program import (
    Block,
    Call,
    Load,
    Statement,
    memory_of,
    walk,
)
from hotloop.ir.rewriter import transform
from hotloop.ir.stages import accesses_in
from hotloop.ir.summary import summarize
from hotloop.transforms.activity import Activity
from hotloop.transforms.marks import dense_array
from hotloop.transforms.memories import Memories, Root, is_repeatable, root_of
from hotloop.transforms.preparation import prepared
from hotloop.transforms.reciprocals import with_reciprocals
from hotloop.transforms.trails import with_room

# Takes the inputs. Gives new dense arrays to differentiate, and any other value.
Traceable = Callable[[], tuple[list[Array], Value]]


class Captured:
    """A function of `inputs`, which are dense arrays that nothing else holds. They may be copies of `originals`.

    Unless `is_seen`, the function's own values serve only for its derivative.
    """

    def __init__(
        self, inputs: Sequence[Array], function: Traceable, originals: Sequence[Value] = (), *, is_seen: bool = True
    ) -> None:
        self.inputs, builder = inputs, current()
        builder.differentiating += 1
        trails, builder.trails = builder.trails, []
        try:
            with builder.nested() as statements:
                self._region: Region = builder.region
                self._outputs, other = function()
        except Raises:
            builder.statements += with_room(Block(tuple(statements)), builder.trails).statements
            raise
        finally:
            builder.differentiating -= 1
            rooms, builder.trails = builder.trails, trails
        yields = [part for each in self._outputs for part in (memory_of(each.buffer), *each.shape)]
        self._others = other, tuple(each.parts for each in self._region.after.values())

        def yielded(name: str, sides: list[Any]) -> Any:
            yields.append(sides[0])
            return sides[0]

        join([self._others, ABSENT], yielded)
        # The variables that the function was traced with. No emitted statement defines them.
        self.hidden = {x for each in statements for x in (*each.defines, *summarize(each).inner)}
        roots, body = [root_of(each) for each in inputs], with_room(Block(tuple(statements), tuple(yields)), rooms)
        self._analyse(prepared(body, [memory_of(each.buffer) for each in inputs], self.activity_of), roots)
        if not (is_seen or self.has_effects or builder.assumptions.strict):
            self._analyse(with_reciprocals(self.body), roots)
        pairs = zip(inputs, originals if self.written.isdisjoint(self.memories.outer) else (), strict=False)
        self._originals = {
            x.buffer: y for x, y in pairs if isinstance(y, Array) and self._can_stand_for(y, x) and not self.writes(x)
        }

    def _analyse(self, body: Block, roots: Sequence[Root]) -> None:
        self.body, self.activity, self.memories = body, self.activity_of(body), Memories(body, roots)
        self.written = set[Expr]().union(*map(self.memories.written, body.statements))

    def forget_originals(self) -> None:
        self._originals.clear()

    def emit(self, statements: Sequence[Statement]) -> None:
        """Emit statements that were made from the block. Where an input's original will do, they read that."""

        def direct(load: Statement) -> list[Statement]:
            if not isinstance(load, Load) or (original := self._originals.get(load.buffer)) is None:
                return [load]
            index = (*original.position(load.index[: original.ndim]), *load.index[original.ndim :])
            return [replace(load, buffer=original.buffer, index=index)]

        current().statements += transform(Block(tuple(statements)), direct).statements

    def activity_of(self, body: Block, moving: Sequence[Array] | None = None) -> Activity:
        outputs = [memory_of(each.buffer) for each in self.outputs(body.yields)]
        inputs = [memory_of(each.buffer) for each in self.inputs]
        return Activity(body, inputs if moving is None else [memory_of(x.buffer) for x in moving], outputs)

    def outputs(self, yields: Sequence[Expr]) -> list[Array]:
        """Return the outputs of one run of the block."""
        rest = iter(yields)
        return [dense_array(x.dtype, next(rest), [next(rest) for _ in x.shape], x.order) for x in self._outputs]

    def finish(self, yields: Sequence[Expr]) -> Value:
        """Give the objects that the function changed their new state, and return its other value."""
        rest = iter(yields[sum(1 + each.ndim for each in self._outputs) :])
        other, states = join([self._others, ABSENT], lambda *_: next(rest))
        for changed, parts in zip(self._region.after.values(), states, strict=True):
            changed.owner.change(changed.layout, parts)
        return other

    def writes(self, array: Array) -> bool:
        return memory_of(array.buffer) in self.written

    @property
    def has_effects(self) -> bool:
        """Whether running the block twice would show."""
        calls = (each for each in walk(self.body) if isinstance(each, Call))
        return (
            bool(self._region.after)
            or not self.written.isdisjoint(self.memories.outer)
            or not all(map(is_repeatable, calls))
        )

    def _can_stand_for(self, original: Array, copy: Array) -> bool:
        """A copy that closes gaps pays only if much of it is read."""
        if original.dtype != copy.dtype:
            return False
        if all(original.strides[k] is copy.strides[k] for k in copy.order[-1:]):
            return True
        nests = (
            loops for access, loops in accesses_in(self.body) if memory_of(access.buffer) is memory_of(copy.buffer)
        )
        depth = max((sum(not each.count.is_constant for each in loops) for loops in nests), default=0)
        return depth < sum(not each.is_constant for each in copy.shape) and current().assumptions.adopts(3)
