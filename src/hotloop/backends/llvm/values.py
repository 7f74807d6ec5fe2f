"""Emitting expressions: each once, as scalars or vectors, and outside the loops that it does not depend on."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from hotloop.backends.llvm import transposes
from hotloop.backends.llvm.abi import Memory
from hotloop.backends.llvm.operations import Speller
from hotloop.backends.llvm.text import LIKELY, UNLIKELY, Code, literal, type_text
from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, postorder
from hotloop.ir.lanes import thrifty_order
from hotloop.ir.program import Loop
from hotloop.ir.schedule import Machine
from hotloop.ir.types import BOOL, INT32, MEMORY, SIGNED, Type

# One name if all lanes agree, and otherwise a name for each vector in flight.
Value = str | tuple[str, ...]
Vectors = tuple[str, ...]
_LONGEST_LAG = 20


class Lanes(NamedTuple):
    width: int
    vectors: int
    counter: Var
    # The counter's value in the first lane.
    first: Var
    varying: set[Var]
    prefetches: bool
    # The bytes by which it then fetches ahead along a run, if at all.
    distance: int
    # The memories that the loop only writes, if it runs once over all of them.
    streams: set[Expr]
    always_masked: bool
    # The loop over a tile's rows, if the lanes are inside one. Then the memories and addresses of the loaded rows.
    rows: Loop | None
    loaded: set[tuple[Expr, Expr]]


class _Scope:
    """Its lines join its parent's when it ends, so the end of an outer scope is just before the inner one."""

    __slots__ = ("depth", "lines")

    def __init__(self, depth: int, lines: list[str]) -> None:
        self.depth, self.lines = depth, lines


def no_memory(code: Code) -> str:
    return code.module.once("nothing", lambda: f"@nothing = internal constant [{len(Memory)} x i64] zeroinitializer")


def needed_by(node: Expr) -> tuple[Expr, ...]:
    return node.operands[::2] if node.op is ops.RARE else node.operands


class Values:
    def __init__(self, code: Code, machine: Machine) -> None:
        self.code, self.machine = code, machine
        self.scopes = [_Scope(0, code.lines)]
        self.loop_depths: list[int] = []
        self.known: dict[Hashable, tuple[Any, _Scope]] = {}
        self.lanes: Lanes | None = None
        # The lanes that are running, if not all. At least one always is.
        self.mask: Vectors | None = None
        # The additions that are spelled as FMAs.
        self.multiplied: set[Expr] = set()
        # The selects whose condition is nearly always the same.
        self.guessed: dict[Expr, bool] = {}
        self.scalars = self.vectors = Speller(code, machine, 1)

    @property
    def width(self) -> int:
        return self.vectors.width

    def varies(self, expr: Expr) -> bool:
        return self.lanes is not None and not self.lanes.varying.isdisjoint(expr.variables)

    @contextmanager
    def scope(self, *, loop: bool = False) -> Iterator[None]:
        scope, mask = _Scope(len(self.scopes), []), self.mask
        self.scopes.append(scope)
        self.loop_depths += [scope.depth] * loop
        self.code.lines = scope.lines
        yield
        del self.loop_depths[len(self.loop_depths) - loop :]
        self.scopes.pop()
        self.mask = mask
        self.code.lines = self.scopes[-1].lines
        self.code.lines += scope.lines

    @contextmanager
    def under(self, mask: Vectors | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    @contextmanager
    def hoisted(self, depth: int) -> Iterator[None]:
        """Emit before the outermost loop that is deeper than `depth`, if there is one."""
        saved = self.scopes, self.loop_depths, self.mask
        outermost = next((each for each in self.loop_depths if each > depth), None)
        if outermost is not None:
            self.scopes, self.mask = self.scopes[:outermost], None
            self.loop_depths = [each for each in self.loop_depths if each < outermost]
            self.code.lines = self.scopes[-1].lines
        yield
        self.scopes, self.loop_depths, self.mask = saved
        self.code.lines = self.scopes[-1].lines

    def bind(self, key: Hashable, value: Any) -> None:
        self.known[key] = value, self.scopes[-1]

    def find(self, key: Hashable) -> tuple[Any, _Scope] | None:
        entry = self.known.get(key)
        if entry is None or entry[1].depth >= len(self.scopes) or self.scopes[entry[1].depth] is not entry[1]:
            return None
        return entry

    def get(self, root: Expr) -> Value:
        pending = [root]
        while pending:
            node = pending[-1]
            if self.find(node):
                pending.pop()
                continue
            needed = needed_by(node)
            missing = [operand for operand in needed if not self.find(operand)]
            if missing:
                pending += reversed(missing)
            elif node.op is ops.CONSTANT:
                self.known[node] = (
                    no_memory(self.code) if node.type is MEMORY else literal(node.value, node.type),
                    self.scopes[0],
                )
            else:
                assert not isinstance(node, Var), f"{node.name} is not defined here"
                inputs = (*needed, *node.variables) if node.op is ops.RARE else needed
                depth = max([self.known[each][1].depth for each in inputs], default=0)
                if self.loop_depths and depth < self.loop_depths[-1]:
                    with self.hoisted(depth):
                        self.bind(node, self._compute(node))
                else:
                    self.bind(node, self._compute(node))
        return self.known[root][0]  # type: ignore[no-any-return]

    def prepare(self, roots: Sequence[Expr]) -> None:
        """Emit `roots` together, in an order that spares registers."""
        nodes, seen, pending = [], set(), [(root, False) for root in reversed(roots)]
        while pending:
            node, expanded = pending.pop()
            if expanded:
                nodes.append(node)
            elif node not in seen and node.operands and not self.find(node):
                seen.add(node)
                pending += [(node, True), *((operand, False) for operand in reversed(needed_by(node)))]
        # Those that an outer loop can compute, or that all lanes share, are left out of the order.
        moving: dict[Expr, None] = {}
        for node in nodes:
            sources = [operand for operand in needed_by(node) if self.varies(operand)]
            if any(x in moving or self.known[x][1].depth >= self.loop_depths[-1] for x in sources):
                moving[node] = None
            else:
                self.get(node)
        self._stagger(thrifty_order(list(moving), roots))

    def _stagger(self, nodes: list[Expr]) -> None:
        """Emit each vector some way behind the one before. Then they want different pipes, and fewer registers."""
        assert self.lanes
        lanes, lag = self.lanes, min(len(nodes) / 3, _LONGEST_LAG)
        if lag < 2 or lanes.vectors == 1:
            for node in nodes:
                self.get(node)
            return
        given = {x: self.known[x] for x in postorder(nodes) if self.find(x) and isinstance(self.known[x][0], tuple)}
        pieces, values = list[tuple[float, list[str]]](), list[list[str]]()
        self.lanes = lanes._replace(vectors=1)
        for vector in range(lanes.vectors):
            values.append([])
            with self.scope():
                self.mask = self.mask and (self.mask[vector],)
                for node, (value, _) in given.items():
                    self.bind(node, (value[vector],))
                for position, node in enumerate(nodes):
                    values[-1] += self.spread(node)
                    pieces.append((position + lag * vector, self.code.lines.copy()))
                    self.code.lines.clear()
            self.known.update(given.items())
        self.lanes = lanes
        for _, lines in sorted(pieces, key=lambda piece: piece[0]):
            self.code.lines += lines
        for node, *value in zip(nodes, *values, strict=True):
            self.bind(node, tuple(value))

    def scalar(self, expr: Expr) -> str:
        value = self.get(expr)
        assert isinstance(value, str)
        return value

    def spread(self, expr: Expr) -> Vectors:
        """Return `expr` in every lane."""
        value = self.get(expr)
        assert self.lanes
        if not isinstance(value, str):
            return value
        if expr.is_constant:
            return (literal(expr.value, expr.type, self.width),) * self.lanes.vectors
        key = expr, self.width
        if not self.find(key):
            with self.hoisted(self.known[expr][1].depth):
                self.bind(key, self.code.splat(type_text(expr.type), value, self.width))
        return (self.known[key][0],) * self.lanes.vectors

    def data(self, memory: Expr) -> str:
        record, key = self.scalar(memory), (memory, "data")
        if not self.find(key):
            with self.hoisted(self.known[memory][1].depth):
                self.bind(key, self.code.load("ptr", record, 8 * Memory.DATA))
        return self.known[key][0]  # type: ignore[no-any-return]

    def _compute(self, node: Expr) -> Value:
        if node.op is ops.RARE:
            return self._rare(node)
        if node.op is ops.LOOKUP:
            return self._look_up(node)
        operands = [self.known[operand][0] for operand in node.operands]
        if node in self.guessed and not self.lanes:
            condition, a, b = operands
            return self.scalars.choose(node.type, condition, a, b, LIKELY if self.guessed[node] else UNLIKELY)
        if all(type(operand) is str for operand in operands):
            return self.scalars.node(node, operands)
        if node in self.multiplied:
            ones = self.spread(self._hidden_one(node.like(1 if node.op is ops.ADD else -1)))
            triples = zip(self.spread(node.operands[1]), ones, self.spread(node.operands[0]), strict=True)
            return tuple(self.vectors.apply(ops.FMA, node.type, *each) for each in triples)
        return tuple([self.vectors.node(node, each) for each in zip(*map(self.spread, node.operands), strict=True)])

    def _hidden_one(self, one: Expr) -> Expr:
        """Return a variable that equals a constant. LLVM would turn a product with the constant back into a sum."""
        if not self.find(key := (one, "hidden")):
            with self.hoisted(0):
                text, slot = type_text(one.type), self.code.slot(type_text(one.type))
                self.code.store(text, literal(one.value, one.type), slot)
                self.bind(variable := Var("one", one.type), self.code.value(f"load volatile {text}, ptr {slot}"))
                self.bind(key, variable)
        return self.known[key][0]  # type: ignore[no-any-return]

    def _rare(self, node: Expr) -> Value:
        condition, slow, usual = node.operands
        varies = any(not isinstance(self.known[variable][0], str) for variable in node.variables)
        result = Slot(self, node.type, varies)
        result.set(usual)
        # Testing the mask too pays only if an idle lane could cause a call to the C library.
        calls = any(each.op is ops.LIBRARY for each in (slow, *slow.operands))
        with self.under(self.mask if calls else None):
            needed = self.holds_anywhere(condition)
        with self.scope(), self.code.when(needed, UNLIKELY):
            result.blend(condition, slow)
        return result.get()

    def _look_up(self, node: Expr) -> Value:
        (rows, column), number = node.value, node.operands[0]
        position = self.known[number][0]
        if not isinstance(position, str) and self.machine.has_permutes:
            entries = [row[column] for row in rows]
            return tuple(transposes.permute(self.vectors, node.type, entries, each) for each in position)
        key = number, node.type, rows
        if not self.find(key):
            self.bind(
                key,
                transposes.table_rows(
                    self.scalars if isinstance(position, str) else self.vectors, node.type, rows, position
                ),
            )
        return self.known[key][0][column]  # type: ignore[no-any-return]

    def active(self, condition: Expr) -> Vectors:
        """Return the running lanes in which `condition` holds."""
        return self.both(self.spread(condition), self.mask)

    def both(self, a: Vectors, b: Vectors | None) -> Vectors:
        return a if b is None else tuple(self.vectors.apply(ops.AND, BOOL, x, y) for x, y in zip(a, b, strict=True))

    def any_lane(self, mask: Sequence[str]) -> str:
        bits = self.code.value(
            f"bitcast {type_text(BOOL, self.width)} {self.vectors.apply(ops.OR, BOOL, *mask)} to i{self.width}"
        )
        return self.code.value(f"icmp ne i{self.width} {bits}, 0")

    def holds_anywhere(self, condition: Expr) -> str:
        value = self.get(condition)
        if isinstance(value, str):
            return value
        key = condition, self.mask
        if not self.find(key):
            self.bind(key, self.any_lane(self.active(condition)))
        return self.known[key][0]  # type: ignore[no-any-return]

    def lane_integer(self) -> Type:
        """The integer type whose lanes fill a register."""
        return SIGNED[min(max(self.machine.vector_bytes * 8 // self.width, 16), 64)] if self.width > 1 else INT32


class Slot:
    """A variable of the generated code."""

    def __init__(self, values: Values, type: Type, varies: bool) -> None:
        self.values, self.type, self.varies = values, type, varies
        self.speller = values.vectors if varies else values.scalars
        # Without mask registers, LLVM would pack and unpack a vector of bits at every jump.
        self.stored = values.lane_integer() if varies and type is BOOL and not values.machine.has_masks else type
        self.names = [
            values.code.slot(self.speller.text(self.stored), 64)
            for _ in range(values.lanes.vectors if varies and values.lanes else 1)
        ]

    def put(self, value: Value) -> None:
        code, text = self.values.code, self.speller.text(self.stored)
        for name, each in zip(self.names, (value,) if isinstance(value, str) else value, strict=True):
            if self.stored is not self.type:
                each = code.value(f"sext {self.speller.text(BOOL)} {each} to {text}")
            code.store(text, each, name)

    def value_of(self, expr: Expr) -> Value:
        return self.values.spread(expr) if self.varies else self.values.scalar(expr)

    def set(self, expr: Expr) -> None:
        self.put(self.value_of(expr))

    def get(self) -> Value:
        loaded = [self.values.code.load(self.speller.text(self.stored), name) for name in self.names]
        if self.stored is not self.type:
            loaded = [self.speller.binary("icmp slt", self.stored, each, "zeroinitializer") for each in loaded]
        return tuple(loaded) if self.varies else loaded[0]

    def blend(self, condition: Expr | Vectors, expr: Expr) -> None:
        """Set the lanes where `condition` holds. One that all lanes share is known to hold."""
        mask = self.values.get(condition) if isinstance(condition, Expr) else condition
        if isinstance(mask, str):
            self.set(expr)
        else:
            triples = zip(mask, self.value_of(expr), self.get(), strict=True)
            self.put(tuple(self.speller.choose(self.type, *triple) for triple in triples))
