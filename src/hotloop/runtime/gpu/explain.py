"""The report of `explain` for a kernel on a device: its launches, what stays on the host, and every transfer."""

import functools
from collections.abc import Sequence
from typing import Any

from hotloop.ir.aliases import Aliases, role
from hotloop.ir.expr import Expr
from hotloop.ir.grids import Grid
from hotloop.ir.interface import ArrayInput
from hotloop.ir.printer import format_program
from hotloop.ir.program import Allocate, Block, Branch, Call, HostFunction, Loop, Program, walk
from hotloop.ir.summary import summarize
from hotloop.ir.types import MEMORY
from hotloop.options import Options
from hotloop.runtime import compiler
from hotloop.runtime.explain import Explanation, lines_of
from hotloop.runtime.gpu import calls
from hotloop.runtime.gpu.contexts import Context
from hotloop.runtime.traced import trace_call


class DeviceExplanation(Explanation):
    """`ir` is the program with its grids, `source` the kernels' C, and `assembly` that of the host's part."""

    def __init__(
        self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], options: Options, context: Context
    ) -> None:
        steps: dict[str, Program] = {}
        super().__init__(compiler.translate(function, arguments, keywords, options, observe=steps.__setitem__))
        self._context = context.name
        self._placed, self._host = steps["place_on_device"], steps["offload"]
        inputs = trace_call(function, arguments, keywords, options).interface.steps
        self._resides = [x.source.key in ("_shadow", "_filled_shadow") for x in inputs if isinstance(x, ArrayInput)]
        self.ir = format_program(self._placed)
        launches = (each for each in walk(self._host.body) if _function_of(each) in (calls.launch, calls.launch_share))
        self.kernels: list[str] = list(dict.fromkeys(_fixed(each)[0][0] for each in launches))
        self.source = "\n".join(self.kernels)

    def __repr__(self) -> str:
        device = self._placed.assumptions.device
        assert device
        others = f" and {device.ways - 1} more like it" * (device.ways > 1)
        title = f"{self._placed.name}, compiled for {self._context} ({device.name}{others}) as a {device.style.upper()}"
        note = "No array is copied to where it is up to date already."
        lines = _Report(self._placed, self._host, self._resides).lines
        return "\n".join([title, "", *lines, *self._decisions(), *self._searched(), "", note])


def _function_of(statement: object) -> Any:
    function = getattr(getattr(statement, "target", None), "function", None)
    return function.func if isinstance(function, functools.partial) else None


def _fixed(call: Any) -> tuple[Any, ...]:
    return call.target.function.args  # type: ignore[no-any-return]


class _State:
    """The arrays whose copy may be out of date on the device, and those whose copy may be on the host."""

    def __init__(self, on_device: set[Expr], on_host: set[Expr]) -> None:
        self.on_device, self.on_host = set(on_device), set(on_host)

    def copy(self) -> "_State":
        return _State(self.on_device, self.on_host)

    def include(self, other: "_State") -> None:
        self.on_device |= other.on_device
        self.on_host |= other.on_host


class _Report:
    def __init__(self, placed: Program, host: Program, resides: list[bool]) -> None:
        self.aliases = Aliases(host.body)
        grids = (each for each in walk(placed.body) if isinstance(each, Grid))
        launches = (each for each in walk(host.body) if _function_of(each) in (calls.launch, calls.launch_share))
        self.grids = dict(zip(launches, grids, strict=True))
        self.places = {each.memory: each.at for each in walk(host.body) if isinstance(each, Allocate)}
        inputs: list[Expr] = [each for each in host.parameters if each.type is MEMORY]
        # The arrays are the first of these.
        self.resident: set[Expr] = {each for each, is_there in zip(inputs, resides, strict=False) if is_there}
        self.launched = set(self.resident)
        results = (x for each in walk(host.body) if isinstance(each, Call) for x in each.results)
        self.visible: set[Expr] = {*inputs, *results} - self.resident
        state = _State(self.visible | self.places.keys(), self.resident)
        self.lines = self.block(host.body, state, "")
        returned = set() if self.resident else self.roots(*host.body.yields)
        self.lines += self.copies("At the end: copies {} to the host", state.on_host & (self.visible | returned))

    def roots(self, *memories: Expr) -> set[Expr]:
        variables = (x for each in memories if each.type is MEMORY for x in each.variables if x.type is MEMORY)
        return {root for each in variables for root in self.aliases.roots(each) if role(root) != "none"}

    def copies(self, text: str, memories: set[Expr]) -> list[str]:
        def name(memory: Any) -> str:
            if memory not in self.places:
                return f"`{memory.name}`"
            what = memory.name if memory.name in ("status", "partials") else "array"
            return f"the {what} of {lines_of({self.places[memory]})}"

        names = dict.fromkeys(map(name, sorted(memories, key=lambda each: each.serial)))
        return [text.format(", ".join(names))] if names else []

    def written(self, memories: Sequence[Expr], uses: str) -> set[Expr]:
        return self.roots(*(each for each, use in zip(memories, uses, strict=True) if use == calls.WRITES))

    def block(self, block: Block, state: _State, indent: str) -> list[str]:
        lines: list[str] = []
        for each in block.statements:
            place = f"{indent}{lines_of({each.at})}: "
            if each in self.grids:
                assert isinstance(each, Call)
                lines += [place + each.at.text.strip(), *(f"{indent}  - {x}" for x in self.launch(each, state))]
            elif isinstance(each, Call):
                lines += [place + text for text in self.call(each, state)]
            elif isinstance(each, Loop) and any(x in self.grids for x in walk(each.body)):
                # What one pass leaves out of date, the next one meets.
                first = state.copy()
                self.block(each.body, first, "")
                state.include(first)
                lines += [place + each.at.text.strip(), f"{indent}  - the host repeats this: {each.obstacle}"]
                lines += self.block(each.body, first := state.copy(), indent + "    ")
                state.include(first)
            elif isinstance(each, Loop):
                reason = f"adds up {each.role}" if each.role else each.obstacle or "its iterations must run in order"
                lines += [place + each.at.text.strip(), f"{indent}  - on the host: {reason}"]
                lines += self.block(each.body, state, indent + "    ") if summarize(each).raises else []
            elif isinstance(each, Branch):
                other = state.copy()
                lines += self.block(each.then, state, indent)
                # The second block of an attempt runs only to raise an error.
                if each.condition is not None or each.catches:
                    lines += self.block(each.otherwise, other, indent)
                    state.include(other)
        return lines

    def launch(self, call: Call, state: _State) -> list[str]:
        grid, uses = self.grids[call], _fixed(call)[1]
        memories = call.arguments[1 : len(uses) + 1]
        used, written = self.roots(*memories), self.written(memories, uses)
        others = {at for at in grid.fused if at[:2] != grid.at[:2]}
        facts = [f"on the device, in groups of {grid.threads.count.value}", *grid.remarks]
        facts += [f"fused with {lines_of(others)}"] if others else []
        if grid.share:
            facts += self.copies("copies {} to the host", used & state.on_host)
            facts += self.copies(
                f"copies its share of {{}} to device {grid.share.number}",
                used & (state.on_device | state.on_host | self.visible),
            )
            facts += self.copies("copies its share of {} back", written)
            state.on_host -= used
            state.on_device |= written
            return facts
        filled = self.roots(*dict(grid.filled)) & state.on_device
        facts += self.copies("copies {} to the device", used & state.on_device - filled)
        facts += self.copies("copies {} to the device, unless all of it is written", filled)
        state.on_device -= self.roots(*(each for each in memories if len(self.roots(each)) == 1))
        state.on_host |= written
        self.launched |= used
        return facts

    def call(self, call: Call, state: _State) -> list[str]:
        function, memories = _function_of(call), self.roots(*call.arguments)
        if function is calls.fresh:
            state.on_device -= memories
            state.on_host -= memories
            self.launched -= memories
            return []
        if function is calls.read:
            return self.copies("copies one element of {} to the host", memories & state.on_host)
        if function is calls.wrote:
            state.on_device |= memories - self.launched
            return self.copies("copies one element of {} to the device", memories & self.launched)
        if function is calls.fetch:
            written = self.written(call.arguments, _fixed(call)[0])
        elif function is calls.lend:
            self.visible |= memories - self.resident
            memories = written = self.visible | memories
        else:
            how = " through Python" if isinstance(call.target, HostFunction) else ""
            return [f"calls `{call.target.name}`{how}, on the host"]
        lines = self.copies("copies {} to the host", memories & state.on_host)
        state.on_host -= memories
        state.on_device |= written
        return lines
