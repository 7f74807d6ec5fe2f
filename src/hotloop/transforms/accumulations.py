"""Reshaping the loops of an adjoint, in which every load has become an addition to a shadow.

A stencil's additions to its neighbours become one stencil that gathers. A contraction's become a contraction for
each operand. An addition that no other iteration meets becomes a plain store.
"""

import functools
import itertools
import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from hotloop.errors import Location
from hotloop.frontend.builder import current
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Var, all_of, constant, maximum, postorder, substitute, terms_of
from hotloop.ir.program import (
    Allocate,
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    bind,
    fresh_buffer,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, nest, transform, with_blocks
from hotloop.ir.stages import only_reads, slice_for, typical
from hotloop.ir.summary import cost_of, summarize
from hotloop.optimize.dead import drop_dead
from hotloop.optimize.dependence import collides_with_itself
from hotloop.optimize.promote import load_if
from hotloop.optimize.simplify import simplify
from hotloop.transforms.marks import without_marks
from hotloop.transforms.memories import Mirror, Root
from hotloop.transforms.products import Product

# In instructions, for each addition of a contraction.
_MOST_COST = 4
_MOST_SPELLED = 8


def arrange_accumulations(adjoint: Block) -> Block:
    """A loop that is marked independent comes from one that was. Whether it still is, the optimizer finds out."""
    own = {variable for statement in adjoint.statements for variable in statement.defines}
    outer = {x for each in adjoint.statements for x in summarize(each).uses if x not in own}
    program = Program("", (), adjoint, current().assumptions)
    if any(isinstance(each, Loop) for each in walk(adjoint)):
        program = program if current().differentiating else without_marks(program)
        program = simplify(program._replace(body=drop_dead(program.body, outer)))
    return _made_plain(_reshaped(drop_dead(program.body, outer)), frozenset())


def starting_from(adjoint: Block, buffer: Expr, zero: Expr) -> Block | None:
    """Spare a new array its fill, if the first loops to touch it read each element once. They take `zero` instead."""
    memory, shape = memory_of(buffer), shape_of(buffer)
    first = next((each for each in adjoint.statements if memory in summarize(each).uses), None)
    if not isinstance(first, Loop):
        return None
    loops = [first]
    while len(users := [x for x in loops[-1].body.statements if memory in summarize(x).uses]) == 1:
        if not isinstance(users[0], Loop):
            return None
        loops.append(users[0])
    loads = [each for each in users if isinstance(each, Load)]
    if not loads or loads[0].buffer is not buffer or any(each.proceed is not TRUE for each in loops):
        return None
    # Each axis is either run through by a loop of its own, or spelled out.
    counts: dict[Expr, Expr] = {each.counter: each.count for each in loops}
    axes = zip(loads[0].index, shape, strict=True)
    cells = set(itertools.product(*([i] if counts.pop(i, None) is n else _spelled_out(n) for i, n in axes)))
    waiting = set(cells)
    for each in users:
        if not isinstance(each, Load | Store) or each.buffer is not buffer or each.index not in cells:
            return None
        if isinstance(each, Load) != (each.index in waiting):
            return None
        waiting.discard(each.index)
    if counts or waiting:
        return None
    return transform(adjoint, lambda each: [bind(each.at, each.defines, [zero]) if each in loads else each])


def _spelled_out(extent: Expr) -> list[Expr]:
    return [*map(constant, range(extent.value))] if extent.is_constant and extent.value <= _MOST_SPELLED else []


def _reshaped(block: Block, time: "_Time | None" = None) -> Block:
    statements: list[Statement] = []
    for statement in block.statements:
        if isinstance(statement, Loop) and statement.independent:
            found = _Nest(statement, time)
            statements += (*found.before, *(with_blocks(each, _reshaped) for each in found.rest), *found.after)
        else:
            own = _Time(summarize(statement).inner, statements) if isinstance(statement, Loop) else None
            statements.append(with_blocks(statement, functools.partial(_reshaped, time=own or time)))
    return Block(tuple(statements), block.yields)


class _Time(NamedTuple):
    """An ordered loop around a nest: its variables, and the statements that it will follow."""

    inner: set[Var]
    before: list[Statement]


class _Term(NamedTuple):
    """`source` has a value for each iteration, after `margins` of zeros. It was added at `offsets`."""

    weight: Expr
    source: Expr
    margins: Sequence[int]
    offsets: tuple[int, ...]


def _made_plain(block: Block, scattered: frozenset[Expr]) -> Block:
    statements: list[Statement] = []
    for statement in block.statements:
        inside = scattered
        if isinstance(statement, Loop):
            summary = summarize(statement)
            combined = (x for x, accesses in summary.accesses.items() if any(each.combine for each in accesses))
            inside = scattered.union(
                x for x in combined if statement.independent and collides_with_itself(statement, x)
            )
            statement = replace(statement, independent=False)
        if isinstance(statement, Store) and statement.combine is ops.ADD and memory_of(statement.buffer) not in inside:
            statements += _added(statement.at, statement.buffer, statement.index, statement.value)
        else:
            statements.append(with_blocks(statement, functools.partial(_made_plain, scattered=inside)))
    return Block(tuple(statements), block.yields)


def _added(at: Location, buffer: Expr, index: Sequence[Expr], value: Expr) -> list[Statement]:
    old = Var("cotangent", value.type)
    return [Load(at, old, buffer, tuple(index)), Store(at, buffer, tuple(index), old + value)]


class _Nest:
    """Takes additions out of the independent loops over a box. They come `after` the `rest`."""

    def __init__(self, root: Loop, time: _Time | None) -> None:
        self.summary, self.time = summarize(root), time
        self.before: list[Statement] = []
        self.after: list[Statement] = []
        self.rest = self.visit(root, ())

    def is_fixed(self, expr: Expr) -> bool:
        return self.summary.inner.isdisjoint(expr.variables)

    def is_movable(self, store: Statement) -> bool:
        if not (isinstance(store, Store) and store.combine and self.is_fixed(store.buffer)):
            return False
        return all(each.combine is ops.ADD for each in self.summary.accesses[memory_of(store.buffer)])

    def visit(self, loop: Loop, around: tuple[Loop, ...]) -> list[Statement]:
        if not (loop.independent and self.is_fixed(loop.count)):
            return [loop]
        if (saves := self.as_contractions(loop, around)) is not None:
            return saves
        statements: list[Statement] = []
        for statement in loop.body.statements:
            statements += self.visit(statement, (*around, loop)) if isinstance(statement, Loop) else [statement]
        return [replace(loop, body=Block(tuple(self.as_gathers(statements, (*around, loop))), loop.body.yields))]

    def saved(self, value: Expr, loops: Sequence[Loop], saves: list[Statement], margins: Sequence[int] = ()) -> Expr:
        """Return a new array that has `value` for each iteration. One with margins is cleared before the time loop."""
        at, order, widths = loops[-1].at, tuple(range(len(loops))), margins or [0] * len(loops)
        pairs = list(zip(loops, widths, strict=True))
        buffer = fresh_buffer("cotangent", value.type, [maximum(x.count, 0) + 2 * width for x, width in pairs], order)
        if margins and self.time:
            self.time.before.extend(
                (Allocate(at, buffer, order), *Mirror(Root(buffer, order), buffer).zeros(at).statements)
            )
        else:
            self.before.append(Allocate(at, buffer, order))
        saves.append(Store(at, buffer, tuple(each.counter + width for each, width in pairs), value))
        return buffer

    def as_contractions(self, loop: Loop, around: tuple[Loop, ...]) -> list[Statement] | None:
        """Return what takes the place of loops that only load and add, if they are better off in another order."""
        loops, reads = [loop], list[Statement]()
        while isinstance(last := (loops[-1].body.statements or (None,))[-1], Loop):
            reads += loops[-1].body.statements[:-1]
            loops.append(last)
        stores = [each for each in loops[-1].body.statements if isinstance(each, Store)]
        reads += (each for each in loops[-1].body.statements if each not in stores)
        counters = {each.counter for each in (*around, *loops)}
        if not (stores and all(map(self.is_movable, stores)) and all(map(only_reads, reads))):
            return None
        if any(each.carries or not (each.independent and self.is_fixed(each.count)) for each in loops):
            return None
        accesses = [x for each in reads for group in summarize(each).accesses.values() for x in group]
        if any(memory_of(x.buffer) in self.summary.written or not self.is_fixed(x.buffer) for x in accesses):
            return None
        indices = [*(each.index for each in accesses), *(each.index for each in stores)]
        places = [i.variables & self.summary.inner for index in indices for i in index]
        shifts = any(len(each) > 1 for each in places)
        sums = any(not counters <= summarize(replace(each, value=each.value.like(0))).uses for each in stores)
        if not (all(each <= counters for each in places) and sums and (len(counters) > 2 or shifts)):
            return None
        # Each addition repeats the work that it shares with the others.
        if cost_of([each.value for each in stores], set(), summarize(loops[-1]).inner) > _MOST_COST * len(stores):
            return None
        saves: list[Statement] = []
        tail, outside, recalls = summarize(loop).inner, self.summary.inner - summarize(loop).inner, Rewriter()
        if any(not (summarize(each).uses & outside) <= counters for each in reads):
            return None
        for node in _largest_parts([each.value for each in stores], tail, outside):
            recalls.memo[node] = kept = Var("cotangent", node.type)
            reads.append(Load(loop.at, kept, self.saved(node, around, saves), tuple(each.counter for each in around)))
        for store in stores:
            value = recalls.expr(store.value)
            body = Block((*slice_for(reads, [value]), *_added(store.at, store.buffer, store.index, value)))
            for each in reversed(_in_order([*around, *loops], store)):
                body = Block((Loop(loop.at, each.counter, each.count, body),))
            self.after += Rewriter().block(body).statements
        return saves

    def as_gathers(self, statements: list[Statement], loops: tuple[Loop, ...]) -> list[Statement]:
        """Replace the additions at fixed distances from the counters."""
        groups: dict[tuple[Expr, ...], dict[Store, tuple[int, ...]]] = {}
        counters = [each.counter for each in loops]
        for store in statements:
            if isinstance(store, Store) and self.is_movable(store):
                moving = [i for i in store.index if not self.is_fixed(i)]
                owners = [next((x for x in counters if self.is_fixed(i - x)), None) for i in moving]
                if len(owners) == len(counters) and set(owners) == set(counters):
                    offsets = tuple(0 if self.is_fixed(i) else terms_of(i)[1] for i in store.index)
                    key = store.buffer, *(i - offset for i, offset in zip(store.index, offsets, strict=True))
                    groups.setdefault(key, {})[store] = offsets
        groups = {key: group for key, group in groups.items() if len(set(group.values())) > 1}
        if not groups or not all(current().assumes(each.count > 0) for each in loops):
            return statements
        rest = [each for each in statements if not any(each in group for group in groups.values())]
        # Margins spare each step of a time loop the tests for its edges. A single stencil does better without them.
        margins: list[int] = []
        if self.time and all(self.time.inner.isdisjoint(each.count.variables) for each in loops):
            margins = [
                max(_spread(group.values(), _axis_of(x, key[1:])) for key, group in groups.items()) for x in loops
            ]
        buffers: dict[Expr, Expr] = {}
        for (buffer, *base), group in groups.items():
            terms = []
            for store, offsets in group.items():
                product = Product.of(store.value, self.is_fixed)
                if product.rest not in buffers:
                    buffers[product.rest] = self.saved(product.rest, loops, rest, margins)
                terms.append(_Term(product.weight, buffers[product.rest], margins, offsets))
            self.after += _gather(loops, buffer, base, terms)
        return rest


def _axis_of(loop: Loop, index: Sequence[Expr]) -> int:
    return next(k for k, i in enumerate(index) if loop.counter in i.variables)


def _spread(offsets: Collection[tuple[int, ...]], axis: int) -> int:
    return max(each[axis] for each in offsets) - min(each[axis] for each in offsets)


def _largest_parts(roots: list[Expr], inside: set[Var], outside: set[Var]) -> list[Expr]:
    """Return the largest expressions in `roots` that use variables from `outside`, and none from `inside`."""
    uses = [*roots, *(x for node in postorder(roots) if node.variables & inside for x in node.operands)]
    return [x for x in dict.fromkeys(uses) if x.variables & outside and not x.variables & inside]


def _in_order(loops: list[Loop], store: Store) -> list[Loop]:
    """First come the loops that shift the target, then its own axes, and then those that sum into one element."""
    shifting, owning = list[Loop](), list[Loop]()
    for index in store.index:
        moving = [each for each in loops if each.counter in index.variables and each not in (*shifting, *owning)]
        moving.sort(key=lambda each: current().known(each.count) or typical(each.count))
        shifting, owning = shifting + moving[:-1], owning + moving[-1:]
    return list(dict.fromkeys((*shifting, *owning, *loops)))


def _gather(loops: Sequence[Loop], buffer: Expr, base: list[Expr], terms: list[_Term]) -> tuple[Statement, ...]:
    at, axes = loops[-1].at, [_axis_of(loop, base) for loop in loops]
    lowest = [min(each.offsets[k] for each in terms) for k in range(len(base))]

    def element(index: tuple[Var, ...]) -> list[Statement]:
        statements, sums = list[Statement](), dict[Expr, Expr]()
        for weight, source, margins, offsets in terms:
            place = tuple(i - (offsets[axis] - lowest[axis]) for i, axis in zip(index, axes, strict=True))
            inside = TRUE if margins else all_of((i >= 0) & (i < x.count) for i, x in zip(place, loops, strict=True))
            place = tuple(map(operator.add, place, margins)) if margins else place
            value = load_if(at, inside, (source, place), statements)
            sums[weight] = sums[weight] + value if weight in sums else value
        moved: dict[Expr, Expr] = {loop.counter: i for loop, i in zip(loops, index, strict=True)}
        target = [substitute(i, moved) + offset for i, offset in zip(base, lowest, strict=True)]
        total = functools.reduce(operator.add, (value * weight for weight, value in sums.items()))
        return [*statements, *_added(at, buffer, target, total)]

    shape = [
        loop.count + _spread([each.offsets for each in terms], axis) for loop, axis in zip(loops, axes, strict=True)
    ]
    return nest(at, shape, range(len(loops)), element).statements
