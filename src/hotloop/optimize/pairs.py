"""Visiting each unordered pair once, in a sum over all pairs whose two directions share most of their work.

each i < n:                         each i < n:
    each j < n:             ->          each j < i:
        s[i] += f(i, j)                     s[i] += f(i, j)
                                            s[j] += f(j, i)

Forces, kernel sums and the gradients of pair energies have this form. Only the order of the sums changes.
"""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.ir import ops
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, Var, make, postorder, rebuild, select, substitute
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Carry,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    counter,
    fresh_buffer,
    identity,
    memory_of,
    start_of,
)
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.stages import Unsuitable, disturbs, slice_for
from hotloop.ir.summary import cost_of, summarize
from hotloop.ir.symbolic import Prover
from hotloop.optimize.forwarding import Cell

# With fewer, half a row does not fill the lanes.
_FEWEST = 96
# Both directions together may cost this much more than one.
_MOST_GROWTH = 1.6


def halve_pairs(program: Program) -> Program:
    def halved(outer: Statement) -> Sequence[Statement]:
        inner = [each for each in outer.body.statements if isinstance(each, Loop)] if isinstance(outer, Loop) else []
        if not (isinstance(outer, Loop) and len(inner) == 1 and inner[0].count is outer.count):
            return [outer]
        if not (outer.independent and inner[0].independent) or summarize(outer).raises:
            return [outer]
        try:
            statements = _Pairs(outer, inner[0], aliases).statements()
        except Unsuitable:
            return [outer]
        return statements if Prover((), program.assumptions).holds(outer.count >= _FEWEST) else [outer]

    aliases = Aliases(program.body)
    return program if program.assumptions.strict else program._replace(body=transform(program.body, halved))


class _OffDiagonal(Rewriter):
    def branch(self, branch: Branch) -> None:
        if branch.condition is None or not (condition := self.expr(branch.condition)).is_constant:
            raise Unsuitable
        taken = branch.then if condition.value else branch.otherwise
        self.memo.update(zip(branch.results, self.inline(taken), strict=True))


class _Pairs:
    """What is read of an item, and what is added to one, are kept in columns. `k` is the item."""

    def __init__(self, outer: Loop, inner: Loop, aliases: Aliases) -> None:
        self.outer, self.inner, self.aliases = outer, inner, aliases
        self.k = counter("k", outer.count)
        # For each variable that belongs to one item of the pair: that item's counter, and what it is for item k.
        self.sides: dict[Var, tuple[Var, Var]] = {each.counter: (each.counter, self.k) for each in (outer, inner)}
        self.reads: dict[Cell, Load] = {}
        # For each cell of item k or result of the inner loop, the terms that it gets from either side.
        self.sums: dict[Cell | Var, list[tuple[Var, Expr]]] = {}
        # A total whose terms all come twice takes each once.
        self.weights: dict[Cell | Var, int] = {}
        # The results that every pair sets alike, such as the tag of a sum that starts as a Python float.
        self.flags: dict[Var, tuple[ops.Op, Expr]] = {}
        place, same = outer.body.statements.index(inner), outer.counter.equals(inner.counter)
        self.before, self.after = outer.body.statements[:place], outer.body.statements[place + 1 :]
        # What comes before the inner loop will run after all the pairs.
        if any(disturbs(inner, list(summarize(each).accesses), aliases) for each in self.before):
            raise Unsuitable
        starts = {carry.variable: start_of(carry) for carry in inner.carries if carry.combine}
        body = _OffDiagonal({same: FALSE, ~same: TRUE, **starts}).block(inner.body)
        for statement in (*slice_for(self.before, list(summarize(inner).uses)), *body.statements):
            self.note(statement)
        for carry, term in zip(inner.carries, body.yields, strict=True):
            if carry.combine in (ops.AND, ops.OR) and term.is_constant:
                self.flags[carry.result] = carry.combine, term
                continue
            if carry.combine is not ops.ADD or carry.pairwise or not term.type.is_float:
                raise Unsuitable
            self.sums.setdefault(self.target_of(carry.result), []).append((outer.counter, term))

    def of_an_item(self, access: Load | Store) -> tuple[Var, Cell]:
        used = sorted(
            summarize(replace(access, value=ZERO) if isinstance(access, Store) else access).uses & self.sides.keys(),
            key=lambda x: x.serial,
        )
        sides = {self.sides[each][0] for each in used}
        index = tuple(substitute(i, {each: self.sides[each][1] for each in used}) for i in access.index)
        if len(sides) > 1 or not summarize(self.outer).inner.isdisjoint(access.buffer.variables):
            raise Unsuitable
        return next(iter(sides), self.outer.counter), (access.buffer, index)

    def note(self, access: Statement) -> None:
        if isinstance(access, Load) and not disturbs(self.outer, [memory_of(access.buffer)], self.aliases):
            side, cell = self.of_an_item(access)
            self.sides[access.result] = (
                side,
                self.reads.setdefault(cell, Load(access.at, twin(access.result), *cell)).result,
            )
        elif isinstance(access, Store) and access.combine is ops.ADD and access.value.type.is_float:
            side, cell = self.of_an_item(access)
            self.sums.setdefault(cell, []).append((side, access.value))
        else:
            raise Unsuitable

    def target_of(self, result: Var) -> Cell | Var:
        """A sum that is only added to one of the cells can share that cell's column."""
        users = [each for each in self.after if result in summarize(each).uses]
        match users:
            case [Store(combine=ops.ADD, value=value, buffer=buffer, index=index)] if value is result:
                cell = buffer, tuple(substitute(i, {self.outer.counter: self.k}) for i in index)
                if cell in self.sums and not any(result in each.variables for each in self.outer.body.yields):
                    return cell
        return result

    def statements(self) -> list[Statement]:
        outer, at, k, count = self.outer, self.outer.at, self.k, self.outer.count
        columns = {load.result: _column(load.result, count) for load in self.reads.values()}
        totals = {target: _column(terms[0][1], count) for target, terms in self.sums.items()}
        fill = [*self.reads.values(), *(Store(at, column, (k,), value) for value, column in columns.items())]
        fill += (Store(at, each, (k,), identity(ops.ADD, each.type)) for each in totals.values())
        pairs, weights = self.over_pairs(columns, list(totals.values())), self.weights
        hand_over = list[Statement](self.reads.values())
        for target, column in totals.items():
            if isinstance(target, tuple):
                total = Var("total", column.type)
                hand_over += (Load(at, total, column, (k,)), Store(at, *target, total * weights[target], ops.ADD))
        # What is left of the inner loop is the item's pair with itself.
        finisher = Rewriter()
        finisher.memo[outer.counter] = item = counter(outer.counter.name, count)
        variables = [finisher.define(carry.variable) for carry in outer.carries]
        finisher.inline(Block(self.before))
        finisher.memo[self.inner.counter] = item
        finisher.memo.update((carry.variable, finisher.expr(carry.initial)) for carry in self.inner.carries)
        for result, value in zip(self.inner.defines, finisher.inline(self.inner.body), strict=True):
            if result in totals:
                finisher.output.append(Load(at, total := Var("total", result.type), totals[result], (item,)))
                value += total * weights[result]
            finisher.memo[result] = (
                make(self.flags[result][0], value, self.flags[result][1]) if result in self.flags else value
            )
        yields = finisher.inline(Block(self.after, outer.body.yields))
        carries = tuple(carry._replace(variable=new) for carry, new in zip(outer.carries, variables, strict=True))
        return [
            *(Allocate(at, each, (0,)) for each in (*columns.values(), *totals.values())),
            *Rewriter().block(Block((Loop(at, k, count, Block(tuple(fill)), independent=True),))).statements,
            pairs,
            *Rewriter().block(Block((Loop(at, k, count, Block(tuple(hand_over)), independent=True),))).statements,
            replace(outer, counter=item, body=Block(tuple(finisher.output), yields), carries=carries),
        ]

    def both_ways(self, i: Expr, j: Expr, loads: dict[Expr, dict[Var, Load]]) -> tuple[list[Expr], list[Expr]]:
        """Return what a pair adds to each total of i, and of j. This also finds the weights of the totals."""
        signs = _Signs()
        terms: dict[Expr, dict[Cell | Var, list[tuple[bool, Expr]]]] = {i: {}, j: {}}
        for first, second in ((i, j), (j, i)):
            places = {self.outer.counter: first, self.inner.counter: second}
            values = {
                x: places[side] if own is self.k else loads[places[side]][own].result
                for x, (side, own) in self.sides.items()
            }
            for target, parts in self.sums.items():
                for side, term in parts:
                    terms[places[side]].setdefault(target, []).append(signs.of(substitute(term, values)))
        for target in self.sums:
            weight = 2 if all(each[target] == each[target][:1] * 2 for each in terms.values()) else 1
            if self.weights.setdefault(target, weight) != weight:
                raise Unsuitable
        own, others = ([_sum(terms[x][target][:: self.weights[target]]) for target in self.sums] for x in (i, j))
        return own, others

    def over_pairs(self, columns: dict[Var, Expr], totals: list[Expr]) -> Loop:
        """Rows go two at a time, which halves the traffic to the columns. Row 0 has no pairs, and may be left out."""
        at, count = self.inner.at, self.outer.count // 2
        turn = counter(self.outer.counter.name, count)
        # Short and long rows alternate, so that equal runs of them are equal work.
        a = select((turn % 2).equals(0), turn // 2, count - 1 - turn // 2) * 2 + self.outer.count % 2
        b, j = a + 1, counter(self.inner.counter.name, a)
        loads = {
            place: {x: Load(at, twin(x), column, (place,)) for x, column in columns.items()} for place in (a, b, j)
        }
        (to_a, from_a), (to_b, from_b), between = (self.both_ways(*pair, loads) for pair in ((a, j), (b, j), (a, b)))
        once = [term for parts in self.sums.values() for _, term in parts]
        moving = {x for x, (side, _) in self.sides.items() if side is self.inner.counter}
        growth = cost_of([*to_a, *from_a], set(), {j, *(each.result for each in loads[j].values())}) + len(totals)
        if not totals or growth > _MOST_GROWTH * cost_of(once, set(), moving):
            raise Unsuitable
        carries = [
            Carry(Var("total", x.type), identity(ops.ADD, x.type), Var("total", x.type), ops.ADD) for x in to_a + to_b
        ]
        stores = (Store(at, total, (j,), x + y, ops.ADD) for total, x, y in zip(totals, from_a, from_b, strict=True))
        body = Block(
            (*loads[j].values(), *stores), tuple(x.variable + y for x, y in zip(carries, to_a + to_b, strict=True))
        )
        half = replace(self.inner, counter=j, count=a, body=body, carries=tuple(carries))
        cells = [(total, (place,)) for place in (a, b) for total in totals]
        ends = (
            Store(at, *cell, x.result + y, ops.ADD)
            for cell, x, y in zip(cells, carries, between[0] + between[1], strict=True)
        )
        body = Block((*loads[a].values(), *loads[b].values(), half, *ends))
        return replace(self.outer, counter=turn, count=count, body=body, carries=())


def _column(model: Expr, count: Expr) -> Expr:
    return fresh_buffer("column", model.type, [count], [0])


def _sum(terms: list[tuple[bool, Expr]]) -> Expr:
    values = [-size if negative else size for negative, size in terms]
    return sum(values[1:], values[0])


class _Signs:
    """Finds that b - a is the negative of a - b. That holds but for the sign of a zero, which a sum does not show."""

    def __init__(self) -> None:
        # Each value as a sign and a size, and the value itself in terms of those where they give all of its bits.
        self.signed: dict[Expr, tuple[bool, Expr]] = {}
        self.exact: dict[Expr, Expr] = {}
        self.differences: set[Expr] = set()

    def of(self, root: Expr) -> tuple[bool, Expr]:
        for node in postorder((root,), self.signed):
            self.exact[node] = rebuild(node, tuple(self.exact[each] for each in node.operands))
            self.signed[node] = self.split(node) if node.type.is_float else (False, self.exact[node])
        return self.signed[root]

    def split(self, node: Expr) -> tuple[bool, Expr]:
        parts = [self.signed[each] for each in node.operands]
        sizes = tuple(size for _, size in parts)
        is_square = node.op is ops.MULTIPLY and node.operands[0] is node.operands[1]
        if is_square or node.op is ops.ABSOLUTE:
            self.exact[node] = rebuild(node, sizes)
        elif node.op is ops.NEGATE:
            return not parts[0][0], sizes[0]
        elif node.op is ops.MULTIPLY:
            return parts[0][0] != parts[1][0], rebuild(node, sizes)
        elif node.op is ops.DIVIDE:
            return parts[0][0], sizes[0] / self.exact[node.operands[1]]
        elif node.op in (ops.ADD, ops.SUBTRACT) and parts[0][0] == parts[1][0]:
            if node.op is ops.SUBTRACT and (mirror := sizes[1] - sizes[0]) in self.differences:
                return not parts[0][0], mirror
            self.differences.add(size := rebuild(node, sizes))
            return parts[0][0], size
        return False, self.exact[node]
