"""Taking an independent loop a strip at a time, so that work which cannot have the lanes of inner loops gets its own.

Between the inner loops of a short row, an exponential is computed for one number. Over a strip of rows, which stays in
the cache, it has lanes. Likewise, iterations that each have a scratch array can share one with an axis for the lanes.
"""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import TRUE, Expr, Var, constant, make, minimum, postorder, product
from hotloop.ir.lanes import lane_stride, varying_variables
from hotloop.ir.program import (
    Allocate,
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    bind,
    counter,
    expressions_in,
    fresh_buffer,
    memory_of,
    start_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, transform, twin, with_blocks
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import accesses_in, only_reads
from hotloop.ir.summary import cost_of, summarize
from hotloop.ir.symbolic import Assumptions, Prover, largest
from hotloop.ir.types import Type
from hotloop.optimize.distribute import around_contractions
from hotloop.optimize.promote import escaping_memory
from hotloop.optimize.triangles import as_contraction

_ROWS, _ELEMENTS = 32, 64
_LONGEST_ROW, _LARGEST_SCRATCH = 512, 1 << 15
# In instructions. Less is hidden behind the loops on either side.
_LEAST_COST = 20


def take_in_strips(program: Program) -> Program:
    def search(block: Block) -> Block:
        statements: list[Statement] = []
        for statement in block.statements:
            if isinstance(statement, Loop) and statement.independent:
                if len(parts := around_contractions(statement, aliases)) > 1:
                    statements += search(Block(tuple(parts))).statements
                    continue
                # Its lanes go along its columns, and take in whatever follows the sums.
                if as_contraction(statement):
                    statements.append(statement)
                    continue
                found = _with_shared_scratch(statement, program.assumptions)
                if found := found or _with_rows_apart(statement, program.assumptions):
                    statements.append(found)
                    continue
            statements.append(with_blocks(statement, search))
        return Block(tuple(statements), block.yields)

    aliases = Aliases(program.body)
    return program._replace(body=search(program.body))


class _Strips:
    """A loop over strips of `loop`, whose body is being built."""

    def __init__(self, loop: Loop, size: int) -> None:
        self.loop, self.size = loop, size
        self.number = counter("strip", (loop.count + (size - 1)) // size)
        self.length = minimum(loop.count - self.number * size, size)
        self.place = counter(loop.counter.name, self.length)
        self.statements: list[Statement] = []
        self.totals: dict[int, Expr] = {}

    def scratch(self, name: str, type: Type, shape: Sequence[Expr] = (), order: Sequence[int] = ()) -> Expr:
        order = (*order, len(shape))
        buffer = fresh_buffer(name, type, (*shape, constant(self.size)), order)
        self.statements.append(Allocate(self.loop.at, buffer, order))
        return buffer

    def part(self, statements: Sequence[Statement], carried: Sequence[int] = ()) -> Loop:
        """Return a loop over the strip that does `statements`, and the reductions at `carried`."""
        carries = tuple(self.loop.carries[k] for k in carried)
        carries = tuple(x._replace(initial=start_of(x)) for x in carries if x.combine)
        body = Block(tuple(statements), tuple(self.loop.body.yields[k] for k in carried))
        position = Block(
            (bind(self.loop.at, [self.loop.counter], [self.number * self.size + self.place]), *body.statements),
            body.yields,
        )
        part = Rewriter().copy_loop(replace(self.loop, counter=self.place, body=position, carries=carries), self.length)
        self.totals.update(zip(carried, part.defines, strict=True))
        return part

    def whole(self) -> Loop:
        carries = tuple(carry._replace(variable=twin(carry.variable)) for carry in self.loop.carries)
        yields = tuple(make(x.combine, x.variable, self.totals[k]) for k, x in enumerate(carries) if x.combine)
        assert self.number.high is not None
        body = Block(tuple(self.statements), yields)
        return replace(self.loop, counter=self.number, count=self.number.high + 1, body=body, carries=carries)


def _with_shared_scratch(loop: Loop, assumptions: Assumptions) -> Loop | None:
    inside = list(walk(loop.body))
    allocations = [each for each in inside if isinstance(each, Allocate)]
    loops = [each for each in inside if isinstance(each, Loop)]
    # A recurrence on scalars takes longer than anything that has lanes of its own, unless that is repeated.
    waits = any(not each.independent and not loops_of(each.body) and not _is_ragged(each, loop) for each in loops)
    stages = [each for each in loops if each.independent]
    if not allocations or escaping_memory(loop.body):
        return None
    if stages and not (
        waits and all(x in loop.body.statements and not x.carries and not loops_of(x.body) for x in stages)
    ):
        return None
    if any(isinstance(each, Store) and each.combine for each in inside):
        return None
    inner, varying, strips, wider = summarize(loop).inner, varying_variables(loop), _Strips(loop, _ELEMENTS), {}
    for each in allocations:
        shape = [x for n in each.operands if (x := largest(n, lambda variable: variable not in inner)) is not None]
        accesses = [x for x, _ in accesses_in(loop.body) if memory_of(x.buffer) is each.memory]
        if len(shape) < len(each.operands) or any(x.buffer is not each.buffer for x in accesses):
            return None
        if not all(varying.isdisjoint(i.variables) for x in accesses for i in x.index):
            return None
        small = product(minimum(n, _LARGEST_SCRATCH + 1) for n in shape[:4]) <= _LARGEST_SCRATCH
        if len(shape) > 4 or not (assumptions.decide(small) if assumptions.knows(small) else Prover().holds(small)):
            return None
        wider[each.buffer] = strips.scratch(each.memory.name, each.buffer.type, shape, each.order)

    def widened(statement: Statement) -> list[Statement]:
        if isinstance(statement, Load | Store) and statement.buffer in wider:
            return [replace(statement, buffer=wider[statement.buffer], index=(*statement.index, strips.place))]
        return [] if isinstance(statement, Allocate) else [statement]

    strips.statements.append(strips.part(transform(loop.body, widened).statements, range(len(loop.carries))))
    return strips.whole()


def _is_ragged(inner: Loop, loop: Loop) -> bool:
    return inner.proceed is not TRUE or not summarize(loop).inner.isdisjoint(inner.count.variables)


def _with_rows_apart(loop: Loop, assumptions: Assumptions) -> Loop | None:
    statements, summary = loop.body.statements, summarize(loop)
    rows = [each for each in statements if isinstance(each, Loop)]
    if not rows or summary.raises or not all(isinstance(each, Load | Store | Loop) for each in statements):
        return None
    if not all(
        row.independent and summary.inner.isdisjoint(row.count.variables) and is_along_a_row(row, loop) for row in rows
    ):
        return None
    # The first part ends with the last sum, and the second takes the loads that follow.
    first = max((k + 1 for k, each in enumerate(statements) if isinstance(each, Loop) and each.carries), default=0)
    second = next((k for k in range(first, len(statements)) if not isinstance(statements[k], Load)), len(statements))
    known = {loop.counter, *(x for each in statements[:second] for x in each.defines)}
    later = list(expressions_in(Block(statements[second:], loop.body.yields)))
    inside = summary.inner - known
    uses = [*later, *(x for node in postorder(later) if node.variables & inside for x in node.operands)]
    shared = [
        x
        for x in dict.fromkeys(uses)
        if x.operands and x.type.is_float and x.variables & known and not x.variables & inside
    ]
    if not first or cost_of(shared, set(), known) < _LEAST_COST:
        return None
    if not all(Prover((), assumptions).holds(row.count <= _LONGEST_ROW) for row in rows):
        return None
    strips, at = _Strips(loop, _ROWS), loop.at
    early = [k for k, x in enumerate(loop.body.yields) if x.variables & inside <= {loop.carries[k].variable}]
    late = [k for k in range(len(loop.carries)) if k not in early]
    needed = set(postorder(expressions_in(Block(statements[second:], tuple(loop.body.yields[k] for k in late)))))
    names = {x: Var("kept", x.type) for x in shared if x in needed}
    rest = Rewriter(dict(names)).block(Block(statements[second:], tuple(loop.body.yields[k] for k in late)))
    values = {**{x: x for each in statements[:second] for x in each.defines}, **{name: x for x, name in names.items()}}
    buffers = {name: strips.scratch("strip", name.type) for name in values}
    saves = {name: Store(at, buffers[name], (strips.place,), value) for name, value in values.items()}
    recalls = {name: Load(at, name, buffer, (strips.place,)) for name, buffer in buffers.items()}
    sums = [x for each in statements[:first] for x in each.defines]
    parts = [
        strips.part([*statements[:first], *(saves[x] for x in sums)]),
        strips.part(
            [*(recalls[x] for x in sums), *statements[first:second], *(saves[x] for x in saves if x not in sums)], early
        ),
    ]
    following = dict(zip(late, rest.yields, strict=True))
    strips.loop = replace(loop, body=Block((), tuple(following.get(k, x) for k, x in enumerate(loop.body.yields))))
    parts.append(_summed_down(strips.part([*recalls.values(), *rest.statements], late)))
    strips.statements += parts
    return strips.whole()


def is_along_a_row(row: Loop, loop: Loop) -> bool:
    """Whether it is the inner loop that should have the lanes."""
    loads = [each for each in row.body.statements if isinstance(each, Load) and loop.counter in summarize(each).uses]
    strides = [lane_stride(each, row.counter, varying_variables(row)) for each in loads]
    return any(stride is constant(each.buffer.type.size) for each, stride in zip(loads, strides, strict=True))


def _summed_down(part: Loop) -> Loop:
    """Where every row is added to the same vector, let each of its elements take its terms in a register."""
    *prelude, last = part.body.statements
    if part.carries or not isinstance(last, Loop) or last.carries or not all(map(only_reads, prelude)):
        return part
    stores = [each for each in last.body.statements if not isinstance(each, Load)]
    if not all(isinstance(each, Store) and each.combine and each.index == (last.counter,) for each in stores):
        return part
    return replace(last, body=Block((replace(part, body=Block((*prelude, *last.body.statements))),)))
