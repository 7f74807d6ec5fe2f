"""Computing half of a contraction whose result is symmetric to the bit, such as `a.T @ a`, and mirroring the rest."""

from collections.abc import Hashable

from hotloop.ir import ops
from hotloop.ir.contractions import Contraction
from hotloop.ir.expr import FALSE, Expr, Var, maximum, minimum, postorder, product, substitute
from hotloop.ir.program import Block, Branch, Load, Loop, Store, address_of, counter, memory_of, walk
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.schedule import loops_of
from hotloop.ir.summary import summarize
from hotloop.schedule.context import Context

# The rows that are mirrored at once, through a transpose in registers.
_STRIP = 8
# With fewer columns the tiles along the diagonal cover most of the rest, and with fewer terms a copy saves little.
_LEAST_SIDE, _LEAST_DEPTH = 96, 32


def halved(stage: Loop, contraction: Contraction, context: Context) -> tuple[Contraction, list[Loop]]:
    """Return what is left to compute, and the loops that must follow it."""
    if contraction.batches or contraction.is_guarded or len(contraction.rows) > 1:
        return contraction, []
    (rows,), columns, (*sums, store) = contraction.rows, contraction.columns, contraction.body.statements
    if rows.count is not columns.count or not isinstance(store, Store) or not _is_symmetric(stage, contraction):
        return contraction, []
    depth = product(minimum(each.count, _LEAST_DEPTH) for each in loops_of(contraction.body) if each.role != "block")
    in_blocks = any(each.role == "block" for each in loops_of(contraction.body))
    pays, assumptions = (rows.count >= _LEAST_SIDE) & (depth >= (1 if in_blocks else _LEAST_DEPTH)), context.assumptions
    # Where the sizes are not known, there is more to gain than to lose.
    greedy = assumptions.decide(pays) if assumptions.knows(pays) else pays is not FALSE
    if not context.choices.pick(stage, "mirror", (0, 1), int(greedy)):
        return contraction, []
    guard = Branch(stage.at, columns.counter < rows.counter + _STRIP, Block((store,)), Block())
    return contraction._replace(body=Block((*sums, guard)), is_guarded=True), [_mirror(store, rows, columns)]


def _is_symmetric(stage: Loop, contraction: Contraction) -> bool:
    """Whether it gives the same with row and column exchanged, but for the order of operands that commute."""
    i, j, body = contraction.rows[0].counter, contraction.columns.counter, contraction.body
    exchange: dict[Expr, Expr] = {i: j, j: i}
    *others, store = walk(body)
    loads = {(memory_of(x.buffer), address_of(x.buffer, x.index), x.result.type): x for x in others if type(x) is Load}
    if not isinstance(store, Store) or len(loads) + len(loops_of(body)) < len(others):
        return False
    if any(memory in summarize(stage).written for memory, _, _ in loads):
        return False
    partners: dict[Expr, Expr] = {}
    for (memory, address, kind), load in loads.items():
        if (partner := loads.get((memory, substitute(address, exchange), kind))) is None:
            return False
        partners[load.result] = partner.result
    computed = summarize(stage).inner - {i, j, *(each.counter for each in loops_of(body))}
    if any(not computed.isdisjoint(x.variables) for x in (*store.operands[:-1], *(key[1] for key in loads))):
        return False
    values = [store.value, *(x for each in loops_of(body) for x in (*each.operands, *each.body.yields))]
    shapes: dict[Hashable, int] = {}
    return _shapes(values, {}, shapes) == _shapes(values, exchange | partners, shapes)


def _shapes(roots: list[Expr], renamed: dict[Expr, Expr], numbers: dict[Hashable, int]) -> list[int]:
    shapes: dict[Expr, int] = {}
    for node in postorder(roots):
        parts = [shapes[each] for each in node.operands]
        either_way = 2 * ((len(parts) == 2 and node.op.commutes) or node.op is ops.FMA)
        shape = node.op, node.type, node.value, frozenset(parts[:either_way]), *parts[either_way:]
        shapes[node] = numbers.setdefault(shape if parts else renamed.get(node, node), len(numbers))
    return [shapes[each] for each in roots]


def _mirror(store: Store, rows: Loop, columns: Loop) -> Loop:
    strip = counter("strip", strips := maximum(rows.count, 0) // _STRIP)
    position = counter(columns.counter.name, count := rows.count - (strip + 1) * _STRIP)

    def cell(row: Expr, column: Expr) -> tuple[Expr, tuple[Expr, ...]]:
        return Rewriter({rows.counter: row, columns.counter: column}).cell(store)

    far, near = (strip + 1) * _STRIP + position, [strip * _STRIP + k for k in range(_STRIP)]
    loads = [Load(store.at, Var("element", store.buffer.type), *cell(far, each)) for each in near]
    stores = [Store(store.at, *cell(each, far), load.result) for each, load in zip(near, loads, strict=True)]
    across = Loop(store.at, position, count, Block((*loads, *stores)), independent=True, lanes=_STRIP)
    return Loop(store.at, strip, strips, Block((across,)), independent=True, jam=_STRIP, role="mirror")
