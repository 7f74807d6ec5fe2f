"""Fusing neighbouring loops, and shrinking the temporaries that then live within one iteration.

Nothing is recomputed, so this always saves memory traffic, and needs no schedule to decide it.
"""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir.aliases import Aliases
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import Expr
from hotloop.ir.program import (
    Allocate,
    Block,
    Carry,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    fresh_buffer,
    shape_of,
    walk,
)
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.summary import Access, Summary, summarize
from hotloop.ir.symbolic import Assumptions
from hotloop.optimize.dependence import may_collide
from hotloop.optimize.forwarding import plainly_distinct
from hotloop.optimize.promote import escaping_memory

# How far back a loop looks for one to join, and with how many it is compared there. They keep compile time linear.
_REACH, _MOST_OWNERS = 48, 64


def fuse(program: Program) -> Program:
    return program._replace(body=fuse_block(program.body, Aliases(program.body), program.assumptions))


class _Group:
    """One statement, or loops that will become one."""

    def __init__(self, statement: Statement) -> None:
        self.members, self.defines = [statement], set(statement.defines)
        self.summary = summarize(statement)
        self.owners: dict[Expr, list[Loop]] = {}
        if isinstance(statement, Loop):
            self.owners = {memory: [statement] for memory in self.summary.accesses}

    def add(self, loop: Loop) -> None:
        if len(self.members) == 1:
            shared, self.summary = self.summary, Summary()
            self.summary.include(shared)
        self.members.append(loop)
        self.defines.update(loop.defines)
        self.summary.include(summarize(loop))
        for memory in summarize(loop).accesses:
            self.owners.setdefault(memory, []).append(loop)


def _share_written_memory(a: Summary, b: Summary, aliases: Aliases) -> bool:
    """Whether they touch different memories that may overlap, and one of them writes."""
    if not a.unsure and not b.unsure:
        return False
    return any(m in b.written or other in a.written for m in b.accesses for other in aliases.others_overlapping(m, a))


def _errors_order_them(earlier: _Group, later: Summary, aliases: Aliases) -> bool:
    if earlier.summary.raises:
        # A check outside any loop may be what makes the later statements safe.
        if not isinstance(earlier.members[0], Loop) or aliases.writes_visible(later):
            return True
        if later.raises and earlier.summary.raises | later.raises != {IndexError}:
            return True
    return bool(later.raises) and aliases.writes_visible(earlier.summary)


def _bound(earlier: _Group, later: Summary, aliases: Aliases) -> bool:
    return (
        not earlier.defines.isdisjoint(later.uses)
        or _errors_order_them(earlier, later, aliases)
        or _share_written_memory(earlier.summary, later, aliases)
    )


def _must_follow(earlier: _Group, later: Summary, aliases: Aliases) -> bool:
    if _bound(earlier, later, aliases):
        return True
    return any(
        (a.writes or b.writes) and not (all(i.is_constant for i in b.index) and plainly_distinct(a[:2], b[:2]))
        for memory, accesses in later.accesses.items()
        if memory in later.written or memory in earlier.summary.written
        for a in earlier.summary.accesses.get(memory, ())
        for b in accesses
    )


def _would_spoil(loops: Sequence[Statement], assumptions: Assumptions) -> bool:
    """Whether a contraction would lose its tiles.

    In a reduction its rows cannot share their operands, and a loop that may fail cannot be tiled at all.
    """

    def reduces(loop: Statement) -> bool:
        inside = walk(Block((loop,)))
        return any(x.carries if isinstance(x, Loop) else getattr(x, "combine", None) for x in inside)

    others = [each for each in loops if not contraction_of(each)]
    if len(others) == len(loops):
        return False
    return any(map(reduces, others)) or (any(summarize(x).raises for x in loops) and assumptions.adopts(6))


def _can_join(group: _Group, loop: Loop, aliases: Aliases) -> bool:
    first, later = group.members[0], summarize(loop)
    if not (isinstance(first, Loop) and first.independent and first.count is loop.count) or _bound(
        group, later, aliases
    ):
        return False
    for memory, accesses in later.accesses.items():
        owners = group.owners.get(memory, []) if memory in later.written or memory in group.summary.written else []
        combines = (
            {access.combine for each in (group.summary, later) for access in each.accesses[memory]} if owners else ()
        )
        if len(combines) == 1 and None not in combines:
            continue
        if len(owners) > _MOST_OWNERS:
            return False
        for owner in owners:
            for a in summarize(owner).accesses[memory]:
                if any((a.writes or b.writes) and may_collide(a, owner, b, loop) for b in accesses):
                    return False
    return True


def _place(groups: list[_Group], loop: Loop, aliases: Aliases, assumptions: Assumptions) -> bool:
    """Add `loop` to an earlier group, and move whatever it needs from between them to before that group."""
    needed: list[_Group] = []
    for position in range(len(groups) - 1, max(len(groups) - _REACH, 0) - 1, -1):
        group = groups[position]
        holds_back = any(_must_follow(group, each.summary, aliases) for each in needed)
        if not holds_back and _can_join(group, loop, aliases) and not _would_spoil([*group.members, loop], assumptions):
            group.add(loop)
            groups[position:] = [*reversed(needed), *(each for each in groups[position:] if each not in needed)]
            return True
        if holds_back or _must_follow(group, summarize(loop), aliases):
            needed.append(group)
    return False


def fuse_block(block: Block, aliases: Aliases, assumptions: Assumptions) -> Block:
    groups: list[_Group] = []
    for statement in block.statements:
        if not (
            isinstance(statement, Loop) and statement.independent and _place(groups, statement, aliases, assumptions)
        ):
            groups.append(_Group(statement))
    shrunk = _find_shrinkable(block, groups)
    moved = {allocation for each in shrunk.values() for allocation in each}
    statements = [
        _merge(group, shrunk.get(group, {})) if len(group.members) > 1 or group in shrunk else group.members[0]
        for group in groups
        if group.members[0] not in moved
    ]
    # Merging renames the memories that are joined inside, and the old analysis treats those with caution.
    return Block(
        tuple(with_blocks(each, lambda inner: fuse_block(inner, aliases, assumptions)) for each in statements),
        block.yields,
    )


def _find_shrinkable(block: Block, groups: list[_Group]) -> dict[_Group, dict[Allocate, int]]:
    """Find the temporaries that only one loop touches, and along some axis only at its counter."""
    allocations = [each for each in block.statements if isinstance(each, Allocate)]
    escaping = escaping_memory(block) if allocations else set()
    users: dict[Expr, list[_Group]] = {}
    for group in groups:
        for memory in group.summary.accesses:
            users.setdefault(memory, []).append(group)
    found: dict[_Group, dict[Allocate, int]] = {}
    for allocation in allocations:
        group, *others = users.get(allocation.memory, [_Group(allocation)])
        if others or allocation.memory in escaping or allocation.memory not in group.owners:
            continue
        accesses = [
            (a, loop) for loop in group.owners[allocation.memory] for a in summarize(loop).accesses[allocation.memory]
        ]
        for axis in range(len(allocation.order)):
            if all(_is_at_counter(access, loop, allocation, axis) for access, loop in accesses):
                found.setdefault(group, {})[allocation] = axis
                break
    return found


def _is_at_counter(access: Access, loop: Loop, allocation: Allocate, axis: int) -> bool:
    return access.buffer is allocation.buffer and access.index[axis] is loop.counter


class _Shrinker(Rewriter):
    def __init__(self, smaller: dict[Expr, tuple[Expr, int]]) -> None:
        super().__init__()
        self.smaller = smaller

    def cell(self, access: Load | Store) -> tuple[Expr, tuple[Expr, ...]]:
        if access.buffer not in self.smaller:
            return super().cell(access)
        buffer, axis = self.smaller[access.buffer]
        return buffer, self.exprs(access.index[:axis] + access.index[axis + 1 :])


def _merge(group: _Group, shrunk: dict[Allocate, int]) -> Loop:
    loops = [each for each in group.members if isinstance(each, Loop)]
    first, shrinker = loops[0], _Shrinker({})
    for allocation, axis in shrunk.items():
        shape, order = shape_of(allocation.buffer), tuple(k - (k > axis) for k in allocation.order if k != axis)
        buffer = fresh_buffer(allocation.memory.name, allocation.buffer.type, shape[:axis] + shape[axis + 1 :], order)
        shrinker.smaller[allocation.buffer] = buffer, axis
        shrinker.output.append(Allocate(allocation.at, buffer, order))
    yields: list[Expr] = []
    carries: list[Carry] = []
    for loop in loops:
        shrinker.memo[loop.counter] = first.counter
        *following, proceed = shrinker.inline(loop.body, [loop.proceed])
        yields += following
        carries += loop.carries
    places = dict.fromkeys(at for loop in loops for at in (loop.at, *loop.fused))
    body = Block(tuple(shrinker.output), tuple(yields))
    return replace(first, body=body, carries=tuple(carries), proceed=proceed, fused=tuple(places)[1:])
