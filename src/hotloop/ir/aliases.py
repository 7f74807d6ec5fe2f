"""Which memories may overlap, and which ones the caller can see."""

from hotloop.ir.expr import Expr, Var
from hotloop.ir.program import Block, Branch, Call, Loop, Statement, surely_apart, walk
from hotloop.ir.summary import WORLD, Summary, summarize
from hotloop.ir.types import MEMORY


def role(memory: Expr) -> str:
    return memory.role if isinstance(memory, Var) else "none"


class Aliases:
    def __init__(self, body: Block) -> None:
        # For each joined memory: the statement that joins it, and what arrives on each path.
        self.joins: dict[Expr, tuple[Statement, tuple[Expr, Expr]]] = {}
        self.order: dict[Expr, int] = {}
        # What a `try` writes or a call is given can be read after an exception, just as the caller's memory can.
        self.exposed: set[Expr] = set()
        self._apart: set[Expr] = set()
        self._overlaps: dict[tuple[Expr, Expr], bool] = {}
        for position, statement in enumerate(walk(body)):
            joined: list[tuple[Var, Expr, Expr]] = []
            if isinstance(statement, Branch):
                self.exposed |= summarize(statement).written if statement.catches else set()
                joined += zip(statement.results, statement.then.yields, statement.otherwise.yields, strict=True)
            elif isinstance(statement, Call):
                self.exposed.update(each for each in statement.arguments if each.type is MEMORY)
            elif isinstance(statement, Loop):
                for carry, following in zip(statement.carries, statement.body.yields, strict=True):
                    joined += [(carry.variable, carry.initial, following), (carry.result, carry.initial, following)]
            for variable, first, second in joined:
                if variable.type is MEMORY:
                    self.joins[variable] = statement, (first, second)
            self.order.update(
                (each, position) for each in (*statement.defines, *(v for v, _, _ in joined)) if each.type is MEMORY
            )

        self.exposed = self.exposed.union(*map(self.roots, self.exposed))

    def keep_apart(self, *memories: Expr) -> None:
        """Note that these new variables overlap nothing else that is used where they are."""
        self._apart.update(memories)

    def roots(self, memory: Expr) -> set[Expr]:
        seen, pending = set[Expr](), [memory]
        while pending:
            each = pending.pop()
            if each not in seen:
                seen.add(each)
                pending += self.joins[each][1] if each in self.joins else ()
        return seen - self.joins.keys()

    def visible(self, memory: Expr) -> bool:
        if role(memory) == "fresh" or memory in self.exposed:
            return memory in self.exposed
        return any(role(root) not in ("fresh", "none") or root in self.exposed for root in self.roots(memory))

    def writes_visible(self, summary: Summary) -> bool:
        return any(map(self.visible, summary.written))

    def may_be_absent(self, memory: Expr) -> bool:
        """Whether its name may be unbound, or hold None."""
        return any(role(root) == "none" for root in self.roots(memory))

    def may_overlap(self, a: Expr, b: Expr) -> bool:
        if a is b or surely_apart(a, b) or a in self._apart or b in self._apart:
            return a is b
        if (a, b) not in self._overlaps:
            self._overlaps[a, b] = self._search(a, b, set())
        return self._overlaps[a, b]

    def _search(self, a: Expr, b: Expr, assumed: set[tuple[Expr, Expr]]) -> bool:
        """Follow both back to where they came from. Two buffers that a loop swaps stay apart, by induction."""
        if "none" in (role(a), role(b)) or (a, b) in assumed:
            return False
        if a is b or "joined" not in (role(a), role(b)):
            return not surely_apart(a, b)
        for one, other in ((a, b), (b, a)):
            if role(one) == "joined" and one not in self.joins:
                # Python gave this one, and it knows nothing of memory that no call was given.
                return one is WORLD or any(x not in self.order or self.visible(x) for x in self.roots(other))
        assumed.add((a, b))
        if a in self.joins and b in self.joins and self.joins[a][0] is self.joins[b][0]:
            return any(self._search(x, y, assumed) for x, y in zip(self.joins[a][1], self.joins[b][1], strict=True))
        later, earlier = (a, b) if self.order.get(a, -1) > self.order.get(b, -1) else (b, a)
        if later not in self.joins:
            # Allocated after the other was defined, unless the other is the result of a statement around it.
            return later in self.roots(earlier) and earlier in self.joins[earlier][0].defines
        return any(self._search(source, earlier, assumed) for source in self.joins[later][1])

    def others_overlapping(self, memory: Expr, among: "Summary") -> list[Expr]:
        """Return the other memories that `among` touches and that may overlap `memory`."""
        plain = role(memory) in ("fresh", "argument")
        return [
            x for x in (among.unsure if plain else among.accesses) if x is not memory and self.may_overlap(memory, x)
        ]
