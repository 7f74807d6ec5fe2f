"""Expressions and memory accesses in C, once for all lanes or once for each vector of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hotloop.backends.gpu.dialects import Dialect
from hotloop.backends.gpu.operations import Speller
from hotloop.backends.gpu.text import Text
from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, constant, substitute, terms_of
from hotloop.ir.lanes import lane_stride
from hotloop.ir.program import Load, Store, address_of, memory_of
from hotloop.ir.types import BOOL, INDEX, UNSIGNED, Type

# One name if the lanes share the value, or else one for each vector. On a GPU such a vector has a single lane.
Value = str | tuple[str, ...]


class Lanes(NamedTuple):
    """The iterations of `counter` from `first` on, which run side by side in one thread."""

    speller: Speller
    vectors: int
    counter: Var
    first: Var
    varying: set[Var]


def _needed(node: Expr) -> tuple[Expr, ...]:
    return node.operands[::2] if node.op is ops.RARE else node.operands


def _stored(type: Type) -> Type:
    return UNSIGNED[8] if type is BOOL else type


class Values:
    def __init__(self, dialect: Dialect, atomic: frozenset[Expr]) -> None:
        self.dialect, self.text, self.atomic = dialect, Text(dialect), atomic
        self.scalars = Speller(self.text, 1)
        self.lanes: Lanes | None = None
        self.known: dict[Expr, Value] = {}
        # For each memory, its address space and a pointer to its bytes.
        self.memories: dict[Expr, tuple[str, str]] = {}

    @contextmanager
    def scope(self, head: str = "") -> Iterator[None]:
        size = len(self.known)
        with self.text.nested(head):
            yield
        while len(self.known) > size:
            self.known.popitem()

    def varies(self, *exprs: Expr) -> bool:
        return bool(self.lanes and any(not self.lanes.varying.isdisjoint(each.variables) for each in exprs))

    def speller(self, varies: bool) -> Speller:
        return self.lanes.speller if varies and self.lanes else self.scalars

    def scalar(self, expr: Expr) -> str:
        value = self.get(expr)
        assert isinstance(value, str)
        return value

    def parts(self, expr: Expr, varies: bool) -> tuple[str, ...]:
        """Return the value for each vector if something that it meets `varies`, or else just once."""
        value = self.get(expr)
        if not isinstance(value, str):
            return value
        return (self.lanes.speller.splat(value, expr.type),) * self.lanes.vectors if varies and self.lanes else (value,)

    def anywhere(self, condition: Expr) -> str:
        varies = self.varies(condition)
        return self.speller(varies).anywhere(f"({' | '.join(self.parts(condition, varies))})")

    def declare(self, type: Type, varies: bool, values: Sequence[str] | None = None, stem: str = "t") -> Value:
        count = self.lanes.vectors if varies and self.lanes else 1
        given: Sequence[str | None] = values or [None] * count
        names = tuple(self.text.declare(self.speller(varies).type(type), each, stem) for each in given)
        return names if varies else names[0]

    def assign(self, targets: Sequence[Value], values: Sequence[Sequence[str]]) -> None:
        for target, parts in zip(targets, values, strict=True):
            for name, part in zip((target,) if isinstance(target, str) else target, parts, strict=True):
                self.text.line(f"{name} = {part};")

    def get(self, root: Expr) -> Value:
        pending = [root]
        while pending:
            node = pending[-1]
            missing = [] if node in self.known else [each for each in _needed(node) if each not in self.known]
            if missing:
                pending += reversed(missing)
            elif pending.pop() not in self.known:
                self.known[node] = self._compute(node)
        return self.known[root]

    def _compute(self, node: Expr) -> Value:
        if node.is_constant:
            return self.scalars.literal(node.value, node.type)
        varies = self.varies(node)
        speller = self.speller(varies)
        if self.lanes and node is self.lanes.counter:
            first, lanes = self.parts(self.lanes.first, True)[0], range(speller.width * self.lanes.vectors)
            steps = self._in_vectors(INDEX, [self.scalars.literal(each, INDEX) for each in lanes])
            return self.declare(INDEX, True, [f"{first} + {each}" for each in steps], node.name)
        assert not isinstance(node, Var), f"{node.name} is not defined"
        if node.op is ops.RARE:
            condition, slow, usual = node.operands
            result = self.declare(node.type, varies, self.parts(usual, varies))
            with self.scope(f"if ({self.anywhere(condition)})"):
                sides = zip(*(self.parts(each, varies) for each in (condition, slow, usual)), strict=True)
                self.assign([result], [[speller.choose(node.type, *each) for each in sides]])
            return result
        columns = [self.parts(each, varies) for each in node.operands]
        rows = list(zip(*columns, strict=True)) or [()]
        return self.declare(node.type, varies, [speller.node(node, each) for each in rows])

    def _in_vectors(self, type: Type, lanes: list[str]) -> list[str]:
        speller = self.speller(True)
        if speller.width == 1:
            return lanes
        starts = range(0, len(lanes), speller.width)
        return [self.dialect.join(speller.type(type), lanes[k : k + speller.width]) for k in starts]

    def _in_lanes(self, type: Type, vectors: Sequence[str]) -> list[str]:
        speller = self.speller(True)
        if speller.width == 1:
            return list(vectors)
        names = [speller.let(type, each) for each in vectors]
        return [self.dialect.member(each, lane) for each in names for lane in range(speller.width)]

    def _places(self, access: Load | Store) -> tuple[list[str], bool]:
        """Return the byte offset of each lane's element, and whether they lie side by side and aligned."""
        address, size = address_of(access.buffer, access.index), access.buffer.type.size
        if not (self.lanes and (isinstance(access, Store) or self.varies(*access.operands))):
            return [self.scalar(address)], False
        stride = lane_stride(access, self.lanes.counter, self.lanes.varying)
        if stride is None:
            return self._in_lanes(INDEX, self.parts(address, True)), False
        start, step = self.scalar(substitute(address, {self.lanes.counter: self.lanes.first})), self.scalar(stride)
        lanes = range(self.lanes.speller.width * self.lanes.vectors)
        places = [f"{start} + {lane} * {step}" if lane else start for lane in lanes]
        return places, stride is constant(size) and _is_aligned(access)

    def _pointer(self, access: Load | Store, place: str) -> str:
        space, start = self.memories[memory_of(access.buffer)]
        return f"({space}{self.dialect.type(_stored(access.buffer.type))}*)({start} + ({place}))"

    def _copy_bytes(self, access: Load | Store, place: str, name: str, *, out: bool) -> None:
        """Move an element that may not be aligned, as the fields of packed records are not."""
        start, size = self.memories[memory_of(access.buffer)][1], access.buffer.type.size
        whole = f"*{self._pointer(access, place)}", name
        byte = f"{start}[{place} + k]", f"((char*)&{name})[k]"
        direction = 1 if out else -1
        self.text.line(f"if ((size_t)({start} + {place}) % {size} == 0) {' = '.join(whole[::direction])};")
        self.text.line(f"else for (int k = 0; k < {size}; k++) {' = '.join(byte[::direction])};")

    def _read(self, access: Load | Store, place: str) -> str:
        if _is_aligned(access):
            return f"*{self._pointer(access, place)}"
        name = self.text.declare(self.dialect.type(access.buffer.type))
        self._copy_bytes(access, place, name, out=False)
        return name

    def _fetch(self, access: Load | Store, places: list[str], contiguous: bool) -> list[str]:
        type, speller = _stored(access.buffer.type), self.speller(len(places) > 1)
        if not contiguous:
            elements = [self._read(access, each) for each in places]
            parts = self._in_vectors(type, elements) if len(places) > 1 else elements
        elif speller.width > 1:
            parts = [self.dialect.load(speller.width, self._pointer(access, x)) for x in places[:: speller.width]]
        else:
            loaded = self.dialect.load(len(places), self._pointer(access, places[0]))
            pack = self.text.declare(self.dialect.pack(type, len(places)), loaded)
            parts = [self.dialect.member(pack, lane) for lane in range(len(places))]
        return [
            speller.convert(f"({each})", type, access.buffer.type) if type is not access.buffer.type else each
            for each in parts
        ]

    def load(self, load: Load) -> None:
        places, contiguous = self._places(load)
        parts = self._fetch(load, places, contiguous)
        self.known[load.result] = self.declare(load.result.type, len(places) > 1, parts, load.result.name)

    def store(self, store: Store) -> None:
        (places, contiguous), type = self._places(store), store.buffer.type
        speller, stored, parts = self.speller(len(places) > 1), _stored(type), self.parts(store.value, len(places) > 1)
        atomic = memory_of(store.buffer) in self.atomic
        if contiguous and not atomic:
            if store.combine:
                olds = [speller.let(type, each) for each in self._fetch(store, places, True)]
                parts = tuple(speller.apply(store.combine, type, *each) for each in zip(olds, parts, strict=True))
            self._store_together(store, places, [speller.convert(each, type, stored) for each in parts])
            return
        elements = [speller.convert(each, type, stored) for each in parts]
        for place, element in zip(
            places, self._in_lanes(stored, elements) if len(places) > 1 else elements, strict=True
        ):
            if store.combine and atomic:
                self.text.line(self.dialect.atomic(store.combine, type, self._pointer(store, place), element))
                continue
            if store.combine:
                old = self.scalars.let(type, self._fetch(store, [place], False)[0])
                combined = self.scalars.apply(store.combine, type, old, self.scalars.convert(element, stored, type))
                element = self.scalars.convert(combined, type, stored)
            if _is_aligned(store):
                self.text.line(f"*{self._pointer(store, place)} = {element};")
            else:
                self._copy_bytes(store, place, self.text.declare(self.dialect.type(type), element), out=True)

    def _store_together(self, store: Store, places: list[str], parts: list[str]) -> None:
        width = self.speller(True).width
        if width == 1:
            width = len(places)
            parts = [self.dialect.join(self.dialect.pack(_stored(store.buffer.type), width), parts)]
        for place, part in zip(places[::width], parts, strict=True):
            self.text.line(self.dialect.store(width, self._pointer(store, place), part))


def _is_aligned(access: Load | Store) -> bool:
    terms, offset = terms_of(address_of(access.buffer, access.index))
    return not any(each % access.buffer.type.size for each in (offset, *terms.values()))
