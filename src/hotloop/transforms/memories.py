"""The memories of a block that is being differentiated, and arrays that mirror them."""

from collections.abc import Sequence
from typing import NamedTuple

from hotloop.errors import CompileError, Location
from hotloop.frontend.values import Array
from hotloop.ir.expr import ZERO, Expr, constant
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    HostFunction,
    Load,
    Loop,
    Rule,
    Statement,
    Store,
    address_of,
    fresh_buffer,
    make_buffer,
    memory_of,
    shape_of,
    strides_of,
    surely_apart,
    walk,
)
from hotloop.ir.rewriter import nest
from hotloop.ir.summary import WORLD, summarize
from hotloop.ir.types import MEMORY
from hotloop.transforms.activity import changed_by, reach

Cell = tuple[Expr, tuple[Expr, ...]]


class Root(NamedTuple):
    """A buffer that has all that is used of a memory. If there are other buffers, it is dense."""

    buffer: Expr
    order: tuple[int, ...]


def root_of(array: Array) -> Root:
    """`array` must be dense."""
    return Root(array.buffer, (*array.order, *[array.ndim] * (array.dtype.kind == "c")))


class Mirror(NamedTuple):
    """A dense array with the shape of a root, after some leading axes. `place` is the index along those."""

    root: Root
    buffer: Expr
    place: tuple[Expr, ...] = ()

    @classmethod
    def of(cls, root: Root, name: str, counts: Sequence[Expr] = (), place: Sequence[Expr] = ()) -> "Mirror":
        order = (*range(len(counts)), *(len(counts) + axis for axis in root.order))
        return cls(root, fresh_buffer(name, root.buffer.type, (*counts, *shape_of(root.buffer)), order), tuple(place))

    def allocation(self, at: Location) -> Allocate:
        leading = len(self.place)
        return Allocate(at, self.buffer, (*range(leading), *(leading + axis for axis in self.root.order)))

    def cell(self, buffer: Expr, index: Sequence[Expr]) -> Cell:
        if buffer is self.root.buffer:
            return self.buffer, (*self.place, *index)
        offset = buffer.operands[1] + address_of(self.buffer, (*self.place, *[ZERO] * len(self.root.order)))
        return make_buffer(buffer.type, memory_of(self.buffer), offset, shape_of(buffer), strides_of(buffer)), (*index,)

    def zeros(self, at: Location) -> Block:
        """Adding to -0 changes nothing, so the first addition folds away."""
        zero = constant(-0.0, self.buffer.type)
        return nest(at, shape_of(self.buffer), self.root.order, lambda index: [Store(at, self.buffer, index, zero)])


def is_repeatable(call: Call) -> bool:
    return isinstance(call.target, Rule) or (isinstance(call.target, HostFunction) and call.target.is_pure)


class Memories:
    def __init__(self, body: Block, private: Sequence[Root]) -> None:
        self.roots: dict[Expr, Root] = {memory_of(each.buffer): each for each in private}
        self._loaded: dict[Statement, dict[Expr, None]] = {}
        defined: dict[Expr, int] = {}
        buffers: dict[Expr, dict[Expr, None]] = {}
        links: dict[Expr, list[Expr]] = {}
        self.top = {each for statement in body.statements for each in statement.defines}
        effects: list[Expr] = []
        for position, statement in enumerate(walk(body)):
            inner = [statement.counter, *(x.variable for x in statement.carries)] if isinstance(statement, Loop) else []
            defined.update(dict.fromkeys((*statement.defines, *inner), position))
            if isinstance(statement, Allocate):
                self.roots[statement.memory] = Root(statement.buffer, statement.order)
            elif isinstance(statement, Load | Store):
                buffers.setdefault(memory_of(statement.buffer), {})[statement.buffer] = None
            elif isinstance(statement, Call) and not is_repeatable(statement):
                effects += (*changed_by(statement), *(each for each in statement.results if each.type is MEMORY))
            elif isinstance(statement, Branch | Loop):
                values = (*statement.operands, *(x for side in statement.blocks for x in side.yields))
                for joined in (each for each in (*statement.defines, *inner) if each.type is MEMORY):
                    links[joined] = [x for each in values if each.type is MEMORY for x in each.variables]
        for memory, (buffer, *others) in buffers.items():
            in_scope = all(defined.get(each, -1) <= defined.get(memory, -1) for each in buffer.variables)
            if memory not in self.roots and memory not in links and in_scope and not others:
                self.roots[memory] = Root(buffer, _order_of(buffer))
        # A repeat of the block would not give these their contents again, since it makes no calls and swaps nothing.
        self.volatile: set[Expr] = reach(links, links) | {x for x in effects if x in defined and x not in self.top}
        self.joined: set[Expr] = reach(links, links)
        own = {memory_of(each.buffer) for each in private}
        self.outer = [each for each in buffers if each not in defined and each not in own]
        self._unsure = {*self.outer, *(x for x in defined if x.type is MEMORY and x.role == "joined")}  # type: ignore[attr-defined]

    def may_overlap(self, a: Expr, b: Expr) -> bool:
        if a is b or (a in self.joined and b in self.joined):
            return True
        return a in self._unsure and b in self._unsure and not surely_apart(a, b)

    def loaded(self, statement: Statement) -> dict[Expr, None]:
        """Unlike a summary, this has the memories that are allocated inside."""
        if statement not in self._loaded:
            inside = (x for side in statement.blocks for each in side.statements for x in self.loaded(each))
            own = [memory_of(statement.buffer)] if isinstance(statement, Load) else inside
            self._loaded[statement] = dict.fromkeys(own)
        return self._loaded[statement]

    def written(self, statement: Statement) -> set[Expr]:
        written = summarize(statement).written
        if WORLD not in written:
            return written
        calls = (each for each in walk(Block((statement,))) if isinstance(each, Call))
        return written.union(*map(changed_by, calls)) - {WORLD}

    def is_among(self, memory: Expr, others: set[Expr]) -> bool:
        unsure = memory in self._unsure or memory in self.joined
        return memory in others or (unsure and any(self.may_overlap(memory, each) for each in others))

    def shadow_of(self, memory: Expr, at: Location) -> Mirror:
        """Return a new array for the derivative of a memory."""
        name = getattr(memory, "name", "?")
        if memory not in self.roots or any(x is not memory and self.may_overlap(memory, x) for x in self.outer):
            problem = f"a derivative cannot be followed through `{name}`, which comes from outside and has other views"
            raise CompileError(problem, "make the array inside the function that is differentiated", at)
        return Mirror.of(self.roots[memory], f"d_{name}")


def _order_of(buffer: Expr) -> tuple[int, ...]:
    """Any order would do. The buffer's own is the fastest."""
    strides = strides_of(buffer)
    return tuple(sorted(range(len(strides)), key=lambda k: -len(strides[k].variables)))
