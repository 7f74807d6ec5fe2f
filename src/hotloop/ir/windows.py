"""Values that neighbouring iterations share. On lanes, each is computed once, and shifted into place for the rest.

each j:                                     each j, on lanes:
    b[j] = f(a[j]) + f(a[j + 1])    ->          new = f(a[j + 1])
                                                b[j] = (the last lane of old, then new) + new
                                                old = new
"""

from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import Expr, Var, constant, make, postorder, rewrite, terms_of
from hotloop.ir.lanes import split_address
from hotloop.ir.program import (
    Block,
    Load,
    Loop,
    Prefetch,
    Statement,
    Store,
    address_of,
    memory_of,
    strides_of,
    surely_apart,
)
from hotloop.ir.summary import summarize
from hotloop.ir.types import BOOL

# The lanes of its second operand, moved up by its value to make room for the last lanes of its first.
SHIFT_LANES = ops.Op("shift_lanes")
_LONGEST_HISTORY = 2
# A shape is the number of a formula. With an offset, it is that formula so many iterations on.
Placed = tuple[int, int]


class Fetch(NamedTuple):
    """The loop as written never reads this load's first `skips` elements. It reads `extra` more after its last."""

    load: Load
    skips: int
    extra: int


class Window(NamedTuple):
    """`ages[k]` holds `value` as it was k vectors ago."""

    fetches: list[Fetch]
    value: Expr
    ages: list[Var]


class Windows(NamedTuple):
    """`windows` come before `body` in each pass, and also run for `depth` vectors before the first."""

    windows: list[Window]
    body: Block
    depth: int

    @property
    def loads(self) -> list[Load]:
        rest = (each for each in self.body.statements if isinstance(each, Load))
        return [*(fetch.load for window in self.windows for fetch in window.fetches), *rest]

    @property
    def values(self) -> list[Expr]:
        stored = (each.value for each in self.body.statements if isinstance(each, Store))
        return [*(window.value for window in self.windows), *stored]

    @property
    def overshoot(self) -> int:
        """The last iterations, in which some load runs past what the loop as written reads."""
        return max([0, *(-fetch.extra for window in self.windows for fetch in window.fetches)])


def place_in_row(access: Load | Store, counter: Var) -> tuple[tuple[Expr, ...], int, int] | None:
    """If the counter walks along one row, return the index without its constant there, the axis and that constant."""
    axes = [axis for axis, i in enumerate(access.index) if counter in i.variables]
    if len(axes) != 1 or counter in access.buffer.variables:
        return None
    [axis], index = axes, list(access.index)
    offset = terms_of(index[axis])[1]
    index[axis] -= offset
    is_dense = strides_of(access.buffer)[axis] is constant(access.buffer.type.size)
    return (tuple(index), axis, offset) if is_dense and counter not in (index[axis] - counter).variables else None


def row_of(access: Load | Store, counter: Var) -> tuple[Expr, Expr]:
    """Return a memory and an address that all accesses to one row share, whether or not its length is known."""
    place = place_in_row(access, counter)
    return memory_of(access.buffer), address_of(access.buffer, place[0]) if place else split_address(access)[0]


def has_neighbours(loop: Loop) -> bool:
    """Whether the loop only loads and stores, and reads one row at several places."""
    if loop.carries or not all(isinstance(each, Load | Store | Prefetch) for each in loop.body.statements):
        return False
    places = {(x.buffer, place_in_row(x, loop.counter)) for x in loop.body.statements if isinstance(x, Load)}
    rows = [(buffer, place[0]) for buffer, place in places if place]
    return len(set(rows)) < len(rows)


def windows_of(loop: Loop, width: int) -> Windows:
    """`loop` is independent, so no iteration changes what another reads, and reading it sooner gives the same."""
    statements = tuple(each for each in loop.body.statements if not isinstance(each, Prefetch))
    body = Block(statements, loop.body.yields)
    found = _Finder(replace(loop, body=body), width).windows() if loop.shifts and has_neighbours(loop) else None
    return found or Windows([], body, 0)


class _Finder:
    def __init__(self, loop: Loop, width: int) -> None:
        self.loop, self.width, self.inner = loop, width, summarize(loop).inner
        self.places: dict[Expr, Placed] = {}
        self.numbers: dict[Any, int] = {}
        # For each shape, a node that has it. For a row, also its loads by their offsets.
        self.models: list[Expr] = []
        self.rows: dict[int, dict[int, Load]] = {}
        self.steady: dict[Expr, Load] = {}
        self.leads: dict[int, int] = {}
        self.ages: dict[int, list[Var]] = {}
        self.built: dict[Placed, Expr] = {}
        self.fetches: dict[Expr, Fetch] = {}
        written: set[Expr] = set()
        for statement in loop.body.statements:
            written |= summarize(statement).written
            if isinstance(statement, Load) and all(surely_apart(memory_of(statement.buffer), x) for x in written):
                self._add_load(statement)
        self.roots = [x for each in loop.body.statements for x in (*each.index, *_values(each))]  # type: ignore[attr-defined]
        self.nodes = list(postorder(self.roots))
        for node in self.nodes:
            self._add(node)

    def _place(self, node: Expr, key: Any, offset: int) -> None:
        number = self.numbers.setdefault(key, len(self.models))
        self.models += [node] * (number == len(self.models))
        self.places[node] = number, offset

    def _add_load(self, load: Load) -> None:
        uses = summarize(load).uses & self.inner
        if not uses:
            self.steady[load.result] = load
        elif uses == {self.loop.counter} and (place := place_in_row(load, self.loop.counter)):
            self._place(load.result, (load.buffer, place[0]), place[2])
            # Of two loads of one element, only the first comes before every use.
            self.rows.setdefault(self.places[load.result][0], {}).setdefault(place[2], load)

    def _add(self, node: Expr) -> None:
        moving = [each for each in node.operands if not (each.variables & self.inner) <= self.steady.keys()]
        if moving and all(each in self.places for each in moving):
            offset = min(self.places[each][1] for each in moving)
            parts = [
                (self.places[x][0], self.places[x][1] - offset) if x in moving else (-1, x.serial)
                for x in node.operands
            ]
            self._place(node, (node.op, node.type, node.value, *(sorted(parts) if node.op.commutes else parts)), offset)

    def _operands(self, shape: int, offset: int) -> list[Placed | Expr]:
        model = self.models[shape]
        shift = offset - self.places[model][1]
        return [(self.places[x][0], self.places[x][1] + shift) if x in self.places else x for x in model.operands]

    def _lead(self, shape: int, offsets: set[int]) -> int | None:
        """Return the offset at which a shape is computed, if the others are cut from it."""
        type, lead = self.models[shape].type, max(offsets)
        if len(offsets) < 2 or type is BOOL or type.bits > 64 or (shape in self.rows and self.loop.shifts < 2):
            return None
        if self.loop.in_phase:
            store = next(each for each in self.loop.body.statements if isinstance(each, Store))
            lead += ((place_in_row(store, self.loop.counter) or (0,))[-1] - lead) % self.width
        return lead if lead - min(offsets) <= _LONGEST_HISTORY * self.width else None

    def windows(self) -> Windows | None:
        others = (x for node in self.nodes if node not in self.places for x in node.operands)
        outermost = [each for each in (*self.roots, *others) if each in self.places]
        needed: list[set[int]] = [set() for _ in self.models]
        # The vectors before the first for which each shape is needed.
        depths = [0] * len(self.models)
        for shape, offset in map(self.places.__getitem__, outermost):
            needed[shape].add(offset)
        for shape, offsets in reversed(list(enumerate(needed))):
            if offsets and (lead := self._lead(shape, offsets)) is not None:
                history = -((min(offsets) - lead) // self.width)
                self.leads[shape], offsets, depths[shape] = lead, {lead}, depths[shape] + history
                self.ages[shape] = [Var("window", self.models[shape].type) for _ in range(history + 1)]
            for operand in (x for offset in offsets for x in self._operands(shape, offset) if isinstance(x, tuple)):
                needed[operand[0]].add(operand[1])
                depths[operand[0]] = max(depths[operand[0]], depths[shape])
        if not self.leads:
            return None
        for shape, offsets in enumerate(needed):
            for offset in sorted(offsets) if shape not in self.leads else ():
                self.built[shape, offset] = self._computed(shape, offset)
        windows, fetched = list[Window](), set[Expr]()
        for shape, lead in sorted(self.leads.items()):
            value = self._computed(shape, lead)
            loads = [x for x in postorder((value,)) if x not in fetched and (x in self.fetches or x in self.steady)]
            fetched.update(loads)
            fetches = [self.fetches.get(each) or Fetch(self.steady[each], 0, 0) for each in loads]
            windows.append(Window(fetches, value, self.ages[shape]))
        return Windows(windows, self._rest({x: self._at(self.places[x]) for x in outermost}, fetched), max(depths))

    def _computed(self, shape: int, offset: int) -> Expr:
        if shape not in self.rows:
            model, operands = self.models[shape], self._operands(shape, offset)
            values = (self._at(each) if isinstance(each, tuple) else each for each in operands)
            return make(model.op, *values, type=model.type, value=model.value)
        row = self.rows[shape]
        load = row.get(offset)
        if load is None:
            known, load = next(iter(row.items()))
            index = tuple(i + (offset - known) if self.loop.counter in i.variables else i for i in load.index)
            load = replace(load, result=Var(load.result.name, load.result.type), index=index)
        self.fetches[load.result] = Fetch(load, min(row) - offset, max(row) - offset)
        return load.result

    def _at(self, place: Placed) -> Expr:
        shape, offset = place
        if shape not in self.leads:
            return self.built[place]
        ages, (age, lanes) = self.ages[shape], divmod(self.leads[shape] - offset, self.width)
        return make(SHIFT_LANES, ages[age + 1], ages[age], value=lanes) if lanes else ages[age]

    def _rest(self, memo: dict[Expr, Expr], fetched: set[Expr]) -> Block:
        """Return the body with the new values, and with just the loads that it still needs."""
        statements, used = list[Statement](), set[Var]()
        for statement in reversed(self.loop.body.statements):
            assert isinstance(statement, Load | Store)
            if isinstance(statement, Store):
                statement = replace(statement, value=rewrite(statement.value, memo))
            elif statement.result not in used or statement.result in fetched:
                continue
            statements.append(replace(statement, index=tuple(rewrite(i, memo) for i in statement.index)))
            used |= summarize(statements[-1]).uses
        return Block(tuple(reversed(statements)))


def _values(statement: Statement) -> tuple[Expr, ...]:
    return (statement.value,) if isinstance(statement, Store) else ()
