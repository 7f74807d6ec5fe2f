"""A schedule as a loop nest in the user's own names, with the counts and the predicted times of one call."""

import ast
from collections import Counter
from contextlib import suppress

import numpy as np

from hotloop.errors import Location, short_name
from hotloop.ir.aliases import Aliases
from hotloop.ir.expr import TRUE, Expr
from hotloop.ir.program import Allocate, Block, Load, Loop, Store, memory_of, walk
from hotloop.ir.schedule import LoopPlan
from hotloop.ir.summary import level
from hotloop.ir.types import MEMORY
from hotloop.optimize.promote import escaping_memory
from hotloop.schedule.choices import label_of
from hotloop.schedule.features import Nest
from hotloop.schedule.model import Prediction
from hotloop.schedule.places import Place

_WIDEST_CODE = 72


def format_seconds(seconds: float) -> str:
    scale, unit = next((x for x in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if seconds >= x[0]), (1e-9, "ns"))
    return f"{float(f'{seconds / scale:.2g}'):g} {unit}"


def name_given_at(place: Location | None) -> str:
    """Return the variable that gets the value which is made at a place, or at a call that returns it."""
    while place:
        text = place.text.lstrip()
        # A line may be only a part of its statement.
        with suppress(SyntaxError, ValueError):
            match ast.parse(text).body:
                case [ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values))]:
                    column = place.column - (len(place.text) - len(text))
                    starts = [ast.unparse(x) for x, y in zip(names, values, strict=True) if y.col_offset <= column]
                    return starts[-1] if starts else "temporary"
                case [ast.Assign(targets=[ast.Name(id=name), *_])]:
                    return name
        if not text.startswith("return"):
            return "temporary"
        place = place.caller
    return "result"


class Sketch:
    """Loops that do not run at these sizes are left out."""

    def __init__(self, body: Block, plans: dict[Loop, LoopPlan], prediction: Prediction) -> None:
        self.plans, self.costs, self.aliases = plans, prediction.by_loop(), Aliases(body)
        escaping, taken = escaping_memory(body), Counter[str]()
        self.names: dict[Expr, str] = {}
        for each in walk(body):
            if isinstance(each, Allocate):
                name = name_given_at(each.at) if each.memory.name == "array" else each.memory.name
                name = "result" if name == "temporary" and each.memory in escaping else name
                self.names[each.memory] = name + "'" * taken[name] if taken[name] < 3 else f"{name}{taken[name] + 1}'"
                taken[name] += 1
        self.rows: list[tuple[str, str]] = []
        self.block(body, prediction.nests, prediction.place, "", ())

    def lines(self) -> list[str]:
        width = min(max((len(code) for code, remark in self.rows if remark), default=0), _WIDEST_CODE)
        return [f"{code:{width}}  # {remark}" if remark else code for code, remark in self.rows]

    def name_of(self, buffer: Expr) -> str:
        memories = (each for each in memory_of(buffer).variables if each.type is MEMORY)
        roots = {root for memory in memories for root in self.aliases.roots(memory)}
        return " or ".join(sorted({self.names.get(root, getattr(root, "name", "nothing")) for root in roots}))

    def block(self, block: Block, nests: list[Nest], place: Place, indent: str, counters: tuple[str, ...]) -> None:
        running = {each.loop: each for each in nests if each.body.runs}
        for statement in level(block):
            if isinstance(statement, Allocate):
                shape = ", ".join(_values(place, x) for x in statement.operands)
                made = f"{self.names[statement.memory]} = {statement.buffer.type}[{shape}]"
                self.rows.append((indent + made, _place(statement.at)))
            elif isinstance(statement, Loop) and statement in running and statement.role != "measure":
                self.loop(running[statement], place, indent, counters)

    def loop(self, nest: Nest, place: Place, indent: str, counters: tuple[str, ...]) -> None:
        loop, plan = nest.loop, self.plans[nest.loop]
        if loop.role == "call":
            self.block(loop.body, list(nest.inner), nest.body, indent, counters)
            return
        name = loop.counter.name
        if name in counters:
            name = next((each for each in "jklmn" if each not in counters), name)
        count = _values(place, loop.count) if loop.proceed is TRUE else "?"
        ways = ["on threads"] * (plan.threads and nest.split < 1) + [f"{loop.jam} at a time"] * (loop.jam > 1)
        ways += [f"on {plan.vectors} x {plan.lanes} lanes"] * (plan.lanes > 1)
        label = [label_of(loop)] * bool(loop.label)
        remark = ", ".join([_place(loop.at), *label, format_seconds(self.costs[loop].seconds)])
        self.rows.append((f"{indent}{', '.join([f'for {name} in range({count})', *ways])}:", remark))
        self.block(loop.body, list(nest.inner), nest.body, indent + "    ", (*counters, name))
        read, written = (
            ", ".join(dict.fromkeys(self.name_of(x.buffer) for x in level(loop.body) if isinstance(x, kind)))
            for kind in (Load, Store)
        )
        carried = ", ".join(dict.fromkeys(x.variable.name for x in loop.carries if x.variable.name[0] != "$"))
        if targets := ", ".join(filter(None, (written, carried))):
            self.rows.append((f"{indent}    {targets} = f({read})", ""))


def _values(place: Place, size: Expr) -> str:
    """Return a size, or its range among the sampled runs."""
    if (value := place.value(size)) is None:
        return "?"
    values, weights = np.broadcast_arrays(np.maximum(value, 0), place.weights[-1])
    least, most = np.min(values[weights > 0]), np.max(values[weights > 0])
    return f"{most}" if least == most else f"{least}..{most}"


def _place(at: Location) -> str:
    return f"{short_name(at.file)}:{at.line}"
