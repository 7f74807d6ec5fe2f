"""What one pass of a loop does, apart from its inner loops: its instructions, its registers and its accesses."""

import math
from collections import Counter
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import ZERO, Expr, Var, constant, from_terms, postorder, terms_of
from hotloop.ir.program import Allocate, Branch, Call, Load, Loop, Prefetch, Statement, Store, address_of, strides_of
from hotloop.ir.schedule import Machine
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import slope
from hotloop.ir.windows import SHIFT_LANES, windows_of

LINE = 64
# Up to this stride, in elements, whole vectors are loaded and shuffled.
_DENSE_STRIDE = 4
# In simple instructions.
_CALL = 500
_OPERATIONS = {ops.FMA: 2, SHIFT_LANES: 0}


class LaneAxis(NamedTuple):
    counter: Var
    lanes: int
    vectors: int
    varying: frozenset[Var]


class Window(NamedTuple):
    """Accesses to one buffer whose indices are `bases` plus constants, from `lows` to `highs`."""

    buffer: Expr
    bases: tuple[Expr, ...]
    lows: tuple[int, ...]
    highs: tuple[int, ...]
    rows_written: int
    # No pass touches more, however far apart its elements are.
    most_bytes: int


class Instructions(NamedTuple):
    """`each_vector` is done for every vector in flight, and `each_pass` once. Both are by the names of features."""

    each_vector: Counter[str]
    each_pass: Counter[str]
    windows: list[Window]
    # The registers that one vector's values need at once, and those that hold the same for all.
    live: int
    steady: int
    # The vectors that wait to be shifted into a later pass, and the passes that it takes to fill them.
    held: int
    priming: int
    # The rows that have an address of their own.
    rows: int
    # The longest chain of instructions from one pass to the next.
    chain: int


def instructions_of(loop: Loop, statements: list[Statement], axis: LaneAxis | None, machine: Machine) -> Instructions:
    """`statements` are those at the loop's own level, without the loops."""
    counter = _Counter(loop, axis, machine)
    counter.each_vector["prefetches"] = sum(isinstance(each, Prefetch) for each in statements)
    groups: dict[tuple[Expr, tuple[Expr, ...]], list[tuple[tuple[int, ...], bool]]] = {}
    roots, shifted = list[Expr](), windows_of(loop, axis.lanes) if axis and axis.counter is loop.counter else None
    ages = [age for each in shifted.windows for age in each.ages] if shifted else []
    if shifted:
        statements = [*(fetch.load for each in shifted.windows for fetch in each.fetches), *shifted.body.statements]
        roots += (each.value for each in shifted.windows)
        counter.add_variables([*ages, *(x for each in statements for x in each.defines)])
        counter.each_vector["copies"] += len(ages) - len(shifted.windows)
    for statement in statements:
        if isinstance(statement, Load | Store):
            parts = [terms_of(each) for each in statement.index]
            cells = groups.setdefault((statement.buffer, tuple(from_terms(terms, 0) for terms, _ in parts)), [])
            cells.append((tuple(offset for _, offset in parts), isinstance(statement, Store)))
            roots += [statement.value] if isinstance(statement, Store) else []
        elif isinstance(statement, Allocate):
            counter.each_pass["allocations"] += 1
        elif isinstance(statement, Branch):
            roots += (*statement.operands, *statement.then.yields, *statement.otherwise.yields)
            counter.each_pass["scalar"] += 1
        elif not isinstance(statement, Prefetch):
            roots += statement.operands
            counter.each_pass["scalar"] += _CALL if isinstance(statement, Call) else 1
    windows = [counter.window(buffer, bases, cells) for (buffer, bases), cells in groups.items()]
    live, steady = counter.arithmetic([*roots, *loop.body.yields, loop.proceed, *counter.addresses])
    held, depth = (len(ages) - len(shifted.windows), shifted.depth) if shifted else (0, 0)
    counts = counter.each_vector, counter.each_pass
    return Instructions(*counts, windows, live, steady, held, depth, counter.rows, _chain(loop))


class _Counter:
    def __init__(self, loop: Loop, axis: LaneAxis | None, machine: Machine) -> None:
        self.loop, self.axis, self.machine, self.inner = loop, axis, machine, summarize(loop).inner
        self.each_vector, self.each_pass = Counter[str](), Counter[str]()
        # Indices that have to be computed, as they do not just advance.
        self.addresses: list[Expr] = []
        self.varying, self.rows = axis.varying if axis else frozenset(), 0

    def add_variables(self, variables: list[Var]) -> None:
        self.inner, self.varying = self.inner.union(variables), self.varying.union(variables)

    def registers(self, size: int) -> int:
        return max(size * self.axis.lanes // self.machine.vector_bytes, 1) if self.axis else 1

    def window(self, buffer: Expr, bases: tuple[Expr, ...], cells: list[tuple[tuple[int, ...], bool]]) -> Window:
        axis, size, address = self.axis, buffer.type.size, address_of(buffer, bases)
        own = slope(address, self.loop.counter, self.inner)
        stride = ZERO if axis is None else slope(address, axis.counter, axis.varying)
        self.addresses += bases if own is None or stride is None else ()
        moving = axis.counter if axis else self.loop.counter
        along = [k for k, base in enumerate(bases) if moving in base.variables]
        rows = {(tuple(x for k, x in enumerate(offsets) if k not in along), writes) for offsets, writes in cells}
        self.rows += len({row for row, _ in rows}) * (own is not ZERO)
        stores = sum(writes for _, writes in cells)
        loads, count = len(cells) - stores, self.each_vector
        step = abs(stride.value) // size if stride is not None and stride.is_constant else None
        if axis is None or stride is ZERO:
            self.each_pass.update(broadcasts=loads, scalar=stores)
        elif step is not None and step <= _DENSE_STRIDE:
            pieces = self.registers(size) * max(step, 1)
            if step > 1:
                count["shuffles"] += len(cells) * pieces
                stores = sum(writes for _, writes in rows)
                loads = len(rows) - stores
            count.update(loads=loads * pieces, stores=stores * pieces)
            # Of the columns that a stencil reads, at most one starts at a cache line.
            count["split_loads"] += (loads - sum(not writes for _, writes in rows) * _is_padded(buffer)) * pieces
            count["split_stores"] += stores * pieces * (not _is_padded(buffer))
        else:
            count["gathered" if stride is None else "strided"] += loads * axis.lanes
            count["scattered"] += stores * axis.lanes
        columns = list(zip(*(offsets for offsets, _ in cells), strict=True))
        spacing = LINE if step is None or own is None else min(size * max(step, 1), LINE)
        most = len(cells) * (spacing * (axis.lanes * axis.vectors if axis else 1) + LINE // 2)
        return Window(buffer, bases, tuple(map(min, columns)), tuple(map(max, columns)), sum(x for _, x in rows), most)

    def arithmetic(self, roots: list[Expr]) -> tuple[int, int]:
        """Count the instructions. Return the most values that wait for a later root, and those that never change."""
        varying, first, last, steady = self.varying, dict[Expr, int](), dict[Expr, int](), set[Expr]()
        for number, root in enumerate(roots):
            for node in list(postorder((root,), first)):
                first[node] = number
                if self.inner.isdisjoint(node.variables) or not node.operands:
                    continue
                cost = node.op.cost * (node.op is not ops.NEGATE)
                self.each_vector["operations"] += _OPERATIONS.get(node.op, cost > 0) * node.type.is_float
                if varying.isdisjoint(node.variables):
                    self.each_pass["scalar"] += cost
                    continue
                is_slow = node.op in (ops.DIVIDE, ops.SQRT)
                is_by_constant = node.op in (ops.FLOOR_DIVIDE, ops.REMAINDER) and node.operands[1].is_constant
                cost = (4 if is_by_constant else cost) * self.registers(node.type.size)
                self.each_vector["divisions" if is_slow else "shifts" if node.op is SHIFT_LANES else "arithmetic"] += (
                    cost
                )
                for operand in node.operands:
                    if not varying.isdisjoint(operand.variables):
                        last[operand] = number
                    elif operand.type.is_float and self.inner.isdisjoint(operand.variables):
                        steady.add(operand)
        changes = [0] * len(roots)
        for node, number in last.items():
            changes[first[node]] += 1
            changes[number] -= 1
        live = most = 0
        for change in changes:
            live += change
            most = max(most, live)
        return most + sum(carry.variable in varying for carry in self.loop.carries), len(steady)


def _is_padded(buffer: Expr) -> bool:
    """Whether all its rows start at a cache line."""
    pitches = (terms_of(each) for each in strides_of(buffer) if each is not constant(buffer.type.size))
    return all(math.gcd(offset, *terms.values()) % LINE == 0 for terms, offset in pitches)


def _chain(loop: Loop) -> int:
    longest = 0
    for carry, following in zip(loop.carries, loop.body.yields, strict=True):
        if carry.variable.type.is_float:
            depth: dict[Expr, int] = {carry.variable: 0}
            for node in postorder((following,)):
                if earlier := [depth[each] for each in node.operands if each in depth]:
                    depth[node] = max(earlier) + min(node.op.cost, 8)
            longest = max(longest, depth.get(following, 0))
    return longest
