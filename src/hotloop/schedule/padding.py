"""Giving the grids of a time loop rows that start at a cache line, so that its loads and stores do not straddle two.

Only grids that the program makes are laid out anew. One that is returned is copied to NumPy's layout at the end.
"""

from dataclasses import replace

from hotloop.ir.expr import ZERO, Expr, Var, constant, maximum, select, terms_of
from hotloop.ir.program import (
    Allocate,
    Block,
    Call,
    Load,
    Loop,
    Statement,
    Store,
    dense_strides,
    expressions_in,
    fresh_buffer,
    make_buffer,
    memory_of,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import copy_elements, nest, transform
from hotloop.ir.stages import accesses_in, is_time_loop
from hotloop.ir.types import MEMORY
from hotloop.schedule.context import Context

_LINE = 64


def pad_grids(body: Block, context: Context) -> Block:
    for loop in body.statements:
        if isinstance(loop, Loop) and is_time_loop(loop) and (groups := _grids_of(loop, body, context)):
            # The copies and the longer code are not worth a first call's wait.
            lengths = [group.model.operands[group.model.order[-1]] for group in groups]
            greedy = all(each.is_constant and each.value * groups[0].size >= 2 * _LINE for each in lengths)
            if context.choices.pick(loop, "pad", (0, 1), int(greedy)):
                for group in groups:
                    body = group.padded(body, context)
    return body


class _Grids:
    """Memories that are swapped with each other. The element in column `first` is to start a line."""

    def __init__(self, memories: set[Expr], model: Allocate, first: int) -> None:
        self.memories, self.model, self.first, self.size = memories, model, first, model.buffer.type.size

    def are_plain(self, body: Block, context: Context) -> bool:
        """Whether they are made alike, are only indexed as they were made, and are seen only at the end."""
        made = {each.memory: each.buffer for each in body.statements if isinstance(each, Allocate)}
        buffers = [made.get(each) for each in self.memories - context.aliases.joins.keys()]  # type: ignore[call-overload]
        buffers += [x.buffer for x, _ in accesses_in(body) if not self.memories.isdisjoint(x.buffer.variables)]
        layout, results = self.model.buffer, self.memories.intersection(body.yields)
        choices = (x for x in expressions_in(body) if x.type is MEMORY and not isinstance(x, Var))
        given = (x for each in walk(body) if isinstance(each, Call) for x in each.arguments)
        return (
            all(x is not None and (x.type, x.operands[1:]) == (layout.type, layout.operands[1:]) for x in buffers)
            and all(memory_of(each) in self.memories for each in buffers)
            and all(self.memories.isdisjoint(each.variables) for each in (*choices, *given))
            and self.memories.isdisjoint(context.aliases.exposed | context.padded.keys())
            and not any(context.aliases.may_overlap(a, b) for a in results for b in results if a is not b)
        )

    def padded(self, body: Block, context: Context) -> Block:
        type, shape, order, line = self.model.buffer.type, self.model.operands, self.model.order, _LINE // self.size
        lines = (maximum(shape[order[-1]], 0) + (line - 1)) // line
        # Rows that are a power of two apart would fall in a few cache sets.
        wider = [(lines + select(lines % 8 > 0, 0, 1)) * line if k == order[-1] else n for k, n in enumerate(shape)]
        # Moving the grid along by less than a line needs one more row.
        room = [n + 1 if k == order[-2] else n for k, n in enumerate(wider)]
        offset, strides = constant(-self.first * self.size % _LINE), dense_strides(self.size, wider, order)

        def view(memory: Expr) -> Expr:
            return make_buffer(type, memory, offset, shape, strides)

        def moved(statement: Statement) -> list[Statement]:
            if not isinstance(statement, Allocate | Load | Store) or memory_of(statement.buffer) not in self.memories:
                return [statement]
            if isinstance(statement, Allocate):
                whole = make_buffer(type, statement.memory, ZERO, room, dense_strides(self.size, room, order))
                return [replace(statement, buffer=whole)]
            return [replace(statement, buffer=view(memory_of(statement.buffer)))]

        context.padded.update(dict.fromkeys(self.memories, room))
        statements, results, at = list(transform(body, moved).statements), dict[Expr, Expr](), self.model.at
        for memory in (each for each in dict.fromkeys(body.yields) if each in self.memories):
            source, result = view(memory), fresh_buffer("result", type, shape, order)
            copy = nest(at, shape, order, lambda index: copy_elements(at, source, result, index))  # noqa: B023
            statements += [Allocate(at, result, order), *copy.statements]
            results[memory] = memory_of(result)
        context.escaping.update(results.values())
        return Block(tuple(statements), tuple(results.get(each, each) for each in body.yields))


def _grids_of(loop: Loop, body: Block, context: Context) -> list[_Grids]:
    """Return the grids that the loop writes, if all that it does not make itself can be padded."""
    made = {each.memory: each for each in body.statements if isinstance(each, Allocate)}
    scratch, groups = {each.memory for each in walk(loop.body) if isinstance(each, Allocate)}, list[_Grids]()
    # The deepest stores decide which column is aligned.
    for store, _ in sorted(accesses_in(loop.body), key=lambda found: -len(found[1])):
        memory = memory_of(store.buffer)
        if isinstance(store, Store) and memory not in scratch and not any(memory in x.memories for x in groups):
            memories = _joined_with(memory, context)
            model = next((each for own, each in made.items() if own in memories), None)
            if model is None or len(model.order) < 2 or len(model.order) != len(shape_of(store.buffer)):
                return []
            groups.append(_Grids(memories, model, terms_of(store.index[model.order[-1]])[1]))
    return groups if all(each.are_plain(body, context) for each in groups) else []


def _joined_with(memory: Expr, context: Context) -> set[Expr]:
    found, known = {memory}, 0
    while known < len(found):
        known = len(found)
        for joined, (_, sources) in context.aliases.joins.items():
            if not found.isdisjoint((joined, *sources)):
                found.update((joined, *sources))
    return found
