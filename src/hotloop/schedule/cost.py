"""What a loop nest would cost with its lanes on one loop or another, in instructions per iteration."""

from collections import Counter

from hotloop.ir import ops
from hotloop.ir.expr import ZERO, Expr, Var, constant, postorder
from hotloop.ir.lanes import DENSE_STRIDE, is_spaced, lane_stride, split_address, thrifty_order, varying_variables
from hotloop.ir.program import Allocate, Block, Branch, Load, Loop, Store, memory_of, walk
from hotloop.ir.schedule import Machine
from hotloop.ir.summary import USUAL_COUNT, expressions_at_level, level, summarize
from hotloop.ir.symbolic import interval
from hotloop.ir.types import MEMORY

# An axis of an array is taken to be this long, since schedules do not depend on sizes.
_USUAL_EXTENT = 256
# Lanes that have left a loop idle until the last one has.
_DIVERGENCE = 1.5
_STAGGERED, _LONGEST_DOUBLED, _IDLE_DIVISIONS = 16, 2500, 8


def usual_count(loop: Loop, outer: set[Var]) -> float:
    """`outer` holds the variables that are computed by the loops around this one."""
    if loop.usual:
        return loop.usual
    if loop.count.is_constant and loop.proceed.is_constant:
        return float(loop.count.value)
    if 0 < (most := interval(loop.count)[1]) <= USUAL_COUNT:
        return most
    ragged = any(variable.high is None for variable in loop.count.variables & outer)
    return USUAL_COUNT if ragged or not loop.proceed.is_constant else _USUAL_EXTENT


def lane_obstacle(loop: Loop) -> str:
    """Return why `loop` cannot be a lane axis, or nothing if it can."""
    if not loop.independent:
        return loop.obstacle or "its iterations must run in order"
    for statement in walk(loop.body):
        if isinstance(statement, Allocate) or any(variable.type is MEMORY for variable in statement.defines):
            return "each iteration makes or chooses an array of its own"
    # Lanes update a block's elements one iteration after another. Across blocks they would change the order.
    blocks: dict[Expr, set[int]] = {}
    for nested, block in _blocks(loop.body, nested=False):
        for store in block.statements:
            if (
                isinstance(store, Store)
                and store.combine
                and store.value.type.is_float
                and loop.counter not in store.index
            ):
                blocks.setdefault(memory_of(store.buffer), set()).update((id(block), 0) if nested else (id(block),))
    return (
        "lanes would change the order of its scattered sums" if any(len(each) > 1 for each in blocks.values()) else ""
    )


def _blocks(block: Block, *, nested: bool) -> list[tuple[bool, Block]]:
    inner = (x for s in block.statements for b in s.blocks for x in _blocks(b, nested=nested or isinstance(s, Loop)))
    return [(nested, block), *inner]


def rarely_wide(roots: list[Expr]) -> set[Expr]:
    """Return the 128-bit formulas that run only when their 64-bit twins cannot."""
    slow = (node.operands[1] for node in postorder(roots) if node.op is ops.RARE)
    return {node for node in slow if any(each.type.bits > 64 for each in node.operands)}


def _carries_floats(loop: Loop) -> bool:
    """Without lanes, each of its iterations would wait several cycles for the last."""
    return any(carry.variable.type.is_float for carry in loop.carries)


class Lanes:
    """A loop as the lane axis."""

    def __init__(self, loop: Loop, machine: Machine, outer: set[Var]) -> None:
        self.loop, self.machine, self.outer = loop, machine, outer | summarize(loop).inner
        self.varying = varying_variables(loop)
        self.loops = [each for each in walk(Block((loop,))) if isinstance(each, Loop)]
        self.nodes = {each: self._varying_nodes(each) for each in self.loops}
        self.width = self._width()

    def varies(self, *exprs: Expr) -> bool:
        return any(not self.varying.isdisjoint(expr.variables) for expr in exprs)

    def _varying_nodes(self, loop: Loop) -> list[Expr]:
        roots, inner = expressions_at_level(loop), summarize(loop).inner
        for access in level(loop.body):
            if isinstance(access, Load | Store) and lane_stride(access, self.loop.counter, self.varying) is not None:
                for position in access.index:
                    roots.remove(position)
        return [
            node
            for node in postorder(roots, rarely_wide(roots))
            if self.varies(node) and not inner.isdisjoint(node.variables)
        ]

    def _width(self) -> int:
        """Fill a register with the type that does most of the work."""
        work: Counter[int] = Counter()
        for nodes in self.nodes.values():
            for node in nodes:
                if node.type.kind != "b" and node.op is not ops.BUFFER:
                    work[min(node.type.size, 8)] += node.op.cost + 1
        total = sum(work.values())
        # A loop that only fills an array, or works on Booleans alone, goes by its elements in memory.
        moved = [each.buffer.type.size for each in walk(self.loop.body) if isinstance(each, Load | Store)]
        usual = min(max(moved, default=8), 8) if len(self.loops) == 1 or self._is_dense() else 8
        size = min((size for size, amount in work.items() if 3 * amount >= total), default=usual)
        spaced = sum(
            isinstance(each, Load | Store) and is_spaced(each, self.loop) for each in self.loop.body.statements
        )
        # Elements that come one by one gain nothing from more lanes, and a ragged end pays for them all.
        self.only_moves = spaced > 0 and total <= 6 * spaced and len(self.loops) == 1
        return min(self.machine.vector_bytes // size, 8 if self.only_moves else 32)

    def _is_dense(self) -> bool:
        accesses = (each for each in walk(self.loop.body) if isinstance(each, Load | Store))
        return all(
            lane_stride(each, self.loop.counter, self.varying) in (ZERO, constant(each.buffer.type.size))
            for each in accesses
        )

    def cost(self) -> float:
        return self._cost(self.loop) / self.width

    def _cost(self, loop: Loop) -> float:
        total, rows = 2.0 + sum(map(self._op_cost, self.nodes[loop])), set[tuple[Expr, Expr, type]]()
        for statement in level(loop.body):
            if isinstance(statement, Load | Store):
                row = memory_of(statement.buffer), split_address(statement)[0], type(statement)
                total += self._access_cost(statement, row in rows)
                if (
                    loop is not self.loop
                    and row not in rows
                    and is_spaced(statement, loop)
                    and (loop.independent or not _carries_floats(loop))
                ):
                    # The inner loop would take it one by one too, but in the order of memory.
                    across = lane_stride(statement, self.loop.counter, self.varying)
                    total += self.width * 5 * (across is not None and not across.is_constant)
                if loop is not self.loop and row not in rows and self._breaks_a_run(statement, loop):
                    total += self.width * (3 if isinstance(statement, Store) else 1)
                if loop is not self.loop and row not in rows and loop.independent and _carries_floats(loop):
                    # Its own lanes would read whole vectors, where these gather under a mask.
                    total += self.width * 4 * self._is_own_run(statement, loop)
                rows.add(row)
            elif isinstance(statement, Loop):
                diverges = self.varies(statement.count, statement.proceed)
                total += usual_count(statement, self.outer) * self._cost(statement) * (_DIVERGENCE if diverges else 1)
            else:
                total += 3 if isinstance(statement, Branch) else 1
        return total

    def _breaks_a_run(self, access: Load | Store, inner: Loop) -> bool:
        """Whether lanes scatter the stores of a loop that would write in order by itself, or the loads beside them."""
        stores = (each for each in level(inner.body) if isinstance(each, Store))
        return any(self._is_own_run(each, inner) for each in stores) and self._is_own_run(access, inner)

    def _is_own_run(self, access: Load | Store, inner: Loop) -> bool:
        along = lane_stride(access, inner.counter, {inner.counter})
        across = lane_stride(access, self.loop.counter, self.varying)
        return (
            along is not None
            and along is not ZERO
            and along.is_constant
            and not (across is not None and across.is_constant)
        )

    def _op_cost(self, node: Expr) -> float:
        wide = any(each.type.bits > 64 for each in (node, *node.operands))
        divides = node.op in (ops.FLOOR_DIVIDE, ops.REMAINDER) and not node.operands[1].is_constant
        if divides and self.varies(*(each.proceed for each in self.loops)):
            # A search for a divisor ends at once in most lanes, and the last one keeps the divider busy for all.
            return _IDLE_DIVISIONS * node.op.cost * self.width
        if wide or (divides and not self.machine.divides(node.type)):
            return (node.op.cost + 2) * self.width
        return node.op.cost * max(node.type.size * self.width / self.machine.vector_bytes, 1)

    def _access_cost(self, access: Load | Store, beside_another: bool) -> float:
        stride, size = lane_stride(access, self.loop.counter, self.varying), access.buffer.type.size
        if (
            stride is not None
            and stride.is_constant
            and abs(stride.value) <= size
            and (stride.value or isinstance(access, Load))
        ):
            return 1
        if self.only_moves and not (_carries_floats(self.loop) or beside_another) and is_spaced(access, self.loop):
            return self.width * 6
        if isinstance(access, Store) and stride is None and not (beside_another or self._only_wraps(access)):
            # Its address and its value go through memory, to a loop over the lanes.
            return self.width * 12
        if isinstance(access, Store) and (access.combine or not beside_another):
            is_dense = stride is not None and stride.is_constant and 0 < stride.value <= DENSE_STRIDE * size
            return self.width * (0.5 if is_dense and not access.combine and self.machine.vector_bytes > 16 else 2)
        if beside_another or (stride is not None and stride.is_constant and abs(stride.value) <= 8 * size):
            return self.width * 0.5
        # A gathered element takes about two cycles, in which a core runs six scalar instructions or more.
        return self.width * (6 if stride is None and not self._only_wraps(access) else 1.5)

    def _only_wraps(self, access: Load | Store) -> bool:
        return all(self.varying.isdisjoint(i.variables - {self.loop.counter}) for i in access.index)

    def vectors(self) -> int:
        """Take as many vectors in flight as hide the latencies, and still fit the registers."""
        innermost = [each for each in self.loops if not any(isinstance(inner, Loop) for inner in level(each.body))]
        hottest = max(innermost, key=lambda each: sum(node.op.cost for node in self.nodes[each]))
        nodes = self.nodes[hottest]
        work = sum(node.op.cost for node in nodes)
        accesses = [each for each in level(hottest.body) if isinstance(each, Load | Store)]
        scattered = [each for each in accesses if lane_stride(each, self.loop.counter, self.varying) is None]
        if hottest is self.loop and scattered:
            # They go one by one, whatever the number of vectors. Only updates gain by more, and several of
            # them only on four pipes.
            updates = all(getattr(each, "combine", None) for each in scattered)
            return 4 if updates and (len(scattered) == 1 or self.machine.pipes > 2) and work <= 60 else 2
        if hottest is self.loop and hottest.carries and any(isinstance(each, Store) for each in accesses):
            # Each vector holds its sums throughout, and what it stores until the others have been computed.
            held = len(hottest.carries) + sum(isinstance(each, Store) for each in accesses)
            if 4 * held > self.machine.registers // 2:
                return 2 if 2 * held <= self.machine.registers // 2 else 1
        if hottest is self.loop:
            return 4 if work <= 12 or (work <= 200 and self.machine.registers > 16) else 2 if work <= 400 else 1
        # A few spills cost less than waiting for results, so the registers are overbooked.
        room = int(1.5 * self.machine.registers // self._pressure(hottest))
        pipes = self.machine.pipes
        if work >= _STAGGERED:
            # The vectors of a long body run one behind another, and most hold only their state at any time.
            room = max(room, (1 + pipes // 2) * (1 if accesses else 2))
        # A step takes about four cycles.
        enough = 4 * pipes * self._recurrence(hottest) // max(work, 1) + 2
        is_recurrence = not (hottest.independent or self.varies(hottest.count))
        # Where lanes leave one by one, each further vector also prolongs the wait for the last.
        most = 4 if pipes == 2 or not is_recurrence else 5 if self.varies(hottest.proceed) else 6
        # More code takes longer to compile.
        affordable = max(600 // max(work, 1), pipes // 2 * (work <= _LONGEST_DOUBLED))
        return max(min(room, enough, most, affordable), 1)

    def _recurrence(self, loop: Loop) -> int:
        """Return the steps in the longest chain from one iteration to the next."""
        depth: dict[Expr, int] = {carry.variable: 0 for carry in loop.carries}
        loads = {each.result: each.index for each in level(loop.body) if isinstance(each, Load)}
        for node in self.nodes[loop]:
            earlier = [depth[x] for x in loads.get(node, node.operands) if x in depth]  # type: ignore[call-overload]
            if earlier:
                depth[node] = max(earlier) + node.op.cost
        return max(depth.values(), default=0)

    def _pressure(self, loop: Loop) -> float:
        """Return the most registers that one vector's values need at once, in the order that they are emitted."""
        nodes = [node for node in self.nodes[loop] if node.operands and node.op is not ops.BUFFER]
        nodes = thrifty_order(nodes, loop.body.yields)
        last_use = {x: step for step, node in enumerate(nodes) for x in node.operands if self.varies(x)}
        last_use.update((each, len(nodes)) for each in loop.body.yields if self.varies(each))
        held: set[Expr] = {carry.variable for carry in loop.carries if carry.variable in last_use}
        live = most = sum(map(self._registers, held))
        for step, node in enumerate(nodes):
            dying = {x for x in node.operands if x in held and last_use[x] == step}
            live += self._registers(node) - sum(map(self._registers, dying))
            held.add(node)
            most = max(most, live + 2 * node.op.elementary)
        # Lanes that leave one by one need a mask and their results beside.
        return max(most, 1) + 2 * (self.varies(loop.proceed) and not self.machine.has_masks)

    def _registers(self, value: Expr) -> float:
        if value.type.kind == "b":
            return 0 if self.machine.has_masks else 1
        return max(value.type.size * self.width / self.machine.vector_bytes, 1)
