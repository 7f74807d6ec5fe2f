"""Which of a block's loads and stores are emitted together."""

import itertools
from collections.abc import Sequence

from hotloop.backends.llvm.values import Lanes
from hotloop.ir.expr import Expr
from hotloop.ir.lanes import lane_stride, split_address
from hotloop.ir.program import Check, Load, Statement, Store, memory_of, surely_apart
from hotloop.ir.summary import summarize

LONGEST_ROW = 512
_SHORTEST_FILL = 4
Group = list[Load] | list[Store]


def group_accesses(statements: Sequence[Statement], lanes: Lanes) -> dict[Statement, Group]:
    """Return the groups by the statement in whose place each is emitted: its first load, or its last store.

    A group is either the accesses to one row, that is, at constant distances from each other, or
    all the scattered updates of one memory.
    """
    groups: list[list[Load | Store]] = []
    open_groups: dict[tuple[Expr, object, bool], list[Load | Store]] = {}
    for statement in statements:
        key = _key(statement, lanes) if isinstance(statement, Load | Store) else None
        summary = summarize(statement)
        for other, members in list(open_groups.items()):
            memory, row, writes = other
            touched = any(not surely_apart(memory, each) for each in (summary.accesses if writes else summary.written))
            beside = key is not None and key[:2] == (memory, row) and not _same_place(statement, members)
            # A load must not move above a check, which may be what makes it safe.
            if (touched and not beside) or (not writes and (isinstance(statement, Check) or summary.raises)):
                del open_groups[other]
        if key is not None and isinstance(statement, Load | Store):
            if key not in open_groups or not _near(statement, open_groups[key][0]):
                groups.append([])
                open_groups[key] = groups[-1]
            open_groups[key].append(statement)
    return {group[0 if isinstance(group[0], Load) else -1]: group for group in groups}  # type: ignore[misc]


def group_fills(statements: Sequence[Statement], vector_bytes: int) -> dict[Statement, Group]:
    """Off lanes, a group is a run of stores to neighbours, as an unrolled fill leaves them. It may be of pairs."""
    runs: list[list[Store]] = []
    for before, store in itertools.pairwise(statements):
        if isinstance(before, Store) and isinstance(store, Store) and _continues(before, store):
            if not runs or runs[-1][-1] is not before:
                runs.append([before])
            runs[-1].append(store)
    groups: dict[Statement, Group] = {}
    for run in runs:
        while len(run) >= _SHORTEST_FILL:
            length = min(1 << len(run).bit_length() - 1, vector_bytes // run[0].buffer.type.size)
            group, run = run[:length], run[length:]
            if all(a.value is b.value for a, b in zip(group, group[2:], strict=False)):
                groups[group[-1]] = group
    return groups


def _continues(before: Store, store: Store) -> bool:
    if before.buffer is not store.buffer or before.combine or store.combine:
        return False
    start, offset = split_address(before)
    return split_address(store) == (start, offset + store.buffer.type.size)


def _key(access: Load | Store, lanes: Lanes) -> tuple[Expr, object, bool] | None:
    stride, size = lane_stride(access, lanes.counter, lanes.varying), access.buffer.type.size
    regular = stride is not None and stride.is_constant and abs(stride.value) <= size
    if isinstance(access, Store) and access.combine and lanes.counter not in access.index:
        return memory_of(access.buffer), (access.combine, access.buffer.type), True
    if regular or (isinstance(access, Store) and access.combine):
        return None
    base, offset = split_address(access)
    return memory_of(access.buffer), (base, offset % size, access.buffer.type), isinstance(access, Store)


def _same_place(access: Statement, members: list[Load | Store]) -> bool:
    """Whether a load reads what a waiting store writes, or a store may change what a later load of the row reads."""
    if not isinstance(access, Load | Store) or getattr(access, "combine", None):
        return False
    same = any(split_address(each) == split_address(access) for each in members)
    return same if isinstance(access, Load) or isinstance(members[0], Store) else not same


def _near(access: Load | Store, first: Load | Store) -> bool:
    return (
        bool(getattr(access, "combine", None))
        or abs(split_address(access)[1] - split_address(first)[1]) < LONGEST_ROW // 2
    )
