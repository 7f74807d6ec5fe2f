"""Taking an independent loop a strip at a time, so that work which cannot have the lanes of inner loops gets its own.

Between the inner loops of a short row, an exponential is computed for one number. Over a strip of rows, which stays in
the cache, it has lanes.
"""

from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import Var, postorder
from hotloop.ir.lanes import is_along_a_row
from hotloop.ir.program import (
    Block,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    expressions_in,
)
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.strips import Strips
from hotloop.ir.summary import cost_of, summarize
from hotloop.ir.symbolic import Assumptions, Prover
from hotloop.optimize.across import with_rows_transposed
from hotloop.optimize.columns import summed_down
from hotloop.optimize.distribute import around_contractions
from hotloop.optimize.triangles import as_contraction

_ROWS, _LONGEST_ROW = 32, 512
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
                found = with_rows_transposed(statement, aliases, program.assumptions)
                if found := found or _with_rows_apart(statement, program.assumptions):
                    statements.append(found)
                    continue
            statements.append(with_blocks(statement, search))
        return Block(tuple(statements), block.yields)

    aliases = Aliases(program.body)
    return program._replace(body=search(program.body))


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
    strips, at = Strips(loop, _ROWS), loop.at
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
    parts.append(summed_down(strips.part([*recalls.values(), *rest.statements], late)))
    strips.statements += parts
    return strips.whole()
