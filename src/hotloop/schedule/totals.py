"""Taking the rows out of a reduction, so that they can be the last stage of a pipeline.

total = each i:                         each i:
    row = each j: sum(t[i, j])    ->        rows[i] = each j: sum(t[i, j])
    sum(row)                            total = each i: sum(rows[i])

Both loops keep their partial sums, and the second its split into tasks, so no bit changes.
"""

from dataclasses import replace

from hotloop.ir.expr import Expr, Var, make, maximum
from hotloop.ir.program import Allocate, Block, Load, Loop, Statement, Store, counter, fresh_buffer, walk
from hotloop.ir.stages import is_free, is_stage, order_shows
from hotloop.ir.summary import iteration_work, summarize
from hotloop.schedule.context import Context


def reduces_rows(statement: Statement) -> bool:
    """Whether it is a stage whose rows may be split up in any way, though the sums within one may not."""
    if not (is_stage(statement) and isinstance(statement, Loop)) or statement.role or order_shows(statement):
        return False
    inside = walk(statement.body)
    return not any(
        each.combine if isinstance(each, Store) else getattr(each, "pinned", "") == "scatter" for each in inside
    )


def split_totals(block: Block, context: Context) -> Block:
    """Split each reduction that is the last to read an array which a stage has made."""
    if not context.threads or not any(isinstance(each, Loop) and each.carries for each in block.statements):
        return block
    temporaries, statements, seen = context.temporaries(block), list[Statement](), dict[Expr, int]()
    for statement in block.statements:
        touched = summarize(statement).accesses.keys() & temporaries.keys()
        seen.update({memory: seen.get(memory, 0) + 1 for memory in touched})
        ending = {x for x in touched if seen[x] == temporaries[x][1] and len(temporaries[x][0].order) > 1}
        follows = ending and any(is_free(each) and ending & summarize(each).written for each in statements)
        split = _split(statement) if follows and isinstance(statement, Loop) else []
        statements += split if split and context.choices.pick(statement, "rows_apart", (0, 1), 1) else [statement]  # type: ignore[arg-type]
    return Block(tuple(statements), block.yields)


def _split(loop: Loop) -> list[Statement]:
    summary, variables = summarize(loop), {carry.variable for carry in loop.carries}
    if not (loop.independent and variables) or summary.written or summary.raises or loop.lanes > 1:
        return []
    terms = []
    for carry, following in zip(loop.carries, loop.body.yields, strict=True):
        others = [each for each in following.operands if each is not carry.variable]
        if following.op is not carry.combine or len(others) != 1 or not variables.isdisjoint(others[0].variables):
            return []
        terms += others
    inside = loop.body.statements
    if not any(isinstance(each, Loop) for each in inside) or any(variables & summarize(x).uses for x in inside):
        return []
    buffers = [fresh_buffer("rows", term.type, [maximum(loop.count, 0)], [0]) for term in terms]
    stores = [Store(loop.at, buffer, (loop.counter,), term) for buffer, term in zip(buffers, terms, strict=True)]
    rows = Loop(loop.at, loop.counter, loop.count, Block((*inside, *stores)), independent=True, label=-loop.label)
    position = counter(loop.counter.name, loop.count)
    loads = [Load(loop.at, Var("row", buffer.type), buffer, (position,)) for buffer in buffers]
    yields = tuple(
        make(y.op, x.variable, z.result) for x, y, z in zip(loop.carries, loop.body.yields, loads, strict=True)
    )
    work = iteration_work(loop)
    total = replace(loop, counter=position, body=Block(tuple(loads), yields), work=work)
    return [*(Allocate(loop.at, each, (0,)) for each in buffers), rows, total]
